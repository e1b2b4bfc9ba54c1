"""Spreads NumPy's work over the cores, in parts that stay in their caches. CuPy needs neither."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

Part = TypeVar("Part")

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PART = 1 << 17
"""Elements that are worth handing to a thread."""

_helpers = ThreadPoolExecutor(THREADS, "routines")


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
