"""NumPy's `where=` and `initial=`, for reductions that take neither."""

from __future__ import annotations

from typing import Any

from tensorwire_schemas.dtypes import BOOL
from tensorwire_schemas.errors import ArgumentError, DTypeError
from tensorwire_schemas.layout import normalize_axes

from . import _elementwise, _nans, _reductions
from ._arguments import Axes, optional_axes
from ._array import LazyBuffer
from ._creation import asarray, full_like
from ._dispatch import OWN, Function, implements
from ._manipulation import broadcast_to, together
from ._operands import inexact, scalar, widened


def _masked(x: Any, where: Any, neutral: Any) -> tuple[LazyBuffer, LazyBuffer]:
    """x with a neutral value for the elements that are left out, and the mask in its shape."""
    x, mask = together([x, where])
    if mask.dtype != BOOL:
        raise DTypeError(f"where= must hold booleans, not {mask.dtype}")
    mask = broadcast_to(mask, x.shape)
    return _elementwise.where(mask, x, asarray(neutral, x.dtype, device=x.device)), mask


def _accumulating(reduce: Function, combine: Function, neutral: int) -> Function:
    def function(
        x: Any, /, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False, initial: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        result = reduce(x if where is True else _masked(x, where, neutral)[0], axis, dtype, keepdims=keepdims)
        return result if initial is None else combine(result, asarray(initial, result.dtype, device=result.device))

    return function


def _extreme(reduce: Function, combine: Function) -> Function:
    def function(
        x: Any, /, axis: Axes | None = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if initial is None:
            if where is not True:
                raise ArgumentError(f"{reduce.__name__} has no identity, so where= needs initial=")
            return reduce(x, axis, keepdims=keepdims)
        x, _ = _masked(x, where, initial)
        if not all([x.shape[i] for i in normalize_axes(optional_axes(axis), x.ndim)]):
            return scalar(full_like(x.any(axis, keepdims=keepdims), initial, x.dtype))
        return combine(reduce(x, axis, keepdims=keepdims), asarray(initial, x.dtype, device=x.device))

    return function


def _logical(reduce: Function, neutral: bool) -> Function:
    def function(x: Any, /, axis: Axes | None = None, keepdims: bool = False, where: Any = True) -> Any:
        return reduce(x if where is True else _masked(x, where, neutral)[0], axis, keepdims=keepdims)

    return function


@implements
def mean(x: Any, /, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False, where: Any = True) -> Any:
    if where is True:
        return _reductions.mean(x, axis, dtype, keepdims=keepdims)
    x, mask = _masked(_reductions.averaged(x, dtype), where, 0)
    x = inexact(x)
    return _nans.mean_without(widened(x), ~mask, axis, keepdims).astype(x.dtype, copy=False)


def _spread(reduce: Function, root: bool) -> Function:
    def function(
        x: Any, /, axis: Axes | None = None, dtype: Any = None, *, ddof: float = 0, correction: float = 0,
        keepdims: bool = False, where: Any = True,
    ) -> Any:  # fmt: skip
        if where is True:
            return reduce(x, axis, dtype, correction=correction or ddof, keepdims=keepdims)
        x, mask = _masked(_reductions.averaged(x, dtype), where, 0)
        return _nans.spread_without(inexact(x), ~mask, axis, correction or ddof, keepdims, root)

    return function


OWN["sum"] = _accumulating(_reductions.sum, _elementwise.add, 0)
OWN["prod"] = _accumulating(_reductions.prod, _elementwise.multiply, 1)
OWN["nansum"] = _accumulating(_nans.nansum, _elementwise.add, 0)
OWN["nanprod"] = _accumulating(_nans.nanprod, _elementwise.multiply, 1)
OWN["var"], OWN["std"] = _spread(_reductions.var, False), _spread(_reductions.std, True)
OWN["max"] = OWN["amax"] = _extreme(_reductions.max, _elementwise.maximum)
OWN["min"] = OWN["amin"] = _extreme(_reductions.min, _elementwise.minimum)
OWN["any"], OWN["all"] = _logical(_reductions.any, False), _logical(_reductions.all, True)
