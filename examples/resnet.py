"""Classifies images with ResNet-18 on a tensorwire device.

    pip install huggingface_hub pillow
    python examples/resnet.py photo.jpg

It prints the five likeliest ImageNet class numbers of each image. A batch costs one round trip once it is uploaded.
"""

import argparse
from pathlib import Path

import numpy as np

import tensorwire as tw


class ResNet18:
    """timm's resnet18, with each batch normalisation folded into the convolution before it."""

    def __init__(self, weights: dict[str, tw.LazyBuffer]) -> None:
        self.head = weights["fc.weight"], weights["fc.bias"]
        self.convolutions = {}
        for name in [key.removesuffix(".running_var") for key in weights if key.endswith(".running_var")]:
            convolution = name.replace("bn", "conv").replace("downsample.1", "downsample.0")
            scale = weights[f"{name}.weight"] / tw.sqrt(weights[f"{name}.running_var"] + 1e-5)
            self.convolutions[convolution] = (
                weights[f"{convolution}.weight"] * scale[:, None, None, None],
                weights[f"{name}.bias"] - weights[f"{name}.running_mean"] * scale,
            )

    def convolve(self, x: tw.LazyBuffer, name: str, stride: int = 1) -> tw.LazyBuffer:
        weight, bias = self.convolutions[name]
        return tw.nn.conv2d(x, weight, bias, stride, padding=weight.shape[-1] // 2)

    def block(self, x: tw.LazyBuffer, name: str) -> tw.LazyBuffer:
        shrinks = f"{name}.downsample.0" in self.convolutions
        hidden = tw.nn.relu(self.convolve(x, f"{name}.conv1", 2 if shrinks else 1))
        shortcut = self.convolve(x, f"{name}.downsample.0", 2) if shrinks else x
        return tw.nn.relu(self.convolve(hidden, f"{name}.conv2") + shortcut)

    @tw.jit
    def logits(self, images: tw.LazyBuffer) -> tw.LazyBuffer:
        """From normalised images of shape (batch, 3, rows, columns)."""
        x = tw.nn.max_pool2d(tw.nn.relu(self.convolve(images, "conv1", 2)), 3, stride=2, padding=1)
        for stage in range(1, 5):
            x = self.block(self.block(x, f"layer{stage}.0"), f"layer{stage}.1")
        return x.mean(axis=(2, 3)) @ self.head[0].T + self.head[1]


def download() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def read_image(path: Path) -> np.ndarray:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (236, 236))
    pixels = np.asarray(square)[6:-6, 6:-6] / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1).astype("float32")


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies images with ResNet-18.")
    parser.add_argument("images", nargs="+", type=Path)
    paths = parser.parse_args().images
    images = np.stack([read_image(path) for path in paths])
    with tw.connect():
        model = ResNet18(tw.load_safetensors(download()))
        chances, classes = tw.top_k(tw.nn.softmax(model.logits(tw.asarray(images))), 5)
        for path, numbers, likelihoods in zip(paths, classes.tolist(), chances.tolist()):
            print(f"{path}:", ", ".join(f"{number} ({chance:.1%})" for number, chance in zip(numbers, likelihoods)))


if __name__ == "__main__":
    main()
