"""Routines on vectors whose results' sizes depend on the data. The caller gives the size, and it is not trusted."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import FLOAT64
from tensorwire_schemas.errors import ArgumentError

from .parts import PART, split, together
from .table import routine


@routine
def flatnonzero(xp: Any, out: Sequence[Any], mask: Any) -> None:
    (places,), parts = out, split(xp, len(mask))
    starts = [0, *itertools.accumulate([int(xp.count_nonzero(mask[part])) for part in parts])]

    def find(i: int) -> None:
        room = places[starts[i] : starts[i + 1]]
        if len(room):
            xp.add(xp.flatnonzero(mask[parts[i]])[: len(room)], parts[i].start, out=room)

    together(find, range(len(parts)))
    places[starts[-1] :] = 0


@routine
def bincount(xp: Any, out: Sequence[Any], bins: Any, weights: Any = None) -> None:
    """The bins are in range. Parts are joined in order, so sums do not depend on the threads."""
    (totals,) = out
    parts = split(xp, len(bins)) if 16 * len(totals) <= PART else [slice(None)]
    found: list[Any] = [None] * len(parts)

    def count(i: int) -> None:
        found[i] = xp.bincount(bins[parts[i]], None if weights is None else weights[parts[i]], len(totals))

    together(count, range(len(parts)))
    totals[...] = found[0]
    for more in found[1:]:
        totals += more


@routine
def repeated_places(xp: Any, out: Sequence[Any], counts: Any) -> None:
    """Each index of the counts, that many times."""
    (places,), parts = out, split(xp, len(counts), 4)
    totals = [float(counts[part].sum(dtype=FLOAT64)) for part in parts]  # integers could wrap around
    if int(counts.min()) < 0 or sum(totals) != len(places):
        raise ArgumentError(f"the counts must not be negative, and must add up to {len(places)}")
    if xp is not np:
        places[...] = xp.searchsorted(xp.cumsum(counts), xp.arange(len(places)), side="right")
        return
    starts = [0, *itertools.accumulate(map(int, totals))]

    def fill(i: int) -> None:
        places[starts[i] : starts[i + 1]] = np.arange(parts[i].start, parts[i].stop).repeat(counts[parts[i]])

    together(fill, range(len(parts)))


@routine
def require(xp: Any, out: Sequence[Any], holds: Any, *, message: str) -> None:
    if not holds:
        raise ArgumentError(message)
    out[0][...] = True
