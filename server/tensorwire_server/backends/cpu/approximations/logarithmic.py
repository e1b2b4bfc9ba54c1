"""Logarithms, and the inverse hyperbolic functions."""

import math
from decimal import Decimal

from tensorwire_schemas.dtypes import INT32

from ....compiler.builder import Term
from .floats import FORMATS, at_most, fma, log_of_two, negative, power_of_two
from .polynomials import fitted

REACH = 0.02944
"""A little over the largest s*s, where s = f / (2 + f) and so log(1 + f) = 2 atanh(s)."""


def atanh_over_s(z: Decimal) -> Decimal:
    s = z.sqrt()
    return ((1 + s) / (1 - s)).ln() / (2 * s)


@fitted(0, REACH, single=3, double=7)
def _log_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """2 atanh(s) = 2s + s*z * P(z), with z = s*s"""
    return 2 * (atanh_over_s(z) - 1) / z, z


def _split_normal(x: Term) -> tuple[Term, Term]:
    form = FORMATS[x.dtype]
    root = x.like(math.sqrt(0.5)).bits(form.integer)
    bits = x.bits(form.integer) - root
    n = (bits >> form.fraction).cast(INT32).cast(x.dtype)
    return n, ((bits & (1 << form.fraction) - 1) + root).bits(x.dtype) - 1


def split(x: Term) -> tuple[Term, Term]:
    """n and f with x = 2**n * (1 + f), and 1 + f between sqrt(1/2) and sqrt(2)."""
    form = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    n, f = _split_normal(subnormal.choose(x * 2.0**form.fraction, x))
    return subnormal.choose(n - form.fraction, n), f


def _join(n: Term, f: Term, base: int | None = None) -> Term:
    high, low = log_of_two(f.dtype, base)
    s = f / (f + 2)
    part = fma(s, fma(s * s, _log_tail(s * s), negative(f)), f)  # 2s is f - s*f, and f is exact where s is not
    if base == 2:
        return fma(part, math.log2(math.e), n)
    return fma(n, high, fma(part, math.log10(math.e), n * low) if base == 10 else fma(n, low, part))


def with_special_cases(x: Term, logarithm: Term) -> Term:
    """Replaces the logarithm of x where x is not positive and finite."""
    special = (x < 0).choose(math.nan, x.call("equal", 0).choose(-math.inf, x))
    return ((x > 0) & (x < math.inf)).choose(logarithm, special)


def log(x: Term, base: int | None = None) -> Term:
    return with_special_cases(x, _join(*split(x), base))


def _log1p(x: Term, doubled: Term | None = None) -> Term:
    """log(1 + x), or where `doubled`, log(2 + 2x). A zero loses its sign."""
    rounded = x + 1
    n, f = _split_normal(rounded)
    f = fma(x - (rounded - 1), power_of_two(0 - at_most(n, FORMATS[x.dtype].bias - 1)), f)
    return with_special_cases(rounded, _join(n if doubled is None else doubled.choose(n + 1, n), f))


def log1p(x: Term) -> Term:
    return x.call("equal", 0).choose(x, _log1p(x))


def _area(x: Term, excess: Term) -> Term:
    """log(1 + excess), which tends to log(2x). That limit takes over before the square in `excess` overflows."""
    large = x > 2.0 ** FORMATS[x.dtype].fraction
    return _log1p(large.choose(x, excess), large)


def asinh(x: Term) -> Term:
    size = x.call("abs")
    return _area(size, size + x * x / (fma(x, x, 1).call("sqrt") + 1)).call("copysign", x)


def acosh(x: Term) -> Term:
    t = (x < 1).choose(math.nan, x - 1)
    return _area(x, t + fma(t, t, t + t).call("sqrt"))


def atanh(x: Term) -> Term:
    size = x.call("abs")
    return (_log1p((size + size) / (1 - size)) * 0.5).call("copysign", x)
