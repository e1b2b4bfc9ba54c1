"""The mirrored APIs: that every method is there, and what those do that are not ops on elements."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import tensorwire as tw
from programs import assert_same
from strided import assert_holds
from tensorwire import Layout, LazyBuffer, OutputView, Storage

A = np.arange(24, dtype="float32").reshape(2, 3, 4)
WHOLE = Layout.contiguous(A.shape)

METHODS = {
    ("storage", Storage): """
        new from_dyn from_dyn_bundled with_bundle is_bundled slot_count bundle bundle_arc slot_view slot_dtype dtype
        primary_dtype device with_stype stype same_device same_dtype try_clone to_cpu_storage const_set affine powf elu
        unary_impl binary_impl cmp reduce_op to_dtype inplace_op1 inplace_op2 inplace_op3 conv1d conv2d
        conv_transpose1d conv_transpose2d avg_pool2d max_pool2d upsample_nearest1d upsample_nearest2d
        upsample_bilinear2d where_cond gather scatter_set scatter_add index_add index_select matmul copy_strided_src
        copy2d""",
    ("lazy-buffer", LazyBuffer): """
        cst copy from_slice alloc_uninit maybe_allocate_uninit id op data clone device dtype shape dims rank elem_count
        dims0 dims1 dims2 dims3 dims4 in_place_op realized realize data_vec unary cast binary reduce matmul matmul_t
        matmul_ reshape split_dim merge_dims squeeze unsqueeze narrow get_on_dim get broadcast transpose cat set set_l
        custom custom_ip ssa""",
    ("tensor-buffer", tw.TensorBuffer): """
        try_new try_from_u16 try_from_i16 try_from_u32 try_from_i32 try_from_i64 try_from_f32 try_from_f64
        try_from_host_storage host_storage view descriptor ownership allocation_bytes into_allocation_bytes_copy
        shared_bytes shared_u16 shared_i16 shared_u32 shared_i32 shared_i64 shared_f32 shared_f64 to_owned_copy
        clone""",
    ("tensor-buffer", tw.TensorView): "try_new allocation_bytes descriptor to_owned_copy ownership",
    ("tensor-buffer", tw.TensorDescriptor): "contiguous try_strided is_c_contiguous required_byte_range",
    ("constructors", tw.Device): "make_tensor dense zeros ones filled eye preferred_order",
    ("kernels", tw.ErasedTensor): """
        of_view of_view_mut of_tensor of_tensor_mut of_virtual len shape vector_size is_in_bounds read read_unchecked
        write read_checked read_masked write_checked as_linear_slice as_linear_slice_mut tensor_map_load
        tensor_map_store""",
    ("kernels", tw.Kernel): "from_instrs",
}


@pytest.mark.parametrize(("page", "kind"), METHODS, ids=lambda value: getattr(value, "__name__", ""))
def test_every_method_exists_and_is_documented(page, kind):
    text = (Path(__file__).parent.parent / "docs" / f"{page}.md").read_text()
    for name in METHODS[page, kind].split():
        method = getattr(kind, name)
        assert callable(method) or (inspect.isdatadescriptor(method) and name in ("device", "dtype", "shape")), name
        assert re.search(rf"`[\w.]*\b{name}\b", text), f"docs/{page}.md lacks {name}"


def test_storage_calls_are_pipelined_and_fuse(dev):
    layout = Layout.contiguous((300, 400))
    s = Storage.new(np.ones(120_000, "float32"), dev)
    before = dev.stats()
    result = s.affine(layout, 2, 1).unary_impl(tw.UnaryOp.Sqr, layout).binary_impl("sub", s, layout, layout)
    result = result.reduce_op(tw.ReduceOp.Max, layout, [1])
    assert_holds(result, np.full(300, 8, "float32"))
    after = dev.stats()
    assert (after.round_trips - before.round_trips, after.kernels_launched - before.kernels_launched) == (1, 1)


def conv(s, **changes):
    params = {"b_size": 2, "c_in": 3, "c_out": 2, "l_in": 4, "k_size": 4} | changes
    return s.conv1d(WHOLE, s, WHOLE, tw.ParamsConv1D(**params))


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda s, i: s.affine(Layout((5, 5), (5, 1)), 1, 0), IndexError, "elements 0 to 24, outside a buffer of 24"),
        (lambda s, i: s.affine(Layout((2,), (-1,)), 1, 0), IndexError, "elements -1 to 0"),
        (lambda s, i: s.affine(Layout((2, 2), (1,)), 1, 0), ValueError, "strides has 1"),
        (lambda s, i: s.affine((2, 3, 4), 1, 0), TypeError, "expected a Layout"),
        (lambda s, i: i.affine(WHOLE, 0.5, 0), TypeError, "not a whole number"),
        (lambda s, i: i.affine(WHOLE, -1, 0), OverflowError, "uint8"),
        (lambda s, i: i.unary_impl("neg", WHOLE), TypeError, "signed"),
        (lambda s, i: i.unary_impl("exp", WHOLE), TypeError, "floating-point"),
        (lambda s, i: s.unary_impl("cosh", WHOLE), ValueError, "not a UnaryOp"),
        (lambda s, i: i.powf(WHOLE, 2), TypeError, "floating-point"),
        (lambda s, i: s.binary_impl("add", i, WHOLE, WHOLE), TypeError, "add: the operands are float32 and uint8"),
        (lambda s, i: s.cmp("eq", s, WHOLE, Layout.contiguous((4,))), ValueError, "Layout.broadcast"),
        (lambda s, i: s.reduce_op("argmax", WHOLE, (0, 1)), ValueError, "one axis"),
        (lambda s, i: s.where_cond(WHOLE, s, WHOLE, s, WHOLE), TypeError, "mask"),
        (lambda s, i: i.avg_pool2d(WHOLE.expand(0), 2, 2), TypeError, "convert them"),
        (lambda s, i: s.max_pool2d(WHOLE.expand(0), 4, 1), ValueError, "does not fit"),
        (lambda s, i: s.max_pool2d(WHOLE, 2, 1), ValueError, "4 dimensions"),
        (lambda s, i: s.max_pool2d(WHOLE.expand(0), 2, 0), ValueError, "stride"),
        (lambda s, i: conv(s, l_in=5), ValueError, "the params describe"),
        (lambda s, i: conv(s, dilation=2), ValueError, "does not fit"),
        (lambda s, i: s.matmul(s, (2, 3, 3, 5), WHOLE, WHOLE.permute((0, 2, 1))), ValueError, r"\(2, 3, 3, 4\)"),
        (lambda s, i: s.gather(WHOLE, s, WHOLE, 0), TypeError, "integers"),
        (lambda s, i: s.scatter_set(WHOLE, i, WHOLE, s, Layout.contiguous((4,)), 0), ValueError, "source needs"),
        (lambda s, i: s.copy_strided_src(s, 1, WHOLE), IndexError, "outside"),
        (lambda s, i: s.copy2d(s, 2, 4, 4, 2, 0, 0), ValueError, "share memory"),
        (lambda s, i: s.const_set(np.float64(1), WHOLE), TypeError, "float64"),
        (lambda s, i: s.with_bundle([]), ValueError, "at least one"),
        (lambda s, i: s.with_bundle([OutputView(0, 24, "i32", A.shape, WHOLE)]), TypeError, "slot 0"),
        (lambda s, i: s.with_bundle([OutputView(4, 24, "f32", A.shape, WHOLE)]), ValueError, "inside 96 bytes"),
        (lambda s, i: s.with_bundle([OutputView(2, 1, "f32", (), Layout((), ()))]), ValueError, "aligned"),
        (lambda s, i: s.with_bundle([OutputView(0, 23, "f32", A.shape, WHOLE)]), IndexError, "outside"),
        (lambda s, i: s.top_k(WHOLE, 1).with_bundle([]), ValueError, "already"),
        (lambda s, i: s.top_k(WHOLE, 5), ValueError, "cannot pick 5"),
        (lambda s, i: s.with_stype(tw.GgmlBlock("q8_0")), ValueError, "whole q8_0 blocks"),
        (lambda s, i: s.with_stype(["q8_0"]), ValueError, "not a GgmlBlock"),
        (lambda s, i: tw.GgmlBlock("q9"), ValueError, "q4_0"),
        (lambda s, i: tw.AffineBlock("f4", (0,), ("f32", "per_tensor")), ValueError, "positive"),
        (lambda s, i: tw.AffineBlock("f4", (32,), ("f32", "sometimes")), ValueError, "per_token"),
        (lambda s, i: Storage.new(s.with_stype(tw.Mx())).array(), NotImplementedError, "an array cannot decode"),
        (lambda s, i: s.top_k(WHOLE, 1).with_stype(tw.Mx()).slot(0), NotImplementedError, "a slot cannot decode"),
        (lambda s, i: s.with_stype(tw.Mx()).affine(WHOLE, 1, 0), NotImplementedError, "affine cannot decode"),
        (lambda s, i: s.with_stype(tw.GgmlBlock("q5_1")).to_dtype(WHOLE, "f32"), NotImplementedError, "q8_0 and q4_0"),
    ],
)
def test_storage_mistakes_raise_at_the_call(dev, call, kind, cause):
    s = Storage.new(A, dev)
    with pytest.raises(kind, match=cause) as caught:
        call(s, Storage.new(A.astype("uint8"), dev))
    assert isinstance(caught.value, tw.TensorwireError)
    assert_holds(s, A)


def test_operands_on_two_devices_are_refused(server, dev):
    with server.connect() as other, pytest.raises(tw.ArgumentError, match="mul: the operands are on two devices"):
        Storage.new(A, dev).binary_impl("mul", Storage.new(A, other), WHOLE, WHOLE)


@pytest.mark.parametrize("bad", [-1, 4])
def test_a_scatter_with_a_bad_index_changes_nothing(each, bad):
    start = each.stats().memory_used
    s, line = Storage.new(np.zeros(4), each), Layout.contiguous((4,))
    s.array().realize()
    s.scatter_add(line, Storage.new(np.array([0, 1, bad, 2]), each), line, Storage.new(np.ones(4), each), line, 0)
    with pytest.raises(IndexError, match=f"scatter_add: index {bad} is out of bounds for an axis of size 4"):
        s.to_cpu_storage()
    assert_holds(s, np.zeros(4))
    assert each.stats().memory_used - start == 32


def test_slots_are_typed_views_that_keep_their_bundle_alive(each):
    start, raw = each.stats().memory_used, np.arange(10, dtype="float32")
    views = [
        OutputView(0, 3, tw.float32, (3,), Layout.contiguous((3,))),
        OutputView(12, 4, "u8", (2,), Layout((2,), (-2,), 3), "bytes"),
        OutputView(16, 3, "i64", (3,), Layout.contiguous((3,))),
    ]
    plain = Storage.from_dyn(raw, each)
    assert (plain.is_bundled(), plain.slot_count(), plain.bundle(), plain.slot_view(0)) == (False, 1, None, None)
    bundle = Storage.from_dyn_bundled(plain, views)
    assert (bundle.slot_count(), bundle.slot_dtype(1), bundle.slot_dtype(3)) == (3, tw.uint8, None)
    assert bundle.bundle_arc()[2].dtype == tw.int64
    assert not bundle.try_clone(WHOLE).is_bundled()
    middle, last = bundle.slot("bytes"), bundle.slot(2)
    assert middle.array(bundle.slot_view(1).layout).tolist() == raw.view("u1")[15:11:-2].tolist()
    last.array()[1:] += 1 << 40
    middle.const_set(7, Layout((2,), (1,)))
    raw.view("int64")[3:] += 1 << 40
    raw.view("uint8")[12:14] = 7
    assert bundle.to_cpu_storage().allocation_bytes() == raw.tobytes()
    del bundle, plain, middle
    assert_holds(last, raw.view("int64")[2:])
    assert each.stats().memory_used - start == 40
    del last
    assert each.stats().memory_used == start


def test_ug_constructors_and_accessors(dev):
    x, ones = LazyBuffer.copy(range(24), (2, 3, 4), dev), LazyBuffer.cst(1, (4,), dev)
    y, blank = x.binary(tw.BinaryOp.Add, ones), LazyBuffer.alloc_uninit("f16", 3, dev)
    assert (x.dtype, LazyBuffer.copy([0.5], (1,), dev).dtype, LazyBuffer.copy(A, 24, dev).dims1()) == ("i4", "f4", 24)
    assert (x.dims(), x.rank(), x.elem_count(), x.dims3(), x.get(0).dims2()) == (A.shape, 3, 24, A.shape, (3, 4))
    assert (x.unsqueeze(-1).dims4(), ones.get(0).dims0()) == ((2, 3, 4, 1), None)
    assert 0 < x.id() == x.clone().id() != y.id()
    kinds = [
        x,
        ones,
        y,
        y.unary("neg"),
        -y,
        y + y,
        y.reduce("max", 0),
        y.sum(),
        y.matmul_t(y),
        y.get(1),
        y.merge_dims(0),
    ]
    names = "value const binary unary unary binary reduce reduce matmul layout reshape"
    assert [each.op() for each in kinds] == names.split()
    assert (x.realized(), y.realized(), y.data(), blank.realized()) == (True, False, None, False)
    blank.maybe_allocate_uninit()
    assert (blank.realized(), blank.tolist()) == (True, [0, 0, 0])
    assert y.data_vec("i32").tolist() == [*range(1, 25)]
    LazyBuffer.from_slice(y.data(), (6, 4)).get(5).set(ones)
    assert (y.in_place_op(), y.op(), y.get(1).get(2).tolist()) == (True, tw.Op.Set, [1] * 4)
    assert np.isnan(LazyBuffer.cst(float("nan"), (), dev).item())


@pytest.mark.parametrize(
    ("call", "want"),
    [
        (lambda x: x.unary("sqrt").unary("cast", "i32"), np.sqrt(A).astype("int32")),
        (lambda x: (9 - x).cast("i64").binary("mod", LazyBuffer.cst(np.int64(4), ())), np.fmod(9 - A.astype(int), 4)),
        (lambda x: x.binary("sub", x.reduce("max", -1).broadcast(x.shape)), A - A.max(-1, keepdims=True)),
        (lambda x: x.matmul_(x.get(0), True), A @ A[0].T),
        (lambda x: x.unsqueeze(0).matmul(x.transpose(1, 2).unsqueeze(1)), (A @ A.mT)[None]),
        (lambda x: x.split_dim(-1, 2, 2).merge_dims(1), A.reshape(2, 6, 2)),
        (lambda x: x.narrow(1, 1, 2).get_on_dim(-1, 3).unsqueeze(2).squeeze(2), A[:, 1:, 3]),
        (lambda x: LazyBuffer.cat([x, x.narrow(1, 0, 1)], 1), np.concatenate([A, A[:, :1]], 1)),
        (lambda x: x.narrow(0, 1, 1).set(x.narrow(0, 0, 1)) + x, A[[0, 0]] * 2),
        (
            lambda x: x.get(0).T.set_l(x.get(1).get(0), Layout((2, 2), (1, 6), 1)).T,
            np.array([[0, 1, 2, 3], [12, 5, 13, 7], [14, 9, 15, 11]], "float32"),
        ),
    ],
)  # fmt: skip
def test_ug_methods(each, call, want):
    assert_same(call(LazyBuffer.copy(A, A.shape, each)).numpy(), want)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: x.dims2(), "expected 2 dimensions"),
        (lambda x: x.data_vec("f64"), "is float32"),
        (lambda x: x.binary("add", x.cast("f64")), "convert one"),
        (lambda x: x.narrow(1, 2, 2), "do not lie in a dim of size 3"),
        (lambda x: x.get(-1), "do not lie"),
        (lambda x: x.split_dim(2, 3, 1), "cannot split"),
        (lambda x: x.merge_dims(-1), "out of bounds"),
        (lambda x: x.set(x.get(0)), "shape"),
        (lambda x: x.set_l(x.get(0), Layout((12,), (1,), 13)), "outside"),
        (lambda x: LazyBuffer.cat([], 0), "at least one"),
        (lambda x: LazyBuffer.copy([1, 2], (3,)), "needs 3 elements"),
        (lambda x: LazyBuffer.copy([2**40], (1,)), "out of bounds for int32"),
        (lambda x: LazyBuffer.from_slice(x.data(), (5,)), "has 24"),
        (lambda x: x.device.make_tensor([[1, 2]], (2,)), "flat"),
        (lambda x: x.device.filled(2, 0.5, "i8"), "whole number"),
        (lambda x: x.device.filled(2, 1e6, "f16"), "does not fit float16"),
        (lambda x: x.device.filled(2, 2, "bool"), "does not fit bool"),
        (lambda x: x.set(1.0), "expected a LazyBuffer"),
        (lambda x: tw.nn.max_pool2d(x[None], 1, padding=1), "more than half"),
        (lambda x: tw.nn.conv2d(x[None], x[None], padding="same"), "not 'same'"),
        (lambda x: x.device.filled(2, 256, "u8"), "uint8"),
    ],
)
def test_ug_mistakes_raise_at_the_call(dev, call, cause):
    with pytest.raises(tw.TensorwireError, match=cause):
        call(tw.asarray(A))


def test_constructors(dev):
    assert dev.preferred_order() == tw.MemoryOrder.RowMajor
    by_row, by_column = dev.make_tensor(range(6), (2, 3)), dev.dense(range(6), (2, 3), "column_major", "u8")
    assert (by_row.order(), by_column.order()) == ("row_major", "column_major")
    assert_same(by_column.numpy(), np.array([[0, 2, 4], [1, 3, 5]], "uint8"))
    made = [by_row, dev.zeros((2, 0)), dev.ones(2, "bool"), dev.filled((1, 2), 2j), dev.eye(3, tw.DataType.I8)]
    wanted = [
        np.arange(6).reshape(2, 3),
        np.zeros((2, 0)),
        np.ones(2, bool),
        np.full((1, 2), 2j),
        np.eye(3, dtype="i1"),
    ]
    for x, want in zip(made, wanted):
        assert_same(x.numpy(), want)
