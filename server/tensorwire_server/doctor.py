"""Checks a device by running each kind of kernel on it, against NumPy."""

import functools
import logging
import math
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorwire_schemas import __version__
from tensorwire_schemas.dtypes import Array, as_dtype
from tensorwire_schemas.errors import DeviceError, IndexingError, LinAlgError
from tensorwire_schemas.graph import encode_graph

from .backends import open_backend
from .backends.base import Backend
from .engine import Call, Engine
from .executor import finish
from .memory import Pool

log = logging.getLogger("tensorwire")

_ADVICE = (
    "Reinstall tensorwire with the extra that matches the driver (see nvidia-smi), and run `tensorwire doctor`. "
    "If it still fails, report its output; do not trust this device's results."
)
_REVERSE_AND_ADD_MAX = [
    ["DefineGlobal", 0, "f32"], ["DefineLocal", 301, "f32"], ["Special", "ThreadIdx"], ["Special", "BlockIdx"],
    ["Binary", "mul", 3, [301, "i32"], "i32"], ["Binary", "add", 4, 2, "i32"], ["Load", 0, 5, "f32"],
    ["Store", 1, 2, 6, "f32"], ["ReduceLocal", "max", 6, "f32"], ["Binary", "sub", [300, "i32"], 2, "i32"],
    ["Load", 1, 9, "f32"], ["Binary", "add", 10, 8, "f32"], ["Store", 0, 5, 11, "f32"],
]  # fmt: skip


class Check(NamedTuple):
    name: str
    inputs: Sequence[Array]
    nodes: Sequence[tuple[Any, ...]]
    """They follow the inputs, and the last is the result."""
    expected: Callable[..., Any]
    tolerance: float = 0


