"""Functions that make arrays. All but `asarray` make them on the device, and send no elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import FLOAT64, INT64
from tensorwire_schemas.errors import ArgumentError

from . import _record
from ._arguments import Axes, dtype_name, host_array, integer, integers, numpy_dtype, optional_integer
from ._array import LazyBuffer, Operand
from ._device import Device, default_device
from ._tracers import TRACING, assume, is_traced, tracing_tape


def asarray(
    obj: Any, /, dtype: DTypeLike | None = None, *, device: Device | None = None, copy: bool | None = None
) -> LazyBuffer:
    """An array on a device, with the present contents of `obj`: anything that NumPy takes, or a TensorBuffer.

    A large array has reached the server when this returns. One on another device travels through this client.
    """
    target = None if dtype is None else numpy_dtype(dtype)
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
    return _record.from_host(obj, target, device or (default_device() if tape is None else tape.root.device))


def full(
    shape: Axes, fill_value: Operand, dtype: DTypeLike | None = None, *, device: Device | None = None
) -> LazyBuffer:
    """An array with the same value everywhere."""
    return _record.apply("full", (fill_value,), {"shape": integers(shape), "dtype": dtype_name(dtype)}, device)


def zeros(shape: Axes, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """An array of zeros, by default float64."""
    return full(shape, 0.0, dtype, device=device)


def ones(shape: Axes, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """An array of ones, by default float64."""
    return full(shape, 1.0, dtype, device=device)


def full_like(
    x: Any, /, fill_value: Operand, dtype: DTypeLike | None = None, *, device: Device | None = None
) -> LazyBuffer:
    """`full`, with the shape, dtype and device of x."""
    device, x = device or _record.common_device([x]), x if type(x) is LazyBuffer else host_array(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device)


def zeros_like(x: Any, /, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """`zeros`, with the shape, dtype and device of x."""
    return full_like(x, 0.0, dtype, device=device)


def ones_like(x: Any, /, dtype: DTypeLike | None = None, *, device: Device | None = None) -> LazyBuffer:
    """`ones`, with the shape, dtype and device of x."""
    return full_like(x, 1.0, dtype, device=device)


# Fresh device memory may have held someone else's data, so it is never shown.
empty, empty_like = zeros, zeros_like


def _steps(count: int, device: Device | None) -> LazyBuffer:
    return _record.apply("iota", (), {"size": count}, device)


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
    start, stop, step = (np.asarray(number).item() for number in (start, stop, step))
    if step == 0 or not math.isfinite(stop - start + step):
        raise ArgumentError(f"cannot count from {start} to {stop} in steps of {step}")
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        values, natural = _steps(len(range(start, stop, step)), device) * step + start, INT64
    else:
        count = max(math.ceil((stop - start) / step), 0)
        values, natural = _steps(count, device) * float((start + step) - start) + start, FLOAT64
    return values.astype(natural if dtype is None else dtype, copy=False)


def linspace(
    start: float,
    stop: float,
    /,
    num: int = 50,
    *,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> LazyBuffer:
    """`num` evenly spaced numbers from start to stop."""
    values = _steps(integer(num), device) * (float(stop - start) / max(num - endpoint, 1)) + float(start)
    if endpoint and num > 1:
        values[-1] = float(stop)
    if dtype is not None and numpy_dtype(dtype).kind in "iu":
        values = _record.apply("floor", (values,))
    return values if dtype is None else values.astype(dtype, copy=False)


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
    return _record.apply("eye", (), {**sizes, "dtype": dtype_name(dtype)}, device)


def tril(x: Operand, /, k: int = 0) -> LazyBuffer:
    """x, with zeros above the k-th diagonal."""
    return _record.apply("tril", (x,), {"k": integer(k)})


def triu(x: Operand, /, k: int = 0) -> LazyBuffer:
    """x, with zeros below the k-th diagonal."""
    return _record.apply("triu", (x,), {"k": integer(k)})
