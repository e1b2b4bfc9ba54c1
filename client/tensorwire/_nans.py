"""Reductions that leave NaN out. Where nothing is left, a sum is 0, a product is 1, and the others are NaN."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import COMPLEX, FLOATS, INEXACT

from . import _record, _reductions
from ._arguments import Axes, optional_axes
from ._elementwise import isnan, sqrt, square, where
from ._operands import inexact, remote, required, scalar, widened
from ._scans import cumprod, cumsum
from ._statistics import quantiles

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


def _filled(x: Operand, number: float) -> LazyBuffer:
    x = remote(x)
    return where(isnan(x), number, x) if x.dtype in INEXACT else x


def nansum(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The sum, with NaN as 0."""
    return _reductions.sum(_filled(x, 0), axis, dtype, keepdims=keepdims)


def nanprod(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The product, with NaN as 1."""
    return _reductions.prod(_filled(x, 1), axis, dtype, keepdims=keepdims)


def nancumsum(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> LazyBuffer:
    """`cumsum`, with NaN as 0."""
    return cumsum(_filled(x, 0), axis, dtype)


def nancumprod(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> LazyBuffer:
    """`cumprod`, with NaN as 1."""
    return cumprod(_filled(x, 1), axis, dtype)


def _averaged(x: Operand, dtype: DTypeLike | None) -> LazyBuffer:
    return inexact(remote(_reductions.averaged(x, dtype)))


def mean_without(
    x: LazyBuffer, missing: LazyBuffer, axis: Axes | None, keepdims: bool, correction: float = 0
) -> LazyBuffer:
    """The mean of the elements that are not missing."""
    total, count = where(missing, 0, x).sum(axis, keepdims=keepdims), (~missing).sum(axis, keepdims=keepdims)
    return scalar(where(count > correction, total / (count - correction), math.nan)).astype(x.dtype, copy=False)


def nanmean(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The mean of the elements that are not NaN."""
    x = _averaged(x, dtype)
    return mean_without(widened(x), isnan(x), axis, keepdims).astype(x.dtype, copy=False)


def spread_without(
    x: LazyBuffer, missing: LazyBuffer, axis: Axes | None, correction: float, keepdims: bool, root: bool
) -> LazyBuffer:
    """The variance of the elements that are not missing, or its root."""
    deviation = widened(x) - mean_without(widened(x), missing, axis, True)
    squares = square(abs(deviation) if x.dtype in COMPLEX else deviation)
    variance = mean_without(squares, missing, axis, keepdims, correction)
    result = sqrt(variance) if root else variance
    return result if x.dtype in COMPLEX else result.astype(x.dtype, copy=False)


def nanvar(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *,
    correction: float = 0, ddof: float = 0, keepdims: bool = False,
) -> LazyBuffer:  # fmt: skip
    """The variance of the elements that are not NaN. Its divisor is their count less `correction`, or `ddof`."""
    x = _averaged(x, dtype)
    return spread_without(x, isnan(x), axis, correction or ddof, keepdims, root=False)


def nanstd(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *,
    correction: float = 0, ddof: float = 0, keepdims: bool = False,
) -> LazyBuffer:  # fmt: skip
    """The square root of `nanvar`."""
    x = _averaged(x, dtype)
    return spread_without(x, isnan(x), axis, correction or ddof, keepdims, root=True)


def _extreme(x: Operand, worst: float, axis: Axes | None, keepdims: bool) -> LazyBuffer:
    x, pick = remote(x), _reductions.max if worst < 0 else _reductions.min
    best = pick(_filled(widened(x), worst), axis, keepdims=keepdims)
    if x.dtype not in FLOATS:
        return best
    return scalar(where(isnan(x).all(axis, keepdims=keepdims), math.nan, best)).astype(x.dtype, copy=False)


def nanmax(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The largest element that is not NaN."""
    return _extreme(x, -math.inf, axis, keepdims)


def nanmin(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The smallest element that is not NaN."""
    return _extreme(x, math.inf, axis, keepdims)


def _place(x: LazyBuffer, best: LazyBuffer, axis: int | None, keepdims: bool) -> LazyBuffer:
    return required((x == best).argmax(axis, keepdims=keepdims), ~isnan(best), "a slice has nothing but NaN")


def nanargmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The index of the first largest element that is not NaN. A slice with none is an error."""
    x = remote(x)
    return _place(x, nanmax(x, axis, keepdims=True), axis, keepdims)


def nanargmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The index of the first smallest element that is not NaN. A slice with none is an error."""
    x = remote(x)
    return _place(x, nanmin(x, axis, keepdims=True), axis, keepdims)


def nanmedian(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The median of the elements that are not NaN."""
    return _record.apply("median", (x,), {"axis": optional_axes(axis), "keepdims": bool(keepdims), "skip_nan": True})


def nanquantile(
    x: Operand, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> LazyBuffer:
    """`quantile`, of the elements that are not NaN."""
    return quantiles(x, q, 1, axis, method, keepdims, True)


def nanpercentile(
    x: Operand, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> LazyBuffer:
    """`percentile`, of the elements that are not NaN."""
    return quantiles(x, q, 100, axis, method, keepdims, True)
