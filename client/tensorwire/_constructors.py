"""The constructors that are methods of `Device`. Their dtype defaults to the data's, or to float64."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorwire_schemas.dtypes import FLOAT64, NAMES, as_dtype
from tensorwire_schemas.enums import MemoryOrder
from tensorwire_schemas.errors import ShapeError
from tensorwire_schemas.layout import checked_size

from . import _record
from ._arguments import Axes, exact, host_array, integer, integers, member

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device


def preferred_order(device: Device, /) -> MemoryOrder:
    """The order of every result: row-major."""
    return MemoryOrder.RowMajor


def make_tensor(
    device: Device,
    /,
    data: ArrayLike,
    shape: Axes,
    order: MemoryOrder | str | None = None,
    dtype: DTypeLike | None = None,
) -> LazyBuffer:
    """An array from flat data that lies in the given order, by default the preferred one. It is not reordered."""
    dims, target = integers(shape), None if dtype is None else as_dtype(dtype)
    flat = host_array(data, target)
    if flat.ndim > 1 or flat.size != checked_size(dims, 1):
        raise ShapeError(
            f"shape {dims} needs {math.prod(dims)} elements in a flat list, not data of shape {flat.shape}"
        )
    if member(MemoryOrder, order or MemoryOrder.RowMajor) == MemoryOrder.RowMajor:
        return _record.upload(flat.reshape(dims), target, device)
    return _record.upload(flat.reshape(dims[::-1]), target, device).T


def filled(device: Device, /, shape: Axes, value: complex | np.generic, dtype: DTypeLike | None = None) -> LazyBuffer:
    """An array with the same value everywhere. The value must fit the dtype."""
    target = None if dtype is None else as_dtype(dtype)
    params = {"shape": integers(shape), "dtype": None if target is None else NAMES[target]}
    return _record.apply("full", (value if target is None else exact(value, target),), params, device)


def zeros(device: Device, /, shape: Axes, dtype: DTypeLike | None = None) -> LazyBuffer:
    """An array of zeros."""
    return filled(device, shape, 0.0, dtype)


def ones(device: Device, /, shape: Axes, dtype: DTypeLike | None = None) -> LazyBuffer:
    """An array of ones."""
    return filled(device, shape, 1.0, dtype)


def eye(device: Device, /, n: int, dtype: DTypeLike | None = None) -> LazyBuffer:
    """The n x n identity."""
    return _record.apply(
        "eye", (), {"n_rows": integer(n), "dtype": NAMES[as_dtype(FLOAT64 if dtype is None else dtype)]}, device
    )
