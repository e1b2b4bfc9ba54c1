"""Embeds sentences with all-MiniLM-L6-v2 on a tensorwire device, and prints how alike each is to the first.

pip install huggingface_hub tokenizers
python examples/minilm.py "A cat sleeps" "A kitten naps" "Rates rose in March"
"""

import argparse
import json
from pathlib import Path

import numpy as np

import tensorwire as tw


class MiniLM:
    """A BERT encoder, with the mean over each sentence's tokens as its embedding."""

    def __init__(self, folder: Path, device: tw.Device) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = tw.load_safetensors(folder / "model.safetensors", device=device)
        self.device = device

    def linear(self, x: tw.LazyBuffer, name: str) -> tw.LazyBuffer:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def norm(self, x: tw.LazyBuffer, name: str) -> tw.LazyBuffer:
        weight, bias = self.weights[f"{name}.LayerNorm.weight"], self.weights[f"{name}.LayerNorm.bias"]
        return tw.nn.layer_norm(x, weight, bias, self.config["layer_norm_eps"])

    def layer(self, x: tw.LazyBuffer, present: tw.LazyBuffer, name: str) -> tw.LazyBuffer:
        by_heads = *x.shape[:2], self.config["num_attention_heads"], -1
        q, k, v = (
            self.linear(x, f"{name}.attention.self.{part}").reshape(by_heads).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        attended = tw.nn.attention(q, k, v, present[:, None, None]).swapaxes(1, 2).reshape(x.shape)
        x = self.norm(x + self.linear(attended, f"{name}.attention.output.dense"), f"{name}.attention.output")
        hidden = tw.nn.gelu(self.linear(x, f"{name}.intermediate.dense"))
        return self.norm(x + self.linear(hidden, f"{name}.output.dense"), f"{name}.output")

    @tw.jit
    def states(self, tokens: np.ndarray, present: np.ndarray) -> tw.LazyBuffer:
        """From token numbers of shape (sentences, length), and a mask that is false at the padding."""
        words, places, kinds = (
            self.weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        x = self.norm(words[tokens] + kinds[0] + places[: tokens.shape[1]], "embeddings")
        mask = tw.asarray(present, bool, device=self.device)
        for layer in range(self.config["num_hidden_layers"]):
            x = self.layer(x, mask, f"encoder.layer.{layer}")
        return x

    @tw.jit
    def embed(self, tokens: np.ndarray, present: np.ndarray) -> tw.LazyBuffer:
        """A unit vector for each sentence."""
        total = tw.where(present[..., None], self.states(tokens, present), 0).sum(axis=1)
        return total / tw.sqrt((total**2).sum(axis=1, keepdims=True))


def download() -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer.json", "model.safetensors"]
    return Path(snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files))


def tokenize(folder: Path, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest
    batch = tokenizer.encode_batch(sentences)
    return np.array([each.ids for each in batch]), np.array([each.attention_mask for each in batch], bool)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares sentences with the first.")
    parser.add_argument("sentences", nargs="*", default=["A cat sleeps", "A kitten naps", "Rates rose in March"])
    sentences, folder = parser.parse_args().sentences, download()
    with tw.connect() as device:
        vectors = MiniLM(folder, device).embed(*tokenize(folder, sentences))
        for sentence, likeness in zip(sentences, (vectors @ vectors[0]).tolist()):
            print(f"{likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
