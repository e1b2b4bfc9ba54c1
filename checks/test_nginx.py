"""The server behind real nginx, with the configuration in docs/network.md."""

import contextlib
import io
import re
import shutil
import socket
import ssl
import subprocess
import time
from pathlib import Path

import httpx
import numpy as np
import pytest

import tensorwire as tw
from servers import TOKEN, Server, certificate, eventually
from tensorwire_server import tls
from tensorwire_server.settings import Settings

DOCUMENTED = re.search(r"```nginx\n(.*?)```", (Path(__file__).parents[1] / "docs/network.md").read_text(), re.S)[1]
CARRIERS = ["stream", "post"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def nginx(server, files, tmp_path):
    """Starts nginx with the documented block, after edits to it. Gives its URL."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or pytest.skip("nginx is not installed")

    def start(carrier, scheme="http", edits=()):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        block = DOCUMENTED
        for old, new in {
            "443 ssl": f"127.0.0.1:{port}{' ssl' * (scheme == 'https')}",
            "/etc/nginx/chain.pem": files[0],
            "/etc/nginx/key.pem": files[1],
            ":8470": f":{server.port}",
            **dict(edits),
        }.items():
            assert old in block
            block = block.replace(old, str(new))
        if carrier == "post":
            block = re.sub(r"proxy_set_header (Upgrade|Connection) .*", "", block)
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        folders = [f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds]
        (configuration := tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; error_log stderr; events {{}}\n"
            f"http {{ access_log off; {' '.join(folders)}\n{block} }}"
        )
        process = running.enter_context(subprocess.Popen([program, "-e", "stderr", "-c", configuration]))
        running.callback(process.terminate)
        eventually(lambda: process.poll() is not None or (tmp_path / "pid").exists())
        assert process.poll() is None
        return f"{scheme}://127.0.0.1:{port}"

    with contextlib.ExitStack() as running:
        yield start


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_small_and_large_tensors_pass(nginx, files, monkeypatch, carrier, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(files[0]))
    url, a = nginx(carrier, scheme), np.arange(64 << 20, dtype=np.int32)
    with tw.connect(url, token=TOKEN) as device:
        assert [int(tw.asarray(i) + 1) for i in range(20)] == list(range(1, 21))
        assert np.array_equal((tw.asarray(a) + 1).numpy(), a + 1)
        with pytest.raises(IndexError):
            tw.take(tw.arange(3), tw.asarray([5])).numpy()
        assert device.carrier == carrier
    with pytest.raises(tw.AuthenticationError):
        tw.connect(url, token="wrong")


def test_rest_passes_a_large_body_both_ways(nginx, files):
    np.save(file := io.BytesIO(), a := np.arange(32 << 20, dtype=np.int32))
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/x-npy", "Accept": "application/x-npy"}
    trust = ssl.create_default_context(cafile=files[0])
    with httpx.Client(base_url=nginx("stream", "https"), headers=headers, verify=trust, trust_env=False) as http:
        assert http.put("/v1/tensors/large", content=file.getvalue(), timeout=120).is_success
        assert np.array_equal(np.load(io.BytesIO(http.get("/v1/tensors/large").content)), a)


def test_a_pin_names_nginxs_key(nginx, files):
    url = nginx("stream", "https")
    with tw.connect(f"{url}#pin={tls.read_pin(Settings(tls_cert=files[0]))}", token=TOKEN):
        assert tw.arange(2).tolist() == [0, 1]
    with pytest.raises(tw.TlsError, match="not trusted"):
        tw.connect(url, token=TOKEN)


def test_plain_http_to_nginxs_tls_port_is_explained(nginx, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    url = nginx("stream", "https").replace("https://127.0.0.1", "http://127.1")  # to the SDK, another machine
    with pytest.raises(tw.TlsError, match="Use https://"):
        tw.connect(url, token=TOKEN)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_pause_longer_than_nginxs_timeout_loses_nothing(nginx, carrier):
    with tw.connect(nginx(carrier, edits={"1h;": "1s; keepalive_timeout 1s;"}), token=TOKEN):
        x = tw.arange(3).realize()
        time.sleep(2)
        assert (x + 1).tolist() == [1, 2, 3]


def test_a_large_upload_passes_nginxs_default_limit_on_bodies(nginx):
    url = nginx("post", edits={"client_max_body_size 0;": "", "proxy_request_buffering off;": ""})
    with tw.connect(url, token=TOKEN):
        assert int(tw.asarray(np.arange(1 << 20)).sum()) == sum(range(1 << 20))


def test_nginxs_own_refusals_are_readable(nginx):
    edits = {"client_max_body_size 0;": "client_max_body_size 1k;", "proxy_request_buffering off;": ""}
    url = nginx("post", edits=edits)
    with tw.connect(url, token=TOKEN), pytest.raises(tw.TransportError, match=r"413 .*proxy"):
        tw.asarray(np.zeros(2 << 20, np.uint8)).numpy()
