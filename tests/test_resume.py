"""Cuts, black holes, Ctrl-C and a client that outruns its server, on both carriers."""

import contextlib
import itertools
import signal
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import faults
import tensorwire as tw
from faults import carriers, clients, spin
from proxy import BAD_GATEWAY, TOO_LARGE, Proxy, without_upgrade
from servers import Server, eventually
from tensorwire import _link, _patience
from tensorwire_schemas import codec
from tensorwire_schemas.limits import MAX_QUEUED_BYTES, MAX_SDK_HANDLES
from tensorwire_server import leases

MIB = 1 << 20
FOR_EVER = 1 << 20
DATA = np.random.default_rng(0).integers(1 << 30, size=(1024, 1024))


@contextlib.contextmanager
def through(server, edit=bytes):
    """A proxy, a device behind it, and a function that gives the device's entry in the list of clients."""
    with Proxy(server.port, edit) as proxy, tw.connect(proxy.leading_to(server), token=server.token) as dev:
        own = clients(server.http)[-1]["id"]
        try:
            yield proxy, dev, lambda: next(each for each in clients(server.http) if each["id"] == own)
        finally:
            proxy.mend()


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


@carriers
def test_random_cuts_leave_every_result_exact(server, edit):
    faults.random_cuts(server, edit, 20)


@carriers
@pytest.mark.parametrize("period", [7, 8], ids=["requests", "replies"])
def test_dropped_messages_lose_no_increment(server, edit, period):
    with through(server, edit) as (proxy, _, _):
        x = tw.zeros(3, tw.int64)
        proxy.drop_every(period)
        for _ in range(100):
            x += 1
            x.realize()
        assert x.tolist() == [100] * 3
        assert proxy.cuts > 10


@carriers
@pytest.mark.parametrize("source", [DATA, DATA.T], ids=["contiguous", "transposed"])
def test_transfers_continue_where_they_stopped(server, edit, source):
    with through(server, edit) as (proxy, dev, _):
        carrier = dev.carrier
        proxy.cut_every(MIB + 1)
        x = tw.asarray(source)
        np.testing.assert_array_equal(x.numpy(), source)
        assert proxy.cuts >= 15
        assert proxy.carried < 3 * source.nbytes
        assert dev.carrier == carrier


@carriers
def test_a_half_open_connection_neither_blocks_nor_corrupts_its_successor(server, edit):
    with through(server, edit) as (proxy, _, entry):
        proxy.half_open = True
        proxy.cut_every(3 * MIB)
        x = tw.asarray(DATA)
        np.testing.assert_array_equal(x.numpy(), DATA)
        assert len(proxy.stranded) >= 4
        for connection, _ in proxy.stranded:
            connection.settimeout(30)
            with contextlib.suppress(ConnectionError):  # the server has hung up on each
                connection.sendall(b"late" * 1000)
                while connection.recv(MIB):
                    pass
        assert int(x.sum()) == DATA.sum()
        assert entry()["bytes_held"] < DATA.nbytes + 100


def test_a_black_hole_gives_an_error_and_the_device_works_when_it_ends(server, monkeypatch):
    """All four cases wait at once."""
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "0.1")

    def lose(proxy, dev, upload):
        x = tw.zeros(2, device=dev).realize()
        x += 1
        proxy.after(MIB if upload else 0, lambda: setattr(proxy, "swallowing", True))
        with pytest.raises(tw.TransportError, match=r"lost the server.*TENSORWIRE_RETRY_SECONDS"):
            tw.asarray(DATA, device=dev) if upload else x.numpy()
        proxy.mend()
        return x.tolist()

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        cases = [
            (*stack.enter_context(through(server, edit))[:2], upload)
            for edit in (bytes, without_upgrade)
            for upload in (False, True)
        ]
        assert list(threads.map(lose, *zip(*cases))) == [[1, 1]] * 4


def test_a_failed_write_whose_report_was_lost_raises_at_the_next_read(server, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "0.05")
    with through(server) as (proxy, _, _):
        x = tw.arange(3).realize()
        x[tw.asarray([9])] = 1
        proxy.page = BAD_GATEWAY
        proxy.drop_every(2)
        with pytest.raises(tw.TransportError):
            x.numpy()
        proxy.mend()
        with pytest.raises(IndexError, match="index 9"):
            x.numpy()
        proxy.after(0)
        assert x.tolist() == [0, 1, 2]


@carriers
def test_an_outage_within_the_allowance_is_waited_out(server, edit):
    with through(server, edit) as (proxy, _, _):
        x = tw.arange(3).realize()
        proxy.page = BAD_GATEWAY
        proxy.after(0)
        threading.Timer(0.1, proxy.mend).start()
        x += 1
        assert x.tolist() == [1, 2, 3]


