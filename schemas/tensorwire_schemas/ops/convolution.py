"""Convolutions: cross-correlation with zero padding, channels first, as in torch."""

import functools
import itertools
import math

from ..dtypes import promote
from ..errors import ShapeError
from ..layout import Layout
from ..trace import Value
from .creation import filled
from .elementwise import add, astype, widened
from .indexing import along
from .linalg import matmul
from .movement import expand_dims, flip, permute_dims, reshape, squeeze, written
from .pieces import part, pieces
from .table import op
from .windows import UNROLLED_TAPS, Margin, Margins, Pair, Step, Steps, padded, pair, require_rank, tap, windows


def _correlate(x: Value, weight: Value, stride: Pair, dilation: Pair, groups: int) -> Value:
    """Without padding. The windows are copied into columns, a bounded block at a time, for a matrix product."""
    outputs, channels, *size = weight.shape
    seen = windows(x, (size[0], size[1]), stride, dilation)
    batch, (rows, columns) = x.shape[0], seen.shape[4:]
    shape, taps, each = (batch, outputs, rows, columns), channels * math.prod(size), outputs // groups
    if not taps or 0 in shape:
        return filled(x, 0, shape)
    if each <= 2 and taps <= UNROLLED_TAPS:  # as in a depthwise convolution: too thin for a matrix product
        seen = reshape(seen, shape=(batch, groups, 1, channels, *seen.shape[2:]))
        weight = reshape(weight, shape=(1, groups, each, channels, *size, 1, 1))
        terms = [
            widened(tap(seen, (3, 4, 5), index)) * widened(tap(weight, (3, 4, 5), index))
            for index in itertools.product(range(channels), *map(range, size))
        ]
        return reshape(astype(functools.reduce(add, terms), dtype=x.dtype), shape=shape)
    matrices = reshape(weight, shape=(groups, each, taps))
    result = x.trace.new("empty", (), x.dtype, shape)
    for block in pieces((batch, rows, columns), (groups * taps + outputs) * x.dtype.itemsize):
        patches = seen.view(part(seen.layout, (0, 4, 5), block).permute((1, 2, 3, 0, 4, 5)))
        product = matmul(matrices, reshape(patches, shape=(groups, taps, -1)))
        product = permute_dims(reshape(product, shape=(outputs, *patches.shape[3:])), axes=(1, 0, 2, 3))
        result = written(result, product, part(Layout.contiguous(shape), (0, 2, 3), block))
    return result


def _operands(x: Value, weight: Value, groups: int, transposed: bool) -> tuple[Value, Value]:
    require_rank(x, 4, "the input")
    require_rank(weight, 4, "the weight")
    if weight.shape[0] % groups or x.shape[1] != (weight.shape[0] if transposed else weight.shape[1] * groups):
        order = "(in, out / groups, ...)" if transposed else "(out, in / groups, ...)"
        raise ShapeError(f"{x.shape[1]} channels in {groups} groups do not fit a weight {order} of {weight.shape[:2]}")
    dtype = promote(x.dtype, weight.dtype)
    return astype(x, dtype=dtype), astype(weight, dtype=dtype)


def _biased(result: Value, bias: Value | None) -> Value:
    if bias is not None and bias.shape != result.shape[1:2]:
        raise ShapeError(f"the bias needs shape {result.shape[1:2]}, not {bias.shape}")
    return result if bias is None else result + along(bias, 1, 4)


@op
def conv2d(
    x: Value, weight: Value, bias: Value | None = None, *,
    stride: Steps = 1, padding: Margins = 0, dilation: Steps = 1, groups: Step = 1,
) -> Value:  # fmt: skip
    """x is (batch, in, rows, columns), and the weight (out, in / groups, rows, columns)."""
    x, weight = _operands(x, weight, groups, transposed=False)
    x = padded(x, tuple([(margin, margin) for margin in pair(padding)]))
    return _biased(_correlate(x, weight, pair(stride), pair(dilation), groups), bias)


