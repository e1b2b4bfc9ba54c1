"""Each op against NumPy, or against exact arithmetic, on every path."""

import math

import numpy as np
import pytest

import tensorwire as tw
from programs import DTYPES, EPSILON, EXACT_BINARY, EXACT_UNARY, FLOATS, INTEGERS, REAL, assert_same, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = sorted({*EXACT_BINARY} - {"maximum", "minimum"})


def edges(dtype):
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
        return np.array([value for value in values if value >= info.min], dtype)
    return np.array([np.nan, -np.inf, -7.5, -2, -1e-40, -0.0, 0, 1e-7, 0.1, 0.5, 1.5, 2, 2.5, 240, np.inf]).astype(
        dtype
    )


def run_all(cases):
    """Computes (name, remote, expected) together, which lets them share kernels, and compares them."""
    tw.realize(*[remote for _, remote, _ in cases])
    for name, remote, expected in cases:
        assert_same(remote.numpy(), np.asarray(expected), name)


@pytest.mark.parametrize(
    "dtype", [tw.int8, tw.uint16, tw.int64, tw.uint64, tw.bfloat16, tw.float32, tw.float64], ids=str
)
def test_exact_ops_on_every_pair_of_edge_values(each, dtype):
    a, b = np.meshgrid(edges(dtype), edges(dtype))
    x, y = tw.asarray(a, device=each), tw.asarray(b, device=each)
    allowed = [name for name in NAMES + EXACT_UNARY if dtype in INTEGERS or not name.startswith("bitwise")]
    total, expected = [], []
    for name in allowed:
        operands = ((x, y), (a, b)) if name in NAMES else ((x,), (a,))
        total.append(getattr(tw, name)(*operands[0]))
        # ml_dtypes gives -0.0 for sign(-0.0), where NumPy gives 0.0 for each of its own floats.
        expected.append(getattr(np, name)(*operands[1]) if name != "sign" else np.sign(a) + np.zeros_like(a))
    # One last op that uses them all puts them in one kernel, which keeps this test quick.
    anything = sum(result != 0 for result in total)
    run_all([*zip(allowed, total, expected), ("all", anything, sum(result != 0 for result in expected))])


def test_ops_that_look_at_signs(each):
    a, b = np.meshgrid(edges(tw.float32)[1:], edges(tw.float32)[1:])
    x, y = tw.asarray(a, device=each), tw.asarray(b, device=each)
    run_all([
        ("copysign", tw.copysign(x, y) * tw.signbit(y), np.copysign(a, b) * np.signbit(b)),
        ("round", tw.round(x) + tw.reciprocal(y), np.round(a) + np.reciprocal(b)),
        ("clip", tw.clip(x, -1, y) + 0, np.clip(a, -1, b) + 0),
    ])  # fmt: skip


def test_maximum_propagates_nan_from_either_side_and_any_place(each):
    a = np.ones((70, 70), "float32")
    a[np.arange(69), np.arange(69)] = np.nan
    x = tw.asarray(a, device=each)
    run_all([
        ("rows", x.max(1), a.max(1)),
        ("columns", x.min(0), a.min(0)),
        ("argmax", x.argmax(1), a.argmax(1)),
        ("pairs", tw.maximum(x, x[::-1]), np.maximum(a, a[::-1])),
    ])  # fmt: skip


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_narrow_floats_convert_exactly(each, dtype):
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    assert_same(tw.asarray(codes, device=each).astype(tw.float64).numpy(), codes.astype(float))
    # Around each midpoint between two values, where rounding twice would go wrong.
    finite = np.unique(codes.astype(float)[np.isfinite(codes)])
    middles = np.concatenate([(finite[1:] + finite[:-1]) / 2, finite[[0, -1]] * 1.03, [np.nan, np.inf, 1e300, 1e-300]])
    for wide in (middles, middles.astype("float32")):
        values = np.concatenate([wide, np.nextafter(wide, np.inf), np.nextafter(wide, -np.inf)])
        assert_same(tw.asarray(values, device=each).astype(dtype).numpy(), values.astype(dtype))


def test_powers(each):
    a, whole = sample(np.random.default_rng(1), tw.float32, 50), np.arange(-20, 30, dtype="int32")
    x, n = tw.asarray(a, device=each), tw.asarray(whole, device=each)
    for power in (2, 3, 4, 0.5, -1, 2.0, 1.7, 0):
        np.testing.assert_allclose((x**power).numpy(), a**power, rtol=4 * EPSILON[tw.float32], strict=True)
    run_all([("cube", n**3, whole**3), ("wraps", n ** abs(n), whole ** abs(whole)), ("float", n**2.0, whole**2.0)])
    with pytest.raises(ValueError, match="-1"):
        n**-1
    with pytest.raises(ValueError, match="negative power"):
        (n**n).numpy()


@pytest.mark.parametrize("dtype", [tw.float32, tw.float64], ids=str)
@pytest.mark.parametrize(("shape", "axis"), [((300_001,), 0), ((3, 40_000), 1), ((40_000, 9), 0)])
def test_sums_are_as_accurate_as_numpys(each, dtype, shape, axis):
    a = (0.1 + np.random.default_rng(2).random(shape) * 1e-3).astype(dtype)
    exact = np.apply_along_axis(math.fsum, axis, a)
    error = np.abs(tw.asarray(a, device=each).sum(axis).numpy() - exact).max()
    assert error <= max(np.abs(a.sum(axis) - exact).max(), 2 * np.spacing(dtype.type(exact.max())))


