"""`__array_ufunc__`: NumPy's and SciPy's ufuncs, and their methods."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwire_schemas.errors import ArgumentError, DTypeError
from tensorwire_schemas.layout import normalize_axes, normalize_axis

from . import _array, _record
from ._arguments import integer, optional_axes
from ._dispatch import Function, check_output, find, is_foreign, route, store, unsupported
from ._elementwise import where as select
from ._manipulation import broadcast_to, concat, together
from ._operands import scalar, where_it_is

if TYPE_CHECKING:
    from ._array import LazyBuffer

_REDUCTIONS: dict[str, Function] = {
    "add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min, "logical_and": np.all,
    "logical_or": np.any,
}  # fmt: skip
_SCANS: dict[str, Function] = {"add": np.cumsum, "multiply": np.cumprod}
_ASSOCIATIVE = {*_REDUCTIONS, "bitwise_and", "bitwise_or", "bitwise_xor", "fmax", "fmin", "logaddexp", "logical_xor"}


@functools.cache
def _target(ufunc: np.ufunc) -> Function:
    """Anyone can make a ufunc, so its name alone does not tell what it computes."""
    name, found = ufunc.__name__, None
    if getattr(np._core.umath, name, None) is ufunc:  # type: ignore[attr-defined]
        found = find(name)
    elif getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc:
        found = find(f"special.{name}") or (find(name) if name in ("expm1", "log1p") else None)
    if found is None:
        raise unsupported(f"the ufunc {name}")
    return found


def _operand_type(x: Any) -> Any:
    """Python's numbers promote weakly."""
    if hasattr(x, "dtype"):
        return x.dtype
    return x.__class__ if x.__class__ in (int, float, complex) else where_it_is(x).dtype


