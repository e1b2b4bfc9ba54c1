"""Accepts connections, and drains them when the server stops. uvicorn's own loop cannot see a stalled handshake."""

import asyncio
import contextlib
import errno
import select
import socket
import ssl
import time
from email.utils import formatdate
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.server import ServerState

from ..service import Service
from .app import create_app
from .connection import Connection
from .observing import observed
from .places import Places

_TLS_HANDSHAKE = b"\x16"
_ACCEPTS_PER_TURN = 16
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_PAUSE_SECONDS = 0.02
_PIECE_BYTES = 1 << 20


def _in_pieces(app: ASGIApp) -> ASGIApp:
    """Handed over whole, a large answer on a slow link would look finished, and its connection idle."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_pieces(message: Message) -> None:
            if len(body := message.get("body", b"")) > _PIECE_BYTES:
                for start in range(0, len(body), _PIECE_BYTES):
                    await send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
                message = {**message, "body": b""}
            await send(message)

        await app(scope, receive, send_pieces)

    return wrapped


class Gate:
    """Create it on the event loop."""

    def __init__(self, service: Service, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._service, self._listener, self._tls = service, listener, tls
        self._loop = asyncio.get_running_loop()
        self._config = uvicorn.Config(
            observed(service, _in_pieces(create_app(service))),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
        )
        self._config.load()
        self._state = ServerState()
        self._places = Places(service.settings.max_connections)
        service.disconnect = self._places.expel
        self._connections: set[Connection] = set()
        self._greeting: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        self._listen()
        self._sweep()

    def _listen(self) -> None:
        self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                accepted = self._listener.accept()[0]
            except OSError as error:
                if error.errno in _EXHAUSTED:
                    self._places.evict()
                    self._loop.remove_reader(self._listener)
                    self._loop.call_later(_PAUSE_SECONDS, self._listen)
                return
            accepted.setblocking(False)
            self._places.wait(accepted)
            self._greeting.add(task := self._loop.create_task(self._greet(accepted)))
            task.add_done_callback(self._greeting.discard)

    async def _first_byte(self, accepted: socket.socket) -> bytes:
        readable = asyncio.Event()
        self._loop.add_reader(accepted, readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(accepted)
        with contextlib.suppress(OSError):
            return accepted.recv(1, socket.MSG_PEEK)
        return b""

    async def _greet(self, accepted: socket.socket) -> None:
        """Plain HTTP on a TLS port is read as such, so that the answer can say what is wrong."""
        lacks_tls = self._tls is not None and await self._first_byte(accepted) != _TLS_HANDSHAKE
        connection = Connection(
            self._service,
            self._places,
            accepted,
            lacks_tls,
            config=self._config,
            server_state=self._state,
            app_state={},
        )
        self._connections.add(connection)
        tls: dict[str, Any] = {}
        if self._tls is not None and not lacks_tls:
            patience = self._service.settings.stall_seconds
            tls = {"ssl": self._tls, "ssl_handshake_timeout": patience, "ssl_shutdown_timeout": patience}
        try:
            await self._loop.connect_accepted_socket(lambda: connection, accepted, **tls)
        except OSError:  # a failed handshake, which the client reports
            self._places.leave(accepted)
            self._connections.discard(connection)

    def _sweep(self) -> None:
        patience = self._service.settings.stall_seconds
        self._loop.call_later(min(1.0, patience / 4), self._sweep)
        self._state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
        self._places.sweep(patience)
        self._connections = {each for each in self._connections if each.accepted.fileno() >= 0}
        for connection in self._connections:
            connection.cut_if_stalled(patience)

    def _idle(self) -> bool:
        """A socket with room to spare has nothing waiting in its transport, which TLS would hide from us."""
        connections = [each for each in self._connections if each.accepted.fileno() >= 0]
        if self._service.executor.jobs or self._state.tasks or any([each.busy for each in connections]):
            return False
        writable = select.poll()
        for connection in connections:
            writable.register(connection.accepted, select.POLLOUT)
        return len(writable.poll(0)) == len(connections)

    async def drain(self, seconds: float, hurry: asyncio.Event) -> bool:
        """Waits until all that was asked has been answered, and gives whether that came about in time."""
        deadline, was_idle = time.monotonic() + seconds, False
        while not ((idle := self._idle()) and was_idle):
            if not idle and (time.monotonic() > deadline or hurry.is_set()):
                return False
            was_idle = idle
            await asyncio.sleep(_PAUSE_SECONDS)
        return True
