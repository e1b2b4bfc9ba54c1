"""Gives the host's memory back once a busy server has gone quiet."""

import ctypes
import gc
import time

_QUIET_SECONDS = 0.02
"""Less processor time than this between two looks is no work."""
_BUSY_SECONDS = 5

_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)  # glibc keeps freed pages until it is asked


class Tidying:
    def __init__(self) -> None:
        self._looked = self._tidied = time.process_time()

    def look(self) -> None:
        before, self._looked = self._looked, time.process_time()
        if self._looked - before < _QUIET_SECONDS and self._looked - self._tidied > _BUSY_SECONDS:
            gc.collect()
            _trim(0)
            self._looked = self._tidied = time.process_time()
