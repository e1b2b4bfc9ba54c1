"""What a kernel function is given first: its thread's place in the launch, control flow, and block operations."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import FLOAT32, FLOATS, INT64, as_dtype
from tensorwire_schemas.ssa import instructions as ssa

from ._arguments import integer
from ._erased import IO, ErasedTensor, Memory
from ._lines import Counter, Line, Listing, Term, Variable
from ._pitfalls import require_no_exit


def _unary(op: str) -> Callable[[Thread, Term], Line]:
    def method(self: Thread, x: Term) -> Line:
        line = self._listing.lift(x)
        return (line if line.dtype in FLOATS else line * 1.0).apply(op)

    method.__doc__ = f"C's {op} of each scalar."
    return method


def _binary(op: str) -> Callable[[Thread, Term, Term], Line]:
    def method(self: Thread, x1: Term, x2: Term) -> Line:
        return self._listing.binary(op, x1, x2)

    method.__doc__ = f"NumPy's {op} of each pair of scalars."
    return method


def _block(op: str) -> Callable[[Thread, Term], Line]:
    def method(self: Thread, x: Term) -> Line:
        line = self._listing.lift(x)
        return self._listing.each(lambda part: ssa.ReduceLocal(op, part, line.dtype), line.dtype, line)

    method.__doc__ = f"The {op} over the block's threads, given to each. It is also a barrier."
    return method


class Thread:
    """The function runs once, in Python, and what it does with this object runs in every thread of every block."""

    def __init__(self, listing: Listing, block_dim: int) -> None:
        self._listing = listing
        self.block_dim = block_dim
        """Threads in a block, as a Python int."""
        self.thread_idx = listing.scalar(ssa.Special("ThreadIdx", INT64), INT64)
        self.block_idx = listing.scalar(ssa.Special("BlockIdx", INT64), INT64)
        self.grid_dim = listing.scalar(ssa.Special("GridDim", INT64), INT64)
        self.index = self.block_idx * block_dim + self.thread_idx
        """The thread's number among all the launch's."""

    def range(self, start: Term, stop: Term | None = None, step: Term = 1) -> Iterator[Line]:
        """A loop, for a `for` statement without `break`. The step is positive, and the counter an int64."""
        listing = self._listing
        lo, up = (listing.index(bound) for bound in ((0, start) if stop is None else (start, stop)))
        if isinstance(step, int):
            first, last, stride = lo, up, step
        else:  # a step that is not positive never ends, so it gets a length that is refused
            lo, step = lo.apply("id"), listing.index(step).apply("id")  # the body may assign to them
            turns = self.select(step > 0, listing.binary("div", up - lo - 1, step) + 1, (1 << 63) - 1)
            first, last, stride = listing.index(0), self.select(lo < up, turns, 0), 1
        with (
            listing.keeping_names(sys._getframe(1)),
            listing.region(ssa.Range(first.parts[0], last.parts[0], stride, 0)) as line,
        ):
            counter = Line(listing, (line,), INT64)
            yield Counter(listing, (counter if isinstance(step, int) else lo + counter * step).parts, INT64)

    @contextlib.contextmanager
    def when(self, condition: Term) -> Iterator[None]:
        """A `with` block that runs in the threads for which the condition is not zero. Nothing may jump out of it."""
        require_no_exit(frame := sys._getframe(2))
        with self._listing.keeping_names(frame), self._listing.when(condition):
            yield

    def select(self, condition: Term, yes: Term, no: Term) -> Line:
        """`yes` where the condition is not zero, and `no` elsewhere. Both are computed."""
        return self._listing.select(condition, yes, no)

    def line(self, *scalars: Term) -> Line:
        """The scalars, or the scalars of the lines, as one line."""
        lines = [line.get() if isinstance(line, Variable) else line for line in self._listing.unify(*scalars)]
        return Line(self._listing, [part for line in lines for part in line.parts], lines[0].dtype)

    def variable(self, initial: Term, dtype: DTypeLike | None = None, width: int | None = None) -> Variable:
        """A value that loops and conditions can change. From a Python number it is int64 or float32."""
        line = self._listing.lift(initial)
        natural = FLOAT32 if line.weak and line.dtype in FLOATS else line.dtype
        return Variable.of(
            self._listing.fitted(line, natural if dtype is None else as_dtype(dtype), width or len(line))
        )

    def shared(self, lines: int, dtype: DTypeLike, n: int = 1) -> ErasedTensor:
        """Memory that the block's threads share, of that many lines of width n. It starts as zeros."""
        kind = as_dtype(dtype)
        line = self._listing.emit(ssa.DefineLocal(integer(lines) * integer(n), kind))
        return ErasedTensor(Memory(self._listing, line, kind), n, IO.ReadWrite)

    def barrier(self) -> None:
        """Waits until every thread of the block is here, and can see what the others have written."""
        self._listing.emit(ssa.Barrier())

    block_sum = _block("sum")
    """The sum over the block's threads, given to each. It is also a barrier."""
    block_max = _block("max")
    """The max over the block's threads, given to each. It is also a barrier."""
    block_min = _block("min")
    """The min over the block's threads, given to each. It is also a barrier."""

    maximum = _binary("maximum")
    """NumPy's maximum of each pair of scalars."""
    minimum = _binary("minimum")
    """NumPy's minimum of each pair of scalars."""
    copysign = _binary("copysign")
    """NumPy's copysign of each pair of scalars."""
    atan2 = _binary("atan2")
    """NumPy's atan2 of each pair of scalars."""
    hypot = _binary("hypot")
    """NumPy's hypot of each pair of scalars."""
    sqrt = _unary("sqrt")
    """C's sqrt of each scalar."""
    exp = _unary("exp")
    """C's exp of each scalar."""
    expm1 = _unary("expm1")
    """C's expm1 of each scalar."""
    erf = _unary("erf")
    """C's erf of each scalar."""
    log = _unary("log")
    """C's log of each scalar."""
    log1p = _unary("log1p")
    """C's log1p of each scalar."""
    log2 = _unary("log2")
    """C's log2 of each scalar."""
    log10 = _unary("log10")
    """C's log10 of each scalar."""
    floor = _unary("floor")
    """C's floor of each scalar."""
    ceil = _unary("ceil")
    """C's ceil of each scalar."""
    trunc = _unary("trunc")
    """C's trunc of each scalar."""
    rint = _unary("rint")
    """C's rint of each scalar."""
    sin = _unary("sin")
    """C's sin of each scalar."""
    cos = _unary("cos")
    """C's cos of each scalar."""
    tan = _unary("tan")
    """C's tan of each scalar."""
    asin = _unary("asin")
    """C's asin of each scalar."""
    acos = _unary("acos")
    """C's acos of each scalar."""
    atan = _unary("atan")
    """C's atan of each scalar."""
    sinh = _unary("sinh")
    """C's sinh of each scalar."""
    cosh = _unary("cosh")
    """C's cosh of each scalar."""
    tanh = _unary("tanh")
    """C's tanh of each scalar."""
    asinh = _unary("asinh")
    """C's asinh of each scalar."""
    acosh = _unary("acosh")
    """C's acosh of each scalar."""
    atanh = _unary("atanh")
    """C's atanh of each scalar."""
