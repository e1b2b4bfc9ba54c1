"""The CUDA back end: CuPy's memory, streams and launches, around our own kernels and cuBLAS.

Kernels run on the default stream, which CuPy's array functions share. Transfers have a non-blocking
stream of their own, so they overlap with another request's kernels. Every slice of a plan ends by
waiting for its kernels, and every transfer by waiting for its copies, so freed memory is always idle.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.codec import Sink
from tensorwire_schemas.dtypes import UINT8
from tensorwire_schemas.errors import DeviceError, OutOfMemoryError
from tensorwire_schemas.kernel import Kernel

from ..base import Target
from ..commands import Command, Copy, Frame, Launch, Memory, Product, Region, Runner
from .cublas import DATA_TYPES, Cublas
from .render import MAX_THREADS, render

STAGING_BYTES = 4 << 20
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation, and CUDA_ERROR_OUT_OF_MEMORY


class _Guard:
    """Selects the device, and turns CuPy's errors into ours.

    A thread starts on device 0, and any thread may allocate or transfer. A lack of memory fails one request.
    Most other errors leave the context unusable, so the server then exits.
    """

    def __init__(self, cupy: Any, index: int) -> None:
        self._device = cupy.cuda.Device(index)
        self._errors = cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError

    def __enter__(self) -> None:
        try:
            self._device.use()
        except self._errors as error:
            self.__exit__(None, error, None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, self._errors):
            full = getattr(error, "status", None) == _OUT_OF_MEMORY
            raise (OutOfMemoryError if full else DeviceError)(f"CUDA failed: {error}") from None


class CudaBackend:
    def __init__(
        self,
        index: int,
        cupy: Any,
        cublas: ctypes.CDLL,
        compile_cubin: Callable[[str, str], bytes],
        compiler: str,
    ) -> None:
        """The libraries are arguments so that tests can run all of this on a CPU."""
        self.name = f"cuda:{index}"
        self.xp = cupy
        self.guard = _Guard(cupy, index)
        self._compile_cubin, self._compiler = compile_cubin, compiler
        with self.guard:
            self._properties = cupy.cuda.runtime.getDeviceProperties(index)
            self._kernels = cupy.cuda.Stream.null
            self.transfers = cupy.cuda.Stream(non_blocking=True)
            self._cublas = Cublas(cublas, self._kernels.ptr)
        self._architecture = f"sm_{self._properties['major']}{self._properties['minor']}"
        processors = self._properties["multiProcessorCount"]
        self.target = Target(
            tasks=4 * processors,
            chunk=8 * MAX_THREADS,
            min_lanes=32,
            column_tile=(32, MAX_THREADS),
            transpose_tile=(32, 64),
            gemm_dtypes=frozenset(DATA_TYPES),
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
            "blas": f"cuBLAS {self._cublas.version()}",
        }

    def try_fast_paths(self) -> dict[str, str | None]:
        return {}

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

    def allocate(self, nbytes: int) -> Memory:
        """From the driver. CuPy's pool would keep what the server's own pool gives back, and split it."""
        cuda = self.xp.cuda
        with self.guard:
            for _ in range(2):
                try:
                    pointer = cuda.MemoryPointer(cuda.Memory(nbytes), 0)
                except cuda.runtime.CUDARuntimeError as error:
                    if error.status != _OUT_OF_MEMORY:
                        raise
                    self.xp.get_default_memory_pool().free_all_blocks()  # the array functions' temporaries
                else:
                    return Memory(pointer.ptr, nbytes, pointer)
        raise MemoryError

    def staging(self, nbytes: int) -> tuple[int, memoryview]:
        """Pinned host memory for the next piece of a transfer. It returns to CuPy's pool with its last view."""
        size = min(nbytes, STAGING_BYTES)
        pinned = self.xp.cuda.alloc_pinned_memory(size)
        return pinned.ptr, np.frombuffer(pinned, UINT8, size).data

    def writer(self, memory: Memory, nbytes: int) -> Sink:
        return _Upload(self, memory.owner, nbytes)

    def reader(self, memory: Memory, nbytes: int) -> Iterator[memoryview]:
        for start in range(0, nbytes, STAGING_BYTES):
            with self.guard:
                address, chunk = self.staging(nbytes - start)
                (memory.owner + start).copy_to_host_async(address, len(chunk), self.transfers)
                self.transfers.synchronize()
            yield chunk

    def array(self, region: Region) -> Any:
        offset, strides = region.in_bytes()
        return self.xp.ndarray(region.layout.shape, region.dtype, region.memory.owner + offset, strides)

    def render(self, kernel: Kernel) -> str:
        return render(kernel)

    def compile(self, kernel: Kernel) -> object:
        cubin = self._compile_cubin(render(kernel), self._architecture)
        with self.guard:
            module = self.xp.cuda.Module()
            module.load(cubin)
            return module.get_function("kernel")  # it keeps its module loaded

    def sequence(self, commands: Sequence[Command]) -> Runner:
        def run(frame: Frame) -> None:
            with self.guard:
                for command in commands:
                    self._issue(command, frame)

        return run

    def _issue(self, command: Command, frame: Frame) -> None:
        match command:
            case Launch(function, grid, words):
                blocks, threads = min(grid.tasks, (1 << 31) - 1), min(-(-grid.lanes // 32) * 32, MAX_THREADS)
                numbers = frame.numbers
                # CuPy passes an int as 64 bits and a float as a double, which is what every parameter is.
                arguments = [numbers[s] + c if s and c else numbers[s] if s else c for s, c in words]
                function((blocks,), (threads,), tuple(arguments), stream=self._kernels)
            case Product():
                self._cublas.matmul(*[place.region(frame) for place in command])
            case Copy(_, source):
                to, of = (r.memory.owner + r.in_bytes()[0] for r in [place.region(frame) for place in command])
                to.copy_from_device_async(of, source.layout.size * source.dtype.itemsize, self._kernels)


class _Upload:
    """Receives into pinned memory, and copies each full piece to the device.

    A piece crosses the bus in a fraction of the time that it takes to arrive, so the copy is waited for.
    That leaves nothing in flight if the sender disappears.
    """

    def __init__(self, backend: CudaBackend, pointer: Any, nbytes: int) -> None:
        self._backend, self._pointer, self._nbytes = backend, pointer, nbytes
        self._copied = self._filled = self._address = 0
        self._piece: memoryview | None = None

    def window(self) -> memoryview:
        if self._piece is None:
            with self._backend.guard:
                self._address, self._piece = self._backend.staging(self._nbytes - self._copied)
        return self._piece[self._filled :]

    def advance(self, count: int) -> None:
        self._filled += count
        if self._piece is not None and self._filled == len(self._piece):
            stream = self._backend.transfers
            with self._backend.guard:
                (self._pointer + self._copied).copy_from_host_async(self._address, self._filled, stream)
                stream.synchronize()
            self._copied, self._filled, self._piece = self._copied + self._filled, 0, None
