"""The values of a kernel that is being traced."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, SIGNED, DType, as_dtype, promote
from tensorwire_schemas.errors import KernelError, quoted
from tensorwire_schemas.ssa import instructions as ssa

Term: TypeAlias = "Line | bool | int | float | np.generic"

LEFT_EARLY = "a k.range loop was left early; put the rest of its body under k.when"


class Listing:
    """The instructions so far."""

    def __init__(self) -> None:
        self.instrs: list[ssa.Instr] = []
        self.open: list[int] = []
        """The lines of the loops and conditions that have not ended."""
        self._ended: set[ssa.Operand] = set()

    def emit(self, instr: ssa.Instr) -> int:
        self.instrs.append(instr)
        return len(self.instrs) - 1

    @contextlib.contextmanager
    def region(self, opener: ssa.Range | ssa.If) -> Iterator[int]:
        """A loop or a condition, and its first line."""
        self.open.append(line := self.emit(opener))
        yield line
        if self.open.pop() != line:
            raise KernelError(LEFT_EARLY)
        end = self.emit(ssa.EndIf() if isinstance(opener, ssa.If) else ssa.EndRange(line))
        self.instrs[line] = dataclasses.replace(opener, end_idx=end)
        self._ended.update(range(line, end))

    @contextlib.contextmanager
    def keeping_names(self, frame: FrameType) -> Iterator[None]:
        """Refuses a Python assignment to a live name, which would not carry over to a next turn or stay conditional."""
        before = {
            name: value
            for name, value in frame.f_locals.items()
            if isinstance(value, int | float) or (isinstance(value, Line) and self._ended.isdisjoint(value.parts))
        }
        yield
        for name, old in before.items():
            new = frame.f_locals.get(name)
            if new is not old and (isinstance(old, Line) or isinstance(new, Line)) and not isinstance(new, Counter):
                raise KernelError(
                    f"`{name}` is assigned inside a loop or a condition, but only a k.variable() can change there, "
                    "by += or .assign(); for a new value, use a new name"
                )

    def when(self, condition: Term) -> contextlib.AbstractContextManager[object]:
        flag = self.lift(condition)
        if len(flag) != 1:
            raise KernelError(f"a condition is one scalar, not a line of width {len(flag)}; use k.select")
        return self.region(ssa.If(flag.parts[0], 0))

    def scalar(self, instr: ssa.Instr, dtype: DType, weak: bool = False) -> Line:
        return Line(self, (self.emit(instr),), dtype, weak)

    def lift(self, term: Term) -> Line:
        if isinstance(term, Line):
            if term.listing is not self:
                raise KernelError("this value belongs to another kernel")
            return term
        if isinstance(term, np.generic):
            return Line(self, (ssa.Const(term.item(), term.dtype),), as_dtype(term.dtype))
        if not isinstance(term, int | float):
            raise KernelError(f"a kernel cannot compute with {quoted(term)}; pass arrays as operands, and read them")
        dtype = as_dtype(type(term))
        return Line(self, (ssa.Const(term, dtype),), dtype, dtype != BOOL)

    def unify(self, *terms: Term) -> list[Line]:
        """The terms in one dtype. A float wins over integers, and a Python number adapts to the rest."""
        lines = [*map(self.lift, terms)]
        typed = [line.dtype for line in lines if not line.weak]
        if any(line.dtype in FLOATS for line in lines):
            floats = [each for each in typed if each in FLOATS]
            # An integer may be past the range of a narrow float.
            dtype = promote(*floats, *[FLOAT32] * any(each in INTEGERS for each in typed)) if floats else FLOAT64
        elif (dtype := promote(*typed or [INT64])) in FLOATS:
            raise KernelError(f"no integer dtype holds both {' and '.join(map(str, typed))}; cast one")
        elif dtype == BOOL and len(typed) < len(lines):
            dtype = INT64
        return [Line.cast(line, dtype) for line in lines]

    def each(self, make: Callable[..., ssa.Instr], dtype: DType, *lines: Line, weak: bool = False) -> Line:
        """An instruction for each place of the lines. One of width 1 serves every place."""
        width = max(map(len, lines))
        if not {len(line) for line in lines} <= {1, width}:
            raise KernelError(f"cannot combine lines of widths {' and '.join(str(len(line)) for line in lines)}")
        places = zip(*[line.parts * (width // len(line)) for line in lines])
        return Line(self, tuple([self.emit(make(*operands)) for operands in places]), dtype, weak)

    def _weak(self, dtype: DType, *terms: Term) -> bool:
        """Whether no term chose the dtype: they are Python numbers, or integers beside Python floats."""
        return all(line.weak or (dtype in FLOATS and line.dtype not in FLOATS) for line in map(self.lift, terms))

    def binary(self, op: str, lhs: Term, rhs: Term) -> Line:
        a, b = self.unify(lhs, rhs)
        weak = self._weak(a.dtype, lhs, rhs)
        if op in ("eq", "ne", "lt", "le", "gt", "ge"):
            return self.each(functools.partial(ssa.Compare, op), BOOL, a, b)
        return self.each(lambda x, y: ssa.Binary(op, x, y, a.dtype), a.dtype, a, b, weak=weak)

    def select(self, condition: Term, yes: Term, no: Term) -> Line:
        a, b = self.unify(yes, no)
        return self.each(ssa.Select, a.dtype, self.lift(condition), a, b, weak=self._weak(a.dtype, yes, no))

    def fitted(self, term: Term, dtype: DType, width: int) -> Line:
        """A value to put where a line of that dtype and width belongs. Only Python numbers adapt."""
        line = self.lift(term)
        if line.weak and (dtype in FLOATS or line.dtype not in FLOATS):
            line = Line(self, line.cast(dtype).parts * (width if len(line) == 1 else 1), dtype)
        if line.dtype != dtype:
            raise KernelError(f"the value is {line.dtype}, but {dtype} is needed; use .cast()")
        if len(line) != width:
            raise KernelError(f"the line has width {len(line)}, but width {width} is needed")
        return line

    def index(self, term: Term) -> Line:
        line = self.lift(term)
        if line.dtype not in INTEGERS or len(line) != 1:
            raise KernelError(f"an index is one integer, not a {line.dtype} line of width {len(line)}")
        return Line.cast(line, INT64)


def _operator(op: str, reflected: bool = False) -> Callable[[Line, Term], Line]:
    def method(self: Line, other: Term) -> Line:
        return self.listing.binary(op, *((other, self) if reflected else (self, other)))

    return method


def _in_place(function: Callable[[Line, Term], Line]) -> Callable[[Line, Term], Line]:
    def method(self: Line, other: Term) -> Line:
        if isinstance(self, Variable):
            return self.assign(function(self, other))
        if self.listing.open and any(isinstance(p, ssa.Const) or p < self.listing.open[-1] for p in self.parts):
            raise KernelError("only a k.variable() can change inside a loop or a condition")
        return function(self, other)

    return method


class Line:
    """One or more scalars of one dtype, in one thread. Operators work on each, with Python's meaning."""

    __array_ufunc__ = None

    def __init__(self, listing: Listing, parts: Sequence[ssa.Operand], dtype: DType, weak: bool = False) -> None:
        self.listing, self.parts, self.dtype = listing, tuple(parts), dtype
        self.weak = weak
        """Whether it stands for a Python number, and so takes the dtype of what it meets."""

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, place: int) -> Line:
        if not isinstance(place, int) or not -len(self) <= place < len(self):
            raise KernelError(f"a line of width {len(self)} is indexed by a Python int below that")
        return Line(self.listing, (self.parts[place],), self.dtype, self.weak)

    def __iter__(self) -> Iterator[Line]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> NoReturn:
        raise KernelError("this value is known only when the kernel runs; use `with k.when(...)`, k.select, & or |")

    def __index__(self) -> NoReturn:
        raise KernelError("this value is known only when the kernel runs; to loop over it, use k.range")

    def cast(self, dtype: DTypeLike) -> Line:
        """Converts each scalar. Floats become integers by truncation, saturating."""
        target, first = as_dtype(dtype), self.parts[0]
        if target == self.dtype:
            return Line(self.listing, self.parts, target) if self.weak else self
        if self.weak and isinstance(first, ssa.Const) and (target in FLOATS or self.dtype not in FLOATS):
            return Line(
                self.listing, (ssa.Const(float(first.value) if target in FLOATS else first.value, target),), target
            )
        return self.listing.each(lambda x: ssa.Unary("cast", x, target), target, self)

    def apply(self, op: str) -> Line:
        """One of the `Unary` instruction's ops, on each scalar."""
        return self.listing.each(lambda x: ssa.Unary(op, x, self.dtype), self.dtype, self, weak=self.weak)

    def sum(self) -> Line:
        """The sum of its scalars."""
        return functools.reduce(operator.add, self)

    def __neg__(self) -> Line:
        return self.apply("neg")

    def __abs__(self) -> Line:
        return self.apply("abs")

    def __invert__(self) -> Line:
        return self ^ (True if self.dtype == BOOL else ~np.zeros((), self.dtype)[()] if self.dtype in INTEGERS else -1)

    def __truediv__(self, other: Term) -> Line:
        floating = FLOATS.intersection([self.dtype, self.listing.lift(other).dtype])
        return self.listing.binary("div", self if floating else self * 1.0, other)

    def __rtruediv__(self, other: Term) -> Line:
        return self.listing.lift(other) / self

    def __divmod__(self, other: Term) -> tuple[Line, Line]:
        return self // other, self % other

    def _crossed(self, rest: Line, divisor: Term) -> Line:
        """Where C's remainder has the wrong sign for Python."""
        return (rest != 0) & ((rest < 0) != (self.listing.lift(divisor) < 0))

    def __mod__(self, other: Term) -> Line:
        rest = self.listing.binary("mod", self, other)
        return (
            self.listing.select(self._crossed(rest, other), rest + other, rest)
            if rest.dtype in SIGNED | FLOATS
            else rest
        )

    def __floordiv__(self, other: Term) -> Line:
        quotient = self.listing.binary("div", self, other)
        if quotient.dtype not in SIGNED | FLOATS:
            return quotient
        rest = self.listing.binary("mod", self, other)
        if quotient.dtype in FLOATS:  # the quotient may have been rounded up to a whole number
            quotient = self.listing.select(rest == rest, ((self - rest) / other).apply("rint"), quotient)
        return self.listing.select(self._crossed(rest, other), quotient - 1, quotient)

    def __rmod__(self, other: Term) -> Line:
        return self.listing.lift(other) % self

    def __rfloordiv__(self, other: Term) -> Line:
        return self.listing.lift(other) // self

    def __pow__(self, other: Term) -> Line:
        if type(other) is int and 1 < other <= (4 if self.dtype in FLOATS else 64):
            return functools.reduce(operator.mul, [self] * other)
        return self.listing.binary("pow", self, other)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __rpow__ = _operator("pow", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")

    __iadd__, __isub__, __imul__ = _in_place(__add__), _in_place(__sub__), _in_place(__mul__)
    __itruediv__, __ifloordiv__, __imod__ = _in_place(__truediv__), _in_place(__floordiv__), _in_place(__mod__)
    __iand__, __ior__, __ixor__ = _in_place(__and__), _in_place(__or__), _in_place(__xor__)
    __ilshift__, __irshift__, __ipow__ = _in_place(__lshift__), _in_place(__rshift__), _in_place(__pow__)


class Counter(Line):
    """A loop's."""


class Variable(Line):
    """A line that `assign` and the in-place operators change. It is read anew wherever it is used."""

    @classmethod
    def of(cls, initial: Line) -> Variable:
        listing, dtype = initial.listing, initial.dtype
        parts = [listing.emit(ssa.DefineAcc(ssa.Const(0, dtype))) for _ in initial.parts]
        return cls(listing, parts, dtype).assign(initial)

    def assign(self, value: Term) -> Variable:
        """Gives it a new value, of the same dtype and width."""
        line = self.listing.fitted(value, self.dtype, len(self))
        if any(part in self.parts for part in line.parts):
            line = line.apply("id")  # its own scalars in another order must all be read first
        for mine, part in zip(self.parts, line.parts):
            assert isinstance(mine, int)
            self.listing.emit(ssa.Assign(mine, part))
        return self

    def get(self) -> Line:
        """Its present value, which later assignments do not change."""
        return self.apply("id")

    def cast(self, dtype: DTypeLike) -> Line:
        return self.get().cast(dtype)

    def sum(self) -> Line:
        return self.get().sum()

    def __getitem__(self, place: int) -> Variable:
        return Variable(self.listing, super().__getitem__(place).parts, self.dtype)

    def __setitem__(self, place: int, value: Term) -> None:
        self[place].assign(value)
