"""Matrix products by cuBLAS.

It is called directly, because `cupy.matmul` copies transposed and half-precision batches, refuses batches
of bfloat16, and takes TF32 from a process-wide variable.
"""

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from tensorwire_schemas.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tensorwire_schemas.errors import ArgumentError, DeviceError, OutOfMemoryError
from tensorwire_schemas.layout import merge_axes

from ..base import blas_order
from ..commands import Frame, Memory, Product

DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
WORKSPACE_BYTES = 32 << 20
"""What cuBLAS recommends for Hopper. Earlier GPUs need less."""
_COMPUTE_32F, _COMPUTE_64F = 68, 70
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_MAX_BATCH = 65535
_FEW_CALLS = 64
_RECOVERABLE = {3: OutOfMemoryError, 15: ArgumentError}  # ALLOC_FAILED and NOT_SUPPORTED

_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # address, data type, pitch, batch stride
SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasGetVersion_v2": [c_void_p, c_void_p],
    "cublasGemmStridedBatchedEx": [
        c_void_p,
        *[c_int] * 5,
        c_void_p,
        *_MATRIX * 2,
        c_void_p,
        *_MATRIX,
        *[c_int] * 3,
    ],
}


def load_library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _check(name: str, status: int) -> None:
    if status:
        raise _RECOVERABLE.get(status, DeviceError)(f"{name} failed with cuBLAS status {status}")


class Cublas:
    """A handle. Without a workspace of ours, each captured product would allocate its own."""

    def __init__(self, library: ctypes.CDLL, stream: int, workspace: Memory) -> None:
        self.library, self._workspace = library, workspace
        for name, argtypes in SIGNATURES.items():
            getattr(library, name).argtypes = argtypes
        self.handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self.handle))
        self._call("cublasSetStream_v2", self.handle, stream)  # resets the workspace, so it comes first
        self._call("cublasSetWorkspace_v2", self.handle, workspace.address, workspace.capacity)
        # The default mode uses tensor cores for halves and no TF32. The flag keeps partial sums in float32.
        self._call("cublasSetMathMode", self.handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def _call(self, name: str, *args: object) -> None:
        _check(name, getattr(self.library, name)(*args))

    def version(self) -> str:
        number = c_int()
        self._call("cublasGetVersion_v2", self.handle, ctypes.byref(number))
        return f"{number.value // 10000}.{number.value // 100 % 100}.{number.value % 100}"


class Gemm:
    """Issues one product. cuBLAS is column-major, so this asks for the transpose: out.T = b.T @ a.T."""

    def __init__(self, cublas: Cublas, product: Product) -> None:
        a, b, out = product
        self._places = places = b, a, out
        self._itemsize = out.dtype.itemsize
        (m, k), n = a.layout.shape[-2:], out.layout.shape[-1]
        flips, pitches = zip(*[order for place in places if (order := blas_order(place.layout))])
        batches = merge_axes(out.layout.shape[:-2], [place.layout.strides[:-2] for place in places])
        # One call takes one batch stride. It gets the longest run of batch axes, and a loop does the rest.
        *looped, (self._count, strides) = sorted(batches) or [(1, (0, 0, 0))]
        self._axes = [(range(dim), steps) for dim, steps in looped] + [(range(0, self._count, _MAX_BATCH), strides)]
        self.short = math.prod([len(indexes) for indexes, _ in self._axes]) <= _FEW_CALLS
        """Whether it is few enough calls to list."""
        self._listed = [*self._calls()] if self.short else None

        scalar, compute = (ctypes.c_double, _COMPUTE_64F) if out.dtype == FLOAT64 else (ctypes.c_float, _COMPUTE_32F)
        first, second, result = ((DATA_TYPES[out.dtype], pitch, stride) for pitch, stride in zip(pitches, strides))
        head = cublas.handle, flips[0], flips[1], n, m, k, ctypes.byref(scalar(1))
        self._function = functools.partial(cublas.library.cublasGemmStridedBatchedEx, *head)
        self._rest = first, (*second, ctypes.byref(scalar(0))), result, compute

    def _calls(self) -> Iterator[tuple[int, ...]]:
        """For each call: the bytes to its three matrices from their memories' starts, and its batch count."""
        for indexes in itertools.product(*[indexes for indexes, _ in self._axes]):
            offsets = [
                place.layout.offset + sum([j * steps[i] for j, (_, steps) in zip(indexes, self._axes)])
                for i, place in enumerate(self._places)
            ]
            yield *[offset * self._itemsize for offset in offsets], min(self._count - indexes[-1], _MAX_BATCH)

    def __call__(self, frame: Frame) -> None:
        memories, numbers, size = frame.memories, frame.numbers, self._itemsize
        x, y, z = [memories[place.root].address + numbers[place.moved] * size for place in self._places]
        first, second, result, compute = self._rest
        for i, j, k, count in self._listed or self._calls():
            status = self._function(x + i, *first, y + j, *second, z + k, *result, count, compute, _DEFAULT_ALGORITHM)
            _check("cublasGemmStridedBatchedEx", status)
