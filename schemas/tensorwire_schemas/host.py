"""Host tensors: bytes, and a descriptor that is proven to stay inside them."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, DTypeLike

from . import dlpack
from .buffer import bytes_of
from .descriptor import (
    DataType,
    DataTypeMismatch,
    DeviceNotHostAccessible,
    InvalidDataType,
    TensorDescriptor,
    TensorDevice,
    TensorError,
)
from .dtypes import LATE, UINT8, UINT16, Array, DType, as_dtype
from .enums import Ownership
from .errors import RangeError
from .layout import Layout

_STORED = {as_dtype(name) for name in ("u16", "i16", "u32", "i32", "i64", "f32", "f64")}


class HostStorage(Protocol):
    """Memory that someone else owns."""

    def dtype(self) -> Any: ...

    def allocation_bytes(self) -> Any:
        """An object with the buffer protocol, which always has the same memory."""


def _as_bytes(data: Any) -> memoryview:
    try:
        if isinstance(data, np.ndarray) and data.flags.c_contiguous:
            return bytes_of(data)
        view = memoryview(data)
        return view.cast("B") if view.nbytes else memoryview(bytearray())
    except (TypeError, ValueError) as error:
        raise TensorError(f"an allocation is contiguous memory with the buffer protocol: {error}") from None


def _require_dtype(stored: Any, descriptor: TensorDescriptor) -> None:
    expected, actual = DataType.of(stored), descriptor.data_type
    if expected != actual:
        error = DataTypeMismatch(f"the storage holds {expected.dtype}, but the descriptor says {actual.dtype}")
        error.expected, error.actual = expected, actual
        raise error


class _HostTensor:
    __slots__ = ("_bytes", "_descriptor")

    def __init__(self, data: Any, descriptor: TensorDescriptor) -> None:
        if not descriptor.device.is_host_accessible():
            raise DeviceNotHostAccessible(f"the descriptor is for {descriptor.device}, which the host cannot read")
        self._bytes, self._descriptor = _as_bytes(data), descriptor
        descriptor.require_within(len(self._bytes))

    @classmethod
    def try_new(cls, data: Any, descriptor: TensorDescriptor) -> Self:
        """Shares the memory of any contiguous object with the buffer protocol."""
        return cls(data, descriptor)

    def descriptor(self) -> TensorDescriptor:
        """Its dtype, shape and place in the allocation."""
        return self._descriptor

    def allocation_bytes(self) -> memoryview:
        """The whole allocation, uncopied."""
        return self._bytes

    def to_owned_copy(self) -> "TensorBuffer":
        """Copies the whole allocation, and keeps the descriptor. The copy is stored as its dtype where that can be."""
        copy = TensorBuffer(np.frombuffer(self._bytes, UINT8).copy(), self._descriptor)
        kind = UINT16 if self._descriptor.dtype.name in ("float16", "bfloat16") else self._descriptor.dtype
        copy._stored = kind if kind in _STORED and len(self._bytes) % kind.itemsize == 0 else UINT8
        return copy

    def numpy(self) -> Array:
        """An array on the same memory."""
        dtype, (shape, strides, _) = self._descriptor.dtype, self._descriptor.layout()
        if 0 in shape:
            return np.empty(shape, dtype)
        steps = [stride * dtype.itemsize if dim > 1 else 0 for dim, stride in zip(shape, strides)]
        return np.ndarray(shape, dtype, self._bytes, self._descriptor.byte_offset, steps)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def as_memoryview(self) -> memoryview:
        """The elements under the buffer protocol, uncopied. From Python 3.12, `memoryview(x)` does the same."""
        if self._descriptor.dtype.base.name in LATE.values():
            raise InvalidDataType(f"the buffer protocol has no {self._descriptor.dtype}; use DLPack or NumPy")
        return self.numpy().data

    def __buffer__(self, flags: int) -> memoryview:
        return self.as_memoryview()

    def __dlpack__(self, **options: Any) -> object:
        return dlpack.export(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return TensorDevice()

    def __eq__(self, other: object) -> bool:
        """Equal descriptors and equal bytes, those between the elements included."""
        if not isinstance(other, _HostTensor):
            return NotImplemented
        mine, theirs = (np.frombuffer(x._bytes, UINT8) for x in (self, other))
        return self._descriptor == other._descriptor and np.array_equal(mine, theirs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._descriptor}, {len(self._bytes)} bytes)"


class TensorView(_HostTensor):
    """A tensor in memory that it borrows, and cannot write to."""

    __slots__ = ()

    def __init__(self, data: Any, descriptor: TensorDescriptor) -> None:
        super().__init__(_as_bytes(data).toreadonly(), descriptor)

    def ownership(self) -> Ownership:
        """Always `Ownership.Borrowed`."""
        return Ownership.Borrowed


def _from_values(name: str) -> Callable[[ArrayLike, TensorDescriptor], "TensorBuffer"]:
    dtype = as_dtype(name)

    def constructor(values: ArrayLike, descriptor: TensorDescriptor) -> "TensorBuffer":
        _require_dtype(dtype, descriptor)
        found = np.asarray(values)
        if isinstance(values, np.ndarray | memoryview):
            _require_dtype(found.dtype, descriptor)
        elif found.dtype.kind not in "biuf":
            raise TensorError(f"the values are {found.dtype}, not real numbers")
        with np.errstate(all="ignore"):
            array = np.ascontiguousarray(found, dtype)
        if found.dtype != dtype and not np.all(
            np.isfinite(array) == np.isfinite(found) if name[0] == "f" else array == found
        ):
            raise RangeError(f"not all the values fit {dtype}")
        buffer = TensorBuffer(array, descriptor)
        buffer._stored = dtype
        return buffer

    constructor.__doc__ = f"From {dtype} values, which the descriptor must name too. An array's memory is shared."
    return constructor


def _shared(dtype: DType) -> Callable[["TensorBuffer"], Array | None]:
    def method(self: "TensorBuffer") -> Array | None:
        return np.frombuffer(self._bytes, dtype) if self._stored == dtype else None

    method.__doc__ = f"The whole allocation as an array, uncopied, if it is stored as {dtype}."
    return method


class TensorBuffer(_HostTensor):
    """A tensor in host memory, which it keeps alive. It shares the memory that it is given."""

    __slots__ = ("_host_storage", "_stored")

    def __init__(self, data: Any, descriptor: TensorDescriptor) -> None:
        super().__init__(data, descriptor)
        self._stored = UINT8
        """The type of the allocation itself."""
        self._host_storage: HostStorage | None = None

    @classmethod
    def try_from_host_storage(cls, storage: HostStorage, descriptor: TensorDescriptor) -> Self:
        """Holds someone's storage, uncopied. Its dtype must be the descriptor's."""
        _require_dtype(storage.dtype(), descriptor)
        buffer = cls(storage.allocation_bytes(), descriptor)
        buffer._host_storage = storage
        return buffer

    @classmethod
    def from_numpy(cls, array: Array) -> Self:
        """Shares an array's memory, whatever its strides. Only big-endian or packed-record elements are copied."""
        dtype = as_dtype(np.asarray(array).dtype)
        array = np.asarray(array, dtype)
        if array.flags.c_contiguous or any(stride % dtype.itemsize for stride in array.strides):
            buffer = cls(np.asarray(array, order="C"), TensorDescriptor(dtype, array.shape))
        else:
            strides = tuple([stride // dtype.itemsize for stride in array.strides])
            low, high = Layout(array.shape, strides).span()
            lowest = array[tuple([slice(None, None, -1 if stride < 0 else 1) for stride in strides])]
            spanned = as_strided(lowest.view(f"V{dtype.itemsize}"), (high - low,), (dtype.itemsize,))
            buffer = cls(spanned, TensorDescriptor(dtype, array.shape, strides, -low * dtype.itemsize))
        buffer._stored = dtype if dtype in _STORED else buffer._stored
        return buffer

    @classmethod
    def from_buffer(cls, data: Any) -> Self:
        """Shares the memory of an object with the buffer protocol, under its own format, shape and strides."""
        return cls.from_numpy(np.asarray(memoryview(data)))

    @classmethod
    def from_dlpack(cls, tensor: Any) -> Self:
        """Shares the memory of a host tensor of any library, such as torch."""
        return cls.from_numpy(dlpack.adopt(tensor))

    def ownership(self) -> Ownership:
        """Always `Ownership.Owned`."""
        return Ownership.Owned

    def host_storage(self) -> HostStorage | None:
        """What `try_from_host_storage` was given, or None."""
        return self._host_storage

    def view(self) -> TensorView:
        """A read-only view of the same memory."""
        return TensorView(self._bytes, self._descriptor)

    def clone(self) -> "TensorBuffer":
        """Another buffer on the same memory."""
        other = TensorBuffer(self._bytes, self._descriptor)
        other._stored, other._host_storage = self._stored, self._host_storage
        return other

    def into_allocation_bytes_copy(self) -> tuple[bytes, TensorDescriptor]:
        """A copy of the whole allocation, and the descriptor."""
        return self._bytes.tobytes(), self._descriptor

    def shared_bytes(self) -> memoryview | None:
        """The whole allocation, uncopied, if it is stored as bytes."""
        return self._bytes if self._stored == UINT8 and self._host_storage is None else None

    try_from_u16 = staticmethod(_from_values("u16"))
    """From uint16 values, which the descriptor must name too. An array's memory is shared."""
    shared_u16 = _shared(as_dtype("u16"))
    """The whole allocation as an array, uncopied, if it is stored as uint16."""
    try_from_i16 = staticmethod(_from_values("i16"))
    """From int16 values, which the descriptor must name too. An array's memory is shared."""
    shared_i16 = _shared(as_dtype("i16"))
    """The whole allocation as an array, uncopied, if it is stored as int16."""
    try_from_u32 = staticmethod(_from_values("u32"))
    """From uint32 values, which the descriptor must name too. An array's memory is shared."""
    shared_u32 = _shared(as_dtype("u32"))
    """The whole allocation as an array, uncopied, if it is stored as uint32."""
    try_from_i32 = staticmethod(_from_values("i32"))
    """From int32 values, which the descriptor must name too. An array's memory is shared."""
    shared_i32 = _shared(as_dtype("i32"))
    """The whole allocation as an array, uncopied, if it is stored as int32."""
    try_from_i64 = staticmethod(_from_values("i64"))
    """From int64 values, which the descriptor must name too. An array's memory is shared."""
    shared_i64 = _shared(as_dtype("i64"))
    """The whole allocation as an array, uncopied, if it is stored as int64."""
    try_from_f32 = staticmethod(_from_values("f32"))
    """From float32 values, which the descriptor must name too. An array's memory is shared."""
    shared_f32 = _shared(as_dtype("f32"))
    """The whole allocation as an array, uncopied, if it is stored as float32."""
    try_from_f64 = staticmethod(_from_values("f64"))
    """From float64 values, which the descriptor must name too. An array's memory is shared."""
    shared_f64 = _shared(as_dtype("f64"))
    """The whole allocation as an array, uncopied, if it is stored as float64."""
