"""Fetches tensors from the servers that the operator listed.

A caller names a server by its identity, and never by an address. No token travels: the request carries only the key of
an offer that the caller made there. http.client follows no redirect and reads no proxy variable.
"""

import contextlib
import http.client
import io
import re
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any
from urllib.parse import urlsplit

from tensorwire_schemas.errors import GENERATED_TOKEN, CancelledError, TensorwireError, TransportError
from tensorwire_schemas.messages import IDENTITY_HEADER, OFFER_PATH
from tensorwire_schemas.pins import pin_of
from tensorwire_schemas.sockets import unpace_loopback

from .backends.base import Backend
from .executor import Job, never
from .tensors import Tensor

_PIN = re.compile(r"(?:pin=([A-Za-z0-9_-]{43}))?")
_SILENCE_SECONDS = 10
_QUESTION_SECONDS, _HASTY_SECONDS = 3, 0.5
_DOUBT_SECONDS = 60
"""For this long after a peer has left a question unanswered, it gets only the hasty wait."""
_LOOK_SECONDS = 0.05
"""How often a transfer that is waiting asks whether it is still wanted."""
_IDLE_CONNECTIONS = 8
_FAULTS = OSError, http.client.HTTPException
_REFUSALS = {401: "so it no longer has the offer", 503: "so it is stopping, or has its limit of connections"}


class _Reader(io.RawIOBase):
    """A socket's bytes, until the peer has been silent too long or they are no longer wanted."""

    def __init__(self, connection: socket.socket, patience: float, abandoned: Callable[[], bool]) -> None:
        self._connection, self._patience, self._abandoned = connection, patience, abandoned
        self._open = connection.makefile("rb", 0)  # http.client may close the socket before the body is read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        deadline = time.monotonic() + self._patience
        while not self._abandoned():
            with contextlib.suppress(TimeoutError):
                return self._connection.recv_into(buffer)
            if time.monotonic() > deadline:
                raise TimeoutError(f"nothing came from it for {self._patience} s")
        raise CancelledError("the request was cancelled")

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def close(self) -> None:
        self._open.close()
        super().close()


