"""What a function reaches by itself: through closures, globals, defaults, attributes and items."""

import contextlib
import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ._array import LazyBuffer

_MAX_VISITED = 50_000
_MAX_ITEMS = 10_000
"""A longer container is taken for data, and is not searched."""

Step = tuple[Callable[[Any, Any], Any], Any]
"""A way to get a part of an object, and the part's key."""

MISSING = AttributeError, LookupError, TypeError, ValueError
"""What a step raises if the part is not there."""


def _closed_over(function: Any, index: int) -> Any:
    return function.__closure__[index].cell_contents


def _global(function: Any, name: str) -> Any:
    return function.__globals__[name]


def _names(code: types.CodeType) -> set[str]:
    """The globals and attributes that it may use. A string may be meant for `getattr`."""
    inner = [_names(each) for each in code.co_consts if type(each) is types.CodeType]
    return set(code.co_names).union([each for each in code.co_consts if type(each) is str], *inner)


def _steps(thing: Any) -> Iterator[Step]:
    kind = type(thing)
    if kind is types.FunctionType:
        yield from [(_closed_over, i) for i in range(len(thing.__closure__ or ()))]
        yield from [(_global, name) for name in _names(thing.__code__) if name in thing.__globals__]
        yield from [(getattr, "__defaults__"), (getattr, "__kwdefaults__")]
    elif kind is types.MethodType:
        yield from [(getattr, "__func__"), (getattr, "__self__")]
    elif kind is functools.partial:
        yield from [(getattr, "func"), (getattr, "args"), (getattr, "keywords")]
    elif issubclass(kind, dict):
        yield from [(dict.get, key) for key in dict.keys(thing)] if len(thing) <= _MAX_ITEMS else ()
    elif issubclass(kind, list | tuple):
        yield from [(operator.getitem, i) for i in range(len(thing))] if len(thing) <= _MAX_ITEMS else ()
    elif not issubclass(kind, type | types.ModuleType):
        slots = [
            name for base in kind.__mro__ for name, x in vars(base).items() if type(x) is types.MemberDescriptorType
        ]
        yield from [(getattr, name) for name in (*(vars(thing) if kind.__dictoffset__ else ()), *slots)]


def _parts(owner: Any) -> dict[Step, Any]:
    parts = {}
    for get, key in _steps(owner):
        try:
            parts[get, key] = get(owner, key)
        except MISSING:  # an empty slot or closure cell
            continue
    return parts


def _is_opaque(thing: Any) -> bool:
    """Plain values, and the libraries' own objects other than a jitted function and a `Storage`."""
    kind = type(thing)
    module = thing.__module__ if kind is types.FunctionType else kind.__module__
    if module == "builtins":
        return kind not in (dict, list, tuple, types.MethodType)
    return str(module).partition(".")[0] in ("numpy", __package__) and kind.__name__ not in ("Jitted", "Storage")


class Found(NamedTuple):
    parent: int
    step: Step
    thing: Any


class Reach:
    """The objects that some roots lead to now."""

    def __init__(self, roots: list[Any]) -> None:
        self.found = found = [Found(0, (getattr, ""), roots)]
        self.arrays: list[int] = []
        """The places in `found` of remote arrays and NumPy's, once for each way to them."""
        self._parts: dict[int, dict[Step, Any]] = {}
        pending, seen = deque([0]), {id(roots)}
        while pending and len(found) < _MAX_VISITED:
            owner = found[parent := pending.popleft()].thing
            self._parts[id(owner)] = parts = _parts(owner)
            for step, thing in parts.items():
                if issubclass(type(thing), LazyBuffer | np.ndarray):
                    self.arrays.append(len(found))
                elif id(thing) not in seen and not _is_opaque(thing):
                    seen.add(id(thing))
                    pending.append(len(found))
                else:
                    continue
                found.append(Found(parent, step, thing))

    def way(self, place: int) -> Iterator[int]:
        """A place, and those that lead to it, from the last to the first."""
        while place:
            yield place
            place = self.found[place].parent

    def mentioned(self, places: list[int]) -> list[int]:
        """Those whose way has only attributes that the functions name, or the methods that they name in turn."""
        kinds = {base for each in self.found for base in type(each.thing).__mro__ if base.__module__ != "builtins"}
        functions = [each.thing for each in self.found if type(each.thing) is types.FunctionType]
        names: set[str] = set()
        new = {"__call__", "__getitem__", "func", "args", "keywords"}
        while new := new.union(*[_names(function.__code__) for function in functions]) - names:
            names |= new
            members = [member for kind in kinds for name, member in vars(kind).items() if name in new]
            members += [vars(x).get("__wrapped__") for x in members if type(x).__name__ == "Jitted"]
            members += [x.fget for x in members if type(x) is property]
            functions = [x for x in members if type(x) is types.FunctionType]

        def named(get: object, key: Any) -> bool:
            return get is not getattr or key in names or key.startswith("__")

        return [place for place in places if all([named(*self.found[at].step) for at in self.way(place)])]

    def restore(self, now: "Reach", place: int) -> None:
        """Of the objects that lead to a place in `now`, puts the last that was here too back as it was."""
        owners = [now.found[now.found[at].parent].thing for at in now.way(place)]
        owner = next((each for each in owners if id(each) in self._parts), None)
        if owner is None:
            return
        old, new = self._parts[id(owner)], _parts(owner)
        if isinstance(owner, list):
            owner[:] = old.values()
            return
        for get, key in old | new:
            holder, name = (owner.__closure__[key], "cell_contents") if get is _closed_over else (owner, key)
            items = owner.__globals__ if get is _global else owner if isinstance(owner, dict) else None
            with contextlib.suppress(*MISSING):
                if (get, key) not in old:
                    object.__delattr__(holder, name) if items is None else items.pop(key)
                elif items is None:
                    object.__setattr__(holder, name, old[get, key])
                else:
                    items[key] = old[get, key]
