"""The SDK's other carrier: a POST for each message, where a proxy refuses the upgrade."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from tensorwire_schemas.codec import PREFIX, Chunk
from tensorwire_schemas.errors import MessageError
from tensorwire_schemas.messages import MESSAGE_MEDIA_TYPE

from ..intake import HEARTBEAT, Intake
from ..sessions import Session
from .stream import ABORT


class Post(Response):
    """It reads a message from one request, or in pieces from several, and is then the response to the last."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._abort: Callable[[], None] | None = None
        """None between pieces, when it has no connection."""
        self._prefix, self._received = b"", 0
        self._intake = Intake(session, self)
        self._outbox: deque[Iterable[Chunk]] = deque()
        self._chunks: Iterator[Chunk] = iter(())
        self._woken = asyncio.Event()

    @classmethod
    def at(cls, session: Session, start: int) -> "Post":
        """The one that takes a message's bytes from `start` on. A session has one unfinished message at most."""
        for post in [intake.carrier for intake in session.connections]:
            if isinstance(post, cls) and post._abort is None:
                if post._received == start:
                    return post
                post.hang_up()
        if start:
            raise MessageError(f"got a piece that starts at byte {start}, which is not where the last one ended")
        return cls(session)

    def send(self, message: Iterable[Chunk]) -> None:
        if self._intake.open and not (message is HEARTBEAT and self._outbox):
            self._outbox.append(message)
            self._woken.set()

    def hang_up(self) -> None:
        self._end()
        if self._abort is not None:
            self._abort()

    def _end(self, *_: object) -> None:
        self._intake.close()
        self._outbox.clear()
        self._chunks = iter(())
        self._woken.set()

    async def read(self, request: Request, is_piece: bool) -> Response:
        intake, prefix, received = self._intake, self._prefix, self._received
        self._abort = request.scope["extensions"][ABORT]["call"]
        try:
            async for chunk in request.stream():
                if not intake.open:
                    raise ClientDisconnect
                prefix += chunk[: PREFIX.size - len(prefix)]
                received += len(chunk)
                if len(prefix) == PREFIX.size and received > PREFIX.size + sum(PREFIX.unpack(prefix)[1:3]):
                    raise MessageError("the body goes on after the end of its message")
                intake.decoder.feed(chunk)
                intake.heard()
            if is_piece and intake.decoder.midway:
                self._abort, self._prefix, self._received = None, prefix, received
                return Response(status_code=204)
            if intake.decoder.midway or not received:
                raise MessageError(f"the message is truncated: the body ends after {received} bytes")
        except BaseException:
            self._end()
            raise
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = asyncio.ensure_future(receive())
        gone.add_done_callback(self._end)
        try:
            await self._respond(send)
            if not self._intake.open:
                await gone  # the HTTP server logs an unfinished response, unless it knows that the peer has gone
        finally:
            self._end()
            gone.cancel()

    async def _respond(self, send: Send) -> None:
        started = False
        while self._intake.open:
            if not self._outbox:
                self._woken.clear()
                await self._woken.wait()
                continue
            message = self._outbox.popleft()
            last, small = message is not HEARTBEAT, message[0] if type(message) is tuple else None
            self._chunks = iter(message)
            del message  # so that `_end` frees its tensors, even while a peer that does not read holds this up
            if not started:
                started = True
                # nginx would otherwise hold the heartbeats back.
                headers = [(b"content-type", MESSAGE_MEDIA_TYPE.encode()), (b"x-accel-buffering", b"no")]
                whole = last and small is not None
                headers += [(b"content-length", b"%d" % len(small or b""))] if whole else []
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            # The HTTP server may keep a chunk after the tensor's memory is reused, so it gets a copy.
            while small is None and (body := bytes(next(self._chunks, b""))):
                await send({"type": "http.response.body", "body": body, "more_body": True})
                self._session.active = True
                await asyncio.sleep(0)
            await send({"type": "http.response.body", "body": small or b"", "more_body": not last})
            if last:
                return
