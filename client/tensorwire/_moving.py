"""How an array gets to another device, or to another process."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.errors import ArgumentError, DTypeError, TransportError, quoted
from tensorwire_schemas.messages import MAX_OFFERED

from . import _array, _device, _record, _watching
from ._tracers import refuse_while_tracing

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device


def to_device(x: LazyBuffer, device: Device, /, *, stream: None = None) -> LazyBuffer:
    """The array on that device: itself if it is there, and otherwise a copy, which has arrived when this returns.

    It goes from server to server if that of `device` lists the other among its peers, and else through this client.
    """
    if not isinstance(device, _device.Device) or stream is not None:
        raise ArgumentError(f"to_device takes a device from tw.connect and no stream, not {quoted(stream or device)}")
    return x if device is x.device else moved([x], device)[0]


def moved(arrays: Sequence[LazyBuffer], device: Device) -> list[LazyBuffer]:
    """Copies, on another device, of arrays that share one."""
    refuse_while_tracing("move an array")
    for x in arrays:
        _watching.refuse_watched(x._cell)
    copies: list[LazyBuffer] = []
    for start in range(0, len(arrays), MAX_OFFERED):
        batch = arrays[start : start + MAX_OFFERED]
        copies += _pulled(batch, device) or [_record.upload(x.numpy(), None, device) for x in batch]
    return copies


def _offered(arrays: Sequence[LazyBuffer]) -> tuple[_record.Cell, str]:
    """An offer, which lasts until it is collected or dropped, and its key."""
    source, dense = arrays[0].device, [x if x._layout is None else x.copy() for x in arrays]
    offer = _record.Cell(source, source._link.new_handle(), _record.UNKNOWN)
    return offer, source._link.ask_after_tape(
        lambda: {"type": "offer", "handles": tuple([x._cell.handle for x in dense]), "handle": offer.handle}
    )


def _pulled(arrays: Sequence[LazyBuffer], device: Device) -> list[LazyBuffer] | None:
    """None if the servers are not peers. The receiver gets a key that reads these arrays once, and no token."""
    source, link = arrays[0].device, device._link
    if not (link.welcome.has_peers and source._link.welcome.server):
        return None
    offer, key = _offered(arrays)
    cells = [_record.Cell(device, link.new_handle(), x._spec) for x in arrays]
    pull = {"type": "pull", "server": source._link.welcome.server, "key": key}
    types = tuple([(NAMES[x.dtype], x.shape) for x in arrays])
    link.release_inputs()
    try:
        unreachable = link.ask({**pull, "types": types, "new": tuple([cell.handle for cell in cells])})
    except BaseException as error:
        del offer, cells  # a traceback that is kept must not keep their memory
        if isinstance(error, TransportError):
            raise TransportError(f"cannot move an array from {source} to {device}: {error}") from None
        raise
    if unreachable is None:
        return [_array.LazyBuffer(cell, cell.spec) for cell in cells]
    if unreachable:
        warnings.warn(
            f"the array travels through this client, as {device} cannot reach its peers at {', '.join(unreachable)}",
            RuntimeWarning,
            stacklevel=4,
        )
    return None


def pickled(x: LazyBuffer) -> Any:
    raise DTypeError("a remote array cannot be pickled; pickle x.numpy(), or store it with device.save()")
