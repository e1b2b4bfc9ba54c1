"""One tenant fetches `x + 1` on 16 elements, with a random pause of up to 2 ms between requests, while another runs a
heavy job over and over from its own process. The server counts the slices for which jobs held the device, in steps of
a factor of 1.41; a slice is given as the lower end of its step, which favours the target least.
"""

import multiprocessing
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import tensorwire as tw
from tensorwire_server.tokens import Tokens

from .measure import check
from .peers import HOST
from .report import Row, Target, duration
from .servers import Server, tensorwire_server

_SECONDS = 5
_JOBS = {
    "products of 4096 x 4096": lambda x: x @ x @ x,
    "a reduction of 17 billion elements": lambda x: tw.tanh(x[:1024, :, None] * x[0]).max(axis=2),
    "a loop of small steps": lambda x: tw.loop(100_000, lambda _, y: (tw.tanh(y), None), x[:16] + 0).state,
}


def _heavy(url: str, token: str, job: str, pipe: Connection) -> None:
    with tw.connect(url, token=token):
        x = tw.ones((4096, 4096), "float32").realize()
        _JOBS[job](x).realize()  # compiles
        pipe.send(None)
        while True:
            _JOBS[job](x).realize()


def _slices(server: Server) -> tuple[np.ndarray, np.ndarray]:
    """The upper end of each step, and how many slices have been no longer."""
    headers = {"Authorization": f"Bearer {server.token}"}
    text = httpx.get(f"http://{HOST}:{server.port}/metrics", headers=headers, trust_env=False).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return np.array(
        [(float(s.labels["le"]), s.value) for s in samples if s.name == "tensorwire_slice_seconds_bucket"]
    ).T


def _row(job: str, device: str) -> Row:
    random, context = np.random.default_rng(0), multiprocessing.get_context("spawn")
    with tensorwire_server(device) as server:
        url, (pipe, far_end) = f"http://{HOST}:{server.port}", context.Pipe()
        heavy, light = map(Tokens(server.data_dir).create, ("heavy", "light"))
        neighbour = context.Process(target=_heavy, args=(url, heavy, job, far_end))
        with far_end:
            neighbour.start()
        try:
            with tw.connect(url, token=light):
                x, waits = tw.arange(16), []
                for _ in range(3):
                    check("tensorwire", (x + 1).numpy(), np.arange(16) + 1)
                pipe.recv()
                (_, before), deadline = _slices(server), time.perf_counter() + _SECONDS
                while (start := time.perf_counter()) < deadline:
                    (x + 1).numpy()
                    waits.append(time.perf_counter() - start)
                    time.sleep(random.uniform(0, 0.002))
                ends, after = _slices(server)
        finally:
            neighbour.kill()
            neighbour.join()
    step = np.argmax(after - before == (after - before)[-1])
    longest, (median, p99) = ends[max(step - 1, 0)], np.percentile(waits, (50, 99))
    row = Row(
        f"beside {job}", f"p99 {duration(p99)}; median {duration(median)}", f"its longest slice: {duration(longest)}"
    )
    return row._replace(target=Target("p99 within 3 slices"), met=bool(p99 <= 3 * longest))


def run(device: str) -> Iterator[Row]:
    return (_row(job, device) for job in _JOBS)
