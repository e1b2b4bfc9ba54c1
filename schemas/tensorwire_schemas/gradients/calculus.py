"""The rules of the primitives that compute."""

import math
from collections.abc import Callable

from ..dtypes import COMPLEX
from ..ops import elementwise as e
from ..ops.complex import conj
from ..ops.elementwise import astype, equal, where
from ..ops.movement import expand_dims, permute_dims
from ..ops.products import Contraction, contracted
from ..ops.reductions import prod, sum
from ..trace import Value
from .table import Cotangents, primitive_rule, scaled


def _asin(x: Value) -> Value:
    return 1 / (e.sqrt(1 - x) * e.sqrt(1 + x))


_SLOPES: dict[str, Callable[[Value, Value], Value]] = {
    "sqrt": lambda x, y: 0.5 / y,
    "exp": lambda x, y: y,
    "expm1": lambda x, y: e.exp(x),
    "log": lambda x, y: 1 / x,
    "log1p": lambda x, y: 1 / (1 + x),
    "log2": lambda x, y: 1 / math.log(2) / x,
    "log10": lambda x, y: 1 / math.log(10) / x,
    "sin": lambda x, y: e.cos(x),
    "cos": lambda x, y: -e.sin(x),
    "tan": lambda x, y: 1 + y * y,
    "asin": lambda x, y: _asin(x),
    "acos": lambda x, y: -_asin(x),
    "atan": lambda x, y: 1 / (1 + x * x),
    "sinh": lambda x, y: e.cosh(x),
    "cosh": lambda x, y: e.sinh(x),
    "tanh": lambda x, y: (1 - y) * (1 + y),
    "asinh": lambda x, y: 1 / (e.cosh(y) if x.dtype in COMPLEX else e.hypot(x, x.trace.lift(1))),
    "acosh": lambda x, y: 1 / (e.sqrt(x - 1) * e.sqrt(x + 1)),
    "atanh": lambda x, y: 1 / ((1 - x) * (1 + x)),
    "erf": lambda x, y: 2 / math.sqrt(math.pi) * e.exp(-x * x),
}
"""The derivative at x, given also the function's value there."""


@primitive_rule(*_SLOPES)
def _function(g: Value, y: Value, x: Value) -> Cotangents:
    return [scaled(g, _SLOPES[y.op](x, y))]


@primitive_rule("floor", "ceil", "trunc", "rint")
def _step(g: Value, y: Value, x: Value) -> Cotangents:
    return [None]


@primitive_rule("cast", "add")
def _unchanged(g: Value, y: Value, *inputs: Value) -> Cotangents:
    return [g] * len(inputs)


@primitive_rule("negative")
def _negative(g: Value, y: Value, x: Value) -> Cotangents:
    return [-g]


@primitive_rule("subtract")
def _subtract(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    return g, -g


@primitive_rule("multiply")
def _multiply(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    return scaled(g, b), scaled(g, a)


@primitive_rule("divide")
def _divide(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    return scaled(g, 1 / b), scaled(g, -y / b)


@primitive_rule("fmod")
def _fmod(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    return g, scaled(g, e.round((y - a) / b))


@primitive_rule("pow")
def _pow(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    at_zero = equal(a, 0)
    return (
        scaled(g, b * e.pow(where(at_zero & equal(b, 0), 1, a), b - 1)),
        scaled(g, y * e.log(where(at_zero, 1, a))),
    )


@primitive_rule("abs")
def _abs(g: Value, y: Value, x: Value) -> Cotangents:
    """Zero counts as positive, as it does in `x < 0`, so an op that is smooth but has such branches stays so."""
    return [g * (x / where(equal(y, 0), 1, y)) if x.dtype in COMPLEX else where(x < 0, -g, g)]


@primitive_rule("copysign")
def _copysign(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    return where(equal(e.signbit(a), e.signbit(b)), g, -g), None


@primitive_rule("atan2")
def _atan2(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    radius = e.hypot(a, b)
    return scaled(g, b / radius / radius), scaled(g, -a / radius / radius)


@primitive_rule("hypot")
def _hypot(g: Value, y: Value, *inputs: Value) -> Cotangents:
    return [scaled(g, x / where(equal(y, 0), 1, y)) for x in inputs]


def _attains(x: Value, extreme: Value) -> Value:
    return equal(x, extreme) | e.isnan(x)


@primitive_rule("maximum", "minimum")
def _extreme(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    share = where(equal(a, b), g * 0.5, g)
    return [where(_attains(x, y), share, 0) for x in (a, b)]


@primitive_rule("where")
def _where(g: Value, y: Value, condition: Value, a: Value, b: Value) -> Cotangents:
    return None, where(condition, g, 0), where(condition, 0, g)


def _other_factors(x: Value, axes: tuple[int, ...]) -> Value:
    """For each element, the product of the others. One zero among them is kept as a factor, for second derivatives."""
    zero = equal(x, 0)
    factors, zeros = where(zero, 1, x), where(zero, x, 0)
    count = sum(zero, axis=axes, keepdims=True) - zero
    rest = where(equal(count, 0), 1, where(equal(count, 1), sum(zeros, axis=axes, keepdims=True) - zeros, 0))
    return prod(factors, axis=axes, keepdims=True) / factors * rest


@primitive_rule("reduce")
def _reduce(g: Value, y: Value, x: Value) -> Cotangents:
    combine, axes = y.params
    g = expand_dims(g, axis=axes)
    if combine == "add":
        return [g]
    if combine == "multiply":
        return [scaled(g, _other_factors(x, axes))]
    chosen = _attains(x, expand_dims(y, axis=axes))
    return [where(chosen, g / astype(sum(chosen, axis=axes, keepdims=True), dtype=g.dtype), 0)]


def _transposed(x: Value, batch: int, first: int) -> Value:
    """A matrix whose first side has that many axes, with its sides swapped."""
    order = *range(batch), *range(batch + first, x.ndim), *range(batch, batch + first)
    return permute_dims(conj(x), axes=order)


@primitive_rule("matmul")
def _matmul(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    rows, inner = y.params
    batch = a.ndim - rows - inner
    return (
        contracted(g, _transposed(b, batch, inner), Contraction(rows, b.ndim - batch - inner)),
        contracted(_transposed(a, batch, rows), g, Contraction(inner, rows)),
    )
