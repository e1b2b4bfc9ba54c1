"""Ops that move elements without computing on them."""

from typing import Annotated, Any

from pydantic import Field

from ..dtypes import BOOL, INT64, UINT8, DType, DTypeName, promote
from ..errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ..layout import Layout, Shape, checked_size, normalize_axis, resolve_shape
from ..limits import MAX_RANK, MAX_TENSOR_BYTES
from ..trace import Value
from .elementwise import astype
from .table import declare, op

Dims = Annotated[
    tuple[Annotated[int, Field(ge=-MAX_TENSOR_BYTES, le=MAX_TENSOR_BYTES)], ...], Field(max_length=MAX_RANK)
]
Axes = int | Dims


@op
def copy(x: Value) -> Value:
    """The same elements. Values never change, so this costs nothing until one side is written to."""
    return x


@op
def reshape(x: Value, *, shape: Dims) -> Value:
    """The same elements, in row-major order, under another shape. One dimension may be -1."""
    shape = resolve_shape(shape, x.shape)
    layout = x.layout.reshape(shape)
    return x.dense().view(Layout.contiguous(shape)) if layout is None else x.view(layout)


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector that broadcasts along one axis of that many."""
    return reshape(x, shape=(x.size,) + (1,) * (rank - axis - 1))


@op
def permute_dims(x: Value, *, axes: Dims) -> Value:
    """Reorders the axes."""
    return x.view(x.layout.permute(axes))


@op
def matrix_transpose(x: Value) -> Value:
    """Swaps the last two axes."""
    return permute_dims(x, axes=(*range(x.ndim - 2), -1, -2))


@op
def broadcast_to(x: Value, *, shape: Dims) -> Value:
    """Repeats x to fill a shape."""
    return x.view(x.layout.broadcast(shape))


@op
def expand_dims(x: Value, *, axis: Axes = 0) -> Value:
    """Adds axes of size 1."""
    return x.view(x.layout.expand(axis))


@op
def squeeze(x: Value, *, axis: Axes | None = None) -> Value:
    """Drops axes of size 1."""
    return x.view(x.layout.squeeze(axis))


@op
def flip(x: Value, *, axis: Axes | None = None) -> Value:
    """Reverses the given axes, or all."""
    return x.view(x.layout.flip(axis))


def _slice(x: Value, *, axis: int = 0, start: int | None = None, stop: int | None = None, step: int = 1) -> Value:
    """start:stop:step along one axis, as in Python."""
    if step == 0:
        raise ArgumentError("step must not be zero")
    return x.sliced(normalize_axis(axis, x.ndim), slice(start, stop, step))


declare("slice", _slice)


def _checked_layout(
    x: Value, offset: Value | None, shape: Shape, strides: Shape, dtype: DType
) -> tuple[Layout, tuple[Value, ...]]:
    """A layout that stays inside the bytes of `x`, read as `dtype`, and the offset input that it needs, if any."""
    size, room = checked_size(shape, dtype.itemsize), x.nbytes // dtype.itemsize
    if len(strides) != len(shape):
        raise ShapeError(f"shape has {len(shape)} dimensions but strides has {len(strides)}")
    if offset is not None and not (offset.weak and offset.dtype == INT64):
        raise DTypeError("the offset must be a plain integer")
    if size == 0:
        return Layout.contiguous(shape), ()
    layout = Layout(shape, strides)
    low, high = layout.span()
    if high - low > room:
        raise IndexingError(f"shape {shape} with strides {strides} reaches outside the {room} elements of x")
    start = x.trace.lift(0) if offset is None else offset
    x.trace.require(start, -low, room - high, "the offset of this view")
    if offset is None or high - low == room:
        return Layout(shape, strides, -low), ()
    return layout, (offset,)


def region(x: Value, layout: Layout, dtype: DType, moved: tuple[Value, ...] = ()) -> Value:
    """`view`, unchecked. `moved` is the offset that comes with the request, if there is one."""
    base = x.memory()
    return x.trace.emit("view", (base, *moved), dtype, layout.shape, layout) if moved else base.view(layout, dtype)


@op
def view(x: Value, offset: Value | None = None, *, shape: Dims, strides: Dims, dtype: DTypeName | None = None) -> Value:
    """Element (i, j, ...) is element offset + i * strides[0] + j * strides[1] + ... of the flattened x.

    With `dtype`, the bytes of x are read as that dtype.
    """
    dtype = x.dtype if dtype is None else dtype
    stored = UINT8 if dtype == BOOL != x.dtype else dtype  # any byte may lie there
    layout, moved = _checked_layout(x, offset, shape, strides, stored)
    return astype(region(x, layout, stored, moved), dtype=dtype)


def _rescattered(
    memory: Value, values: Value, layout: Layout, moved: tuple[Value, ...]
) -> tuple[str, tuple[Value, ...], Any] | None:
    """If the values are a scatter into a copy of the very region that they are written to: the scatter, in place."""
    if values.op != "scatter" or values.shape != layout.shape or values.inputs[0].op != "cast":
        return None
    (region,), (combine, folded) = values.inputs[0].inputs, values.params
    same = (region.op, region.inputs, region.params) == ("view", (memory, *moved), layout)
    if not same or len({region.dtype, values.dtype, values.inputs[2].dtype}) > 1 or len(values.inputs) > 4:
        return None
    target = layout.reshape(folded.shape) if folded.size == layout.size and folded.is_contiguous() else None
    return target and ("scatter", (memory, *values.inputs[1:], *moved), (combine, target))


def written(base: Value, values: Value, layout: Layout, moved: tuple[Value, ...] = ()) -> Value:
    """`update`, unchecked. The layout counts elements of the values' dtype."""
    if layout.size == 0:
        return base
    if layout.size == base.size and values.dtype == base.dtype and layout.is_contiguous():
        return reshape(broadcast_to(values, shape=layout.shape), shape=base.shape)
    memory = base.memory()
    op, inputs, params = _rescattered(memory, values, layout, moved) or ("update", (memory, values, *moved), layout)
    result = base.trace.emit(op, inputs, memory.dtype, memory.shape, params)
    return result.view(Layout.contiguous(base.shape), base.dtype)


