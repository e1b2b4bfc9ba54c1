"""The gamma function and its relatives: a polynomial near 2, a recurrence, an asymptotic form or a reflection."""

import math

from ... import series
from ...dtypes import DType
from ...trace import Value
from ..elementwise import (
    abs,
    astype,
    cos,
    equal,
    exp,
    floor,
    isinf,
    log,
    log1p,
    maximum,
    minimum,
    pow,
    round,
    sin,
    where,
)
from ..table import op
from .precision import at_most, in_float64, polynomial, result_dtype

_LOG_ROOT_TAU = math.log(math.tau) / 2


def _is_pole(x: Value) -> Value:
    return (x <= 0) & equal(x, floor(x))


def _small(x: Value, dtype: DType) -> tuple[Value, Value, Value]:
    """From -1/2 to Stirling's range, gamma(x) is exp(first) * second; or where the third holds, exp(first) / second."""
    whole = round(x)
    factor = where(whole < 1, x * (x + 1), where(whole < 2, x, 1))
    for k in range(1, int(series.STIRLING_FROM) - 1):
        factor = factor * where(whole > k + 1, x - k, 1)
    return (x - whole) * polynomial(series.LOG_GAMMA, x - whole, dtype), factor, whole < 2


def _correction(x: Value, dtype: DType) -> Value:
    """What Stirling's formula lacks of log(gamma(x))."""
    inverse = 1 / x
    return inverse * polynomial(series.STIRLING, inverse * inverse, dtype)


def _reflection(x: Value) -> Value:
    """1 / (gamma(x) * gamma(-x))."""
    whole = round(x)
    return where(equal(floor(whole * 0.5) * 2, whole), -x, x) * sin(math.pi * (x - whole)) * (1 / math.pi)


def _log_gamma(x: Value, dtype: DType) -> Value:
    reflected = x < -0.5
    size = where(reflected, -x, x)
    exponent, factor, divides = _small(size, dtype)
    large = size >= series.STIRLING_FROM
    logarithm = log(where(large, size, abs(factor)))
    stirling = (size - 0.5) * (logarithm - 1) + (_LOG_ROOT_TAU - 0.5 + _correction(size, dtype))
    result = where(large, stirling, exponent + where(divides, -logarithm, logarithm))
    result = where(reflected, -log(abs(_reflection(x))) - result, result)
    return where(isinf(x), x, where(_is_pole(x), math.inf, result))


@op
def gammaln(x: Value) -> Value:
    """log(abs(gamma(x)))."""
    x, dtype = in_float64(x)
    return astype(_log_gamma(x, dtype), dtype=dtype)


def smooth_gamma(x: Value, dtype: DType) -> Value:
    """For float64, and as precise as that dtype needs."""
    reflected = x < -0.5
    size = at_most(where(reflected, -x, x), 200)
    exponent, factor, divides = _small(size, dtype)
    large = size >= series.STIRLING_FROM
    # It is kept as two factors, since its inverse can be a denormal where it would itself overflow.
    root = where(large, pow(size, 0.5 * size - 0.25), 1)
    rest = where(large, math.sqrt(math.tau) * root * exp(-size), where(divides, 1 / factor, factor))
    rest = rest * exp(where(large, _correction(size, dtype), exponent))
    mirrored = where(_is_pole(x), math.nan, 1 / (_reflection(x) * rest) / root)
    return where(reflected, mirrored, rest * root)


@op
def gamma(x: Value) -> Value:
    """The gamma function, which is (x - 1)! at whole numbers."""
    x, dtype = in_float64(x)
    result = smooth_gamma(x, dtype)
    return astype(where(equal(x, floor(x)), round(result), result), dtype=dtype)


@op
def digamma(x: Value) -> Value:
    """The derivative of gammaln."""
    x, dtype = in_float64(x)
    reflected = x < 0
    size = where(reflected, 1 - x, x)
    fraction, (root, root_rest) = size - floor(size), series.DIGAMMA_ROOT
    result = (fraction - root - root_rest) * polynomial(series.DIGAMMA, fraction - 0.5, dtype)
    inverse = 1 / size
    result = result - where(size < 1, inverse, 0)
    for k in range(1, series.DIGAMMA_TAIL_FROM - 1):
        result = result + where(size >= k + 1, 1 / (size - k), 0)
    tail = log(size) - inverse * (0.5 + inverse * polynomial(series.DIGAMMA_TAIL, inverse * inverse, dtype))
    result = where(size >= series.DIGAMMA_TAIL_FROM, tail, result)
    angle = math.pi * (x - round(x))
    mirrored = result - math.pi * cos(angle) / sin(angle)
    return astype(where(reflected, where(_is_pole(x), math.nan, mirrored), result), dtype=dtype)


@op
def betaln(a: Value, b: Value) -> Value:
    """log(abs(gamma(a) * gamma(b) / gamma(a + b))), without the cancellation of that formula at large arguments."""
    dtype = result_dtype(a, b)
    (a, _), (b, _) = in_float64(a), in_float64(b)
    low, high = minimum(a, b), maximum(a, b)
    # Two poles cancel if a whole number is added to one, and the sum is not positive.
    cancel = _is_pole(low) & ~isinf(low) & (high > 0) & _is_pole(low + high) & equal(high, floor(high))
    low = where(cancel, 1 - low - high, low)
    low, high = minimum(low, high), maximum(low, high)
    total, first = low + high, _log_gamma(low, dtype)
    plain = first + (_log_gamma(high, dtype) - _log_gamma(total, dtype))
    shared = _correction(high, dtype) - _correction(total, dtype) - (high - 0.5) * log1p(low / high)
    both_large = (low - 0.5) * log(low / total) - 0.5 * log(total) + (_LOG_ROOT_TAU + _correction(low, dtype))
    asymptotic = shared + where(low >= series.STIRLING_FROM, both_large, first + low * (1 - log(total)))
    result = where(minimum(high, total) >= series.STIRLING_FROM, asymptotic, plain)
    result = where(isinf(high) & ~isinf(low), where(low > 0, -math.inf, math.inf), result)
    return astype(where(_is_pole(low) | _is_pole(high), math.inf, result), dtype=dtype)
