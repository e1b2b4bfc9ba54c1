"""Cases that are written as one line of Python, and the named inputs that they use."""

import ast
import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np
import torch

from .measure import WrongResult, check
from .peers.local import finished, to_numpy, to_torch

SIDES = {"large": (1501, 1777), "small": (13, 17)}
WRITTEN = "w"
"""The one input that a case may write to. A line that ends in a statement has it as its result."""

_TYPED = frozenset("xywab")
_NARROW = "float16", "bfloat16"
_Q8_0 = gguf.GGMLQuantizationType.Q8_0


class Case(NamedTuple):
    ours: str
    """In which `xp` is tensorwire."""
    theirs: str = ""
    """By default the same line, with the peer as `xp`. It may also use `np`, `torch`, its functions `f`, and `gguf`."""
    dtype: str = "float32"
    """Of x, y, w, a and b."""

    @property
    def name(self) -> str:
        return f"`{self.ours.replace('xp.', 'tw.')}`" + ("" if self.dtype == "float32" else f", {self.dtype}")

    @property
    def peer(self) -> str:
        """torch has the narrow floats: NumPy lacks one, and has no fast code for the other."""
        return "torch" if self.dtype in _NARROW or {"torch", "f"} & _names(self.theirs) else "NumPy"

    def attributes(self) -> set[str]:
        """What our line uses, as "xp.nn.relu" for a function and ".sum" for a method."""
        found = [ast.unparse(node) for node in ast.walk(ast.parse(self.ours)) if isinstance(node, ast.Attribute)]
        return {path if path.startswith("xp.") and "(" not in path else path[path.rindex(".") :] for path in found}


def _names(line: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name)}


def _makers(size: str, rng: np.random.Generator) -> dict[str, Callable[[], np.ndarray]]:
    def floats(*shape: int) -> Callable[[], np.ndarray]:
        return lambda: rng.random(shape, np.float32) * np.float32(0.8) + np.float32(0.1)

    def integers(high: int, *shape: int, dtype: str = "int64") -> Callable[[], np.ndarray]:
        return lambda: rng.integers(0, high, shape, dtype)

    r, c = SIDES[size]
    batch, channels, side, tokens = (5, 37, 83, 301) if size == "large" else (1, 3, 7, 5)
    return {
        **dict.fromkeys("xyw", floats(r, c)),
        "signed": lambda: rng.standard_normal((r, c), np.float32) * 3,
        "above_one": lambda: floats(r, c)() + 1,
        "tall": floats(c, r),
        "wide": floats(r + 2, 2 * c),
        "row": floats(c),
        "column": floats(r, 1),
        "points": floats(r * c // 3, 3),
        "cube": floats(r // 13, 15, c),
        "a": floats(r // 2, c // 2),
        "b": floats(c // 2, r // 2 + 7),
        "stack": floats(r // 4, 31, 31),
        "i": integers(1 << 20, r, c, dtype="int32"),
        "j": lambda: integers(9, r, c, dtype="int32")() + 1,
        **dict.fromkeys("pq", lambda: rng.random((r, c)) < 0.5),
        "keep": lambda: rng.random(r) < 0.5,
        "rows": lambda: rng.permutation(r),
        "columns": lambda: rng.permutation(c),
        "at_rows": integers(r, r * c // 8),
        "at_columns": integers(c, r * c // 8),
        "places": lambda: rng.permuted(np.indices((r, c))[1], axis=1),
        "images": floats(batch, channels, side, side + 2),
        "filters": floats(channels, channels, 3, 3),
        "signals": floats(batch, channels, side * side),
        "taps": floats(channels, channels, 5),
        **dict.fromkeys(("query", "key", "value"), floats(batch, 3, tokens, 40)),
        "dense": lambda: gguf.dequantize(named_input("blocks", size), _Q8_0),
        "blocks": lambda: gguf.quantize(floats(r, c // 32 * 32 + 32)(), _Q8_0),
        "vectors": floats(3, c // 32 * 32 + 32),
    }


_INPUTS = frozenset(_makers("small", np.random.default_rng(0)))


@functools.cache
def named_input(name: str, size: str, dtype: str = "float32") -> np.ndarray:
    if dtype == "float32":
        return _makers(size, np.random.default_rng(zlib.crc32(name.encode())))[name]()
    values = named_input(name, size)
    match np.dtype(dtype).kind if name in _TYPED else None:
        case None:
            return values
        case "b":
            return values < 0.5
        case "i" | "u":
            return (values * 100).astype(dtype)
        case "c":
            return (values + 1j * values[::-1]).astype(dtype)
    return values.astype(dtype)


def bind(line: str, size: str, dtype: str, convert: Callable[[np.ndarray], Any], **modules: Any) -> Callable[[], Any]:
    """The line as a function, on converted copies of the inputs that it names. `r` and `c` are the sides of x."""
    inputs = {name: convert(named_input(name, size, dtype)) for name in sorted(_names(line) & _INPUTS)}
    *steps, last = line.split("; ")
    steps += [f"return {last}"] if isinstance(ast.parse(last).body[0], ast.Expr) else [last, f"return {WRITTEN}"]
    scope = {"np": np, "ml_dtypes": ml_dtypes, **dict(zip("rc", SIDES[size])), **modules, **inputs}
    exec(f"def line({', '.join(f'{name}={name}' for name in inputs)}): {'; '.join(steps)}", scope)
    return scope["line"]


def peer_call(case: Case, size: str, device: str) -> Callable[[], Any]:
    line = case.theirs or case.ours
    if case.peer == "NumPy":
        return bind(line, size, case.dtype, np.copy, xp=np, gguf=gguf, Q8_0=_Q8_0)
    modules: Mapping[str, Any] = {"xp": torch, "torch": torch, "f": torch.nn.functional}
    return finished(bind(line, size, case.dtype, lambda array: to_torch(array, device), **modules), device)


def results(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def check_results(who: str, found: Any, expected: Any) -> None:
    """Floats may differ by what the peer's order of summing and its rounding explain. The rest must be equal."""
    for ours, theirs in zip(map(to_numpy, results(found)), map(to_numpy, results(expected)), strict=True):
        rtol = 0 if theirs.dtype.kind in "biu" else 2e-2 if theirs.dtype.name in _NARROW else 2e-4
        if theirs.dtype.name in _NARROW:
            if ours.dtype != theirs.dtype:
                raise WrongResult(f"{who} gave {ours.dtype}, not {theirs.dtype}")
            ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
        check(who, ours, theirs, rtol=rtol, atol=rtol / 50)
