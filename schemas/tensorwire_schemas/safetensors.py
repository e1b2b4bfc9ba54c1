"""The header of a safetensors file: a u64 size, then JSON that says where each tensor's bytes lie."""

import json
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from .buffer import Spec
from .dtypes import NAMES, as_dtype
from .errors import DescriptorError, DTypeError, LimitError, MessageError, explain, quoted

_MAX_HEADER_BYTES = 100_000_000  # the format's own limit

CODES = {"bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3"} | {
    dtype.name: f"{dtype.kind.upper()}{dtype.itemsize * 8}"
    for dtype in NAMES
    if dtype.kind in "iufc" and dtype.itemsize <= 8 and dtype.isbuiltin == 1
}
_DTYPES = {code: name for name, code in CODES.items()}


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_document = TypeAdapter(dict[str, object])
_entries = TypeAdapter(dict[str, _Entry])
_metadata = TypeAdapter(dict[str, str])


class Header(NamedTuple):
    tensors: dict[str, tuple[Spec, int]]
    """Each tensor's type, and the position of its bytes in the file."""
    metadata: dict[str, str]


def parse_header(read: Callable[[int], bytes], file_size: int) -> Header:
    """Reads and checks the header. Every tensor in the result lies inside the file."""
    entries, metadata, start = read_header(read, file_size)
    return Header(locate_tensors(entries, start, file_size), metadata)


def read_header(read: Callable[[int], bytes], file_size: int) -> tuple[dict[str, object], dict[str, str], int]:
    """The tensors' entries, still unchecked; the metadata; and where the data starts."""
    size = int.from_bytes(read(8), "little")
    if size > min(file_size - 8, _MAX_HEADER_BYTES):
        raise MessageError("not a safetensors file, or a truncated one: its header runs past its end")
    try:
        document = _document.validate_json(read(size))
        return document, _metadata.validate_python(document.pop("__metadata__", None) or {}), 8 + size
    except ValidationError as error:
        raise _malformed(error) from None


def _malformed(error: ValidationError) -> MessageError:
    return MessageError(f"malformed safetensors header: {explain(error)}")


def locate_tensors(document: Mapping[str, object], data_start: int, file_size: int) -> dict[str, tuple[Spec, int]]:
    try:
        entries = _entries.validate_python(document)
    except ValidationError as error:
        raise _malformed(error) from None
    tensors = {}
    for name, entry in entries.items():
        if entry.dtype not in _DTYPES:
            raise DTypeError(f"tensor {quoted(name)} has the unsupported dtype {quoted(entry.dtype)}")
        spec = Spec(as_dtype(_DTYPES[entry.dtype]), entry.shape)
        start, end = (data_start + offset for offset in entry.data_offsets)
        if end - start != spec.nbytes:
            raise DescriptorError(f"tensor {quoted(name)} needs {spec.nbytes} bytes, but is given {end - start}")
        if end > file_size:
            raise DescriptorError(f"the file is truncated: tensor {quoted(name)} ends at byte {end} of {file_size}")
        tensors[name] = spec, start
    return tensors


def make_header(specs: Mapping[str, Spec], metadata: Mapping[str, str]) -> bytes:
    """What comes before the bytes of the tensors, which follow in order and without gaps."""
    document: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, spec in specs.items():
        start, end = end, end + spec.nbytes
        document[name] = {"dtype": CODES[spec.dtype.name], "shape": spec.shape, "data_offsets": (start, end)}
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        raise LimitError(f"a safetensors header may have {_MAX_HEADER_BYTES:,} bytes, not {len(text):,}")
    return len(text).to_bytes(8, "little") + text
