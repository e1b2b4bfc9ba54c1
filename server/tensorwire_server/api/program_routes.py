"""Routes that store programs under names, and call them."""

from fastapi import APIRouter, Request, Response

from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.program import NamedProgram, Parameter, TensorType
from tensorwire_schemas.trace import Number

from ..tenants import Tenant
from ..tensors import Tensor
from . import bodies
from .access import Authorized
from .bodies import JSON, MSGPACK
from .graphs import translate_program
from .models import ByName, CallBody, InputInfo, ProgramBody, ProgramInfo, ProgramList, RunAnswer, TensorBody
from .openapi import gives, takes
from .tensor_routes import NameInPath, answer, input_tensor

router = APIRouter(tags=["programs"])


def _info(name: str, program: NamedProgram) -> ProgramInfo:
    inputs = {key: InputInfo(type=each.type, required=each.required) for key, each in program.inputs.items()}
    return ProgramInfo(name=name, inputs=inputs, outputs=program.outputs)


@router.get("/v1/programs")
async def list_programs(tenant: Authorized) -> ProgramList:
    """The named programs."""
    return ProgramList(programs=[_info(*each) for each in tenant.programs.files.listing().items()])


async def _parameter(tenant: Tenant, key: str, source: object, size: int, stored: list[Tensor]) -> Parameter:
    """Adds to `stored` a default that the program must keep."""
    if isinstance(source, TensorType | str):
        return Parameter.model_validate({"name": key, "type": source})
    if isinstance(source, int | float):
        return Parameter.model_validate({"name": key, "type": type(source).__name__, "number": source})
    tensor = await input_tensor(tenant, key, source, size)
    any_size = TensorType.model_validate({"dtype": NAMES[tensor.spec.dtype], "shape": [None] * len(tensor.spec.shape)})
    if isinstance(source, ByName):
        return Parameter(name=key, type=any_size, named=source.name)
    stored.append(tensor)
    return Parameter(name=key, type=any_size, tensor=len(stored) - 1)


@router.put("/v1/programs/{name:path}", openapi_extra=takes(ProgramBody, JSON, MSGPACK))
async def save_program(name: NameInPath, request: Request, tenant: Authorized) -> ProgramInfo:
    """Checks a graph, and stores it under a name in place of any that had it. The answer comes once it is on disk."""
    body, size = await bodies.read_document(request, ProgramBody), bodies.document_size(request)
    graph, ids = await bodies.off_loop(size, lambda: translate_program(body))
    stored: list[Tensor] = []
    parameters = [await _parameter(tenant, key, source, size, stored) for key, source in body.inputs.items()]
    program = NamedProgram(program=graph, parameters=parameters, outputs=body.fetch, ids=ids)
    await tenant.executor.run(tenant.programs.save(name, program, stored))
    return _info(name, program)


@router.get("/v1/programs/{name:path}")
async def read_program(name: NameInPath, tenant: Authorized) -> ProgramInfo:
    """What a named program takes and gives."""
    return _info(name, tenant.programs.files.summary(name))


@router.delete("/v1/programs/{name:path}", status_code=204)
async def delete_program(name: NameInPath, tenant: Authorized) -> None:
    """Removes a named program, from the disk too."""
    await tenant.executor.run(tenant.programs.files.delete(name))


@router.post(
    "/v1/programs/{name:path}",
    response_class=Response,
    responses=gives(RunAnswer, JSON, MSGPACK),
    openapi_extra=takes(CallBody, JSON, MSGPACK),
)
async def call_program(name: NameInPath, request: Request, tenant: Authorized) -> Response:
    """Runs a named program. If any result that it fetches or keeps fails, it keeps none."""
    body, size = await bodies.read_document(request, CallBody), bodies.document_size(request)
    program = tenant.programs.files.summary(name)
    fetch = [key for key in program.outputs if key not in body.keep] if body.fetch is None else body.fetch
    program.check_names(body.inputs, [*fetch, *body.keep])
    parameters = program.inputs
    given: dict[str, Tensor | Number] = {}
    for key, source in body.inputs.items():
        wanted = parameters[key].type
        if wanted == "int" and isinstance(source, float) and source.is_integer() and abs(source) < 1 << 53:
            source = int(source)
        if isinstance(source, int | float):
            given[key] = source
            continue
        if isinstance(source, TensorBody) and source.dtype is None and isinstance(wanted, TensorType):
            source.dtype = wanted.dtype
        given[key] = await input_tensor(tenant, key, source, size)
    with bodies.departure(request) as gone:
        results = await tenant.executor.run(tenant.programs.call(name, given, [*fetch, *body.keep]), gone.done)
    return await answer(request, tenant, {key: results[key] for key in fetch}, body.keep, results)
