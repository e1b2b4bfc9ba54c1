"""TensorBuffer, TensorView and TensorDescriptor."""

import array
import gc
import sys

import numpy as np
import pytest

import tensorwire as tw
from programs import DTYPES
from tensorwire import DataType, DataTypeCode, TensorBuffer, TensorDescriptor, TensorView

KINDS = ["u16", "i16", "u32", "i32", "i64", "f32", "f64"]


def stored_as(buffer):
    return [kind for kind in ["bytes", *KINDS] if getattr(buffer, f"shared_{kind}")() is not None]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_numpy_and_dlpack_share_memory_whatever_the_strides(dtype):
    base = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for view in (base, base.T, base[:, ::-2, 1:], np.broadcast_to(base[0, :, :1], (2, 3, 5)), base[1, 1, 1, ...]):
        buffer = TensorBuffer.from_numpy(view)
        for shared in (buffer.numpy(), np.asarray(buffer.view()), TensorBuffer.from_dlpack(buffer).numpy()):
            assert shared.dtype == dtype
            assert np.shares_memory(shared, base)
            np.testing.assert_array_equal(shared, view)
        assert buffer.descriptor().required_byte_range() == range(len(buffer.allocation_bytes()))
        copy = buffer.to_owned_copy()
        assert copy == buffer == buffer.clone()
        assert not np.shares_memory(copy.numpy(), base)
    assert TensorBuffer.from_numpy(base[:0]).numpy().shape == (0, 3, 4)


def test_foreign_byte_orders_and_packed_records_are_copied():
    records = np.array([(1, 2.5), (2, 3.5)], "i1,<f4")
    for view in (records["f1"], records["f1"].astype(">f4")):
        assert TensorBuffer.from_numpy(view).allocation_bytes() == np.array([2.5, 3.5], "<f4").tobytes()


def test_the_buffer_protocol_shares_memory_and_keeps_it_alive():
    source = array.array("h", [1, 2, 3, 4])
    buffer = TensorBuffer.from_buffer(memoryview(source)[::-2])
    (memoryview(buffer) if sys.version_info >= (3, 12) else buffer.as_memoryview())[0] = 9
    assert source[3] == 9
    del source
    gc.collect()
    assert np.from_dlpack(buffer).tolist() == [9, 2]
    with pytest.raises(ValueError, match="read-only"):
        buffer.view().numpy()[0] = 1


@pytest.mark.parametrize("kind", KINDS)
def test_typed_constructors(kind):
    descriptor = TensorDescriptor.contiguous(getattr(DataType, kind.upper()), [2])
    make, values = getattr(TensorBuffer, f"try_from_{kind}"), np.array([1, 2, 3], descriptor.dtype)
    buffer = make(values, descriptor)
    assert np.shares_memory(getattr(buffer, f"shared_{kind}")(), values)
    assert (buffer, buffer.ownership(), buffer.view().ownership()) == (make([1, 2, 3], descriptor), "owned", "borrowed")
    assert buffer != make([1, 2, 4], descriptor)
    assert buffer.into_allocation_bytes_copy() == (values.tobytes(), descriptor)
    raw = TensorBuffer.try_new(values.tobytes(), descriptor)
    assert [stored_as(each) for each in (buffer, raw, raw.to_owned_copy())] == [[kind], ["bytes"], [kind]]
    assert stored_as(TensorView.try_new(values.tobytes() + b"!", descriptor).to_owned_copy()) == ["bytes"]


def test_host_storage_is_held_uncopied():
    class Mapped:
        memory = bytearray(8)

        def dtype(self):
            return DataType.BF16

        def allocation_bytes(self):
            return self.memory

    storage = Mapped()
    buffer = TensorBuffer.try_from_host_storage(storage, TensorDescriptor.contiguous("bf16", (2, 2)))
    buffer.numpy()[1, 1] = 1
    assert (buffer.clone().host_storage(), storage.memory[6:]) == (storage, b"\x80\x3f")
    assert (stored_as(buffer), stored_as(buffer.to_owned_copy()), buffer.to_owned_copy().host_storage()) == (
        [],
        ["u16"],
        None,
    )


