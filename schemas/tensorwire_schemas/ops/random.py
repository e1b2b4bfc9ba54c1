"""Random numbers, as pure functions of a key and a position in its stream.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
Each element has a position of its own, so a draw is elementwise, and fuses with what uses it. A `state` is
the uint64 pair (key, position). Whoever draws n elements adds n to the position.
"""

import math
from typing import Any, Literal

from ..dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    UINT32,
    UINT64,
    DType,
    DTypeName,
    float_info,
    integer_range,
)
from ..errors import DTypeError
from ..layout import Layout, Shape, checked_size
from ..trace import Value
from .creation import Count, iota
from .elementwise import astype, bitwise_xor, bounded, cos, equal, log, primitive, sqrt, where
from .movement import Dims, along, broadcast_to, reshape
from .pieces import tap
from .reductions import any
from .sorting import argsort, sort
from .table import op

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_LOW = (1 << 32) - 1
_PACKED_BITS = 25
FEW = 1 << 24

Rule = Literal["scale", "range", "probability", "weights", "enough", "logits"]
RULES: dict[Rule, str] = {
    "scale": "the scale must not be negative",
    "range": "the range from low to high must not be empty, and must fit the dtype",
    "probability": "a probability must be from 0 to 1",
    "weights": "the probabilities must not be negative, and must sum to 1",
    "enough": "there are fewer items with a probability above 0 than are to be chosen",
    "logits": "the logits of a draw must not include NaN, or all be -inf",
}


def _shifted(x: Value, bits: int) -> Value:
    """To the left, or for a negative count to the right."""
    return primitive("left_shift" if bits > 0 else "right_shift", x, astype(x.trace.lift(abs(bits)), dtype=x.dtype))


def _halves(x: Value) -> tuple[Value, Value]:
    return astype(x, dtype=UINT32), astype(_shifted(x, -32), dtype=UINT32)


def _row(x: Value, index: int) -> Value:
    return tap(x, (0,), (index,))


def _words(state: Value, shape: Dims, strides: Shape | None = None) -> tuple[Value, Value]:
    """Two uint32 for each element, from positions that lie those strides apart, or follow one another."""
    if (state.dtype, state.shape) != (UINT64, (2,)):
        raise DTypeError(f"a state is two uint64, not {state.dtype} of shape {state.shape}")
    # Broadcasting them first keeps the key's schedule in the draw's own kernel.
    key, places = (broadcast_to(_row(state, i), shape=shape) for i in (0, 1))
    for axis, (dim, stride) in enumerate(zip(shape, strides or Layout.contiguous(shape).strides)):
        if dim > 1 and places.size:
            places = places + astype(along(iota(state.trace, size=dim), axis, len(shape)), dtype=UINT64) * stride
    a, b = _halves(places)
    low, high = _halves(key)
    keys = low, high, bitwise_xor(bitwise_xor(low, high), state.trace.lift(_PARITY))
    a, b = a + low, b + high
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = bitwise_xor(_shifted(b, bits) | _shifted(b, bits - 32), a)
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a, b


def _bits(state: Value, shape: Dims, strides: Shape | None = None) -> Value:
    low, high = (astype(word, dtype=UINT64) for word in _words(state, shape, strides))
    return low | _shifted(high, 32)


def _twice(state: Value, shape: Dims) -> tuple[Value, Value]:
    """`_bits`, and as many again from the far half of the stream."""
    both = _bits(state, (2, checked_size(shape, 1)), (1 << 63, 1))
    return reshape(_row(both, 0), shape=shape), reshape(_row(both, 1), shape=shape)


def _fraction(bits: Value, digits: int, centered: bool = False) -> Value:
    """The leading bits as a binary fraction, exactly. It is in [0, 1), or if `centered` in (0, 1)."""
    integer, real = (INT64, FLOAT64) if bits.dtype == UINT64 else (INT32, FLOAT32)
    whole = astype(astype(_shifted(bits, digits - 8 * bits.dtype.itemsize), dtype=integer), dtype=real)
    return (whole + 0.5 if centered else whole) * 2.0**-digits


def _digits(dtype: DType) -> int:
    if dtype not in FLOATS:
        raise DTypeError(f"draws real floats, not {dtype}")
    return int(float_info(dtype).nmant) + 1


@op
def random_check(x: Value, broken: Value, *, rule: Rule) -> Value:
    """x, unless any of `broken` is true: then it is an error, that a distribution's parameters break that rule."""
    flag = bounded(astype(any(broken), dtype=INT64), 0, 0, RULES[rule])
    return where(equal(flag, 0), x, False)


