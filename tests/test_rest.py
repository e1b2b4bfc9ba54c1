"""The REST API, as curl and other plain HTTP clients use it."""

import io
import json
import shutil
import subprocess

import httpx
import jsonschema
import msgpack
import numpy as np
import pytest

import tensorwire as tw
from programs import DTYPES, sample
from servers import Server, eventually
from tensorwire_schemas.dtypes import NAMES

NPY, MSGPACK = "application/x-npy", "application/msgpack"
X = {"dtype": "float32", "data": [[1, 2], [3, 4]]}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_a_graph_with_curl(server, require):
    def curl(path, *arguments):
        command = [
            require(shutil.which("curl"), "curl"),
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            server.url + path,
        ]
        token = "-H", f"Authorization: Bearer {server.token}"
        return strict(subprocess.run([*command, *token, *arguments], capture_output=True, check=True).stdout)

    curl("/v1/tensors/weights", "-X", "PUT", "-d", '{"dtype": "float32", "data": [[1, 0.5], [0, 2]]}')
    graph = """{"inputs": {"x": {"dtype": "float32", "data": [[1, 2], [3, 4]]}, "w": {"name": "weights"}},
     "nodes": [{"id": "y", "op": "matmul", "inputs": ["x", "w"]},
               {"id": "s", "op": "sum", "inputs": ["y"], "params": {"axis": 1}}],
     "fetch": ["s"], "keep": {"y": "activations"}}"""
    answer = curl("/v1/run", "-H", "Content-Type: application/json", "-d", graph)
    assert answer == {"outputs": {"s": {"dtype": "float32", "shape": [2], "data": [5.5, 12.5]}}}
    assert curl("/v1/tensors/activations") == {"dtype": "float32", "shape": [2, 2], "data": [1, 4.5, 3, 9.5]}
    with server.connect() as dev:
        assert dev.load("activations").tolist() == [[1, 4.5], [3, 9.5]]


def test_handles_numbers_and_nodes_in_any_order(server):
    handle = server.http.post("/v1/handles", json=X).json()["handle"]
    nodes = [
        {"id": "c", "op": "where", "inputs": ["b", "a", "-Infinity"]},
        {"id": "b", "op": "greater", "inputs": ["a", "limit"]},
        {"id": "a", "op": "multiply", "inputs": ["t", 0.5]},
        {"id": "t", "op": "slice", "inputs": ["x"], "params": {"axis": 1, "step": -1}},
    ]
    body = {"inputs": {"x": {"handle": handle}, "limit": 1}, "nodes": nodes, "keep": ["c"]}
    kept = server.http.post("/v1/run", json=body).json()["handles"]["c"]
    assert server.http.get(f"/v1/handles/{kept}").json()["data"] == ["-Infinity", "-Infinity", 2, 1.5]
    packed = server.http.post(
        "/v1/run",
        content=msgpack.packb(body | {"fetch": ["a"], "keep": []}),
        headers={"Content-Type": MSGPACK, "Accept": MSGPACK},
    )
    assert np.frombuffer(msgpack.unpackb(packed.content)["outputs"]["a"]["data"], "<f4").tolist() == [1, 0.5, 2, 1.5]
    assert [server.http.delete(f"/v1/handles/{each}").status_code for each in (handle, kept, kept)] == [204, 204, 404]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (4, 25)])
def test_every_dtype_survives_every_encoding(server, dev, dtype, shape):
    array = sample(np.random.default_rng(3), dtype, shape)
    dev.save("a", tw.asarray(array))
    for kind in ["application/json", MSGPACK] + [NPY] * (dtype.kind != "V"):
        body = server.http.get("/v1/tensors/a", headers={"Accept": kind})
        assert body.headers["content-type"] == kind
        if kind == NPY:
            np.testing.assert_array_equal(np.load(io.BytesIO(body.content)), array, strict=True)
        server.http.put("/v1/tensors/b", content=body.content, headers={"Content-Type": kind}).raise_for_status()
        back = dev.load("b").numpy()
        assert (back.dtype, back.shape, back.tobytes()) == (dtype, shape, array.tobytes())


def test_awkward_numbers_survive_a_strict_parser(server):
    for dtype, text in (("float32", '["NaN", "Infinity", "-Infinity", -0.0]'), ("int64", f"[{2**63 - 1}, {-(2**63)}]")):
        server.http.put("/v1/tensors/n", content=f'{{"dtype": "{dtype}", "data": {text}}}')
        assert json.dumps(strict(server.http.get("/v1/tensors/n").text)["data"]) == text


