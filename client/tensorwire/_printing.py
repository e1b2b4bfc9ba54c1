"""An array as text. Only the elements that are shown are downloaded."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.limits import MAX_RANK

from . import _record, _watching
from ._tracers import tracing_tape

if TYPE_CHECKING:
    from ._array import LazyBuffer


def _shown(x: LazyBuffer, edge: int) -> Array:
    """An array that NumPy abridges as it would x: the two ends of each long axis, around one element that it hides."""
    whole = x.layout()
    long = [axis for axis, dim in enumerate(x.shape) if dim > 2 * edge]
    ends = max(edge, 1)  # NumPy shows the last element even with no edge items
    shape: list[int] = []
    strides: list[int] = []
    for axis, (dim, stride) in enumerate(zip(whole.shape, whole.strides)):
        if axis in long:
            shape, strides = [*shape, 2, ends], [*strides, (dim - ends) * stride, stride]
        elif dim > 1:
            shape, strides = [*shape, dim], [*strides, stride]
    if len(shape) > MAX_RANK:
        raise TensorwireError("too many axes to show")
    corners = _record.view(x, Layout(tuple(shape), tuple(strides), whole.offset)).numpy()
    corners = corners.reshape([2 * ends if axis in long else dim for axis, dim in enumerate(x.shape)])
    for axis in long:
        corners = corners.take(
            [*range(ends), *range(ends - 1, 2 * ends)] if edge else range(min(x.shape[axis], 2)), axis
        )
    return corners


def _text(x: LazyBuffer, separator: str, prefix: str) -> str:
    """Raises if there is no value to show."""
    options = np.get_printoptions()
    if not x.shape and not prefix:
        return str(x.numpy())
    if x.size <= options["threshold"] or not x.size:
        return np.array2string(x.numpy(), separator=separator, prefix=prefix)
    return np.array2string(_shown(x, options["edgeitems"]), separator=separator, prefix=prefix, threshold=0)


def _described(x: LazyBuffer, plain: bool) -> str:
    outline = f"shape={x.shape}, dtype={x.dtype}"
    if type(x._cell) is not _record.Cell or tracing_tape() or x.device._link.ended:
        return f"LazyBuffer({outline})"
    try:
        with _watching.unwatched():
            if plain:
                return _text(x, " ", "")
            text = _text(x, ", ", "LazyBuffer(")
    except TensorwireError as error:
        return f"LazyBuffer({outline}, {type(error).__name__}: {error})"
    evident = 0 < x.size <= np.get_printoptions()["threshold"] or x.shape == (0,)
    return f"LazyBuffer({text}, {f'dtype={x.dtype}' if evident else outline})"


def represent(x: LazyBuffer) -> str:
    """The elements that NumPy would show, in one round trip; or else why there are none."""
    return _described(x, plain=False)


def to_text(x: LazyBuffer) -> str:
    """What NumPy's `str` would give."""
    return _described(x, plain=True)
