"""The protocol's page and the exported JSON Schemas agree with the models, and with what real peers send."""

import base64
import functools
import hashlib
import json
import re
import struct
import subprocess
import sys
from pathlib import Path
from typing import get_args

import msgpack
import numpy as np
import pytest
from jsonschema import Draft202012Validator, ValidationError
from pydantic import BaseModel

import tensorwire as tw
from tensorwire_schemas import arithmetic, codec, dtypes, graph, messages, program, trace
from test_protocol import Peer, run

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "schemas" / "json"
PAGE = (ROOT / "docs" / "protocol.md").read_text()
REST_PAGE = (ROOT / "docs" / "rest.md").read_text()
FIELDS = {
    kind: model.model_fields
    for model in get_args(messages.AnyRequest)
    for kind in get_args(model.model_fields["type"].annotation)
}
NOT_OPS = {*graph.TENSOR_LEAVES, *trace.SCALARS, "argument", "const", "number", "call", "loop", "result"}


def quoted_in(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def examples(page):
    return [json.loads(block) for block in re.findall(r"```json\n(.*?)```", page, re.DOTALL)]


@functools.cache
def schemas(file):
    return json.loads((FOLDER / f"{file}.json").read_text())


def check(file, name, value):
    as_json = json.loads(json.dumps(value, default=bytes.hex))
    Draft202012Validator(schemas(file) | {"$ref": f"#/$defs/{name}"}).validate(as_json)


def check_graph(encoded):
    check("protocol", "Graph", decoded := msgpack.unpackb(encoded))
    for node in decoded["nodes"]:
        op, _, params = graph.Node(*node)
        if op not in NOT_OPS:
            check("ops", op, params or {})
        elif op == "loop":
            check("protocol", "Loop", params)
            check_graph(params["body"])


def check_request(header):
    check("protocol", "Request", header)
    for encoded in (header.get("graph"), *[encoded for _, encoded in header.get("programs", ())]):
        if encoded:
            check_graph(encoded)
    if header["type"] == "save_program":
        check("protocol", "NamedProgram", json.loads(header["program"]))


@pytest.fixture
def ask(server):
    """Sends a request on a new session's stream, and checks it and its reply against the schemas."""
    peer = Peer(server)
    assert peer.upgrade() == 101

    def ask(header, payload=b""):
        check_request(header)
        reply = peer.ask(header, payload)
        data = reply.pop("data")
        check("protocol", "Reply", reply)
        return reply, data

    yield ask
    peer.hang_up()
    server.http.delete(f"/v1/sessions/{peer.session}")


def test_the_exported_schemas_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "export_schemas.py", tmp_path], check=True)
    kept, fresh = ({file.name: file.read_text() for file in folder.iterdir()} for folder in (FOLDER, tmp_path))
    stale = [name for name in kept | fresh if kept.get(name) != fresh.get(name)]
    assert not stale, "run `python scripts/export_schemas.py`, and commit schemas/json"
    for text in fresh.values():
        Draft202012Validator.check_schema(document := json.loads(text))
        assert set(re.findall(r'"#/\$defs/([^"]+)"', text)) <= set(document["$defs"])


@pytest.mark.parametrize("kind", FIELDS)
def test_each_request_has_a_row_with_its_fields(kind):
    table = PAGE.partition("| `type` |")[2].partition("\n\n")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines()[2:]]
    (named,) = [quoted_in(fields) for kinds, fields in rows if kind in quoted_in(kinds)]
    if "run" in named:
        named = named - {"run"} | set(FIELDS["run"])
    assert named | {"type", "free"} >= set(FIELDS[kind])


def test_the_page_names_every_field_dtype_and_node():
    models = [value for module in (messages, graph, program) for value in vars(module).values()]
    fields = [f for each in models if isinstance(each, type) and issubclass(each, BaseModel) for f in each.model_fields]
    checks = [name for name in arithmetic.OPERATIONS if name not in schemas("ops")["$defs"]]
    wanted = {*fields, *messages.Reply.__annotations__, *dtypes.NAMES.values(), *NOT_OPS, *checks}
    wanted |= {messages.MESSAGE_MEDIA_TYPE, messages.IDENTITY_HEADER, codec.MAGIC.decode(), codec.CONTINUED.decode()}
    assert not wanted - quoted_in(PAGE)


def test_the_pages_requests_get_the_replies_shown(ask):
    headers = [header for example in examples(PAGE) for header in example]
    assert headers
    for request, shown in zip(headers[::2], headers[1::2], strict=True):
        if "graph" in request:
            request["graph"] = msgpack.packb(request["graph"])
        reply, _ = ask(request, bytes(16 * ("tensors" in request)))
        for each in (reply, shown):  # Python 3.13 has another phrase for 422
            each.get("error", {}).pop("title", None)
        assert reply == shown


