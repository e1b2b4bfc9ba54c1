"""Less common elementwise ops, each a short composite. Narrow floats round once, at the end."""

import math

import numpy as np

from ...dtypes import COMPLEX, FLOAT64, FLOATS, NARROW, DType, float_info, promote
from ...layout import Layout
from ...trace import Value
from ..complex_parts import partwise
from ..table import op
from . import basic as e
from .basic import astype, converted, equal, isnan, primitive, where, widened
from .rounding import floor, harmless_divisor, round


def _reinterpreted(x: Value, dtype: DType) -> Value:
    if x.dtype in NARROW or dtype in NARROW:  # kernels do not hold these as floats, so they go through memory
        return x.memory().view(Layout.contiguous(x.shape), dtype)
    return primitive("bitcast", x, dtype=dtype)


@op
def nextafter(x1: Value, x2: Value) -> Value:
    """The float next to x1, in the direction of x2."""
    x1, x2 = converted(np.nextafter, x1, x2)
    word = np.dtype(f"u{x1.dtype.itemsize}")
    here, there = _reinterpreted(x1, word), _reinterpreted(x2, word)
    least = there & 1 << 8 * word.itemsize - 1 | 1
    moved = where(equal(x1, 0), least, where(equal(x1 < x2, x1 > 0), here + 1, here - 1))
    return _reinterpreted(where(isnan(x1), here, where(isnan(x2) | equal(x1, x2), there, moved)), x1.dtype)


@op
def fmax(x1: Value, x2: Value) -> Value:
    """The larger of x1 and x2. If one is NaN, the other."""
    x1, x2 = converted(np.fmax, e.noncomplex(x1), e.noncomplex(x2))
    return where((x1 >= x2) | isnan(x2), x1, x2)


@op
def fmin(x1: Value, x2: Value) -> Value:
    """The smaller of x1 and x2. If one is NaN, the other."""
    x1, x2 = converted(np.fmin, e.noncomplex(x1), e.noncomplex(x2))
    return where((x1 <= x2) | isnan(x2), x1, x2)


@op
def fmod(x1: Value, x2: Value) -> Value:
    """The remainder with the sign of x1, as in C. Integers divided by zero give 0."""
    x1, x2 = converted(np.fmod, x1, x2)
    return primitive("fmod", x1, harmless_divisor(x2))


@op
def float_power(x1: Value, x2: Value) -> Value:
    """x1 ** x2, in double precision."""
    dtype = promote(x1.operand, x2.operand, FLOAT64)
    return e.pow(astype(x1, dtype=dtype), astype(x2, dtype=dtype))


@op
def exp2(x: Value) -> Value:
    """2**x."""
    (x,) = converted(np.exp2, x)
    if x.dtype in COMPLEX:
        return e.pow(x.trace.lift(2), x)
    wide = widened(x)
    info, word = np.finfo(wide.dtype), np.dtype(f"i{wide.dtype.itemsize}")
    reach = info.maxexp * 1.5
    wide = where(wide > reach, reach, where(wide < -reach, -reach, wide))
    whole = round(wide)
    result = e.exp((wide - whole) * math.log(2))
    half = floor(whole * 0.5)
    for power in (half, whole - half):  # each of the two factors is a normal float, even if their product is not
        result *= _reinterpreted(astype((power + (info.maxexp - 1)) * 2.0**info.nmant, dtype=word), wide.dtype)
    return astype(result, dtype=x.dtype)


@op
def cbrt(x: Value) -> Value:
    """The real cube root."""
    (x,) = converted(np.cbrt, x)
    wide = widened(x)
    size = e.abs(wide)
    near = e.exp(e.log(size) * (1 / 3))
    # Half the digits square exactly, so that Halley's step from there gives whole roots exactly.
    split = near * (2.0 ** (np.finfo(near.dtype).nmant // 2 + 2) + 1)
    near = split - (split - near)
    ratio = size / (near * near)
    root = near + near * ((ratio - near) / (ratio + 2 * near))
    return astype(where((size > 0) & (size < math.inf), e.copysign(root, wide), wide), dtype=x.dtype)


def _scaled(x: Value, factor: float) -> Value:
    (x,) = converted(np.deg2rad, x)
    return astype(widened(x) * factor, dtype=x.dtype)


@op
def deg2rad(x: Value) -> Value:
    """Degrees as radians."""
    return _scaled(x, math.pi / 180)


@op
def rad2deg(x: Value) -> Value:
    """Radians as degrees."""
    return _scaled(x, 180 / math.pi)


@op
def heaviside(x1: Value, x2: Value) -> Value:
    """0 where x1 is negative, 1 where it is positive, and x2 where it is zero."""
    x1, x2 = converted(np.heaviside, x1, x2)
    return where(x1 < 0, 0, where(x1 > 0, 1, where(equal(x1, 0), x2, x1)))


@op
def sinc(x: Value) -> Value:
    """sin(pi * x) / (pi * x), and 1 at 0."""
    dtype = promote(x.dtype, float)
    turned = widened(astype(x, dtype=dtype)) * math.pi
    # Near 0 a series is as accurate, and unlike the quotient it has accurate derivatives.
    small = e.abs(turned) < (0.03 if np.finfo(turned.dtype).bits == 64 else 0.4)
    square = turned * turned
    series = 1 + square * (-1 / 6 + square * (1 / 120 - square * (1 / 5040)))
    return astype(where(small, series, e.sin(turned) / turned), dtype=dtype)


@op
def isposinf(x: Value) -> Value:
    """Whether x is positive infinity."""
    return equal(widened(e.noncomplex(x)), math.inf)


@op
def isneginf(x: Value) -> Value:
    """Whether x is negative infinity."""
    return equal(widened(e.noncomplex(x)), -math.inf)


@op
def nan_to_num(x: Value, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    """x, with numbers in place of NaN and the infinities: by default 0, and the largest finite ones."""
    if x.dtype in COMPLEX:
        return partwise(lambda floats: nan_to_num(floats, nan=nan, posinf=posinf, neginf=neginf), x)
    if x.dtype not in FLOATS:
        return x
    largest = float(float_info(x.dtype).max)
    result = where(isposinf(x), largest if posinf is None else posinf, where(isnan(x), nan, x))
    return where(isneginf(x), -largest if neginf is None else neginf, result)


@op
def isclose(
    a: Value, b: Value, rtol: Value | None = None, atol: Value | None = None, *, equal_nan: bool = False
) -> Value:
    """Whether |a - b| <= atol + rtol * |b|, by default with 1e-5 and 1e-8. An infinity is close only to itself."""
    dtype = promote(a.operand, b.operand if b.weak else promote(b.dtype, float), float)
    a, b = widened(astype(a, dtype=dtype)), widened(astype(b, dtype=dtype))
    limit = e.abs(b) * (1e-5 if rtol is None else rtol) + (1e-8 if atol is None else atol)
    close = (e.abs(a - b) <= limit) & e.isfinite(b) | equal(a, b)
    return close | isnan(a) & isnan(b) if equal_nan else close
