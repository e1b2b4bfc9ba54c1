"""`grad` and `value_and_grad` as their users meet them. test_gradient_rules.py has the calculus."""

import dataclasses
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorwire as tw
from differences import check_gradient
from tensorwire import nn
from tensorwire._grad import _Params
from tensorwire._watching import WATCHES
from tensorwire.ssa import Binary, DefineGlobal, Load, Special, Store
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.graft import _composed
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.ops import infer

X = np.array([0.5, -1.0, 2.0])


def same(found, expected):
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-6, equal_nan=False)


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object = None


def test_a_gradient_has_its_arguments_containers_and_dtypes(dev):
    params = {"layers": [Layer(tw.asarray(X, "float32")), Layer(X, 3.0)], "unused": (tw.ones((2, 2), "bfloat16"),)}

    def loss(scale, params):
        first, second = params["layers"]
        return (first.weight * second.weight * second.bias * scale).sum(), "note"

    (value, note), (of_scale, found) = tw.value_and_grad(loss, (0, -1), has_aux=True)(2.0, params)
    same(value, 6 * X @ X)
    same(of_scale, 3 * X @ X)
    first, second = found["layers"]
    assert (note, first.bias, first.weight.dtype, second.weight.dtype) == ("note", None, tw.float32, tw.float64)
    same(first.weight, 6 * X)
    same(second.bias, 2 * X @ X)
    assert (found["unused"][0].dtype, found["unused"][0].tolist()) == (tw.bfloat16, [[0, 0], [0, 0]])


def test_gradients_share_no_memory(dev):
    x = tw.asarray(X)
    a, b = tw.grad(lambda a, b: tw.stack([a, b]).sum() + a.copy().sum(), (0, 1))(x, x)
    a += 10
    same(a, [12] * 3)
    same(b, [1] * 3)


def test_it_records_without_a_round_trip_and_keeps_nothing(dev):
    x = tw.ones(1 << 16).realize()
    before = dev.stats()
    g = tw.grad(lambda x: tw.sin(tw.exp(x) * x).sum())(x)
    assert dev.stats().round_trips == before.round_trips
    g.realize()
    after = dev.stats()
    assert (after.memory_used - before.memory_used, after.kernels_launched - before.kernels_launched) == (x.nbytes, 1)


def test_an_array_that_a_loop_fills_is_not_kept_at_each_step(dev):
    def f(x):
        states = tw.zeros((20, 1000))
        for i in range(1, 20):
            states[i] = states[i - 1] * x + x
        assert states.realize().nbytes < dev.stats().memory_used - before < 6 * states.nbytes
        return states[-1].sum()

    before = dev.stats().memory_used
    same(tw.grad(f)(tw.ones(1000)), [190] * 1000)


def test_an_interruption_at_any_line_leaves_nothing_watched(dev):
    def interrupt(frame, event, _):
        if not frame.f_code.co_filename.endswith(("_watching.py", "_grad.py")):
            return None
        if event == "line" and next(lines) == stop:
            raise KeyboardInterrupt
        return interrupt

    x, kept = tw.ones(()), []
    for stop in itertools.count():  # noqa: B007
        lines, tracer = itertools.count(), sys.gettrace()
        sys.settrace(interrupt)
        try:
            g = tw.grad(tw.sin)(x)
            break
        except KeyboardInterrupt as error:
            kept.append(error)  # as a REPL does
        finally:
            sys.settrace(tracer)
        assert not WATCHES
    assert len(kept) > 50
    same(g, np.cos(1))


