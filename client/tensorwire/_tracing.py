"""The tape that takes a thread's ops while it traces a function, and becomes a program.

It changes no real cell: it keeps its own node for the value of each, so other threads see nothing of a trace.
"""

from __future__ import annotations

import contextlib
import gc
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from tensorwire_schemas.arithmetic import Step, calculate, result_kind
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import INTEGERS, NAMES, Array, DType
from tensorwire_schemas.errors import ArgumentError, LimitError, RangeError, TensorwireError, TracingError, quoted
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.limits import MAX_NODES, MAX_PROGRAM_BYTES, MAX_PROGRAM_DEPTH
from tensorwire_schemas.ops import Signature

from . import _device, _record
from ._arguments import host_array
from ._array import LazyBuffer
from ._bindings import Source
from ._reach import Reach
from ._record import Cell
from ._tape import Site, region
from ._tracers import TRACING, Scalar, example, step, tie, tracing_tape
from ._watching import WATCHES, refuse_watched

if TYPE_CHECKING:
    from ._device import Device

Result = TypeVar("Result")

_ARGUMENT = ("argument",)


class TracedCell(Cell):
    """The cell of an array that exists only in a trace. Every use of an array asks for its device, and is checked."""

    __slots__ = ("tape",)

    def __init__(self, tape: TracingTape, spec: Spec, origin: str) -> None:
        self.tape, self.handle, self.spec, self.origin = tape, 0, spec, origin

    @property
    def device(self) -> Device:  # type: ignore[override]
        return self.tape.checked().root.device

    def __del__(self) -> None:
        pass


