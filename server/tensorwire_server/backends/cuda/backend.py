"""The CUDA back end: CuPy's memory, streams and launches, around our own kernels and cuBLAS.

Kernels run on the default stream, which CuPy's array functions share. Transfers have a non-blocking
stream of their own, so they overlap with another request's kernels. Every slice of a plan ends by
waiting for its kernels, and every transfer by waiting for its copies, so freed memory is always idle.

It starts on the plain path. `try_fast_paths` turns on the others, where they agree with it.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorwire_schemas import __version__
from tensorwire_schemas.codec import Sink
from tensorwire_schemas.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tensorwire_schemas.kernel import Kernel

from ..base import Target
from ..binaries import Binaries
from ..commands import Command, Frame, Memory, Region, Runner
from . import trials
from .arrays import Arrays
from .cublas import WORKSPACE_BYTES, Cublas
from .guard import OUT_OF_MEMORY, Guard
from .queue import Loaded, Queue
from .render import MAX_THREADS, lanes_per_thread, render
from .replay import MIN_COMMANDS, Replayer
from .transfers import Transfers, Upload

_CACHED_SHARE = 50
"""CuPy may keep one part in this many of the memory between steps. `capacity` leaves room for that."""


class CudaBackend:
    def __init__(
        self,
        index: int,
        cupy: Any,
        cupyx: Any,
        cublas: ctypes.CDLL,
        driver: Any,
        compile_cubin: Callable[[str, str], bytes],
        compiler: str,
    ) -> None:
        """The libraries are arguments so that tests can run all of this on a CPU."""
        self.name = f"cuda:{index}"
        self.binaries = Binaries()
        self.guard = Guard(cupy, index)
        self.xp: Any = Arrays(cupy, cupyx, self.guard)
        self._compile_cubin, self._compiler = compile_cubin, compiler
        with self.guard:
            self._properties = cupy.cuda.runtime.getDeviceProperties(index)
            self._kernels = cupy.cuda.Stream.null
            self.transfers = Transfers(cupy, self.guard, self._kernels)
            # Products run on the kernels' stream whether captured or not, so the handles can share a workspace.
            workspace = self.allocate(WORKSPACE_BYTES)
            self._queue, capturing = (
                Queue(stream, Cublas(cublas, stream.ptr, workspace))
                for stream in (self._kernels, cupy.cuda.Stream(non_blocking=True))
            )
        self.replayer = Replayer(driver, self.guard, capturing, self._kernels)
        self._why_off: dict[str, str | None] = {}
        """For each fast path that has been tried."""
        self._architecture = f"sm_{self._properties['major']}{self._properties['minor']}"
        processors = self._properties["multiProcessorCount"]
        self.target = Target(
            tasks=8 * processors,
            chunk=8 * MAX_THREADS,
            min_lanes=32,
            column_tile=(32, MAX_THREADS),
            transpose_tile=(32, 64),
            gemm_dtypes=frozenset({FLOAT32, FLOAT64}),
            slice_work=50_000_000 * processors,
            thread_work=1 << 27,
        )

    def describe(self) -> dict[str, str]:
        driver = self.xp.cuda.runtime.driverGetVersion()
        memory = self._properties["totalGlobalMem"] / (1 << 30)
        return {
            "hardware": f"{self._properties['name'].decode()}, {self._architecture}, {memory:.0f} GiB",
            "driver": f"CUDA {driver // 1000}.{driver % 1000 // 10}",
            "cupy": self.xp.__version__,
            "compiler": self._compiler,
            "blas": f"cuBLAS {self._queue.cublas.version()}",
            **{path: "on" if why is None else f"off: {why}" for path, why in self._why_off.items()},
        }

    def try_fast_paths(self) -> dict[str, str | None]:
        for path in trials.TRIALS:
            self.switch(path, trials.attempt(self, path))
        return dict(self._why_off)

    def switch(self, path: str, why_off: str | None) -> None:
        """Plans and sequences that already exist keep the path that they were made for."""
        self._why_off[path] = why_off
        halves = [dtype for dtype in (FLOAT16, BFLOAT16) if self._is_on(f"{dtype}_gemm")]
        self.target = self.target._replace(gemm_dtypes=frozenset({FLOAT32, FLOAT64, *halves}))

    def _is_on(self, path: str) -> bool:
        return self._why_off.get(path, "not tried") is None

    def capacity(self) -> int:
        """What is free now, less room for kernels and for the libraries' workspaces."""
        with self.guard:
            free: int = self.xp.cuda.runtime.memGetInfo()[0]
        return free * 95 // 100

    def attach(self) -> None:
        with self.guard:
            pass

    def synchronize(self) -> None:
        with self.guard:
            self._kernels.synchronize()
            self.xp.trim(self._properties["totalGlobalMem"] // _CACHED_SHARE)

    def allocate(self, nbytes: int) -> Memory:
        """From the driver. CuPy's pool would keep what the server's own pool gives back, and split it."""
        cuda = self.xp.cuda
        with self.guard:
            for _ in range(2):
                try:
                    pointer = cuda.MemoryPointer(cuda.Memory(nbytes), 0)
                except cuda.runtime.CUDARuntimeError as error:
                    if error.status != OUT_OF_MEMORY:
                        raise
                    self.xp.trim(0)
                else:
                    return Memory(pointer.ptr, nbytes, pointer)
        raise MemoryError

    def wipe(self, memory: Memory) -> None:
        self.transfers.wipe(memory.owner, memory.capacity)

    def writer(self, memory: Memory, nbytes: int) -> Sink:
        return Upload(self.transfers, memory.owner, nbytes, overlap=self._is_on("overlapped_copies"))

    def reader(self, memory: Memory, nbytes: int) -> Iterator[memoryview]:
        return self.transfers.download(memory.owner, nbytes, overlap=self._is_on("overlapped_copies"))

    def array(self, region: Region) -> Any:
        offset, strides = region.in_bytes()
        return self.xp.ndarray(region.layout.shape, region.dtype, region.memory.owner + offset, strides)

    def render(self, kernel: Kernel) -> str:
        return render(kernel)

    def compile(self, kernel: Kernel) -> object:
        return self.load(render(kernel), lanes_per_thread(kernel))

    def load(self, source: str, lanes: int = 1) -> Loaded:
        toolchain = f"{__version__} {self._compiler} {self._architecture}"
        cubin = self.binaries.get(toolchain, source, lambda: self._compile_cubin(source, self._architecture))
        with self.guard:
            module = self.xp.cuda.Module()
            module.load(cubin)
            return Loaded(module.get_function("kernel"), lanes)

    def sequence(self, commands: Sequence[Command]) -> Runner:
        steps = [*map(self._queue.prepare, commands)]
        if self._is_on("graph_replay") and len(commands) >= MIN_COMMANDS:
            steps = [self.replayer.runner(commands, steps)]

        def run(frame: Frame) -> None:
            with self.guard:
                for step in steps:
                    step(frame)

        return run
