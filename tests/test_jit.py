"""A jitted function gives what it gives on NumPy's arrays, eagerly."""

import collections
import copy
import dataclasses
import gc
import inspect
import math
import os
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwire as tw
from programs import Pair, Program, assert_same, sample
from servers import Server
from tensorwire._record import Cell
from tensorwire._tape import StoredProgram

SEEDS = int(os.environ.get("SEEDS", 12))
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    scale: float
    name: str = "layer"


def test_a_call_sends_only_its_bindings(dev):
    weights = [tw.full(4, float(i)) for i in range(20)]

    @tw.jit
    def f(x, scale):
        for _ in range(10):
            for weight in weights:
                x = x * scale + weight
        return x

    def sent(scale):
        before, want = dev.stats(), np.ones(4)
        for i in [*range(20)] * 10:
            want = want * scale + i
        np.testing.assert_array_equal(f(np.ones(4), scale).numpy(), want)
        after = dev.stats()
        assert after.round_trips == before.round_trips + 1
        return after.bytes_sent - before.bytes_sent, after.kernels_compiled - before.kernels_compiled

    tw.realize(*weights)
    first, _, *later = map(sent, [0.5, 0.25, 1.0, -1.0])
    assert first[0] > 4000
    assert all(size < 800 and compiled == 0 for size, compiled in later)
    assert f.traces == 1


def test_a_call_fuses_with_what_is_around_it(dev):
    x, f = tw.arange(100_000.0).realize(), tw.jit(lambda x: x * 2)
    before = dev.stats().kernels_launched
    y = f(f(x + 1)) - 3
    np.testing.assert_array_equal(y.numpy(), (np.arange(100_000.0) + 1) * 4 - 3)
    assert dev.stats().kernels_launched == before + 1


def test_containers_go_in_and_out(dev):
    @tw.jit
    def f(point, layers, *, extra):
        total = sum(layer.weight * layer.scale for layer in layers.values()) + point.x - point.y
        return {"total": Layer(total, point.y + 1, layers["a"].name), "rest": [extra, (None, Point(point.x, "text"))]}

    for scale in (2.0, 3.5):
        x = tw.arange(3.0)
        result = f(Point(x, scale), {"a": Layer(np.ones(3), scale, "first"), "b": Layer(x, 1.0)}, extra=b"static")
        assert result["total"].weight.tolist() == [0, 2, 4]
        assert (result["total"].scale, type(result["total"].scale), result["total"].name) == (scale + 1, float, "first")
        assert result["rest"][0] == b"static"
        assert result["rest"][1][1].x is x
    assert f.traces == 1


def test_the_signature_has_types_and_static_values(dev):
    f = tw.jit(lambda x, how: x + 1 if how is True else x * how if isinstance(how, int | float) else x)
    small = np.arange(3, dtype="int8")
    cases = [(small, True), (small, 2), (small, 3), (small, 2.0), (small, "a"), (small[:2], 2), (small * 1.0, 2)]
    for x, how in cases * 2:
        assert_same(f(x, how).numpy(), f.__wrapped__(x, how))
    assert f.traces == len(cases) - 1
    with pytest.raises(tw.DTypeError, match="hashable"):
        f(small, {1})
    with pytest.raises(tw.RangeError, match="300 is out of bounds for int8"):
        f(small, 300)
    looped = []
    looped.append(looped)
    with pytest.raises(tw.LimitError, match="nested"):
        f(small, looped)


