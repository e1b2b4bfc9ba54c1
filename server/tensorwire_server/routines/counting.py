"""Routines that find and count in vectors. The size of a result comes from the caller, and may not suit the data."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import FLOAT64, INT64
from tensorwire_schemas.errors import ArgumentError, IndexingError

from .parts import split, together
from .table import routine


@routine
def flatnonzero(xp: Any, out: Sequence[Any], mask: Any) -> None:
    """CuPy too takes the mask in parts, though larger ones, as it needs 17 bytes of scratch for an element."""
    (places,), parts = out, split(np, len(mask), 1 / 4 if xp is np else 1 / 128)
    starts = [0, *itertools.accumulate([int(xp.count_nonzero(mask[part])) for part in parts])]

    def find(i: int) -> None:
        room = places[starts[i] : starts[i + 1]]
        if len(room):
            xp.add(xp.flatnonzero(mask[parts[i]])[: len(room)], parts[i].start, out=room)

    if xp is np:
        together(find, range(len(parts)))
    else:
        for i in range(len(parts)):
            find(i)
    places[starts[-1] :] = 0


@routine
def bincount(xp: Any, out: Sequence[Any], bins: Any, weights: Any = None) -> None:
    (totals,) = out
    for end in map(int, (bins.min(), bins.max())):
        if not 0 <= end < len(totals):
            raise IndexingError(f"bin {end} is out of bounds for {len(totals)} bins")
    if xp is not np:
        amounts = None if weights is None else weights.astype(FLOAT64)
        totals[...] = xp.bincount(bins.astype(INT64), amounts, len(totals))
        return
    totals[...] = 0
    for part in split(np, len(bins), 4):  # each is converted in the cache
        np.add.at(totals, bins[part].astype(INT64, copy=False), 1 if weights is None else weights[part].astype(FLOAT64))


@routine
def repeat(xp: Any, out: Sequence[Any], x: Any, counts: Any) -> None:
    (result,), parts = out, split(xp, len(counts), 8)
    totals = [float(counts[part].sum(dtype=FLOAT64)) for part in parts]  # integers could wrap around
    if int(counts.min()) < 0 or sum(totals) != len(result):
        raise ArgumentError(f"the counts must not be negative, and must add up to {len(result)}")
    if xp is not np:
        result[...] = x[xp.searchsorted(xp.cumsum(counts), xp.arange(len(result)), side="right")]
        return
    starts = [0, *itertools.accumulate(map(int, totals))]

    def fill(i: int) -> None:
        room, some = result[starts[i] : starts[i + 1]], counts[parts[i]]
        if len(parts) == 1 or len(room) > 8 * len(some):
            room[...] = x[parts[i]].repeat(some)
        else:  # short runs are quicker without branches
            steps = np.bincount(some.cumsum())[:-1]
            x[parts[i]].take(steps.cumsum(out=steps), out=room, mode="clip")

    together(fill, range(len(parts)))


@routine
def isin(xp: Any, out: Sequence[Any], x: Any, members: Any) -> None:
    """For integers that the members' dtype holds. Members that lie close together are marked in a table."""
    if xp is not np:
        out[0][...] = xp.isin(x.astype(members.dtype), members)
        return
    members = members.astype(INT64)  # differences may wrap around, but no two numbers get the same one
    span, before = int(members.max()) - int(members.min()) + 1, members.min(keepdims=True) - 1
    if dense := span <= 8 * (len(x) + len(members)):
        table = np.zeros(span + 2, bool)
        table[members - before] = True
    else:
        table = np.sort(members)

    def look(part: slice) -> None:
        some = x[part].astype(INT64)
        if dense:
            table.take(np.subtract(some, before, out=some), out=out[0][part], mode="clip")
        else:
            out[0][part] = table.take(table.searchsorted(some), mode="clip") == some

    together(look, split(xp, len(x), 2))
