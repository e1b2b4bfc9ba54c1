"""Rounding, and division with a remainder."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ...dtypes import COMPLEX, FLOAT64, FLOATS, INTEGERS
from ...trace import Value
from ..complex_parts import partwise
from ..table import op
from .basic import astype, converted, copysign, equal, isfinite, noncomplex, not_equal, primitive, where, widened


def _rounded(name: str, x: Value) -> Value:
    return primitive(name, x) if noncomplex(x).dtype in FLOATS else x


@op
def floor(x: Value) -> Value:
    """The nearest whole number at or below x."""
    return _rounded("floor", x)


@op
def ceil(x: Value) -> Value:
    """The nearest whole number at or above x."""
    return _rounded("ceil", x)


@op
def trunc(x: Value) -> Value:
    """The nearest whole number towards zero."""
    return _rounded("trunc", x)


@op
def round(x: Value, *, decimals: Annotated[int, Field(ge=-308, le=308)] = 0) -> Value:
    """The nearest multiple of 10**-decimals, with ties to even. A complex number's parts are rounded apart."""
    if x.dtype in COMPLEX:
        return partwise(lambda floats: round(floats, decimals=decimals), x)
    if decimals == 0 or (decimals > 0 and x.dtype not in FLOATS):
        return _rounded("rint", x)
    wide = widened(x) if x.dtype in FLOATS else astype(x, dtype=FLOAT64)
    if decimals > 0:
        whole = round(wide * 10.0**decimals)
        return astype(where(isfinite(whole), whole / 10.0**decimals, wide), dtype=x.dtype)
    whole = round(wide / 10.0**-decimals)
    return astype(where(equal(whole, 0), whole, whole * 10.0**-decimals), dtype=x.dtype)


def harmless_divisor(x: Value) -> Value:
    """1 in place of the integers 0 and -1. The hardware traps on a zero divisor, and on the least integer over -1."""
    return where(equal(x, 0) | equal(x, -1), 1, x) if x.dtype in INTEGERS else x


def _divmod(x1: Value, x2: Value) -> tuple[Value, Value]:
    """Python's floored quotient and remainder. Integers divided by zero give 0 for both."""
    x1, x2 = converted(np.floor_divide, x1, x2)
    dtype = x1.dtype
    x1, x2 = widened(x1), widened(x2)
    by_zero = equal(x2, 0)
    divisor = harmless_divisor(x2)
    rest = primitive("fmod", x1, divisor)
    crossed = not_equal(rest, 0) & not_equal(rest < 0, x2 < 0)
    remainder = where(crossed, rest + x2, rest)
    if dtype in INTEGERS:
        quotient = primitive("divide", x1, divisor) - astype(crossed, dtype=dtype)
        return where(by_zero, 0, where(equal(x2, -1), -x1, quotient)), remainder
    near = (x1 - rest) / x2 - astype(crossed, dtype=x1.dtype)
    whole = floor(near)
    quotient = where(equal(near, 0), copysign(near, x1 / x2), where(near - whole > 0.5, whole + 1, whole))
    quotient = where(by_zero, x1 / x2, quotient)
    remainder = where(equal(rest, 0), copysign(rest, x2), remainder)
    return astype(quotient, dtype=dtype), astype(remainder, dtype=dtype)


@op
def floor_divide(x1: Value, x2: Value) -> Value:
    """x1 // x2. Integers divided by zero give 0."""
    return _divmod(x1, x2)[0]


@op
def remainder(x1: Value, x2: Value) -> Value:
    """x1 % x2, with the sign of x2. Integers divided by zero give 0."""
    return _divmod(x1, x2)[1]
