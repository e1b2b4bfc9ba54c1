"""The array API: creation, indexing, views and writes, conversions, and errors at the call."""

import copy
import pickle
import re

import numpy as np
import pytest

import tensorwire as tw
from programs import DTYPES, assert_same, sample

A = np.arange(60, dtype="float32").reshape(3, 4, 5)


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros((2, 3)),
        lambda xp: xp.ones(3, dtype=xp.int8),
        lambda xp: xp.full((2, 0), 7),
        lambda xp: xp.full((2, 2), 2**63 + 1, dtype=xp.uint64),
        lambda xp: xp.full(2, 1 + 2j),
        lambda xp: xp.full((2, 3), np.arange(3)),
        lambda xp: xp.zeros_like(xp.ones((2, 2), dtype=xp.bool)),
        lambda xp: xp.arange(5),
        lambda xp: xp.arange(10, -3, -4, dtype=xp.int16),
        lambda xp: xp.arange(0.1, 2, 0.3),
        lambda xp: xp.arange(3, 3),
        lambda xp: xp.linspace(-1, 0.3, 7),
        lambda xp: xp.linspace(0, 1, 4, endpoint=False, dtype=xp.float32),
        lambda xp: xp.eye(3, 4, k=1),
        lambda xp: xp.tril(xp.ones((2, 3, 4), dtype=xp.int32), k=-1),
        lambda xp: xp.triu(xp.ones((3, 3), dtype=xp.bool)),
        lambda xp: xp.asarray([[1, 2], [3, 4]]),
        lambda xp: xp.asarray(2.5, dtype=xp.float16),
        lambda xp: xp.stack([xp.asarray(A), xp.asarray(-A)], axis=2),
        lambda xp: xp.concat([xp.arange(3), xp.ones((2, 2), dtype=xp.float32)], axis=None),
        lambda xp: xp.split(xp.asarray(A), [1, 3], axis=2)[1],
        lambda xp: xp.split(xp.asarray(A), 2, axis=1)[1],
        lambda xp: xp.unstack(xp.asarray(A), axis=1)[2],
        lambda xp: xp.moveaxis(xp.asarray(A), (0, 1), (2, 0)),
        lambda xp: xp.flip(xp.asarray(A), axis=(0, 2)).T,
        lambda xp: xp.squeeze(xp.expand_dims(xp.asarray(A), axis=(0, 2)), axis=2),
        lambda xp: 2 ** xp.arange(4) - [1, 2, 3, 4] + np.float32(2) * xp.ones(4, dtype=xp.float16),
        lambda xp: np.arange(3) @ xp.ones((3, 2)),
        lambda xp: xp.ones(2, dtype=xp.float32) * 10**30,
        lambda xp: xp.asarray([0, 255], dtype=xp.uint8) < -1,
        lambda xp: xp.asarray([2**63, 0], dtype=xp.uint64) > xp.asarray([2**63 - 1, -1]),
    ],
)
def test_functions_match_numpy(dev, make):
    assert_same(make(tw).numpy(), make(np))


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1, ..., None, ::-2],
        np.s_[np.int64(-1), 10:],
        np.s_[[2, 0, -1]],
        np.s_[[]],
        np.s_[:, [[0, 1], [3, 3]]],
        np.s_[[0, 2], [1, -1]],
        np.s_[[0, 2], :, [[1], [4]]],
        np.s_[0, :, [1, 2]],
        np.s_[:, 1, [1, 2]],
        np.s_[None, [1], ..., [2]],
        np.s_[A > 40],
        np.s_[:, A[0] % 3 == 0],
    ],
    ids=lambda key: re.sub(r"\s+", "", str(key))[:40],
)
def test_indexing_matches_numpy(dev, key):
    assert_same(tw.asarray(A)[key].numpy(), A[key])
    parts = key if isinstance(key, tuple) else (key,)
    remote = tuple(tw.asarray(part) if isinstance(part, list | np.ndarray) and len(part) else part for part in parts)
    assert_same(tw.asarray(A)[remote].numpy(), A[key])


def test_writes_go_through_views_in_program_order(dev):
    def program(xp):
        x = xp.asarray(A.copy())
        before, row, flat, element = x + 0, x[1], x.reshape(-1), x[0, 0, 1]
        row.T[::2] *= -1
        flat[1:] = flat[:-1].copy()
        x[0, 0, 0], x[2, 0, 0] = x[2, 0, 0], x[0, 0, 0]
        x[x > 50] = 0
        x[:, np.array([True, False, False, True])] = 0.5
        x[2, 1] = [1, 2, 3, 4, 5]
        copied = x.T.reshape(-1)
        copied[:] = 9
        return x, before, row, element, copied

    for got, want in zip(program(tw), program(np)):
        assert_same(got.numpy(), np.asarray(want))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (3, 0), (7, 9), (300, 301)])
