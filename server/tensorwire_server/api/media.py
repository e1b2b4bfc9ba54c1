"""What form a request's body has, and what form its answer should have."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator, Sequence

from fastapi import Request
from numpy.lib.format import MAGIC_PREFIX

from tensorwire_schemas.buffer import CHUNK_BYTES
from tensorwire_schemas.errors import MediaTypeError, MessageError, quoted
from tensorwire_schemas.limits import MAX_WAIT_SECONDS

JSON, MSGPACK, NPY = "application/json", "application/msgpack", "application/x-npy"

_SYNONYMS = {"text/json": JSON, "application/x-msgpack": MSGPACK, "application/vnd.msgpack": MSGPACK}
_UNLABELLED = ("", "application/x-www-form-urlencoded", "text/plain", "application/octet-stream")
"""What curl, browsers and HTTP libraries send unless they are told otherwise."""
_MSGPACK_MAP = re.compile(rb"[\x80-\x8f\xde\xdf]")
_QUALITY = re.compile(r";\s*q=([01](?:\.\d*)?)")


def _media_type(text: str) -> str:
    name = text.partition(";")[0].strip().lower()
    return _SYNONYMS.get(name, name)


def accepted(request: Request, offered: Sequence[str]) -> str:
    """The offered type that the caller likes best, or else JSON."""
    best, quality = JSON, 0.0
    for item in request.headers.get("accept", "").split(","):
        if (name := _media_type(item)) in offered:
            stated = _QUALITY.search(item)
            if (liking := float(stated[1]) if stated else 1) > quality:
                best, quality = name, liking
    return best


class Body:
    """A request's bytes as they arrive, decompressed."""

    def __init__(self, request: Request, offered: Sequence[str]) -> None:
        headers = request.headers
        self._offered, self._label = offered, _media_type(headers.get("content-type", ""))
        if self._label not in offered and self._label not in _UNLABELLED:
            fix = "; in curl, use --data-binary @FILE in place of -F" if self._label.startswith("multipart/") else ""
            raise MediaTypeError(f"Content-Type {quoted(self._label)} is not one of {', '.join(offered)}{fix}")
        self._chunks: AsyncIterator[bytes] = request.stream()
        self.size = int(headers["content-length"]) if "content-length" in headers else None
        """If it is known before the body is read."""
        if (coding := headers.get("content-encoding", "identity").strip().lower()) in ("gzip", "x-gzip", "deflate"):
            self._chunks, self.size = _inflated(self._chunks), None
        elif coding != "identity":
            raise MediaTypeError(f"Content-Encoding {quoted(coding)} is not gzip or deflate")
        self._ahead = b""

    async def kind(self) -> str:
        """The type that the caller named, or else the one that the first bytes show."""
        if self._label in self._offered:
            return self._label
        head = await self.peek(len(MAGIC_PREFIX))
        kind = NPY if head.startswith(MAGIC_PREFIX) else MSGPACK if _MSGPACK_MAP.match(head) else JSON
        if kind not in self._offered:
            raise MediaTypeError(f"the body is {kind}, but this route takes {' or '.join(self._offered)}")
        return kind

    async def peek(self, count: int) -> bytes:
        """At least that many bytes, if the body has them. They are still to be read."""
        while len(self._ahead) < count and (chunk := await self._receive()):
            self._ahead += chunk
        return self._ahead

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        chunk, self._ahead = self._ahead, b""
        return chunk or await self._receive()

    async def _receive(self) -> bytes:
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                return await anext(self._chunks, b"")
        except TimeoutError:
            raise MessageError(f"no more of the body came for {MAX_WAIT_SECONDS} s") from None


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A little at a time, so that a reader can stop at its limit."""
    either_header = zlib.MAX_WBITS | 32
    stream = zlib.decompressobj(either_header)
    try:
        async for chunk in chunks:
            while chunk:
                if stream.eof:  # a gzip file may have several members
                    stream = zlib.decompressobj(either_header)
                if piece := stream.decompress(chunk, CHUNK_BYTES):
                    yield piece
                chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
                await asyncio.sleep(0)
        if not stream.eof:
            raise zlib.error("it ends too soon")
    except zlib.error as error:
        raise MessageError(f"the body is not gzip data ({error}); curl needs --data-binary, not -d") from None
