"""Moves between servers, and one command for several."""

import contextlib
import http.server
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

import tensorwire as tw
from guests import data_folder, guest
from proxy import Proxy
from servers import TOKEN, Host, Server, clean_environment, eventually
from tensorwire._pinning import pinned_context
from tensorwire_schemas.messages import IDENTITY_HEADER
from tensorwire_server import peers
from tensorwire_server.peers import Peer
from tensorwire_server.tokens import Tokens

DATA = np.random.default_rng(0).standard_normal((512, 512))
OTHER_TOKEN = "the-token-of-the-receiver"


def traffic(*devices):
    return sum(stats.bytes_sent + stats.bytes_received for stats in [device.stats() for device in devices])


@pytest.fixture(scope="module")
def wire(server):
    """The receiver's way to the shared server, with all that the receiver has sent on it."""
    sent = bytearray()
    with Proxy(server.port, lambda data: sent.extend(data) or data) as proxy:
        proxy.sent = sent
        yield proxy


@pytest.fixture(scope="module")
def receiver(tmp_path_factory, wire):
    """It knows the shared server under another URL than clients do, and has another token."""
    proxies = dict.fromkeys(["http_proxy", "all_proxy"], "http://127.0.0.1:1") | {"no_proxy": ""}
    with Server(tmp_path_factory.mktemp("receiver"), "--peers", wire.url, token=OTHER_TOKEN, **proxies) as server:
        yield server


@pytest.fixture
def far(receiver, wire):
    with receiver.connect() as device:
        yield device
    wire.mend()


def test_an_array_goes_from_server_to_server_and_no_token_does(dev, far, wire):
    x = tw.asarray(DATA, device=dev) + 1
    before, carried = traffic(dev, far), wire.carried
    y = x.to_device(far)
    assert traffic(dev, far) - before < 2000
    assert wire.carried - carried > DATA.nbytes
    x[:] = 0
    assert y.device is far
    np.testing.assert_array_equal(y.numpy(), DATA + 1)
    assert TOKEN.encode() not in wire.sent
    assert OTHER_TOKEN.encode() not in wire.sent


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "complex64"])
@pytest.mark.parametrize("key", [np.s_[::-2, 3:], np.s_[1, 2, ...], np.s_[:0]], ids=["strided", "0-d", "empty"])
def test_views_of_any_dtype_move(dev, far, dtype, key):
    array = DATA[:9, :7].astype(dtype)
    moved = tw.asarray(array, device=dev)[key].to_device(far).numpy()
    np.testing.assert_array_equal(moved, array[key], strict=True)


def test_without_a_listing_the_client_relays(dev, far, receiver):
    x = tw.asarray(DATA, device=far)
    with receiver.connect() as unlisted:
        for target in (dev, unlisted):
            before = traffic(target)
            y = x.to_device(target)
            assert traffic(target) - before > DATA.nbytes
            np.testing.assert_array_equal(y.numpy(), DATA)


def test_a_peer_that_cannot_be_asked_is_named_and_the_client_relays(far, receiver, wire):
    with receiver.connect() as other, Proxy(receiver.port) as detour:
        x = tw.asarray(DATA, device=other)
        wire.cut_every(1)
        with pytest.warns(RuntimeWarning, match=f"cannot reach its peers at {wire.url}"):
            y = x.to_device(far)
        np.testing.assert_array_equal(y.numpy(), DATA)
        with pytest.raises(tw.TensorwireError, match="malformed"):
            far._link.ask(
                {"type": "pull", "server": detour.url, "key": "0" * 32, "types": (("bool", ()),), "new": (9,)}
            )
        assert not detour.carried


