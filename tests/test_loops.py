"""A loop on the server gives what the same loop gives in Python."""

import contextlib
import http.client
import inspect
import json
import subprocess
import sys

import numpy as np
import pytest

import tensorwire as tw
from servers import Server, eventually


def python_loop(count, body, state=None, *, until=None):
    outputs = []
    for i in range(count):
        state, output = body(i, state)
        outputs.append(np.copy(output))
        if until is not None and until(state):
            break
    rest = [np.zeros_like(outputs[0])] * (count - len(outputs))
    return tw.LoopResult(state, np.stack(outputs + rest), len(outputs))


def decode(xp, loop, start, limit):
    table, cache, log = xp.arange(21).reshape(7, 3) % 5, xp.zeros((2, 12, 3), int), xp.zeros(12)

    def body(i, state):
        place = start + i
        cache[:, place : place + 1] = table[state["token"]] + i
        state["log"][place] += 0.5**i
        token = (cache.sum(axis=(0, 2)) * (xp.arange(12) <= place)).sum() % 7
        return {"token": token, "total": state["total"] + token * (i % 2 == 0), "log": state["log"]}, cache[1, place]

    state, rows, steps = loop(9, body, {"token": 3, "total": 0, "log": log}, until=lambda s: s["total"] > limit)
    return state["token"], state["total"], rows, steps, cache, log


def test_state_writes_outputs_and_an_early_stop(each):
    f = tw.jit(lambda start, limit: decode(tw, tw.loop, start, limit))
    for start, limit in [(0, 100), (3, 5), (1, -1)]:
        want = [*decode(np, python_loop, start, limit)]
        for run in (f, f.__wrapped__):
            before = each.stats().round_trips
            np.testing.assert_equal(tw.fetch(*run(start, limit)), want)
            assert each.stats().round_trips == before + 1
    assert f.traces == 1


def test_the_body_is_traced_once_and_its_kernels_serve_any_count(dev):
    traces = []

    def body(i, x):
        traces.append(i)
        return x * 0.5 + i, None

    def run(count):
        return tw.loop(count, body, tw.zeros(50_000)).state[0].item()

    run(3)
    compiled = dev.stats().kernels_compiled
    assert run(200) == 396
    assert (len(traces), dev.stats().kernels_compiled) == (2, compiled)


def test_loops_nest_and_swap_their_state(dev):
    def run(xp, loop):
        grid, first = xp.zeros((3, 4), int), xp.ones(2, int)

        def row(i, pair):
            def cell(j, total):
                grid[i, j] = total + i * j
                return total + pair[0][1], total

            inner = loop(4, cell, pair[1].sum())
            return (pair[1], pair[0] + inner.state), inner.outputs

        (a, b), outputs, _ = loop(3, row, (first, first))
        return [np.asarray(x) for x in (a, b, outputs, grid, first)]

    np.testing.assert_equal(run(tw, tw.loop), run(np, python_loop))


def test_views_as_state_and_no_iterations(dev):
    x = tw.zeros((2, 3))
    state, outputs, steps = tw.loop(4, lambda i, row: (row.__iadd__(i), {"i": i, "tag": "t"}), x[1])
    assert (x.tolist(), outputs["i"].tolist(), outputs["tag"], int(steps)) == ([[0] * 3, [6] * 3], [0, 1, 2, 3], "t", 4)
    state, outputs, steps = tw.loop(0, lambda i, y: (y.__iadd__(1), y), x)
    assert (state is x, float(x.sum()), outputs.shape, int(steps)) == (True, 18, (0, 2, 3), 0)


def test_a_loop_runs_on_the_device_of_its_arrays(server):
    with server.connect() as first, server.connect():
        x = tw.ones(2, device=first)
        for body, state in [
            (lambda i, s: ((s[0] + 1, s[1]), x * s[0]), (0, None)),
            (lambda i, s: (s, s[1] * i), (0, x)),
        ]:
            outputs = tw.loop(2, body, state).outputs
            assert (outputs.device, outputs.tolist()) == (first, [[0, 0], [1, 1]])


