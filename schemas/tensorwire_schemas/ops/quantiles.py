"""Quantiles, from a sort. A NaN makes the result NaN, unless `skip_nan` leaves it out."""

import math
from collections.abc import Callable
from typing import Literal

from ..dtypes import FLOAT64, FLOATS, INT64, promote
from ..layout import normalize_axes
from ..trace import Value
from .checks import require
from .creation import filled
from .elementwise import astype, ceil, equal, floor, isnan, maximum, minimum, noncomplex, round, where, widened
from .indexing import gathered
from .movement import Axes, broadcast_to, expand_dims, permute_dims, reshape
from .reductions import inexact, sum
from .sorting import sort
from .table import op

Method = Literal["linear", "lower", "higher", "nearest", "midpoint"]
_PICKS: dict[str, Callable[[Value], Value]] = {"lower": floor, "higher": ceil, "nearest": round}


class _Ranks:
    """The elements of each reduced slice, in order."""

    def __init__(self, x: Value, axis: Axes | None, keepdims: bool, skip_nan: bool) -> None:
        noncomplex(x)
        axes = sorted(normalize_axes(axis, x.ndim))
        others = [i for i in range(x.ndim) if i not in axes]
        self.shape = tuple([1 if i in axes else dim for i, dim in enumerate(x.shape) if keepdims or i in others])
        count, length = (math.prod([x.shape[i] for i in some]) for some in (others, axes))
        rows = reshape(permute_dims(x, axes=(*others, *axes)), shape=(count, length))
        self._rows = sort(rows) if length else filled(inexact(x), math.nan, (count, 1))
        self.last = x.trace.lift(max(length - 1, 0))
        """The highest rank that counts, for each slice."""
        self._spoiled = None
        if x.dtype in FLOATS and skip_nan:
            self.last = maximum(sum(~isnan(self._rows), axis=1) - 1, x.trace.lift(0))
        elif x.dtype in FLOATS:
            self._spoiled = isnan(self._rows.sliced(1, slice(-1, None)))

    def at(self, ranks: Value) -> Value:
        """For a matrix of whole ranks with a column for each slice, or one for all: a matrix of the elements."""
        ranks = minimum(maximum(astype(ranks, dtype=INT64), ranks.trace.lift(0)), self.last)
        columns = permute_dims(self._rows, axes=(1, 0))
        shape = ranks.shape[0], columns.shape[1]
        found = gathered(columns, broadcast_to(ranks, shape=shape), 0) if 0 not in shape else filled(columns, 0, shape)
        return found if self._spoiled is None else where(permute_dims(self._spoiled, axes=(1, 0)), math.nan, found)


@op
def quantile(
    x: Value, q: Value, *,
    axis: Axes | None = None, method: Method = "linear", keepdims: bool = False, skip_nan: bool = False,
) -> Value:  # fmt: skip
    """The values below which the fractions q of the elements lie. The axes of q come first."""
    ranks = _Ranks(x, axis, keepdims, skip_nan)
    fractions = reshape(astype(q, dtype=FLOAT64), shape=(q.size, 1))
    places = require(fractions, (fractions >= 0) & (fractions <= 1), message="q is out of range") * ranks.last
    if method in _PICKS:
        return reshape(ranks.at(_PICKS[method](places)), shape=q.shape + ranks.shape)
    dtype = promote(inexact(x).dtype, q.operand)
    low, high = (widened(astype(ranks.at(pick(places)), dtype=dtype)) for pick in (floor, ceil))
    share = astype(places - floor(places) if method == "linear" else x.trace.lift(0.5), dtype=low.dtype)
    # From the nearer end, so that the result never passes the other.
    between = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return reshape(astype(where(equal(low, high), low, between), dtype=dtype), shape=q.shape + ranks.shape)


@op
def median(x: Value, *, axis: Axes | None = None, keepdims: bool = False, skip_nan: bool = False) -> Value:
    """The middle element, or the mean of the two."""
    ranks = _Ranks(x, axis, keepdims, skip_nan)
    middle = expand_dims(reshape(ranks.last / 2, shape=(-1,)), axis=0)
    low, high = (widened(inexact(ranks.at(pick(middle)))) for pick in (floor, ceil))
    return reshape(astype(where(equal(low, high), low, (low + high) / 2), dtype=inexact(x).dtype), shape=ranks.shape)
