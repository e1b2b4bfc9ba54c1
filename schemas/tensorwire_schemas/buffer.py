"""Dense, row-major tensors: their type, and their bytes on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .dtypes import UINT8, Array, DType
from .layout import Shape, checked_size

CHUNK_BYTES = 1 << 20
"""How much of a tensor is copied or written at a time."""


class Spec(NamedTuple):
    """The type of a dense, row-major tensor."""

    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> int:
        return checked_size(self.shape, self.dtype.itemsize) * self.dtype.itemsize


def bytes_of(array: Array) -> memoryview:
    """The memory of a row-major array. The buffer protocol alone refuses bfloat16 and float8."""
    return np.frombuffer(array, UINT8).data


def dense_chunks(array: Array, dtype: DType) -> Iterator[memoryview]:
    """The row-major bytes of any array, converted to `dtype`, without ever holding a whole copy."""
    if array.flags.c_contiguous and array.dtype == dtype:
        whole = bytes_of(array)
        for start in range(0, len(whole), CHUNK_BYTES):
            yield whole[start : start + CHUNK_BYTES]
    elif array.size * dtype.itemsize <= CHUNK_BYTES:
        # Gathering it in its own order first lets a transpose happen in the cache.
        compact = array if array.size < 4096 or array.strides[-1] == array.itemsize else array.copy("K")
        yield bytes_of(np.asarray(compact, dtype, order="C"))
    else:
        rows = CHUNK_BYTES * len(array) // (array.size * dtype.itemsize)
        for start in range(0, len(array), max(rows, 1)):
            yield from dense_chunks(array[start : start + rows] if rows else array[start], dtype)
