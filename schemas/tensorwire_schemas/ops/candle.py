"""The ops of candle and ug where they differ from NumPy's: nothing is promoted, and results keep their dtype."""

from collections.abc import Callable

from ..dtypes import BOOL, FLOATS, INEXACT, INTEGERS, UINT8, UINT32, UNSIGNED, DTypeName, integer_range
from ..enums import BinaryOp, CmpOp, ReduceOp, UnaryOp
from ..errors import DTypeError, ShapeError
from ..layout import normalize_axes
from ..trace import Value
from . import elementwise as e
from . import reductions
from .movement import Axes
from .nn.layers import gelu, relu, silu
from .table import op


def round_away(x: Value) -> Value:
    whole = e.trunc(x)
    return e.where(e.abs(x - whole) >= 0.5, whole + e.copysign(x.trace.lift(1), x), whole) if x.dtype in FLOATS else x


def _sign(x: Value) -> Value:
    return e.astype(x > 0, dtype=x.dtype) - e.astype(x < 0, dtype=x.dtype)


_ON_FLOATS: dict[str, e.Unary] = {
    "exp": e.exp, "log": e.log, "sin": e.sin, "cos": e.cos, "tanh": e.tanh, "sqrt": e.sqrt, "recip": e.reciprocal,
    "erf": e.erf, "silu": silu, "gelu": lambda x: gelu(x, approximate="tanh"), "gelu_erf": gelu,
}  # fmt: skip
_UNARY = _ON_FLOATS | {
    "id": lambda x: x, "abs": e.abs, "sqr": e.square, "relu": relu, "floor": e.floor, "ceil": e.ceil,
    "round": round_away, "neg": e.negative, "sign": _sign,
}  # fmt: skip


def _require_inexact(x: Value, name: str) -> None:
    if x.dtype not in INEXACT:
        raise DTypeError(f"{name} needs a floating-point dtype, not {x.dtype}")


def _require_equal(x1: Value, x2: Value) -> None:
    if x1.dtype != x2.dtype:
        raise DTypeError(f"the operands are {x1.dtype} and {x2.dtype}; convert one")


@op
def unary_impl(x: Value, *, op: UnaryOp) -> Value:
    """A function of each element. `round` takes ties away from zero, `sign` makes NaN 0, and `gelu` uses tanh."""
    if op in _ON_FLOATS:
        _require_inexact(x, op)
    if op == "neg" and x.dtype in UNSIGNED:
        raise DTypeError(f"neg needs a signed dtype, not {x.dtype}")
    return e.astype(_UNARY[op](e.widened(x)), dtype=x.dtype)


def _truncating(name: str) -> e.Binary:
    """C's integer / or %, with 0 for a zero divisor."""

    def function(x1: Value, x2: Value) -> Value:
        if x1.dtype not in INTEGERS:
            return e.divide(x1, x2) if name == "divide" else e.primitive(name, e.noncomplex(x1), x2)
        by_zero, negates = e.equal(x2, 0), e.equal(x2, -1)
        result = e.primitive(name, x1, e.harmless_divisor(x2))
        return result if name == "fmod" else e.where(by_zero, 0, e.where(negates, -x1, result))

    return function


_BINARY: dict[str, e.Binary] = {
    "add": e.add, "sub": e.subtract, "mul": e.multiply, "div": _truncating("divide"), "mod": _truncating("fmod"),
    "maximum": e.maximum, "max": e.maximum, "minimum": e.minimum, "min": e.minimum,
}  # fmt: skip


@op
def binary_impl(x1: Value, x2: Value, *, op: BinaryOp) -> Value:
    """A function of two elements of one dtype. `div` and `mod` truncate integers, and give 0 for a zero divisor."""
    _require_equal(x1, x2)
    if x1.dtype == BOOL and op in ("div", "mod"):
        raise DTypeError(f"{op} is not defined for bool")
    return _BINARY[op](x1, x2)


_COMPARISONS: dict[str, e.Binary] = {
    "eq": e.equal, "ne": e.not_equal, "lt": e.less, "le": e.less_equal, "gt": e.greater, "ge": e.greater_equal,
}  # fmt: skip


@op
def cmp(x1: Value, x2: Value, *, op: CmpOp) -> Value:
    """Compares elements of one dtype, and gives uint8 0 or 1."""
    _require_equal(x1, x2)
    return e.astype(_COMPARISONS[op](x1, x2), dtype=UINT8)


@op
def reduce_op(x: Value, *, op: ReduceOp, axis: Axes) -> Value:
    """A reduction that keeps its axes, with size 1, and its dtype. The arg forms take one axis and give uint32."""
    axes = normalize_axes(axis, x.ndim)
    function: Callable[..., Value] = getattr(reductions, op)
    if not op.startswith("arg"):
        return function(x, axis=axes, keepdims=True, **({"dtype": x.dtype} if op == "sum" else {}))
    if len(axes) != 1 or x.shape[axes[0]] > 1 << 32:
        raise ShapeError(f"{op} takes one axis of at most 2**32 elements, not axes {axes} of shape {x.shape}")
    return e.astype(function(x, axis=axes[0], keepdims=True), dtype=UINT32)


@op
def affine(x: Value, mul: Value, add: Value) -> Value:
    """x * mul + add, with both converted to the dtype of x. Integers need integers."""
    if x.dtype not in INEXACT and (mul.dtype in FLOATS or add.dtype in FLOATS):
        raise DTypeError(f"mul and add must be integers for {x.dtype}")
    return x * e.astype(mul, dtype=x.dtype) + e.astype(add, dtype=x.dtype)


@op
def powf(x: Value, exponent: Value) -> Value:
    """x ** exponent, for floats."""
    _require_inexact(x, "a real power")
    wide = e.widened(x)
    return e.astype(e.pow(wide, e.astype(exponent, dtype=wide.dtype)), dtype=x.dtype)


@op
def to_dtype(x: Value, *, dtype: DTypeName) -> Value:
    """`astype`, except that integers saturate too."""
    x = e.astype(x, dtype=x.dtype)
    if x.dtype in INTEGERS and dtype in INTEGERS:
        (least, most), (low, high) = integer_range(x.dtype), integer_range(dtype)
        x = e.clip(x, x.trace.lift(max(least, low)), x.trace.lift(min(most, high)))
    return e.astype(x, dtype=dtype)