def test_many_failed_calls_take_effect_once_when_the_server_is_back(server, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "0.05")
    with through(server) as (proxy, _, _):
        x = tw.zeros(1).realize()
        proxy.page = BAD_GATEWAY
        proxy.after(0)
        for _ in range(80):
            x += 1
            with pytest.raises(tw.TransportError, match="502 Bad Gateway"):
                x.numpy()
        proxy.mend()
        assert x.tolist() == [80]


def test_a_path_that_passes_only_the_handshake_gives_an_error(server, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "0.1")

    def edit(data):
        if data.startswith(b"TWR1"):
            raise ConnectionResetError
        return data

    with through(server, edit), pytest.raises(tw.TransportError, match="lost the server"):
        tw.ones(1).numpy()


def test_a_proxys_refusal_of_a_large_body_is_readable_and_fails_alone(server):
    with through(server, without_upgrade) as (proxy, _, _):
        x = tw.arange(3).realize()
        proxy.page = TOO_LARGE
        proxy.after(0)
        with pytest.raises(tw.TransportError, match="413 Request Entity Too Large"):
            tw.asarray(DATA)
        proxy.mend()
        assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize("text", ["0", "soon", "nan"])
def test_a_bad_allowance_is_named(server, monkeypatch, text):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", text)
    with pytest.raises(ValueError, match="TENSORWIRE_RETRY_SECONDS must be a positive number"):
        server.connect()


