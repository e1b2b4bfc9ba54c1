"""Notices when an array that a traced function reaches is replaced, or is one of NumPy's and has changed.

It keeps the ways to the arrays, and none of the objects on them, so that it holds nothing else alive.
"""

import types
import weakref
from collections.abc import Collection
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import Array

from ._array import LazyBuffer
from ._reach import MISSING, Reach
from ._record import Cell

_MAX_COMPARED = 1 << 20
"""The bytes of the largest NumPy array that is compared only because the function may have read it."""

Contents = list[tuple[Array, bytes]]


def _base(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Source:
    """Where the data of a trace's constant came from. It lets a temporary array go."""

    def __init__(self, array: Array) -> None:
        base = _base(array)
        self.base = weakref.ref(base)
        self._borrowed = None if base.flags.owndata else base  # its memory may outlast it
        self._interface = {**array.__array_interface__, "typestr": f"|V{array.itemsize}"}
        del self._interface["descr"]
        self._data = np.ndarray.tobytes(array)

    def contents(self) -> Contents:
        """The same memory and what it held, if it is still there."""
        if (base := self.base()) is None:
            return []
        return [(np.asarray(types.SimpleNamespace(__array_interface__=self._interface, base=base)), self._data)]


def readable(reach: Reach) -> Contents:
    """Before a trace: the NumPy arrays that the function may calculate with, which leaves no mark on a tape."""
    things = {place: reach.found[place].thing for place in reach.arrays}
    small = [place for place, x in things.items() if type(x) is not LazyBuffer and x.nbytes <= _MAX_COMPARED]
    arrays = {id(things[place]): things[place] for place in (reach.mentioned(small) if small else ())}
    return [(array, np.ndarray.tobytes(array)) for array in arrays.values()]


class Bindings:
    """The ways from some roots to the arrays that a trace depends on, and the contents of NumPy's among them."""

    def __init__(self, roots: list[Any], cells: Collection[Cell], read: Contents, sources: list[Source]) -> None:
        whole = {id(array) for array, _ in read if array.base is None}
        sources = [source for source in sources if source.base() is not None]
        self._contents = read + [each for x in sources if id(x.base()) not in whole for each in x.contents()]
        bases = {id(_base(array)) for array, _ in read} | {id(source.base()) for source in sources}
        reach = Reach(roots if cells or bases else [])
        found = [reach.found[at] for at in reach.arrays]
        found = [
            x for x in found if (x.thing._cell in cells if type(x.thing) is LazyBuffer else id(_base(x.thing)) in bases)
        ]
        needed = sorted({at for each in found for at in reach.way(each.parent)})
        places = {at: place for place, at in enumerate([0, *needed])}
        self._owners = [(places[reach.found[at].parent], *reach.found[at].step) for at in needed]
        self._arrays = [(places[parent], *step, array) for parent, step, array in found]

    def hold(self, roots: list[Any]) -> bool:
        """Whether each way still leads to the same array, and NumPy's hold what they did."""
        owners = [roots]
        try:
            for owner, get, key in self._owners:
                owners.append(get(owners[owner], key))
            for owner, get, key, array in self._arrays:
                if get(owners[owner], key) is not array:
                    return False
        except MISSING:
            return False
        return not self._contents or all(np.ndarray.tobytes(array) == data for array, data in self._contents)
