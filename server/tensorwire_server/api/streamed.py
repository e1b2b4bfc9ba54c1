"""An answer that is sent in pieces."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tensorwire_schemas.codec import Chunk


class Streamed(StreamingResponse):
    """It lets go of its source as soon as the caller hangs up.

    Starlette cancels the source, whose tensors then stay in a traceback until the cycle collector next runs.
    """

    def __init__(self, chunks: AsyncGenerator[Chunk, None], nbytes: int, media_type: str) -> None:
        super().__init__(chunks, headers={"content-length": str(nbytes)}, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = asyncio.create_task(self.listen_for_disconnect(receive))
        try:
            async with contextlib.aclosing(self._chunks):
                await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
                async for chunk in self._chunks:
                    if gone.done():
                        return
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    await asyncio.sleep(0)
            await send({"type": "http.response.body", "body": b""})
        finally:
            gone.cancel()
