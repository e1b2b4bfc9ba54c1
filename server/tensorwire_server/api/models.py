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
from tensorwire_schemas.limits import MAX_ITERATIONS, MAX_NODES, MAX_RANK
from tensorwire_schemas.messages import Name
from tensorwire_schemas.program import NumberKind, TensorType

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


def _declaration_kind(value: object) -> str:
    if isinstance(value, str):
        return "word"
    return "type" if (kind := _input_kind(value)) == "tensor" and "data" not in value else kind  # type: ignore[operator]


Declaration = Annotated[
    Annotated[TensorType, Tag("type")]
    | Annotated[NumberKind, Tag("word")]
    | Annotated[TensorBody, Tag("tensor")]
    | Annotated[ByName, Tag("name")]
    | Annotated[ByHandle, Tag("handle")]
    | Annotated[PlainNumber, Tag("number")],
    Discriminator(_declaration_kind),
]

Argument = Annotated[
    Annotated[Input, Tag("input")] | Annotated[Literal["NaN", "Infinity", "-Infinity"], Tag("word")],
    Discriminator(lambda value: "word" if isinstance(value, str) else "input"),
]

Keep = Annotated[
    Annotated[list[str], Tag("ids")] | Annotated[dict[str, Name], Tag("names")],
    Discriminator(lambda value: "names" if isinstance(value, dict) else "ids"),
]


class GraphNode(Strict):
    id: str
    op: str = Field(description='One of those that GET /v1/ops lists, "loop" or "number".')
    inputs: list[StrictStr | PlainNumber] = Field([], description="Ids of inputs or nodes, or plain numbers.")
    params: dict[str, Any] = {}


Nodes = Annotated[list[GraphNode], Field(max_length=MAX_NODES, fail_fast=True)]


class LoopParams(Strict):
    """The params of a "loop" node, whose inputs are its first state. Its nodes may use ids from outside it.

    For a loop with the id L, the results are L.ID for each id in `state` and in `outputs`, and L.steps.
    """

    count: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)]
    index: str = Field("index", description="The id of a plain number: 0, 1, 2 and so on.")
    state: list[str] = Field([], description="An id for each input.")
    nodes: Nodes = []
    next: list[str] = Field([], description="The ids whose values are the next iteration's state.")
    outputs: list[str] = Field([], description="Ids whose values in each iteration are stacked.")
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

    inputs: dict[str, Input] = {}
    nodes: Nodes = []
    fetch: list[str] = Field([], description="Ids whose values the answer carries.")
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

    inputs: dict[str, Declaration] = Field({}, description="A type, which a call must give a value; or a default.")
    nodes: Nodes = []
    fetch: list[str] = Field(min_length=1, description="The ids of its results.")


class CallBody(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"inputs": {"x": {"data": [1, 2]}}}]})

    inputs: dict[str, Argument] = Field({}, description="A tensor without a dtype has the one that is expected.")
    fetch: list[str] | None = Field(None, description="Results for the answer; by default, all that are not kept.")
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


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    """An error, as RFC 9457 describes it."""

    title: str
    status: int
    code: str = Field(description="Stable; programs should go by this.")
    detail: str
    node: str | None = Field(None, description="The id of the node or input at fault.")
