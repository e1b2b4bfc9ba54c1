"""Checks results, and times contenders against each other."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

Call = Callable[[], object]

ROUNDS = 5
_WARM_UP_CALLS = 2
_TURN_SECONDS = 0.2
_PAUSE_SECONDS = 0.25  # BLAS and OpenMP threads spin for up to 0.2 s after their work


class WrongResult(Exception):
    """A contender's answer differs from the reference."""


def check(who: str, found: ArrayLike, expected: ArrayLike, *, rtol: float = 0, atol: float = 0) -> None:
    """Without a tolerance, the two must be equal."""
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        raise WrongResult(f"{who} gave {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}")
    if not (np.allclose(found, expected, rtol, atol) if rtol or atol else np.array_equal(found, expected)):
        raise WrongResult(f"{who} gave\n{found}\nin place of\n{expected}")


def _turn(call: Call, seconds: float) -> float:
    time.sleep(_PAUSE_SECONDS)
    call()  # wakes the threads and refills the caches
    samples, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not samples:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def race(contenders: Mapping[str, Call], rounds: int = ROUNDS, turn_seconds: float = _TURN_SECONDS) -> dict[str, float]:
    """The seconds that each call takes, dropping its result included: the median of its turns' medians.

    Each contender has one turn in every round, and the order rotates, so that noise falls on all alike.
    """
    names = list(contenders)
    for name in names * _WARM_UP_CALLS:
        contenders[name]()
    turns: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            turns[name].append(_turn(contenders[name], turn_seconds))
        names.append(names.pop(0))
    return {name: statistics.median(times) for name, times in turns.items()}