def test_an_offer_is_read_once_and_opens_nothing_else(server, dev):
    def offer(device, handle):
        key = device._link.ask_after_tape(lambda: {"type": "offer", "handles": (handle,), "handle": -1})
        return {"Authorization": f"Bearer {key}"}

    x = tw.asarray(DATA, device=dev)
    key = offer(dev, x._cell.handle)
    x += 1
    x.realize()
    assert server.http.get("/v1/offer").status_code == server.http.get("/v1/tensors", headers=key).status_code == 401
    assert server.http.get("/v1/offer", headers=key).content == DATA.tobytes()
    assert server.http.get("/v1/offer", headers=key).status_code == 401
    with guest(server, "mover") as other, pytest.raises(KeyError, match="no handle"):
        offer(other, x._cell.handle)
    key = offer(dev, x._cell.handle)
    dev.close()
    assert server.http.get("/v1/offer", headers=key).status_code == 401


def test_the_copy_counts_against_the_callers_quota(dev, receiver):
    x = tw.asarray(DATA, device=dev)
    with guest(receiver, "small", memory_limit=DATA.nbytes * 3 // 2) as small:
        kept = x.to_device(small)
        assert small.stats().memory_used == DATA.nbytes
        with pytest.raises(tw.OutOfMemoryError, match="your quota"):
            x.to_device(small)
        del kept
        np.testing.assert_array_equal(x.to_device(small).numpy(), DATA)


def test_a_failed_value_raises_its_own_error(dev, far):
    with pytest.raises(IndexError, match=r"test_peers\.py"):
        tw.take(tw.ones(3, device=dev), tw.asarray([7], device=dev)).to_device(far)


def test_a_move_happens_once_when_its_requests_are_resent(server, receiver, wire):
    with (
        Proxy(server.port) as first,
        Proxy(receiver.port) as second,
        tw.connect(first.url, token=TOKEN) as source,
        tw.connect(second.url, token=OTHER_TOKEN) as target,
    ):
        x, carried = tw.asarray(DATA, device=source), wire.carried
        first.drop_every(3), second.drop_every(3)
        for _ in range(3):
            np.testing.assert_array_equal(x.to_device(target)[:3].numpy(), DATA[:3])
        assert first.cuts
        assert second.cuts
        assert (wire.carried - carried) // DATA.nbytes == 3


def test_a_cut_between_the_servers_names_both_and_leaks_nothing(dev, far, wire):
    x = tw.zeros((2048, 2048), device=dev).realize()  # more than the sockets hold, so the sender is cut short too
    held = dev.stats().memory_used
    wire.after(DATA.nbytes // 2)
    with pytest.raises(tw.TransportError, match=f"{dev.url}.*{far.url}.*{wire.url}"):
        x.T.to_device(far)
    assert far.stats().memory_used == 0
    eventually(lambda: dev.stats().memory_used <= held, 5)
    np.testing.assert_array_equal(tw.asarray(DATA, device=dev).to_device(far).numpy(), DATA)


def test_a_stalled_move_holds_up_nobody_and_ends_at_ctrl_c(dev, far, receiver, wire, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    x, stalled = tw.asarray(DATA, device=dev), threading.Event()
    wire.after(DATA.nbytes // 2, lambda: (setattr(wire, "swallowing", True), stalled.set()))

    def meanwhile(other):
        stalled.wait()
        try:
            return (tw.ones(3, device=other).sum().item(), other.stats().memory_used >= DATA.nbytes)
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with receiver.connect() as other, ThreadPoolExecutor(1) as thread:
        seen = thread.submit(meanwhile, other)
        with pytest.raises(KeyboardInterrupt):
            x.to_device(far)
        assert seen.result() == (3, True)
        eventually(lambda: other.stats().memory_used < DATA.nbytes, 5)  # the silence alone would take 10 s
    wire.mend()
    np.testing.assert_array_equal(x.to_device(far).numpy(), DATA)


def test_a_silent_peer_is_waited_for_in_full_only_once(monkeypatch):
    monkeypatch.setattr(peers, "_QUESTION_SECONDS", 0.02)
    monkeypatch.setattr(peers, "_HASTY_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        peer = Peer(f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "0.02 s" in peer.identify()
        assert "0.01 s" in peer.identify()


def test_a_redirect_is_not_followed(server):
    class Redirect(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", f"{target.url}/healthz")
            self.end_headers()

    with Proxy(server.port) as target, http.server.HTTPServer(("127.0.0.1", 0), Redirect) as mock:
        threading.Thread(target=mock.handle_request).start()
        assert "307" in Peer(f"http://127.0.0.1:{mock.server_port}").identify()
        assert not target.carried


@pytest.mark.parametrize(
    "url", ["gpu:8470", "ftp://gpu", "http://gpu:x", "http://u:secret@gpu", "http://gpu#pin=" + "A" * 43]
)
def test_a_malformed_peer_is_refused(command, url):
    complaint = command("serve", "--peers", url)
    assert "bad setting peers" in complaint
    assert "secret" not in complaint


def test_one_command_serves_several_devices_and_restarts_a_dead_one(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "1")
    with Host(tmp_path, 2, "--tls", "on") as host, contextlib.ExitStack() as devices:
        first, second = map(devices.enter_context, host.connect(Tokens(data_folder(host)).create("ana")))
        x = tw.asarray(DATA, device=first)
        before = traffic(first, second)
        y = x.to_device(second).to_device(first).to_device(second)
        assert traffic(first, second) - before < 5000
        second.save("kept", y)
        assert first.names() == []

        origin, pin = host.urls[0].split("#pin=")
        assert "does not match the pin" in Peer(f"{origin}#pin={pin[::-1]}").identify()
        assert "CERTIFICATE_VERIFY_FAILED" in Peer(origin).identify()
        assert httpx.get(f"{origin}/healthz", verify=False, trust_env=False).headers[IDENTITY_HEADER]

        os.kill(host.member(1).pid, signal.SIGKILL)
        for move in (lambda: y.to_device(first), lambda: x.T.to_device(second)):
            with pytest.raises(ConnectionError, match=str(httpx.URL(second.url).port)):
                move()
        assert first.stats().memory_used == DATA.nbytes

        eventually(lambda: host.log.read_text().count("Serving https") == 3)
        with tw.connect(second.url, token=TOKEN) as again:
            before = traffic(again)
            z = x.to_device(again)
            assert traffic(again) - before < 2000
            np.testing.assert_array_equal(z.numpy(), DATA)
        members = [host.member(0), host.member(1)]

        devices.close()
        head = (
            f"POST /v1/handles HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nExpect: 100-continue\r\nContent-Length: 10"
        )
        with pinned_context(pin).wrap_socket(socket.create_connection(("127.0.0.1", httpx.URL(origin).port))) as slow:
            slow.sendall(f"{head}\r\n\r\n".encode())
            assert b" 100 " in slow.recv(4096)
            members[0].terminate()  # systemd signals every process, and the parent's must not count as a second
            eventually(lambda: "Shutting down" in host.log.read_text())
            host.process.terminate()
            eventually(lambda: host.log.read_text().count("Shutting down") == 2)
            slow.sendall(b'{"data":1}')
            assert b" 201 " in slow.recv(4096)
        assert host.process.wait() == 0
    assert "Cancelling" not in host.log.read_text()
    assert "ended with signal 9" in host.log.read_text()
    assert not any(member.is_running() for member in members)


def test_ctrl_c_while_the_servers_start_ends_them_quietly(tmp_path):
    code = "import signal, tensorwire_server.cli as c; signal.signal(2, signal.default_int_handler); c.main()"
    command = [sys.executable, "-c", code, "serve", "--port=0", "--device=cpu,cpu"]
    with psutil.Popen(command, env=clean_environment(tmp_path), stderr=subprocess.PIPE, process_group=0) as host:
        eventually(host.children)
        os.killpg(host.pid, signal.SIGINT)
        complaints = host.communicate(timeout=120)[1]
    assert (host.returncode, b"Traceback" in complaints, b"All are serving" in complaints) == (0, False, False)
