"""The examples' models, in torch."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from torch.nn.utils import fuse_conv_bn_eval

from examples import resnet

from ..report import Skipped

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


def downloaded(download: Callable[[], Path]) -> Path:
    """Also stops transformers from printing while it loads."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return download()
    except Exception as error:  # the hub's client raises its own errors, and those of its HTTP library
        raise Skipped(f"the model cannot be had: {' '.join(str(error).split())}") from None


def folded(model: torch.nn.Module) -> torch.nn.Module:
    """transformers' ResNet, with each batch normalisation folded into its convolution, and each ReLU in place."""
    for module in list(model.modules()):
        if hasattr(module, "normalization"):
            module.convolution = fuse_conv_bn_eval(module.convolution, module.normalization)
            module.normalization = torch.nn.Identity()
        if isinstance(module, torch.nn.ReLU):
            module.inplace = True
    return model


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
