"""Has glibc keep the host's freed memory while the server is busy, and give it back once it has gone quiet."""

import ctypes
import gc
import time

_QUIET_SECONDS = 0.02
"""Less processor time than this between two looks is no work."""
_BUSY_SECONDS = 5

_KEEPING = {-3: 32 << 20, -1: 256 << 20, -2: 64 << 20}
"""The thresholds for mapping and trimming, and the top pad. Fresh pages would double the time of a LAPACK call."""

_trim, _tune = (getattr(ctypes.CDLL(None), name, lambda *_: 0) for name in ("malloc_trim", "mallopt"))


class Tidying:
    def __init__(self) -> None:
        self._looked = self._tidied = time.process_time()
        for option, value in _KEEPING.items():
            _tune(option, value)

    def look(self) -> None:
        before, self._looked = self._looked, time.process_time()
        if self._looked - before < _QUIET_SECONDS and self._looked - self._tidied > _BUSY_SECONDS:
            gc.collect()
            _trim(0)
            self._looked = self._tidied = time.process_time()