def test_mistakes_raise_at_the_call(dev):
    x = tw.zeros(3)
    for error, text, call in [
        (tw.LimitError, "1048576", lambda: tw.loop(2**20 + 1, lambda i, s: (s, None))),
        (tw.LimitError, "in all", lambda: tw.loop(2048, lambda i, s: tw.loop(1024, lambda j, s: (s, None))[:2])),
        (tw.ArgumentError, "not -1", lambda: tw.loop(-1, lambda i, s: (s, None))),
        (tw.DTypeError, "two things", lambda: tw.loop(2, lambda i, s: s, x)),
        (tw.ShapeError, r"state.0 goes from float64 \(3,\)", lambda: tw.loop(2, lambda i, s: ([s[0][1:]], None), [x])),
        (tw.DTypeError, "int64 .* to float64", lambda: tw.loop(2, lambda i, s: (s + 0.5, None), 0)),
        (tw.DTypeError, "int64 .* to float64", lambda: tw.loop(2, lambda i, s: (i / 2, None), 0)),
        (tw.ArgumentError, "same containers", lambda: tw.loop(2, lambda i, s: ([s], None), x)),
        (tw.DTypeError, "until", lambda: tw.loop(2, lambda i, s: (s, None), x, until=lambda s: s > 0)),
        (tw.TracingError, "loop's index", lambda: tw.loop(2, lambda i, s: (s if i else -s, None), x)),
        (tw.TracingError, "loop's index", lambda: tw.loop(2, lambda i, s: (s, tw.ones(i)), x)),
        (tw.TracingError, "shares", lambda: tw.loop(2, lambda i, s: (s.__iadd__(x), None), x)),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert x.tolist() == [0, 0, 0]


def test_an_index_out_of_range_stops_the_loop_and_names_its_line(each):
    x, other = tw.zeros(3, device=each), tw.ones(1, device=each) + 1

    def body(i, total):
        x[i], line = i + 1, inspect.currentframe().f_lineno
        return total + x.sum(), line

    line = body(0, 0)[1]
    result = tw.loop(5, body, 0.0)
    with pytest.raises(IndexError, match=rf"index 3 is out of bounds .* {__file__}:{line}\)"):
        x.numpy()
    assert (x.tolist(), other.tolist()) == ([1, 2, 3], [2])
    for failed in result:
        with pytest.raises(IndexError, match="index 3"):
            failed.numpy()
    assert int(tw.loop(5, body, 0.0, until=lambda total: total > 10).steps) == 2
    with pytest.raises(IndexError, match="shapes cannot change"):
        tw.loop(3, lambda i, _: (None, x[:i].sum())).outputs.numpy()


def test_a_loop_without_room_for_its_outputs_fails_at_once(dev):
    with pytest.raises(tw.OutOfMemoryError, match=r"test_loops\.py"):
        tw.loop(2**20, lambda i, _: (None, tw.ones((1000, 1000)))).outputs.realize()


def test_a_bad_value_reaches_only_what_depends_on_it(each):
    table = tw.arange(3, device=each)
    (place, total), found, steps = tw.loop(5, lambda i, s: ((s[0] + 1, s[1] + table[s[0]]), table[s[0]]), (0, 0))
    assert (int(place), int(steps)) == (5, 5)
    stopped = tw.loop(5, lambda i, s: (s + 1, None), 0, until=lambda s: table[s] > 9)
    for failed in (total, found, stopped.state, stopped.steps):
        with pytest.raises(IndexError, match=r"index 3 .*test_loops\.py"):
            failed.numpy()


def test_others_get_turns_and_a_loop_ends_when_its_caller_goes(tmp_path, device_name):
    square = {"id": "t", "op": "matmul", "inputs": ["s", "s"]}
    params = {"count": 2**20, "state": ["s"], "nodes": [square], "next": ["t"]}
    nodes = [{"id": "x", "op": "eye", "params": {"n_rows": 500}}]
    nodes += [{"id": "l", "op": "loop", "inputs": ["x"], "params": params}]
    script = "import tensorwire as tw; r = tw.loop(2**20, lambda i, x: (x @ x, None), tw.eye(500)); r.state.numpy()"

    with Server(tmp_path, "--lease-seconds", "0.6", device=device_name) as server, server.connect() as dev:

        def running():
            eventually(lambda: dev.stats().memory_used > 0)
            assert tw.arange(3, device=dev).tolist() == [0, 1, 2]

        def ended():
            eventually(lambda: dev.stats().memory_used == 0)

        environment = server.environment | {"TENSORWIRE_URL": server.url}
        with subprocess.Popen([sys.executable, "-c", script], env=environment) as client:
            try:
                running()
            finally:
                client.kill()
        ended()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as caller:
            body = json.dumps({"nodes": nodes, "fetch": ["l.steps"]})
            caller.request("POST", "/v1/run", body, {"Authorization": f"Bearer {server.token}"})
            running()
        ended()
