"""Writes kernels with Python operators."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Literal

from tensorwire_schemas.dtypes import BOOL, INT64, UINT64, DType
from tensorwire_schemas.kernel import (
    COMPARISONS,
    Accumulator,
    Apply,
    Assign,
    Buffer,
    Check,
    Const,
    Kernel,
    Load,
    Loop,
    Prefetch,
    Statement,
    Store,
    Transpose,
    Var,
)
from tensorwire_schemas.trace import Number


def _operator(op: str, reflected: bool = False) -> Callable[["Term", "Term | Number"], "Term"]:
    def method(self: "Term", other: "Term | Number") -> "Term":
        operands = self, self.like(other)
        return self.builder.apply(op, *(operands[::-1] if reflected else operands))

    return method


class Term:
    """A variable of a kernel under construction. A Python number beside it takes its dtype."""

    __slots__ = ("builder", "depth", "dtype", "var")

    def __init__(self, builder: "Builder", var: Var, depth: int = 0) -> None:
        self.builder = builder
        self.var = var
        self.dtype = var.dtype
        self.depth = depth

    def like(self, other: "Term | Number") -> "Term":
        return other if isinstance(other, Term) else self.builder.const(other, self.dtype)

    def call(self, op: str, *others: "Term | Number") -> "Term":
        return self.builder.apply(op, self, *map(self.like, others))

    def cast(self, dtype: DType) -> "Term":
        return self if dtype == self.dtype else self.builder.apply("cast", self, dtype=dtype)

    def bits(self, dtype: DType) -> "Term":
        return self.builder.apply("bitcast", self, dtype=dtype)

    def choose(self, yes: "Term | Number", no: "Term | Number") -> "Term":
        """`yes` where this is true, else `no`. At least one of them is a term."""
        typed = yes if isinstance(yes, Term) else no
        assert isinstance(typed, Term)
        return self.builder.apply("where", self, typed.like(yes), typed.like(no))

    def below(self, stop: "Term") -> "Term":
        """Whether this int64 is from 0 up to, but not including, `stop`."""
        return self.cast(UINT64) < stop.cast(UINT64)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __mod__ = _operator("divide"), _operator("fmod")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("less", True), _operator("less_equal", True)


class Builder:
    """Puts each computation and load in the outermost loop that its operands allow, and there only once.

    So a load must be safe even if the loop around it runs no iteration, and must not depend on a store
    in a loop that it can be moved out of.
    """

    def __init__(self) -> None:
        self.body: list[Statement] = []
        self._scopes: list[tuple[list[Statement], dict[object, Term]]] = [(self.body, {})]
        self._ids = itertools.count()

    def var(self, dtype: DType) -> Var:
        return Var(next(self._ids), dtype)

    def buffer(self, dtype: DType, size: int | None = None, private: bool = False) -> Buffer:
        return Buffer(next(self._ids), dtype, size, private)

    def parameter(self, kernel: Kernel, dtype: DType = INT64) -> Term:
        kernel.params.append(var := self.var(dtype))
        return Term(self, var)

    def grid(self, kernel: Kernel, halt: Buffer | None = None) -> contextlib.AbstractContextManager["OpenLoop"]:
        """The loop over tasks. Its bounds are the last two parameters, so that a long launch can run in pieces."""
        return self.loop("grid", self.parameter(kernel), self.parameter(kernel), halt=halt)

    def _place(self, key: object, depth: int, dtype: DType, make: Callable[[Var], Statement]) -> Term:
        body, seen = self._scopes[depth]
        if key not in seen:
            seen[key] = Term(self, self.var(dtype), depth)
            body.append(make(seen[key].var))
        return seen[key]

    def const(self, value: Number, dtype: DType = INT64) -> Term:
        return self._place((repr(value), dtype), 0, dtype, lambda out: Const(out, value))

    def apply(self, op: str, *operands: Term, dtype: DType | None = None) -> Term:
        if dtype is None:
            dtype = BOOL if op in COMPARISONS else operands[-1].dtype
        args = tuple([operand.var for operand in operands])
        depth = max([operand.depth for operand in operands])
        return self._place((op, args, dtype), depth, dtype, lambda out: Apply(out, op, args))

    def copy(self, term: Term) -> Term:
        """The value that a carried term has now."""
        return self.const(True, BOOL).choose(term, term)

    def load(self, buffer: Buffer, index: Term, mask: Term | None = None) -> Term:
        depth, flag = (index.depth, None) if mask is None else (max(index.depth, mask.depth), mask.var)
        return self._place(
            (buffer, index.var, flag), depth, buffer.dtype, lambda out: Load(out, buffer, index.var, flag)
        )

    def reload(self, buffer: Buffer, index: Term, mask: Term | None = None) -> Term:
        """A load that happens here, for memory that changes."""
        depth = len(self._scopes) - 1
        return self._place(
            object(), depth, buffer.dtype, lambda out: Load(out, buffer, index.var, mask.var if mask else None)
        )

    def store(
        self, buffer: Buffer, index: Term, value: Term, mask: Term | None = None, streams: Term | None = None
    ) -> None:
        self._scopes[-1][0].append(
            Store(buffer, index.var, value.var, *[flag.var if flag else None for flag in (mask, streams)])
        )

    def prefetch(self, buffer: Buffer, index: Term) -> None:
        self._scopes[-1][0].append(Prefetch(buffer, index.var))

    def transpose(
        self, destination: Buffer, to: Term, across: int, source: Buffer, at: Term, pitch: int, side: int
    ) -> None:
        self._scopes[-1][0].append(Transpose(destination, to.var, across, source, at.var, pitch, side))

    @contextlib.contextmanager
    def over(self, kind: Literal["lanes", "serial"], stop: Term | int, start: Term | None = None) -> Iterator[Term]:
        """The index of a loop that carries nothing."""
        zero = self.const(0)
        with self.loop(kind, start or zero, zero.like(stop)) as loop:
            yield loop.index

    def check(self, ok: Term, fault: Buffer, value: Term) -> None:
        self._scopes[-1][0].append(Check(ok.var, fault, value.var))

    @contextlib.contextmanager
    def loop(
        self,
        kind: Literal["grid", "lanes", "serial"],
        start: Term,
        stop: Term,
        fence: bool = False,
        halt: Buffer | None = None,
    ) -> Iterator["OpenLoop"]:
        statement = Loop(kind, self.var(INT64), start.var, stop.var, fence=fence, halt=halt)
        self._scopes.append((statement.body, {}))
        loop = OpenLoop(self, statement, len(self._scopes) - 1)
        yield loop
        statement.body += loop.assignments
        self._scopes.pop()
        self._scopes[-1][0].append(statement)


class OpenLoop:
    def __init__(self, builder: Builder, statement: Loop, depth: int) -> None:
        self._builder, self._statement, self._depth = builder, statement, depth
        self.index = Term(builder, statement.index, depth)
        self.assignments: list[Assign] = []

    def carry(self, start: Term, combine: str = "") -> Term:
        """A value that starts as `start`, and in later iterations is what `assign` made it."""
        var = self._builder.var(start.dtype)
        self._statement.accumulators.append(Accumulator(var, start.var, combine))
        return Term(self._builder, var, self._depth)

    def assign(self, carried: Term, value: Term) -> Term:
        """The result is for use after the loop."""
        self.assignments.append(Assign(carried.var, value.var))
        return Term(self._builder, carried.var, self._depth - 1)

    def accumulate(self, start: Term, combine: str, step: Callable[[Term], Term]) -> Term:
        carried = self.carry(start, combine)
        return self.assign(carried, step(carried))
