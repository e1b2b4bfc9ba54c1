"""Quantiles, histograms, weighted means and correlations. None of them reads anything back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import BOOL, COMPLEX, FLOAT64, FLOATS, INT64, UINT8, promote
from tensorwire_schemas.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensorwire_schemas.layout import normalize_axes

from . import _creation, _elementwise, _manipulation, _record
from ._arguments import Axes, integer, integers, numpy_dtype, optional_axes, plain
from ._operands import inexact, remote, required, where_it_is, widened
from ._scans import diff
from ._sorting import searchsorted
from ._tracers import is_traced

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

_LARGE = 256


def quantiles(x: Operand, q: Any, whole: int, axis: Axes | None, method: str, keepdims: bool, skip: bool) -> LazyBuffer:
    """Where q goes from 0 to `whole`. With `skip`, NaN is left out."""
    if not is_traced(q):
        given = where_it_is(q, x)
        if isinstance(given, np.ndarray) and not ((given >= 0) & (given <= whole)).all():
            raise ArgumentError(f"q must be from 0 to {whole}")
        q = q if type(q) in (int, float) else given
    params = {"axis": optional_axes(axis), "method": plain(method), "keepdims": bool(keepdims), "skip_nan": skip}
    return _record.apply("quantile", (x, q if whole == 1 else q / whole), params)


def quantile(
    x: Operand, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> LazyBuffer:
    """The values below which the fractions q of the elements lie. The axes of q come first.

    Between two elements, `method` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    return quantiles(x, q, 1, axis, method, keepdims, False)


