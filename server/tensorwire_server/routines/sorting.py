"""Sorts along the last axis. NaN counts as the largest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import INT64, UINT64, Array

from . import parts
from .parts import PART, split, together
from .table import routine

_SHORT = 64
"""Rows shorter than this gain nothing from a vectorized sort."""


def _sort_row(row: Array) -> None:
    """In place. It is first partitioned into a piece for each thread."""
    pieces = [row]
    while len(pieces) < parts.THREADS and len(pieces[0]) > PART:
        together(lambda piece: piece.partition(len(piece) // 2), pieces)
        pieces = [half for piece in pieces for half in np.split(piece, [len(piece) // 2])]
    together(np.ndarray.sort, pieces)


@routine
def sort(xp: Any, out: Sequence[Any], x: Any) -> None:
    rows, results = (array.reshape(-1, x.shape[-1]) for array in (x, out[0]))

    def sort_rows(part: slice) -> None:
        results[part] = rows[part]
        if xp is np and len(rows) == 1:
            _sort_row(results[0])
        else:
            results[part].sort()

    together(sort_rows, split(xp, *rows.shape))


def _order(keys: Array, order: Array, alone: bool) -> None:
    """A stable argsort of rows of int64, many times faster than NumPy's.

    Each key's leading bits go beside its place for a plain sort. What the other bits then change is so little that a
    merge sort mends it in about one pass.
    """
    length, low = keys.shape[1], keys.min()
    place_bits = (length - 1).bit_length()
    dropped = max((int(keys.max()) - int(low)).bit_length() + place_bits - 64, 0)
    packed = np.subtract(keys, low, out=order).view(UINT64)
    packed >>= dropped
    packed <<= place_bits
    packed |= np.arange(length, dtype=UINT64)
    if alone:
        _sort_row(packed[0])
    else:
        packed.sort()
    flat = packed.reshape(-1)
    tied = (flat[1:] ^ flat[:-1]) < 1 << place_bits if dropped else None
    packed &= (1 << place_bits) - 1
    if tied is not None and tied.any():
        doubtful = np.append(tied, False)
        doubtful[1:] |= tied
        for row in np.flatnonzero(doubtful.reshape(keys.shape).any(axis=1)):
            at = np.flatnonzero(doubtful[row * length : (row + 1) * length])
            places = order[row, at]
            order[row, at] = places[keys[row, places].argsort(kind="stable")]


@routine
def argsort(xp: Any, out: Sequence[Any], x: Any) -> None:
    """Stable."""
    rows, results = (array.reshape(-1, x.shape[-1]) for array in (x, out[0]))

    def order_rows(part: slice) -> None:
        if xp is np and x.dtype == INT64 and x.shape[-1] >= _SHORT:
            _order(rows[part], results[part], len(rows) == 1)
        else:
            results[part] = xp.argsort(rows[part], kind="stable")

    together(order_rows, split(xp, *rows.shape))


@routine
def lexsort(xp: Any, out: Sequence[Any], keys: Any) -> None:
    out[0][...] = xp.lexsort(xp.ascontiguousarray(keys))
