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
from . import nn, special, ssa
from ._conv_params import ParamsConv1D, ParamsConv2D, ParamsConvTranspose1D, ParamsConvTranspose2D
from ._erased import IO, ErasedTensor
from ._kernels import KernelFunction, Output, kernel
from ._lines import Line
from ._storage import Storage
from ._stype import AffineBlock, GgmlBlock, Mx, SType
from ._thread import Thread
from ._ug import Op
from .ssa import Kernel, LaunchConfig
from ._device import Device, Stats, connect, default_device
from ._grad import grad, stop_gradient, value_and_grad
from ._jit import Jitted, jit
from ._loop import LoopResult, loop
from ._programs import Program
from ._reading import explain, fetch, fetch_async, realize_async
from ._safetensors import load_safetensors
from ._creation import (
    arange, asarray, empty, empty_like, eye, full, full_like, linspace, ones, ones_like, tril, triu, zeros,
    zeros_like,
)  # fmt: skip
from ._elementwise import (
    abs, acos, acosh, add, asin, asinh, astype, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, ceil, clip, copysign, cos, cosh,
    divide, equal, exp, expm1, floor, floor_divide, greater, greater_equal, hypot, isfinite, isinf, isnan,
    less, less_equal, log, log10, log1p, log2, logaddexp, logical_and, logical_not, logical_or, logical_xor,
    matmul, maximum, minimum, multiply, negative, not_equal, positive, pow, reciprocal, remainder, round,
    sign, signbit, sin, sinh, sqrt, square, subtract, tan, tanh, trunc, where,
)  # fmt: skip
from ._manipulation import (
    broadcast_to, concat, expand_dims, flip, matrix_transpose, moveaxis, permute_dims, reshape, split,
    squeeze, stack, swapaxes, take, unstack,
)  # fmt: skip
from ._reductions import (
    all, any, argmax, argmin, max, mean, min, prod, std, sum, top_k, var,
)  # fmt: skip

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
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _dtypes.as_dtype(name)


newaxis = None
concatenate = concat

__all__ = [
    "AffineBlock", "ArgumentError", "AuthenticationError", "AxisError", "BinaryOp", "CancelledError", "CmpOp",
    "DTypeError", "DataType", "DataTypeCode", "DataTypeMismatch", "DescriptorError", "Device", "DeviceError",
    "DeviceKind", "DeviceNotHostAccessible", "ErasedTensor", "Explanation", "ForbiddenError", "GgmlBlock", "GraphError",
    "IO", "IndexingError", "InvalidDataType", "Jitted", "Kernel", "KernelError", "KernelFunction", "LaunchConfig",
    "Layout", "LayoutOverflow", "LazyBuffer", "LimitError", "LinAlgError", "Line",
    "LoopResult", "MemoryOrder", "MessageError", "Mx",
    "Op", "OutOfMemoryError", "Output", "OutputView", "Ownership", "ParamsConv1D", "ParamsConv2D",
    "ParamsConvTranspose1D", "ParamsConvTranspose2D", "Program", "RangeError", "RankMismatch", "ReduceOp", "SType",
    "SessionError", "ShapeError", "Stats", "Storage", "StorageError", "StorageOutOfBounds", "TensorBuffer",
    "TensorDescriptor", "TensorDevice", "TensorError", "TensorView", "TensorwireError", "Thread", "TimeLimitError",
    "TlsError", "TracingError", "TransportError", "UnaryOp", "UnavailableError", "UnknownHandleError",
    "UnknownNameError", "UnknownOpError", "UnsupportedError", "VersionError", "__version__", "abs", "acos", "acosh",
    "add", "all", "any", "arange", "argmax", "argmin", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "bfloat16", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "bool", "broadcast_to", "ceil", "clip", "complex128", "complex64", "concat", "concatenate",
    "connect", "copysign", "cos", "cosh", "default_device", "divide", "e", "empty", "empty_like", "equal", "exp",
    "expand_dims", "explain", "expm1", "eye", "fetch", "fetch_async", "flip", "float16", "float32", "float64",
    "float8_e4m3fn", "floor", "floor_divide", "full", "full_like", "greater", "greater_equal", "hypot", "inf", "int16",
    "int32", "int64", "int8", "isfinite", "isinf", "isnan", "jit", "kernel", "less", "less_equal", "linspace",
    "load_safetensors", "log", "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "loop", "matmul", "matrix_transpose", "max", "maximum", "mean", "min", "minimum", "moveaxis",
    "multiply", "nan", "negative", "newaxis", "nn", "not_equal", "ones", "ones_like", "permute_dims", "pi", "positive",
    "pow", "prod", "realize", "realize_async", "reciprocal", "remainder", "reshape", "round", "sign", "signbit", "sin",
    "sinh", "special", "split", "sqrt", "square", "squeeze", "ssa", "stack", "std", "subtract", "sum", "swapaxes",
    "take", "tan", "tanh", "top_k", "tril", "triu", "trunc", "uint16", "uint32", "uint64", "uint8", "unstack", "var",
    "where", "zeros", "zeros_like", "grad", "stop_gradient", "value_and_grad",
]  # fmt: skip
from . import _exports_standard  # noqa: E402
from ._exports_standard import *  # noqa: E402, F403

__all__ += _exports_standard.__all__
from . import _exports_ordering  # noqa: E402
from ._exports_ordering import *  # noqa: E402, F403

__all__ += _exports_ordering.__all__
from . import _exports_linalg  # noqa: E402
from ._exports_linalg import *  # noqa: E402, F403

__all__ += _exports_linalg.__all__
from . import _exports_numpy  # noqa: E402
from ._exports_numpy import *  # noqa: E402, F403

__all__ += _exports_numpy.__all__
from . import _exports_extras  # noqa: E402
from ._exports_extras import *  # noqa: E402, F403

__all__ += _exports_extras.__all__
from . import _exports_peers  # noqa: E402
from ._exports_peers import *  # noqa: E402, F403

__all__ += _exports_peers.__all__
