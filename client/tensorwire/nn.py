"""Neural-network functions, with torch's conventions. They compute narrow floats in float32."""

from __future__ import annotations

from typing import Literal

from numpy.typing import DTypeLike

from tensorwire_schemas.ops.quantized import Format

from . import _record
from ._arguments import Axes, dtype_name, integer, pair, plain
from ._array import LazyBuffer, Operand
from ._elementwise import unary

__all__ = [
    "attention", "avg_pool2d", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "dequantize", "elu", "gelu",
    "layer_norm", "log_softmax", "max_pool2d", "quantize", "quantized_matmul", "relu", "rms_norm", "sigmoid", "silu",
    "softmax", "upsample_bilinear2d", "upsample_nearest1d", "upsample_nearest2d",
]  # fmt: skip

relu = unary("relu")
"""max(x, 0)."""
sigmoid = unary("sigmoid")
"""1 / (1 + exp(-x))."""
silu = unary("silu")
"""x * sigmoid(x)."""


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


def elu(x: Operand, /, alpha: float = 1.0) -> LazyBuffer:
    """x where it is not negative, and alpha * (exp(x) - 1) elsewhere."""
    return _record.apply("elu", (x, float(alpha)))


def _convolve(op: str, x: Operand, weight: Operand, bias: Operand | None, groups: int, **sizes: Axes) -> LazyBuffer:
    params = {name: pair(size) if op.endswith("2d") else integer(size) for name, size in sizes.items()}
    return _record.apply(op, (x, weight) if bias is None else (x, weight, bias), {**params, "groups": integer(groups)})


def conv1d(
    x: Operand, /, weight: Operand, bias: Operand | None = None,
    stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1,
) -> LazyBuffer:  # fmt: skip
    """Cross-correlates (batch, in, length) with a weight (out, in / groups, length), as torch does."""
    return _convolve("conv1d", x, weight, bias, groups, stride=stride, padding=padding, dilation=dilation)


def conv2d(
    x: Operand, /, weight: Operand, bias: Operand | None = None,
    stride: Axes = 1, padding: Axes = 0, dilation: Axes = 1, groups: int = 1,
) -> LazyBuffer:  # fmt: skip
    """Cross-correlates (batch, in, rows, columns) with a weight (out, in / groups, rows, columns), as torch does."""
    return _convolve("conv2d", x, weight, bias, groups, stride=stride, padding=padding, dilation=dilation)


def conv_transpose1d(
    x: Operand, /, weight: Operand, bias: Operand | None = None,
    stride: int = 1, padding: int = 0, output_padding: int = 0, groups: int = 1, dilation: int = 1,
) -> LazyBuffer:  # fmt: skip
    """The transpose of `conv1d`, with a weight (in, out / groups, length)."""
    sizes = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    return _convolve("conv_transpose1d", x, weight, bias, groups, **sizes)


def conv_transpose2d(
    x: Operand, /, weight: Operand, bias: Operand | None = None,
    stride: Axes = 1, padding: Axes = 0, output_padding: Axes = 0, groups: int = 1, dilation: Axes = 1,
) -> LazyBuffer:  # fmt: skip
    """The transpose of `conv2d`, with a weight (in, out / groups, rows, columns)."""
    sizes = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    return _convolve("conv_transpose2d", x, weight, bias, groups, **sizes)


def _pool(op: str, x: Operand, size: Axes, stride: Axes | None, padding: Axes) -> LazyBuffer:
    params = {"kernel_size": pair(size), "stride": pair(size if stride is None else stride), "padding": pair(padding)}
    return _record.apply(op, (x,), params)


def max_pool2d(x: Operand, /, kernel_size: Axes, stride: Axes | None = None, padding: Axes = 0) -> LazyBuffer:
    """The largest element of each window of (batch, channels, rows, columns). The stride defaults to the window."""
    return _pool("max_pool2d", x, kernel_size, stride, padding)


def avg_pool2d(x: Operand, /, kernel_size: Axes, stride: Axes | None = None, padding: Axes = 0) -> LazyBuffer:
    """The mean of each window of (batch, channels, rows, columns), in which padding counts as zeros."""
    return _pool("avg_pool2d", x, kernel_size, stride, padding)


def upsample_nearest1d(x: Operand, /, size: int) -> LazyBuffer:
    """Resizes (batch, channels, length). Output i is input floor(i * (in / out))."""
    return _record.apply("upsample_nearest1d", (x,), {"size": integer(size)})


def upsample_nearest2d(x: Operand, /, size: Axes) -> LazyBuffer:
    """Resizes (batch, channels, rows, columns). On each axis, output i is input floor(i * (in / out))."""
    return _record.apply("upsample_nearest2d", (x,), {"size": pair(size)})


def upsample_bilinear2d(
    x: Operand, /, size: Axes, align_corners: bool = False, scale_h: float | None = None, scale_w: float | None = None
) -> LazyBuffer:
    """Resizes (batch, channels, rows, columns) by linear blends. A scale replaces out / in unless corners align."""
    params = {
        "size": pair(size),
        "align_corners": bool(align_corners),
        "scale_h": plain(scale_h),
        "scale_w": plain(scale_w),
    }
    return _record.apply("upsample_bilinear2d", (x,), params)


def quantize(x: Operand, /, format: Format) -> LazyBuffer:
    """Encodes the last axis, whose size is a multiple of 32, as the uint8 blocks of GGML's "q8_0" or "q4_0"."""
    return _record.apply("quantize", (x,), {"format": plain(format)})


def dequantize(x: Operand, /, format: Format, dtype: DTypeLike = "float32") -> LazyBuffer:
    """The elements of uint8 blocks that lie along the last axis."""
    return _record.apply("dequantize", (x,), {"format": plain(format), "dtype": dtype_name(dtype)})


def quantized_matmul(x: Operand, /, weight: Operand, format: Format) -> LazyBuffer:
    """x @ dequantize(weight).T, for a weight with a row for each output. No dense copy of the weight is kept."""
    return _record.apply("quantized_matmul", (x, weight), {"format": plain(format)})
