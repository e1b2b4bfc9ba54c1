"""How an array gets to another device, or to another process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorwire_schemas.errors import DTypeError

from . import _record

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device


def to_device(x: LazyBuffer, device: Device, /, *, stream: None = None) -> LazyBuffer:
    """The array on that device: itself if it is there, and otherwise a copy."""
    return x if device is x.device else _record.upload(x.numpy(), None, device)


def pickled(x: LazyBuffer) -> Any:
    raise DTypeError("a remote array cannot be pickled; pickle x.numpy(), or store it with device.save()")
