"""The ndarray methods that are not just the NumPy function of the same name."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import DType
from tensorwire_schemas.errors import ArgumentError, DTypeError, ShapeError, quoted
from tensorwire_schemas.layout import Layout

from . import _complex, _elementwise, _manipulation, _record
from ._arguments import Axes, integers, numpy_dtype
from ._dispatch import can_cast, route, unsupported
from ._indexing import assignable
from ._operands import remote, scalar

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


def _by_column(x: LazyBuffer, order: str | None) -> bool:
    """Whether an order means column-major for x. Here "K" is "C", since results are row-major."""
    if order not in ("C", "F", "A", "K", None):
        raise ArgumentError(f'order must be "C", "F", "A" or "K", not {quoted(order)}')
    return order == "F" or (order == "A" and not x.layout().is_contiguous() and x.T.layout().is_contiguous())


def copy(x: LazyBuffer, /, order: str | None = "C") -> LazyBuffer:
    """An array that later writes to x do not reach."""
    if order != "C" and _by_column(x, order):
        return copy(x.T).T
    result = _record.apply("copy", (x,))
    return scalar(result) if x._is_scalar() else result


def _native(dtype: DTypeLike) -> DType:
    """For the methods that are used to lay out bytes, where another byte order cannot stand for ours."""
    if isinstance(dtype, np.dtype | str) and str(dtype).startswith(">") and not np.dtype(dtype).isnative:
        raise unsupported(f"the big-endian dtype {dtype}")
    return numpy_dtype(dtype)


def astype(
    x: LazyBuffer, /, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
) -> LazyBuffer:
    """Converts to another dtype. Floats become integers by truncation, saturating, with NaN as 0."""
    dtype = _native(dtype)
    if casting != "unsafe" and not can_cast(x.dtype, dtype, casting):
        raise DTypeError(f"cannot cast {x.dtype} to {dtype} under the rule {casting!r}")
    if order != "K" and _by_column(x, order):
        return astype(x.T, dtype, "C", copy=copy).T
    return _elementwise.astype(x, dtype, copy=copy or (order == "C" and not x.layout().is_contiguous()))


def reshape(x: LazyBuffer, /, *shape: int | Sequence[int], order: str = "C", copy: bool | None = None) -> LazyBuffer:
    """The same elements under another shape: a view, if strides can express it."""
    dims: Any = shape[0] if len(shape) == 1 else shape
    if order != "C" and _by_column(x, order):
        return _manipulation.reshape(x.T, integers(dims)[::-1], copy=copy).T
    return _manipulation.reshape(x, dims, copy=copy)


def ravel(x: LazyBuffer, /, order: str = "C") -> LazyBuffer:
    """The elements in one dimension: a view, if they lie densely in that order."""
    if order == "K":
        strides = x.layout().strides
        if any([size > 1 and not stride for size, stride in zip(x.shape, strides)]):
            raise unsupported('order="K" on a broadcast view')
        x = _manipulation.permute_dims(x, sorted(range(x.ndim), key=lambda axis: -abs(strides[axis])))
    elif _by_column(x, order):
        x = x.T
    return _manipulation.reshape(x if x.layout().is_contiguous() else copy(x), -1)


def flatten(x: LazyBuffer, /, order: str = "C") -> LazyBuffer:
    """A copy in one dimension."""
    return copy(ravel(x, order))


def transpose(x: LazyBuffer, /, *axes: int | Sequence[int] | None) -> LazyBuffer:
    """A view. Two integers swap those axes; otherwise as in NumPy: a new order, or by default the reverse."""
    if len(axes) == 2:
        first, second = integers(axes)
        result = _manipulation.swapaxes(x, first, second)
        if x.ndim == 2 and (first % 2, second % 2) == (0, 1):  # the one call that both define, and differently
            warnings.warn(
                f"transpose({first}, {second}) swaps a matrix's axes, as in ug and torch, but NumPy would keep them. "
                f"Write x.T to swap them, or x.transpose(({first}, {second})) for NumPy's meaning",
                stacklevel=2,
            )
        return result
    order: Any = axes[0] if len(axes) == 1 else axes or None
    return _manipulation.permute_dims(x, range(x.ndim)[::-1] if order is None else order)


def view(x: LazyBuffer, /, dtype: DTypeLike | None = None) -> LazyBuffer:
    """A view that reads the same bytes as another dtype. If its size differs, so does that of the last axis."""
    target, layout = x.dtype if dtype is None else _native(dtype), x.layout()
    old, new = x.itemsize, target.itemsize
    if old != new:
        shape, strides, offset = layout
        if not shape or (shape[-1] > 1 and x.size and strides[-1] != 1) or shape[-1] * old % new:
            raise ShapeError(f"to view {x.dtype} as {target}, the last axis must be contiguous and hold whole elements")
        steps = [step * old if size > 1 else 0 for size, step in zip(shape[:-1], strides)]
        if any([step % new for step in (*steps, offset * old)]):
            raise unsupported(f"a view as {target} whose elements are not aligned")
        layout = Layout((*shape[:-1], shape[-1] * old // new), (*[s // new for s in steps], 1), offset * old // new)
    return _record.view(x, layout, target)


def fill(x: LazyBuffer, /, value: Operand) -> None:
    """Writes one value to every element."""
    if np.ndim(value):
        raise ShapeError(f"fill takes one value, not shape {np.shape(value)}")
    x[...] = value


def sort(x: LazyBuffer, /, axis: int = -1, kind: str | None = None, order: None = None, **options: Any) -> None:
    """Sorts in place."""
    _record.write(x, route(np.sort)((x, *integers(axis), kind, order), options))


def partition(x: LazyBuffer, /, kth: Axes, axis: int = -1, **options: Any) -> None:
    """Partitions in place."""
    _record.write(x, route(np.partition)((x, kth, *integers(axis)), options))


def put(x: LazyBuffer, /, indices: Operand, values: Operand, mode: str = "raise") -> None:
    """Writes values, repeated as needed, at indices of the flattened array."""
    route(np.put)((x, indices, values, mode), {})


def item(x: LazyBuffer, /, *index: int | tuple[int, ...]) -> Any:
    """The only element, or the one at a flat or a full index, as a Python number."""
    if index:
        places = integers(index[0] if len(index) == 1 else index)
        x = ravel(x)[places] if len(places) == 1 else x[places]
    if x.size != 1:
        raise ShapeError(f"an array of shape {x.shape} is not one value; use .any(), .all() or .numpy()")
    return x.numpy().item()


def cycled(values: LazyBuffer, count: int) -> LazyBuffer:
    """A vector of `count` elements, which starts over whenever the values run out."""
    if count and not values.size:
        raise ShapeError(f"there are no values for {count} places")
    return _manipulation.tile(values.reshape(-1), -(-count // max(values.size, 1)))[:count]


def clip(
    x: LazyBuffer, /, min: Operand | None = None, max: Operand | None = None, out: Any = None, **options: Any
) -> LazyBuffer:
    """x, limited to the range from min to max."""
    return route(np.clip)((x, min, max, out), options)  # type: ignore[no-any-return]


def nonzero(x: LazyBuffer, /) -> tuple[LazyBuffer, ...]:
    """The indices of the nonzero elements, as one array for each axis."""
    return route(np.nonzero)((x,), {})  # type: ignore[no-any-return]


def conj(x: LazyBuffer, /) -> LazyBuffer:
    """The complex conjugate. A real array is returned as it is."""
    return _complex.conj(x) if x.dtype.kind == "c" else x


def tobytes(x: LazyBuffer, /, order: str = "C") -> bytes:
    """Downloads the elements' bytes."""
    return (x.T if _by_column(x, order) else x).numpy().tobytes()


class Flat:
    """An array's elements in row-major order, to index, write and iterate over."""

    def __init__(self, base: LazyBuffer) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[LazyBuffer]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return np.asarray(ravel(self.base), dtype, copy=copy)

    def __eq__(self, other: Any) -> Any:
        return ravel(self.base) == other

    def __ne__(self, other: Any) -> Any:
        return ravel(self.base) != other

    def __getitem__(self, key: Any) -> LazyBuffer:
        picked = ravel(self.base)[key]
        return copy(picked) if picked.ndim else picked

    def __setitem__(self, key: Any, values: Operand) -> None:
        elements = ravel(self.base)
        if isinstance(values, list | tuple | range) or np.ndim(values):
            shape = elements[key].shape
            values = cycled(remote(assignable(values, elements)), math.prod(shape)).reshape(shape)
        elements[key] = values
        if elements._cell is not self.base._cell:
            _record.write(self.base, elements.reshape(self.base.shape))
