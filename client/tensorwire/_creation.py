"""Functions that make arrays. All but `asarray` make them on the device, and send no elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import FLOAT64, INEXACT, INT64
from tensorwire_schemas.errors import ArgumentError, DTypeError, ShapeError, quoted

from . import _record
from ._arguments import Axes, dtype_name, host_array, integer, integers, numpy_dtype, optional_integer
from ._array import LazyBuffer, Operand
from ._data_types import result_type
from ._device import Device, default_device
from ._manipulation import broadcast_arrays, broadcast_to, moveaxis, together
from ._nested import first_array, stacked
from ._products import diagonal
from ._tracers import TRACING, assume, is_traced, tracing_tape


def _checked(device: Device | None) -> Device | None:
    if device is not None and not isinstance(device, Device):
        raise ArgumentError(f"a device is what tw.connect() gives, or an array's .device, not {quoted(device)}")
    return device


def asarray(
    obj: Any, /, dtype: DTypeLike | None = None, *, device: Device | None = None, copy: bool | None = None
) -> LazyBuffer:
    """An array on a device, with the present contents of `obj`: anything that NumPy takes, or a TensorBuffer.

    A large array has reached the server when this returns. One on another device moves as with `to_device`.
    Remote arrays inside lists are stacked without a download.
    """
    target, device = None if dtype is None else numpy_dtype(dtype), _checked(device)
    tape = tracing_tape() if TRACING else None
    if tape is not None and device is not None:
        tape.prefer(device)
    here = type(obj) is LazyBuffer and device in (None, obj.device)
    if here and not copy and (target is None or target == obj.dtype):
        return obj  # type: ignore[no-any-return]
    if copy is False:
        raise ArgumentError("this array cannot be made without a copy")
    if here:
        return _record.apply("astype", (obj,), {"dtype": dtype_name(obj.dtype if target is None else target)})
    if (inner := obj if type(obj) is LazyBuffer else first_array(obj)) is not None:
        return stacked(obj, target, device or inner.device)
    obj = memoryview(obj) if type(obj) is bytes else obj  # NumPy takes every other buffer, but this as a string
    return _record.from_host(obj, target, device or (default_device() if tape is None else tape.root.device))


def array(obj: Any, /, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """`asarray`, but never the same array as `obj`."""
    return asarray(obj, dtype, device=device, copy=True)


def full(
    shape: Axes, fill_value: Operand, dtype: DTypeLike | None = None, *, device: Device | None = None
) -> LazyBuffer:
    """An array with the same value everywhere."""
    if type(fill_value) is int and dtype is not None and numpy_dtype(dtype) in INEXACT:
        fill_value = host_array(fill_value, FLOAT64).item()  # it may not fit in 64 bits
    params = {"shape": integers(shape), "dtype": dtype_name(dtype)}
    return _record.apply("full", (fill_value,), params, _checked(device))


def zeros(shape: Axes, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """An array of zeros, by default float64."""
    return full(shape, 0.0, dtype, device=device)


def ones(shape: Axes, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """An array of ones, by default float64."""
    return full(shape, 1.0, dtype, device=device)


def full_like(
    x: Any,
    /,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    shape: Axes | None = None,
    device: Device | None = None,
) -> LazyBuffer:
    """`full`, by default with the shape, dtype and device of x."""
    device, x = device or _record.common_device([x]), x if type(x) is LazyBuffer else host_array(x)
    return full(x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype, device=device)


def zeros_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Axes | None = None, device: Device | None = None
) -> LazyBuffer:
    """`zeros`, by default with the shape, dtype and device of x."""
    return full_like(x, 0.0, dtype, shape=shape, device=device)


def ones_like(
    x: Any, /, dtype: DTypeLike | None = None, *, shape: Axes | None = None, device: Device | None = None
) -> LazyBuffer:
    """`ones`, by default with the shape, dtype and device of x."""
    return full_like(x, 1.0, dtype, shape=shape, device=device)


# Fresh device memory may have held someone else's data, so it is never shown.
empty, empty_like = zeros, zeros_like


def _steps(count: int, device: Device | None) -> LazyBuffer:
    return _record.apply("iota", (), {"size": count}, _checked(device))


def _real_number(number: object) -> float:
    held: Any = number if type(number) is LazyBuffer else np.asarray(number)
    item = held.item() if held.size == 1 else None
    if not isinstance(item, int | float):
        raise DTypeError(f"expected a real number, not {quoted(number)}")
    return item


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Device | None = None,
) -> LazyBuffer:
    """start, start + step, ... up to but not including stop. With one number, from 0 to that."""
    start, stop, step = (0, start, assume(step)) if stop is None else (start, stop, assume(step))
    if is_traced(start) and all([isinstance(number, int) for number in (start, stop, step)]):
        values = arange(0, assume(stop - start), step, device=device) + start  # the trace is tied to its length alone
        return values if dtype is None else values.astype(dtype, copy=False)
    start, stop, step = map(_real_number, (start, stop, step))
    if step == 0 or not math.isfinite(stop - start + step):
        raise ArgumentError(f"cannot count from {start} to {stop} in steps of {step}")
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        values, natural = _steps(len(range(start, stop, step)), device) * step + start, INT64
    else:
        count = max(math.ceil((stop - start) / step), 0)
        first, second = start, start + step
        if dtype is not None and numpy_dtype(dtype).kind in "iu":  # NumPy converts these two, and steps by their gap
            first, second = int(first), int(second)
        values, natural = _steps(count, device) * float(second - first) + first, FLOAT64
    return values.astype(natural if dtype is None else dtype, copy=False)


def _evenly(start: Any, stop: Any, num: int, endpoint: bool, device: Device | None) -> tuple[LazyBuffer, Any]:
    """Evenly spaced numbers along a new first axis, and the step between them."""
    if start.__class__ in (int, float) and stop.__class__ in (int, float):
        start, stop, counts = start * 1.0, stop * 1.0, _steps(num, device)
    else:
        device = _record.common_device([start, stop], _checked(device))
        ends = [x if isinstance(x, int | float | complex) else asarray(x, device=device) for x in (start, stop)]
        natural = result_type(*ends, 1.0)
        start, stop = [asarray(x, natural, device=device) for x in ends]
        counts = _steps(num, device).astype(natural).reshape((num,) + (1,) * max(start.ndim, stop.ndim))
    intervals = num - bool(endpoint)
    step = (stop - start) / max(intervals, 1)
    values = counts * step + start
    if endpoint and num > 1:
        values[-1] = stop
    return values, step if intervals > 0 else math.nan


def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device | None = None,
) -> Any:
    """`num` evenly spaced numbers from start to stop; with `retstep`, also the step. Arrays gain an axis."""
    values, step = _evenly(start, stop, integer(num), endpoint, device)
    if dtype is not None:
        whole = numpy_dtype(dtype).kind in "iu"
        values = (_record.apply("floor", (values,)) if whole else values).astype(dtype, copy=False)
    values = moveaxis(values, 0, axis)
    return (values, step) if retstep else values


def logspace(
    start: Operand,
    stop: Operand,
    /,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device | None = None,
) -> LazyBuffer:
    """`base` to the power of `num` evenly spaced numbers from start to stop."""
    if np.ndim(base):
        raise ShapeError(f"the base must be one number, not an array of shape {np.shape(base)}")
    values = _record.apply("pow", (base, linspace(start, stop, num, endpoint, axis=axis, device=device)))
    return values if dtype is None else values.astype(dtype, copy=False)


def meshgrid(*arrays: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[LazyBuffer, ...]:
    """Coordinates of a grid, an array for each of its axes. "xy" swaps the first two axes, and "ij" does not."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', not {quoted(indexing)}")
    axes = list(range(len(arrays)))
    places = [1, 0, *axes[2:]] if indexing == "xy" and len(arrays) > 1 else axes
    lines = [x.reshape([x.size if axis == place else 1 for axis in axes]) for x, place in zip(together(arrays), places)]
    return tuple([x.copy() if copy else x for x in (lines if sparse else broadcast_arrays(*lines))])


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Device | None = None,
) -> LazyBuffer:
    """Ones on the k-th diagonal, and zeros elsewhere."""
    sizes = {"n_rows": integer(n_rows), "n_cols": optional_integer(n_cols), "k": integer(k)}
    return _record.apply("eye", (), {**sizes, "dtype": dtype_name(dtype)}, _checked(device))


def identity(n: int, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """The square matrix with ones on its diagonal."""
    return eye(n, dtype=dtype, device=device)


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None, *, device: Device | None = None
) -> LazyBuffer:
    """An N by M matrix with ones on and below the k-th diagonal."""
    return tril(broadcast_to(ones((), dtype, device=device), (N, N if M is None else M)), k)


def diag(v: Operand, /, k: int = 0) -> LazyBuffer:
    """The matrix with a vector on its k-th diagonal; or a read-only view of that diagonal of a matrix."""
    v, k = _record.as_array(v), integer(k)
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, not shape {v.shape}")
    if v.ndim == 2:
        return diagonal(v, k)
    matrix = zeros((v.size + abs(k),) * 2, v.dtype, device=v.device)
    _record.write(_record.view(matrix, diagonal(matrix, k).layout()), v)
    return matrix


def tril(x: Operand, /, k: int = 0) -> LazyBuffer:
    """x, with zeros above the k-th diagonal."""
    return _record.apply("tril", (x,), {"k": integer(k)})


def triu(x: Operand, /, k: int = 0) -> LazyBuffer:
    """x, with zeros below the k-th diagonal."""
    return _record.apply("triu", (x,), {"k": integer(k)})
