"""The documents of the REST API."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    Tag,
    WithJsonSchema,
)

from tensorwire_schemas.dtypes import DTypeName
from tensorwire_schemas.limits import MAX_NODES, MAX_RANK
from tensorwire_schemas.messages import Name

PlainNumber = StrictBool | StrictInt | StrictFloat
Dims = Annotated[list[int], Field(max_length=MAX_RANK)]

_DATA = {
    "description": 'Nested lists, or a flat row-major list beside `shape`. Non-finite numbers are "NaN", '
    '"Infinity" and "-Infinity", and a complex number is [real, imaginary]. In msgpack it may be little-endian bytes.',
    "type": ["array", "number", "boolean", "string"],
}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class TensorBody(Strict):
    """A tensor and its elements."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"dtype": "float32", "data": [[1, 2], [3, 4]]}]})

    dtype: DTypeName | None = Field(None, description="Without it: bool, int64 or float64, as the data suggests.")
    shape: Dims | None = None
    strides: Dims | None = Field(None, description="With bytes only: the step along each axis, in elements.")
    byte_offset: int = Field(0, description="With bytes only: where the first element lies.")
    data: Annotated[Any, WithJsonSchema(_DATA)]


class ByName(Strict):
    name: Name


class ByHandle(Strict):
    handle: str


def _input_kind(value: object) -> str:
    return next((key for key in ("name", "handle") if key in value), "tensor") if isinstance(value, dict) else "number"


Input = Annotated[
    Annotated[TensorBody, Tag("tensor")]
    | Annotated[ByName, Tag("name")]
    | Annotated[ByHandle, Tag("handle")]
    | Annotated[PlainNumber, Tag("number")],
    Discriminator(_input_kind),
]

Keep = Annotated[
    Annotated[list[str], Tag("ids")] | Annotated[dict[str, Name], Tag("names")],
    Discriminator(lambda value: "names" if isinstance(value, dict) else "ids"),
]


class GraphNode(Strict):
    id: str
    op: str = Field(description="One of those that GET /v1/ops lists.")
    inputs: list[StrictStr | PlainNumber] = Field([], description="Ids of inputs or nodes, or plain numbers.")
    params: dict[str, Any] = {}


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

    inputs: dict[str, Input] = {}
    nodes: Annotated[list[GraphNode], Field(max_length=MAX_NODES, fail_fast=True)] = []
    fetch: list[str] = Field([], description="Ids whose values the answer carries.")
    keep: Keep = Field([], description="Ids to get handles for, or a name for each id to save.")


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


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    """An error, as RFC 9457 describes it."""

    title: str
    status: int
    code: str = Field(description="Stable; programs should go by this.")
    detail: str
    node: str | None = Field(None, description="The id of the node or input at fault.")
