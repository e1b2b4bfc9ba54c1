"""Decides which commands of a recurring sequence go into graphs, and when.

A graph's kernels take new arguments at each replay, but its products have their addresses frozen. So a sequence is
watched for a period of runs. Products whose addresses kept changing are then left to be issued directly, between
graphs of the rest. A frame that disagrees with the captured products takes the plain path until the period ends.
Each capture doubles the period, so a sequence that never settles is seldom captured.
"""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorwire_schemas.errors import TensorwireError

from ...cache import Cache
from ..commands import Command, Frame, Launch, Product, Runner
from .cublas import Gemm
from .graphs import Graph
from .guard import Guard
from .queue import Queue

log = logging.getLogger("tensorwire")

MIN_COMMANDS = 4
"""In one graph. Fewer are issued about as quickly as a graph is launched."""
FIRST_PERIOD, _SETTLED_PERIOD, _LONGEST_PERIOD = 3, 32, 256
_MAX_COMMANDS = 16_384
"""In all graphs together, as each takes memory on the device."""


class Replayer:
    """Captures on a stream of its own, which never runs anything, and launches graphs on the kernels' stream.

    So the default stream, which cannot be captured, stays the one order of kernels, graphs and CuPy's functions.
    """

    def __init__(self, driver: Any, guard: Guard, capturing: Queue, kernels: Any) -> None:
        self._driver, self._guard, self._capturing, self._kernels = driver, guard, capturing, kernels
        self._histories: Cache[_History] = Cache(_MAX_COMMANDS)
        self.captures = self.replays = 0
        self.problem: str | None = None
        """Why a capture last failed."""

    def runner(self, commands: Sequence[Command], plain: Sequence[Runner]) -> Runner:
        """`plain` issues each command directly."""
        key = object()

        def run(frame: Frame) -> None:
            history = self._histories.get(key)
            if history is None:
                self._histories.put(key, history := _History(self, commands, plain), len(commands))
            history.run(frame)

        return run

    def capture(self, commands: Sequence[Command], frame: Frame) -> Runner | None:
        """Nothing has run when a capture fails, so the plain path can take over."""
        try:
            with self._guard:
                graph = Graph(self._driver, self._capturing, commands, frame)
        except TensorwireError as error:
            if self.problem is None:
                log.warning("A graph could not be captured, so its commands are issued one by one: %s", error)
            self.problem = str(error)
            return None
        self.captures += 1
        return functools.partial(self._replay, graph)

    def _replay(self, graph: Graph, frame: Frame) -> None:
        graph.replay(self._kernels, frame)
        self.replays += 1


class _Sources(NamedTuple):
    """The parts of a frame from which some products take their addresses."""

    roots: list[int]
    slots: list[int]

    @classmethod
    def of(cls, commands: Sequence[Command]) -> "_Sources":
        places = [place for command in commands if isinstance(command, Product) for place in command]
        return cls([*{place.root for place in places}], [*{place.moved for place in places}])

    def read(self, frame: Frame) -> list[int]:
        memories, numbers = frame.memories, frame.numbers
        return [memories[root].address for root in self.roots] + [numbers[slot] for slot in self.slots]


class _Recording(NamedTuple):
    captured: list[bool]
    """For each command."""
    sources: _Sources
    frozen: list[int]
    steps: list[Runner]


class _History:
    """One sequence's recent frames, and its graphs."""

    def __init__(self, replayer: Replayer, commands: Sequence[Command], plain: Sequence[Runner]) -> None:
        self._replayer, self._commands, self._plain = replayer, commands, plain
        self._sources = _Sources.of(commands)
        self._last: list[int] = []
        self._changes: Counter[int] = Counter()
        """In this period, for each of the sources."""
        self._period = self._left = FIRST_PERIOD
        self._recording: _Recording | None = None

    def run(self, frame: Frame) -> None:
        if (now := self._sources.read(frame)) != self._last:
            self._changes.update([i for i, (old, new) in enumerate(zip(self._last, now)) if old != new])
            self._last = now
        self._left -= 1
        if self._left <= 0:
            self._review(frame)
        recording = self._fitting(frame)
        try:
            for step in self._plain if recording is None else recording.steps:
                step(frame)
        except BaseException:
            self._recording = None
            raise

    def _fitting(self, frame: Frame) -> _Recording | None:
        recording = self._recording
        return recording if recording is not None and recording.sources.read(frame) == recording.frozen else None

    def _review(self, frame: Frame) -> None:
        recording, captured = self._fitting(frame), self._choose()
        if recording is not None and recording.captured == captured:
            self._period = max(self._period - 1, _SETTLED_PERIOD)
        else:
            self._period = min(2 * self._period, _LONGEST_PERIOD)
            self._recording = self._record(captured, frame)
        self._left = self._period
        self._changes.clear()

    def _choose(self) -> list[bool]:
        """A copy is never captured: the driver may tie its node to an allocation, and not just to an address."""
        roots, slots = self._sources
        restless = [i for i, count in self._changes.items() if count > 1]
        moving = {roots[i] for i in restless if i < len(roots)}
        sliding = {slots[i - len(roots)] for i in restless if i >= len(roots)}

        def steady(command: Command, issue: Runner) -> bool:
            if isinstance(command, Product) and isinstance(issue, Gemm):
                return issue.short and not any([p.root in moving or p.moved in sliding for p in command])
            return isinstance(command, Launch)

        runs = [[*run] for _, run in itertools.groupby(map(steady, self._commands, self._plain))]
        return [flag and len(run) >= MIN_COMMANDS for run in runs for flag in run]

    def _record(self, captured: list[bool], frame: Frame) -> _Recording | None:
        steps: list[Runner] = []
        for in_graph, run in itertools.groupby(range(len(captured)), captured.__getitem__):
            if not in_graph:
                steps += [self._plain[i] for i in run]
            elif graph := self._replayer.capture([self._commands[i] for i in run], frame):
                steps.append(graph)
            else:
                return None
        sources = _Sources.of([*itertools.compress(self._commands, captured)])
        return _Recording(captured, sources, sources.read(frame), steps)
