"""A plan: the commands that compute a graph, with every decision made but the addresses and the scalars."""

import itertools
import struct
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.codec import fill
from tensorwire_schemas.dtypes import COMPLEX, FLOAT64, INT64, UINT8, UINT64
from tensorwire_schemas.errors import LimitError, OutOfMemoryError, TensorwireError, TimeLimitError
from tensorwire_schemas.explanation import Explanation
from tensorwire_schemas.graph import Expansion
from tensorwire_schemas.kernel import ARITHMETIC
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.trace import Value

from ..backends.base import Backend
from ..backends.commands import Command, Copy, Frame, Grid, Launch, Place, Product, Runner, Word
from ..cache import Cache
from ..failures import Errors, Faults, fault
from ..memory import Pool, Tensor
from ..reference import evaluate
from ..watchdog import Watchdog
from .explain import explain
from .prepare import WRITES
from .recipe import HALT, Address, Argument, FaultWord, Fresh, KernelCall
from .schedule import Schedule, Step, schedule

Stopped = Callable[[], TensorwireError | None]
"""Gives the reason to end a run early, if there is one."""

_MAX_PIECES = 1 << 16
_SPARED_SLICES = 20
KERNEL_SECONDS = 5
_watchdog = Watchdog()


class Compiler:
    """Makes plans, and keeps the kernels that they share."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.kernels: Cache[object] = Cache(1024)

    def plan(self, expansion: Expansion, donated: Sequence[bool]) -> Generator[None, None, "Plan"]:
        target = self.backend.target
        scheduled = yield from schedule(expansion, donated, target)
        kernels, compiled = [], 0
        for _, call, lower, _ in scheduled.steps:
            kernel = None if call is None else self.kernels.get(call.recipe)
            if call is not None and kernel is None:
                yield
                kernel = self.backend.compile(lower(call.recipe, target))
                self.kernels.put(call.recipe, kernel)
                compiled += 1
            kernels.append(kernel)
        plan = Plan(self.backend, expansion, len(donated), scheduled, kernels)
        plan.compiled = compiled
        return plan

    def explain(self, expansion: Expansion, donated: Sequence[bool]) -> Generator[None, None, Explanation]:
        """What `plan` would give. Like it, this uses the expansion up."""
        scheduled = yield from schedule(expansion, donated, self.backend.target)
        return (yield from explain(scheduled, self.backend))


class Plan:
    """Runs whole, or raises `Faults` with the inputs untouched.

    A run has a list of roots: the inputs, the outputs that need memory, the arena, a claim for libraries, and the fault
    words. Its frame holds 0, the request's integers, its floats, and the address of each root.
    """

    def __init__(
        self, backend: Backend, expansion: Expansion, inputs: int, scheduled: Schedule, kernels: Sequence[object]
    ) -> None:
        steps, placement = scheduled
        self._backend = backend
        self._first_float, self._first_root = 1 + expansion.ints, 1 + expansion.ints + expansion.floats
        self._unsigned = [1 + v.params for v in expansion.trace.values if v.op == "scalar" and v.dtype == UINT64]
        self._homes = placement.homes
        self._roots = {home: inputs + i for i, home in enumerate(placement.allocated)}
        self._allocations = [(Spec(v.dtype, v.shape), v.nbytes, v, True) for v in placement.allocated.values()]
        """What to allocate, the value to blame if that fails, and whether it is more than a claim on the quota."""
        self._arena = inputs + len(self._allocations)
        if placement.arena:
            largest = max((v for v, home in self._homes.items() if home.in_arena), key=lambda v: v.nbytes)
            self._allocations.append((Spec(UINT8, (placement.arena,)), placement.arena, largest, True))
        if steps and (nbytes := _temporaries(greediest := max(steps, key=_temporaries))):
            self._allocations.append((Spec(UINT8, (nbytes,)), nbytes, greediest.root, False))
        self._words = inputs + len(self._allocations)
        self._outputs = [(Spec(v.dtype, v.shape), self._locate(v.base)[0]) for v in expansion.outputs]
        self._checks: dict[FaultWord, int] = {HALT: 0} if any(step.root.op == "kernel" for step in steps) else {}

        slices: list[list[Command | Runner]] = [[]]
        self._checked_after = -1
        self._stoppable = sys.maxsize
        """How many slices may be the first not to run."""
        self._costs = [(step.members, step.effects.work) for step in steps]
        self.launches = len(steps)
        self.compiled = 0
        """How many of its kernels were compiled for it."""
        total, budget = 0, (slice_work := backend.target.slice_work)
        for i, (step, kernel) in enumerate(zip(steps, kernels)):
            budget = 0 if i == placement.commit + 1 else budget
            for command, work in self._commands(step, kernel):
                work += slice_work // 4000
                if slices[-1] and work > budget:
                    slices.append([])
                budget = (budget if slices[-1] else slice_work) - work
                slices[-1].append(command)
                total += work
                if i >= placement.first_overwrite:
                    self._stoppable = min(self._stoppable, len(slices))
            if i == placement.commit:
                self._checked_after = len(slices) - 1
        self._slices = [*map(self._runners, slices)]
        self._pack = struct.Struct(f"{self._first_float}q{expansion.floats}d{self._words + bool(self._checks)}q").pack
        self.tiny = total <= slice_work // 50
        """Whether it ends about as soon as another thread could start it."""

    def _locate(self, value: Value) -> tuple[int, int]:
        """The root that holds a value, and its byte offset there."""
        home = self._homes[value]
        if home.value.op == "input":
            return home.value.params, 0
        return (self._arena, home.offset) if home.in_arena else (self._roots[home], 0)

    def _word(self, argument: Argument, call: KernelCall) -> Word:
        if isinstance(argument, Fresh):
            return Word(0, int(all(self._homes[old] is not self._homes[argument.value] for old in call.reads)))
        if isinstance(argument, Address):
            root, offset = self._locate(argument.value)
            return Word(self._first_root + root, offset + argument.offset)
        if isinstance(argument, FaultWord):
            return Word(self._first_root + self._words, 16 * self._checks.setdefault(argument, len(self._checks)))
        if isinstance(argument, Value):
            return Word(int(argument.params) + (self._first_float if argument.dtype == FLOAT64 else 1), 0)
        return Word(0, argument if isinstance(argument, float) else _signed(int(argument)))

    def _place(self, value: Value, written: bool = False) -> Place:
        """Where a value lies or, for an update, the part of it that is `written`."""
        root, offset = self._locate(value.base)
        shape, strides, start = value.params if written else value.layout
        moved = value.inputs[2:] if written else value.inputs[1:] if value.op == "view" else ()
        dtype = value.inputs[1].dtype if written else value.dtype
        layout = Layout(shape, strides, start + offset // dtype.itemsize)
        return Place(root, dtype, layout, 1 + moved[0].params if moved else 0)

    def _commands(self, step: Step, kernel: object) -> Iterator[tuple[Command | Runner, int]]:
        """Those of one step, with the work of each. A long launch is several, so that other requests get turns."""
        root, call = step.root, step.call
        if root.op in WRITES and self._homes[root] is not self._homes[root.inputs[0]]:
            yield Copy(self._place(root), self._place(root.inputs[0])), root.size
        if call is None:
            yield self._library(root), step.effects.work
            return
        (tasks, lanes, work), target = call.grid, self._backend.target
        words = [self._word(argument, call) for argument in call.arguments]
        count = max(min(tasks // target.tasks, work // (4 * target.slice_work), _MAX_PIECES), 1)
        for first, stop in itertools.pairwise([tasks * i // count for i in range(count + 1)]):
            launch = Launch(kernel, Grid(stop - first, lanes, work // count), [*words, Word(0, first), Word(0, stop)])
            watched = root.op == "kernel" and launch.grid.work > target.slice_work // 50
            yield self._watched(root, launch) if watched else launch, launch.grid.work

    def _runners(self, commands: Sequence[Command | Runner]) -> list[Runner]:
        runners: list[Runner] = []
        for ready, run in itertools.groupby(commands, callable):
            some: list[Any] = [*run]
            runners += some if ready else [self._backend.sequence(some)]
        return runners

    def _watched(self, kernel: Value, launch: Launch) -> Runner:
        """Halts a piece of a custom kernel that holds the device for too long."""
        backend, start = self._backend, self._backend.sequence([launch])

        def watched(frame: Frame) -> None:
            def run() -> None:
                start(frame)
                backend.synchronize()

            if not _watchdog.run(run, KERNEL_SECONDS, lambda: fill(backend.writer(frame.memories[-1], 8), b"\1" * 8)):
                error = LimitError(f"it held the device for over {KERNEL_SECONDS} s; launch less at a time")
                raise Faults({kernel: error})

        return watched

    def _library(self, value: Value) -> Product | Runner:
        backend, writes = self._backend, value.op == "update"
        operands = value.inputs[1:2] if writes else value.inputs
        places = [*map(self._place, operands), self._place(value, writes)]
        if value.op == "matmul":
            shape = *operands[0].shape[:-1], operands[1].shape[-1]
            places[2] = places[2]._replace(layout=Layout.contiguous(shape, places[2].layout.offset))
            if value.dtype in backend.target.gemm_dtypes:
                return Product(*places)

        def step(frame: Frame) -> None:
            *arrays, out = (backend.array(place.region(frame)) for place in places)
            try:
                with np.errstate(all="ignore"):
                    if value.op in ARITHMETIC:  # of complex numbers, which need no temporary this way
                        getattr(backend.xp, value.op)(*arrays, out=out)
                    else:
                        out[...] = arrays[0] if writes else evaluate(backend.xp, value, arrays).reshape(out.shape)
            except MemoryError:
                raise Faults({value: OutOfMemoryError("the device has no room for a temporary")}) from None

        return step

    def run(
        self, pool: Pool, inputs: Sequence[Tensor], ints: Sequence[int], floats: Sequence[float], stopped: Stopped
    ) -> Generator[None, None, list[Tensor]]:
        """Pauses before each slice."""
        yield
        roots, frame = self._begin(pool, inputs, ints, floats)
        for number in range(len(self._slices)):
            if number:
                yield
            if number < self._stoppable and (reason := stopped()) is not None:
                self._stop(reason)
            self._slice(number, pool, roots, frame)
        return [Tensor(spec, roots[root].block) for spec, root in self._outputs]

    def _stop(self, reason: TensorwireError) -> None:
        """Fails the long steps, if there are any. A cancellation spares quick ones, as if they had come first."""
        budget = 0 if isinstance(reason, TimeLimitError) else _SPARED_SLICES * self._backend.target.slice_work
        errors: Errors = {}
        for members, work in self._costs:
            if work > budget:
                errors |= dict.fromkeys(members, reason)
            else:
                budget -= work
        if errors:
            raise Faults(errors, stopped=True)

    def run_at_once(
        self, pool: Pool, inputs: Sequence[Tensor], ints: Sequence[int], floats: Sequence[float]
    ) -> list[Tensor]:
        roots, frame = self._begin(pool, inputs, ints, floats)
        for number in range(len(self._slices)):
            self._slice(number, pool, roots, frame)
        return [Tensor(spec, roots[root].block) for spec, root in self._outputs]

    def _begin(
        self, pool: Pool, inputs: Sequence[Tensor], ints: Sequence[int], floats: Sequence[float]
    ) -> tuple[list[Tensor], Frame]:
        roots = [*inputs]
        refused: dict[Value, TensorwireError] = {}
        for spec, nbytes, value, real in self._allocations:
            try:
                roots.append(pool.allocate(spec, nbytes, real))
            except OutOfMemoryError as error:
                refused[value] = error.at(None)
        if refused:
            raise Faults(refused)
        if self._checks:
            roots.append(pool.receive(Spec(INT64, (len(self._checks), 2)), [bytes(16 * len(self._checks))]))
        memories: list[Any] = [root.block and root.block.memory for root in roots]
        numbers = [0, *ints, *floats, *[memory[0] if memory else 0 for memory in memories]]
        for slot in self._unsigned:
            numbers[slot] = _signed(numbers[slot])
        return roots, Frame(numbers, self._pack(*numbers), memories)

    def _slice(self, number: int, pool: Pool, roots: Sequence[Tensor], frame: Frame) -> None:
        try:
            for runner in self._slices[number]:
                runner(frame)
        finally:
            self._backend.synchronize()
        if number == self._checked_after and self._checks:
            words = [*zip(self._checks, struct.iter_unpack("qq", b"".join(pool.chunks(roots[-1]))))][::-1]
            if errors := {at: fault(at, found, kind) for (at, kind), (bad, found) in words if bad and at}:
                raise Faults(errors)


def _signed(number: int) -> int:
    return number - (1 << 64) if number >= 1 << 63 else number


def _temporaries(step: Step) -> int:
    """The most that NumPy or CuPy takes for itself: the result, a sort's keys, and operands that it may copy."""
    value = step.root
    if step.call is not None or value.op == "update" or value.op in ARITHMETIC:
        return 0
    if value.op == "matmul" and value.dtype not in COMPLEX:
        return 0
    keys = 16 * value.size if value.op in ("sort", "argsort") else 0
    return keys + sum([each.nbytes for each in (value, *(value.inputs if value.op in ("matmul", "take") else ()))])
