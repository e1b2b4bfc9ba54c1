"""Sorting, and looking things up in sorted arrays. NaN counts as the largest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorwire_schemas.errors import ArgumentError, ShapeError, quoted

from . import _elementwise, _manipulation, _record
from ._arguments import integer, plain
from ._operands import remote, required, scalar, where_it_is

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

_KINDS = None, "quicksort", "mergesort", "heapsort", "stable"


def _ordered(op: str, x: LazyBuffer, axis: int | None, kind: str | None, descending: bool) -> LazyBuffer:
    if kind not in _KINDS:
        raise ArgumentError(f"{quoted(kind)} is not a kind of sort; use one of {', '.join(map(str, _KINDS))}")
    params = {"axis": -1 if axis is None else integer(axis), "descending": bool(descending)}
    return _record.apply(op, (x.reshape(-1) if axis is None else x,), params)


def sort(
    x: Operand, /, axis: int | None = -1, kind: str | None = None, *,
    descending: bool = False, stable: bool | None = True,
) -> LazyBuffer:  # fmt: skip
    """The elements in order along an axis, or with None, flattened. Every `kind` gives the same result."""
    return _ordered("sort", remote(x), axis, kind, descending)


def argsort(
    x: Operand, /, axis: int | None = -1, kind: str | None = None, *,
    descending: bool = False, stable: bool | None = True,
) -> LazyBuffer:  # fmt: skip
    """The indices that sort x along an axis. Equal elements keep their order, whatever `kind` and `stable` say."""
    x = remote(x)
    return _ordered("argsort", x if x.ndim else x[None], axis, kind, descending)


def lexsort(keys: Sequence[Operand] | LazyBuffer, /) -> LazyBuffer:
    """The indices that sort by the last of some vectors, then by the one before, and so on."""
    if not isinstance(keys, list | tuple):
        return _record.apply("lexsort", (keys,))
    if not keys:
        raise ArgumentError("lexsort needs at least one key")
    # Each key keeps its dtype: stacking could round integers.
    first, *others = vectors = [remote(key, *keys) for key in keys]
    if first.ndim != 1 or any(key.shape != first.shape for key in others):
        raise ShapeError(f"the keys must be vectors of one length, not shapes {[key.shape for key in vectors]}")
    order = argsort(first)
    for key in others:
        order = order[argsort(key[order])]
    return order


def searchsorted(x1: Operand, x2: Operand, /, side: str = "left", sorter: Operand | None = None) -> LazyBuffer:
    """Where each element of x2 belongs in the sorted vector x1: before its equals, or on the "right", after them."""
    return _record.apply("searchsorted", (x1, x2) if sorter is None else (x1, x2, sorter), {"side": plain(side)})


def isin(
    x1: Operand, x2: Operand, /, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None
) -> LazyBuffer:
    """Whether each element of x1 equals some element of x2. `assume_unique` and `kind` change nothing."""
    return _record.apply("isin", (x1, x2), {"invert": bool(invert)})


def digitize(x: Operand, bins: Operand, /, right: bool = False) -> LazyBuffer:
    """The bin of each element, among increasing or decreasing edges. With `right`, a bin includes its right edge."""
    edges = where_it_is(bins, x)
    if edges.ndim != 1:
        raise ShapeError(f"the bins must be a vector, not shape {edges.shape}")
    rising, falling = ~(edges[1:] < edges[:-1]).any(), ~(edges[1:] > edges[:-1]).any()
    table = required(remote(edges, x), rising | falling, "the bins must be increasing or decreasing")
    found = searchsorted(_elementwise.where(rising, table, table[::-1]), x, "left" if right else "right")
    return scalar(_elementwise.where(rising, found, len(table) - found))


def interp(
    x: Operand, xp: Operand, fp: Operand,
    left: Operand | None = None, right: Operand | None = None, period: float | None = None,
) -> LazyBuffer:  # fmt: skip
    """The line through the points (xp, fp) at each x, for increasing xp.

    Beyond them it is `left` or `right`, by default the nearest point's value. With a `period`, x and xp are angles.
    """
    values = remote(fp, x, xp)
    if period is not None:
        if period == 0:
            raise ArgumentError("the period must not be zero")
        period = abs(period)
        x, points = (remote(each, values).astype("float64") % period for each in (x, xp))
        if points.ndim == 1 and points.shape == values.shape:
            order = argsort(points)
            points, values = points[order], values[order]
            points = _manipulation.concat([points[-1:] - period, points, points[:1] + period])
            values = _manipulation.concat([values[-1:], values, values[:1]])
        return _record.apply("interp", (x, points, values))
    if left is None and right is not None:
        left = values.reshape(-1)[:1].sum()
    return _record.apply("interp", (x, xp, values, *[end for end in (left, right) if end is not None]))