class TracingTape:
    """`run` the outermost. One that a `with` block opens inside it is a loop's body, and reads the outer values.

    With `replayed`, its numbers are left for the client to calculate at each call, and are the program's arguments.
    """

    def __init__(self, replayed: bool = False) -> None:
        self.parent = parent = tracing_tape()
        self.depth: int = 0 if parent is None else parent.depth + 1
        if self.depth > MAX_PROGRAM_DEPTH:
            raise LimitError(f"loops may be {MAX_PROGRAM_DEPTH} deep")
        self.iterations = 1
        """How often it runs for one call."""
        self.thread: int | None = None
        self.nodes: list[tuple[Any, ...]] = []
        self.size = 0
        """The nodes in the programs inside it."""
        self.sites: dict[str, Site] = {}
        """By a node's path."""
        self.values: dict[Cell, int] = {}
        self.cells: dict[Cell, int] = {}
        """The leaf of each cell that it takes as an argument."""
        self.written: dict[Cell, str] = {}
        """The cells that it writes to, with their new origins."""
        self.scalars: list[tuple[Scalar, int]] = []
        """The numbers that it takes as arguments, with their leaves."""
        self.numbers: list[Any] = []
        self.steps: list[Step] = []
        self.varying: list[tuple[Scalar, str, Sequence[Any]]] = []
        """The steps that come from a loop's index, in it and in the loops inside it."""
        self._replayed = replayed
        self._known: dict[Hashable, Any] = {}

        # These are used on the outermost tape alone.
        self.aliases: dict[Cell, Cell] = {}
        """What stands for each argument's cell."""
        self.pinned: set[Cell] = set()
        """The arguments' cells that the function also reaches by itself."""
        self.constants: dict[Cell, Array] = {}
        self.sources: list[Source] = []
        self._made: list[weakref.ref[Cell]] = []
        self._device: Device | None = None
        self._settled = False

    def __enter__(self) -> Self:
        self.thread = get_ident()
        TRACING[self.thread] = self
        return self

    def __exit__(self, *exception: object) -> None:
        self.thread = None
        if self.parent is None:
            TRACING.pop(get_ident(), None)
        else:
            TRACING[get_ident()] = self.parent
        # Its cells and numbers refer to it, and such a cycle must not keep real arrays alive.
        self.values, self.cells, self.written, self.scalars, self._known = {}, {}, {}, [], {}
        self.aliases, self.pinned, self.constants, self.varying = {}, set(), {}, []

    def run(self, record: Callable[[Self], Result], before: Reach) -> Result:
        """Opens it for `record`, which must keep no traced array. `before` is what the traced function reaches."""
        try:
            with self:
                result = record(self)
        except BaseException:
            self.__exit__()  # Ctrl-C may have come within `__enter__` or `__exit__`
            raise
        for generation in (0, 1, 2):
            if any([cell() is not None for cell in self._made]):
                gc.collect(generation)  # only a cycle may be holding it
        if kept := {cell for made in self._made if (cell := made()) is not None}:
            raise _outlived(kept, before)
        return result

    @property
    def root(self) -> TracingTape:
        return self if self.parent is None else self.parent.root

    def checked(self) -> Self:
        if self.thread != get_ident():
            raise TracingError(
                "this array or number was made while tw.jit or tw.loop traced a function, and has no value outside "
                "it. Return it from the function, or write it into an existing array with `array[...] = value`."
            )
        return self

    @property
    def device(self) -> Device:
        return self._device or _device.default_device()

    def prefer(self, device: Device) -> None:
        """A device is only a guess until a real array is met, as NumPy arguments go where the other arrays are."""
        if not self.root._settled:
            self.root._device = device

    def settle(self, device: Device) -> None:
        root = self.root
        if root._settled and device is not root._device:
            raise ArgumentError(f"a traced function uses arrays on two connections, {root._device} and {device}")
        root._device, root._settled = device, True

    def common_device(self, operands: Sequence[object]) -> Device:
        for operand in operands:
            if type(operand) is LazyBuffer:
                self.value(operand._cell)
        return self.root.device

    def add(self, node: tuple[Any, ...], site: Site | None = None) -> int:
        position = len(self.nodes)
        if position + self.size >= MAX_NODES:
            raise LimitError(f"a traced function may record {MAX_NODES} nodes; repeat its steps with tw.loop")
        self.nodes.append(node)
        if site is not None:
            self.sites[str(position)] = site
        return position

    def _once(self, key: Hashable, node: tuple[Any, ...], site: Site | None = None) -> int:
        if key not in self._known:
            self._known[key] = self.add(node, site)
        position: int = self._known[key]
        return position

    def new(self, spec: Spec, origin: str, node: int) -> LazyBuffer:
        """An array with a node's value."""
        cell = TracedCell(self, spec, origin)
        self.values[cell] = node
        self.root._made.append(weakref.ref(cell))
        return LazyBuffer(cell, spec)

    def argument(self, spec: Spec, origin: str) -> LazyBuffer:
        array = self.new(spec, origin, self.add(_ARGUMENT))
        self.cells[array._cell] = self.values[array._cell]
        return array

    def constant(self, spec: Spec, array: Array, device: Device) -> LazyBuffer:
        """Data that the function uploads. It is sent once, and each call may write to a copy of its own."""
        self.prefer(device)
        stored = self.root.argument(spec, "value")
        self.root._made.pop()  # the function never sees it
        self.root.sources.append(Source(array))
        self.root.constants[stored._cell] = np.array(array, spec.dtype, order="C")
        return self.new(spec, "value", self.add(("copy", (self.value(stored._cell),))))

    def assembled(self, numbers: Any, dtype: DType | None, device: Device | None) -> LazyBuffer:
        """An array of a number, or of a flat list of them, that may change from call to call."""
        listed = type(numbers) in (list, tuple)
        items = numbers if listed else [numbers]
        try:
            dtype = host_array([*map(example, items)] if listed else example(numbers), dtype).dtype
        except TensorwireError:
            tie(items)
            raise
        if dtype in INTEGERS:  # NumPy makes an int of a float, which must then fit
            items = [math.trunc(x) if isinstance(x, float) else x for x in items]
        params = {"shape": (), "dtype": NAMES[dtype]}
        parts = [_record.apply("full", (x,), params, device or self.root.device) for x in items]
        return _record.apply("stack", parts, {"axis": 0}) if listed else parts[0]

    def resolved(self, cell: Cell) -> Cell:
        root = self.root
        if cell in root.aliases:
            root.pinned.add(cell)
            return root.aliases[cell]
        return cell

    def value(self, cell: Cell) -> int:
        """The node that has a cell's present value. One from outside becomes an argument."""
        cell = self.resolved(cell)
        if WATCHES:
            refuse_watched(cell)
        if cell not in self.values:
            if self.parent is None:
                self.settle(cell.device)
            else:
                self.parent.value(cell)
            self.values[cell] = self.cells[cell] = self.add(_ARGUMENT)
        return self.values[cell]

    def assign(self, cell: Cell, node: int, origin: str) -> None:
        self.value(cell)
        cell = self.resolved(cell)
        self.values[cell], self.written[cell] = node, origin
        if type(cell) is TracedCell:
            cell.origin = origin

    def _offset(self, x: LazyBuffer) -> tuple[int, ...]:
        whole = x.nbytes == x._cell.spec.nbytes and not example(x.layout().offset)
        return () if whole else (self.number(x.layout().offset),)

    def position(self, x: Any) -> int:
        """The node that has an array's present elements, or a number."""
        if type(x) is not LazyBuffer:
            return self.number(x)
        value = self.value(x._cell)
        if x._layout is None:
            return value
        inputs, params = (value, *self._offset(x)), region(x._cell.spec, x.dtype, x._layout)
        return self._once((inputs, *params.values()), ("view", inputs, params))

    def _operands(self, op: str, operands: Sequence[Any], signature: Signature) -> list[int]:
        checked = list(operands)
        for slot, low, high, _ in signature.bounds:
            if type(checked[slot]) is Scalar and (low > -(1 << 63) or high < (1 << 63) - 1):
                with contextlib.suppress(RangeError):  # the check below says it better
                    checked[slot] = step("within", checked[slot], max(low, -(1 << 63)), min(high, (1 << 63) - 1))
        _record.check_numbers(op, signature, [*map(example, operands)])
        return [*map(self.position, checked)]

    def apply(
        self, op: str, operands: Sequence[Any], params: dict[str, Any] | None, signature: Signature, device: Device
    ) -> LazyBuffer:
        self.prefer(device)
        inputs = self._operands(op, operands, signature)
        return self.new(
            signature.result, op, self.add((op, inputs, params) if params else (op, inputs), _record.site())
        )

    def write(self, target: LazyBuffer, values: Any, signature: Signature, origin: str) -> None:
        cell, layout = target._cell, target.layout()
        whole = LazyBuffer(cell, cell.spec)
        inputs = self._operands("update", [whole, values, example(layout.offset)], signature)[:2]
        node = "update", (*inputs, *self._offset(target)), region(cell.spec, target.dtype, layout)
        self.assign(cell, self.add(node, _record.site()), origin)

    def results(self, node: tuple[Any, ...], count: int, site: Site | None = None) -> list[int]:
        """Adds a call or a loop, and a node for each of its results."""
        whole = self.add(node, site)
        return [self.add(("result", (whole,), {"index": i})) for i in range(count)]

    def scalar(self, value: float) -> Scalar:
        """A number that comes with each run."""
        scalar = self._scalar(value)
        if not self._replayed:
            self.number(scalar)
        return scalar

    def _scalar(self, value: float) -> Scalar:
        self.numbers.append(value)
        return Scalar(self, len(self.numbers) - 1, value)

    def number(self, x: Any) -> int:
        if type(x) is not Scalar:
            return self._once(repr(x), ("const", (), {"value": x}))
        key = x.tape.checked().depth, x.place
        if key not in self._known:
            self.scalars.append((x, self._once(key, _ARGUMENT)))
        position: int = self._known[key]
        return position

    def step(self, name: str, operands: Sequence[Any]) -> Scalar:
        key = name, *[(x.tape.depth, x.place) if type(x) is Scalar else repr(x) for x in operands]
        if key not in self._known:
            values = [*map(example, operands)]
            kind = result_kind(name, [type(value).__name__ for value in values])
            result = self._known[key] = self._scalar(calculate(name, kind, values))
            if self._replayed:
                places = [(x if type(x) is Scalar else self._scalar(x)).place for x in operands]
                self.steps.append(Step(result.place, name, kind, places))
            else:
                result.inputs = tuple(sorted({key for x in operands if type(x) is Scalar for key in x.inputs}))
                params = {"op": name}
                if result.inputs:
                    params["about"] = f"the input {' or '.join(map(quoted, result.inputs))}"
                node = "number", [*map(self.number, operands)], params
                self._once((self.depth, result.place), node, _record.site())
                tape = self
                while tape.parent is not None:
                    tape.varying.append((result, name, operands))
                    tape = tape.parent
        scalar: Scalar = self._known[key]
        return scalar

    def program(self, arguments: Sequence[int], results: Sequence[int]) -> bytes:
        """Encodes it, with its leaves in the order in which it will be given its arguments."""
        for index, leaf in enumerate(arguments):
            self.nodes[leaf] = "argument", (), {"index": index}
        program = encode_graph(self.nodes, (), results)
        if len(program) > MAX_PROGRAM_BYTES:
            raise LimitError(f"a program may have {MAX_PROGRAM_BYTES} bytes, not {len(program)}")
        return program


def _outlived(cells: set[Cell], before: Reach) -> TracingError:
    """Also takes the arrays out of the objects that hold them, where it finds those."""
    now, where = Reach(before.found[0].thing), ""
    for place in now.arrays:
        if getattr(now.found[place].thing, "_cell", None) in cells:
            before.restore(now, place)
            if isinstance(key := now.found[place].step[1], str):
                where = f" in {quoted(key)}"
    return TracingError(
        f"a traced function kept an array{where} that has no value outside it, as its Python runs once and not at each "
        "call. Create such an array before the first call and update it with `array[...] = value`, or return it, "
        "alone or in a tuple, list, dict or dataclass."
    )


def is_host_array(leaf: object) -> bool:
    """Whether a leaf of a function's arguments is data to upload: a NumPy array or scalar, or something like one."""
    return type(leaf) not in (LazyBuffer, Scalar) and hasattr(type(leaf), "__array__") and not isinstance(leaf, str)


def uploaded(cells: Sequence[Cell], constants: dict[Cell, Array], device: Device) -> list[Cell]:
    """After a trace: its cells, with real ones in place of its constants."""
    return [_record.upload(constants[cell], None, device)._cell if cell in constants else cell for cell in cells]
