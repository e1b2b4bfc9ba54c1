"""NumPy's functions that make, describe, join and write arrays, where the Array API has none with their meaning."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorwire_schemas.errors import ShapeError
from tensorwire_schemas.layout import Layout, normalize_axes, normalize_axis

from . import _creation, _indexing, _methods, _record
from ._arguments import Axes, integer, optional_axes
from ._array import LazyBuffer
from ._counting import positions
from ._device import Device
from ._dispatch import OWN, check_output, implements, store
from ._indexing import assignable
from ._manipulation import concat, expand_dims, moveaxis, split, take, together
from ._operands import is_remote, remote, where_it_is

OWN |= {"copy": _methods.copy}
OWN |= {"shape": lambda x: x.shape, "ndim": lambda x: x.ndim}
OWN |= {"iscomplexobj": lambda x: x.dtype.kind == "c", "isrealobj": lambda x: x.dtype.kind != "c"}


@implements
def size(x: LazyBuffer, axis: Axes | None = None) -> int:
    return math.prod([x.shape[i] for i in normalize_axes(optional_axes(axis), x.ndim)])


@implements
def array(
    obj: Any, /, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, device: Device | None = None
) -> LazyBuffer:
    x = _creation.asarray(obj, dtype, device=device, copy=copy)
    return expand_dims(x, range(ndmin - x.ndim)) if ndmin > x.ndim else x


@implements
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Device | None = None) -> LazyBuffer:
    return _creation.eye(N, M, k, dtype, device=device)


@implements
def reshape(x: LazyBuffer, /, shape: Axes, order: str = "C", *, copy: bool | None = None) -> LazyBuffer:
    return x.reshape(shape, order=order, copy=copy)


@implements
def rollaxis(x: LazyBuffer, /, axis: int, start: int = 0) -> LazyBuffer:
    axis, start = normalize_axis(integer(axis), x.ndim), x.ndim if start == x.ndim else normalize_axis(start, x.ndim)
    return moveaxis(x, axis, start - (axis < start))


OWN |= {"extract": lambda condition, x: compress(np.ravel(condition), x)}
OWN |= {"vsplit": lambda x, parts: split(x, parts, 0), "dsplit": lambda x, parts: split(x, parts, 2)}
OWN |= {"hsplit": lambda x, parts: split(x, parts, min(x.ndim - 1, 1))}


@implements
def append(x: Any, /, values: Any, axis: int | None = None) -> LazyBuffer:
    return concat(together([x, values]), axis)


@implements
def delete(x: Any, key: Any, /, axis: int | None = None) -> Any:
    x = remote(x, key)
    if not is_remote(key):
        return take(x, np.delete(np.arange(size(x, axis)), key), axis)
    kept = _creation.ones(size(x, axis), bool, device=x.device)
    kept[remote(key, x)] = False
    return compress(kept, x, axis)


@implements
def compress(condition: Any, x: Any, /, axis: int | None = None) -> LazyBuffer:
    x = remote(x, condition)
    condition = where_it_is(condition, x)
    if condition.ndim != 1:
        raise ShapeError(f"the condition must have one dimension, not shape {condition.shape}")
    return take(x, positions(condition, x.device), axis)


@implements
def copyto(dst: LazyBuffer, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    check_output(dst)
    if src.__class__ in (int, float, complex) and np.result_type(dst.dtype, src.__class__()) == dst.dtype:
        src = _creation.full((), assignable(src, dst), dst.dtype, device=dst.device)
    store(dst, together([dst, src])[1], casting, where)


@implements
def put_along_axis(x: LazyBuffer, /, indices: Any, values: Any, axis: Any) -> None:
    check_output(x)
    _indexing.put_along_axis(x, indices, values, axis)


@implements
def fill_diagonal(x: LazyBuffer, /, val: Any) -> None:
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ShapeError(f"an array of shape {x.shape} has no main diagonal")
    _, strides, offset = x.layout()
    diagonal = _record.view(x, Layout((min(x.shape),), (sum(strides),), offset))
    diagonal.flat[...] = val