RUN_TIME = {
    "operand": lambda xp, x, n, t: x * t + n,
    "arithmetic": lambda xp, x, n, t: x * (1 - 0.9**n) / (abs(t) + 1) + divmod(n, 3)[1] - (n << 2) + math.floor(t),
    "comparison": lambda xp, x, n, t: xp.where(n > 2, x, t) * ((n < 4) & (t != 1)),
    "slice": lambda xp, x, n, t: x[1:, n : n + 2].T[::-1],
    "reversed slice": lambda xp, x, n, t: x[:, n + 2 : n : -1],
    "index": lambda xp, x, n, t: x[n - 4][None] + x[-n, n],
    "index list": lambda xp, x, n, t: x[[n, 0], n] + xp.take(x, [n, 1]),
    "arange": lambda xp, x, n, t: xp.arange(n, n + 8, dtype="float32") + x,
    "arrays of numbers": lambda xp, x, n, t: xp.asarray([n, t, 1]) * xp.asarray(t) + xp.full(3, n),
}
GUARDED = {
    "if": lambda xp, x, n, t: x + 1 if n > 3 and t else x - t,
    "range": lambda xp, x, n, t: sum(x[i] for i in range(n)),
    "shape": lambda xp, x, n, t: xp.ones((n, 2)) * x[:n, :2],
    "axis": lambda xp, x, n, t: x.max(axis=n % 2),
    "math": lambda xp, x, n, t: x * math.sqrt(n) + max(t, 1) + round(t, 1),
    "numpy": lambda xp, x, n, t: x * np.sqrt(n) + np.ones(8, "float32") * t + np.float32(t),
    "keys": lambda xp, x, n, t: x * {"n1": 5, "n2": 7}.get(f"n{n}", {3: 1}.get(n, 2)) + [1, 2, 3, 4, 5, 6][n],
    "clamped slice": lambda xp, x, n, t: x[n : n + 3],
    "step": lambda xp, x, n, t: x[::n, n::-n],
    "large": lambda xp, x, n, t: x * (10 ** (n * 9) % 7) + 2 ** (2 - n),
    "power": lambda xp, x, n, t: (x % 3) ** n,
    "clip": lambda xp, x, n, t: xp.clip(x.astype("int8"), n, n * 60),
}


@pytest.mark.parametrize("name", RUN_TIME | GUARDED)
def test_numbers(dev, name):
    function, x = (RUN_TIME | GUARDED)[name], np.arange(48, dtype="float32").reshape(6, 8)
    f, remote = tw.jit(function), tw.asarray(x)
    cases = [(1, 0.5), (2, -2.25), (5, 0.0), (4, 1.0), (3, -0.0)]
    for n, t in cases * 2:
        assert_same(f(tw, remote, n, t).numpy(), np.asarray(function(np, x, n, t)))
    assert f.traces == 1 if name in RUN_TIME else 1 < f.traces <= len(cases)


def test_a_bad_number_raises_at_the_call_as_it_would_eagerly(dev):
    x = tw.zeros(4, "int8")

    @tw.jit
    def f(i, divisor, value):
        x[i] = value
        return x * (1 / divisor)

    assert f(1, 2, 6.5).tolist() == [0, 3, 0, 0]
    for arguments, error in [((4, 2, 1.0), IndexError), ((0, 0, 1.0), ZeroDivisionError), ((0, 1, 1e3), OverflowError)]:
        with pytest.raises(error):
            f(*arguments)
    assert f(-1, 1, 1.0).tolist() == [0, 6, 0, 1]
    assert f.traces == 1


def test_a_function_may_catch_its_own_errors(dev):
    def pick(x, n):
        try:
            return x[n] + n * 100
        except (IndexError, OverflowError):
            return x[0]

    f, x = tw.jit(pick), np.arange(1, 5, dtype="int8")
    assert [int(f(x, n)) for n in (9, 2, 1, 9, -1)] == [int(pick(x, n)) for n in (9, 2, 1, 9, -1)]


def test_writes_and_aliases_act_as_they_do_eagerly(each):
    def run(xp, wrap):
        base, other = xp.arange(8.0), xp.ones(8)

        @wrap
        def f(a, b):
            a += 1
            before = base[:3] * 1
            b[1:] *= a[:-1]
            base[0] = b[2]
            fresh = before + a[:3]
            return a[::-1], fresh, fresh[1:], base[2:4]

        seen = []
        for a, b in [(other[:4], other[4:]), (other[:4], other[2:6]), (other, other), (base, other), (other, base)] * 2:
            reverse, fresh, tail, part = f(a, b)
            reverse[0], tail[0], part[1] = 0.5, 7, -1
            seen += [np.array(x) for x in (base, other, fresh)]
        return seen

    np.testing.assert_equal(run(tw, tw.jit), run(np, lambda f: f))


def test_views_at_any_offset_share_a_trace(dev):
    data, f = tw.arange(12).reshape(4, 3), tw.jit(lambda row: row.__imul__(2)[1:])
    assert [f(row).tolist() for row in data] == [[2, 4], [8, 10], [14, 16], [20, 22]]
    assert (f.traces, int(data.sum())) == (1, 132)


