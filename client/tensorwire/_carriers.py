"""The two ways in which messages travel: an upgraded connection, or a POST for each."""

import contextlib
import select
import selectors
import socket
import ssl
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

import httpx

from tensorwire_schemas.codec import Chunk, Decoder
from tensorwire_schemas.errors import TensorwireError, TransportError, UnavailableError, from_problem, quoted
from tensorwire_schemas.limits import MAX_UNACKNOWLEDGED
from tensorwire_schemas.messages import HEARTBEAT_SECONDS, MESSAGE_MEDIA_TYPE, UPGRADE_TOKEN
from tensorwire_schemas.polling import Polling
from tensorwire_schemas.sockets import unpace_loopback

_POLL_SECONDS = 200e-6
# Probes keep routers from forgetting an idle connection, and find a dead one before a call has to wait for it.
_PROBES = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
_NOT_NOW = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_MAX_READ = 1 << 30
"""macOS refuses a read of 2 GiB or more."""
_GATEWAY_ERRORS = 502, 503, 504
_PIECES = [1 << bits for bits in range(20, 11, -1)]
"""The sizes of body to try, in turn, on a proxy that refuses one as too large."""
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Broken(Exception):
    """A connection is of no further use, but another may work."""


@dataclass(slots=True)
class Traffic:
    sent: int = 0
    received: int = 0
    piece: int | None = None
    """The most that one POST may carry, once a proxy has refused more."""


@dataclass(slots=True)
class Route:
    """What a carrier needs for one attempt to talk to a session."""

    http: httpx.Client
    session: str
    attempt: int
    silence: float
    """Seconds without a byte from the server, after which the connection counts as broken."""
    decoder: Decoder
    traffic: Traffic

    def request(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        content: bytes | Iterable[bytes] | None = None,
        query: str = "",
    ) -> httpx.Response:
        """The caller closes the response."""
        url = f"{self.session}/{path}?attempt={self.attempt}{query}"
        request = self.http.build_request(method, url, headers=headers, content=content, timeout=self.silence)
        return self.http.send(request, stream=True)


class Carrier(Protocol):
    """Its methods raise Broken or httpx.TransportError if the connection breaks. Both may feed the decoder."""

    name: str
    window: int
    """How many requests may be under way."""
    caught_up: bool
    """Whether `receive` has left no old heartbeats unread."""

    def send(self, chunks: Iterable[Chunk]) -> None: ...

    def receive(self) -> None:
        """Waits for some of what the server has answered."""

    def close(self) -> None: ...


def error_of(response: httpx.Response) -> TensorwireError:
    """The error that a response stands for, whether the server wrote it or a proxy did."""
    response.read()
    if response.headers.get("content-type") == "application/problem+json":
        with contextlib.suppress(ValueError, KeyError):
            return from_problem(response.json())
    return TransportError(
        f"{response.url.netloc.decode()} answered {response.status_code} {response.reason_phrase}, not as a "
        f"tensorwire server does; check the URL and any proxy in between. It said {quoted(response.text)}"
    )


def failure_of(response: httpx.Response) -> Exception:
    """`error_of`, except that a server which is full, or out of a proxy's reach, is worth another attempt."""
    error = error_of(response)
    passing = type(error) in (TransportError, UnavailableError) and response.status_code in _GATEWAY_ERRORS
    return Broken(error) if passing else error


