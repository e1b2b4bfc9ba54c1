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
from tensorwire_schemas.errors import LimitError, OutOfMemoryError, TensorwireError
from tensorwire_schemas.graph import Expansion
from tensorwire_schemas.kernel import ARITHMETIC
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.trace import Value

from .. import routines
from ..backends.base import Backend
from ..backends.commands import Command, Copy, Frame, Grid, Launch, Place, Product, Runner, Word
from ..failures import Errors, Faults, OverdueError, fault
from ..memory import Pool
from ..reference import evaluate
from ..tensors import Tensor
from ..watchdog import Watchdog
from .prepare import WRITES
from .recipe import HALT, Address, Argument, FaultWord, Fresh, KernelCall
from .reductions import LARGE
from .schedule import Schedule, Step

Stopped = Callable[[], TensorwireError | None]
"""Gives the reason to end a run early, if there is one."""

_PIECE, _FIRST_INT = 1, 2
"""Slots of the frame."""
_ONCE = range(1)
_MIN_PRODUCT_ROWS = 256
_SPARED_SLICES = 20
KERNEL_SECONDS = 5
_watchdog = Watchdog()


class Plan:
    """Runs whole, or raises `Faults` with the inputs untouched.

    A run has a list of roots: the inputs, the outputs that need memory, the arena, a claim for libraries, and the fault
    words. Its frame holds 0, the first task of a piece, the request's integers and floats, and each root's address.
    """

    def __init__(
        self, backend: Backend, expansion: Expansion, inputs: int, scheduled: Schedule, kernels: Sequence[object]
    ) -> None:
        steps, placement = scheduled
        self._backend = backend
        self._first_float, self._first_root = (
            _FIRST_INT + expansion.ints,
            _FIRST_INT + expansion.ints + expansion.floats,
        )
        self._unsigned = [
            _FIRST_INT + v.params for v in expansion.trace.values if v.op == "scalar" and v.dtype == UINT64
        ]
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

        self.launches = len(steps)
        self.compiled = 0
        """How many of its kernels were compiled for it."""
        self._costs = [(step.members, step.effects.work) for step in steps]
        self._checked_after = -1
        self._stoppable = sys.maxsize
        """The first slice that overwrites an input. Once it has begun, the run has to go on."""

        slices: list[tuple[list[Command | Runner], range]] = []
        total, budget, slice_work = 0, 0, backend.target.slice_work
        for i, (step, kernel) in enumerate(zip(steps, kernels)):
            budget = 0 if i == placement.commit + 1 else budget
            for command, work, starts in self._commands(step, kernel):
                work += slice_work // 4000
                if work > budget or starts is not _ONCE:
                    slices.append(([], starts))
                    budget = slice_work if starts is _ONCE else 0
                slices[-1][0].append(command)
                budget, total = budget - work, total + work * len(starts)
                if i >= placement.first_overwrite:
                    self._stoppable = min(self._stoppable, len(slices) - 1)
            if i == placement.commit:
                self._checked_after = len(slices) - 1
        self._slices = [(self._runners(commands), starts) for commands, starts in slices]
        """What each runs, and the first task of each of its turns."""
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
            return Word(int(argument.params) + (self._first_float if argument.dtype == FLOAT64 else _FIRST_INT), 0)
        return Word(0, argument if isinstance(argument, float) else _signed(int(argument)))

    def _place(self, value: Value, written: bool = False) -> Place:
        """Where a value lies or, for an update, the part of it that is `written`."""
        root, offset = self._locate(value.base) if value.size else (0, 0)
        shape, strides, start = value.params if written else value.layout
        moved = value.inputs[2:] if written else value.inputs[1:] if value.op == "view" else ()
        dtype = value.inputs[1].dtype if written else value.dtype
        layout = Layout(shape, strides, start + offset // dtype.itemsize)
        return Place(root, dtype, layout, _FIRST_INT + moved[0].params if moved else 0)

    def _commands(self, step: Step, kernel: object) -> Iterator[tuple[Command | Runner, int, range]]:
        """Those of one step, each with its work and its turns. A long step is cut up, so that others get the device."""
        root, call, target = step.root, step.call, self._backend.target
        if root.op in WRITES and self._homes[root] is not self._homes[root.inputs[0]]:
            yield Copy(self._place(root), self._place(root.inputs[0])), root.size, _ONCE
        if root.op == "update" and self._only_copies(step):
            yield Copy(self._place(root, True), self._place(root.inputs[1])), root.params.size, _ONCE
            return
        if call is None:
            command = self._library(root)
            parts = (
                _cut(command, step.effects.work // (8 * target.slice_work)) if type(command) is Product else [command]
            )
            yield from [(part, step.effects.work // len(parts), _ONCE) for part in parts]
            return
        (tasks, lanes, work), words = call.grid, [self._word(argument, call) for argument in call.arguments]

        def launch(count: int, slot: int, first: int) -> tuple[Command | Runner, int]:
            grid = Grid(count, lanes, work * count // tasks)
            command = Launch(kernel, grid, [*words, Word(slot, first), Word(slot, first + count)])
            watched = root.op == "kernel" and grid.work > target.slice_work // 50
            return self._watched(root, command) if watched else command, grid.work

        size = -(-max(2 * target.slice_work * tasks // max(work, 1), 1) // target.tasks) * target.tasks
        done = tasks // size * size if tasks >= 2 * size else 0
        if done:
            yield *launch(size, _PIECE, 0), range(0, done, size)
        if done < tasks:
            yield *launch(tasks - done, 0, done), _ONCE

    def _only_copies(self, step: Step) -> bool:
        """Whether an update moves one run of memory, of a size for which the device's own copy is the fastest way."""
        values, layout = step.root.inputs[1], step.root.params
        return (
            len(step.members) == 1
            and values.base in step.effects.reads
            and self._homes[values.base] is not self._homes[step.root]
            and LARGE <= values.size == layout.size <= self._backend.target.slice_work
            and layout.is_contiguous()
            and values.layout.is_contiguous()
        )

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
            *arrays, out = (
                backend.array(at.region(frame)) if at.layout.size else backend.xp.empty(at.layout.shape, at.dtype)
                for at in places
            )
            try:
                with np.errstate(all="ignore"):
                    if value.op == "library":
                        routines.call(backend.xp, value, arrays, out)
                    elif value.op in ARITHMETIC:  # of complex numbers, which need no temporary this way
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
        for number, (runners, starts) in enumerate(self._slices):
            for start in starts:
                if number or start:
                    yield
                if (number, start) <= (self._stoppable, 0) and (reason := stopped()) is not None:
                    self._stop(reason)
                if starts is not _ONCE:
                    frame.numbers[_PIECE] = start
                    frame.words = self._pack(*frame.numbers)
                self._slice(runners, frame)
            if number == self._checked_after:
                self._check(pool, roots)
        return [Tensor(spec, roots[root].block) for spec, root in self._outputs]

    def _stop(self, reason: TensorwireError) -> None:
        """Fails the long steps, if there are any. Quick ones are spared, as if they had come first."""
        budget = 0 if isinstance(reason, OverdueError) else _SPARED_SLICES * self._backend.target.slice_work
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
        """For a tiny plan."""
        roots, frame = self._begin(pool, inputs, ints, floats)
        for number, (runners, _) in enumerate(self._slices):
            self._slice(runners, frame)
            if number == self._checked_after:
                self._check(pool, roots)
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
        try:
            if self._checks:
                roots.append(pool.receive(Spec(INT64, (len(self._checks), 2)), [bytes(16 * len(self._checks))]))
        except OutOfMemoryError as error:
            refused = refused or {at: error.at(None) for at, _ in self._checks if at is not None}
        if refused:
            raise Faults(refused)
        memories: list[Any] = [root.block and root.block.memory for root in roots]
        numbers = [0, 0, *ints, *floats, *[memory[0] if memory else 0 for memory in memories]]
        for slot in self._unsigned:
            numbers[slot] = _signed(numbers[slot])
        return roots, Frame(numbers, self._pack(*numbers), memories)

    def _slice(self, runners: Sequence[Runner], frame: Frame) -> None:
        try:
            for runner in runners:
                runner(frame)
        finally:
            self._backend.synchronize()

    def _check(self, pool: Pool, roots: Sequence[Tensor]) -> None:
        if self._checks:
            words = [*zip(self._checks, struct.iter_unpack("qq", b"".join(pool.chunks(roots[-1]))))][::-1]
            if errors := {at: fault(at, found, kind) for (at, kind), (bad, found) in words if bad and at}:
                raise Faults(errors)


def _cut(product: Product, count: int) -> list[Product]:
    """In up to that many parts, along a batch axis or the rows."""
    *batch, rows, _ = shape = product.out.layout.shape
    most, axis = max([(dim, i) for i, dim in enumerate([*batch, rows // _MIN_PRODUCT_ROWS])])
    count, parts = max(min(count, most, 4096), 1), []
    for i in range(count):
        part = slice(shape[axis] * i // count, shape[axis] * (i + 1) // count)
        a, b, out = (place._replace(layout=place.layout.slice(axis, part)) for place in product)
        parts.append(Product(a, b if axis < len(batch) else product.b, out))
    return parts


def _signed(number: int) -> int:
    return number - (1 << 64) if number >= 1 << 63 else number


def _temporaries(step: Step) -> int:
    """The most that NumPy or CuPy takes for itself: the result, and operands that it may copy."""
    value = step.root
    if value.op == "library":
        return int(value.params.scratch)
    if step.call is not None or value.op == "update" or value.op in ARITHMETIC:
        return 0
    if value.op == "matmul" and value.dtype not in COMPLEX:
        return 0
    return sum([each.nbytes for each in (value, *(value.inputs if value.op in ("matmul", "take") else ()))])