def _softmax(x: Array) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _checks(quick: bool) -> Iterator[Check]:
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 67, 301), np.float32)
    transposed = ("matrix_transpose", (1,))
    yield Check("elementwise arithmetic", [a, b], [("multiply", (0, 1)), ("add", (2, 0))], lambda x, y: x * y + x)
    yield Check("row reductions", [a], [("softmax", (0,))], _softmax, 1e-5)
    yield Check("column reductions", [a], [("max", (0,), {"axis": 0})], lambda x: x.max(0))
    yield Check("matrix product", [a, b], [transposed, ("matmul", (0, 2))], lambda x, y: x @ y.T, 1e-5)
    if quick:
        return
    large = random.standard_normal(3_000_001, np.float32)
    whole = random.integers(-1000, 1000, (2, 67, 301), np.int32)
    yield Check("transfers", [large], [("copy", (0,))], lambda x: x)
    yield Check("denormals", [a * np.float32(1e-39)], [("add", (0, 0))], lambda x: x + x)
    yield Check(
        "math functions",
        [a],
        [("tanh", (0,)), ("exp", (1,)), ("sin", (2,))],
        lambda x: np.sin(np.exp(np.tanh(x))),
        1e-5,
    )
    yield Check("integer division", list(whole), [("floor_divide", (0, 1))], lambda x, y: x // y)
    yield Check("transposes", [a, b.reshape(301, 67)], [transposed, ("add", (0, 2))], lambda x, y: x + y.T)
    yield Check("split reductions", [large], [("sum", (0,))], lambda x: np.float32(math.fsum(x)), 1e-6)
    yield Check("argmax", [a], [("argmax", (0,), {"axis": 1})], lambda x: x.argmax(1))
    yield Check("take", [a, whole[0, 0] % 67], [("take", (0, 1), {"axis": 0})], lambda x, i: x[i])
    yield Check("writes", [a, b], [("concat", (0, 1), {"axis": 1})], lambda x, y: np.concatenate([x, y], 1))
    yield Check("vector product", [a[0, :67], b], [("matmul", (0, 1))], np.matmul, 1e-5)
    shuffled = random.permuted(np.indices(a.shape)[1], axis=1)
    yield Check(
        "scatter", [a, shuffled, b], [("scatter_add", (0, 1, 2), {"axis": 1})],
        lambda x, i, y: x + np.take_along_axis(y, i.argsort(1), 1),
    )  # fmt: skip
    for keys in (a, a.astype(float)):
        nodes: list[tuple[Any, ...]] = [("top_k", (0,), {"k": 3, "largest": False}), ("slot", (1,), {"index": 1})]
        yield Check(f"{keys.dtype} top-k", [keys], nodes, lambda x: x.argsort(1, stable=True)[:, :3])
    nodes = [("quantize", (0,), {"format": "q8_0"}), ("dequantize", (1,), {"format": "q8_0"})]
    yield Check("quantized blocks", [a[:, :288]], nodes, lambda x: x, 0.01)
    yield Check(
        "convolution", [a[None], b[:9, :201].reshape(9, 67, 3)], [("conv1d", (0, 1), {"stride": 2})],
        lambda x, w: np.einsum("bcik,ock->boi", sliding_window_view(x, 3, 2)[:, :, ::2], w), 1e-5,
    )  # fmt: skip
    launch = {"instrs": _REVERSE_AND_ADD_MAX, "grid_dim": 67, "block_dim": 301}
    yield Check("custom kernels", [a], [("kernel", (0,), launch)], lambda x: x[:, ::-1] + x.max(1, keepdims=True))
    yield Check("sorting", [a], [("sort", (0,))], np.sort)
    yield Check("running sums", [whole], [("cumulative_sum", (0,), {"axis": 2})], lambda x: x.cumsum(2))
    square = a[:, :67].astype(float)
    yield Check("linear systems", [square, b], [("solve", (0, 1))], np.linalg.solve, 1e-9)
    yield Check("singular values", [a], [("svdvals", (0,))], np.linalg.svdvals, 1e-4)
    yield Check("Fourier transforms", [a], [("rfft", (0,))], np.fft.rfft, 1e-5)
    yield Check("complex numbers", [a + 1j * b], [("multiply", (0, 0))], np.square, 1e-5)
    for name, tolerance in (("float16", 2e-3), ("bfloat16", 2e-2), ("float8_e4m3fn", 0.2), ("float64", 1e-12)):
        dtype = as_dtype(name)
        pair = a[:66].reshape(2, 3, 11, 301).astype(dtype), b[:33].reshape(3, 301, 11).astype(dtype)
        yield Check(f"{dtype} arithmetic", pair[:1], [("multiply", (0, 0))], lambda x: x * x)
        yield Check(
            f"{dtype} batched product", pair, [("matmul", (0, 1))],
            lambda x, y: (x.astype(float) @ y.astype(float)).astype(x.dtype), tolerance,
        )  # fmt: skip


def _run(engine: Engine, inputs: Sequence[Array], nodes: Sequence[tuple[Any, ...]]) -> Array:
    graph = encode_graph([*[("tensor",)] * len(inputs), *nodes], fetch=[len(inputs) + len(nodes) - 1])
    call = Call(graph, [engine.pool.upload(array) for array in inputs], 0, [False] * len(inputs), 0)
    (result,) = finish(engine.run(call)).fetched
    result.report()
    return engine.pool.download(result)


def _compare(engine: Engine, check: Check) -> str | None:
    got = _run(engine, check.inputs, check.nodes)
    with np.errstate(all="ignore"):
        want = np.asarray(check.expected(*check.inputs))
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"gave {got.dtype} {got.shape}, not {want.dtype} {want.shape}"
    got, want = got.astype(complex), want.astype(complex)
    error = np.abs(got - want).max() / np.abs(want).max()
    return None if error <= check.tolerance else f"differs from NumPy by {error:.1e} of the largest value"


def _raises(engine: Engine, error: type[Exception], op: str, *inputs: Array) -> str | None:
    try:
        _run(engine, inputs, [(op, tuple(range(len(inputs))))])
    except error:
        return None
    return f"gave a result, and no {error.__name__}"


def examine(backend: Backend, quick: bool) -> Iterator[tuple[str, str | None]]:
    """Each check's name, and what went wrong, if anything."""
    engine = Engine(Pool(backend, backend.capacity()), "compiled")
    trials: list[tuple[str, Callable[[], str | None]]] = [
        (check.name, functools.partial(_compare, engine, check)) for check in _checks(quick)
    ]
    if not quick:
        trials.append(("index checks", lambda: _raises(engine, IndexingError, "take", np.ones(4), np.array([1, 4]))))
        trials.append(("singular matrices", lambda: _raises(engine, LinAlgError, "inv", np.ones((3, 3)))))
    for name, trial in trials:
        try:
            problem = trial()
        except Exception as error:  # whatever a broken installation raises is the diagnosis
            problem = f"{type(error).__name__}: {error}"
        yield name, problem


def require_working(backend: Backend) -> None:
    """The start-up check. The plain path must work; a fast path that disagrees with it stays off."""
    for name, problem in examine(backend, quick=True):
        if problem is not None:
            raise DeviceError(f"{backend.name} failed its start-up check of {name}: {problem}. {_ADVICE}")
    for path, why in backend.try_fast_paths().items():
        if why is not None:
            log.warning("%s is off, and the plain path is used in its place: %s", path, why)


def report(device: str, threads: int | None) -> bool:
    """Prints a diagnosis, and returns whether all is well."""
    print(
        f"{'tensorwire':<12}{__version__}, Python {platform.python_version()}, NumPy {np.__version__}",
        flush=True,
    )
    backend = open_backend(device, threads)
    for key, text in {"device": backend.name, **backend.describe()}.items():
        print(f"{key:<12}{text}")
    print()
    for path, why in backend.try_fast_paths().items():  # first, so that the checks run as a server's requests would
        print(f"on      {path}" if why is None else f"OFF     {path}: {why}; the plain path is used", flush=True)
    failures, start = 0, time.perf_counter()
    for name, problem in examine(backend, quick=False):
        print(f"ok      {name}" if problem is None else f"FAILED  {name}: {problem}", flush=True)
        failures += problem is not None
    print(
        f"\n{failures} checks failed. {_ADVICE}"
        if failures
        else f"\nAll checks passed in {time.perf_counter() - start:.1f} s."
    )
    return not failures
