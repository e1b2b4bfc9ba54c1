"""Elementwise functions, and the matrix product. Each takes its docstring from the op table."""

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
acos = unary("acos")
acosh = unary("acosh")
asin = unary("asin")
asinh = unary("asinh")
atan = unary("atan")
atanh = unary("atanh")
bitwise_invert = unary("bitwise_invert")
ceil = unary("ceil")
cos = unary("cos")
cosh = unary("cosh")
exp = unary("exp")
expm1 = unary("expm1")
floor = unary("floor")
isfinite = unary("isfinite")
isinf = unary("isinf")
isnan = unary("isnan")
log = unary("log")
log1p = unary("log1p")
log2 = unary("log2")
log10 = unary("log10")
logical_not = unary("logical_not")
negative = unary("negative")
positive = unary("positive")
reciprocal = unary("reciprocal")
sign = unary("sign")
signbit = unary("signbit")
sin = unary("sin")
sinh = unary("sinh")
sqrt = unary("sqrt")
square = unary("square")
tan = unary("tan")
tanh = unary("tanh")
trunc = unary("trunc")

add = binary("add")
atan2 = binary("atan2")
bitwise_and = binary("bitwise_and")
bitwise_left_shift = binary("bitwise_left_shift")
bitwise_or = binary("bitwise_or")
bitwise_right_shift = binary("bitwise_right_shift")
bitwise_xor = binary("bitwise_xor")
copysign = binary("copysign")
divide = binary("divide")
equal = binary("equal")
floor_divide = binary("floor_divide")
greater = binary("greater")
greater_equal = binary("greater_equal")
hypot = binary("hypot")
less = binary("less")
less_equal = binary("less_equal")
logaddexp = binary("logaddexp")
logical_and = binary("logical_and")
logical_or = binary("logical_or")
logical_xor = binary("logical_xor")
matmul = binary("matmul")
maximum = binary("maximum")
minimum = binary("minimum")
multiply = binary("multiply")
nextafter = binary("nextafter")
not_equal = binary("not_equal")
remainder = binary("remainder")
subtract = binary("subtract")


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
