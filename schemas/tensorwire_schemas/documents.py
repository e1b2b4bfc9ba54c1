"""Parses msgpack within the limits on a document. Parsed, a value takes up to 70 times its bytes on the wire."""

from typing import Any, NoReturn

import msgpack

from .errors import LimitError, MessageError
from .limits import MAX_DOCUMENT_CONTAINERS, MAX_DOCUMENT_VALUES

_HARMLESS_BYTES = 1 << 11
_UNCOUNTED_BYTES = 1 << 19
_TOO_MANY = (
    f"a document may have {MAX_DOCUMENT_VALUES} values, and {MAX_DOCUMENT_CONTAINERS} lists and maps; "
    "send a large tensor as .npy, or as bytes in msgpack"
)


class Census:
    """The parts of a document so far."""

    def __init__(self) -> None:
        self._containers = self._values = 0

    def add(self, containers: int, values: int) -> None:
        self._containers += containers
        self._values += values
        if self._containers > MAX_DOCUMENT_CONTAINERS or self._values > MAX_DOCUMENT_VALUES:
            raise LimitError(_TOO_MANY)

    def _count(self, container: Any) -> Any:
        self.add(1, len(container) * (2 if type(container) is dict else 1))
        return container


def _no_extension(*_: object) -> NoReturn:
    raise ValueError("it has an extension type")


def unpack(data: bytes | memoryview | bytearray) -> Any:
    try:
        if len(data) <= _HARMLESS_BYTES:
            return msgpack.unpackb(data, use_list=False)
        # The parser allocates a list at the length that it declares. This dry run proves those lengths.
        scanner = msgpack.Unpacker(max_buffer_size=len(data))
        scanner.feed(data)
        scanner.skip()
        del scanner
        count = Census()._count if len(data) > _UNCOUNTED_BYTES else None
        return msgpack.unpackb(
            data, use_list=False, list_hook=count, object_hook=count, ext_hook=_no_extension, max_ext_len=0,
            max_array_len=MAX_DOCUMENT_VALUES, max_map_len=MAX_DOCUMENT_VALUES // 2,
        )  # fmt: skip
    except LimitError:
        raise
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        if len(data) > _HARMLESS_BYTES and ("max_array_len" in str(error) or "max_map_len" in str(error)):
            raise LimitError(_TOO_MANY) from None
        raise MessageError(f"malformed or truncated msgpack: {str(error) or type(error).__name__}") from None
