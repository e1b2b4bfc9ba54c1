"""DLPack through NumPy, which refuses bfloat16 and float8. They pass as unsigned integers, and the code is swapped."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from .descriptor import DataType, DataTypeCode, DeviceNotHostAccessible, TensorDevice
from .dtypes import Array

_FOREIGN = (DataTypeCode.BFloat, DataTypeCode.Float8E4M3Fn)
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_FLAGS_OFFSET, _IS_COPIED = 24, 2

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _code(capsule: object) -> ctypes.c_uint8:
    """The type code inside a capsule that has not been consumed."""
    name = _name(capsule)
    return ctypes.c_uint8.from_address(_pointer(capsule, name) + _CODE_OFFSETS[name])


class _Producer(NamedTuple):
    capsule: object

    def __dlpack__(self, **options: object) -> object:
        return self.capsule


def export(array: Array, **options: Any) -> object:
    code = DataType.of(array.dtype).code
    capsule = (array.view(f"u{array.itemsize}") if code in _FOREIGN else array).__dlpack__(**options)
    _code(capsule).value = code
    return capsule


def mark_copied(capsule: object) -> object:
    """Tells the consumer that it has the memory to itself, if the capsule is of a version that can."""
    if (name := _name(capsule)) == b"dltensor_versioned":
        ctypes.c_uint64.from_address(_pointer(capsule, name) + _FLAGS_OFFSET).value |= _IS_COPIED
    return capsule


def adopt(tensor: Any) -> Array:
    """An array on the memory of any host tensor."""
    if not (device := TensorDevice(*tensor.__dlpack_device__())).is_host_accessible():
        raise DeviceNotHostAccessible(f"the tensor is on {device}; move it to the host first")
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # it is older than DLPack 1.0
        capsule = tensor.__dlpack__()
    return consume(capsule)


def consume(capsule: object) -> Array:
    """An array that takes over a capsule of host memory."""
    code = _code(capsule)
    own, code.value = code.value, DataTypeCode.UInt if code.value in _FOREIGN else code.value
    array = np.from_dlpack(_Producer(capsule))  # type: ignore[arg-type]
    return array.view(DataType(DataTypeCode(own), array.itemsize * 8).dtype)
