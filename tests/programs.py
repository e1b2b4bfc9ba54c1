"""Random programs, run step by step on NumPy and on a device.

Only results that must be exact feed later steps, so every array can be compared for equality. Those of
inexact ops are compared within a bound, and go no further.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

import tensorwire as tw

BOOL = np.dtype(bool)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [tw.float8_e4m3fn, tw.bfloat16, tw.float16, tw.float32, tw.float64]
COMPLEX = [tw.complex64, tw.complex128]
REAL = [BOOL, *INTEGERS, *FLOATS]
DTYPES = REAL + COMPLEX

EPSILON = dict(zip(FLOATS + COMPLEX, [2.0**-3, 2.0**-7, 2.0**-10, 2.0**-23, 2.0**-52, 2.0**-23, 2.0**-52]))
SMALLEST = dict(zip(FLOATS + COMPLEX, [2.0**-9, 2.0**-133, 2.0**-24, 2.0**-149, 5e-324, 2.0**-149, 5e-324]))

EXACT_UNARY = "negative abs sqrt square floor ceil trunc sign isnan isinf isfinite logical_not bitwise_invert".split()  # noqa: SIM905
EXACT_BINARY = (  # noqa: SIM905
    "add subtract multiply divide add subtract multiply floor_divide remainder maximum minimum equal not_equal less "
    "less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor "
    "bitwise_left_shift bitwise_right_shift"
).split()


def sample(random, dtype, shape):
    """Ordinary values, with a few of the awkward ones."""
    if dtype == BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if dtype in COMPLEX:
        return np.asarray(random.integers(-9, 9, shape) + 1j * random.integers(-9, 9, shape)).astype(dtype)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = np.asarray(random.integers(max(info.min, -20), 20, shape)).astype(dtype)
        awkward = np.array([info.min, info.max, 0, info.max - 1], dtype)
    else:
        values = np.asarray(random.standard_normal(shape) * 3).astype(dtype)
        awkward = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, SMALLEST[dtype], 2.5, 300]).astype(dtype)
    chosen = random.random(shape) < random.choice([0, 0.02, 0.2])
    return np.where(chosen, awkward[random.integers(len(awkward), size=shape)], values)


def convert(array, dtype):
    """`astype`, with the saturation that tensorwire promises where NumPy leaves the result undefined."""
    if array.dtype not in FLOATS or dtype not in INTEGERS:
        return array.astype(np.float64).astype(dtype) if array.dtype in FLOATS else array.astype(dtype)
    info = np.iinfo(dtype)
    numbers = [
        0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in array.astype(float).ravel().tolist()
    ]
    return np.array(numbers, dtype).reshape(array.shape)


def assert_same(got, want, message=""):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), message
    if want.dtype in FLOATS:
        got, want = got.astype(float), want.astype(float)
        np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0), message)
    np.testing.assert_array_equal(got, want, message)


class Pair(NamedTuple):
    local: np.ndarray
    remote: tw.LazyBuffer


class Program:
    def __init__(self, seed, device, dims=(0, 1, 1, 2, 3, 5, 17, 37), most=4000):
        self.random = np.random.default_rng(seed)
        self.device = device
        self.dims, self.most = dims, most
        self.pairs = []
        self.bounded = []
        self.log = [f"seed {seed}"]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, probability):
        return self.random.random() < probability

    def array(self):
        """Mostly a recent one, which makes chains for the compiler to fuse."""
        return self.pairs[-1] if self.chance(0.6) else self.pick(self.pairs)

    def fresh(self, shape=None, dtype=None):
        while shape is None or math.prod(shape) > self.most:
            shape = tuple(self.pick(self.dims) for _ in range(self.pick([0, 1, 2, 2, 2, 3, 3, 4])))
        if dtype is None:
            dtype = self.pick(DTYPES if self.chance(0.6) else [tw.float32, tw.int32])
        local = sample(self.random, dtype, shape)
        return Pair(local, tw.asarray(local, device=self.device))

    def beside(self, shape):
        """An operand that broadcasts to `shape`."""
        if self.chance(0.25):
            number = self.pick([0, 1, 2, -1, 3, 200, True, 0.5, -2.25, 1e-3])
            return Pair(number, number)
        fitting = [
            pair
            for pair in self.pairs
            if pair.local.ndim <= len(shape) and all(a in (1, b) for a, b in zip(pair.local.shape[::-1], shape[::-1]))
        ]
        if fitting and self.chance(0.7):
            return self.pick(fitting)
        return self.fresh(tuple(1 if self.chance(0.2) else dim for dim in shape[self.pick([0, 0, 1]) :]))

    def both(self, name, function, *operands, view=False, oracle=None):
        """Runs `function(xp, ...)` on both sides. What NumPy refuses must be refused with the same builtin."""
        self.log.append(f"{name} {[(getattr(o.local, 'dtype', o.local), np.shape(o.local)) for o in operands]}")
        try:
            local = (oracle or function)(np, *[operand.local for operand in operands])
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            kind = next(k for k in (TypeError, OverflowError, IndexError, ValueError) if isinstance(error, k))
            try:
                function(tw, *[operand.remote for operand in operands])
            except kind as refusal:
                assert isinstance(refusal, tw.TensorwireError), self.log  # noqa: PT017
                return None
            raise AssertionError(f"NumPy raised {error!r}: {self.log}") from None
        remote = function(tw, *[operand.remote for operand in operands])
        if local is None:
            return None
        local = local if view and isinstance(local, np.ndarray) else np.array(local, order="C")
        assert (remote.dtype, remote.shape) == (local.dtype, local.shape), self.log
        self.pairs.append(Pair(local, remote))
        return self.pairs[-1]

    def real(self):
        pair = self.array()
        return pair if pair.local.dtype in REAL else self.fresh(dtype=self.pick(REAL))

    def axes(self, rank):
        if rank == 0 or self.chance(0.15):
            return None
        return tuple(
            int(axis) for axis in self.random.permutation(rank)[: self.pick([1, 1, 1, 2])] - self.pick([0, rank])
        )

    def key(self, shape):
        parts = []
        for dim in shape[: self.random.integers(len(shape) + 1)]:
            if self.chance(0.1):
                parts.append(None)
            if dim and self.chance(0.25):
                parts.append(int(self.random.integers(-dim, dim)))
            else:
                start, stop = (None if self.chance(0.6) else int(self.random.integers(-dim - 1, dim + 2)) for _ in "ab")
                parts.append(slice(start, stop, self.pick([None, None, None, 2, -1, -3])))
        return (*parts, ...) if self.chance(0.3) else tuple(parts)

    def unary(self):
        name = self.pick(EXACT_UNARY)
        self.both(name, lambda xp, x: getattr(xp, name)(x), self.real())

    def binary(self):
        name, x = self.pick(EXACT_BINARY), self.array()
        y = self.beside(x.local.shape)
        if any(np.iscomplexobj(pair.local) for pair in (x, y)):
            name = self.pick(["add", "subtract", "equal"])

        def function(xp, a, b):
            result = getattr(xp, name)(a, b)
            return result + False if name in ("maximum", "minimum") else result  # either zero may win a tie

        self.both(name, function, *((x, y) if self.chance(0.7) else (y, x)))

    def where(self):
        x = self.array()
        y, condition = self.fresh(x.local.shape[1:], x.local.dtype), self.fresh(x.local.shape, BOOL)
        self.both("where", lambda xp, c, a, b: xp.where(c, a, b), condition, x, y)

    def cast(self):
        dtype, source = self.pick(DTYPES), self.real()
        if dtype == tw.complex64 and source.local.dtype in FLOATS and self.device.name != "cpu":
            dtype = tw.complex128  # CuPy flushes complex64's denormals
        self.both(f"astype {dtype}", lambda _, x: x.astype(dtype), source, oracle=lambda _, x: convert(x, dtype))

    def view(self):
        x = self.array()
        shape, rank = x.local.shape, x.local.ndim
        key, order = self.key(shape), tuple(map(int, self.random.permutation(rank)))
        cut = self.random.integers(rank + 1)
        merged = self.pick([(-1,), (math.prod(shape[:cut]), math.prod(shape[cut:])), shape[::-1], (1, *shape)])
        wider = (self.pick([1, 2]), *[3 if dim == 1 else dim for dim in shape])
        if math.prod(wider) > self.most:
            wider = shape
        name, function = self.pick([
            (key, lambda _, a: a[key]),
            (key, lambda _, a: a[key]),
            (order, lambda xp, a: xp.permute_dims(a, order)),
            (merged, lambda xp, a: xp.reshape(a, merged)),
            (wider, lambda xp, a: xp.broadcast_to(a, wider)),
        ])  # fmt: skip
        self.both(f"view {name}", function, x, view=True)

    def write(self):
        x = self.array()
        if not x.local.flags.writeable:
            return
        key = (*(part for part in self.key(x.local.shape) if part is not ...), ...)
        values = self.beside(x.local[key].shape)
        if not isinstance(values.local, np.ndarray):
            values = Pair(1, 1)
        elif values.local.dtype != x.local.dtype:
            values = self.fresh(values.local.shape, x.local.dtype)
        how = self.pick([None, None, operator.iadd, operator.isub])

        def function(_, a, b):
            a[key] = b if how is None else how(a[key], b)

        def oracle(_, a, b):  # NumPy mishandles some overlaps between strided vectors
            function(np, a, b.copy() if isinstance(b, np.ndarray) else b)

        self.both(f"write {key} {how}", function, x, values, oracle=oracle)

    def reduce(self):
        x, keepdims = self.real(), self.chance(0.6)
        axis = self.axes(x.local.ndim)
        name = self.pick(["max", "min", "any", "all", "argmax", "argmin", "sum", "sum", "prod"])
        if name.startswith("arg") and axis:
            axis = axis[0]
        if name in ("sum", "prod") and x.local.dtype in FLOATS:
            return self.inexact_sum(x, axis, keepdims)

        def function(xp, a):
            return getattr(xp, name)(a, axis=axis, keepdims=keepdims) + (False if name in ("max", "min") else np.False_)

        result = self.both(f"{name} {axis} {keepdims}", function, x)
        if result and keepdims and self.chance(0.7):
            self.both("subtract", lambda _, a, b: a - b, x, result)

    def whole_floats(self, x, dtype):
        """Small whole numbers, whose sums are exact in any order."""
        small = self.both("small", lambda _, a: a.astype(tw.int8) % 5, x, oracle=lambda _, a: convert(a, tw.int8) % 5)
        return self.both(f"astype {dtype}", lambda _, a: a.astype(dtype), small)

    def exact_sum(self):
        dtype = self.pick(FLOATS[1:])
        x = self.whole_floats(self.real(), dtype)
        axis = self.axes(x.local.ndim)
        total = self.both(
            f"sum {axis}",
            lambda _, a: a.sum(axis, keepdims=True),
            x,
            oracle=lambda _, a: a.astype(float).sum(axis, keepdims=True).astype(dtype),
        )
        self.both("divide", lambda _, a, b: a / b, x, total)

    def matmul(self):
        dtype = self.pick([*FLOATS[1:], tw.float32, tw.int32, tw.uint8, BOOL, tw.complex64])
        a = self.whole_floats(self.real(), dtype)
        if not a.local.ndim:
            return
        k, n = a.local.shape[-1], self.pick(self.dims[:7])
        shape = self.pick([(k,), (k, n), (*a.local.shape[:-2], k, n)])
        flipped = len(shape) > 1 and self.chance(0.5)
        if math.prod(shape) > self.most or a.local.size * n > self.most * max(k, 1):
            return
        b = self.whole_floats(self.fresh((*shape[:-2], n, k) if flipped else shape, tw.int8), dtype)
        if flipped:
            b = self.both("mT", lambda _, y: y.mT, b, view=True)
        wide = float if dtype in FLOATS else dtype
        self.both(
            "matmul",
            lambda _, x, y: x @ y,
            a,
            b,
            oracle=lambda _, x, y: (x.astype(wide) @ y.astype(wide)).astype(dtype),
        )

    def take(self):
        x = self.array()
        if not x.local.size or not x.local.ndim:
            return
        axis = int(self.random.integers(x.local.ndim))
        size = x.local.shape[axis]
        shape = self.pick([(), (2,), (0,), (2, 3), (20,)] if x.local.size // size * 20 <= self.most else [(), (1,)])
        local = np.asarray(self.random.integers(-size, size, shape)).astype(self.pick([tw.int32, tw.int64]))
        indices = Pair(local, tw.asarray(local, device=self.device))
        self.both(f"take {axis}", lambda xp, a, i: xp.take(a, i, axis=axis), x, indices)

    def concat(self):
        x = self.array()
        if x.local.ndim and x.local.size * 3 <= self.most:
            axis = int(self.random.integers(x.local.ndim))
            y = self.fresh((*x.local.shape[:axis], self.pick([0, 1, 2]), *x.local.shape[axis + 1 :]), x.local.dtype)
            self.both(f"concat {axis}", lambda xp, a, b: xp.concat([a, b, a], axis=axis), x, y)

    def inexact_sum(self, x, axis, keepdims):
        self.log.append(f"sum {axis} {x.local.dtype} {x.local.shape}")
        wide = x.local.astype(np.longdouble if x.local.dtype == tw.float64 else float)
        want, scale = wide.sum(axis, keepdims=keepdims), np.abs(wide).sum(axis, keepdims=keepdims)
        self.bounded.append((x.remote.sum(axis, keepdims=keepdims), np.asarray(want), scale, x.local.dtype))

    def math(self):
        x, name = self.real(), self.pick(["exp", "tanh", "log", "sin", "atan"])
        self.log.append(f"{name} {x.local.dtype} {x.local.shape}")
        dtype = getattr(np, name)(x.local).dtype
        want = np.asarray(getattr(np, name)(x.local.astype(dtype).astype(float)))
        self.bounded.append((getattr(tw, name)(x.remote), want, np.abs(want), dtype))

    def drop(self):
        """Arrays that die before they are read are the ones that fuse, and whose memory is reused."""
        self.pairs = [pair for pair in self.pairs[:-1] if self.chance(0.35)] + self.pairs[-1:]

    def check(self):
        message = "\n".join(self.log)
        for pair in self.pairs[::-1]:
            assert_same(pair.remote.numpy(), pair.local, message)
        for remote, want, scale, dtype in self.bounded:
            got, rounded = remote.numpy(), want.astype(float).astype(dtype).astype(float)
            assert (got.dtype, got.shape) == (dtype, want.shape), message
            got = got.astype(float)
            close = np.abs(got - want) <= 5 * (EPSILON[dtype] * scale + SMALLEST[dtype])
            assert np.all(
                np.where(np.isfinite(rounded), close, (got == rounded) | (np.isnan(got) & np.isnan(rounded)))
            ), message
        self.bounded.clear()

    def run(self, rounds=2, steps=10):
        moves = [self.unary, self.cast, self.where, self.take, self.concat, self.matmul, self.math, self.exact_sum]
        moves += [self.binary] * 5 + [self.view] * 4 + [self.write] * 3 + [self.reduce] * 3
        with np.errstate(all="ignore"):
            self.pairs += [self.fresh(), self.fresh()]
            for _ in range(rounds):
                for _ in range(steps):
                    self.pick(moves)()
                    if self.chance(0.1) or not self.pairs[-1].local.size:
                        self.pairs.append(self.fresh())
                self.drop()
                self.check()
                self.log.append("read")
