"""Matrix products by cuBLAS.

It is called directly, because `cupy.matmul` copies transposed and half-precision batches, refuses batches
of bfloat16, and takes TF32 from a process-wide variable.
"""

import ctypes
import itertools
from ctypes import c_int, c_longlong, c_void_p
from typing import Any

from tensorwire_schemas.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tensorwire_schemas.errors import ArgumentError, DeviceError, OutOfMemoryError
from tensorwire_schemas.layout import merge_axes

from ..base import blas_order
from ..commands import Region

DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F = 68, 70
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_MAX_BATCH = 65535
_RECOVERABLE = {3: OutOfMemoryError, 15: ArgumentError}  # ALLOC_FAILED and NOT_SUPPORTED

_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # address, data type, pitch, batch stride
SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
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


class Cublas:
    def __init__(self, library: ctypes.CDLL, stream: int) -> None:
        self._library = library
        for name, argtypes in SIGNATURES.items():
            getattr(library, name).argtypes = argtypes
        self._handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, stream)
        self._call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def _call(self, name: str, *args: object) -> None:
        if status := getattr(self._library, name)(*args):
            raise _RECOVERABLE.get(status, DeviceError)(f"{name} failed with cuBLAS status {status}")

    def version(self) -> str:
        number = c_int()
        self._call("cublasGetVersion_v2", self._handle, ctypes.byref(number))
        return f"{number.value // 10000}.{number.value // 100 % 100}.{number.value % 100}"

    def matmul(self, a: Region, b: Region, out: Region) -> None:
        """cuBLAS is column-major, so this asks for the transpose: out.T = b.T @ a.T."""
        regions = b, a, out
        (m, k), n = a.layout.shape[-2:], out.layout.shape[-1]
        orders = [order for region in regions if (order := blas_order(region.layout))]
        scalar, compute = (ctypes.c_double, _COMPUTE_64F) if out.dtype == FLOAT64 else (ctypes.c_float, _COMPUTE_32F)
        one, zero = scalar(1), scalar(0)
        # One call takes one batch stride. It gets the longest run of batch axes, and a loop does the rest.
        batches = merge_axes(out.layout.shape[:-2], [region.layout.strides[:-2] for region in regions])
        *looped, (count, strides) = sorted(batches) or [(1, (0, 0, 0))]
        axes = [(range(dim), steps) for dim, steps in looped] + [(range(0, count, _MAX_BATCH), strides)]
        for indexes in itertools.product(*[indexes for indexes, _ in axes]):
            first, second, result = (
                (
                    region.address + sum(j * steps[i] for j, (_, steps) in zip(indexes, axes)) * out.dtype.itemsize,
                    DATA_TYPES[out.dtype], orders[i][1], strides[i],
                )
                for i, region in enumerate(regions)
            )  # fmt: skip
            self._call(
                "cublasGemmStridedBatchedEx", self._handle, orders[0][0], orders[1][0], n, m, k,
                ctypes.byref(one), *first, *second, ctypes.byref(zero), *result,
                min(count - indexes[-1], _MAX_BATCH), compute, _DEFAULT_ALGORITHM,
            )  # fmt: skip
