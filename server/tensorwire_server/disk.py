"""A tenant's use of the disk: its folder, its quota, and its turns on the threads that all tenants share."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import NamedTuple, TypeVar

from tensorwire_schemas.errors import LimitError, TensorwireError

from .executor import Job

DISK_THREADS = 4
DEFAULT_DISK_LIMIT = 16 << 30
MAX_NAMES = 1 << 16
MAX_SUMMARY_BYTES = 256 << 20
"""In the headers of one tenant's files. They hold its programs, and the server keeps what they say in its memory."""

Result = TypeVar("Result")


class Usage(NamedTuple):
    names: int = 0
    nbytes: int = 0
    header_bytes: int = 0

    def replacing(self, old: "Usage", new: "Usage") -> "Usage":
        return Usage(*[whole - less + more for whole, less, more in zip(self, old, new)])


class Disk:
    def __init__(self, folder: Path | None, threads: Executor) -> None:
        self.folder = folder
        self.limit: int | None = None
        self.used = Usage()
        self._threads = threads
        self._lock = threading.Lock()
        self._last: Future[None] = Future()
        self._last.set_result(None)

    def check_room(self, old: Usage, new: Usage) -> None:
        """What takes no more than it replaces is always let in, even past a quota that has been lowered."""
        limits = MAX_NAMES, self.limit, MAX_SUMMARY_BYTES
        units = "names", "bytes on disk", "bytes in programs and headers"
        for used, wanted, limit, unit in zip(self.used, self.used.replacing(old, new), limits, units):
            if limit is not None and wanted > max(limit, used):
                raise LimitError(f"you would have {wanted:,} {unit}, but your quota is {limit:,}; delete some names")

    def run(self, action: Callable[[], Result]) -> Job[Result]:
        """Actions run one at a time and in order, so a tenant takes one thread at most, and leaves the device free."""
        # Both are passed in lists, so that no thread or future still holds a tensor when the job goes on.
        actions, outcome = [action], list[Result | Exception]()
        done: Future[None] = Future()

        def work() -> None:
            try:
                outcome.append(actions.pop()())
            except Exception as error:
                outcome.append(error.at(None) if isinstance(error, TensorwireError) else error)
            done.set_result(None)

        def start(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the process is ending, and nobody waits for an answer
                self._threads.submit(work)

        with self._lock:
            previous, self._last = self._last, done
        previous.add_done_callback(start)
        yield done
        if isinstance(outcome[0], Exception):
            raise outcome.pop()  # type: ignore[misc]
        return outcome.pop()  # type: ignore[return-value]
