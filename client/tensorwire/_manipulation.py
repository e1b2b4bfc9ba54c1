"""Functions that rearrange elements. Those that give a view record nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas import layout as layouts
from tensorwire_schemas.errors import ArgumentError, AxisError, ShapeError
from tensorwire_schemas.layout import Layout, Shape, normalize_axes, normalize_axis, resolve_shape

from . import _array, _record
from ._arguments import Axes, integer, integers, optional_axes, optional_integer

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


def reshape(x: Operand, /, shape: Axes, *, copy: bool | None = None) -> LazyBuffer:
    """The same elements in row-major order under another shape: a view, if strides can express it."""
    x = _record.as_array(x)
    dims = resolve_shape(integers(shape), x.shape)
    layout = None if copy else x.layout().reshape(dims)
    if layout is not None:
        return _record.view(x, layout)
    if copy is False:
        raise ArgumentError(f"reshaping this view of shape {x.shape} to {dims} needs a copy")
    return _record.view(x.copy(), Layout.contiguous(dims))


def permute_dims(x: Operand, /, axes: Sequence[int]) -> LazyBuffer:
    """A view with the axes in another order."""
    x = _record.as_array(x)
    return _record.view(x, x.layout().permute(integers(axes)))


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> LazyBuffer:
    """A view with two axes swapped."""
    x = _record.as_array(x)
    order = list(range(x.ndim))
    first, second = normalize_axis(integer(axis1), x.ndim), normalize_axis(integer(axis2), x.ndim)
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: Operand, /) -> LazyBuffer:
    """A view with the last two axes swapped."""
    return swapaxes(x, -1, -2)


def moveaxis(x: Operand, /, source: Axes, destination: Axes) -> LazyBuffer:
    """A view with some axes moved, and the rest in their order."""
    x = _record.as_array(x)
    sources, places = normalize_axes(integers(source), x.ndim), normalize_axes(integers(destination), x.ndim)
    if len(sources) != len(places):
        raise AxisError(f"cannot move {len(sources)} axes to {len(places)} places")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return permute_dims(x, order)


def broadcast_to(x: Operand, /, shape: Axes) -> LazyBuffer:
    """A view that repeats x to fill a shape. It cannot be written to."""
    x = _record.as_array(x)
    return read_only(x, x.layout().broadcast(integers(shape)))


def read_only(x: LazyBuffer, layout: Layout) -> LazyBuffer:
    result = _record.view(x, layout)
    result._frozen = True
    return result


def broadcast_shapes(*shapes: Axes) -> Shape:
    """The shape to which arrays of these shapes broadcast together."""
    result = layouts.broadcast_shapes(*map(integers, shapes))
    if min(result, default=0) < 0:
        raise ShapeError(f"shape {result} has a negative dimension")
    return result


def broadcast_arrays(*arrays: Operand) -> tuple[LazyBuffer, ...]:
    """Views of the arrays with one shape. Those that had to be repeated cannot be written to."""
    remote = together(arrays)
    shape = broadcast_shapes(*[x.shape for x in remote])
    return tuple([x if x.shape == shape else broadcast_to(x, shape) for x in remote])


def together(arrays: Iterable[Operand]) -> list[LazyBuffer]:
    """The arrays, with those that are on the host uploaded to the device of the others."""
    given = list(arrays)
    if all([type(x) is _array.LazyBuffer for x in given]):
        return given  # type: ignore[return-value]
    device = _record.common_device(given)
    return [x if type(x) is _array.LazyBuffer else _record.from_host(x, None, device) for x in given]


def expand_dims(x: Operand, /, axis: Axes = 0) -> LazyBuffer:
    """A view with new axes of size 1."""
    x = _record.as_array(x)
    return _record.view(x, x.layout().expand(integers(axis)))


def squeeze(x: Operand, /, axis: Axes | None = None) -> LazyBuffer:
    """A view without the given axes of size 1, or without all such."""
    x = _record.as_array(x)
    return _record.view(x, x.layout().squeeze(optional_axes(axis)))


def flip(x: Operand, /, axis: Axes | None = None) -> LazyBuffer:
    """A view with the given axes reversed, or all."""
    x = _record.as_array(x)
    return _record.view(x, x.layout().flip(optional_axes(axis)))


def roll(x: Operand, /, shift: Axes, axis: Axes | None = None) -> LazyBuffer:
    """Moves elements along axes, or along the flattened x. Those that leave at one end enter at the other."""
    return _record.apply("roll", (x,), {"shift": integers(shift), "axis": optional_axes(axis)})


def tile(x: Operand, /, reps: Axes) -> LazyBuffer:
    """Repeats all of x along each axis. The shorter of its shape and `reps` is led by ones."""
    return _record.apply("tile", (x,), {"repetitions": integers(reps)})


def _split(x: Operand, sections: Axes, axis: int, equal: bool) -> list[LazyBuffer]:
    x = _record.as_array(x)
    axis = normalize_axis(integer(axis), x.ndim)
    length, cuts = x.shape[axis], integers(sections)
    if np.ndim(sections) == 0:
        if cuts[0] < 1 or (equal and length % cuts[0]):
            raise ShapeError(f"cannot split an axis of size {length} into {cuts[0]} {'equal ' * equal}parts")
        size, longer = divmod(length, cuts[0])
        cuts = tuple([size * part + min(part, longer) for part in range(1, cuts[0])])
    return [_record.view(x, x.layout().slice(axis, slice(*ends))) for ends in zip((0, *cuts), (*cuts, length))]


def split(x: Operand, /, indices_or_sections: Axes, axis: int = 0) -> list[LazyBuffer]:
    """Views of that many equal parts of an axis, or of the parts between the given indices."""
    return _split(x, indices_or_sections, axis, True)


def array_split(x: Operand, /, indices_or_sections: Axes, axis: int = 0) -> list[LazyBuffer]:
    """`split`, also into parts that differ in length by one. The longer ones come first."""
    return _split(x, indices_or_sections, axis, False)


def unstack(x: LazyBuffer, /, *, axis: int = 0) -> tuple[LazyBuffer, ...]:
    """A view for each index of an axis."""
    moved = moveaxis(x, axis, 0)
    return tuple([moved[i, ...] for i in range(len(moved))])


def _joined(op: str, arrays: Iterable[Operand], axis: int | None, dtype: DTypeLike | None) -> LazyBuffer:
    operands = tuple(arrays) if dtype is None else [x.astype(dtype, copy=False) for x in together(arrays)]
    return _record.apply(op, operands, {"axis": axis})


def concat(arrays: Iterable[Operand], /, axis: int | None = 0, *, dtype: DTypeLike | None = None) -> LazyBuffer:
    """Joins arrays along an axis that they have, or with None, flattened."""
    return _joined("concat", arrays, optional_integer(axis), dtype)


def stack(arrays: Iterable[Operand], /, axis: int = 0, *, dtype: DTypeLike | None = None) -> LazyBuffer:
    """Joins arrays of one shape along a new axis."""
    return _joined("stack", arrays, integer(axis), dtype)


def take(x: Operand, indices: Operand, /, axis: int | None = None) -> LazyBuffer:
    """The slices of x at the given indices along an axis, or with None, elements of the flattened x."""
    if isinstance(indices, list | tuple) and not indices:
        indices = np.empty(0, int)
    return _record.apply("take", (x, indices), {"axis": optional_integer(axis)})
