"""Selects the device, and turns CuPy's errors into ours."""

from typing import Any

from tensorwire_schemas.errors import DeviceError, OutOfMemoryError, TensorwireError

OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation, and CUDA_ERROR_OUT_OF_MEMORY


def failure(status: int | None, text: object) -> TensorwireError:
    """A lack of memory fails one request. Most other errors leave the context unusable, so the server then exits."""
    return (OutOfMemoryError if status == OUT_OF_MEMORY else DeviceError)(f"CUDA failed: {text}")


class Guard:
    """Goes around every call into CUDA: a thread starts on device 0, and any thread may allocate or transfer."""

    def __init__(self, cupy: Any, index: int) -> None:
        self._device = cupy.cuda.Device(index)
        self._errors = cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError

    def __enter__(self) -> None:
        try:
            self._device.use()
        except self._errors as error:
            self.__exit__(None, error, None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, self._errors):
            raise failure(getattr(error, "status", None), error) from None