def test_a_long_job_outlasts_an_idle_limit_and_a_short_allowance(server, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_RETRY_SECONDS", "0.1")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
        proxies = [stack.enter_context(Proxy(server.port, edit, idle=0.9)) for edit in (bytes, without_upgrade, bytes)]
        reads = []
        for proxy in proxies[:2]:
            stack.enter_context(tw.connect(proxy.url, token=server.token))
            reads.append(threads.submit(spin(FOR_EVER).numpy))
        stack.enter_context(tw.connect(proxies[2].url, token=server.token))
        idle, ids = tw.arange(3).realize(), [each["id"] for each in clients(server.http)[-3:-1]]
        try:
            time.sleep(1.3)
            eventually(lambda: proxies[2].cuts)
            assert [proxy.cuts for proxy in proxies[:2]] == [0, 0]
            assert idle.tolist() == [0, 1, 2]
        finally:
            for each in ids:
                server.http.delete(f"/v1/clients/{each}")
        for read in reads:
            with pytest.raises(tw.SessionError, match="owner ended"):
                read.result()


@carriers
@pytest.mark.parametrize("direction", ["upload", "download"])
def test_ctrl_c_in_a_transfer_drops_it(server, edit, direction, ctrl_c):
    with through(server, edit) as (proxy, _, entry):
        x = tw.asarray(DATA)
        interrupted = threading.Event()
        proxy.after(MIB, lambda: (ctrl_c(), interrupted.wait(30)))
        with pytest.raises(KeyboardInterrupt):
            tw.asarray(DATA) if direction == "upload" else x.T.numpy()
        interrupted.set()
        eventually(lambda: entry()["bytes_held"] == DATA.nbytes)
        assert x[0, :3].tolist() == DATA[0, :3].tolist()


@carriers
@pytest.mark.parametrize("work", ["plan", "loop"])
def test_ctrl_c_cancels_the_running_work_and_keeps_what_was_written(server, edit, work, ctrl_c):
    with through(server, edit) as (_, _, entry), ThreadPoolExecutor() as threads:
        kept = tw.arange(3.0).realize()
        if work == "loop":
            slow = spin(FOR_EVER)
        else:
            slow = x = tw.ones((2048, 2048), tw.float32).realize()
            for _ in range(30 if x.device.name == "cpu" else 3000):
                slow = slow @ x
            slow = slow[0, 0]
        kept[0] = slow
        threads.submit(lambda: (eventually(lambda: entry()["running"]), ctrl_c()))
        with pytest.raises(KeyboardInterrupt):
            slow.numpy()
        eventually(lambda: not entry()["running"])  # with no further call
        assert tw.arange(3).tolist() == [0, 1, 2]
        for failed in (kept, slow):
            with pytest.raises(tw.CancelledError):
                failed.numpy()
        assert kept.tolist() == [0, 1, 2]


def test_closing_a_device_ends_another_threads_wait(server):
    with through(server) as (_, dev, entry), ThreadPoolExecutor() as threads:
        read = threads.submit(spin(FOR_EVER).numpy)
        eventually(lambda: entry()["running"])
        dev.close()
        with pytest.raises(tw.SessionError, match="has been closed"):
            read.result()


def test_a_client_that_outruns_the_server_is_made_to_wait(server, ctrl_c):
    with through(server) as (_, dev, entry), ThreadPoolExecutor() as threads:
        piece, total, slow = np.ones(8192), tw.zeros(8192).realize(), spin(FOR_EVER)
        dev._link.flush()

        def interrupt_when_stalled():
            try:
                eventually(lambda: entry()["bytes_held"] > MAX_QUEUED_BYTES)
                time.sleep(0.2)
                return entry()["bytes_held"]
            finally:
                ctrl_c()

        held, added = threads.submit(interrupt_when_stalled), 0
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                total += tw.asarray(piece)
                added += 1
        assert held.result() < MAX_QUEUED_BYTES + 6 * MIB
        assert added * piece.nbytes < 48 * MIB
        assert float(total.min()) == float(total.max()) == added
        del slow


def interrupted_at(point, action, counts):
    """Raises KeyboardInterrupt at one of the places where Python handles signals. Gives whether there were so many."""
    seen = itertools.count()

    def profile(frame, event, called):
        if event in ("call", "c_return") and counts(frame, called) and next(seen) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def in_the_link(frame, _):
    return frame.f_globals["__name__"] in ("tensorwire._link", "tensorwire._channel") and frame.f_code.co_name[0] != "<"


def at_a_lock(_, called):
    return getattr(called, "__name__", "") == "acquire"


@pytest.mark.parametrize(
    ("edit", "action", "counts"),
    [
        (bytes, lambda x: x.numpy(), in_the_link),
        (bytes, lambda x: x.device._link.relieve(), in_the_link),
        (bytes, lambda _: tw.asarray(DATA[:9]), in_the_link),
        (without_upgrade, lambda x: x.numpy(), at_a_lock),
    ],
    ids=["read", "flush", "upload", "httpx"],
)
def test_ctrl_c_at_any_point_loses_nothing_and_leaves_no_lock_held(server, edit, action, counts):
    with through(server, edit), ThreadPoolExecutor(1) as other:
        x = tw.zeros(2).realize()
        for point in itertools.count():
            x += 1
            if not interrupted_at(point, lambda x=x: action(x), counts):
                break
            assert other.submit(x.tolist).result(30) == [point + 1] * 2
        assert point > 2


def test_the_keeper_of_the_lease_outlives_any_error(server, monkeypatch):
    with through(server) as (_, dev, entry):
        x, channel = tw.arange(3).realize(), dev._link.channel

        def fail(*_):
            monkeypatch.undo()
            channel.interrupted.set()
            raise ValueError

        monkeypatch.setattr(channel, "_exchange", fail)
        del x
        channel.interrupted.set()
        eventually(lambda: entry()["bytes_held"] == 0)


def test_messages_go_in_pieces_through_a_proxy_that_limits_bodies(server):
    with through(server, without_upgrade) as (proxy, _, _):
        x, proxy.limit = tw.zeros(8000).realize(), 300_000
        for _ in range(20):
            x += tw.asarray(np.ones(8000))
        assert float(x.min()) == 20
        proxy.cut_every(MIB // 2)
        np.testing.assert_array_equal(tw.asarray(DATA[:200]).numpy(), DATA[:200])


def test_an_idle_client_reads_all_the_heartbeats_that_wait_for_it(server):
    with through(server, without_upgrade) as (_, dev, _), dev._link._talking:
        x, channel = tw.arange(3) + 1, dev._link.channel
        dev._link.flush()
        channel._carrier._body = itertools.chain([*codec.encode(0, 0, {})] * 5, channel._carrier._body)
        channel._carrier.caught_up = False
        channel.drain(patient=False)
        assert not channel.unanswered
        assert x.tolist() == [1, 2, 3]


def test_an_outage_as_long_as_the_lease_is_allowed_for(monkeypatch):
    sessions, now = leases.Leases(600, leases.session_grace(600)), 0
    monkeypatch.setattr(leases, "time", types.SimpleNamespace(monotonic=lambda: now))
    sessions.add("client")
    now = _link._RENEWAL_SECONDS + 600 + _patience._LONGEST_SILENCE
    assert sessions.expire() == []
    now = 621
    assert sessions.expire() == ["client"]


def test_an_upload_has_the_room_of_the_arrays_that_were_dropped_before_it(tmp_path):
    with Server(tmp_path, "--memory-limit", "12MiB") as server, server.connect() as dev:
        x, trips = tw.asarray(DATA), dev.stats().round_trips
        del x
        x = tw.asarray(DATA)
        assert dev.stats().round_trips == trips + 1
        total = x.sum()
        del x
        x = tw.asarray(DATA)
        assert int(total) == DATA.sum()
        with pytest.raises(MemoryError):
            tw.asarray(DATA)
        assert x[0].tolist() == DATA[0].tolist()


@pytest.mark.parametrize(
    "fault", [{"new": [0] * MAX_SDK_HANDLES}, {"floats": [0.0]}], ids=["too many arrays", "bad request"]
)
def test_an_array_that_a_refused_request_writes_to_keeps_its_value(server, fault):
    with server.connect() as dev, dev._link._talking:
        x = tw.arange(3).realize()
        x += 1
        x[0] = 7
        header = dev._link._cut(lambda _: (), False).header
        header |= {key: header[key] + more for key, more in fault.items()}
        with pytest.raises(tw.TensorwireError, match=r"may hold|the graph takes"):
            x.numpy()
        assert x.tolist() == [0, 1, 2]
