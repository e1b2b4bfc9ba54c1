"""Each Storage op on seeded layouts and dtypes, against a plain statement of its definition. SEEDS=n runs more."""

import itertools
import math
import os

import numpy as np
import pytest

import tensorwire as tw
from programs import EPSILON, FLOATS, INTEGERS, convert, sample
from strided import assert_holds, dims, scattered

SEEDS = int(os.environ.get("SEEDS", 24)) // 4
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=range(SEEDS))
def random(request):
    return np.random.default_rng([request.param, *request.function.__name__.encode()])


def pick(random, choices):
    return choices[random.integers(len(choices))]


def whole(random, dtype, shape):
    """Small whole numbers, whose sums and products are exact in any order."""
    return random.integers(0 if dtype.kind == "u" else -2, 3, shape).astype(dtype)


def wrapped(numbers, dtype):
    return np.array([n % (1 << 64) for n in np.ravel(numbers)], "uint64").astype(dtype)


erf = np.vectorize(math.erf, otypes=[float])
ON_FLOATS = {
    "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "sqrt": np.sqrt, "erf": erf,
    "recip": lambda x: 1 / x,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
}  # fmt: skip
ON_ALL = {
    "id": lambda x: x, "abs": np.abs, "sqr": lambda x: x * x, "relu": lambda x: np.where(x < 0, 0 * (x < 0), x),
    "floor": np.floor, "ceil": np.ceil, "neg": np.negative, "sign": lambda x: (x > 0) * 1 - (x < 0),
    "round": lambda x: x if x.dtype.kind in "iu" else np.copysign(np.floor(np.abs(x) + 0.5), x),
}  # fmt: skip


def test_unary(each, random):
    assert set(tw.UnaryOp) == {*ON_FLOATS, *ON_ALL}
    dtype = pick(random, [*FLOATS[1:], *FLOATS[1:], *INTEGERS])
    x = scattered(random, each, sample(random, dtype, dims(random, random.integers(4))))
    names = [name for name in (ON_ALL | ON_FLOATS if dtype in FLOATS else ON_ALL) if (name, dtype.kind) != ("neg", "u")]
    for name, result in [(name, x.storage.unary_impl(name, x.layout)) for name in names]:
        source = x.array.astype(float) if dtype in FLOATS else x.array
        want = (ON_ALL | ON_FLOATS)[name](source)
        want = np.where(source < 0, 0, source) if name == "relu" else np.asarray(want)
        slack = 8 * EPSILON[dtype] if name in ON_FLOATS else 0
        assert_holds(result, want.astype(dtype), slack, slack)


def truncated(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    "add": (np.add, lambda a, b: a + b), "sub": (np.subtract, lambda a, b: a - b),
    "mul": (np.multiply, lambda a, b: a * b), "div": (np.divide, truncated),
    "mod": (np.fmod, lambda a, b: a - truncated(a, b) * b if b else 0),
    "maximum": (np.maximum, max), "minimum": (np.minimum, min),
}  # fmt: skip
COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}
COMPARISONS["ge"] = np.greater_equal


def test_binary_cmp_and_where(each, random):
    dtype, shape = pick(random, [*FLOATS, *INTEGERS]), dims(random, random.integers(4))
    x, y = (scattered(random, each, sample(random, dtype, shape)) for _ in range(2))
    mask = scattered(random, each, whole(random, pick(random, INTEGERS), shape))
    checks = [(mask.storage.where_cond(mask.layout, *x.pair, *y.pair), np.where(mask.array != 0, x.array, y.array))]
    a, b = (z.array.astype(float if dtype in FLOATS else dtype).ravel() for z in (x, y))
    for name, (on_floats, on_ints) in BINARY.items():
        want = on_floats(a, b).astype(dtype) if dtype in FLOATS else None
        if want is None:
            want = wrapped(np.array([*map(on_ints, a.tolist(), b.tolist())], object), dtype)
        checks.append((x.storage.binary_impl(name, y.storage, x.layout, y.layout), want))
    for name, function in COMPARISONS.items():
        checks.append((x.storage.cmp(name, y.storage, x.layout, y.layout), function(a, b).astype("uint8")))
    for result, want in checks:
        assert_holds(result, want)


