"""Formats and conventions that other libraries define, against those libraries."""

import gguf
import numpy as np
import pytest
import safetensors
import torch
from torch.nn import functional

import tensorwire as tw
from tensorwire._stype import _GGML_BLOCK_BYTES

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module", autouse=True)
def _device():
    with tw.connect():
        yield


@pytest.mark.parametrize("rows", [3, 3000], ids=["reference", "compiled"])
@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
def test_blocks_are_ggufs_to_the_byte(format, rows):
    a = RANDOM.standard_normal((rows, 96), "float32")
    a[0, :32], a[1] = 0, np.round(a[1] * 4)
    kind = gguf.GGMLQuantizationType[format.upper()]
    blocks = gguf.quantize(a, kind)
    np.testing.assert_array_equal(tw.nn.quantize(a, format).numpy(), blocks)
    np.testing.assert_array_equal(tw.nn.dequantize(blocks, format).numpy(), gguf.dequantize(blocks, kind))


def test_block_sizes_are_ggufs():
    names = set(_GGML_BLOCK_BYTES) - {"q8_1"}  # gguf still has the size from before its scales became float16
    sizes = {name: gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]][1] for name in names}
    assert sizes == {name: tw.GgmlBlock(name).block_bytes for name in names}


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int8", "bool", "complex64"])
def test_dlpack_shares_memory_with_torch(name):
    tensor = torch.arange(12).reshape(3, 4).to(getattr(torch, name))[:, 1::2].T
    buffer = tw.TensorBuffer.from_dlpack(tensor)
    assert (buffer.descriptor().dtype, buffer.numpy().tolist()) == (getattr(tw, name), tensor.tolist())
    back = torch.from_dlpack(buffer)
    assert (back.dtype, back.data_ptr(), back.stride()) == (tensor.dtype, tensor.data_ptr(), tensor.stride())


@pytest.mark.parametrize(
    ("name", "shapes", "arguments"),
    [
        ("conv1d", [(2, 6, 50), (9, 2, 4), (9,)], (3, 2, 2, 3)),
        ("conv2d", [(2, 6, 19, 23), (8, 3, 3, 5), (8,)], ((2, 1), (0, 3), (1, 2), 2)),
        ("conv2d", [(2, 6, 19, 23), (12, 1, 3, 3), (12,)], (2, 1, 1, 6)),
        ("conv_transpose1d", [(2, 6, 50), (6, 2, 7), (6,)], (4, 2, 3, 3, 6)),
        ("conv_transpose2d", [(2, 6, 9, 7), (6, 4, 4, 3), (8,)], ((2, 3), (1, 0), (1, 2), 2, (3, 1))),
        ("max_pool2d", [(2, 3, 19, 23)], ((3, 4), (2, 1), (1, 2))),
        ("avg_pool2d", [(2, 3, 19, 23)], (3, None, 1)),
        ("elu", [(50,)], (0.3,)),
    ],
)
def test_nn_takes_torchs_arguments(name, shapes, arguments):
    arrays = [RANDOM.standard_normal(shape) for shape in shapes]
    want = getattr(functional, name)(*map(torch.from_numpy, arrays), *arguments).numpy()
    np.testing.assert_allclose(getattr(tw.nn, name)(*arrays, *arguments).numpy(), want, atol=1e-12, strict=True)


TORCH_DTYPES = ["float32", "float16", "bfloat16", "float8_e4m3fn", "uint16", "int64", "bool", "complex64"]


@pytest.mark.parametrize("name", TORCH_DTYPES)
@pytest.mark.parametrize("rows", [3, 30_000], ids=["small", "large"])
def test_torch_tensors_go_in_and_out(name, rows):
    whole = (torch.arange(rows * 8) % 13).reshape(rows, 8).to(getattr(torch, name))
    for tensor in whole, whole[:, 1::2].T, whole[1, 2], whole[:0], whole[:1].expand(5, 8):
        for x in tw.asarray(tensor), tw.from_dlpack(tensor):
            assert (x.dtype, x.shape, x.tolist()) == (getattr(tw, name), tensor.shape, tensor.tolist())
            for back in torch.from_dlpack(x), torch.from_dlpack(x, device="cpu", copy=True):
                assert (back.dtype, back.shape, back.tolist()) == (tensor.dtype, tensor.shape, tensor.tolist())


def test_what_torch_keeps_beside_the_elements_is_honoured():
    z = torch.tensor([1 + 2j, 3 - 4j])
    weight = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    assert z.conj().is_conj()
    assert z.conj().imag.is_neg()
    for tensor in z.conj(), z.conj().imag, weight, weight * 2, torch.eye(2).to_sparse():
        assert tw.asarray(tensor).tolist() == tw.from_dlpack(tensor).tolist() == tensor.to_dense().tolist()
    x = tw.asarray(source := torch.ones(2), dtype=tw.float64)
    source += 1
    assert (x.dtype, tw.add(x, weight).tolist()) == (tw.float64, [2, 2])
    for tensor in torch.ones(2, device="meta"), torch.ones(2).to(torch.float8_e5m2):
        with pytest.raises(tw.ExchangeError):
            tw.asarray(tensor)
    with pytest.raises(BufferError):
        torch.from_dlpack(x, copy=False)


def test_safetensors_reads_what_is_saved(tmp_path):
    tensors = {name: torch.arange(15).reshape(3, 5).to(getattr(torch, name)) for name in TORCH_DTYPES}
    tensors |= {"large": torch.randn(2100, 2100), "scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3)}
    for arrays in tensors, {name: tw.asarray(tensor) for name, tensor in tensors.items()}:
        tw.save_safetensors(tmp_path / "weights", arrays, metadata={"format": "pt"})
        with safetensors.safe_open(tmp_path / "weights", "pt") as file:
            assert (file.metadata(), set(file.keys())) == ({"format": "pt"}, set(tensors))
            for name, tensor in tensors.items():
                torch.testing.assert_close(file.get_tensor(name), tensor, rtol=0, atol=0)
