"""The message format, for both carriers and both directions.

    prefix    32 bytes, little-endian: "TWR1", u32 header size, u64 payload size, u64 number, u64 ack
    header    a msgpack map; its "tensors" lists [dtype, shape] for each tensor in the payload
    payload   each tensor's row-major, little-endian bytes, after zeros that align it to 64 bytes
              from the start of the message

The sizes stand outside the header, so a reader can skip a message that it cannot parse and go on.
A message that was cut in its payload goes on, over another connection, behind a prefix that starts with "TWR+".
"""

import functools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Protocol

import msgpack

from .buffer import Spec
from .documents import unpack as unpack
from .dtypes import NAMES, as_dtype
from .errors import DescriptorError, LimitError, MessageError, TensorwireError
from .limits import MAX_HEADER_BYTES

MAGIC, CONTINUED = b"TWR1", b"TWR+"
PREFIX = struct.Struct("<4sIQQQ")
ALIGNMENT = 64
SMALL_BYTES = 1 << 16
"""Payloads up to this size are copied, to go out in one write."""

Chunk = bytes | memoryview


@functools.lru_cache(maxsize=1024)
def _describe(spec: Spec) -> tuple[tuple[str, Sequence[int]], int]:
    return (NAMES[spec.dtype], spec.shape), spec.nbytes


@functools.lru_cache(maxsize=1024, typed=True)
def _parse(name: object, *shape: Any) -> tuple[Spec, int]:
    if type(name) is not str or not all(type(dim) is int for dim in shape):
        raise TypeError
    spec = Spec(as_dtype(name), shape)
    return spec, spec.nbytes


def encode(
    number: int, ack: int, header: Mapping[str, Any], tensors: Sequence[tuple[Spec, Iterable[Chunk]]] = ()
) -> Iterable[Chunk]:
    """A message, in pieces to write. A large tensor's chunks are passed on as they are asked for, uncopied."""
    if not tensors:
        packed = msgpack.packb(header)
        return (PREFIX.pack(MAGIC, len(packed), 0, number, ack) + packed,)
    entries, size = [], 0
    parts: list[Iterable[Chunk]] = [()]
    for spec, chunks in tensors:
        entry, nbytes = _describe(spec)
        entries.append(entry)
        if padding := -size % ALIGNMENT:
            parts.append((bytes(padding),))
        parts.append(chunks)
        size += padding + nbytes
    packed = msgpack.packb({**header, "tensors": entries})
    padding = -(PREFIX.size + len(packed)) % ALIGNMENT
    parts[0] = PREFIX.pack(MAGIC, len(packed), padding + size, number, ack), packed, bytes(padding)
    return (b"".join(chain(*parts)),) if size <= SMALL_BYTES else _coalesced(parts)


def _coalesced(parts: list[Iterable[Chunk]]) -> Iterator[Chunk]:
    small = bytearray()
    for part in parts:
        for chunk in part:
            if len(chunk) < SMALL_BYTES:
                small += chunk
            if small and max(len(small), len(chunk)) >= SMALL_BYTES:
                yield bytes(small)
                small.clear()
            if len(chunk) >= SMALL_BYTES:
                yield chunk
    if small:
        yield bytes(small)


def continued(message: Iterable[Chunk], left: int) -> Iterator[Chunk]:
    """The last `left` bytes of a message's payload, or all of the message if it has no such bytes."""
    chunks = iter(message)
    first = next(chunks)
    _, header_size, payload_size, number, ack = PREFIX.unpack_from(first)
    skip = 0
    if 0 < left <= payload_size:
        yield PREFIX.pack(CONTINUED, 0, left, number, ack)
        skip = PREFIX.size + header_size + payload_size - left
    for chunk in chain((first,), chunks):
        if skip < len(chunk):
            yield chunk[skip:]
        skip = max(skip - len(chunk), 0)


class Sink(Protocol):
    """Where a tensor's bytes go as they arrive."""

    def window(self) -> memoryview:
        """Memory for the next bytes: at least one, and none past the tensor's end."""

    def advance(self, count: int) -> None:
        """Says that the first `count` bytes of the window are filled."""


class MemorySink:
    __slots__ = ("_rest",)

    def __init__(self, memory: memoryview) -> None:
        self._rest = memory

    def window(self) -> memoryview:
        return self._rest

    def advance(self, count: int) -> None:
        self._rest = self._rest[count:]


def fill(sink: Sink, chunk: Chunk) -> None:
    """Copies bytes that are already in memory to a sink."""
    while left := len(chunk):
        window = sink.window()
        count = len(window)
        if left <= count:
            window[:left] = chunk
            return sink.advance(left)
        chunk = memoryview(chunk)
        window[:] = chunk[:count]
        sink.advance(count)
        chunk = chunk[count:]


Rest = list[tuple[Sink | None, int]]
"""What is left of a payload: where each part goes and its size, with the next part last."""


