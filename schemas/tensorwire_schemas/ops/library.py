"""The `library` primitive: work that NumPy or CuPy does as a step of its own, by one of the server's routines."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..buffer import Spec
from ..bundle import OutputView, pack
from ..layout import Layout
from ..trace import Value
from .movement import written

CALL_WORK = 1 << 29
"""Up to a tenth of a second on two cores."""
_MAX_CALLS = 128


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


def batched(
    routine: str,
    operands: Sequence[Value],
    results: Sequence[Spec],
    axes: Sequence[int],
    *,
    work: int,
    scratch: int,
    **options: Hashable,
) -> list[Value]:
    """`library`, for a routine that treats each index of `axes` by itself. All operands and results have those axes.

    It cuts a long batch into several calls, because other requests get the device only between calls.
    """
    length, axis = max([(operands[0].shape[i], i) for i in axes], default=(1, 0))
    count = min(-(-work // CALL_WORK), length, _MAX_CALLS)
    if count <= 1:
        return library(routine, operands, results, work=work, scratch=scratch, **options)
    wholes = [operands[0].trace.new("empty", (), *spec) for spec in results]
    for i in range(count):
        part = slice(length * i // count, length * (i + 1) // count)
        places = [Layout.contiguous(spec.shape).slice(axis, part) for spec in results]
        size = part.stop - part.start
        found = library(
            routine,
            [x.sliced(axis, part) for x in operands],
            [Spec(spec.dtype, place.shape) for spec, place in zip(results, places)],
            work=work * size // length,
            scratch=scratch * size // length,
            **options,
        )
        wholes = [*map(written, wholes, found, places)]
    return wholes
