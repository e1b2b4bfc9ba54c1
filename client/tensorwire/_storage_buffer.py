"""What a Storage is: a run of a cell's elements, with the slots of its bundle and its encoding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from tensorwire_schemas.bundle import OutputView
from tensorwire_schemas.dtypes import NAMES, UINT8, Array, DType, as_dtype
from tensorwire_schemas.errors import ArgumentError, DescriptorError, DTypeError, ShapeError, UnsupportedError, quoted
from tensorwire_schemas.host import TensorBuffer
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.ops.quantized import BLOCK, BLOCK_BYTES

from . import _array, _device, _record, _ug
from ._arguments import checked_layout, host_array, integer, integers
from ._stype import GgmlBlock, Layer, SType

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device

_PLAIN = SType()


class StorageBuffer:
    """The part of `Storage` that computes nothing."""

    __slots__ = ("_length", "_memory", "_slots", "_start", "_stype")

    _memory: LazyBuffer
    """An array whose elements are this buffer's, in order."""
    _start: int
    _length: int
    _slots: tuple[OutputView, ...] | None
    _stype: SType

    def __init__(self, b: Any, device: Device | None = None) -> None:
        """See `new`."""
        if isinstance(b, StorageBuffer | _array.LazyBuffer):
            memory = b._memory if isinstance(b, StorageBuffer) else b
            _record.common_device([memory], device)
            memory = memory if memory.layout().is_contiguous() else memory.copy()
        else:
            memory = _record.upload(host_array(b), None, device or _device.default_device())
        self._memory, self._start, self._length = memory, memory.layout().offset, memory.size
        self._slots, self._stype = None, b._stype if isinstance(b, StorageBuffer) else _PLAIN

    @classmethod
    def new(cls, b: TensorBuffer | Array | LazyBuffer | StorageBuffer, device: Device | None = None) -> Self:
        """Uploads the row-major elements of a host tensor. A row-major device array is shared, and any other copied."""
        return cls(b, device)

    from_dyn = new

    @classmethod
    def from_dyn_bundled(cls, b: Any, views: Sequence[OutputView], device: Device | None = None) -> Self:
        """`new`, and then `with_bundle`."""
        return cls(b, device).with_bundle(views)

    @classmethod
    def _of(cls, memory: LazyBuffer, slots: tuple[OutputView, ...] | None = None, stype: SType = _PLAIN) -> Self:
        storage = cls(memory)
        storage._slots, storage._stype = slots, stype
        return storage

    def __repr__(self) -> str:
        extras = [f"{len(self._slots)} slots"] if self._slots else []
        return f"Storage({', '.join([f'{self._length} {self.dtype()}', *extras, *map(repr, self._stype)])})"

    def dtype(self) -> DType:
        """The buffer's dtype."""
        return self._memory.dtype

    primary_dtype = dtype

    def device(self) -> Device:
        """The connection whose server holds it."""
        return self._memory.device

    def elem_count(self) -> int:
        """The number of elements."""
        return self._length

    def same_device(self, rhs: StorageBuffer, op: str) -> None:
        """Raises, naming `op`, unless both are on one device."""
        if _require_storage(rhs, op).device() is not self.device():
            raise ArgumentError(f"{op}: the operands are on two devices, {self.device()} and {rhs.device()}")

    def same_dtype(self, rhs: StorageBuffer, op: str) -> None:
        """Raises, naming `op`, unless both have one dtype."""
        _ug.same_dtype(self._memory, _require_storage(rhs, op)._memory, op)

    def array(self, l: Layout | None = None) -> LazyBuffer:
        """A view of the layout's elements, or of all as a vector. Writes go through it."""
        self._require_plain("an array")
        layout = Layout((self._length,), (1,)) if l is None else checked_layout(l, self._length)
        return _record.view(
            self._memory, layout._replace(offset=layout.offset + self._start) if self._start else layout
        )

    def to_cpu_storage(self) -> TensorBuffer:
        """Downloads the whole buffer, flat."""
        return TensorBuffer.from_numpy(self._memory.numpy().reshape(-1))

    def try_clone(self, l: Layout | None = None) -> Self:
        """A copy of the whole buffer, with its SType and without its bundle. The layout is not used."""
        return self._of(self._memory.copy(), None, self._stype)

    # Bundles

    def with_bundle(self, views: Sequence[OutputView]) -> Self:
        """The same buffer, described as slots. The first has the buffer's dtype, and each lies inside it, aligned."""
        if self._slots is not None:
            raise ArgumentError("this Storage is already a bundle")
        dtype, start = self.dtype(), self._start * self.dtype().itemsize
        slots = tuple([_checked_slot(view, start, self._length * dtype.itemsize) for view in views])
        if not slots:
            raise ArgumentError("a bundle needs at least one slot")
        if slots[0].dtype != dtype:
            raise DTypeError(f"slot 0 is {slots[0].dtype}, but the buffer is {dtype}")
        return self._of(self._memory, slots, self._stype)

    def is_bundled(self) -> bool:
        """Whether it holds several results, each in a slot."""
        return self._slots is not None

    def slot_count(self) -> int:
        """1 unless it is a bundle."""
        return len(self._slots) if self._slots else 1

    def bundle(self) -> tuple[OutputView, ...] | None:
        """The slots, or None."""
        return self._slots

    bundle_arc = bundle

    def slot_view(self, i: int) -> OutputView | None:
        """None if there is no such slot, or no bundle."""
        return self._slots[i] if self._slots and 0 <= integer(i) < len(self._slots) else None

    def slot_dtype(self, i: int) -> DType | None:
        """None if there is no such slot, or no bundle."""
        view = self.slot_view(i)
        return None if view is None else view.dtype

    def slot(self, key: int | str) -> Self:
        """The slot of that number or name, as a Storage that shares the bundle's memory and keeps it alive."""
        self._require_plain("a slot")
        view = next((view for i, view in enumerate(self._slots or ()) if key in (i, view.name)), None)
        if view is None:
            raise ArgumentError(f"{self} has no slot {quoted(key)}")
        start = (self._start * self.dtype().itemsize + view.byte_offset) // view.dtype.itemsize
        shape = view.shape if math.prod(view.shape) == view.len_elements else (view.len_elements,)
        return type(self)(_record.view(self._memory, Layout.contiguous(shape, start), view.dtype))

    # Encodings

    def stype(self) -> SType:
        """How its bytes encode values."""
        return self._stype

    def with_stype(self, s: Sequence[Layer] | Layer) -> Self:
        """The same bytes under another encoding. `to_dtype` and `matmul` decode q8_0 and q4_0; other ops refuse."""
        stype = SType(s)
        for layer in stype[:1]:
            if isinstance(layer, GgmlBlock) and self._memory.nbytes % layer.block_bytes:
                raise ShapeError(
                    f"{self._memory.nbytes} bytes are not whole {layer.ggml_dtype} blocks of {layer.block_bytes}"
                )
        return self._of(self._memory, self._slots, stype)

    def _require_plain(self, op: str) -> None:
        if self._stype:
            raise UnsupportedError(f"{op} cannot decode {self}; use to_dtype, or with_stype(()) for the raw bytes")

    def _plain(self, l: Layout, op: str) -> LazyBuffer:
        self._require_plain(op)
        return self.array(l)

    def _blocks(self, op: str) -> tuple[LazyBuffer, str]:
        """The bytes, with a row for each block, and their format."""
        layer = self._stype[0]
        if len(self._stype) > 1 or not isinstance(layer, GgmlBlock) or layer.ggml_dtype not in BLOCK_BYTES:
            raise UnsupportedError(f"{op} cannot decode {self}; it can decode {' and '.join(BLOCK_BYTES)}")
        shape = self._memory.nbytes // layer.block_bytes, layer.block_bytes
        start = self._start * self.dtype().itemsize
        return _record.view(self._memory, Layout.contiguous(shape, start), UINT8), layer.ggml_dtype

    def _decoded(self, l: Layout, dtype: DType, op: str) -> LazyBuffer:
        """An encoded buffer's layout counts decoded elements. Only the blocks that it spans are decoded."""
        if not self._stype:
            return self.array(l)
        blocks, format = self._blocks(op)
        layout = checked_layout(l, len(blocks) * BLOCK)
        low, high = layout.span()
        part = blocks[low // BLOCK : -(-high // BLOCK)]
        decoded = _record.apply("dequantize", (part,), {"format": format, "dtype": NAMES[dtype]})
        return _record.view(decoded, layout._replace(offset=layout.offset - low // BLOCK * BLOCK))


def _require_storage(operand: object, op: str) -> StorageBuffer:
    if not isinstance(operand, StorageBuffer):
        raise DTypeError(f"{op}: expected a Storage, not {quoted(operand)}")
    return operand


def _checked_slot(view: OutputView, start: int, room: int) -> OutputView:
    if not isinstance(view, OutputView):
        raise DTypeError(f"expected an OutputView, not {quoted(view)}")
    offset, length, dtype = integer(view.byte_offset), integer(view.len_elements), as_dtype(view.dtype)
    if min(offset, length) < 0 or offset + length * dtype.itemsize > room or (start + offset) % dtype.itemsize:
        raise DescriptorError(f"{length} {dtype} elements at byte {offset} are not aligned inside {room} bytes")
    if checked_layout(view.layout, length).shape != integers(view.shape):
        raise ShapeError(f"a slot of shape {view.shape} has a layout of shape {view.layout.shape}")
    return view._replace(dtype=dtype, shape=integers(view.shape))
