"""Scenarios that the tests run at a small size, and checks/test_faults.py at their full one."""

import gc
import os
import random
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import tensorwire as tw
from proxy import Proxy, without_upgrade
from servers import eventually

carriers = pytest.mark.parametrize("edit", [bytes, without_upgrade], ids=["stream", "post"])


def python(code, **variables):
    command = [sys.executable, "-c", "import os, sys, time, tensorwire as tw\n" + textwrap.dedent(code)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | variables
    )


def client_of(server, code):
    return python(code, TENSORWIRE_URL=server.url, TENSORWIRE_TOKEN=server.token)


def clients(http):
    return http.get("/v1/clients").json()["clients"]


def memory_used(server):
    return server.http.get("/v1/device").json()["memory_used"]


def random_cuts(server, edit, cuts):
    """Mixed writes and reads, with cuts in handshakes, headers and payloads."""
    gaps, rng = random.Random(1), np.random.default_rng(1)
    with Proxy(server.port, edit) as proxy, tw.connect(proxy.leading_to(server), token=server.token):
        want = np.zeros(50_000, np.int64)
        x = tw.asarray(want)
        proxy.cut_every(lambda: int(2 ** gaps.uniform(6, 19)))
        while proxy.cuts < cuts:
            start = int(rng.integers(len(want)))
            part = slice(start, start + int(2 ** rng.uniform(0, 16)))
            match rng.integers(4):
                case 0:
                    want[part] += 1
                    x[part] += 1
                    x.realize()
                case 1:
                    values = rng.integers(1000, size=len(want[part]))
                    want[part] += values
                    x[part] += tw.asarray(values)
                case 2:
                    np.testing.assert_array_equal(x[part].numpy(), want[part])
                case 3:
                    total, head = tw.fetch(x.sum(), x[:9000])
                    assert total == want.sum()
                    np.testing.assert_array_equal(head, want[:9000])
        np.testing.assert_array_equal(x.numpy(), want)


def leak_after_exit(server, nbytes):
    start = memory_used(server)
    code = f"x = tw.ones({nbytes}, tw.uint8).realize(); print('holding', flush=True); time.sleep(60)"
    with client_of(server, code) as client:
        assert client.stdout.readline() == "holding\n"
        assert memory_used(server) >= nbytes
        client.kill()
    eventually(lambda: memory_used(server) <= start)


def collected_cycles(dev, ops):
    start, thresholds = dev.stats().memory_used, gc.get_threshold()
    gc.set_threshold(1)
    try:
        x = tw.zeros(4, tw.int64)
        for _ in range(ops):
            x = x + 1
            cycle = [x]
            cycle.append(cycle)
        assert int(x[0]) == ops
    finally:
        gc.set_threshold(*thresholds)
    del x, cycle
    gc.collect()
    assert dev.stats().memory_used <= start


def equal_uploads(dev, times):
    """Most travel on the tape, and some are sent at once."""
    start, small, large = dev.stats().memory_used, np.arange(16), np.arange(10_000)
    total = tw.zeros((), tw.int64)
    for step in range(times):
        total += tw.asarray(small if step % 10 else large)[3]
        if step % 7 == 0:
            assert int(total) == 3 * (step + 1)
    assert int(total) == 3 * times
    del total
    assert dev.stats().memory_used <= start


def long_program(nodes):
    """A traced function is one graph, which no flush cuts."""

    def chain(x):
        for _ in range(nodes):
            x = x + step
        return x

    step = tw.ones(4, tw.int64)
    assert tw.jit(chain)(tw.arange(4)).tolist() == [nodes + i for i in range(4)]


def spin(count):
    """A job whose length is in proportion to `count`, which is its result."""
    ones = tw.ones((128, 128), tw.float32)
    return tw.loop(count, lambda i, x: (x + (ones @ (x * 0 + 1)) / 128, None), ones * 0).state[0, 0]


def spin_for(seconds):
    """Reads jobs of growing length, until one has taken that long."""
    count = 500
    while True:
        start = time.monotonic()
        assert float(spin(count)) == count
        if (took := time.monotonic() - start) > seconds:
            return
        count = int(count * min(1.3 * seconds / took, 30))


def idle_cuts(server, edit, idle, seconds):
    with Proxy(server.port, edit, idle=idle) as proxy, tw.connect(proxy.url, token=server.token):
        x = tw.arange(3).realize()
        time.sleep(seconds)
        assert proxy.cuts
        assert x.tolist() == [0, 1, 2]
        cuts = proxy.cuts
        spin_for(seconds)
        assert proxy.cuts == cuts
