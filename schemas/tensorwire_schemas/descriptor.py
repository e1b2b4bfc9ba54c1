"""What a host tensor's bytes mean: its element type, its device and where each element lies."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .dtypes import NAMES, DType, as_dtype
from .errors import DescriptorError, DTypeError, LimitError, quoted
from .layout import Layout, Shape, checked_size, row_major

TensorError = DescriptorError


class InvalidDataType(TensorError):
    """The element type is not a supported one."""


class RankMismatch(TensorError):
    """The shape and the strides differ in length."""

    shape: int
    strides: int


class DataTypeMismatch(TensorError):
    """The data and the descriptor have different element types."""

    expected: "DataType"
    """The storage's."""
    actual: "DataType"
    """The descriptor's."""


class DeviceNotHostAccessible(TensorError):
    """The descriptor names a device whose memory the host cannot read."""


class LayoutOverflow(TensorError):
    """The layout needs more bytes than a tensor may have."""


class StorageOutOfBounds(TensorError):
    """The layout reaches bytes outside the data."""

    start: int
    end: int
    available: int | None
    """None for a descriptor that has no bytes yet."""


class DataTypeCode(IntEnum):
    """DLPack's codes."""

    Int, UInt, Float, BFloat, Complex, Bool, Float8E4M3Fn = 0, 1, 2, 4, 5, 6, 10


_CODES = {"i": DataTypeCode.Int, "u": DataTypeCode.UInt, "f": DataTypeCode.Float, "c": DataTypeCode.Complex}
_CODES |= {"b": DataTypeCode.Bool}
_SCALARS = {(_CODES[each.kind], each.itemsize * 8): name for each, name in NAMES.items() if each.isbuiltin == 1}
_SCALARS |= {(DataTypeCode.BFloat, 16): "bfloat16", (DataTypeCode.Float8E4M3Fn, 8): "float8_e4m3fn"}
_BY_NAME = {name: key for key, name in _SCALARS.items()}


@dataclass(frozen=True)
class DataType:
    """An element of `lanes` scalars. With one lane, it serves wherever a dtype does."""

    code: DataTypeCode
    bits: int
    lanes: int = 1

    U8: ClassVar["DataType"]
    U16: ClassVar["DataType"]
    U32: ClassVar["DataType"]
    U64: ClassVar["DataType"]
    I8: ClassVar["DataType"]
    I16: ClassVar["DataType"]
    I32: ClassVar["DataType"]
    I64: ClassVar["DataType"]
    F16: ClassVar["DataType"]
    BF16: ClassVar["DataType"]
    F32: ClassVar["DataType"]
    F64: ClassVar["DataType"]
    BOOL: ClassVar["DataType"]

    @classmethod
    def of(cls, dtype: Any) -> "DataType":
        """For anything that names a dtype. A NumPy subarray dtype has a lane for each of its scalars."""
        if isinstance(dtype, DataType):
            return dtype
        base, shape = dtype.subdtype if isinstance(dtype, np.dtype) and dtype.subdtype else (dtype, ())
        try:
            return cls(*_BY_NAME[NAMES[as_dtype(base)]], checked_size(shape, 1))
        except DTypeError as error:
            raise InvalidDataType(error.detail) from None

    @property
    def dtype(self) -> DType:
        """NumPy's. Several lanes make a subarray dtype, which adds an axis to an array."""
        name = _SCALARS.get((self.code, self.bits))
        if name is None or not 0 < self.lanes < 1 << 16:
            raise InvalidDataType(f"{self} is not 1 to 65535 lanes of a supported dtype")
        return as_dtype(name) if self.lanes == 1 else np.dtype((as_dtype(name), (self.lanes,)))

    @property
    def itemsize(self) -> int:
        """Bytes in one element, with all its lanes."""
        return self.dtype.itemsize


for _name in ("u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f16", "f32", "f64", "bool"):
    setattr(DataType, _name.upper(), DataType.of(_name))
DataType.BF16 = DataType(DataTypeCode.BFloat, 16)