def test_every_dtype_goes_up_and_comes_back(dev, dtype, shape):
    a = sample(np.random.default_rng(0), dtype, shape)
    assert tw.asarray(a).numpy().tobytes() == a.tobytes()


@pytest.mark.parametrize("side", [6, 1500])
@pytest.mark.parametrize(
    "arrange",
    [
        np.transpose,
        np.asfortranarray,
        lambda a: a[::-1, ::-2],
        lambda a: np.broadcast_to(a[0], (2, *a.shape)),
        lambda a: a.astype(">f4"),
        lambda a: np.broadcast_to(a.ravel()[::2], (2, a.size // 2)),
    ],
)
def test_any_layout_arrives_right(dev, side, arrange):
    a = arrange(np.arange(side * side, dtype="float32").reshape(side, side))
    np.testing.assert_array_equal(tw.asarray(a).numpy(), a)
    np.testing.assert_array_equal(tw.asarray(a, tw.float64).numpy(), a.astype(float), strict=True)


@pytest.mark.parametrize("size", [4, 100_000])
def test_asarray_takes_the_contents_at_the_call(dev, size):
    a = np.ones(size)
    x = tw.asarray(a)
    a[:] = 2
    x.numpy()[:] = 3
    assert float(x.sum()) == size


def test_conversions(dev):
    x = tw.asarray([[1.5, 2], [3, 4]])
    assert (float(x[0, 0]), int(x[1, 1]), bool(x[0, 0] > 2), complex(x[1, 0])) == (1.5, 4, False, 3)
    assert [row.tolist() for row in x] == np.asarray(x).tolist() == [[1.5, 2], [3, 4]]
    assert "abc"[tw.asarray(1)] == "b"
    assert (3 in x, 5 in x, f"{x[0, 0]:.2f}") == (True, False, "1.50")
    assert repr(x[0]) == "LazyBuffer([1.5, 2. ], dtype=float64)"
    assert tw.asarray(x) is x
    assert tw.asarray(tw.TensorBuffer.from_numpy(A)).tolist() == A.tolist()
    for duplicate in (copy.copy(x), copy.deepcopy(x), tw.asarray(x, copy=True), x.flatten()):
        duplicate[...] = 0
    assert float(x.sum()) == 10.5


def write_to(x, key, value):
    x[key] = value


def add_to(x, value):
    x += value


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda x: x + tw.ones(4), ValueError, r"add: shapes \(3, 4, 5\) and \(4,\)"),
        (lambda x: x @ x, ValueError, "5 != 4"),
        (lambda x: x.sum(axis=3), IndexError, "axis 3"),
        (lambda x: x.reshape(7, -1), ValueError, "cannot reshape"),
        (lambda x: x[3], IndexError, "index 3 is out of bounds for axis 0"),
        (lambda x: x[[0, 7]], IndexError, "index 7"),
        (lambda x: x[0, 0, 0, 0], IndexError, "too many"),
        (lambda x: x[1.5], IndexError, "1.5"),
        (lambda x: x[np.ones(2, bool)], IndexError, "boolean index"),
        (lambda x: x & x, TypeError, "float32"),
        (lambda x: x.astype("float128"), TypeError, "float128"),
        (lambda x: x.astype(tw.uint8) + 300, OverflowError, "300 is out of bounds for uint8"),
        (lambda x: x.astype(tw.int8) + 2**70, OverflowError, "64 bits"),
        (lambda x: x[:0].max(), ValueError, "empty"),
        (bool, ValueError, "not one value"),
        (lambda x: iter(x[0, 0, 0]), TypeError, "0-d"),
        (lambda x: write_to(tw.broadcast_to(x, (2, 3, 4, 5))[0], 0, 1), ValueError, "read-only"),
        (lambda x: write_to(x, 0, tw.ones(4)), ValueError, "broadcast"),
        (lambda x: write_to(x, [0, 1], tw.ones((3, 4, 5))), ValueError, "broadcast"),
        (lambda x: write_to(x.astype(int), 0, float("nan")), ValueError, "does not fit"),
        (lambda x: write_to(x.astype("uint8"), 0, 300.0), OverflowError, "300"),
        (lambda x: write_to(x.astype("uint8"), (0, 0), [300] * 5), OverflowError, "300"),
        (lambda x: x.astype("i8"), TypeError, "int8 to candle but int64 to NumPy"),
        (lambda x: tw.asarray([1], "u8"), TypeError, "uint8 to candle but uint64 to NumPy"),
        (lambda x: x + np.ma.masked_array([1.0], [True]), TypeError, "mask"),
        (lambda x: x + [[1], [2, 3]], ValueError, "cannot make an array"),  # noqa: RUF005
        (lambda x: x[::0], ValueError, "zero"),
        (lambda x: x[1.5:], TypeError, "integers"),
        (lambda x: x.sum(axis=2**70), OverflowError, "64 bits"),
        (lambda x: add_to(x.astype(int), 0.5), TypeError, "float64"),
        (lambda x: add_to(x[0], x), ValueError, "shape"),
        (lambda x: tw.concat([x, x[0]]), ValueError, "differ"),
        (lambda x: tw.concat([]), ValueError, "0 inputs"),
        (lambda x: tw.nn.gelu(x, "fast"), ValueError, "approximate"),
        (lambda x: tw.zeros((2,) * 33), ValueError, "at most 32"),
        (lambda x: tw.zeros(-1), ValueError, "negative"),
        (lambda x: tw.asarray(["a"]), TypeError, "not a supported dtype"),
        (lambda x: tw.asarray([[1], [2, 3]]), ValueError, "cannot make an array"),
        (lambda x: tw.asarray(np.ma.masked_less(A, 3)), TypeError, "mask"),
        (pickle.dumps, TypeError, "pickled"),
    ],
)
def test_mistakes_raise_at_the_call(dev, call, kind, cause):
    x = tw.asarray(A)
    with pytest.raises(kind, match=cause) as caught:
        call(x)
    assert isinstance(caught.value, tw.TensorwireError)
    assert dev.stats().round_trips == 0
    assert_same(x.numpy(), A)


