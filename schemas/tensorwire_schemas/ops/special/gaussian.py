"""The error function's relatives and the normal distribution, accurate far into the tails."""

import math

from ... import series
from ...dtypes import FLOAT32, FLOAT64, DType
from ...trace import Value
from ..elementwise import abs, astype, copysign, equal, erf, exp, log, log1p, minimum, sqrt, where
from ..table import op
from .precision import at_most, in_float64, polynomial

_ROOT_HALF = math.sqrt(0.5)


def _scaled_tail(size: Value, dtype: DType) -> Value:
    """erfcx, from 0 up."""
    return polynomial(series.ERFCX, 1 - 8 / (size + 4), dtype) / (size + 0.5)


def _exp_square(size: Value, factor: float, dtype: DType) -> Value:
    """exp(factor * size**2). Rounding the square would cost up to 700 ulp, so its exact part goes alone."""
    if dtype != FLOAT64:
        return exp(factor * size * size)
    size = at_most(size, 40)
    head = astype(astype(size, dtype=FLOAT32), dtype=FLOAT64)
    return exp(factor * head * head) * exp(factor * (size - head) * (size + head))


@op
def erfc(x: Value) -> Value:
    """1 - erf(x)."""
    x, dtype = in_float64(x)
    tail = _scaled_tail(abs(x), dtype) * _exp_square(abs(x), -1, dtype)
    return astype(where(x < 0, 2 - tail, tail), dtype=dtype)


@op
def erfcx(x: Value) -> Value:
    """exp(x**2) * erfc(x)."""
    x, dtype = in_float64(x)
    tail = _scaled_tail(abs(x), dtype)
    return astype(where(x < 0, 2 * _exp_square(abs(x), 1, dtype) - tail, tail), dtype=dtype)


def _normal_tail(x: Value, dtype: DType) -> tuple[Value, Value]:
    """The probability of exceeding |x|: without its factor exp(-x**2 / 2), and with it."""
    scaled = 0.5 * _scaled_tail(abs(x) * _ROOT_HALF, dtype)
    return scaled, scaled * _exp_square(abs(x), -0.5, dtype)


@op
def ndtr(x: Value) -> Value:
    """The standard normal distribution function."""
    x, dtype = in_float64(x)
    _, tail = _normal_tail(x, dtype)
    return astype(where(x < 0, tail, 1 - tail), dtype=dtype)


@op
def log_ndtr(x: Value) -> Value:
    """log(ndtr(x))."""
    x, dtype = in_float64(x)
    scaled, tail = _normal_tail(x, dtype)
    return astype(where(x < 0, log(scaled) - 0.5 * x * x, log1p(-tail)), dtype=dtype)


def _inverse(y: Value, rest: Value, dtype: DType) -> Value:
    """erfinv(y), given also 1 - |y|. Each need be precise only where it is the smaller."""
    w = 5 - log(rest * (2 - rest))
    x = abs(y) * sqrt(w) * polynomial(series.ERFINV, log(w) - 4, dtype)
    if dtype == FLOAT64:  # one step of third order
        central = rest > 0.5
        scale = exp(x * x + where(central, 0, log(rest)))
        step = where(central, (abs(y) - erf(x)) * scale, _scaled_tail(x, dtype) - scale) * (math.sqrt(math.pi) / 2)
        x = x + step * (1 + step * (x + step * (1 + 4 * x * x) * (1 / 3)))
    return copysign(where(equal(rest, 0), math.inf, x), y)


@op
def erfinv(x: Value) -> Value:
    """The inverse of erf."""
    x, dtype = in_float64(x)
    return astype(_inverse(x, 1 - abs(x), dtype), dtype=dtype)


@op
def erfcinv(x: Value) -> Value:
    """The inverse of erfc."""
    x, dtype = in_float64(x)
    return astype(_inverse(1 - x, minimum(x, 2 - x), dtype), dtype=dtype)


@op
def ndtri(x: Value) -> Value:
    """The inverse of ndtr."""
    x, dtype = in_float64(x)
    return astype(_inverse(2 * x - 1, 2 * minimum(x, 1 - x), dtype) * math.sqrt(2), dtype=dtype)
