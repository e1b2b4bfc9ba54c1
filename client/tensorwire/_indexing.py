"""NumPy's indexing. Integers, slices, None and ... give views; integer and boolean arrays give copies."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwire_schemas.dtypes import BOOL, INTEGERS
from tensorwire_schemas.errors import ArgumentError, IndexingError, ShapeError, quoted
from tensorwire_schemas.layout import Layout, broadcast_shapes, checked_size

from . import _array, _elementwise, _manipulation, _record

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


def _parse(key: Any) -> list[Any]:
    """Each part as an int, a slice, None, ..., or an array of integers or booleans."""
    parts = []
    for part in key if type(key) is tuple else (key,):
        if not (type(part) in (int, slice, _array.LazyBuffer) or part is None or part is ...):
            array = np.asarray(part)
            if array.dtype.kind in "iu" and not array.shape:
                part = operator.index(array)
            elif array.size == 0 and not isinstance(part, np.ndarray):
                part = array.astype(int)
            elif array.dtype.kind in "iub":
                part = array
            else:
                raise IndexingError(f"{quoted(part)} is not an integer, slice, None, ..., or integer or boolean array")
        elif type(part) is _array.LazyBuffer and part.dtype not in INTEGERS and part.dtype != BOOL:
            raise IndexingError(f"an index array must hold integers or booleans, not {part.dtype}")
        parts.append(part)
    return parts


def _is_array(part: Any) -> bool:
    return type(part) is _array.LazyBuffer or type(part) is np.ndarray


def _check(index: int, size: int, axis: int) -> None:
    if not -size <= index < size:
        raise IndexingError(f"index {index} is out of bounds for axis {axis} with size {size}")


def _select(layout: Layout, parts: list[Any]) -> tuple[Layout, list[tuple[int, Any]]]:
    """Applies the parts that give a view. Each array comes back with the first axis of the result that it indexes."""
    old_shape, old_strides, offset = layout
    taken = sum([(p.ndim if p.dtype == BOOL else 1) if _is_array(p) else p is not None and p is not ... for p in parts])
    if taken > len(old_shape):
        raise IndexingError(f"{taken} indices are too many for an array of shape {old_shape}")
    if sum([part is ... for part in parts]) > 1:
        raise IndexingError("an index can have only one ellipsis")
    shape: list[int] = []
    strides: list[int] = []
    arrays, axis = [], 0
    for part in parts:
        if type(part) is int:
            _check(part, old_shape[axis], axis)
            offset += part % old_shape[axis] * old_strides[axis]
            axis += 1
        elif type(part) is slice:
            (count,), (stride,), offset = Layout((old_shape[axis],), (old_strides[axis],), offset).slice(0, part)
            shape.append(count)
            strides.append(stride)
            axis += 1
        elif part is None:
            shape.append(1)
            strides.append(0)
        else:
            end = axis + (len(old_shape) - taken if part is ... else part.ndim if part.dtype == BOOL else 1)
            if part is not ...:
                _check_array(part, old_shape[axis:end], axis)
                arrays.append((len(shape), part))
            shape += old_shape[axis:end]
            strides += old_strides[axis:end]
            axis = end
    result = Layout((*shape, *old_shape[axis:]), (*strides, *old_strides[axis:]), offset)
    checked_size(result.shape, 1)
    return result, arrays


def _check_array(part: Any, dims: tuple[int, ...], axis: int) -> None:
    if part.dtype == BOOL:
        if part.shape != dims or not dims:
            raise IndexingError(f"a boolean index of shape {part.shape} does not match the axes {dims} that it indexes")
    elif type(part) is np.ndarray and part.size:
        _check(int(part.min()), dims[0], axis)
        _check(int(part.max()), dims[0], axis)


def read(x: LazyBuffer, key: Any) -> LazyBuffer:
    parts = _parse(key)
    layout, arrays = _select(x.layout(), parts)
    view = _record.view(x, layout)
    if not arrays:
        # NumPy gives one element as a scalar, which later writes do not reach.
        return view.copy() if not layout.shape and not any(part is ... for part in parts) else view
    axes: list[int] = []
    indices: list[Any] = []
    for axis, part in arrays:
        # The result's shape depends on a mask's values, so a remote mask is downloaded.
        found = np.nonzero(np.asarray(part)) if part.dtype == BOOL else (part,)
        axes += range(axis, axis + len(found))
        indices += found
    # NumPy leaves the new axes in place if the arrays and integers stand together, and else puts them first.
    together = [i for i, part in enumerate(parts) if type(part) is int or _is_array(part)]
    place = axes[0] if together[-1] - together[0] == len(together) - 1 else 0
    view = _manipulation.moveaxis(view, axes, range(place, place + len(axes)))
    if len(indices) == 1:
        return _manipulation.take(view, indices[0], place)
    try:
        broadcast_shapes(*[index.shape for index in indices])
    except ShapeError as error:
        raise IndexingError(f"the index arrays' {error}") from None
    sizes = view.shape[place : place + len(axes)]
    flat: Operand = 0
    for index, size in zip(indices, sizes):
        flat = flat * size + _record.apply("wrap_index", (index,), {"size": size}, x.device)  # type: ignore[operator]
    merged = view.reshape(*view.shape[:place], math.prod(sizes), *view.shape[place + len(axes) :])
    return _manipulation.take(merged, flat, place)


def write(x: LazyBuffer, key: Any, values: Operand) -> None:
    layout, arrays = _select(x.layout(), _parse(key))
    target = _record.view(x, layout)
    if type(values) is _array.LazyBuffer:
        if values._cell is x._cell and values.layout() == target.layout():
            return  # the second half of `x[i] += 1`
    elif type(values) not in (bool, int, float):
        values = _record.upload(np.asarray(values, x.dtype), None, x.device)
    if arrays:
        (axis, mask), *others = arrays
        if others or mask.dtype != BOOL or math.prod(getattr(values, "shape", ())) != 1:
            raise ArgumentError(
                "an array index can be assigned to only as x[mask] = number; otherwise use slices or tw.where"
            )
        mask = mask.reshape(*mask.shape, *[1] * (target.ndim - axis - mask.ndim))
        number = _record.apply("astype", (values,), {"dtype": x.dtype.name}, x.device).reshape(())
        values = _elementwise.where(mask, number, target)
    _record.write(target, values)
