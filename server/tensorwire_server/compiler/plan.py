"""A plan: the steps that compute a graph, with every decision made but the addresses and the scalars."""

import itertools
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.codec import fill
from tensorwire_schemas.dtypes import FLOAT64, INT64, UINT8, UINT64, DType
from tensorwire_schemas.errors import LimitError, OutOfMemoryError, TensorwireError
from tensorwire_schemas.graph import Expansion
from tensorwire_schemas.kernel import Kernel
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.trace import Value

from ..backends.base import Backend, Compiled, Grid, Launch, Memory, Region, Target
from ..cache import Cache
from ..failures import Faults, fault
from ..memory import Pool, Tensor
from ..reference import evaluate
from ..watchdog import Watchdog
from . import custom, scatter
from .fuse import Fusion
from .lower import lower
from .placement import Effects, Home, Placement, checks_first
from .prepare import WRITES, live, prepare
from .recipe import HALT, Address, Argument, FaultWord, KernelCall, describe

Frame = list[Any]
"""The request's integers, then its floats, then the plan's constants and addresses."""
Step = Callable[[Frame, list[Memory]], None]

_OWN_KERNELS = {"scatter": scatter, "kernel": custom}
_MAX_PIECES = 4096
KERNEL_SECONDS = 5
_watchdog = Watchdog()


class Place(NamedTuple):
    """A tensor's region, less what only a run knows."""

    root: int
    dtype: DType
    layout: Layout
    moved: int | None

    def region(self, frame: Frame, memories: list[Memory]) -> Region:
        shape, strides, offset = self.layout
        moved = 0 if self.moved is None else frame[self.moved]
        return Region(memories[self.root], self.dtype, Layout(shape, strides, offset + moved))


