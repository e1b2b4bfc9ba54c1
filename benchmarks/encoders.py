"""The models of examples/resnet.py and examples/minilm.py in float32, beside transformers' in this process and on
the same device. The images are already on the device, and the results are downloaded.
"""

from collections.abc import Iterator

import numpy as np
import torch
import transformers

import tensorwire as tw
from examples import minilm, resnet

from .measure import Call, check, race
from .peers.models import torch_resnet
from .report import Row, Skipped, compare
from .servers import tensorwire_server


def _row(work: str, ours: Call, theirs: Call) -> Row:
    check("tensorwire", ours(), theirs(), atol=1e-3)
    return compare(work, race({"tensorwire": ours, "torch": theirs}), "torch")


def _resnet(dev: tw.Device, batch: int) -> Row:
    model, local = resnet.ResNet18(tw.load_safetensors(resnet.download())), torch_resnet().to(dev.name)
    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), "float32")
    x, y = tw.asarray(images), torch.from_numpy(images).to(dev.name)
    return _row(f"ResNet-18, batch {batch}", lambda: model.logits(x).numpy(), lambda: local(y).logits.cpu())


def _minilm(dev: tw.Device, shape: tuple[int, int]) -> Row:
    folder = minilm.download()
    model, local = minilm.MiniLM(folder, dev), transformers.AutoModel.from_pretrained(folder).to(dev.name).eval()
    tokens, present = np.random.default_rng(0).integers(1000, 20_000, shape), np.ones(shape, bool)
    return _row(
        f"MiniLM, {shape[0]} x {shape[1]} tokens",
        lambda: model.states(tokens, present).mean(1).numpy(),
        lambda: local(torch.from_numpy(tokens).to(dev.name)).last_hidden_state.mean(1).cpu(),
    )


def run(device: str) -> Iterator[Row]:
    if device != "cpu" and not torch.cuda.is_available():
        raise Skipped(f"this build of torch cannot use {device}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        resnet.download(), minilm.download()
    except Exception as error:  # the hub's client raises its own errors, and those of its HTTP library
        raise Skipped(f"the models cannot be had: {' '.join(str(error).split())}") from None
    with tensorwire_server(device) as server, server.connect() as dev, torch.inference_mode():
        yield from (_resnet(dev, batch) for batch in (1, 16))
        yield from (_minilm(dev, shape) for shape in ((1, 16), (32, 64)))
