"""The documents of the REST API."""

import math
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    Tag,
    WithJsonSchema,
    model_validator,
)

from tensorwire_schemas.dtypes import DTypeName
from tensorwire_schemas.limits import MAX_ITERATIONS, MAX_NAME_LENGTH, MAX_NODES, MAX_PORTS, MAX_RANK
from tensorwire_schemas.messages import Name
from tensorwire_schemas.program import NumberKind, TensorType

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}

PlainNumber = StrictBool | StrictInt | StrictFloat
Int64 = Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]
Dims = Annotated[list[Int64], Field(max_length=MAX_RANK, fail_fast=True)]
Id = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Ids = Annotated[list[str], Field(max_length=MAX_PORTS, fail_fast=True)]

_MAX_FIELDS = 32

Entry = TypeVar("Entry")
ById = Annotated[dict[Id, Entry], Field(max_length=MAX_PORTS, fail_fast=True)]

_DATA = {
    "description": 'Nested lists, or a flat row-major list beside `shape`. Non-finite numbers are "NaN", '
    '"Infinity" and "-Infinity", and a complex number is [real, imaginary]. In msgpack it may be little-endian bytes.',
    "type": ["array", "number", "boolean", "string"],
}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _is_a_small_map(cls, value: object) -> object:
        if isinstance(value, dict) and len(value) > _MAX_FIELDS:  # each would get a complaint of its own
            raise ValueError(f"has {len(value)} fields, but takes only {', '.join(cls.model_fields)}")
        if isinstance(value, list | tuple) and "data" in cls.model_fields:
            raise ValueError('write a tensor as {"data": [...]}')
        return value


class TensorBody(Strict):
    """A tensor and its elements."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"dtype": "float32", "data": [[1, 2], [3, 4]]}]})

    dtype: DTypeName | None = Field(None, description="Without it: bool, int64 or float64, as the data suggests.")
    shape: Dims | None = None
    strides: Dims | None = Field(None, description="With bytes only: the step along each axis, in elements.")
    byte_offset: Int64 = Field(0, description="With bytes only: where the first element lies.")
    data: Annotated[Any, WithJsonSchema(_DATA)]


class ByName(Strict):
    name: Name


class ByHandle(Strict):
    handle: str


def _input_kind(value: object) -> str:
    if isinstance(value, dict):
        return "name" if "name" in value else "handle" if "handle" in value else "tensor"
    return "tensor" if isinstance(value, list | tuple) else "number"


InputNumber = Annotated[
    PlainNumber,
    BeforeValidator(
        lambda value: NON_FINITE.get(value, value) if isinstance(value, str) else value,
        json_schema_input_type=PlainNumber | Literal["NaN", "Infinity", "-Infinity"],
    ),
]

Input = Annotated[
    Annotated[TensorBody, Tag("tensor")]
    | Annotated[ByName, Tag("name")]
    | Annotated[ByHandle, Tag("handle")]
    | Annotated[InputNumber, Tag("number")],
    Discriminator(_input_kind),
]


def _declaration_kind(value: object) -> str:
    if isinstance(value, str) and value not in NON_FINITE:
        return "word"
    kind = _input_kind(value)
    return "type" if kind == "tensor" and isinstance(value, dict) and "data" not in value else kind


Declaration = Annotated[
    Annotated[TensorType, Tag("type")]
    | Annotated[NumberKind, Tag("word")]
    | Annotated[TensorBody, Tag("tensor")]
    | Annotated[ByName, Tag("name")]
    | Annotated[ByHandle, Tag("handle")]
    | Annotated[InputNumber, Tag("number")],
    Discriminator(_declaration_kind),
]

Keep = Annotated[
    Annotated[Ids, Tag("ids")] | Annotated[ById[Name], Tag("names")],
    Discriminator(lambda value: "names" if isinstance(value, dict) else "ids"),
]


class GraphNode(Strict):
    id: Id
    op: str = Field(description='One of those that GET /v1/ops lists, "loop" or "number".')
    inputs: list[StrictStr | PlainNumber] = Field(
        [], max_length=MAX_NODES, fail_fast=True, description="Ids of inputs or nodes, or plain numbers."
    )
    params: dict[str, Any] = {}


Nodes = Annotated[list[GraphNode], Field(max_length=MAX_NODES, fail_fast=True)]


class LoopParams(Strict):
    """The params of a "loop" node, whose inputs are its first state. Its nodes may use ids from outside it.

    For a loop with the id L, the results are L.ID for each id in `state` and in `outputs`, and L.steps.
    """

    count: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)]
    index: Id = Field("index", description="The id of a plain number: 0, 1, 2 and so on.")
    state: Ids = Field([], description="An id for each input.")
    nodes: Nodes = []
    next: Ids = Field([], description="The ids whose values are the next iteration's state.")
    outputs: Ids = Field([], description="Ids whose values in each iteration are stacked.")
    until: str | None = Field(None, description="The id of a 0-d bool that ends the loop after an iteration.")


class RunBody(Strict):
    """A graph. Its nodes may come in any order."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "inputs": {"x": {"dtype": "float32", "data": [[1, 2], [3, 4]]}},
                    "nodes": [{"id": "s", "op": "sum", "inputs": ["x"], "params": {"axis": 1}}],
                    "fetch": ["s"],
                }
            ]
        }
    )

    inputs: ById[Input] = {}
    nodes: Nodes = []
    fetch: Ids = Field([], description="Ids whose values the answer carries.")
    keep: Keep = Field([], description="Ids to get handles for, or a name for each id to save.")


