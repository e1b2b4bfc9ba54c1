"""The limits on connections, and how a server ends."""

import contextlib
import io
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import tensorwire as tw
from servers import TOKEN, Server, eventually

AUTHORIZED = f"Authorization: Bearer {TOKEN}\r\n"


def opened(server, text=""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(text.encode("latin-1"))
    return connection


def rest_of(connection):
    """All that arrives until the server closes it."""
    received = b""
    with connection, contextlib.suppress(ConnectionError):
        while data := connection.recv(1 << 16):
            received += data
    return received


def upload_under_way(server, name, size):
    """A PUT whose handler is waiting for its body."""
    head = f"PUT /v1/tensors/{name} HTTP/1.1\r\n{AUTHORIZED}Content-Type: application/x-npy\r\nContent-Length: {size}"
    connection = opened(server, f"{head}\r\nExpect: 100-continue\r\n\r\n")
    assert b"100 Continue" in connection.recv(100)
    return connection


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    flags = "--host=0.0.0.0", "--tls=off", "--max-connections=4", "--stall-seconds=1"
    with Server(tmp_path_factory.mktemp("narrow"), *flags) as server:
        yield server


def test_plain_http_off_the_loopback_is_warned_of(narrow):
    assert narrow.url.startswith("http://")
    assert "TLS is off" in narrow.log.read_text()


def test_past_the_limit_a_client_is_told_and_health_is_still_answered(narrow, command):
    tenant = command("token", "create", "fay", f"--data-dir={narrow.environment['XDG_DATA_HOME']}/tensorwire")
    with contextlib.ExitStack() as devices:
        for token, who in ((tenant, "fay has its limit of 2"), (TOKEN, "server has its limit of 4")):
            for _ in range(2):
                devices.enter_context(tw.connect(narrow.url, token=token))
            with pytest.raises(tw.UnavailableError, match=f"{who} .*--max-connections"):
                tw.connect(narrow.url, token=token)
        assert narrow.http.get("/healthz").status_code == 200
        assert tw.arange(2).tolist() == [0, 1]
    eventually(lambda: narrow.http.get("/v1/device").status_code == 200)


def test_stalled_connections_lock_nobody_out_and_are_closed(narrow):
    with narrow.connect() as device:
        stalled = [opened(narrow, "GET /healthz HTTP/1.1\r\nHost: " * (i % 2)) for i in range(200)]
        stalled.append(upload_under_way(narrow, "stalled", 1000))
        assert httpx.get(f"{narrow.url}/healthz", trust_env=False).status_code == 200
        assert narrow.http.get("/v1/device").status_code == 200
        assert not any(map(rest_of, stalled))
        assert device.carrier == "stream"
        assert tw.arange(2).tolist() == [0, 1]


def test_a_large_head_is_refused_even_if_it_never_ends(server):
    assert server.http.get("/healthz", headers={"Cookie": "a" * 60_000}).status_code == 200
    assert server.http.get("/healthz", headers={"Cookie": "a" * 65_500}).status_code == 431
    assert b"head_too_large" in rest_of(opened(server, "GET / HTTP/1.1\r\nCookie: ".ljust(65_537, "a")))


def test_a_large_answer_arrives_whole(server):
    graph = {"nodes": [{"id": "x", "op": "iota", "params": {"size": 500_000}}], "fetch": ["x"]}
    assert server.http.post("/v1/run", json=graph).json()["outputs"]["x"]["data"] == list(range(500_000))


def slow(device, products):
    x = tw.ones((400, 400), dtype=tw.float32, device=device)
    return tw.loop(products, lambda i, x: (tw.tanh(x @ x), None), x).state


def test_sigterm_finishes_what_has_begun_and_refuses_the_rest(tmp_path):
    np.save(file := io.BytesIO(), np.arange(1000))
    with Server(tmp_path) as server, ThreadPoolExecutor() as threads, server.connect() as idle:
        saving = upload_under_way(server, "late", file.tell())
        with server.connect() as device:
            running = threads.submit(slow(device, 300).numpy)
            eventually(lambda: running.done() or "tensorwire_jobs 1.0" in server.http.get("/metrics").text)
            server.process.terminate()
            eventually(lambda: server.http.get("/healthz").status_code == 503)
            assert server.http.get("/v1/device").json()["code"] == "unavailable"
            for refused in (server.connect, tw.arange(3, device=idle).numpy):
                with pytest.raises(tw.UnavailableError, match="shutting down"):
                    refused()
            assert (running.result() == 1).all()
        saving.sendall(file.getvalue())
        assert rest_of(saving).startswith(b"HTTP/1.1 20")
        assert server.process.wait(20) == 0
    assert "Cancelling" not in server.log.read_text()
    assert len(list(tmp_path.rglob("*.safetensors"))) == 1


def test_sigterm_cancels_what_outlasts_the_drain(tmp_path):
    with (
        Server(tmp_path, "--tls=on", "--drain-seconds=0.1") as server,
        ThreadPoolExecutor() as threads,
        server.connect() as device,
    ):
        running = threads.submit(slow(device, 1_000_000).numpy)
        eventually(lambda: running.done() or "tensorwire_jobs 1.0" in server.http.get("/metrics").text)
        server.process.terminate()
        with pytest.raises(tw.CancelledError):
            running.result()
        assert server.process.wait(20) == 0
