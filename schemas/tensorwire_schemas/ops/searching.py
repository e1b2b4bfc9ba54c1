"""Ops that look elements up in a sorted vector. The search has no branches, so it fuses like arithmetic."""

from typing import Literal

from ..buffer import Spec
from ..dtypes import BOOL, COMPLEX, COMPLEX128, FLOAT64, INT64, INTEGERS, UINT64, promote
from ..errors import ShapeError
from ..trace import Value
from .creation import full
from .elementwise import astype, equal, isnan, maximum, minimum, where
from .indexing import take, taken
from .library import library
from .movement import expand_dims, reshape
from .reductions import any
from .sorting import sort, sort_key
from .table import op

_FEW = 4
"""Among more integers than this, a table of marks is quicker than a search."""


def _rank(table: Value, keys: Value, right: bool) -> Value:
    """How many of the table's sorted keys are less than each key, or with `right`, no greater."""
    found, left = full(keys.trace.lift(0), shape=keys.shape, dtype=INT64), table.size
    while left:
        step = max(left // 2, 1)
        probe = taken(table, found + (step - 1), 0)
        found, left = where(probe <= keys if right else probe < keys, found + step, found), left - step
    return found


@op
def searchsorted(
    x1: Value, x2: Value, sorter: Value | None = None, *, side: Literal["left", "right"] = "left"
) -> Value:
    """Where each element of x2 belongs in the sorted vector x1: before its equals, or on the right, after them."""
    if x1.ndim != 1 or (sorter is not None and sorter.shape != x1.shape):
        raise ShapeError(f"needs a vector, and any sorter in the same shape, not shape {x1.shape}")
    dtype = promote(x1.dtype, x2.dtype)
    table = x1 if sorter is None else take(x1, sorter)
    return _rank(sort_key(astype(table, dtype=dtype)), sort_key(astype(x2, dtype=dtype)), side == "right")


@op
def isin(x1: Value, x2: Value, *, invert: bool = False) -> Value:
    """Whether each element of x1 equals some element of x2."""
    x1, x2 = astype(x1, dtype=x1.dtype), reshape(astype(x2, dtype=x2.dtype), shape=(x2.size,))
    dtype = promote(x1.dtype, x2.dtype)
    if not x2.size:
        return full(x1.trace.lift(invert), shape=x1.shape, dtype=BOOL)
    if dtype in COMPLEX:
        found = any(equal(expand_dims(x1, axis=-1), x2), axis=-1)
    elif dtype in INTEGERS and x2.size > _FEW:
        both, operands = x1.size + x2.size, [reshape(x1, shape=(x1.size,)), astype(x2, dtype=dtype)]
        (found,) = library("isin", operands, [Spec(BOOL, (x1.size,))], work=64 * both, scratch=32 * both)
        found = reshape(found, shape=x1.shape)
    else:
        if x1.dtype in INTEGERS and x2.dtype in INTEGERS and dtype not in INTEGERS:
            dtype = UINT64  # which keeps every bit; the last comparison minds the signs
        table = sort(astype(x2, dtype=dtype))
        others = sort_key(table.sliced(0, slice(-1)))
        nearest = taken(table, _rank(others, sort_key(astype(x1, dtype=dtype)), False), 0)
        found = equal(astype(nearest, dtype=x2.dtype) if dtype == UINT64 else nearest, x1)
    return ~found if invert else found


@op
def interp(x: Value, xp: Value, fp: Value, left: Value | None = None, right: Value | None = None) -> Value:
    """The line through the points (xp, fp) at each x, for increasing xp. Beyond them it is `left` or `right`."""
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"needs one or more points as two vectors of one length, not shapes {xp.shape} and {fp.shape}")
    if [end for end in (left, right) if end is not None and end.ndim]:
        raise ShapeError("left and right must be numbers")
    dtype, last = COMPLEX128 if fp.dtype in COMPLEX else FLOAT64, x.trace.lift(xp.size - 1)
    x, xp, fp = astype(x, dtype=FLOAT64), astype(xp, dtype=FLOAT64), astype(fp, dtype=dtype)
    after = _rank(xp, x, True)
    ends = maximum(after - 1, x.trace.lift(0)), minimum(after, last)
    (x0, x1), (f0, f1) = ([taken(points, end, 0) for end in ends] for points in (xp, fp))
    slope = (f1 - f0) / (x1 - x0)
    forward, backward = slope * (x - x0) + f0, slope * (x - x1) + f1
    # With an infinite end, one of the two ways may give NaN needlessly.
    line = where(isnan(forward), where(isnan(backward) & equal(f0, f1), f0, backward), forward)
    below, above = (end if given is None else astype(given, dtype=dtype) for given, end in ((left, f0), (right, f1)))
    line = where(equal(x, x0) & isnan(forward), f0, line)
    return where(isnan(x), x, where(x < x0, below, where(x > x1, above, line)))
