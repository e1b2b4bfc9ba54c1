"""Builds the stand-in's libraries and kernels with g++."""

import ctypes
import functools
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
ARCHITECTURES = "sm_80", "sm_90"

_FLAGS = "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-ffp-contract=off", "-fno-exceptions", f"-I{HERE}"
_KERNEL_FLAGS = (
    "-O0", "-nostdlib", "-nostdinc", "-fno-asynchronous-unwind-tables", "-include", "shim.h",
    "-fsanitize=alignment,bounds,shift,signed-integer-overflow,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
)  # fmt: skip
_SIGNATURE = re.compile(r"__launch_bounds__\((\d+)\) kernel\((.*?)\)")
_SCALARS = {"signed long long": "integer", "double": "real"}

_workers = ThreadPoolExecutor(2)


@functools.cache
def find_nvrtc():
    """The product's NVRTC module, or None if NVRTC is not installed."""
    try:
        from tensorwire_server.backends.cuda import nvrtc

        nvrtc.version()
    except (ImportError, RuntimeError, OSError):
        return None
    return nvrtc


def build(source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.so")
        command = ["g++", *_FLAGS, "-xc++", "-", "-o", out, *flags]
        result = subprocess.run(command, input=source, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"g++ failed: {result.stderr}")
        return out.read_bytes()


def load(image, mode=ctypes.RTLD_LOCAL):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(image)
        file.flush()
        return ctypes.CDLL(file.name, mode)


@functools.cache
def libraries():
    """The runtime, loaded so that kernels find its symbols and libm's; and the image of cuBLAS."""
    runtime, cublas = _workers.map(
        lambda name: build((HERE / name).read_text(), "-O1", "-Wl,--no-as-needed", "-lm"),
        ("runtime.cpp", "cublas.cpp"),
    )
    runtime = load(runtime, ctypes.RTLD_GLOBAL)
    runtime.standin_run.argtypes = ctypes.c_void_p, ctypes.c_void_p
    runtime.standin_run.restype = ctypes.c_char_p
    return runtime, cublas


def _entry(source):
    """What follows a kernel's source: a call that unpacks its arguments, and what a launch must satisfy."""
    bounds, params = _SIGNATURE.search(source).groups()
    types = [param.rpartition(" ")[0] for param in params.split(", ")]
    fields = ["pointer" if kind.endswith("*") else _SCALARS[kind] for kind in types]
    arguments = ", ".join(f"({kind})a[{i}].{field}" for i, (kind, field) in enumerate(zip(types, fields)))
    waits = "__syncthreads" in source or "__shfl" in source
    shared = "__start_standin_shared, __stop_standin_shared" if "__shared__" in source else "nullptr, nullptr"
    return f"""
        static void thread(const Argument* a) {{ kernel({arguments}); }}
        Kernel standin_kernel = {{thread, {int(waits)}, {shared}}};
        const char* standin_parameters = "{" ".join(fields)}";
        int standin_bounds = {bounds};
    """


def compile_kernel(source, architecture):
    """Stands for `nvrtc.compile_cubin`, which must accept the source too. Gives a shared library."""
    nvrtc = find_nvrtc()
    cubins = [_workers.submit(nvrtc.compile_cubin, source, each) for each in ARCHITECTURES] if nvrtc else []
    image = build(source + _entry(source), *_KERNEL_FLAGS)
    for cubin in cubins:
        cubin.result()
    return image
