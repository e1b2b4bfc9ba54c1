"""Named programs, from Python and over REST, and loops in REST graphs."""

import json

import msgpack
import numpy as np
import pytest
import safetensors.numpy

import tensorwire as tw
from servers import Server
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.program import digest

X = {"dtype": "float32", "shape": [None, 2]}


def node(id, op, /, *inputs, **params):
    return {"id": id, "op": op, "inputs": inputs, "params": params}


def data(response):
    assert response.status_code == 200, response.text
    return {key: tensor["data"] for key, tensor in response.json()["outputs"].items()}


def problem(response):
    return response.status_code, response.json()["code"], response.json().get("node")


def test_a_saved_function_outlives_its_client_and_a_killed_server(tmp_path):
    name, table = "../a model?", np.arange(12, dtype="float32").reshape(6, 2)
    with Server(tmp_path) as server:
        with server.connect() as dev:
            weight, scratch, phase = tw.asarray(table), tw.zeros(2, "float32"), tw.asarray([1j, 2])

            @tw.jit
            def model(batch, start, scale, mode):
                scratch[...] += batch["x"]
                rows = tw.loop(2, lambda i, _: (None, weight[start + i] * scratch * scale)).outputs
                return {"rows": rows if mode == "plain" else -rows, "more": [phase * start]}

            dev.save_program(name, model, {"x": np.zeros(2, "float32")}, 0, scale=1.0, mode="plain")
            dev.save_program("deleted", lambda: tw.ones(1))
            dev.delete_program("deleted")
            weight += 100
            assert scratch.tolist() == [0, 0]
        server.process.kill()
    with Server(tmp_path) as server, server.connect() as dev:
        assert (dev.programs(), dev.names(), dev.stats().memory_used) == ([name], [], 0)
        path = "/v1/programs/..%2Fa%20model%3F"
        inputs = {"batch.x": {"type": {"dtype": "float32", "shape": [2]}, "required": True}}
        inputs |= {"start": {"type": "int", "required": True}, "scale": {"type": "float", "required": True}}
        info = {"name": name, "inputs": inputs, "outputs": ["rows", "more.0"]}
        assert (server.http.get(path).json(), server.http.get("/v1/programs").json()) == (info, {"programs": [info]})
        call = {"inputs": {"batch.x": {"data": [1, 2]}, "start": 3, "scale": 2}}
        for _ in range(2):
            assert data(server.http.post(path, json=call)) == {"rows": [12, 28, 16, 36], "more.0": [[0, 3], [6, 0]]}
        call["inputs"]["start"] = 5
        assert problem(server.http.post(path, json=call)) == (422, "bad_index", None)

        program = dev.load_program(name)
        assert server.http.delete(path).status_code == 204
        assert program({"x": tw.ones(2, "float32")}, 4, scale=0.5)["rows"].tolist() == (table[4:] * 0.5).tolist()
        for call in (dev.load_program, dev.delete_program):
            with pytest.raises(KeyError, match="no program named"):
                call(name)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_loaded_program_is_lazy_and_can_be_traced(dev):
    dev.save_program("pair", lambda x, n: (x[n : n + 2], x.sum() * n), np.zeros(4), 0)
    dev.save_program("sized", lambda n: tw.ones(n), 2)
    pair, sized, x = dev.load_program("pair"), dev.load_program("sized"), tw.arange(4.0)
    assert (pair.inputs, pair.outputs, sized.outputs, sized(2).tolist()) == (["x", "n"], ["0", "1"], ["result"], [1, 1])
    pair(x, 0)
    before = dev.stats().round_trips
    assert [value.tolist() for value in tw.fetch(*pair(x, 1), *pair(x, n=2))] == [[1, 2], 6, [2, 3], 12]
    assert dev.stats().round_trips == before + 1
    assert tw.loop(3, lambda i, _: (None, pair(x, i)[0])).outputs.tolist() == [[0, 1], [1, 2], [2, 3]]
    bad, good = sized(3), x + 1
    assert good.tolist() == [1, 2, 3, 4]
    with pytest.raises(ValueError, match=r"traced with 2.*test_named_programs\.py"):
        bad.numpy()
    for error, text, call in [
        (tw.ShapeError, r"expected shape \(4,\)", lambda: pair(x[1:], 0)),
        (tw.DTypeError, "plain int", lambda: pair(x, 0.5)),
        (tw.ArgumentError, "needs the input 'n'", lambda: pair(x)),
        (tw.ArgumentError, "no input 'm'", lambda: pair(x, 1, m=2)),
        (tw.TracingError, "write to its arguments", lambda: dev.save_program("pair", lambda y: y.__iadd__(1), x)),
        (tw.DTypeError, "must return", lambda: dev.save_program("pair", lambda y: None, x)),
    ]:
        with pytest.raises(error, match=text):
            call()
    for name in ("pair", "sized"):
        dev.delete_program(name)


