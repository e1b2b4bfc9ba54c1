"""Whole models learn: the digits example, a transformer with dropout, and a recurrent network."""

import numpy as np
import pytest

import tensorwire as tw
from examples import digits
from tensorwire import nn

TOKENS, LENGTH, WIDTH, HEADS = 8, 6, 32, 2


@pytest.fixture(autouse=True)
def _device():
    with tw.connect():
        yield


def test_the_digits_example_reaches_97_percent():
    assert digits.main() >= 0.97


def transformer(w, tokens, rng=None):
    x = w["embedding"][tokens] + w["position"]
    mixed = (nn.layer_norm(x) @ w["qkv"]).reshape(len(x), LENGTH, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    x += nn.attention(*mixed, causal=True).swapaxes(1, 2).reshape(x.shape) @ w["out"]
    hidden = nn.gelu(nn.layer_norm(x) @ w["up"])
    if rng is not None:
        hidden *= (rng.random(hidden.shape) > 0.1) / 0.9
    return nn.rms_norm(x + hidden @ w["down"]) @ w["embedding"].T


def recurrent(w, tokens, rng=None):
    def cell(i, h):
        h = tw.tanh(h @ w["out"] + w["embedding"][tokens[:, i]])
        return h, h

    return tw.loop(LENGTH, cell, tw.zeros((len(tokens), WIDTH), "float32")).outputs.swapaxes(0, 1) @ w["embedding"].T


@pytest.mark.parametrize("model", [transformer, recurrent])
def test_a_model_learns_to_repeat_the_token_before_last(model):
    host, rng = np.random.default_rng(0), tw.random.default_rng(0)
    shapes = {
        "embedding": (TOKENS, WIDTH), "position": (LENGTH, WIDTH), "qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH),
        "up": (WIDTH, 2 * WIDTH), "down": (2 * WIDTH, WIDTH),
    }  # fmt: skip
    weights = {name: tw.asarray(host.normal(0, WIDTH**-0.5, shape), "float32") for name, shape in shapes.items()}
    speeds = {name: tw.zeros_like(w) for name, w in weights.items()}

    def loss(weights, tokens):
        chances = nn.log_softmax(model(weights, tokens, rng)[:, 2:])
        return -tw.take_along_axis(chances, tokens[:, :-2, None], -1).mean()

    @tw.jit
    def step():
        for name, g in tw.grad(loss)(weights, rng.integers(TOKENS, size=(64, LENGTH))).items():
            speeds[name][...] = 0.9 * speeds[name] + g
            weights[name][...] -= 0.03 * speeds[name]

    for _ in range(400):
        step()
    tokens = host.integers(TOKENS, size=(500, LENGTH))
    guesses = model(weights, tw.asarray(tokens))[:, 2:].argmax(axis=-1).numpy()
    assert (guesses == tokens[:, :-2]).mean() > 0.99
    assert step.traces == 1
