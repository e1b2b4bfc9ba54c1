"""What the compiler promises beyond right values: few kernels, few compiles, and no needless memory."""

import shutil

import numpy as np
import pytest

import tensorwire as tw
from programs import assert_same
from servers import Server
from standin import open_standin
from tensorwire_schemas.graph import encode_graph
from tensorwire_server.backends.cpu import CpuBackend
from tensorwire_server.cache import Cache
from tensorwire_server.engine import Call, Engine
from tensorwire_server.executor import finish
from tensorwire_server.memory import Pool

A = np.random.default_rng(0).standard_normal((300, 400), "float32")


def growth(device, action):
    before = device.stats()
    action()
    after = device.stats()
    return {name: getattr(after, name) - getattr(before, name) for name in before.__slots__}


def gelu_row_sum(xp, x):
    return (0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x**3)))).sum(axis=1)


def plain_softmax(xp, x):
    weights = xp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (gelu_row_sum, 1),
        (plain_softmax, 1),
        (lambda xp, x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), 1),
        (lambda xp, x: (x * 2).T + x.T[::-1] * xp.arange(300), 1),
        (lambda xp, x: xp.tanh(x @ x.T / 400 + 1), 1),
    ],
)
def test_kernel_counts(dev, function, kernels):
    x, results = tw.asarray(A).realize(), []
    grown = growth(dev, lambda: results.append(function(tw, x).numpy()))
    assert grown["round_trips"] == 1
    # A device with more processors than these have rows splits the reduction in two.
    assert grown["kernels_launched"] == kernels or dev.name != "cpu"
    np.testing.assert_allclose(results[0], function(np, A), rtol=1e-4, atol=1e-5)


def test_recording_computes_nothing(dev):
    x, kept = tw.asarray(A).realize(), []
    grown = growth(dev, lambda: kept.append(tw.exp(x) @ x.T))
    assert (grown["kernels_launched"], grown["round_trips"], grown["memory_used"]) == (0, 0, 0)
    assert growth(dev, kept[0].realize)["memory_used"] == 300 * 300 * 4


def test_a_small_graph_is_compiled_only_when_it_recurs(dev):
    x = tw.asarray(A[:2, :3]).realize()
    counts = [growth(dev, lambda: tw.cosh(tw.atan(x) - x).numpy()) for _ in range(3)]
    assert [count["kernels_compiled"] for count in counts] == [0, 1, 0]
    assert [count["kernels_launched"] for count in counts] == [3, 1, 1]


def test_new_lengths_offsets_and_scalars_do_not_recompile(dev):
    a = np.arange(40_000, dtype="float32")
    x = tw.asarray(a).realize()

    def sweep(steps):
        for i in steps:
            assert float((x[i : 20_000 + 3 * i] * float(i)).max()) == a[20_000 + 3 * i - 1] * np.float32(i)

    sweep(range(1, 3))
    assert growth(dev, lambda: sweep(range(3, 1000)))["kernels_compiled"] == 0


def test_dead_buffers_are_reused_in_place(tmp_path, device_name):
    """The limit leaves no room for a second copy of the array, so each of these must work where it lies."""
    with Server(tmp_path, "--memory-limit", "6MiB", device=device_name) as server, server.connect():
        a, x = np.zeros((1024, 1024), "float32"), tw.zeros((1024, 1024), tw.float32).realize()
        for i in range(3):
            for array, xp in ((a, np), (x, tw)):
                array[i] = xp.arange(1024)
                array[:, i + 5] = array[i] * 2
                array[1:] += 1
                array[i + 1 :, ::-1][[7, 2]] = array[0]
                array *= 0.5
                if i == 1:
                    x.realize()
                    array[...] = xp.arange(1024)
            x.realize()
        del array
        x = tw.nn.relu(x) + 1
        np.testing.assert_array_equal(x.numpy(), a + 1)
        with pytest.raises(MemoryError):
            (x + 1).realize()


def test_memory_that_something_else_holds_is_not_overwritten(each):
    x = tw.asarray(A, device=each)
    each.save("held", x)
    duplicate, loaded = x.copy().realize(), each.load("held")
    x[0] = 1
    loaded += 1
    tw.realize(x, loaded)
    np.testing.assert_array_equal(duplicate.numpy(), A)
    np.testing.assert_array_equal(each.load("held").numpy(), A)
    each.delete("held")


