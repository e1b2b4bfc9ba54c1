"""The two ways in which messages travel: an upgraded connection, or a POST for each."""

import contextlib
import select
import socket
from collections.abc import Iterable
from typing import Protocol

import httpx

from tensorwire_schemas.codec import Chunk, Decoder
from tensorwire_schemas.errors import TensorwireError, TransportError, from_problem, quoted
from tensorwire_schemas.messages import MESSAGE_MEDIA_TYPE, UPGRADE_TOKEN
from tensorwire_schemas.polling import Polling
from tensorwire_schemas.sockets import unpace_loopback

_POLL_SECONDS = 200e-6
# A host that vanishes sends nothing, so only probes tell it from a long job: here within about 30 seconds.
_PROBES = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


class Carrier(Protocol):
    """Its methods raise OSError or httpx.TransportError if the connection breaks, and return a count of bytes."""

    def send(self, chunks: Iterable[Chunk]) -> int: ...

    def receive(self) -> int:
        """Feeds the decoder some of what the server has answered."""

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


class StreamCarrier:
    def __init__(self, response: httpx.Response, decoder: Decoder) -> None:
        self._response = response
        self._decoder = decoder
        self._socket: socket.socket = response.extensions["network_stream"].get_extra_info("socket")
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _PROBES.items():
            if hasattr(socket, name):
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        unpace_loopback(self._socket)
        # TLS may hold bytes that a poll does not see, and Windows has no poll.
        self._poll = select.poll() if type(self._socket) is socket.socket and hasattr(select, "poll") else None
        if self._poll is not None:
            self._poll.register(self._socket, select.POLLIN)
        self._polling = Polling(_POLL_SECONDS)

    @classmethod
    def open(cls, http: httpx.Client, session: str, decoder: Decoder) -> "StreamCarrier | None":
        """None if the upgrade is refused."""
        request = http.build_request(
            "GET", f"{session}/stream", headers={"Connection": "Upgrade", "Upgrade": UPGRADE_TOKEN}
        )
        try:
            response = http.send(request, stream=True)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            return None
        if response.status_code == 101:
            return cls(response, decoder)
        response.close()
        return None

    def send(self, chunks: Iterable[Chunk]) -> int:
        sent = 0
        for chunk in chunks:
            self._socket.sendall(chunk)
            sent += len(chunk)
        return sent

    def receive(self) -> int:
        decoder, poll, polling = self._decoder, self._poll, self._polling
        window = decoder.window()
        if poll is not None and polling.start():
            while polling.again(poll.poll(0)):
                pass
        count = self._socket.recv_into(window)
        if not count:
            raise ConnectionResetError("the server closed the connection")
        decoder.advance(count)
        return count

    def close(self) -> None:
        self._response.close()


class PostCarrier:
    def __init__(self, http: httpx.Client, session: str, decoder: Decoder) -> None:
        self._http = http
        self._path = f"{session}/messages"
        self._decoder = decoder
        self._received = 0

    def send(self, chunks: Iterable[Chunk]) -> int:
        """Also receives the reply."""
        sent = 0

        def counted() -> Iterable[bytes]:
            nonlocal sent
            for chunk in chunks:
                sent += len(chunk)
                yield bytes(chunk)

        content = b"".join(counted()) if type(chunks) is tuple else counted()
        timeout = httpx.Timeout(None, connect=self._http.timeout.connect)  # a job may take any time
        headers = {"Content-Type": MESSAGE_MEDIA_TYPE}
        with self._http.stream("POST", self._path, content=content, headers=headers, timeout=timeout) as response:
            if response.headers.get("content-type") != MESSAGE_MEDIA_TYPE:
                raise error_of(response)
            for chunk in response.iter_bytes():
                self._received += len(chunk)
                self._decoder.feed(chunk)
        return sent

    def receive(self) -> int:
        received, self._received = self._received, 0
        if not received:
            raise ConnectionResetError("the reply ended early")
        return received

    def close(self) -> None:
        pass
