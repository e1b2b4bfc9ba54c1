"""Ops with several results give a bundle: one flat tensor, in the dtype of its first slot, that holds them all."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from ..buffer import Spec
from ..bundle import pack
from ..dtypes import BOOL, UINT8
from ..errors import ArgumentError, IndexingError
from ..trace import Value
from .creation import full
from .elementwise import astype
from .movement import written
from .table import op


@op
def bundle(*arrays: Value, names: Sequence[Annotated[str, Field(max_length=256)]] = ()) -> Value:
    """The arrays in one allocation, in order, each aligned to its item size."""
    trace, slots = arrays[0].trace, pack([Spec(x.dtype, x.shape) for x in arrays], names)
    dtype = UINT8 if slots[0].dtype == BOOL else slots[0].dtype
    size = -(-slots[-1].end // dtype.itemsize)
    zero = trace.lift(0)
    if sum(x.nbytes for x in arrays) == size * dtype.itemsize:
        result = trace.new("empty", (), dtype, (size,))
    else:
        result = full(zero, shape=(size,), dtype=dtype)  # the padding must not show old memory
    for x, place in zip(arrays, slots):
        result = written(result, astype(x, dtype=x.dtype), place.in_bundle)
    trace.slots[result] = slots
    return result


@op
def slot(x: Value, *, index: int) -> Value:
    """One result of a node that gives a bundle."""
    slots = x.trace.slots.get(x)
    if slots is None:
        raise ArgumentError("needs a node of this graph that gives a bundle; read a kept bundle with `view`")
    if not 0 <= index < len(slots):
        raise IndexingError(f"the bundle has {len(slots)} slots, and no slot {index}")
    place = slots[index]
    return astype(x.memory().view(place.in_bundle, UINT8 if place.dtype == BOOL else place.dtype), dtype=place.dtype)