def test_temporaries_of_growing_size_share_memory(tmp_path):
    with Server(tmp_path, "--memory-limit", "16MiB") as server, server.connect():
        x = piece = tw.ones(4096, tw.float32)
        for _ in range(199):
            x = tw.concat([x, piece])
        assert float(x.sum()) == 200 * 4096


def test_long_chains(dev):
    x = tw.zeros(16, tw.int32)
    for _ in range(100_000):
        x = x + 1
    assert x.tolist() == [100_000] * 16
    doubled = tw.ones(3)
    for _ in range(100):
        doubled = doubled + doubled
    assert doubled.tolist() == [2.0**100] * 3


def test_a_kernel_with_very_many_inputs(each):
    parts = [tw.full(40, i, tw.int32, device=each) for i in range(300)]
    tw.realize(*parts)
    assert sum(part[::2] for part in parts).tolist() == [sum(range(300))] * 20


def test_dropped_arrays_free_their_memory(dev):
    start = dev.stats().memory_used
    x = tw.asarray(A)
    view, total = x[::2], (x + 1).realize()
    assert dev.stats().memory_used - start == 2 * A.nbytes
    del x, total
    assert dev.stats().memory_used - start == A.nbytes
    del view
    assert dev.stats().memory_used == start


def test_uploads_in_an_unread_loop_do_not_pile_up(dev):
    start, total = dev.stats().memory_used, tw.zeros(A.shape, tw.float32)
    for _ in range(20):
        total = total + tw.asarray(A)
        assert dev.stats().memory_used - start <= 3 * A.nbytes
    np.testing.assert_allclose(total.numpy(), 20 * A, rtol=1e-5)


