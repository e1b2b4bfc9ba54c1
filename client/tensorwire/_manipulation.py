"""Functions that rearrange elements. Those that give a view record nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorwire_schemas.errors import ArgumentError, AxisError, ShapeError
from tensorwire_schemas.layout import Layout, normalize_axes, normalize_axis, resolve_shape

from . import _record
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


def swapaxes(x: Operand, axis1: int, axis2: int, /) -> LazyBuffer:
    """A view with two axes swapped."""
    x = _record.as_array(x)
    order = list(range(x.ndim))
    first, second = normalize_axis(integer(axis1), x.ndim), normalize_axis(integer(axis2), x.ndim)
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: Operand, /) -> LazyBuffer:
    """A view with the last two axes swapped."""
    return swapaxes(x, -1, -2)


def moveaxis(x: Operand, source: Axes, destination: Axes, /) -> LazyBuffer:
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
    result = _record.view(x, x.layout().broadcast(integers(shape)))
    result._frozen = True
    return result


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


def split(x: Operand, sections: Axes, /, axis: int = 0) -> list[LazyBuffer]:
    """Views of that many equal parts of an axis, or of the parts between the given indices."""
    x = _record.as_array(x)
    axis = normalize_axis(integer(axis), x.ndim)
    length, cuts = x.shape[axis], integers(sections)
    if np.ndim(sections) == 0:
        if cuts[0] < 1 or length % cuts[0]:
            raise ShapeError(f"cannot split an axis of size {length} into {cuts[0]} equal parts")
        cuts = tuple([length // cuts[0] * part for part in range(1, cuts[0])])
    return [_record.view(x, x.layout().slice(axis, slice(*ends))) for ends in zip((0, *cuts), (*cuts, length))]


def unstack(x: LazyBuffer, /, *, axis: int = 0) -> tuple[LazyBuffer, ...]:
    """A view for each index of an axis."""
    moved = moveaxis(x, axis, 0)
    return tuple([moved[i, ...] for i in range(len(moved))])


def concat(arrays: Iterable[Operand], /, axis: int | None = 0) -> LazyBuffer:
    """Joins arrays along an axis that they have, or with None, flattened."""
    return _record.apply("concat", tuple(arrays), {"axis": optional_integer(axis)})


def stack(arrays: Iterable[Operand], /, axis: int = 0) -> LazyBuffer:
    """Joins arrays of one shape along a new axis."""
    return _record.apply("stack", tuple(arrays), {"axis": integer(axis)})


def take(x: Operand, indices: Operand, /, axis: int | None = None) -> LazyBuffer:
    """The slices of x at the given indices along an axis, or with None, elements of the flattened x."""
    if isinstance(indices, list | tuple) and not indices:
        indices = np.empty(0, int)
    return _record.apply("take", (x, indices), {"axis": optional_integer(axis)})
