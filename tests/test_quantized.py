"""GGML's blocks, against their definition."""

import numpy as np
import pytest

import tensorwire as tw
from programs import assert_same
from servers import Server
from strided import assert_holds
from tensorwire import Layout, Storage

BLOCKS = {
    "q8_0": np.dtype([("d", "<f2"), ("q", "i1", 32)]),
    "q4_0": np.dtype([("d", "<f2"), ("q", "u1", 16)]),
}


def encoded(format, rows, columns):
    """Random blocks, as bytes, and their elements."""
    random = np.random.default_rng(0)
    blocks = np.zeros((rows, columns // 32), BLOCKS[format])
    blocks["d"], blocks["q"] = random.standard_normal(blocks.shape), random.integers(0, 256, blocks["q"].shape)
    q = blocks["q"].astype(int)
    q = q if format == "q8_0" else np.concatenate([q % 16, q // 16], -1) - 8
    return blocks.view("u1"), (q * blocks["d"][..., None].astype(float)).reshape(rows, columns).astype("float32")


@pytest.mark.parametrize("format", BLOCKS)
def test_decoding_and_encoding(each, format):
    raw, dense = encoded(format, 5, 96)
    x = tw.asarray(raw, device=each)
    assert_same(tw.nn.dequantize(x, format).numpy(), dense)
    assert_same(tw.nn.dequantize(x[[4, 1]], format, "float16").numpy(), dense[[4, 1]].astype("float16"))
    dense[1] = 0
    again = tw.nn.dequantize(tw.nn.quantize(tw.asarray(dense, device=each), format), format).numpy()
    step = np.abs(dense).reshape(-1, 32).max(1, keepdims=True) / (127 if format == "q8_0" else 8)
    assert (np.abs(again - dense).reshape(-1, 32) <= step * (0.57 if format == "q8_0" else 1.01)).all()
    assert (
        tw.nn.quantized_matmul(tw.ones((2, 0)), tw.nn.quantize(tw.ones((3, 0)), format), format).tolist()
        == [[0] * 3] * 2
    )


@pytest.mark.parametrize("format", BLOCKS)
@pytest.mark.parametrize(("m", "k"), [(1, 32), (1, 160), (3, 64), (9, 160)])
def test_storage_decodes_for_matmul(each, format, m, k):
    raw, dense = encoded(format, 12, k)
    a = np.random.default_rng(1).standard_normal((m, k), "float32")
    weights = Storage.new(np.concatenate([[1], raw.ravel()], dtype="u1", casting="unsafe"), each).array()[1:]
    weights, x = Storage.new(weights).with_stype(tw.GgmlBlock(format.upper())), Storage.new(a, each)
    assert weights.try_clone().stype() == tw.SType([tw.GgmlBlock(format)])
    rows, tolerance = Layout.contiguous((m, k)), 1e-6 * (np.abs(a) @ np.abs(dense.T)).max()
    for layout, want in [
        (Layout((k, 7), (1, k), 2 * k), dense[2:9].T),
        (Layout((k, 7), (12, 1), 3), dense.reshape(k, 12)[:, 3:10]),
    ]:
        assert_holds(x.matmul(weights, (1, m, 7, k), rows, layout), a @ want, 0, tolerance)
    assert_holds(
        weights.matmul(x, (1, 12, m, k), Layout.contiguous((12, k)), rows.permute((1, 0))), dense @ a.T, 0, tolerance
    )
    assert_holds(weights.to_dtype(Layout((3,), (-7,), 70), "f64"), dense.ravel()[70:55:-7].astype(float))


def test_large_work_fits_in_bounded_scratch(tmp_path, device_name):
    """The decoded weight would take 128 MiB, and the convolution's columns 162."""
    with Server(tmp_path, "--memory-limit", "80MiB", device=device_name) as server, server.connect():
        weight = tw.nn.quantize(tw.full((1, 4096), 127, "float32"), "q8_0")
        weight = tw.broadcast_to(weight, (8192, weight.shape[1])).copy().realize()
        for rows in (1, 8):
            product = tw.nn.quantized_matmul(tw.ones((rows, 4096), "float32"), weight, "q8_0")
            assert (product.numpy() == 127 * 4096).all()
        del weight
        a = np.random.default_rng(0).integers(-2, 3, (2, 8, 260, 260)).astype("float32")
        kernel = np.zeros((4, 8, 9, 9), "float32")
        kernel[:, 3, 2, 7] = 1, 2, 3, 4
        assert_same(tw.nn.conv2d(a, kernel).numpy(), a[:, 3:4, 2:254, 7:259] * kernel[:, 3:4, 2, 7:8].reshape(4, 1, 1))
