"""Cuts a routine's batch into several calls, because other requests get the device only between calls."""

from collections.abc import Hashable, Sequence

from ..buffer import Spec
from ..layout import Layout
from ..trace import Value
from .library import library
from .movement import written

CALL_WORK = 1 << 29
"""Up to a tenth of a second on two cores."""
_MAX_CALLS = 128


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
    """`library`, for a routine that treats each index of `axes` by itself. All operands and results have those axes."""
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
