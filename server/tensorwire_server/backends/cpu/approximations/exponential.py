"""The exponential, and the functions that are built on it."""

from decimal import Decimal

from tensorwire_schemas.dtypes import FLOAT32

from ....compiler.builder import Term
from .floats import FORMATS, LN2, at_most, clamp, fma, from_exponent, log_of_two, nearest, negative, power_of_two
from .polynomials import PI, fitted, series

_REACH = 0.3467
"""A little over log(2) / 2, the most that is left of an argument after taking out multiples of log(2)."""


@fitted(-_REACH, _REACH, single=5, double=11)
def _exp_slope(r: Decimal) -> tuple[Decimal, Decimal]:
    """e**r = 1 + r * P(r)"""
    return (r.exp() - 1) / r, r / r.exp()


@fitted(-_REACH, _REACH, single=5, double=11)
def exp_tail(r: Decimal) -> tuple[Decimal, Decimal]:
    """e**r - 1 = r + r*r * P(r)"""
    return (r.exp() - 1 - r) / (r * r), r


def _reduce(x: Term, n: Term) -> Term:
    """x - n * log(2)"""
    high, low = log_of_two(x.dtype)
    return fma(n, -low, fma(n, -high, x))


def count_doublings(x: Term) -> tuple[Term, Term, tuple[Term, Term]]:
    """x, clamped where e**x is far out of range; the n nearest to x / log(2); and two factors of 2**n.

    One would not do, because 2**n may be outside the normal range. At the lower clamp both are zero, which spares
    the slow underflow that some processors would have for each masked score of a softmax.
    """
    bias = FORMATS[x.dtype].bias
    x = clamp(x, -2 * bias * LN2, 2 * bias * LN2)
    n, biased = nearest(x, 1 / LN2, 2 * bias)
    half = biased >> 1
    return x, n, (from_exponent(half, x.dtype), from_exponent(biased - half, x.dtype))


def exp(x: Term) -> Term:
    x, n, (first, second) = count_doublings(x)
    r = _reduce(x, n)
    return fma(r, _exp_slope(r), 1) * first * second


def _split(x: Term) -> tuple[Term, Term, Term]:
    """r, n and a factor with e**x = e**r * 2**n * factor. The factor is 1 unless e**x dwarfs 1."""
    bias = FORMATS[x.dtype].bias
    x = clamp(x, -40, (bias + 3) * LN2)
    n, _ = nearest(x, 1 / LN2)
    moderate = at_most(n, bias // 2)
    return _reduce(x, n), moderate, power_of_two(n - moderate)


def _scaled_expm1(r: Term, scale: Term) -> Term:
    """e**r * scale - 1"""
    return fma(fma(r * r, exp_tail(r), r), scale, scale - 1)


def expm1(x: Term) -> Term:
    r, n, factor = _split(x)
    return (_scaled_expm1(r, power_of_two(n)) * factor).call("copysign", x)


@fitted(0, _REACH**2, single=2, double=5)
def _sinh_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """sinh(r) = r + r*z * P(z), with z = r*r"""
    return (series(z, lambda k: (1, 2 * k * (2 * k + 1))) - 1) / z, z


@fitted(0, _REACH**2, single=3, double=6)
def _cosh_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """cosh(r) = 1 + z * P(z)"""
    return (series(z, lambda k: (1, 2 * k * (2 * k - 1))) - 1) / z, z


def _hyperbolic(x: Term, sign: int) -> Term:
    """(e**|x| + sign * e**-|x|) / 2, by the addition theorem, which needs no division."""
    r, n, factor = _split(x.call("abs"))
    z, up, down = r * r, power_of_two(n - 1), power_of_two(-1 - n)
    even, odd = fma(down, sign, up), fma(down, -sign, up)
    return fma(even, z * _cosh_tail(z), fma(odd, fma(r * z, _sinh_tail(z), r), even)) * factor


def sinh(x: Term) -> Term:
    return _hyperbolic(x, -1).call("copysign", x)


def cosh(x: Term) -> Term:
    return _hyperbolic(x, 1)


@fitted(0, _REACH**2 / 4, single=2, double=5)
def _coth_tail(z: Decimal) -> tuple[Decimal, Decimal]:
    """r / tanh(r) = 1 + z * P(z)"""
    r = z.sqrt()
    return (r + 2 * r / ((2 * r).exp() - 1) - 1) / z, z


def tanh(x: Term) -> Term:
    """With u = r / tanh(r) - r, e**(2r) is (u + 2r) / u, and that division merges with the one in tanh."""
    size = at_most(x.call("abs"), 20)
    n, biased = nearest(size, -2 / LN2, FORMATS[x.dtype].bias)
    r, scale = fma(n, LN2 / 2, size), from_exponent(biased, x.dtype)
    u = fma(r * r, _coth_tail(r * r), 1 - r)
    above = fma(fma(scale, -0.5, 0.5), u, r)
    return (above / fma(scale, u, above)).call("copysign", x)


def _erf_over_x(z: Decimal) -> Decimal:
    return 2 / PI.sqrt() * (-z).exp() * series(z, lambda k: (2, 2 * k + 1))


@fitted(0, 4, single=8, double=0)
def _erfc_exponent(x: Decimal) -> tuple[Decimal, Decimal]:
    """1 - erf(x) = e**-(x + x * P(x))"""
    erf = x * _erf_over_x(x * x)
    return -(1 - erf).ln() / x - 1, (1 - erf) * x / erf


@fitted(0, 1, single=0, double=12)
def _erf_near(z: Decimal) -> tuple[Decimal, Decimal]:
    """erf(x) = x + x * P(z), with z = x*x"""
    return _erf_over_x(z) - 1, Decimal(1)


@fitted(-1 / 3, 1 / 2, single=0, double=13)
def _erf_far(t: Decimal) -> tuple[Decimal, Decimal]:
    """erf(x) = 1 - e**-z * P(t) from 1 to 6, with t = (x - 2) / (x + 2)"""
    x = 2 * (1 + t) / (1 - t)
    return (1 - x * _erf_over_x(x * x)) * (x * x).exp(), (-x * x).exp()


def erf(x: Term) -> Term:
    if x.dtype == FLOAT32:
        size = at_most(x.call("abs"), 4)
        exponent = fma(size, _erfc_exponent(size), size)
        n, biased = nearest(exponent, -1 / LN2, FORMATS[FLOAT32].bias)
        r = fma(n, -LN2, negative(exponent))
        return _scaled_expm1(r, from_exponent(biased, FLOAT32)).call("copysign", x)
    size = at_most(x.call("abs"), 6)
    z = size * size
    far = fma(negative(exp(negative(z))), _erf_far((size - 2) / (size + 2)), 1)
    return (size > 1).choose(far, fma(size, _erf_near(z), size)).call("copysign", x)
