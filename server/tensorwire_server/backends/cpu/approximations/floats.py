"""Steps that work on a float's sign, exponent and fraction."""

import math
from decimal import Decimal
from typing import NamedTuple

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType

from ....compiler.builder import Term


class Format(NamedTuple):
    integer: DType
    fraction: int
    bias: int


FORMATS = {FLOAT32: Format(INT32, 23, 127), FLOAT64: Format(INT64, 52, 1023)}
LN2 = math.log(2)


def fma(a: Term, b: Term | float, c: Term | float) -> Term:
    """a * b + c, rounded twice on a processor that has no such instruction."""
    return a.call("fma", b, c)


def exact_fma(a: Term, b: Term | float, c: Term | float) -> Term:
    """a * b + c, rounded once on any processor."""
    return a.call("exact_fma", b, c)


def negative(x: Term) -> Term:
    return x.call("negative")


def at_most(x: Term, limit: float) -> Term:
    """NaN passes through."""
    return (x > limit).choose(limit, x)


def clamp(x: Term, low: float, high: float) -> Term:
    """NaN passes through."""
    return at_most((x < low).choose(low, x), high)


def nearest(x: Term, factor: Term | float = 1, offset: int = 0) -> tuple[Term, Term]:
    """The whole number n nearest to x * factor, and an integer whose low bits are those of n + offset."""
    form = FORMATS[x.dtype]
    magic = 1.5 * 2.0**form.fraction + offset  # a sum of this size has no bits left for a fraction
    shifted = fma(x, factor, magic)
    return shifted - magic, shifted.bits(form.integer)


def from_exponent(biased: Term, dtype: DType) -> Term:
    """The float whose exponent field is the integer's low bits."""
    return (biased << FORMATS[dtype].fraction).bits(dtype)


def power_of_two(n: Term) -> Term:
    """For a whole n in the range of normal exponents."""
    return from_exponent(nearest(n, 1, FORMATS[n.dtype].bias)[1], n.dtype)


def log_of_two(dtype: DType, base: int | None = None) -> tuple[float, float]:
    """log(2) as a part that is exact when multiplied by any exponent, and the rest."""
    value, bits = Decimal(2).ln() / (Decimal(base).ln() if base else 1), FORMATS[dtype].fraction - 12
    high = math.ldexp(round(value * 2**bits), -bits)
    return high, float(value - Decimal(high))