def test_casts_and_scalars(each, random):
    dtype = pick(random, [*FLOATS[1:], *INTEGERS])
    x = scattered(random, each, sample(random, dtype, dims(random, 2)))
    results = [(target, x.storage.to_dtype(x.layout, target)) for target in (*INTEGERS, *FLOATS[2:])]
    for target, result in results:
        if dtype in INTEGERS and target in INTEGERS:
            limits = np.iinfo(target)
            want = np.array([min(max(n, limits.min), limits.max) for n in x.array.ravel().tolist()], target)
        else:
            want = convert(x.array, target)
        assert_holds(result, want)
    if dtype in INTEGERS:
        assert_holds(x.storage.affine(x.layout, 3.0, 7), wrapped(x.array.astype(object) * 3 + 7, dtype))
        return
    exact, slack = x.array.astype(float), 4 * EPSILON[dtype]
    assert_holds(x.storage.affine(x.layout, 0.3, -1), x.array * dtype.type(0.3) + dtype.type(-1))
    assert_holds(x.storage.powf(x.layout, 2.5), (exact**2.5).astype(dtype), slack)
    assert_holds(x.storage.powf(x.layout, 3), (exact**3).astype(dtype), slack)
    assert_holds(x.storage.elu(x.layout, 0.5), np.where(exact < 0, np.expm1(exact) / 2, exact).astype(dtype), slack)


def test_reductions(each, random):
    dtype, shape = pick(random, [*FLOATS[1:], *INTEGERS]), dims(random, random.integers(1, 4))
    x = scattered(random, each, sample(random, dtype, shape))
    some, one = tuple(np.flatnonzero(random.random(len(shape)) < 0.6)), int(random.integers(len(shape)))
    wide = x.array.astype(float) if dtype in FLOATS else x.array
    slack = 2 * EPSILON.get(dtype, 0)
    assert_holds(
        x.storage.reduce_op("sum", x.layout, some), wide.sum(some, wide.dtype).astype(dtype), slack, 1e3 * slack
    )
    for name in ("min", "max", "argmin", "argmax"):
        if shape[one] == 0:
            with pytest.raises(tw.ShapeError, match="empty"):
                x.storage.reduce_op(name, x.layout, [one])
        else:
            want = getattr(np, name)(wide, one).astype("uint32" if "arg" in name else dtype)
            assert_holds(x.storage.reduce_op(name, x.layout, [one]), want)


def test_matmul(each, random):
    dtype, batch = pick(random, [*FLOATS[1:], tw.int32, tw.uint8]), dims(random, random.integers(4), (1, 2, 3))
    m, n, k = dims(random, 3)
    x = scattered(random, each, whole(random, dtype, (*batch, m, k)))
    y = scattered(random, each, whole(random, dtype, (k, n)))
    result = x.storage.matmul(y.storage, (math.prod(batch), m, n, k), x.layout, y.layout.broadcast((*batch, k, n)))
    assert_holds(result, (x.array.astype(int) @ y.array.astype(int)).astype(dtype))


