"""Translates a verified custom kernel into the kernel language, and makes it safe on the way.

The threads of a block become a `lanes` loop for each stretch between barriers, and a loop or condition around a
barrier runs outside them. Inside a stretch, conditions become masks. Every access is masked by its bounds, and
every loop pays for all its turns before it starts. A fault is reported in a fault word and stops nothing else.
Instructions vary too much in cost for that to bound the time, so loops also end once the plan sets a halt word.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tensorwire_schemas.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, NARROW, SIGNED, UINT64, DType
from tensorwire_schemas.errors import LimitError
from tensorwire_schemas.kernel import Buffer, Kernel, identity
from tensorwire_schemas.ops.custom import KernelLaunch
from tensorwire_schemas.ssa import instructions as ssa
from tensorwire_schemas.ssa.verify import BINARY, COMPARE, REDUCE, UNARY, Program
from tensorwire_schemas.trace import Value

from ..backends.base import Target
from ..backends.commands import Grid
from ..failures import Faults
from .arithmetic import compute, convert, guarded, storage
from .builder import Builder, Term
from .recipe import HALT, Address, Argument, FaultWord, KernelCall, anywhere, located

_LAUNCH_SLICES = 2000
"""The most work in a launch, in the executor's slices."""
_GUESSED_TURNS = 16
_BULKY = 1024


class Custom(NamedTuple):
    program: Program
    block_dim: int
    numbers: tuple[bool, ...]
    """Which globals are plain numbers, and so are parameters and not memory."""


