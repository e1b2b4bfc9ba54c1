"""LLVM IR for the kernel language's arithmetic, on scalars or on vectors of any width."""

import itertools
import struct
from collections.abc import Callable, Sequence

from tensorwire_schemas.dtypes import BOOL, FLOAT32, FLOATS, SIGNED, DType
from tensorwire_schemas.kernel import COMPARISONS, MATH, Apply, Const

from ...compiler.builder import Builder, Term
from .approximations import exact

_FLOAT_TYPES = {2: "half", 4: "float", 8: "double"}

# Each op's form for floats, signed integers and the rest. A leading "@" marks an intrinsic.
_FORMS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "fmod": ("frem", "srem", "urem"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "left_shift": ("", "shl", "shl"),
    "right_shift": ("", "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "maximum": ("", "@smax", "@umax"),
    "minimum": ("", "@smin", "@umin"),
    "abs": ("@fabs", "", ""),
    "fma": ("@fmuladd", "", ""),
    "exact_fma": ("@fma", "", ""),
    "rint": ("@roundeven", "", ""),
} | {name: (f"@{name}", "", "") for name in ("sqrt", "floor", "ceil", "trunc", "copysign")}


def ir_type(dtype: DType, width: int = 1) -> str:
    scalar = "i1" if dtype == BOOL else _FLOAT_TYPES[dtype.itemsize] if dtype in FLOATS else f"i{dtype.itemsize * 8}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


def literal(value: float, dtype: DType) -> str:
    if dtype in FLOATS:
        return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    return str(int(value))


class Instructions:
    """The text of a function's body. Operands are names or literals; each method returns its result's name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._names = itertools.count()

    def name(self) -> str:
        return f"%v{next(self._names)}"

    def emit(self, text: str) -> str:
        name = self.name()
        self.lines.append(f"  {name} = {text}")
        return name

    def splat(self, scalar: str, kind: str, width: int) -> str:
        if not scalar.startswith("%"):
            return f"splat ({kind} {scalar})"
        vector = f"<{width} x {kind}>"
        first = self.emit(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer")

    def shuffle(self, vector: str, kind: str, lanes: Sequence[int], following: str = "zeroinitializer") -> str:
        """The given lanes of a vector, of which those past its end come from the following one."""
        chosen = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.emit(f"shufflevector {kind} {vector}, {kind} {following}, {chosen}")

    def prefetch(self, pointer: str) -> None:
        self.lines.append(f"  call void @llvm.prefetch(ptr {pointer}, i32 0, i32 3, i32 1)")

    def spread(self, vector: str, dtype: DType, width: int, step: int) -> str:
        """The lanes, `step` apart, with zeros between."""
        lanes = [width if lane % step else lane // step for lane in range(width * step)]
        return vector if step == 1 else self.shuffle(vector, ir_type(dtype, width), lanes)

    def ramp_below(self, first: str, limit: str, dtype: DType, width: int, negated: bool) -> str:
        """Whether `first` plus each lane's number, wrapping, is below `limit`. It needs only scalar arithmetic."""
        if dtype in SIGNED:
            first, limit = (self.emit(f"xor i64 {number}, {-(1 << 63)}") for number in (first, limit))

        def capped(count: str) -> str:
            return self.emit(f"call i64 @llvm.umin(i64 {count}, i64 {width})")

        def lanes(count: str) -> str:
            return self.emit(f"sub i64 {self.emit(f'shl i64 1, {capped(count)}')}, 1")

        before = lanes(self.emit(f"call i64 @llvm.usub.sat(i64 {limit}, i64 {first})"))
        wrapped = self.emit(f"shl i64 {lanes(limit)}, {capped(self.emit(f'sub i64 0, {first}'))}")
        bits = self.emit(f"xor i64 {self.emit(f'or i64 {before}, {wrapped}')}, {-negated}")
        return self.emit(f"bitcast i{width} {self.emit(f'trunc i64 {bits} to i{width}')} to {ir_type(BOOL, width)}")

    def apply(self, op: str, args: list[str], source: DType, dtype: DType, width: int) -> str:
        """`source` is the dtype of the last operand."""
        kind, out = ir_type(source, width), ir_type(dtype, width)
        typed = ", ".join(f"{kind} {arg}" for arg in args)
        floating = source in FLOATS
        if op == "where":
            return self.emit(f"select {ir_type(BOOL, width)} {args[0]}, {kind} {args[1]}, {kind} {args[2]}")
        if op == "cast" and floating and dtype not in FLOATS:
            return self._expand(lambda x: exact.saturate(x, dtype), args, source, width)
        if op in ("cast", "truncate", "bitcast"):
            return self.emit(f"{op if op == 'bitcast' else _conversion(source, dtype)} {typed} to {out}")
        # LLVM already divides by a literal with a multiplication.
        if op in ("divide", "fmod") and not floating and width >= 8 and args[1].startswith("%"):
            return self._expand(exact.divide if op == "divide" else exact.remainder, args, source, width)
        if op == "negative":
            return self.emit(f"fneg {typed}" if floating else f"sub {kind} zeroinitializer, {args[0]}")
        if op == "abs" and not floating:
            return self.emit(f"call {kind} @llvm.abs({typed}, i1 false)")
        if op in ("maximum", "minimum") and floating:
            a, b = args
            wins = self.emit(f"fcmp {'ogt' if op == 'maximum' else 'olt'} {kind} {a}, {b}")
            better = self.apply("where", [wins, a, b], source, dtype, width)
            return self.apply("where", [self.emit(f"fcmp uno {kind} {a}, {a}"), a, better], source, dtype, width)
        if op in MATH:
            return self._libm(op, args, dtype, width)
        form = _FORMS[op][0 if floating else 1 if source in SIGNED else 2]
        assert form, f"{op} on {source}"
        assert (dtype == BOOL) if op in COMPARISONS else (dtype == source)
        if form.startswith("@"):
            return self.emit(f"call {kind} @llvm.{form[1:]}({typed})")
        return self.emit(f"{form} {kind} {', '.join(args)}")

    def _expand(self, function: Callable[..., Term], args: list[str], source: DType, width: int) -> str:
        """Emits an op that is written in terms of others."""
        builder = Builder()
        operands = [Term(builder, builder.var(source)) for _ in args]
        result, names = function(*operands), {operand.var: arg for operand, arg in zip(operands, args)}
        for step in builder.body:
            match step:
                case Const(out, value):
                    name = literal(value, out.dtype)
                    names[out] = self.splat(name, ir_type(out.dtype), width) if width > 1 else name
                case Apply(out, op, inputs):
                    names[out] = self.apply(op, [names[var] for var in inputs], inputs[-1].dtype, out.dtype, width)
        return names[result.var]

    def _libm(self, op: str, args: list[str], dtype: DType, width: int) -> str:
        scalar, vector = ir_type(dtype), ir_type(dtype, width)
        function = f"{scalar} @{op}{'f' if dtype == FLOAT32 else ''}"
        self.declarations.add(f"declare {function}({', '.join([scalar] * len(args))}) nounwind memory(none)")
        if width == 1:
            return self.emit(f"call {function}({', '.join(f'{scalar} {arg}' for arg in args)})")
        result = "poison"
        for lane in range(width):
            one = self._libm(op, [self.emit(f"extractelement {vector} {arg}, i32 {lane}") for arg in args], dtype, 1)
            result = self.emit(f"insertelement {vector} {result}, {scalar} {one}, i32 {lane}")
        return result

    def join_lanes(self, op: str, vector: str, dtype: DType, width: int, left: int = 1) -> str:
        """Combines a vector's lanes pairwise, until so many are left."""
        while width > left:
            kind, half = ir_type(dtype, width), width // 2
            if half == 1:
                parts = [self.emit(f"extractelement {kind} {vector}, i32 {lane}") for lane in (0, 1)]
            else:
                parts = [self.shuffle(vector, kind, range(start, start + half)) for start in (0, half)]
            vector, width = self.apply(op, parts, dtype, dtype, half), half
        return vector


def _conversion(source: DType, dtype: DType) -> str:
    if source in FLOATS and dtype in FLOATS:
        return "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
    if source in FLOATS:
        return "fptosi" if dtype in SIGNED else "fptoui"
    if dtype in FLOATS:
        return "sitofp" if source in SIGNED else "uitofp"
    if source == BOOL or dtype.itemsize > source.itemsize:
        return "sext" if source in SIGNED else "zext"
    return "trunc" if dtype.itemsize < source.itemsize else "bitcast"
