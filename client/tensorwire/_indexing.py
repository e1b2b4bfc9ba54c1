"""NumPy's indexing. Integers, slices, None and ... give views; integer and boolean arrays give copies."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorwire_schemas.dtypes import BOOL, INTEGERS
from tensorwire_schemas.errors import (
    ArgumentError,
    DTypeError,
    IndexingError,
    RangeError,
    ShapeError,
    TensorwireError,
    quoted,
)
from tensorwire_schemas.layout import Layout, broadcast_shapes, checked_size, normalize_axis

from . import _array, _counting, _elementwise, _manipulation, _record
from ._arguments import integer
from ._operands import is_remote, remote, scalar
from ._tracers import TRACING, Scalar, assume, concrete, example, holds_scalars, step, tracing_tape, varies

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

_NO_INDEX = (1 << 63) - 1
"""`index_set` skips it."""


def _parse(key: Any, rank: int) -> list[Any]:
    """Each part as an int, a slice, None, ..., or an array of integers or booleans."""
    parts = []
    for part in key if type(key) is tuple else (key,):
        if type(part) in (list, tuple) and is_remote(part):
            part = remote(part)
        if not (type(part) in (int, slice, _array.LazyBuffer) or part is None or part is ...):
            if TRACING and (traced := _traced_part(part)) is not None:
                parts.append(traced)
                continue
            array = np.asarray(part)
            if array.dtype.kind in "iu" and not array.shape and type(part) is not np.ndarray:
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
    # NumPy's reductions give scalars, and a scalar index gives a view. One that picks a single element need not wait.
    if TRACING and tracing_tape():  # which cannot wait for a value, so there it gives a copy, as a 0-d array does
        return parts
    scalars = [type(part) is _array.LazyBuffer and part._is_scalar() and part.dtype != BOOL for part in parts]
    if any(scalars) and not (len(parts) == rank and all(r or type(part) is int for r, part in zip(scalars, parts))):
        return [int(part) if alone else part for alone, part in zip(scalars, parts)]
    return parts


def _traced_part(part: Any) -> Any:
    """An integer, or an array of them, if the part is made of integers that may change from call to call."""
    tape = tracing_tape()
    if tape is None or not holds_scalars(part):
        return None
    if type(part) is Scalar:
        return part if part.kind == "int" else None
    return tape.assembled(part, None, None) if all([type(example(x)) is int for x in part]) else None


def _traced_slice(part: slice, size: int, stride: int) -> tuple[int, int, Any]:
    """The length and the stride, which a trace is tied to, and the offset, which may change from call to call."""
    start, stop, by = [
        x if x is None or type(x) is Scalar else operator.index(x) for x in (part.start, part.stop, assume(part.step))
    ]
    (count,), (result,), _ = Layout((size,), (stride,)).slice(0, slice(example(start), example(stop), by))
    by = max(-size - 1, min(by or 1, size + 1))
    ends = [
        end if type(end) is Scalar else default if end is None else max(-size - 1, min(end, size))
        for end, default in zip((start, stop), (0, size) if by > 0 else (size, -size - 1))
    ]
    return count, result, step("slice", *ends, by, size, count) * stride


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
            try:
                if type(part.start) is Scalar or type(part.stop) is Scalar:
                    count, stride, moved = _traced_slice(part, old_shape[axis], old_strides[axis])
                    offset += moved
                else:
                    (count,), (stride,), offset = Layout((old_shape[axis],), (old_strides[axis],), offset).slice(
                        0, part
                    )
            except TensorwireError:
                raise
            except (TypeError, ValueError) as error:
                raise (DTypeError if isinstance(error, TypeError) else ArgumentError)(str(error)) from None
            shape.append(count)
            strides.append(stride)
            axis += 1
        elif part is None:
            shape.append(1)
            strides.append(0)
        elif type(part) is Scalar:
            offset += step("index", part, old_shape[axis]) * old_strides[axis]
            axis += 1
        else:
            end = axis + (len(old_shape) - taken if part is ... else part.ndim if part.dtype == BOOL else 1)
            if part is not ...:
                _check_array(part, old_shape[axis:end], axis)
                arrays.append((len(shape), part if end > axis else part.reshape(1)))
                if end == axis:  # a 0-d mask adds an axis, and indexes it
                    shape.append(1)
                    strides.append(0)
            shape += old_shape[axis:end]
            strides += old_strides[axis:end]
            axis = end
    result = Layout((*shape, *old_shape[axis:]), (*strides, *old_strides[axis:]), offset)
    checked_size(result.shape, 1)
    return result, arrays


def _check_array(part: Any, dims: tuple[int, ...], axis: int) -> None:
    if part.dtype == BOOL:
        if any(dim not in (0, fit) for dim, fit in zip(part.shape, dims)):  # NumPy lets an empty axis match any
            raise IndexingError(f"a boolean index of shape {part.shape} does not match the axes {dims} that it indexes")
    elif type(part) is np.ndarray and part.size:
        _check(int(part.min()), dims[0], axis)
        _check(int(part.max()), dims[0], axis)


class _Lookup(NamedTuple):
    """An index with arrays, as one array of indices into one axis."""

    moved: LazyBuffer
    """A view with the indexed axes side by side."""
    merged: LazyBuffer
    """The same with those axes as one, which may be a copy."""
    axis: int
    indices: LazyBuffer


def _place(parts: list[Any], arrays: list[tuple[int, Any]]) -> int:
    """NumPy leaves the new axes in place if the arrays and integers stand together, and else puts them first."""
    together = [i for i, part in enumerate(parts) if type(part) in (int, Scalar) or _is_array(part)]
    return arrays[0][0] if together[-1] - together[0] == len(together) - 1 else 0


def _merged(view: LazyBuffer, axes: Sequence[int], place: int, indices: LazyBuffer) -> _Lookup:
    end = place + len(axes)
    moved = _manipulation.moveaxis(view, axes, range(place, end))
    merged = moved.reshape(*moved.shape[:place], math.prod(moved.shape[place:end]), *moved.shape[end:])
    return _Lookup(moved, merged, place, indices)


def _lookup(view: LazyBuffer, parts: list[Any], arrays: list[tuple[int, Any]]) -> _Lookup:
    axes: list[int] = []
    indices, sizes = [], []
    for axis, part in arrays:
        masks = part.dtype == BOOL
        axes += range(axis, axis + (part.ndim if masks else 1))
        sizes.append(math.prod(view.shape[axis : axes[-1] + 1]))
        indices.append(
            _counting.positions(part, view.device)
            if masks
            else _record.apply("check_index", (part,), {"size": sizes[-1]}, view.device)
        )
    try:
        broadcast_shapes(*[index.shape for index in indices])
    except ShapeError as error:
        raise IndexingError(f"the index arrays' {error}") from None
    flat = indices[0]
    for index, size in zip(indices[1:], sizes[1:]):
        flat = flat * size + index
    return _merged(view, axes, _place(parts, arrays), flat)


def read(x: LazyBuffer, key: Any) -> LazyBuffer:
    parts = _parse(key, x.ndim)
    layout, arrays = _select(x.layout(), parts)
    view = _record.view(x, layout)
    if arrays:
        _, merged, axis, indices = _lookup(view, parts, arrays)
        return _manipulation.take(merged, indices, axis)
    if layout.shape:
        return view
    if any(part is ... for part in parts):
        view._layout = layout  # an array, even if x stands for a scalar
        return view
    return scalar(view.copy())  # which later writes do not reach


def assignable(values: Any, x: LazyBuffer) -> LazyBuffer | bool | int | float:
    """Values for x's elements. As in NumPy, a Python number must fit an integer dtype."""
    if type(number := example(values)) is float and x.dtype in INTEGERS:
        if not math.isfinite(number):
            raise RangeError(f"{values if varies(values) else concrete(values)} does not fit {x.dtype}")
        return math.trunc(values)  # type: ignore[no-any-return]
    if type(values) in (_array.LazyBuffer, bool, float, Scalar) or (type(values) is int and abs(values) < 1 << 63):
        return values  # type: ignore[no-any-return]
    return _record.from_host(values, x.dtype, x.device)


