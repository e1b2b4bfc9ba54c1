"""Work that is split to bound its scratch memory gives what it would give whole."""

import numpy as np
import pytest

import tensorwire as tw
from programs import assert_same
from servers import Server
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.ops import pieces
from tensorwire_server.backends.cpu import CpuBackend
from tensorwire_server.engine import Call, Engine
from tensorwire_server.executor import finish
from tensorwire_server.memory import Pool


def run(op, arrays, params):
    """A convolution is split only for a device whose products go to BLAS."""
    backend = CpuBackend(2)
    backend.target = backend.target._replace(registers=None)
    engine = Engine(Pool(backend, 1 << 30), "compiled" if op == "conv2d" else "reference")
    graph = encode_graph([("tensor",), ("tensor",), (op, (0, 1), params)], fetch=[2])
    (result,) = finish(engine.run(Call(graph, [*map(engine.pool.upload, arrays)], 0, [False] * 2, 0))).fetched
    return engine.pool.download(result), engine.launched


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_convolutions(monkeypatch, op, seed):
    random = np.random.default_rng(seed)
    arrays = [
        random.integers(-2, 3, shape).astype(float) for shape in ((2, 6, 19, 17), (6, 3, *random.integers(1, 5, 2)))
    ]
    params = {name: random.integers(1, 5, 2).tolist() for name in ("stride", "padding", "dilation")} | {"groups": 2}
    params |= {"output_padding": random.integers(0, 9, 2).tolist()} if "transpose" in op else {}
    whole, steps = run(op, arrays, params)
    monkeypatch.setattr(pieces, "SCRATCH_BYTES", int(random.choice([1, 500, 2000])))
    split, more_steps = run(op, arrays, params)
    assert more_steps > steps
    assert_same(split, whole)


def test_an_infinity_reaches_only_the_outputs_that_it_lands_on(each):
    ones, inf = tw.ones((1, 1, 3), device=each), np.inf
    assert tw.nn.conv_transpose1d([[[inf, 1]]], ones, stride=2).tolist() == [[[inf, inf, inf, 1, 1]]]
    assert tw.nn.conv_transpose1d(ones[..., :2], [[[1, inf, 1]]]).tolist() == [[[1, inf, inf, 1]]]


def test_memory_follows_the_input_and_the_result(tmp_path, device_name):
    with Server(tmp_path, "--memory-limit", "8MiB", device=device_name) as server, server.connect():
        cropped = tw.nn.conv_transpose2d(tw.ones((1, 1, 2, 2)), tw.ones((1, 1, 3, 3)), stride=10_000, padding=5000)
        assert cropped.tolist() == [[[[0] * 3] * 3]]
        for resize in (tw.nn.upsample_bilinear2d, tw.nn.upsample_nearest2d):
            for shape in ((20_000, 2), (2, 20_000)):
                assert float(resize(tw.asarray(np.ones((1, 1, *shape))), shape[::-1]).sum()) == 40_000
