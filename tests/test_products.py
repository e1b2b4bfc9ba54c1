"""The CPU's generated matrix products, for each kind of processor. Small integers make every sum exact."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from programs import assert_same
from tensorwire_schemas.graph import encode_graph
from tensorwire_server.backends.base import Registers
from tensorwire_server.backends.cpu import CpuBackend
from tensorwire_server.engine import Call, Engine
from tensorwire_server.executor import finish
from tensorwire_server.memory import Pool

PROCESSORS = {"AVX-512": Registers(64, 32, 2), "AVX2": Registers(32, 16, 7), "NEON": Registers(16, 32, 1)}


@pytest.fixture(scope="module", params=PROCESSORS)
def engine(request):
    backend = CpuBackend(2)
    backend.target = backend.target._replace(registers=PROCESSORS[request.param])
    return Engine(Pool(backend, 1 << 30), "compiled")


def run(engine, arrays, nodes):
    """The last node's value, and how many kernels it took."""
    graph = encode_graph([*[("tensor",)] * len(arrays), *nodes], fetch=[len(arrays) + len(nodes) - 1])
    before = engine.launched
    (result,) = finish(engine.run(Call(graph, [*map(engine.pool.upload, arrays)], 0, [False] * len(arrays), 0))).fetched
    return engine.pool.download(result), engine.launched - before


def whole(random, shape, dtype="float32"):
    return random.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [
        ((), 2, 2, 2),
        ((), 13, 2100, 301),
        ((), 1601, 17, 67),
        ((), 401, 33, 5),
        ((3, 2), 37, 65, 49),
        ((5,), 3, 40, 200),
    ],
)
@pytest.mark.parametrize("turned", ["", "b", "ar"])
def test_a_product_with_what_follows_it_is_one_kernel(engine, batch, m, k, n, turned):
    """`turned` names what is stored transposed: a, b or the result."""
    random, dtype = np.random.default_rng(m), "float64" if k == 65 else "float32"
    a, b, bias = whole(random, (*batch, m, k), dtype), whole(random, (*batch[1:], k, n), dtype), whole(random, n, dtype)
    stored = [x.mT.copy() if name in turned else x for name, x in zip("ab", (a, b))]
    first, second, last = ("matrix_transpose" if name in turned else "copy" for name in "abr")
    nodes = [(first, (0,)), (second, (1,)), ("matmul", (3, 4)), ("add", (5, 2)), ("relu", (6,)), (last, (7,))]
    result, kernels = run(engine, [*stored, bias], nodes)
    expected = np.maximum(a @ b + bias, 0)
    assert_same(result, expected.mT if "r" in turned else expected)
    assert kernels == 1


@pytest.mark.parametrize(
    ("shape", "outputs", "size", "stride", "groups", "dtype"),
    [
        ((3, 130, 9, 9), 20, 3, 1, 1, "float32"),
        ((1, 3, 75, 71), 9, 7, 2, 1, "float32"),
        ((2, 12, 30, 41), 10, 2, 5, 2, "float64"),
        ((2, 16, 11, 23), 70, 1, 1, 1, "float16"),
        ((2, 4, 11, 23), 7, 3, 1, 1, "float16"),
    ],
)
def test_convolutions(engine, shape, outputs, size, stride, groups, dtype):
    random = np.random.default_rng(outputs)
    x, weight = whole(random, shape, dtype), whole(random, (outputs, shape[1] // groups, size, size), dtype)
    result, _ = run(engine, [x, weight], [("conv2d", (0, 1), {"stride": stride, "groups": groups})])
    seen = sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]
    pairs = zip(np.split(seen, groups, 1), np.split(weight, groups))
    assert_same(result, np.concatenate([np.einsum("bcyxij,ocij->boyx", *pair) for pair in pairs], 1))


def test_an_infinity_reaches_only_its_own_row_and_column(engine):
    a, b = np.ones((19, 50), "float32"), np.ones((50, 83), "float32")
    a[18, 49] = b[0, 82] = np.inf
    assert_same(run(engine, [a, b], [("matmul", (0, 1))])[0], np.einsum("ik,kj", a, b))


def attention(q, k, v, scoring):
    with np.errstate(invalid="ignore"):
        scores = scoring(q.astype(float) @ k.astype(float).mT)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "depth", "features", "dtype"),
    [((2, 3), 1, 201, 64, 64, "float32"), ((), 131, 250, 5, 256, "float32"), ((4,), 64, 96, 33, 1, "float64")],
)
def test_attention_is_one_kernel(engine, batch, queries, keys, depth, features, dtype):
    """Some queries see no key in the first blocks, and one sees none at all."""
    random = np.random.default_rng(keys)
    shapes = (*batch, queries, depth), (*batch[1:], keys, depth), (*batch, keys, features)
    q, k, v = (random.standard_normal(shape, dtype) for shape in shapes)
    mask = (np.arange(keys) > random.integers(0, keys // 2, (queries, 1))) & (np.arange(queries)[:, None] != 7)
    causal = np.tri(queries, keys, keys - queries, bool)
    result, kernels = run(engine, [q, k, v, mask], [("attention", (0, 1, 2, 3), {"causal": True, "scale": 0.7})])
    expected = attention(q, k, v, lambda scores: np.where(mask & causal, 0.7 * scores, -np.inf))
    np.testing.assert_allclose(result, expected, rtol=0, atol=100 * np.finfo(dtype).eps)
    assert kernels == 1


@pytest.mark.parametrize(("axis", "fused"), [(-1, True), (-2, False)])
def test_attention_that_is_written_out_is_found(engine, axis, fused):
    q, k, v, bias = np.random.default_rng(0).standard_normal((4, 3, 40, 40), "float32")
    rows = {"axis": axis, "keepdims": True}
    nodes = [
        ("matrix_transpose", (1,)), ("matmul", (0, 4)), ("tanh", (5,)), ("add", (6, 3)), ("max", (7,), rows),
        ("subtract", (7, 8)), ("exp", (9,)), ("sum", (10,), rows), ("divide", (10, 11)), ("matmul", (12, 2)),
        ("add", (13, 0)),
    ]  # fmt: skip
    result, kernels = run(engine, [q, k, v, bias], nodes)
    weights = np.exp(np.tanh(q.astype(float) @ k.mT) + bias)
    np.testing.assert_allclose(result, weights / weights.sum(axis, keepdims=True) @ v + q, atol=1e-5)
    assert (kernels == 1) == fused


@pytest.mark.parametrize("value", [1.1, 1e37])
def test_attention_to_many_keys_neither_drifts_nor_overflows(engine, value):
    q, k = np.random.default_rng(0).random((8, 2), "float32"), np.full((500_000, 2), 0.3, "float32")
    k[0] = 1
    result, kernels = run(engine, [q, k, np.full_like(k, value)], [("attention", (0, 1, 2))])
    np.testing.assert_allclose(result, value, rtol=5e-6)
    assert kernels == 1


def test_a_narrow_weight_that_is_broadcast_over_the_channels(engine):
    x, weight = np.ones((1, 2, 8, 8), "float16"), np.ones((4, 1, 3, 3), "float16")
    result, _ = run(engine, [x, weight], [("broadcast_to", (1,), {"shape": (4, 2, 3, 3)}), ("conv2d", (0, 2))])
    assert_same(result, np.full((1, 4, 6, 6), 18, "float16"))