def _same_place(a: Layout, b: Layout) -> bool:
    """Traced offsets are not compared, which would tie the trace to the answer."""
    return a[:2] == b[:2] and (a.offset is b.offset or (type(a.offset) is type(b.offset) is int and a == b))


def write(x: LazyBuffer, key: Any, values: Any) -> None:
    parts = _parse(key, x.ndim)
    layout, arrays = _select(x.layout(), parts)
    target = _record.view(x, layout)
    own = type(values) is _array.LazyBuffer and values._cell is x._cell and not arrays and not x._frozen
    if own and values.dtype == x.dtype and _same_place(values.layout(), target.layout()):
        return  # the second half of `x[i] += 1`
    values = assignable(values, x)
    if not arrays:
        return _record.write(target, values)
    values = _record.apply("astype", (values,), {"dtype": x.dtype.name}, x.device)
    (axis, mask), *others = arrays
    masked = not others and mask.dtype == BOOL and mask.size > 0
    if masked and values.size == 1 and axis + mask.ndim == target.ndim:
        return _record.write(target, _elementwise.where(mask, values.reshape(()), target))
    place = _place(parts, arrays)
    # If every place that a remote mask picks gets the same values, their count need not be read.
    last = target.ndim - mask.ndim - place + 1
    if masked and type(mask) is not np.ndarray and (values.ndim < last or values.shape[-last] == 1):
        every = _record.apply("iota", (), {"size": mask.size}, x.device)
        chosen = _elementwise.where(mask.reshape(-1), every, _NO_INDEX)
        moved, merged, axis, indices = _merged(target, range(axis, axis + mask.ndim), place, chosen)
    else:
        moved, merged, axis, indices = _lookup(target, parts, arrays)
    before, after = merged.shape[:axis], merged.shape[axis + 1 :]
    shape = before + indices.shape + after
    spare = max(values.ndim - len(shape), 0)
    values = _manipulation.broadcast_to(values, (1,) * spare + shape).reshape(*before, indices.size, *after)
    params = {"axis": axis, "distinct": masked}
    result = _record.apply("index_set", (merged, indices.reshape(indices.size), values), params)
    _record.write(moved, result.reshape(moved.shape))