def test_a_program_written_from_the_page_is_stored_called_and_named(ask):
    def encoded(*nodes, fetch):
        return msgpack.packb({"nodes": nodes, "fetch": fetch})

    body = encoded(["argument", [], {"index": 0}], ["argument", [], {"index": 1}], ["add", [1, 0]], fetch=[2])
    loop = ["loop", [0], {"body": body, "count": 4, "state": 1}]
    results = [["result", [1], {"index": index}] for index in (0, 1)]
    counting = encoded(["argument", [], {"index": 0}], loop, *results, fetch=[2, 3])
    call = [["tensor"], ["call", [0], {"program": hashlib.sha256(counting).digest()}], results[0]]
    for stored in (counting, None):
        request = run(call, [2], [2], new=[1], programs=[[5, stored]], tensors=[["float32", []]])
        assert ask(request, struct.pack("<f", 10))[1] == struct.pack("<f", 16)
    inferred, _ = ask({"type": "infer_program", "program": counting, "operands": [["float32", []]]})
    assert inferred == {"value": [["float32", []], ["int64", []]]}

    parameter = {"name": "x", "type": {"dtype": "float32", "shape": []}, "tensor": 0}
    named = {"program": base64.urlsafe_b64encode(counting).decode(), "parameters": [parameter], "outputs": ["y", "n"]}
    saved, _ = ask({"type": "save_program", "name": "counting", "program": json.dumps(named), "handles": [1]})
    assert saved == {"value": None}
    text, defaults = ask({"type": "load_program", "name": "counting"})[0]["value"]
    check("protocol", "NamedProgram", json.loads(text))
    assert (base64.urlsafe_b64decode(json.loads(text)["program"]), defaults) == (counting, [["float32", []]])
    assert ask({"type": "delete_program", "name": "counting"})[0] == {"value": None}


def test_the_sdks_messages_fit_the_schemas(server, monkeypatch):
    requests, replies, encode, unpack = [], [], codec.encode, codec.unpack

    def sending(*arguments):
        message = b"".join(encode(*arguments))
        requests.append(msgpack.unpackb(message[32 : 32 + codec.PREFIX.unpack_from(message)[1]]))
        return (message,)

    def receiving(header):
        replies.append(msgpack.unpackb(header))
        return unpack(header)

    monkeypatch.setattr(codec, "encode", sending)
    monkeypatch.setattr(codec, "unpack", receiving)
    with server.connect() as dev:
        x = tw.asarray(np.eye(3, dtype="float32"), device=dev)
        x[0, 1:] = 2
        y = tw.jit(lambda x: tw.sort(x @ x, axis=0).astype("int32").sum(axis=(0,)))(x)
        tw.explain(y)
        assert y.numpy().tolist() == [1, 5, 5]
        dev.save("wire", y)
        assert "wire" in dev.names()
        assert dev.load("wire").shape == (3,)
        dev.delete("wire")
        with pytest.raises(IndexError):
            x[tw.asarray([9], device=dev)].numpy()
    assert {header["type"] for header in requests} >= {"run", "explain", "save", "names", "load", "delete"}
    assert {key for header in replies for key in header} == {*messages.Reply.__annotations__, "tensors"}
    for header in requests:
        check_request(header)
    for header in replies:
        check("protocol", "Reply", header)
    (explanation,) = [header["value"] for header in replies if isinstance(header.get("value"), dict)]
    check("protocol", "Explanation", explanation)


def test_http_documents_fit_the_schemas(server):
    def exchange(method, path, file, answer, body=None, document=None):
        if body:
            check(file, body, document)
        check(file, answer, got := server.http.request(method, path, json=document).json())
        return got

    tensor, graph, stored, call = [json.loads(body) for body in re.findall(r"-d '(.*?)'", REST_PAGE, re.DOTALL)]
    check("rest", "LoopParams", stored["nodes"][0]["params"])
    for node in graph["nodes"]:
        check("ops", node["op"], node.get("params", {}))
    exchange("PUT", "/v1/tensors/weights", "rest", "NamedInfo", "TensorBody", tensor)
    exchange("PUT", "/v1/programs/grow", "rest", "ProgramInfo", "ProgramBody", stored)
    answers = [
        exchange("POST", "/v1/run", "rest", "RunAnswer", "RunBody", graph),
        exchange("POST", "/v1/programs/grow", "rest", "RunAnswer", "CallBody", call),
    ]
    assert answers == examples(REST_PAGE)
    exchange("GET", "/v1/tensors/activations", "rest", "TensorData")
    for path, name in {"tensors": "TensorList", "programs": "ProgramList", "device": "DeviceInfo"}.items():
        exchange("GET", f"/v1/{path}", "rest", name)
    for path in ("tensors/weights", "tensors/activations", "programs/grow"):
        assert server.http.delete(f"/v1/{path}").status_code == 204
    assert exchange("POST", "/v1/run", "rest", "Problem", "RunBody", graph)["code"] == "unknown_name"

    welcome = exchange("POST", "/v1/sessions", "protocol", "Welcome", "Hello", {"protocol": 1, "version": "test"})
    path = f"/v1/sessions/{welcome['session']}"
    exchange("POST", f"{path}/resume", "protocol", "Resumed", "Resume", {"attempt": 1})
    server.http.delete(path)


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        ("protocol", "Request", {"type": "eval"}),
        ("protocol", "Request", {"type": "save", "name": "x"}),
        ("protocol", "Request", {"type": "ping", "handles": [1]}),
        ("protocol", "Reply", {"tensors": [["object", [1]]]}),
        ("protocol", "Reply", {"error": {"code": "busy"}}),
        ("protocol", "Descriptor", ["float32", [-1]]),
        ("protocol", "Graph", {"nodes": [["add", ["x"]]]}),
        ("rest", "RunBody", {"nodes": [{"op": "add"}]}),
        ("ops", "sum", {"axes": 0}),
        ("ops", "add", {"axis": 0}),
    ],
)
def test_the_schemas_refuse_what_is_wrong(file, name, value):
    with pytest.raises(ValidationError):
        check(file, name, value)
