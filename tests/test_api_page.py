"""/docs needs nothing but the server, and each route's example runs."""

import json
import os
import re
import shutil
import subprocess

import jsonschema
import pytest

from servers import Server
from tensorwire_schemas import codec
from tensorwire_server.api.examples import EXAMPLES

VARYING = {"device", "ops", "list_tenants", "list_clients", "create_handle", "open_session"}
"""Their answers hold ids or figures, so only the fields are compared."""


def test_the_page_takes_its_files_from_the_server(server):
    page = server.http.get("/docs").text
    files = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(files) == 3
    assert "//" not in "".join(files)
    assert [server.http.get(file, headers={"Authorization": ""}).status_code for file in files] == [200] * 3


def offer(server):
    """The key of an open offer, which only a client can make."""
    session = server.http.post("/v1/sessions", json={"protocol": 1, "version": "0"}).json()["session"]
    requests = {"type": "load", "name": "weights", "handle": 1}, {"type": "offer", "handles": [1], "handle": 2}
    for number, request in enumerate(requests, 1):
        reply = server.http.post(f"/v1/sessions/{session}/messages", content=b"".join(codec.encode(number, 0, request)))
    return re.search(rb"[0-9a-f]{32}", reply.content)[0].decode()


def curl(operation, folder, variables):
    """The status and the body that an operation's command gets."""
    (script,) = re.findall(r"```sh\n(.*?)\n```", operation["description"], re.DOTALL)
    script = script.replace("curl ", "exec curl -sS --noproxy '*' -D head ")
    with subprocess.Popen(["sh", "-c", script], cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE) as run:
        if "101" in operation["responses"]:  # the stream stays open
            status = run.stdout.readline().split()[1]
            run.terminate()
            return status.decode(), ""
        body = run.stdout.read().decode()
    return (folder / "head").read_text().split()[1], body


@pytest.fixture
def fresh(tmp_path):
    with Server(tmp_path) as server:
        yield server


def test_every_route_has_an_example_that_runs_and_gives_the_answer_shown(fresh, require, tmp_path):
    require(shutil.which("curl"), "curl")
    document = fresh.http.get("/openapi.json").json()
    operations = {each["operationId"]: each for methods in document["paths"].values() for each in methods.values()}
    assert operations.keys() == EXAMPLES.keys()
    variables = {"TENSORWIRE_URL": fresh.url, "TENSORWIRE_TOKEN": fresh.token}
    for name in EXAMPLES:
        operation = operations[name]
        assert all("example" in each for each in operation.get("parameters", ()) if each["required"]), name
        if name == "collect_offer":
            variables["OFFER_KEY"] = offer(fresh)
        status, body = curl(operation, tmp_path, variables)
        assert status == min(operation["responses"]), (name, body)
        content = operation["responses"][status].get("content", {})
        if media := content.get("application/json"):
            shown, answer = media["example"], json.loads(body)
            jsonschema.validate(shown, media["schema"] | {"components": document["components"]})
            assert shown.keys() == answer.keys() if name in VARYING else shown == answer, name
            variables |= {key.upper(): answer[key] for key in ("handle", "session") if key in answer}
            variables |= {"CLIENT": answer["clients"][-1]["id"]} if "clients" in answer else {}
        elif media := content.get("text/plain"):
            assert media["example"] in body
    assert (tmp_path / "reply.bin").read_bytes() == b"".join(codec.encode(1, 0, {"value": None}))
    assert len((tmp_path / "tensors.bin").read_bytes()) == 16
