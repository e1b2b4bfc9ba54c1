"""Ops that read or write at computed positions.

`take` and `take_along_axis` have NumPy's indices, which may be negative. The others have candle's: an index is from 0
up to the axis's size, and the largest value of its dtype means "none", which reads as zero and is not written.
"""

import math
from typing import Annotated

from pydantic import Field

from ..dtypes import BOOL, COMPLEX, INT64, INTEGERS, PARTS, UINT64, integer_range
from ..errors import DTypeError, IndexingError, ShapeError
from ..layout import Layout, Shape, broadcast_shapes, normalize_axis
from ..limits import MAX_TENSOR_BYTES
from ..trace import Value
from .creation import filled, iota
from .elementwise import astype, bounded, equal, minimum, where, widened
from .movement import along, assignable, broadcast_to, reshape, view
from .reductions import max
from .table import op


def _checked(indices: Value, low: int, size: int) -> Value:
    """The indices as int64. One that is not from `low` up to `size` is a run-time error."""
    if indices.dtype not in INTEGERS:
        raise DTypeError(f"indices must be integers, not {indices.dtype}")
    if size == 0 and indices.size:
        raise IndexingError("cannot index an axis of size 0")
    if indices.dtype == UINT64:
        indices = minimum(indices, indices.trace.lift((1 << 63) - 1))
    return bounded(astype(indices, dtype=INT64), low, size - 1, "index")


@op
def check_index(indices: Value, *, size: Annotated[int, Field(ge=0, le=MAX_TENSOR_BYTES)]) -> Value:
    """Indices into an axis of the given size, as int64 counted from its start. One out of range is an error."""
    indices = _checked(indices, -size, size)
    return where(indices < 0, indices + size, indices)


def taken(x: Value, indices: Value, axis: int) -> Value:
    """`take`, for int64 indices that are known to be in range."""
    return x.trace.emit("take", (x, indices), x.dtype, x.shape[:axis] + indices.shape + x.shape[axis + 1 :], axis)


@op
def take(x: Value, indices: Value, *, axis: int | None = None) -> Value:
    """The slices of x at the given indices along an axis, or with None, elements of the flattened x."""
    if axis is None:
        x, axis = reshape(x, shape=(-1,)), 0
    axis = normalize_axis(axis, x.ndim)
    return taken(x, check_index(indices, size=x.shape[axis]), axis)


def gathered(x: Value, indices: Value, axis: int) -> Value:
    """`gather`, for int64 indices that are known to be in range."""
    low, high = x.layout.span()
    strides = x.layout.strides
    positions = indices * strides[axis] + (x.layout.offset - low)
    for other, (dim, stride) in enumerate(zip(indices.shape, strides)):
        if other != axis and dim > 1:
            positions = positions + along(iota(x.trace, size=dim), other, x.ndim) * stride
    return taken(x.view(Layout((high - low,), (1,), low)), positions, 0)


