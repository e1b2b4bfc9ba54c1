"""Ops that order elements. NaN counts as the largest, and equal elements keep their order."""

import math
from collections.abc import Callable

from ..buffer import Spec
from ..dtypes import COMPLEX, FLOAT32, FLOATS, INT32, INT64, INTEGERS, UINT64, DType, DTypeName, integer_range
from ..errors import DTypeError, ShapeError
from ..layout import normalize_axis
from ..trace import Value
from .bundles import bundle
from .creation import Count, iota
from .elementwise import abs, astype, isnan, noncomplex, primitive, where, widened
from .indexing import gathered
from .library import batched, library
from .movement import broadcast_to, concat, expand_dims, flip, permute_dims, reshape
from .reductions import min
from .table import op

_PLACE_BITS = 31


def _sortable(x: Value) -> Value:
    """The same numbers, in a dtype that the libraries sort quickly."""
    return widened(x) if x.dtype in FLOATS else astype(x, dtype=x.dtype if x.dtype.itemsize >= 4 else INT32)


def sort_key(x: Value) -> Value:
    """Integers in the same order."""
    x = _sortable(noncomplex(x))
    if x.dtype not in FLOATS:
        return astype(x, dtype=INT64) + integer_range(INT64)[0] if x.dtype == UINT64 else x
    size = primitive("bitcast", abs(x), dtype=INT32 if x.dtype == FLOAT32 else INT64)
    return where(isnan(x), integer_range(size.dtype)[1], where(x < 0, -size, size))


def _by_rows(routine: str, x: Value, dtype: DType, cost: int, scratch: int) -> Value:
    """A routine's result for each row. It takes `cost` for a comparison, and `scratch` bytes for an element."""
    length = x.shape[-1]
    rows = reshape(x, shape=(math.prod(x.shape[:-1]), length))
    rows = rows if rows.layout.strides[1] == 1 else rows.dense()
    work = cost * (length.bit_length() + 4) * (8 if x.dtype in COMPLEX else 1) * x.size
    (result,) = batched(routine, [rows], [Spec(dtype, rows.shape)], [0], work=work, scratch=scratch * x.size)
    return reshape(result, shape=x.shape)


def _sorted(x: Value) -> Value:
    # CuPy sorts several rows as pairs of a row's number and an element, and keeps a second copy of both.
    scratch = x.dtype.itemsize + (16 if x.size > x.shape[-1] else 1)
    return _by_rows("sort", x, x.dtype, x.dtype.itemsize // 4, scratch)


def _order(keys: Value) -> Value:
    """A stable argsort. A key with its place packed in can use a plain sort, which is many times faster."""
    if keys.dtype.itemsize > 4 or keys.shape[-1] > 1 << _PLACE_BITS:
        return _by_rows("argsort", keys, INT64, 4, 40 + 2 * keys.dtype.itemsize)
    packed = (astype(keys, dtype=INT64) * (1 << _PLACE_BITS)) | iota(keys.trace, size=keys.shape[-1])
    return _sorted(packed) & (1 << _PLACE_BITS) - 1


def _swapped(x: Value, axis: int) -> Value:
    """With that axis and the last exchanged."""
    axes, axis = [*range(x.ndim)], normalize_axis(axis, x.ndim)
    axes[axis], axes[-1] = axes[-1], axis
    return permute_dims(x, axes=tuple(axes))


@op
def sort(x: Value, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Value:
    """The elements in order along an axis. 0.0 and -0.0 may come in either order, so `stable` changes nothing."""
    result = astype(_sorted(_sortable(_swapped(x, axis))), dtype=x.dtype)
    return _swapped(flip(result, axis=-1) if descending else result, axis)


@op
def argsort(x: Value, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Value:
    """The indices that sort x along an axis. Equal elements always keep their order."""
    rows = _swapped(x, axis)
    if x.dtype in COMPLEX:
        return _swapped(_order(-rows if descending else rows), axis)
    return _swapped(_order(~sort_key(rows) if descending else sort_key(rows)), axis)


@op
def lexsort(keys: Value) -> Value:
    """The indices that sort a matrix's columns by its last row, then by the row before, and so on."""
    if keys.ndim != 2 or not keys.shape[0]:
        raise ShapeError(f"needs one or more keys as the rows of a matrix, not shape {keys.shape}")
    keys, (count, length) = keys if keys.dtype in COMPLEX else sort_key(keys), keys.shape
    work, scratch = 32 * keys.size * length.bit_length() + 2048 * count, keys.nbytes + 48 * length + 4096 * count
    return library("lexsort", [keys], [Spec(INT64, (length,))], work=work, scratch=scratch)[0]


def _first(x: Value, count: int) -> Value:
    return x.sliced(x.ndim - 1, slice(count))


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
    rows = _swapped(x, axis)
    places = _first(_least(rows, k or 1, lambda part: ~sort_key(part) if largest else sort_key(part)), k)
    results = gathered(rows, places, x.ndim - 1), astype(places, dtype=index_dtype)
    return bundle(*[_swapped(result, axis) for result in results], names=("values", "indices"))
