"""One connection of a session, whichever carrier it is: its messages in, and its replies and heartbeats out."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.errors import MessageError, OutOfMemoryError, TensorwireError
from tensorwire_schemas.messages import HEARTBEAT_SECONDS, AnyRequest, Run, parse_request

from .engine import NOTHING
from .tensors import Failure, Tensor

if TYPE_CHECKING:
    from .sessions import Session

HEARTBEAT = codec.encode(0, 0, {})


def failed(error: TensorwireError) -> Tensor:
    return Tensor(NOTHING, None, Failure(error))


class Carrier(Protocol):
    def send(self, message: Iterable[codec.Chunk]) -> None: ...

    def hang_up(self) -> None: ...


@dataclass(slots=True)
class Incoming:
    number: int
    request: AnyRequest | TensorwireError
    deliver: Callable[[Iterable[codec.Chunk]], None]
    nbytes: int
    arrived: float
    """When its header did."""
    tensors: list[Tensor] = field(default_factory=list)
    reported: Failure | None = None


class Intake:
    """Tensors go straight to the device. If the connection ends inside one, the session keeps what has arrived."""

    def __init__(self, session: "Session", carrier: Carrier) -> None:
        self.decoder = codec.Decoder(self)
        self.open = True
        self.queued = False
        """Whether it has brought a request that the session did not have."""
        self._session = session
        self.carrier = carrier
        self._incoming: Incoming | None = None
        self._heard = False
        self._timer: asyncio.TimerHandle | None = None
        session.connections.add(self)

    @property
    def arriving(self) -> Sequence[Tensor]:
        return () if self._incoming is None else self._incoming.tensors

    def heard(self) -> None:
        """The carrier calls this when bytes arrive."""
        self._heard = self._session.active = True
        if self._timer is None and self.open:
            self._timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)

    def _beat(self) -> None:
        """Only progress has a heartbeat, so a client whose bytes are being swallowed hears nothing."""
        heard, self._heard, self._timer = self._heard, False, None
        if self._session.running or (heard and self.decoder.midway):
            self._timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)
            self.carrier.send(HEARTBEAT)

    def close(self) -> None:
        """The connection is over. The carrier gives the decoder no more bytes."""
        if not self.open:
            return
        self.open, session = False, self._session
        session.connections.discard(self)
        if self._timer is not None:
            self._timer.cancel()
        incoming, self._incoming, rest = self._incoming, None, self.decoder.suspend()
        if rest and incoming is not None and incoming.number == session.expected:
            session.partial = incoming, rest

    def hang_up(self) -> None:
        self.close()
        self.carrier.hang_up()

    def begin(
        self, number: int, ack: int, header: dict[str, Any] | TensorwireError, specs: list[Spec]
    ) -> Sequence[codec.Sink | None]:
        session = self._session
        session.acknowledge(ack)
        try:
            request = header if isinstance(header, TensorwireError) else parse_request(header)
        except MessageError as error:
            request = error.at(None)
        if session.tenant.service.stopping is not None and number >= session.expected:
            request = session.tenant.service.stopping
        self._incoming = incoming = Incoming(number, request, self.carrier.send, self.decoder.size, time.monotonic())
        sinks: list[codec.Sink | None] = [None] * len(specs)
        if number == session.expected:
            session.partial = None
        if specs and number >= session.expected and type(request) is Run:
            pool = session.tenant.pool
            for i, spec in enumerate(specs):
                try:
                    incoming.tensors.append(session.allocate(spec, number, request))
                    sinks[i] = pool.backend.writer(incoming.tensors[-1].memory, spec.nbytes)
                except OutOfMemoryError as error:
                    incoming.tensors.append(failed(error.at(None, "upload")))
        return sinks

    def resume(self, number: int, left: int) -> codec.Rest:
        session = self._session
        if session.partial is None or (number, left) != (session.expected, codec.size_of(session.partial[1])):
            raise MessageError(f"got the last {left} bytes of request {number}, which is not what is missing")
        (self._incoming, rest), session.partial = session.partial, None
        self._incoming.deliver = self.carrier.send
        return rest

    def end(self) -> None:
        incoming, self._incoming = self._incoming, None
        assert incoming is not None
        self.queued |= incoming.number >= self._session.expected
        self._session.accept(incoming)
