"""What people really send with curl works, or the error names the fix."""

import gzip
import io
import json
import shutil
import subprocess

import msgpack
import numpy as np
import pytest

MATRIX = np.int32([[1, 10], [13, 4]])
TEXT = json.dumps({"dtype": "int32", "data": MATRIX.tolist()}, indent=1)
BINARY, GZIP = ("--data-binary", "@body"), ("-H", "Content-Encoding: gzip")


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


@pytest.fixture
def curl(server, require, tmp_path):
    def run(path, *arguments, body=b""):
        (tmp_path / "body").write_bytes(body)
        command = [require(shutil.which("curl"), "curl"), "-sS", "--noproxy", "*", server.url + path, *arguments]
        token = "-H", f"Authorization: Bearer {server.token}"
        output = subprocess.run([*command, *token], cwd=tmp_path, capture_output=True, check=True).stdout
        return json.loads(output, parse_constant=pytest.fail)

    return run


WORKS = {
    "-d strips newlines": (TEXT.encode(), "-d", "@body"),
    "no type": (TEXT.encode(), *BINARY, "-H", "Content-Type:"),
    "text": (TEXT.encode(), *BINARY, "-H", "Content-Type: text/plain;charset=UTF-8"),
    "bom and crlf": (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), *BINARY),
    "utf-16": (TEXT.encode("utf-16"), *BINARY),
    "utf-16 without a bom": (TEXT.encode("utf-16-be"), *BINARY),
    "floats for integers": (b'{"dtype": "int32", "shape": [2.0, 2e0], "data": [1.0, 1e1, 13, 4]}', *BINARY),
    "chunked": (TEXT.encode() + b" " * 100_000, *BINARY, "-H", "Transfer-Encoding: chunked"),
    "expect": (TEXT.encode(), *BINARY, "-H", "Expect: 100-continue", "--expect100-timeout", "600"),
    "gzip": (gzip.compress(TEXT.encode() + b" " * 3_000_000), *BINARY, *GZIP),
    "two gzip members": (gzip.compress(TEXT[:9].encode()) + gzip.compress(TEXT[9:].encode()), *BINARY, *GZIP),
    "msgpack": (msgpack.packb(json.loads(TEXT)), *BINARY),
    "npy": (npy(MATRIX), "-T", "body"),
    "npy as bytes": (npy(MATRIX), *BINARY, "-H", "Content-Type: application/octet-stream"),
    "npy 2": (npy(MATRIX, (2, 0)), *BINARY),
    "npy 3, fortran and big-endian": (npy(MATRIX.astype(">i4", order="F"), (3, 0)), *BINARY),
    "gzip npy": (gzip.compress(npy(MATRIX)), *BINARY, *GZIP),
}


@pytest.mark.parametrize("case", WORKS)
def test_it_works(curl, case):
    body, *arguments = WORKS[case]
    assert curl("/v1/tensors/curl", "-X", "PUT", *arguments, body=body).get("name") == "curl"
    assert curl("/v1/tensors/curl") == {"dtype": "int32", "shape": [2, 2], "data": [1, 10, 13, 4]}


FIXES = {
    "form": ("--data-binary @FILE in place of -F", npy(MATRIX), "-F", "file=@body"),
    "npy with -d": ("--data-binary", npy(MATRIX), "-d", "@body"),
    "gzip with -d": ("--data-binary", gzip.compress(TEXT.encode(), mtime=0), "-d", "@body", *GZIP),
    "utf-16 with -d": ("--data-binary", TEXT.encode("utf-16"), "-d", "@body"),
    "no @": ("starts 'body'", b"", "-d", "body"),
    "no body": ("--data-binary", b"", "-X", "POST"),
    "unannounced gzip": ("Content-Encoding: gzip", gzip.compress(TEXT.encode()), *BINARY),
    "brotli": ("gzip or deflate", b"", *BINARY, "-H", "Content-Encoding: br"),
    "pickle": ("numeric dtype", npy(np.array([{}])), *BINARY),
    "records": ("application/msgpack", npy(np.zeros(2, "V2")), *BINARY),
    "null": ('"NaN"', b'{"data": [null]}', *BINARY),
    "rounded": ("no point", b'{"dtype": "int64", "data": [9007199254740993.0]}', *BINARY),
    "method": ("takes POST, not PUT", TEXT.encode(), "-T", "body"),
}


@pytest.mark.parametrize("case", FIXES)
def test_the_error_names_the_fix(curl, case):
    fix, body, *arguments = FIXES[case]
    problem = curl("/v1/handles", *arguments, body=body)
    assert 400 <= problem["status"] < 500
    assert fix in problem["detail"]


def test_a_wrong_route_or_method_is_explained(curl):
    assert "takes GET, PUT, DELETE, not POST" in curl("/v1/tensors/w", "-d", TEXT)["detail"]
    assert "'/v1/run/'" in curl("/v1/run/", "-d", "{}")["detail"]


def test_awkward_numbers_and_other_libraries_dtype_names(curl):
    tensors = {
        "FP32": ("float32", ["NaN", "Infinity", "-Infinity", -0.0]),
        "torch.bfloat16": ("bfloat16", ["NaN", "-Infinity", -0.0]),
        "double": ("float64", [5e-324, 1.7976931348623157e308]),
        "<i8": ("int64", [2**63 - 1, -(2**63)]),
        "np.uint64": ("uint64", [2**64 - 1]),
        "i8": ("int8", [-128]),
        "f4": ("float32", [0.5]),
    }
    inputs = {alias: {"dtype": alias, "data": data} for alias, (_, data) in tensors.items()}
    outputs = curl("/v1/run", "-d", json.dumps({"inputs": inputs, "fetch": [*inputs]}))["outputs"]
    assert repr({alias: (each["dtype"], each["data"]) for alias, each in outputs.items()}) == repr(tensors)


def test_whole_floats_serve_as_integers_and_words_as_numbers(curl, server):
    store = [["DefineGlobal", 0.0, "f32"], ["Store", 0.0, [1.0, "i32"], [7, "f32"], "f32"]]
    nodes = [
        {"id": "k", "op": "kernel", "inputs": ["x"], "params": {"instrs": store, "block_dim": 1.0}},
        {"id": "v", "op": "view", "inputs": ["k", "at"], "params": {"shape": [2.0], "strides": [1.0]}},
        {"id": "y", "op": "maximum", "inputs": ["v", "low"]},
    ]
    graph = {"inputs": {"x": {"dtype": "f32", "data": [1, 2, 3]}, "low": "-Infinity"}, "nodes": nodes, "fetch": ["y"]}
    for path, method, at in (("/v1/run", "POST", 1), ("/v1/programs/curl", "PUT", "int")):
        answer = curl(path, "-X", method, "-d", json.dumps(graph | {"inputs": graph["inputs"] | {"at": at}}))
        assert "code" not in answer, answer
    assert curl("/v1/programs/curl", "-d", '{"inputs": {"at": 1.0}}')["outputs"]["y"]["data"] == [7, 3]
    server.http.delete("/v1/programs/curl")


def test_a_bare_list_is_told_where_data_goes(curl):
    for path, body in (("/v1/handles", "[1, 2]"), ("/v1/run", '{"inputs": {"x": [1, 2]}}')):
        assert '{"data": [...]}' in curl(path, "-d", body)["detail"]
