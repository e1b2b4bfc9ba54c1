"""Progress bars for long transfers. tqdm is imported when the first one is due."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Any

from tensorwire_schemas.codec import Chunk, MemorySink

from ._settings import Change, Setting

_DELAY_SECONDS = 1.0
_enabled = Setting(True)
_local = threading.local()


def progress_bars(enabled: bool) -> Change:
    """Turns the bars of long transfers on or off, at once. As a context manager, it lasts for the block."""
    return _enabled.change(bool(enabled))


def _watched() -> bool:
    """Whether stderr is a terminal or a notebook's cell."""
    try:
        return bool(type(sys.stderr).__module__.startswith("ipykernel.") or sys.stderr.isatty())
    except (AttributeError, ValueError):  # it is None, or closed
        return False


class Meter:
    """Counts the bytes of one transfer. Within `whole`, it moves that bar and has none of its own."""

    def __init__(self, label: str, total: int) -> None:
        self.done = 0
        self._label, self._total = label, total
        self._due: float | None = monotonic() + _DELAY_SECONDS
        self._bar: Any = None
        self._whole: Meter | None = getattr(_local, "whole", None)

    def advance(self, count: int) -> None:
        self.done += count
        if self._whole is None:
            self._show(self.done)
        else:
            self._whole._show(self._whole.done + self.done)

    def _show(self, done: int) -> None:
        done = min(done, self._total)
        if self._bar is not None:
            self._bar.update(max(done - self._bar.n, 0))
        elif self._due is not None and monotonic() >= self._due and done < self._total:
            self._due = None
            if _enabled.value and _watched():
                with warnings.catch_warnings(action="ignore"):  # about a notebook without widgets, which gets text
                    from tqdm.auto import tqdm

                self._bar = tqdm(
                    desc=self._label, total=self._total, initial=done, unit="B", unit_scale=True, leave=False
                )

    def counted(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield chunk
            self.advance(len(chunk))

    def close(self) -> None:
        bar, self._bar, self._due = self._bar, None, None
        if bar is not None:
            bar.close()


class MeteredSink(MemorySink):
    __slots__ = ("_meter",)

    def __init__(self, memory: memoryview, meter: Meter) -> None:
        super().__init__(memory)
        self._meter = meter

    def advance(self, count: int) -> None:
        super().advance(count)
        self._meter.advance(count)


@contextlib.contextmanager
def whole(label: str, total: int) -> Iterator[Meter]:
    """One bar for all this thread's transfers in the block. Advance it as each of them ends."""
    meter = Meter(label, total)
    outer, _local.whole = meter._whole, meter
    try:
        yield meter
    finally:
        _local.whole = outer
        meter.close()
