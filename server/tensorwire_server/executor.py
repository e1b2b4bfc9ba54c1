"""The one owner of the device. Jobs take turns on its thread, and brief ones run on the event loop."""

import asyncio
import enum
import logging
import queue
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

from tensorwire_schemas.errors import DeviceError, TensorwireError
from tensorwire_schemas.polling import Polling

from .backends.base import Backend

log = logging.getLogger("tensorwire")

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
_TURN_SECONDS = 0.005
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


def finish(job: Job[Result]) -> Result:
    """Runs a job to its end on the calling thread, where there is no executor."""
    while True:
        try:
            next(job)
        except StopIteration as stop:
            result: Result = stop.value
            return result


class Executor:
    """Call it only from the event loop, where it also reports."""

    def __init__(self, backend: Backend, on_device_error: Callable[[DeviceError], None]) -> None:
        self.jobs = 0
        """How many are waiting or running on the thread."""
        self._backend = backend
        self._on_device_error = on_device_error
        self._loop = asyncio.get_running_loop()
        self._turns: queue.SimpleQueue[tuple[Job[Any], Callable[[Any], None]]] = queue.SimpleQueue()
        self._polling = Polling(_POLL_SECONDS)
        self._awake = False
        self._loop_due: float | None = None
        threading.Thread(target=self._work, name="executor", daemon=True).start()

    def submit(self, job: Job[Result], done: Callable[[Result | TensorwireError], None]) -> None:
        waiting = None
        if not self.jobs:
            finished, waiting = self._advance(job)
            while waiting is BRIEF and self._loop_has_time():
                finished, waiting = self._advance(job)
            if finished:
                return done(waiting)
        self.jobs += 1
        self._enqueue(job, done, waiting)

    async def run(self, job: Job[Result]) -> Result:
        future: asyncio.Future[Result | TensorwireError] = self._loop.create_future()
        self.submit(job, lambda result: None if future.cancelled() else future.set_result(result))
        result = await future
        if isinstance(result, TensorwireError):
            raise result.at(result.node)
        return result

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

    def _enqueue(self, job: Job[Any], done: Callable[[Any], None], waiting: object) -> None:
        if isinstance(waiting, Future):
            waiting.add_done_callback(lambda _: self._turns.put((job, done)))
        else:
            self._turns.put((job, done))

    def _advance(self, job: Job[Any]) -> tuple[bool, Any]:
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
            log.exception("A request failed unexpectedly")
            return True, TensorwireError("the server hit a bug; its log has the details")

    def _work(self) -> None:
        self._backend.attach()
        while True:
            self._take_turn(*self._turns.get())

    def _take_turn(self, job: Job[Any], done: Callable[[Any], None]) -> None:
        deadline = time.monotonic() + _TURN_SECONDS
        while True:
            finished, value = self._advance(job)
            if finished:
                if not self._loop.is_closed():
                    self._loop.call_soon_threadsafe(self._report, done, [value])
                return
            if isinstance(value, Future) or (not self._turns.empty() and time.monotonic() > deadline):
                return self._enqueue(job, done, value)

    def _report(self, done: Callable[[Any], None], result: list[Any]) -> None:
        self.jobs -= 1
        done(result.pop())
        self.stay_awake()
