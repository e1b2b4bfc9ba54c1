"""CuPy in this process, on the server's GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from ..measure import Call


class Gpu:
    def __init__(self, device: str) -> None:
        self._device = cupy.cuda.Device(int(device.removeprefix("cuda:")))
        self._device.use()

    def _finished(self, call: Call) -> Call:
        def waiting() -> object:
            result = call()
            self._device.synchronize()
            return result

        return waiting

    def eager(self, function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> Call:
        """A function of an array module and arrays, on copies of them."""
        held = [cupy.asarray(array) for array in arrays]
        return self._finished(lambda: function(cupy, *held))

    def copy(self, traffic: int) -> Call:
        """A device-to-device copy that reads and writes this many bytes in all."""
        source, target = cupy.ones(traffic // 2, np.uint8), cupy.empty(traffic // 2, np.uint8)
        return self._finished(lambda: cupy.copyto(target, source))
