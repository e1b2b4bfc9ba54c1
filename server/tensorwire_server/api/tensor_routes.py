"""Routes that hold tensors and run graphs on them."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.errors import TensorwireError, UnknownHandleError, quoted
from tensorwire_schemas.limits import MAX_NAME_LENGTH

from ..engine import Call
from ..memory import Tensor
from ..service import Service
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


def _held(service: Service, handle: str) -> Tensor:
    tensor = service.handles.renew(handle)
    if tensor is None:
        raise UnknownHandleError(
            f"there is no handle {quoted(handle)}; one ends when the server restarts, "
            f"or after {service.handles.seconds:g} seconds without use"
        )
    return tensor


@router.post("/v1/handles", status_code=201, tags=["handles"], openapi_extra=_TAKES_TENSOR)
async def create_handle(request: Request, service: Authorized) -> HandleInfo:
    """Puts a tensor in device memory, under a lease that each use renews."""
    tensor = await bodies.read_tensor(request, service.pool)
    return HandleInfo(handle=service.handles.add(tensor), lease_seconds=service.handles.seconds, **_info(tensor.spec))


@router.get("/v1/handles/{handle}", tags=["handles"], response_class=Response, responses=_GIVES_TENSOR)
async def read_handle(handle: str, request: Request, service: Authorized) -> Response:
    """A tensor's elements, in the form that `Accept` asks for."""
    return await bodies.tensor_answer(request, service.pool, _held(service, handle))


@router.delete("/v1/handles/{handle}", status_code=204, tags=["handles"])
async def delete_handle(handle: str, service: Authorized) -> None:
    """Frees a tensor."""
    _held(service, handle)
    service.handles.remove(handle)


@router.get("/v1/tensors", tags=["names"])
async def list_tensors(service: Authorized) -> TensorList:
    """The named tensors."""
    return TensorList(tensors=[NamedInfo(name=name, **_info(spec)) for name, spec in service.names.listing().items()])


@router.put("/v1/tensors/{name:path}", tags=["names"], openapi_extra=_TAKES_TENSOR)
async def save_tensor(name: NameInPath, request: Request, service: Authorized) -> NamedInfo:
    """Stores a tensor under a name, in place of any that had it. The answer comes once it is on disk."""
    tensor = await bodies.read_tensor(request, service.pool)
    await service.executor.run(service.names.save(name, tensor))
    return NamedInfo(name=name, **_info(tensor.spec))


@router.get("/v1/tensors/{name:path}", tags=["names"], response_class=Response, responses=_GIVES_TENSOR)
async def read_tensor(name: NameInPath, request: Request, service: Authorized) -> Response:
    """A named tensor's elements, in the form that `Accept` asks for."""
    return await bodies.tensor_answer(request, service.pool, await service.executor.run(service.names.load(name)))


@router.delete("/v1/tensors/{name:path}", status_code=204, tags=["names"])
async def delete_tensor(name: NameInPath, service: Authorized) -> None:
    """Removes a named tensor, from the disk too."""
    await service.executor.run(service.names.delete(name))


async def input_tensor(service: Service, key: str, source: object, size: int) -> Tensor:
    try:
        if isinstance(source, ByName):
            return await service.executor.run(service.names.load(source.name))
        if isinstance(source, ByHandle):
            return _held(service, source.handle)
        assert isinstance(source, TensorBody)
        return await bodies.upload(service.pool, source, size)
    except TensorwireError as error:
        raise error.at(key) from None


@router.post(
    "/v1/run",
    tags=["graphs"],
    response_class=Response,
    responses=gives(RunAnswer, JSON, MSGPACK),
    openapi_extra=takes(RunBody, JSON, MSGPACK),
)
async def run(request: Request, service: Authorized) -> Response:
    """Runs a graph. If any value that it fetches or keeps fails, it keeps none."""
    body, size = await bodies.read_document(request, RunBody), bodies.document_size(request)
    graph, sources, ints, floats, ids, plain = await bodies.off_loop(size, lambda: translate(body))
    inputs = [await input_tensor(service, key, body.inputs[key], size) for key in sources]
    call = Call(graph, inputs, 0, [False] * len(inputs), len(body.keep), ints, floats)
    try:
        if plain:
            outcome = await service.executor.run(service.engine.run(call))
        else:
            with bodies.departure(request) as gone:
                outcome = await service.executor.run(service.runner.run(call, dict, gone.done))
        for tensor in (*outcome.kept, *outcome.fetched):
            tensor.report()
    except TensorwireError as error:
        raise error.at(ids.get(str(error.node))) from None
    fetched, kept = dict(zip(body.fetch, outcome.fetched)), dict(zip(body.keep, outcome.kept))
    return await answer(request, service, fetched, body.keep, kept)


async def answer(
    request: Request, service: Service, fetched: Mapping[str, Tensor], keep: Keep, values: Mapping[str, Tensor]
) -> Response:
    """Keeps those of the `values` that the caller asked for, once the answer is known to fit."""
    kind = bodies.accepted(request, (JSON, MSGPACK))
    bodies.check_fits([tensor.spec for tensor in fetched.values()], kind)
    rest = {}
    if isinstance(keep, dict):
        for key, name in keep.items():
            await service.executor.run(service.names.save(name, values[key]))
    elif keep:
        rest["handles"] = {key: service.handles.add(values[key]) for key in dict.fromkeys(keep)}
    return await bodies.document_answer(service.pool, kind, fetched, lambda outputs: {"outputs": outputs, **rest})