class StreamCarrier:
    name = "stream"
    window = MAX_UNACKNOWLEDGED
    caught_up = True

    def __init__(self, response: httpx.Response, route: Route) -> None:
        self._response = response
        self._decoder, self._traffic, self._silence = route.decoder, route.traffic, route.silence
        self._socket: socket.socket = response.extensions["network_stream"].get_extra_info("socket")
        self._socket.setblocking(False)
        with contextlib.suppress(OSError):  # some systems refuse options once the connection is cut
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _PROBES.items():
                if hasattr(socket, name):
                    self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        unpace_loopback(self._socket)
        self._readable, self._movable = _Selector(), _Selector()
        self._readable.register(self._socket, selectors.EVENT_READ)
        self._movable.register(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        # TLS may hold bytes that a poll does not see, and Windows has no poll.
        self._poll = select.poll() if type(self._socket) is socket.socket and hasattr(select, "poll") else None
        if self._poll is not None:
            self._poll.register(self._socket, select.POLLIN)
        self._polling = Polling(_POLL_SECONDS)

    @classmethod
    def open(cls, route: Route) -> "StreamCarrier | None":
        """None if the upgrade is refused."""
        try:
            response = route.request("GET", "stream", {"Connection": "Upgrade", "Upgrade": UPGRADE_TOKEN})
        except (httpx.RemoteProtocolError, httpx.ReadError):
            return None
        if response.status_code == 101:
            return cls(response, route)
        response.close()
        return None

    def send(self, chunks: Iterable[Chunk]) -> None:
        """It reads while it cannot write, as only heartbeats tell a server that is behind from one that is gone."""
        deadline = monotonic() + self._silence
        for chunk in chunks:
            while True:
                try:
                    count = self._socket.send(chunk)
                except _NOT_NOW:
                    count = 0
                except OSError as error:
                    raise Broken(error) from None
                self._traffic.sent += count
                if (seconds := deadline - monotonic()) > 0 and count == len(chunk):
                    break
                if seconds <= 0 or any([ready & selectors.EVENT_READ for _, ready in self._movable.select(seconds)]):
                    if self._read():
                        deadline = monotonic() + self._silence
                    elif seconds <= 0:
                        raise self._silent()
                if not (chunk := memoryview(chunk)[count:]):
                    break

    def receive(self) -> None:
        poll, polling = self._poll, self._polling
        if poll is not None:
            if polling.start():
                while polling.again(ready := poll.poll(0)):
                    pass
                if ready and self._read():
                    return
            if not poll.poll(self._silence * 1000):
                raise self._silent()
        while not self._read():
            if not self._readable.select(self._silence):
                raise self._silent()

    def _read(self) -> bool:
        decoder = self._decoder
        try:
            window = decoder.window()
            count = self._socket.recv_into(window if len(window) <= _MAX_READ else window[:_MAX_READ])
        except _NOT_NOW:
            return False
        except OSError as error:
            raise Broken(error) from None
        if not count:
            raise Broken("the connection was closed")
        self._traffic.received += count
        decoder.advance(count)
        return True

    def _silent(self) -> Broken:
        return Broken(f"nothing came from it for {self._silence:g} s")

    def close(self) -> None:
        self._response.close()


def _pieces(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) > size:
            yield bytes(held[:size])
            del held[:size]
    yield bytes(held)


class PostCarrier:
    name = "post"
    window = 1
    caught_up = False

    def __init__(self, route: Route) -> None:
        self._route = route
        self._response: httpx.Response | None = None
        self._body: Iterator[bytes] = iter(())

    def send(self, chunks: Iterable[Chunk]) -> None:
        def counted() -> Iterable[bytes]:
            for chunk in chunks:
                self._route.traffic.sent += len(chunk)
                yield bytes(chunk)

        if (size := self._route.traffic.piece) is None:
            return self._post(b"".join(counted()) if type(chunks) is tuple else counted())
        for index, piece in enumerate(_pieces(counted(), size)):
            self._post(piece, f"&start={index * size}")

    def _post(self, content: bytes | Iterable[bytes], query: str = "") -> None:
        for _ in self._body:  # the end of the last response frees its connection for this request
            pass
        route, traffic = self._route, self._route.traffic
        self._response = response = route.request(
            "POST", "messages", {"Content-Type": MESSAGE_MEDIA_TYPE}, content, query
        )
        if response.headers.get("content-type") != MESSAGE_MEDIA_TYPE and not (query and response.status_code == 204):
            failure = failure_of(response)
            smaller = [size for size in _PIECES if traffic.piece is None or size < traffic.piece]
            if response.status_code == 413 and type(failure) is TransportError and smaller:
                traffic.piece = smaller[0]
                raise Broken(failure)
            raise failure
        self._body = response.iter_bytes()

    def receive(self) -> None:
        start = monotonic()
        if (chunk := next(self._body, None)) is None:
            raise Broken("the reply ended early")
        self.caught_up = monotonic() - start > HEARTBEAT_SECONDS / 10  # they come singly, and old ones without a wait
        self._route.traffic.received += len(chunk)
        self._route.decoder.feed(chunk)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