def test_closed_over_arrays_are_read_at_each_call(dev):
    weight, calls, table = tw.ones(2), tw.zeros((), "int32"), np.array([10.0, 20.0])

    @tw.jit
    def f(x):
        calls[...] += 1
        own = tw.asarray(table)
        own += x * weight
        return own

    first = f(np.ones(2))
    weight *= 3
    assert (f(np.ones(2)).tolist(), first.tolist(), int(calls), f.traces) == ([13, 23], [11, 21], 2, 1)


def test_writes_are_in_place(tmp_path, device_name):
    with Server(tmp_path, "--memory-limit", "12MiB", device=device_name) as server, server.connect():
        cache = tw.zeros((1024, 1024)).realize()  # there is no room for a second

        def fill(i, target):
            target[i] = i
            return target, None

        put = tw.jit(lambda i: fill(i, cache)[1])
        for i in range(3):
            put(i)
            cache.realize()
        tw.jit(fill)(3, cache)
        cache[4] = 4
        tw.loop(2, lambda i, _: (None, put(i + 5)))
        assert tw.loop(2, lambda i, state: fill(i + 7, state), cache).state is cache
        cache[9] = 9
        assert cache[:11, -1].tolist() == [*range(10), 0]


def test_what_a_trace_cannot_do_raises_clearly(dev):
    x, leaked = tw.ones(3), []
    reads = [float, bool, np.asarray, lambda y: x.numpy(), lambda y: x[x > y], lambda y: x[: y.astype(int)]]
    for read in [*reads, tw.fetch, tw.explain, tw.fetch_async, lambda y: tw.zeros(y.astype(int))]:
        with pytest.raises(tw.TracingError, match=r"cannot (read an array's value|make an array whose .*) while"):
            tw.jit(lambda y, read=read: read(y.sum()))(x)
    with pytest.raises(tw.TracingError, match="changed a list, dict or dataclass"):
        tw.jit(lambda state: state.update(x=state["x"] + 1))({"x": x})
    with pytest.raises(tw.TracingError, match="NumPy argument"):
        tw.jit(lambda y: y.__iadd__(1))(np.ones(3))

    def leak(y, n):
        leaked.extend([y.realize() + 1, n, x[n : n + 1], repr(y)])
        raise KeyError

    with pytest.raises(KeyError):
        tw.jit(leak)(x, 1)
    *tracers, text = leaked
    assert text == "LazyBuffer(shape=(3,), dtype=float64)"
    for tracer in tracers:
        for use in (lambda t: x + t, np.asarray, tw.jit(lambda t: x + t), lambda t: tw.jit(lambda: x + t)()):
            with pytest.raises(tw.TracingError, match="has no value outside"):
                use(tracer)
    assert (x + 1).tolist() == [2, 2, 2]


def test_a_run_time_error_names_the_line_inside_and_fails_alone(each):
    table, total = tw.arange(4.0, device=each), tw.zeros(1, device=each)

    @tw.jit
    def f(indices):
        found, line = table[indices], inspect.currentframe().f_lineno
        total[...] += found
        return found, indices * 2, line

    f(np.array([3]))
    found, doubled, line = f(np.array([9]))
    assert doubled.tolist() == [18]
    with pytest.raises(IndexError, match=rf"check_index: index 9 .* called at {__file__}:{line}\)"):
        total.numpy()
    assert total.tolist() == [3]
    with pytest.raises(IndexError, match="index 9"):
        found.numpy()
    assert f(np.array([1]))[0].tolist() == [1]


def test_methods_nest_and_end_with_their_instance(dev):
    class Model:
        def __init__(self, scale):
            self.weight = tw.full(1000, scale)

        @tw.jit
        def inner(self, x, n):
            return x[n] * self.weight[:2]

        @tw.jit
        def outer(self, n):
            """Documented."""
            return self.inner(np.arange(3.0), n) + self.inner(self.weight, n + 1)

    start = dev.stats().memory_used
    gc.disable()
    try:
        a, b = Model(2.0), Model(3.0)
        assert [model.outer(n).tolist() for n in (1, 2) for model in (a, b)] == [[6, 6], [12, 12], [8, 8], [15, 15]]
        assert (a.outer.traces, a.inner.traces, Model.outer.__doc__) == (1, 0, "Documented.")
        assert copy.deepcopy(a).outer(0).tolist() == [4, 4]
        gone = weakref.ref(a)
        del a
        b.outer.clear()
        del b.weight
        assert (gone(), dev.stats().memory_used) == (None, start)
    finally:
        gc.enable()


