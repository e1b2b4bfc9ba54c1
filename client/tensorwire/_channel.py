"""Numbered requests over a carrier. After a cut they go on where they stopped, and the server runs each once."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import httpx
import numpy as np

from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec, bytes_of, dense_chunks
from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import MessageError, SessionError, TensorwireError, TransportError, from_problem
from tensorwire_schemas.messages import Resume, Resumed

from ._carriers import Broken, Carrier, PostCarrier, Route, StreamCarrier, Traffic, failure_of
from ._endpoint import Endpoint
from ._patience import VARIABLE, Patience
from ._progress import Meter, MeteredSink

_PIPELINED = 8
_UPGRADE_TRIES = 4
"""Where the upgrade has worked, one that fails was more likely cut than refused."""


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
    """One thread at a time may use it. An interruption cancels what is under way, and the next call carries on."""

    def __init__(
        self, endpoint: Endpoint, session: str, on_failures: Callable[[Request, Sequence[int | str]], None]
    ) -> None:
        self.round_trips = 0
        self.holds_memory = False
        """Whether the server keeps a large reply, which the next request will acknowledge."""
        self.session = f"/v1/sessions/{session}"
        self.unanswered: deque[Request] = deque()
        self.interrupted = threading.Event()
        """Set when there is work to cancel, which the next exchange does."""
        self.lost: str | None = None
        """Why the session is over."""
        self._endpoint = endpoint
        self._on_failures = on_failures
        self._patience = Patience()
        self._traffic = Traffic()
        self._carrier: Carrier | None = None
        self._decoder = codec.Decoder(self)
        self._attempts = self._upgrade_tries = self._numbered = self._cancelled = self._heartbeats = 0
        self._sent = 0
        """The number of the last request that the present carrier has taken."""
        self._resumed = Resumed(expected=0, left=0)
        """What the server had when the present carrier was opened."""
        self._arriving: dict[str, Any] = {}
        self._is_heartbeat = False
        self._rest: codec.Rest = []
        """What is left of a reply that was cut."""
        self._meter: Meter | None = None
        """Of the last large message."""

    @property
    def carrier(self) -> str | None:
        return None if self._carrier is None else self._carrier.name

    @property
    def bytes_sent(self) -> int:
        return self._traffic.sent

    @property
    def bytes_received(self) -> int:
        return self._traffic.received

    def enqueue(self, request: Request) -> None:
        """An interruption leaves the request either queued, or with the number 0."""
        request.number = self._numbered = self._numbered + 1
        self.unanswered.append(request)

    def exchange(self, request: Request | None, patient: bool = True) -> None:
        """Sends all that is queued. Waits for `request`'s reply, or with None, only until few are outstanding.

        Unless it is `patient`, it makes one attempt, cancels nothing, and returns early if the server is busy.
        """
        try:
            while True:
                try:
                    return self._exchange(request, None if patient else self._heartbeats)
                except (Broken, httpx.TransportError) as error:
                    self.disconnect()
                    self._rest = self._decoder.suspend() or self._rest
                    if (pause := self._patience.failed(error)) is None or not patient:
                        address = self._endpoint.http.base_url.netloc.decode()
                        raise TransportError(
                            f"lost the server at {address}: {str(error) or 'no answer'}. "
                            f"If it is back within the lease, this device works again; {VARIABLE} sets how long to try."
                        ) from None
                time.sleep(pause)
        except BaseException as error:
            self._decoder, self._rest = codec.Decoder(self), []
            if not isinstance(error, TensorwireError):
                self._endpoint.replace_client()
            self.disconnect()
            if isinstance(error, SessionError):
                self.lost = error.detail
                self.unanswered.clear()
            elif patient and not isinstance(error, TensorwireError):
                self._cancelled = self._numbered
                self.interrupted.set()
            raise
        finally:
            if self._meter is not None:
                self._meter.close()
                self._meter = None

    def _measure(self, label: str, total: int) -> Meter:
        if self._meter is not None:
            self._meter.close()
        self._meter = Meter(label, total)
        return self._meter

    def drain(self, patient: bool = True) -> None:
        if self.unanswered:
            self.exchange(self.unanswered[-1], patient)

    def _exchange(self, awaited: Request | None, heartbeats: int | None) -> None:
        carrier, unanswered = self._carrier or self._reconnect(), self.unanswered
        for request in tuple(unanswered):
            if request.number <= self._sent:
                continue
            while request.number - unanswered[0].number >= carrier.window:
                if heartbeats is not None and heartbeats != self._heartbeats and carrier.caught_up:
                    return
                carrier.receive()
            self.holds_memory = False
            carrier.send(self._message(request))
            self._sent = request.number
        while len(unanswered) > _PIPELINED if awaited is None else awaited.reply is None:
            if heartbeats is not None and heartbeats != self._heartbeats and carrier.caught_up:
                return
            carrier.receive()

    def _message(self, request: Request) -> Iterable[codec.Chunk]:
        """As much of a request as the server lacks."""
        number, ack, resumed = request.number, self.unanswered[0].number - 1, self._resumed
        if number < resumed.expected:
            left = codec.size_of(self._rest) if number == ack + 1 else 0
            return codec.encode(number, ack, {"type": "repeat", "left": left})
        if not request.tensors:
            return codec.encode(number, ack, request.header)
        tensors = [(spec, dense_chunks(array, spec.dtype)) for spec, array in request.tensors]
        message = codec.encode(number, ack, request.header, tensors)
        if type(message) is not tuple:  # it is large
            message = self._measure("upload", sum([spec.nbytes for spec, _ in request.tensors])).counted(message)
        return codec.continued(message, resumed.left) if number == resumed.expected and resumed.left else message

    def _route(self) -> Route:
        http = self._endpoint.http
        return Route(http, self.session, self._attempts, self._patience.silence, self._decoder, self._traffic)

    def _reconnect(self) -> Carrier:
        if self.lost is not None:
            raise SessionError(self.lost)
        self._attempts += 1
        if self._rest and not self.unanswered[0].wanted:
            self._rest = []
        unwanted = next((each.number - 1 for each in self.unanswered if each.wanted), self._numbered)
        answered = self.unanswered[0].number - 1 if self.unanswered else self._numbered
        resume = Resume(attempt=self._attempts, ack=answered, cancelled=self._cancelled, unwanted=unwanted).model_dump()
        response = self._endpoint.http.post(f"{self.session}/resume", json=resume, timeout=self._patience.silence)
        if response.status_code != 200:
            raise failure_of(response)
        try:
            self._resumed = resumed = Resumed.model_validate_json(response.content)
        except ValueError:
            raise Broken("something else answers in its place") from None
        self._patience.reached((resumed, answered, codec.size_of(self._rest), self._heartbeats))
        return self.connect()

    def connect(self) -> Carrier:
        if (stream := StreamCarrier.open(self._route())) is not None:
            self._upgrade_tries = _UPGRADE_TRIES
        elif self._upgrade_tries:
            self._upgrade_tries -= 1
            raise Broken("the upgrade failed")
        self._sent, self._carrier = 0, stream or PostCarrier(self._route())
        return self._carrier

    def disconnect(self) -> None:
        carrier, self._carrier = self._carrier, None
        if carrier is not None:
            with contextlib.suppress(OSError, httpx.TransportError):
                carrier.close()

    def begin(
        self, number: int, ack: int, header: dict[str, Any] | TensorwireError, specs: list[Spec]
    ) -> Sequence[codec.Sink | None]:
        if isinstance(header, TensorwireError):
            raise header
        if not self.unanswered or number != self.unanswered[0].number:
            if "error" in header:
                raise from_problem(header["error"])
            if number or specs:
                raise TransportError(f"got reply {number} out of turn")
            self._is_heartbeat = True
            return ()
        request, self._arriving, self._rest, self._is_heartbeat = self.unanswered[0], header, [], False
        if not request.wanted:
            return [None] * len(specs)
        request.arrays, sinks, nbytes = [], [], 0
        for dtype, shape in specs:
            array = np.empty(shape, dtype)
            request.arrays.append(array)
            sinks.append(codec.MemorySink(bytes_of(array)))
            nbytes += array.nbytes
        self.holds_memory = nbytes > codec.SMALL_BYTES
        if self.holds_memory:
            meter = self._measure("download", nbytes)
            return [MeteredSink(sink.window(), meter) for sink in sinks]
        return sinks

    def resume(self, number: int, left: int) -> codec.Rest:
        rest, self._rest = self._rest, []
        if not rest or number != self.unanswered[0].number or left != codec.size_of(rest):
            raise MessageError(f"got the last {left} bytes of reply {number} out of turn")
        self.holds_memory, self._is_heartbeat = True, False
        return rest

    def end(self) -> None:
        if self._is_heartbeat:
            self._heartbeats += 1
            return
        request = self.unanswered[0]
        if "failed" in self._arriving:
            self._on_failures(request, self._arriving["failed"])
        request.reply = self._arriving
        self.unanswered.popleft()
