"""Back ends: the few things that differ between a CPU and a GPU."""

import importlib.util
import logging

from tensorwire_schemas.errors import DeviceError

from .base import Backend

log = logging.getLogger("tensorwire")


def open_backend(device: str, threads: int | None = None) -> Backend:
    """Opens "cpu", "cuda:N" or "auto". Only "auto" may end up on the CPU for want of a GPU, and it says so."""
    if device != "cpu":
        try:
            if importlib.util.find_spec("cupy") is None:
                raise DeviceError(
                    'CuPy is not installed; for a GPU, install tensorwire with the "cuda13" or "cuda12" extra'
                )
            from .cuda import open_cuda

            return open_cuda(int(device.partition(":")[2] or 0))
        except DeviceError as error:
            if device != "auto":
                raise
            log.info("Using the CPU: %s", error)
    from .cpu import CpuBackend

    return CpuBackend(threads)