def test_traces_are_bounded_and_their_programs_are_freed(dev, server):
    def stored():
        dev.stats()
        return float(
            next(
                line
                for line in server.http.get("/metrics").text.splitlines()
                if line.startswith("tensorwire_stored_programs")
            ).split()[1]
        )

    start, f, x = stored(), tw.jit(lambda x, word: x + len(word)), tw.zeros(())
    assert [f(x, "a" * n) for n in range(100)][-1].item() == 99
    assert stored() == start + 64
    pending = f(x, "a" * 99)
    del f
    assert (stored(), pending.item(), stored()) == (start + 1, 99, start)


def test_numpy_arguments_go_to_the_device_of_the_other_arrays(server):
    with server.connect() as first, server.connect() as second:
        weight = tw.arange(2.0, device=first)
        f = tw.jit(lambda x: (x + 1) * tw.ones(2) * weight)
        assert (f(np.ones(2)).device, f(np.ones(2)).tolist()) == (first, [0, 2])
        with pytest.raises(tw.ArgumentError, match="two connections"):
            f(tw.ones(2, device=second))
        g = tw.jit(lambda x: x + 1)
        assert [g(x).device for x in (weight, np.ones(2), tw.ones(2))] == [first, second, second]


def test_other_threads_see_nothing_of_a_trace(dev):
    shared, inside, done = tw.zeros(2), threading.Event(), threading.Event()

    @tw.jit
    def slow():
        shared[0] += 1
        inside.set()
        assert done.wait(30)

    add = tw.jit(lambda n: shared.__setitem__(1, shared[1] + n))
    with ThreadPoolExecutor(4) as pool:
        tracing = pool.submit(slow)
        assert inside.wait(30)
        assert (shared + 5).tolist() == [5, 5]
        done.set()
        tracing.result()
        list(pool.map(add, range(200)))
    assert shared.tolist() == [1, sum(range(200))]


def test_many_unread_calls_and_other_fronts(dev):
    @tw.kernel
    def scale(k, x, out, factor):
        out.write(k.thread_idx, x.read(k.thread_idx) * factor)

    @tw.jit
    def f(x, n, factor):
        best, where = tw.top_k(x, 2)
        scaled = scale[1, 2](best, tw.Output((2,), "float32"), factor)
        x.narrow(0, n, 2).set(scaled)
        return where

    x = tw.asarray(np.array([1, 5, 3, 0], "float32"))
    assert [f(x, 0, 2.0).tolist(), f(x, 2, 0.5).tolist(), x.tolist(), f.traces] == [[1, 2], [0, 1], [10, 6, 5, 3], 1]
    step, total = tw.jit(lambda x: sum([1] * 100, x)), tw.zeros((), int)
    for _ in range(1500):  # together, more nodes than one graph may have
        total = step(total)
    assert int(total) == 150_000


