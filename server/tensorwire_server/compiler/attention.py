"""Finds softmax(scores) @ values, where the scores are any elementwise function of a matrix product.

It becomes the primitive `attend`, whose kernel never holds more than a tile of the scores.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, DType
from tensorwire_schemas.ops.products import Contraction
from tensorwire_schemas.trace import Value

from .reductions import ELEMENTWISE
from .tiling import MAX_LENGTH

MAX_FEATURES = 256
_MAX_SCORING = 16
_FEW_QUERIES, _MANY_KEYS = 4, 256


class Scoring(NamedTuple):
    """One step from the product to the scores. It numbers the product 0, then the other operands, then the steps."""

    op: str
    dtype: DType
    operands: tuple[int, ...]


def find_attention(values: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Rewrites each match among live values as `attend queries keys values others... (scoring)`.

    The first three are (*batch, queries, depth), (*batch, depth, keys) and (*batch, keys, features), or
    broadcast to that. The others broadcast to the scores.
    """
    users = Counter([operand for value in values for operand in value.inputs] + list(outputs))
    for value in values:
        if _is_product(value) and value.shape[-1] <= MAX_FEATURES and (found := _softmax(value.inputs[0])):
            scores, members = found
            if scores.shape[-1] > (_MANY_KEYS if scores.shape[-2] <= _FEW_QUERIES else MAX_LENGTH):
                continue  # few queries leave most lanes idle, and have few scores
            chain = _chain(scores)
            if not chain or chain[0].dtype != value.dtype or chain[0].inputs[0].shape[-1] > MAX_FEATURES:
                continue
            inside = Counter([operand for member in (value, *members, *chain) for operand in member.inputs])
            if all(users[member] == inside[member] for member in (*members, *chain)):
                product, *steps = chain
                others = list(dict.fromkeys([x for step in steps for x in step.inputs if x not in chain]))
                number = [product, *others, *steps].index
                value.params = tuple([Scoring(s.op, s.dtype, tuple(map(number, s.inputs))) for s in steps])
                value.op, value.inputs = "attend", (*product.inputs, value.inputs[1], *others)


def _is_product(value: Value) -> bool:
    if value.op != "matmul" or value.dtype not in (FLOAT32, FLOAT64):
        return False
    a, b = value.inputs
    return bool(value.params == Contraction() or (b.ndim == 2 and value.params == Contraction(a.ndim - 1)))


def _of_rows(value: Value, combine: str, members: list[Value]) -> Value | None:
    """What the value is the sum or maximum of, for each row and with its last axis kept, casts aside."""
    if value.shape[-1:] != (1,):
        return None
    kept = value.shape[:-1]
    while value.op == "cast" or (value.op == "view" and value.whole and value.dtype == value.base.dtype):
        if value.dtype not in (FLOAT32, FLOAT64):
            return None
        members.append(value)
        value = value.inputs[0]
    if value.op != "reduce" or value.shape != kept or value.params != (combine, (value.ndim,)):
        return None
    members.append(value)
    if (operand := value.inputs[0]).op == "cast" and (operand.inputs[0].dtype, operand.dtype) == (FLOAT32, FLOAT64):
        members.append(operand)
        return operand.inputs[0]
    return operand


def _is_one(value: Value) -> bool:
    while value.op == "cast" and not value.shape:
        value = value.inputs[0]
    return value.op == "const" and value.params == 1


def _softmax(weights: Value) -> tuple[Value, list[Value]] | None:
    """If the weights are exp(x - max(x)) over their sum, along rows: x, and the values from there to them."""
    members = [weights]
    if weights.op not in ("multiply", "divide"):
        return None
    grown, total = weights.inputs
    if weights.op == "multiply":
        if total.op != "divide" or not _is_one(total.inputs[0]):
            return None
        members.append(total)
        total = total.inputs[1]
    if grown.op != "exp" or (shifted := grown.inputs[0]).op != "subtract":
        return None
    scores, peak = shifted.inputs
    if _of_rows(total, "add", members) is not grown or _of_rows(peak, "maximum", members) is not scores:
        return None
    return (scores, [*members, grown, shifted]) if peak.shape[:-1] == total.shape[:-1] == scores.shape[:-1] else None


def _chain(scores: Value) -> list[Value] | None:
    """A product of the scores' shape, and the elementwise values between it and them, in order."""
    seen, pending = {scores}, [scores]
    while pending and len(seen) <= 4 * _MAX_SCORING:
        if (value := pending.pop()).op in ELEMENTWISE:
            found = [x for x in value.inputs if x.shape == scores.shape and x not in seen]
            seen.update(found)
            pending += found
    ordered = sorted(seen, key=lambda value: value.index)
    chain = [value for value in ordered if _is_product(value)][-1:]
    for value in ordered:
        if value.op in ELEMENTWISE and any(operand in chain for operand in value.inputs):
            chain.append(value)
    sound = all(value.op != "bounded" and value.dtype.kind != "c" for value in chain)
    return chain if sound and scores in chain and len(chain) <= _MAX_SCORING else None
