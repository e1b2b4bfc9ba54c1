"""Running sums and products. NumPy adds in order, whichever way the work is divided."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .parts import PART, THREADS, split, together
from .table import routine

_WIDE = 128
"""With this many columns, a vectorized call for each row beats NumPy's walk down each column."""


def _scan(xp: Any, function: Any, combine: np.ufunc, out: Any, x: Any, axis: int) -> None:
    outer, length, inner = shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    x, out = x.reshape(shape), out.reshape(shape)
    if xp is np and inner >= _WIDE and outer * inner >= 4 * _WIDE:
        out[:, 0] = x[:, 0]
        sums = out.swapaxes(0, 1)
        for before, row, result in zip(sums, x.swapaxes(0, 1)[1:], sums[1:]):
            combine(before, row, out=result)
    else:
        parts = split(xp, outer, length * inner) if THREADS > 1 and x.size > 2 * PART else [slice(None)]
        together(lambda part: function(x[part], axis=1, dtype=out.dtype, out=out[part]), parts)


@routine
def cumulative_sum(xp: Any, out: Sequence[Any], x: Any, *, axis: int) -> None:
    _scan(xp, xp.cumsum, np.add, out[0], x, axis)


@routine
def cumulative_prod(xp: Any, out: Sequence[Any], x: Any, *, axis: int) -> None:
    _scan(xp, xp.cumprod, np.multiply, out[0], x, axis)
