"""The special functions that are made of logarithms."""

import math

import numpy as np

from ...dtypes import DType
from ...trace import Value
from ..bundles import bundle
from ..elementwise import (
    abs,
    astype,
    equal,
    exp,
    isfinite,
    isnan,
    log,
    log1p,
    noncomplex,
    sign,
    where,
    widened,
)
from ..movement import Axes, reshape
from ..reductions import max, sum
from ..table import op
from .precision import at_most, result_dtype


def _floats(*operands: Value) -> tuple[list[Value], DType]:
    dtype = result_dtype(*operands)
    return [widened(astype(x, dtype=dtype)) for x in operands], dtype


@op
def log_expit(x: Value) -> Value:
    """log(1 / (1 + exp(-x))), accurate in both tails."""
    (x,), dtype = _floats(noncomplex(x))
    return astype(at_most(x, 0) - log1p(exp(-abs(x))), dtype=dtype)


@op
def logit(x: Value) -> Value:
    """log(x / (1 - x))."""
    (x,), dtype = _floats(noncomplex(x))
    low = x < 0.25
    odds = where(low, x, 2 * x - 1) / (1 - x)
    return astype(where(low, log(odds), log1p(odds)), dtype=dtype)


def _unless_zero(x: Value, y: Value, logarithm: Value, dtype: DType) -> Value:
    return astype(where(equal(x, 0) & ~isnan(y), 0, x * logarithm), dtype=dtype)


@op
def xlogy(x: Value, y: Value) -> Value:
    """x * log(y), and 0 where x is 0."""
    (x, y), dtype = _floats(x, y)
    return _unless_zero(x, y, log(y), dtype)


@op
def xlog1py(x: Value, y: Value) -> Value:
    """x * log1p(y), and 0 where x is 0."""
    (x, y), dtype = _floats(x, y)
    return _unless_zero(x, y, log1p(y), dtype)


@op
def entr(x: Value) -> Value:
    """-x * log(x); 0 at 0, and -inf below."""
    (x,), dtype = _floats(noncomplex(x))
    return astype(where(x < 0, -math.inf, xlogy(-x, x)), dtype=dtype)


@op
def rel_entr(x: Value, y: Value) -> Value:
    """x * log(x / y) if both are positive; 0 if x is 0 and y is not negative; and otherwise inf."""
    (x, y), dtype = _floats(noncomplex(x), noncomplex(y))
    ratio = x / y
    representable = (ratio > float(np.finfo(x.dtype).tiny)) & (ratio < math.inf)
    far = log(where(representable, ratio, x)) - log(where(representable, 1, y))
    inside = x * where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), far)
    outside = ((x <= 0) | (y <= 0)) & ~(isnan(x) | isnan(y))
    return astype(where(equal(x, 0) & (y >= 0), 0, where(outside, math.inf, inside)), dtype=dtype)


@op
def logsumexp(x: Value, *, axis: Axes | None = None, keepdims: bool = False) -> Value:
    """log(sum(exp(x))) over the given axes, or all, without overflow on the way."""
    (x,), dtype = _floats(noncomplex(x))
    if not x.size:
        return astype(log(sum(x, axis=axis, keepdims=keepdims)), dtype=dtype)
    top = max(x, axis=axis, keepdims=True)
    is_top = equal(x, top)
    # The largest terms are counted apart, so that their ones do not round the small ones away.
    count = sum(astype(is_top, dtype=x.dtype), axis=axis, keepdims=keepdims)
    rest = sum(where(is_top, 0, exp(x - where(isfinite(top), top, 0))), axis=axis, keepdims=keepdims)
    return astype(reshape(top, shape=rest.shape) + log1p(rest + (count - 1)), dtype=dtype)


@op
def signed_logsumexp(x: Value, weights: Value, *, axis: Axes | None = None, keepdims: bool = False) -> Value:
    """A bundle of log(abs(sum(weights * exp(x)))) over the given axes, or all, and the sign of that sum."""
    (x, weights), dtype = _floats(noncomplex(x), noncomplex(weights))
    absent = equal(weights, 0)
    top = (max if x.size else sum)(where(absent, -math.inf, x), axis=axis, keepdims=True)
    shift = where(isfinite(top), top, 0)
    exponents = where(absent & ~(x - shift < 80), 80, x - shift)  # finite, so a zero weight has its gradient
    # The weights of the largest terms are added apart, so that they do not round the small ones away.
    ones = astype(equal(exponents, 0) & isfinite(weights), dtype=x.dtype)
    first = sum(where(equal(ones, 0), 0, weights), axis=axis, keepdims=keepdims)
    rest = sum(weights * (exp(exponents) - ones), axis=axis, keepdims=keepdims)
    size, side = abs(first + rest), sign(first + rest)
    near = (size > 0.5) & (size < 2)
    logarithm = where(near, log1p(where(near, side * rest + (side * first - 1), 0)), log(size))
    results = logarithm + reshape(shift, shape=size.shape), side
    return bundle(*[astype(result, dtype=dtype) for result in results], names=("value", "sign"))
