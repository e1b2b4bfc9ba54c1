"""Renders a kernel as the LLVM function `kernel(arguments, first task, stop)`.

A `lanes` loop becomes a loop over whole vectors, then narrower ones for what is left, down to scalars.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from tensorwire_schemas.dtypes import BOOL, INT64, UINT8, UINT64
from tensorwire_schemas.kernel import (
    Apply,
    Assign,
    Buffer,
    Check,
    Const,
    Kernel,
    Load,
    Loop,
    Prefetch,
    Statement,
    Store,
    Transpose,
    Var,
)

from ...compiler.builder import Builder, Term
from .approximations import APPROXIMATIONS
from .instructions import Instructions, ir_type, literal


class _Held(NamedTuple):
    """A variable in a register: the same in every lane, that plus `step` for each lane, or a whole vector."""

    name: str
    kind: Literal["uniform", "ramp", "vector"] = "uniform"
    step: int = 1


_LINE = 64
_READ_AHEAD = 1024
_MAX_STEP = 4
"""Up to this stride, a wider access and a shuffle beat a gather."""


def _ramp_step(op: str, operands: Sequence[_Held]) -> int:
    """The step of the result, or 0 if it is not a ramp."""
    kinds = [operand.kind for operand in operands]
    if kinds == ["ramp", "uniform"] or (kinds == ["uniform", "ramp"] and op != "subtract"):
        ramp, other = operands if kinds[0] == "ramp" else operands[::-1]
        factor = (
            int(other.name) if op == "multiply" and other.name.lstrip("-").isdigit() else int(op in ("add", "subtract"))
        )
        return ramp.step * factor if -1 <= ramp.step * factor <= _MAX_STEP else 0
    return 0


def render(kernel: Kernel, vector_bits: int) -> str:
    return _Renderer(kernel, vector_bits).text


class _Renderer:
    def __init__(self, kernel: Kernel, vector_bits: int) -> None:
        self.ir = ir = Instructions()
        # Two registers of float32 at a time give the processor independent work to overlap.
        # Masked vectors for the rest of a row were measured to be slower than narrower ones.
        self.widths = (4, 1) if kernel.bulky else (32, 16, 4, 1) if vector_bits == 512 else (16, 4, 1)
        self.width = 1
        self.block = "%entry"
        self.held: dict[Var | Buffer, _Held] = {}
        self.assigned: dict[Var, str] = {}
        # A masked-off scalar goes to one of these, which spares a branch.
        self.spare = {kind: ir.emit("alloca i64") for kind in (Load, Store)}
        ir.lines.append(f"  store i64 0, ptr {self.spare[Load]}")
        for buffer in kernel.scratch:
            self.held[buffer] = _Held(ir.emit(f"alloca {ir_type(buffer.dtype)}, i64 {buffer.size}, align 64"))
        for slot, param in enumerate(kernel.params):
            place = ir.emit(f"getelementptr i64, ptr %arguments, i64 {slot}")
            kind = "ptr" if isinstance(param, Buffer) else ir_type(param.dtype)
            self.held[param] = _Held(ir.emit(f"load {kind}, ptr {place}"))
        self.streams = False
        self.statements(kernel.body)
        if self.streams:
            ir.lines.append("  fence seq_cst")  # other threads may not see such stores without it
        self.text = "\n".join([
            *sorted(ir.declarations),
            "define void @kernel(ptr %arguments, i64 %first, i64 %stop) nounwind",
            f'"min-legal-vector-width"="{vector_bits}" {{',
            "entry:", *ir.lines, "  ret void", "}", '!0 = !{!"branch_weights", i32 1000, i32 1}',
        ])  # fmt: skip

    def statements(self, body: list[Statement]) -> None:
        for statement in body:
            match statement:
                case Const(out, value):
                    self.held[out] = _Held(literal(value, out.dtype))
                case Apply():
                    self.apply(statement)
                case Load():
                    self.load(statement)
                case Store():
                    self.store(statement)
                case Prefetch(buffer, index):
                    first, kind, step = self.held[index]
                    for lane in range(0, 1 if kind == "uniform" else self.width * step, _LINE // buffer.dtype.itemsize):
                        self.ir.prefetch(self.element(buffer, self.ir.emit(f"add i64 {first}, {lane}")))
                case Transpose():
                    self.transpose(statement)
                case Check():
                    self.check(statement)
                case Assign(var, value):
                    self.assigned[var] = self.wide(value)
                case Loop():
                    self.loop(statement)

    def wide(self, var: Var) -> str:
        """The variable at the current width."""
        name, kind, step = self.held[var]
        if kind == "vector" or self.width == 1:
            return name
        vector = self.ir.splat(name, ir_type(var.dtype), self.width)
        if kind == "uniform":
            return vector
        lanes = ", ".join(f"i64 {lane * step}" for lane in range(self.width))
        return self.ir.emit(f"add {ir_type(INT64, self.width)} {vector}, <{lanes}>")

    def apply(self, statement: Apply) -> None:
        out, op, args = statement.out, statement.op, statement.args
        if (op, out.dtype) in APPROXIMATIONS:
            return self.approximate(statement)
        held = [self.held[arg] for arg in args]
        ramp, limit = held[::-1] if op == "less_equal" else (held[0], held[-1])
        if op in ("less", "less_equal") and (ramp.kind, ramp.step, limit.kind) == ("ramp", 1, "uniform"):
            name = self.ir.ramp_below(ramp.name, limit.name, args[0].dtype, self.width, negated=op == "less_equal")
            self.held[out] = _Held(name, "vector")
        elif op == "cast" and {args[0].dtype, out.dtype} == {INT64, UINT64}:
            self.held[out] = held[0]
        elif (step := _ramp_step(op, held)) or {each.kind for each in held} == {"uniform"}:
            name = self.ir.apply(op, [each.name for each in held], args[-1].dtype, out.dtype, 1)
            self.held[out] = _Held(name, "ramp", step) if step else _Held(name)
        else:
            name = self.ir.apply(op, [self.wide(arg) for arg in args], args[-1].dtype, out.dtype, self.width)
            self.held[out] = _Held(name, "vector")

    def inline(self, function: Callable[..., Term], args: Sequence[Var]) -> Var:
        builder = Builder()
        result = function(*[Term(builder, arg) for arg in args])
        self.statements(builder.body)
        return result.var

    def approximate(self, statement: Apply) -> None:
        ir, out, args = self.ir, statement.out, statement.args
        function, domain = APPROXIMATIONS[statement.op, out.dtype]
        self.held[out] = near = self.held[self.inline(function, args)]
        if domain is None:
            return
        width, holds = self.width if near.kind == "vector" else 1, self.held[self.inline(domain, args)].name
        with self.unless_all(holds, width) as (before, _):
            operands = [self.wide(arg) if width > 1 else self.held[arg].name for arg in args]
            exact, inside = ir.apply(statement.op, operands, out.dtype, out.dtype, width), self.block
            if width > 1:  # a lane's result must not depend on its neighbours
                exact = ir.apply("where", [holds, near.name, exact], out.dtype, out.dtype, width)
        name = ir.emit(f"phi {ir_type(out.dtype, width)} [ {near.name}, {before} ], [ {exact}, {inside} ]")
        self.held[out] = near._replace(name=name)

    @contextlib.contextmanager
    def unless_all(self, flags: str, width: int) -> Iterator[tuple[str, str]]:
        """Code for the rare case that some flag is false. Gives the block before it, and the flags as bits."""
        ir, before = self.ir, self.block
        bits, rare, after = ir.emit(f"bitcast {ir_type(BOOL, width)} {flags} to i{width}"), ir.name(), ir.name()
        ir.lines.append(f"  br i1 {ir.emit(f'icmp eq i{width} {bits}, -1')}, label {after}, label {rare}, !prof !0")
        self.label(rare)
        yield before, bits
        ir.lines.append(f"  br label {after}")
        self.label(after)

    def access(self, statement: Load | Store, width: int) -> tuple[str, str | None, int]:
        """A pointer or a vector of them; the mask, if the access needs one; and the elements that each lane spans."""
        ir, buffer, index, mask = self.ir, statement.buffer, statement.index, statement.mask
        name, kind, step = self.held[index]
        backwards = kind == "ramp" and step < 0
        if backwards and mask is None:  # the caller reverses the lanes
            return f"ptr {self.element(buffer, ir.emit(f'sub i64 {name}, {width - 1}'))}, align 1", None, -1
        scattered, step = width > 1 and (kind != "ramp" or backwards), abs(step)
        place = f"{ir_type(INT64, width)} {self.wide(index)}" if scattered else f"i64 {name}"
        pointer = ir.emit(f"getelementptr i{buffer.dtype.itemsize * 8}, ptr {self.held[buffer].name}, {place}")
        if width == 1 and mask is not None:
            pointer = ir.emit(f"select i1 {self.held[mask].name}, ptr {pointer}, ptr {self.spare[type(statement)]}")
        if width == 1 or (mask is None and kind == "ramp" and step == 1):
            return f"ptr {pointer}, align 1", None, 1
        if isinstance(statement, Load) and not scattered:
            # Masked loads were measured to run at half speed without this, as if the processor did not read ahead.
            for ahead in range(_READ_AHEAD, _READ_AHEAD + width * step * buffer.dtype.itemsize, _LINE):
                ir.prefetch(ir.emit(f"getelementptr i8, ptr {pointer}, i64 {ahead}"))
        flags = ir.spread("splat (i1 true)" if mask is None else self.wide(mask), BOOL, width, step)
        typed = f"{f'<{width} x ptr>' if scattered else 'ptr'} align 1 {pointer}"
        return typed, f"{ir_type(BOOL, width * step)} {flags}", step

    def load(self, statement: Load) -> None:
        ir, out = self.ir, statement.out
        kinds = {self.held[var].kind for var in (statement.index, statement.mask) if var is not None}
        width, dtype = 1 if kinds == {"uniform"} else self.width, UINT8 if out.dtype == BOOL else out.dtype
        address, flags, step = self.access(statement, width)
        kind = ir_type(dtype, width * abs(step))
        if flags is None:
            name = ir.emit(f"load {kind}, {address}")
        else:
            how = "load" if address.startswith("ptr") else "gather"
            name = ir.emit(f"call {kind} @llvm.masked.{how}({address}, {flags}, {kind} zeroinitializer)")
        if step != 1:
            name = ir.shuffle(name, kind, range(width * abs(step))[::step])
        if out.dtype == BOOL:
            name = ir.emit(f"icmp ne {ir_type(dtype, width)} {name}, zeroinitializer")
        self.held[out] = _Held(name, "vector" if width > 1 else "uniform")

    def store(self, statement: Store) -> None:
        ir, width, value, dtype = self.ir, self.width, self.wide(statement.value), statement.value.dtype
        if dtype == BOOL:
            value, dtype = ir.apply("cast", [value], BOOL, UINT8, width), UINT8
        address, flags, step = self.access(statement, width)
        if step < 0:
            value, step = ir.shuffle(value, ir_type(dtype, width), range(width)[::-1]), 1
        typed = f"{ir_type(dtype, width * step)} {ir.spread(value, dtype, width, step)}, {address}"
        if statement.streams is not None and flags is None and width * dtype.itemsize >= _LINE:
            return self.stream(typed.removesuffix(", align 1"), address.split(",")[0], statement.streams)
        how = "store" if address.startswith("ptr") else "scatter"
        ir.lines.append(f"  store {typed}" if flags is None else f"  call void @llvm.masked.{how}({typed}, {flags})")

    def stream(self, operands: str, pointer: str, wanted: Var) -> None:
        """Whole cache lines go straight to memory, which spares reading them first."""
        ir, self.streams = self.ir, True
        offset = ir.emit(f"and i64 {ir.emit(f'ptrtoint {pointer} to i64')}, {_LINE - 1}")
        able = ir.emit(f"and i1 {ir.emit(f'icmp eq i64 {offset}, 0')}, {self.held[wanted].name}")
        direct, cached, after = ir.name(), ir.name(), ir.name()
        ir.lines.append(f"  br i1 {able}, label {direct}, label {cached}")
        for block, ending in ((direct, f"align {_LINE}, !nontemporal !{{i32 1}}"), (cached, "align 1")):
            self.label(block)
            ir.lines += f"  store {operands}, {ending}", f"  br label {after}"
        self.label(after)

    def element(self, buffer: Buffer, index: str) -> str:
        return self.ir.emit(f"getelementptr i{buffer.dtype.itemsize * 8}, ptr {self.held[buffer].name}, i64 {index}")

    def transpose(self, statement: Transpose) -> None:
        """Interleaving the first half of the rows with the second, once for each bit of the side, transposes them."""
        ir, side, half = self.ir, statement.side, statement.side // 2
        kind = f"<{side} x i{statement.source.dtype.itemsize * 8}>"

        def places(buffer: Buffer, start: Var, pitch: int) -> list[str]:
            return [self.element(buffer, ir.emit(f"add i64 {self.held[start].name}, {i * pitch}")) for i in range(side)]

        rows = [
            ir.emit(f"load {kind}, ptr {place}, align 1")
            for place in places(statement.source, statement.at, statement.source_pitch)
        ]
        weaves = [[first + i // 2 + i % 2 * side for i in range(side)] for first in (0, half)]
        for _ in range(half.bit_length()):
            rows = [ir.shuffle(a, kind, weave, b) for a, b in zip(rows, rows[half:]) for weave in weaves]
        for row, place in zip(rows, places(statement.destination, statement.to, statement.destination_pitch)):
            ir.lines.append(f"  store {kind} {row}, ptr {place}, align 1")

    def check(self, statement: Check) -> None:
        ir, width = self.ir, self.width
        with self.unless_all(self.wide(statement.ok), width) as (_, bits):
            value = self.wide(statement.value)
            if width > 1:
                lane = ir.emit(f"call i{width} @llvm.cttz(i{width} {ir.emit(f'xor i{width} {bits}, -1')}, i1 true)")
                value = ir.emit(f"extractelement {ir_type(INT64, width)} {value}, i{width} {lane}")
            fault = self.held[statement.fault].name
            second = ir.emit(f"getelementptr i64, ptr {fault}, i64 1")
            ir.lines += f"  store i64 1, ptr {fault}", f"  store i64 {value}, ptr {second}"

    def label(self, name: str) -> None:
        self.ir.lines.append(f"{name[1:]}:")
        self.block = name

    def loop(self, loop: Loop) -> None:
        start, stop = self.held[loop.start].name, self.held[loop.stop].name
        if loop.kind == "grid":
            start, stop = (self.ir.emit(f"add i64 {start}, {bound}") for bound in ("%first", "%stop"))
        elif self.held[loop.stop].kind != "uniform":
            stop = self.ir.join_lanes("maximum", self.wide(loop.stop), INT64, self.width)
        carried = loop.accumulators
        if loop.kind != "lanes":
            self.repeat(loop, start, stop, 1, [self.wide(a.start) for a in carried])
            return
        length = int(stop) if start == "0" and stop.isdigit() else None
        exact = length is not None and length.bit_count() == 1 and length <= self.widths[0]
        totals: list[str] = []
        for width in (length or 1,) if exact else self.widths:
            if length is not None and length < width > 1:
                continue
            totals = [self.ir.join_lanes(a.combine, x, a.var.dtype, self.width, width) for a, x in zip(carried, totals)]
            self.width = width
            start = self.repeat(loop, start, stop, width, totals or [self.wide(a.start) for a in carried])
            totals = [self.held[a.var].name for a in carried]
            if length is not None and not (length := length % width):
                break
        for a, total in zip(carried, totals):
            self.held[a.var] = _Held(self.ir.join_lanes(a.combine, total, a.var.dtype, self.width))
        self.width = 1

    def repeat(self, loop: Loop, start: str, stop: str, step: int, starts: Sequence[str]) -> str:
        """Runs the body while a whole step is left, and returns the index at which it stopped."""
        ir = self.ir
        limit = ir.emit(f"sub i64 {stop}, {step - 1}")
        before, head, body, after, index = self.block, ir.name(), ir.name(), ir.name(), ir.name()
        ir.lines.append(f"  br label {head}")
        self.label(head)
        phis = len(ir.lines)
        self.held[loop.index] = _Held(index, "ramp" if step > 1 else "uniform")
        for accumulator in loop.accumulators:
            self.held[accumulator.var] = _Held(ir.name(), "vector" if self.width > 1 else "uniform")
        more = ir.emit(f"icmp slt i64 {index}, {limit}")
        if loop.halt is not None:
            halted = ir.emit(f"load volatile i64, ptr {self.held[loop.halt].name}")
            more = ir.emit(f"and i1 {more}, {ir.emit(f'icmp eq i64 {halted}, 0')}")
        ir.lines.append(f"  br i1 {more}, label {body}, label {after}")
        self.label(body)
        self.statements(loop.body)
        following = ir.emit(f"add nsw i64 {index}, {step}")
        ir.lines.append(f"  br label {head}")
        carried = [(index, "i64", start, following)] + [
            (self.held[a.var].name, ir_type(a.var.dtype, self.width), first, self.assigned[a.var])
            for a, first in zip(loop.accumulators, starts)
        ]
        ir.lines[phis:phis] = [
            f"  {name} = phi {t} [ {a}, {before} ], [ {b}, {self.block} ]" for name, t, a, b in carried
        ]
        self.label(after)
        return index
