"""A kernel's handle to a run of lines."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, NamedTuple, NoReturn

from tensorwire_schemas.dtypes import INT64, DType
from tensorwire_schemas.errors import KernelError, UnsupportedError, quoted
from tensorwire_schemas.ssa import instructions as ssa
from tensorwire_schemas.trace import Value

from . import _array, _storage
from ._arguments import integer, member
from ._lines import Line, Listing, Term, Variable


class IO(StrEnum):
    """What a kernel may do with a tensor."""

    ReadOnly, ReadWrite, WriteOnly = "read_only", "read_write", "write_only"


class Memory(NamedTuple):
    """A global or a local of the kernel that is being traced."""

    listing: Listing
    line: int
    dtype: DType


class _Window(NamedTuple):
    """Some lines of another handle."""

    parent: ErasedTensor
    start: Line
    size: Line


class ErasedTensor:
    """A flat run of lines, each `n` scalars wide, that a kernel may read, write, or both. Copies alias.

    Make one from an array or a Storage to pass it to a kernel. The kernel function gets one with the same width and
    access, and only that one can be read and written. No access ever leaves its buffer.
    """

    def __init__(self, backing: Any, n: int, io: IO | str) -> None:
        """Use the `of_` methods."""
        self.io, self._n = IO(member(IO, io)), integer(n)
        if not 0 < self._n <= 64:
            raise KernelError(f"a line has 1 to 64 scalars, not {n}")
        if isinstance(backing, ErasedTensor):
            if backing.io not in (self.io, IO.ReadWrite):
                raise KernelError(f"a {backing.io.name} tensor cannot serve as {self.io.name}")
            if isinstance(backing._backing, _Window) and n != backing._n:
                raise KernelError(f"a slice keeps its width of {backing._n}")
            backing = backing._backing
        elif isinstance(backing, _storage.Storage):
            backing = backing.array()
        elif not isinstance(backing, _array.LazyBuffer | Value | Memory | _Window):
            raise KernelError(f"{quoted(backing)} is not an array on a device, a Storage or an ErasedTensor")
        if self.io != IO.ReadOnly and isinstance(backing, _array.LazyBuffer) and backing._frozen:
            raise KernelError(f"a broadcast view cannot serve as {self.io.name}")
        if isinstance(backing, _array.LazyBuffer | Value) and backing.size % self._n:
            raise KernelError(f"{backing.size} elements are not whole lines of width {n}")
        self._backing: Any = backing
        self.dtype: DType = backing.parent.dtype if isinstance(backing, _Window) else backing.dtype

    @classmethod
    def of_view(cls, view: Any, n: int = 1) -> ErasedTensor:
        """The row-major elements of any array, read-only, in lines of width n."""
        return cls(view, n, IO.ReadOnly)

    @classmethod
    def of_view_mut(cls, view: Any, n: int = 1, io: IO | str = IO.ReadWrite) -> ErasedTensor:
        """The same, with any access. The kernel's writes go through to the array."""
        return cls(view, n, io)

    @classmethod
    def of_tensor(cls, t: Any) -> ErasedTensor:
        """Read-only, with the width of t: its own if it is an ErasedTensor, and else 1."""
        return cls.of_tensor_mut(t, IO.ReadOnly)

    @classmethod
    def of_tensor_mut(cls, t: Any, io: IO | str = IO.ReadWrite) -> ErasedTensor:
        """The same, with any access."""
        return cls(t, t._n if isinstance(t, ErasedTensor) else 1, io)

    @classmethod
    def of_virtual(cls, t: Any, io: IO | str = IO.ReadOnly) -> ErasedTensor:
        """Another handle to t, which is writable only if t is ReadWrite."""
        if io != IO.ReadOnly and getattr(t, "io", None) != IO.ReadWrite:
            raise KernelError("of_virtual is writable only over a ReadWrite ErasedTensor")
        return cls.of_tensor_mut(t, io)

    def vector_size(self) -> int:
        """The scalars in a line."""
        return self._n

    def len(self) -> Any:
        """The number of lines: inside a kernel, an int64 that is known only when it runs."""
        backing = self._backing
        if isinstance(backing, _Window):
            return backing.size
        if not isinstance(backing, Memory):
            return backing.size // self._n
        scalars = backing.listing.scalar(ssa.Length(backing.line), INT64)
        return scalars if self._n == 1 else backing.listing.binary("div", scalars, self._n)

    shape = len

    def is_in_bounds(self, i: Term) -> Any:
        """Whether line i exists."""
        inside = (i >= 0) & (i < self.len())  # type: ignore[operator]
        window = self._backing
        return inside & window.parent.is_in_bounds(window.start + i) if isinstance(window, _Window) else inside

    def _memory(self, refused: IO | None = None, action: str = "") -> Memory:
        if self.io == refused:
            raise KernelError(f"cannot {action} a {self.io.name} tensor")
        backing = self._backing
        while isinstance(backing, _Window):
            backing = backing.parent._backing
        if not isinstance(backing, Memory):
            raise KernelError("only the handles that a kernel function is given can be read and written")
        return backing

    def _offsets(self, listing: Listing, i: Term) -> list[ssa.Operand]:
        index, window = listing.index(i), self._backing
        if isinstance(window, _Window):
            return window.parent._offsets(listing, listing.select(self.is_in_bounds(index), window.start + index, -1))
        if self._n > 1:  # this checks the index itself, whose product with the width might wrap into range
            listing.emit(ssa.Load(window.line, index.parts[0], self.dtype))
        first = index if self._n == 1 else index * self._n
        return [(first + j if j else first).parts[0] for j in range(self._n)]

    def read(self, i: Term, n: int | None = None) -> Line:
        """Line i. If there is none, the launch fails. `n` restates the width."""
        listing, line, dtype = self._memory(IO.WriteOnly, "read")
        if n not in (None, self._n):
            raise KernelError(f"the tensor's lines have width {self._n}, not {n}")
        return Line(
            listing, [listing.emit(ssa.Load(line, offset, dtype)) for offset in self._offsets(listing, i)], dtype
        )

    read_unchecked = read

    def read_masked(self, i: Term, value: Term, n: int | None = None) -> Line:
        """Line i, or `value` if there is none."""
        listing = self._memory(IO.WriteOnly, "read").listing
        result = Variable.of(listing.fitted(value, self.dtype, self._n))
        with listing.when(self.is_in_bounds(i)):
            result.assign(self.read(i, n))
        return Line(listing, result.parts, self.dtype)

    def read_checked(self, i: Term, n: int | None = None) -> Line:
        """Line i, or zeros if there is none."""
        return self.read_masked(i, 0, n)

    def write(self, i: Term, line: Term) -> None:
        """Sets line i to a line of the same width and dtype, or to a number. If there is none, the launch fails."""
        listing, buffer, dtype = self._memory(IO.ReadOnly, "write to")
        for offset, part in zip(self._offsets(listing, i), listing.fitted(line, dtype, self._n).parts):
            listing.emit(ssa.Store(buffer, offset, part, dtype))

    def write_checked(self, i: Term, line: Term) -> None:
        """`write`, which does nothing if there is no line i."""
        with self._memory(IO.ReadOnly, "write to").listing.when(self.is_in_bounds(i)):
            self.write(i, line)

    def _slice(self, listing: Listing, pos: Term, size: Term, io: IO) -> ErasedTensor:
        start, count = (listing.index(term).apply("id") for term in (pos, size))
        return ErasedTensor(_Window(self, start, count), self._n, io)

    def as_linear_slice(self, pos: Term, size: Term) -> ErasedTensor:
        """A read-only handle to `size` lines from `pos`. An access outside them is out of bounds."""
        return self._slice(self._memory(IO.WriteOnly, "read").listing, pos, size, IO.ReadOnly)

    def as_linear_slice_mut(self, pos: Term, size: Term) -> ErasedTensor:
        """The same, with the access of this handle."""
        return self._slice(self._memory(IO.ReadOnly, "write to").listing, pos, size, self.io)

    def tensor_map_load(self, *args: object) -> NoReturn:
        """Not supported, as in CubeCL."""
        raise UnsupportedError("an ErasedTensor has no tensor map; use read and write")

    tensor_map_store = tensor_map_load
