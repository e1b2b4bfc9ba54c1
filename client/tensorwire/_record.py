"""Recording: every array function ends here, as a node on its device's tape.

A `Cell` holds a value, which never changes, and an array is a view of a cell. A write records the value
that results from it, and puts that in the cell.
"""

import math
import sys
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.bundle import OutputView
from tensorwire_schemas.codec import SMALL_BYTES
from tensorwire_schemas.dtypes import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    INEXACT,
    Array,
    DType,
    as_dtype,
    promote,
)
from tensorwire_schemas.errors import ArgumentError, UnknownOpError
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.ops import OPS, Signature, infer
from tensorwire_schemas.trace import scalar_kind

from . import _array, _device, _nested
from ._arguments import host_array
from ._tape import FULL_NODES, Site, StoredProgram, Tape, region
from ._tracers import TRACING, Scalar, holds_scalars, tracing_tape
from ._watching import WATCHES, present_watch, refuse_watched

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device

_LARGE = 1 << 22
_MAX_UPLOADED = 4 << 20
_UPLOAD = encode_graph([("tensor",)], keep=[0], check=[0])

UNKNOWN = Spec(BOOL, (0,))


class Cell:
    """The only owner of a handle."""

    __slots__ = ("__weakref__", "device", "handle", "origin", "spec")

    def __init__(self, device: "Device", handle: int, spec: Spec, origin: str = "value") -> None:
        self.device = device
        self.handle = handle
        self.spec = spec
        self.origin = origin
        """The op that gave its present value."""

    def __del__(self) -> None:
        try:
            self.device._link.freed.append(self.handle)
        except AttributeError:  # Ctrl-C came while it was being made
            return


def common_device(operands: Sequence[object], device: "Device | None" = None) -> "Device":
    for operand in operands:
        if type(operand) is _array.LazyBuffer:
            if device is None:
                device = operand._cell.device
            elif operand._cell.device is not device:
                if traced := tracing_tape():
                    return traced.common_device(operands)
                raise ArgumentError(
                    f"the arrays are on two connections, {device} and {operand._cell.device}; "
                    "move one with x.to_device(y.device). Each call of tw.connect() makes a new connection"
                )
    return device or _default_device()


def _default_device() -> "Device":
    return traced.root.device if TRACING and (traced := tracing_tape()) else _device.default_device()


def _prepare(operands: Sequence[Any], device: "Device | None") -> tuple["Device", Sequence[Any], list[Spec | str]]:
    """The operands' device, the operands as arrays and Python numbers, and the type that an op's rule sees for each."""
    prepared, types = operands, []
    for operand in operands:
        kind = type(operand)
        if kind is _array.LazyBuffer:
            if operand._cell.device is not device:
                device = operand._cell.device if device is None else common_device(operands, device)
            types.append(operand._spec)
        elif kind is float:
            types.append("float")
        elif kind is int and -(1 << 63) <= operand < 1 << 63:
            types.append("int")
        elif kind is bool:
            types.append("bool")
        elif kind is Scalar:
            types.append(operand.kind)
        else:
            device = common_device(operands, device)
            operand = _unusual(operand, operands, device)
            prepared = [*prepared[: len(types)], operand, *prepared[len(types) + 1 :]]
            types.append(scalar_kind(operand) if kind is int else operand._spec)
    return device or _default_device(), prepared, types


def _unusual(operand: Any, operands: Sequence[Any], device: "Device") -> Any:
    inexact = [o.dtype for o in operands if getattr(o, "dtype", None) in INEXACT]
    if type(operand) is int:
        return float(operand) if inexact and not 0 < operand < 1 << 64 else operand
    if type(operand) is complex:
        return upload(np.asarray(operand), promote(COMPLEX64, *inexact) if inexact else COMPLEX128, device)
    return from_host(operand, None, device)


def from_host(obj: Any, dtype: DType | None, device: "Device") -> "LazyBuffer":
    """An array of anything that NumPy takes."""
    if _nested.first_array(obj) is not None:
        return _nested.stacked(obj, dtype, device)
    if TRACING and holds_scalars(obj) and (traced := tracing_tape()):
        return traced.assembled(obj, dtype, device)
    return upload(host_array(obj, dtype), dtype, device)


