"""Metrics, the log, and the ids that tie an answer to its lines."""

import json
import logging
import os
import re
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tensorwire as tw
from guests import guest
from proxy import Proxy
from servers import Server, eventually
from tensorwire import _commands
from tensorwire_schemas.discovery import LocalServer, record_path
from tensorwire_server import logs

BUGGY = """
from tensorwire_server import cli, names
def delete(self, name):
    yield
    raise ZeroDivisionError(name)
names.Names.delete, names.ProgramFiles.listing = delete, None
cli.main()
"""
WORD = "zanzibar"


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A server that logs JSON. Deleting a tensor and listing programs have a bug."""
    server = Server(tmp_path_factory.mktemp("watched"), "--log-format=json", program=("-c", BUGGY))
    yield server
    server.http.close()
    server.process.terminate()
    assert server.process.wait() == 0


def events(server, **fields):
    """The lines that have those fields, once there is one."""

    def found():
        lines = server.log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if fields.items() <= event.items()]

    eventually(found)
    return found()


class Scrape:
    def __init__(self, server, token=None):
        self.text = server.http.get("/metrics", headers={"Authorization": f"Bearer {token or server.token}"}).text
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        values = [
            s.value for s in self.samples if s.name == f"tensorwire_{name}" and labels.items() <= s.labels.items()
        ]
        assert values, name
        return sum(values)


def test_metrics_count_what_a_tenant_did(watched):
    with guest(watched, "ann") as ann:
        x = tw.asarray(np.ones(1 << 17), device=ann)
        for _ in range(5):
            (x + 1).numpy()
        with pytest.raises(KeyError):
            ann.load(WORD)
        bearer, stats = {"Authorization": f"Bearer {ann.token}"}, ann.stats()
        answers = [watched.http.post("/v1/handles", content=body, headers=bearer) for body in (b'{"data": 1}', b"{")]
        of = Scrape(watched, ann.token)
    assert of("requests_total", api="sdk", operation="run", code="ok") == 6
    assert of("request_seconds_bucket", operation="run", le="+Inf") == 6
    assert of("request_seconds_sum", operation="run") > 0
    assert of("requests_total", operation="load") == of("requests_total", api="sdk", code="unknown_name") == 1
    assert [of("requests_total", operation="create_handle", code=code) for code in ("ok", "bad_message")] == [1, 1]
    assert (of("plan_cache_hits_total"), of("kernels_launched_total")) == (4, stats.kernels_launched)
    assert of("memory_used_bytes") == x.nbytes + 8
    assert (of("clients"), of("rest_handles")) == (1, 1)
    assert 0 < of("received_bytes_total", carrier="stream") - x.nbytes < 4096
    assert 0 < of("sent_bytes_total", carrier="stream") - 5 * x.nbytes < 4096
    assert of("sent_bytes_total", carrier="http") > sum(len(answer.content) for answer in answers)


def test_a_tenant_sees_only_itself_and_no_label_is_a_callers(watched):
    with guest(watched, "bea") as bea, guest(watched, "cy") as cy:
        bea.save(WORD, tw.asarray(np.ones(4), device=bea))
        held = bea.stats().memory_used
        for method, path in (("GET", f"/{WORD}"), ("GET", f"/v1/tensors/{WORD}"), ("PATCH", f"/docs/assets/{WORD}")):
            assert watched.http.request(method, path, headers={"Authorization": f"Bearer {WORD}"}).is_client_error
        owners, cys = Scrape(watched), Scrape(watched, cy.token)
        listed = watched.http.get("/v1/tenants", headers={"Authorization": f"Bearer {cy.token}"}).json()["tenants"]
    assert {sample.labels.get("tenant") for sample in cys.samples} == {each["name"] for each in listed} == {"cy"}
    assert owners("memory_used_bytes", tenant="bea") == held == 32
    assert owners("requests_total", tenant="", code="unauthorized") >= 1
    assert owners("queue_seconds_count") >= 1
    assert WORD not in owners.text


def test_the_page_lists_every_metric(watched):
    page = (Path(__file__).parent.parent / "docs" / "monitoring.md").read_text()
    served = re.findall(r"^# TYPE (tensorwire_\w+)", Scrape(watched).text, re.MULTILINE)
    assert set(re.findall(r"`(tensorwire_\w+)`", page)) == set(served) - {"tensorwire_slice_seconds_created"}


def test_every_answer_has_an_id_that_the_log_has_too(watched):
    answers = [watched.http.get(path, headers={"X-Request-Id": WORD}) for path in ("/v1/device", "/v1/handles/x", "/x")]
    for answer in answers:
        (event,) = events(watched, request_id=answer.headers["x-request-id"])
        assert event["status"] == answer.status_code
        assert answer.is_success or answer.json()["request_id"] == event["request_id"]
    for request in (b"nonsense\r\n\r\n", b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 66_000 + b"\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", watched.port), 30) as connection:
            connection.sendall(request)
            (event,) = events(watched, request_id=re.search(rb"x-request-id: (\w+)", connection.recv(4096))[1].decode())
        assert event["code"] in ("bad_message", "head_too_large")


def test_a_download_that_is_given_up_is_counted_so_and_a_claimed_address_is_one(watched):
    with guest(watched, "flo") as flo:
        x = tw.zeros(1 << 22, device=flo)
        key = flo._link.ask_after_tape(lambda: {"type": "offer", "handles": (x._cell.handle,), "handle": -1})
        with watched.http.stream(
            "GET", "/v1/offer", headers={"Authorization": f"Bearer {key}", "X-Forwarded-For": WORD}
        ):
            pass
        (event,) = events(watched, tenant="flo", message="GET /v1/offer")
        assert (event["status"], event["code"], event["address"]) == (0, "cancelled", "unknown")
        assert Scrape(watched, flo.token)("requests_total", operation="collect_offer", code="cancelled") == 1


def test_a_download_that_is_given_up_frees_its_tensor(watched):
    with guest(watched, "gus") as gus:
        x = tw.zeros(1 << 22, device=gus)
        (handle,), _ = gus._link.ask_after_tape(lambda: {"type": "handles", "lease": (x._cell.handle,)})
        headers = {"Authorization": f"Bearer {gus.token}", "Accept": "application/x-npy"}
        with watched.http.stream("GET", f"/v1/handles/{handle}", headers=headers) as answer:
            assert answer.is_success
        watched.http.delete(f"/v1/handles/{handle}", headers=headers).raise_for_status()
        x = None
        eventually(lambda: gus.stats().memory_used == 0, 5)


def test_the_error_for_a_bug_names_the_request_under_which_it_is_logged(watched):
    with watched.connect() as dev, pytest.raises(tw.TensorwireError, match="hit a bug") as caught:
        dev.delete("x")
    answers = watched.http.delete("/v1/tensors/x"), watched.http.get("/v1/programs")
    ids = [detail.split()[-1] for detail in (str(caught.value), *[answer.json()["detail"] for answer in answers])]
    assert ids[1:] == [answer.headers["x-request-id"] for answer in answers]
    for request_id, cause in zip(ids, ("ZeroDivisionError", "ZeroDivisionError", "TypeError")):
        assert events(watched, request_id=request_id, code="internal", level="error", tenant="owner")
        (event,) = events(watched, request_id=request_id, message="A request failed unexpectedly")
        assert cause in event["traceback"]
    assert events(watched, client=ids[0].partition("-")[0], message="POST /v1/sessions")


def test_no_secret_is_logged_and_no_successful_stream_request(watched):
    with guest(watched, "di") as di:
        handle = watched.http.post("/v1/handles", json={"data": 1}).json()["handle"]
        watched.http.get(f"/v1/handles/{handle}").raise_for_status()
        secrets = [watched.token, di.token.partition(".")[2], handle, di._link.welcome.session]
        with pytest.raises(tw.TensorwireError, match="hit a bug"):
            di.delete(" ".join(secrets))
        assert tw.arange(2, device=di).tolist() == [0, 1]
    messages = [event["message"] for event in events(watched, tenant="di")]
    assert [message for message in messages if "SDK" in message] == ["SDK delete"]
    text = watched.log.read_text()
    assert "ZeroDivisionError: <secret> <secret> <secret> <secret>" in text
    assert not [secret for secret in secrets if secret in text]


@pytest.mark.parametrize("as_json", [False, True])
def test_a_callers_text_cannot_start_a_line_or_add_a_field(as_json):
    forged = "x\n2027-01-01T00:00:00Z INFO a\rb\x1b[2J\u2028c\x85 tenant=owner"
    try:
        raise ValueError(forged)
    except ValueError:
        record = logging.makeLogRecord({"msg": forged, "levelname": "INFO", "exc_info": sys.exc_info()})
    record.fields = {"address": forged}
    first, *rest = logs.Formatter(as_json).format(record).splitlines()
    assert all(line.isprintable() for line in (first, *rest))
    if as_json:
        assert (json.loads(first)["address"], rest) == (forged, [])
    else:
        assert first.endswith(f" address={json.dumps(forged)}")
        assert {line[:4] for line in rest} == {"    "}


@pytest.mark.parametrize("body", [b"{}", b"[1]", b"{"])
@pytest.mark.parametrize("command", ["status", "ls"])
def test_the_commands_explain_another_services_answer(command, body):
    head = f"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    with Proxy(None) as other:
        other.page = head.encode() + body
        with pytest.raises(tw.TransportError, match="does not answer as tensorwire"):
            _commands._report({"command": command, "url": other.url, "prefix": "", "json": False})


def test_the_commands_ask_no_other_port_than_the_one_given(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "token").write_text("a-token")
    (record := record_path("127.0.0.1", 9001)).parent.mkdir(parents=True)
    record.write_text(LocalServer(pid=os.getpid(), token_file=tmp_path / "token").model_dump_json())
    for given, asked in (("", 9001), ("0", 9001), ("9002", 9002)):
        monkeypatch.setenv("TENSORWIRE_PORT", given)
        assert _commands._own_server().url == f"http://127.0.0.1:{asked}"
