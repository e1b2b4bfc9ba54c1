"""Gradients in float32, beside eager torch in this process and on the same device. The first row is a whole step of
examples/digits.py, with its loss downloaded; torch has its fused Adam. The others compute the gradients of all the
weights, and leave them on the device.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional as f

import tensorwire as tw
from examples import digits

from .measure import THREADED, check, race
from .peers.local import finished, require_torch, to_numpy, to_torch
from .report import NO_SLOWER, Row, compare
from .servers import tensorwire_server


def _digits_step(device: str) -> Row:
    images, _, labels, _ = (x[: digits.BATCH] for x in digits.digits())
    trainer, remote = digits.Trainer(digits.initial_weights()), (tw.asarray(images), tw.asarray(labels))
    w = {name: to_torch(x, device).requires_grad_() for name, x in digits.initial_weights().items()}
    adam = torch.optim.Adam(w.values(), digits.RATE, fused=True)
    local, steps = (to_torch(images, device), to_torch(labels, device)), iter(range(1, 1 << 30))

    def with_torch() -> float:
        x = f.relu(f.conv2d(local[0], w["first"], w["first_bias"], padding=1))
        x = f.relu(f.conv2d(x, w["second"], w["second_bias"], padding=1))
        loss = f.cross_entropy(f.linear(f.max_pool2d(x, 2).flatten(1), w["last"], w["last_bias"]), local[1])
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.item()

    contenders = {"tensorwire": lambda: trainer.step(*remote, next(steps)).item(), "torch": with_torch}
    for _ in range(10):
        check("tensorwire", *[step() for step in contenders.values()], rtol=1e-3)
    return compare("a step of the digits CNN, batch 64", race(contenders, THREADED), "torch", NO_SLOWER)


def _perceptron(nn: Any, x: Any, first: Any, second: Any, last: Any) -> Any:
    return nn.log_softmax(nn.gelu(nn.gelu(x @ first) @ second) @ last, -1)[:, 0].mean()


def _block(nn: Any, x: Any, mix: Any, out: Any, up: Any, down: Any) -> Any:
    def norm(x: Any) -> Any:
        return nn.layer_norm(x, x.shape[-1:]) if nn is f else nn.layer_norm(x)

    heads = (norm(x) @ mix).reshape(*x.shape[:2], 18, -1).swapaxes(1, 2)
    q, k, v = heads[:, :6], heads[:, 6:12], heads[:, 12:]
    seen = f.scaled_dot_product_attention(q, k, v, is_causal=True) if nn is f else nn.attention(q, k, v, causal=True)
    x = x + seen.swapaxes(1, 2).reshape(x.shape) @ out
    return ((x + nn.gelu(norm(x) @ up) @ down) ** 2).mean()


def _convolutions(nn: Any, x: Any, first: Any, second: Any, third: Any) -> Any:
    x = nn.max_pool2d(nn.relu(nn.conv2d(x, first, padding=1)), 2)
    return (nn.conv2d(nn.relu(nn.conv2d(x, second, padding=1)), third, stride=2, padding=1) ** 2).mean()


_MODELS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "a perceptron, 784-1000-500-10, batch 250": (_perceptron, [(250, 784), (784, 1000), (1000, 500), (500, 10)]),
    "a transformer block, 384 wide, 8 x 120 tokens": (
        _block, [(8, 120, 384), (384, 1152), (384, 384), (384, 1536), (1536, 384)],
    ),
    "three convolutions, 32 images of 40 x 40": (
        _convolutions, [(32, 3, 40, 40), (48, 3, 3, 3), (64, 48, 3, 3), (96, 64, 3, 3)],
    ),
}  # fmt: skip


def _gradients(name: str, model: Callable[..., Any], shapes: list[tuple[int, ...]], device: str) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) * (0.05 if i else 1) for i, shape in enumerate(shapes)]
    x, *weights = [tw.asarray(array) for array in arrays]
    local = [to_torch(array, device).requires_grad_(i > 0) for i, array in enumerate(arrays)]
    eager = tw.grad(lambda weights: model(tw.nn, x, *weights))
    jitted = tw.jit(eager)
    contenders = {
        "tensorwire": lambda: tw.realize(*jitted(weights)),
        "without jit": lambda: tw.realize(*eager(weights)),
        "torch": finished(lambda: torch.autograd.grad(model(f, *local), local[1:]), device),
    }
    for found, expected in zip(jitted(weights), map(to_numpy, torch.autograd.grad(model(f, *local), local[1:]))):
        check("tensorwire", found.numpy(), expected, atol=1e-3 * np.abs(expected).max())
    times = race(contenders, THREADED)
    yield compare(f"gradients of {name}", times, "torch")
    yield compare("the same without `jit`", times, "torch", ours="without jit")


def run(device: str) -> Iterator[Row]:
    require_torch(device)
    with tensorwire_server(device) as server, server.connect():
        yield _digits_step(device)
        for name, (model, shapes) in _MODELS.items():
            yield from _gradients(name, model, shapes, device)
