"""Public names."""

from ._complex import angle, conj, imag, real
from ._creation import array, diag, identity, logspace, meshgrid, tri
from ._data_types import can_cast, finfo, iinfo, isdtype, result_type
from ._elementwise import nextafter
from ._inspection import __array_api_version__, __array_namespace_info__
from ._manipulation import array_split, broadcast_arrays, broadcast_shapes, roll, tile
from ._more_math import (
    allclose,
    array_equal,
    cbrt,
    deg2rad,
    divmod,
    exp2,
    float_power,
    fmax,
    fmin,
    fmod,
    heaviside,
    isclose,
    isneginf,
    isposinf,
    nan_to_num,
    rad2deg,
    sinc,
)
from ._shaping import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    column_stack,
    copy,
    dstack,
    fliplr,
    flipud,
    hstack,
    ravel,
    rot90,
    sliding_window_view,
    transpose,
    vstack,
)

__all__ = [
    "__array_api_version__", "__array_namespace_info__", "allclose", "angle", "array", "array_equal", "array_split",
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes", "can_cast", "cbrt",
    "column_stack", "conj", "copy", "deg2rad", "diag", "divmod", "dstack", "exp2", "finfo", "fliplr", "flipud",
    "float_power", "fmax", "fmin", "fmod", "heaviside", "hstack", "identity", "iinfo", "imag", "isclose", "isdtype",
    "isneginf", "isposinf", "logspace", "meshgrid", "nan_to_num", "nextafter", "rad2deg", "ravel", "real",
    "result_type", "roll", "rot90", "sinc", "sliding_window_view", "tile", "transpose", "tri", "vstack",
]  # fmt: skip
