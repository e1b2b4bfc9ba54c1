"""Tensors as they are written in JSON and msgpack documents."""

import itertools
import math
from typing import Any

import numpy as np

from tensorwire_schemas.buffer import bytes_of
from tensorwire_schemas.descriptor import TensorDescriptor
from tensorwire_schemas.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NAMES,
    Array,
    DType,
    integer_range,
)
from tensorwire_schemas.errors import DescriptorError, DTypeError, RangeError, ShapeError, quoted
from tensorwire_schemas.host import TensorBuffer
from tensorwire_schemas.layout import Shape, checked_size

from .models import NON_FINITE, TensorBody

_EXACT_FLOATS = 1 << 53


def written_size(data: Any) -> int:
    """Roughly, the bytes that a tensor's data took in its document."""
    size = 4
    while isinstance(data, list | tuple) and data:
        size, data = size * len(data), data[0]
    return size + len(data) if isinstance(data, bytes) else size


def _flatten(data: Any) -> tuple[list[Any], Shape]:
    level, shape = [data], []
    while level and isinstance(level[0], list | tuple):
        shape.append(len(level[0]))
        checked_size(tuple(shape), 1)
        if any(not isinstance(row, list | tuple) or len(row) != shape[-1] for row in level):
            raise ShapeError(f"data is ragged: not every row at depth {len(shape)} has {shape[-1]} elements")
        level = list(itertools.chain.from_iterable(level))
    return level, tuple(shape)


def _convert(values: list[Any], dtype: DType | None) -> Array:
    """Refuses a value that does not fit, where NumPy would wrap it or make it infinite."""
    kinds = set(map(type, values))
    if not kinds <= {bool, int, float}:
        values = [NON_FINITE.get(value, value) if type(value) is str else value for value in values]
        for value in values:
            if type(value) not in (bool, int, float):
                raise DTypeError(f'data holds {quoted(value)}, which is not a number, "NaN", "Infinity" or "-Infinity"')
        kinds = set(map(type, values))
    if dtype is None:
        dtype = FLOAT64 if float in kinds or not kinds else INT64 if int in kinds else BOOL
    if dtype in FLOATS:
        try:
            exact = np.array(values, FLOAT64)
        except OverflowError:
            raise RangeError(f"data holds an integer that does not fit {dtype}") from None
        with np.errstate(all="ignore"):
            array = exact.astype(dtype)
            lost = ~np.isnan(exact) & ~np.isfinite(array) & (array != exact)
        misfits = exact[lost][:1].tolist()
    else:
        low, high = integer_range(dtype) if dtype in INTEGERS else (0, 1)
        misfits = []
        if float in kinds or (values and not low <= min(values) <= max(values) <= high):
            misfits = list(itertools.islice((v for v in values if not low <= v <= high or v != int(v)), 1))
        if float in kinds and high > _EXACT_FLOATS and not misfits:
            for value in (v for v in values if abs(v) >= _EXACT_FLOATS and type(v) is float):
                raise RangeError(f"data holds {value}, which may have lost digits; write it with no point or exponent")
        array = np.array([] if misfits else values, dtype)
    if misfits:
        raise RangeError(f"data holds {quoted(misfits[0])}, which does not fit {dtype}")
    return array


def to_array(body: TensorBody) -> Array:
    dtype, shape = body.dtype, None if body.shape is None else tuple(body.shape)
    if isinstance(body.data, bytes):
        if dtype is None or shape is None:
            raise DescriptorError("data given as bytes needs a dtype and a shape")
        strides = None if body.strides is None else tuple(body.strides)
        return TensorBuffer(body.data, TensorDescriptor(dtype, shape, strides, body.byte_offset)).numpy()
    if body.strides is not None or body.byte_offset:
        raise DescriptorError("strides and byte_offset apply only to data given as msgpack bytes")
    values, nesting = _flatten(body.data)
    if dtype in COMPLEX:
        if values and nesting[-1:] != (2,):
            raise ShapeError("write each complex number as [real, imaginary]")
        array = _convert(values, np.finfo(dtype).dtype).view(dtype)
        nesting = nesting[:-1] if values else nesting
    else:
        array = _convert(values, dtype)
    if shape is not None and (
        checked_size(shape, array.itemsize) != array.size
        or (len(nesting) > 1 and nesting != (shape if values else shape[: len(nesting)]))
    ):
        raise ShapeError(f"shape is {list(shape)}, but data has the shape {list(nesting)}")
    return array.reshape(nesting if shape is None else shape)


def to_document(array: Array, binary: bool) -> dict[str, Any]:
    """A dense array for a msgpack (`binary`) or JSON answer."""
    return {
        "dtype": NAMES[array.dtype],
        "shape": array.shape,
        "data": bytes_of(array) if binary else _listed(array.ravel()),
    }


def _listed(flat: Array) -> list[Any]:
    if flat.dtype in COMPLEX:
        return list(zip(_listed(flat.real), _listed(flat.imag)))
    if flat.dtype not in FLOATS:
        return list(flat.tolist())
    with np.errstate(invalid="ignore"):
        flat = flat.astype(FLOAT64)
    values: list[Any] = flat.tolist()
    for i in np.flatnonzero(~np.isfinite(flat)).tolist():
        values[i] = "NaN" if math.isnan(values[i]) else "Infinity" if values[i] > 0 else "-Infinity"
    return values
