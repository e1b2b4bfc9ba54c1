"""Exchange with other libraries on the host: their tensors coming in, and the protocols by which they take ours."""

from __future__ import annotations

import sys
import warnings
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas import dlpack
from tensorwire_schemas.descriptor import TensorDevice
from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import ArgumentError, DTypeError, TensorwireError, quoted

from ._settings import Change, Setting

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._device import Device

_HOST = (1, 0)
_LARGE = 1 << 20
_ACTIONS = "allow", "warn", "raise"
_policy = Setting(("allow", _LARGE))


class ExchangeError(ArgumentError, BufferError):
    """The elements cannot be handed over in the way that was asked for."""


class ImplicitDownloadError(TensorwireError, RuntimeError):
    """Another library asked for a large array's elements, which `implicit_downloads` forbids."""

    code, status = "implicit_download", 422


class ImplicitDownloadWarning(RuntimeWarning):
    """Another library took a large array's elements."""


def implicit_downloads(action: Literal["allow", "warn", "raise"], *, over: int = _LARGE) -> Change:
    """Sets what happens when `np.asarray` or DLPack asks for an array of over that many bytes, in any thread.

    It takes effect at once. As a context manager, it lasts for the block. `Device.stats` counts such downloads.
    """
    if action not in _ACTIONS:
        raise ArgumentError(f"the action is one of {', '.join(_ACTIONS)}, not {quoted(action)}")
    if not isinstance(over, int | np.integer) or over < 0:
        raise ArgumentError(f"`over` is a number of bytes, not {quoted(over)}")
    return _policy.change((action, int(over)))


def _implicitly(x: LazyBuffer, copy: bool | None) -> Array:
    if copy is not None and not copy:
        raise ExchangeError("a remote array cannot be read without a copy")
    action, over = _policy.value
    if x.nbytes <= over:
        return x.numpy()
    if action != "allow":
        message = f"implicit download of {x.nbytes:,} bytes ({x.dtype} {x.shape}); if you mean it, call x.numpy()"
        if action == "raise":
            raise ImplicitDownloadError(message)
        warnings.warn(message, ImplicitDownloadWarning, stacklevel=3)
    array, device = x.numpy(), x.device
    with device._link.recording:
        device._implicit_downloads += 1
        device._implicit_bytes += array.nbytes
    return array


def to_numpy(x: LazyBuffer, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    return np.asarray(_implicitly(x, copy), dtype)


def to_dlpack(
    x: LazyBuffer,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Downloads a copy, and gives a capsule that owns it."""
    if dl_device is not None and tuple(dl_device) != _HOST:
        raise ExchangeError(f"a remote array can be exported only to the host, {_HOST}, not to {quoted(dl_device)}")
    if stream not in (None, -1):
        raise ExchangeError("the host has no streams, so `stream` must be None")
    return dlpack.mark_copied(dlpack.export(_implicitly(x, copy), max_version=max_version))


def dlpack_device(x: LazyBuffer, /) -> tuple[int, int]:
    """The host, where its capsules point. Told of the server's GPU, a consumer would look for that in this machine."""
    return _HOST


def _is_torch(obj: Any) -> bool:
    return isinstance(obj, getattr(sys.modules.get("torch"), "Tensor", ()))


def _elements(tensor: Any) -> Array:
    try:
        if _is_torch(tensor):
            tensor = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
        if TensorDevice(*tensor.__dlpack_device__()).is_host_accessible():
            return dlpack.adopt(tensor)
        return dlpack.consume(tensor.__dlpack__(max_version=(1, 0), dl_device=_HOST))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ExchangeError(f"cannot take the elements of this {type(tensor).__name__}: {error}") from None


def unwrapped(obj: Any) -> Any:
    """A torch tensor, or one that offers nothing but DLPack, as a NumPy array. Anything else is left as it is."""
    kind = type(obj)
    foreign = hasattr(kind, "__dlpack__") and (not hasattr(kind, "__array__") or _is_torch(obj))
    return _elements(obj) if foreign else obj


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> LazyBuffer:
    """An array with the present contents of any library's tensor. Only a remote array can be taken without a copy."""
    from ._creation import LazyBuffer, asarray  # type: ignore[attr-defined]  # the array class needs this module

    if not hasattr(x, "__dlpack__"):
        raise DTypeError(f"a {type(x).__name__} does not offer DLPack; use tw.asarray")
    if copy is False and not (type(x) is LazyBuffer and device in (None, x.device)):
        raise ExchangeError("a tensor cannot reach another device without a copy")
    return asarray(x if isinstance(x, LazyBuffer | np.ndarray) else _elements(x), device=device, copy=copy)
