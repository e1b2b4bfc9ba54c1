"""Promotion, arithmetic, comparisons, and the functions that are one primitive."""

import math
from collections.abc import Callable

import numpy as np

from ...dtypes import (
    BOOL,
    COMPLEX,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NAMES,
    NARROW,
    SIGNED,
    UINT64,
    UNSIGNED,
    DType,
    DTypeName,
    integer_range,
    promote,
    resolve,
)
from ...errors import DTypeError
from ...layout import broadcast_shapes
from ...trace import Number, Value
from ..complex_parts import joined, parts
from ..table import declare, op

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]


def primitive(name: str, *operands: Value, dtype: DType | None = None) -> Value:
    last = operands[-1]
    shape = operands[0].shape
    for operand in operands:
        if operand.shape and operand.shape != shape:
            shape = broadcast_shapes(*[operand.shape for operand in operands]) if shape else operand.shape
    return last.trace.emit(name, operands, last.dtype if dtype is None else dtype, shape)


@op
def astype(x: Value, *, dtype: DTypeName) -> Value:
    """Converts to another dtype. Floats become integers by truncation, saturating, with NaN as 0."""
    if x.weak and x.dtype in INTEGERS and dtype in INTEGERS:
        x.trace.require(x, *integer_range(dtype), NAMES[dtype])
    elif x.dtype == dtype and not x.weak:
        return x
    elif x.dtype in COMPLEX and dtype not in COMPLEX and dtype != BOOL:
        raise DTypeError(f"converting {x.dtype} to {dtype} would drop the imaginary part")
    elif x.dtype in NARROW and dtype != FLOAT32:
        x = primitive("cast", x, dtype=FLOAT32)
    elif x.dtype not in FLOATS and x.dtype not in COMPLEX and (dtype in NARROW or (x.weak and dtype == FLOAT32)):
        x = primitive("cast", x, dtype=FLOAT32 if x.dtype.itemsize <= 2 else FLOAT64)
    return primitive("cast", x, dtype=dtype)


def widened(x: Value) -> Value:
    """Narrow floats as float32, for an op that rounds only once, at its end."""
    return astype(x, dtype=FLOAT32) if x.dtype in NARROW else x


def converted(ufunc: np.ufunc, *operands: Value) -> list[Value]:
    """The operands, in the dtypes in which `ufunc` would compute."""
    kinds = []
    for x in operands:
        kinds.append(x.operand if x.weak else x.dtype)
    dtypes = resolve(ufunc, *kinds)  # type: ignore[arg-type]
    results: list[Value] = []
    for x in operands:
        dtype = dtypes[len(results)]
        results.append(x if x.dtype is dtype and not x.weak else astype(x, dtype=dtype))
    return results


def noncomplex(x: Value) -> Value:
    """x, for an op that refuses complex numbers."""
    if x.dtype in COMPLEX:
        raise DTypeError(f"not defined for {x.dtype}")
    return x


def bounded(x: Value, low: int, high: int, kind: str) -> Value:
    """x. An element that is not from low to high is a run-time error."""
    return x.trace.emit("bounded", (x,), x.dtype, x.shape, (low, high, kind))


def _unary(name: str, doc: str) -> Unary:
    ufunc = getattr(np, name)

    def function(x: Value) -> Value:
        return primitive(name, *converted(ufunc, x))

    function.__doc__ = doc
    return declare(name, function)


def _binary(name: str, doc: str, on_bools: str | None = None) -> Binary:
    ufunc = getattr(np, name)

    def function(x1: Value, x2: Value) -> Value:
        x1, x2 = converted(ufunc, x1, x2)
        return primitive(on_bools if on_bools and x1.dtype == BOOL else name, x1, x2)

    function.__doc__ = doc
    return declare(name, function)


add = _binary("add", "x1 + x2.", on_bools="bitwise_or")
subtract = _binary("subtract", "x1 - x2.")
multiply = _binary("multiply", "x1 * x2.", on_bools="bitwise_and")
divide = _binary("divide", "x1 / x2, in floating point.")
maximum = _binary("maximum", "The larger of x1 and x2, or NaN if either is.", on_bools="bitwise_or")
minimum = _binary("minimum", "The smaller of x1 and x2, or NaN if either is.", on_bools="bitwise_and")
atan2 = _binary("atan2", "The angle of the point (x2, x1).")
hypot = _binary("hypot", "sqrt(x1**2 + x2**2), without overflow on the way.")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.")
bitwise_and = _binary("bitwise_and", "x1 & x2.")
bitwise_or = _binary("bitwise_or", "x1 | x2.")
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2.")

negative = _unary("negative", "-x.")
sqrt = _unary("sqrt", "The square root.")
exp = _unary("exp", "e**x.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")


@op
def erf(x: Value) -> Value:
    """The error function."""
    return primitive("erf", *converted(np.cbrt, x))