def convolved(x, kernel, params, transposed):
    """One tap and one position at a time."""
    p, s, d, groups = params.padding, params.stride, params.dilation, params.groups
    if transposed:
        extra = params.output_padding
        size = [(n - 1) * s - 2 * p + d * (k - 1) + extra + 1 for n, k in zip(x.shape[2:], kernel.shape[2:])]
    else:
        size = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k in zip(x.shape[2:], kernel.shape[2:])]
    if min(size) < 1:
        return None
    out = np.zeros((len(x), params.c_out, *size), int)
    dense, spread = (x, out) if transposed else (out, x)
    for g, tap, at in itertools.product(range(groups), np.ndindex(kernel.shape[2:]), np.ndindex(dense.shape[2:])):
        there = tuple(i * s + j * d - p for i, j in zip(at, tap))
        if all(0 <= i < n for i, n in zip(there, spread.shape[2:])):
            ins, outs = (slice(g * c // groups, (g + 1) * c // groups) for c in (params.c_in, params.c_out))
            if transposed:
                out[:, outs, *there] += x[:, ins, *at] @ kernel[ins, :, *tap]
            else:
                out[:, outs, *at] += x[:, ins, *there] @ kernel[outs, :, *tap].T
    return out


@pytest.mark.parametrize("op", ["conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"])
def test_convolutions(each, random, op):
    random = np.random.default_rng([random.integers(1 << 30), len(op), ord(op[-2])])
    dtype, groups = pick(random, [*FLOATS[1:], tw.float32, tw.int32]), int(random.integers(1, 4))
    batch, ins, outs = dims(random, 3, (1, 2, 3))
    lengths, window = (tuple(map(int, random.integers(1, most, int(op[-2])))) for most in (12, 5))
    common = {"b_size": batch, "c_in": ins * groups, "c_out": outs * groups, "groups": groups}
    common |= {
        name: int(random.integers(low, low + 3)) for name, low in (("padding", 0), ("stride", 1), ("dilation", 1))
    }
    common |= dict(zip(["l_in", "k_size"] if "1d" in op else ["i_h", "i_w", "k_h", "k_w"], lengths + window))
    if transposed := "transpose" in op:
        common["output_padding"] = int(random.integers(3))
    params = getattr(tw, f"ParamsConv{'Transpose' * transposed}{op[-2]}D")(**common)
    x = scattered(random, each, whole(random, dtype, (batch, ins * groups, *lengths)))
    kernel = whole(random, dtype, (ins * groups, outs, *window) if transposed else (outs * groups, ins, *window))
    arguments = x.layout, *scattered(random, each, kernel).pair, params
    want = convolved(x.array.astype(int), kernel.astype(int), params, transposed)
    if want is None:
        with pytest.raises(tw.ShapeError):
            getattr(x.storage, op)(*arguments)
    else:
        assert_holds(getattr(x.storage, op)(*arguments), want.astype(dtype))


def test_pooling(each, random):
    dtype = pick(random, [*FLOATS, tw.uint8, tw.int64])
    size, stride = tuple(map(int, random.choice([1, 2, 3, 8, 9], 2))), tuple(map(int, random.integers(1, 4, 2)))
    shape = (*dims(random, 2, (1, 2, 3)), *(k + int(random.integers(40)) for k in size))
    x = scattered(random, each, sample(random, dtype, shape))
    wide = x.array.astype(float) if dtype in FLOATS else x.array
    windows = np.lib.stride_tricks.sliding_window_view(wide, size, (2, 3))[:, :, :: stride[0], :: stride[1]]
    assert_holds(x.storage.max_pool2d(x.layout, size, stride), windows.max((4, 5)).astype(dtype))
    if dtype in FLOATS:
        slack = 2 * EPSILON[dtype]
        assert_holds(
            x.storage.avg_pool2d(x.layout, size, stride), windows.mean((4, 5)).astype(dtype), slack, 300 * slack
        )


def blend(size, new, aligned, scale):
    """The matrix that resizes one axis."""
    weights = np.zeros((new, size))
    for i in range(new):
        place = (
            i * (size - 1) / max(new - 1, 1)
            if aligned
            else max(0, (1 / scale if scale else size / new) * (i + 0.5) - 0.5)
        )
        below = min(math.floor(place), size - 1)
        weights[i, below] += 1 - (place - below)
        weights[i, min(below + 1, size - 1)] += place - below
    return weights


def test_resizing(each, random):
    dtype, (rows, columns, h, w) = pick(random, FLOATS[1:]), map(int, random.choice([1, 2, 5, 7, 49], 4))
    x = scattered(random, each, random.standard_normal((*dims(random, 2, (1, 2, 3)), rows, columns)).astype(dtype))
    down, across = ([min(n - 1, math.floor(i * (n / new))) for i in range(new)] for n, new in ((rows, h), (columns, w)))
    assert_holds(x.storage.upsample_nearest2d(x.layout, h, w), x.array[:, :, down][..., across])
    assert_holds(x.storage.upsample_nearest1d(x.layout.slice(2, slice(1)).squeeze(2), w), x.array[:, :, 0, across])
    for aligned, scales in ((True, (None, 9.0)), (False, (None, None)), (False, (1.7, 0.6))):
        want = blend(rows, h, aligned, scales[0]) @ x.array.astype(float) @ blend(columns, w, aligned, scales[1]).T
        result = x.storage.upsample_bilinear2d(x.layout, h, w, aligned, *scales)
        assert_holds(result, want.astype(dtype), 0, 100 * EPSILON[dtype] if dtype.itemsize > 2 else 4 * EPSILON[dtype])


def some_indexes(random, device, shape, size):
    dtype = pick(random, [tw.uint8, tw.uint32, tw.int64, tw.int16, tw.uint64])
    indexes = random.integers(0, min(size, 256), shape).astype(dtype)
    indexes[random.random(shape) < 0.1] = np.iinfo(dtype).max
    return scattered(random, device, indexes), np.iinfo(dtype).max


def test_gathers_and_scatters(each, random):
    dtype, rank = pick(random, [*FLOATS[1:], tw.int8, tw.int64, tw.complex64]), int(random.integers(1, 4))
    d, shape = int(random.integers(rank)), [*dims(random, rank, (1, 2, 5, 70))]
    shape[d], count = int(random.choice([1, 4, 300])), dims(random, 1, (1, 3, 9))[0]
    other = (*shape[:d], count, *shape[d + 1 :])
    x, source = (scattered(random, each, whole(random, dtype, size)) for size in (tuple(shape), other))

    smaller = tuple(n if axis == d else int(random.integers(n // 2, n + 1)) for axis, n in enumerate(other))
    indexes, none = some_indexes(random, each, smaller, shape[d])
    array, want = x.array, np.zeros(smaller, dtype)
    for at, i in np.ndenumerate(indexes.array):
        want[at] = 0 if i == none else array[*at[:d], i, *at[d + 1 :]]
    assert_holds(x.storage.gather(x.layout, *indexes.pair, d), want)

    vector, none = some_indexes(random, each, (count,), shape[d])
    selected, added = np.zeros(other, dtype), x.array
    for j, i in enumerate(vector.array.tolist()):
        if i != none:
            selected.swapaxes(0, d)[j] = array.swapaxes(0, d)[i]
            added.swapaxes(0, d)[i] += source.array.swapaxes(0, d)[j]
    assert_holds(x.storage.index_select(vector.storage, x.layout, vector.layout, d), selected)
    assert_holds(x.storage.index_add(x.layout, *vector.pair, *source.pair, d), added)

    indexes, none = some_indexes(random, each, other, shape[d])
    values = source.array
    for method in (x.storage.scatter_add, x.storage.scatter_set):
        assert method(x.layout, *indexes.pair, *source.pair, d) is None
        for at, i in np.ndenumerate(indexes.array):
            if i != none:
                position = x.positions[*at[:d], i, *at[d + 1 :]]
                x.buffer[position] = values[at] + (x.buffer[position] if method == x.storage.scatter_add else 0)
        assert_holds(x.storage, x.buffer)


@pytest.mark.parametrize(("dtype", "step"), [(tw.float32, 2), (tw.uint8, 3), (tw.float64, 4), (tw.bool, 2)])
def test_short_strides_of_a_large_array(each, dtype, step):
    a = np.random.default_rng(0).integers(0, 99, 70_016 * step - step + 1).astype(dtype)
    x = tw.asarray(a, device=each).realize()
    x[::step] = x[::step] == 0
    a[::step] = a[::step] == 0
    assert_holds(tw.Storage(x), a)


def test_copies_and_fills(each, random):
    dtype = pick(random, [*FLOATS, *INTEGERS, tw.complex128])
    x = scattered(random, each, sample(random, dtype, dims(random, 3, (1, 2, 5))))
    want = np.ones(x.array.size + 50, dtype)
    dst, clone, before = tw.Storage.new(want, each), x.storage.try_clone(x.layout), x.buffer.copy()
    x.storage.copy_strided_src(dst, 7, x.layout)
    want[7 : 7 + x.array.size] = x.array.ravel()
    dst.copy2d(dst, 3, 4, 5, 9, 6, 8)  # it reads what it overwrites
    want[8 + np.arange(3)[:, None] * 9 + np.arange(4)] = want[6 + np.arange(3)[:, None] * 5 + np.arange(4)]
    x.storage.const_set(dtype.type(3), x.layout.expand(0).broadcast((2, *x.layout.shape)))
    x.buffer[x.positions] = 3
    dst.const_set(2, tw.Layout((4, 3), (1, 2), 30))
    want[30:38] = 2
    for storage, array in ((dst, want), (x.storage, x.buffer), (clone, before)):
        assert_holds(storage, array)


def test_top_k(each, random):
    dtype, largest = pick(random, [*FLOATS, tw.uint8, tw.int32, tw.uint32, tw.int64, tw.uint64]), random.random() < 0.7
    length = int(random.choice([1, 9, 200, 1111, 20_003]))
    k, d = min(int(random.choice([0, 1, 3, 3, 9])), length), int(random.integers(2))
    rows = sample(random, dtype, (dims(random, 1, (1, 3))[0], length))
    x = scattered(random, each, rows if d else rows.T)
    bundle = x.storage.top_k(x.layout, k, d, largest)
    order = np.zeros((len(rows), k), "uint32")
    for i, row in enumerate((rows.astype(float) if dtype in FLOATS else rows).tolist()):
        keys = [(v != v, 0 if v != v else v) for v in row]
        order[i] = sorted(range(length), key=keys.__getitem__, reverse=largest)[:k]
    values = np.take_along_axis(rows, order.astype(int), 1)
    assert_holds(bundle.slot("indices"), order if d else order.T)
    assert_holds(bundle.slot(0), values if d else values.T)
