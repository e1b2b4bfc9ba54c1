"""NumPy's shorthands for rearranging, which the Array API leaves out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from tensorwire_schemas.errors import ArgumentError, ShapeError
from tensorwire_schemas.layout import Layout, checked_size, normalize_axes, normalize_axis

from . import _record
from ._arguments import Axes, integer, integers, optional_axes
from ._manipulation import concat, expand_dims, flip, read_only, swapaxes, together

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

# For each rank that is too low, the axes that it gains.
_VECTOR = ((0,),)
_ROW = (0, 1), (0,)
_COLUMN = (0, 1), (1,)
_IMAGE = (0, 1, 2), (0, 2), (2,)


def copy(x: Operand, /) -> LazyBuffer:
    """An array of its own with the same elements. It costs nothing until one of the two is written to."""
    return _record.apply("copy", (x,))


def transpose(x: Operand, /, axes: Axes | None = None) -> LazyBuffer:
    """A view with the axes in another order, by default reversed."""
    return _record.as_array(x).transpose(optional_axes(axes))


def ravel(x: Operand, /, order: str = "C") -> LazyBuffer:
    """The elements by row ("C") or by column ("F"): a view if they lie densely in that order, and else a copy."""
    return _record.as_array(x).ravel(order)


def _raised(arrays: Iterable[Operand], gains: tuple[Axes, ...]) -> list[LazyBuffer]:
    return [expand_dims(x, gains[x.ndim]) if x.ndim < len(gains) else x for x in together(arrays)]


def _one_or_all(arrays: list[LazyBuffer]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def atleast_1d(*arrays: Operand) -> Any:
    """A view with at least one axis, or a tuple of them for several arrays."""
    return _one_or_all(_raised(arrays, _VECTOR))


def atleast_2d(*arrays: Operand) -> Any:
    """A view with at least two axes, or a tuple of them. A vector becomes a row."""
    return _one_or_all(_raised(arrays, _ROW))


def atleast_3d(*arrays: Operand) -> Any:
    """A view with at least three axes, or a tuple of them. A vector becomes a row, and a matrix gains a last axis."""
    return _one_or_all(_raised(arrays, _IMAGE))


def hstack(arrays: Iterable[Operand], /, *, dtype: DTypeLike | None = None) -> LazyBuffer:
    """Joins vectors end to end, and other arrays along their second axis."""
    raised = _raised(arrays, _VECTOR)
    return concat(raised, 0 if raised and raised[0].ndim == 1 else 1, dtype=dtype)


def vstack(arrays: Iterable[Operand], /, *, dtype: DTypeLike | None = None) -> LazyBuffer:
    """Joins arrays along their first axis, with vectors as rows."""
    return concat(_raised(arrays, _ROW), 0, dtype=dtype)


def column_stack(arrays: Iterable[Operand], /) -> LazyBuffer:
    """Joins arrays along their second axis, with vectors as columns."""
    return concat(_raised(arrays, _COLUMN), 1)


def dstack(arrays: Iterable[Operand], /) -> LazyBuffer:
    """Joins arrays along their third axis, after `atleast_3d`."""
    return concat(_raised(arrays, _IMAGE), 2)


def flipud(x: Operand, /) -> LazyBuffer:
    """A view with the first axis reversed."""
    return flip(x, 0)


def fliplr(x: Operand, /) -> LazyBuffer:
    """A view with the second axis reversed."""
    return flip(x, 1)


def rot90(x: Operand, /, k: int = 1, axes: Axes = (0, 1)) -> LazyBuffer:
    """A view that is turned by k right angles, from the first of two axes towards the second."""
    x, turns = _record.as_array(x), integer(k) % 4
    plane = normalize_axes(integers(axes), x.ndim)
    if len(plane) != 2:
        raise ArgumentError(f"a rotation needs two axes, not {len(plane)}")
    flipped = flip(x, ((), plane[1], plane, plane[0])[turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


def sliding_window_view(x: Operand, /, window_shape: Axes, axis: Axes | None = None) -> LazyBuffer:
    """A read-only view of every window along the given axes, or all. A window's axes come last."""
    x, window = _record.as_array(x), integers(window_shape)
    axes = range(x.ndim) if axis is None else [normalize_axis(each, x.ndim) for each in integers(axis)]
    if len(window) != len(axes):
        raise ShapeError(f"a window of shape {window} cannot slide along {len(axes)} axes")
    layout, shape = x.layout(), list(x.shape)
    for length, along in zip(window, axes):
        if not 0 <= length <= shape[along]:
            raise ShapeError(f"a window of shape {window} does not fit in shape {x.shape}")
        shape[along] -= length - 1
    checked_size((*shape, *window), x.dtype.itemsize)
    return read_only(x, Layout((*shape, *window), (*layout.strides, *[layout.strides[i] for i in axes]), layout.offset))