class Traced(Program):
    """A random program whose steps are kept, to be run again as a function of the arrays that it made."""

    def __init__(self, seed, device):
        super().__init__(seed, device)
        self.inputs, self.steps = [], []

    def fresh(self, shape=None, dtype=None):
        pair = super().fresh(shape, dtype)
        self.inputs.append(Pair(pair.local.copy(), pair.remote))
        return pair

    def both(self, name, function, *operands, view=False, oracle=None):
        def noted(xp, *values):
            result = function(xp, *values)
            self.steps += [(function, values, result)] if xp is tw else []
            return result

        return super().both(name, noted, *operands, view=view, oracle=oracle)

    def take(self):
        """Its indices are not among the inputs."""

    def function(self, closed_over):
        def run(arguments, numbers):
            known, numbers = (
                dict(zip([id(pair.remote) for pair in self.inputs], arguments + closed_over)),
                iter(numbers),
            )
            for function, values, result in self.steps:
                known[id(result)] = function(
                    tw, *[known.get(id(x)) if type(x) is tw.LazyBuffer else next(numbers) for x in values]
                )
            return [known[id(pair.remote)] for pair in self.pairs]

        return run

    def numbers(self):
        return [x for _, values, _ in self.steps for x in values if type(x) is not tw.LazyBuffer]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_programs(dev, seed):
    """The first call must give NumPy's results. The second, on other data, must give those of the plain function."""
    program = Traced(seed, dev)
    program.run(rounds=1, steps=16)
    arrays = [tw.asarray(pair.local) for pair in program.inputs]
    half, log = len(arrays) // 2, "\n".join(program.log)
    f = tw.jit(program.function(arrays[half:]))
    for got, pair in zip(f(arrays[:half], program.numbers()), program.pairs):
        assert_same(got.numpy(), pair.local, log)
    for x in arrays:
        x[...] = sample(program.random, x.dtype, x.shape)
    copies = [x.copy() for x in arrays]
    want = program.function(copies[half:])(copies[:half], program.numbers())
    for a, b in zip(f(arrays[:half], program.numbers()) + arrays, want + copies):
        assert_same(a.numpy(), b.numpy(), log)
    assert f.traces == 1


SCALE = None


def test_a_closed_over_name_that_is_given_another_array_is_read_again(dev):
    global SCALE

    class Model:
        __slots__ = ("__dict__", "__weakref__", "slot")

        @tw.jit
        def total(self, other):
            return helper() + SCALE + self.layers[0]["w"] + self.slot + other.slot

    def helper():
        return closed

    model, other, closed, SCALE = Model(), Model(), tw.zeros(1000), tw.zeros(1000)
    model.layers, model.slot, other.slot = [{"w": tw.zeros(1000), "owner": model}], tw.zeros(1000), tw.zeros(1000)
    tw.realize(closed, SCALE, model.slot, other.slot, model.layers[0]["w"])
    totals, before = [float(model.total(other)[0]) for _ in range(2)], dev.stats().memory_used
    closed = closed + 1
    totals.append(float(model.total(other)[0]))
    SCALE = SCALE + 10
    totals.append(float(model.total(other)[0]))
    model.layers = [{"w": model.layers[0]["w"] + 100, "owner": model}]
    totals.append(float(model.total(other)[0]))
    model.slot = model.slot + 1000
    totals.append(float(model.total(other)[0]))
    other.slot = other.slot + 10_000
    totals += [float(model.total(other)[0]) for _ in range(2)]
    assert totals == [0, 0, 1, 11, 111, 1111, 11_111, 11_111]
    assert (model.total.traces, dev.stats().memory_used) == (6, before)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
    SCALE = None


def test_an_array_that_outlives_its_trace_raises_and_is_taken_back(dev):
    class Model:
        def __init__(self):
            self.mean, self.total, self.slots = None, tw.ones(2).sum(), {}

        @tw.jit
        def lazy(self, x):
            if self.mean is None:
                self.mean = tw.zeros(2)
            self.mean += x

        @tw.jit
        def rebinds(self, x):
            self.total += x.sum()
            self.slots["last"], self.new = [x], x

    model, x, rows = Model(), tw.ones(2), []
    for call in (
        lambda: model.lazy(x),
        lambda: model.rebinds(x),
        lambda: tw.loop(2, lambda i, _: (None, rows.append(x * i))),
        lambda: dev.save_program("kept", lambda y: rows.append(y) or y, x),
    ):
        with pytest.raises(tw.TracingError, match="before the first call"):
            call()
    assert (model.mean, float(model.total), model.slots, hasattr(model, "new"), rows) == (None, 2, {}, False, [])
    model.mean = tw.zeros(2)
    model.lazy(x), model.lazy(x)
    assert model.mean.tolist() == [2, 2]

    def cyclic(x):
        garbage = [x + 1]
        garbage.append(garbage)
        return garbage[0]

    assert tw.jit(cyclic)(x).tolist() == [2, 2]


