"""Neural-network functions. They compute narrow floats in float32, and round once at the end."""

from __future__ import annotations

from typing import Literal

from . import _record
from ._arguments import integer
from ._array import LazyBuffer, Operand
from ._elementwise import unary

__all__ = ["attention", "gelu", "layer_norm", "log_softmax", "relu", "rms_norm", "sigmoid", "silu", "softmax"]

relu = unary("relu")
sigmoid = unary("sigmoid")
silu = unary("silu")


def gelu(x: Operand, /, approximate: Literal["none", "tanh"] | bool = "none") -> LazyBuffer:
    """x times the normal distribution function of x. "tanh" or True picks the approximation that GPT-2 uses."""
    form = ("tanh" if approximate else "none") if isinstance(approximate, bool) else approximate
    return _record.apply("gelu", (x,), {"approximate": form})


def softmax(x: Operand, /, axis: int = -1) -> LazyBuffer:
    """exp(x), scaled to sum to 1 along an axis."""
    return _record.apply("softmax", (x,), {"axis": integer(axis)})


def log_softmax(x: Operand, /, axis: int = -1) -> LazyBuffer:
    """log(softmax(x)), without underflow on the way."""
    return _record.apply("log_softmax", (x,), {"axis": integer(axis)})


def layer_norm(
    x: Operand, /, weight: Operand | None = None, bias: Operand | None = None, eps: float = 1e-5
) -> LazyBuffer:
    """Gives the last axis zero mean and unit variance, then scales and shifts it."""
    operands = x, 1 if weight is None else weight, 0 if bias is None else bias
    return _record.apply("layer_norm", operands, {"eps": float(eps)})


def rms_norm(x: Operand, /, weight: Operand | None = None, eps: float = 1e-6) -> LazyBuffer:
    """Gives the last axis unit root mean square, then scales it."""
    return _record.apply("rms_norm", (x,) if weight is None else (x, weight), {"eps": float(eps)})


def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    /,
    mask: Operand | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> LazyBuffer:
    """softmax(query @ key.mT * scale) @ value, on (..., tokens, features); scale defaults to features**-0.5.

    A bool mask is true where a query may see a key; a float mask is added to the scores. With `causal`,
    the queries are the last tokens, and each sees the keys up to its own.
    """
    operands = (query, key, value) if mask is None else (query, key, value, mask)
    return _record.apply(
        "attention", operands, {"causal": bool(causal), "scale": None if scale is None else float(scale)}
    )