def describe(root: Value, target: Target) -> KernelCall:
    launch: KernelLaunch = root.params
    program, threads = launch.program, launch.grid_dim * launch.block_dim
    allowance = min(_LAUNCH_SLICES * target.slice_work // threads, target.thread_work)
    if allowance < program.weight:
        raise Faults({root: LimitError(f"{threads:,} threads of this kernel are too many for one launch")})
    operands, starts = iter(root.inputs[1:]), iter(launch.starts)
    arguments: list[Argument] = []
    numbers, read = [], []
    for i, length in enumerate(launch.lengths):
        operand = None if i in program.written else next(operands)
        numbers.append(operand is not None and operand.op == "scalar")
        if operand is None:
            arguments += Address(root, next(starts)), 0, length
        elif numbers[-1]:
            arguments.append(operand)
        elif length:
            arguments += *located(operand), length
            read.append(operand)
        else:
            arguments += 0, 0, 0
    arguments += [FaultWord(root, kind) for kind in range(len(program.globals) + len(program.locals) + 1)]
    arguments += HALT, float(allowance // max(program.loops, 1)), launch.grid_dim
    work = threads * program.weight
    # Loops may take any time up to the allowance, which the event loop cannot spare.
    grid = Grid(
        launch.grid_dim, launch.block_dim, max(work * _GUESSED_TURNS, target.slice_work) if program.loops else work
    )
    return KernelCall(Custom(program, launch.block_dim, tuple(numbers)), arguments, grid, anywhere(read), {root: None})


def lower(recipe: Custom, target: Target) -> Kernel:
    return _Translation(recipe).kernel


class _Memory(NamedTuple):
    buffer: Buffer | Term
    """A term stands for a global that is one number."""
    start: Term | None
    length: Term


class _Context(NamedTuple):
    active: Term | None
    """Whether this thread is really here."""
    turns: Term
    """The product of the lengths of the loops around."""


class _Translation:
    def __init__(self, recipe: Custom) -> None:
        self.program = program = recipe.program
        self.b = b = Builder()
        self.kernel = kernel = Kernel([], [], b.body, program.weight > _BULKY)
        self.zero, self.block_dim, self.threads = b.const(0), b.const(recipe.block_dim), recipe.block_dim
        self.memories: dict[int, _Memory] = {}
        for line, number in zip(program.globals, recipe.numbers):
            dtype = program.dtypes[line]
            if number:
                value = b.parameter(kernel, FLOAT64 if dtype == FLOAT64 else INT64)
                self.memories[line] = _Memory(convert(value, value.dtype, dtype), None, b.const(1))
            else:
                self.memories[line] = _Memory(self.argument(storage(dtype)), b.parameter(kernel), b.parameter(kernel))
        self.faults = {line: self.argument(INT64) for line in (*program.globals, *program.locals, -1)}
        self.halt = self.argument(INT64)
        self.allowance, self.grid_dim = b.parameter(kernel, FLOAT64).cast(FLOAT32), b.parameter(kernel)
        self.terms: dict[int, Term] = {}
        self.saved: dict[int, Buffer] = {}
        """Where each thread keeps a value from one stretch to another."""
        self.ahead: dict[int, Term] = {}
        """For a value that is the thread's index plus a shared number, that number. It allows vector loads."""
        with b.grid(kernel, self.halt) as grid:
            self.block = self.lane = grid.index
            for line in program.locals:
                self.define_local(line)
            self.block_level(0, len(program.instrs), b.const(1, FLOAT32))

    def argument(self, dtype: DType) -> Buffer:
        self.kernel.params.append(buffer := self.b.buffer(dtype))
        return buffer

    def scratch(self, dtype: DType, size: int, private: bool = False) -> Buffer:
        self.kernel.scratch.append(buffer := self.b.buffer(storage(dtype), size, private))
        return buffer

    def define_local(self, line: int) -> None:
        instr = self.program.instrs[line]
        assert isinstance(instr, ssa.DefineLocal)
        buffer, size = self.scratch(instr.dtype, instr.size), self.b.const(instr.size)
        self.memories[line] = _Memory(buffer, None, size)
        with self.b.loop("lanes", self.zero, size) as lanes:  # it may have held someone else's data
            self.b.store(buffer, lanes.index, self.term(ssa.Const(0, instr.dtype)))

    def term(self, operand: ssa.Operand) -> Term:
        if not isinstance(operand, ssa.Const):
            return self.terms[operand]
        dtype = self.program.dtype(operand)
        if dtype in FLOATS and dtype != FLOAT64:
            return convert(self.b.const(float(operand.value), FLOAT64), FLOAT64, dtype)
        return self.b.const(operand.value, dtype)

    def truth(self, operand: ssa.Operand) -> Term:
        return convert(self.term(operand), self.program.dtype(operand), BOOL)

    def lines(self, start: int, stop: int) -> Iterator[int]:
        """The lines of one level: a region counts as its first."""
        while start < stop:
            yield start
            start = (self.program.regions[start].end if start in self.program.regions else start) + 1

    def block_level(self, start: int, stop: int, turns: Term) -> None:
        program = self.program
        for line in filter(program.splits, self.lines(start, stop)):
            instr = program.instrs[line]
            self.stretch(start, line + isinstance(instr, ssa.ReduceLocal), turns)
            start = line + 1
            if isinstance(instr, ssa.Range | ssa.If):
                count, inner = self.count(line, _Context(None, turns))
                with self.b.loop("serial", self.zero, count, halt=self.halt) as loop:
                    self.enter(line, loop.index)
                    self.block_level(start, program.regions[line].end, inner)
                start = program.regions[line].end + 1
        self.stretch(start, stop, turns)

    def stretch(self, start: int, stop: int, turns: Term) -> None:
        """Runs some lines in every thread. The last may be a block reduction."""
        if start == stop:
            return
        b, program = self.b, self.program
        with b.loop("lanes", self.zero, self.block_dim, fence=True) as lanes:
            self.lane = lane = lanes.index
            for var in sorted({var for used in program.uses[start:stop] for var in used if var < start}):
                if var in self.ahead:
                    self.terms[var] = self.ahead[var] + lane
                elif var in self.saved:
                    self.terms[var] = b.reload(self.saved[var], lane)
            self.thread_level(start, stop, _Context(None, turns))
            for var in self.assigned(start, stop):
                b.store(self.saved[var], lane, self.terms[var])
            for var in self.lines(start, stop):
                instr = program.instrs[var]
                if isinstance(instr, ssa.ReduceLocal):
                    wide, combine = FLOAT32 if instr.dtype in NARROW else instr.dtype, REDUCE[instr.op][0]
                    total = lanes.carry(b.const(identity(combine, wide), wide), combine)
                    total = lanes.assign(total, total.call(combine, convert(self.term(instr.arg), instr.dtype, wide)))
                elif program.last_use.get(var, 0) < stop or var in self.ahead:
                    continue
                elif isinstance(instr, ssa.DefineAcc) or self.terms[var].depth >= lane.depth:
                    self.saved[var] = self.scratch(program.dtypes[var], self.threads, private=True)
                    b.store(self.saved[var], lane, self.terms[var])
        if isinstance(instr, ssa.ReduceLocal):
            self.terms[stop - 1] = convert(total, wide, instr.dtype)

    def assigned(self, start: int, stop: int) -> list[int]:
        """The earlier variables that some lines change."""
        return sorted({i.dst for i in self.program.instrs[start:stop] if isinstance(i, ssa.Assign) and i.dst < start})

    def count(self, line: int, context: _Context) -> tuple[Term, Term]:
        """How often a region runs, or 0 if that is more than the launch allows; and the `turns` inside it."""
        instr, (active, turns) = self.program.instrs[line], context
        if isinstance(instr, ssa.If):
            return self.truth(instr.cond).cast(INT64), turns
        assert isinstance(instr, ssa.Range)
        lo, up = self.term(instr.lo).cast(INT64), self.term(instr.up).cast(INT64)
        count = _both(active, lo < up).choose((up - lo - 1).cast(UINT64) / instr.step + 1, 0)
        turns = turns * count.cast(FLOAT32)
        affordable = turns * self.program.regions[line].weight <= self.allowance
        self.b.check(affordable, self.faults[-1], count.cast(INT64))
        return affordable.choose(count.cast(INT64), 0), affordable.choose(turns, 0)

    def enter(self, line: int, turn: Term) -> None:
        instr = self.program.instrs[line]
        if isinstance(instr, ssa.Range):
            lo = self.term(instr.lo)
            self.terms[line] = lo + (turn if instr.step == 1 else turn * instr.step).cast(lo.dtype)

    def thread_level(self, start: int, stop: int, context: _Context) -> None:
        terms = self.terms
        for line in self.lines(start, stop):
            instr = self.program.instrs[line]
            if isinstance(instr, ssa.If):
                inside = _Context(_both(context.active, self.truth(instr.cond)), context.turns)
                self.thread_level(line + 1, self.program.regions[line].end, inside)
            elif isinstance(instr, ssa.Range):
                end, (count, turns) = self.program.regions[line].end, self.count(line, context)
                with self.b.loop("serial", self.zero, count, halt=self.halt) as loop:
                    carried = {var: loop.carry(terms[var]) for var in self.assigned(line, end)}
                    self.enter(line, loop.index)  # first, as the body may assign to the bounds
                    active = self.still_looping(instr, loop.index, count)
                    terms |= carried
                    self.thread_level(line + 1, end, _Context(active, turns))
                    # A copy, because the carried values change one after another.
                    terms |= {var: loop.assign(term, self.b.copy(terms[var])) for var, term in carried.items()}
            elif (value := self.execute(line, instr, context.active)) is not None:
                terms[line] = value

    def still_looping(self, instr: ssa.Range, turn: Term, count: Term) -> Term | None:
        if count.depth < self.lane.depth:
            return None
        if (
            instr.lo in self.ahead and self.term(instr.up).depth < self.lane.depth
        ):  # the same, without a vector of counts
            return (count > 0) & (self.lane + turn * instr.step).below(self.term(instr.up) - self.ahead[instr.lo])
        return turn < count

    def execute(self, line: int, instr: ssa.Instr, active: Term | None) -> Term | None:
        b, term, dtype_of = self.b, self.term, self.program.dtype
        match instr:
            case ssa.Const():
                return term(instr)
            case ssa.DefineAcc(value):
                return term(value)
            case ssa.Assign(dst, src):
                self.terms[dst] = term(src) if active is None else active.choose(term(src), term(dst))
            case ssa.Unary(op, arg, dtype):
                unchanged = op == "abs" and dtype in INTEGERS - SIGNED
                return term(arg) if unchanged else compute(UNARY[op][0], [term(arg)], dtype_of(arg), dtype)
            case ssa.Binary(op, lhs, rhs, dtype):
                for first, second in ((lhs, rhs), (rhs, lhs)) if op == "add" else ():
                    if first in self.ahead and term(second).depth < self.lane.depth:
                        self.ahead[line] = self.ahead[first] + term(second)
                known = rhs.value if isinstance(rhs, ssa.Const) else None
                return guarded(BINARY[op][0], term(lhs), term(rhs), dtype, known)
            case ssa.Compare(op, lhs, rhs):
                pair = [term(rhs), term(lhs)] if op in ("gt", "ge") else [term(lhs), term(rhs)]
                return compute(COMPARE[op][0], pair, dtype_of(lhs), BOOL)
            case ssa.Select(cond, yes, no):
                return self.truth(cond).choose(term(yes), term(no))
            case ssa.Length(src):
                return self.memories[src].length
            case ssa.Special(kind, dtype):
                if kind == "ThreadIdx" and dtype == INT64:
                    self.ahead[line] = self.zero
                specials = {"ThreadIdx": self.lane, "BlockIdx": self.block, "BlockDim": self.block_dim}
                return specials.get(kind, self.grid_dim).cast(dtype)
            case ssa.Load(src, offset):
                buffer, index, inside = self.locate(src, offset, active)
                if isinstance(buffer, Term):
                    return buffer
                if src in self.program.stored or src in self.program.locals:
                    return b.reload(buffer, index, _both(active, inside))
                # What all threads read alike is loaded once, outside the lanes, and so whether or not any is active.
                return b.load(buffer, index, inside if index.depth < self.lane.depth else _both(active, inside))
            case ssa.Store(dst, offset, value):
                buffer, index, inside = self.locate(dst, offset, active)
                assert isinstance(buffer, Buffer)
                b.store(buffer, index, term(value), _both(active, inside))
        return None

    def locate(self, line: int, offset: ssa.Operand, active: Term | None) -> tuple[Buffer | Term, Term, Term]:
        """Checks an offset. Gives the buffer, the index into it, and whether that is in bounds."""
        buffer, start, length = self.memories[line]
        index = self.term(offset).cast(INT64)
        inside = index.below(length)
        self.b.check(inside if active is None else inside | active.call("bitwise_xor", True), self.faults[line], index)
        return buffer, index if start is None else start + index, inside


def _both(first: Term | None, second: Term) -> Term:
    return second if first is None else first & second