def test_closed_over_numpy_arrays_are_read_at_each_call(dev):
    class Model:
        def __init__(self):
            self.bias, self.log = np.ones(2), np.zeros(2)

        def shift(self):
            return self.bias.sum()

        @tw.jit
        def shifted(self, x):
            return x + self.shift()

    w, large, order, module, model = np.ones(2), np.ones((2, 1 << 17)), np.arange(2), types.ModuleType("m"), Model()
    module.w, x = np.ones(2, "float32"), tw.arange(2.0) + 1
    plain = [lambda x: x * w, lambda x: x * w / w.sum(), lambda x: x * large[::-1, 5], lambda x: x[order]]
    plain += [lambda x: x * module.w, model.shifted.__wrapped__]
    jitted = [*map(tw.jit, plain[:-1]), model.shifted]

    def check():
        assert [f(x).tolist() for f in jitted] == [f(x).tolist() for f in plain]
        return [f.traces for f in jitted]

    check()
    large[0, 0] = model.log[0] = 7
    assert check() == [1] * 6
    w[0] = large[0, 5] = module.w[0] = model.bias[0] = 3
    order[0] = 1
    check()
    w, large, order, model.bias = w + 1, large + 1, order * 0, model.bias + 1
    assert check() == check() == [3, 3, 3, 3, 2, 3]


def test_numpy_arguments_of_an_inner_call_act_as_at_the_top(dev):
    @tw.jit
    def bump(a):
        old = a
        a += 1
        return old * 1

    assert tw.jit(lambda: bump(np.float32(1)))().item() == 1
    with pytest.raises(tw.TracingError, match="NumPy argument"):
        tw.jit(lambda: bump(np.ones(2)))()


def test_results_that_one_call_would_use_up_are_refused(dev):
    async def coroutine(x):
        return x

    for function in (coroutine, lambda x: (yield x), lambda x: {"rows": iter(x)}):
        with pytest.raises(tw.TracingError, match="only one call could use"):
            tw.jit(function)(tw.ones(2))


def test_conversions_and_keys_are_guarded(dev):
    def convert(n, dtype):
        try:
            return tw.asarray(n, dtype=dtype)
        except (OverflowError, ValueError):
            return tw.asarray(77, dtype=dtype)

    f, cases = tw.jit(convert), [(300, "int8"), (2, "int8"), *[(n, "uint8") for n in (1.5, -1.5, math.nan, 256.0, 2.5)]]
    assert [f(*case).item() for case in cases] == [77, 2, 1, 77, 77, 77, 2]
    keys, x = tw.jit(lambda d: repr([*d])), tw.ones(1)
    for key in (1, 1.0, True, 0.0, -0.0, (1,), (1.0,), frozenset([1]), frozenset([1.0])):
        assert keys({key: x}) == repr([key])
    with pytest.raises(tw.TracingError, match="replaced a scalar"):
        tw.jit(lambda stats: stats.update(t=stats["t"].__iadd__(1)))({"t": x.sum()})


def test_a_slice_is_a_container_of_its_bounds(dev):
    f, x = tw.jit(lambda x, part: x[part]), tw.arange(5)
    assert ([f(x, slice(n, n + 2)).tolist() for n in (0, 3)], f.traces) == ([[0, 1], [3, 4]], 1)
    assert f(x, np.s_[::-2]).tolist() == [4, 2, 0]


def test_a_method_that_returns_its_instance_lets_it_go(dev):
    @dataclasses.dataclass
    class Model:
        weight: object

        @tw.jit
        def fit(self, x):
            self.weight += x
            return self

    model = Model(tw.zeros(1))
    assert (model.fit(1).fit(2) is model, model.weight.tolist()) == (True, [3])
    alive = weakref.ref(model)
    del model
    assert alive() is None


@pytest.mark.parametrize(("method", "when"), [("__enter__", "return"), ("__exit__", "call")])
def test_ctrl_c_ends_a_trace(dev, method, when):
    def interrupt(frame, event, _):
        if (frame.f_code.co_qualname, event) == (f"TracingTape.{method}", when):
            raise KeyboardInterrupt

    x = tw.ones(1)
    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            tw.jit(lambda: x + 1)()
    finally:
        sys.setprofile(None)
    assert x.tolist() == [1]
    for kind in (Cell, StoredProgram):
        object.__new__(kind).__del__()
