"""Splits primitives into groups, each of which becomes one kernel or one library call.

A kernel walks a domain of axes, some of which may be reduced. A value in it has a map that says which
domain axis each of its dimensions follows. Going backwards from the outputs, a value joins the first
group that uses it if that group needs each element once: at every point of the domain, or once for each
reduced row. It is also written to memory if anything else needs it. Large reductions of the same
memory share a kernel even if neither uses the other.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tensorwire_schemas.dtypes import COMPLEX
from tensorwire_schemas.kernel import MATH
from tensorwire_schemas.layout import Layout, Shape, row_major
from tensorwire_schemas.trace import Value

from .prepare import TILED, UNFUSED, WRITES
from .reductions import ELEMENTWISE, LARGE, leading, reduction_domain

Map = tuple[int, ...]
"""The domain axis of each dimension, or -1 for one of size 1."""

_MAX_WEIGHT = 1000
"""Bounds compile time, and keeps the arguments within the 32 KiB that CUDA allows."""
_MATH_WEIGHT = 36
"""A math function becomes dozens of instructions."""
_MAX_REDUCTIONS = 4
"""Each pass over a row computes its elementwise values again."""
_MAX_CHEAP = 8


@dataclass(eq=False, slots=True)
class Group:
    root: Value
    """Its last value, whose place in the trace is the group's place in the plan."""
    library: bool = False
    extents: list[int] = field(default_factory=list)
    reduced: tuple[int, ...] = ()
    members: dict[Value, Map] = field(default_factory=dict)
    """Last value first. The map of a reduction or an update is that of the domain that it walks."""
    stores: dict[Value, Map] = field(default_factory=dict)
    reductions: int = 0
    weight: int = 0
    product: Value | None = None
    """A member that is a `product` or an `attend`. It is then the only reduction, and its operands are in memory."""

    @property
    def parts(self) -> int:
        """How many partial results the root has, or 0."""
        return int(self.root.params[2]) if _is_partial(self.root) else 0

    def add_axes(self, shape: Sequence[int]) -> Map:
        axes = []
        for dim in shape:
            axes.append(len(self.extents) if dim > 1 else -1)
            if dim > 1:
                self.extents.append(dim)
        return tuple(axes)


def _is_partial(value: Value) -> bool:
    return value.op == "reduce" and len(value.params) == 3


def _needs_library(value: Value) -> bool:
    return value.op in UNFUSED or any([each.dtype in COMPLEX for each in (value, *value.inputs[:2])])


def operand_map(operand: Value, axes: Map) -> Map:
    """The map of an operand that is broadcast to a value with the map `axes`."""
    shape = operand.shape
    if len(shape) == len(axes) and 1 not in shape:
        return axes
    return tuple([axis if dim > 1 else -1 for dim, axis in zip(shape, axes[len(axes) - len(shape) :])])


@functools.lru_cache(maxsize=4096)
def _sources(layout: Layout, base: Shape) -> Map | None:
    """For a view that only reorders and repeats whole axes: the view's dimension for each of the base's."""
    moving = {(dim, stride): i for i, (dim, stride) in enumerate(zip(*layout[:2])) if dim > 1 and stride}
    sources = tuple([moving.get(axis, -2) if axis[0] > 1 else -1 for axis in zip(base, row_major(base))])
    count = sum(dim > 1 and stride != 0 for dim, stride in zip(*layout[:2]))
    return sources if -2 not in sources and count == len(sources) - sources.count(-1) else None


def map_through(view: Value, axes: Map) -> Map | None:
    """The map under which a view reads its base, or None if it needs the base in memory."""
    sources = _sources(view.params, view.base.shape) if view.dtype == view.base.dtype else None
    return None if sources is None else tuple([axes[i] if i >= 0 else -1 for i in sources])


def _lengths(reduction: Value) -> Shape:
    if reduction.op == "attend":
        return reduction.inputs[1].shape[-2:][::-1]
    domain = reduction_domain(reduction.inputs)
    return tuple([domain[i] for i in reduction.params[1] if domain[i] > 1])


