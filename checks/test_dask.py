"""Dask arrays on three real servers, none of which has room for the data, under both schedulers."""

import contextlib
import gc
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import httpx
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, wait

import tensorwire as tw
import tensorwire.dask as twd
from examples import dask_svd
from proxy import Proxy
from servers import TOKEN, Host, Server, eventually

ROWS, COLUMNS, CHUNK = 405_504, 64, 6_144
DATA_BYTES = ROWS * COLUMNS * 8
CAP = DATA_BYTES * 15 // 16
LEASE = 4
SMALL = np.random.default_rng(1).standard_normal((2, 60, 8))

close = np.testing.assert_allclose


@contextlib.contextmanager
def cluster(workers=2, **variables):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        mock.patch.dict(os.environ, variables),
        LocalCluster(n_workers=workers, threads_per_worker=2, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("host"), 3, "--memory-limit", str(CAP), "--lease-seconds", str(LEASE)) as host:
        yield host


@pytest.fixture(scope="module")
def wires(host):
    """All that the client and the workers exchange with the servers passes here. The servers talk directly."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Proxy(httpx.URL(url).port)) for url in host.urls]


@pytest.fixture(scope="module")
def devices(wires):
    with contextlib.ExitStack() as stack:
        yield [*map(stack.enter_context, twd.connect([wire.url for wire in wires], token=TOKEN))]


@pytest.fixture(scope="module")
def client(wires):
    """Its workers know the servers under other URLs than this process does."""
    urls = ",".join([wire.url.replace("127.0.0.1", "localhost") for wire in wires])
    with cluster(TENSORWIRE_SERVERS=urls, TENSORWIRE_TOKEN=TOKEN) as client:
        yield client


def used(devices):
    return [device.stats().memory_used for device in devices]


def empty(devices):
    gc.collect()
    return not any(used(devices))


def freed(devices):
    """Sooner than a lease would do it."""
    eventually(lambda: empty(devices), LEASE * 0.6)


@pytest.fixture(params=["threads", "distributed"])
def scheduler(request, devices):
    chosen = request.getfixturevalue("client") if request.param == "distributed" else "threads"
    with dask.config.set(scheduler=chosen, num_workers=4), getattr(chosen, "as_current", contextlib.nullcontext)():
        yield chosen
    freed(devices)


def persisted(x):
    x = x.persist()
    if dask.config.get("scheduler") != "threads":
        wait(x)
    return x


def formula(xp, start, stop, **where):
    i, j = xp.arange(start, stop, dtype="float64", **where)[:, None], xp.arange(COLUMNS, dtype="float64", **where)
    return xp.sin(i * (j + 1) * 0.001) * (j + 1) + j


def large(devices):
    def block(region, device):
        return formula(tw, region[0].start, region[0].stop, device=device)

    return twd.create(block, (ROWS, COLUMNS), "float64", devices, (CHUNK, COLUMNS))


@pytest.fixture(scope="module")
def reference():
    a = formula(np, 0, ROWS)
    return a, np.linalg.svd(a, compute_uv=False)


def test_statistics_a_matmul_and_an_svd_of_more_than_a_server_holds(devices, wires, scheduler, reference):
    (a, singular_values), w = reference, np.random.default_rng(0).standard_normal((COLUMNS, 4))
    with pytest.raises(tw.OutOfMemoryError):
        tw.ones(a.shape, device=devices[0]).realize()
    before = sum([wire.carried for wire in wires])
    x = persisted(large(devices))
    assert used(devices) == [DATA_BYTES // 3] * 3
    statistics = dask.compute(x.mean(0), x.std(0), x.min(0), x.max(0))
    gram, product = dask.compute(x.T @ x, x @ w)
    u, s, vt = da.linalg.svd(x)
    head, s, vt = dask.compute(u[::1000], s, vt)
    asked = sum([each.nbytes for each in (*statistics, gram, product, head, s, vt)])
    beyond = sum([wire.carried for wire in wires]) - before - asked
    print(f"{beyond / DATA_BYTES:.2%} of the data passed beyond the results")
    assert 0 < beyond < DATA_BYTES / 100
    for found, expected in zip(statistics, (a.mean(0), a.std(0), a.min(0), a.max(0))):
        assert type(found) is np.ndarray
        close(found, expected, atol=1e-9)
    close(gram, a.T @ a, rtol=1e-9, atol=1e-4)
    close(product, a @ w, atol=1e-9)
    close(s, singular_values, rtol=1e-9)
    close(head * s @ vt, a[::1000], atol=1e-8)


def test_a_gathered_result_may_be_larger_than_its_servers(devices, scheduler):
    tall = twd.spread(da.ones((ROWS, COLUMNS), chunks=(CHUNK, COLUMNS)), devices[:1]) * 2
    assert tall.nbytes > CAP
    assert tall.compute().sum() == 2 * tall.size


def labelled(x):
    return xr.DataArray(x, dims=("t", "c"), coords={"group": ("t", np.arange(60) % 3)})


EXPRESSIONS = """
np.tanh(x) * x - y; x.sum(); x.var(1, ddof=1); (x - x.mean(0)) / x.std(0); x.argmax(0); x.argmin(); (x > 0).any(0)
np.nanstd(np.where(x > -1, x, np.nan), 0); x @ y[:8].T; np.tensordot(x, y, (0, 0)); np.einsum("ij,ik->jk", x, y)
np.cumsum(x, 0); x[5:40:3, ::-1]; x[[3, 50, 7]]; x[x[:, 0] > 0]; np.concatenate([x, y], 1); np.zeros_like(x) + x
abs(np.linalg.qr(x)[0]); abs(np.linalg.qr(y)[1]); np.linalg.norm(x, axis=0); np.roll(x, 3, 0); np.pad(x, 2)
labelled(x).std("t").data; labelled(x).groupby("group").mean().data; labelled(x).rolling(t=3).mean().data
labelled(x).dot(labelled(y), dim="t").data; labelled(x).weighted(abs(labelled(y))).mean("t").data
"""


def test_array_code_matches_numpy_and_downloads_only_its_results(devices, scheduler):
    a, b = SMALL
    x, y = twd.spread(a, devices, (20, 8)), twd.spread(da.from_array(b, (20, 8)), devices[::-1])
    if scheduler != "threads":
        scheduler.run(lambda: tw.implicit_downloads("raise", over=0) and None)
    with tw.implicit_downloads("raise", over=0):
        for text in re.split("; |\n", EXPRESSIONS.strip()):
            found, expected = (eval(text, globals(), {"x": x, "y": y}) for x, y in ((x, y), (a, b)))
            close(found.compute(), expected, atol=1e-9, strict=True, err_msg=text)
        close(x.rechunk((60, 3)).rechunk(7).compute(), a)
        dataset = xr.Dataset({"x": labelled(x), "y": labelled(y)}).mean("t").persist()
        for computed in (dataset.compute(), dask.compute(dataset)[0]):
            assert type(computed.y.data) is np.ndarray
            close(computed.y, b.mean(0))
        rectified = x.map_blocks(lambda block: tw.nn.relu(block), meta=np.empty((0, 0)))
        close(rectified.compute(), np.maximum(a, 0))


@pytest.mark.parametrize("optimize_graph", [True, False])
def test_assignment_downloads_nothing_and_changes_no_persisted_chunk(devices, scheduler, optimize_graph):
    def assigned(x, y, rows):
        x = x.copy()
        x[15:45], x[rows, 2] = y[5:35], 9
        return x

    arrays = *SMALL, np.array([3, 59, 20])
    x, y, rows = [persisted(twd.spread(a, devices, 20)) for a in arrays]
    if scheduler != "threads":
        scheduler.run(lambda: tw.implicit_downloads("raise", over=0) and None)
    with tw.implicit_downloads("raise", over=0):
        z = assigned(x, y, rows)
        found, total = dask.compute(z, z.sum(), optimize_graph=optimize_graph)
        median = da.percentile(x[:20, 0], [50]).compute(optimize_graph=optimize_graph)
    assert (type(found), type(total)) == (np.ndarray, np.float64)
    close(found, assigned(*arrays))
    close(median, np.median(SMALL[0, :20, 0]))
    close(x.compute(), SMALL[0])


def test_a_later_write_to_the_source_changes_no_chunk(devices):
    sources = [tw.ones((6, 2), device=devices[0]) * 2]
    arrays = [twd.spread(sources[0], devices[:1], -1)]
    sources.append(tw.ones((6, 2), device=devices[0]) * 2)
    arrays.append(
        twd.create(lambda *_: sources[1], (6, 2), sources[1].dtype, devices[:1], -1).persist(scheduler="sync")
    )
    for source, x in zip(sources, arrays):
        source[...] = 0
        close(x.compute(scheduler="threads"), 2)


def test_a_key_that_comes_again_with_other_dependencies_leaks_nothing(devices, client):
    x = twd.spread(SMALL[0], devices, (10, 8))
    y = (x + 1).T[::2] * 2
    known, first = len(client.get_events("scheduler")), client.persist(y)
    second = client.persist(y, optimize_graph=False)
    close(second.compute(scheduler=client), (SMALL[0] + 1).T[::2] * 2)
    assert re.search(r"'key_collisions': [1-9]", str(client.get_events("scheduler")[known:]))
    del x, y, first, second
    freed(devices)
    assert not client.cluster.scheduler.tasks


def test_a_task_runs_where_most_of_its_bytes_are(devices, scheduler):
    x = twd.spread(SMALL[0], devices, (10, 8))
    row = twd.spread(SMALL[1, :1], devices[1:2])
    homes = twd.locate(x).ravel().tolist()
    assert [httpx.URL(url).port for url in homes] == [httpx.URL(device.url).port for device in devices] * 2
    lazy = twd.spread(da.from_array(SMALL[0], (10, 8)), devices)
    for result in (row * x, row + lazy, x @ x[:8].T):
        assert twd.locate(result).ravel().tolist() == homes


def test_a_fused_task_is_one_kernel_and_a_chunk_moves_to_a_server_once(devices):
    x, row = twd.spread(np.ones((1200, 512)), devices, (100, 512)), twd.spread(np.ones((1, 512)), devices[:1])
    before = [device.stats() for device in devices]
    with mock.patch("tensorwire.dask._tasks.moved", wraps=twd._tasks.moved) as moved:
        y = (np.tanh(x * 2 + row) - x).persist(scheduler="threads")
    assert moved.call_count == 2
    moved.reset_mock()
    for old, device in zip(before, devices):
        new = device.stats()
        assert new.kernels_launched - old.kernels_launched == 4
        assert new.round_trips - old.round_trips <= 5
    close(y.compute(scheduler="threads"), np.tanh(3) - 1)


def test_memory_returns_when_an_array_is_dropped_and_not_before(devices, scheduler):
    x = persisted(twd.spread(da.from_array(SMALL[0], (10, 8)), devices).map_blocks(lambda block: block + 1))
    if scheduler != "threads":
        scheduler.replicate(x)
        scheduler.replicate(x, 1)
        scheduler.run(lambda dask_worker: [dask_worker.data.evict() for _ in list(dask_worker.data.fast)] and None)
        assert sum(scheduler.run(lambda dask_worker: len(dask_worker.data.slow)).values()) == 6
        gc.collect()
    time.sleep(LEASE + 1.5)
    close(x.compute(), SMALL[0] + 1)
    assert sum(used(devices)) == SMALL[0].nbytes


def test_a_pickle_has_handles_and_any_copy_keeps_the_tensor(devices):
    a = np.random.default_rng(0).standard_normal(1000)
    (chunk,) = twd.spread(a, devices[:1], -1).dask.values()
    data = pickle.dumps(chunk)
    assert len(data) < 1000
    assert TOKEN.encode() not in data
    code = (
        "import pickle, sys; print([float(pickle.loads(data).sum().item()) for data in 2 * [sys.stdin.buffer.read()]])"
    )

    def elsewhere(**variables):
        return subprocess.run([sys.executable, "-c", code], input=data, env=os.environ | variables, capture_output=True)

    close(json.loads(elsewhere(TENSORWIRE_SERVERS=devices[0].url, TENSORWIRE_TOKEN=TOKEN).stdout), [a.sum()] * 2)
    data = pickle.dumps(chunk)
    del chunk
    gc.collect()
    close(pickle.loads(data).numpy(), a)
    freed(devices)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(tw.ones(0, device=devices[0]))


def test_a_url_in_a_pickle_is_never_contacted(host):
    with Proxy(httpx.URL(host.urls[0]).port) as wire:
        chunk = twd._chunks._loaded(twd._servers.Address("0" * 32, wire.url), None, "name", ("0" * 32,) * 2)
        with mock.patch.dict(os.environ, TENSORWIRE_TOKEN=TOKEN), pytest.raises(tw.SessionError, match=wire.url):
            pickle.loads(pickle.dumps(chunk)).device  # noqa: B018
        assert not wire.carried


def test_errors_and_downloads_are_not_silent(devices):
    x = twd.spread(da.ones((2, 1 << 18), chunks=(1, -1)), devices)
    with dask.config.set(scheduler="threads"):
        with pytest.warns(tw.ImplicitDownloadWarning, match="to_host"):
            x.map_blocks(np.asarray).compute()
        assert twd.to_host(x).map_blocks(np.asarray).sum().compute() == x.size
        with pytest.raises(tw.OutOfMemoryError):
            large(devices[:1]).persist()
        with pytest.raises(tw.OutOfMemoryError):
            (large(devices).rechunk(-1) + 1).persist()
        with pytest.raises(tw.ShapeError, match="gave shape"):
            twd.create(lambda region, device: tw.ones(3, device=device), 8, "float32", devices, 4).compute()
    for bad in ([], ["http://127.0.0.1:1"]):
        with pytest.raises(tw.ArgumentError, match="list of devices"):
            twd.spread(SMALL, bad)
    freed(devices)


def test_arrays_without_remote_chunks_are_left_alone():
    (x,) = dask.optimize(da.ones(8, chunks=2).persist(scheduler="threads") + 1)
    assert b"tensorwire" not in pickle.dumps(dict(x.dask))


def test_the_page_and_the_example_run(host, monkeypatch):
    monkeypatch.setenv("TENSORWIRE_SERVERS", ",".join(host.urls))
    monkeypatch.setenv("TENSORWIRE_TOKEN", TOKEN)
    page = Path(__file__).parent.parent.joinpath("docs", "dask.md").read_text()
    with dask.config.set(scheduler="threads"):
        exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], {})
        assert dask_svd.main(rows=400_000) < 0.02
    for server in [server for server in twd._servers._servers.values() if server.address.url in host.urls]:
        server.device.close()


@pytest.mark.parametrize("workers", [0, 2], ids=["threads", "distributed"])
def test_a_server_that_dies_is_named_and_the_others_go_on(tmp_path, devices, wires, workers):
    """It lists no peers and is not listed, so chunks to and from it are relayed."""
    with contextlib.ExitStack() as stack:
        doomed = stack.enter_context(Server(tmp_path))
        urls = ",".join([doomed.url, *[wire.url for wire in wires]])
        chosen = stack.enter_context(cluster(TENSORWIRE_SERVERS=urls, TENSORWIRE_TOKEN=TOKEN)) if workers else "threads"
        stack.enter_context(dask.config.set(scheduler=chosen))
        pid = doomed.process.pid

        def kill_midway(block, block_id=None):
            if block_id[0] == 10:
                os.kill(pid, signal.SIGKILL)
            return block

        x = large([*devices[:2], stack.enter_context(doomed.connect())])
        job, start = x.map_blocks(kill_midway, meta=x._meta), time.monotonic()
        with pytest.raises(ConnectionError, match=str(doomed.port)):
            (job - job.mean(0)).std(0).compute()
        print(f"the error came after {time.monotonic() - start:.1f} s")
        eventually(lambda: empty(devices), 10)
        close(twd.spread(SMALL[0], devices[:2]).std(0).compute(), SMALL[0].std(0))
    freed(devices)
