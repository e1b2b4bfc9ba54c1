"""The one owner of the device. Jobs take turns on its thread, and brief ones run on the event loop."""

import asyncio
import enum
import math
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from prometheus_client import Histogram

from tensorwire_schemas.errors import AuthenticationError, CancelledError, DeviceError, TensorwireError, TimeLimitError
from tensorwire_schemas.polling import Polling

from . import logs
from .backends.base import Backend
from .failures import OverdueError
from .meters import Durations
from .turns import Share, Turns

Result = TypeVar("Result")


class Pause(enum.Enum):
    BRIEF = enum.auto()


BRIEF = Pause.BRIEF

Job: TypeAlias = Generator[Future[Any] | Pause | None, None, Result]
"""Work that yields before each long stretch. It may yield a future, and is resumed when that is done.

Before a stretch that is known to be short it yields `BRIEF`, and may then stay on the event loop.
"""

BRIEF_SECONDS = 0.01
"""How long jobs may hold the event loop. Beside a longer job, two handovers between threads cost little."""
_TURN_SECONDS = 0.001
"""How long a job may go on while others wait, if its stretches are shorter."""
_BUCKETS = [0.001 * 2 ** (i / 2) for i in range(25)]
_GRACE_SECONDS = 1
_POLL_SECONDS = 500e-6


def briefly(job: Generator[Any, None, Result]) -> Job[Result]:
    """A job that waits for no future, and whose stretches are all known to be short."""
    try:
        while True:
            next(job)
            yield BRIEF
    except StopIteration as stop:
        result: Result = stop.value
        return result


def until(job: Job[Result], stopped: Callable[[], TensorwireError | None]) -> Job[Result]:
    """A job that has no effects, and so may end at any pause with the error that `stopped` gives."""
    try:
        while True:
            yield next(job)
            if (reason := stopped()) is not None:
                raise reason.at(None)
    except StopIteration as stop:
        result: Result = stop.value
        return result


def finish(job: Job[Result]) -> Result:
    """Runs a job to its end on the calling thread, where there is no executor."""
    while True:
        try:
            next(job)
        except StopIteration as stop:
            result: Result = stop.value
            return result


def never() -> bool:
    return False


@dataclass(slots=True)
class _Task:
    job: Job[Any]
    done: Callable[[Any], None]
    share: "Share[_Task]"
    abandoned: Callable[[], bool]
    request_id: Callable[[], str]
    seconds: float = 0
    """Its time on the executor's thread."""
    queued: float = 0
    """When it last began to wait for a turn."""


