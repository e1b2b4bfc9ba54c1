"""`jit`: a function is traced once for each signature, and each call is then one node on the tape."""

from __future__ import annotations

import copy
import functools
import itertools
import threading
import types
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from tensorwire_schemas.arithmetic import replay
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import Array, as_dtype
from tensorwire_schemas.errors import DTypeError, TensorwireError, TracingError, quoted
from tensorwire_schemas.layout import Layout

from . import _device, _record, _trees
from ._arguments import host_array
from ._array import LazyBuffer
from ._bindings import Bindings, Source, readable
from ._reach import Reach
from ._record import Cell
from ._tape import StoredProgram
from ._tracers import TRACING, Scalar, is_number, tracing_tape
from ._tracing import TracedCell, TracingTape, is_host_array, uploaded
from ._watching import WATCHES, present_watch, refuse_watched

P = ParamSpec("P")
R = TypeVar("R")

MAX_TRACES = 64
"""How many one function keeps, or one method for each instance."""

_clock = itertools.count()


class Arguments:
    """One call's arguments, taken apart into a signature and what a trace of that signature is run on."""

    __slots__ = ("cells", "leaves", "numbers", "signature", "statics", "structure", "uploads")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves: list[Any] = []
        self.structure = _trees.flatten((args, kwargs), self.leaves)
        self.cells: dict[Cell, int] = {}
        self.uploads: list[Any] = []
        self.statics: list[Any] = []
        self.numbers: list[Any] = []
        """The ints and floats, and the offsets of the views."""
        parts: list[Any] = []
        device = None
        for leaf in self.leaves:
            kind = type(leaf)
            if kind is LazyBuffer:
                cell, layout = leaf._cell, leaf._layout
                device = cell.device
                shared = self.cells.setdefault(cell, len(self.cells))
                if layout is None:
                    parts.append((device, shared, cell.spec, leaf._frozen, leaf._is_scalar()))
                else:
                    parts.append((device, shared, cell.spec, leaf._frozen, leaf._spec, layout.strides))
                    self.numbers.append(+layout.offset)
            elif kind is float or (kind is int and is_number(leaf)):
                parts.append(kind)
                self.numbers.append(leaf)
            elif is_host_array(leaf):
                self.uploads.append(array := host_array(leaf))
                parts.append((as_dtype(array.dtype), array.shape, isinstance(leaf, np.generic)))
            else:
                parts.append(_trees.exact(leaf))
                self.statics.append(leaf)
        self.signature = self.structure, device or _device.present_default(), *parts

    def traced(self, tape: TracingTape) -> tuple[list[Cell], list[Any]]:
        """What stands for the cells and the uploads in a trace, and for the leaves."""
        cells = []
        for cell in self.cells:
            tape.settle(cell.device)
            cells.append(tape.argument(cell.spec, cell.origin)._cell)
        tape.aliases.update(zip(self.cells, cells))
        leaves, uploads = [], iter(self.uploads)
        for leaf in self.leaves:
            if type(leaf) is LazyBuffer:
                layout = leaf._layout and leaf._layout._replace(offset=tape.scalar(leaf._layout.offset))  # type: ignore[arg-type]
                leaf = LazyBuffer(tape.aliases[leaf._cell], leaf._spec, layout, leaf._frozen)
            elif type(leaf) is not bool and is_number(leaf):
                leaf = tape.scalar(leaf)
            elif is_host_array(leaf):
                array = next(uploads)
                leaf = tape.argument(Spec(as_dtype(array.dtype), array.shape), _origin(leaf))
                cells.append(leaf._cell)
            leaves.append(leaf)
        return cells, leaves


def _origin(leaf: object) -> str:
    """For the cell of a NumPy argument. A scalar cannot change."""
    return "element" if isinstance(leaf, np.generic) else "value"


def _check_unwritten(uploads: Sequence[Cell], tape: TracingTape) -> None:
    if not tape.written.keys().isdisjoint(uploads):
        raise TracingError("a jitted function cannot write to a NumPy argument; pass tw.asarray(array)")