@pytest.mark.parametrize(
    "body",
    [
        b'\xef\xbb\xbf{"dtype": "int32",\r\n"data": [[1, 2], [3, 4]]}\r\n',
        '{"dtype": "int32", "data": [[1, 2], [3, 4]]}'.encode("utf-16"),
        b'{"dtype": "i32", "shape": [2, 2], "data": [1.0, 2.0, 3, 4e0]}',
        msgpack.packb(
            {
                "dtype": "int32",
                "shape": [2, 2],
                "strides": [-1, -2],
                "byte_offset": 12,
                "data": np.int32([4, 2, 3, 1]).tobytes(),
            }
        ),
        npy(np.asfortranarray(np.int32([[1, 2], [3, 4]]))),
        npy(np.array([[1, 2], [3, 4]], ">i4")),
    ],
    ids=["bom", "utf-16", "flat", "strided", "fortran", "big-endian"],
)
def test_tensors_as_people_send_them(server, body):
    kind = NPY if body.startswith(b"\x93") else MSGPACK if body.startswith(b"\x85") else ""
    server.http.put("/v1/tensors/t", content=body, headers={"Content-Type": kind}).raise_for_status()
    assert server.http.get("/v1/tensors/t").json() == {"dtype": "int32", "shape": [2, 2], "data": [1, 2, 3, 4]}


def test_a_large_npy_streams_both_ways(server):
    array = np.random.default_rng(0).random((1500, 1001))
    for body in (npy(array), npy(np.asfortranarray(array))):
        handle = server.http.post("/v1/handles", content=body, headers={"Content-Type": NPY}).json()["handle"]
        assert server.http.get(f"/v1/handles/{handle}", headers={"Accept": NPY}).content == npy(array)
        server.http.delete(f"/v1/handles/{handle}")


