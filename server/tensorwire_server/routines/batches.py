"""Spreads a batch of matrices or signals over the cores."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from .parts import split, together


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def in_parts(xp: Any, function: Callable[..., Any], arrays: Sequence[Any], axes: Sequence[int], work: int) -> None:
    """Calls `function` on matching parts of the arrays, cut along one of `axes`. `work` counts as elements do."""
    length, axis = max([(arrays[0].shape[i], i) for i in axes], default=(1, 0))
    if len(parts := split(xp, length, max(work // length, 1))) == 1:
        function(*arrays)
        return
    with _blas().limit(limits=1):  # its own threads would fight ours for the cores
        together(lambda part: function(*[x[(slice(None),) * axis + (part,)] for x in arrays]), parts)