def _called(function: Callable[..., Any], structure: _trees.Structure, leaves: list[Any]) -> Any:
    """Calls a function on its arguments' leaves, in containers that it must leave as they are."""
    arguments = args, kwargs = _trees.unflatten(structure, iter(leaves))
    result = function(*args, **kwargs)
    after: list[Any] = []
    same = _trees.flatten(arguments, after) == structure
    replaced = [a for a, b in zip(leaves, after) if a is not b]
    if same and any([type(x) is LazyBuffer and x._is_scalar() for x in replaced]):
        raise TracingError(
            "a traced function replaced a scalar in a list, dict or dataclass among its arguments, which its caller "
            "would not see. As in NumPy, a reduction or a single element is a scalar, so `+=` makes a new one. "
            "Return it, or start from a 0-d array such as tw.zeros(()), which `+=` writes to."
        )
    if replaced or not same:
        raise TracingError(
            "a traced function changed a list, dict or dataclass among its arguments, which its caller would not see. "
            "Return the new values, or write into the arrays with `array[...] = value`."
        )
    return result


def run_traced(
    function: Callable[..., Any], structure: _trees.Structure, leaves: list[Any]
) -> tuple[_trees.Structure, list[Any]]:
    """Calls a function on its arguments' leaves, and takes its result apart."""
    result = _called(function, structure, leaves)
    results: list[Any] = []
    returned = _trees.flatten(result, results, whole=getattr(function, "__self__", None))
    for leaf in results:
        if issubclass(type(leaf), Iterator | AsyncIterator | Coroutine):
            if isinstance(leaf, Coroutine):
                leaf.close()  # or Python warns that it was never awaited
            raise TracingError(
                f"a traced function cannot return a {type(leaf).__name__} object, which only one call could use; "
                "return a list, and keep `yield` and `await` outside it"
            )
    return returned, results


_INSTANCE = object()
"""A result that is the method's own instance, which a trace must not keep alive."""


class _Argument(NamedTuple):
    """A result that is one of the arguments' leaves."""

    leaf: int


class _Number(NamedTuple):
    place: int


class _View(NamedTuple):
    """A result on one of the call's cells: its inputs, and then those that it makes."""

    cell: int
    spec: Spec
    layout: Layout | None
    moved: int | None
    """The place of the number that is its offset."""
    frozen: bool


