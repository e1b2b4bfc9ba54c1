"""Running sums and products. NumPy adds floats in order, whichever way the work is divided."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import INTEGERS, Array

from .parts import PART, split, together
from .table import routine

_WIDE = 100
"""With this many columns, a vectorized call for each row beats NumPy's walk down each column."""
_LONG = 1 << 13
"""A line that is worth a call of its own."""
_FREEING = 500
"""For this many lines in a call or fewer, NumPy does not let other threads run."""


def _integer_sums(out: Array, x: Array) -> None:
    """Of a long vector. Integers add up exactly, so its parts can start from the totals before them."""
    parts = split(np, len(x))

    def total(part: slice) -> None:
        out[part.stop - 1] = x[part].sum(dtype=out.dtype)

    def finish(i: int) -> None:
        sums = x[parts[i]].astype(out.dtype)
        sums[:1] += before[i : i + 1]
        sums.cumsum(dtype=out.dtype, out=out[parts[i]])

    together(total, parts)
    before = np.cumulative_sum(out[[part.stop - 1 for part in parts]], dtype=out.dtype, include_initial=True)
    together(finish, range(len(parts)))


def _scan(xp: Any, function: Any, combine: np.ufunc, out: Any, x: Any, axis: int) -> None:
    outer, length, inner = shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    x, out = x.reshape(shape), out.reshape(shape)
    if xp is not np or (x.size <= 2 * PART and inner < _WIDE):
        function(x, axis=1, dtype=out.dtype, out=out)
    elif inner >= _WIDE:
        out[:, 0] = x[:, 0]
        sums = out.swapaxes(0, 1)
        for before, row, result in zip(sums, x.swapaxes(0, 1)[1:], sums[1:]):
            combine(before, row, out=result, dtype=out.dtype, casting="unsafe")
    elif x.size == length and combine is np.add and out.dtype in INTEGERS:
        _integer_sums(out.reshape(-1), x.reshape(-1))
    elif length >= _LONG:
        lines = [(i, slice(None), j) for i in range(outer) for j in range(inner)]
        together(lambda line: function(x[line], dtype=out.dtype, out=out[line]), lines)
    else:
        step = max(PART // (length * inner), _FREEING // inner + 1)
        parts = [slice(start, start + step) for start in range(0, outer, step)]
        together(lambda part: function(x[part], axis=1, dtype=out.dtype, out=out[part]), parts)


@routine
def cumulative_sum(xp: Any, out: Sequence[Any], x: Any, *, axis: int) -> None:
    _scan(xp, xp.cumsum, np.add, out[0], x, axis)


@routine
def cumulative_prod(xp: Any, out: Sequence[Any], x: Any, *, axis: int) -> None:
    _scan(xp, xp.cumprod, np.multiply, out[0], x, axis)