@pytest.mark.parametrize("read", [lambda row: row * 2, lambda row: row.copy(), lambda row: row[:1] + row[1:2]])
def test_reads_between_writes_do_not_keep_old_versions(tmp_path, read):
    with Server(tmp_path, "--memory-limit", "6MiB") as server, server.connect():
        results = []
        for xp in (np, tw):
            x, rows, total = xp.zeros((1024, 1024), dtype="float32"), [], 0
            for i in range(100):
                x[i // 2] = i
                rows.append(read(x[i // 2]))
                total = total + x[:, 0].sum()
            results.append(np.asarray(xp.stack(rows) + total))
        np.testing.assert_array_equal(*results)


def test_the_tape_is_not_cut_inside_a_large_expression(tmp_path):
    with Server(tmp_path, "--memory-limit", "8MiB") as server, server.connect():
        p, q = tw.full((2000, 1), 3.0).realize(), tw.ones((1, 4000)).realize()
        for earlier in range(4088, 4096):
            c = tw.zeros(())
            for _ in range(earlier):
                c = -c
            total = float(((p - q) ** 2).sum() + c)
            assert total == 4 * 2000 * 4000


def test_a_long_kernel_runs_in_pieces_with_the_same_result():
    engine = Engine(Pool(CpuBackend(2), 1 << 30), "compiled")
    engine.pool.backend.target = engine.pool.backend.target._replace(slice_work=10_000)
    graph = encode_graph([("tensor",), ("square", (0,)), ("sum", (1,)), ("negative", (0,))], fetch=[2, 3])
    job, pauses = engine.run(Call(graph, [engine.pool.upload(A)], 0, [False], 0)), 0
    finish(engine.run(Call(graph, [engine.pool.upload(A)], 0, [False], 0)))  # compiles
    try:
        while True:
            next(job)
            pauses += 1
    except StopIteration as stop:
        total, negated = map(engine.pool.download, stop.value.fetched)
    assert pauses > 2 * engine.launched
    np.testing.assert_array_equal(negated, -A)
    np.testing.assert_allclose(total, (A.astype(float) ** 2).sum(), rtol=1e-6)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("names", [("var", "mean"), ("mean", "std"), ("min", "max", "sum")])
def test_reductions_of_one_array_share_its_sweep(dev, names, axis):
    a = np.tile(A, (8, 2))
    x = tw.asarray(a).realize()
    alone = growth(dev, lambda: x.sum(axis).realize())["kernels_launched"]
    results = [getattr(x, name)(axis) for name in names]
    assert growth(dev, lambda: tw.realize(*results))["kernels_launched"] == alone
    for name, result in zip(names, results):
        np.testing.assert_allclose(result.numpy(), getattr(a.astype(float), name)(axis), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("first", [0, 1, 3e7, -3e7])
def test_a_variance_keeps_its_digits_beside_a_large_mean_or_an_outlier(each, first):
    a = 2**24 + 2 * np.random.default_rng(0).integers(0, 2, (5000, 3)).astype("float32")
    a[0] += first
    np.testing.assert_allclose(tw.asarray(a, device=each).var(0).numpy(), a.var(0, dtype=np.longdouble), rtol=2e-7)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "int64"])
def test_operands_that_lie_across_each_other(each, dtype):
    a = np.random.default_rng(0).integers(0, 9, (2, 3, 301, 141)).astype(dtype)
    b = a[::-1].transpose(0, 3, 1, 2).copy()
    x, y = tw.asarray(a, device=each), tw.asarray(b, device=each)
    assert_same(
        tw.maximum(x[:, :, 1:], y.transpose(0, 2, 3, 1)[:, :, :-1]).numpy(), np.maximum(a[:, :, 1:], a[::-1, :, :-1])
    )


@pytest.mark.parametrize("columns", [2048, 2051])
def test_results_too_large_for_the_caches(dev, columns):
    a = np.resize(A, (3100, columns))
    x = tw.asarray(a)
    assert_same((x + x[0]).numpy(), a + a[0])
    np.testing.assert_allclose(tw.nn.softmax(x).numpy(), plain_softmax(np, a), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "float32", "int64"])
def test_large_operands_that_run_backwards(each, dtype):
    a = (A * 3).astype(dtype)
    x, y, b = tw.asarray(a, device=each), tw.zeros(a.shape, dtype, device=each), np.zeros_like(a)
    for source, target in ((x, y), (a, b)):
        target[:, :0:-1] = source[::-1, 1:] * source[:, -2::-1]
    assert_same(y.numpy(), b)
    assert_same(x[::-1, ::-1].argmax(1).numpy(), a[::-1, ::-1].argmax(1))


@pytest.mark.parametrize(
    "shapes", [((1100, 30), (30, 40)), ((2, 5, 20, 30), (5, 30, 40)), ((3, 1100, 30), (3, 30, 40))]
)
@pytest.mark.parametrize("backend", ["cpu", "standin"])
def test_a_long_library_product_runs_in_pieces(backend, shapes, require):
    device = CpuBackend(2) if backend == "cpu" else require(shutil.which("g++"), "g++") and open_standin()
    device.target = device.target._replace(slice_work=1000, registers=None)
    engine = Engine(Pool(device, 1 << 30), "compiled")
    a, b = (np.random.default_rng(0).integers(0, 9, shape).astype("float32") for shape in shapes)
    graph = encode_graph([("tensor",), ("tensor",), ("matmul", (0, 1))], fetch=[2])
    call = Call(graph, [*map(engine.pool.upload, (a, b))], 0, [False] * 2, 0)
    assert_same(engine.pool.download(*finish(engine.run(call)).fetched), a @ b)
    assert len([*engine.run(call)]) >= 4


def test_a_thousand_lengths_leave_the_caches_bounded():
    engine = Engine(Pool(CpuBackend(2), 1 << 30), "compiled")
    engine.plans = Cache(2000)
    for size in np.arange(2, 1002).repeat(2).tolist():
        graph = encode_graph([("iota", (), {"size": size}), ("sum", (0,))], fetch=[1])
        assert engine.pool.download(*finish(engine.run(Call(graph, [], 0, [], 0))).fetched) == size * (size - 1) // 2
    assert 10 < len(engine.plans) < 100
    assert len(engine.compiler.kernels) == 1


def test_shapes_that_come_once_do_not_push_out_a_plan_that_recurs():
    engine = Engine(Pool(CpuBackend(2), 1 << 30), "compiled")
    for size in (2, 2, *range(3, 500)):
        finish(engine.run(Call(encode_graph([("iota", (), {"size": size})], fetch=[0]), [], 0, [], 0)))
    assert len(engine.plans) == 1
