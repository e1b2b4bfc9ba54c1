"""Models in torch that transformers cannot load by name."""

import re

import torch
import transformers
from safetensors.torch import load_file

from examples import resnet

_RENAMED = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^fc": "classifier.1",
    r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def torch_resnet() -> torch.nn.Module:
    """transformers' ResNet, with timm's weights. timm itself would bring in torchvision."""
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic", "num_labels": 1000}
    model, weights = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes)), {}
    for name, weight in load_file(resnet.download()).items():
        for old, new in _RENAMED.items():
            name = re.sub(old, new, name)
        weights[name] = weight
    model.load_state_dict(weights)
    return model.eval().requires_grad_(False)