def test_a_determinant_has_a_gradient_at_singular_matrices(dev):
    matrices = np.array([[[1, 2], [2, 4]], [[1, 1], [-1, -1]], [[3, 5], [0, 0]], [[0, 0], [0, 0]], [[2, 1], [1, 3]]])
    cofactors = matrices[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
    for dtype in ("float32", "float64", "complex128"):
        g = tw.grad(lambda a: tw.linalg.det(a).real.sum())(tw.asarray(matrices, dtype))
        np.testing.assert_allclose(g.numpy(), cofactors, atol=1e-9)


def test_the_function_may_branch_on_values_and_print_them(dev):
    def f(x):
        while tw.sum(x * x) < 50:
            x = x * 2
        assert ("8." in repr(x), f"{x[2]:.1f}") == (True, "8.0")
        return x[x > 0].sum() + x[x.argmin()] * 10

    same(tw.grad(f)(X), [4, 40, 4])


def test_gradients_nest_without_confusion(dev):
    same(tw.grad(tw.grad(tw.grad(tw.sin)))(0.3), -np.cos(0.3))
    same(tw.grad(lambda x: x * tw.grad(lambda y: x + y)(1.0))(1.0), 1)
    same(tw.grad(lambda x: tw.grad(lambda y: x * y * y)(x))(3.0), 12)
    same(tw.grad(lambda x: x * tw.stop_gradient(x))(3.0), 3)


def test_it_composes_with_jit_either_way(dev):
    def f(x, i):
        return (tw.tanh(x[i : i + 2]) * (i + 1)).sum()

    inside, outside = tw.grad(tw.jit(f)), tw.jit(tw.grad(f))
    for i in (0, 1):
        expected = np.zeros(3)
        expected[i : i + 2] = (i + 1) / np.cosh(X[i : i + 2]) ** 2
        for g in (inside, outside, tw.jit(inside)):
            same(g(tw.asarray(X), i), expected)
    assert outside.traces == 1


def test_a_training_step_is_one_program_that_keeps_its_state(each):
    rng = np.random.default_rng(0)
    x, y, w = (rng.standard_normal(shape) for shape in ((20, 3), (20,), (3,)))
    weights, mean = tw.asarray(w), tw.zeros(())

    def loss(weights, x):
        predicted = x @ weights
        mean[...] = predicted.mean()
        return ((predicted - y) ** 2).mean()

    @tw.jit
    def step(x, rate):
        weights[...] -= rate * tw.grad(loss)(weights, x)

    before = each.stats().round_trips
    for rate in (0.1, 0.2, 0.3):
        step(x, rate)
        last, w = w, w - rate * x.T @ (x @ w - y) / 10
    same(weights, w)
    assert (step.traces, each.stats().round_trips - before) == (1, 1)
    same(mean, (x @ last).mean())


def test_gradients_of_a_network_match_those_in_float64(path, path_server, server):
    dtype = "bfloat16" if path == "reference" else "float32"

    def loss(table, filters, mix):
        images = table[np.array([[0, 2], [2, 1]])].reshape(2, 2, 4, 4)
        x = nn.max_pool2d(nn.conv2d(images, filters, padding=1), 2).reshape(2, 3, 4)
        return nn.log_softmax(nn.attention(x, x @ mix, nn.layer_norm(x), causal=True))[:, :, 0].sum()

    rng, found = np.random.default_rng(0), []
    arrays = [(rng.standard_normal(shape) / 2).astype(getattr(tw, dtype)) for shape in ((3, 16), (3, 2, 3, 3), (4, 4))]
    for where, kind in ((path_server, dtype), (server, "float64")):
        with where.connect():
            found.append(tw.fetch(*tw.grad(loss, (0, 1, 2))(*[tw.asarray(x, kind) for x in arrays])))
    for g, expected in zip(*found):
        assert g.dtype == getattr(tw, dtype)
        assert np.abs(g.astype(float) - expected).max() < (1e-5 if dtype == "float32" else 0.1) * np.abs(expected).max()


def test_loops_in_and_around_a_gradient(dev):
    def scan(w, until=None):
        state, outputs, _ = tw.loop(4, lambda i, h: (tw.tanh(h * w + i), h.sum()), tw.ones(3), until=until)
        return state, outputs

    check_gradient(scan, X)
    check_gradient(tw.jit(scan), X)
    check_gradient(lambda w: scan(w, lambda h: h[0] > 0.6), X)
    descent = tw.loop(50, lambda i, x: (x - 0.25 * tw.grad(lambda x: ((x - X) ** 2).sum())(x), None), tw.zeros(3))
    same(descent.state, X)
    same(tw.jit(tw.grad(lambda x: tw.loop(0, lambda i, h: (h * x, None), x).state.sum()))(X), [1, 1, 1])


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (nn.relu, 0, 0), (tw.abs, 0, 0), (tw.sign, 0, 0), (nn.sigmoid, 0, 0.25), (nn.silu, 0, 0.5), (nn.elu, 0, 1),
        (nn.elu, 1000, 1), (nn.sigmoid, 40, np.exp(-40)), (lambda x: tw.maximum(x, 0), 0, 0.5),
        (lambda x: tw.stack([x, x * 0, x * 0]).max(), 0, 1 / 3), (lambda x: tw.logaddexp(x, 0), 0, 0.5),
        (lambda x: tw.where(x > 0, x * tw.log(x), 0), 0, 0), (lambda x: tw.where(x > 0, tw.sqrt(x), x), -1, 1),
        (lambda x: tw.linalg.vector_norm(x * tw.ones(2)), 0, 0),
        (tw.sqrt, 0, np.inf), (lambda x: x**0, 0, 0), (lambda x: x**1, 0, 1), (lambda x: 0**x, 2, 0),
        (lambda x: nn.softmax(tw.stack([x, x * 0, x - np.inf]))[0], 0, 0.25),
        (lambda x: nn.max_pool2d(x * tw.ones((1, 1, 2, 2)), 2).sum(), 1, 1),
        (lambda x: tw.std(x * tw.ones(3)), 1, 0), (lambda x: tw.interp(x, [0, 1, 2], [0, 1, 2]), 1, 1),
        (lambda x: nn.attention(*[x * tw.ones((2, 1))] * 3, np.tri(2, 2, -1, dtype=bool))[1, 0], 1, 1),
    ],
)  # fmt: skip
def test_kinks_tails_and_unchosen_branches(dev, function, at, expected):
    same(tw.grad(function)(float(at)), expected)


def _in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(tw.sin, x).result()