def test_a_graph_is_stored_with_defaults_and_called_with_any_input_form(server, dev):
    http, path = server.http, "/v1/programs/affine"
    dev.save("w", tw.eye(2, dtype="float32"))
    inputs = {"x": X, "w": {"name": "w"}, "b": {"dtype": "float32", "data": [1, 2]}, "scale": 1.0}
    nodes = [node("p", "matmul", "x", "w"), node("s", "multiply", "p", "scale"), node("y", "add", "s", "b")]
    assert http.put(path, json={"inputs": inputs, "nodes": nodes, "fetch": ["y", "p"]}).status_code == 200
    x = {"data": [[1, 2], [3, 4]]}
    assert data(http.post(path, json={"inputs": {"x": x}})) == {"y": [2, 4, 4, 6], "p": [1, 2, 3, 4]}
    dev.save("w", tw.eye(2, dtype="float32") * 2)
    kept = http.post(path, json={"inputs": {"x": x, "scale": "-Infinity"}, "keep": ["p"]})
    assert data(kept) == {"y": ["-Infinity"] * 4}
    handle = kept.json()["handles"]["p"]
    call = {"inputs": {"x": {"handle": handle}, "b": {"data": [0]}}, "fetch": ["y"], "keep": {"p": "w"}}
    packed = http.post(path, content=msgpack.packb(call), headers={"Content-Type": "application/msgpack"})
    assert (data(packed), dev.load("w").tolist()) == ({"y": [4, 8, 12, 16]}, [[4, 8], [12, 16]])
    assert dev.load_program("affine")([[1, 0]], scale=2)["y"].tolist() == [[9, 18]]
    for body, want in [
        ({}, (422, "bad_argument", "x")),
        ({"inputs": {"x": x, "z": 1}}, (422, "bad_argument", "z")),
        ({"inputs": {"x": {"data": [1, 2]}}}, (422, "bad_shape", "x")),
        ({"inputs": {"x": 1}}, (422, "bad_dtype", "x")),
        ({"inputs": {"x": x, "b": {"data": [1, 2, 3]}}}, (422, "bad_shape", "y")),
        ({"inputs": {"x": x}, "fetch": ["s"]}, (422, "bad_argument", None)),
    ]:
        assert problem(http.post(path, json=body)) == want
    dev.delete("w")
    assert problem(http.post(path, json={"inputs": {"x": x}}))[:2] == (404, "unknown_name")
    assert [http.delete(f"/v1/handles/{handle}").status_code, http.delete(path).status_code] == [204, 204]
    assert problem(http.post(path, json={}))[:2] == problem(http.get(path))[:2] == (404, "unknown_name")


def loop(*nodes, count=3, **params):
    return node("l", "loop", "x", count=count, state=["s"], nodes=nodes, **{"next": ["t"], **params})


