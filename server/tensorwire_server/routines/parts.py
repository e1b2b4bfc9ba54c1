"""Spreads NumPy's work over the cores, in parts that stay in their caches. CuPy needs neither."""

import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Part = TypeVar("Part")

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PART = 1 << 17
"""Elements that are worth handing to a thread."""

_helpers = ThreadPoolExecutor(THREADS, "routines")


def limit_threads(count: int) -> None:
    """For the whole process, BLAS included. Servers that share a host would otherwise fight for its cores."""
    global THREADS
    THREADS = count
    _blas().limit(limits=count)


def split(xp: Any, length: int, each: float = 1) -> list[slice]:
    """Parts of an axis on which every index costs as much as `each` elements."""
    step = max(int(PART / each) if xp is np else length, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def together(function: Callable[[Part], object], parts: Sequence[Part]) -> None:
    """Calls the function on each part, in any order. No thread is still at work when this returns or raises."""
    waiting = iter(parts)

    def work() -> None:
        for part in waiting:
            function(part)

    others = [_helpers.submit(contextvars.copy_context().run, work) for _ in range(1, min(THREADS, len(parts)))]
    try:
        work()
    finally:
        if others := [other for other in others if not other.cancel()]:
            wait(others)
    for other in others:
        other.result()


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