def _written_in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(x.fill, 0).result()
    return x


def _written_as_bytes(x):
    x.view("uint8")[6] = 0
    return x


def _kept_as_bytes(x):
    memory = tw.zeros(24, "uint8")
    memory.view("float64")[...] = x
    return memory.copy().view("float64")


def _by_a_kernel(x):
    lines = [DefineGlobal(0, "f64"), DefineGlobal(1, "f64"), Special("ThreadIdx"), Load(0, 2, "f64")]
    doubling = tw.Kernel.from_instrs([*lines, Binary("add", 3, 3, "f64"), Store(1, 2, 4, "f64")])
    return tw.LazyBuffer.custom(doubling.with_launch(1, 3), [x], (3,), "f64", x.device)


def _by_a_named_program(x):
    x.device.save_program("sine", tw.sin, X)
    return x.device.load_program("sine")(x)


@pytest.mark.parametrize(
    "escape",
    [
        lambda x: tw.asarray(np.asarray(x)), lambda x: x * float(x[0]), lambda x: tw.asarray(tw.fetch(x * 2)[0]),
        lambda x: tw.asarray(x[1:].tolist()), _in_a_thread, _by_a_kernel, _by_a_named_program,
        lambda x: (x.device.save("x", x), x.device.load("x"))[1],
        lambda x: x.view("int64").copy().view("float64"), _written_in_a_thread, _written_as_bytes, _kept_as_bytes,
        tw.grad(lambda x: (x.device.call("bundle", np.arange(2), x)[1] ** 2).sum()),
    ],
)  # fmt: skip
def test_a_path_that_a_gradient_cannot_follow_raises(dev, escape):
    with pytest.raises((tw.TracingError, tw.UnsupportedError), match="stop_gradient"):
        tw.grad(lambda x: escape(x).sum())(X)
    same(tw.grad(lambda x: escape(tw.stop_gradient(x)).sum() * 0 + x.sum())(X), [1, 1, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tw.grad(tw.sin)(X), tw.ShapeError, "one value"),
        (lambda: tw.grad(tw.argmax)(X), tw.DTypeError, "not int64"),
        (lambda: tw.grad(lambda x: (x, x))(1.0), tw.DTypeError, "has_aux"),
        (lambda: tw.grad(tw.sin, has_aux=True)(1.0), tw.DTypeError, "two things"),
        (lambda: tw.grad(tw.sin)({"steps": 1}), tw.DTypeError, "argument 0.steps is 1"),
        (lambda: tw.grad(tw.sin, 1)(1.0), tw.ArgumentError, "argnums"),
        (lambda: tw.grad(tw.add, (0, -2))(1.0, 1.0), tw.ArgumentError, "distinct"),
        (lambda: tw.grad(3), tw.DTypeError, "needs a function"),
    ],
)
def test_misuse_is_named(dev, call, error, message):
    with pytest.raises(error, match=message):
        call()
    same(tw.grad(tw.sin)(0.0), 1)


def test_a_pullback_from_rest_is_checked_like_its_op(server):
    def run(offset, g):
        params = {"op": "view", "params": {"shape": [2], "strides": [1]}}
        inputs = {"x": {"dtype": "float32", "data": [1, 2, 3]}, "g": {"dtype": "float32", "data": g}}
        node = {"id": "y", "op": "pullback", "inputs": ["x", offset, "g"], "params": params}
        return server.http.post("/v1/run", json={"inputs": inputs, "nodes": [node], "fetch": ["y"]}).json()

    assert run(1, [5, 6])["outputs"]["y"]["data"] == [0, 5, 6]
    assert (run(2, [5, 6])["code"], run(1, [5])["code"]) == ("out_of_range", "bad_shape")


def test_a_gradient_that_expands_too_far_is_refused():
    operands, params = [Spec(tw.float32, (64, 8192, 8192))] * 2, {"op": "solve_triangular"}
    for _ in range(3):
        operands, params = [*operands, operands[0]], {"op": "pullback", "params": _Params(params)}
    with pytest.raises(tw.LimitError, match="32768 primitives"):
        infer("pullback", tuple(params["params"].items()), *operands)


def test_a_view_of_a_view_reads_the_same_elements():
    rng, composed = np.random.default_rng(0), 0

    def positions(layout):
        return np.tensordot(layout.strides, np.indices(layout.shape), 1) + layout.offset

    def some_view(layout):
        for axis in range(len(layout.shape)):
            layout = layout.slice(axis, slice(rng.choice([None, 0, 1]), None, rng.choice([1, 1, 2, -1])))
        return layout.permute(rng.permutation(len(layout.shape)).tolist())

    for _ in range(1000):
        inner = some_view(Layout.contiguous((4, 6, 4)))
        outer = some_view(Layout.contiguous(rng.permutation(inner.shape).tolist()))
        if outer.size and (layout := _composed(inner, outer)):
            composed += 1
            np.testing.assert_array_equal(positions(layout), positions(inner).reshape(-1)[positions(outer)])
    assert composed > 200
