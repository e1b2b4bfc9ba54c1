"""Activations, norms and attention. They compute narrow floats in float32 and round once, to their input's dtype."""

import math
from typing import Literal

from ...dtypes import BOOL, FLOATS
from ...errors import DTypeError, ShapeError
from ...layout import normalize_axis
from ...trace import Value
from ..creation import diagonal_offsets
from ..elementwise import abs, astype, erf, exp, expm1, log, maximum, sqrt, square, tanh, where, widened
from ..movement import matrix_transpose
from ..products import matmul
from ..reductions import max, mean, sum
from ..table import op


def _floating(x: Value) -> Value:
    if x.dtype not in FLOATS:
        raise DTypeError(f"needs a floating-point array, not {x.dtype}")
    return widened(x)


@op
def relu(x: Value) -> Value:
    """max(x, 0)."""
    return maximum(x, x.trace.lift(False))


@op
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x))."""
    wide = _floating(x)
    small = exp(-abs(wide))
    return astype(where(wide < 0, small, 1) / (1 + small), dtype=x.dtype)


@op
def silu(x: Value) -> Value:
    """x * sigmoid(x)."""
    wide = _floating(x)
    return astype(wide * sigmoid(wide), dtype=x.dtype)


@op
def elu(x: Value, alpha: Value | None = None) -> Value:
    """x where it is not negative, and alpha * (exp(x) - 1) elsewhere. alpha defaults to 1."""
    wide = _floating(x)
    below = expm1(wide) if alpha is None else astype(alpha, dtype=wide.dtype) * expm1(wide)
    return astype(where(wide < 0, below, wide), dtype=x.dtype)


@op
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    """x times the normal distribution function of x, or its tanh approximation."""
    wide = _floating(x)
    if approximate == "tanh":
        gate = tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * (wide * wide * wide)))
    else:
        gate = erf(wide * math.sqrt(0.5))
    return astype(0.5 * wide * (1 + gate), dtype=x.dtype)


def _shifted(x: Value, axis: int) -> Value:
    wide = _floating(x)
    return wide - max(wide, axis=axis, keepdims=True) if x.shape[normalize_axis(axis, x.ndim)] else wide


@op
def softmax(x: Value, *, axis: int = -1) -> Value:
    """exp(x), scaled to sum to 1 along an axis."""
    weights = exp(_shifted(x, axis))
    return astype(weights * (1 / sum(weights, axis=axis, keepdims=True)), dtype=x.dtype)


@op
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """log(softmax(x)), without underflow on the way."""
    shifted = _shifted(x, axis)
    return astype(shifted - log(sum(exp(shifted), axis=axis, keepdims=True)), dtype=x.dtype)


def _normalized(wide: Value, weight: Value | None, bias: Value | None, eps: float) -> Value:
    for operand in (weight, bias):
        if operand is not None:
            operand.layout.broadcast(wide.shape)
    result = wide * (1 / sqrt(mean(square(wide), axis=-1, keepdims=True) + eps))
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


@op
def layer_norm(x: Value, weight: Value | None = None, bias: Value | None = None, *, eps: float = 1e-5) -> Value:
    """Gives the last axis zero mean and unit variance, then scales and shifts it."""
    wide = _floating(x)
    return astype(_normalized(wide - mean(wide, axis=-1, keepdims=True), weight, bias, eps), dtype=x.dtype)


@op
def rms_norm(x: Value, weight: Value | None = None, *, eps: float = 1e-6) -> Value:
    """Gives the last axis unit root mean square, then scales it."""
    return astype(_normalized(_floating(x), weight, None, eps), dtype=x.dtype)


@op
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Value:
    """softmax(query @ key.mT * scale) @ value, on (..., tokens, features); scale defaults to features**-0.5.

    A bool mask is true where a query may see a key; a float mask is added to the scores. With `causal`,
    the queries are the last tokens, and each sees the keys up to its own.
    """
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError(f"needs (..., tokens, features), not {query.shape}, {key.shape} and {value.shape}")
    weights = softmax(attention_scores(query, key, mask, causal=causal, scale=scale))
    return astype(matmul(weights, _floating(value)), dtype=query.dtype)


def attention_scores(
    query: Value, key: Value, mask: Value | None = None, *, causal: bool, scale: float | None
) -> Value:
    scores = matmul(_floating(query), matrix_transpose(_floating(key)))
    scores = scores * ((query.shape[-1] or 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + _floating(mask)
    if causal:
        queries, keys = scores.shape[-2:]
        scores = where(diagonal_offsets(query.trace, queries, keys) <= keys - queries, scores, -math.inf)
    return scores
