"""Host tensors: bytes, and a descriptor that is proven to stay inside them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .dtypes import UINT8, Array, DType, as_dtype
from .errors import DescriptorError
from .layout import Layout, Shape, checked_size, row_major

CHUNK_BYTES = 1 << 20
"""How much of a tensor is copied or written at a time."""


class Spec(NamedTuple):
    """The type of a dense, row-major tensor."""

    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> int:
        return checked_size(self.shape, self.dtype.itemsize) * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class TensorDescriptor:
    """Where a tensor's little-endian elements lie in an allocation.

    `strides` count elements and may be zero or negative; None means row-major. `byte_offset` locates
    the element whose indexes are all zero.
    """

    dtype: DType
    shape: Shape
    strides: Shape | None = None
    byte_offset: int = 0

    def __post_init__(self) -> None:
        checked_size(self.shape, self.dtype.itemsize)
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise DescriptorError(f"shape has {len(self.shape)} dimensions but strides has {len(self.strides)}")
        if (start := self.required_byte_range().start) < 0:
            raise DescriptorError(f"the descriptor reaches byte {start}, before the start of its data")

    @classmethod
    def contiguous(cls, dtype: object, shape: Sequence[int]) -> "TensorDescriptor":
        return cls(as_dtype(dtype), tuple(shape))

    @classmethod
    def try_strided(
        cls, dtype: object, shape: Sequence[int], strides: Sequence[int], byte_offset: int = 0
    ) -> "TensorDescriptor":
        return cls(as_dtype(dtype), tuple(shape), tuple(strides), byte_offset)

    def layout(self) -> Layout:
        """The layout, counted from `byte_offset`."""
        return Layout(self.shape, row_major(self.shape) if self.strides is None else self.strides)

    def is_c_contiguous(self) -> bool:
        return self.layout().is_contiguous()

    def required_byte_range(self) -> range:
        """The bytes from the lowest element to the end of the highest."""
        low, high = self.layout().span()
        return range(self.byte_offset + low * self.dtype.itemsize, self.byte_offset + high * self.dtype.itemsize)


class TensorBuffer:
    """A tensor in host memory. It shares the bytes that it is given."""

    __slots__ = ("_bytes", "_descriptor")

    def __init__(self, data: bytes | bytearray | memoryview, descriptor: TensorDescriptor) -> None:
        self._bytes = memoryview(data).cast("B")
        self._descriptor = descriptor
        needed = descriptor.required_byte_range()
        if needed.stop > len(self._bytes):
            raise DescriptorError(
                f"{descriptor.dtype} {descriptor.shape} needs bytes {needed.start} to {needed.stop}, "
                f"but its data has {len(self._bytes)}"
            )

    @classmethod
    def try_new(cls, data: bytes | bytearray | memoryview, descriptor: TensorDescriptor) -> "TensorBuffer":
        return cls(data, descriptor)

    @classmethod
    def from_numpy(cls, array: Array) -> "TensorBuffer":
        """Shares the memory of a row-major array in native byte order, and copies any other."""
        dense = np.asarray(array, as_dtype(array.dtype), order="C")
        return cls(bytes_of(dense), TensorDescriptor(dense.dtype, dense.shape))

    def descriptor(self) -> TensorDescriptor:
        return self._descriptor

    def allocation_bytes(self) -> memoryview:
        return self._bytes

    def numpy(self) -> Array:
        """A view of the same memory."""
        dtype, (shape, strides, _) = self._descriptor.dtype, self._descriptor.layout()
        if 0 in shape:
            return np.empty(shape, dtype)
        steps = [stride * dtype.itemsize if dim > 1 else 0 for dim, stride in zip(shape, strides)]
        return np.ndarray(shape, dtype, self._bytes, self._descriptor.byte_offset, steps)


def bytes_of(array: Array) -> memoryview:
    """The memory of a row-major array. The buffer protocol alone refuses bfloat16 and float8."""
    return array.reshape(-1).view(UINT8).data


def dense_chunks(array: Array, dtype: DType) -> Iterator[memoryview]:
    """The row-major bytes of any array, converted to `dtype`, without ever holding a whole copy."""
    if array.flags.c_contiguous and array.dtype == dtype:
        whole = bytes_of(array)
        for start in range(0, len(whole), CHUNK_BYTES):
            yield whole[start : start + CHUNK_BYTES]
    elif array.size * dtype.itemsize <= CHUNK_BYTES:
        yield bytes_of(np.asarray(array, dtype, order="C"))
    else:
        rows = CHUNK_BYTES * len(array) // (array.size * dtype.itemsize)
        for start in range(0, len(array), max(rows, 1)):
            yield from dense_chunks(array[start : start + rows] if rows else array[start], dtype)
