"""The size of float32 square matrix below which a remote call takes longer than NumPy in this process. *Resident*
means that the input and the result stay on the device, and *moved* that each call uploads one and downloads the other.
Times are measured on loopback at sides that double from 32, and the latency is added for each round trip that the
client counts; the size is interpolated between two sides. So bandwidth is loopback's, and a slower link favours NumPy
where data is moved. On a CPU device, both ends have the same cores.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import tensorwire as tw

from .measure import THREADED, Pace, check, race
from .report import Row
from .servers import tensorwire_server

_LATENCIES = 0.2e-3, 30e-3
_MODES = "resident", "moved"


class _Work(NamedTuple):
    function: Callable[[ModuleType, Any], Any]
    largest: int = 4096
    pace: Pace = Pace(3, 0.02, 0)


_WORK = {
    "a chain of 9 elementwise ops": _Work(lambda xp, x: 0.5 * x * (1 + xp.tanh(0.8 * (x + 0.045 * x * x * x)))),
    "row sums": _Work(lambda xp, x: x.sum(axis=1)),
    "row variances": _Work(lambda xp, x: x.var(axis=1)),
    "matmul": _Work(lambda xp, x: x @ x, 2048, THREADED._replace(rounds=2, turn_seconds=0.02)),
}


def _gains(work: _Work, side: int, dev: tw.Device) -> dict[tuple[str, float], float]:
    """By mode and latency, the seconds that the remote call saves."""
    array = np.random.default_rng(0).random((side, side), np.float32)
    held, expected, trips = tw.asarray(array, device=dev).realize(), work.function(np, array), {}
    remote = {
        "resident": lambda: work.function(tw, held).realize(),
        "moved": lambda: work.function(tw, tw.asarray(array, device=dev)).numpy(),
    }
    for mode, call in remote.items():
        call()  # the server compiles a small graph when it recurs
        before, found = dev.stats().round_trips, call()
        trips[mode] = dev.stats().round_trips - before
        check("tensorwire", found, expected, rtol=1e-4)
    times = race(remote | {"NumPy": lambda: work.function(np, array)}, work.pace)
    return {
        (mode, delay): times["NumPy"] - times[mode] - trips[mode] * delay for mode in _MODES for delay in _LATENCIES
    }


def _crossing(sides: Sequence[int], gains: Sequence[float]) -> str:
    """Where the gain turns positive for good."""
    last = max((i for i, gain in enumerate(gains) if gain <= 0), default=None)
    if last is None:
        return f"pays from {sides[0]} x {sides[0]} or less"
    if last == len(sides) - 1:
        return f"does not pay up to {sides[-1]} x {sides[-1]}"
    elements = np.interp(0, gains[last : last + 2], np.square(sides[last : last + 2]))
    side = int(float(f"{math.sqrt(elements):.2g}"))
    return f"pays from {side} x {side}"


def run(device: str) -> Iterator[Row]:
    with tensorwire_server(device) as server, server.connect() as dev:
        for name, work in _WORK.items():
            sides = [1 << power for power in range(5, work.largest.bit_length())]
            gains = [_gains(work, side, dev) for side in sides]
            for mode in _MODES:
                found = [
                    f"at {delay * 1e3:g} ms, {_crossing(sides, [gain[mode, delay] for gain in gains])}"
                    for delay in _LATENCIES
                ]
                yield Row(f"{name}, {mode}", "; ".join(found))
