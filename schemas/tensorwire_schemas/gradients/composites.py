"""Rules for ops whose primitives work on bits, are slow to go back through, or pick an unusual slope at a kink."""

import math
from typing import Any

from ..dtypes import BOOL, COMPLEX
from ..graft import apart
from ..layout import normalize_axis
from ..ops.elementwise import astype, equal, exp, where, widened
from ..ops.indexing import scatter_add
from ..ops.movement import matrix_transpose
from ..ops.nn.layers import attention_scores, sigmoid, softmax
from ..ops.products import matmul
from ..ops.reductions import max, std, sum
from ..trace import Value
from .backward import cotangent
from .places import zeros
from .table import Cotangents, fitted, op_rule, scaled


@op_rule("abs")
def _abs(g: Value, y: Value, x: Value) -> Cotangents:
    return [] if x.dtype in COMPLEX else [where(x < 0, -g, where(equal(x, 0), 0, g))]


@op_rule("sign")
def _sign(g: Value, y: Value, x: Value) -> Cotangents:
    return [] if x.dtype in COMPLEX else [None]


@op_rule("std")
def _std(g: Value, y: Value, x: Value, **params: Any) -> Cotangents:
    return [apart(lambda g, x: cotangent(x, std(x, **params), g), [where(equal(y, 0), 0, g), x])]


@op_rule("logaddexp")
def _logaddexp(g: Value, y: Value, a: Value, b: Value) -> Cotangents:
    gap = widened(astype(a, dtype=y.dtype)) - b
    gap = where(equal(a, b) & ~equal(gap, 0), 0, gap)  # equal infinities
    return g * sigmoid(gap), g * sigmoid(-gap)


@op_rule("relu")
def _relu(g: Value, y: Value, x: Value) -> Cotangents:
    return [where(y <= 0, 0, g)]


@op_rule("sigmoid")
def _sigmoid(g: Value, y: Value, x: Value) -> Cotangents:
    return [scaled(g, sigmoid(widened(x)) * sigmoid(-widened(x)))]


@op_rule("softmax")
def _softmax(g: Value, y: Value, x: Value, *, axis: int) -> Cotangents:
    weighted = scaled(widened(y), widened(g))
    return [weighted - y * sum(weighted, axis=axis, keepdims=True)]


@op_rule("log_softmax")
def _log_softmax(g: Value, y: Value, x: Value, *, axis: int) -> Cotangents:
    return [g - exp(widened(y)) * sum(widened(g), axis=axis, keepdims=True)]


@op_rule("attention")
def _attention(g: Value, y: Value, query: Value, key: Value, value: Value, *mask: Value, **params: Any) -> Cotangents:
    scores = attention_scores(query, key, *mask, **params)
    weights, g = softmax(scores), widened(g)
    if scores.size and (mask or key.shape[-2] < query.shape[-2]):  # a query that sees no key must not spoil the others
        weights = where(equal(max(scores, axis=-1, keepdims=True), -math.inf), 0, weights)
    weighted = weights * fitted(matmul(g, matrix_transpose(widened(value))), weights)
    of_scores = weighted - weights * sum(weighted, axis=-1, keepdims=True)

    def through_scores(index: int) -> Value:
        return apart(
            lambda g, *inputs: cotangent(inputs[index], attention_scores(*inputs, **params), g),
            [of_scores, query, key, *mask],
        )

    of_mask = [None if x.dtype == BOOL else through_scores(2) for x in mask]
    return through_scores(0), through_scores(1), matmul(matrix_transpose(weights), g), *of_mask


@op_rule("gather", "take_along_axis")
def _gather(g: Value, y: Value, x: Value, indices: Value, *, axis: int | None) -> Cotangents:
    """Adding along one axis leaves the others to run in parallel."""
    if axis is None or indices.shape != y.shape:
        return []
    axis = normalize_axis(axis, x.ndim)
    if (x.shape[:axis], x.shape[axis + 1 :]) != (y.shape[:axis], y.shape[axis + 1 :]):
        return []
    return [scatter_add(zeros(x), where(indices < 0, indices + x.shape[axis], indices), g, axis=axis)]


@op_rule("cbrt")
def _cbrt(g: Value, y: Value, x: Value) -> Cotangents:
    return [scaled(g, 1 / (3 * y * y))]


@op_rule("exp2")
def _exp2(g: Value, y: Value, x: Value) -> Cotangents:
    return [scaled(g, y * math.log(2))]


@op_rule("nextafter")
def _nextafter(g: Value, y: Value, x1: Value, x2: Value) -> Cotangents:
    return g, None
