"""The CPU back end: NumPy's memory and BLAS, and kernels compiled by LLVM."""

import os
import platform
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from tensorwire_schemas.buffer import CHUNK_BYTES
from tensorwire_schemas.codec import MemorySink, Sink
from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, UINT8, Array
from tensorwire_schemas.kernel import Kernel, Var

from ..base import Compiled, Grid, Launch, Memory, Region, Target
from .jit import Jit
from .render import render
from .threads import PIECES_PER_THREAD, team

_PARALLEL_WORK = 1 << 17
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class CpuBackend:
    name = "cpu"
    xp: Any = np

    def __init__(self, threads: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._threads = threads or cores or 1
        self._jit = Jit()
        self._dispatch = team(self._threads)
        self.target = Target(
            tasks=2 * self._threads,
            chunk=4096,
            min_lanes=8,
            column_tile=(8, 4096),
            transpose_tile=(128, 32),
            gemm_dtypes=frozenset({FLOAT32, FLOAT64}),
            slice_work=20_000_000 * self._threads,
            thread_work=1 << 31,
        )

    def describe(self) -> dict[str, str]:
        blas = np.show_config("dicts")["Build Dependencies"]["blas"]
        return {
            "hardware": f"{platform.machine()} {self._jit.cpu}, {self._threads} threads, {self._jit.bits}-bit vectors",
            "compiler": f"llvmlite {llvmlite.__version__}",
            "blas": f"{blas['name']} {blas.get('version', '')}".strip(),
        }

    def capacity(self) -> int:
        """Three quarters of the machine or the container: past its memory, the kernel kills the server."""
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if _CGROUP_LIMIT.exists() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
            total = min(total, int(limit))
        return total * 3 // 4

    def attach(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def allocate(self, nbytes: int) -> Memory:
        array = np.empty(nbytes + 64, UINT8)
        address = array.__array_interface__["data"][0]
        skip = -address % 64
        return Memory(address + skip, nbytes, array.data[skip : skip + nbytes])

    def writer(self, memory: Memory, nbytes: int) -> Sink:
        return MemorySink(memory.owner[:nbytes])

    def reader(self, memory: Memory, nbytes: int) -> Iterator[memoryview]:
        for start in range(0, nbytes, CHUNK_BYTES):
            yield memory.owner[start : min(start + CHUNK_BYTES, nbytes)]

    def array(self, region: Region) -> Array:
        return np.ndarray(region.layout.shape, region.dtype, region.memory.owner, *region.in_bytes())

    def copy(self, destination: Region, source: Region) -> None:
        np.copyto(self.array(destination), self.array(source))

    def matmul(self, a: Region, b: Region, out: Region) -> None:
        with np.errstate(all="ignore"):
            np.matmul(self.array(a), self.array(b), out=self.array(out))

    def compile(self, kernel: Kernel) -> Compiled:
        library = self._jit.load(render(kernel, self._jit.bits), "kernel")
        codes = ("d" if isinstance(param, Var) and param.dtype == FLOAT64 else "q" for param in kernel.params)
        pack, dispatch = struct.Struct("".join(codes)).pack, self._dispatch

        def bind(grid: Grid) -> Launch:
            tasks = grid.tasks
            pieces = max(min(tasks, grid.work * 2 // _PARALLEL_WORK, PIECES_PER_THREAD * self._threads), 1)
            grain = -(-tasks // pieces)
            return lambda arguments: dispatch(library["kernel"], pack(*arguments), tasks, grain)

        return bind
