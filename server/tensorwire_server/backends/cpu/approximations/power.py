"""`pow` and `hypot`.

The exponential multiplies the error of y * log(x) by up to 745, so `pow` needs that product with extra bits. With
them it is also exact wherever the result can be, as in 10.0 ** 2.
"""

import math
from decimal import Decimal
from fractions import Fraction

from ....compiler.builder import Term
from .exponential import count_doublings, exp_tail
from .floats import FORMATS, clamp, exact_fma, fma, log_of_two, negative
from .logarithmic import REACH, atanh_over_s, split, with_special_cases
from .polynomials import fitted


@fitted(0, REACH, single=3, double=8)
def _atanh_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """atanh(s) = s + s*z / 3 + s*z*z * P(z), with z = s*s"""
    return (atanh_over_s(z) - 1 - z / 3) / (z * z), z * z


def _product(a: Term, b: Term) -> tuple[Term, Term]:
    """The rounded product, and what the rounding lost."""
    return a * b, exact_fma(a, b, negative(a * b))


def _sum(large: Term, small: Term) -> tuple[Term, Term]:
    """The rounded sum, and what the rounding lost."""
    return large + small, large - (large + small) + small


def _long_log(x: Term) -> tuple[Term, Term]:
    """log(x) with about 10 extra bits, as the sum of two floats."""
    n, f = split(x)
    inverse = f.like(1) / (f + 2)
    s = f * inverse
    s_lost = exact_fma(negative(s), f, fma(s, -2, f)) * inverse
    z, z_lost = _product(s, s)
    cube, cube_lost = _product(z, s)
    head = fma(cube, 1 / 3, s)
    tail = fma(fma(z_lost, s, cube_lost), 1 / 3, exact_fma(cube, 1 / 3, s - head))
    tail = fma(s_lost, fma(z, z, z + 1), tail)  # the slope of atanh is 1 / (1 - z)
    tail = fma(cube, fma(z, _atanh_tail(z), float(Fraction(1, 3) - Fraction(float(x.dtype.type(1 / 3))))), tail)
    high, low = log_of_two(x.dtype)
    total, lost = _sum(n * high, head + head)
    return _sum(total, fma(tail, 2, fma(n, low, lost)))


def _positive_power(x: Term, y: Term) -> Term:
    logarithm, rest = _long_log(x)
    product, lost = _product(with_special_cases(x, logarithm), y)
    rest = (product.call("abs") < 1000).choose(fma(rest, y, lost), 0)
    product, n, (first, second) = count_doublings(product)
    high, low = log_of_two(x.dtype)
    head, tail = fma(n, -high, product), fma(n, -low, rest)
    r = head + tail
    total, lost = _sum(x.like(1), head)
    return (total + fma(r * r, exp_tail(r), lost + tail)) * first * second


def power(x: Term, y: Term) -> Term:
    size = x.call("abs")
    trivial = size.call("equal", 1) | y.call("equal", 0)  # the result's size is 1 even beside an infinity or NaN
    result = trivial.choose(1, _positive_power(size, y))
    whole = y.call("trunc").call("equal", y)
    odd = whole & ((y * 0.5).call("trunc") * 2).call("not_equal", y)
    result = odd.choose(result.call("copysign", x), result)
    return whole.choose(result, ((x < 0) & (size < math.inf)).choose(math.nan, result))


def hypot(x: Term, y: Term) -> Term:
    """Scales by a power of two that brings the larger side near 1."""
    form, a, b = FORMATS[x.dtype], x.call("abs"), y.call("abs")
    larger = clamp((a > b).choose(a, b), 2.0 ** (1 - form.bias), 2.0 ** (form.bias - 1))
    scale = larger.bits(form.integer) & -(1 << form.fraction)
    inverse = ((2 * form.bias << form.fraction) - scale).bits(x.dtype)
    c, d = a * inverse, b * inverse
    infinite = a.call("equal", math.inf) | b.call("equal", math.inf)
    return infinite.choose(math.inf, fma(c, c, d * d).call("sqrt") * scale.bits(x.dtype))
