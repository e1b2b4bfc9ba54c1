"""The trigonometric functions and their inverses."""

import math
from decimal import Decimal
from fractions import Fraction

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64

from ....compiler.builder import Term
from .floats import FORMATS, fma, nearest, negative
from .polynomials import PI, fitted, series

_REACH = 0.617
"""A little over the square of pi / 4."""


def _sin_over_r(z: Decimal) -> Decimal:
    return series(z, lambda k: (-1, 2 * k * (2 * k + 1)))


def _cos(z: Decimal) -> Decimal:
    return series(z, lambda k: (-1, 2 * k * (2 * k - 1)))


@fitted(0, _REACH, single=3, double=6)
def _sin_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """sin(r) = r + r*z * P(z), with z = r*r. The other odd functions have the same form."""
    return (_sin_over_r(z) - 1) / z, z


@fitted(0, _REACH, single=4, double=7)
def _cos_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """cos(r) = 1 + z * P(z)"""
    return (_cos(z) - 1) / z, z


@fitted(0, _REACH, single=6, double=14)
def _tan_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    return (_sin_over_r(z) / _cos(z) - 1) / z, z


@fitted(0, 0.25, single=5, double=12)
def _asin_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    return (series(z, lambda k: ((2 * k - 1) ** 2, 2 * k * (2 * k + 1))) - 1) / z, z


@fitted(0, 1, single=8, double=20)
def _atan_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """By Euler's series, which converges quickly even at 1."""
    return (series(z / (1 + z), lambda k: (2 * k, 2 * k + 1)) / (1 + z) - 1) / z, z


def _half_pi_parts(count: int) -> list[float]:
    """All but the last have 32 bits, so their products with a number of quarter turns are exact."""
    parts, rest = [], Fraction(PI) / 2
    for _ in range(count - 1):
        fraction, exponent = math.frexp(rest)
        parts.append(math.ldexp(round(math.ldexp(fraction, 32)), exponent - 32))
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


def few_turns(x: Term) -> Term:
    """NaN is included, so that missing values do not take the slow path."""
    return (x.call("abs") >= 2.0**20).call("equal", False)


def _reduce(x: Term) -> tuple[Term, Term]:
    """r and the low bits of n, with x = n * pi / 2 + r."""
    r = x.cast(FLOAT64)
    n, turns = nearest(r, 2 / math.pi)
    for part in _half_pi_parts(2 if x.dtype == FLOAT32 else 4):
        r = fma(n, -part, r)
    return r.cast(x.dtype), turns.cast(FORMATS[x.dtype].integer)


def _sine(r: Term, turns: Term) -> Term:
    z = r * r
    result = (turns & 1).call("equal", 0).choose(fma(r * z, _sin_tail(z), r), fma(z, _cos_tail(z), 1))
    return (turns & 2).call("equal", 0).choose(result, negative(result))


def sin(x: Term) -> Term:
    return x.call("equal", 0).choose(x, _sine(*_reduce(x)))


def cos(x: Term) -> Term:
    r, turns = _reduce(x)
    return _sine(r, turns + 1)


def tan(x: Term) -> Term:
    r, turns = _reduce(x)
    near = fma(r * (r * r), _tan_tail(r * r), r)
    return x.call("equal", 0).choose(x, (turns & 1).call("equal", 0).choose(near, r.like(-1) / near))


def _arcsine(x: Term) -> tuple[Term, Term]:
    """Whether |x| is over 1/2; and there, half of acos(|x|), but elsewhere asin(|x|)."""
    size = x.call("abs")
    steep = size > 0.5
    z = steep.choose(fma(size, -0.5, 0.5), x * x)
    r = steep.choose(z.call("sqrt"), size)
    return steep, fma(r * z, _asin_tail(z), r)


def asin(x: Term) -> Term:
    steep, angle = _arcsine(x)
    return steep.choose(fma(angle, -2, math.pi / 2), angle).call("copysign", x)


def acos(x: Term) -> Term:
    steep, angle = _arcsine(x)
    signed = angle.call("copysign", x)
    return steep.choose(fma(signed, 2, (x < 0).choose(x.like(math.pi), 0)), math.pi / 2 - signed)


def _arctangent(r: Term, steep: Term) -> Term:
    """atan(r) for r from 0 to 1, or where `steep`, atan(1 / r)."""
    angle = fma(r * (r * r), _atan_tail(r * r), r)
    return steep.choose(math.pi / 2 - angle, angle)


def atan(x: Term) -> Term:
    size = x.call("abs")
    return _arctangent((size > 1).choose(x.like(1) / size, size), size > 1).call("copysign", x)


def atan2(y: Term, x: Term) -> Term:
    rise, run = y.call("abs"), x.call("abs")
    steep = rise > run
    ratio = steep.choose(run, rise) / steep.choose(rise, run)
    # Two zeros or two infinities have no ratio, but C gives them an angle.
    angle = _arctangent(rise.call("equal", run).choose((run > 0).choose(x.like(1), 0), ratio), steep)
    return (x.bits(FORMATS[x.dtype].integer) < 0).choose(math.pi - angle, angle).call("copysign", y)
