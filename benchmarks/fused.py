"""Float32 work on inputs that the device holds, with results that stay there. tensorwire's time includes
recording the ops and a round trip. torch.compile runs in this process on the same device, compiled for each
exact shape, with huge pages on. Results are checked against NumPy in float64.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

import tensorwire as tw

from .measure import check, race
from .report import FASTER, Row, Skipped, compare
from .servers import tensorwire_server

Outputs = tuple[Any, ...]


def gelu_row_sum(xp: ModuleType, x: Any) -> Outputs:
    return ((0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))).sum(axis=1),)


def softmax(xp: ModuleType, x: Any) -> Outputs:
    if xp is np:
        weights = np.exp(x - x.max(axis=-1, keepdims=True))
        return (weights / weights.sum(axis=-1, keepdims=True),)
    return (tw.nn.softmax(x, -1) if xp is tw else torch.softmax(x, -1),)


def layer_norm(xp: ModuleType, x: Any, weight: Any, bias: Any) -> Outputs:
    if xp is np:
        return ((x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * weight + bias,)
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
    shapes: Sequence[tuple[int, ...]]
    positive: Sequence[int] = ()
    """The inputs that must not be negative."""
    atol: float = 1e-5


_LARGE = 4096, 4096
_HEADLINE = Case("GELU + row sum", gelu_row_sum, [_LARGE])
_OTHERS = (
    _HEADLINE._replace(shapes=[(3001, 1777)]),
    _HEADLINE._replace(shapes=[(64, 256)]),
    Case("softmax", softmax, [_LARGE], atol=0),
    Case("layer norm", layer_norm, [_LARGE, _LARGE[1:], _LARGE[1:]]),
    Case("column mean and variance", column_statistics, [_LARGE]),
    Case("transposed add", transposed_add, [_LARGE, _LARGE]),
    Case("in-place Adam step", adam_step, [_LARGE] * 4, positive=[3]),
)


def _rows(case: Case, dev: tw.Device) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in case.shapes]
    arrays = [abs(array) if i in case.positive else array for i, array in enumerate(arrays)]
    remote = [tw.asarray(array, device=dev).realize() for array in arrays]
    local = [torch.from_numpy(array).to(dev.name, copy=True) for array in arrays]
    compiled = torch.compile(case.function, dynamic=False, fullgraph=True)
    on_gpu = dev.name != "cpu"

    def with_tensorwire() -> Outputs:
        outputs = case.function(tw, *remote)
        tw.realize(*outputs)
        return outputs

    def with_torch() -> Outputs:
        outputs = compiled(torch, *local)
        if on_gpu:
            torch.cuda.synchronize(dev.name)
        return outputs

    contenders = {"tensorwire": with_tensorwire, "torch.compile": with_torch}
    if case is _HEADLINE:
        contenders["NumPy"] = partial(case.function, np, *arrays)
    precise = [array.astype(np.float64) for array in arrays]
    for _ in range(2):  # the server compiles a small graph when it recurs
        expected = [output.astype(np.float32) for output in case.function(np, *precise)]
        for name, call in contenders.items():
            for found, wanted in zip(call(), expected, strict=True):
                found = found.cpu().numpy() if isinstance(found, torch.Tensor) else found
                check(f"{name}, for {case.name},", found, wanted, rtol=1e-4, atol=case.atol)

    times = race(contenders)
    before = dev.stats().kernels_launched
    with_tensorwire()
    kernels = dev.stats().kernels_launched - before

    work = f"{case.name}, {'x'.join(map(str, case.shapes[0]))}"
    launched = f"{kernels} kernel{'' if kernels == 1 else 's'}"
    if case is _HEADLINE:
        yield Row(work, launched, target="1 kernel", met=kernels == 1)
        yield compare(work, times, "torch.compile", FASTER)
        yield compare(work, times, "NumPy")
    else:
        row = compare(work, times, "torch.compile")
        yield row._replace(tensorwire=f"{row.tensorwire}, {launched}")


def run(device: str) -> Iterator[Row]:
    if device != "cpu" and not torch.cuda.is_available():
        raise Skipped(f"this build of torch cannot use {device}")
    with tensorwire_server(device) as server, server.connect() as dev:
        for case in (_HEADLINE, *_OTHERS):
            yield from _rows(case, dev)
