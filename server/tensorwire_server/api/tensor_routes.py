"""Routes that hold tensors and run graphs on them."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.limits import MAX_NAME_LENGTH

from ..engine import Call
from ..tenants import Tenant
from ..tensors import Tensor
from . import bodies
from .access import Authorized
from .bodies import JSON, MSGPACK, NPY
from .graphs import translate
from .models import (
    ByHandle,
    ByName,
    HandleInfo,
    Keep,
    NamedInfo,
    RunAnswer,
    RunBody,
    TensorBody,
    TensorData,
    TensorList,
)
from .openapi import gives, takes

router = APIRouter()

NameInPath = Annotated[str, Path(min_length=1, max_length=MAX_NAME_LENGTH)]

_TAKES_TENSOR = takes(TensorBody, JSON, MSGPACK, NPY)
_GIVES_TENSOR = gives(TensorData, JSON, MSGPACK, NPY)


def _info(spec: Spec) -> dict[str, Any]:
    return {"dtype": NAMES[spec.dtype], "shape": spec.shape}


@router.post("/v1/handles", status_code=201, tags=["handles"], openapi_extra=_TAKES_TENSOR)
async def create_handle(request: Request, tenant: Authorized) -> HandleInfo:
    """Puts a tensor in device memory, under a lease that each use renews."""
    tensor = await bodies.read_tensor(request, tenant.pool)
    return HandleInfo(handle=tenant.lease([tensor])[0], lease_seconds=tenant.handles.seconds, **_info(tensor.spec))


@router.get("/v1/handles/{handle}", tags=["handles"], response_class=Response, responses=_GIVES_TENSOR)
async def read_handle(handle: str, request: Request, tenant: Authorized) -> Response:
    """A tensor's elements, in the form that `Accept` asks for."""
    return await bodies.tensor_answer(request, tenant.pool, tenant.held(handle))


@router.delete("/v1/handles/{handle}", status_code=204, tags=["handles"])
async def delete_handle(handle: str, tenant: Authorized) -> None:
    """Frees a tensor."""
    tenant.held(handle)
    tenant.handles.remove(handle)


@router.get("/v1/tensors", tags=["names"])
async def list_tensors(tenant: Authorized) -> TensorList:
    """The caller's named tensors, and those that other tenants publish, as `@TENANT/public/...`."""
    return TensorList(tensors=[NamedInfo(name=name, **_info(spec)) for name, spec in tenant.names.listing().items()])


@router.put("/v1/tensors/{name:path}", tags=["names"], openapi_extra=_TAKES_TENSOR)
async def save_tensor(name: NameInPath, request: Request, tenant: Authorized) -> NamedInfo:
    """Stores a tensor under a name, in place of any that had it. The answer comes once it is on disk."""
    tensor = await bodies.read_tensor(request, tenant.pool)
    await tenant.executor.run(tenant.names.save(name, tensor))
    return NamedInfo(name=name, **_info(tensor.spec))


@router.get("/v1/tensors/{name:path}", tags=["names"], response_class=Response, responses=_GIVES_TENSOR)
async def read_tensor(name: NameInPath, request: Request, tenant: Authorized) -> Response:
    """A named tensor's elements, in the form that `Accept` asks for."""
    return await bodies.tensor_answer(request, tenant.pool, await tenant.executor.run(tenant.names.load(name)))


@router.delete("/v1/tensors/{name:path}", status_code=204, tags=["names"])
async def delete_tensor(name: NameInPath, tenant: Authorized) -> None:
    """Removes a named tensor, from the disk too."""
    await tenant.executor.run(tenant.names.delete(name))


async def input_tensor(tenant: Tenant, key: str, source: object, size: int) -> Tensor:
    try:
        if isinstance(source, ByName):
            return await tenant.executor.run(tenant.names.load(source.name))
        if isinstance(source, ByHandle):
            return tenant.held(source.handle)
        assert isinstance(source, TensorBody)
        return await bodies.upload(tenant.pool, source, size)
    except TensorwireError as error:
        raise error.at(key) from None


@router.post(
    "/v1/run",
    tags=["graphs"],
    response_class=Response,
    responses=gives(RunAnswer, JSON, MSGPACK),
    openapi_extra=takes(RunBody, JSON, MSGPACK),
)
async def run(request: Request, tenant: Authorized) -> Response:
    """Runs a graph. If any value that it fetches or keeps fails, it keeps none."""
    body, size = await bodies.read_document(request, RunBody), bodies.document_size(request)
    graph, sources, ints, floats, ids, plain = await bodies.off_loop(size, lambda: translate(body))
    inputs = [await input_tensor(tenant, key, body.inputs[key], size) for key in sources]
    call = Call(graph, inputs, 0, [False] * len(inputs), len(body.keep), ints, floats)
    try:
        with bodies.departure(request) as gone:
            job = tenant.engine.run(call) if plain else tenant.runner.run(call, dict)
            outcome = await tenant.executor.run(job, gone.done)
        for tensor in (*outcome.kept, *outcome.fetched):
            tensor.report()
    except TensorwireError as error:
        raise error.at(ids.get(str(error.node))) from None
    fetched, kept = dict(zip(body.fetch, outcome.fetched)), dict(zip(body.keep, outcome.kept))
    return await answer(request, tenant, fetched, body.keep, kept)


async def answer(
    request: Request, tenant: Tenant, fetched: Mapping[str, Tensor], keep: Keep, values: Mapping[str, Tensor]
) -> Response:
    """Keeps those of the `values` that the caller asked for, once the answer is known to fit."""
    kind = bodies.accepted(request, (JSON, MSGPACK))
    bodies.check_fits([tensor.spec for tensor in fetched.values()], kind)
    rest = {}
    if isinstance(keep, dict):
        for name in keep.values():
            tenant.names.check_writable(name)
        for key, name in keep.items():
            await tenant.executor.run(tenant.names.save(name, values[key]))
    elif keep:
        kept = {key: values[key] for key in keep}
        rest["handles"] = dict(zip(kept, tenant.lease([*kept.values()])))
    return await bodies.document_answer(tenant.pool, kind, fetched, lambda outputs: {"outputs": outputs, **rest})
