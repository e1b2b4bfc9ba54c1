"""Exact ops that LLVM would do one lane at a time, in terms of those that it does on whole vectors."""

import math

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, INT32, SIGNED, UINT64, DType, integer_range

from ....compiler.builder import Term
from .floats import FORMATS, clamp, exact_fma, negative


def small_quotient(x: Term, y: Term) -> Term:
    return (x.call("abs") / y.call("abs") < 2.0 ** FORMATS[x.dtype].fraction) & (y.call("abs") < math.inf)


def fmod(x: Term, y: Term) -> Term:
    """Rounding makes the quotient at most one too large, and a float holds what is left in either case."""
    a, b = x.call("abs"), y.call("abs")
    rest = exact_fma(negative((a / b).call("trunc")), b, a)
    return (rest < 0).choose(rest + b, rest).call("copysign", x)


def _truncate(x: Term, dtype: DType) -> Term:
    """A float as an integer. Where it does not fit, the result must not be used."""
    return x.builder.apply("truncate", x, dtype=INT32 if dtype.itemsize < 4 else dtype).cast(dtype)


def saturate(x: Term, dtype: DType) -> Term:
    low, high = integer_range(dtype)
    x = x.call("equal", x).choose(x, 0)
    if high < 1 << FORMATS[x.dtype].fraction:
        return _truncate(clamp(x, low, high), dtype)
    return (x < float(high + 1)).choose(_truncate((x < low).choose(low, x), dtype), high)


def _long_quotient(a: Term, b: Term) -> Term:
    """Divides uint64s in two steps, with an inverse that is a little small so that neither overshoots."""
    divisor = b.cast(FLOAT64)
    inverse = divisor.like(1 - 2.0**-50) / divisor

    def estimate(rest: Term, shift: int) -> Term:
        whole = (rest.cast(FLOAT64) * (inverse * 2.0**-shift)).call("trunc")
        return ((whole + 2.0**52).bits(UINT64) & (1 << 52) - 1) << shift  # AVX2 has no such conversion

    high = estimate(a, 20)
    rest = a - high * b
    low = estimate(rest, 0)
    return (rest - low * b < b).choose(high + low, high + low + 1)


def divide(a: Term, b: Term) -> Term:
    """For integers. A float with more bits than the dividend cannot round a quotient up to a whole number."""
    if a.dtype.itemsize < 8:
        wide = FLOAT32 if a.dtype.itemsize < 4 else FLOAT64
        return _truncate(a.cast(wide) / b.cast(wide), a.dtype)
    if a.dtype not in SIGNED:
        return _long_quotient(a, b)
    size = _long_quotient(a.call("abs").cast(UINT64), b.call("abs").cast(UINT64)).cast(a.dtype)
    return (a.call("bitwise_xor", b) < 0).choose(negative(size), size)


def remainder(a: Term, b: Term) -> Term:
    return a - divide(a, b) * b
