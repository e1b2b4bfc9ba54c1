"""Which arrays a gradient depends on, while a function is being differentiated, and how each was made.

Ops run as usual, so the function may branch on values. Any use of a watched array that is not noted here raises,
because the gradient would lose that path in silence.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorwire_schemas.dtypes import INEXACT, PARTS, DType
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
    """With the values that they had. A `Spec` stands for one whose value the gradient does not need."""
    sources: Sequence[int | None] = ()
    """The entry of each operand that is watched."""
    floats: DType | None = None
    """The real dtype of the numbers in its cell. A bundle may have several, and has None."""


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

    def run(self, arguments: Sequence[LazyBuffer], function: Callable[[], Any]) -> Any:
        """Calls the function while it watches the arguments, which are its first entries."""
        try:
            WATCHES.append(self)
            for x in arguments:
                self.note(x, Entry("argument", floats=_part(x.dtype)))
            result = function()
            self._close()
        except BaseException:
            self._close()  # Ctrl-C may have come within the first
            self.entries = []  # a traceback that is kept must not keep their memory
            raise
        return result

    def _close(self) -> None:
        self.entry_of = {}
        if self in WATCHES:
            WATCHES.remove(self)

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

    def _index(self, x: Any) -> int | None:
        """The entry of an operand's cell, if it is watched. Its bytes must be taken as the floats that they are."""
        index = self.entry_of.get(self._cell(x)) if type(x) is _array.LazyBuffer else None
        if index is not None and x.size:
            held = self.entries[index].floats
            if held != _part(x.dtype) and (held is not None or (x._layout is None and x.dtype not in INEXACT)):
                raise _no_rule(f"the bytes of {held or 'a bundle'} taken as {x.dtype}")
        return index

    def source(self, x: Any) -> tuple[Any, int | None]:
        """An operand that later writes do not reach, and its entry if it is watched. Call it paused."""
        if type(x) is not _array.LazyBuffer:
            return x, None
        cell, index, layout = x._cell, self._index(x), x._layout
        bundle = index is not None and self.entries[index].floats is None
        if layout is None or bundle or x.dtype != cell.spec.dtype or 2 * x.nbytes <= cell.spec.nbytes:
            saved = _record.apply("copy", (x,))  # a row must not keep each version of an array that a loop fills
        else:
            saved = _array.LazyBuffer(
                _record.apply("copy", (_array.LazyBuffer(cell, cell.spec),))._cell, x._spec, layout
            )
        if index is None or x.dtype not in INEXACT:
            return saved, None
        if layout is not None:
            index = self._add(
                Entry("view", region(cell.spec, x.dtype, layout), (cell.spec, layout.offset), (index, None))
            )
        return saved, index

    def apply(
        self, op: str, operands: Sequence[Any], params: dict[str, Any] | None, signature: Signature, device: Device
    ) -> LazyBuffer:
        dtype, slots = signature.result.dtype, signature.slots
        smooth = any([slot.dtype in INEXACT for slot in slots]) if slots else dtype in INEXACT
        with self.pause():
            watched = any([self._index(x) is not None for x in operands])
            if watched and op == "pullback" and not smooth:
                raise _no_rule(f"the gradient of floats that are kept in a bundle of {dtype}")
            if not (watched and smooth):
                return _record.apply(op, operands, params, device)
            saved, sources = zip(*map(self.source, operands))
            result = _record.apply(op, operands, params, device)
        if any([source is not None for source in sources]):
            self.note(result, Entry(op, params, saved, sources, None if slots else _part(dtype)))
        return result

    def write(self, target: LazyBuffer, values: Any, origin: str) -> None:
        spec, layout = target._cell.spec, target.layout()
        with self.pause():
            before, watched = self._index(target), self._index(values) is not None
            if before is None and not (watched and target.dtype in INEXACT):
                return _record.write(target, values, origin)
            new, written = self.source(values)
            _record.write(target, values, origin)
        floats = _part(target.dtype) if before is None else self.entries[before].floats
        params = region(spec, target.dtype, layout)
        self.note(target, Entry("update", params, (spec, new, layout.offset), (before, written, None), floats))


def _part(dtype: DType) -> DType:
    return PARTS.get(dtype, dtype)


def _no_rule(what: str) -> UnsupportedError:
    return UnsupportedError(f"there is no gradient rule for {what}; to treat it as a constant, use tw.stop_gradient(x)")
