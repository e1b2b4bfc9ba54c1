"""The SDK's fast carrier: an HTTP connection, upgraded to a stream of messages and served on the event loop."""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tensorwire_schemas.codec import Chunk
from tensorwire_schemas.errors import DeviceError, TensorwireError
from tensorwire_schemas.limits import MAX_UNACKNOWLEDGED
from tensorwire_schemas.messages import UPGRADE_TOKEN
from tensorwire_schemas.sockets import unpace_loopback

from ..answers import refusal
from ..intake import HEARTBEAT, Intake
from ..service import Service
from ..sessions import Session

_PATH = re.compile(rb"/v1/sessions/(\w+)/stream(?:\?attempt=(\d{1,18}))?")
_ACCEPTED = f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {UPGRADE_TOKEN}\r\n\r\n".encode()
_WRITES_PER_TURN = 8

ABORT = "tensorwire.abort"
"""The ASGI extension by which a route can drop its connection."""


class UpgradingProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with our upgrade in place of WebSocket's. The app answers an upgrade that is refused."""

    def __init__(self, service: Service, **uvicorn: Any) -> None:
        super().__init__(**uvicorn)
        self._service = service
        self._session: Session | None = None

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["extensions"] = {ABORT: {"call": self.transport.abort}}

    def _should_upgrade(self) -> bool:
        if self._get_upgrade() != UPGRADE_TOKEN.encode() or (self.cycle and not self.cycle.response_complete):
            return False
        path = _PATH.fullmatch(self.url)
        if path is None or (tenant := self._service.identify(dict(self.headers).get(b"authorization", b""))) is None:
            return False
        self._session = tenant.sessions.renew(path[1].decode())
        return self._session is not None and not self._session.closed and self._session.attempt == int(path[2] or 0)

    def _unsupported_upgrade_warning(self) -> None:
        pass

    def handle_websocket_upgrade(self) -> None:
        assert self._session is not None
        self.connections.discard(self)
        stream = Stream(self._session, self.transport, self.connections)
        # The transport chooses how to read when reading starts.
        self.transport.pause_reading()
        self.transport.set_protocol(stream)
        self.transport.resume_reading()
        self.transport.write(_ACCEPTED)


class Stream(asyncio.BufferedProtocol):
    def __init__(self, session: Session, transport: asyncio.Transport, connections: set[Any]) -> None:
        self._session = session
        self._stay_awake = session.tenant.executor.stay_awake
        self._traffic = session.tenant.meters.stream
        self._transport = transport
        self._connections = connections
        self._intake = Intake(session, self)
        self._decoder = self._intake.decoder
        self._outbox: deque[Iterator[Chunk]] = deque()
        self._blocked = self._paused = False
        connections.add(self)
        unpace_loopback(transport.get_extra_info("socket"))
        # A tensor is written from its own memory, so the next chunk is not asked for until the last has left.
        # TLS has copied it by then, and would take a limit of 0 as always exceeded.
        transport.set_write_buffer_limits(0 if transport.get_extra_info("sslcontext") is None else 1)

    @property
    def busy(self) -> bool:
        """Whether a request is arriving, running or being answered."""
        return self._decoder.midway or self._session.running or self._blocked or bool(self._outbox)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._decoder.window()

    def buffer_updated(self, nbytes: int) -> None:
        if not self._intake.open:
            return
        session = self._session
        try:
            self._decoder.advance(nbytes)
        except TensorwireError as error:
            if isinstance(error, DeviceError):
                session.tenant.service.fail(error)
            self.send(refusal(0, error))
            self._intake.close()
            self._transport.close()
        self._traffic.received += nbytes
        self._intake.heard()
        # A new connection reads on until it has the requests that ask again for replies, which come first.
        if session.full and not self._paused and self._intake.open and self._intake.queued:
            self._paused = True
            self._transport.pause_reading()
            session.on_room.append(self._read_on)
        self._stay_awake()

    def _read_on(self) -> None:
        self._paused = False
        if not self._transport.is_closing():
            self._transport.resume_reading()

    def hang_up(self) -> None:
        self._outbox.clear()
        self._transport.abort()

    def send(self, message: Iterable[Chunk]) -> None:
        if self._transport.is_closing():
            return
        if type(message) is tuple and not self._outbox and not self._blocked:
            self._transport.write(message[0])
            self._traffic.sent += len(message[0])
        elif len(self._outbox) > 2 * MAX_UNACKNOWLEDGED:
            self.hang_up()  # the peer goes on asking, and does not read
        elif message is not HEARTBEAT:
            self._outbox.append(iter(message))
            if len(self._outbox) == 1:
                self._write()

    def _write(self) -> None:
        self._session.active = True
        for _ in range(_WRITES_PER_TURN):
            if self._blocked or not self._outbox or self._transport.is_closing():
                return
            try:
                chunk = next(self._outbox[0], None)
            except TensorwireError as error:
                if isinstance(error, DeviceError):
                    self._session.tenant.service.fail(error)
                return self._transport.abort()
            if chunk is None:
                self._outbox.popleft()
            else:
                self._transport.write(chunk)
                self._traffic.sent += len(chunk)
        asyncio.get_running_loop().call_soon(self._write)

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._write()
        self._stay_awake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._intake.close()
        self._outbox.clear()

    def shutdown(self) -> None:
        """uvicorn calls this on each connection when the server stops."""
        self._transport.close()
