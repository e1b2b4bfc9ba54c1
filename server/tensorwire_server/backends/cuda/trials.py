"""Compares each fast path with the plain one, on the device at hand."""

import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorwire_schemas.buffer import bytes_of
from tensorwire_schemas.codec import fill
from tensorwire_schemas.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8, Array, DType
from tensorwire_schemas.errors import DeviceError
from tensorwire_schemas.layout import Layout

from ..commands import Command, Copy, Frame, Grid, Launch, Memory, Place, Product, Word
from .replay import FIRST_PERIOD
from .transfers import STAGING_BYTES

if TYPE_CHECKING:
    from .backend import CudaBackend

Switch = Callable[[bool], None]
"""Turns the path that is on trial on or off."""

VARIABLE = "TENSORWIRE_DISABLE"

_STEP = """\
extern "C" __global__ void __launch_bounds__(256) kernel(float* x, float* y, signed long long at, double scale) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = y[i] * 0.5f + x[i + at] * (float)scale;
}
"""
_SIDE = 32
_EPSILON = {FLOAT16: 2**-10, BFLOAT16: 2**-7}


def attempt(backend: "CudaBackend", path: str) -> str | None:
    """Why a path must be off, if it must. Raises if trying it has left the device unusable."""
    if path in os.environ.get(VARIABLE, "").replace(",", " ").split():
        return f"{VARIABLE} names it"
    try:
        problem = TRIALS[path](backend, lambda on: backend.switch(path, None if on else "being checked"))
    except Exception as error:  # whatever a broken installation raises is the diagnosis
        problem = f"{type(error).__name__}: {error}"
    try:
        with backend.guard:
            backend.transfers.stream.synchronize()
        backend.synchronize()
    except DeviceError as error:
        raise DeviceError(
            f"{backend.name} stopped working in the check of {path} ({error}). To go without it, set {VARIABLE}={path}"
        ) from None
    return problem


def _upload(backend: "CudaBackend", array: Array) -> Memory:
    memory = backend.allocate(array.nbytes)
    fill(backend.writer(memory, array.nbytes), bytes_of(array))
    return memory


def _download(backend: "CudaBackend", memory: Memory) -> bytes:
    """Copies each piece as it is given, when a copy that has not been waited for would show."""
    return b"".join([bytes(piece) for piece in backend.reader(memory, memory.capacity)])


def _frame(integer: int, real: float, memories: Sequence[Memory]) -> Frame:
    numbers = [0, integer, real, *[memory.address for memory in memories]]
    return Frame(numbers, struct.pack(f"2qd{len(memories)}q", *numbers), [*memories])


def _half_gemm(dtype: DType, backend: "CudaBackend", use: Switch) -> str | None:
    """Against float32 on the same numbers. The sums are long enough to show if they are kept in half precision."""
    data = np.random.default_rng(0).standard_normal(1 << 16, np.float32).astype(dtype)
    sources = {kind: _upload(backend, data.astype(kind)) for kind in (dtype, FLOAT32)}
    for a, b in (
        (Layout((16, 1024), (1024, 1), 0), Layout((1024, 24), (24, 1), 1 << 15)),  # as tensor cores like it
        (Layout((2, 8, 512), (4096, 1, 8), 0), Layout((2, 512, 16), (8192, 1, 512), 1 << 15)),  # and transposed
        (Layout((3, 5, 304), (1601, 307, 1), 1), Layout((3, 304, 7), (0, 1, 305), 4099)),  # nothing aligned
    ):
        out, results = Layout.contiguous((*a.shape[:-1], b.shape[-1])), []
        for kind, source in sources.items():
            memory = _upload(backend, np.full(out.size, np.nan, kind))
            product = Product(Place(0, kind, a, 0), Place(0, kind, b, 0), Place(1, kind, out, 0))
            backend.sequence([product])(_frame(0, 0.0, [source, memory]))
            backend.synchronize()
            results.append(np.frombuffer(_download(backend, memory), kind).astype(float))
        got, want = results
        error = np.abs(got - want).max() / np.abs(want).max()
        if not error <= _EPSILON[dtype]:
            return f"differs from float32 by {error:.1e} of the largest value"
    return None