class Peer:
    """Any thread may use it. Raises ValueError for a malformed URL, and does not repeat it."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        pin = _PIN.fullmatch(parts.fragment)
        schemes = ("https",) if parts.fragment else ("http", "https")
        secret = "@" in parts.netloc or parts.query or GENERATED_TOKEN.search(url)
        if pin is None or parts.scheme not in schemes or not parts.hostname or secret:
            raise ValueError("each must look like http://HOST:8470 or https://HOST:8470#pin=PIN")
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self.identity: str | None = None
        """What it last said that it is."""
        self._tls = parts.scheme == "https"
        self._address = parts.hostname, parts.port or (443 if self._tls else 80)
        self._path, self._pin = parts.path.rstrip("/"), pin[1]
        self._idle: deque[http.client.HTTPConnection] = deque()
        self._doubted_until = 0.0

    def _connect(self, patience: float) -> http.client.HTTPConnection:
        if self._tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if self._pin else ssl.create_default_context()
            if self._pin:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the pin stands in for both
            connection: Any = http.client.HTTPSConnection(*self._address, timeout=patience, context=context)
        else:
            connection = http.client.HTTPConnection(*self._address, timeout=patience)
        connection.connect()
        connection.auto_open = 0  # it would connect again without the check below
        if self._pin and not self._has_pin(connection.sock):
            connection.close()
            raise ConnectionError("its key does not match the pin in --peers")
        unpace_loopback(connection.sock)
        connection.sock.settimeout(_LOOK_SECONDS)
        return connection  # type: ignore[no-any-return]

    def _has_pin(self, connection: ssl.SSLSocket) -> bool:
        with contextlib.suppress(ValueError):
            return pin_of(connection.getpeercert(binary_form=True) or b"") == self._pin
        return False

    @contextlib.contextmanager
    def _get(
        self, path: str, headers: dict[str, str], patience: float, abandoned: Callable[[], bool]
    ) -> Iterator[http.client.HTTPResponse]:
        while True:
            connection: Any
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = self._connect(min(patience, _QUESTION_SECONDS)), False
            connection.response_class = lambda sock, **options: http.client.HTTPResponse(
                _Reader(sock, patience, abandoned),  # type: ignore[arg-type]
                **options,
            )
            with contextlib.ExitStack() as closing:
                closing.callback(connection.close)
                try:
                    connection.request("GET", self._path + path, headers=headers)
                    response = closing.enter_context(connection.getresponse())
                except (ConnectionError, ssl.SSLError):
                    if reused:  # the peer closes idle connections
                        continue
                    raise
                yield response
                if not response.will_close and response.length == 0 and len(self._idle) < _IDLE_CONNECTIONS:
                    response.close()
                    closing.pop_all()
                    connection.response_class = None
                    self._idle.append(connection)
                return

    def identify(self) -> str | None:
        """Asks it who it is. Gives why that failed, if it did."""
        doubted = time.monotonic() < self._doubted_until
        try:
            with self._get("/healthz", {}, _HASTY_SECONDS if doubted else _QUESTION_SECONDS, never) as response:
                self.identity = response.getheader(IDENTITY_HEADER)
                return None if self.identity else f"{self.origin} (it answered {response.status} with no identity)"
        except _FAULTS as error:
            if isinstance(error, TimeoutError) and not doubted:
                self._doubted_until = time.monotonic() + _DOUBT_SECONDS
            return f"{self.origin} ({error})"

    def read(self, key: str, tensors: Sequence[Tensor], backend: Backend, abandoned: Callable[[], bool]) -> None:
        """Fills the tensors with an offer's bytes."""
        with self._get(OFFER_PATH, {"Authorization": f"Bearer {key}"}, _SILENCE_SECONDS, abandoned) as response:
            if response.status != http.HTTPStatus.OK:
                meaning = _REFUSALS.get(response.status, "not as a tensorwire server does")
                raise ConnectionError(f"it answered {response.status}, {meaning}")
            if response.length != sum([tensor.spec.nbytes for tensor in tensors]):
                raise ConnectionError("the offer has another size")
            for tensor in tensors:
                sink = backend.writer(tensor.memory, left := tensor.spec.nbytes)
                while left:
                    if not (count := response.readinto(sink.window())):
                        raise ConnectionError("the connection was closed")
                    sink.advance(count)
                    left -= count


class Peers:
    """Each wait has a thread, so a slow peer holds up only those who asked for it."""

    def __init__(self, urls: Sequence[str], backend: Backend, threads: int) -> None:
        self._peers = [*map(Peer, urls)]
        self._backend = backend
        self._transfers = ThreadPoolExecutor(threads, "peers", backend.attach)
        self._questions = ThreadPoolExecutor(threads, "identities")

    def __bool__(self) -> bool:
        return bool(self._peers)

    def _known(self, identity: str) -> Peer | None:
        return next((peer for peer in self._peers if peer.identity == identity), None)

    def find(self, identity: str, abandoned: Callable[[], bool]) -> Job[Peer | list[str]]:
        """The listed server with that identity; or else those that could not be asked, each with the reason."""

        def ask_all() -> Peer | list[str]:
            answers = [self._questions.submit(peer.identify) for peer in self._peers]
            for _ in as_completed(answers):
                if peer := self._known(identity):
                    return peer
            return [fault for answer in answers if (fault := answer.result())]

        if peer := self._known(identity):
            return peer
        yield (found := self._transfers.submit(ask_all))
        if abandoned():
            raise CancelledError("the request was cancelled")
        return found.result()

    def fill(self, tensors: Sequence[Tensor], peer: Peer, key: str, abandoned: Callable[[], bool]) -> Job[None]:
        given = [tensors]

        def transfer() -> TensorwireError | None:
            """It neither raises nor keeps the tensors, so that their memory is free once the job has ended."""
            try:
                return peer.read(key, given.pop(), self._backend, abandoned)  # type: ignore[func-returns-value]
            except TensorwireError as error:
                return error.at(None)
            except _FAULTS as error:
                return TransportError(f"cannot read from the peer at {peer.origin}: {error}")

        yield (done := self._transfers.submit(transfer))
        if (error := done.result()) is not None:
            raise error.at(None)