@op
def take_along_axis(x: Value, indices: Value, *, axis: int = -1) -> Value:
    """result[..., i, ...] = x[..., indices[..., i, ...], ...], with the other axes broadcast."""
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(f"indices of shape {indices.shape} need as many dimensions as shape {x.shape}")
    shape = broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
    x = broadcast_to(x, shape=(*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
    indices = broadcast_to(check_index(indices, size=x.shape[axis]), shape=shape)
    return gathered(x, indices, axis) if indices.size else filled(x, 0, shape)


def _optional(indices: Value, size: int) -> tuple[Value, Value]:
    """Which indices mean "none", and the indices in range with those as 0."""
    indices = astype(indices, dtype=indices.dtype)
    if indices.dtype not in INTEGERS:
        raise DTypeError(f"indices must be integers, not {indices.dtype}")
    absent = equal(indices, astype(indices.trace.lift(integer_range(indices.dtype)[1]), dtype=indices.dtype))
    return absent, _checked(where(absent, 0, indices), 0, size)


@op
def gather(x: Value, indices: Value, *, axis: int) -> Value:
    """result[..., i, ...] = x[..., indices[..., i, ...], ...]. The indices' other axes may be shorter than x's."""
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim or any(a > b for i, (a, b) in enumerate(zip(indices.shape, x.shape)) if i != axis):
        raise ShapeError(f"indices of shape {indices.shape} do not fit shape {x.shape} outside axis {axis}")
    absent, indices = _optional(indices, x.shape[axis])
    return where(absent, False, gathered(x, indices, axis))


def _vector(indices: Value) -> Value:
    if indices.ndim != 1:
        raise ShapeError(f"the indices must have one dimension, not shape {indices.shape}")
    return indices


@op
def index_select(x: Value, indices: Value, *, axis: int) -> Value:
    """The slices of x at a vector of indices along an axis."""
    axis = normalize_axis(axis, x.ndim)
    absent, indices = _optional(_vector(indices), x.shape[axis])
    return where(along(absent, axis, x.ndim), False, taken(x, indices, axis))


def _scatter(combine: str, x: Value, indices: Value, values: Value, axis: int, shape: Shape) -> Value:
    """The indices and the values broadcast to `shape`."""
    if len(shape) != x.ndim or shape[:axis] + shape[axis + 1 :] != x.shape[:axis] + x.shape[axis + 1 :]:
        raise ShapeError(f"shapes {x.shape} and {shape} differ in more than axis {axis}")
    absent, checked = _optional(indices, x.shape[axis])
    values = astype(assignable(values, shape), dtype=x.dtype)
    if 0 in shape:
        return x
    if x.shape[axis] > integer_range(indices.dtype)[1]:
        indices = where(absent, -1, checked)
    target = x
    if combine == "add":
        target, values = (astype(v, dtype=INT64) if x.dtype == BOOL else widened(v) for v in (x, values))
    if x.dtype in COMPLEX:
        pairs = Layout.contiguous((*values.shape, 2))
        values = view(values, shape=pairs.shape, strides=pairs.strides, dtype=PARTS[x.dtype])
        indices, shape = reshape(indices, shape=(*indices.shape, 1)), (*shape, 2)
    folded = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    operands = [reshape(broadcast_to(operand, shape=shape), shape=folded) for operand in (indices, values)]
    base = target.memory()
    layout = Layout.contiguous((folded[0], x.shape[axis], folded[2]))
    result = x.trace.emit("scatter", (base, *operands, max(checked)), base.dtype, base.shape, (combine, layout))
    return astype(result.view(Layout.contiguous(x.shape), target.dtype), dtype=x.dtype)


@op
def scatter_set(x: Value, indices: Value, values: Value, *, axis: int) -> Value:
    """x, with x[..., indices[..., i, ...], ...] = values[..., i, ...]. Of equal indices, the last wins."""
    return _scatter("set", x, indices, values, normalize_axis(axis, x.ndim), indices.shape)


@op
def scatter_add(x: Value, indices: Value, values: Value, *, axis: int) -> Value:
    """x, with x[..., indices[..., i, ...], ...] += values[..., i, ...] for each i in order."""
    return _scatter("add", x, indices, values, normalize_axis(axis, x.ndim), indices.shape)


def _by_slices(combine: str, x: Value, indices: Value, values: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.ndim)
    shape = (*x.shape[:axis], _vector(indices).size, *x.shape[axis + 1 :])
    return _scatter(combine, x, along(indices, axis, x.ndim), values, axis, shape)


@op
def index_set(x: Value, indices: Value, values: Value, *, axis: int, distinct: bool = False) -> Value:
    """x, with slice i of the values in place of its slice indices[i]. Of equal indices, the last wins.

    With `distinct`, the slices are written in parallel, and of equal indices any may win.
    """
    return _by_slices("place" if distinct else "set", x, indices, values, axis)


@op
def index_add(x: Value, indices: Value, values: Value, *, axis: int) -> Value:
    """x, with slice i of the values added to its slice indices[i], for each i in order."""
    return _by_slices("add", x, indices, values, axis)
