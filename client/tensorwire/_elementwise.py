"""Elementwise functions, and the matrix product. Each has its op's docstring, which is repeated here for editors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, overload

from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import BOOL, FLOATS, INTEGERS, NAMES, integer_range
from tensorwire_schemas.errors import ArgumentError
from tensorwire_schemas.ops import OPS

from . import _array, _record
from ._arguments import integer, numpy_dtype
from ._operands import scalar
from ._tracers import Scalar, varies

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand
    from ._device import Device

Function = TypeVar("Function", bound=Callable[..., object])


def _named(op: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = op
    function.__doc__ = OPS[op].function.__doc__
    return function


def unary(op: str) -> Callable[[Operand], LazyBuffer]:
    def function(x: Operand, /) -> LazyBuffer:
        return _record.apply(op, (x,))

    return _named(op, function)


def binary(op: str) -> Callable[[Operand, Operand], LazyBuffer]:
    def function(x1: Operand, x2: Operand, /) -> LazyBuffer:
        return _record.apply(op, (x1, x2))

    return _named(op, function)


abs = unary("abs")
"""The absolute value."""
acos = unary("acos")
"""The inverse cosine."""
acosh = unary("acosh")
"""The inverse hyperbolic cosine."""
asin = unary("asin")
"""The inverse sine."""
asinh = unary("asinh")
"""The inverse hyperbolic sine."""
atan = unary("atan")
"""The inverse tangent."""
atanh = unary("atanh")
"""The inverse hyperbolic tangent."""
bitwise_invert = unary("bitwise_invert")
"""~x."""
ceil = unary("ceil")
"""The nearest whole number at or above x."""
cos = unary("cos")
"""The cosine."""
cosh = unary("cosh")
"""The hyperbolic cosine."""
exp = unary("exp")
"""e**x."""
expm1 = unary("expm1")
"""e**x - 1, accurate near 0."""
floor = unary("floor")
"""The nearest whole number at or below x."""
isfinite = unary("isfinite")
"""Whether x is neither an infinity nor NaN."""
isinf = unary("isinf")
"""Whether x, or either of its parts, is an infinity."""
isnan = unary("isnan")
"""Whether x is NaN."""
log = unary("log")
"""The natural logarithm."""
log1p = unary("log1p")
"""log(1 + x), accurate near 0."""
log2 = unary("log2")
"""The logarithm to base 2."""
log10 = unary("log10")
"""The logarithm to base 10."""
logical_not = unary("logical_not")
"""Whether x is zero."""
negative = unary("negative")
"""-x."""
positive = unary("positive")
"""+x."""
reciprocal = unary("reciprocal")
"""1 / x, in the dtype of x."""
sign = unary("sign")
"""-1, 0 or 1, or NaN for NaN. Of a complex number, x / |x|, or 0."""
signbit = unary("signbit")
"""Whether the sign bit is set."""
sin = unary("sin")
"""The sine."""
sinh = unary("sinh")
"""The hyperbolic sine."""
sqrt = unary("sqrt")
"""The square root."""
square = unary("square")
"""x * x."""
tan = unary("tan")
"""The tangent."""
tanh = unary("tanh")
"""The hyperbolic tangent."""
trunc = unary("trunc")
"""The nearest whole number towards zero."""

add = binary("add")
"""x1 + x2."""
atan2 = binary("atan2")
"""The angle of the point (x2, x1)."""
bitwise_and = binary("bitwise_and")
"""x1 & x2."""
bitwise_left_shift = binary("bitwise_left_shift")
"""x1 << x2."""
bitwise_or = binary("bitwise_or")
"""x1 | x2."""
bitwise_right_shift = binary("bitwise_right_shift")
"""x1 >> x2."""
bitwise_xor = binary("bitwise_xor")
"""x1 ^ x2."""
copysign = binary("copysign")
"""The magnitude of x1 with the sign of x2."""
divide = binary("divide")
"""x1 / x2, in floating point."""
equal = binary("equal")
"""x1 == x2."""
floor_divide = binary("floor_divide")
"""x1 // x2. Integers divided by zero give 0."""
greater = binary("greater")
"""x1 > x2."""
greater_equal = binary("greater_equal")
"""x1 >= x2."""
hypot = binary("hypot")
"""sqrt(x1**2 + x2**2), without overflow on the way."""
less = binary("less")
"""x1 < x2."""
less_equal = binary("less_equal")
"""x1 <= x2."""
logaddexp = binary("logaddexp")
"""log(exp(x1) + exp(x2)), without overflow on the way."""
logical_and = binary("logical_and")
"""Whether both are nonzero."""
logical_or = binary("logical_or")
"""Whether either is nonzero."""
logical_xor = binary("logical_xor")
"""Whether exactly one is nonzero."""
matmul = binary("matmul")
"""x1 @ x2. Leading dimensions broadcast, and a vector stands for a row on the left or a column on the right."""
maximum = binary("maximum")
"""The larger of x1 and x2, or NaN if either is."""
minimum = binary("minimum")
"""The smaller of x1 and x2, or NaN if either is."""
multiply = binary("multiply")
"""x1 * x2."""
nextafter = binary("nextafter")
"""The float next to x1, in the direction of x2."""
not_equal = binary("not_equal")
"""x1 != x2."""
remainder = binary("remainder")
"""x1 % x2, with the sign of x2. Integers divided by zero give 0."""
subtract = binary("subtract")
"""x1 - x2."""


