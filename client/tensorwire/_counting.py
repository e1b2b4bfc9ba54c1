"""Functions whose results' shapes depend on the data. Each reads one count, unless the host knows it already."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwire_schemas.codec import SMALL_BYTES
from tensorwire_schemas.dtypes import BOOL, INT64, INTEGERS, Array
from tensorwire_schemas.errors import ArgumentError, DTypeError, ShapeError
from tensorwire_schemas.layout import normalize_axis

from . import _array, _manipulation, _reading, _record, _reductions
from ._arguments import Axes, integer, optional_integer
from ._operands import remote, where_it_is
from ._tracers import is_traced, refuse_while_tracing

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand
    from ._device import Device

_FEW = 4
"""A run of copies this short cannot fill a vector, so each copy is written in a pass of its own."""
_NEEDS_VALUES = "make an array whose shape depends on another's values"
_counts: weakref.WeakKeyDictionary[_record.Cell, tuple[object, int]] = weakref.WeakKeyDictionary()
"""For a cell: the last view of it that was counted, with the handle that a write would change, and the count."""


def count_nonzero(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """How many elements are nonzero."""
    return _reductions.sum(remote(x).astype(BOOL, copy=False), axis, keepdims=keepdims)


def _count(x: LazyBuffer) -> int:
    if not x.size:
        return 0
    refuse_while_tracing(_NEEDS_VALUES)
    state, known = (x._cell.handle, x.dtype, x.layout()), _counts.get(x._cell)
    if known is None or known[0] != state:
        known = _counts[x._cell] = state, int(count_nonzero(x))
    return known[1]


def positions(x: LazyBuffer | Array, device: Device, size: int | None = None) -> LazyBuffer:
    """`flatnonzero`. Of an array on the host, either the mask or the indices travel, whichever is smaller."""
    if size is None and isinstance(x, np.ndarray):
        size = int(np.count_nonzero(x))
        if 8 * size <= max(x.size, SMALL_BYTES):
            return _record.upload(np.flatnonzero(x), INT64, device)
    size = _count(remote(x)) if size is None else size
    return _record.apply("flatnonzero", (x.astype(BOOL, copy=False),), {"size": size}, device)


def flatnonzero(x: Operand, /, *, size: int | None = None) -> LazyBuffer:
    """The indices of the nonzero elements of the flattened x.

    With `size` nothing is read, so it works under `jit`: there are that many, and zeros stand for any that are missing.
    """
    return positions(where_it_is(x), _record.common_device([x]), optional_integer(size))


def nonzero(x: Operand, /, *, size: int | None = None) -> tuple[LazyBuffer, ...]:
    """The indices of the nonzero elements, as a vector for each axis. `size` is as for `flatnonzero`."""
    array = where_it_is(x)
    if not array.shape:
        raise ShapeError("a 0-d array has no indices; reshape it to a vector")
    rest, indices = flatnonzero(array, size=size), []
    for dim in array.shape[:0:-1]:
        # Division of floats is vectorized, and exact here: a size is below 2**48.
        above = (rest / max(dim, 1)).astype(INT64)
        indices.append(rest - above * dim)
        rest = above
    return rest, *indices[::-1]


def argwhere(x: Operand, /) -> LazyBuffer:
    """The indices of the nonzero elements, as a row for each."""
    array = where_it_is(x)
    return _manipulation.stack(nonzero(array), 1) if array.shape else flatnonzero(array)[:, None][:, :0]


def _summary(counts: LazyBuffer | Array, what: str, measure: str) -> int:
    """The `sum` or the `max` of integers that must not be negative."""
    if counts.dtype not in INTEGERS and counts.dtype != BOOL:
        raise DTypeError(f"{what} must be integers, not {counts.dtype}")
    found: Any = counts.min(), getattr(counts, measure)()
    if type(counts) is _array.LazyBuffer:
        refuse_while_tracing(_NEEDS_VALUES)
        found = _reading.fetch(*found)
    if found[0] < 0:
        raise ArgumentError(f"{what} must not be negative, but one is {found[0]}")
    return int(found[1])


def repeat(x: Operand, repeats: Operand, /, axis: int | None = None) -> LazyBuffer:
    """Each slice along an axis, or with None each element, several times: one count for all, or a count for each."""
    array = remote(x, repeats)
    counts = np.asarray(integer(repeats)) if is_traced(repeats) else where_it_is(repeats, x)
    array, axis = (array.reshape(-1), 0) if axis is None else (array if array.ndim else array[None], integer(axis))
    axis = normalize_axis(axis, array.ndim)
    before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    if counts.shape not in ((), (1,), (length,)):
        raise ShapeError(f"counts of shape {counts.shape} do not fit an axis of size {length}")
    if not counts.size:
        return array.copy()
    total = _summary(counts, "the counts", "sum")
    if counts.size > 1:
        return _record.apply("repeat", (array, counts), {"size": total, "axis": axis})
    slices = array.reshape(math.prod(before), length, 1, math.prod(after))
    if 0 < total * slices.shape[3] <= _FEW:
        copies = _manipulation.concat([slices] * total, 2)
    else:
        copies = _manipulation.broadcast_to(slices, (len(slices), length, total, slices.shape[3])).copy()
    return copies.reshape(*before, length * total, *after)


def bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> LazyBuffer:
    """How often each integer from 0 to the largest is in a vector, or the sum of its weights."""
    bins, size = where_it_is(x, weights), integer(minlength)
    if size < 0:
        raise ArgumentError(f"minlength must not be negative, but is {size}")
    if bins.size:
        size = max(size, _summary(bins, "the bins", "max") + 1)
    elif isinstance(x, list | tuple):
        bins = bins.astype(INT64)
    return _record.apply("bincount", (bins,) if weights is None else (bins, weights), {"size": size})
