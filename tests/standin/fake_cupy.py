"""The part of CuPy that the back end uses, under CuPy's names and parameters.

Work waits on its stream until someone synchronizes, and does not keep its memory alive. A fault in it is
raised by that wait and by every later call, as CUDA's are. An allocation starts as NaNs, and ends at a page
that cannot be touched. While a stream is captured its work is recorded instead, and a call that CUDA forbids
then fails and spoils the capture.
"""

import ctypes
import itertools
import mmap
import struct
import threading
import weakref
from collections import deque
from types import SimpleNamespace

import numpy as np

from tensorwire_schemas.dtypes import FLOAT8

from . import fake_libraries, toolchain
from .fake_arrays import Namespace

NAME = "CPU stand-in for CUDA (not a GPU)"
MEMORY_BYTES = 4 << 30

_ALIGNMENT = 256
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_Enqueue = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_void_p] * 3, ctypes.c_size_t, ctypes.c_void_p)
_one_kernel = threading.Lock()


class CUDARuntimeError(RuntimeError):
    def __init__(self, message, status=1):
        super().__init__(message)
        self.status = status


class CUDADriverError(RuntimeError):
    pass


class Context:
    """The state of one device."""

    def __init__(self):
        self.runtime = toolchain.libraries()[0]
        self.error = None
        self.thread = threading.local()
        self.pinned = weakref.WeakValueDictionary()
        self.functions = weakref.WeakValueDictionary()
        self.sizes = {}
        self.launches = itertools.count()
        self.streams = []
        self.null = Stream(self, non_blocking=True)

    def check(self):
        if not hasattr(self.thread, "selected"):
            raise CUDARuntimeError("this thread has not selected the device")
        if self.error is not None:
            raise CUDARuntimeError(self.error, status=700)

    def check_unsafe(self):
        """For a call, such as an allocation, that only a relaxed capture allows."""
        self.check()
        for capture in [stream._capture for stream in self.streams if stream._capture]:
            if capture.mode == "GLOBAL" or (capture.mode == "THREAD_LOCAL" and capture.thread == threading.get_ident()):
                capture.refuse("operation not permitted when stream is capturing", 900)

    def free_bytes(self):
        return MEMORY_BYTES - sum(self.sizes.copy().values())

    def run(self, work, job):
        with _one_kernel:
            problem = self.runtime.standin_run(work, job)
        return problem and problem.decode()


class Capture:
    def __init__(self, mode, handles):
        self.mode, self.thread, self._handles = mode, threading.get_ident(), handles
        self.nodes, self.invalid = {}, False

    def refuse(self, message, status):
        self.invalid = True
        raise CUDARuntimeError(message, status)

    def add(self, work):
        if self.invalid:
            self.refuse("operation failed due to a previous error during capture", 901)
        self.nodes[next(self._handles)] = work


class Stream:
    def __init__(self, context, non_blocking=False):
        assert non_blocking, "the stand-in has no streams that wait for the default stream"
        self.ptr = len(context.streams)
        self._context, self._queue, self._lock = context, deque(), threading.RLock()
        self._capture = None
        context.streams.append(self)

    def _enqueue(self, work):
        """`work` returns None, or what went wrong."""
        (self._queue.append if self._capture is None else self._capture.add)(work)

    def _run(self, until=lambda: False):
        with self._lock:
            while self._queue and self._context.error is None and not until():
                if problem := self._queue.popleft()():
                    self._context.error = problem

    def synchronize(self):
        if self._capture is not None:
            self._capture.refuse("operation not permitted when stream is capturing", 900)
        self._run()
        self._context.check()

    def wait_event(self, event):
        self._context.check()
        assert self._capture is event._capture is None, "the stand-in captures one stream at a time"
        self._enqueue(event._reach)


class Event:
    """Waiting for it runs its stream up to where it was last recorded, and no further."""

    def __init__(self, context, disable_timing=False):
        context.check()
        self._context, self._capture, self._reach = context, None, lambda: None

    def record(self, stream=None):
        self._context.check()
        stream, passed = stream or self._context.null, []
        self._capture = stream._capture
        if self._capture is None:
            stream._enqueue(lambda: passed.append(True))
            self._reach = lambda: stream._run(until=lambda: passed)

    def synchronize(self):
        if self._capture is not None:
            self._capture.refuse("operation not permitted on an event last recorded in a capturing stream", 907)
        self._reach()
        self._context.check()


