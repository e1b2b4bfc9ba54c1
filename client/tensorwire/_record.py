"""Recording: every array function ends here, as a node on its device's tape.

A `Cell` holds a value, which never changes, and an array is a view of a cell. A write records the value
that results from it, and puts that in the cell.
"""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.codec import SMALL_BYTES
from tensorwire_schemas.dtypes import (
    BOOL,
    COMPLEX,
    COMPLEX64,
    COMPLEX128,
    FLOATS,
    Array,
    DType,
    as_dtype,
    promote,
)
from tensorwire_schemas.errors import ArgumentError
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.ops import infer
from tensorwire_schemas.trace import scalar_kind

from . import _array, _device
from ._tape import Site, Tape

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device

# A longer tape is sent unasked, so that neither end's memory or planning time grows without bound.
_MAX_NODES = 4096
_MAX_UPLOADED = 4 << 20
_UPLOAD = encode_graph([("tensor",)], keep=[0], check=[0])

UNKNOWN = Spec(BOOL, (0,))


class Cell:
    """The only owner of a handle."""

    __slots__ = ("device", "handle", "spec")

    def __init__(self, device: "Device", handle: int, spec: Spec) -> None:
        self.device = device
        self.handle = handle
        self.spec = spec

    def __del__(self) -> None:
        self.device._link.freed.append(self.handle)


def common_device(operands: Sequence[object], device: "Device | None" = None) -> "Device":
    for operand in operands:
        if type(operand) is _array.LazyBuffer:
            if device is None:
                device = operand._cell.device
            elif operand._cell.device is not device:
                raise ArgumentError(
                    f"the arrays are on two connections, {device} and {operand._cell.device}; "
                    "move one with tw.asarray(x, device=...)"
                )
    return device or _device.default_device()


def _prepare(operands: Sequence[Any], device: "Device") -> tuple[list[Any], list[Spec | str]]:
    """The operands as arrays and Python numbers, with the type that the op's rule sees for each."""
    prepared, types = list(operands), []
    for i, operand in enumerate(operands):
        kind = type(operand)
        if kind is _array.LazyBuffer:
            types.append(operand._spec)
        elif kind is float:
            types.append("float")
        elif kind is bool or (kind is int and -(1 << 63) <= operand < 1 << 64):
            types.append(scalar_kind(operand))
        else:
            prepared[i] = _unusual(operand, operands, device)
            types.append(scalar_kind(prepared[i]) if kind is int else prepared[i]._spec)
    return prepared, types


def _unusual(operand: Any, operands: Sequence[Any], device: "Device") -> Any:
    inexact = [o.dtype for o in operands if getattr(o, "dtype", None) in FLOATS | COMPLEX]
    if type(operand) is int:
        return float(operand) if inexact else operand
    if type(operand) is complex:
        return upload(np.asarray(operand), promote(COMPLEX64, *inexact) if inexact else COMPLEX128, device)
    return upload(np.asarray(operand), None, device)


def _check_numbers(op: str, params: tuple[tuple[str, Any], ...], operands: list[Any], types: list[Spec | str]) -> Spec:
    result, bounds = infer(op, params, *types)
    for bound in bounds:
        if not bound.low <= operands[bound.slot] <= bound.high:
            raise bound.error(operands[bound.slot]).at(None, op)
    return result


def position(tape: Tape, x: "LazyBuffer") -> int:
    """The node that has the array's present elements."""
    cell = x._cell
    if x._layout is None:
        return tape.value(cell.handle)
    return tape.view(cell.handle, math.prod(cell.spec.shape), x._layout)


def _site() -> Site:
    frame = sys._getframe(3)
    while frame.f_globals.get("__package__") == __package__ and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def apply(
    op: str, operands: Sequence[Any], params: dict[str, Any] | None = None, device: "Device | None" = None
) -> "LazyBuffer":
    """Records an op. Errors of shape and dtype are raised here. Params are hashable, and as they travel."""
    device = common_device(operands, device)
    operands, types = _prepare(operands, device)
    spec = _check_numbers(op, tuple(params.items()) if params else (), operands, types)
    link = device._link
    with link.recording:
        tape = link.tape
        try:
            inputs = [
                tape.number(x, kind) if type(kind) is str else position(tape, x) for x, kind in zip(operands, types)
            ]
            node = tape.add((op, inputs, params) if params else (op, inputs))
        except BaseException:
            tape.repair()
            raise
        cell = Cell(device, link.new_handle(), spec)
        tape.made[cell.handle], tape.sites[node] = node, _site()
    if node >= _MAX_NODES:
        link.flush()
    return _array.LazyBuffer(cell, spec)


def write(target: "LazyBuffer", values: Any) -> None:
    """Writes to all of `target`, and so to every view that shares those elements."""
    cell, layout = target._cell, target.layout()
    operands, (kind,) = _prepare([values], common_device([values], cell.device))
    params = ("shape", layout.shape), ("strides", layout.strides)
    _check_numbers("update", params, [None, *operands, layout.offset], [cell.spec, kind, "int"])
    link = cell.device._link
    with link.recording:
        tape = link.tape
        try:
            source = tape.number(values, kind) if isinstance(kind, str) else position(tape, operands[0])
            node = tape.update(cell.handle, math.prod(cell.spec.shape), layout, source)
        except BaseException:
            tape.repair()
            raise
        handle = link.new_handle()
        tape.made[handle], tape.sites[node] = node, _site()
        old, cell.handle = cell.handle, handle
        link.freed.append(old)
    if node >= _MAX_NODES:
        link.flush()


def upload(array: Array, dtype: DType | None, device: "Device") -> "LazyBuffer":
    """Takes the array's present contents: a small one is copied onto the tape, and a large one is sent now."""
    link = device._link
    spec = Spec(as_dtype(array.dtype) if dtype is None else dtype, array.shape)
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
    if node >= _MAX_NODES or tape.uploaded >= _MAX_UPLOADED:
        link.flush()
    return _array.LazyBuffer(cell, spec)


def view(x: "LazyBuffer", layout: Layout) -> "LazyBuffer":
    """Another array on the same cell."""
    cell = x._cell
    if layout.shape == cell.spec.shape and layout.is_contiguous():
        return _array.LazyBuffer(cell, cell.spec)
    return _array.LazyBuffer(cell, Spec(cell.spec.dtype, layout.shape), layout)
