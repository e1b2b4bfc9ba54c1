"""Generates text with distilgpt2 on a tensorwire device.

    pip install huggingface_hub tokenizers
    python examples/gpt2.py "The quickest way to move a tensor"

It uses the server at TENSORWIRE_URL, or else starts an embedded one. Each token costs one round trip,
or with --at-once, all of them do.
With --quantize q8_0, the matrices are held in GGML's blocks, and decoded as they are used.
"""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tensorwire as tw

Tokens = Sequence[int] | np.ndarray | tw.LazyBuffer


class GPT2:
    """A GPT-2 model with room for `capacity` tokens in its key and value cache."""

    def __init__(
        self, weights: dict[str, tw.LazyBuffer], layers: int, heads: int, capacity: int, format: str | None = None
    ) -> None:
        self.weights = {name.removeprefix("transformer."): weight for name, weight in weights.items()}
        for layer in range(layers):
            self.weights.pop(f"h.{layer}.attn.bias", None)  # a causal mask, which some files hold
        embeddings = self.weights["wte.weight"]
        self.device, self.heads, self.capacity, self.format = embeddings.device, heads, capacity, format
        shape = heads, capacity, embeddings.shape[1] // heads
        self.cache = [[tw.zeros(shape, embeddings.dtype, device=self.device) for _ in "kv"] for _ in range(layers)]
        for name, weight in self.weights.items():
            if weight.ndim == 2 and name != "wpe.weight":
                rows = weight if name == "wte.weight" else weight.T  # a row for each output
                self.weights[name] = tw.nn.quantize(rows, format).realize() if format else rows

    def embed(self, tokens: Tokens) -> tw.LazyBuffer:
        rows = tw.take(self.weights["wte.weight"], tokens, axis=0)
        return tw.nn.dequantize(rows, self.format) if self.format else rows

    def norm(self, x: tw.LazyBuffer, name: str) -> tw.LazyBuffer:
        return tw.nn.layer_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def product(self, x: tw.LazyBuffer, name: str) -> tw.LazyBuffer:
        weight = self.weights[f"{name}.weight"]
        return tw.nn.quantized_matmul(x, weight, self.format) if self.format else x @ weight.T

    def linear(self, x: tw.LazyBuffer, name: str) -> tw.LazyBuffer:
        return self.product(x, name) + self.weights[f"{name}.bias"]

    def logits(self, tokens: Tokens, start: int) -> tw.LazyBuffer:
        """Reads `tokens` into the cache from position `start`, and scores the token that comes next."""
        count, stop = len(tokens), start + len(tokens)
        x = self.embed(tokens) + self.weights["wpe.weight"][start:stop]
        # Attending to the whole cache under a mask gives every step the same shapes, and so one plan.
        places = tw.arange(self.capacity, device=self.device)
        visible = places <= tw.arange(start, stop, device=self.device)[:, None]
        for layer, (keys, values) in enumerate(self.cache):
            projected = self.linear(self.norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
            q, k, v = projected.reshape(count, 3, self.heads, -1).transpose(1, 2, 0, 3)
            keys[:, start:stop], values[:, start:stop] = k, v
            attended = tw.nn.attention(q, keys, values, visible).swapaxes(0, 1).reshape(count, -1)
            x = x + self.linear(attended, f"h.{layer}.attn.c_proj")
            hidden = self.linear(self.norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + self.linear(tw.nn.gelu(hidden, approximate="tanh"), f"h.{layer}.mlp.c_proj")
        return self.product(self.norm(x[-1], "ln_f"), "wte")

    @tw.jit
    def step(self, tokens: Tokens, start: int) -> tw.LazyBuffer:
        """The most likely next token. One trace serves every `start`, and writes to the cache in place."""
        return self.logits(tokens, start).argmax()

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The most likely next token, `count` times over."""
        tokens, start = np.array(prompt), 0
        for _ in range(count):
            best = int(self.step(tokens, start))
            tokens, start = np.array([best]), start + len(tokens)
            yield best

    @tw.jit
    def follow(self, token: tw.LazyBuffer, start: int, count: int) -> tw.LazyBuffer:
        """The `count` tokens after one at position `start`, from a loop that runs on the server."""

        def body(i: int, token: tw.LazyBuffer) -> tuple[tw.LazyBuffer, tw.LazyBuffer]:
            best = self.step(token[None], start + i)
            return best, best

        return tw.loop(count, body, token).outputs

    def generate_at_once(self, prompt: Sequence[int], count: int) -> list[int]:
        """The same tokens as `generate`, in one round trip."""
        if count == 0:
            return []
        first = self.step(np.array(prompt), 0)
        return tw.concat([first[None], self.follow(first, len(prompt), count - 1)]).tolist()


def download(name: str = "distilbert/distilgpt2") -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))


def load(folder: Path, capacity: int, device: tw.Device, format: str | None = None) -> GPT2:
    config = json.loads((folder / "config.json").read_text())
    if capacity > config["n_positions"]:
        raise SystemExit(f"the prompt and the new tokens come to {capacity}; the model takes {config['n_positions']}")
    weights = tw.load_safetensors(folder / "model.safetensors", device=device)
    return GPT2(weights, config["n_layer"], config["n_head"], capacity, format)


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Generates text with distilgpt2.")
    parser.add_argument("prompt", nargs="?", default="The quickest way to move a tensor")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--quantize", choices=["q8_0", "q4_0"], help="hold the matrices in this format")
    parser.add_argument("--at-once", action="store_true", help="run the whole loop on the server")
    args = parser.parse_args()

    folder = download()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(args.prompt or "<|endoftext|>").ids
    with tw.connect() as device:
        model = load(folder, len(prompt) + args.tokens, device, args.quantize)
        before, start = device.stats(), time.perf_counter()
        tokens = list((model.generate_at_once if args.at_once else model.generate)(prompt, args.tokens))
        seconds, after = time.perf_counter() - start, device.stats()
    print(tokenizer.decode(prompt + tokens))
    print(
        f"\n{len(tokens)} tokens on {device.name} in {seconds:.2f} s, compilation included: "
        f"{after.round_trips - before.round_trips} round trips, "
        f"{after.kernels_compiled - before.kernels_compiled} kernels compiled, "
        f"{after.memory_used / 2**20:.0f} MiB in use"
    )


if __name__ == "__main__":
    main()