@op
def random_bits(state: Value, *, shape: Dims) -> Value:
    """Uniform uint64: the Threefry-2x32-20 blocks of the uint64 state (key, position), low word first."""
    return _bits(state, shape)


@op
def random_uniform(state: Value, *, shape: Dims, dtype: DTypeName = FLOAT64) -> Value:
    """Uniform in [0, 1), from the uint64 state (key, position)."""
    bits = _bits(state, shape) if dtype == FLOAT64 else _words(state, shape)[1]
    return astype(_fraction(bits, _digits(dtype)), dtype=dtype)


@op
def random_exponential(state: Value, *, shape: Dims) -> Value:
    """Exponential float64 with mean 1, never 0 or infinite, from the uint64 state (key, position)."""
    return -log(_fraction(_bits(state, shape), 52, centered=True))


@op
def random_normal(state: Value, *, shape: Dims, dtype: DTypeName = FLOAT64) -> Value:
    """Standard normal, by Box and Muller's method, from the uint64 state (key, position)."""
    if _digits(dtype) > 24:
        first, second = _twice(state, shape)
        size, turn = -log(_fraction(first, 52, centered=True)), _fraction(second, 52, centered=True)
    else:
        low, high = _words(state, shape)
        size, turn = -log((astype(high, dtype=FLOAT32) + 0.5) * 2.0**-32), _fraction(low, 23, centered=True)
    return astype(sqrt(2 * size) * cos(math.pi * turn), dtype=dtype)


def _high_product(a: Value, b: Value) -> Value:
    """The upper half of the 128-bit product."""
    a_low, a_high, b_low, b_high = a & _LOW, _shifted(a, -32), b & _LOW, _shifted(b, -32)
    middle = a_high * b_low + _shifted(a_low * b_low, -32)
    return a_high * b_high + _shifted(middle, -32) + _shifted(a_low * b_high + (middle & _LOW), -32)


def misfit(low: Any, high: Any, dtype: DType, endpoint: bool) -> Any:
    """Where the limits break the rule "range". They are values, or anything else that compares as they do."""
    if dtype not in INTEGERS | {BOOL}:
        raise DTypeError(f"draws integers, not {dtype}")
    least, most = (0, 1) if dtype == BOOL else integer_range(dtype)
    return (low > high if endpoint else low >= high) | (low < least) | (high > min(most + (not endpoint), 2**64 - 1))


@op
def random_integers(
    state: Value, low: Value, high: Value, *,
    shape: Dims, dtype: DTypeName = INT64, endpoint: bool = False, few: bool = False,
) -> Value:  # fmt: skip
    """Uniform from low up to high, from the uint64 state (key, position).

    It scales a fraction of 128 bits, or of 64 for up to 2**24 values, so each probability is right to one part in 2**40
    with no need to draw again. `few` promises such a range, which halves the work and changes no result.
    """
    if not {low.dtype, high.dtype} <= INTEGERS | {BOOL}:
        raise DTypeError(f"the limits must be integers, not {low.dtype} and {high.dtype}")
    for limit in low, high:
        broadcast_to(limit, shape=shape)
    low, high = astype(low, dtype=low.dtype), astype(high, dtype=high.dtype)
    broken = misfit(low, high, dtype, endpoint)
    low, high = astype(low, dtype=UINT64), astype(high, dtype=UINT64)
    span = high - low + int(endpoint)  # 2**64 wraps to 0
    many = span - 1 >= FEW
    span = random_check(span, broken | many if few else broken, rule="range")
    if few:
        return astype(low + _high_product(_bits(state, shape), span & _LOW), dtype=dtype)
    first, second = _twice(state, shape)
    rest = first * span
    offset = _high_product(first, span) + astype(many & (rest + _high_product(second, span) < rest), dtype=UINT64)
    return astype(low + where(equal(span, 0), first, offset), dtype=dtype)


@op
def random_permutation(state: Value, *, size: Count) -> Value:
    """0, 1, ... size - 1 as int64, in a random order, from the uint64 state (key, position)."""
    keys = astype(_bits(state, (size,)), dtype=INT64)
    if size > 1 << _PACKED_BITS:
        return argsort(keys)
    # A plain sort is faster, so each key carries its place. A mask, from spare bits, lets ties fall either way.
    places = (1 << size.bit_length()) - 1
    mask = _row(keys, 0) & places if size else keys
    packed = (keys & ~places) | bitwise_xor(iota(state.trace, size=size), mask)
    return bitwise_xor(sort(packed) & places, mask)
