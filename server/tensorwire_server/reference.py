"""The meaning of each primitive, written plainly against the NumPy API, which CuPy shares."""

import math
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INTEGERS, NARROW, Array, DType, integer_range
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.trace import Value

from . import routines
from .failures import Errors, Faults, fault

_REDUCERS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_erf = np.vectorize(math.erf, otypes=[FLOAT64])  # NumPy has none


def _cast(xp: Any, x: Any, value: Value) -> Any:
    if x.dtype not in FLOATS or value.dtype not in INTEGERS:
        return x.astype(value.dtype, order="C")
    low, high = integer_range(value.dtype)
    inside = xp.where((x > float(low)) & (x < float(high)), x, 0).astype(value.dtype)
    return xp.where(x >= float(high), value.dtype.type(high), xp.where(x <= float(low), value.dtype.type(low), inside))


def evaluate(xp: Any, value: Value, operands: Sequence[Any]) -> Any:
    """The result of a primitive that only computes: one that is not a leaf, `view`, `update` or `bounded`."""
    op = value.op
    if op == "cast":
        return _cast(xp, operands[0], value)
    if op == "bitcast":
        return operands[0].view(value.dtype)
    if op == "where":
        return xp.where(*operands)
    if op == "take":
        return xp.take(*operands, axis=value.params)
    if operands[0].dtype in NARROW:
        operands = [operand.astype(FLOAT32) for operand in operands]
    if op == "reduce":
        combine, axes = value.params
        result = getattr(xp, _REDUCERS[combine])(operands[0], axis=axes)
    elif op == "matmul":
        shapes = value.params.matrices(*[operand.shape for operand in operands])
        result = xp.matmul(*[operand.reshape(shape) for operand, shape in zip(operands, shapes)]).reshape(value.shape)
    elif op == "divide" and value.dtype in INTEGERS:
        result = (operands[0] - xp.fmod(*operands)) // operands[1]
    elif op == "erf":
        result = _erf(*operands)
    else:
        result = getattr(xp, op)(*operands)
    return result if result.dtype == value.dtype else result.astype(value.dtype)


def _strided(dense: Array, dtype: DType, layout: Layout, offset: Sequence[Array]) -> Array:
    size = dtype.itemsize
    start = layout.offset + (int(offset[0]) if offset else 0)
    strides = [stride * size if dim > 1 else 0 for dim, stride in zip(layout.shape, layout.strides)]
    return np.ndarray(layout.shape, dtype, dense.reshape(-1).view(BOOL).data, start * size, strides)


def _scatter(target: Array, indices: Array, values: Array, combine: str) -> None:
    outer, _, inner = chosen = np.nonzero((indices >= 0) & (indices < target.shape[1]))
    if combine == "add":
        np.add.at(target, (outer, indices[chosen], inner), values[chosen])
    else:
        target[outer, indices[chosen], inner] = values[chosen]


def interpret(
    values: Sequence[Value], inputs: dict[Value, Array], ints: Sequence[int], floats: Sequence[float]
) -> Generator[None, None, dict[Value, Array]]:
    """Runs primitives one by one on the host. It pauses now and then, and raises `Faults`."""
    arrays = dict(inputs)
    faults: Errors = {}
    for first in range(0, len(values), 64):
        if first:
            yield
        with np.errstate(all="ignore"):
            for value in values[first : first + 64]:
                if value not in arrays:
                    arrays[value] = _step(value, arrays, floats if value.dtype == FLOAT64 else ints, faults)
    if faults:
        raise Faults(faults)
    return arrays


def _step(value: Value, arrays: dict[Value, Array], scalars: Sequence[float], faults: Errors) -> Array:
    if value.size == 0 or value.op == "empty":
        return np.zeros(value.shape, value.dtype)
    operands = [arrays[operand] for operand in value.inputs]
    match value.op:
        case "scalar":
            return np.array(scalars[value.params], value.dtype)
        case "const":
            return np.array(value.params, value.dtype)
        case "iota":
            return np.arange(value.size, dtype=value.dtype)
        case "view":
            return _strided(operands[0], value.dtype, value.params, operands[1:])
        case "update":
            result = operands[0].copy()
            _strided(result, operands[1].dtype, value.params, operands[2:])[...] = operands[1]
            return result
        case "scatter":
            (combine, layout), (base, indices, values) = value.params, operands[:3]
            result = base.copy()
            _scatter(_strided(result, values.dtype, layout, operands[4:]), indices, values, combine)
            return result
        case "library":
            result = np.zeros(value.shape, value.dtype)
            try:
                routines.call(np, value, operands, result)
            except Faults as error:
                faults.update(error.errors)
            return result
        case "bounded":
            (x,), (low, high, _) = operands, value.params
            if (outside := (x < low) | (x > high)).any():
                faults[value] = fault(value, int(x[outside][0]))
            return np.asarray(np.where(outside, low, x), order="C")
    return np.asarray(evaluate(np, value, operands), order="C")
