"""New Python processes, with their files in the system's cache. The cold start runs from launching Python
to reading its first printed result, which the embedded server computes. Imports are timed inside the process.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from .measure import PLAIN, check, take_turns
from .report import Row, compare
from .servers import environment

_FIRST_RESULT = "import {} as xp; print((xp.asarray([1.0, 2.0, 3.0]) + 1).tolist())"
_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
_MODULES = {"tensorwire": "tensorwire", "NumPy": "numpy"}


def _launch(program: str, device: str) -> tuple[float, str]:
    """The seconds until the program prints a line, and that line."""
    command, variables = [sys.executable, "-u", "-c", program], environment(TENSORWIRE_DEVICE=device)
    start = time.perf_counter()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return seconds, line


def _first_result(module: str, device: str) -> float:
    seconds, line = _launch(_FIRST_RESULT.format(module), device)
    check(module, json.loads(line), np.asarray([1.0, 2.0, 3.0]) + 1)
    return seconds


def _import(module: str, device: str) -> float:
    return float(_launch(_IMPORT.format(module), device)[1])


def run(device: str) -> Iterator[Row]:
    for work, sample in (("launch to first result", _first_result), ("`import`", _import)):
        turns = {name: partial(sample, module, device) for name, module in _MODULES.items()}
        take_turns(turns, 1)  # fills the caches
        yield compare(work, take_turns(turns, PLAIN.rounds), "NumPy")
