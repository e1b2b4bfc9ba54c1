"""Copies between the host and the device, through pinned memory and on a stream of their own.

The plain path waits for the copy of each piece. With overlap, one piece crosses the bus while the next or the
last crosses the network. A transfer of one piece is one copy and one wait, either way.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import UINT8
from tensorwire_schemas.errors import TensorwireError

from .guard import Guard

STAGING_BYTES = 4 << 20


class Transfers:
    def __init__(self, cupy: Any, guard: Guard, kernels: Any) -> None:
        self.cuda, self.guard, self.kernels = cupy.cuda, guard, kernels
        self.stream = cupy.cuda.Stream(non_blocking=True)

    def staging(self, nbytes: int) -> tuple[int, memoryview]:
        """Pinned host memory for the next piece of a transfer. It returns to CuPy's pool with its last view."""
        size = min(nbytes, STAGING_BYTES)
        pinned = self.cuda.alloc_pinned_memory(size)
        return pinned.ptr, np.frombuffer(pinned, UINT8, size).data

    def wipe(self, pointer: Any, nbytes: int) -> None:
        with self.guard:
            pointer.memset_async(0, nbytes, self.stream)
            self.stream.synchronize()

    def download(self, pointer: Any, nbytes: int, overlap: bool) -> Iterator[memoryview]:
        ahead = None
        for start in range(0, nbytes, STAGING_BYTES):
            with self.guard:
                if ahead is None:
                    piece = self._fetch(pointer, start, nbytes)
                    self.stream.synchronize()
                else:
                    piece, ahead = ahead.wait(), None
                if overlap and start + STAGING_BYTES < nbytes:
                    ahead = _InFlight(self, pointer, self._fetch(pointer, start + STAGING_BYTES, nbytes))
            yield piece

    def _fetch(self, pointer: Any, start: int, nbytes: int) -> memoryview:
        address, piece = self.staging(nbytes - start)
        (pointer + start if start else pointer).copy_to_host_async(address, len(piece), self.stream)
        return piece


class _InFlight:
    """The copy that was last put on the stream. It holds the memory at both ends, and is waited for if dropped."""

    _pending = False

    def __init__(self, transfers: Transfers, pointer: Any, piece: memoryview) -> None:
        self._guard, self._pointer, self._piece = transfers.guard, pointer, piece
        self.event = transfers.cuda.Event(disable_timing=True)
        self.event.record(transfers.stream)
        self._pending = True

    def wait(self) -> memoryview:
        self._pending = False
        self.event.synchronize()
        return self._piece

    def __del__(self) -> None:
        if self._pending:
            with contextlib.suppress(TensorwireError), self._guard:  # a broken device fails the next call too
                self.wait()


class Upload:
    """Receives into pinned memory, and copies each full piece to the device."""

    def __init__(self, transfers: Transfers, pointer: Any, nbytes: int, overlap: bool) -> None:
        self._transfers, self._pointer, self._nbytes, self._overlap = transfers, pointer, nbytes, overlap
        self._copied = self._filled = self._address = 0
        self._piece: memoryview | None = None
        self._behind: _InFlight | None = None

    def window(self) -> memoryview:
        if self._piece is None:
            with self._transfers.guard:
                self._address, self._piece = self._transfers.staging(self._nbytes - self._copied)
        return self._piece[self._filled :]

    def advance(self, count: int) -> None:
        self._filled += count
        if self._piece is None or self._filled < len(self._piece):
            return
        transfers, pointer, stop = self._transfers, self._pointer, self._copied + self._filled
        with transfers.guard:
            if self._behind is not None:
                self._behind.wait()
                self._behind = None
            (pointer + self._copied).copy_from_host_async(self._address, self._filled, transfers.stream)
            if self._overlap and stop < self._nbytes:
                self._behind = _InFlight(transfers, pointer, self._piece)
                # If the sender disappears, the tensor's memory may go to a kernel before this object is dropped.
                transfers.kernels.wait_event(self._behind.event)
            else:
                transfers.stream.synchronize()
        self._copied, self._filled, self._piece = stop, 0, None