def test_narrow_sums_accumulate_in_float32(each):
    assert float(tw.ones(4096, tw.float16, device=each).sum()) == 4096
    assert float(tw.full(70_000, 2, tw.bfloat16, device=each).mean()) == 2


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
def test_statistics(each, axis):
    a = (np.random.default_rng(3).standard_normal((5, 40, 33)) + 1000).astype("float32")
    x, exact = tw.asarray(a, device=each), a.astype(float)
    np.testing.assert_allclose(x.mean(axis).numpy(), exact.mean(axis), rtol=2e-7)
    np.testing.assert_allclose(x.std(axis, ddof=1).numpy(), exact.std(axis, ddof=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((300, 700), (700,)),
        ((700,), (700, 300)),
        ((100_000,), (100_000,)),
        ((2, 1, 9, 40), (3, 40, 7)),
        ((6, 1), (1, 5)),
    ],
)
def test_matmul(each, left, right):
    random = np.random.default_rng(4)
    a, b = random.standard_normal(left, "float32"), random.standard_normal(right, "float32")
    got = (tw.asarray(a, device=each) @ b).numpy()
    assert got.dtype == "float32"
    assert np.all(np.abs(got - a.astype(float) @ b) <= 4 * EPSILON[tw.float32] * (np.abs(a) @ np.abs(b)))


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def test_nn_functions(each):
    random = np.random.default_rng(5)
    a = (random.standard_normal((3, 7, 50)) * 4).astype("float32")
    weight, bias = random.standard_normal((2, 50), "float32")
    x, e = tw.asarray(a, device=each), a.astype(float)
    centred = e - e.mean(-1, keepdims=True)
    cases = {
        "relu": (tw.nn.relu(x), np.maximum(e, 0)),
        "silu": (tw.nn.silu(x), e / (1 + np.exp(-e))),
        "gelu": (tw.nn.gelu(x), e / 2 * (1 + np.vectorize(math.erf)(e / 2**0.5))),
        "gelu tanh": (tw.nn.gelu(x, "tanh"), e / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (e + 0.044715 * e**3)))),
        "softmax": (tw.nn.softmax(x), softmax(e)),
        "softmax of columns": (tw.nn.softmax(x, axis=1), softmax(e, 1)),
        "log_softmax": (tw.nn.log_softmax(x), np.log(softmax(e))),
        "layer_norm": (
            tw.nn.layer_norm(x, weight, bias),
            centred / np.sqrt(e.var(-1, keepdims=True) + 1e-5) * weight + bias,
        ),
        "rms_norm": (tw.nn.rms_norm(x, weight), e / np.sqrt((e**2).mean(-1, keepdims=True) + 1e-6) * weight),
        "logaddexp": (tw.logaddexp(x, bias), np.logaddexp(e, bias)),
    }
    for name, (got, want) in cases.items():
        assert got.dtype == "float32"
        np.testing.assert_allclose(got.numpy(), want, rtol=2e-6, atol=2e-6, err_msg=name)


@pytest.mark.parametrize("queries", [1, 4])
def test_attention(each, queries):
    q, k, v = np.random.default_rng(6).standard_normal((3, 2, 9, 20), "float32")
    q, seen = q[:, -queries:], np.arange(9) != 2
    allowed = np.tril(np.ones((9, 9), bool))[-queries:] & seen
    want = softmax(np.where(allowed, q.astype(float) @ k.mT / 20**0.5, -np.inf)) @ v
    for mask in (seen, np.where(seen, 0, -np.inf).astype("float32")):
        got = tw.nn.attention(tw.asarray(q, device=each), k, v, mask, causal=True)
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-5, atol=1e-6)


def test_result_dtypes_are_numpys(dev):
    """No kernel runs: the client knows them at once."""
    numbers = [True, 1, 1.5, 1j]
    for first in DTYPES:
        a, x = np.ones(1, first), tw.ones(1, first)
        for second in DTYPES + numbers:
            if second == 1j and first in FLOATS[:2]:
                continue  # ml_dtypes treats a Python complex as a complex128
            b, y = (np.ones(1, second), tw.ones(1, second)) if isinstance(second, np.dtype) else (second, second)
            for name in ("add", "divide", "less"):
                assert getattr(tw, name)(x, y).dtype == getattr(np, name)(a, b).dtype, (name, first, second)
        for name in ("sum", "prod", "mean", "var", "exp", "abs", *["max", "argmin"] * (first in REAL)):
            if first not in FLOATS[:2] or name not in ("mean", "var"):
                assert getattr(tw, name)(x).dtype == getattr(np, name)(a).dtype, (name, first)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_edge_shapes_pass_through_every_op(server, dev, shape):
    a = np.full(shape, 0.5, "float32")
    listed = {op["name"]: op["min_inputs"] for op in server.http.get("/v1/ops").json()["ops"]}
    shared = [name for name in listed if hasattr(tw, name) and isinstance(getattr(np, name, None), np.ufunc)]
    shared += ["sum", "prod", "mean", "var", "std", "max", "argmin", "any", "all", "flip", "squeeze"]
    assert len(shared) > 70
    for name in shared:
        try:
            want = np.asarray(getattr(np, name)(*[a] * listed[name]))
        except (TypeError, ValueError) as error:
            with pytest.raises(TypeError if isinstance(error, TypeError) else ValueError):
                getattr(tw, name)(*[tw.asarray(a)] * listed[name])
        else:
            got = getattr(tw, name)(*[tw.asarray(a)] * listed[name]).numpy()
            np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=name, strict=True)
