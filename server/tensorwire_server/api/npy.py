"""The header of a .npy file."""

import io
from typing import NamedTuple

from numpy.lib import format as npy

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import LATE, DType, as_dtype
from tensorwire_schemas.errors import DTypeError, MediaTypeError, MessageError

from .media import MSGPACK

MAX_BYTES = 1 << 14

_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0, (3, 0): npy.read_array_header_2_0}
"""Version 3 differs from 2 only in the names of record fields."""


class Header(NamedTuple):
    spec: Spec
    stored: DType
    """With the file's byte order."""
    fortran: bool
    size: int
    """The bytes before the data."""


def parse(head: bytes) -> Header:
    if head.startswith(b"PK"):
        raise MessageError("the body is not a .npy file but an archive; send each array as numpy.save writes it")
    file = io.BytesIO(head)
    try:
        shape, fortran, stored = _READERS[npy.read_magic(file)](file)
    except Exception as error:  # NumPy's parser raises many kinds
        cause = "its version is unknown" if isinstance(error, KeyError) else str(error)[:200]
        raise MessageError(f"the body is not a .npy file ({cause}); curl needs --data-binary @FILE, not -d") from None
    if stored.hasobject:
        raise DTypeError("the .npy file holds pickled objects, which are never loaded; save it with a numeric dtype")
    if stored.kind == "V":
        raise DTypeError(f"the .npy file holds records or raw bytes; send bfloat16 and float8_e4m3fn as {MSGPACK}")
    return Header(Spec(as_dtype(stored), tuple(map(int, shape))), stored, fortran, file.tell())


def encode(spec: Spec) -> bytes:
    if spec.dtype.name in LATE.values():
        raise MediaTypeError(f".npy cannot hold {spec.dtype}; accept {MSGPACK}, or convert it with the astype op")
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": spec.dtype.str, "fortran_order": False, "shape": spec.shape})
    return file.getvalue()
