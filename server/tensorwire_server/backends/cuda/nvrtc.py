"""Compiles CUDA C. This needs no GPU.

CuPy's own compiler is not used because it always flushes denormals to zero.
"""

from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory


def _call(function: Any, *args: object) -> list[Any]:
    status, *results = function(*args)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed: {status.name}")
    return list(results)


def version() -> str:
    return ".".join(map(str, _call(nvrtc.nvrtcVersion)))


def compile_cubin(source: str, architecture: str) -> bytes:
    """Machine code for an architecture such as "sm_90"."""
    return _compile(source, architecture, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)


def compile_ptx(source: str, architecture: str) -> str:
    """The assembly from which that machine code is made."""
    return _compile(source, architecture, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)[:-1].decode()


def _compile(source: str, architecture: str, get_size: Any, get: Any) -> bytes:
    options = [f"--gpu-architecture={architecture}", "--fmad=false", "--std=c++17", "--minimal"]
    if "#include" in source:
        options.append(f"--include-path={find_nvidia_header_directory('cudart')}")
    (program,) = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(*_call(nvrtc.nvrtcGetProgramLogSize, program))
            _call(nvrtc.nvrtcGetProgramLog, program, log)
            raise RuntimeError(f"NVRTC cannot compile for {architecture}: {log[:-1].decode(errors='replace')}")
        result = bytearray(*_call(get_size, program))
        _call(get, program, result)
        return bytes(result)
    finally:
        _call(nvrtc.nvrtcDestroyProgram, program)
