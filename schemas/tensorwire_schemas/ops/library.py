"""The `library` primitive: work that NumPy or CuPy does as a step of its own, by one of the server's routines."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..buffer import Spec
from ..bundle import OutputView, pack
from ..trace import Value


class LibraryCall(NamedTuple):
    routine: str
    options: tuple[tuple[str, Hashable], ...]
    slots: tuple[OutputView, ...]
    """Where its results lie in the primitive's value."""
    work: int
    """Its time, as that of so many element operations."""
    scratch: int
    """The most bytes that the library takes for itself. They count against the caller's quota."""


def library(
    routine: str, operands: Sequence[Value], results: Sequence[Spec], *, work: int, scratch: int, **options: Hashable
) -> list[Value]:
    """The routine's results. It is not called if they are all empty."""
    slots = pack(results)
    dtype, shape = results[0]
    if len(results) > 1:
        shape = (-(-slots[-1].end // dtype.itemsize),)
    call = LibraryCall(routine, tuple(options.items()), slots, work, scratch)
    whole = operands[0].trace.emit("library", tuple(operands), dtype, shape, call)
    return [whole.view(slot.in_bundle, slot.dtype) for slot in slots]