def take_along_axis(x: Operand, indices: Operand, /, axis: int | None = -1) -> LazyBuffer:
    """result[..., i, ...] = x[..., indices[..., i, ...], ...], with the other axes broadcast. None flattens x."""
    if axis is None:
        x, axis = remote(x, indices).reshape(-1), 0
    return _record.apply("take_along_axis", (x, indices), {"axis": integer(axis)})


def put_along_axis(x: LazyBuffer, indices: Operand, values: Operand, /, axis: int | None) -> None:
    """x[..., indices[..., i, ...], ...] = values[..., i, ...], in place. Of equal indices, the last wins."""
    if type(x) is not _array.LazyBuffer:
        raise DTypeError(f"can only write to a LazyBuffer, not {quoted(x)}")
    target, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis(integer(axis), x.ndim))
    places = _record.apply("check_index", (indices,), {"size": target.shape[axis]}, x.device)
    if places.ndim != target.ndim:
        raise ShapeError(f"indices of shape {places.shape} need as many dimensions as shape {target.shape}")
    places = _manipulation.broadcast_to(places, (*target.shape[:axis], places.shape[axis], *target.shape[axis + 1 :]))
    result = _record.apply("scatter_set", (target, places, assignable(values, x)), {"axis": axis})
    _record.write(x, result.reshape(x.shape))
