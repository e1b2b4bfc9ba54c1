"""NumPy's common elementwise functions that the Array API leaves out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwire_schemas.dtypes import BOOL, COMPLEX, NAMES
from tensorwire_schemas.errors import DTypeError

from . import _record
from ._arguments import plain
from ._elementwise import binary, equal, floor_divide, isnan, remainder, unary, where
from ._manipulation import broadcast_to, together
from ._operands import is_remote, remote

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

cbrt = unary("cbrt")
"""The real cube root."""
deg2rad = unary("deg2rad")
"""Degrees as radians."""
exp2 = unary("exp2")
"""2**x."""
isneginf = unary("isneginf")
"""Whether x is negative infinity."""
isposinf = unary("isposinf")
"""Whether x is positive infinity."""
rad2deg = unary("rad2deg")
"""Radians as degrees."""
sinc = unary("sinc")
"""sin(pi * x) / (pi * x), and 1 at 0."""

float_power = binary("float_power")
"""x1 ** x2, in double precision."""
fmax = binary("fmax")
"""The larger of x1 and x2. If one is NaN, the other."""
fmin = binary("fmin")
"""The smaller of x1 and x2. If one is NaN, the other."""
fmod = binary("fmod")
"""The remainder with the sign of x1, as in C. Integers divided by zero give 0."""
heaviside = binary("heaviside")
"""0 where x1 is negative, 1 where it is positive, and x2 where it is zero."""


def divmod(x1: Operand, x2: Operand, /) -> tuple[LazyBuffer, LazyBuffer]:
    """x1 // x2 and x1 % x2."""
    return floor_divide(x1, x2), remainder(x1, x2)


def nan_to_num(
    x: Operand, /, copy: bool = True, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> LazyBuffer:
    """x, with numbers in place of NaN and the infinities: by default 0, and the largest finite ones."""
    x = _record.as_array(x)
    given: dict[str, Any] = {"nan": nan, "posinf": posinf, "neginf": neginf}
    arrays = {name: each for name, each in given.items() if is_remote(each) or np.ndim(each)}
    result = _record.apply("nan_to_num", (x,), {name: plain(given[name]) for name in given if name not in arrays})
    for name, values in arrays.items():
        if x.dtype in COMPLEX:
            raise DTypeError(f"{name} must be a Python number for {x.dtype}")
        filling = broadcast_to(remote(values, x).astype(x.dtype, copy=False), x.shape)
        result = where(_record.apply(f"is{name}", (x,)), filling, result)
    if copy:
        return result
    _record.write(x, result)
    return x


def isclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> LazyBuffer:
    """Where |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    return _record.apply("isclose", (a, b, rtol, atol), {"equal_nan": bool(equal_nan)})


def allclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> LazyBuffer:
    """Whether all elements are `isclose`, as a 0-d array."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> LazyBuffer:
    """Whether two arrays have the same shape and elements, as a 0-d array."""
    a1, a2 = together((a1, a2))
    if a1.shape != a2.shape:
        return _record.apply("full", (False,), {"shape": (), "dtype": NAMES[BOOL]}, a1.device)
    return (equal(a1, a2) | isnan(a1) & isnan(a2) if equal_nan else equal(a1, a2)).all()
