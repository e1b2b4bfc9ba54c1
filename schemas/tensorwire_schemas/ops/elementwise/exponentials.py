"""Exponential functions that take more than one primitive."""

import math

import numpy as np

from ...dtypes import COMPLEX
from ...trace import Value
from ..complex_parts import joined, parts
from ..table import op
from .basic import (
    abs,
    astype,
    converted,
    copysign,
    cos,
    equal,
    exp,
    isfinite,
    isinf,
    log1p,
    maximum,
    primitive,
    sin,
    square,
    where,
    widened,
)


@op
def expm1(x: Value) -> Value:
    """e**x - 1, accurate near 0."""
    (x,) = converted(np.expm1, x)
    if x.dtype not in COMPLEX:
        return primitive("expm1", x)
    a, b = parts(x)
    wild = isinf(a) & ~isfinite(b)  # an infinite size, or none, at an unknown angle
    near = expm1(a) * cos(b) - 2 * square(sin(b / 2)) + 0.0  # never -0
    return joined(
        where(wild | equal(a, -math.inf), expm1(a), near),
        where(equal(b, 0) & ~isfinite(exp(a)), b, where(wild & (a < 0), 0, exp(a) * sin(b))),
    )


@op
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    (x,) = converted(np.tanh, x)
    result = primitive("tanh", x)
    if x.dtype not in COMPLEX:
        return result
    # At infinity, the standard gives the imaginary zero the sign of b, where C gives it that of sin(2 * b).
    (a, b), (across, up) = parts(x), parts(result)
    return joined(across, where(isinf(a) & isfinite(b), copysign(up, b), up))


@op
def logaddexp(x1: Value, x2: Value) -> Value:
    """log(exp(x1) + exp(x2)), without overflow on the way."""
    x1, x2 = converted(np.logaddexp, x1, x2)
    a, b = widened(x1), widened(x2)
    return astype(maximum(a, b) + log1p(exp(where(equal(a, b), 0, -abs(a - b)))), dtype=x1.dtype)
