"""The primitives that the kernel language lacks: narrow floats, powers of integers, and unchecked operands."""

from tensorwire_schemas.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INTEGERS,
    NAMES,
    NARROW,
    SIGNED,
    UINT8,
    UINT16,
    UINT32,
    DType,
)

from .builder import Term


def storage(dtype: DType) -> DType:
    """The dtype in which a kernel holds values of `dtype`."""
    if dtype not in NARROW or dtype == FLOAT16:
        return dtype
    return UINT16 if dtype.itemsize == 2 else UINT8


def _widen(x: Term, dtype: DType) -> Term:
    if dtype == FLOAT16:
        return x.cast(FLOAT32)
    bits = x.cast(UINT32)
    if NAMES[dtype] == "bfloat16":
        return (bits << 16).bits(FLOAT32)
    code = bits & 0x7F
    normal = ((code << 20) + (120 << 23)).bits(FLOAT32)
    magnitude = code.call("equal", 0x7F).choose(float("nan"), (code < 8).choose(code.cast(FLOAT32) * 2.0**-9, normal))
    return (magnitude.bits(UINT32) | (bits & 0x80) << 24).bits(FLOAT32)


def _round_bits(bits: Term, dropped: int) -> Term:
    """Drops low bits, rounding to nearest with ties to even."""
    return (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped


def _narrow(x: Term, dtype: DType) -> Term:
    if dtype == FLOAT16:
        return x.cast(FLOAT16)
    bits = x.bits(UINT32)
    if NAMES[dtype] == "bfloat16":
        return x.call("equal", x).choose(_round_bits(bits, 16), bits >> 16 | 0x40).cast(UINT16)
    # float8 has no infinity, so all beyond 464 is NaN. Adding 2**14 rounds to its subnormal step, 2**-9.
    magnitude = x.call("abs")
    normal = _round_bits(magnitude.bits(UINT32), 20) - (120 << 3)
    subnormal = (magnitude + 2.0**14).bits(UINT32) & 0xF
    code = (magnitude <= 464.0).choose((magnitude < 2.0**-6).choose(subnormal, normal), 0x7F)
    return (code | bits >> 24 & 0x80).cast(UINT8)


def _to_odd(x: Term) -> Term:
    """float64 as float32, rounded so that a second rounding gives what a single one would."""
    near = x.cast(FLOAT32)
    back, bits = near.cast(FLOAT64).call("abs"), near.bits(UINT32)
    exact = x.call("abs")
    return (back > exact).choose(bits - 1 | 1, (back < exact).choose(bits | 1, bits)).bits(FLOAT32)


def convert(x: Term, source: DType, dtype: DType) -> Term:
    if source == dtype:
        return x
    if source in NARROW:
        x = _widen(x, source)
    if dtype in NARROW:
        return _narrow(_to_odd(x) if x.dtype == FLOAT64 else x.cast(FLOAT32), dtype)
    return x.call("not_equal", 0) if dtype == BOOL else x.cast(dtype)


def _integer_power(base: Term, exponent: Term) -> Term:
    result = base.like(1)
    for bit in range(base.dtype.itemsize * 8):
        result = (exponent >> bit & 1).call("equal", 0).choose(result, result * base)
        base = base * base
    return result


def compute(op: str, operands: list[Term], source: DType, dtype: DType) -> Term:
    """An elementwise primitive whose last operand has the dtype `source`, and whose result has `dtype`."""
    if op == "cast":
        return convert(operands[0], source, dtype)
    if op == "bitcast":
        return operands[0].bits(dtype)
    if op == "pow" and dtype in INTEGERS:
        return _integer_power(*operands)
    builder = operands[0].builder
    if op == "where" or source not in NARROW:
        return builder.apply(op, *operands)
    result = builder.apply(op, *[_widen(operand, source) for operand in operands])
    return result if dtype == BOOL else _narrow(result, dtype)


def guarded(op: str, a: Term, b: Term, dtype: DType, known: float | None) -> Term:
    """`compute` for any operands: dividing an integer by zero gives 0, and a long shift moves all the bits out.

    `known` is the value of `b`, if it is a constant.
    """
    last = dtype.itemsize * 8 - 1
    if dtype in INTEGERS and op in ("divide", "fmod") and (known is None or known <= 0):
        by_zero = b.call("equal", 0)
        negates = b.call("equal", -1) if dtype in SIGNED else by_zero
        result = a.call(op, (by_zero | negates).choose(1, b))
        return result if op == "fmod" else by_zero.choose(0, negates.choose(0 - a, result))
    if op in ("left_shift", "right_shift") and (known is None or not 0 <= known <= last):
        within = (b >= 0) & (b <= last)
        result = a.call(op, within.choose(b, last))
        return result if op == "right_shift" and dtype in SIGNED else within.choose(result, 0)
    return compute(op, [a, b], dtype, dtype)
