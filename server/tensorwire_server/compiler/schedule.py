"""Turns a graph's primitives into steps in the order in which they run, with a place in memory for each result."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from tensorwire_schemas.errors import LimitError
from tensorwire_schemas.graph import Expansion
from tensorwire_schemas.kernel import Kernel
from tensorwire_schemas.trace import Value

from ..backends.base import Target
from ..failures import Faults
from . import attend, custom, products, scatter
from .fuse import Fusion
from .lower import lower
from .placement import Effects, Placement, checks_first
from .prepare import WRITES, live, prepare
from .recipe import FaultWord, KernelCall, describe

_PATIENCE = 400
"""In slices: about two seconds."""
_OWN_KERNELS = {"scatter": scatter, "kernel": custom}
_TILED = {"product": products.lower, "attend": attend.lower}


class Step(NamedTuple):
    members: Sequence[Value]
    """What it computes, in order."""
    call: KernelCall | None
    """None if a library computes it."""
    lower: Callable[[Any, Target], Kernel]
    """Writes the kernel of the call's recipe."""
    effects: Effects

    @property
    def root(self) -> Value:
        return self.members[-1]


class Schedule(NamedTuple):
    steps: list[Step]
    placement: Placement


def schedule(expansion: Expansion, donated: Sequence[bool], target: Target) -> Generator[None, None, Schedule]:
    """Rewrites the expansion's trace on the way."""
    trace, outputs = expansion.trace, expansion.outputs
    patience = _PATIENCE * target.slice_work
    apart = prepare(trace, outputs, target)
    yield
    fusion = Fusion(live(trace.values, outputs), outputs, apart)
    steps = []
    for group in fusion.groups:
        yield
        root, own = group.root, _OWN_KERNELS.get(group.root.op)
        call = own.describe(root, target) if own else None if group.library else describe(group, fusion, target)
        if call is not None and root.op != "kernel" and call.grid.work // call.grid.tasks > 10 * patience:
            raise Faults({root: LimitError("one piece of it would hold the device for too long; split the work")})
        members = [*reversed(group.members)] or [root]
        write = own.lower if own else lower if group.product is None else _TILED[group.product.op]
        steps.append(Step(members, call, write, _effects(root, call)))
    steps = [steps[i] for i in checks_first([step.effects for step in steps])]
    given = [value for value in trace.values if value.op == "input" and donated[value.params]]
    return Schedule(steps, Placement([step.effects for step in steps], outputs, given, patience))


def _effects(root: Value, call: KernelCall | None) -> Effects:
    base = root.inputs[0] if root.op in WRITES else None
    if call is None:
        operands = root.inputs if base is None else root.inputs[:2]
        reusable = [] if base is None or operands[1].base is base else [base]
        # The reference may run out of memory for its own temporaries.
        fallible = root.op not in ("matmul", "update")
        return Effects({x.base for x in operands if x.size}, {root: reusable}, fallible, _library_work(root))
    writes = {}
    for value, walk in call.writes.items():
        if value is root and base is not None:
            writes[value] = [base] if call.reads.get(base, set()) <= {walk} else []
        else:
            writes[value] = [old for old, walks in call.reads.items() if walks == {walk} and old.nbytes == value.nbytes]
    fallible = any(type(argument) is FaultWord for argument in call.arguments)
    return Effects({*call.reads, *([] if base is None else [base])}, writes, fallible, call.grid.work)


def _library_work(value: Value) -> int:
    if value.op == "library":
        return int(value.params.work)
    if value.op == "matmul":
        return value.size * value.inputs[0].shape[-1] // 8 + sum(operand.size for operand in value.inputs)
    return 16 * max([value.size, *[operand.size for operand in value.inputs]])
