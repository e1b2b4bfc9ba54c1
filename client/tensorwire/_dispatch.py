"""`__array_function__`: a NumPy function runs as ours of the same name, with its arguments matched by name."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Collection
from inspect import Parameter
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tensorwire_schemas.dtypes import BOOL, COMPLEX, FLOATS, SIGNED, UNSIGNED, DType
from tensorwire_schemas.errors import DTypeError, ShapeError, UnsupportedError, quoted

from . import _array, _record
from ._tracers import Scalar

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device

Function = Callable[..., Any]
Declared = TypeVar("Declared", bound=Function)

_NAMES = {
    "absolute": "abs", "arccos": "acos", "arccosh": "acosh", "arcsin": "asin",
    "arcsinh": "asinh", "arctan": "atan", "arctan2": "atan2", "arctanh": "atanh", "around": "round",
    "concatenate": "concat", "conjugate": "conj", "invert": "bitwise_invert", "left_shift": "bitwise_left_shift",
    "power": "pow", "right_shift": "bitwise_right_shift", "special.psi": "special.digamma",
    "asanyarray": "asarray", "degrees": "rad2deg", "radians": "deg2rad",
}  # fmt: skip
"""Our names for NumPy's and SciPy's."""

_ARGUMENTS = {"a_min": "min", "a_max": "max", "ddof": "correction", "newshape": "shape", "axes": "axis"}
_HINTS = frozenset({"assume_unique", "kind", "optimize", "overwrite_input", "subok"})
"""Arguments that say how to get a result, and not which."""

_KINDS = ({BOOL}, UNSIGNED, SIGNED, FLOATS, COMPLEX)
_UNSET: Any = np._NoValue

OWN: dict[str, Function] = {}
"""NumPy's functions that `tw` lacks, or has with another meaning."""


class UnsupportedCall(UnsupportedError, TypeError):
    """Libraries expect a TypeError from an array type that lacks a function."""


def implements(function: Function) -> Function:
    """Registers NumPy's function of this name."""
    OWN[function.__name__] = function
    return function


def unsupported(what: str) -> UnsupportedCall:
    return UnsupportedCall(f"{what} is not supported on remote arrays. To run it here, download them with x.numpy()")


def find(path: str) -> Function | None:
    """Our function for a path within NumPy, such as "linalg.svd"."""
    if path in OWN:
        return OWN[path]
    found: Any = sys.modules[__package__]
    for name in _NAMES.get(path, path).split("."):
        found = getattr(found, name, None)
    return found if callable(found) else None


def instead_of(name: str) -> str:
    """What to write for a name that `tw` lacks, as the end of a sentence."""
    if ours := (_NAMES | {"ndarray": "LazyBuffer"}).get(name):
        return f"; use tw.{ours}"
    if name in OWN:
        return f"; np.{name} takes remote arrays"
    return "; write `import tensorwire.dask`" if name == "dask" else ""


def can_cast(source: DType, target: DType, casting: Any = "same_kind") -> bool:
    if casting != "same_kind":
        return np.can_cast(source, target, casting)
    first, second = (next(i for i, kind in enumerate(_KINDS) if dtype in kind) for dtype in (source, target))
    return first <= second  # NumPy does not know the kind of bfloat16


def check_output(out: object) -> None:
    if type(out) is not _array.LazyBuffer:
        raise UnsupportedCall(
            f"cannot write a remote result into a local {type(out).__name__}, as `a += x` or out=a would. "
            "Write `a = a + x` to keep it remote, or `a += x.numpy()` to download it"
        )


def store(out: LazyBuffer, result: LazyBuffer, casting: str = "same_kind", where: Any = True) -> LazyBuffer:
    """Writes a result, which may broadcast, to the elements of `out` that `where` picks."""
    check_output(out)
    if not can_cast(result.dtype, out.dtype, casting):
        raise DTypeError(f"cannot write a {result.dtype} result in place of {out.dtype}")
    if where is not True:
        result = _record.apply("where", (where, result.astype(out.dtype, copy=False), out))
    if result.ndim > out.ndim or any([n not in (1, m) for n, m in zip(result.shape[::-1], out.shape[::-1])]):
        raise ShapeError(f"cannot write a result of shape {result.shape} in place of shape {out.shape}")
    _record.write(out, result)
    return out


def _positional(parameters: Collection[Parameter]) -> list[str]:
    return [p.name for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]


def _is_wider(out: LazyBuffer, x: Any) -> bool:
    """Whether `out` holds floats that are wider than x's elements. NumPy then accumulates in its dtype."""
    return out.dtype.kind == "f" and hasattr(x, "dtype") and np.can_cast(x.dtype, out.dtype)


