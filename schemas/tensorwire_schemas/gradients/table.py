"""The tables of gradient rules, and what the rules share.

The cotangent `g` of a value is the gradient of a real result with respect to it. For complex numbers, that is the
gradients of the two parts, as a complex number. A rule gives the cotangent of each input, or None for one that has no
effect. It need not sum over the axes that were broadcast, or convert to the input's dtype.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from ..dtypes import COMPLEX
from ..ops.complex import conj, real_part
from ..ops.elementwise import astype, equal, where
from ..ops.movement import broadcast_to, reshape
from ..ops.reductions import sum
from ..trace import Value

Cotangents: TypeAlias = Sequence[Value | None]
Rule = TypeVar("Rule", bound=Callable[..., Cotangents])

PRIMITIVE_RULES: dict[str, Callable[..., Cotangents]] = {}
OP_RULES: dict[str, Callable[..., Cotangents]] = {}
ROUTINE_RULES: dict[str, Callable[..., Cotangents]] = {}


def _adder(table: dict[str, Callable[..., Cotangents]], names: Sequence[str]) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return add


def primitive_rule(*names: str) -> Callable[[Rule], Rule]:
    """Declares `rule(g, result, *inputs)`."""
    return _adder(PRIMITIVE_RULES, names)


def op_rule(*names: str) -> Callable[[Rule], Rule]:
    """Declares `rule(g, result, *inputs, **params)`, for an op whose primitives would give a slow or poor gradient.

    It may leave out the last inputs, whose cotangents then come from the primitives. So do all of them where another
    op's function calls this one's.
    """
    return _adder(OP_RULES, names)


def routine_rule(*names: str) -> Callable[[Rule], Rule]:
    """Declares `rule(gs, results, *operands, **options)` for a `library` primitive. It gets a cotangent for each."""
    return _adder(ROUTINE_RULES, names)


def scaled(g: Value, slope: Value) -> Value:
    """The chain rule. A zero stays zero at any slope, so a branch that `where` did not pick cannot give NaN."""
    if (slope.inputs[0] if slope.op == "cast" else slope).op in ("const", "scalar"):
        return g * slope
    return g * where(equal(g, 0) & ~equal(slope - slope, 0), 0, conj(slope))


def fitted(g: Value, x: Value) -> Value:
    """A cotangent in the shape and dtype of x."""
    if g.dtype in COMPLEX and x.dtype not in COMPLEX:
        g = real_part(g)
    shape = (1,) * (g.ndim - x.ndim) + x.shape
    if axes := tuple([i for i in range(-g.ndim, 0) if shape[i] == 1 != g.shape[i]]):
        g = sum(g, axis=axes, keepdims=True)
    return reshape(broadcast_to(astype(g, dtype=x.dtype), shape=shape), shape=x.shape)
