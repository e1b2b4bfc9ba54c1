"""Graph replay, overlapped copies and half-precision products, and the check that turns them on. On the stand-in."""

import functools
import gc
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from standin import fake_cupy, fake_driver, open_standin, toolchain
from tensorwire_schemas.codec import fill
from tensorwire_schemas.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tensorwire_schemas.errors import DeviceError
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.layout import Layout
from tensorwire_server import doctor
from tensorwire_server.backends.commands import Frame, Grid, Launch, Place, Product, Word
from tensorwire_server.backends.cuda import cublas, replay, trials
from tensorwire_server.backends.cuda.transfers import STAGING_BYTES
from tensorwire_server.engine import Call, Engine
from tensorwire_server.executor import finish
from tensorwire_server.memory import Pool

ADD = """\
extern "C" __global__ void __launch_bounds__(32) kernel(float* x, double step) {
  if (threadIdx.x < 4) x[threadIdx.x] += (float)step;
}
"""
compile_once = functools.cache(toolchain.compile_kernel)


@pytest.fixture
def backend(require, monkeypatch):
    require(shutil.which("g++"), "g++")
    monkeypatch.setattr(toolchain, "compile_kernel", compile_once)
    return open_standin()


@pytest.fixture
def fast(backend):
    for path in trials.TRIALS:
        backend.switch(path, None)
    return backend


def upload(backend, array):
    memory = backend.allocate(array.nbytes)
    fill(backend.writer(memory, array.nbytes), array.tobytes())
    return memory


def download(backend, memory, dtype=FLOAT32):
    return np.frombuffer(b"".join(backend.reader(memory, memory.capacity)), dtype)


