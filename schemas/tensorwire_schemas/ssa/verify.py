"""Checks a custom kernel. What only a run can show, its offsets and the lengths of its loops, is checked in the run."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..dtypes import BOOL, COMPLEX, FLOATS, INT32, INT64, INTEGERS, NAMES, ORDERED, DType, integer_range
from ..errors import KernelError, LimitError, quoted
from ..kernel import MATH
from ..limits import MAX_KERNEL_DEPTH, MAX_KERNEL_OPERANDS, MAX_KERNEL_WEIGHT, MAX_SHARED_BYTES
from . import instructions as ssa
from .instructions import Const, Instr, Operand

_BITS = INTEGERS | {BOOL}
_PAIRED = {"atan2", "hypot", "pow"}

UNARY: dict[str, tuple[str, Collection[DType]]] = {
    "id": ("cast", NAMES),
    "cast": ("cast", NAMES),
    "neg": ("negative", ORDERED),
    "abs": ("abs", ORDERED),
} | {name: (name, FLOATS) for name in (*(MATH - _PAIRED), "sqrt", "floor", "ceil", "trunc", "rint")}
"""Each op's name in the kernel language, and the dtypes that it takes."""
BINARY: dict[str, tuple[str, Collection[DType]]] = {
    "add": ("add", ORDERED), "sub": ("subtract", ORDERED), "mul": ("multiply", ORDERED),
    "div": ("divide", ORDERED), "mod": ("fmod", ORDERED),
    "min": ("minimum", ORDERED), "minimum": ("minimum", ORDERED),
    "max": ("maximum", ORDERED), "maximum": ("maximum", ORDERED),
    "and": ("bitwise_and", _BITS), "or": ("bitwise_or", _BITS), "xor": ("bitwise_xor", _BITS),
    "shl": ("left_shift", INTEGERS), "shr": ("right_shift", INTEGERS),
} | {name: (name, FLOATS) for name in (*_PAIRED, "copysign")}  # fmt: skip
COMPARE = {
    name: (op, NAMES)
    for op, names in {"equal": "eq", "not_equal": "ne", "less": "lt gt", "less_equal": "le ge"}.items()
    for name in names.split()
}
REDUCE = {"sum": ("add", ORDERED), "max": ("maximum", ORDERED), "min": ("minimum", ORDERED)}

_WEIGHTS: dict[type, int] = {
    ssa.Load: 8,
    ssa.Store: 8,
    ssa.Range: 16,
    ssa.DefineLocal: 16,
    ssa.Barrier: 16,
    ssa.ReduceLocal: 64,
}
_NARROW_WEIGHTS = {"float16": 3, "bfloat16": 7, "float8_e4m3fn": 31}
_SLOW = MATH | {"mod", "div"}


class Region(NamedTuple):
    """The lines after a `Range` or an `If`, up to its end; or the whole kernel."""

    end: int
    collective: bool
    """Whether it holds a barrier or a block reduction."""
    weight: int
    """Roughly, the cost of one pass, without the loops in it."""


