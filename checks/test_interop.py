"""Formats and conventions that other libraries define, against those libraries."""

import gguf
import numpy as np
import pytest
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
