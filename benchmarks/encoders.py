"""The models of examples/minilm.py and examples/resnet.py in float32, beside transformers' in this process and on the
same device, and on a CPU beside ONNX Runtime. MiniLM goes from tokens on the host to the mean of its last states on the
host. ResNet's images are already on the device, its logits are downloaded, and every contender has its batch
normalisations folded into the convolutions.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
import transformers

import tensorwire as tw
from examples import minilm, resnet

from .measure import THREADED, Call, check, race
from .peers.local import require_torch, to_numpy, to_torch
from .peers.models import downloaded, folded, torch_resnet
from .report import NO_SLOWER, Row, Target, compare, faster
from .servers import tensorwire_server

_Peers = Mapping[str, tuple[Call, Target | None]]


def _rows(work: str, ours: Call, peers: _Peers, device: str) -> Iterator[Row]:
    """The targets are for a CPU."""
    contenders = {"tensorwire": ours} | {name: call for name, (call, _) in peers.items()}
    with torch.inference_mode():
        expected = to_numpy(contenders["torch"]())
        for name, call in 2 * list(contenders.items()):
            check(name, to_numpy(call()), expected, atol=1e-3)
        times = race(contenders, THREADED)
    for name, (_, target) in peers.items():
        yield compare(work, times, name, target if device == "cpu" else None)


def _minilm(dev: tw.Device, shape: tuple[int, int]) -> Iterator[Row]:
    folder = downloaded(minilm.download)
    model = minilm.MiniLM(folder, dev)
    local = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False).to(dev.name).eval()
    tokens, present = np.random.default_rng(0).integers(1000, 20_000, shape), np.ones(shape, bool)
    peers = {"torch": (lambda: local(torch.from_numpy(tokens).to(dev.name)).last_hidden_state.mean(1).cpu(), faster(2))}
    if dev.name == "cpu":
        from .peers.onnx import mean_states  # a GPU host need not have it

        peers["ONNX Runtime"] = mean_states(tokens), NO_SLOWER
    work = f"MiniLM, {shape[0]} x {shape[1]} tokens"
    yield from _rows(work, lambda: model.states(tokens, present).mean(1).numpy(), peers, dev.name)


def _resnet(dev: tw.Device, batch: int) -> Iterator[Row]:
    model = resnet.ResNet18(tw.load_safetensors(downloaded(resnet.download), device=dev))
    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), "float32")
    x = tw.asarray(images, device=dev)

    def with_torch(layout: torch.memory_format) -> Call:
        local = folded(torch_resnet()).to(dev.name, memory_format=layout)
        y = to_torch(images, dev.name).contiguous(memory_format=layout)
        return lambda: local(y).logits.cpu()

    peers = {
        "torch": (with_torch(torch.contiguous_format), NO_SLOWER),
        "torch, channels-last": (with_torch(torch.channels_last), None),
    }
    yield from _rows(f"ResNet-18, batch {batch}", lambda: model.logits(x).numpy(), peers, dev.name)


def run(device: str) -> Iterator[Row]:
    require_torch(device)
    with tensorwire_server(device) as server, server.connect() as dev:
        for shape in ((1, 16), (32, 64)):
            yield from _minilm(dev, shape)
        for batch in (1, 16):
            yield from _resnet(dev, batch)