class Program:
    """A kernel that is well formed and well typed, and whose threads all reach each of its barriers."""

    def __init__(self, instrs: Sequence[Instr]) -> None:
        self.instrs = instrs
        self.globals: list[int] = []
        """The line of each."""
        self.locals: list[int] = []
        self.dtypes: dict[int, DType] = {}
        self.regions: dict[int, Region] = {}
        """By first line. The whole kernel's is -1."""
        self.uses: list[list[int]] = []
        """The variables that each line reads or assigns."""
        self.stored = {instr.dst for instr in instrs if isinstance(instr, ssa.Store)}
        self._uniform: set[int] = set()
        """Variables that are the same in all of a block's threads."""
        self._visible: set[int] = set()
        self._open: list[int] = [-1]
        self._collective: set[int] = set()
        self._weights = {-1: 0}
        self._shared = self.weight = 0
        for line, instr in enumerate(instrs):
            self.uses.append([])
            try:
                self._check(line, instr)
            except (KernelError, LimitError) as error:
                raise error.at(None, f"line {line}, {type(instr).__name__}") from None
        if len(self._open) > 1:
            raise KernelError(f"the {type(instrs[self._open[-1]]).__name__} on line {self._open[-1]} has no end")
        self._close(len(instrs))
        self.last_use = {var: line for line, used in enumerate(self.uses) for var in used}
        self.written = [i for i, line in enumerate(self.globals) if line in self.stored]
        """The numbers of the globals that it stores to."""
        self.loops = sum(isinstance(instr, ssa.Range) for instr in instrs)

    def dtype(self, operand: Operand) -> DType:
        dtype = operand.dtype if isinstance(operand, Const) else self.dtypes[operand]
        assert dtype is not None
        return dtype

    def splits(self, line: int) -> bool:
        """Whether all threads meet at this line, or in the region that it opens."""
        region = self.regions.get(line)
        return isinstance(self.instrs[line], ssa.Barrier | ssa.ReduceLocal) if region is None else region.collective

    def carried_bytes(self) -> int:
        """At most what one thread keeps from one side of a barrier to the other."""
        meetings = {line for line in range(len(self.instrs)) if self.splits(line)}
        meetings |= {self.regions[line].end for line in meetings if line in self.regions}
        total, following = 0, len(self.instrs)
        for line in reversed(range(len(self.instrs))):
            if line not in self._uniform and self.last_use.get(line, 0) > following:
                total += self.dtypes[line].itemsize
            following = line if line in meetings else following
        return total

    def _value(self, operand: Operand, allowed: Collection[DType] | DType | None = None) -> DType:
        if isinstance(operand, Const):
            _check_constant(operand)
        elif operand in self._visible:
            self.uses[-1].append(operand)
        elif operand in self.dtypes and operand not in self.globals + self.locals:
            raise KernelError(
                f"line {operand} is in a loop or condition that has ended; use a variable to keep a value"
            )
        else:
            raise KernelError(f"{operand} is not an earlier line that gives a value")
        dtype = self.dtype(operand)
        if isinstance(allowed, set | frozenset | dict):
            if dtype not in allowed:
                raise KernelError(f"is not defined for {dtype}")
        elif allowed is not None and dtype != allowed:
            raise KernelError(f"needs {allowed}, not {dtype}")
        return dtype

    def _memory(self, line: int, dtype: DType | None = None) -> None:
        if line not in self.globals and line not in self.locals:
            raise KernelError(f"{line} is not an earlier DefineGlobal or DefineLocal")
        if dtype is not None and self.dtypes[line] != dtype:
            raise KernelError(f"the buffer holds {self.dtypes[line]}, not {dtype}")

    def _operands(self, table: Mapping[str, tuple[str, Collection[DType]]], op: str, *operands: Operand) -> DType:
        if op not in table:
            raise KernelError(f"there is no op {quoted(op)}; there are {', '.join(sorted(table))}")
        dtype = self._value(operands[0], table[op][1])
        for operand in operands[1:]:
            self._value(operand, dtype)
        return dtype

    def _meet(self) -> None:
        if divergent := [line for line in self._open[1:] if not self._uniform.issuperset(self.uses[line])]:
            raise KernelError(
                f"not every thread of a block may reach it: the {type(self.instrs[divergent[0]]).__name__} on line "
                f"{divergent[0]} depends on the thread, a variable, or memory that the kernel writes"
            )
        self._collective.update(self._open)

    def _close(self, line: int) -> None:
        start = self._open.pop()
        self.regions[start] = Region(line, start in self._collective, self._weights[start])
        self._visible.difference_update(range(start, line))
        if start >= 0 and isinstance(self.instrs[start], ssa.If):
            self._weights[self._open[-1]] += self._weights[start]

    def _check(self, line: int, instr: Instr) -> None:
        if (declared := getattr(instr, "dtype", None)) in COMPLEX:
            raise KernelError("kernels have no complex numbers")
        result = self._type(line, instr)
        weight = 16 if getattr(instr, "op", "") in _SLOW else _WEIGHTS.get(type(instr), 1)
        if hasattr(instr, "op"):  # narrow floats are converted for each op
            weight += max(_NARROW_WEIGHTS.get(str(each), 0) for each in (declared, *map(self.dtype, self.uses[line])))
        self._weights[self._open[-1]] += weight
        self.weight += weight
        if self.weight > MAX_KERNEL_WEIGHT:
            raise LimitError(f"the kernel's weight is over {MAX_KERNEL_WEIGHT}; use a loop in place of repeated code")
        if result is not None:
            if declared is not None and declared != result:
                raise KernelError(f"gives {result}, not {declared}")
            self.dtypes[line] = result
            self._visible.add(line)
            varies = (
                isinstance(instr, ssa.DefineAcc)
                or (isinstance(instr, ssa.Special) and instr.kind == "ThreadIdx")
                or (isinstance(instr, ssa.Load) and (instr.src in self.stored or instr.src in self.locals))
            )
            if isinstance(instr, ssa.ReduceLocal) or (not varies and self._uniform.issuperset(self.uses[line])):
                self._uniform.add(line)
        if isinstance(instr, ssa.Range | ssa.If):
            self._open.append(line)
            self._weights[line] = 4
            if len(self._open) > MAX_KERNEL_DEPTH + 1:
                raise LimitError(f"loops and conditions may nest {MAX_KERNEL_DEPTH} deep")

    def _type(self, line: int, instr: Instr) -> DType | None:
        """Checks an instruction, and gives the dtype of its value if it has one."""
        match instr:
            case Const():
                return self._value(instr)
            case ssa.DefineGlobal(index, dtype):
                if index != len(self.globals) or index == MAX_KERNEL_OPERANDS:
                    raise KernelError(f"globals are numbered in order from 0, and at most {MAX_KERNEL_OPERANDS}")
                self.globals.append(line)
                self.dtypes[line] = dtype
            case ssa.DefineLocal(size, dtype):
                self._shared += size * dtype.itemsize
                if size < 1 or self._shared > MAX_SHARED_BYTES:
                    raise LimitError(f"shared arrays need an element each, and may total {MAX_SHARED_BYTES} bytes")
                self.locals.append(line)
                self.dtypes[line] = dtype
            case ssa.DefineAcc(value):
                return self._value(value)
            case ssa.Assign(dst, src):
                self._value(src, self._value(dst))
                if not isinstance(self.instrs[dst], ssa.DefineAcc):
                    raise KernelError(f"line {dst} is not a DefineAcc")
            case ssa.Unary(op, arg, dtype):
                source = self._operands(UNARY, op, arg)
                return dtype if op == "cast" else source
            case ssa.Binary(op, lhs, rhs):
                return self._operands(BINARY, op, lhs, rhs)
            case ssa.Compare(op, lhs, rhs):
                self._operands(COMPARE, op, lhs, rhs)
                return BOOL
            case ssa.Select(cond, yes, no):
                self._value(cond)
                return self._value(no, self._value(yes))
            case ssa.Length(src):
                self._memory(src)
                return INT64
            case ssa.Load(src, offset, dtype):
                self._memory(src, dtype)
                self._value(offset, INTEGERS)
                return dtype
            case ssa.Store(dst, offset, value, dtype):
                self._memory(dst, dtype)
                self._value(offset, INTEGERS)
                self._value(value, dtype)
            case ssa.Range(lo, up, step):
                if not 0 < step < 1 << 31:
                    raise KernelError(f"with a step of {step} the loop might never end; it must be from 1 to 2**31 - 1")
                return self._value(up, self._value(lo, frozenset({INT32, INT64})))
            case ssa.If(cond):
                self._value(cond)
            case ssa.EndRange() | ssa.EndIf():
                start = self._open[-1]
                opener = self.instrs[start] if start >= 0 else None
                if not (
                    isinstance(opener, ssa.If | ssa.Range)
                    and instr == (ssa.EndIf() if isinstance(opener, ssa.If) else ssa.EndRange(start))
                    and opener.end_idx in (line, line + 1)
                ):
                    raise KernelError("it and the innermost open Range or If do not name each other")
                self._close(line)
            case ssa.Special(_, dtype):
                return self._value(Const(0, dtype), frozenset({INT32, INT64}))
            case ssa.Barrier():
                self._meet()
            case ssa.ReduceLocal(op, arg):
                self._meet()
                return self._operands(REDUCE, op, arg)
        return None


def _check_constant(constant: Const) -> None:
    value, dtype = constant.value, constant.dtype
    if dtype in FLOATS:
        fits = isinstance(value, float) or abs(value) < 1 << 64
    else:
        low, high = integer_range(dtype) if dtype is not None and dtype in INTEGERS else (0, 1)
        fits = dtype in _BITS and not isinstance(value, float) and low <= value <= high
    if not fits:
        raise KernelError(f"the constant {quoted(value)} does not fit {dtype}")


class _Source:
    """Encoded instructions, compared as text, in which 0.0 and -0.0 differ."""

    def __init__(self, entries: Sequence[Sequence[Any]]) -> None:
        self.entries, self.text = entries, repr(entries)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and other.text == self.text


@functools.lru_cache(maxsize=256)
def _verified(source: _Source) -> Program:
    return Program([ssa.decode(line, entry) for line, entry in enumerate(source.entries)])


def verify(entries: Sequence[Sequence[Any]]) -> Program:
    """Equal instructions give the same object for as long as it is cached, so it can key compiled code."""
    return _verified(_Source(entries))