def test_arrays_of_two_connections_do_not_mix(server, dev):
    x = tw.asarray(A)
    with server.connect() as other:
        y = tw.ones(5)
        assert (x.device, y.device) == (dev, other)
        with pytest.raises(ValueError, match="two connections"):
            x + y
        assert_same((tw.asarray(x, device=other) + y).numpy(), A + np.ones(5))
    assert tw.ones(1).device is dev


def assign(key, values):
    def program(xp, x):
        x[key(xp, x) if callable(key) else key] = values(x) if callable(values) else values
        return x

    return program


def double_where(xp, x):
    x[x > 17] *= 2
    return x


def write_through_a_computed_index(xp, x):
    row = x[x[:, 0, 0].argmax()]
    row += 10
    x[x[:, 1, 1].argmin(), 2, 2] = -1
    return x


def running_totals(xp, x):
    total, totals = x.sum() * 0, []
    for i in range(3):
        total += x[i, 0, 1]
        totals.append(total)
    count = (x > 3).sum()
    count /= 2
    kept = xp.zeros((), dtype=x.dtype)
    alias = kept
    kept += 1
    return xp.stack([*totals, count.astype(x.dtype), alias])


@pytest.mark.parametrize(
    "program",
    [
        assign([0, 2, 0], 7),
        assign((slice(None), [0, 1]), lambda x: x[:, [1, 0]]),
        assign(([[0], [-1]], slice(None, None, -2), [1, 4, 1]), lambda x: x[0, :2, 0]),
        assign((slice(1, None), [3, 0], [-1, 2]), [[1, 2], [3, 4]]),
        assign(lambda xp, x: (..., xp.asarray([4, -5])), lambda x: x[None, ..., :2] + 1),
        assign(lambda xp, x: x[:, :, 0] > 25, np.arange(5)),
        assign([], 1),
        assign(0, 2**70),
        double_where,
        write_through_a_computed_index,
        running_totals,
        lambda xp, x: assign(lambda xp, y: y > 1, 0)(xp, x[1, 1, 1, ...]),
        lambda xp, x: xp.stack([np.sum(x), np.max(x), np.mean(x), np.std(x, dtype="f8").astype("f4").clip(0, 9)]),
        lambda xp, x: x.astype("u1").clip(-1, 300),
        lambda xp, x: xp.stack(divmod(x, 7)),
        lambda xp, x: xp.flip(xp.reshape([1, 2, 3, 4], (2, 2))) + xp.zeros_like([1, 2]),
        lambda xp, x: xp.isfinite(xp.asarray([1j, complex(1, np.inf), complex(np.nan, 0)])),
    ],
)
def test_programs_behave_as_in_numpy(each, program):
    with np.errstate(all="ignore"):
        assert_same(program(tw, tw.asarray(A, device=each)).numpy(), program(np, A.copy()))
