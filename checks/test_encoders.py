"""The ResNet-18 and MiniLM examples on their real weights, against transformers' models. It downloads them."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import tensorwire as tw
from benchmarks.peers.models import torch_resnet
from examples import minilm, resnet


def printed(example, *arguments):
    return subprocess.run(
        [sys.executable, example.__file__, *arguments], capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (9, 3, 161, 203)])
def test_resnet_matches_torch(shape):
    images = np.random.default_rng(0).standard_normal(shape, "float32")
    with tw.connect():
        got = resnet.ResNet18(tw.load_safetensors(resnet.download())).logits(tw.asarray(images)).numpy()
    np.testing.assert_allclose(got, torch_resnet()(torch.from_numpy(images)).logits, rtol=0, atol=1e-4)


def test_the_resnet_example_prints_torchs_classes(tmp_path):
    stripes = np.zeros((300, 400, 3), "uint8")
    stripes[::20], stripes[:, ::30, 0] = 255, 200
    Image.fromarray(stripes).save(path := tmp_path / "stripes.png")
    want = torch_resnet()(torch.from_numpy(resnet.read_image(path)[None])).logits[0].topk(5).indices.tolist()
    assert [int(number) for number in re.findall(r"(\d+) \(", printed(resnet, path))] == want


def test_minilm_matches_torch():
    folder = minilm.download()
    tokens, present = minilm.tokenize(folder, ["A cat sleeps", "", "Interest rates rose again in March, " * 9])
    original = transformers.AutoModel.from_pretrained(folder).eval().requires_grad_(False)
    want = original(torch.from_numpy(tokens), attention_mask=torch.from_numpy(present)).last_hidden_state.numpy()
    with tw.connect() as device:
        model = minilm.MiniLM(folder, device)
        states, vectors = model.states(tokens, present).numpy(), model.embed(tokens, present).numpy()
    np.testing.assert_allclose(states[present], want[present], rtol=0, atol=1e-4)
    totals = (want * present[..., None]).sum(1)
    np.testing.assert_allclose(vectors, totals / np.linalg.norm(totals, axis=1, keepdims=True), rtol=0, atol=1e-5)


def test_the_minilm_example_ranks_a_paraphrase_first():
    same, close, far = (float(line.split()[0]) for line in printed(minilm).splitlines())
    assert same == 1
    assert close > far + 0.4
