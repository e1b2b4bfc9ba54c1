"""Checks results, and times contenders against each other."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Call = Callable[[], object]


class Pace(NamedTuple):
    """How long a race takes. Each contender has one turn in every round."""

    rounds: int = 5
    turn_seconds: float = 0.2
    pause_seconds: float = 0.01
    """Before each turn, so that the threads of the last contender have stopped spinning."""
    wake: bool = True
    """Whether a turn starts with an untimed call, which wakes the threads and refills the caches."""
    long_seconds: float = math.inf
    """A waking call that lasts this long is the turn's one sample, which keeps a survey of many cases short."""


PLAIN = Pace()
THREADED = Pace(pause_seconds=0.25)  # BLAS and OpenMP threads spin for up to 0.2 s after their work


class WrongResult(Exception):
    """A contender's answer differs from the reference."""


def check(who: str, found: ArrayLike, expected: ArrayLike, *, rtol: float = 0, atol: float = 0) -> None:
    """Without a tolerance, the two must be equal."""
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        raise WrongResult(f"{who} gave {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}")
    if not (np.array_equal(found, expected) or ((rtol or atol) and np.allclose(found, expected, rtol, atol))):
        raise WrongResult(f"{who} gave\n{found}\nin place of\n{expected}")


def take_turns(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of what each contender's turns give. The order rotates, so that noise falls on all alike."""
    names = list(turns)
    figures: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            figures[name].append(turns[name]())
        names.append(names.pop(0))
    return {name: statistics.median(found) for name, found in figures.items()}


def _turn(call: Call, pace: Pace) -> float:
    time.sleep(pace.pause_seconds)
    if pace.wake:
        start = time.perf_counter()
        call()
        if (seconds := time.perf_counter() - start) > pace.long_seconds:
            return seconds
    samples, deadline = [], time.perf_counter() + pace.turn_seconds
    while (start := time.perf_counter()) < deadline or not samples:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def race(contenders: Mapping[str, Call], pace: Pace = PLAIN) -> dict[str, float]:
    """The seconds that each call takes, dropping its result included: the median of its turns' medians."""
    return take_turns({name: lambda call=call: _turn(call, pace) for name, call in contenders.items()}, pace.rounds)
