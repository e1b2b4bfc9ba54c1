"""Notices when a name, attribute or item through which a traced function reaches an array is given another one.

It keeps the ways to the arrays, and none of the objects on them, so that it holds nothing alive.
"""

import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ._array import LazyBuffer
from ._record import Cell

_MAX_VISITED = 50_000
_MAX_ITEMS = 10_000
"""A longer container is taken for data, and is not searched."""

Step = tuple[Callable[[Any, Any], Any], Any]
"""A way to get a part of an object, and the part's key."""


def _closed_over(function: Any, index: int) -> Any:
    return function.__closure__[index].cell_contents


def _global(function: Any, name: str) -> Any:
    return function.__globals__[name]


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*[_names(inner) for inner in code.co_consts if type(inner) is types.CodeType])


def _steps(thing: Any) -> Iterator[Step]:
    kind = type(thing)
    if kind is types.FunctionType:
        yield from [(_closed_over, i) for i in range(len(thing.__closure__ or ()))]
        yield from [(_global, name) for name in _names(thing.__code__) if name in thing.__globals__]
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


class Bindings:
    """The ways from some roots to the arrays on some cells."""

    def __init__(self, roots: list[Any], cells: Collection[Cell]) -> None:
        things: list[tuple[int, Step, Any]] = [(0, (getattr, ""), roots)]
        pending, seen, found = deque([0] if cells else []), {id(roots)}, []
        while pending and len(things) < _MAX_VISITED:
            owner = things[parent := pending.popleft()][2]
            for get, key in _steps(owner):
                try:
                    thing = get(owner, key)
                except (AttributeError, LookupError, TypeError, ValueError):  # an empty slot or closure cell
                    continue
                if type(thing) is LazyBuffer:
                    if thing._cell in cells:
                        found.append(len(things))
                        things.append((parent, (get, key), thing))
                elif id(thing) not in seen and not _is_opaque(thing):
                    seen.add(id(thing))
                    pending.append(len(things))
                    things.append((parent, (get, key), thing))
        needed = set()
        for at in found:
            while (at := things[at][0]) and at not in needed:
                needed.add(at)
        places = {at: place for place, at in enumerate([0, *sorted(needed)])}
        self._owners = [(places[things[at][0]], *things[at][1]) for at in sorted(needed)]
        self._arrays = [(places[things[at][0]], *things[at][1], things[at][2]) for at in found]

    def hold(self, roots: list[Any]) -> bool:
        """Whether each way still leads to the same array."""
        owners = [roots]
        try:
            for owner, get, key in self._owners:
                owners.append(get(owners[owner], key))
            for owner, get, key, array in self._arrays:
                if get(owners[owner], key) is not array:
                    return False
        except (AttributeError, LookupError, TypeError, ValueError):
            return False
        return True


def _is_opaque(thing: Any) -> bool:
    """Plain values, and the libraries' own objects other than a jitted function and a `Storage`."""
    kind = type(thing)
    module = thing.__module__ if kind is types.FunctionType else kind.__module__
    if module == "builtins":
        return kind not in (dict, list, tuple, types.MethodType)
    return str(module).partition(".")[0] in ("numpy", __package__) and kind.__name__ not in ("Jitted", "Storage")
