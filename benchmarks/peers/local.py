"""torch in this process, on the server's device."""

from collections.abc import Callable
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import torch

from ..report import Skipped

Result = TypeVar("Result")


def require_torch(device: str) -> None:
    if device != "cpu" and not torch.cuda.is_available():
        raise Skipped(f"this build of torch cannot use {device}")


def to_torch(array: np.ndarray, device: str) -> torch.Tensor:
    """A copy."""
    if array.dtype == ml_dtypes.bfloat16:
        return to_torch(array.view(np.int16), device).view(torch.bfloat16)
    return torch.from_numpy(array).to(device, copy=True)


def to_numpy(value: Any) -> np.ndarray:
    """From torch, tensorwire or NumPy."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.dtype == torch.bfloat16:
        return to_numpy(value.view(torch.int16)).view(ml_dtypes.bfloat16)
    return value.cpu().numpy()


def finished(call: Callable[[], Result], device: str) -> Callable[[], Result]:
    """The call, made to return only once the device has done its work."""

    def waiting() -> Result:
        result = call()
        torch.cuda.synchronize(device)
        return result

    return call if device == "cpu" else waiting
