"""examples/gpt2.py on the real distilgpt2 weights, against transformers. It downloads the model."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import tensorwire as tw
from examples import gpt2

TOKENS = 64
PROMPTS = [
    "The quickest way to move a tensor",
    "A",
    "In 1687, after twenty years of work on motion and gravity, Isaac Newton published a book. " * 6 + "It",
]


@pytest.fixture(scope="module")
def folder():
    return gpt2.download()


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def original(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    model.generation_config.eos_token_id = None  # the example does not stop early either
    return model.requires_grad_(False)


def continuation(original, prompt):
    return original.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)[0, len(prompt) :].tolist()


@pytest.mark.parametrize("text", PROMPTS, ids=["short", "one token", "long"])
def test_greedy_tokens_are_equal_and_cost_one_round_trip_each(folder, tokenizer, original, text):
    prompt = tokenizer.encode(text)
    with tw.connect() as device:
        model = gpt2.load(folder, len(prompt) + TOKENS, device)
        tokens, stats = [], [device.stats()]
        for token in model.generate(prompt, TOKENS):
            tokens.append(token)
            stats.append(device.stats())
    assert tokens == continuation(original, prompt)
    assert np.diff([s.round_trips for s in stats]).tolist() == [1] * TOKENS
    assert stats[0].kernels_compiled < stats[2].kernels_compiled == stats[-1].kernels_compiled
    assert stats[2].memory_used == stats[-1].memory_used


@pytest.mark.parametrize("text", PROMPTS, ids=["short", "one token", "long"])
def test_the_loop_gives_the_same_tokens_in_one_round_trip(folder, tokenizer, original, text):
    prompt = tokenizer.encode(text)
    want = continuation(original, prompt)
    with tw.connect() as device:
        model = gpt2.load(folder, len(prompt) + TOKENS, device)
        for count in (TOKENS, TOKENS, 1):
            before = device.stats().round_trips
            assert model.generate_at_once(prompt, count) == want[:count]
            assert device.stats().round_trips == before + 1


def test_logits_are_close(folder, tokenizer, original):
    prompt = tokenizer.encode(PROMPTS[-1])
    with tw.connect() as device:
        logits = gpt2.load(folder, len(prompt), device).logits(prompt, 0).numpy()
    np.testing.assert_allclose(logits, original(torch.tensor([prompt])).logits[0, -1], rtol=1e-4)


def test_the_example_prints_the_text(tokenizer, original):
    prompt = tokenizer.encode(PROMPTS[0])
    command = [sys.executable, gpt2.__file__, PROMPTS[0]]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.startswith(tokenizer.decode(prompt + continuation(original, prompt)))
    assert f"{TOKENS} round trips" in output


def test_q8_0_weights_take_under_40_percent_and_predict_alike(folder, tokenizer, original):
    prompt = tokenizer.encode(PROMPTS[-1])
    with tw.connect() as device:
        model = gpt2.load(folder, len(prompt) + TOKENS, device, "q8_0")
        tokens = list(model.generate(prompt, TOKENS))
        used = device.stats().memory_used
    assert used < 0.4 * 4 * original.num_parameters()
    # Each token is one that the float32 model, after the same text, ranks first or nearly so.
    chances = original(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].softmax(-1)
    assert (chances[range(TOKENS), tokens] > 0.5 * chances.max(-1).values).all()
