"""Connecting, both carriers, leases, threads, and what happens when either end goes away."""

import gc
import http.server
import operator
import os
import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import faults
import tensorwire as tw
from faults import python
from programs import Program
from proxy import BAD_GATEWAY, Proxy, without_upgrade
from servers import Server, eventually


def test_the_url_and_token_come_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_URL", server.url)
    monkeypatch.setenv("TENSORWIRE_TOKEN", f"{server.token}\r\n")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    with tw.connect() as dev:
        assert (dev.url, dev.carrier, tw.arange(3).tolist()) == (server.url, "stream", [0, 1, 2])
        x = tw.ones(2)
    with pytest.raises(ConnectionError, match="closed"):
        x.numpy()


def test_no_proxy_is_honoured(server, monkeypatch):
    """The name leads to the server only through the test's own resolver, and is not one that is known as loopback."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more))
    with Proxy(server.port) as proxy:
        proxy.page = BAD_GATEWAY
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "other.test")
        with pytest.raises(tw.TransportError, match="502"):
            tw.connect(f"http://gpu.test:{server.port}", token=server.token)
        monkeypatch.setenv("no_proxy", "other.test,gpu.test")
        with tw.connect(f"http://gpu.test:{server.port}", token=server.token):
            assert tw.arange(3).tolist() == [0, 1, 2]


def test_failures_to_connect_say_what_to_do(server):
    for token in (None, "wrong"):
        with pytest.raises(tw.AuthenticationError, match="tensorwire token show"):
            tw.connect(server.url, token=token)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="tensorwire serve"):
            tw.connect(f"http://127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(ValueError, match="http://HOST"):
        tw.connect("ftp://127.0.0.1")


def test_a_proxys_error_page_becomes_a_readable_error():
    class Gateway(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(502)

    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        threading.Thread(target=gateway.handle_request).start()
        with pytest.raises(tw.TransportError, match="502 Bad Gateway"):
            tw.connect(f"127.0.0.1:{gateway.server_port}")


def test_posts_carry_everything_where_the_upgrade_is_refused(server):
    with Proxy(server.port, without_upgrade) as proxy, tw.connect(proxy.url, token=server.token) as dev:
        assert dev.carrier == "post"
        for seed in range(5):
            Program(seed, dev).run()
        a = np.random.default_rng(0).random((900, 700))
        x = tw.asarray(a.T)
        for _ in range(5000):
            x[0, 0] += 1
        np.testing.assert_array_equal(x[1:].numpy(), a.T[1:])
        assert float(x[0, 0]) == pytest.approx(a[0, 0] + 5000)
        with pytest.raises(IndexError, match="test_connection"):
            x[tw.asarray([700])].numpy()


def test_a_long_job_does_not_hold_up_others(server, dev):
    with server.connect() as busy, ThreadPoolExecutor() as threads:
        x = slow = tw.ones((1024, 1024), tw.float32, device=busy).realize()
        for _ in range(100 if busy.name == "cpu" else 1300):
            slow = slow @ x / 1024
        job = threads.submit(slow.realize)
        eventually(lambda: job.done() or "tensorwire_jobs 1.0" in server.http.get("/metrics").text)
        assert server.http.get("/healthz").status_code == 200
        assert tw.arange(3, device=dev).tolist() == [0, 1, 2]
        assert not job.done() or busy.name != "cpu"
        assert float(job.result().max()) == 1


def test_threads_share_a_device(dev):
    def count(seed):
        x = tw.zeros(seed + 1, tw.int64, device=dev)
        for step in range(1, 61):
            x[:] = x + seed
            if step % 7 == 0:
                assert int(x[-1]) == step * seed
        return int(x.sum())

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(count, range(16))) == [60 * seed * (seed + 1) for seed in range(16)]


def test_a_stalled_download_does_not_hold_up_others(server, dev):
    stalled, released = threading.Event(), threading.Event()
    with Proxy(server.port) as proxy, tw.connect(proxy.url, token=server.token), ThreadPoolExecutor() as threads:
        proxy.after(1 << 20, lambda: (stalled.set(), released.wait(30)))
        download = threads.submit(tw.ones(1 << 22).numpy)
        assert stalled.wait(30)
        assert server.http.get("/healthz").status_code == 200
        assert tw.arange(3, device=dev).tolist() == [0, 1, 2]
        released.set()
        assert download.result().sum() == 1 << 22


def test_threads_that_drop_each_others_arrays_match_numpy(dev):
    pool = dict.fromkeys(range(6), (np.arange(4), tw.arange(4)))

    def work(seed):
        choose = random.Random(seed)
        for _ in range(150):
            (a, x), (b, y) = pool[choose.randrange(6)], pool[choose.randrange(6)]
            op = choose.choice([operator.add, operator.sub, operator.xor])
            pool[choose.randrange(6)] = op(a, b[::-1]) + seed, op(x, y[::-1]) + seed
            if choose.random() < 0.1:
                assert x.tolist() == a.tolist()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert [x.tolist() for _, x in pool.values()] == [a.tolist() for a, _ in pool.values()]


def test_arrays_in_cycles_are_freed_whenever_the_collector_runs(dev):
    faults.collected_cycles(dev, 5000)


def test_a_free_never_overtakes_a_use_of_equal_bytes(dev):
    faults.equal_uploads(dev, 300)


def test_a_long_program_runs(dev):
    faults.long_program(5000)


def test_a_long_chain_can_be_dropped_unread(dev):
    start, x = dev.stats().memory_used, tw.zeros(16)
    for _ in range(10_000):
        x = x + 1
    del x
    assert tw.arange(3).tolist() == [0, 1, 2]
    assert dev.stats().memory_used <= start


def test_a_dead_clients_memory_returns_and_an_idle_or_sleeping_clients_stays(tmp_path):
    code = """
        x = tw.arange(3).realize()
        print("ready", flush=True)
        for _ in sys.stdin:
            try:
                print(x.tolist(), flush=True)
            except tw.SessionError as error:
                print(error, flush=True)
    """

    def read_after(nap):
        sleeper.send_signal(signal.SIGSTOP)
        try:
            nap()
        finally:
            sleeper.send_signal(signal.SIGCONT)
        print(file=sleeper.stdin, flush=True)
        return sleeper.stdout.readline()

    with Server(tmp_path, "--lease-seconds", "1.5") as server, server.connect():
        idle, dropped = tw.arange(4).realize(), tw.ones(1000).realize()
        del dropped
        with faults.client_of(server, code) as sleeper:
            assert sleeper.stdout.readline() == "ready\n"
            assert read_after(lambda: time.sleep(0.3)) == "[0, 1, 2]\n"
            assert "lease ran out" in read_after(lambda: faults.leak_after_exit(server, 8 << 20))
        eventually(lambda: faults.memory_used(server) == 32)
        assert idle.tolist() == [0, 1, 2, 3]


def test_closing_frees_at_once(server):
    start = server.http.get("/v1/device").json()["memory_used"]
    with server.connect():
        x = tw.ones(1 << 20).realize()
    assert server.http.get("/v1/device").json()["memory_used"] < start + x.nbytes


def test_old_arrays_report_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "4")
    with Server(tmp_path) as first:
        first.connect()
        old = tw.arange(3).realize()
    with pytest.raises(tw.TransportError, match="lost the server"):
        old.numpy()
    with Server(tmp_path, "--port", str(first.port)) as second, second.connect():
        new = tw.arange(5).realize()
        with pytest.raises(tw.SessionError, match="restarted"):
            old.numpy()
        del old
        gc.collect()
        assert new.tolist() == [0, 1, 2, 3, 4]


def test_the_embedded_server_is_the_default_and_ends_with_its_parent(tmp_path):
    code = """
        x = tw.arange(3)
        print(x.tolist(), x.device.url, flush=True)
        if os.fork() == 0:
            try:
                x.numpy()
            except tw.SessionError as error:
                print(os.getpid(), error, flush=True)
            time.sleep(60)
        time.sleep(60)
    """
    inherited = {"TENSORWIRE_HOST": "0.0.0.0", "TENSORWIRE_PORT": "1", "TENSORWIRE_DATA_DIR": str(tmp_path / "unused")}
    with python(code, **inherited) as parent:
        assert parent.stdout.readline().startswith("[0, 1, 2] http://127.0.0.1:")
        forked, message = parent.stdout.readline().split(" ", 1)
        (embedded,) = (child for child in psutil.Process(parent.pid).children() if child.pid != int(forked))
        try:
            assert "after a fork" in message
            assert [c.laddr.ip for c in embedded.net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]
        finally:
            parent.kill()
        eventually(lambda: not embedded.is_running() or embedded.status() == psutil.STATUS_ZOMBIE)
        os.kill(int(forked), signal.SIGKILL)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_a_forked_child_leaves_its_parents_arrays_alone(server):
    code = """
        x = tw.arange(3).realize()
        if os.fork() == 0:
            del x
            sys.exit(int(tw.ones(4).sum()))
        print(os.waitstatus_to_exitcode(os.wait()[1]), x.tolist())
    """
    with python(code, TENSORWIRE_URL=server.url, TENSORWIRE_TOKEN=server.token) as parent:
        assert parent.stdout.read() == "4 [0, 1, 2]\n"


def test_an_embedded_server_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setenv("TENSORWIRE_DEVICE", "cuda:99")
    with pytest.raises(ConnectionError, match=r"did not start: .*(GPU|CuPy)"):
        tw.connect()


def test_an_unknown_op_is_named_with_both_versions(dev):
    with pytest.raises(tw.UnknownOpError, match=f"{tw.__version__} has no op 'newer'.* client is .*{tw.__version__}"):
        dev.call("newer", tw.ones(1))
