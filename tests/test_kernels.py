"""Custom kernels written as Python functions, on every back end."""

import math
import operator
import shutil

import numpy as np
import pytest

import tensorwire as tw
from programs import EPSILON, FLOATS, INTEGERS, assert_same
from standin import open_standin
from tensorwire import IO, ErasedTensor, Output
from tensorwire_schemas.graph import encode_graph
from tensorwire_server.backends.cpu import CpuBackend
from tensorwire_server.compiler import plan
from tensorwire_server.engine import Call, Engine
from tensorwire_server.executor import finish
from tensorwire_server.memory import Pool
from test_ops import edges

A = np.random.default_rng(0).standard_normal((7, 300), "float32")
mut = ErasedTensor.of_view_mut


@tw.kernel
def rms_norm(k, x, weight, out, eps):
    lines = weight.len()
    row, total = x.as_linear_slice(k.block_idx * lines, lines), k.variable(0.0)
    for i in k.range(k.thread_idx, lines, k.block_dim):
        total += (row.read(i) ** 2).sum()
    scale = 1 / k.sqrt(k.block_sum(total) / (lines * x.vector_size()) + eps)
    for i in k.range(k.thread_idx, lines, k.block_dim):
        out.write(k.block_idx * lines + i, row.read(i) * scale * weight.read(i))


@pytest.mark.parametrize(("threads", "n"), [(1, 1), (37, 1), (64, 4), (1024, 3)])
def test_rms_norm(each, threads, n):
    x, weight = (ErasedTensor.of_view(tw.asarray(a, device=each), n) for a in (A, A[0]))
    got = rms_norm[len(A), threads](x, weight, Output(A.shape, "f32", n), 0.25).numpy()
    np.testing.assert_allclose(got, A / np.sqrt((A.astype(float) ** 2).mean(1, keepdims=True) + 0.25) * A[0], 1e-5)


def test_new_lengths_grids_and_numbers_do_not_recompile(dev):
    def run(rows, columns, eps):
        x = tw.asarray(A[:rows, :columns])
        return rms_norm[rows, 32](x, x[0], Output(x.shape, "f32"), eps).numpy()

    run(3, 100, 0.1)
    before = dev.stats()
    assert run(5, 77, 0.3).shape == (5, 77)
    after = dev.stats()
    assert (after.kernels_compiled - before.kernels_compiled, after.round_trips - before.round_trips) == (0, 1)


