"""Distinct elements, in order. Each function reads one count."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorwire_schemas.dtypes import BOOL, INT64, INTEGERS

from . import _creation, _elementwise, _manipulation, _record
from ._counting import flatnonzero
from ._operands import remote
from ._scans import cumulative_sum, diff
from ._sorting import argsort, lexsort, searchsorted, sort

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

_FEW = 1 << 12
"""Up to this many distinct values, looking each element up is quicker than ordering the elements."""


class UniqueCountsResult(NamedTuple):
    values: LazyBuffer
    counts: LazyBuffer


class UniqueInverseResult(NamedTuple):
    values: LazyBuffer
    inverse_indices: LazyBuffer


class UniqueAllResult(NamedTuple):
    values: LazyBuffer
    indices: LazyBuffer
    inverse_indices: LazyBuffer
    counts: LazyBuffer


def _starts(ordered: LazyBuffer, equal_nan: bool) -> LazyBuffer:
    """Which of the sorted elements, or rows, differ from the one before."""
    later, earlier = ordered[1:], ordered[:-1]
    differs = later != earlier
    if ordered.ndim > 1:
        differs = differs.any(axis=1)
    elif equal_nan:
        differs = differs & ~(_elementwise.isnan(later) & _elementwise.isnan(earlier))
    return _manipulation.concat([_creation.ones(min(len(ordered), 1), BOOL, device=ordered.device), differs])


def _ranks(order: LazyBuffer, starts: LazyBuffer) -> LazyBuffer:
    """For each element, the place of its value among the distinct ones."""
    operands = _creation.zeros(len(order), INT64, device=order.device), order, cumulative_sum(starts) - 1
    return _record.apply("index_set", operands, {"axis": 0, "distinct": True})


def unique(
    x: Operand, /, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: int | None = None, *, equal_nan: bool = True, sorted: bool = True,
) -> Any:  # fmt: skip
    """The distinct elements, or slices along an axis, always sorted.

    The flags make it a tuple, with where each first occurs, the indices that rebuild x from them, and their counts.
    """
    x = remote(x)
    moved = x.reshape(-1) if axis is None else _manipulation.moveaxis(x, axis, 0)
    length, width = len(moved), math.prod(moved.shape[1:])
    items = moved.reshape(length, width) if moved.ndim > 1 else moved
    if return_inverse and not (return_index or return_counts) and axis is None and x.dtype in INTEGERS:
        values = unique(items)
        if len(values) <= _FEW:
            return values, searchsorted(values, x)
        order = argsort(items)
        return values, _ranks(order, _starts(items[order], False)).reshape(x.shape)
    if items.ndim > 1:
        order = lexsort(items.T[::-1]) if width else _creation.arange(length, device=x.device)
    else:
        order = argsort(items) if return_index or return_inverse else None  # type: ignore[assignment]
    ordered = sort(items) if order is None else items[order]
    starts = _starts(ordered, equal_nan)
    places = flatnonzero(starts)
    values = ordered[places].reshape(len(places), *moved.shape[1:])
    results = [values if axis is None else _manipulation.moveaxis(values, 0, axis)]
    if return_index:
        results.append(order[places])
    if return_inverse:
        inverse = _ranks(order, starts)
        results.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        results.append(diff(places, append=length))
    return tuple(results) if len(results) > 1 else results[0]


def unique_values(x: Operand, /) -> LazyBuffer:
    """The distinct elements. Here and in the other `unique_` functions, each NaN is distinct."""
    return unique(x, equal_nan=False)  # type: ignore[no-any-return]


def unique_counts(x: Operand, /) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Operand, /) -> UniqueInverseResult:
    """The distinct elements, and the indices that rebuild x from them."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_all(x: Operand, /) -> UniqueAllResult:
    """The distinct elements, where each first occurs, the indices that rebuild x from them, and their counts."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))
