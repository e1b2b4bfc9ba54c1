"""Which arrays a gradient depends on, while a function is being differentiated, and how each was made.

Ops run as usual, so the function may branch on values. Any use of a watched array that is not noted here raises,
because the gradient would lose that path in silence.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorwire_schemas.dtypes import COMPLEX, INEXACT
from tensorwire_schemas.errors import TracingError, UnsupportedError
from tensorwire_schemas.ops import Signature

from . import _array, _record
from ._tape import region
from ._tracers import tracing_tape

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device
    from ._record import Cell

WATCHES: list[Watch] = []
"""Those of all threads, outermost first. While it is empty, nothing else need be asked."""


class Entry(NamedTuple):
    """How a watched value was made."""

    op: str
    params: dict[str, Any] | None = None
    operands: Sequence[Any] = ()
    """With the values that they had."""
    sources: Sequence[int | None] = ()
    """The entry of each operand that is watched."""
    bundle: bool = False


def present_watch() -> Watch | None:
    """The one that notes this thread's next op."""
    thread = get_ident()
    watch = next((w for w in reversed(WATCHES) if w.thread == thread and not w.paused), None)
    return watch if watch is not None and watch.tape is tracing_tape() else None


def refuse_watched(*cells: Cell) -> None:
    thread = get_ident()
    if any([cell in w.entry_of for w in WATCHES if not (w.paused and w.thread == thread) for cell in cells]):
        raise TracingError(
            "a gradient depends on this array, and cannot follow it to the host, another device, another thread or a "
            "named program. Use tw.stop_gradient(x) to take it as a constant, or return it with has_aux=True."
        )


@contextlib.contextmanager
def unwatched(operands: Iterable[object] = ()) -> Iterator[None]:
    """Pauses this thread's watches, for work on operands that no gradient depends on."""
    for x in operands:
        if WATCHES and type(x) is _array.LazyBuffer:
            refuse_watched(x._cell)
    with contextlib.ExitStack() as stack:
        for watch in [w for w in WATCHES if w.thread == get_ident() and not w.paused]:
            stack.enter_context(watch.pause())
        yield


class Watch:
    """Notes the ops of one call. It does its own work paused, which the watch around it then notes."""

    def __init__(self) -> None:
        self.thread, self.tape, self.paused = get_ident(), tracing_tape(), False
        self.entries: list[Entry] = []
        self.entry_of: dict[Cell, int] = {}
        """For each watched cell's present value."""

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        try:
            WATCHES.append(self)
            yield
        finally:
            WATCHES.remove(self)
            self.entry_of = {}

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        try:
            self.paused = True
            yield
        finally:
            self.paused = False

    def _cell(self, x: LazyBuffer) -> Cell:
        return x._cell if self.tape is None else self.tape.resolved(x._cell)

    def _add(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def note(self, x: LazyBuffer, entry: Entry) -> None:
        """For the new value of x's cell."""
        self.entry_of[self._cell(x)] = self._add(entry)

    def _watches(self, x: Any) -> bool:
        return type(x) is _array.LazyBuffer and self._cell(x) in self.entry_of

    def source(self, x: Any) -> tuple[Any, int | None]:
        """An operand that later writes do not reach, and its entry if it is watched. Call it paused."""
        if type(x) is not _array.LazyBuffer:
            return x, None
        cell, index = x._cell, self.entry_of.get(self._cell(x))
        whole = _record.apply("copy", (_array.LazyBuffer(cell, cell.spec),))
        if x._layout is None:
            return whole, index
        view = _array.LazyBuffer(whole._cell, x._spec, x._layout)
        if index is None or x.dtype not in INEXACT:
            return view, None
        widths = {dtype.itemsize // (2 if dtype in COMPLEX else 1) for dtype in (x.dtype, whole.dtype)}
        if x.dtype != whole.dtype and not self.entries[index].bundle and widths not in ({4}, {8}):
            raise UnsupportedError(f"there is no gradient rule for the bytes of {whole.dtype} read as {x.dtype}")
        params = region(cell.spec, x.dtype, x._layout)
        return view, self._add(Entry("view", params, (whole, x._layout.offset), (index, None)))

    def apply(
        self, op: str, operands: Sequence[Any], params: dict[str, Any] | None, signature: Signature, device: Device
    ) -> LazyBuffer:
        bundle = signature.slots is not None
        with self.pause():
            if not ((bundle or signature.result.dtype in INEXACT) and any(map(self._watches, operands))):
                return _record.apply(op, operands, params, device)
            saved, sources = zip(*map(self.source, operands))
            result = _record.apply(op, operands, params, device)
        if any([source is not None for source in sources]):
            self.note(result, Entry(op, params, saved, sources, bundle))
        return result

    def write(self, target: LazyBuffer, values: Any, origin: str) -> None:
        cell, layout = target._cell, target.layout()
        with self.pause():
            if not (self._watches(target) or (self._watches(values) and target.dtype in INEXACT)):
                return _record.write(target, values, origin)
            (old, before), (new, written) = self.source(_array.LazyBuffer(cell, cell.spec)), self.source(values)
            _record.write(target, values, origin)
        bundle = cell.spec.dtype != target.dtype or (before is not None and self.entries[before].bundle)
        params = region(cell.spec, target.dtype, layout)
        self.note(target, Entry("update", params, (old, new, layout.offset), (before, written, None), bundle))
