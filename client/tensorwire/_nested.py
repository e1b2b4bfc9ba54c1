"""Lists that hold remote arrays. NumPy would download those; here they are stacked where they are."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

from tensorwire_schemas.dtypes import DType
from tensorwire_schemas.errors import LimitError
from tensorwire_schemas.limits import MAX_RANK

from . import _array, _record

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device


def first_array(obj: object) -> LazyBuffer | None:
    """The first remote array in nested lists and tuples, if there is one."""
    level: Any = obj if isinstance(obj, list | tuple) else ()
    for _ in range(MAX_RANK):
        kinds = set(map(type, level))
        if _array.LazyBuffer in kinds:
            return next(item for item in level if type(item) is _array.LazyBuffer)
        if not any([issubclass(kind, list | tuple) for kind in kinds]):
            break
        rows = {id(item): item for item in level if isinstance(item, list | tuple)}  # a list may hold itself
        level = list(itertools.chain.from_iterable(rows.values()))
    return None


def stacked(obj: Any, dtype: DType | None, device: Device, depth: int = 0) -> LazyBuffer:
    """An array of nested lists, whose items may be remote arrays."""
    if type(obj) is _array.LazyBuffer:
        moved = obj.to_device(device)
        return moved if dtype is None else moved.astype(dtype, copy=False)
    if first_array(obj) is None:
        return _record.from_host(obj, dtype, device)
    if depth == MAX_RANK:
        raise LimitError(f"a tensor has at most {MAX_RANK} dimensions, and these lists are nested more deeply")
    return _record.apply("stack", [stacked(item, dtype, device, depth + 1) for item in obj], {"axis": 0})
