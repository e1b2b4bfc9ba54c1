"""Convolutions: cross-correlation with zero padding, channels first, as in torch."""

import functools
import itertools
import math
from typing import NamedTuple

from ...dtypes import promote
from ...errors import ShapeError
from ...layout import Layout, checked_size
from ...trace import Trace, Value
from ..creation import filled, iota
from ..elementwise import add, astype, equal, maximum, primitive, where, widened
from ..indexing import taken
from ..movement import along, expand_dims, matrix_transpose, permute_dims, reshape, squeeze, written
from ..pieces import SCRATCH_BYTES, part, pieces, tap
from ..products import Contraction, contracted, matmul
from ..reductions import sum
from ..table import op
from .windows import UNROLLED_TAPS, Margin, Margins, Pair, Step, Steps, padded, pair, require_rank, windows

_UNROLLED_TERMS = 16


def _correlate(x: Value, weight: Value, stride: Pair, dilation: Pair, groups: int) -> Value:
    """Without padding. It is the product of the weight with a view of the windows."""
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
    seen = permute_dims(seen, axes=(1, 2, 3, 0, 4, 5))
    if groups > 1:
        weight, seen = (reshape(v, shape=(groups, v.shape[0] // groups, *v.shape[1:])) for v in (weight, seen))
    product = reshape(contracted(weight, seen, Contraction(inner=3)), shape=(outputs, batch, rows, columns))
    return permute_dims(product, axes=(1, 0, 2, 3))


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
    x = padded(x, padding)
    return _biased(_correlate(x, weight, pair(stride), pair(dilation), groups), bias)


class _Spread(NamedTuple):
    """One axis of a transposed convolution."""

    length: int
    taps: int
    extent: int
    stride: int
    dilation: int
    padding: int

    @property
    def cell(self) -> int:
        """The inputs that reach one output. Work is split into cells of that many, so that neighbours share few."""
        return self.dilation * (self.taps - 1) // self.stride + 1

    def block(self, trace: Trace, cells: slice) -> tuple[slice, slice, Value, Value, Value]:
        """The outputs and inputs of some cells; then for each term and output, its tap, its input and if it exists."""
        length, taps, extent, stride, dilation, padding = self
        start, stop = cells.start * self.cell * stride, min(cells.stop * self.cell * stride, extent)
        low = min(max(-((dilation * (taps - 1) - padding - start) // stride), 0), length - 1)
        high = max((stop - 1 + padding) // stride, low) + 1
        # The solutions of input * stride + tap * dilation = place lie `fewer` inputs and `more` taps apart.
        common = math.gcd(stride, dilation)
        fewer, more = dilation // common, stride // common
        place = iota(trace, size=stop - start) + (start + padding)
        first_tap = _rest(_rest(_over(place, common), more) * pow(fewer, -1, more), more)
        first_input = _over(place - first_tap * dilation, stride)
        skipped = _over(maximum(first_input + (fewer - length), trace.lift(0)), fewer)
        turns = skipped + expand_dims(iota(trace, size=min(-(-taps // more), -(-length // fewer))), axis=1)
        inputs, tap = first_input - turns * fewer, first_tap + turns * more
        present = equal(_rest(place, common), 0) & (inputs >= 0) & (tap < taps)
        return slice(start, stop), slice(low, high), where(present, tap, 0), where(present, inputs - low, 0), present


def _over(x: Value, divisor: int) -> Value:
    return x if divisor == 1 else primitive("divide", x, astype(x.trace.lift(divisor), dtype=x.dtype))


def _rest(x: Value, divisor: int) -> Value:
    return x - _over(x, divisor) * divisor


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
    shape = batch, groups * each, *extents
    checked_size(shape, x.dtype.itemsize)
    if 0 in shape or not inputs:
        return _biased(filled(x, 0, shape), bias)
    axes = [_Spread(*sizes) for sizes in zip(lengths, size, extents, stride, dilation, padding)]
    matrices = matrix_transpose(reshape(weight, shape=(groups, inputs // groups, -1)))
    unit = math.prod([min(axis.cell, axis.length) * axis.taps for axis in axes]) * (shape[1] * x.dtype.itemsize + 32)
    unit //= 1 + 4 * weight.nbytes // SCRATCH_BYTES  # each piece reads all the weight, so a large one gets large pieces
    result = x.trace.new("empty", (), x.dtype, shape)
    # Each input times each tap is one matrix product, and each output then sums the few products that land on it.
    for images, *cells in pieces((batch, *[-(-axis.extent // (axis.cell * axis.stride)) for axis in axes]), unit):
        (rows, down, tap_down, from_row, in_rows), (columns, across, tap_across, from_column, in_columns) = (
            axis.block(x.trace, cell) for axis, cell in zip(axes, cells)
        )
        patch = x.view(part(x.layout, (0, 2, 3), (images, down, across)).permute((1, 0, 2, 3)))
        count, height, width = patch.shape[1:]
        products = matmul(matrices, reshape(patch, shape=(groups, inputs // groups, -1)))
        products = reshape(products, shape=(shape[1], -1))
        # For each image and channel, a view that starts at its first product and spans them all.
        plane, image = count * height * width, height * width
        layout = Layout((count, shape[1], products.shape[1] - plane + image), (image, products.shape[1], 1))
        firsts = expand_dims(tap_down * (size[1] * plane) + from_row * width, axis=(1, 3))
        places = firsts + expand_dims(tap_across * plane + from_column, axis=1)
        present = expand_dims(in_rows, axis=(1, 3)) & expand_dims(in_columns, axis=1)
        source = products.memory().view(layout)
        if math.prod(places.shape[:2]) > _UNROLLED_TERMS:
            total = sum(where(present, widened(taken(source, places, 2)), 0), axis=(2, 3))
        else:
            terms = [
                where(tap(present, (0, 1), index), widened(taken(source, tap(places, (0, 1), index), 2)), 0)
                for index in itertools.product(*map(range, places.shape[:2]))
            ]
            total = functools.reduce(add, terms)
        target = part(Layout.contiguous(shape), (0, 2, 3), (images, rows, columns))
        result = written(result, astype(total, dtype=x.dtype), target)
    return _biased(result, bias)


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