@op
def conv_transpose2d(
    x: Value, weight: Value, bias: Value | None = None, *,
    stride: Steps = 1, padding: Margins = 0, output_padding: Margins = 0, dilation: Steps = 1, groups: Step = 1,
) -> Value:  # fmt: skip
    """Tap j of input i adds to output i * stride + j * dilation - padding. The weight is (in, out / groups, ...)."""
    x, weight = _operands(x, weight, groups, transposed=True)
    (batch, inputs, *lengths), (_, each, *size) = x.shape, weight.shape
    stride, padding, dilation = pair(stride), pair(padding), pair(dilation)
    extents = [
        (n - 1) * s - 2 * p + d * (k - 1) + extra + 1
        for n, s, p, d, k, extra in zip(lengths, stride, padding, dilation, size, pair(output_padding))
    ]
    if min(*extents, *lengths, *size) < 1:
        raise ShapeError(
            f"input size {tuple(lengths)} and window {tuple(size)} give an output of size {tuple(extents)}"
        )
    # Taps that lie a period apart reach the same outputs. So each phase of the period is a plain convolution,
    # and all the phases are computed as the channels of one, and then interleaved.
    common = [math.gcd(s, d) for s, d in zip(stride, dilation)]
    phases = [min(s // g, k) for s, g, k in zip(stride, common, size)]
    gaps = dilation[0] // common[0], dilation[1] // common[1]
    taps = [-(-k // count) for k, count in zip(size, phases)]
    weight = padded(weight, tuple([(0, -k % count) for k, count in zip(size, phases)]))
    weight = reshape(weight, shape=(groups, inputs // groups, each, taps[0], phases[0], taps[1], phases[1]))
    weight = permute_dims(flip(weight, axis=(3, 5)), axes=(0, 2, 4, 6, 1, 3, 5))
    weight = reshape(weight, shape=(groups * each * math.prod(phases), inputs // groups, *taps))
    x = padded(x, tuple([((count - 1) * gap,) * 2 for count, gap in zip(taps, gaps)]))
    parts = _correlate(x, weight, (1, 1), gaps, groups)
    parts = reshape(parts, shape=(batch, groups * each, *phases, *parts.shape[2:]))

    reach = [(n - 1) * s + (count - 1) * d + 1 for n, s, count, d in zip(parts.shape[4:], stride, phases, dilation)]
    whole = Layout.contiguous((*parts.shape[:2], *[max(r, p + n) for r, p, n in zip(reach, padding, extents)]))
    steps = [base * step for base, step in zip(whole.strides[2:] * 2, dilation + stride)]
    full = x.trace.new("empty", (), x.dtype, whole.shape) if parts.size == whole.size else filled(x, 0, whole.shape)
    full = written(full, parts, Layout(parts.shape, (*whole.strides[:2], *steps)))
    return _biased(full.view(part(full.layout, (2, 3), [slice(p, p + n) for p, n in zip(padding, extents)])), bias)


def _as_row(x: Value, what: str) -> Value:
    require_rank(x, 3, what)
    return expand_dims(x, axis=2)


@op
def conv1d(
    x: Value, weight: Value, bias: Value | None = None, *,
    stride: Step = 1, padding: Margin = 0, dilation: Step = 1, groups: Step = 1,
) -> Value:  # fmt: skip
    """x is (batch, in, length), and the weight (out, in / groups, length)."""
    result = conv2d(
        _as_row(x, "the input"), _as_row(weight, "the weight"), bias,
        stride=(1, stride), padding=(0, padding), dilation=(1, dilation), groups=groups,
    )  # fmt: skip
    return squeeze(result, axis=2)


@op
def conv_transpose1d(
    x: Value, weight: Value, bias: Value | None = None, *,
    stride: Step = 1, padding: Margin = 0, output_padding: Margin = 0, dilation: Step = 1, groups: Step = 1,
) -> Value:  # fmt: skip
    """Tap j of input i adds to output i * stride + j * dilation - padding. The weight is (in, out / groups, length)."""
    result = conv_transpose2d(
        _as_row(x, "the input"), _as_row(weight, "the weight"), bias,
        stride=(1, stride), padding=(0, padding), output_padding=(0, output_padding), dilation=(1, dilation),
        groups=groups,
    )  # fmt: skip
    return squeeze(result, axis=2)