def check_numbers(op: str, signature: Signature, operands: Sequence[Any]) -> None:
    for bound in signature.bounds:
        if not bound.low <= operands[bound.slot] <= bound.high:
            raise bound.error(operands[bound.slot]).at(None, op)


def as_array(x: Any) -> "LazyBuffer":
    """For a function that gives a view: anything but an array is uploaded."""
    return x if type(x) is _array.LazyBuffer else from_host(x, None, _default_device())


def position(tape: Tape, x: "LazyBuffer") -> int:
    """The node that has the array's present elements."""
    cell = x._cell
    if WATCHES:
        refuse_watched(cell)
    if x._layout is None:
        return tape.value(cell.handle)
    return tape.view(cell.handle, cell.spec, x._spec.dtype, x._layout)


def site() -> Site:
    frame = sys._getframe(3)
    while frame.f_globals.get("__package__") == __package__ and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def apply(
    op: str, operands: Sequence[Any], params: dict[str, Any] | None = None, device: "Device | None" = None
) -> "LazyBuffer":
    """Records an op. Errors of shape and dtype are raised here. Params are hashable, and as they travel."""
    device, operands, types = _prepare(operands, device)
    try:
        signature = infer(op, tuple(params.items()) if params else (), *types)
    except UnknownOpError:  # the server's operator may have installed it
        signature = device._infer(op, tuple(params.items()) if params else (), *types)
    if WATCHES and (watch := present_watch()):
        return watch.apply(op, operands, params, signature, device)
    if TRACING and (traced := tracing_tape()):
        return traced.apply(op, operands, params, signature, device)
    if signature.bounds:
        check_numbers(op, signature, operands)
    spec = signature.result
    link = device._link
    with link.recording:
        tape = link.tape
        try:
            inputs: list[int] = []
            for x in operands:
                kind = types[len(inputs)]
                inputs.append(tape.number(x, kind) if type(kind) is str else position(tape, x))
            node = tape.add((op, inputs, params) if params else (op, inputs))
        except BaseException:
            tape.repair()
            raise
        cell = Cell(device, link.new_handle(), spec, op)
        tape.made[cell.handle], tape.sites[node] = node, site()
        if signature.size > _LARGE:
            tape.large.append(weakref.ref(cell))
    if node >= FULL_NODES and tape.full():
        link.relieve()
    return _array.LazyBuffer(cell, spec)


def apply_bundled(
    op: str, operands: Sequence[Any], params: dict[str, Any], device: "Device | None" = None
) -> tuple["LazyBuffer", tuple[OutputView, ...] | None]:
    """`apply`, and the slots if the result is a bundle."""
    device, operands, types = _prepare(operands, device)
    signature = (infer if op in OPS else device._infer)(op, tuple(params.items()), *types)
    return apply(op, operands, params, device), signature.slots


def apply_several(op: str, operands: Sequence[Any], params: dict[str, Any]) -> tuple["LazyBuffer", ...]:
    """`apply` for an op that gives a bundle. Each result is an array of its own."""
    bundle, slots = apply_bundled(op, operands, params)
    results = tuple([slot(bundle, place).copy() for place in slots or ()])
    for result in results:
        result._cell.origin = op
    return results


def slot(bundle: "LazyBuffer", place: OutputView) -> "LazyBuffer":
    """A view of one slot of a bundle that fills its cell."""
    return view(bundle, place.in_bundle, place.dtype)


