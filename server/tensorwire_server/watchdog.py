"""Acts when a stretch of native work takes too long."""

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.25


class Watchdog:
    """Watches one call at a time. Its thread lasts while calls keep coming, as starting one costs more than many do."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._due: tuple[float, Callable[[], None]] | None = None
        self._watching = False

    def run(self, work: Callable[[], None], seconds: float, halt: Callable[[], None]) -> bool:
        """Whether `work` ended in time. If not, `halt` was called while it ran."""
        with self._lock:
            self._due = time.monotonic() + seconds, halt
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        try:
            work()
        finally:
            with self._lock:
                in_time, self._due = self._due is not None, None
        return in_time

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if self._due is None or time.monotonic() > self._due[0]:
                    due, self._due, self._watching = self._due, None, False
                    return None if due is None else due[1]()