def percentile(
    x: Operand, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> LazyBuffer:
    """`quantile`, with q from 0 to 100."""
    return quantiles(x, q, 100, axis, method, keepdims, False)


def median(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The middle element, or the mean of the two."""
    return _record.apply("median", (x,), {"axis": optional_axes(axis), "keepdims": bool(keepdims)})


def ptp(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The largest element minus the smallest."""
    x = remote(x)
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def average(
    x: Operand, /, axis: Axes | None = None, weights: Operand | None = None, returned: bool = False, *,
    keepdims: bool = False,
) -> Any:  # fmt: skip
    """The mean, with weights in the shape of x or of its given axes. With `returned`, also the sum of the weights."""
    x = remote(x, weights)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, _creation.full_like(mean, x.size / max(mean.size, 1))) if returned else mean
    weights = remote(weights, x)
    if weights.shape != x.shape:
        axes = () if axis is None else normalize_axes(integers(axis), x.ndim)
        if axis is None or weights.shape != tuple([x.shape[i] for i in axes]):
            raise ShapeError(f"weights of shape {weights.shape} fit neither shape {x.shape} nor its given axes")
        weights = _manipulation.moveaxis(
            weights.reshape(weights.shape + (1,) * (x.ndim - len(axes))), range(len(axes)), axes
        )
    dtype = promote(inexact(x).dtype, weights.dtype)
    weights = widened(weights.astype(dtype, copy=False))
    total = weights.sum(axis, keepdims=keepdims)
    total = required(total, total != 0, "the weights add up to zero")
    mean = ((x * weights).sum(axis, keepdims=keepdims) / total).astype(dtype, copy=False)
    return (mean, _manipulation.broadcast_to(total, mean.shape).astype(dtype)) if returned else mean


def _variables(x: LazyBuffer, rowvar: bool) -> LazyBuffer:
    if x.ndim > 2:
        raise ShapeError(f"needs a vector or a matrix, not shape {x.shape}")
    return x.reshape(1, x.size) if x.ndim < 2 else x if rowvar else x.T


def _weights(given: Operand, name: str, x: LazyBuffer) -> LazyBuffer:
    weights = where_it_is(given, x)
    if weights.shape != x.shape[1:]:
        raise ShapeError(f"{name} of shape {weights.shape} do not fit {x.shape[1]} observations")
    valid = (weights >= 0) & (weights % 1 == 0) if name == "fweights" else weights >= 0
    what = "whole numbers, and not negative" if name == "fweights" else "zero or more"
    return required(remote(weights, x), valid, f"{name} must be {what}").astype(FLOAT64)


def _products(x: LazyBuffer, y: LazyBuffer, divisor: Any, depth: int = 3) -> LazyBuffer:
    """x @ y.T / divisor, which is Hermitian. Most of what lies below the diagonal of a large one is copied."""
    if min(x.shape) < _LARGE or depth == 0:
        return x @ y.T / divisor  # type: ignore[no-any-return]
    half = len(x) // 2
    corner = x[:half] @ y[half:].T / divisor
    first, last = (_products(x[part], y[part], divisor, depth - 1) for part in (slice(half), slice(half, None)))
    halves = [first, corner], [corner.T.conj(), last]
    return _manipulation.concat([_manipulation.concat(blocks, 1) for blocks in halves])


def cov(
    m: Operand, /, y: Operand | None = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: Operand | None = None, aweights: Operand | None = None, *, dtype: DTypeLike | None = None,
) -> LazyBuffer:  # fmt: skip
    """The covariances of the variables in m and y: their rows, or without `rowvar`, their columns.

    `fweights` count each observation, and `aweights` say how much it matters. The default dtype is at least float64.
    """
    parts = [_variables(remote(part, m, y), rowvar) for part in (m, y) if part is not None]
    dtype = promote(FLOAT64, *[part.dtype for part in parts]) if dtype is None else numpy_dtype(dtype)
    x = widened(inexact((parts[0] if y is None else _manipulation.concat(parts)).astype(dtype, copy=False)))
    lost = (0 if bias else 1) if ddof is None else integer(ddof)
    freedom: Any = max(x.shape[1] - lost, 0)
    if fweights is None and aweights is None:
        x = weighted = x - x.mean(1, keepdims=True) if rowvar else (x.T - x.T.mean(0)).T
    else:
        counts = 1 if fweights is None else _weights(fweights, "fweights", x)
        importance = 1 if aweights is None else _weights(aweights, "aweights", x)
        weights = remote(counts * importance)
        x = x - average(x, 1, weights, keepdims=True)
        weighted, total = x * weights, weights.sum()
        freedom = _elementwise.maximum(total - lost * (weights * importance).sum() / total, 0)
    return _products(x, weighted.conj(), freedom).astype(dtype, copy=False).squeeze()


def corrcoef(
    x: Operand, /, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> LazyBuffer:
    """Pearson's correlations of the variables, which are as for `cov`."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = _elementwise.sqrt(abs(c.reshape(-1)[:: len(c) + 1]))
    c = c / spread[:, None] / spread
    return c if c.dtype in COMPLEX else c.clip(-1, 1)


def _edges(x: LazyBuffer, bins: Any, limits: tuple[float, float] | None) -> LazyBuffer:
    if isinstance(bins, str):
        raise UnsupportedError("bins are not estimated by name; give their number or their edges")
    edges = np.asarray(integer(bins)) if is_traced(bins) else where_it_is(bins, x)
    if edges.ndim > 1 or not edges.size:
        raise ShapeError(f"the bins must be a number or a vector of edges, not shape {edges.shape}")
    if edges.ndim:
        return required(remote(edges, x), edges[:-1] <= edges[1:], "the bins' edges must increase").copy()
    count, dtype = integer(edges), widened(inexact(x[:0])).dtype
    if count < 1:
        raise ArgumentError(f"there must be at least one bin, not {count}")
    if limits is None and x.size:
        low, high = x.min(), x.max()
    elif len(ends := (0, 1) if limits is None else tuple(limits)) == 2:
        low, high = (where_it_is(end, x) for end in ends)  # type: ignore[assignment]
        dtype = promote(dtype, *[getattr(end, "dtype", float) for end in ends])
    else:
        raise ArgumentError("the range must be a pair of numbers")
    valid = (low <= high) & (low > -np.inf) & (high < np.inf)
    steps = required(_creation.arange(count + 1, device=x.device), valid, "the range must be finite and in order")
    low, high = (inexact(remote(end, x)) for end in (low, high))
    low, high = widened(low), widened(high)
    low, high = _elementwise.where(low == high, low - 0.5, low), _elementwise.where(low == high, high + 0.5, high)
    step = (high - low) / count
    result = _elementwise.where(steps == count, high, steps.astype(step.dtype) * step + low).astype(dtype, copy=False)
    return required(result, result[:-1] < result[1:], f"the range is too narrow for {count} bins of {dtype}")


def bin_numbers(x: LazyBuffer, edges: LazyBuffer) -> LazyBuffer:
    """The bin of each element, counted from 1. Bin 0 takes all that is outside."""
    return _elementwise.where(x <= edges[-1], searchsorted(edges[:-1], x, "right"), 0)


def histogram(
    x: Operand, /, bins: Operand = 10, range: tuple[float, float] | None = None, density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[LazyBuffer, LazyBuffer]:  # fmt: skip
    """How many elements lie in each bin, and the bins' edges. Only the last bin includes its right edge.

    `bins` is the edges, or a number of equal bins over `range`, which by default is that of the elements.
    """
    x = remote(x, bins, weights)
    if x.dtype in COMPLEX:
        raise DTypeError(f"a histogram is not defined for {x.dtype}")
    amounts = None if weights is None else remote(weights, x)
    if amounts is not None and amounts.shape != x.shape:
        raise ShapeError(f"weights of shape {amounts.shape} do not fit shape {x.shape}")
    x = (x.astype(UINT8) if x.dtype == BOOL else x).reshape(-1)
    edges = _edges(x, bins, range)
    found = bin_numbers(x, edges)
    if amounts is None or amounts.dtype in FLOATS:
        operands = (found,) if amounts is None else (found, amounts.reshape(-1))
        counts = _record.apply("bincount", operands, {"size": len(edges)})
    else:  # bincount adds in float64, which rounds large integers
        empty = _creation.zeros(len(edges), amounts.dtype, device=x.device)
        counts = _record.apply("index_add", (empty, found, amounts.reshape(-1)), {"axis": 0})
    counts = counts[1:].astype(INT64 if amounts is None else amounts.dtype)
    return counts / diff(edges).astype(FLOAT64) / counts.sum() if density else counts, edges
