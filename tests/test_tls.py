"""TLS by default off the loopback, pins, proxies from the environment, and tokens that stay out of sight."""

import contextlib
import logging
import os
import re
import shutil
import socket
import socketserver
import ssl
import stat
import subprocess
import threading
import traceback
from pathlib import Path

import httpx
import numpy as np
import pytest

import tensorwire as tw
from proxy import Proxy
from servers import TOKEN, Server, certificate
from tensorwire_server import tls
from tensorwire_server.settings import Settings

REMOTE = "127.1"
"""The loopback address, in a spelling that the SDK takes for another machine's."""


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("tls"), "--host", "0.0.0.0", token=None) as server:
        server.data_dir = Path(server.environment["XDG_DATA_HOME"], "tensorwire")
        server.token = (server.data_dir / "token").read_text().strip()
        server.pin = server.url.partition("#")[2]
        yield server
    assert server.process.returncode == 0
    assert server.token not in server.log.read_text()


@pytest.fixture(autouse=True)
def _no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@contextlib.contextmanager
def listening(handle):
    """Calls `handle` with each connection to a loopback port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        yield listener.server_address[1]
        listener.shutdown()


def relay(near, port):
    def carry(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    with socket.create_connection(("127.0.0.1", port)) as far:
        threading.Thread(target=carry, args=(far, near), daemon=True).start()
        carry(near, far)


def test_off_the_loopback_the_stream_runs_over_tls(secure, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_URL", secure.url)
    monkeypatch.setenv("TENSORWIRE_TOKEN", secure.token)
    assert secure.url.startswith("https://")
    with tw.connect() as device:
        for size in (1, 5000, 70_000, 6_000_001):
            a = np.arange(size, dtype=np.int32)
            np.testing.assert_array_equal((tw.asarray(a) + 1).numpy(), a + 1)
        assert device.carrier == "stream"
        assert secure.token not in repr(device)


def test_the_generated_key_is_private_and_kept(secure):
    assert stat.S_IMODE((secure.data_dir / "tls.pem").stat().st_mode) == 0o600
    assert f"pin={tls.load(Settings(data_dir=secure.data_dir))[1]}" == secure.pin


def test_the_same_account_finds_the_pin_and_the_token(secure, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", secure.environment["XDG_STATE_HOME"])
    with tw.connect(f"https://localhost:{secure.port}") as device:
        assert device.url == secure.url


def test_the_printed_url_and_curl_flags_work(secure, command, require):
    require(shutil.which("curl"), "curl")
    folder = f"--data-dir={secure.data_dir}"
    assert command("url", "127.0.0.1", f"--port={secure.port}", folder) == secure.url
    assert "Start the server with TLS first" in command("url")
    flags = command("url", "--curl", folder)
    assert flags in secure.log.read_text()

    def curl(flags):
        request = "-H", f"Authorization: Bearer {secure.token}", f"{secure.origin}/v1/device"
        return subprocess.run(["curl", "-s", *flags.split(), *request], capture_output=True, text=True)

    assert '"device":"cpu"' in curl(flags).stdout
    assert curl(re.sub("//.*", "//" + "A" * 43 + "=", flags)).returncode == 90


def test_another_key_gets_no_byte_at_first_or_on_a_reconnect(secure, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "0.2")
    other, heard, genuine, open_now = tls.load(Settings(data_dir=tmp_path))[0], [], threading.Event(), []

    def handle(near):
        if genuine.is_set():
            open_now.append(near)
            return relay(near, secure.port)
        heard.append(b"")
        with other.wrap_socket(near, server_side=True) as wrapped:
            heard.append(wrapped.recv(1000))

    with listening(handle) as port:
        url = f"https://127.0.0.1:{port}#{secure.pin}"
        with pytest.raises(tw.TlsError, match=r"does not match the pin.*tensorwire url"):
            tw.connect(url, token=secure.token)
        genuine.set()
        with tw.connect(url, token=secure.token):
            x = tw.arange(3).realize()
            genuine.clear()
            for near in open_now:
                with contextlib.suppress(OSError):
                    near.shutdown(socket.SHUT_RDWR)
            with pytest.raises(ConnectionError, match="does not match the pin"):
                x.numpy()
    assert len(heard) >= 2
    assert not any(heard)


def test_each_mismatch_says_what_to_do(secure, server):
    for url, advice in {
        secure.origin: "is not trusted .* `tensorwire url`.*SSL_CERT_FILE",
        f"http://127.0.0.1:{secure.port}": "uses TLS.* https://.*--tls off",
        f"https://127.0.0.1:{server.port}": "does not speak TLS. Use http://",
        f"127.0.0.1:{server.port}#{secure.pin}": "does not speak TLS. Use http://",
    }.items():
        with pytest.raises(tw.TlsError, match=advice):
            tw.connect(url, token=secure.token)


def test_a_mistaken_http_url_does_not_send_the_token_in_the_clear(secure):
    seen = []
    with Proxy(secure.port, lambda data: seen.append(data) or data) as proxy, pytest.raises(tw.TlsError):
        tw.connect(proxy.url.replace("127.0.0.1", REMOTE), token=secure.token)
    assert seen
    assert secure.token.encode() not in b"".join(seen)


def test_the_operators_certificate_serves_with_its_authority_or_its_pin(tmp_path, monkeypatch):
    chain, key = certificate(tmp_path)
    with Server(tmp_path, f"--tls-cert={chain}", f"--tls-key={key}") as server:
        with server.connect():
            assert tw.arange(2).tolist() == [0, 1]
        monkeypatch.setenv("SSL_CERT_FILE", str(chain))
        with tw.connect(server.origin, token=TOKEN) as device:
            assert device.carrier == "stream"
    with pytest.raises(tw.ArgumentError, match="--tls-key"):
        tls.load(Settings(tls_cert=chain))


@pytest.mark.parametrize(
    ("address", "flag", "expected"),
    [("127.0.0.1", "auto", False), ("::1", "auto", False), ("127.0.0.1", "on", True), ("0.0.0.0", "off", False)]
    + [(address, "auto", True) for address in ("0.0.0.0", "::", "192.0.2.1")],
)
def test_when_tls_is_used(address, flag, expected):
    assert Settings(tls=flag).uses_tls(address) == expected


def test_contradictory_tls_flags_are_refused(command):
    assert "contradicts" in command("serve", "--tls=off", "--tls-cert=chain.pem")
    assert "needs --tls-cert" in command("serve", "--tls-key=key.pem")


@pytest.mark.parametrize("no_proxy", [REMOTE, f"example.org, {REMOTE}", "*", f"fd00::/8,{REMOTE}"])
def test_the_environments_proxy_is_used_unless_no_proxy_names_the_host(secure, monkeypatch, no_proxy):
    heads = []

    def tunnel(near):
        heads.append(near.recv(1 << 16))
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        relay(near, secure.port)

    remote = f"https://{REMOTE}:{secure.port}"
    with listening(tunnel) as port:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")
        with tw.connect(f"{remote}#{secure.pin}", token=secure.token):
            assert tw.arange(2).tolist() == [0, 1]
        with pytest.raises(tw.TlsError, match="does not match the pin"):
            tw.connect(f"{remote}#pin={'A' * 43}", token=secure.token)
        assert {head.split()[0] for head in heads} == {b"CONNECT"}
        heads.clear()
        secure.connect().close()  # the loopback never goes through a proxy
        monkeypatch.setenv("no_proxy", no_proxy)
        tw.connect(f"{remote}#{secure.pin}", token=secure.token).close()
        assert not heads


def test_no_proxy_may_give_a_range(monkeypatch):
    monkeypatch.setenv("http_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "192.0.2.0/25")
    chosen = [tw._endpoint._proxy(httpx.URL(f"http://192.0.2.{last}")) for last in (1, 200)]
    assert chosen == [None, "http://127.0.0.1:1"]


@pytest.mark.parametrize(
    "pasted",
    ["https://{t}@{a}", "https://me:{t}@{a}", "https://{a}?token={t}", "https://{a}#{t}", "https://{a}/{t}",
     "https://127.0.0.1:{t}", "https://{a}#{p}&token={t}", "https://{a}#{p} {t}"],
)  # fmt: skip
def test_a_token_pasted_into_the_url_is_not_repeated(secure, caplog, pasted):
    caplog.set_level(logging.DEBUG)
    for token, given in ((secure.token, None), (TOKEN, TOKEN)):
        url = pasted.format(t=token, a=f"127.0.0.1:{secure.port}", p=secure.pin)
        for options in ({}, {"data_dir": "folder"}):
            with pytest.raises(tw.ArgumentError) as raised:
                tw.connect(url, token=given, **options)
            assert token not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_no_token_reaches_the_log_or_an_answer(secure, command):
    tenant = command("token", "create", "erin", f"--data-dir={secure.data_dir}")
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    tokens, answers = (secure.token, tenant, "erin." + "f" * 48), b""
    for token in tokens:
        for request in (
            f"GET /v1/device HTTP/1.1\r\nAuthorization: Bearer {token}",
            f"GET /v1/device HTTP/1.1\r\nAuthorization: Basic {token}",
            f"GET /v1/device?token={token} HTTP/1.1",
            f"GET /{token} HTTP/1.1",
            f"GET /v1/device HTTP/1.1\r\nAuthorization Bearer {token}",
            f"GET /v1/sessions/none/stream HTTP/1.1\r\nAuthorization: Bearer {token}",
            f"POST /v1/run HTTP/1.1\r\nAuthorization: Bearer {token}",
            f"{token} / HTTP/1.1",
        ):
            for wrap in (context.wrap_socket, lambda plain: plain):
                with wrap(socket.create_connection(("127.0.0.1", secure.port))) as connection:
                    connection.sendall(f"{request}\r\nConnection: close\r\n\r\n".encode())
                    answers += connection.makefile("rb").read()
    assert answers.count(b"HTTP/1.1 ") == 48
    assert not [token for token in tokens if token in answers.decode() + secure.log.read_text()]