class Executor:
    """Call it only from the event loop, where it also reports. Jobs may call `stopped`."""

    def __init__(
        self, backend: Backend, on_device_error: Callable[[DeviceError], None], time_limit: float = math.inf
    ) -> None:
        self.jobs = 0
        """How many are waiting or running on the thread."""
        self.slices = Histogram(
            "tensorwire_slice_seconds", "Stretches for which a request held the device", buckets=_BUCKETS, registry=None
        )
        self.waits = Durations()
        self.turns: Turns[_Task] = Turns()
        self._backend = backend
        self._on_device_error = on_device_error
        self._time_limit = time_limit
        self._loop = asyncio.get_running_loop()
        self._polling = Polling(_POLL_SECONDS)
        self._awake = False
        self._loop_due: float | None = None
        self._current: _Task | None = None
        threading.Thread(target=self._work, name="executor", daemon=True).start()

    def submit(
        self,
        job: Job[Result],
        done: Callable[[Result | TensorwireError], None],
        share: Share[_Task],
        abandoned: Callable[[], bool],
        request_id: Callable[[], str],
    ) -> None:
        """`abandoned`, which any thread may call, says whether the job should stop as soon as it safely can."""
        waiting = None
        if not self.jobs:
            finished, waiting = self._advance(job, request_id)
            while waiting is BRIEF and self._loop_has_time():
                finished, waiting = self._advance(job, request_id)
            if finished:
                return done(waiting)
        self.jobs += 1
        self._enqueue(_Task(job, done, share, abandoned, request_id), waiting)

    def stopped(self) -> TensorwireError | None:
        """Why the running job should end early, if it should."""
        if (task := self._current) is None:
            return None
        if task.seconds > self._time_limit:
            return (OverdueError if task.seconds > self._time_limit + _GRACE_SECONDS else TimeLimitError)(
                f"the request has had the device for its limit of {self._time_limit:g} s; "
                "read or realize a result now and then, or raise the server's --request-seconds"
            )
        return CancelledError("the request was cancelled") if task.abandoned() else None

    def stay_awake(self) -> None:
        """Keeps the event loop from sleeping for a moment, as a client's next bytes may be on their way."""
        if not self.jobs and self._polling.start() and not self._awake:
            self._awake = True
            self._loop.call_soon(self._poll)

    def _poll(self) -> None:
        self._awake = not self.jobs and self._polling.again()
        if self._awake:
            self._loop.call_soon(self._poll)

    def _loop_has_time(self) -> bool:
        """All the jobs in one turn of the event loop share one allowance, so many brief ones cannot hold it up."""
        if self._loop_due is None:
            self._loop_due = time.monotonic() + BRIEF_SECONDS
            self._loop.call_soon(setattr, self, "_loop_due", None)
        return time.monotonic() < self._loop_due

    def _enqueue(self, task: _Task, waiting: object) -> None:
        if isinstance(waiting, Future):
            waiting.add_done_callback(lambda _: self._enqueue(task, None))
        else:
            task.queued = time.monotonic()
            self.turns.put(task.share, task)

    def _advance(self, job: Job[Any], request_id: Callable[[], str]) -> tuple[bool, Any]:
        """Runs a job to its next pause. Gives whether it has ended, and its result, error or pause."""
        try:
            return False, next(job)
        except StopIteration as stop:
            return True, stop.value
        except TensorwireError as error:
            if isinstance(error, DeviceError):
                self._loop.call_soon_threadsafe(self._on_device_error, error.at(None))
            return True, error.at(error.node)
        except Exception:
            return True, logs.bug(request_id())

    def _work(self) -> None:
        self._backend.attach()
        while True:
            self._take_turn(self.turns.get())

    def _take_turn(self, task: _Task) -> None:
        self._current, contended = task, 0.0
        self.waits.add(time.monotonic() - task.queued)
        while True:
            start = time.monotonic()
            finished, value = self._advance(task.job, task.request_id)
            task.seconds += (spent := time.monotonic() - start)
            self.slices.observe(spent)
            contended += spent if self.turns else 0  # time that nobody else wanted is not held against it
            if finished or isinstance(value, Future) or contended > _TURN_SECONDS:
                break
        self._current = None
        self.turns.charge(task.share, contended)
        if not finished:
            self._enqueue(task, value)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._report, task.done, [value])

    def _report(self, done: Callable[[Any], None], result: list[Any]) -> None:
        self.jobs -= 1
        done(result.pop())
        self.stay_awake()


_entered: ContextVar[int] = ContextVar("entered")


class Lane:
    """A tenant's way to the executor."""

    def __init__(self, executor: Executor) -> None:
        self.submit, self.stay_awake = executor.submit, executor.stay_awake
        self._share = Share(executor.turns.root)
        self._rest = self.client()
        self._epoch = 0
        self.pending = 0
        """The jobs that `run` is waiting for."""

    def client(self) -> Share[_Task]:
        """A part of the tenant's share, equal to that of its other clients. All its REST callers are one."""
        return Share(self._share)

    def enter(self) -> None:
        """Notes that the present asyncio task has shown a valid token."""
        _entered.set(self._epoch)

    def abandon(self) -> None:
        """Stops the jobs that `run` has started, and refuses more from the tasks that have entered."""
        self._epoch += 1

    async def run(self, job: Job[Result], abandoned: Callable[[], bool] = never) -> Result:
        future: asyncio.Future[Result | TensorwireError] = asyncio.get_running_loop().create_future()
        if (epoch := _entered.get(self._epoch)) != self._epoch:
            raise AuthenticationError("the token has been revoked")
        request_id = logs.REQUEST_ID.get()
        self.submit(
            job,
            lambda result: None if future.cancelled() else future.set_result(result),
            self._rest,
            lambda: future.cancelled() or epoch != self._epoch or abandoned(),
            lambda: request_id,
        )
        self.pending += 1
        try:
            result = await future
        finally:
            self.pending -= 1
        if isinstance(result, TensorwireError):
            raise result.at(result.node)
        return result
