"""Peak resident memory (VmHWM) on each end while 1 GiB goes up and comes down, less the array itself.
Each source gets a new server and a new client process, and both directions count from the memory that was
resident before the upload, so a copy cannot hide in a pool or in what an earlier transfer left behind.
Downloading a transposed view is a computation too: the server first makes the row-major array that it sends.
"""

import multiprocessing
import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tensorwire as tw

from .measure import check
from .report import Row, Skipped, Target
from .servers import Server, tensorwire_server

_SHAPE = 16384, 16384
_LIMIT_MIB = 64


def _status(pid: int | str, field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def _reset_peak(pid: int | str) -> None:
    try:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    except OSError as error:
        raise Skipped(f"this needs Linux's resettable peak RSS ({error})") from None


def _extra_bytes(server: Server, transposed: bool) -> dict[tuple[str, str], int]:
    """By direction and end. This process is the client."""
    ends = {"client": "self", "server": server.pid}
    array = np.random.default_rng(0).random(_SHAPE, np.float32)
    extra = {}
    with server.connect() as dev:
        for pid in ends.values():
            _reset_peak(pid)
        allowed = {end: _status(pid, "VmRSS") for end, pid in ends.items()}
        allowed["server"] += array.nbytes if dev.name == "cpu" else 0  # a GPU's memory is not resident on the host

        x = tw.asarray(array.T if transposed else array, device=dev).realize()
        for end, pid in ends.items():
            extra["up", end] = _status(pid, "VmHWM") - allowed[end]
            _reset_peak(pid)

        allowed["client"] += array.nbytes
        result = (x.T if transposed else x).numpy()
        for end, pid in ends.items():
            extra["down", end] = _status(pid, "VmHWM") - allowed[end]
    check("tensorwire", result, array)
    return extra


def run(device: str) -> Iterator[Row]:
    for transposed in (False, True):
        with tensorwire_server(device) as server, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            extra = pool.submit(_extra_bytes, server, transposed).result()
        for (direction, end), nbytes in extra.items():
            work, mib = f"1 GiB {direction}{', transposed source' if transposed else ''}: {end}", nbytes / 2**20
            if transposed and (direction, end) == ("down", "server"):
                yield Row(f"{work}, with the result", f"{mib:.1f} MiB")
            else:
                yield Row(work, f"{mib:.1f} MiB", target=Target(f"under {_LIMIT_MIB} MiB"), met=mib < _LIMIT_MIB)