@pytest.mark.parametrize(
    ("nodes", "want"),
    [
        ([node("l", "nothing", "x")], (422, "unknown_op", "l")),
        ([node("l", "sum", "x", axis=5)], (422, "bad_axis", "l")),
        ([node("l", "number", "x", 1, op="add")], (422, "bad_dtype", "l")),
        ([node("l", "number", 1, op="eval")], (422, "bad_argument", "l")),
        ([loop(node("t", "sum", "s"))], (422, "bad_shape", "l")),
        ([loop(node("t", "matmul", "s", 1))], (422, "bad_shape", "t")),
        ([loop(node("t", "add", "s", "missing"))], (422, "bad_graph", "t")),
        ([loop(node("t", "add", "s", "l.s"))], (422, "bad_graph", "l")),
        ([loop(node("t", "copy", "s"), until="t")], (422, "bad_dtype", "l")),
        ([loop(next=[])], (422, "bad_graph", "l")),
        ([loop(count=2**20 + 1)], (422, "bad_argument", "l")),
        ([loop(node("m", "loop", count=2**19), next=["s"])], (413, "too_large", "m")),
    ],
)
def test_a_bad_graph_is_refused_when_it_is_put_or_run(server, nodes, want):
    body = {"inputs": {"x": X}, "nodes": nodes, "fetch": ["l.s" if nodes[0]["op"] == "loop" else "l"]}
    assert problem(server.http.put("/v1/programs/bad", json=body)) == want
    assert server.http.get("/v1/programs/bad").status_code == 404
    body["inputs"]["x"] = {"dtype": "float32", "data": [[1, 2]]}
    assert problem(server.http.post("/v1/run", json=body)) == want


def test_a_rest_loop_slices_by_its_index_and_stops(server):
    body = [
        node("offset", "number", "index", 2, op="multiply"),
        node("row", "view", "rows", "offset", shape=[2], strides=[1]),
        node("t", "add", "s", "row"),
        node("most", "max", "t"),
        node("done", "greater", "most", "limit"),
    ]
    nodes = [node("twice", "multiply", "l.s", 2), loop(*body, count=4, outputs=["most"], until="done")]
    inputs = {"x": 0, "rows": {"data": [1, 2, 3, 4, 5, 6]}, "limit": 5}
    graph = {"inputs": inputs | {"x": {"data": [0, 0]}}, "nodes": nodes, "fetch": ["twice", "l.most", "l.steps"]}
    assert data(server.http.post("/v1/run", json=graph)) == {"twice": [8, 12], "l.most": [2, 6, 0, 0], "l.steps": [2]}
    graph["inputs"]["limit"] = 99
    assert problem(server.http.post("/v1/run", json=graph)) == (422, "out_of_range", "row")


def test_a_program_s_file_has_a_version_and_fails_alone(tmp_path):
    with tw.connect(data_dir=tmp_path) as dev:
        weight = tw.arange(3.0)
        dev.save_program("future", lambda: weight + 1)
        (path,) = tmp_path.glob("programs/*")
        dev.save_program("whole", lambda: weight * 2)
    with safetensors.safe_open(path, "np") as file:
        metadata, tensors = file.metadata(), {"tensor": file.get_tensor("tensor")}
    assert (metadata["tensorwire_format"], json.loads(metadata["program"])["outputs"]) == ("1", ["result"])
    safetensors.numpy.save_file(tensors, path, metadata | {"tensorwire_format": "2"})
    with tw.connect(data_dir=tmp_path) as dev:
        with pytest.raises(tw.StorageError, match="format '2'"):
            dev.load_program("future")
        assert (dev.programs(), dev.load_program("whole")().tolist()) == (["whole"], [0, 2, 4])


def _nested(depth):
    inner = encode_graph([("const", (), {"value": 1})], (), [0])
    for _ in range(depth):
        inner = encode_graph([("call", (), {"body": inner}), ("result", (0,), {"index": 0})], (), [1])
    return inner


