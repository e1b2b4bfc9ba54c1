"""The headers of the SDK's requests and replies."""

from typing import Annotated, Any, Literal, TypedDict

from pydantic import BaseModel, ConfigDict, Field, Json, StringConstraints, TypeAdapter, ValidationError

from .dtypes import DTypeName
from .errors import MessageError, explain
from .limits import MAX_NAME_LENGTH, MAX_PORTS
from .program import NamedProgram

PROTOCOL_VERSION = 1
UPGRADE_TOKEN = "tensorwire"
MESSAGE_MEDIA_TYPE = "application/vnd.tensorwire.message"
HEARTBEAT_SECONDS = 0.5
"""How often the server says that it is still receiving or running a request."""
IDENTITY_HEADER = "Tensorwire-Server"
"""In the answer of /healthz: the same identity as in a `Welcome`."""
OFFER_PATH = "/v1/offer"
MAX_OFFERED = 1024
"""Tensors in one offer; and likewise the offers that a session has open."""

Key = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH)]
TensorType = tuple[DTypeName, tuple[int, ...]]
OperandType = TensorType | Literal["bool", "int", "uint", "float"]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    free: tuple[int, ...] = Field((), description="Handles to drop. The request itself may still use them.")


class Work(Request):
    """A graph. Its leaves take `handles`, `ints`, `floats` and the message's tensors, each in order."""

    graph: bytes
    handles: tuple[int, ...] = ()
    ints: tuple[int, ...] = ()
    floats: tuple[float, ...] = ()
    new: tuple[int, ...] = Field((), description="A handle for each node that the graph keeps.")
    programs: tuple[tuple[int, bytes | None], ...] = Field(
        (), description="The handle of each program that the graph calls, with its bytes if it is to be stored now."
    )


class Run(Work):
    type: Literal["run"]


class Explain(Work):
    """Answers with how a `Run` would be computed. It stores and runs nothing."""

    type: Literal["explain"]
    dying: tuple[int, ...] = Field((), description="The handles that the run would free.")
    uploads: tuple[TensorType, ...] = Field((), description="The tensors that would come with it.")


class Save(Request):
    type: Literal["save"]
    name: Name
    handle: int


class Load(Request):
    """Gives a named tensor a handle, and answers with its dtype and shape."""

    type: Literal["load"]
    name: Name
    handle: int


class Delete(Request):
    type: Literal["delete", "delete_program"]
    name: Name


class Infer(Request):
    """Applies the type rule of an op, for a client that lacks it because the operator installed it."""

    type: Literal["infer"]
    op: str
    params: dict[str, Any] = {}
    operands: tuple[OperandType, ...] = ()


class InferProgram(Request):
    """Answers with the dtype and shape of each of a program's results."""

    type: Literal["infer_program"]
    program: bytes
    operands: tuple[OperandType, ...] = ()


class SaveProgram(Request):
    type: Literal["save_program"]
    name: Name
    program: Json[NamedProgram]
    handles: tuple[int, ...] = Field((), description="The tensors to store with it.")


class LoadProgram(Request):
    """Answers with a named program, and with the dtype and shape of each default that is a tensor."""

    type: Literal["load_program"]
    name: Name
    new: tuple[int, ...] = Field((), description="If they are as many as those tensors: their handles.")


class Offer(Request):
    """Answers with a key by which another server can read the tensors, once, until `handle` is freed."""

    type: Literal["offer"]
    handles: tuple[int, ...] = Field(min_length=1, max_length=MAX_OFFERED)
    handle: int


class Pull(Request):
    """Fetches an offer from a peer. If none has that identity, it answers with those that could not be asked."""

    type: Literal["pull"]
    server: Key
    key: Key
    types: tuple[TensorType, ...] = Field(min_length=1, max_length=MAX_OFFERED)
    new: tuple[int, ...]


class Handles(Request):
    """Uses the tenant's REST handles, in the order of the fields. Answers with those made, and those not renewed."""

    type: Literal["handles"]
    hold: tuple[tuple[int, Key], ...] = Field((), max_length=MAX_PORTS, description="Each gets a session's handle.")
    lease: tuple[int, ...] = Field((), max_length=MAX_PORTS, description="Each gets a new REST handle.")
    renew: tuple[Key, ...] = Field((), max_length=MAX_PORTS)
    release: tuple[Key, ...] = Field((), max_length=MAX_PORTS)


class Query(Request):
    """`ping` only frees handles and renews the lease."""

    type: Literal["ping", "stats", "names", "programs"]


class Repeat(Request):
    """Stands for the request of its number, which the server already has, and asks for that one's reply."""

    type: Literal["repeat"]
    left: int = Field(0, description="If part of the reply's payload has arrived: the bytes that have not.")


_Named = Save | Load | Delete | SaveProgram | LoadProgram
AnyRequest = Run | Explain | _Named | Infer | InferProgram | Offer | Pull | Handles | Query | Repeat
_validate = TypeAdapter[AnyRequest](Annotated[AnyRequest, Field(discriminator="type")]).validator.validate_python


def parse_request(header: object) -> AnyRequest:
    try:
        request: AnyRequest = _validate(header)
    except ValidationError as error:
        raise MessageError(f"malformed request: {explain(error)}") from None
    return request


class Reply(TypedDict, total=False):
    error: dict[str, Any]
    """A problem document: the request was refused, or a value that it reads has failed."""
    failed: list[int | str]
    """Nodes of this request that failed while running. Their errors wait in the values that depend on them."""
    value: Any


class Hello(BaseModel):
    """Opens a session."""

    protocol: int
    version: str = Field(max_length=64, description="The client's release, for error messages.")


class Welcome(BaseModel):
    session: str
    lease_seconds: float = Field(description="The session ends after this long without a request.")
    device: str
    version: str
    server: str = Field("", description="Its identity, under whatever URL it is reached. Each start has a new one.")
    has_peers: bool = False
    memory_limit: int = Field(0, description="The most bytes in the tenant's tensors.")


class Resume(BaseModel):
    """Ends a session's connections, before the client opens another."""

    attempt: int = Field(description="Higher than any before. From now on, only connections that give it are served.")
    ack: int = Field(0, description="Replies up to this number have arrived.")
    cancelled: int = Field(0, description="Requests up to this number stop as soon as they safely can.")
    unwanted: int = Field(0, description="Replies up to this number will not be read, and lose their tensors.")


class Resumed(BaseModel):
    expected: int = Field(description="The number of the first request that the server does not have in full.")
    left: int = Field(description="If part of that request's payload has arrived: the bytes that have not.")