def test_lanes_and_unaligned_offsets(dev):
    pairs = DataType(DataTypeCode.Int, 16, 2)
    descriptor = TensorDescriptor.try_strided(pairs, [2], [-1], 5, tw.TensorDevice(tw.DeviceKind.CudaHost, 1))
    assert (pairs.itemsize, descriptor.data_type, descriptor.required_byte_range()) == (4, pairs, range(1, 9))
    buffer = TensorBuffer.try_new(b"?" + np.arange(4, dtype="int16").tobytes(), descriptor)
    assert tw.asarray(buffer).tolist() == [[2, 3], [0, 1]]
    assert tw.Storage.new(buffer).array().tolist() == [2, 3, 0, 1]
    assert TensorDescriptor.try_strided("u8", (3, 0), (5, -9), 7).required_byte_range() == range(7, 7)


ON_GPU = tw.TensorDevice(tw.DeviceKind.Cuda)


@pytest.mark.parametrize(
    ("make", "kind", "fields"),
    [
        (lambda: TensorDescriptor.contiguous(DataType(DataTypeCode.Int, 0), ()), tw.InvalidDataType, {}),
        (lambda: TensorDescriptor.contiguous(DataType(DataTypeCode.Int, 4), ()), tw.InvalidDataType, {}),
        (lambda: TensorDescriptor.contiguous(DataType(DataTypeCode.Int, 8, 0), ()), tw.InvalidDataType, {}),
        (lambda: TensorDescriptor.contiguous("text", ()), tw.InvalidDataType, {}),
        (lambda: TensorDescriptor.contiguous("f32", (1.5,)), tw.TensorError, {}),
        (lambda: TensorDescriptor.try_strided("f32", (2, 2), (1,)), tw.RankMismatch, {"shape": 2, "strides": 1}),
        (
            lambda: TensorBuffer.try_from_u16([1], TensorDescriptor.contiguous("f16", (9,), ON_GPU)),
            tw.DataTypeMismatch,
            {"expected": DataType.U16, "actual": DataType.F16},
        ),
        (
            lambda: TensorBuffer.try_from_f32(np.ones(1), TensorDescriptor.contiguous("f32", (1,))),
            tw.DataTypeMismatch,
            {"expected": DataType.F64},
        ),
        (
            lambda: TensorView.try_new(b"", TensorDescriptor.contiguous("u8", (9,), ON_GPU)),
            tw.DeviceNotHostAccessible,
            {},
        ),
        (lambda: TensorDescriptor.contiguous("f32", (2**40, 2**40)), tw.LayoutOverflow, {}),
        (lambda: TensorDescriptor.try_strided("f32", (3,), (2**62,)), tw.LayoutOverflow, {}),
        (lambda: TensorDescriptor.try_strided("f32", (3,), (-1,), 4), tw.StorageOutOfBounds, {"start": -4, "end": 8}),
        (
            lambda: TensorBuffer.try_new(bytes(7), TensorDescriptor.contiguous("f32", (2,))),
            tw.StorageOutOfBounds,
            {"start": 0, "end": 8, "available": 7},
        ),
        (lambda: TensorBuffer.try_new([1], TensorDescriptor.contiguous("u8", ())), tw.TensorError, {}),
    ],
)
def test_errors(make, kind, fields):
    with pytest.raises(kind) as caught:
        make()
    assert {name: getattr(caught.value, name) for name in fields} == fields


@pytest.mark.parametrize(("kind", "value"), [("u16", -1), ("i32", 0.5), ("i64", 2**63), ("f32", 1e39)])
def test_a_value_that_does_not_fit_is_refused(kind, value):
    with pytest.raises(tw.RangeError):
        getattr(TensorBuffer, f"try_from_{kind}")([value], TensorDescriptor.contiguous(kind, (1,)))
