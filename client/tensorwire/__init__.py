"""A GPU on the network that feels like NumPy.

>>> import tensorwire as tw
>>> x = tw.asarray([[1.0, 2.0], [3.0, 4.0]])
>>> (x @ x + 1).sum(axis=1).numpy()
array([19., 39.])
"""

# ruff: noqa: I001, RUF022
import typing as _typing
from math import e, inf, nan, pi

from tensorwire_schemas import __version__, dtypes as _dtypes
from tensorwire_schemas.bundle import OutputView
from tensorwire_schemas.descriptor import (
    DataType, DataTypeCode, DataTypeMismatch, DeviceKind, DeviceNotHostAccessible, InvalidDataType, LayoutOverflow,
    RankMismatch, StorageOutOfBounds, TensorDescriptor, TensorDevice, TensorError,
)  # fmt: skip
from tensorwire_schemas.enums import BinaryOp, CmpOp, MemoryOrder, Ownership, ReduceOp, UnaryOp
from tensorwire_schemas.explanation import Explanation
from tensorwire_schemas.host import TensorBuffer, TensorView
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.errors import (
    ArgumentError, AuthenticationError, AxisError, CancelledError, DescriptorError, DeviceError, DTypeError,
    ForbiddenError, GraphError, IndexingError, KernelError, LimitError, LinAlgError, MessageError,
    OutOfMemoryError, RangeError,
    SessionError, ShapeError, StorageError, TensorwireError, TimeLimitError, TlsError, TracingError, TransportError,
    UnavailableError, UnknownHandleError, UnknownNameError, UnknownOpError, UnsupportedError, VersionError,
)  # fmt: skip

# The array class comes first: it and the function modules import each other.
from ._array import LazyBuffer, realize
from . import fft, lib, linalg, nn, random, special, ssa
from . import _einops, _numpy_analysis, _numpy_editing, _numpy_reductions, _numpy_shapes  # noqa: F401 (tables)
from . import _dispatch, _numpy_sorting  # noqa: F401
from ._complex import angle, conj, imag, real
from ._conv_params import ParamsConv1D, ParamsConv2D, ParamsConvTranspose1D, ParamsConvTranspose2D
from ._counting import argwhere, bincount, count_nonzero, flatnonzero, nonzero, repeat
from ._creation import (
    arange, array, asarray, diag, empty, empty_like, eye, full, full_like, identity, linspace, logspace, meshgrid, ones,
    ones_like, tri, tril, triu, zeros, zeros_like,
)  # fmt: skip
from ._data_types import can_cast, finfo, iinfo, isdtype, result_type
from ._device import Device, Stats, connect, default_device
from ._elementwise import (
    abs, acos, acosh, add, asin, asinh, astype, atan, atan2, atanh, bitwise_and, bitwise_invert, bitwise_left_shift,
    bitwise_or, bitwise_right_shift, bitwise_xor, ceil, clip, copysign, cos, cosh, divide, equal, exp, expm1, floor,
    floor_divide, greater, greater_equal, hypot, isfinite, isinf, isnan, less, less_equal, log, log10, log1p, log2,
    logaddexp, logical_and, logical_not, logical_or, logical_xor, matmul, maximum, minimum, multiply, negative,
    nextafter, not_equal, positive, pow, reciprocal, remainder, round, sign, signbit, sin, sinh, sqrt, square, subtract,
    tan, tanh, trunc, where,
)  # fmt: skip
from ._erased import ErasedTensor, IO
from ._grad import grad, stop_gradient, value_and_grad
from ._host import ExchangeError, ImplicitDownloadError, ImplicitDownloadWarning, from_dlpack, implicit_downloads
from ._indexing import put_along_axis, take_along_axis
from ._inspection import __array_api_version__, __array_namespace_info__
from ._jit import Jitted, jit
from ._kernels import KernelFunction, Output, kernel
from ._lines import Line
from ._loop import LoopResult, loop
from ._manipulation import (
    array_split, broadcast_arrays, broadcast_shapes, broadcast_to, concat, expand_dims, flip, matrix_transpose,
    moveaxis, permute_dims, reshape, roll, split, squeeze, stack, swapaxes, take, tile, unstack,
)  # fmt: skip
from ._more_math import (
    allclose, array_equal, cbrt, deg2rad, divmod, exp2, float_power, fmax, fmin, fmod, heaviside, isclose, isneginf,
    isposinf, nan_to_num, rad2deg, sinc,
)  # fmt: skip
from ._nans import (
    nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmedian, nanmin, nanpercentile, nanprod,
    nanquantile, nanstd, nansum, nanvar,
)  # fmt: skip
from ._numpy_math import gradient
from ._padding import pad
from ._products import (
    convolve, correlate, cross, diagonal, dot, einsum, inner, kron, outer, tensordot, trace, vdot, vecdot,
)  # fmt: skip
from ._programs import Program
from ._progress import progress_bars
from ._reading import explain, fetch, fetch_async, realize_async
from ._reductions import all, any, argmax, argmin, max, mean, min, prod, std, sum, top_k, var
from ._safetensors import load_safetensors, save_safetensors
from ._scans import cumprod, cumsum, cumulative_prod, cumulative_sum, diff
from ._shaping import (
    atleast_1d, atleast_2d, atleast_3d, column_stack, copy, dstack, fliplr, flipud, hstack, ravel, rot90,
    sliding_window_view, transpose, vstack,
)  # fmt: skip
from ._sorting import argsort, digitize, interp, isin, lexsort, searchsorted, sort
from ._statistics import average, corrcoef, cov, histogram, median, percentile, ptp, quantile
from ._storage import Storage
from ._stype import AffineBlock, GgmlBlock, Mx, SType
from ._switches import check_dispatch
from ._thread import Thread
from ._ug import Op
from ._unique import unique, unique_all, unique_counts, unique_inverse, unique_values
from .ssa import Kernel, LaunchConfig