class ProgramBody(Strict):
    """A graph to store. A call may give any of its inputs."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "inputs": {"x": {"dtype": "float32", "shape": [None]}, "scale": 2.0},
                    "nodes": [{"id": "y", "op": "multiply", "inputs": ["x", "scale"]}],
                    "fetch": ["y"],
                }
            ]
        }
    )

    inputs: ById[Declaration] = Field({}, description="A type, which a call must give a value; or a default.")
    nodes: Nodes = []
    fetch: Ids = Field(min_length=1, description="The ids of its results.")


class CallBody(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"inputs": {"x": {"data": [1, 2]}}}]})

    inputs: ById[Input] = Field({}, description="A tensor without a dtype has the one that is expected.")
    fetch: Ids | None = Field(None, description="Results for the answer; by default, all that are not kept.")
    keep: Keep = Field([], description="Results to get handles for, or a name for each result to save.")


class InputInfo(BaseModel):
    type: TensorType | NumberKind = Field(description="In a shape, null stands for any size.")
    required: bool


class ProgramInfo(BaseModel):
    name: str
    inputs: dict[str, InputInfo]
    outputs: list[str]


class ProgramList(BaseModel):
    programs: list[ProgramInfo]


class TensorInfo(BaseModel):
    dtype: str
    shape: list[int]


class TensorData(TensorInfo):
    data: list[Any] = Field(description="Flat and row-major. In msgpack, little-endian bytes.")


class HandleInfo(TensorInfo):
    handle: str
    lease_seconds: float = Field(description="The tensor is dropped after this long without use.")


class NamedInfo(TensorInfo):
    name: str


class TensorList(BaseModel):
    tensors: list[NamedInfo]


class RunAnswer(BaseModel):
    outputs: dict[str, TensorData]
    handles: dict[str, str] = Field({}, description="Present when `keep` is a list.")


class OpInfo(BaseModel):
    name: str
    description: str
    inputs: list[str]
    min_inputs: int
    max_inputs: int | None = Field(description="Null for any number.")
    params: dict[str, Any] = Field(description="A JSON Schema.")


class OpList(BaseModel):
    ops: list[OpInfo]


class DeviceInfo(BaseModel):
    device: str
    version: str
    protocol: int
    details: dict[str, str]
    dtypes: list[str]
    memory_limit: int
    memory_used: int = Field(description="Bytes in live tensors.")
    kernels_launched: int
    kernels_compiled: int


class TenantInfo(BaseModel):
    name: str
    revoked: bool = Field(description="Whether it has no token now. What it has saved stays.")
    memory_used: int = Field(description="Bytes in live tensors.")
    memory_limit: int
    disk_used: int = Field(description="Bytes in named tensors and programs.")
    disk_limit: int | None = Field(description="Null for none.")
    names: int = Field(description="Its named tensors and programs.")
    handles: int = Field(description="The tensors that its REST callers hold.")
    clients: int = Field(description="Its SDK clients that hold a lease.")
    pending: int = Field(description="Its requests that are waiting for their turn or running.")


class TenantList(BaseModel):
    tenants: list[TenantInfo]


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    """An error, as RFC 9457 describes it."""

    title: str
    status: int
    code: str = Field(description="Stable; programs should go by this.")
    detail: str
    node: str | None = Field(None, description="The id of the node or input at fault.")
    request_id: str | None = Field(
        None, description="Over REST: as in the X-Request-Id header, and in the server's log."
    )
