"""NumPy's functions that pick, insert and overwrite elements by index or by mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import BOOL
from tensorwire_schemas.errors import ArgumentError, ShapeError, quoted
from tensorwire_schemas.layout import normalize_axis

from . import _creation, _manipulation
from ._arguments import Axes, integer, integers
from ._array import LazyBuffer
from ._dispatch import check_output, implements, store
from ._indexing import assignable, take_along_axis
from ._methods import cycled
from ._numpy_math import checked
from ._numpy_shapes import size
from ._operands import remote, where_it_is


def _indices(indices: Any, x: LazyBuffer, length: int, mode: str) -> LazyBuffer:
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'mode must be "raise", "wrap" or "clip", not {quoted(mode)}')
    found = remote(indices, x)
    found = found.astype(int, casting="same_kind" if found.size else "unsafe", copy=False)
    return found if mode == "raise" else found % length if mode == "wrap" else found.clip(0, length - 1)


@implements
def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> LazyBuffer:
    x = remote(x, indices)
    if mode != "raise" or getattr(indices, "dtype", None) == BOOL:
        indices = _indices(indices, x, size(x, axis), mode)
    return _manipulation.take(x, indices, axis)


@implements
def put(x: LazyBuffer, indices: Any, values: Any, /, mode: str = "raise") -> None:
    check_output(x)
    x.flat[_indices(indices, x, x.size, mode)] = values


def _mask(x: LazyBuffer, mask: Any) -> LazyBuffer:
    check_output(x)
    found = remote(mask, x).astype(BOOL, copy=False)
    if found.size != x.size:
        raise ShapeError(f"a mask of shape {found.shape} does not fit shape {x.shape}")
    return found.reshape(x.shape)


@implements
def putmask(x: LazyBuffer, mask: Any, values: Any, /) -> None:
    mask = _mask(x, mask)
    filling = cycled(remote(assignable(values, x), x).astype(x.dtype, copy=False), x.size)
    store(x, filling.reshape(x.shape), where=mask)


@implements
def place(x: LazyBuffer, mask: Any, values: Any, /) -> None:
    mask = _mask(x, mask)
    x.flat[mask.ravel()] = values


@implements
def choose(indices: Any, choices: Any, /, *, mode: str = "raise") -> LazyBuffer:
    indices, *options = _manipulation.together([indices, *choices])
    dtype = np.result_type(*[given if np.isscalar(given) else x for given, x in zip(choices, options)])
    indices, *options = _manipulation.broadcast_arrays(indices, *options)
    indices = checked(_indices(indices, indices, len(options), mode), len(options))
    return take_along_axis(_manipulation.stack(options, dtype=dtype), indices[None], 0)[0]


@implements
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **options: Any) -> LazyBuffer:
    several = isinstance(condlist, list | tuple) or np.ndim(condlist) > np.ndim(x)
    x, *masks = _manipulation.together([x, *(condlist if several else [condlist])])
    masks = [mask.astype(BOOL, copy=False) for mask in masks]
    if len(funclist) == len(masks) + 1:
        masks.append(~_manipulation.stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ArgumentError(f"{len(funclist)} functions do not fit {len(masks)} conditions")
    result = _creation.zeros_like(x)
    for mask, function in zip(masks, funclist):
        if not callable(function):
            result[mask] = function
        elif (picked := x[mask]).size:
            result[mask] = function(picked, *args, **options)
    return result


@implements
def insert(x: Any, where: Any, values: Any, /, axis: int | None = None) -> LazyBuffer:
    x = remote(x, where, values)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis(integer(axis), x.ndim))
    length = x.shape[axis]
    places = np.arange(length)[where] if isinstance(where, slice) else where_it_is(where, x)
    places = places.numpy() if isinstance(places, LazyBuffer) else places
    values = remote(assignable(values, x), x).astype(x.dtype, copy=False)
    values = _manipulation.expand_dims(values, range(x.ndim - values.ndim))
    values = values if places.ndim else _manipulation.moveaxis(values, 0, axis)
    places = np.flatnonzero(places) if places.dtype == BOOL or not places.size else places
    count = values.shape[axis] if places.size == 1 else places.size
    added = _manipulation.broadcast_to(values, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if places.size == 1 and -length <= (at := integer(places.item())) <= length:
        before, after = _manipulation.split(x, [at], axis)
        return _manipulation.concat([before, added, after], axis)
    order = np.insert(np.arange(length), places, np.arange(length, length + count))
    return _manipulation.take(_manipulation.concat([x, added], axis), order, axis)


@implements
def resize(x: LazyBuffer, shape: Axes, /) -> LazyBuffer:
    dims = integers(shape)
    if min(dims, default=0) < 0:
        raise ShapeError(f"shape {dims} has a negative dimension")
    return cycled(x, math.prod(dims)).reshape(dims) if x.size else _creation.zeros_like(x, shape=dims)


@implements
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **options: Any) -> LazyBuffer:
    x = remote(arr)
    axis = normalize_axis(integer(axis), x.ndim)
    lines = _manipulation.moveaxis(x, axis, -1)
    results = [remote(func1d(lines[at], *args, **options), x) for at in np.ndindex(lines.shape[:-1])]
    if not results:
        raise ShapeError(f"shape {x.shape} has no lines along axis {axis}")
    first, outer = results[0], x.ndim - 1
    joined = _manipulation.stack(results, dtype=first.dtype).reshape(lines.shape[:-1] + first.shape)
    return _manipulation.moveaxis(joined, range(outer, joined.ndim), range(axis, axis + first.ndim))


@implements
def ix_(*vectors: Any) -> tuple[LazyBuffer, ...]:
    arrays = _manipulation.together(vectors)
    if any([x.ndim != 1 for x in arrays]):
        raise ShapeError(f"ix_ takes vectors, not shapes {[x.shape for x in arrays]}")
    indices: Any = [np.flatnonzero(x) if x.dtype == BOOL else x if x.size else x.astype(int) for x in arrays]
    return _creation.meshgrid(*indices, copy=False, sparse=True, indexing="ij")
