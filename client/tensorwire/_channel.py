"""Numbered requests over a carrier. One that has no reply yet is sent again, and the server runs it once."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import httpx
import numpy as np

from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec, bytes_of, dense_chunks
from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import TensorwireError, TransportError, from_problem

from ._carriers import Carrier, PostCarrier, StreamCarrier

_RETRY_SECONDS = (0.0, 0.05, 0.2, 1.0, None)
_PIPELINED = 8


class Request:
    __slots__ = ("arrays", "header", "note", "number", "reply", "tensors", "wanted")

    def __init__(self, header: dict[str, Any], tensors: Sequence[tuple[Spec, Array]] = (), note: Any = None) -> None:
        self.header = header
        self.tensors = tensors
        self.note = note
        """The sender's own."""
        self.number = 0
        self.wanted = False
        """Whether someone waits for the tensors of its reply."""
        self.reply: dict[str, Any] | None = None
        self.arrays: list[Array] = []


class Channel:
    """One thread at a time may use it. After an interruption the next call carries on from a new connection."""

    def __init__(self, http: httpx.Client, session: str, on_failures: Callable[[Request], None]) -> None:
        self.round_trips = self.bytes_sent = self.bytes_received = 0
        self.holds_memory = False
        """Whether the server keeps a large reply, which the next request will acknowledge."""
        self._http = http
        self.session = f"/v1/sessions/{session}"
        self._on_failures = on_failures
        self._carrier: Carrier | None = None
        self._numbered = 0
        self._unanswered: deque[Request] = deque()
        self._sent = 0
        """The number of the last request that the present carrier has taken."""
        self._arriving: dict[str, Any] = {}

    @property
    def carrier(self) -> str | None:
        return None if self._carrier is None else "stream" if type(self._carrier) is StreamCarrier else "post"

    def enqueue(self, request: Request) -> None:
        request.number = self._numbered = self._numbered + 1
        self._unanswered.append(request)

    def exchange(self, request: Request | None) -> None:
        """Sends all that is queued. Waits for `request`'s reply, or with None, only until few are outstanding."""
        for delay in _RETRY_SECONDS:
            try:
                return self._exchange(request)
            except BaseException as error:
                self.disconnect()
                if isinstance(error, TensorwireError) or not isinstance(error, OSError | httpx.TransportError):
                    raise
                if delay is None:
                    raise TransportError(f"lost the server at {self._http.base_url.netloc.decode()}: {error}") from None
            time.sleep(delay)

    def drain(self) -> None:
        if self._unanswered:
            self.exchange(self._unanswered[-1])

    def _exchange(self, awaited: Request | None) -> None:
        carrier, unanswered = self._carrier or self.connect(), self._unanswered
        for request in tuple(unanswered):
            if request.number <= self._sent:
                continue
            tensors = [(s, dense_chunks(array, s.dtype)) for s, array in request.tensors] if request.tensors else ()
            self.holds_memory = False
            self.bytes_sent += carrier.send(
                codec.encode(request.number, unanswered[0].number - 1, request.header, tensors)
            )
            self._sent = request.number
            if type(carrier) is PostCarrier:
                self.bytes_received += carrier.receive()
        while len(unanswered) > _PIPELINED if awaited is None else awaited.reply is None:
            self.bytes_received += carrier.receive()

    def connect(self) -> Carrier:
        decoder = codec.Decoder(self)
        stream = StreamCarrier.open(self._http, self.session, decoder)
        self._sent, self._carrier = 0, stream or PostCarrier(self._http, self.session, decoder)
        return self._carrier

    def disconnect(self) -> None:
        carrier, self._carrier = self._carrier, None
        if carrier is not None:
            carrier.close()

    def begin(
        self, number: int, ack: int, header: dict[str, Any] | TensorwireError, specs: list[Spec]
    ) -> Sequence[codec.Sink | None]:
        if isinstance(header, TensorwireError):
            raise header
        if not self._unanswered or number != self._unanswered[0].number:
            raise (
                from_problem(header["error"])
                if "error" in header
                else TransportError(f"got reply {number} out of turn")
            )
        request, self._arriving = self._unanswered[0], header
        if not request.wanted:
            return [None] * len(specs)
        request.arrays, sinks, nbytes = [], [], 0
        for dtype, shape in specs:
            array = np.empty(shape, dtype)
            request.arrays.append(array)
            sinks.append(codec.MemorySink(bytes_of(array)))
            nbytes += array.nbytes
        self.holds_memory = nbytes > codec.SMALL_BYTES
        return sinks

    def end(self) -> None:
        request = self._unanswered[0]
        request.reply = self._arriving
        if "failed" in request.reply:
            self._on_failures(request)
        self._unanswered.popleft()
