"""Layouts, descriptors and the codec, with no server."""

import itertools
import subprocess
import sys

import msgpack
import numpy as np
import pytest

import tensorwire as tw
from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec, dense_chunks


def test_layouts_agree_with_numpy_on_which_reshapes_are_views():
    random = np.random.default_rng(0)
    views = 0
    for _ in range(500):
        shape = tuple(map(int, random.choice([1, 2, 3, 4, 6], random.integers(1, 5))))
        flat = np.arange(np.prod(shape))
        order = tuple(map(int, random.permutation(len(shape)))) if random.random() < 0.5 else range(len(shape))
        part = slice(None, None, int(random.choice([1, 2, -1])))
        array, layout = (
            flat.reshape(shape).transpose(order)[part],
            tw.Layout.contiguous(shape).permute(order).slice(0, part),
        )
        first = int(random.choice([n for n in range(1, array.size + 1) if array.size % n == 0]))
        want, got = array.reshape(first, 1, -1), layout.reshape((first, 1, array.size // first))
        assert (got is not None) == np.shares_memory(want, flat)
        assert not layout.may_overlap()
        assert layout.span() == (array.min(), array.max() + 1)
        if got is not None:
            views += 1
            np.testing.assert_array_equal(got.offset + np.tensordot(got.strides, np.indices(got.shape), 1), want)
    assert 100 < views < 490


def test_a_tensor_buffer_shares_memory_and_follows_its_descriptor():
    array = np.arange(6, dtype="int16")
    assert np.shares_memory(tw.TensorBuffer.from_numpy(array).numpy(), array)
    descriptor = tw.TensorDescriptor.try_strided("i16", (2, 3), (-3, 1), byte_offset=6)
    assert (descriptor.required_byte_range(), descriptor.is_c_contiguous()) == (range(12), False)
    assert tw.TensorBuffer.try_new(array.tobytes(), descriptor).numpy().tolist() == [[3, 4, 5], [0, 1, 2]]


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "cause"),
    [
        ((4,), (1,), 4, "needs bytes 4 to 20, but its data has 16"),
        ((2,), (2**62,), 0, "needs bytes"),
        ((2,), (-1,), 0, "before the start"),
        ((2, 2), (1,), 0, "strides has 1"),
        ((-1,), (1,), 0, "negative"),
        ((2**40, 2**40), (0, 0), 0, "larger than the limit"),
        ((0, 2**62), (0, 0), 0, "larger than the limit"),
    ],
)
def test_bad_descriptors_are_refused(shape, strides, offset, cause):
    with pytest.raises(tw.TensorwireError, match=cause):
        tw.TensorBuffer.try_new(bytes(16), tw.TensorDescriptor.try_strided("float32", shape, strides, offset))


class Collector:
    def __init__(self):
        self.messages = []

    def begin(self, number, ack, header, specs):
        self.current = number, header, [np.empty(spec.shape, spec.dtype) for spec in specs]
        return [codec.MemorySink(array.reshape(-1).view("u1").data) for array in self.current[2]]

    def end(self):
        self.messages.append(self.current)


def encoded(number, header, arrays=()):
    tensors = [(Spec(array.dtype, array.shape), dense_chunks(array, array.dtype)) for array in arrays]
    return b"".join(codec.encode(number, 0, header, tensors))


@pytest.mark.parametrize("pieces", [[1, 2, 3, 5000], [31], [65_537], [10**9]])
def test_messages_survive_any_division_of_their_bytes(pieces):
    arrays = [np.arange(3, dtype="int8"), np.empty((2, 0)), np.array(2.5), np.arange(50_000).reshape(250, 200).T]
    sent = [(1, {"a": 1}, arrays), (2, {"long": "x" * 100_000}, []), (3, {}, arrays[:1])]
    data, collector = b"".join(encoded(*message) for message in sent), Collector()
    decoder, start = codec.Decoder(collector), 0
    for size in itertools.cycle(pieces):
        decoder.feed(data[start : start + size])
        if (start := start + size) >= len(data):
            break
    assert not decoder.midway
    np.testing.assert_equal(collector.messages, sent)


def test_the_format_is_as_documented():
    data = encoded(7, {}, [np.array([1, 2], "<u2")])
    header = msgpack.packb({"tensors": [["uint16", [2]]]})
    prefix = b"TWR1" + len(header).to_bytes(4, "little") + (36 - len(header)).to_bytes(8, "little") + b"\7" + bytes(15)
    assert data == (prefix + header).ljust(64, b"\0") + b"\1\0\2\0"


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("tensorwire", ["tensorwire_server", "fastapi", "llvmlite"]),
        ("tensorwire_server.serve", ["tensorwire", "llvmlite"]),
        ("tensorwire_schemas.graph", ["tensorwire", "tensorwire_server", "httpx"]),
    ],
)
def test_imports_run_one_way(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert module in loaded
    assert not set(absent) & set(loaded)
