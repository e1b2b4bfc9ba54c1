"""The hottest of C's math functions, in arithmetic that vectorises. The tests hold them to 4 ulp."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType

from ...compiler.builder import Term


class _Format(NamedTuple):
    integer: DType
    fraction: int
    bias: int
    expm1: Sequence[float]
    """P, highest power first, in e**r - 1 = r + r*r * P(r) for |r| <= log(2) / 2."""
    log_terms: int


# The float32 polynomials are minimax fits of the relative error; the float64 one is Taylor's.
_FORMATS = {
    FLOAT32: _Format(INT32, 23, 127, [0.001388251, 0.00836658, 0.0416672, 0.16666543, 0.49999997], 4),
    FLOAT64: _Format(INT64, 52, 1023, [1 / math.factorial(n) for n in range(13, 1, -1)], 10),
}
_ERF_NEAR = [7.853861e-05, -0.00080101937, 0.0051883277, -0.026853813, 0.112835854, -0.37612626, 0.12837917]
"""erf(x) = x + x * P(x*x) up to 1."""
_ERF_FAR = [-1.413368e-05, 0.0003523306, -0.0037646538, 0.024025496, -0.10654909, -0.6349583, -1.1286972]
"""erf(x) = 1 - exp(x * P(x)) from 1 to 4."""

_LN2 = math.log(2)


def _ln2_parts(form: _Format) -> tuple[float, float]:
    """log(2) as a part that is exact when multiplied by any exponent, and the rest."""
    high = math.ldexp(round(math.ldexp(_LN2, form.fraction - 12)), 12 - form.fraction)
    return high, float(Decimal(2).ln() - Decimal(high))


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.call("fma", x, coefficient)
    return result


def _at_most(x: Term, limit: float) -> Term:
    """NaN passes through."""
    return (x > limit).choose(limit, x)


def _split_exp(x: Term) -> tuple[Term, Term]:
    """An integer n and a small p with e**x = 2**n * (1 + p)."""
    form = _FORMATS[x.dtype]
    high, low = _ln2_parts(form)
    magic = x.like(1.5 * 2.0**form.fraction)  # adding it rounds to an integer, left in the low bits
    shifted = x.call("fma", 1 / _LN2, magic)
    n = shifted - magic
    r = n.call("fma", -low, n.call("fma", -high, x))
    return shifted.bits(form.integer) - magic.bits(form.integer), (r * r).call("fma", _polynomial(r, form.expm1), r)


def _power_of_two(n: Term, dtype: DType) -> Term:
    form = _FORMATS[dtype]
    return ((n + form.bias) << form.fraction).bits(dtype)


def _exp(x: Term) -> Term:
    form = _FORMATS[x.dtype]
    vanishes = x < -(form.bias + form.fraction + 1) * _LN2
    n, p = _split_exp(vanishes.choose(0, _at_most(x, (form.bias + 2) * _LN2)))
    # Two factors, because 2**n alone may lie outside the normal range.
    half = (n.cast(INT32) >> 1).cast(form.integer)
    scale = _power_of_two(half, x.dtype)
    return vanishes.choose(0, p.call("fma", scale, scale) * _power_of_two(n - half, x.dtype))


def _moderate_expm1(x: Term) -> Term:
    n, p = _split_exp(x)
    scale = _power_of_two(n, x.dtype)
    return p.call("fma", scale, scale - 1)


def _expm1(x: Term) -> Term:
    near = _moderate_expm1((x < -40).choose(-40, _at_most(x, 40))).call("copysign", x)
    return (x > 40).choose(_exp(x), near)


def _tanh(x: Term) -> Term:
    size = _at_most(x.call("abs"), 20)
    grown = _moderate_expm1(size + size)
    return (grown / (grown + 2)).call("copysign", x)


def _log(x: Term) -> Term:
    form = _FORMATS[x.dtype]
    high, low = _ln2_parts(form)
    subnormal = x < 2.0 ** (1 - form.bias)
    root = x.like(math.sqrt(0.5)).bits(form.integer)
    bits = subnormal.choose(x * 2.0**form.fraction, x).bits(form.integer) - root
    # x = 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2); log(1 + f) = 2 atanh(f / (2 + f)).
    n = (bits >> form.fraction).cast(INT32).cast(x.dtype) - subnormal.choose(x.like(form.fraction), 0)
    f = ((bits & (1 << form.fraction) - 1) + root).bits(x.dtype) - 1
    s = f / (f + 2)
    series = s * s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms, 0, -1)])
    result = n.call("fma", high, n.call("fma", low, s.call("fma", series - f, f)))
    special = (x < 0).choose(math.nan, x.call("equal", 0).choose(-math.inf, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def _erf(x: Term) -> Term:
    size = _at_most(x.call("abs"), 4)
    near = size.call("fma", _polynomial(size * size, _ERF_NEAR), size)
    n, p = _split_exp(size * _polynomial(size, _ERF_FAR))
    scale = _power_of_two(n, x.dtype)
    return (size > 1).choose(1 - p.call("fma", scale, scale), near).call("copysign", x)


def _half_pi_parts() -> list[float]:
    """Each has 32 bits, so its product with a number of quarter turns is exact."""
    parts, rest = [], Fraction("1.5707963267948966192313216916397514420985846996875529104874722961539")
    for _ in range(4):
        fraction, exponent = math.frexp(rest)
        parts.append(math.ldexp(round(math.ldexp(fraction, 32)), exponent - 32))
        rest -= Fraction(parts[-1])
    return parts


def _sine(x: Term, quarters: int) -> Term:
    """sin(x + quarters * pi / 2), for |x| below 2**20."""
    single, r = x.dtype == FLOAT32, x.cast(FLOAT64)
    shifted = r.call("fma", 2 / math.pi, 1.5 * 2.0**52)
    for part in _half_pi_parts()[: 3 if single else 4]:
        r = (shifted - 1.5 * 2.0**52).call("fma", -part, r)
    r, turns = r.cast(x.dtype), shifted.bits(INT64).cast(_FORMATS[x.dtype].integer) + quarters
    square, orders = r * r, range(5 if single else 9, 0, -1)
    odd = (r * square).call("fma", _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in orders]), r)
    even = square.call("fma", _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in orders]), 1)
    result = (turns & 1).call("equal", 0).choose(odd, even)
    result = (turns & 2).call("equal", 0).choose(result, result.call("negative"))
    return result if quarters else x.call("equal", 0).choose(x, result)


def _pow(x: Term, y: Term) -> Term:
    return _exp(_log(x.cast(FLOAT64)) * y.cast(FLOAT64)).cast(FLOAT32)


class Approximation(NamedTuple):
    function: Callable[..., Term]
    domain: Callable[..., Term] | None = None
    """Where it holds, if not everywhere. A vector with any lane outside goes to the C library."""


def _few_turns(x: Term) -> Term:
    return x.call("abs") < 2.0**20


_BOTH = {
    "exp": Approximation(_exp),
    "expm1": Approximation(_expm1),
    "tanh": Approximation(_tanh),
    "log": Approximation(_log),
    "sin": Approximation(lambda x: _sine(x, 0), _few_turns),
    "cos": Approximation(lambda x: _sine(x, 1), _few_turns),
}
APPROXIMATIONS = {(name, dtype): each for name, each in _BOTH.items() for dtype in _FORMATS} | {
    ("erf", FLOAT32): Approximation(_erf),
    ("pow", FLOAT32): Approximation(_pow, lambda x, y: (x >= 2.0**-149) & (x < math.inf) & (y.call("abs") < math.inf)),
}