@op
def where(condition: Value, x1: Value | Number, x2: Value | Number) -> Value:
    """x1 where the condition holds, and x2 elsewhere."""
    x1, x2 = condition.trace.lift(x1), condition.trace.lift(x2)
    dtype = promote(x1.operand, x2.operand)
    return primitive("where", astype(condition, dtype=BOOL), astype(x1, dtype=dtype), astype(x2, dtype=dtype))


def _compare(name: str, x1: Value, x2: Value | Number) -> Value:
    x2 = x1.trace.lift(x2)
    if x1.dtype in INTEGERS and x2.dtype in INTEGERS:
        # A Python int compares by value, even with a dtype that cannot hold it.
        x1, x2 = astype(x1, dtype=x1.dtype), astype(x2, dtype=x2.dtype)
    x1, x2 = converted(np.less, x1, x2)
    if x1.dtype == x2.dtype:
        return primitive(name, x1, x2, dtype=BOOL)
    result = primitive(name, astype(x1, dtype=UINT64), astype(x2, dtype=UINT64), dtype=BOOL)
    if x1.dtype == INT64:
        return where(x1 < 0, name != "equal", result)
    return where(x2 < 0, name == "not_equal", result)


@op
def equal(x1: Value, x2: Value | Number) -> Value:
    """x1 == x2."""
    return _compare("equal", x1, x2)


@op
def not_equal(x1: Value, x2: Value | Number) -> Value:
    """x1 != x2."""
    return _compare("not_equal", x1, x2)


@op
def less(x1: Value, x2: Value) -> Value:
    """x1 < x2."""
    return _compare("less", x1, x2)


@op
def less_equal(x1: Value, x2: Value) -> Value:
    """x1 <= x2."""
    return _compare("less_equal", x1, x2)


@op
def greater(x1: Value, x2: Value) -> Value:
    """x1 > x2."""
    return less(x2, x1)


@op
def greater_equal(x1: Value, x2: Value) -> Value:
    """x1 >= x2."""
    return less_equal(x2, x1)


@op
def positive(x: Value) -> Value:
    """+x."""
    return converted(np.positive, x)[0]


@op
def abs(x: Value) -> Value:
    """The absolute value."""
    (x,) = converted(np.abs, x)
    return x if x.dtype in UNSIGNED or x.dtype == BOOL else primitive("abs", x, dtype=resolve(np.abs, x.dtype)[1])


@op
def sign(x: Value) -> Value:
    """-1, 0 or 1, or NaN for NaN. Of a complex number, x / |x|, or 0."""
    (x,) = converted(np.sign, x)
    if x.dtype in COMPLEX:
        a, b = parts(x)
        scale = maximum(abs(a), abs(b))
        a, b = [where(isinf(one) & isfinite(other), sign(one), one / scale) for one, other in ((a, b), (b, a))]
        return joined(*[where(equal(scale, 0), 0, part / sqrt(a * a + b * b)) for part in (a, b)])
    rest = x if x.dtype in UNSIGNED else where(x < 0, -1, abs(x))
    return where(x > 0, 1, rest)


@op
def signbit(x: Value) -> Value:
    """Whether the sign bit is set."""
    (x,) = converted(np.signbit, x)
    return copysign(x.trace.lift(1), x) < 0


@op
def square(x: Value) -> Value:
    """x * x."""
    (x,) = converted(np.square, x)
    return x * x


@op
def reciprocal(x: Value) -> Value:
    """1 / x, in the dtype of x."""
    (x,) = converted(np.reciprocal, x)
    return where(equal(abs(x), 1), x, 0) if x.dtype in INTEGERS else 1 / x


@op
def isnan(x: Value) -> Value:
    """Whether x is NaN."""
    return bitwise_or(*map(isnan, parts(x))) if x.dtype in COMPLEX else not_equal(x, x)


@op
def isinf(x: Value) -> Value:
    """Whether x, or either of its parts, is an infinity."""
    return bitwise_or(*map(isinf, parts(x))) if x.dtype in COMPLEX else equal(abs(widened(x)), math.inf)


@op
def isfinite(x: Value) -> Value:
    """Whether x is neither an infinity nor NaN."""
    return bitwise_and(*map(isfinite, parts(x))) if x.dtype in COMPLEX else abs(widened(x)) < math.inf


@op
def clip(x: Value, min: Value, max: Value) -> Value:
    """x, limited to the range from min to max."""
    return minimum(maximum(x, min), max)


@op
def pow(x1: Value, x2: Value) -> Value:
    """x1 ** x2. A negative power of an integer is an error."""
    base, exponent = converted(np.power, x1, x2)
    if exponent.dtype in SIGNED:
        high = integer_range(exponent.dtype)[1]
        if x2.weak:
            x2.trace.require(x2, 0, high, "a power of an integer")
        else:
            exponent = bounded(exponent, 0, high, "power")
    return primitive("pow", base, exponent)