def problem_of(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.json()


@pytest.mark.parametrize(
    ("body", "kind", "code", "cause"),
    [
        ({"dtype": "uint8", "data": [256]}, None, "out_of_range", "256"),
        ({"dtype": "int8", "data": [1.5]}, None, "out_of_range", "1.5"),
        ({"dtype": "int8", "data": ["NaN"]}, None, "out_of_range", "nan"),
        ({"dtype": "float16", "data": [1e6]}, None, "out_of_range", "float16"),
        ({"data": [[1], [2, 3]]}, None, "bad_shape", "ragged"),
        ({"data": [1, [2]]}, None, "bad_dtype", "not a number"),
        ({"data": [1, 2], "shape": [3]}, None, "bad_shape", "[3]"),
        ({"data": [1], "dtype": "str"}, None, "bad_argument", "not a supported dtype"),
        ({"values": [1]}, None, "bad_argument", "data"),
        (b'{"data": [1', "application/json", "bad_message", "not JSON"),
        (b"[" * 100_000, "application/json", "bad_message", "not JSON"),
        (npy(np.ones(2)), "application/json", "bad_message", NPY),
        (b"1,2", "text/csv", "bad_media_type", "text/csv"),
        (
            msgpack.packb({"dtype": "float32", "shape": [5], "data": bytes(16)}),
            MSGPACK,
            "bad_descriptor",
            "needs bytes 0 to 20",
        ),
        (
            msgpack.packb({"dtype": "uint8", "shape": [2**46], "strides": [0], "data": b"0"}),
            MSGPACK,
            "out_of_memory",
            "allocate",
        ),
        (msgpack.packb(X)[:-3], MSGPACK, "bad_message", "truncated"),
        (npy(np.ones(9))[:-1], NPY, "bad_descriptor", "only 71"),
        (npy(np.ones(9)) + b"0", NPY, "bad_descriptor", "more"),
        (npy(np.array([{}])), NPY, "bad_dtype", "pickled"),
        (b"PK\3\4 an npz file", NPY, "bad_message", "not a .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tensor_is_refused_and_replaces_nothing(server, body, kind, code, cause):
    server.http.put("/v1/tensors/kept", json=X)
    used = server.http.get("/v1/device").json()["memory_used"]
    sent = {"json": body} if kind is None else {"content": body, "headers": {"Content-Type": kind}}
    problem = problem_of(server.http.put("/v1/tensors/kept", **sent))
    assert problem["code"] == code
    assert cause in problem["detail"]
    assert server.http.get("/v1/tensors/kept").json()["data"] == [1, 2, 3, 4]
    assert server.http.get("/v1/device").json()["memory_used"] <= used


def node(name, op, *inputs, **params):
    return {"id": name, "op": op, "inputs": inputs, "params": params}


@pytest.mark.parametrize(
    ("inputs", "nodes", "code", "at", "cause"),
    [
        ({}, [node("y", "matmul", "x", "v"), node("v", "iota", size=3)], "bad_shape", "y", "2 != 3"),
        ({}, [node("y", "frobnicate", "x")], "unknown_op", "y", "'frobnicate'"),
        ({}, [node("y", "handle")], "unknown_op", "y", "'handle'"),
        ({}, [node("y", "exp", "z"), node("z", "exp", "y")], "bad_graph", "y", "cycle"),
        ({}, [node("y", "exp", "w")], "bad_graph", "y", "'w'"),
        ({}, [node("y", "exp", "x"), node("y", "log", "x")], "bad_graph", "y", "twice"),
        ({}, [node("y", "sum", "x", axis="rows")], "bad_argument", "y", "axis"),
        ({}, [node("y", "take", "x", 4)], "bad_index", "y", "index 4"),
        ({}, [node("y", "full", 1, shape=[2**20, 2**20])], "out_of_memory", "y", "allocate"),
        ({"i": {"dtype": "int8", "data": 1}}, [node("y", "add", "i", 999)], "out_of_range", "y", "999"),
        ({"y": {"handle": "gone"}}, [], "unknown_handle", "y", "'gone'"),
        ({"y": {"name": "absent"}}, [], "unknown_name", "y", "'absent'"),
        ({}, [], "bad_graph", None, "'y'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_names_its_node(server, inputs, nodes, code, at, cause):
    body = {"inputs": {"x": X} | inputs, "nodes": nodes, "fetch": ["y"], "keep": {"x": "not kept"}}
    problem = problem_of(server.http.post("/v1/run", json=body))
    assert (problem["code"], problem.get("node")) == (code, at)
    assert cause in problem["detail"]
    assert server.http.get("/v1/tensors/not kept").status_code == 404


def test_oversized_documents_are_refused(server):
    endless = (b" " * (1 << 20) for _ in range(40))
    assert problem_of(server.http.post("/v1/run", content=endless))["code"] == "too_large"
    body = {"nodes": [node("y", "iota", size=5_000_000)], "fetch": ["y"]}
    assert NPY in problem_of(server.http.post("/v1/run", json=body))["detail"]


def test_every_route_but_three_needs_the_token(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if path != "/healthz"]
    assert len(routes) >= 14
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        for method, path in routes:
            assert paths[path][method]["security"] == [{"token": []}]
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                problem = problem_of(stranger.request(method, path, headers=headers, json={}))
                assert (problem["status"], problem["code"]) == (401, "unauthorized")
                assert "tensorwire token show" in problem["detail"]
        assert [stranger.get(path).status_code for path in ("/healthz", "/docs", "/openapi.json")] == [200] * 3
        assert problem_of(stranger.get("/nowhere"))["code"] == "not_found"


def test_the_openapi_document_describes_real_exchanges(server):
    document = server.http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]

    def conforms(value, described):
        (media,) = (media for kind, media in described["content"].items() if kind.endswith("json"))
        jsonschema.validate(value, media["schema"] | {"components": document["components"]})

    tensor, graph = schemas["TensorBody"]["examples"][0], schemas["RunBody"]["examples"][0]
    handle = server.http.post("/v1/handles", json=tensor).json()["handle"]
    for method, path, body in [
        ("get", "/healthz", None),
        ("get", "/v1/device", None),
        ("get", "/v1/ops", None),
        ("put", "/v1/tensors/{name}", tensor),
        ("get", "/v1/tensors/{name}", None),
        ("get", "/v1/tensors", None),
        ("post", "/v1/handles", tensor),
        ("get", "/v1/handles/{handle}", None),
        ("post", "/v1/run", graph | {"keep": ["s"]}),
        ("post", "/v1/run", graph | {"fetch": ["missing"]}),
        ("post", "/v1/sessions", {"protocol": 1, "version": "0"}),
    ]:
        operation = document["paths"][path][method]
        response = server.http.request(method, path.format(name="described", handle=handle), json=body)
        if body is not None:
            conforms(body, operation["requestBody"])
        conforms(response.json(), operation["responses"][str(response.status_code) if response.is_success else "4XX"])


def test_ops(server):
    ops = {op["name"]: op for op in server.http.get("/v1/ops").json()["ops"]}
    assert set(ops["sum"]["params"]["properties"]) == {"axis", "dtype", "keepdims"}
    assert (ops["layer_norm"]["min_inputs"], ops["layer_norm"]["max_inputs"], ops["concat"]["max_inputs"]) == (
        1,
        3,
        None,
    )
    assert ops["top_k"]["params"]["properties"]["index_dtype"]["default"] in NAMES.values()
    assert all(op["description"] for op in ops.values())


def test_use_renews_a_handle_and_neglect_ends_it(tmp_path):
    with Server(tmp_path, "--lease-seconds", "2") as server:
        used, neglected = (server.http.post("/v1/handles", json=X).json()["handle"] for _ in range(2))

        def only_one_is_left():
            server.http.get(f"/v1/handles/{used}").raise_for_status()
            return server.http.get("/v1/device").json()["memory_used"] == 16

        eventually(only_one_is_left)
        assert problem_of(server.http.get(f"/v1/handles/{neglected}"))["code"] == "unknown_handle"


def test_a_refused_type_is_not_sent_and_a_bad_keep_is_named_plainly(server):
    path = "/v1/handles/" + server.http.post("/v1/handles", json={"data": [1]}).json()["handle"]
    for quality, kind in (("0", "application/json"), ("0.5", "application/x-npy")):
        assert (
            server.http.get(path, headers={"Accept": f"application/x-npy;q={quality}"}).headers["content-type"] == kind
        )
    assert server.http.delete(path).is_success
    assert server.http.post("/v1/run", json={"keep": 3}).json()["detail"] == "keep.ids: Input should be a valid list"