def counted(monkeypatch, owner, name):
    """The arguments of each call that is made to a method from now on."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: calls.append(args) or method(*args, **named))
    return calls


class Loop:
    """Four additions to x, y = x[offset:][:4] @ ones as 2 x 2 matrices, and four additions to y.

    Only the last addition takes its number from the frame.
    """

    def __init__(self, backend):
        add, square = backend.load(ADD), Layout.contiguous((2, 2))
        self.backend, self.ones = backend, upload(backend, np.ones(4, FLOAT32))
        self.runner = backend.sequence([
            *[Launch(add, Grid(1, 4, 0), [Word(3, 0), Word(0, 1.0)])] * 4,
            Product(Place(0, FLOAT32, square, 1), Place(2, FLOAT32, square, 0), Place(1, FLOAT32, square, 0)),
            *[Launch(add, Grid(1, 4, 0), [Word(4, 0), step]) for step in [Word(0, -1.0)] * 3 + [Word(2, 0)]],
        ])  # fmt: skip
        self.x, self.y = self.fresh(), self.fresh()

    def fresh(self):
        return upload(self.backend, np.arange(8, dtype=FLOAT32))

    def run(self, times=1, offset=0, step=0.0):
        """Checks each run against NumPy, and gives the number of graphs that the last one launched."""
        backend = self.backend
        for _ in range(times):
            x, before = download(backend, self.x) + np.repeat([4, 0], 4), backend.replayer.replays
            numbers = [0, offset, step, self.x.address, self.y.address]
            self.runner(Frame(numbers, struct.pack("2qd2q", *numbers), [self.x, self.y, self.ones]))
            backend.synchronize()
            want = x[offset : offset + 4].reshape(2, 2) @ np.ones((2, 2)) - 3 + step
            np.testing.assert_array_equal(download(backend, self.y)[:4], want.ravel())
        return backend.replayer.replays - before


def test_every_fast_path_is_off_until_the_start_up_check_has_tried_it(backend, monkeypatch):
    events = counted(monkeypatch, fake_cupy.Event, "record")
    download(backend, upload(backend, np.zeros(STAGING_BYTES, np.uint16)))
    assert (events, Loop(backend).run(5), backend.target.gemm_dtypes) == ([], 0, {FLOAT32, FLOAT64})
    doctor.require_working(backend)
    assert [backend.describe()[path] for path in trials.TRIALS] == ["on"] * 4
    assert backend.target.gemm_dtypes == {FLOAT16, BFLOAT16, FLOAT32, FLOAT64}
    assert events
    assert Loop(backend).run(5) == 1


def status(name, results=0):
    return lambda *args: (fake_driver.CUresult[f"CUDA_{name}"], *[None] * results)


def spoil_workspace(monkeypatch, backend):
    handle = backend.replayer._capturing.cublas
    handle.library.cublasSetStream_v2(handle.handle, backend.replayer._capturing.stream.ptr)


def drop_products(monkeypatch, backend):
    backend.replayer._capturing.cublas.library = type("Library", (), {"cublasGemmStridedBatchedEx": lambda *args: 0})


def in_driver(name, replacement):
    return lambda monkeypatch, backend: monkeypatch.setattr(fake_driver.Driver, name, replacement)


def as_type(dtype, code):
    return lambda monkeypatch, backend: monkeypatch.setitem(cublas.DATA_TYPES, dtype, code)


def skip_event_waits(monkeypatch, backend):
    monkeypatch.setattr(fake_cupy.Event, "synchronize", lambda event: None)
    # Both ends' memory is kept, so that a late copy is only wrong, and not also a fault.
    counted(monkeypatch, fake_cupy.MemoryPointer, "_copy")
    backend.transfers.stream._context.pinned = {}


FAULTS = {
    "updates are lost": (
        in_driver("cuGraphExecKernelNodeSetParams", status("SUCCESS")), "graph_replay", "a replay differs"
    ),
    "updates are refused": (
        in_driver("cuGraphExecKernelNodeSetParams", status("ERROR_INVALID_VALUE")), "graph_replay", "INVALID_VALUE"
    ),
    "no room for graphs": (
        in_driver("cuGraphInstantiate", status("ERROR_OUT_OF_MEMORY", 1)), "graph_replay", "OUT_OF_MEMORY"
    ),
    "products cannot be captured": (spoil_workspace, "graph_replay", "cuBLAS status 13"),
    "products are not captured": (drop_products, "graph_replay", "a replay differs"),
    "events do not wait": (skip_event_waits, "overlapped_copies", "an overlapped download changed the bytes"),
    "wrong halves": (as_type(FLOAT16, 14), "float16_gemm", "differs from float32"),
    "no bfloat16": (as_type(BFLOAT16, 99), "bfloat16_gemm", "cuBLAS status 15"),
}  # fmt: skip


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fast_path_that_disagrees_stays_off(backend, monkeypatch, caplog, fault):
    plant, path, reason = FAULTS[fault]
    plant(monkeypatch, backend)
    doctor.require_working(backend)
    described = backend.describe()
    assert [each for each in trials.TRIALS if described[each] != "on"] == [path]
    assert reason in described[path]
    assert f"{path} is off" in caplog.text
    assert Loop(backend).run(5, step=2.0) == (path != "graph_replay")
    assert len(backend.target.gemm_dtypes) == 4 - path.endswith("gemm")


def test_a_fast_path_that_breaks_the_device_says_how_to_go_without_it(backend, monkeypatch):
    def crash(driver, executable, stream):
        driver._context.null._enqueue(lambda: "an illegal memory access was encountered")
        return (fake_driver.CUresult.CUDA_SUCCESS,)

    monkeypatch.setattr(fake_driver.Driver, "cuGraphLaunch", crash)
    with pytest.raises(DeviceError, match="set TENSORWIRE_DISABLE=graph_replay"):
        backend.try_fast_paths()
    monkeypatch.setenv("TENSORWIRE_DISABLE", "graph_replay")
    assert [path for path, why in open_standin().try_fast_paths().items() if why] == ["graph_replay"]


def test_a_replay_updates_only_the_kernels_whose_arguments_changed(fast, monkeypatch):
    loop = Loop(fast)
    assert [loop.run() for _ in range(3)] == [0, 0, 1]
    updates = counted(monkeypatch, fake_driver.Driver, "cuGraphExecKernelNodeSetParams")
    launches = counted(monkeypatch, fake_cupy.Function, "__call__")
    assert [(loop.run(step=step), len(updates)) for step in (0.0, 5.0, 5.0, -0.0)] == [(1, 0), (1, 1), (1, 1), (1, 2)]
    assert (launches, fast.replayer.captures) == ([], 1)


def test_a_graph_is_not_replayed_on_memory_that_the_frame_has_given_up(fast):
    loop = Loop(fast)
    assert loop.run(3) == 1
    old, loop.x = loop.x, loop.fresh()
    before = download(fast, old)
    assert (loop.run(), loop.run(10), fast.replayer.captures) == (0, 1, 2)
    np.testing.assert_array_equal(download(fast, old), before)


@pytest.mark.parametrize("what", ["offset", "address"])
def test_a_product_that_keeps_moving_is_issued_between_graphs_until_it_settles(fast, what):
    loop = Loop(fast)
    for turn in range(40):
        if what == "address":
            loop.x = loop.fresh()  # frees the last, which faults if it is touched
        assert loop.run(offset=turn % 5 * (what == "offset")) == (2 if turn >= 2 else 0)
    assert fast.replayer.captures == 2
    assert loop.run(70) == 1


def test_a_sequence_that_never_settles_is_seldom_captured(fast):
    loop = Loop(fast)
    for turn in range(600):
        loop.run(offset=turn // 7 % 5)
    assert fast.replayer.captures <= 8


def test_graphs_are_bounded_and_hold_their_modules(backend, monkeypatch):
    monkeypatch.setattr(replay, "_MAX_COMMANDS", 20)
    backend = open_standin()
    backend.switch("graph_replay", None)
    driver = backend.replayer._driver
    for _ in range(5):
        assert Loop(backend).run(3) == 1
    gc.collect()
    assert (len(driver.graphs), len(driver.executables), len(driver._context.functions)) == (2, 2, 2)


def test_other_threads_may_allocate_and_transfer_during_a_capture(fast, monkeypatch):
    data, add, results = np.arange(STAGING_BYTES // 2, dtype=FLOAT32), fake_cupy.Capture.add, []

    def interrupted(capture, work):
        if len(capture.nodes) == 2:
            with ThreadPoolExecutor(1) as thread:
                results.append(thread.submit(lambda: download(fast, upload(fast, data))).result())
        add(capture, work)

    monkeypatch.setattr(fake_cupy.Capture, "add", interrupted)
    assert Loop(fast).run(3) == 1
    np.testing.assert_array_equal(results, [data])


def test_a_capture_that_fails_is_ended_and_the_run_goes_on(fast, monkeypatch, caplog):
    loop = Loop(fast)
    with monkeypatch.context() as patch:
        patch.setattr(fake_cupy.Capture, "add", lambda capture, work: capture.refuse("spoiled", 901))
        assert loop.run(3) == 0
    assert "could not be captured" in caplog.text
    assert loop.run(6) == 1


def test_a_graph_whose_update_failed_is_not_used_again(fast, monkeypatch):
    loop = Loop(fast)
    loop.run(3)
    with monkeypatch.context() as patch:
        patch.setattr(fake_driver.Driver, "cuGraphExecKernelNodeSetParams", status("ERROR_OUT_OF_MEMORY"))
        with pytest.raises(MemoryError):
            loop.run(step=7.0)
    assert (loop.run(step=7.0), loop.run(6, step=7.0)) == (0, 1)


def test_decoding_through_replay_matches_numpy(fast):
    """Each step writes two tokens to a cache at a new offset, attends to it, and leaves its result in new memory."""
    random, engine = np.random.default_rng(0), Engine(Pool(fast, 1 << 30), "compiled")
    cache, x, w = np.zeros((40, 16), FLOAT32), *[random.standard_normal((n, 16), FLOAT32) / 4 for n in (2, 16)]
    graph = encode_graph(
        [
            ("tensor",), ("tensor",), ("tensor",), ("int",), ("float",), ("matmul", (1, 2)), ("tanh", (5,)),
            ("update", (0, 6, 3), {"shape": (2, 16), "strides": (16, 1)}), ("matrix_transpose", (7,)),
            ("matmul", (6, 8)), ("multiply", (9, 4)), ("softmax", (10,)), ("matmul", (11, 7)), ("matmul", (12, 2)),
            ("add", (13, 1)),
        ],
        keep=[7, 14],
    )  # fmt: skip
    held_cache, held_x, held_w = map(engine.pool.upload, (cache, x, w))
    history = []
    for step in range(20):
        scale = 1 / (1 + step)
        call = Call(graph, [held_cache, held_x, held_w], 0, [True, False, False], 2, [32 * step], [scale])
        held_cache, held_x = finish(engine.run(call)).kept
        del call
        history.append(held_x)
        cache[2 * step : 2 * step + 2] = query = np.tanh(x @ w)
        weights = np.exp(query @ cache.T * scale)
        x = weights / weights.sum(1, keepdims=True) @ cache @ w + x
        np.testing.assert_allclose(engine.pool.download(held_x), x, atol=1e-4)
    np.testing.assert_allclose(engine.pool.download(held_cache), cache, atol=1e-4)
    assert (fast.replayer.captures, fast.replayer.replays) == (1, 18)


def test_a_piece_is_copied_while_the_next_is_on_the_network(fast):
    data = np.random.default_rng(0).integers(0, 255, 2 * STAGING_BYTES + 5, np.uint8)
    memory, queued = fast.allocate(data.size), fast.transfers.stream._queue
    sink, busy = fast.writer(memory, data.size), []
    for start in range(0, data.size, STAGING_BYTES):
        fill(sink, data[start : start + STAGING_BYTES].data)
        busy.append(bool(queued))
    pieces = [(bytes(piece), bool(queued)) for piece in fast.reader(memory, data.size)]
    assert busy == [ahead for _, ahead in pieces] == [True, True, False]
    assert b"".join([piece for piece, _ in pieces]) == data.tobytes()


def test_a_small_transfer_is_one_copy_and_one_wait(fast, monkeypatch):
    memory = upload(fast, np.ones(16, FLOAT32))
    work = counted(monkeypatch, fake_cupy.Stream, "_enqueue")
    waits = counted(monkeypatch, fake_cupy.Stream, "synchronize")
    assert download(fast, memory).sum() == 16
    assert (len(work), len(waits)) == (1, 1)


def test_an_abandoned_transfer_leaves_nothing_in_flight(fast):
    size, queued = 2 * STAGING_BYTES, fast.transfers.stream._queue
    for start in (
        lambda memory: (sink := fast.writer(memory, size), fill(sink, bytes(STAGING_BYTES))),
        lambda memory: (reader := fast.reader(memory, size), next(reader)),
    ):
        transfer = start(fast.allocate(size))
        assert queued
        del transfer
        assert not queued
        fast.transfers.stream.synchronize()


def test_a_late_piece_of_an_abandoned_upload_cannot_land_on_a_kernel_s_result(fast):
    memory = fast.allocate(2 * STAGING_BYTES)
    sink = fast.writer(memory, memory.capacity)
    fill(sink, bytes(STAGING_BYTES))
    fast.sequence([Launch(fast.load(ADD), Grid(1, 4, 0), [Word(0, memory.address), Word(0, 3.0)])])(Frame([0], b"", []))
    fast.synchronize()
    del sink
    assert download(fast, memory)[:5].tolist() == [3, 3, 3, 3, 0]