class Device:
    def __init__(self, context, device=None):
        self._context, self._index = context, device

    def use(self):
        if self._index:
            raise CUDARuntimeError("invalid device ordinal")
        self._context.thread.selected = True


class Memory:
    def __init__(self, context, size):
        context.check_unsafe()
        if size > context.free_bytes():
            raise CUDARuntimeError("out of memory", status=2)
        self._context, self.size = context, size
        padded = -(-size // _ALIGNMENT) * _ALIGNMENT
        pages = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
        whole[mmap.PAGESIZE : -mmap.PAGESIZE] = 0xFF
        for guard in whole[: mmap.PAGESIZE], whole[-mmap.PAGESIZE :]:
            assert _mprotect(guard.ctypes.data, mmap.PAGESIZE, 0) == 0
        self._bytes = whole[-mmap.PAGESIZE - padded :][:size]
        self.ptr = self._bytes.ctypes.data
        context.sizes[self.ptr] = size
        weakref.finalize(self, context.sizes.pop, self.ptr, None)


class _Pinned(bytearray):
    __slots__ = ("__weakref__", "ptr")


class MemoryPointer:
    def __init__(self, mem, offset):
        self._mem, self._offset = mem, offset
        self.ptr = mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self._mem, self._offset + offset)

    def _device(self, size):
        if not 0 <= self._offset <= self._mem.size - size:
            raise CUDARuntimeError("invalid argument: a copy overruns its allocation")
        return self.ptr, weakref.ref(self._mem)

    def _host(self, address, size):
        pinned = self._mem._context.pinned.get(address)
        if pinned is None or size > len(pinned):
            raise CUDARuntimeError("invalid argument: the host's side of a copy is not pinned memory")
        return address, weakref.ref(pinned)

    def _copy(self, destination, source, size, stream):
        def work():
            owners = destination[1](), source[1]()
            if any(owner is None for owner in owners):
                return "memory was freed before its copy ran"
            ctypes.memmove(destination[0], source[0], size)

        self._mem._context.check()
        (stream or self._mem._context.null)._enqueue(work)

    def copy_from_device_async(self, src, size, stream=None):
        self._copy(self._device(size), src._device(size), size, stream)

    def copy_from_host_async(self, mem, size, stream=None):
        self._copy(self._device(size), self._host(mem, size), size, stream)

    def memset_async(self, value, size, stream=None):
        address, _ = self._device(size)
        self._mem._context.check()
        stream._enqueue(lambda: ctypes.memset(address, value, size) and None)

    def copy_to_host_async(self, mem, size, stream=None):
        self._copy(self._host(mem, size), self._device(size), size, stream)


class MemoryPool:
    """It counts only what FFTs leave behind: their plans' work areas, and the blocks that those have freed."""

    def __init__(self):
        self._plans, self._free = [], 0

    def used_bytes(self):
        return sum(self._plans)

    def total_bytes(self):
        return self.used_bytes() + self._free

    def free_all_blocks(self):
        self._free = 0

    def _drop_plans(self):
        self._plans, self._free = [], self.total_bytes()


class Module:
    def __init__(self, context):
        self._context = context

    def load(self, cubin):
        self._context.check()
        self._library = toolchain.load(cubin)

    def get_function(self, name):
        if name != "kernel":
            raise CUDADriverError("named symbol not found")
        return Function(self._context, self._library)


