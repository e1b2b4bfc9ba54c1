"""Where brief jobs run, when the two ends poll, and that neither uses the CPU while it waits for long."""

import asyncio
import socket
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import tensorwire as tw
from servers import Server
from tensorwire_schemas import polling
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.sockets import unpace_loopback
from tensorwire_server.backends.cpu import CpuBackend
from tensorwire_server.engine import Call, Engine
from tensorwire_server.executor import BRIEF, BRIEF_SECONDS, Executor, Lane
from tensorwire_server.memory import Pool


@pytest.fixture
def clock(monkeypatch):
    """Stands still unless a test moves it."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(polling, "perf_counter", lambda: clock.now)
    for module in ("executor", "engine"):
        monkeypatch.setattr(f"tensorwire_server.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def looks(policy, clock, gap, arrives_at):
    """How often one wait looks for a message before it has it or goes to sleep."""
    count, again = 0, policy.start()
    while again:
        count += 1
        clock.now += gap
        again = policy.again(count == arrives_at)
    return count


def test_polling_goes_on_while_it_pays(clock):
    policy = polling.Polling(100e-6)
    assert [looks(policy, clock, 1e-6, 30) for _ in range(50)] == [30] * 50


@pytest.mark.parametrize(("gap", "most"), [(1e-6, 101), (50e-6, 1)], ids=["slow answers", "others want the core"])
def test_polling_becomes_rare_when_it_does_not_pay_and_then_recovers(clock, gap, most):
    policy = polling.Polling(100e-6)
    counts = [looks(policy, clock, gap, None) for _ in range(1000)]
    assert 0 < max(counts) <= most
    assert counts.count(0) > 980
    assert [looks(policy, clock, 1e-6, 5) for _ in range(200)][-50:] == [5] * 50


def places(clock, *jobs):
    """Submits jobs in one turn of the loop. Each is a list of a pause and the seconds of the stretch after it."""

    def job(stretches):
        seen = []
        for pause, seconds in stretches:
            yield pause
            clock.now += seconds
            seen.append("loop" if threading.current_thread() is threading.main_thread() else "thread")
        return seen

    async def main():
        owner = Lane(Executor(SimpleNamespace(attach=lambda: None), print))
        return [await asyncio.gather(*[owner.run(job(stretches)) for stretches in jobs]) for _ in range(2)]

    first, second = asyncio.run(main())
    assert first == second
    return first


def test_a_job_leaves_the_loop_before_a_long_stretch(clock):
    assert places(clock, [(BRIEF, 0), (None, 0), (BRIEF, 0)]) == [["loop", "thread", "thread"]]


def test_brief_jobs_share_one_allowance_on_the_loop(clock):
    stretch = BRIEF, 0.6 * BRIEF_SECONDS
    assert places(clock, [stretch] * 3) == [["loop", "loop", "thread"]]
    assert places(clock, *[[stretch]] * 3) == [["loop"], ["loop"], ["thread"]]


def test_a_plan_is_brief_only_if_its_last_run_was(clock):
    engine = Engine(Pool(CpuBackend(1), 1 << 30), "compiled")
    x = engine.pool.upload(np.ones(1 << 22, np.float32))
    call = Call(encode_graph([("tensor",), ("exp", (0,))], fetch=[1]), [x], 0, [False], 0)

    def pauses(seconds):
        found = set()
        for pause in engine.run(call):
            found.add(pause)
            clock.now += seconds
        return found

    assert [pauses(seconds) for seconds in (0, 0, 1, 0, 0)] == [{None}, {BRIEF}, {BRIEF}, {None}, {BRIEF}]


def test_an_idle_server_and_client_use_no_cpu(tmp_path):
    with Server(tmp_path) as server, server.connect():
        x, large = tw.arange(16).realize(), tw.ones(1 << 20).realize()
        for step in range(300):
            assert int((x + step)[1]) == 1 + step
            (large + step).realize()
        time.sleep(0.5)
        processes = psutil.Process(server.process.pid), psutil.Process()
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(2)
        assert max(sum(process.cpu_times()[:2]) - start for process, start in zip(processes, before)) < 0.1


def test_a_client_sleeps_while_its_answer_is_late(tmp_path):
    with Server(tmp_path) as server, server.connect():
        x = tw.arange(16).realize()
        assert [int(x[1]) for _ in range(100)] == [1] * 100
        process = psutil.Process(server.process.pid)
        process.suspend()
        threading.Timer(1, process.resume).start()
        start = time.thread_time()
        assert int(x[2]) == 2
        assert time.thread_time() - start < 0.1


@pytest.mark.skipif(not hasattr(socket, "TCP_CONGESTION"), reason="the system has no choice of congestion control")
def test_a_loopback_stream_is_not_paced():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as near:
        unpace_loopback(near)
        assert near.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0") == b"reno"
