"""The CPU back end: NumPy's memory and BLAS, and kernels compiled by LLVM."""

import contextlib
import functools
import itertools
import mmap
import os
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from tensorwire_schemas.buffer import CHUNK_BYTES
from tensorwire_schemas.codec import MemorySink, Sink
from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, UINT8, Array
from tensorwire_schemas.kernel import Kernel

from ..base import Registers, Target
from ..binaries import Binaries
from ..commands import Command, Copy, Frame, Launch, Memory, Product, Region, Runner
from .jit import Jit
from .render import render
from .threads import team

_MAPPED_BYTES = 128 << 10
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class CpuBackend:
    name = "cpu"
    xp: Any = np

    def __init__(self, threads: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._threads = threads or cores or 1
        self._jit = Jit()
        self.binaries = Binaries()
        self._team = team(self._threads)
        self.target = Target(
            tasks=2 * self._threads,
            chunk=4096,
            min_lanes=8,
            column_tile=(8, 4096),
            transpose_tile=(256, 64),
            gemm_dtypes=frozenset({FLOAT32, FLOAT64}),
            slice_work=20_000_000 * self._threads,
            thread_work=1 << 31,
            registers=Registers(self._jit.bits // 8, self._jit.registers, self._threads),
            cache_bytes=24 << 20,
        )

    def describe(self) -> dict[str, str]:
        blas = np.show_config("dicts")["Build Dependencies"]["blas"]
        return {
            "hardware": f"{platform.machine()} {self._jit.cpu}, {self._threads} threads, {self._jit.bits}-bit vectors",
            "compiler": f"llvmlite {llvmlite.__version__}",
            "blas": f"{blas['name']} {blas.get('version', '')}".strip(),
        }

    def try_fast_paths(self) -> dict[str, str | None]:
        return {}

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
        """Large memory is mapped, because the C library would keep it from the system once it is freed."""
        if nbytes < _MAPPED_BYTES:
            array = np.zeros(nbytes + 64, UINT8)
        else:
            try:
                pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
            except OSError:
                raise MemoryError from None
            with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
                pages.madvise(mmap.MADV_HUGEPAGE)
            array = np.frombuffer(pages, UINT8)
        address = array.__array_interface__["data"][0]
        skip = -address % 64
        return Memory(address + skip, nbytes, array.data[skip : skip + nbytes])

    def wipe(self, memory: Memory) -> None:
        pass  # `allocate` asks for zeros, which the system gives for nothing

    def writer(self, memory: Memory, nbytes: int) -> Sink:
        return MemorySink(memory.owner[:nbytes])

    def reader(self, memory: Memory, nbytes: int) -> Iterator[memoryview]:
        for start in range(0, nbytes, CHUNK_BYTES):
            yield memory.owner[start : min(start + CHUNK_BYTES, nbytes)]

    def array(self, region: Region) -> Array:
        return np.ndarray(region.layout.shape, region.dtype, region.memory.owner, *region.in_bytes())

    def render(self, kernel: Kernel) -> str:
        return render(kernel, self._jit.bits)

    def compile(self, kernel: Kernel) -> object:
        jit, source = self._jit, self.render(kernel)
        return jit.load(self.binaries.get(jit.toolchain, source, lambda: jit.build(source)), "kernel")

    def sequence(self, commands: Sequence[Command]) -> Runner:
        runners: list[Runner] = []
        for kind, run in itertools.groupby(commands, type):
            some: list[Any] = [*run]
            if kind is Launch:
                runners.append(self._team.runner(some))
            else:
                runners += [self._team.copier(c) if kind is Copy else functools.partial(self._product, c) for c in some]

        def run_all(frame: Frame) -> None:
            for runner in runners:
                runner(frame)

        return runners[0] if len(runners) == 1 else run_all

    def _product(self, product: Product, frame: Frame) -> None:
        a, b, out = (self.array(place.region(frame)) for place in product)
        with np.errstate(all="ignore"):
            np.matmul(a, b, out=out)