class Function:
    """It stands for its module too, which is unloaded when this is dropped."""

    def __init__(self, context, library):
        self.context = context
        self.kernel = ctypes.addressof(ctypes.c_char.in_dll(library, "standin_kernel"))
        self._bounds = ctypes.c_int.in_dll(library, "standin_bounds").value
        fields = ctypes.c_char_p.in_dll(library, "standin_parameters").value.split()
        self.types = [float if field == b"real" else int for field in fields]
        self._format = "".join("d" if kind is float else "q" for kind in self.types)
        self.ptr = id(self)
        context.functions[self.ptr] = self

    def fits(self, blocks, threads):
        return 0 < blocks < 1 << 31 and 0 < threads <= self._bounds

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        self.context.check()
        if not type(grid) is type(block) is type(args) is tuple:
            raise TypeError("grid, block and args must be tuples")
        (blocks,), (threads,) = grid, block
        if not self.fits(blocks, threads) or shared_mem:
            raise CUDADriverError(f"invalid argument: {blocks} blocks of {threads} threads, of at most {self._bounds}")
        if (types := [type(arg) for arg in args]) != self.types:
            raise CUDADriverError(f"the kernel takes {self.types}, but was given {types}")
        stream = stream or self.context.null
        work = KernelWork(self, blocks, threads, struct.pack(self._format, *args))
        # Unloading a module waits for the launches that are under way, but not for a graph's later ones.
        stream._enqueue(work if stream._capture else lambda loaded=self: work())


class KernelWork:
    def __init__(self, function, blocks, threads, packed):
        self._function, self._sizes = weakref.ref(function), (blocks, threads)
        self._packed = np.frombuffer(packed, np.uint8).copy()

    def __call__(self):
        if (function := self._function()) is None:
            return "a graph's kernel has been unloaded"
        context = function.context
        backwards = next(context.launches) % 2
        launch = (ctypes.c_uint64 * 5)(function.kernel, self._packed.ctypes.data, *self._sizes, backwards)
        return context.run(context.runtime.standin_launch, launch)


def create(context):
    """What stands for `cupy` and `cupyx` on a device, and the cuBLAS library that shares their streams."""

    def alloc_pinned_memory(size):
        context.check_unsafe()
        pinned = _Pinned(b"\xff")
        pinned *= size
        pinned.ptr = np.frombuffer(pinned, np.uint8).ctypes.data
        context.pinned[pinned.ptr] = pinned
        return pinned

    def ndarray(shape, dtype=float, memptr=None, strides=None):
        if dtype == FLOAT8:
            raise ValueError(f"Unsupported dtype {dtype}")
        context.null.synchronize()  # NumPy works at once, and must come after the kernels before it
        return np.ndarray(shape, dtype, memptr._mem._bytes, memptr._offset, strides)

    def stream(*, non_blocking=False):
        return Stream(context, non_blocking)

    stream.null = context.null
    properties = {"name": NAME.encode(), "major": 9, "minor": 0, "multiProcessorCount": 4}
    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        driverGetVersion=lambda: 0,
        getDeviceProperties=lambda device: properties | {"totalGlobalMem": MEMORY_BYTES},
        memGetInfo=lambda: (context.free_bytes(), MEMORY_BYTES),
    )
    cuda = SimpleNamespace(
        Device=lambda device=None: Device(context, device),
        Event=lambda *, disable_timing=False: Event(context, disable_timing),
        Memory=lambda size: Memory(context, size),
        MemoryPointer=MemoryPointer,
        Module=lambda: Module(context),
        Stream=stream,
        alloc_pinned_memory=alloc_pinned_memory,
        driver=SimpleNamespace(CUDADriverError=CUDADriverError),
        runtime=runtime,
    )
    pool = MemoryPool()
    linalg, cupyx = fake_libraries.solver()
    own = {"linalg": linalg, "fft": fake_libraries.fourier(pool), "get_default_memory_pool": lambda: pool}
    cupy = Namespace(__version__="stand-in", cuda=cuda, ndarray=ndarray, **own)

    def enqueue(ptr, work, job, size, workspace):
        """cuBLAS would capture an allocation for want of a workspace. This refuses instead."""
        stream, job = context.streams[ptr or 0], ctypes.create_string_buffer(ctypes.string_at(job, size))
        if stream._capture is not None and (stream._capture.invalid or workspace not in context.sizes):
            return False
        stream._enqueue(lambda: context.run(work, job))
        return True

    cublas = toolchain.load(toolchain.libraries()[1])
    cublas.enqueue = _Enqueue(enqueue)
    ctypes.c_void_p.in_dll(cublas, "standin_enqueue").value = ctypes.cast(cublas.enqueue, ctypes.c_void_p).value
    return cupy, cupyx, cublas
