"""What the namespace says about itself, for libraries that are written against the Array API."""

from typing import Any

from tensorwire_schemas.dtypes import COMPLEX128, FLOAT64, INT64, NAMES, NARROW, DType
from tensorwire_schemas.limits import MAX_RANK

from . import _device
from ._data_types import isdtype
from ._device import Device

__array_api_version__ = "2025.12"


class __array_namespace_info__:
    """The namespace's capabilities, devices and dtypes. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """As `tensorwire.default_device`, which connects if nothing is connected."""
        return _device.default_device()

    def devices(self) -> tuple[Device, ...]:
        """The open connections, oldest first. The last is the default."""
        default, earlier = _device.default_device(), [ref() for ref in _device._earlier]
        return (*[device for device in earlier if device is not None and not device._link.ended], default)

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """The dtype that each kind of value gets if none is given."""
        return {"real floating": FLOAT64, "complex floating": COMPLEX128, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """The standard's dtypes of a kind, by name. The narrow floats are not among the standard's."""
        standard = sorted(NAMES.keys() - NARROW, key=lambda dtype: ("biufc".index(dtype.kind), dtype.itemsize))
        return {NAMES[dtype]: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