@op
def update(
    x: Value, values: Value, offset: Value | None = None, *, shape: Dims, strides: Dims, dtype: DTypeName | None = None
) -> Value:
    """x, with values written to the elements that `view` would read. They are broadcast and converted."""
    dtype = x.dtype if dtype is None else dtype
    if x.dtype == BOOL != dtype:
        raise DTypeError(f"cannot write {dtype} over the bytes of a bool tensor")
    layout, moved = _checked_layout(x, offset, shape, strides, dtype)
    # One value for all does not depend on the order of the writes.
    if layout.may_overlap() and (values.size > 1 or any(dim > 1 and not step for dim, step in zip(shape, strides))):
        raise ShapeError("cannot write through a view whose elements share memory, such as a broadcast")
    return written(x, astype(assignable(values, shape), dtype=dtype), layout, moved)


def assignable(values: Value, shape: Shape) -> Value:
    """Values that can be assigned to that shape, without the leading axes of size 1 that NumPy lets them have."""
    spare = values.ndim - len(shape)
    if spare > 0 and set(values.shape[:spare]) == {1}:
        values = reshape(values, shape=values.shape[spare:])
    values.layout.broadcast(shape)
    return values


@op
def concat(*arrays: Value, axis: int | None = 0) -> Value:
    """Joins arrays along an axis that they have, or with None, flattened."""
    if axis is None:
        arrays, axis = tuple(reshape(array, shape=(-1,)) for array in arrays), 0
    first = arrays[0]
    axis = normalize_axis(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for array in arrays:
        if array.ndim != first.ndim or (array.shape[:axis], array.shape[axis + 1 :]) != (before, after):
            raise ShapeError(f"shapes {first.shape} and {array.shape} differ in more than axis {axis}")
    dtype = promote(*{array.dtype for array in arrays})
    result = first.trace.new("empty", (), dtype, (*before, sum(array.shape[axis] for array in arrays), *after))
    whole, start = result.layout, 0
    for array in arrays:
        stop = start + array.shape[axis]
        result = written(result, astype(array, dtype=dtype), whole.slice(axis, slice(start, stop)))
        start = stop
    return result


@op
def stack(*arrays: Value, axis: int = 0) -> Value:
    """Joins arrays of one shape along a new axis."""
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise ShapeError(f"shapes {arrays[0].shape} and {array.shape} differ")
    return concat(*[expand_dims(array, axis=axis) for array in arrays], axis=axis)