@tw.kernel
def tiled_matmul(k, a, b, out, rows, inner, columns, *, tile):
    left, right = k.shared(tile * tile, a.dtype), k.shared(tile * tile, a.dtype)
    y, x = divmod(k.thread_idx, tile)
    down, across = divmod(k.block_idx, (columns + tile - 1) // tile)
    row, column, total = down * tile + y, across * tile + x, k.variable(0, a.dtype)
    for start in k.range(0, inner, tile):
        left.write(k.thread_idx, k.select(start + x < inner, a.read_checked(row * inner + start + x), 0))
        right.write(k.thread_idx, b.read_checked((start + y) * columns + column))
        k.barrier()
        for i in k.range(tile):
            total += left.read(y * tile + i) * right.read(i * tile + x)
        k.barrier()
    with k.when((row < rows) & (column < columns)):
        out.write(row * columns + column, total)


@pytest.mark.parametrize("tile", [4, 18])
def test_shared_memory_and_barriers_in_a_loop(each, tile):
    a, b = (np.random.default_rng(1).integers(-9, 9, shape, "int32") for shape in ((21, 50), (50, 19)))
    blocks = -(-21 // tile) * -(-19 // tile)
    x, y = tw.asarray(a, device=each), tw.asarray(b.T, device=each).T
    got = tiled_matmul[blocks, tile * tile](x, y, Output((21, 19), "i32"), 21, 50, 19, tile=tile)
    assert_same(got.numpy(), a @ b)


@tw.kernel
def collatz(k, starts, steps):
    for i in k.range(k.index, starts.len(), k.grid_dim * k.block_dim):
        n, count, previous = k.variable(starts.read(i)), k.variable(0), k.variable(0)
        for _ in k.range(i % 40):
            with k.when(n != 1):
                old = n.get()
                n.assign(k.select(n % 2, 3 * n + 1, n // 2))
                previous.assign(old)
                count += 1
        steps.write(i, k.line(n, count, previous))


def test_threads_may_loop_and_branch_apart(each):
    want = []
    for i, n in enumerate(range(1, 201)):
        count = previous = 0
        while count < i % 40 and n != 1:
            n, previous, count = 3 * n + 1 if n % 2 else n // 2, n, count + 1
        want.append([n, count, previous])
    assert collatz[2, 45](tw.arange(1, 201, device=each), Output((200, 3), "i64", 3)).tolist() == want


def test_variables_that_swap_in_a_loop(each):
    @tw.kernel
    def fibonacci(k, out):
        pair = k.variable(k.line(k.thread_idx, 1))
        for _ in k.range(10):
            pair.assign(k.line(pair[1], pair[0] + pair[1]))
        for _ in k.range(3):
            pair.assign(k.line(pair[1], pair[0]))
        out.write(k.thread_idx, pair)

    assert fibonacci[1, 40](Output((40, 2), "i64", 2)).tolist() == [[55 * t + 89, 34 * t + 55] for t in range(40)]


def test_a_loop_keeps_its_bounds_and_variables_keep_their_meaning(each):
    @tw.kernel
    def count(k, out):
        p, pair = k.variable(0), k.variable(0, width=2)
        old = p.cast("i64")
        for i in k.range(p, 4):
            out.write(p, i + old)
            p += 1
            pair[1] += i
            for each_half in pair:
                each_half += 1
        out.write(4, pair[0] * 100 + pair[1])

    assert count[1, 1](Output(5, "i64")).tolist() == [0, 1, 2, 3, 410]


def test_numbers_lose_neither_range_nor_precision(each):
    @tw.kernel
    def mixed(k, small, half, out, n, big, *, zero):
        results = small.read(0) < n, (k.index + big) / 1, half.read(0) / big
        floors = [(k.index + a) // b for a, b in ((1.0, 0.1), (-1.0, math.inf), (1.0, 0.0))]
        out.write(0, k.line(*[x.cast("f64") for x in (*results, *floors, (k.index + 3) ** 3, 1 / (k.index * zero))]))

    small, half = tw.asarray([255], "uint8", device=each), tw.ones(1, "float16")
    for zero in (0.0, -0.0):
        got = mixed[1, 1](small, half, Output(8, "f64", 8), 256, 2**24 + 1, zero=zero).tolist()
        assert got == [1, 2**24 + 1, 2.0**-24, 9, -1, math.inf, 27, math.copysign(math.inf, zero)]


@pytest.mark.parametrize("together", [False, True], ids=["in a thread", "around a barrier"])
@pytest.mark.parametrize("backend", ["cpu", "standin"])
def test_a_kernel_that_holds_the_device_is_halted(monkeypatch, require, backend, together):
    """With no static allowance, only the time limit can end this."""

    @tw.kernel
    def spin(k, out):
        for i in k.range(1 << 40):
            out.write(0, i)
            if together:
                k.barrier()

    device = CpuBackend(2) if backend == "cpu" else require(shutil.which("g++"), "g++") and open_standin()
    device.target = device.target._replace(slice_work=1 << 50, thread_work=1 << 60)
    monkeypatch.setattr(plan, "KERNEL_SECONDS", 0.1)
    engine = Engine(Pool(device, 1 << 20))
    graph = encode_graph([("tensor",), ("kernel", (0,), spin[3, 32].kernel(Output(1, "i64")).params())], fetch=[1])
    (result,) = finish(engine.run(Call(graph, [engine.pool.upload(np.zeros(1, int))], 0, [True], 0))).fetched
    with pytest.raises(tw.LimitError, match="held the device"):
        result.report()


def test_a_barrier_orders_stores_to_an_operand_and_may_be_conditional(each):
    @tw.kernel
    def reverse_odd_blocks(k, x, flags):
        with k.when(flags.read(k.block_idx)):
            mine = x.read(k.index)
            k.barrier()
            x.write(k.block_idx * k.block_dim + k.block_dim - 1 - k.thread_idx, mine)
            k.barrier()
            x.write(k.index, x.read(k.index) - k.block_max(mine) * 1000 + k.block_min(mine))

    a = np.arange(900).reshape(3, 300)
    x = tw.asarray(a, device=each)
    assert reverse_odd_blocks[3, 300](mut(x), tw.asarray([False, True, False], device=each)) is None
    a[1] = a[1, ::-1] - 599_000 + 300
    assert_same(x.numpy(), a)


def test_checked_and_masked_access(each):
    @tw.kernel
    def shifted(k, x, zeros, masked, nothing):
        i = k.index - 2
        zeros.write_checked(k.index, x.read_checked(i, 2) + nothing.read_checked(0))
        window = masked.as_linear_slice_mut(1, 4)
        window.write_checked(k.index, x.read_masked(i, k.line(-1.0, np.float32(-2))))

    x, masked = tw.asarray(np.arange(1, 7, dtype="float32"), device=each), tw.full((6, 2), 9, "float32")
    empty = tw.zeros(0, "float32")
    zeros = shifted[3, 40](ErasedTensor.of_view(x, 2), Output((6, 2), "f32", 2), mut(masked, 2, IO.WriteOnly), empty)
    assert zeros.tolist() == [[0, 0], [0, 0], [1, 2], [3, 4], [5, 6], [0, 0]]
    assert masked.tolist() == [[9, 9], [-1, -2], [-1, -2], [1, 2], [3, 4], [9, 9]]


@pytest.mark.parametrize("start", [-(2**63), -20, 2**63 - 20])
def test_indexes_wrap_like_any_integer(each, start):
    @tw.kernel
    def compare(k, out, start):
        i, turns = k.thread_idx + start, k.variable(0)
        with k.when(i >= start):
            for _ in k.range(i, start + 15, 4):
                turns += 1
        out.write(k.thread_idx, k.line(i < 0, i >= start + 5, i.cast("u64") < 7, turns))

    i = np.arange(37) + start
    turns = [len(range(n, start + 15, 4)) * (n >= start) for n in i.tolist()]
    want = np.stack([i < 0, i >= start + 5, i.astype("uint64") < 7, turns], 1)
    assert_same(compare[1, 37](Output((37, 4), "i64", 4), start).numpy(), want)


OPERATORS = "add sub mul floordiv mod and_ or_ xor lshift rshift lt le eq ne gt ge".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS], ids=str)
def test_operators_mean_what_numpys_do(each, dtype):
    names = OPERATORS if dtype in INTEGERS else ["add", "sub", "mul", "truediv", *OPERATORS[-6:]]
    a, b = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))

    @tw.kernel
    def everything(k, x, y, out):
        p, q = x.read(k.index), y.read(k.index)
        results = [getattr(operator, name)(p, q).cast(dtype) for name in names]
        out.write(k.index, k.line(*results, -p, abs(p)))

    out = Output((len(a), len(names) + 2), dtype, len(names) + 2)
    got = everything[1, len(a)](tw.asarray(a, device=each), tw.asarray(b, device=each), out).numpy()
    with np.errstate(all="ignore"):
        wide = [x if dtype in INTEGERS or dtype.itemsize > 2 else x.astype("float32") for x in (a, b)]
        want = [*(getattr(operator, name)(*wide) for name in names), -wide[0], abs(wide[0])]
        for column, name, expected in zip(got.T, [*names, "neg", "abs"], want):
            assert_same(column, expected.astype(dtype), name)


def test_math_functions(each):
    names = [
        "sqrt",
        "exp",
        "expm1",
        "log",
        "log1p",
        "log2",
        "log10",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atanh",
        "erf",
        "floor",
    ]

    @tw.kernel
    def functions(k, x, out):
        v = x.read(k.index)
        out.write(k.index, k.line(*[getattr(k, name)(v) for name in names], k.hypot(v, 2), v**1.5, 7 / k.grid_dim))

    a = np.linspace(0.05, 0.95, 5, dtype="float32")
    got = functions[1, 5](tw.asarray(a, device=each), Output((5, len(names) + 3), "f32", len(names) + 3)).numpy()
    want = [[*(getattr(math, name)(v) for name in names), math.hypot(v, 2), v**1.5, 7] for v in a.tolist()]
    np.testing.assert_allclose(got, want, 4 * EPSILON[tw.float32])


@tw.kernel
def statistics(k, x, flag, total, first):
    value = x.read(k.index)
    summed, least = k.block_sum(value.cast("f64")), k.block_min(k.select(value > 1, k.thread_idx, 999))
    with k.when(k.thread_idx == 0):
        flag.write(k.block_idx, summed > 0)
        total.write(k.block_idx, summed)
        first.write(k.block_idx, least.cast("i16"))


def test_several_outputs_share_one_allocation(each):
    x, outputs = tw.asarray(A, device=each).realize(), [Output(7, dtype) for dtype in ("bool", "f64", "i16")]
    start = each.stats().memory_used
    flag, total, first = statistics[7, 300](x, *outputs)
    np.testing.assert_allclose(total.numpy(), A.sum(1, float))
    assert (flag.tolist(), first.tolist()) == ((A.sum(1) > 0).tolist(), (A > 1).argmax(1).tolist())
    del flag, total
    assert each.stats().memory_used - start == 8 + 56 + 14
    bundle = statistics[7, 300].bundled(x, *outputs)
    assert [view.byte_offset for view in bundle.bundle()] == [0, 8, 64]
    assert bundle.slot(2).array().tolist() == first.tolist()


@tw.kernel
def shift(k, x, out, by):
    out.write(k.index, x.read(k.index + by))


def test_writes_go_through_views_and_reads_see_the_old_values(each):
    a = np.arange(120).reshape(10, 12)
    x = tw.asarray(a, device=each)
    shift[2, 15](x, mut(x.T[1::2, ::-2]), 3)
    a.T[1::2, ::-2] = a.ravel()[3:33].reshape(6, 5).copy()
    shift[1, 100](x, mut(x), 20)
    a.ravel()[:100] = a.ravel()[20:].copy()
    assert_same(x.numpy(), a)


@pytest.mark.parametrize("by", [-1, 1, 2**40, -(2**63)])
def test_an_access_out_of_range_fails_alone_and_changes_nothing(each, by):
    x, target = tw.arange(100, device=each), tw.zeros(100, int).realize()
    shift[1, 100](x, mut(target), by)
    other = x + 1
    with pytest.raises(IndexError, match=r"out of bounds for operand 0, of 100 elements.*test_kernels\.py"):
        target.numpy()
    assert (target.tolist(), int(other[0])) == ([0] * 100, 1)


def runs(body, grid=1, threads=4):
    return tw.kernel(body)[grid, threads](tw.arange(4), Output(4, "i64"))


def past_shared(k, x, out):
    out.write(0, k.shared(3, "i64").read(k.thread_idx))


def past_slice(k, x, out):
    out.write(0, x.as_linear_slice(1, 2).read(2))


def for_ever(k, x, out):
    for i in k.range(k.thread_idx << 60):
        out.write(0, i)


def nested(k, x, out):
    for _ in k.range(x.read(1) << 16):
        k.barrier()
        for j in k.range(1 << 16):
            out.write(0, j)


def no_step(k, x, out):
    for i in k.range(0, 4, x.read(0)):
        out.write(i, i)


@pytest.mark.parametrize(
    ("body", "launch", "kind", "cause"),
    [
        (lambda k, x, out: out.write(k.index + 1, 1), (), IndexError, "offset 4 is out of bounds for operand 1"),
        (lambda k, x, out: out.write(0, ErasedTensor.of_view(x, 4).read(2**62).sum()), (), IndexError, "operand 0"),
        (past_shared, (), IndexError, "shared array of 3"),
        (past_slice, (), IndexError, "out of bounds"),
        (for_ever, (), tw.LimitError, "would run too long"),
        (nested, (), tw.LimitError, "a loop of 65,536 turns"),
        (no_step, (), tw.LimitError, "would run too long"),
        (lambda k, x, out: out.write(0, 1), (2**31 - 1, 1024), tw.LimitError, "too many for one launch"),
    ],
)
def test_faults_that_only_a_run_shows(each, body, launch, kind, cause):
    with pytest.raises(kind, match=cause):
        runs(body, *launch).numpy()
    assert int(tw.arange(4).sum()) == 6


def test_shared_memory_starts_as_zeros_in_every_block(each):
    @tw.kernel
    def peek(k, out):
        memory = k.shared(100, "f32")
        out.write(k.index, memory.read(k.thread_idx))
        memory.write(k.thread_idx, 5)

    assert not peek[20, 100](Output(2000, "f32")).numpy().any()


def divergent_barrier(k, x, out):
    with k.when(k.thread_idx < 2):
        k.barrier()


def divergent_reduction(k, x, out):
    for _ in k.range(out.read(0)):
        out.write(0, k.block_sum(k.index))


def escapes(k, x, out):
    for i in k.range(4):
        last = x.read(i)
    out.write(0, last)


def sums_into_a_number(k, x, out):
    total = 0
    for i in k.range(4):
        total += x.read(i)
        out.write(i, total)


def rebinds_a_variable(k, x, out):
    total = k.variable(0)
    with k.when(k.index > 1):
        total = total + 1


def changes_a_value(k, x, out):
    places = [k.thread_idx]
    for _ in k.range(4):
        places[0] += 1


def continues(k, x, out):
    for i in k.range(4):
        with k.when(x.read(i) < 0):
            continue
        out.write(i, 1)


def returns(k, x, out):
    with k.when(k.index > 2):
        return
    out.write(k.index, 1)


def breaks(k, x, out):
    for i in k.range(4):
        out.write(i, i)
        break


def too_long(k, x, out):
    for _ in range(600):
        out.write(0, 1)


@pytest.mark.parametrize(
    ("body", "launch", "cause"),
    [
        (lambda k, x, out: x.write(0, 1), (), "cannot write to a ReadOnly"),
        (lambda k, x, out: mut(out, io=IO.WriteOnly).read(0), (), "cannot read a WriteOnly"),
        (lambda k, x, out: mut(x), (), "ReadOnly tensor cannot serve as ReadWrite"),
        (
            lambda k, x, out: ErasedTensor.of_virtual(mut(out, io="write_only"), IO.WriteOnly),
            (),
            "only over a ReadWrite",
        ),
        (lambda k, x, out: x.read(0, 2), (), "width 1, not 2"),
        (lambda k, x, out: out.write(0, ErasedTensor.of_view(x, 2).read(0)), (), "width 2, but width 1"),
        (lambda k, x, out: k.line(1, 2) + k.line(1, 2, 3), (), "widths 2 and 3"),
        (lambda k, x, out: out.write(0, k.sqrt(x.read(0))), (), "float64, but int64"),
        (lambda k, x, out: out.write(0.5, 1), (), "an index is one integer"),
        (lambda k, x, out: out.write(0, 1 if k.index else 2), (), "k.when"),
        (lambda k, x, out: range(x.len()), (), "k.range"),
        (lambda k, x, out: x.read(0), (), "returns a value"),
        (lambda k, x, out: None, (), "stores to none"),
        (lambda k, x, out: x.tensor_map_load(), (), "no tensor map"),
        (lambda k, x, out: k.shared(9000, "f32").write(0, 1), (), "32768 bytes"),
        (lambda k, x, out: out.write(0, 1), (1, 1025), "1 to 1024 threads"),
        (lambda k, x, out: out.write(0, 1), (2**31, 1), "up to 2147483647 blocks"),
        (divergent_barrier, (), "not every thread"),
        (divergent_reduction, (), "not every thread"),
        (escapes, (), "has ended; use a variable"),
        (changes_a_value, (), "only a k.variable"),
        (sums_into_a_number, (), "`total` is assigned inside"),
        (rebinds_a_variable, (), "`total` is assigned inside"),
        (continues, (), r"test_kernels.py:\d+: `continue` inside k.when"),
        (returns, (), "`return` inside k.when"),
        (
            lambda k, x, out: out.write(0, k.select(ErasedTensor.of_view(x, 4).read(0), 1, 2)),
            (),
            "width 4, but width 1",
        ),
        (breaks, (), "left early"),
        (too_long, (), "weight is over"),
    ],
)
def test_mistakes_raise_when_the_kernel_is_built(dev, body, launch, cause):
    before = dev.stats().round_trips
    with pytest.raises(tw.TensorwireError, match=cause):
        runs(body, *launch)
    assert dev.stats().round_trips == before


def test_operands_that_cannot_serve_are_refused(dev):
    x = tw.arange(6)
    assert (ErasedTensor.of_view(x, 3).len(), ErasedTensor.of_tensor(mut(tw.Storage.new(x), 2)).shape()) == (2, 3)
    for make, cause in [
        (lambda: ErasedTensor.of_view(x, 4), "not whole lines"),
        (lambda: mut(tw.broadcast_to(x, (2, 6))), "cannot serve"),
        (lambda: ErasedTensor.of_view(np.arange(6)), "not an array on a device"),
        (lambda: ErasedTensor.of_view(x).read(0), "only the handles"),
        (lambda: shift(x, x, 1), r"shift\[grid_dim, block_dim\]"),
        (lambda: tw.kernel(lambda k, a, b: a.write(0, 1) or b.write(0, 1))[1, 1](mut(x), mut(x[2:])), "may overlap"),
    ]:
        with pytest.raises(tw.KernelError, match=cause):
            make()


def test_ops_on_narrow_floats_weigh_more(dev):
    @tw.kernel
    def chain(k, out):
        out.write(0, sum([out.read(0)] * 200))

    assert chain[1, 1](Output(1, "f32")).tolist() == [0]
    with pytest.raises(tw.LimitError, match="weight is over"):
        chain[1, 1](Output(1, "f8e4m3"))
