"""An example of each route, for the OpenAPI document. Each can be run after those that are listed before it."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from tensorwire_schemas import __version__, codec
from tensorwire_schemas.errors import UnavailableError, UnknownNameError
from tensorwire_schemas.messages import MESSAGE_MEDIA_TYPE, PROTOCOL_VERSION, UPGRADE_TOKEN

from .media import JSON

_KEY = "0123456789abcdef" * 2
_CLIENT = "5f2c9a71e0b4"
_VARIABLES = {
    "handle": ("HANDLE", _KEY, "From the answer of POST /v1/handles."),
    "session": ("SESSION", _KEY, "From the answer of POST /v1/sessions."),
    "id": ("CLIENT", _CLIENT, "From the answer of GET /v1/clients."),
}
"""For each part of a path that the server chooses: the shell's variable for it, a value and where it comes from."""


@dataclass
class Example:
    answer: object = None
    body: dict[str, Any] | bytes | None = None
    name: str = ""
    flags: str = ""
    """For curl."""
    secret: str = "TENSORWIRE_TOKEN"


_MATRIX = {"dtype": "float32", "data": [[1, 2], [3, 4]]}
_TYPE = {"dtype": "float32", "shape": [2, 2]}
_ELEMENTS = _TYPE | {"data": [1.0, 2.0, 3.0, 4.0]}
_SUM = {"inputs": {"x": _MATRIX}, "nodes": [{"id": "s", "op": "sum", "inputs": ["x"], "params": {"axis": 1}}]}
_VECTOR = {"dtype": "float32", "shape": [None]}
_SCALE = {"inputs": {"x": _VECTOR, "by": 2.0}, "nodes": [{"id": "y", "op": "multiply", "inputs": ["x", "by"]}]}
_INPUTS = {"x": {"type": _VECTOR, "required": True}, "by": {"type": "float", "required": False}}
_PROGRAM = {"name": "scale", "inputs": _INPUTS, "outputs": ["y"]}
_SERVER = {"device": "cpu", "version": __version__, "memory_limit": 8 << 30}
_DEVICE = _SERVER | {"protocol": PROTOCOL_VERSION, "details": {"hardware": "x86_64"}, "dtypes": ["bool", "float32"]}
_TENANT = {"name": "owner", "revoked": False, "memory_used": 16, "memory_limit": 8 << 30, "disk_used": 208}
_HOLDER = {"id": _CLIENT, "tenant": "owner", "address": "127.0.0.1", "age_seconds": 61.5, "idle_seconds": 2.25}
_OP = {"name": "exp", "description": "e to the power x.", "inputs": ["x"], "min_inputs": 1, "max_inputs": 1}
_PROBLEMS = {
    "4XX": UnknownNameError("there is no tensor named 'weights'"),
    "5XX": UnavailableError("the server is shutting down and takes no new work; connect again later"),
}


def _gives(key: str, data: list[float]) -> dict[str, Any]:
    return {"outputs": {key: {"dtype": "float32", "shape": [len(data)], "data": data}}}


EXAMPLES = {
    "run": Example(_gives("s", [3.0, 7.0]), _SUM | {"fetch": ["s"]}),
    "create_handle": Example(_TYPE | {"handle": _KEY, "lease_seconds": 600.0}, _MATRIX),
    "read_handle": Example(_ELEMENTS),
    "delete_handle": Example(),
    "save_tensor": Example(_TYPE | {"name": "weights"}, _MATRIX, "weights"),
    "list_tensors": Example({"tensors": [_TYPE | {"name": "weights"}]}),
    "read_tensor": Example(_ELEMENTS, name="weights"),
    "save_program": Example(_PROGRAM, _SCALE | {"fetch": ["y"]}, "scale"),
    "list_programs": Example({"programs": [_PROGRAM]}),
    "read_program": Example(_PROGRAM, name="scale"),
    "call_program": Example(_gives("y", [2.0, 4.0]), {"inputs": {"x": {"data": [1, 2]}}}, "scale"),
    "delete_program": Example(name="scale"),
    "health": Example({"status": "ok"}, secret=""),
    "device": Example(_DEVICE | {"memory_used": 16, "kernels_launched": 3, "kernels_compiled": 1}),
    "ops": Example({"ops": [_OP | {"params": {"type": "object", "properties": {}}}]}),
    "list_tenants": Example(
        {"tenants": [_TENANT | {"disk_limit": None, "names": 1, "handles": 0, "clients": 0, "pending": 0}]}
    ),
    "metrics": Example('tensorwire_memory_used_bytes{tenant="owner"} 16.0\n'),
    "open_session": Example(
        _SERVER | {"session": _KEY, "lease_seconds": 600.0, "server": _KEY[::-1], "has_peers": False},
        {"protocol": PROTOCOL_VERSION, "version": __version__},
    ),
    "open_stream": Example(flags=f"--max-time 5 -D - -H 'Connection: Upgrade' -H 'Upgrade: {UPGRADE_TOKEN}'"),
    "exchange": Example(body=b"".join(codec.encode(1, 0, {"type": "ping"})), flags="-o reply.bin"),
    "collect_offer": Example(flags="-o tensors.bin", secret="OFFER_KEY"),
    "resume_session": Example({"expected": 2, "left": 0}, {"attempt": 1}),
    "list_clients": Example({"clients": [_HOLDER | {"bytes_held": 16, "running": False, "connected": True}]}),
    "close_session": Example(),
    "end_client": Example(),
    "delete_tensor": Example(name="weights"),
}
"""By the name of the route's function."""


def _curl(method: str, path: str, example: Example) -> str:
    path = path.format(name=example.name, **{key: f"${variable}" for key, (variable, _, _) in _VARIABLES.items()})
    lines = [" ".join(filter(None, ["curl -X", method.upper(), f'"$TENSORWIRE_URL{path}"', example.flags]))]
    lines += [f'-H "Authorization: Bearer ${example.secret}"'] if example.secret else []
    if isinstance(example.body, bytes):
        escaped = "".join([chr(byte) if bytes([byte]).isalpha() else f"\\{byte:03o}" for byte in example.body])
        lines = [f"printf '{escaped}' |", *lines, f"-H 'Content-Type: {MESSAGE_MEDIA_TYPE}' --data-binary @-"]
    elif example.body is not None:
        lines.append(f"-d {shlex.quote(json.dumps(example.body))}")
    return " \\\n  ".join(lines)


def illustrate(method: str, path: str, operation: dict[str, Any]) -> None:
    """Adds its example to one operation of the document."""
    example = EXAMPLES[operation["operationId"]]
    operation["description"] += f"\n\n```sh\n{_curl(method, path, example)}\n```"
    for parameter in operation.get("parameters", ()):
        if parameter["name"] in _VARIABLES:
            _, parameter["example"], parameter["description"] = _VARIABLES[parameter["name"]]
        elif parameter["in"] == "path":
            parameter["example"] = example.name
    if isinstance(example.body, dict):
        operation["requestBody"]["content"][JSON]["example"] = example.body
    for status, error in _PROBLEMS.items():
        for media in operation["responses"][status]["content"].values():
            media["example"] = error.to_problem() | {"request_id": "81e2322660aa93eb"}
    if example.answer is not None:
        content = operation["responses"][min(operation["responses"])]["content"]
        content[JSON if JSON in content else "text/plain"]["example"] = example.answer