class _Trace:
    """A stored program, with the calls that it serves and the way from its results to the function's."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self.used = next(_clock)
        roots = [function, *arguments.statics]
        before, tape = Reach(roots), TracingTape(replayed=True)
        read = readable(before)
        program, hidden, constants = tape.run(lambda tape: self._record(tape, function, arguments), before)
        self._hidden = uploaded(hidden, constants, self.device)
        self._closure, link = frozenset(self._hidden), self.device._link
        self.bindings = Bindings(roots, self._closure.union(c for _, c in self._pinned), read, tape.sources)
        self._program = StoredProgram(link.new_handle(), link.freed, program, len(tape.nodes) + tape.size, tape.sites)

    def _record(
        self, tape: TracingTape, function: Callable[..., Any], arguments: Arguments
    ) -> tuple[bytes, list[Cell], dict[Cell, Array]]:
        """Gives the program, its hidden arguments, and the data of the constants among those."""
        given, leaves = arguments.traced(tape)
        self._structure, results = run_traced(function, arguments.structure, leaves)
        _check_unwritten(given[len(arguments.cells) :], tape)
        for result in results:
            if type(result) is LazyBuffer:
                tape.value(result._cell)
        cells = {cell: i for i, cell in enumerate(tape.cells)}
        inputs = len(cells)
        identical = {id(leaf): i for i, leaf in enumerate(leaves) if not is_host_array(arguments.leaves[i])}
        instance = function.__self__ if type(function) is types.MethodType else _INSTANCE
        self._results = [_INSTANCE if x is instance else _describe(x, identical, cells, tape) for x in results]
        self._made = [(cell.spec, cell.origin) for cell in [*cells][inputs:]]
        self._written = [(cells[cell], origin) for cell, origin in tape.written.items() if cell in tape.cells]
        outputs = [*[*cells][inputs:], *[cell for cell in tape.written if cell in tape.cells]]
        leaf_nodes = [*tape.cells.values(), *[leaf for _, leaf in tape.scalars]]
        program = tape.program(leaf_nodes, [tape.values[cell] for cell in outputs])
        self._operands = [(scalar.place, scalar.kind) for scalar, _ in tape.scalars]
        self._numbers, self._steps = tape.numbers[len(arguments.numbers) :], tape.steps
        self._pinned = [(arguments.cells[cell], cell) for cell in tape.pinned]
        self._origins = [cell.origin for cell in given[len(arguments.cells) :]]
        self.device = tape.device
        return program, [*tape.cells][len(given) :], tape.constants

    def numbers(self, arguments: Arguments) -> list[Any] | None:
        """The numbers of a call, or None if this trace does not serve it."""
        cells = arguments.cells
        if not self._closure.isdisjoint(cells) or self.device._link.ended:
            return None
        for index, cell in self._pinned:
            if cells.get(cell) != index:
                return None
        numbers = arguments.numbers + self._numbers
        try:
            replay(self._steps, numbers)
        except TensorwireError:
            return None
        return numbers

    def call(self, function: Any, arguments: Arguments, numbers: list[Any]) -> Any:
        self.used, cells = next(_clock), [*arguments.cells]
        if WATCHES:  # another thread's
            refuse_watched(*cells, *self._hidden)
        self.device._link.make_room(self._program)
        for array, origin in zip(arguments.uploads, self._origins):
            cells.append(_record.upload(array, None, self.device)._cell)
            cells[-1].origin = origin
        cells += self._hidden
        operands = [(numbers[place], kind) for place, kind in self._operands]
        cells += _record.call(self.device, self._program, cells, operands, self._made, self._written)
        leaves = []
        for result in self._results:
            if type(result) is _View:
                cell, spec, layout, moved, frozen = result
                if layout is not None and moved is not None:
                    layout = Layout(layout.shape, layout.strides, numbers[moved])
                result = LazyBuffer(cells[cell], spec, layout, frozen)
            elif type(result) is _Argument:
                result = arguments.leaves[result.leaf]
            elif type(result) is _Number:
                result = numbers[result.place]
            elif type(result) is np.ndarray:
                result = result.copy()
            elif result is _INSTANCE:
                result = function.__self__
            leaves.append(result)
        return _trees.unflatten(self._structure, iter(leaves))


def _describe(result: Any, identical: dict[int, int], cells: dict[Cell, int], tape: TracingTape) -> Any:
    """How to make one leaf of the result at each call. A new cell is added to `cells`."""
    if type(result) is Scalar:
        result.tape.checked()
        return _Number(result.place)
    if type(result) is np.ndarray:
        tape.sources.append(Source(result))
        return result.copy()
    if type(result) is not LazyBuffer:
        return result
    if id(result) in identical:
        return _Argument(identical[id(result)])
    layout, moved = result._layout, None
    if layout is not None and type(offset := layout.offset) is Scalar:  # type: ignore[comparison-overlap]
        layout, moved = layout._replace(offset=0), _describe(offset, identical, cells, tape).place
    elif type(result._cell) is not TracedCell:
        return result
    return _View(cells.setdefault(tape.resolved(result._cell), len(cells)), result._spec, layout, moved, result._frozen)


class _Traces:
    """The traces of one function. Its lists are replaced and never changed, so a call takes no lock."""

    def __init__(self) -> None:
        self.count = 0
        self.by_signature: dict[Hashable, Sequence[_Trace]] = {}
        self._lock = threading.Lock()

    def add(self, signature: Hashable, trace: _Trace, outdated: Sequence[_Trace]) -> None:
        with self._lock:
            self.count += 1
            known = [(key, each) for key, traces in self.by_signature.items() for each in traces]
            known = [(key, each) for key, each in known if not each.device._link.ended and each not in outdated]
            known.sort(key=lambda pair: -pair[1].used)
            kept: dict[Hashable, Sequence[_Trace]] = {}
            for key, each in [(signature, trace), *known[: MAX_TRACES - 1]]:
                kept[key] = [*kept.get(key, ()), each]
            self.by_signature = kept


class Jitted(Generic[P, R]):
    """What `jit` gives. Threads may share it."""

    def __init__(self, function: Callable[P, R], traces: _Traces | None = None) -> None:
        self.__wrapped__ = function
        self._traces = traces or _Traces()
        self._instances: dict[int, _Traces] = {}

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"

    @property
    def traces(self) -> int:
        """How often the function has been traced. If this keeps growing, each call has a new signature."""
        return self._traces.count

    def clear(self) -> None:
        """Forgets the traces, and lets go of their programs and of the arrays that they closed over."""
        for traces in (self._traces, *self._instances.values()):
            traces.by_signature = {}

    def __reduce__(self) -> str:
        """It is pickled by name, as the function that it decorates would be."""
        return str(getattr(self.__wrapped__, "__qualname__", self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted[P, R]:
        return jit(copy.deepcopy(self.__wrapped__, memo))

    def __get__(self, instance: object, owner: type | None = None) -> Jitted[..., R]:
        """Each instance has traces of its own, which end with it."""
        if instance is None:
            return self
        traces = self._instances.get(id(instance))
        if traces is None:
            try:
                weakref.finalize(instance, self._instances.pop, id(instance), None)
            except TypeError:  # it has no weak references, as a namedtuple has not, and so is an ordinary argument
                return types.MethodType(self, instance)  # type: ignore[return-value]
            traces = self._instances.setdefault(id(instance), _Traces())
        return Jitted(types.MethodType(self.__wrapped__, instance), traces)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if (TRACING and tracing_tape()) or (WATCHES and present_watch()):
            return self._inline(tracing_tape(), args, kwargs)
        arguments = Arguments(args, kwargs)
        try:
            traces = self._traces.by_signature.get(arguments.signature, ())
        except TypeError as error:
            if isinstance(error, TensorwireError):
                raise
            raise DTypeError(
                f"an argument of a jitted function must be an array, a number, a container of them or hashable: {error}"
            ) from None
        roots, outdated = [self.__wrapped__, *arguments.statics], []
        for trace in traces:
            if not trace.bindings.hold(roots):
                outdated.append(trace)
            elif (numbers := trace.numbers(arguments)) is not None:
                break
        else:
            trace = _Trace(self.__wrapped__, arguments)
            trace.device._link.check_open()
            signature = Arguments(args, kwargs).signature  # tracing may have made the default device
            self._traces.add(signature, trace, outdated)
            numbers = trace.numbers(arguments)
            assert numbers is not None
        result: R = trace.call(self.__wrapped__, arguments, numbers)
        return result

    def _inline(self, tape: TracingTape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        """Inside another trace or a gradient, its ops are simply part of that."""
        leaves: list[Any] = []
        structure = _trees.flatten((args, kwargs), leaves)
        uploads = []
        for i, leaf in enumerate(leaves):
            if is_host_array(leaf):
                leaves[i] = _record.upload(
                    host_array(leaf), None, tape.root.device if tape else _record.common_device(leaves)
                )
                leaves[i]._cell.origin = _origin(leaf)
                uploads.append(leaves[i]._cell)
        if uploads:  # it then gets copies of the containers
            result: R = _called(self.__wrapped__, structure, leaves)
            if tape is not None:
                _check_unwritten(uploads, tape)
            return result
        return self.__wrapped__(*args, **kwargs)


def jit(function: Callable[P, R], /) -> Jitted[P, R]:
    """A function with the same results, whose ops are traced once for each signature and stored on the server.

    Arrays, ints and floats among the arguments may change from call to call, and so may the arrays that it closes
    over. Other arguments must be hashable. All other Python state is read only while it is traced.
    """
    if not callable(function):
        raise DTypeError(f"jit takes a function, not {quoted(function)}")
    jitted = Jitted(function)
    functools.update_wrapper(jitted, function, updated=())
    return jitted
