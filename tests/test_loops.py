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
        (tw.TracingError, "use a mask", lambda: tw.loop(3, lambda i, s: (x.__setitem__(i, 9), x[: i + 1].sum()))),
        (tw.TracingError, "use a mask", lambda: tw.loop(3, lambda i, s: (s, tw.arange(i, 3)))),
        (tw.TracingError, "use a mask", lambda: tw.loop(2, lambda i, s: tw.loop(2, lambda j, s: (s, x[j:i]))[:2])),
        (tw.TracingError, r"10\.0\*\*-i", lambda: tw.loop(2, lambda i, s: (s * 10**-i, None), x)),
        (tw.TracingError, "caller's array", lambda: tw.loop(2, lambda i, s: (s.__iadd__(1) * 2, None), x)),
        (tw.TracingError, "caller's array", lambda: tw.loop(2, lambda i, s: (s.__iadd__(1), None), np.ones(2))),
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


def test_a_write_that_would_reach_the_state_by_another_way_raises(dev):
    w = tw.zeros((3, 2))

    def twice(i, s):
        new = s[0].__iadd__(1) + s[1]
        return (new, new), None

    def late(i, s):
        w[0] += 1
        return (w[0], s[0], s[1]), s[2].sum()

    for body, state in [
        (lambda i, s: (w[i], s.__iadd__(10)), tw.zeros(2)),
        (lambda i, s: (w.__iadd__(1), s.sum()), tw.zeros((3, 2))),
        (lambda i, s: (s + w.__iadd__(1), None), w),
        (lambda i, s: ((s[0].__iadd__(1), s[0]), s[1] * 1), (tw.zeros(2), tw.zeros(2))),
        (twice, (tw.zeros(2), tw.zeros(2))),
        (late, (tw.zeros(2), tw.zeros(2), tw.zeros(2))),
    ]:
        with pytest.raises(tw.TracingError, match="shares"):
            tw.loop(3, body, state)
    assert tw.loop(3, lambda i, s: (w.__iadd__(1).copy(), s.sum()), w.copy()).outputs.tolist() == [0, 6, 12]


def test_the_last_state_shares_memory_as_in_python_or_is_read_only(dev):
    w, x = tw.arange(6.0).reshape(3, 2), tw.zeros(2)
    a, b = tw.loop(2, lambda i, s: ((s[0] + s[1] + 1,) * 2, None), (x, x)).state
    row, moving = tw.loop(2, lambda i, s: ((w[2], w[i]), None), (x, x)).state
    a += 1
    row += 1
    assert (b.tolist(), w[2].tolist(), moving.tolist()) == ([4, 4], [5, 6], [2, 3])
    with pytest.raises(tw.ArgumentError, match="read-only"):
        moving += 1


def test_numpy_calculates_with_the_index(dev):
    def body(i, _):
        return None, np.float32(2) * i + i ** np.float32(2) + np.arange(2, dtype="int8") * i

    got, want = tw.loop(3, body).outputs.numpy(), python_loop(3, body).outputs
    np.testing.assert_array_equal(got, want, strict=True)