def size_of(rest: Rest) -> int:
    return sum([size for _, size in rest])


class Receiver(Protocol):
    def begin(
        self, number: int, ack: int, header: dict[str, Any] | TensorwireError, specs: list[Spec]
    ) -> Sequence[Sink | None]:
        """A header has arrived, or could not be parsed. Returns each tensor's sink, or None to drop its bytes."""

    def resume(self, number: int, left: int) -> Rest:
        """A message goes on. Returns what `Decoder.suspend` gave for it, or raises if that is not `left` bytes."""

    def end(self) -> None:
        """The message is complete."""


class Decoder:
    """Parses a stream of messages. The caller reads into `window()` and reports the count to `advance()`.

    Large tensors are read straight into their sinks. `advance` raises only if the stream has lost its
    framing, after which it is of no further use.
    """

    def __init__(self, receiver: Receiver) -> None:
        self.size = 0
        """Of the message that last began."""
        self._receiver = receiver
        self._buffer = memoryview(bytearray(SMALL_BYTES))
        self._filled = 0
        self._segments: Rest = []
        """It is empty between messages."""
        self._direct: Sink | None = None

    @property
    def midway(self) -> bool:
        """Whether part of a message has arrived."""
        return bool(self._filled or self._segments)

    def suspend(self) -> Rest:
        """The stream has been cut. Gives what is left of the current payload, and is ready for a new stream."""
        rest, self._segments, self._filled, self._direct = self._segments, [], 0, None
        return rest

    def window(self) -> memoryview:
        if self._segments:
            sink, left = self._segments[-1]
            if sink is not None and left >= SMALL_BYTES:
                self._direct = sink
                return sink.window()
        self._direct = None
        return self._buffer[self._filled :] if self._filled else self._buffer

    def feed(self, chunk: Chunk) -> None:
        fill(self, chunk)

    def advance(self, count: int) -> None:
        buffer, segments, direct = self._buffer, self._segments, self._direct
        start, end, needed = 0, self._filled + count, SMALL_BYTES
        while start < end:
            if segments:
                sink, left = segments.pop()
                count = left if left < end - start else end - start
                if direct is not None:
                    direct.advance(count)
                elif sink is not None:
                    fill(sink, buffer[start : start + count])
                start += count
                if count < left:
                    segments.append((sink, left - count))
            else:
                if end - start < PREFIX.size:
                    break
                magic, header_size, payload_size, number, ack = PREFIX.unpack_from(buffer, start)
                if magic != MAGIC:
                    if magic == CONTINUED:
                        segments += self._receiver.resume(number, payload_size)
                        start += PREFIX.size
                        continue
                    raise MessageError(f"a message must start with {MAGIC!r}, not {magic!r}")
                if header_size > MAX_HEADER_BYTES:
                    raise LimitError(f"a header of {header_size} bytes is over the limit of {MAX_HEADER_BYTES}")
                size = PREFIX.size + header_size
                if end - start < size:
                    needed = max(size, needed)
                    break
                start += size
                self.size = size + payload_size
                self._begin(number, ack, buffer[start - header_size : start], size, payload_size)
            if not segments:
                self._receiver.end()
        self._filled = end - start
        if needed != len(buffer):
            self._buffer = memoryview(bytearray(needed))
        if start < end and (start or self._buffer is not buffer):
            self._buffer[: self._filled] = buffer[start:end]

    def _begin(self, number: int, ack: int, packed: memoryview, start: int, payload_size: int) -> None:
        segments = self._segments
        try:
            header = unpack(packed)
            if type(header) is not dict:
                raise MessageError("a message's header must be a msgpack map")
            specs, sizes = _payload(header.pop("tensors", ()), start, payload_size)
        except TensorwireError as error:
            self._receiver.begin(number, ack, error, [])
            if payload_size:
                segments.append((None, payload_size))
            return
        sinks = self._receiver.begin(number, ack, header, specs)
        while sizes:
            padding, nbytes = sizes.pop()
            if nbytes:
                segments.append((sinks[len(sizes)], nbytes))
            if padding:
                segments.append((None, padding))


def _payload(entries: Any, start: int, size: int) -> tuple[list[Spec], list[tuple[int, int]]]:
    """The tensors of a payload, with the padding before each and its size."""
    specs, sizes, end = [], [], start
    entry: Any
    for entry in entries if type(entries) is tuple else [()]:
        try:
            name, shape = entry
            if type(shape) is not tuple:
                raise TypeError
            spec, nbytes = _parse(name, *shape)
        except TensorwireError:
            raise
        except (TypeError, ValueError):
            raise DescriptorError('"tensors" must be a list of [dtype, shape] pairs') from None
        padding = -end % ALIGNMENT
        specs.append(spec)
        sizes.append((padding, nbytes))
        end += padding + nbytes
    if end - start != size:
        raise DescriptorError(f"the descriptors need a payload of {end - start} bytes, but the message has {size}")
    return specs, sizes
