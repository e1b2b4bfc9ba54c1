"""The rules of convolution and pooling. Each element gathers from the windows that hold it."""

import functools
import itertools
import math
from typing import Any

from ..dtypes import INT32
from ..graft import apart
from ..ops.complex import conj
from ..ops.creation import iota
from ..ops.elementwise import add, astype, equal, floor_divide, isnan, where, widened
from ..ops.indexing import taken
from ..ops.movement import expand_dims, flip, permute_dims, reshape
from ..ops.nn.convolution import conv2d, conv_transpose2d
from ..ops.nn.windows import UNROLLED_TAPS, Margins, Steps, padded, pair, windows
from ..ops.pieces import tap
from ..trace import Value
from .backward import cotangent
from .table import Cotangents, op_rule


@op_rule("conv2d")
def _conv2d(
    g: Value, y: Value, x: Value, weight: Value, *bias: Value,
    stride: Steps, padding: Margins, dilation: Steps, groups: int,
) -> Cotangents:  # fmt: skip
    (outputs, each, *size), weight = weight.shape, conj(weight)
    reach = [gap * (taps - 1) for gap, taps in zip(pair(dilation), size)]
    rows, columns = [span - margin for span, margin in zip(reach, pair(padding))]
    if not x.size:
        return []
    if pair(stride) == (1, 1) and min(rows, columns) >= 0:
        turned = permute_dims(reshape(weight, shape=(groups, outputs // groups, each, *size)), axes=(0, 2, 1, 3, 4))
        turned = reshape(flip(turned, axis=(3, 4)), shape=(groups * each, outputs // groups, *size)).dense()
        return [conv2d(g, turned, padding=(rows, columns), dilation=dilation, groups=groups)]
    down, across = [
        (length + 2 * margin - span - 1) % step
        for length, margin, span, step in zip(x.shape[2:], pair(padding), reach, pair(stride))
    ]
    options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return [conv_transpose2d(g, weight, output_padding=(down, across), **options)]


@op_rule("conv_transpose2d")
def _conv_transpose2d(
    g: Value, y: Value, x: Value, weight: Value, *bias: Value, output_padding: Margins, **options: Any
) -> Cotangents:
    """It is the transpose of `conv2d`, whose output may have a few more rows and columns than x."""

    def convolved(g: Value, weight: Value) -> Value:
        whole = conv2d(g, weight, **options)
        return whole.view(whole.layout.slice(2, slice(x.shape[2])).slice(3, slice(x.shape[3])))

    def of_weight(g: Value, weight: Value, x: Value) -> Value:
        result = convolved(g, conj(weight))
        return cotangent(weight, result, astype(x, dtype=result.dtype))

    return convolved(g, conj(weight)), apart(of_weight, [g, weight, x])


@op_rule("max_pool2d")
def _max_pool2d(
    g: Value, y: Value, x: Value, *, kernel_size: Steps, stride: Steps | None, padding: Margins
) -> Cotangents:
    """The first largest element of a window gets its cotangent."""
    size, steps, margins = pair(kernel_size), pair(stride or kernel_size), pair(padding)
    if math.prod(size) > UNROLLED_TAPS:
        return []
    trace, planes = x.trace, x.shape[:2]
    seen = windows(padded(widened(x), margins, -math.inf), size, steps)
    winner = astype(trace.lift(0), dtype=INT32)
    for number, index in reversed([*enumerate(itertools.product(*map(range, size)))]):
        found = tap(seen, (2, 3), index)
        winner = where(equal(found, y) | isnan(found), number, winner)

    def holders(axis: int, back: int) -> tuple[Value, Value]:
        """For each row or column: a window that may hold it, and the tap at which it does, or a negative number."""
        place = iota(trace, size=x.shape[2 + axis]) + margins[axis]
        window = floor_divide(place, trace.lift(steps[axis])) - back
        offset = place - window * steps[axis]
        holds = (window >= 0) & (window < y.shape[2 + axis]) & (offset < size[axis])
        return where(holds, window, 0), astype(where(holds, offset, -UNROLLED_TAPS), dtype=INT32)

    terms = []
    for up, left in itertools.product(*[range(-(-taps // step)) for taps, step in zip(size, steps)]):
        (row, down), (column, across) = holders(0, up), holders(1, left)
        places = reshape(expand_dims(row, axis=1) * y.shape[3] + column, shape=(-1,))
        taps = reshape(expand_dims(down, axis=1) * size[1] + across, shape=(-1,))
        won, share = (taken(reshape(each, shape=(*planes, -1)), places, 2) for each in (winner, g))
        terms.append(where(equal(won, taps), share, 0))
    return [reshape(functools.reduce(add, terms), shape=x.shape)]
