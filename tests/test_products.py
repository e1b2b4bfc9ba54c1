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
