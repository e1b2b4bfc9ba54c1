"""Spreads a batch over the cores. NumPy lets go of Python's lock while it works."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

_CORES = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
_helpers = ThreadPoolExecutor(_CORES, "routines")


def in_parallel(function: Callable[..., None], arrays: Sequence[Any], axes: Sequence[int], parts: int) -> None:
    """Calls `function` on up to that many matching parts of the arrays, cut along one of `axes`."""
    length, axis = max([(arrays[0].shape[i], i) for i in axes], default=(1, 0))
    count = min(parts, length, _CORES)
    if count <= 1:
        return function(*arrays)

    def run(i: int) -> None:
        index = (slice(None),) * axis + (slice(length * i // count, length * (i + 1) // count),)
        with np.errstate(all="ignore"):
            function(*[array[index] for array in arrays])

    others = [_helpers.submit(run, i) for i in range(1, count)]
    try:
        run(0)
    finally:
        wait(others)  # they write to memory that a failure would free
    for other in others:
        other.result()
