"""The SDK's fast carrier: an HTTP connection, upgraded to a stream of messages and served on the event loop."""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tensorwire_schemas.codec import Chunk, Decoder
from tensorwire_schemas.errors import DeviceError, TensorwireError
from tensorwire_schemas.limits import MAX_UNACKNOWLEDGED
from tensorwire_schemas.messages import UPGRADE_TOKEN
from tensorwire_schemas.sockets import unpace_loopback

from ..service import Service
from ..sessions import Intake, Session, refusal

_PATH = re.compile(rb"/v1/sessions/(\w+)/stream")
_ACCEPTED = f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {UPGRADE_TOKEN}\r\n\r\n".encode()
_WRITES_PER_TURN = 8


class UpgradingProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with our upgrade in place of WebSocket's. The app answers an upgrade that is refused."""

    def __init__(self, service: Service, **uvicorn: Any) -> None:
        super().__init__(**uvicorn)
        self._service = service
        self._session: Session | None = None

    def _should_upgrade(self) -> bool:
        if self._get_upgrade() != UPGRADE_TOKEN.encode() or (self.cycle and not self.cycle.response_complete):
            return False
        path = _PATH.fullmatch(self.url)
        if path is None or (tenant := self._service.identify(dict(self.headers).get(b"authorization", b""))) is None:
            return False
        self._session = tenant.sessions.renew(path[1].decode())
        return self._session is not None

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
        self._transport = transport
        self._connections = connections
        self._decoder: Decoder | None = Decoder(Intake(session, self._send))
        self._outbox: deque[Iterator[Chunk]] = deque()
        self._blocked = False
        connections.add(self)
        session.connections.add(self)
        unpace_loopback(transport.get_extra_info("socket"))
        # A tensor is written from its own memory, so the next chunk is not asked for until the last has left.
        # TLS has copied it by then, and would take a limit of 0 as always exceeded.
        transport.set_write_buffer_limits(0 if transport.get_extra_info("sslcontext") is None else 1)

    @property
    def busy(self) -> bool:
        """Whether a message is on its way in or out. A server that is stopping waits for it."""
        return bool(self._outbox) or (self._decoder is not None and self._decoder.midway)

    def get_buffer(self, sizehint: int) -> memoryview:
        assert self._decoder is not None
        return self._decoder.window()

    def buffer_updated(self, nbytes: int) -> None:
        assert self._decoder is not None
        self._session.active = True
        try:
            self._decoder.advance(nbytes)
        except TensorwireError as error:
            if isinstance(error, DeviceError):
                self._session.tenant.service.fail(error)
            self._send(refusal(0, error))
            self._transport.close()
        self._stay_awake()

    def _send(self, chunks: Iterable[Chunk]) -> None:
        if self._transport.is_closing():
            return
        if type(chunks) is tuple and not self._outbox and not self._blocked:
            self._transport.write(chunks[0])
        elif len(self._outbox) > 2 * MAX_UNACKNOWLEDGED:
            self._transport.abort()  # the peer goes on asking, and does not read
        else:
            self._outbox.append(iter(chunks))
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
        asyncio.get_running_loop().call_soon(self._write)

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._write()
        self._stay_awake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._session.connections.discard(self)
        self._outbox.clear()
        self._decoder = None

    def shutdown(self) -> None:
        """uvicorn calls this on each connection when the server stops."""
        self._transport.close()