def write(target: "LazyBuffer", values: Any, origin: str = "update") -> None:
    """Writes to all of `target`, and so to every view that shares those elements."""
    if target._frozen:
        raise ArgumentError(
            "a broadcast view, a loop's last state that stands for a view, or a view of either is read-only; "
            "write to a copy"
        )
    cell, dtype, layout = target._cell, target.dtype, target.layout()
    _, (values,), (kind,) = _prepare([values], cell.device)
    signature = infer("update", tuple(region(cell.spec, dtype, layout).items()), cell.spec, kind, "int")
    if WATCHES:
        if watch := present_watch():
            return watch.write(target, values, origin)
        refuse_watched(cell)
    if TRACING and (traced := tracing_tape()):
        return traced.write(target, values, signature, origin)
    check_numbers("update", signature, [None, values, layout.offset])
    link = cell.device._link
    with link.recording:
        tape = link.tape
        try:
            source = tape.number(values, kind) if isinstance(kind, str) else position(tape, values)
            node = tape.update(cell.handle, cell.spec, dtype, layout, source)
        except BaseException:
            tape.repair()
            raise
        handle = link.new_handle()
        tape.made[handle], tape.sites[node] = node, site()
        old, cell.handle, cell.origin = cell.handle, handle, origin
        link.freed.append(old)
    if node >= FULL_NODES and tape.full():
        link.relieve()


def call(
    device: "Device",
    program: StoredProgram,
    cells: Sequence[Cell],
    numbers: Sequence[tuple[float, str]],
    made: Sequence[tuple[Spec, str]],
    written: Sequence[tuple[int, str]],
) -> list[Cell]:
    """Records a call on distinct cells, and on numbers of those kinds. Gives the cells that it makes.

    The program's results are the values of those, and then of the given cells that it writes. Each has an origin.
    """
    link = device._link
    with link.recording:
        tape = link.tape
        try:
            inputs = tape.values([cell.handle for cell in cells])
            node = tape.call(program, inputs + [tape.number(*number) for number in numbers])
        except BaseException:
            tape.repair()
            raise
        tape.sites[node] = site()
        handles = [link.new_handle() for _ in range(len(made) + len(written))]
        results = [Cell(device, handle, *each) for handle, each in zip(handles, made)]
        for index, handle in enumerate(handles):
            tape.made[handle] = tape.add(("result", (node,), {"index": index}))
        for handle, (index, origin) in zip(handles[len(made) :], written):
            cell = cells[index]
            old, cell.handle, cell.origin = cell.handle, handle, origin
            link.freed.append(old)
        tape.large += [weakref.ref(cell) for cell in results if math.prod(cell.spec.shape) > _LARGE]
    if node >= FULL_NODES and tape.full():
        link.relieve()
    return results


def upload(array: Array, dtype: DType | None, device: "Device") -> "LazyBuffer":
    """Takes the array's present contents: a small one is copied onto the tape, and a large one is sent now."""
    link = device._link
    spec = Spec(as_dtype(array.dtype) if dtype is None else dtype, array.shape)
    if TRACING and (traced := tracing_tape()):
        return traced.constant(spec, array, device)
    if spec.nbytes > SMALL_BYTES and any([dim > 1 and not step for dim, step in zip(array.shape, array.strides)]):
        once = upload(array[tuple([slice(None if step else 1) for step in array.strides])], dtype, device)
        return view(once, once.layout().broadcast(spec.shape)).copy()  # a broadcast's repeats need not travel
    cell = Cell(device, link.new_handle(), spec)
    if spec.nbytes > SMALL_BYTES:
        link.release_inputs()
        link.ask({"type": "run", "graph": _UPLOAD, "new": (cell.handle,)}, [(spec, array)])
        return _array.LazyBuffer(cell, spec)
    array = np.array(array, spec.dtype, order="C")
    with link.recording:
        tape = link.tape
        try:
            tape.made[cell.handle] = node = tape.tensor(spec, array)
        except BaseException:
            tape.repair()
            raise
    if tape.uploaded >= _MAX_UPLOADED:
        link.flush()
    elif node >= FULL_NODES and tape.full():
        link.relieve()
    return _array.LazyBuffer(cell, spec)


def view(x: "LazyBuffer", layout: Layout, dtype: DType | None = None) -> "LazyBuffer":
    """Another array on the same cell. With a dtype, it reads the cell's bytes as that."""
    cell, spec = x._cell, Spec(x._spec.dtype if dtype is None else dtype, layout.shape)
    if spec == cell.spec and layout.is_contiguous():
        return _array.LazyBuffer(cell, cell.spec, None, x._frozen)
    return _array.LazyBuffer(cell, spec, layout, x._frozen)
