"""Nested tuples, lists, dicts, namedtuples, dataclasses and slices, taken apart and put together again."""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire_schemas.errors import LimitError

MAX_DEPTH = 64

_DICTS = (dict, OrderedDict, defaultdict)
_PLAIN: set[type] = {int, bool, str, type(None)}
_LEAVES = _PLAIN | {float}
_INEXACT = float, complex, np.inexact, Decimal


class Branch(NamedTuple):
    kind: Any
    keys: tuple[Hashable, ...] | None
    """A dict's keys, or a dataclass's attributes."""
    children: tuple["Structure", ...]
    factory: Any = None
    """A defaultdict's."""
    exact_keys: Hashable = None


Structure: TypeAlias = Branch | None
"""None stands for a leaf: anything that is not one of those containers."""


def exact(value: Any) -> tuple[Any, ...]:
    """A key that tells apart values which are equal but act differently, such as 1 and 1.0, or 0.0 and -0.0."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if issubclass(kind, tuple | frozenset):
        return kind, value, tuple(map(exact, value))
    return kind, repr(value) if issubclass(kind, _INEXACT) else value


def flatten(tree: Any, leaves: list[Any], depth: int = 0, whole: object = None) -> Structure:
    """Adds the tree's leaves to the list. `whole` is a leaf even if it is a dataclass."""
    kind, keys, factory, exact_keys = type(tree), None, None, None
    if kind is tuple or kind is list:
        children = tree
    elif kind in _DICTS:
        keys, children, factory = tuple(tree), tree.values(), getattr(tree, "default_factory", None)
        exact_keys = keys and tuple(map(exact, keys))
    elif kind is slice:
        children = tree.start, tree.stop, tree.step
    elif (
        kind in _LEAVES
        or tree is whole
        or not (hasattr(kind, "__dataclass_fields__") or (issubclass(kind, tuple) and hasattr(kind, "_make")))
    ):
        leaves.append(tree)
        return None
    elif issubclass(kind, tuple):
        children = tree
    else:
        fields = [field.name for field in dataclasses.fields(tree) if hasattr(tree, field.name)]
        keys = tuple(dict.fromkeys([*fields, *getattr(tree, "__dict__", ())]))
        children = [getattr(tree, key) for key in keys]
    if depth == MAX_DEPTH:
        raise LimitError(f"containers may be nested {MAX_DEPTH} deep, and may not hold themselves")
    return Branch(
        kind, keys, tuple([flatten(child, leaves, depth + 1, whole) for child in children]), factory, exact_keys
    )


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, branches, factory, _ = structure
    children = [unflatten(branch, leaves) for branch in branches]
    if kind is slice:
        return slice(*children)
    if keys is None:
        return kind(children) if kind is tuple or kind is list else kind._make(children)
    if kind in _DICTS:
        return kind(factory, zip(keys, children)) if kind is defaultdict else kind(zip(keys, children))
    instance = object.__new__(kind)  # its own checks have run, and would not expect traced values
    for key, child in zip(keys, children):
        object.__setattr__(instance, str(key), child)
    return instance


def names(structure: Structure, prefix: str = "") -> list[str]:
    """A name for each leaf: the keys, fields and positions that lead to it, joined by dots."""
    if structure is None:
        return [prefix]
    fields = ("start", "stop", "step") if structure.kind is slice else getattr(structure.kind, "_fields", None)
    keys = structure.keys or fields or range(len(structure.children))
    dot = "." if prefix else ""
    return [name for key, child in zip(keys, structure.children) for name in names(child, f"{prefix}{dot}{key}")]
