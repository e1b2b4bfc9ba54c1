"""Parses msgpack within the limits on a document. Parsed, a value takes up to 70 times its bytes on the wire."""

from typing import Any, NoReturn

import msgpack

from .errors import LimitError, MessageError
from .limits import MAX_DOCUMENT_CONTAINERS, MAX_DOCUMENT_VALUES

_HARMLESS_BYTES = 1 << 11
_ARRAYS, _MAPS = {*range(0x90, 0xA0), 0xDC, 0xDD}, {*range(0x80, 0x90), 0xDE, 0xDF}
"""Their first bytes."""


class Census:
    """The parts of a document so far."""

    def __init__(self) -> None:
        self._containers = self._values = 0

    def add(self, containers: int, values: int) -> None:
        self._containers += containers
        self._values += values
        if self._containers > MAX_DOCUMENT_CONTAINERS or self._values > MAX_DOCUMENT_VALUES:
            raise LimitError(
                f"a document may have {MAX_DOCUMENT_VALUES} values, and {MAX_DOCUMENT_CONTAINERS} lists and maps; "
                "send a large tensor as .npy, or as bytes in msgpack"
            )


def _rehearse(data: bytes | memoryview | bytearray) -> None:
    """Reads without building anything. The parser itself allocates each list at the length that it declares."""
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    if len(data) <= MAX_DOCUMENT_CONTAINERS:  # each part takes a byte at least
        reader.skip()
        return
    census, left = Census(), 1
    while left:
        left -= 1
        if (first := data[reader.tell()]) in _ARRAYS or first in _MAPS:
            count = reader.read_array_header() if first in _ARRAYS else 2 * reader.read_map_header()
            census.add(1, count)
            left += count
        else:
            reader.skip()


def _no_extension(*_: object) -> NoReturn:
    raise ValueError("it has an extension type")


def unpack(data: bytes | memoryview | bytearray) -> Any:
    try:
        if len(data) <= _HARMLESS_BYTES:
            return msgpack.unpackb(data, use_list=False)
        _rehearse(data)
        return msgpack.unpackb(data, use_list=False, ext_hook=_no_extension, max_ext_len=0)
    except LimitError:
        raise
    except (ValueError, TypeError, IndexError, OverflowError, msgpack.UnpackException) as error:
        raise MessageError(f"malformed or truncated msgpack: {str(error) or type(error).__name__}") from None
