"""The modified Bessel functions of the first kind, of orders 0 and 1."""

from ... import series
from ...trace import Value
from ..elementwise import abs, astype, copysign, exp, sqrt, where
from ..table import op
from .precision import at_most, in_float64, polynomial


def _bessel(x: Value, order: int, scaled: bool) -> Value:
    x, dtype = in_float64(x)
    size = abs(x) if scaled else at_most(abs(x), 720)
    near = polynomial((series.I0, series.I1)[order], 0.25 * size * size, dtype)
    near = near * (0.5 * size) if order else near
    far = polynomial((series.I0_TAIL, series.I1_TAIL)[order], 1 / size, dtype) / sqrt(size)
    if scaled:
        near = near * exp(-size)
    else:
        far = far * exp(0.5 * size) * exp(0.5 * size)  # exp(size) overflows before the result does
    result = where(size > series.BESSEL_TAIL_FROM, far, near)
    return astype(copysign(result, x) if order else result, dtype=dtype)


@op
def i0(x: Value) -> Value:
    """The modified Bessel function of order 0."""
    return _bessel(x, 0, scaled=False)


@op
def i0e(x: Value) -> Value:
    """exp(-abs(x)) * i0(x)."""
    return _bessel(x, 0, scaled=True)


@op
def i1(x: Value) -> Value:
    """The modified Bessel function of order 1."""
    return _bessel(x, 1, scaled=False)


@op
def i1e(x: Value) -> Value:
    """exp(-abs(x)) * i1(x)."""
    return _bessel(x, 1, scaled=True)
