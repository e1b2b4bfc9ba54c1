"""NumPy's helpers for fitting, signals and tables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorwire_schemas.errors import ArgumentError, ShapeError

from . import _creation, _record, _statistics, linalg
from ._arguments import integer
from ._array import LazyBuffer
from ._dispatch import OWN, implements
from ._elementwise import where
from ._manipulation import concat, moveaxis, together
from ._operands import inexact, remote
from ._scans import diff
from ._unique import unique, unique_counts


@implements
def vander(x: LazyBuffer, /, N: int | None = None, increasing: bool = False) -> LazyBuffer:
    if x.ndim != 1:
        raise ShapeError(f"vander takes a vector, not shape {x.shape}")
    count = len(x) if N is None else integer(N)
    factors = _creation.ones((len(x), count), np.promote_types(x.dtype, int), device=x.device)
    factors[:, 1:] = x[:, None]
    powers = factors.cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()


@implements
def polyfit(x: Any, y: Any, deg: int, /, rcond: float | None = None, *, w: Any = None) -> LazyBuffer:
    x, y = inexact(remote(x, y, w)), inexact(remote(y, x, w))
    if integer(deg) < 0:
        raise ArgumentError(f"the degree must not be negative, but is {deg}")
    if not x.size or y.ndim > 2 or y.shape[:1] != x.shape:
        raise ShapeError(f"cannot fit values of shape {y.shape} at points of shape {x.shape}")
    powers = vander(x, deg + 1)
    if w is not None:
        weights = remote(w, x)
        powers, y = powers * weights[:, None], (y.T * weights).T
    lengths = linalg.norm(powers, axis=0)  # columns of one length make a better conditioned problem
    cutoff = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    return (linalg.lstsq(powers / lengths, y, cutoff)[0].T / lengths).T


@implements
def unwrap(p: LazyBuffer, /, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> LazyBuffer:
    p = moveaxis(p, axis, -1)
    result, steps = p.astype(np.result_type(p, period)), diff(p)
    half = period // 2 if result.dtype.kind in "iu" else period / 2
    shortest = (steps + half) % period - half
    shortest = where((shortest == -half) & (steps > 0) & (2 * half == period), half, shortest)
    result[..., 1:] += where(abs(steps) < (period / 2 if discont is None else discont), 0, shortest - steps).cumsum(-1)
    return moveaxis(result, -1, axis)


@implements
def ediff1d(x: Any, /, to_end: Any = None, to_begin: Any = None) -> LazyBuffer:
    x = remote(x, to_end, to_begin).reshape(-1)
    parts = [remote(part, x) for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return concat([part.astype(x.dtype, casting="same_kind", copy=False) for part in parts], None)


@implements
def histogram_bin_edges(x: Any, /, bins: Any = 10, range: Any = None, weights: Any = None) -> LazyBuffer:
    return _statistics.histogram(x, bins, range, weights=weights)[1]


@implements
def histogram2d(
    x: Any, y: Any, /, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[LazyBuffer, LazyBuffer, LazyBuffer]:
    x, y = remote(x, y, bins, weights), remote(y, x, bins, weights)
    if x.ndim != 1 or x.shape != y.shape:
        raise ShapeError(f"needs two vectors of one length, not shapes {x.shape} and {y.shape}")
    paired = len(bins) == 2 if isinstance(bins, list | tuple) else np.shape(bins)[:1] == (2,)
    each, limits = bins if paired else (bins, bins), (None, None) if range is None else range
    rows, columns = (histogram_bin_edges(*given) for given in zip((x, y), each, limits))
    cells = _statistics.bin_numbers(x, rows) * len(columns) + _statistics.bin_numbers(y, columns)
    operands = (cells,) if weights is None else (cells, weights)
    counts = _record.apply("bincount", operands, {"size": len(rows) * len(columns)})
    counts = counts.reshape(len(rows), len(columns))[1:, 1:].astype(float)
    if density:
        counts = counts / diff(rows)[:, None] / diff(columns) / counts.sum()
    return counts, rows, columns


@implements
def array_equiv(a: Any, b: Any, /) -> Any:
    a, b = together([a, b])
    fits = all([1 in (m, n) or m == n for m, n in zip(a.shape[::-1], b.shape[::-1])])
    return (a == b).all() if fits else np.array_equal(a, b)


@implements
def modf(x: LazyBuffer, /) -> tuple[Any, Any]:
    x = x * np.float16(1) if x.dtype.kind in "biu" else x
    return np.copysign(where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)


OWN |= {"diagflat": lambda v, k=0: _creation.diag(v.reshape(-1), k)}


@implements
def setxor1d(a: Any, b: Any, /) -> Any:
    values, counts = unique_counts(concat([unique(x) for x in together([a, b])]))
    return values[counts == 1]


def _downloading(function: Any) -> Any:
    """For a function whose purpose is to put the elements in a local file."""

    def local(x: Any) -> Any:
        return x.numpy() if type(x) is LazyBuffer else x

    return lambda *args, **named: function(*map(local, args), **{name: local(x) for name, x in named.items()})


OWN |= {name: _downloading(getattr(np, name)) for name in ("save", "savetxt", "savez", "savez_compressed")}