class Fusion:
    """The groups of a trace, in the order in which they run."""

    def __init__(self, values: Sequence[Value], outputs: Sequence[Value], apart: set[Value]) -> None:
        self.cheap: dict[Value, int] = {}
        """Values that each kernel computes for itself, with their cost."""
        self._row_lengths: dict[Value, Shape] = {}
        """For a value computed from a reduction's result, the lengths that were reduced."""
        self._sweeps: dict[Value, Hashable] = {}
        """For the same values, if the reduction is large: what it read, and how."""
        self._siblings: dict[Hashable, Group] = {}
        self._uses: dict[Value, dict[Group, Map | None]] = {}
        self._overwritten = {value.inputs[0]: value.index for value in reversed(values) if value.op in WRITES}
        for value in values:
            if value not in apart:
                self._survey(value)
        kept = {output.base for output in outputs}
        groups = []
        for value in reversed(values):
            uses = self._uses.pop(value, {})
            if value.op in ("input", "view", "empty") or not value.size or not (uses or value in kept):
                continue
            group = min(uses, key=lambda group: group.root.index, default=None)
            axes = None if group is None or value in apart else uses[group]
            if group is not None and axes is not None and self._admits(group, value, axes):
                if value in kept or len(uses) > 1:
                    group.stores[value] = axes
                self._add(group, value, axes)
            elif value in apart or not self._joins_sibling(value, group):
                groups.append(self._start(value))
        self.groups = groups[::-1]

    def _survey(self, value: Value) -> None:
        op, cheap = value.op, self.cheap
        if op in ("scalar", "const", "iota"):
            cheap[value] = 1
        elif op == "reduce":
            self._row_lengths[value] = _lengths(value)
            first, lead = value.inputs[0], leading(value.inputs)
            if _is_partial(first) and first in self._sweeps:
                self._sweeps[value] = self._sweeps[first], "joined"
            elif lead is not None and lead.size >= LARGE:
                self._sweeps[value] = lead, value.params[1:]
        elif op == "view" or (op in ELEMENTWISE and not _needs_library(value)):
            operands = value.inputs
            if op == "view" and map_through(value, value.shape) is None:
                return
            for operand in operands:
                if operand in self._row_lengths and operand.size == value.size:
                    self._row_lengths[value] = self._row_lengths[operand]
                    if operand in self._sweeps:
                        self._sweeps[value] = self._sweeps[operand]
            if op == "cast" and operands[0].base.op == "input":
                cheap[value] = _MAX_CHEAP
            elif op not in MATH and op != "bounded":
                cost = (op != "view") + sum([cheap.get(operand, _MAX_CHEAP + 1) for operand in operands])
                if cost <= _MAX_CHEAP:
                    cheap[value] = cost

    def _start(self, value: Value) -> Group:
        group = Group(value, _needs_library(value))
        if group.library:
            for operand in value.inputs[: {"update": 2, "scatter": 4}.get(value.op)]:
                if value.op != "kernel" or operand.op != "scalar" or operand is value.inputs[0]:
                    self._use(group, operand, None)
            return group
        shape = value.params.shape if value.op == "update" else value.shape[1:] if group.parts else value.shape
        group.stores[value] = axes = group.add_axes(shape)
        if value.op in ("reduce", *TILED):
            group.reduced = group.add_axes(_lengths(value))
        self._add(group, value, axes)
        if value in self._sweeps:
            self._siblings[self._sweeps[value], value.shape] = group
        return group

    def _joins_sibling(self, value: Value, user: Group | None) -> bool:
        """Adds the value to a later group that makes the same sweep, unless its first user would then miss it."""
        group = self._siblings.get((self._sweeps.get(value), value.shape))
        if group is None or (user is not None and user.root.index <= group.root.index):
            return False
        axes = group.stores[group.root]
        if _is_partial(value):
            if group.reductions == _MAX_REDUCTIONS or not self._can_wait(group, value):
                return False
        elif not self._admits(group, value, axes):
            return False
        group.stores[value] = axes
        self._add(group, value, axes)
        return True

    def _can_wait(self, group: Group, value: Value) -> bool:
        """Reading an operand after a write to it would make that write copy it."""
        return group.weight <= _MAX_WEIGHT and not any(
            value.index < self._overwritten.get(base, -1) < group.root.index and value.size <= base.size
            for base in [operand.base for operand in value.inputs]
        )

    def _admits(self, group: Group, value: Value, axes: Map) -> bool:
        """Whether the value can join the group. If so, the group has the reduced axes that it needs."""
        if value.op == "update" or _is_partial(value) or _needs_library(value) or not self._can_wait(group, value):
            return False
        missing = tuple([axis for axis in range(len(group.extents)) if axis not in axes])
        if value.op in TILED:
            written = group.root.inputs[0] if group.root.op == "update" else None
            if missing or group.reduced or written in [operand.base for operand in value.inputs]:
                return False
            group.reduced = group.add_axes(_lengths(value))
            return True
        if group.product is not None:
            return value.op != "reduce" and missing == group.reduced
        if value.op != "reduce" and not missing:
            return True
        if group.parts or (value.op == "reduce" and group.reductions == _MAX_REDUCTIONS):
            return False
        matches = self._row_lengths.get(value) == tuple([group.extents[axis] for axis in missing])
        if group.reduced:
            return missing == group.reduced and (matches or value.op != "reduce")
        if not missing:
            group.reduced = group.add_axes(_lengths(value))
        elif matches:
            group.reduced = missing
        return matches or not missing

    def _add(self, group: Group, value: Value, axes: Map) -> None:
        operands = value.inputs
        if value.op in ("reduce", "product"):
            group.reductions += 1
            kept, reduced = iter(axes), iter(group.reduced)
            axes = tuple([
                next(kept) if i not in value.params[1] else next(reduced) if dim > 1 else -1
                for i, dim in enumerate(reduction_domain(operands))
            ])  # fmt: skip
        group.members[value] = axes
        group.weight += 2 + len(axes) + (_MATH_WEIGHT if value.op in MATH or value.op == "fmod" else 0)
        if value.op == "take":
            self._use(group, operands[0], None)
            self._use(group, operands[1], axes[value.params : value.params + operands[1].ndim])
        elif value.op in TILED:
            group.product = value
            for i, operand in enumerate(operands):
                if i < 3 or operand not in self.cheap:
                    self._use(group, operand, None)
        elif value.op == "update":
            self._use(group, operands[0], None)
            self._use(group, operands[1], operand_map(operands[1], axes))
        else:
            for operand in operands:
                self._use(group, operand, operand_map(operand, axes))

    def _use(self, group: Group, value: Value, axes: Map | None) -> None:
        """Notes that a group reads a value under a map or, with None, from memory."""
        if value.base.op == "input":
            return
        if value.op == "view":
            value, axes = value.base, None if axes is None else map_through(value, axes)
        if axes is not None and value in self.cheap:
            group.weight += self.cheap[value]
            return
        uses = self._uses.setdefault(value, {})
        uses[group] = axes if uses.get(group, axes) == axes else None
