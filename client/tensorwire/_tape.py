"""The ops that a client has recorded and not yet sent."""

import contextlib
import copy
import math
import weakref
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES, Array, DType
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.program import digest

Site = tuple[CodeType, int]
"""Where the user's program was: its code, and the offset of an instruction. The line is looked up on failure."""

FULL_NODES = 4096
"""A longer tape may be sent, so that neither end's memory or planning time grows without bound."""

_HANDLE, _TENSOR = ("handle",), ("tensor",)
_NUMBERS = {kind: (kind,) for kind in ("bool", "int", "uint", "float")}


def region(base: Spec, dtype: DType, layout: Layout) -> dict[str, Any]:
    """The params of a `view` or an `update`."""
    params: dict[str, Any] = {"shape": layout.shape, "strides": layout.strides}
    return params if dtype == base.dtype else params | {"dtype": NAMES[dtype]}


class StoredProgram:
    """The only owner of a program's handle. Its bytes travel with the first tape that calls it."""

    __slots__ = ("_freed", "handle", "params", "sites", "size", "unsent")

    def __init__(self, handle: int, freed: list[int], program: bytes, size: int, sites: Mapping[str, Site]) -> None:
        self.handle = handle
        self._freed = freed
        self.unsent: bytes | None = program
        self.params = {"program": digest(program)}
        self.size = size
        """Its nodes."""
        self.sites = sites
        """By a node's path."""

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # Ctrl-C came while it was being made
            self._freed.append(self.handle)


class Calls:
    """The calls on a tape."""

    __slots__ = ("by_node", "programs", "size")

    def __init__(self) -> None:
        self.by_node: dict[int, StoredProgram] = {}
        self.programs: dict[int, bytes | None] = {}
        self.size = 0
        """The nodes that they stand for."""


class Tape:
    """A graph under construction. Its methods give the position of the node that they add or find."""

    __slots__ = (
        "calls",
        "floats",
        "handles",
        "ints",
        "large",
        "made",
        "nodes",
        "positions",
        "sites",
        "tensors",
        "uploaded",
        "views",
    )

    def __init__(self) -> None:
        self.nodes: list[tuple[Any, ...]] = []
        self.handles: list[int] = []
        self.ints: list[int] = []
        self.floats: list[float] = []
        self.tensors: list[tuple[Spec, Array]] = []
        self.uploaded = 0
        self.made: dict[int, int] = {}
        """The node of each handle that this tape gives a value."""
        self.positions: dict[int, int] = {}
        """The node of each older handle that it reads."""
        self.views: dict[tuple[int, DType, Layout], tuple[int, tuple[int, ...]]] = {}
        self.sites: dict[int, Site] = {}
        self.large: list[weakref.ref[object]] = []
        """The cells of the large values that it computes."""
        self.calls: Calls | None = None

    def copy(self) -> "Tape":
        """One to add nodes to, which leaves this one as it is."""
        other = Tape()
        for name in self.__slots__:
            setattr(other, name, copy.copy(getattr(self, name)))
        return other

    def site(self, node: int | str) -> Site | None:
        """Where a node was recorded. A path leads into a call, whose own site stands for what it does not know."""
        head, _, path = str(node).partition("/")
        inside = self.calls.by_node[int(head)].sites.get(path) if path and self.calls else None
        return inside or self.sites.get(int(head))

    def full(self) -> bool:
        """Whether to send it unasked. That makes every live value, so it waits a while for large ones to be dropped."""
        while self.large and self.large[-1]() is None:
            self.large.pop()
        return not self.large or len(self.nodes) > 4 * FULL_NODES

    def add(self, node: tuple[Any, ...]) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def value(self, handle: int) -> int:
        position = self.made.get(handle)
        if position is None and (position := self.positions.get(handle)) is None:
            self.handles.append(handle)
            position = self.positions[handle] = self.add(_HANDLE)
        return position

    def values(self, handles: list[int]) -> list[int]:
        """`value` for each of several distinct handles, in few steps however many they are."""
        made, positions, first = self.made, self.positions, len(self.nodes)
        new = [handle for handle in handles if handle not in made and handle not in positions]
        self.handles += new
        self.nodes += [_HANDLE] * len(new)
        positions.update(zip(new, range(first, first + len(new))))
        return [made[handle] if handle in made else positions[handle] for handle in handles]

    def call(self, program: StoredProgram, inputs: list[int]) -> int:
        calls = self.calls = self.calls or Calls()
        calls.by_node[len(self.nodes)] = program
        calls.programs.setdefault(program.handle, program.unsent)
        calls.size, program.unsent = calls.size + program.size, None
        return self.add(("call", inputs, program.params))

    def number(self, value: float, kind: str) -> int:
        if kind == "float":
            self.floats.append(value)
        else:
            self.ints.append(int(value))
        nodes = self.nodes
        nodes.append(_NUMBERS[kind])
        return len(nodes) - 1

    def tensor(self, spec: Spec, array: Array) -> int:
        self.tensors.append((spec, array))
        self.uploaded += array.nbytes
        return self.add(_TENSOR)

    def _offset(self, base: Spec, dtype: DType, layout: Layout) -> tuple[int, ...]:
        """An offset travels as a number, so that a loop over slices uses one plan."""
        whole = not layout.offset and layout.size * dtype.itemsize == math.prod(base.shape) * base.dtype.itemsize
        return () if whole else (self.number(layout.offset, "int"),)

    def view(self, handle: int, base: Spec, dtype: DType, layout: Layout) -> int:
        key = handle, dtype, layout
        if key not in self.views:
            value, offset = self.value(handle), self._offset(base, dtype, layout)
            self.views[key] = self.add(("view", (value, *offset), region(base, dtype, layout))), offset
        return self.views[key][0]

    def update(self, handle: int, base: Spec, dtype: DType, layout: Layout, values: int) -> int:
        # Sharing the offset with an equal view shows the server that `x[i] += 1` reads only what it writes.
        key = handle, dtype, layout
        offset = self.views[key][1] if key in self.views else self._offset(base, dtype, layout)
        return self.add(("update", (self.value(handle), values, *offset), region(base, dtype, layout)))

    def repair(self) -> None:
        """Drops the binding of a leaf that an interruption kept from being added."""
        count = [node[0] for node in self.nodes].count
        del self.handles[count("handle") :], self.tensors[count("tensor") :]
        del self.floats[count("float") :], self.ints[count("int") + count("uint") + count("bool") :]

    def header(self, freed: Sequence[int], fetch: Sequence[int], check: Sequence[int]) -> dict[str, Any]:
        """The request that runs this tape. It keeps the values whose handles have not been freed."""
        made = self.made.copy()
        free = []
        for handle in freed:
            if made.pop(handle, None) is None:
                free.append(handle)
        header = {
            "type": "run",
            "graph": encode_graph(self.nodes, [*made.values()], fetch, check),
            "handles": self.handles,
            "ints": self.ints,
            "floats": self.floats,
            "new": [*made],
            "free": free,
        }
        if self.calls is not None:
            header["programs"] = tuple(self.calls.programs.items())
        return header
