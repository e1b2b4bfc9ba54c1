"""NumPy's sorts. They put NaN last in either direction, where those of `tw` count it as the largest."""

from __future__ import annotations

from typing import Any

from tensorwire_schemas.errors import ArgumentError, quoted
from tensorwire_schemas.layout import normalize_axis

from . import _reductions, _sorting
from ._arguments import Axes, integer, integers
from ._array import LazyBuffer, Operand
from ._dispatch import OWN, Function, implements
from ._operands import remote


def _negates(x: LazyBuffer, descending: bool) -> bool:
    return descending and x.dtype.kind not in "biu"


@implements
def sort(
    x: Operand, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: Any = None
) -> LazyBuffer:
    if _negates(x := remote(x), descending):
        return -_sorting.sort(-x, axis, kind)
    return _sorting.sort(x, axis, kind, descending=descending)


@implements
def argsort(
    x: Operand, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: Any = None
) -> LazyBuffer:
    if _negates(x := remote(x), descending):
        return _sorting.argsort(-x, axis, kind)
    return _sorting.argsort(x, axis, kind, descending=descending)


@implements
def top_k(x: LazyBuffer, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True) -> Any:
    if mode not in ("largest", "smallest"):
        raise ArgumentError(f'mode must be "largest" or "smallest", not {quoted(mode)}')
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    if not _negates(x, mode == "largest"):
        return _reductions.top_k(x, k, axis, largest=mode == "largest")
    values, indices = _reductions.top_k(-x, k, axis, largest=False)
    return -values, indices


def _sorted(sort: Function) -> Function:
    """A sorted array is partitioned at every place."""

    def function(x: LazyBuffer, /, kth: Axes, axis: int | None = -1, *, descending: bool = False) -> Any:
        count = x.size if axis is None else x.shape[normalize_axis(integer(axis), x.ndim)]
        if not all([-count <= k < count for k in integers(kth)]):
            raise ArgumentError(f"kth={kth} is out of bounds for an axis of size {count}")
        return sort(x, axis, descending=descending)

    return function


OWN |= {"partition": _sorted(sort), "argpartition": _sorted(argsort)}
