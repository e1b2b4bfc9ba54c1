"""The fault scenarios at full size. They take minutes, and about 9 GiB of memory."""

import psutil
import pytest

import faults
import test_resume
from faults import carriers
from proxy import Proxy
from servers import Server, eventually
from test_resume import ctrl_c  # noqa: F401

GIB = 1 << 30


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, "--lease-seconds", "30", "--memory-limit", "6GiB") as server:
        yield server


@carriers
def test_a_thousand_random_cuts(server, edit):
    faults.random_cuts(server, edit, 1000)


def test_cuts_ctrl_c_and_back_pressure_over_tls(tmp_path, ctrl_c):  # noqa: F811
    with Server(tmp_path, "--tls", "on") as server:
        assert server.url.startswith("https://")
        faults.random_cuts(server, bytes, 200)
        test_resume.test_transfers_continue_where_they_stopped(server, bytes, test_resume.DATA)
        test_resume.test_a_half_open_connection_neither_blocks_nor_corrupts_its_successor(server, bytes)
        test_resume.test_ctrl_c_in_a_transfer_drops_it(server, bytes, "upload", ctrl_c)
        test_resume.test_ctrl_c_cancels_the_running_work_and_keeps_what_was_written(server, bytes, "loop", ctrl_c)
        test_resume.test_a_client_that_outruns_the_server_is_made_to_wait(server, ctrl_c)


@carriers
@pytest.mark.parametrize("size", [2 * GIB + 1, 4 * GIB + 1])
def test_gibibytes_go_up_and_come_back_through_cuts_with_no_spare_copy(server, edit, size):
    code = f"""
        import resource, zlib, numpy as np
        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        source = np.empty({size}, np.uint8)
        block = np.random.default_rng(0).integers(256, size=1_000_003, dtype=np.uint8)
        for start in range(0, len(source), len(block)):
            source[start : start + len(block)] = block[: len(source) - start]
        x, checksum = tw.asarray(source), zlib.crc32(source)
        del source
        print(int(zlib.crc32(x.numpy()) == checksum), peak())
    """
    with Proxy(server.port, edit) as proxy:
        proxy.cut_every(size * 2 // 5)
        with faults.python(code, TENSORWIRE_URL=proxy.url, TENSORWIRE_TOKEN=server.token) as client:
            same, clients_peak = map(int, client.stdout.read().split())
    assert same
    assert proxy.cuts >= 4
    assert proxy.carried < 2.1 * size
    assert clients_peak < size + GIB // 2
    with open(f"/proc/{server.process.pid}/status") as status:
        servers_peak = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    assert servers_peak < size + GIB // 2


def test_a_killed_clients_gibibyte_returns_to_the_system(tmp_path):
    with Server(tmp_path, "--lease-seconds", "2") as server:
        faults.leak_after_exit(server, GIB)
        eventually(lambda: psutil.Process(server.process.pid).memory_info().rss < GIB // 2)


def test_a_program_of_200_000_nodes(server):
    with server.connect():
        faults.long_program(200_000)


def test_100_000_ops_while_the_collector_runs(server):
    with server.connect() as dev:
        faults.collected_cycles(dev, 100_000)


def test_10_000_equal_uploads(server):
    with server.connect() as dev:
        faults.equal_uploads(dev, 10_000)


@carriers
def test_a_pause_and_a_job_of_10_s_behind_an_idle_limit_of_2_s(server, edit):
    faults.idle_cuts(server, edit, idle=2, seconds=10)
