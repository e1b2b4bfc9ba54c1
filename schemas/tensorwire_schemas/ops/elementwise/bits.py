"""Logic and shifts."""

import numpy as np

from ...dtypes import BOOL, SIGNED, integer_range
from ...trace import Value
from ..table import op
from .basic import astype, bitwise_xor, converted, primitive, where


@op
def logical_and(x1: Value, x2: Value) -> Value:
    """Whether both are nonzero."""
    return astype(x1, dtype=BOOL) & astype(x2, dtype=BOOL)


@op
def logical_or(x1: Value, x2: Value) -> Value:
    """Whether either is nonzero."""
    return astype(x1, dtype=BOOL) | astype(x2, dtype=BOOL)


@op
def logical_xor(x1: Value, x2: Value) -> Value:
    """Whether exactly one is nonzero."""
    return bitwise_xor(astype(x1, dtype=BOOL), astype(x2, dtype=BOOL))


@op
def logical_not(x: Value) -> Value:
    """Whether x is zero."""
    return ~astype(x, dtype=BOOL)


@op
def bitwise_invert(x: Value) -> Value:
    """~x."""
    (x,) = converted(np.invert, x)
    ones = True if x.dtype == BOOL else -1 if x.dtype in SIGNED else integer_range(x.dtype)[1]
    return bitwise_xor(x, x.trace.lift(ones))


def _shift(name: str, x1: Value, x2: Value) -> Value:
    x1, x2 = converted(np.left_shift, x1, x2)
    last = x1.dtype.itemsize * 8 - 1
    within = (x2 >= 0) & (x2 <= last)
    shifted = primitive(name, x1, where(within, x2, last))
    return shifted if name == "right_shift" and x1.dtype in SIGNED else where(within, shifted, 0)


@op
def bitwise_left_shift(x1: Value, x2: Value) -> Value:
    """x1 << x2."""
    return _shift("left_shift", x1, x2)


@op
def bitwise_right_shift(x1: Value, x2: Value) -> Value:
    """x1 >> x2."""
    return _shift("right_shift", x1, x2)
