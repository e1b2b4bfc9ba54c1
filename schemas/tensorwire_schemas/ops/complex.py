"""Ops on the parts of complex numbers. Each also takes real ones."""

from ..dtypes import COMPLEX
from ..trace import Value
from .complex_parts import parts, partwise
from .creation import filled, iota
from .elementwise import atan2, where
from .table import declare, op


def real_part(x: Value) -> Value:
    """The real part."""
    return parts(x)[0] if x.dtype in COMPLEX else x


declare("real", real_part)


@op
def imag(x: Value) -> Value:
    """The imaginary part."""
    return parts(x)[1] if x.dtype in COMPLEX else filled(x, False, x.shape)


@op
def conj(x: Value) -> Value:
    """The complex conjugate."""
    if x.dtype not in COMPLEX:
        return x
    return partwise(lambda floats: where(iota(x.trace, size=floats.size) & 1, -floats, floats), x)


@op
def angle(x: Value) -> Value:
    """The angle from the positive real axis, in radians from -pi to pi."""
    return atan2(imag(x) if x.dtype in COMPLEX else x.trace.lift(0), real_part(x))
