"""Our declarations of cuBLAS against its header. This needs the cuda13 extra, which is large, but no GPU."""

import ctypes
import re
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from tensorwire_server.backends.cuda.cublas import SIGNATURES


def test_the_signatures_are_those_of_the_header():
    text = Path(find_nvidia_header_directory("cublas"), "cublas_api.h").read_text()

    def kind(parameter):
        if re.search(r"\*|cublasHandle_t|cudaStream_t", parameter):
            return ctypes.c_void_p
        return ctypes.c_size_t if "size_t" in parameter else ctypes.c_longlong if "long" in parameter else ctypes.c_int

    for name, argtypes in SIGNATURES.items():
        parameters = re.search(rf"CUBLASWINAPI\s+{name}\((.*?)\);", text, re.DOTALL)[1]
        assert [kind(parameter) for parameter in parameters.split(",")] == argtypes, name
