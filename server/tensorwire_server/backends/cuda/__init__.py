"""The CUDA back end."""

from tensorwire_schemas.errors import DeviceError

from .backend import CudaBackend
from .cublas import load_library

# Drivers before 530 limit a kernel's parameters to 4 KiB, which large fused kernels exceed.
_NO_GPU = (
    "Check that nvidia-smi lists the GPU, with driver 580 or newer for CUDA 13 (530 for CUDA 12). "
    "In a container, install the NVIDIA Container Toolkit and pass the GPU in. To use the CPU, pass --device cpu."
)
_NO_LIBRARY = 'Install tensorwire with the "cuda13" or "cuda12" extra, which brings CuPy and the CUDA libraries.'


def open_cuda(index: int) -> CudaBackend:
    try:
        import cupy
        import cupyx
        from cuda.bindings import driver

        from . import nvrtc
    except ImportError as error:
        raise DeviceError(f"cannot import the CUDA packages ({error}). {_NO_LIBRARY}") from None
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"no working GPU ({error}). {_NO_GPU}") from None
    if index >= count:
        raise DeviceError(f"there is no cuda:{index}; this machine has {count} GPUs. {_NO_GPU}")
    try:
        compiler = f"NVRTC {nvrtc.version()}"
        cublas = load_library()
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"cannot load a CUDA library ({error}). {_NO_LIBRARY}") from None
    return CudaBackend(index, cupy, cupyx, cublas, driver, nvrtc.compile_cubin, compiler)