def _overlapped_copies(backend: "CudaBackend", use: Switch) -> str | None:
    """Each direction against the plain path in the other, over enough pieces to use a staging buffer again."""
    data = np.arange(3 * STAGING_BYTES // 4 + 999, dtype=np.uint32).view(UINT8)
    for direction, fast in ("download", False), ("upload", True):
        data = ~data  # what the staging buffers and the device still hold is now wrong
        use(fast)
        memory = _upload(backend, data)
        use(not fast)
        if _download(backend, memory) != data.tobytes():
            return f"an overlapped {direction} changed the bytes"
    return None


def _graph_replay(backend: "CudaBackend", use: Switch) -> str | None:
    """Runs one sequence both ways on twin memories, while scalars and addresses change. All must match to the bit.

    Its roots are an input, an output, an arena, then one for a product in each of cuBLAS's dtypes.
    """
    random, size, step = np.random.default_rng(0), _SIDE * _SIDE, backend.load(_STEP)

    def launch(source: int, result: int, at: Word, scale: Word) -> Launch:
        return Launch(step, Grid(size // 256, 256, 0), [Word(3 + source, 0), Word(3 + result, 0), at, scale])

    def matrix(root: int, offset: int = 0, moved: int = 0, dtype: DType = FLOAT32) -> Place:
        return Place(root, dtype, Layout((_SIDE, _SIDE), (_SIDE, 1), offset), moved)

    dtypes = sorted(backend.target.gemm_dtypes, key=str)
    at, scale = Word(1, 0), Word(2, 0)
    steps = [launch(0, 2, at, scale), launch(2, 1, Word(0, size), Word(0, -0.25))]
    commands: list[Command] = [
        *steps, Product(matrix(2), matrix(2), matrix(2, size)),
        *[Product(*[matrix(3 + i, offset, 0, kind) for offset in (0, 0, size)]) for i, kind in enumerate(dtypes)],
        *steps, Product(matrix(0, 0, 1), matrix(2), matrix(2, size)),  # it slides, so it is left out of the graphs
        *steps * 2, Copy(matrix(1, size), matrix(1)),
    ]  # fmt: skip
    arrays = [random.uniform(-0.1, 0.1, 2 * size).astype(kind) for kind in [FLOAT32] * 6 + dtypes]
    outcomes, replayer = [], backend.replayer
    for fast in (False, True):
        use(fast)
        runner, memories = backend.sequence(commands), [_upload(backend, array) for array in arrays]
        replays, states = replayer.replays, []
        for turn in range(3 * FIRST_PERIOD + 2):
            arena = memories[4 + (turn > FIRST_PERIOD + 2)]  # it moves once, from under the captured products
            roots = [memories[turn % 2], memories[2 + turn // 2 % 2], arena, *memories[6:]]
            for memory, array in zip(memories[6:], arrays[6:]):
                fill(backend.writer(memory, array.nbytes), bytes_of(np.roll(array, turn)))
            runner(_frame(7 * turn, 1 / (1 + turn), roots))
            backend.synchronize()
            states.append([_download(backend, memory) for memory in memories])
        outcomes.append(states)
    if replayer.problem is not None or replayer.replays == replays:
        return replayer.problem or "no graph was replayed"
    return None if outcomes[0] == outcomes[1] else "a replay differs from issuing the commands one by one"


TRIALS: dict[str, Callable[["CudaBackend", Switch], str | None]] = {
    "float16_gemm": functools.partial(_half_gemm, FLOAT16),
    "bfloat16_gemm": functools.partial(_half_gemm, BFLOAT16),
    "overlapped_copies": _overlapped_copies,
    "graph_replay": _graph_replay,
}
"""In order: replay is tried with the products that are on by then."""
