"""Float32 work on inputs that the device holds, with results that stay there. tensorwire's time includes
recording the ops and a round trip. torch.compile runs in this process on the same device, compiled for each
exact shape, with huge pages on. Results are checked against NumPy in float64. On a GPU the inputs are larger, and there
are two more peers: eager CuPy, and a device copy of as many bytes as the work must read and write.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

import tensorwire as tw

from .measure import THREADED, check, race
from .peers.local import finished, require_torch, to_numpy, to_torch
from .report import Row, Target, compare, duration, faster
from .servers import tensorwire_server
from .wide import wanted

Outputs = tuple[Any, ...]


def gelu_row_sum(xp: ModuleType, x: Any) -> Outputs:
    return ((0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))).sum(axis=1),)


def softmax(xp: ModuleType, x: Any) -> Outputs:
    if xp not in (tw, torch):
        weights = xp.exp(x - x.max(axis=-1, keepdims=True))
        return (weights / weights.sum(axis=-1, keepdims=True),)
    return (tw.nn.softmax(x, -1) if xp is tw else torch.softmax(x, -1),)


def layer_norm(xp: ModuleType, x: Any, weight: Any, bias: Any) -> Outputs:
    if xp not in (tw, torch):
        return ((x - x.mean(axis=-1, keepdims=True)) / xp.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * weight + bias,)
    return (tw.nn.layer_norm(x, weight, bias) if xp is tw else torch.layer_norm(x, weight.shape, weight, bias),)


def column_statistics(xp: ModuleType, x: Any) -> Outputs:
    return torch.var_mean(x, 0, correction=0) if xp is torch else (x.var(axis=0), x.mean(axis=0))


def transposed_add(xp: ModuleType, x: Any, y: Any) -> Outputs:
    return (x + y.T,)


def adam_step(xp: ModuleType, weights: Any, gradient: Any, mean: Any, square: Any) -> Outputs:
    """The bias corrections are those of the tenth step."""
    mean *= 0.9
    mean += 0.1 * gradient
    square *= 0.999
    square += 0.001 * gradient * gradient
    weights -= 1e-3 / (1 - 0.9**10) * mean / (xp.sqrt(square / (1 - 0.999**10)) + 1e-8)
    return weights, mean, square


class Case(NamedTuple):
    name: str
    function: Callable[..., Outputs]
    shapes: Callable[[int, int], Sequence[tuple[int, ...]]] = lambda r, c: [(r, c)]
    positive: Sequence[int] = ()
    """The inputs that must not be negative."""
    atol: float = 1e-5


_CASES = (
    Case("GELU + row sum", gelu_row_sum),
    Case("softmax", softmax, atol=0),
    Case("layer norm", layer_norm, lambda r, c: [(r, c), (c,), (c,)]),
    Case("in-place Adam step", adam_step, lambda r, c: [(r, c)] * 4, positive=[3]),
    Case("column mean and variance", column_statistics),
    Case("transposed add", transposed_add, lambda r, c: [(r, c), (c, r)]),
)
_ODD = 3001, 1777
_COMPILED, _CUPY, _COPY = "torch.compile", "CuPy", "device copy"
_TARGETS = {
    _COMPILED: Target("at most 10% slower", 1 / 1.1),
    _CUPY: faster(2),
    _COPY: Target("80% or more", 0.8),
}


def _large(device: str) -> tuple[int, int]:
    """A GPU would be done with a CPU's size in less time than a round trip takes."""
    if device == "cpu":
        return 4096, 4096
    return (16384, 16384) if torch.cuda.get_device_properties(device).total_memory > 36 << 30 else (8192, 8192)


def _measure(case: Case, sides: tuple[int, int], dev: tw.Device, rounds: int) -> tuple[dict[str, float], int]:
    """Each contender's time, and tensorwire's count of kernels."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in case.shapes(*sides)]
    arrays = [abs(array) if i in case.positive else array for i, array in enumerate(arrays)]
    remote = [tw.asarray(array, device=dev).realize() for array in arrays]
    local = [to_torch(array, dev.name) for array in arrays]
    compiled = torch.compile(case.function, dynamic=False, fullgraph=True)
    expected = [output.astype(np.float32) for output in case.function(np, *[x.astype(np.float64) for x in arrays])]

    def with_tensorwire() -> Outputs:
        outputs = case.function(tw, *remote)
        tw.realize(*outputs)
        return outputs

    contenders = {"tensorwire": with_tensorwire, _COMPILED: finished(lambda: compiled(torch, *local), dev.name)}
    floor = {}
    if dev.name != "cpu":
        from .peers.gpu import Gpu  # only a GPU host has CuPy

        gpu = Gpu(dev.name)
        contenders[_CUPY] = gpu.eager(case.function, arrays)
        floor[_COPY] = gpu.copy(sum(array.nbytes for array in (*arrays, *expected)))
    for name, call in contenders.items():
        for found, output in zip(call(), expected, strict=True):
            found = found.get() if name == _CUPY else to_numpy(found)
            check(f"{name}, for {case.name},", found, output, rtol=1e-4, atol=case.atol)

    times = race(contenders | floor, THREADED._replace(rounds=rounds))
    before = dev.stats().kernels_launched
    with_tensorwire()
    return times, dev.stats().kernels_launched - before


def _rows(sides: tuple[int, int], dev: tw.Device, *, judged: bool) -> Iterator[Row]:
    size, ratios = "x".join(map(str, sides)), []
    for case in _CASES:
        if wanted(work := f"{case.name}, {size}"):
            times, kernels = _measure(case, sides, dev, 5 if judged else 3)
            ratios.append(times[_COMPILED] / times["tensorwire"])
            ours = f"{duration(times['tensorwire'])}, {kernels} kernel{'' if kernels == 1 else 's'}"
            for name in _TARGETS:
                if name in times:
                    yield compare(work, times, name, _TARGETS[name] if judged else None)._replace(tensorwire=ours)
    if len(ratios) == len(_CASES):
        mean = Row(f"**the six at {size}: geometric mean**", "", _COMPILED, statistics.geometric_mean(ratios))
        yield mean.judged(faster(2) if judged else None)


def run(device: str) -> Iterator[Row]:
    require_torch(device)
    with tensorwire_server(device) as server, server.connect() as dev:
        yield from _rows(_large(device), dev, judged=True)
        yield from _rows(_ODD, dev, judged=False)