@pytest.mark.parametrize(
    ("program", "calls", "error", "text"),
    [
        (b"\xc1", 1, tw.MessageError, "msgpack"),
        (encode_graph([("argument", (), {"index": 0})], (), [0]), 1, tw.GraphError, "none has the index 0"),
        (encode_graph([("const", (), {"value": "1"})], (), [0]), 1, tw.GraphError, "takes one param, value"),
        (encode_graph([("handle",)], (), [0]), 1, tw.GraphError, "in place of such leaves"),
        (encode_graph([("call", (), {"program": b"other"})]), 1, tw.GraphError, "no stored program"),
        (encode_graph([("call", (), {"body": _nested(0)})], (), [0]), 1, tw.GraphError, "several results"),
        (encode_graph([("loop", (), {"body": _nested(0), "count": 2, "state": 1})]), 1, tw.GraphError, "carries 1"),
        (_nested(9), 1, tw.LimitError, "8 deep"),
        (encode_graph([("iota", (), {"size": bytes(1 << 20)})], (), [0]), 100, tw.LimitError, "counting each call"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_program_is_refused_and_the_session_goes_on(dev, program, calls, error, text):
    graph = encode_graph([("call", (), {"program": digest(program)})] * calls)
    with pytest.raises(error, match=text):
        dev._link.ask({"type": "run", "graph": graph, "programs": ((-1, program),)})
    assert tw.jit(lambda: tw.ones(1))().tolist() == [1]


def test_names_that_collide_are_refused(dev):
    x = np.ones(1)
    dev.save_program("keys", lambda d: d[1] + 1, {1: x})
    for call in (
        lambda: dev.save_program("keys", lambda d: d[1] + d["1"], {1: x, "1": x}),
        lambda: dev.save_program("keys", lambda y: {"a.b": y + 1, "a": {"b": y + 2}}, x),
        lambda: dev.load_program("keys")({1: x, "1": x}),
    ):
        with pytest.raises(tw.ArgumentError, match="have the name"):
            call()
    dev.delete_program("keys")


def test_inputs_after_a_fixed_argument_are_keyword_only_and_errors_name_them(dev):
    def f(x, flag=True, y=1.0):
        return x + y if y > 0 else x

    x = tw.ones(1)
    for args, kwargs in [((x, True, 1.0), {}), ((x,), {"y": 1.0})]:
        dev.save_program("fixed", f, *args, **kwargs)
        program = dev.load_program("fixed")
        assert program(x, y=3.0).tolist() == [4]
        with pytest.raises(tw.ArgumentError, match=r"only \['x'\] by position"):
            program(x, 3.0)
    with pytest.raises(tw.ArgumentError, match="the input 'y': a condition is False"):
        program(x, y=-1.0).numpy()
    with pytest.raises(tw.DTypeError, match="the input 'x': expected float64"):
        program(x.astype("int8"), y=1.0)
    dev.delete_program("fixed")


def test_calls_in_a_trace_cost_one_round_trip_for_each_signature(dev):
    dev.save_program("next", lambda x: x + 1, np.ones(1))
    program, before = dev.load_program("next"), dev.stats().round_trips
    assert tw.jit(lambda x: program(program(program(x))))(tw.zeros(1)).tolist() == [3]
    assert dev.stats().round_trips == before + 2
    dev.delete_program("next")


def test_a_lone_surrogate_is_refused(server, dev):
    bad, x = "\ud800", tw.ones(1)
    body = {"inputs": {"x": 1}, "nodes": [node(bad, "add", "x", 1)], "fetch": [bad]}
    for kind, content in [
        ("json", json.dumps(body)),
        ("json", json.dumps(body, ensure_ascii=False).encode(errors="surrogatepass")),
        ("json", json.dumps(body, ensure_ascii=False).encode("utf-16", "surrogatepass")),
        ("msgpack", msgpack.packb(body, unicode_errors="surrogatepass")),
    ]:
        response = server.http.put("/v1/programs/q", content=content, headers={"Content-Type": f"application/{kind}"})
        assert response.status_code == 400
    for call in (
        lambda: dev.save(bad, x),
        lambda: dev.load(bad),
        lambda: dev.load_program(bad),
        lambda: dev.save_program(bad, lambda: x),
        lambda: dev.save_program("q", lambda: {bad: x}),
        lambda: dev.save_program("q", lambda d: d[bad], {bad: x}),
    ):
        with pytest.raises((tw.ArgumentError, tw.MessageError)):
            call()
    assert x.tolist() == [1]