bool = _dtypes.BOOL
int8 = _dtypes.INT8
int16 = _dtypes.INT16
int32 = _dtypes.INT32
int64 = _dtypes.INT64
uint8 = _dtypes.UINT8
uint16 = _dtypes.UINT16
uint32 = _dtypes.UINT32
uint64 = _dtypes.UINT64
float16 = _dtypes.FLOAT16
float32 = _dtypes.FLOAT32
float64 = _dtypes.FLOAT64
complex64 = _dtypes.COMPLEX64
complex128 = _dtypes.COMPLEX128
bfloat16: _dtypes.DType
float8_e4m3fn: _dtypes.DType

if not _typing.TYPE_CHECKING:  # which would then take any name for a dtype

    def __getattr__(name):
        if name not in _dtypes.LATE.values():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}{_dispatch.instead_of(name)}")
        return _dtypes.as_dtype(name)


newaxis = None
concatenate = concat

__all__ = [
    "AffineBlock", "ArgumentError", "AuthenticationError", "AxisError", "BinaryOp", "CancelledError", "CmpOp",
    "DTypeError", "DataType", "DataTypeCode", "DataTypeMismatch", "DescriptorError", "Device", "DeviceError",
    "DeviceKind", "DeviceNotHostAccessible", "ErasedTensor", "ExchangeError", "Explanation", "ForbiddenError",
    "GgmlBlock", "GraphError", "IO", "ImplicitDownloadError", "ImplicitDownloadWarning", "IndexingError",
    "InvalidDataType", "Jitted", "Kernel", "KernelError", "KernelFunction", "LaunchConfig", "Layout", "LayoutOverflow",
    "LazyBuffer", "LimitError", "LinAlgError", "Line", "LoopResult", "MemoryOrder", "MessageError", "Mx", "Op",
    "OutOfMemoryError", "Output", "OutputView", "Ownership", "ParamsConv1D", "ParamsConv2D", "ParamsConvTranspose1D",
    "ParamsConvTranspose2D", "Program", "RangeError", "RankMismatch", "ReduceOp", "SType", "SessionError", "ShapeError",
    "Stats", "Storage", "StorageError", "StorageOutOfBounds", "TensorBuffer", "TensorDescriptor", "TensorDevice",
    "TensorError", "TensorView", "TensorwireError", "Thread", "TimeLimitError", "TlsError", "TracingError",
    "TransportError", "UnaryOp", "UnavailableError", "UnknownHandleError", "UnknownNameError", "UnknownOpError",
    "UnsupportedError", "VersionError", "__array_api_version__", "__array_namespace_info__", "__version__", "abs",
    "acos", "acosh", "add", "all", "allclose", "angle", "any", "arange", "argmax", "argmin", "argsort", "argwhere",
    "array", "array_equal", "array_split", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh", "atleast_1d",
    "atleast_2d", "atleast_3d", "average", "bfloat16", "bincount", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "can_cast", "cbrt", "ceil", "check_dispatch", "clip", "column_stack",
    "complex128", "complex64", "concat", "concatenate", "conj", "connect", "convolve", "copy", "copysign", "corrcoef",
    "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "default_device", "deg2rad", "diag", "diagonal", "diff", "digitize", "divide", "divmod", "dot",
    "dstack", "e", "einsum", "empty", "empty_like", "equal", "exp", "exp2", "expand_dims", "explain", "expm1", "eye",
    "fetch", "fetch_async", "fft", "finfo", "flatnonzero", "flip", "fliplr", "flipud", "float16", "float32", "float64",
    "float8_e4m3fn", "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "full", "full_like",
    "grad", "gradient", "greater", "greater_equal", "heaviside", "histogram", "hstack", "hypot", "identity", "iinfo",
    "imag", "implicit_downloads", "inf", "inner", "int16", "int32", "int64", "int8", "interp", "isclose", "isdtype",
    "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "jit", "kernel", "kron", "less", "less_equal",
    "lexsort", "lib", "linalg", "linspace", "load_safetensors", "log", "log10", "log1p", "log2", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logspace", "loop", "matmul", "matrix_transpose", "max",
    "maximum", "mean", "median", "meshgrid", "min", "minimum", "moveaxis", "multiply", "nan", "nan_to_num", "nanargmax",
    "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod",
    "nanquantile", "nanstd", "nansum", "nanvar", "negative", "newaxis", "nextafter", "nn", "nonzero", "not_equal",
    "ones", "ones_like", "outer", "pad", "percentile", "permute_dims", "pi", "positive", "pow", "prod", "progress_bars",
    "ptp", "put_along_axis", "quantile", "rad2deg", "random", "ravel", "real", "realize", "realize_async", "reciprocal",
    "remainder", "repeat", "reshape", "result_type", "roll", "rot90", "round", "save_safetensors", "searchsorted",
    "sign", "signbit", "sin", "sinc", "sinh", "sliding_window_view", "sort", "special", "split", "sqrt", "square",
    "squeeze", "ssa", "stack", "std", "stop_gradient", "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan",
    "tanh", "tensordot", "tile", "top_k", "trace", "transpose", "tri", "tril", "triu", "trunc", "uint16", "uint32",
    "uint64", "uint8", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack",
    "value_and_grad", "var", "vdot", "vecdot", "vstack", "where", "zeros", "zeros_like",
]  # fmt: skip
