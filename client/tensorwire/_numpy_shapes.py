"""NumPy's functions that make, describe, join and write arrays, where the Array API has none with their meaning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.errors import ArgumentError, ShapeError
from tensorwire_schemas.layout import Layout, checked_size, normalize_axes, normalize_axis

from . import _creation, _methods, _record
from ._arguments import Axes, integer, integers, optional_axes
from ._array import LazyBuffer
from ._device import Device
from ._dispatch import OWN, Function, check_output, implements, store, together, unsupported
from ._elementwise import where as select
from ._indexing import assignable
from ._manipulation import concat, expand_dims, flip, split, stack, swapaxes, take

OWN |= {"copy": _methods.copy, "ravel": _methods.ravel}
OWN |= {"real": lambda x: x.real, "imag": lambda x: x.imag, "shape": lambda x: x.shape, "ndim": lambda x: x.ndim}
OWN |= {"iscomplexobj": lambda x: x.dtype.kind == "c", "isrealobj": lambda x: x.dtype.kind != "c"}
OWN |= {"fliplr": lambda x: flip(x, 1), "flipud": lambda x: flip(x, 0)}


@implements
def size(x: LazyBuffer, axis: Axes | None = None) -> int:
    return math.prod([x.shape[i] for i in normalize_axes(optional_axes(axis), x.ndim)])


@implements
def result_type(*operands: Any) -> Any:
    return np.result_type(*[x.dtype if type(x) is LazyBuffer else x for x in operands])


@implements
def can_cast(x: LazyBuffer, /, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(x.dtype, to, casting)


@implements
def array(
    obj: Any, /, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, device: Device | None = None
) -> LazyBuffer:
    x = _creation.asarray(obj, dtype, device=device, copy=copy)
    return expand_dims(x, range(ndmin - x.ndim)) if ndmin > x.ndim else x


@implements
def asarray(obj: Any, /, dtype: Any = None, *, copy: bool | None = None, device: Device | None = None) -> LazyBuffer:
    return array(obj, dtype, copy=copy, device=device)


@implements
def identity(n: int, dtype: Any = None, *, device: Device | None = None) -> LazyBuffer:
    return _creation.eye(n, dtype=dtype, device=device)


@implements
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Device | None = None) -> LazyBuffer:
    return _creation.eye(N, M, k, dtype, device=device)


@implements
def full_like(
    x: LazyBuffer, /, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True,
    shape: Axes | None = None, *, device: Device | None = None,
) -> LazyBuffer:  # fmt: skip
    dims, dtype = x.shape if shape is None else integers(shape), x.dtype if dtype is None else dtype
    result = _creation.full(dims, fill_value, dtype, device=device)
    return result if order == "K" else result.astype(dtype, order, copy=False)


def _filled_like(value: float) -> Function:
    def function(
        x: LazyBuffer, /, dtype: Any = None, order: str = "K", subok: bool = True, shape: Axes | None = None,
        *, device: Device | None = None,
    ) -> Any:  # fmt: skip
        return full_like(x, value, dtype, order, subok, shape, device=device)

    return function


OWN |= {"asanyarray": asarray, "empty_like": _filled_like(0.0), "zeros_like": _filled_like(0.0)}
OWN |= {"ones_like": _filled_like(1.0)}


@implements
def reshape(x: LazyBuffer, /, shape: Axes, order: str = "C", *, copy: bool | None = None) -> LazyBuffer:
    return x.reshape(shape, order=order, copy=copy)


@implements
def transpose(x: LazyBuffer, /, axes: Sequence[int] | None = None) -> LazyBuffer:
    """A view with the axes in another order, by default the reverse."""
    return _record.as_array(x).transpose(axes)


@implements
def rot90(x: LazyBuffer, /, k: int = 1, axes: Sequence[int] = (0, 1)) -> LazyBuffer:
    first, second = normalize_axes(integers(axes), x.ndim)
    for _ in range(integer(k) % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


def _at_least(*added: tuple[int, ...]) -> Function:
    """`added` has the new axes for an array of each rank that is too low."""

    def function(*values: Any) -> Any:
        arrays = [expand_dims(x, added[x.ndim]) if x.ndim < len(added) else x for x in together(*values)]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    return function


_1D, _2D, _3D = _at_least((0,)), _at_least((0, 1), (0,)), _at_least((0, 1, 2), (0, 2), (2,))
OWN |= {"atleast_1d": _1D, "atleast_2d": _2D, "atleast_3d": _3D}


def _cast(values: Sequence[Any], dtype: Any, casting: str) -> list[LazyBuffer]:
    arrays = together(*values)
    return arrays if dtype is None else [x.astype(dtype, casting=casting, copy=False) for x in arrays]


@implements
def concatenate(
    arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> LazyBuffer:
    return concat(_cast(arrays, dtype, casting), axis)


@implements
def stack_(arrays: Sequence[Any], /, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> LazyBuffer:
    return stack(_cast(arrays, dtype, casting), axis)


def _stacker(widen: Function, axis: int) -> Function:
    def function(values: Sequence[Any], /, *, dtype: Any = None, casting: str = "same_kind") -> LazyBuffer:
        arrays = [widen(x) for x in _cast(values, dtype, casting)]
        return concat(arrays, min(axis, arrays[0].ndim - 1))

    return function


OWN |= {"vstack": _stacker(_2D, 0), "hstack": _stacker(_1D, 1), "dstack": _stacker(_3D, 2)}
OWN |= {"column_stack": _stacker(_at_least((0, 1), (1,)), 1)}
OWN |= {"vsplit": lambda x, parts: split(x, parts, 0), "dsplit": lambda x, parts: split(x, parts, 2)}
OWN |= {"hsplit": lambda x, parts: split(x, parts, min(x.ndim - 1, 1))}


@implements
def append(x: Any, /, values: Any, axis: int | None = None) -> LazyBuffer:
    return concat(together(x, values), axis)


@implements
def array_split(x: LazyBuffer, parts: Any, /, axis: int = 0) -> list[LazyBuffer]:
    if np.ndim(parts) == 0:
        if (count := integer(parts)) < 1:
            raise ArgumentError(f"cannot split an array into {count} parts")
        each, longer = divmod(x.shape[normalize_axis(axis, x.ndim)], count)
        parts = [each * i + min(i, longer) for i in range(1, count)]
    return split(x, parts, axis)


@implements
def delete(x: LazyBuffer, key: Any, /, axis: int | None = None) -> LazyBuffer:
    if type(key) is LazyBuffer:
        raise unsupported("numpy.delete with remote indices")
    return take(x, np.delete(np.arange(size(x, axis)), key), axis)


@implements
def compress(condition: Any, x: Any, /, axis: int | None = None) -> LazyBuffer:
    condition, x = together(condition, x)
    if condition.ndim != 1:
        raise ShapeError(f"the condition must have one dimension, not shape {condition.shape}")
    return take(x, np.nonzero(condition)[0], axis)


@implements
def where(condition: Any, /, *choices: Any) -> Any:
    return select(condition, *choices) if choices else np.nonzero(condition)


@implements
def flatnonzero(x: LazyBuffer, /) -> Any:
    return np.nonzero(x.ravel())[0]


@implements
def argwhere(x: LazyBuffer, /) -> LazyBuffer:
    return stack(np.nonzero(_1D(x)), 1)[:, : x.ndim]


@implements
def copyto(dst: LazyBuffer, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    check_output(dst)
    if src.__class__ in (int, float, complex) and np.result_type(dst.dtype, src.__class__()) == dst.dtype:
        src = _creation.full((), assignable(src, dst), dst.dtype, device=dst.device)
    store(dst, together(dst, src)[1], casting, where)


@implements
def fill_diagonal(x: LazyBuffer, /, val: Any) -> None:
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ShapeError(f"an array of shape {x.shape} has no main diagonal")
    _, strides, offset = x.layout()
    diagonal = _record.view(x, Layout((min(x.shape),), (sum(strides),), offset))
    if np.ndim(val):
        values = together(x, val)[1].ravel()
        val = values[np.arange(len(diagonal)) % max(values.size, 1)]
    diagonal[...] = val


def sliding_window_view(x: Any, /, window_shape: Axes, axis: Axes | None = None) -> LazyBuffer:
    """A read-only view of every window, with the windows' own axes last."""
    x, window = _record.as_array(x), integers(window_shape)
    axes = range(x.ndim) if axis is None else [normalize_axis(i, x.ndim) for i in integers(axis)]
    if len(axes) != len(window):
        raise ShapeError(f"a window of shape {window} does not match {len(axes)} axes")
    dims, (_, strides, offset) = list(x.shape), x.layout()
    for i, length in zip(axes, window):
        if not 0 <= length <= dims[i]:
            raise ShapeError(f"a window of shape {window} does not fit in shape {x.shape}")
        dims[i] -= length - 1
    checked_size((*dims, *window), 1)
    result = _record.view(x, Layout((*dims, *window), (*strides, *[strides[i] for i in axes]), offset))
    result._frozen = True
    return result


OWN["lib.stride_tricks.sliding_window_view"] = sliding_window_view
