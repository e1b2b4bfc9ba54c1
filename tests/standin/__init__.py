"""Runs the real CUDA back end, and the CUDA source that it generates, on the CPU. It is not a GPU.

It finds missing and divergent barriers, reads of unset shared or device memory, launches that do not fit their
kernel, missing waits, breaches of the rules of capture, undefined arithmetic, and accesses beyond an allocation. It
cannot find an overrun that stays within the pool's rounding or a plan's arena, and it says nothing of speed, of the
last bits of CUDA's math functions, or of how the real CuPy, cuBLAS and driver behave.
"""

import importlib.machinery
import importlib.util
import sys

from tensorwire_server.backends import cuda

from . import fake_cupy, fake_driver, toolchain


def open_standin(index=0, edit=lambda source: source):
    """Stands for `open_cuda`. A test can plant a fault with `edit`, which is given each kernel's source."""
    nvrtc = toolchain.find_nvrtc()
    compiler = f"g++, and NVRTC {nvrtc.version()} as a check" if nvrtc else "g++; NVRTC is not installed"

    def compile_kernel(source, architecture):
        return toolchain.compile_kernel(edit(source), architecture)

    context = fake_cupy.Context()
    return cuda.CudaBackend(index, *fake_cupy.create(context), fake_driver.Driver(context), compile_kernel, compiler)


def main(open_cuda=open_standin):
    """The `tensorwire` command, with the stand-in as cuda:0."""
    from tensorwire_server import cli

    cuda.open_cuda = open_cuda
    # The server looks for CuPy before it opens a GPU. An empty one serves, and keeps the real one out.
    sys.modules["cupy"] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("cupy", None))
    cli.main()
