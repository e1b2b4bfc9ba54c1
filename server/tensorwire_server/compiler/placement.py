"""Decides where each value in memory lives: over a dead one, in a tensor of its own, or in the arena."""

import bisect
import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorwire_schemas.trace import Value

from .prepare import WRITES
from .reductions import LARGE

_ALIGNMENT = 256
_SWEEP_WORK = 256
"""With up to this work for each element, a step is not much longer than the copy that would let it be stopped."""


class Effects(NamedTuple):
    """What one step does to memory."""

    reads: set[Value]
    writes: dict[Value, list[Value]]
    """Each result, and the values whose memory it could take if the step is the last to need them."""
    fallible: bool
    work: int


@dataclass(eq=False, slots=True)
class Home:
    """Memory that one value after another occupies."""

    value: Value
    """The first."""
    first: int
    last: int
    kept: bool = False
    offset: int = 0
    """In the arena, where a home lies unless it is an input's or is kept."""

    @property
    def in_arena(self) -> bool:
        return self.value.op != "input" and not self.kept


def checks_first(steps: Sequence[Effects]) -> list[int]:
    """An order in which small steps that can fail come first, as no input is overwritten until the last has run."""
    makers: dict[Value, int] = {}
    for i, step in enumerate(steps):
        small = all(value.size <= LARGE and value.op not in WRITES for value in step.writes)
        if small and all(value.op == "input" or value in makers for value in step.reads):
            makers |= dict.fromkeys(step.writes, i)
    first = {i for i in makers.values() if steps[i].fallible}
    for i in reversed(range(len(steps))):
        if i in first:
            first.update(makers[value] for value in steps[i].reads if value in makers)
    return sorted(range(len(steps)), key=lambda i: i not in first)


class Placement:
    def __init__(
        self, steps: Sequence[Effects], outputs: Sequence[Value], donated: Sequence[Value], patience: int
    ) -> None:
        """`donated` has the inputs that nothing else can reach.

        A run cannot be stopped once it has overwritten one, so it does that only within `patience` of its end.
        """
        kept = {output.base for output in outputs}
        last_read = {value: i for i, step in enumerate(steps) for value in step.reads}
        # Until the last step that can fail has run, the inputs are needed to start again.
        self.commit = max((i for i, step in enumerate(steps) if step.fallible), default=-1)
        left = 0
        for i in reversed(range(self.commit + 1, len(steps))):
            sweep = steps[i].work <= _SWEEP_WORK * max([value.size for value in steps[i].writes])
            if left + (0 if sweep else steps[i].work) > patience:
                self.commit = i
                break
            left += steps[i].work
        self.first_overwrite = len(steps)
        self.homes: dict[Value, Home] = {}
        given = set(donated)
        unread: dict[int, list[Value]] = {}  # as the old value is when all of an array is written
        for value in donated:
            if value not in last_read and value not in kept:
                unread.setdefault(value.nbytes, []).append(value)

        def home(value: Value, now: int) -> Home:
            if value not in self.homes:
                self.homes[value] = Home(value, now, now)
            return self.homes[value]

        for now, step in enumerate(steps):
            for value in step.reads:
                home(value, now).last = now
            free = {value for value in step.reads if last_read[value] == now and value not in kept}
            for value, candidates in step.writes.items():
                for old in candidates:
                    origin = self.homes[old].value
                    if old in free and (origin.op != "input" or (origin in given and now > self.commit)):
                        free.remove(old)
                        self.homes[value] = self.homes[old]
                        break
                else:
                    if value in kept and now > self.commit and unread.get(value.nbytes):
                        self.homes[value] = home(unread[value.nbytes].pop(), now)
                if home(value, now).value.op == "input":
                    self.first_overwrite = min(self.first_overwrite, now)
        for value in kept:
            home(value, 0).kept = True
        self.allocated = {self.homes[v.base]: v.base for v in outputs if self.homes[v.base].value.op != "input"}
        """The homes of outputs that need new memory."""
        self.arena = _pack([each for each in dict.fromkeys(self.homes.values()) if each.in_arena])


def _pack(homes: list[Home]) -> int:
    """Gives each home the first offset that is free during its life, and returns the arena's size."""
    gaps = [(0, 1 << 80)]  # (start, end), in order
    alive: list[tuple[int, int, int]] = []  # (last step, start, end), a heap
    size = 0
    for home in sorted(homes, key=lambda home: home.first):
        while alive and alive[0][0] < home.first:
            _, start, end = heapq.heappop(alive)
            at = bisect.bisect(gaps, (start, end))
            if gaps[at][0] == end:
                end = gaps.pop(at)[1]
            if at and gaps[at - 1][1] == start:
                at -= 1
                start = gaps.pop(at)[0]
            gaps.insert(at, (start, end))
        length = -(-home.value.nbytes // _ALIGNMENT) * _ALIGNMENT
        at, (start, end) = next((i, gap) for i, gap in enumerate(gaps) if gap[1] - gap[0] >= length)
        gaps[at : at + 1] = [(start + length, end)] if start + length < end else []
        home.offset, size = start, max(size, start + length)
        heapq.heappush(alive, (home.last, start, start + length))
    return size
