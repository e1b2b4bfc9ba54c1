"""Ops that order elements. NaN counts as the largest, and equal elements keep their order."""

import math
from collections.abc import Callable

from ..dtypes import FLOAT32, FLOATS, INT32, INT64, INTEGERS, UINT64, DTypeName, integer_range
from ..errors import DTypeError, ShapeError
from ..layout import normalize_axis
from ..trace import Value
from .bundles import bundle
from .creation import Count, iota
from .elementwise import abs, astype, isnan, primitive, real, where, widened
from .indexing import gathered
from .movement import broadcast_to, concat, expand_dims, permute_dims, reshape
from .reductions import min
from .table import op

_PLACE_BITS = 31


def _key(x: Value) -> Value:
    """Integers in the same order."""
    if real(x).dtype not in FLOATS:
        return astype(x, dtype=x.dtype if x.dtype.itemsize >= 4 else INT32)
    x = widened(x)
    size = primitive("bitcast", abs(x), dtype=INT32 if x.dtype == FLOAT32 else INT64)
    return where(isnan(x), integer_range(size.dtype)[1], where(x < 0, -size, size))


def _sorted(x: Value) -> Value:
    return x.trace.emit("sort", (x,), x.dtype, x.shape)


def _order(keys: Value) -> Value:
    """A stable argsort. A key with its place packed in can use a plain sort, which is many times faster."""
    if keys.dtype in (INT64, UINT64) or keys.shape[-1] > 1 << _PLACE_BITS:
        return keys.trace.emit("argsort", (keys,), INT64, keys.shape)
    packed = (astype(keys, dtype=INT64) * (1 << _PLACE_BITS)) | iota(keys.trace, size=keys.shape[-1])
    return _sorted(packed) & (1 << _PLACE_BITS) - 1


def _first(x: Value, count: int) -> Value:
    return x.view(x.layout.slice(x.ndim - 1, slice(count)))


def _least(x: Value, k: int, key: Callable[[Value], Value]) -> Value:
    """Where the k least keys of each row are. Only the k runs with the least minima can hold them."""
    rows, length, last = x.shape[:-1], x.shape[-1], x.ndim - 1
    run = max(math.isqrt(length // k) // 32, 1) * 32
    if length < 2 * k * run:
        return _first(_order(key(x)), k)
    runs, rest = divmod(length, run)
    minima = min(key(reshape(_first(x, runs * run), shape=(*rows, runs, run))), axis=-1)
    starts = _sorted(_least(minima, k, lambda keys: keys)) * run
    places = reshape(expand_dims(starts, axis=-1) + iota(x.trace, size=run), shape=(*rows, k * run))
    if rest:
        places = concat(places, broadcast_to(iota(x.trace, size=rest) + runs * run, shape=(*rows, rest)), axis=-1)
    return gathered(places, _first(_order(key(gathered(x, places, last))), k), last)


@op
def top_k(x: Value, *, k: Count, axis: int = -1, largest: bool = True, index_dtype: DTypeName = INT64) -> Value:
    """A bundle of the k largest or smallest elements along an axis, best first, and their indices."""
    axis = normalize_axis(axis, x.ndim)
    if k > x.shape[axis]:
        raise ShapeError(f"cannot pick {k} from an axis of size {x.shape[axis]}")
    if index_dtype not in INTEGERS or x.shape[axis] > integer_range(index_dtype)[1]:
        raise DTypeError(f"{index_dtype} cannot index an axis of size {x.shape[axis]}")
    swap = [*range(x.ndim)]
    swap[axis], swap[-1] = swap[-1], axis
    rows = permute_dims(x, axes=tuple(swap))
    places = _first(_least(rows, k or 1, lambda part: ~_key(part) if largest else _key(part)), k)
    results = gathered(rows, places, x.ndim - 1), astype(places, dtype=index_dtype)
    return bundle(*[permute_dims(result, axes=tuple(swap)) for result in results], names=("values", "indices"))
