"""64 clients of 4 tenants for ten minutes (SOAK_SECONDS changes that)."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tensorwire as tw
from servers import Server, eventually
from tensorwire_server.tokens import Tokens

SECONDS = float(os.environ.get("SOAK_SECONDS", "600"))
MIB = 1 << 20


@tw.jit
def _step(x, w, gain):
    return tw.maximum(x @ w * gain, 0).sum(axis=1)


def _visit(url, token, name, random, deadline):
    """One connection's work, on small integers so that every result is exact. Gives how many results it checked."""
    a, w = (random.integers(-3, 4, shape).astype("float32") for shape in ((300, 200), (200, 100)))
    with tw.connect(url, token=token) as dev:
        x, weights, checked = tw.asarray(a, device=dev), tw.asarray(w, device=dev), 0
        while checked < 60 and time.monotonic() < deadline:
            row, number = (int(each) for each in random.integers(0, (300, 5)))
            match random.integers(8):
                case 0:
                    x[row], a[row] = number, number
                    found, wanted = x, a
                case 1:
                    found, wanted = _step(x, weights, number), np.maximum(a @ w * number, 0).sum(axis=1)
                case 2:
                    large = random.integers(0, 99, int(random.integers(1, MIB)), "int32")
                    found, wanted = tw.asarray(large, device=dev)[::-1] + number, large[::-1] + number
                case 3:
                    dev.save(name, x[row])
                    found, wanted = dev.load(name), a[row]
                    dev.delete(name)
                case 4:
                    found = tw.loop(9, lambda i, total: (total + x[i], None), tw.zeros_like(x[0])).state
                    wanted = a[:9].sum(axis=0)
                case 5:
                    with pytest.raises(MemoryError):
                        tw.ones(1 << 31, "uint8", device=dev).realize()
                    with pytest.raises(IndexError):
                        x[tw.asarray([300 + row], device=dev)].numpy()
                    found, wanted = x[row], a[row]
                case _:
                    found, wanted = (x[row:] * number).max(axis=0), (a[row:] * number).max(axis=0)
            np.testing.assert_array_equal(found.numpy(), wanted)
            checked += 1
    return checked


def _clients(url, token, seed, seconds):
    """16 clients of one tenant, each of which keeps connecting again."""

    def client(number):
        random, checked = np.random.default_rng([seed, number]), 0
        while time.monotonic() < deadline:
            checked += _visit(url, token, f"row {number}", random, deadline)
        return checked

    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(16) as threads:
        return [*threads.map(client, range(16))]


def test_a_soak_gives_right_results_and_leaves_nothing_behind(tmp_path):
    tokens = [Tokens(tmp_path / "folder").create(name) for name in "abcd"]
    with Server(tmp_path, "--data-dir", tmp_path / "folder", "--memory-limit", "2GiB") as server:
        process = psutil.Process(server.process.pid)

        def soak(seconds, seed):
            with multiprocessing.get_context("spawn").Pool(4) as pool:
                jobs = [(server.url, token, seed + i, seconds) for i, token in enumerate(tokens)]
                counts = np.array(pool.starmap(_clients, jobs))
            eventually(lambda: server.http.get("/v1/device").json()["memory_used"] == 0)
            time.sleep(7)  # freed memory is kept for a few seconds, and so is an idle connection
            state = process.num_threads(), process.num_fds(), process.memory_info().rss // MIB
            print(
                f"{counts.sum():,} results, {counts.min():,} to {counts.max():,} a client; threads, files, MiB: {state}"
            )
            assert counts.min() > 0
            return state

        threads, files, memory = soak(min(SECONDS / 4, 60), 0)  # the caches fill, and the thread pools start
        after = soak(SECONDS, 4)
    assert after[0] <= threads
    assert after[1] <= files
    assert after[2] <= memory + 64  # MiB; the bounded caches may still have been filling