class Compiler:
    """Makes plans, and keeps the kernels that they share."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.kernels: Cache[Compiled] = Cache(1024)
        self.compiled = 0

    def plan(self, expansion: Expansion, donated: Sequence[bool]) -> Generator[None, None, "Plan"]:
        target = self.backend.target
        apart = prepare(expansion.trace, expansion.outputs, target)
        yield
        fusion = Fusion(live(expansion.trace.values, expansion.outputs), expansion.outputs, apart)
        calls: list[tuple[Value, KernelCall | None, Compiled | None]] = []
        for group in fusion.groups:
            yield
            own = _OWN_KERNELS.get(group.root.op)
            if group.library and own is None:
                calls.append((group.root, None, None))
                continue
            call = describe(group, fusion, target) if own is None else own.describe(group.root, target)
            kernel = self.kernels.get(call.recipe)
            if kernel is None:
                write: Callable[[Any, Target], Kernel] = lower if own is None else own.lower
                kernel = self.backend.compile(write(call.recipe, target))
                self.kernels.put(call.recipe, kernel)
                self.compiled += 1
            calls.append((group.root, call, kernel))
        return Plan(self.backend, expansion, donated, calls)


def _effects(root: Value, call: KernelCall | None) -> Effects:
    base = root.inputs[0] if root.op in WRITES else None
    if call is None:
        operands = root.inputs if base is None else root.inputs[:2]
        reusable = [] if base is None or operands[1].base is base else [base]
        # The reference may run out of memory for its own temporaries.
        return Effects({operand.base for operand in operands}, {root: reusable}, root.op not in ("matmul", "update"))
    writes = {}
    for value, walk in call.writes.items():
        if value is root and base is not None:
            writes[value] = [base] if call.reads.get(base, set()) <= {walk} else []
        else:
            writes[value] = [old for old, walks in call.reads.items() if walks == {walk} and old.nbytes == value.nbytes]
    fallible = any(type(argument) is FaultWord for argument in call.arguments)
    return Effects({*call.reads, *([] if base is None else [base])}, writes, fallible)


class Plan:
    """Runs whole, or raises `Faults` with the inputs untouched.

    A run has a list of roots: the inputs, the outputs that need memory, the arena and the fault words.
    """

    def __init__(
        self,
        backend: Backend,
        expansion: Expansion,
        donated: Sequence[bool],
        calls: Sequence[tuple[Value, KernelCall | None, Compiled | None]],
    ) -> None:
        self._backend = backend
        self._ints, self._scalars = expansion.ints, expansion.ints + expansion.floats
        self._unsigned = [v.params for v in expansion.trace.values if v.op == "scalar" and v.dtype == UINT64]
        effects = [_effects(root, call) for root, call, _ in calls]
        order = checks_first(effects)
        calls = [calls[i] for i in order]
        given = [value for value in expansion.trace.values if value.op == "input" and donated[value.params]]
        placement = Placement([effects[i] for i in order], expansion.outputs, given)
        self._homes = placement.homes

        self._allocations: list[tuple[Spec, int, Value]] = []
        """What to allocate, and the value to blame if that fails."""
        self._roots: dict[Home, int] = {}
        for output in expansion.outputs:
            home = self._homes[output.base]
            if home.value.op != "input" and home not in self._roots:
                self._roots[home] = len(donated) + len(self._allocations)
                self._allocations.append((Spec(output.dtype, output.shape), output.nbytes, output.base))
        self._arena = len(donated) + len(self._allocations)
        if placement.arena:
            largest = max((v for v, home in self._homes.items() if home.in_arena), key=lambda v: v.nbytes)
            self._allocations.append((Spec(UINT8, (placement.arena,)), placement.arena, largest))
        self._outputs = [(Spec(v.dtype, v.shape), self._locate(v.base)[0]) for v in expansion.outputs]

        self._template: Frame = []
        self._addresses: dict[tuple[int, int], int] = {}
        self._checks: dict[FaultWord, int] = {HALT: 0} if any(root.op == "kernel" for root, _, _ in calls) else {}
        self._slices: list[list[Step]] = [[]]
        self._checked_after = -1
        self.launches = len(calls)
        self.work = 0
        budget = slice_work = backend.target.slice_work
        for i, (root, call, kernel) in enumerate(calls):
            steps: list[tuple[Step, int]] = []
            if root.op in WRITES and self._homes[root] is not self._homes[root.inputs[0]]:
                steps.append((self._copy(root), root.size))
            if call is None or kernel is None:
                steps.append((self._library(root), _library_work(root)))
            else:
                pieces = self._pieces(call, kernel)
                steps += [(self._watched(root, s, work), work) for s, work in pieces] if root.op == "kernel" else pieces
            budget = 0 if i == placement.commit + 1 else budget
            for step, work in steps:
                work += slice_work // 1000
                if self._slices[-1] and work > budget:
                    self._slices.append([])
                budget = (budget if self._slices[-1] else slice_work) - work
                self._slices[-1].append(step)
                self.work += work
            if i == placement.commit:
                self._checked_after = len(self._slices) - 1
        self._patches = [(slot, root, offset) for (root, offset), slot in self._addresses.items()]
        self._tiny = self.work <= slice_work // 50

    def _locate(self, value: Value) -> tuple[int, int]:
        """The root that holds a value, and its byte offset there."""
        home = self._homes[value]
        if home.value.op == "input":
            return home.value.params, 0
        return (self._arena, home.offset) if home.in_arena else (self._roots[home], 0)

    def _constant(self, number: float) -> int:
        self._template.append(number - (1 << 64) if type(number) is int and number >= 1 << 63 else number)
        return self._scalars + len(self._template) - 1

    def _slot(self, argument: Argument) -> int:
        """The argument's position in the frame."""
        if isinstance(argument, Address):
            root, offset = self._locate(argument.value)
            key = root, offset + argument.offset
        elif isinstance(argument, FaultWord):
            key = -1, 16 * self._checks.setdefault(argument, len(self._checks))
        elif isinstance(argument, Value):
            return int(argument.params) + (self._ints if argument.dtype == FLOAT64 else 0)
        else:
            return self._constant(argument if isinstance(argument, float) else int(argument))
        if key not in self._addresses:
            self._addresses[key] = self._constant(0)
        return self._addresses[key]

    def _place(self, value: Value, written: bool = False) -> Place:
        """Where a value lies or, for an update, the part of it that is `written`."""
        root, offset = self._locate(value.base)
        shape, strides, start = value.params if written else value.layout
        moved = value.inputs[2:] if written else value.inputs[1:] if value.op == "view" else ()
        dtype = value.inputs[1].dtype if written else value.dtype
        layout = Layout(shape, strides, start + offset // dtype.itemsize)
        return Place(root, dtype, layout, moved[0].params if moved else None)

    def _pieces(self, call: KernelCall, kernel: Compiled) -> Iterator[tuple[Step, int]]:
        """A launch and its work; or for a long one, several, so that other requests get turns."""
        (tasks, lanes, work), target = call.grid, self._backend.target
        slots = [*map(self._slot, call.arguments)]
        count = max(min(tasks // target.tasks, work // (4 * target.slice_work), _MAX_PIECES), 1)
        for first, stop in itertools.pairwise([tasks * i // count for i in range(count + 1)]):
            launch = kernel(Grid(stop - first, lanes, work // count))
            yield _step(launch, operator.itemgetter(*slots, self._constant(first), self._constant(stop))), work // count

    def _watched(self, kernel: Value, step: Step, work: int) -> Step:
        """Halts a piece of a custom kernel that holds the device for too long."""
        backend = self._backend

        def watched(frame: Frame, memories: list[Memory]) -> None:
            def run() -> None:
                step(frame, memories)
                backend.synchronize()

            if not _watchdog.run(run, KERNEL_SECONDS, lambda: fill(backend.writer(memories[-1], 8), b"\1" * 8)):
                error = LimitError(f"it held the device for over {KERNEL_SECONDS} s; launch less at a time")
                raise Faults({kernel: error})

        return watched if work > backend.target.slice_work // 50 else step

    def _copy(self, update: Value) -> Step:
        copy, new, old = self._backend.copy, self._place(update), self._place(update.inputs[0])
        return lambda frame, memories: copy(new.region(frame, memories), old.region(frame, memories))

    def _library(self, value: Value) -> Step:
        backend, writes = self._backend, value.op == "update"
        operands = value.inputs[1:2] if writes else value.inputs
        places = [*map(self._place, operands), self._place(value, writes)]
        if value.op == "matmul" and value.dtype in backend.target.gemm_dtypes:
            return lambda frame, memories: backend.matmul(*[place.region(frame, memories) for place in places])

        def step(frame: Frame, memories: list[Memory]) -> None:
            *arrays, out = (backend.array(place.region(frame, memories)) for place in places)
            try:
                with np.errstate(all="ignore"):
                    out[...] = arrays[0] if writes else evaluate(backend.xp, value, arrays)
            except MemoryError:
                raise Faults({value: OutOfMemoryError("the device has no room for a temporary")}) from None

        return step

    def run(
        self, pool: Pool, inputs: Sequence[Tensor], ints: Sequence[int], floats: Sequence[float]
    ) -> Generator[None, None, list[Tensor]]:
        """Pauses before each stretch of work that is not tiny."""
        if not self._tiny:
            yield
        roots = list(inputs)
        refused: dict[Value, TensorwireError] = {}
        for spec, nbytes, value in self._allocations:
            try:
                roots.append(pool.allocate(spec, nbytes))
            except OutOfMemoryError as error:
                refused[value] = error.at(None)
        if refused:
            raise Faults(refused)
        if self._checks:
            roots.append(pool.upload(np.zeros((len(self._checks), 2), INT64)))
        memories: list[Any] = [root.block and root.block.memory for root in roots]
        frame = [*ints, *floats, *self._template]
        for slot in self._unsigned:
            frame[slot] -= frame[slot] >> 63 << 64
        for slot, root, offset in self._patches:
            frame[slot] = memories[root].address + offset
        for number, steps in enumerate(self._slices):
            if number and not self._tiny:
                yield
            try:
                for step in steps:
                    step(frame, memories)
            finally:
                self._backend.synchronize()
            if number == self._checked_after and self._checks:
                words = [*zip(self._checks, pool.download(roots[-1]).tolist())][::-1]
                if errors := {at: fault(at, found, kind) for (at, kind), (bad, found) in words if bad and at}:
                    raise Faults(errors)
        return [Tensor(spec, roots[root].block) for spec, root in self._outputs]


def _step(launch: Launch, arguments: Callable[[Frame], Any]) -> Step:
    return lambda frame, _: launch(arguments(frame))


def _library_work(value: Value) -> int:
    if value.op == "matmul":
        return value.size * value.inputs[0].shape[-1] // 8 + sum(operand.size for operand in value.inputs)
    return 16 * max([value.size, *[operand.size for operand in value.inputs]])
