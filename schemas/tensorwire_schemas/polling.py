"""When to poll for a message before sleeping. Waking from a sleep takes longer than a small request does."""

import os
from time import perf_counter

_CROWDED_SECONDS = 20e-6
"""A longer gap between two looks means that someone else had the core or the GIL."""
_MAX_REST = 127

_give_way = getattr(os, "sched_yield", lambda: None)


class Polling:
    """Polls only while that pays. After a poll that ran out or held someone up, more and more waits go without."""

    __slots__ = ("_deadline", "_last", "_paid", "_penalty", "_rest", "_seconds")

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = self._last = 0.0
        self._penalty = self._rest = 0
        self._paid = False

    def start(self) -> bool:
        """A wait begins. Gives whether to poll."""
        if self._rest:
            self._rest -= 1
            return False
        if self._paid:
            self._penalty, self._paid = 0, False
        self._last = now = perf_counter()
        self._deadline = now + self._seconds
        return True

    def again(self, arrived: object = False) -> bool:
        """Takes the result of a look, and gives whether to look again."""
        if not arrived:
            _give_way()
        now = perf_counter()
        if now - self._last > _CROWDED_SECONDS or now > self._deadline:
            self._rest, self._penalty, self._paid = self._penalty, min(2 * self._penalty + 1, _MAX_REST), False
            return False
        self._last, self._paid = now, True
        return not arrived
