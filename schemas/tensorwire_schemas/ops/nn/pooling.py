"""The largest element and the mean of each window."""

import functools
import math
from collections.abc import Callable

from ...dtypes import BOOL, FLOATS, INEXACT, integer_range
from ...errors import DTypeError, ShapeError
from ...trace import Number, Value
from ..elementwise import add, astype, maximum, noncomplex, widened
from ..pieces import tap
from ..reductions import max, sum
from ..table import op
from .windows import UNROLLED_TAPS, Margins, Steps, padded, pair, require_rank, windows


def _pool(
    x: Value, size: Steps, stride: Steps | None, padding: Margins, fill: Number,
    combine: Callable[[Value, Value], Value], reduce: Callable[..., Value],
) -> Value:  # fmt: skip
    require_rank(x, 4, "the input")
    size = rows, columns = pair(size)
    if any(2 * margin > taps for margin, taps in zip(pair(padding), size)):
        raise ShapeError(f"padding {padding} is more than half of the window {size}")
    seen = windows(padded(x, padding, fill), size, pair(stride or size))
    if rows * columns > UNROLLED_TAPS:
        return reduce(widened(seen), axis=(2, 3))
    return functools.reduce(combine, [widened(tap(seen, (2, 3), (i, j))) for i in range(rows) for j in range(columns)])


@op
def max_pool2d(x: Value, *, kernel_size: Steps, stride: Steps | None = None, padding: Margins = 0) -> Value:
    """The largest element of each window of (batch, channels, rows, columns). The stride defaults to the window."""
    lowest = -math.inf if noncomplex(x).dtype in FLOATS else False if x.dtype == BOOL else integer_range(x.dtype)[0]
    wide = widened(x) if x.dtype.itemsize == 1 else x  # float8 has no infinity to pad with
    return astype(_pool(wide, kernel_size, stride, padding, lowest, maximum, max), dtype=x.dtype)


@op
def avg_pool2d(x: Value, *, kernel_size: Steps, stride: Steps | None = None, padding: Margins = 0) -> Value:
    """The mean of each window of (batch, channels, rows, columns), in which padding counts as zeros."""
    if x.dtype not in INEXACT:
        raise DTypeError(f"the mean of {x.dtype} elements is not {x.dtype}; convert them to a float first")
    return astype(_pool(x, kernel_size, stride, padding, 0, add, sum) / math.prod(pair(kernel_size)), dtype=x.dtype)
