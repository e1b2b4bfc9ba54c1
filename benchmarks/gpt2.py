"""Greedy decoding of 64 tokens with distilgpt2 in float32, reading the prompt included: the model of
examples/gpt2.py beside transformers' `generate` with its KV cache, in this process and on the same device.
In float32 the tokens must be equal.
"""

from collections.abc import Iterator

import torch
import transformers

from examples import gpt2

from .measure import check, race
from .report import Row, Skipped, Target, compare
from .servers import tensorwire_server

_PROMPT = "The quickest way to move a tensor"
_TOKENS = 64
_FORMATS = "q8_0", "q4_0"
_MORE = Target("more tokens/s", 1.0)


def _rate(seconds: float) -> str:
    return f"{_TOKENS / seconds:.1f} tokens/s"


def run(device: str) -> Iterator[Row]:
    if device != "cpu" and not torch.cuda.is_available():
        raise Skipped(f"this build of torch cannot use {device}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        folder = gpt2.download()
    except Exception as error:  # the hub's client raises its own errors, and those of its HTTP library
        raise Skipped(f"distilgpt2 cannot be had: {' '.join(str(error).split())}") from None
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode(_PROMPT)
    local = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device).eval()
    local.generation_config.eos_token_id = None  # the example does not stop early either

    @torch.inference_mode()
    def with_transformers() -> list[int]:
        ids = torch.tensor([prompt], device=device)
        text = local.generate(ids, max_new_tokens=_TOKENS, do_sample=False, use_cache=True)
        return text[0, len(prompt) :].tolist()

    with tensorwire_server(device) as server, server.connect() as dev:
        model = gpt2.load(folder, len(prompt) + _TOKENS, dev)

        def with_tensorwire() -> list[int]:
            return list(model.generate(prompt, _TOKENS))

        shares = {}
        expected = with_transformers()
        check("tensorwire", with_tensorwire(), expected)
        contenders = {"tensorwire": with_tensorwire, "transformers": with_transformers}
        for format in _FORMATS:
            start = dev.stats().memory_used
            quantized = gpt2.load(folder, len(prompt) + _TOKENS, dev, format)
            contenders[format] = lambda model=quantized: list(model.generate(prompt, _TOKENS))
            contenders[format]()
            shares[format] = (dev.stats().memory_used - start) / (4 * local.num_parameters())
        times = race(contenders)
        before = dev.stats()
        check("tensorwire, with a used cache,", with_tensorwire(), expected)
        after = dev.stats()

    work = f"distilgpt2, {_TOKENS} tokens"
    yield compare(work, times, "transformers", _MORE, show=_rate)
    yield Row("round trips per token", f"{(after.round_trips - before.round_trips) / _TOKENS:.2f}")
    yield Row("kernels per token", f"{(after.kernels_launched - before.kernels_launched) / _TOKENS:.1f}")
    for format, share in shares.items():
        yield compare(f"{work}, {format} weights", times, "transformers", ours=format, show=_rate)
        yield Row(f"{format} memory, of float32's", f"{share:.0%}", target="under 40%", met=share < 0.4)