class DeviceKind(IntEnum):
    """DLPack's codes, as far as WebGpu."""

    Cpu, Cuda, CudaHost, OpenCl, Vulkan, Metal, Vpi, Rocm, RocmHost = 1, 2, 3, 4, 7, 8, 9, 10, 11
    External, CudaManaged, OneApi, WebGpu, Tpu, TpuHost = 12, 13, 14, 15, 20, 21


class TensorDevice(NamedTuple):
    """Where a descriptor says that its bytes are."""

    kind: DeviceKind = DeviceKind.Cpu
    id: int = 0

    def is_host_accessible(self) -> bool:
        """Whether the host can read its memory directly."""
        return self.kind in (DeviceKind.Cpu, DeviceKind.CudaHost, DeviceKind.RocmHost, DeviceKind.TpuHost)


_HOST = TensorDevice()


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
    device: TensorDevice = _HOST

    def __post_init__(self) -> None:
        try:
            fields = {
                "dtype": DataType.of(self.dtype).dtype,
                "shape": tuple(map(operator.index, self.shape)),
                "strides": None if self.strides is None else tuple(map(operator.index, self.strides)),
                "byte_offset": operator.index(self.byte_offset),
                "device": _HOST if str(self.device) == "cpu" else TensorDevice(*self.device),
            }
        except TypeError:
            raise TensorError(
                f"sizes and offsets are integers, and the device a TensorDevice, in {quoted(self)}"
            ) from None
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        if self.strides is not None and len(self.strides) != len(self.shape):
            error = RankMismatch(f"shape has {len(self.shape)} dimensions but strides has {len(self.strides)}")
            error.shape, error.strides = len(self.shape), len(self.strides)
            raise error
        try:
            checked_size(self.shape, self.dtype.itemsize)
        except LimitError as limit:
            raise LayoutOverflow(limit.detail) from None
        if self.required_byte_range().stop >= 1 << 64:
            raise LayoutOverflow("the descriptor needs bytes past the end of any address space")
        self.require_within(None)

    @classmethod
    def contiguous(cls, dtype: Any, shape: Sequence[int], device: TensorDevice = _HOST) -> "TensorDescriptor":
        """Row-major, from the first byte."""
        return cls(dtype, shape, None, 0, device)  # type: ignore[arg-type]

    @classmethod
    def try_strided(
        cls, dtype: Any, shape: Sequence[int], strides: Sequence[int] | None, byte_offset: int = 0,
        device: TensorDevice = _HOST,
    ) -> "TensorDescriptor":  # fmt: skip
        """With strides in elements, or with None, row-major."""
        return cls(dtype, tuple(shape), None if strides is None else tuple(strides), byte_offset, device)

    @property
    def data_type(self) -> DataType:
        """`dtype` as a code, bits and lanes."""
        return DataType.of(self.dtype)

    def layout(self) -> Layout:
        """The layout, counted from `byte_offset`."""
        return Layout(self.shape, row_major(self.shape) if self.strides is None else self.strides)

    def is_c_contiguous(self) -> bool:
        """Whether it is row-major, at any offset."""
        return self.layout().is_contiguous()

    def required_byte_range(self) -> range:
        """The bytes from the lowest element to the end of the highest."""
        low, high = self.layout().span()
        return range(self.byte_offset + low * self.dtype.itemsize, self.byte_offset + high * self.dtype.itemsize)

    def require_within(self, available: int | None) -> None:
        """Raises unless its elements lie in an allocation of that many bytes, or with None, of enough."""
        needed = self.required_byte_range()
        if needed.start < 0:
            error = StorageOutOfBounds(f"the descriptor reaches byte {needed.start}, before the start of its data")
        elif available is not None and needed.stop > available:
            error = StorageOutOfBounds(
                f"{self.dtype} {self.shape} needs bytes {needed.start} to {needed.stop}, but its data has {available}"
            )
        else:
            return
        error.start, error.end, error.available = needed.start, needed.stop, available
        raise error