def _kind(x: object) -> type:
    """Its type; or for a traced number that can be compared, the type that it stands for."""
    return x.__class__ if type(x) is Scalar and not varies(x) else type(x)


def pow(x1: Operand, x2: Operand, /) -> LazyBuffer:
    """x1 ** x2. A negative power of an integer is an error."""
    # Numbers travel apart from the graph, so only this end can turn the usual powers into cheaper ops.
    if type(x1) is _array.LazyBuffer and x1.dtype != BOOL and (kind := _kind(x2)) in (int, float):
        floating = x1.dtype in FLOATS
        if x2 in (2, 3, 4) and (floating or kind is int):
            squared = x1 * x1
            return squared if x2 == 2 else squared * (x1 if x2 == 3 else squared)
        if floating and x2 in (0.5, -1):
            return sqrt(x1) if x2 == 0.5 else reciprocal(x1)
    return _record.apply("pow", (x1, x2))


def round(x: Operand, /, decimals: int = 0) -> LazyBuffer:
    """The nearest multiple of 10**-decimals, with ties to even. A complex number's parts are rounded apart."""
    places = integer(decimals)
    return _record.apply("round", (x,), {"decimals": places} if places else None)


@overload
def where(condition: Operand, x1: Operand, x2: Operand, /) -> LazyBuffer: ...
@overload
def where(condition: Operand, /) -> tuple[LazyBuffer, ...]: ...
def where(condition: Operand, x1: Operand | None = None, x2: Operand | None = None, /) -> object:
    """x1 where the condition holds, and x2 elsewhere. With the condition alone, its `nonzero`."""
    if x1 is not None and x2 is not None:
        return _record.apply("where", (condition, x1, x2))
    if x1 is not x2:
        raise ArgumentError("where takes both x1 and x2, or neither")
    from ._counting import nonzero  # it needs this module

    return nonzero(condition)


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> LazyBuffer:
    """x, limited to the range from min to max."""
    if (dtype := getattr(x, "dtype", None)) in INTEGERS:  # a limit beyond the dtype's range has no effect
        low, high = integer_range(dtype)
        min = None if _kind(min) is int and min <= low else min  # type: ignore[operator]
        max = None if _kind(max) is int and max >= high else max  # type: ignore[operator]
    result = _record.apply("copy", (x,)) if min is None else maximum(x, min)
    return result if max is None else minimum(result, max)


def astype(x: LazyBuffer, dtype: DTypeLike, /, *, copy: bool = True, device: Device | None = None) -> LazyBuffer:
    """Converts to another dtype. Floats become integers by truncation, saturating, with NaN as 0."""
    x, target = _record.as_array(x), numpy_dtype(dtype)
    if device is not None and device is not x.device:
        return astype(x, target, copy=False).to_device(device)
    if not copy and x.dtype == target:
        return x
    result = _record.apply("astype", (x,), {"dtype": NAMES[target]})
    return scalar(result) if x._is_scalar() else result
