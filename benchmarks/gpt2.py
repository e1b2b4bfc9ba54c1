"""Greedy decoding of 64 tokens with distilgpt2 in float32, reading the prompt included: the model of
examples/gpt2.py beside transformers' `generate` with its KV cache, in this process and on the same device.
In float32 the tokens must be equal.
"""

from collections.abc import Iterator
from functools import partial

import torch
import transformers

from examples import gpt2

from .measure import THREADED, check, race
from .peers.local import require_torch
from .peers.models import downloaded
from .report import Row, Target, compare, faster
from .servers import tensorwire_server

_PROMPT = "The quickest way to move a tensor"
_TOKENS = 64
_FORMATS = "q8_0", "q4_0"


def _one_by_one(model: gpt2.GPT2, prompt: list[int], count: int) -> list[int]:
    return list(model.generate(prompt, count))


_WAYS = {
    "token by token": _one_by_one,
    "in one round trip": gpt2.GPT2.generate_at_once,
}
"""Each is checked, timed and held to the target."""


def _rate(seconds: float) -> str:
    return f"{_TOKENS / seconds:.1f} tokens/s"


def run(device: str) -> Iterator[Row]:
    require_torch(device)
    folder = downloaded(gpt2.download)
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode(_PROMPT)
    local = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device).eval()
    local.generation_config.eos_token_id = None  # the example does not stop early either

    @torch.inference_mode()
    def with_transformers() -> list[int]:
        ids = torch.tensor([prompt], device=device)
        text = local.generate(ids, max_new_tokens=_TOKENS, do_sample=False, use_cache=True)
        return text[0, len(prompt) :].tolist()

    with tensorwire_server(device) as server, server.connect() as dev:
        model, expected = gpt2.load(folder, len(prompt) + _TOKENS, dev), with_transformers()
        contenders, costs, shares = {"transformers": with_transformers}, {}, {}
        for way, generate in _WAYS.items():
            contenders[way] = partial(generate, model, prompt, _TOKENS)
            check(f"tensorwire, {way},", contenders[way](), expected)
            before = dev.stats()
            check(f"tensorwire, {way} with a used cache,", contenders[way](), expected)
            after = dev.stats()
            kernels = (after.kernels_launched - before.kernels_launched) / _TOKENS
            costs[way] = f"{after.round_trips - before.round_trips}; {kernels:.1f}"
        for format in _FORMATS:
            start = dev.stats().memory_used
            quantized = gpt2.load(folder, len(prompt) + _TOKENS, dev, format)
            contenders[format] = partial(_one_by_one, quantized, prompt, _TOKENS)
            contenders[format]()
            shares[format] = (dev.stats().memory_used - start) / (4 * local.num_parameters())
        times = race(contenders, THREADED._replace(wake=False))

    for way, cost in costs.items():
        target = faster(2.5 if device == "cpu" else 3)
        yield compare(f"distilgpt2, {way}", times, "transformers", target, ours=way, show=_rate)
        yield Row("its round trips; its kernels per token", cost)
    for format, share in shares.items():
        yield compare(f"distilgpt2, {format} weights", times, "transformers", ours=format, show=_rate)
        yield Row(f"{format} memory, of float32's", f"{share:.0%}", target=Target("under 40%"), met=share < 0.4)