class Route:
    """How the arguments of one NumPy function reach ours."""

    def __init__(self, function: Function, path: str, target: Function) -> None:
        ours = inspect.signature(target).parameters
        try:
            theirs = inspect.signature(function).parameters
        except ValueError:  # a C function, before NumPy 2.4
            theirs = ours
        kinds = {p.kind for p in ours.values()}
        self.name, self.target = f"numpy.{path}", target
        self.variadic = Parameter.VAR_POSITIONAL in kinds | {p.kind for p in theirs.values()}
        self.open = Parameter.VAR_KEYWORD in kinds
        self.defaults = {name: p.default for name, p in theirs.items()}
        self.positions = _positional(theirs.values())
        self.leading = [p for p in ours.values() if p.kind == Parameter.POSITIONAL_ONLY and not self.variadic]
        self.names = {name: name for name in ours}
        self.names |= {old: new for old, new in _ARGUMENTS.items() if old not in ours and new in ours}
        for old, new in zip(self.positions, _positional(ours.values())):
            required = Parameter.empty in (theirs[old].default, ours[new].default)
            if old not in ours and new not in theirs and (required or ours[new].kind == Parameter.POSITIONAL_ONLY):
                self.names[old] = new
        pairs = zip(self.positions, _positional(ours.values()))
        self.shared = len([*itertools.takewhile(lambda pair: self.names.get(pair[0]) == pair[1], pairs)])
        """How many leading arguments mean the same to both."""
        self.keywords = {name for name, p in ours.items() if p.kind != p.POSITIONAL_ONLY} - {"out"}
        self.accumulates = bool(self.leading) and "dtype" in ours and bool({"axis", "axis1"} & ours.keys())
        # An absent axis means what it does to NumPy.
        self.implied = {
            name: p.default
            for name, p in theirs.items()
            if name == "axis" and name in ours and p.default not in (Parameter.empty, _UNSET, ours[name].default)
        }

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any], device: Device | None = None) -> Any:
        if self.open:  # its keywords are the caller's own, and may be called `out` or `kind`
            return self.target(*args, **kwargs)
        if not self.variadic:
            given = dict(zip(self.positions, args), **kwargs)
            if len(given) != len(args) + len(kwargs):
                raise DTypeError(f"{self.name} was given too many arguments, or one of them twice")
            args, kwargs = (), given
        matched, out = self.implied.copy(), None
        for name, value in kwargs.items():
            if name == "out":
                out = value
            elif value is _UNSET:
                continue
            elif name in self.names:
                matched[self.names[name]] = value
            elif not self._idle(name, value):
                shown = "..." if hasattr(value, "shape") else quoted(value)
                if name not in self.defaults and "kwargs" not in self.defaults:
                    raise UnsupportedCall(f"{self.name} takes no {name}={shown}, but {', '.join(self.defaults)}")
                raise unsupported(f"{self.name} with {name}={shown}")
        if device is not None and "device" in self.names and matched.get("device") is None:
            matched["device"] = device
        leading = [
            matched.pop(p.name, p.default) for p in self.leading if p.name in matched or p.default is not p.empty
        ]
        if out is None:
            return self.target(*args, *leading, **matched)
        check_output(out)
        if self.accumulates and matched.get("dtype") is None and _is_wider(out, leading[0]):
            matched["dtype"] = out.dtype
        result = self.target(*args, *leading, **matched)
        if result.shape != out.shape:
            raise ShapeError(f"{self.name}: the result has shape {result.shape}, but out has {out.shape}")
        return store(out, result, kwargs.get("casting", "same_kind"))

    def _idle(self, name: str, value: Any) -> bool:
        """Whether an argument that our function lacks changes nothing."""
        default = self.defaults.get(name, _UNSET)
        if name == "order":
            return value in ("C", "K", None)
        if name == "casting":
            return value in ("same_kind", "unsafe")
        if name == "where":
            return value is True
        return name in _HINTS or (type(value) is type(default) and value == default)


@functools.cache
def route(function: Function) -> Route:
    module = getattr(function, "__module__", None) or "numpy"
    path = f"{module}.{function.__name__}".removeprefix("numpy.")
    if getattr(np, function.__name__, None) is function:
        path = function.__name__
    if module.partition(".")[0] != "numpy" or (target := find(path)) is None:
        raise unsupported(f"{module}.{function.__name__}")
    return Route(function, path, target)


def is_foreign(kind: type, protocol: str) -> bool:
    """Whether a type has its own way with NumPy's calls. Those of Dask and xarray wrap ours, so they go first."""
    plain = getattr(np.ndarray, protocol)
    return kind is not _array.LazyBuffer and kind is not Scalar and getattr(kind, protocol, plain) is not plain


def array_function(
    self: LazyBuffer, function: Function, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if len(types) > 1 and any([is_foreign(kind, "__array_function__") for kind in types]):
        return NotImplemented
    if type(dtype := kwargs.get("dtype")) is str and dtype in ("i8", "u8"):  # here they can only be NumPy's codes
        kwargs = kwargs | {"dtype": np.dtype(dtype)}
    return route(function)(args, kwargs, self._cell.device)


def method(declared: Declared) -> Declared:
    """Gives a declaration the body of NumPy's function of the same name."""
    function = getattr(np, declared.__name__)

    @functools.wraps(declared)
    def call(*args: Any, **kwargs: Any) -> Any:
        way = route(function)
        if len(args) <= way.shared and kwargs.keys() <= way.keywords and not way.implied:
            return way.target(*args, **kwargs)
        return way(args, kwargs)

    return call  # type: ignore[return-value]
