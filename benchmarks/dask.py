"""dask.array code on persisted float32 chunks. tensorwire has a server for each core (or each GPU), under Dask's
threaded scheduler and under dask.distributed with one worker; each call starts without copies of other servers' chunks.
The peer is dask.distributed with NumPy chunks on the same cores, as the faster of a process for each core and one
process with a thread for each; BLAS has one thread for each task. Large results are persisted, and small ones gathered.
All are processes on this machine.
"""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import dask
import dask.array as da
import numpy as np
from dask.array.optimization import optimize
from distributed import Client, LocalCluster, wait

import tensorwire.dask as twd

from .measure import check, take_turns
from .peers import HOST, keep_freed_memory
from .report import NO_SLOWER, Row, Target, compare, duration, faster
from .servers import cores, tensorwire_host
from .wide import wanted

_ROUNDS = 3
_PAUSE_SECONDS = 0.1
"""For the last result to be released."""
_QUIET = {"distributed.worker.profile.enabled": False}
_OURS = "threaded", "distributed"
_NUMPY = "NumPy processes", "NumPy threads"


class Work(NamedTuple):
    name: str
    function: Callable[[Any], Any]
    shape: tuple[int, int]
    chunks: tuple[int, int]
    target: Target | None = None
    persisted: bool = False


def _pipeline(x: Any) -> Any:
    return (0.5 * x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x * x * x)))).sum(axis=1)


def _light(x: Any) -> Any:
    return x + 1


_WORK = (
    Work("GELU and row sums, 512 MiB in 16 chunks", _pipeline, (1 << 17, 1024), (1 << 13, 1024), faster(2)),
    Work("GELU and row sums, 512 MiB in 160 chunks", _pipeline, (131_200, 1024), (820, 1024)),
    Work("column deviations, 512 MiB in 16 chunks", lambda x: x.std(axis=0), (1 << 17, 1024), (1 << 13, 1024)),
    Work("matmul, 4096² in 2 x 2 chunks", lambda x: x @ x, (4096, 4096), (2048, 2048), NO_SLOWER, True),
    Work("x.T @ x, 131,072 x 256 in 8 chunks", lambda x: x.T @ x, (1 << 17, 256), (1 << 14, 256), NO_SLOWER),
    Work(
        "singular values, 65,536 x 64 in 8 chunks", lambda x: np.linalg.svd(x, False)[1], (1 << 16, 64), (1 << 13, 64)
    ),
)
_TINY = [Work(f"x + 1 on {n} tiny chunks", _light, (4 * n, 4), (4, 4), persisted=True) for n in (50, 500)]


@contextlib.contextmanager
def _cluster(workers: int, threads: int) -> Iterator[Client]:
    options = {"host": HOST, "dashboard_address": None, "memory_limit": 0, "silence_logs": logging.ERROR}
    status = {"dashboard_address": f"{HOST}:0"}  # its HTTP server starts even without a dashboard
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, scheduler_kwargs=status, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(keep_freed_memory)
        yield client


def _contender(work: Work, x: da.Array, scheduler: Any, **config: Any) -> Callable[[], Any]:
    def persisted(array: da.Array) -> da.Array:
        array = array.persist(scheduler=scheduler)
        if scheduler != "threads":
            with scheduler.as_current():
                wait(array)
        return array

    def call() -> Any:
        with dask.config.set(config, scheduler=scheduler):
            # A new name, or the scheduler would answer from the last call's result.
            result = work.function(x).map_blocks(lambda block: block, name=os.urandom(8).hex(), meta=meta)
            return persisted(result) if work.persisted else result.compute()

    with dask.config.set(config, scheduler=scheduler):
        x, meta = persisted(x), work.function(x)._meta
    return call


def _forget_copies() -> None:
    for server in [*twd._servers._servers.values()]:
        server.copies.clear()


def _times(work: Work, devices: list[Any], ours: Client, peers: list[Client]) -> dict[str, float]:
    lazy = da.random.default_rng(0).random(work.shape, np.float32, chunks=work.chunks)
    expected = work.function(lazy).compute(scheduler="threads")
    calls = {name: _contender(work, twd.spread(lazy, devices), by) for name, by in zip(_OURS, ("threads", ours))}
    calls |= {name: _contender(work, lazy, by, array_optimize=optimize) for name, by in zip(_NUMPY, peers)}
    for (name, call), scheduler in zip(calls.items(), ("threads", ours, *peers)):
        check(name, dask.compute(call(), scheduler=scheduler)[0], expected, rtol=1e-3)

    def turn(call: Callable[[], Any]) -> float:
        _forget_copies(), ours.run(_forget_copies)
        time.sleep(_PAUSE_SECONDS)
        start = time.perf_counter()
        _result = call()
        return time.perf_counter() - start

    times = take_turns({name: functools.partial(turn, call) for name, call in calls.items()}, _ROUNDS)
    return times | {"NumPy": min([times[name] for name in _NUMPY])}


def run(device: str) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        urls, token = stack.enter_context(
            tensorwire_host(",".join(["cpu"] * max(cores(), 2)) if device == "cpu" else "all")
        )
        stack.enter_context(mock.patch.dict(os.environ, TENSORWIRE_SERVERS=urls, TENSORWIRE_TOKEN=token))
        devices = [*map(stack.enter_context, twd.connect())]
        stack.enter_context(dask.config.set(_QUIET, num_workers=4 * len(devices)))
        shapes = (1, 4 * len(devices)), (cores(), 1), (1, cores())
        ours, *peers = [stack.enter_context(_cluster(*shape)) for shape in shapes]
        for work in [work for work in _WORK if wanted(work.name)]:
            times = _times(work, devices, ours, peers)
            for name in _OURS:
                yield compare(f"{work.name}, {name}", times, "NumPy", work.target, ours=name)
        if wanted(_TINY[0].name):
            few, many = [_times(work, devices, ours, peers) for work in _TINY]
            for name in _OURS:
                yield compare(f"each task of {_TINY[1].name}, {name}", many, "NumPy", ours=name, show=_each)
                growth = [f"{many[who] / few[who]:.1f}x" for who in (name, "NumPy")]
                yield Row(f"time for 500 tiny chunks over 50, {name}", growth[0], f"NumPy: {growth[1]}")


def _each(seconds: float) -> str:
    return duration(seconds / 500)
