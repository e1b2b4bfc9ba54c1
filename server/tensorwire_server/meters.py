"""Plain counts of a tenant's requests. Adding to them costs little, and they become metrics only when scraped."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field

OK = "ok"
BOUNDS = tuple([float(f"{step}e{power}") for power in range(-4, 3) for step in (1, 3)])
"""In seconds, from 100 µs to 5 minutes."""


class Durations:
    """A histogram. Only one thread may add to it."""

    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.total += seconds


class Operation(Durations):
    """The answered requests of one kind."""

    __slots__ = ("errors",)

    def __init__(self) -> None:
        super().__init__()
        self.errors: defaultdict[str, int] = defaultdict(int)
        """By code."""


@dataclass(slots=True)
class Traffic:
    received: int = 0
    sent: int = 0


@dataclass(slots=True)
class Meters:
    """Every key is one of the server's own words, and never a caller's. Only the event loop touches them."""

    rest: defaultdict[str, Operation] = field(default_factory=lambda: defaultdict(Operation))
    sdk: defaultdict[str, Operation] = field(default_factory=lambda: defaultdict(Operation))
    http: Traffic = field(default_factory=Traffic)
    stream: Traffic = field(default_factory=Traffic)