def _call(
    ufunc: np.ufunc, *inputs: Any, out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    target, device = _target(ufunc), _record.common_device([*inputs, *(out or ()), where])
    if dtype is not None or casting != "same_kind":
        wanted = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
        given = (*map(_operand_type, inputs), *[None] * ufunc.nout)
        try:
            loop = ufunc.resolve_dtypes(given, signature=wanted, casting=casting)
        except TypeError as error:
            raise DTypeError(str(error)) from None
        inputs = tuple([_record.apply("astype", (x,), {"dtype": t.name}, device) for x, t in zip(inputs, loop)])
    elif _array.LazyBuffer not in map(type, inputs):
        inputs = (_record.from_host(inputs[0], None, device), *inputs[1:])
    results = target(*inputs)
    results = results if ufunc.nout > 1 else (results,)
    if out is not None:
        results = tuple([x if place is None else store(place, x, casting, where) for x, place in zip(results, out)])
    elif where is not True:  # NumPy leaves the other elements undefined
        results = tuple([select(where, x, x.dtype.type(0)) for x in results])
    return results if ufunc.nout > 1 else results[0]


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = together([a, b])
    return _call(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, **options)


def _associative(ufunc: np.ufunc, method: str, x: LazyBuffer, dtype: Any) -> tuple[Function, LazyBuffer]:
    """The function, and x in the dtype of its results. Such a ufunc may combine the elements in any grouping."""
    if ufunc.__name__ not in _ASSOCIATIVE:
        raise unsupported(f"{ufunc.__name__}.{method}")
    combine = _target(ufunc)
    x = x if dtype is None else x.astype(dtype)
    return combine, x.astype(combine(x, x).dtype)


def _reduce(
    ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False, **options: Any
) -> Any:
    _target(ufunc)
    x, *_ = together([x, *(out or ())])
    axis = None if not x.ndim and axis in (0, -1) else axis
    if (name := ufunc.__name__) in _REDUCTIONS:
        if name in _SCANS:
            options["dtype"] = dtype
        elif dtype is not None:
            x = x.astype(dtype)
        return route(_REDUCTIONS[name])((x,), {"axis": axis, "keepdims": keepdims, "out": out and out[0], **options})
    if options.get("where", True) is not True or "initial" in options:
        raise unsupported(f"{name}.reduce with where= or initial=")
    combine, x = _associative(ufunc, "reduce", x, dtype)
    axes = normalize_axes(optional_axes(axis), x.ndim)
    if not all([x.shape[i] for i in axes]):
        if ufunc.identity is None:
            raise ArgumentError(f"{name} has no identity, so it cannot reduce an empty axis")
        shape = [1 if i in axes else size for i, size in enumerate(x.shape)]
        x = broadcast_to(together([x, np.array(ufunc.identity).astype(x.dtype)])[1], shape)
    for i in axes:
        while (count := x.shape[i]) > 1:
            half = count // 2
            pairs = combine(x.narrow(i, 0, half), x.narrow(i, half, half))
            x = concat([pairs, x.narrow(i, count - 1, 1)], i) if count % 2 else pairs
    result = scalar((x if keepdims else x.squeeze(axes)).copy())
    return store(out[0], result) if out else result


def _accumulate(ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    _target(ufunc)
    x, *_ = together([x, *(out or ())])
    axis = normalize_axis(integer(axis), x.ndim)
    if ufunc.__name__ in _SCANS:
        return route(_SCANS[ufunc.__name__])((x, axis, dtype, out and out[0]), {})
    combine, x = _associative(ufunc, "accumulate", x, dtype)
    reach, count = 1, x.shape[axis]
    while reach < count:
        further = combine(x.narrow(axis, 0, count - reach), x.narrow(axis, reach, count - reach))
        x, reach = concat([x.narrow(axis, 0, reach), further], axis), reach * 2
    return store(out[0], x) if out else x


def _at(ufunc: np.ufunc, x: Any, key: Any, values: Any = None) -> None:
    if ufunc not in (np.add, np.subtract, np.maximum, np.minimum):
        raise unsupported(f"{ufunc.__name__}.at")
    check_output(x)
    places = _record.apply("iota", (), {"size": x.size}, x.device).reshape(x.shape)[key]
    _, values = together([x, values])
    if ufunc in (np.maximum, np.minimum):  # of equal indices the last wins, so the best value, or a NaN, goes last
        values = broadcast_to(values, places.shape).reshape(-1)
        order = (values if ufunc is np.maximum else ~values if values.dtype.kind in "biu" else -values).argsort()
        places = places.reshape(-1)[order]
        x.flat[places] = ufunc(x.flat[places], values[order])
        return
    # Integers wrap alike before and after they are added, but fractions would be dropped too early.
    values = values.astype(x.dtype, casting="unsafe" if {x.dtype.kind, values.dtype.kind} <= {*"iu"} else "same_kind")
    values = broadcast_to(values if ufunc is np.add else -values, places.shape)
    total = _record.apply("index_add", (x.reshape(-1), places.reshape(-1), values.reshape(-1)), {"axis": 0})
    _record.write(x, total.reshape(x.shape))


_METHODS: dict[str, Function] = {
    "__call__": _call, "outer": _outer, "reduce": _reduce, "accumulate": _accumulate, "at": _at,
}  # fmt: skip
_OPTIONS = frozenset({"out", "where", "dtype", "casting"})
_IDLE = {"order": ("K", "C"), "subok": (True, False), "signature": (None,), "keepdims": (False,)}


def array_ufunc(self: LazyBuffer, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    for x in (*inputs, *options.get("out", ()), options.get("where")) if options else inputs:
        if type(x) is not _array.LazyBuffer and is_foreign(type(x), "__array_ufunc__"):
            return NotImplemented
    if method == "__call__" and not options:
        return _target(ufunc)(*inputs)
    if method not in _METHODS:
        raise unsupported(f"{ufunc.__name__}.{method}")
    for place in options.get("out", ()):
        if place is not None:
            check_output(place)
    if method in ("__call__", "outer"):
        for name in options.keys() - _OPTIONS:
            if options.pop(name) not in _IDLE.get(name, ()):
                raise unsupported(f"{ufunc.__name__} with {name}=")
    return _METHODS[method](ufunc, *inputs, **options)
