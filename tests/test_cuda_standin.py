"""The stand-in itself: that its checks can fail, and that it agrees with the real CuPy and NVRTC."""

import ctypes
import dataclasses
import importlib.util
import inspect
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from standin import fake_arrays, fake_cupy, fake_driver, fake_libraries, open_standin, toolchain
from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, INT64
from tensorwire_schemas.errors import DeviceError, UnsupportedError
from tensorwire_schemas.kernel import MATH, Kernel
from tensorwire_schemas.layout import Layout
from tensorwire_server import doctor
from tensorwire_server.backends.commands import Frame, Grid, Launch, Place, Product, Region, Word
from tensorwire_server.backends.cuda.arrays import Arrays
from tensorwire_server.backends.cuda.render import render
from tensorwire_server.compiler.builder import Builder, Term


@pytest.fixture(autouse=True)
def _gxx(require):
    require(shutil.which("g++"), "g++")


@pytest.fixture
def nvrtc(require):
    return require(toolchain.find_nvrtc(), "NVRTC")


@pytest.fixture
def cupy(require):
    require(importlib.util.find_spec("cupy"), "CuPy")
    return importlib.import_module("cupy")


def shares():
    """kernel(x, out, rows, columns, scale): each element over its row's sum, times `scale`."""
    b = Builder()
    x, out, *numbers = params = [b.buffer(FLOAT64), b.buffer(FLOAT64), b.var(INT64), b.var(INT64), b.var(FLOAT64)]
    rows, columns, scale = (Term(b, number) for number in numbers)
    with b.loop("grid", b.const(0), rows) as row:
        start = row.index * columns
        with b.loop("lanes", b.const(0), columns) as lanes:
            total = lanes.accumulate(b.const(0, FLOAT64), "add", lambda total: total + b.load(x, start + lanes.index))
        with b.loop("lanes", b.const(0), columns) as lanes:
            b.store(out, start + lanes.index, b.load(x, start + lanes.index) / total * scale)
    return Kernel(params, [], b.body)


DATA = np.arange(1.0, 1025).reshape(4, 256)
SHARES = DATA / DATA.sum(1, keepdims=True) * 2


def upload(backend, array):
    memory = backend.allocate(array.nbytes)
    sink = backend.writer(memory, array.nbytes)
    sink.window()[:] = array.tobytes()
    sink.advance(array.nbytes)
    return memory


def launch(backend, kernel, grid, *arguments):
    backend.sequence([Launch(backend.compile(kernel), grid, [Word(0, x) for x in arguments])])(Frame([0], b"", []))


def run_shares(old="", new="", numbers=(4, 256, 2.0), wait=True):
    def edit(source):
        assert old in source
        return source.replace(old, new, 1)

    backend = open_standin(edit=edit)
    x, out = upload(backend, DATA), backend.allocate(DATA.nbytes)
    launch(backend, shares(), Grid(tasks=4, lanes=256, work=0), x.address, out.address, *numbers)
    if wait:
        backend.synchronize()
    return np.frombuffer(next(backend.reader(out, DATA.nbytes))).reshape(DATA.shape)


def test_a_sound_kernel_gives_the_right_result():
    np.testing.assert_array_equal(run_shares(), SHARES)


def test_a_missing_barrier_reads_poisoned_shared_memory():
    assert np.isnan(run_shares("__syncthreads();", "")).any(axis=1).all()


def test_a_missing_wait_reads_poisoned_device_memory():
    assert np.isnan(run_shares(wait=False)).all()


@pytest.mark.parametrize("writer", ["0", "blockDim.x - 1"])
def test_a_race_shows_whichever_thread_writes(writer):
    race = f"__shared__ double scale; if (threadIdx.x == {writer}) scale = v4; v4 = scale; for (long long"
    assert np.isnan(run_shares("#pragma unroll 1\n  for (long long", race)).any()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("__syncthreads();", "if (threadIdx.x < 32) __syncthreads();", "diverged"),
        ("for (int distance", "if (threadIdx.x % 2) for (int distance", "diverged"),
        ("v1[", "v1[1 + ", "illegal memory access"),
        ("v0[", "v0[-1 + ", "illegal memory access"),
        ("warps[threadIdx.x / 32]", "warps[threadIdx.x / 32 + 1]", "undefined behaviour"),
        ("v0[", "((double*)((char*)v0 + 4))[", "undefined behaviour"),
        ("__launch_bounds__(256)", "__launch_bounds__(128)", "256 threads, of at most 128"),
    ],
    ids=["barrier", "shuffle", "overrun", "underrun", "shared overrun", "misaligned", "launch bounds"],
)
def test_a_planted_fault_is_a_device_error(old, new, message):
    with pytest.raises(DeviceError, match=message):
        run_shares(old, new)


@pytest.mark.parametrize("numbers", [(4, 256), (4, 256, 2), (4.0, 256, 2.0), (True, 256, 2.0)])
def test_arguments_must_fit_the_kernel(numbers):
    with pytest.raises(DeviceError, match="the kernel takes"):
        run_shares(numbers=numbers)


def test_source_that_only_gxx_accepts_is_refused(nvrtc):
    with pytest.raises(RuntimeError, match="NVRTC cannot compile for sm_80"):
        run_shares("__syncthreads();", "standin_barrier(1);")


def test_the_start_up_check_finds_a_missing_barrier():
    backend = open_standin(edit=lambda source: source.replace("__syncthreads();", "", 1))
    with pytest.raises(DeviceError, match="start-up check of row reductions"):
        doctor.require_working(backend)


def test_copies_need_pinned_memory_that_outlives_them():
    backend = open_standin()
    pointer, pageable = backend.allocate(256).owner, np.zeros(256, np.uint8)
    address, pinned = backend.transfers.staging(512)
    with pytest.raises(fake_cupy.CUDARuntimeError, match="not pinned"):
        pointer.copy_from_host_async(pageable.ctypes.data, 256, backend.transfers.stream)
    with pytest.raises(fake_cupy.CUDARuntimeError, match="overruns"):
        pointer.copy_to_host_async(address, 257, backend.transfers.stream)
    pointer.copy_to_host_async(address, 256, backend.transfers.stream)
    del pinned
    with pytest.raises(fake_cupy.CUDARuntimeError, match="freed before"):
        backend.transfers.stream.synchronize()


@pytest.fixture
def device():
    """The fakes alone, with a stream that can be captured and a copy to put on it."""
    context = fake_cupy.Context()
    cuda = fake_cupy.create(context)[0].cuda
    cuda.Device(0).use()
    stream, pointer = cuda.Stream(non_blocking=True), cuda.MemoryPointer(cuda.Memory(256), 0)
    pinned = cuda.alloc_pinned_memory(2)
    pinned[:] = b"ab"
    driver = fake_driver.Driver(context)
    return SimpleNamespace(
        cuda=cuda, driver=driver, stream=stream, bytes=pointer._mem._bytes,
        copy=lambda to: (pointer + to).copy_from_host_async(pinned.ptr, len(pinned), stream),
        begin=lambda mode="RELAXED", on=stream: driver.cuStreamBeginCapture(
            on.ptr, driver.CUstreamCaptureMode[f"CU_STREAM_CAPTURE_MODE_{mode}"]
        )[0],
    )  # fmt: skip


def test_an_event_stands_for_the_work_before_it(device):
    first, second = device.cuda.Event(), device.cuda.Event()
    for to, event in (0, first), (2, second), (4, device.cuda.Event()):
        device.copy(to)
        event.record(device.stream)
    first.synchronize()
    assert bytes(device.bytes[:6]) == b"ab\xff\xff\xff\xff"
    device.cuda.Stream.null.wait_event(second)
    device.cuda.Stream.null.synchronize()
    assert bytes(device.bytes[:6]) == b"abab\xff\xff"


def test_captured_work_runs_only_when_its_graph_is_launched(device):
    driver, stream = device.driver, device.stream
    assert device.begin(on=device.cuda.Stream.null) == 900
    assert (device.begin(), device.begin()) == (0, 401)
    device.copy(0)
    _, executable = driver.cuGraphInstantiate(driver.cuStreamEndCapture(stream.ptr)[1], 0)
    stream.synchronize()
    assert bytes(device.bytes[:2]) == b"\xff\xff"
    driver.cuGraphLaunch(executable, stream.ptr)
    stream.synchronize()
    assert bytes(device.bytes[:2]) == b"ab"


def wait_for_event(device):
    event = device.cuda.Event()
    event.record(device.stream)
    event.synchronize()


def allocate(device):
    device.cuda.Device(0).use()
    device.cuda.Memory(256)


def allocate_elsewhere(device):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(allocate, device).result()


@pytest.mark.parametrize(
    ("mode", "call", "status"),
    [
        ("RELAXED", lambda device: device.stream.synchronize(), 900),
        ("RELAXED", wait_for_event, 907),
        ("RELAXED", allocate, 0),
        ("THREAD_LOCAL", allocate, 900),
        ("THREAD_LOCAL", allocate_elsewhere, 0),
        ("GLOBAL", allocate_elsewhere, 900),
    ],
)
def test_a_call_that_capture_forbids_fails_and_spoils_it(device, mode, call, status):
    device.begin(mode)
    if status:
        with pytest.raises(fake_cupy.CUDARuntimeError) as raised:
            call(device)
        assert raised.value.status == status
    else:
        call(device)
    assert device.driver.cuStreamEndCapture(device.stream.ptr)[0] == (901 if status else 0)
    device.stream.synchronize()


def test_cublas_refuses_a_pitch_shorter_than_a_row(monkeypatch):
    monkeypatch.setattr("tensorwire_server.backends.cuda.cublas.blas_order", lambda layout: (False, 2))
    backend, matrix = open_standin(), Place(0, FLOAT32, Layout.contiguous((3, 3)), 0)
    with pytest.raises(DeviceError, match="cublasGemmStridedBatchedEx failed with cuBLAS status 7"):
        backend.sequence([Product(matrix, matrix, matrix)])(Frame([0], b"", [backend.allocate(256)]))


def test_half_conversions_match_numpy():
    library = toolchain.load(
        toolchain.build("""
            #include "cuda_fp16.h"
            extern "C" void widen(__half* x, float* y, int n) { while (n--) y[n] = __half2float(x[n]); }
            extern "C" void narrow(float* x, __half* y, int n) { while (n--) y[n] = __float2half_rn(x[n]); }
        """)
    )
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    ties = (np.arange(1 << 20, dtype=np.uint32) << 12)[:, None] + np.array([-1, 0, 1]).astype(np.uint32)
    for function, x, dtype in (library.widen, halves, np.float32), (library.narrow, ties.view(np.float32), np.float16):
        y = np.empty(x.shape, dtype)
        function(x.ctypes, y.ctypes, x.size)
        with np.errstate(all="ignore"):
            assert np.array_equal(y, x.astype(dtype), equal_nan=True)


def test_ptx_parameters_are_what_cupy_packs(nvrtc):
    """CuPy passes an int as 64 bits and a float as a double."""
    ptx = nvrtc.compile_ptx(render(shares()), "sm_90")
    assert re.findall(r"\.param \.(\w+) .*kernel_param_", ptx) == ["u64", "u64", "u64", "u64", "f64"]


def test_ptx_keeps_the_arithmetic_as_written(nvrtc):
    b = Builder()
    x = b.buffer(FLOAT32)
    with b.loop("grid", b.const(0), b.const(1)), b.loop("lanes", b.const(0), b.const(999)) as lanes:
        value = b.load(x, lanes.index)
        bits = ((value * value + 3.0) / value).call("sqrt").bits(np.dtype("uint32"))
        b.store(x, lanes.index, (bits + 1).bits(FLOAT32))
    ptx = nvrtc.compile_ptx(render(Kernel([x], [], b.body)), "sm_90")
    assert set(re.findall(r"\b(?:mul|add|fma|div|sqrt)\S*\.f32", ptx)) == {
        "mul.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32",
    }  # fmt: skip
    assert ".local" not in ptx, "a bitcast must not go through memory"


def test_ptx_has_the_loads_of_several_lanes_before_the_first_use(nvrtc):
    ptx = nvrtc.compile_ptx(render(shares()), "sm_90")
    steps = "".join([step[0] for step in re.findall(r"ld\.global|st\.global|add\.rn\.f64", ptx)])
    assert re.fullmatch("l{4}a+l{4}s{4}", steps)
    assert ".local" not in ptx


def test_both_compilers_have_every_math_function(nvrtc):
    b = Builder()
    buffers = [b.buffer(FLOAT32), b.buffer(FLOAT64)]
    with b.loop("grid", b.const(0), b.const(1)):
        for buffer in buffers:
            x = b.load(buffer, b.const(0))
            for i, name in enumerate(sorted(MATH), 1):
                b.store(buffer, b.const(i), x.call(name, *[x] * (name in ("atan2", "hypot", "pow"))))
    backend = open_standin()
    memories = [upload(backend, np.full(1 + len(MATH), 0.5, buffer.dtype)) for buffer in buffers]
    launch(backend, Kernel(buffers, [], b.body), Grid(1, 1, 0), *[memory.address for memory in memories])
    backend.synchronize()
    single, double = (np.frombuffer(next(backend.reader(m, m.capacity)), x.dtype) for m, x in zip(memories, buffers))
    assert (double[1:] != 0.5).all()
    np.testing.assert_allclose(single, double, rtol=1e-6)


def real_parameters(function):
    """Cython gives a signature on the first line of the docstring."""
    if found := re.match(r"[\w.]+\((.*)\)", function.__doc__ or ""):
        names = [text.split("=")[0].split()[-1] for text in found[1].split(",") if text]
    else:
        names = inspect.signature(function).parameters
    return [name for name in names if name != "self"]


def offered(fake, real, path):
    """Each function of the fake, with the real one of the same name."""
    for name in [name for name in getattr(fake, "_own", vars(fake)) if not name.startswith("_")]:
        assert hasattr(real, name), f"{path}.{name} is not in CuPy"
        mine, theirs = getattr(fake, name), getattr(real, name)
        if isinstance(mine, SimpleNamespace | fake_arrays.Namespace):
            yield from offered(mine, theirs, f"{path}.{name}")
        elif not isinstance(mine, fake_arrays.Function) and not name.endswith("Error"):
            yield f"{path}.{name}", mine, theirs


def test_cupy_has_every_call_that_the_fake_offers(cupy):
    calls = list(offered(fake_cupy.create(fake_cupy.Context())[0], cupy, "cupy"))
    for name in ("Device", "Event", "MemoryPointer", "MemoryPool", "Module", "Stream"):
        calls += offered(getattr(fake_cupy, name), getattr(cupy.cuda, name), f"cupy.cuda.{name}")
    calls += offered(fake_cupy.create(fake_cupy.Context())[1], importlib.import_module("cupyx"), "cupyx")
    assert {"cupyx.errstate", "cupy.cuda.runtime.memGetInfo", "cupy.cuda.Module.load"} <= {path for path, _, _ in calls}
    for path, mine, theirs in calls:
        real = real_parameters(theirs._init if theirs is cupy.ndarray else theirs)
        parameters = [p for p in inspect.signature(mine).parameters.values() if p.name != "self"]
        positional = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]
        assert positional == real[: len(positional)], path
        assert {p.name for p in parameters} <= set(real), path
    assert cupy.cuda.Stream.null.ptr == 0
    assert hasattr(cupy.cuda.Function, "ptr")
    assert cupy.cuda.runtime.CUDARuntimeError(2).status == 2
    assert "cudaErrorMemoryAllocation" in str(cupy.cuda.runtime.CUDARuntimeError(2))


@pytest.mark.parametrize("module", ["cupy", "cupy.linalg", "cupy.fft"])
def test_the_fake_has_the_array_functions_of_cupy_and_no_others(cupy, module):
    real, numpy = importlib.import_module(module), importlib.import_module(module.replace("cupy", "numpy"))
    fake, compared = fake_arrays.Namespace(module, numpy), 0
    for name in [name for name in numpy.__all__ if not name.startswith("_") and callable(getattr(numpy, name))]:
        assert hasattr(fake, name) == (name in vars(real)), name
        if hasattr(fake, name) and (read := fake_arrays.signature(module, name)) is not None:
            mine, theirs = (
                [(p.name, p.kind, p.default is p.empty) for p in each.parameters.values()]
                for each in (read, inspect.signature(getattr(real, name)))
            )
            assert mine == theirs, name
            compared += 1
    assert compared > 15


def test_the_fake_refuses_parameters_that_only_numpy_has():
    fake, x = fake_arrays.Namespace(), np.ones(2)
    assert fake.fft.fft(x, norm="forward").tolist() == [1, 0]
    for call in lambda: fake.fft.fft(x, out=x.astype(complex)), lambda: fake.add(x, x, out=x, where=True):
        with pytest.raises(TypeError):
            call()


def test_cupy_ignores_a_failed_factorization_unless_it_is_checked(cupy):
    backend, cupyx = open_standin(), importlib.import_module("cupyx")
    assert (backend.xp.linalg.inv(np.zeros((2, 2))) == fake_libraries.GARBAGE).all()
    with pytest.raises(np.linalg.LinAlgError), backend.xp.checked():
        backend.xp.linalg.inv(np.zeros((2, 2)))
    assert cupyx.geterr()["linalg"] == "ignore"
    with Arrays(cupy, cupyx, backend.guard).checked():
        assert cupyx.geterr()["linalg"] == "raise"


def test_a_cuda_library_that_fails_or_is_missing_gives_a_typed_error(cupy):
    from cuda.pathfinder import DynamicLibNotFoundError

    xp = open_standin().xp
    for raised, expected in [
        (ImportError("libcusolver.so.12: cannot open shared object file"), UnsupportedError),
        (DynamicLibNotFoundError("cufft"), UnsupportedError),
        (type("CuFFTError", (RuntimeError,), {})("CUFFT_ALLOC_FAILED"), MemoryError),
        (fake_cupy.CUDARuntimeError("illegal address", 700), DeviceError),
    ]:
        with pytest.raises(expected), xp.checked():
            raise raised


def test_cupy_keeps_little_memory_between_steps():
    backend = open_standin()
    pool, limit = backend.xp.get_default_memory_pool(), fake_cupy.MEMORY_BYTES // 50
    backend.xp.fft.fft(np.ones(4))
    backend.synchronize()
    assert pool.total_bytes() > 0
    pool._plans.append(limit)
    backend.synchronize()
    assert pool.total_bytes() == 0


def test_cupy_makes_the_same_views_of_memory(cupy):
    """The back end's own calls, on host memory that is never touched as if it were a device's."""
    host = (ctypes.c_char * 256)()
    address, backend = ctypes.addressof(host), open_standin()
    memory = backend.allocate(256)
    pinned = cupy.cuda.PinnedMemoryPointer(SimpleNamespace(ptr=address, size=256), 0)
    backend.xp, backend.transfers.cuda = cupy, SimpleNamespace(alloc_pinned_memory=lambda size: pinned)
    start, window = backend.transfers.staging(5)
    window[:] = b"hello"
    assert (start, host.value) == (address, b"hello")

    owner = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 256, host, device_id=0), 0)
    memory = memory._replace(address=address, owner=owner)
    array = backend.array(Region(memory, np.dtype("complex64"), Layout((2, 3, 4), (0, -4, 1), 9)))
    assert (array.shape, array.strides, array.data.ptr) == ((2, 3, 4), (0, -32, 8), address + 72)


def test_the_driver_has_every_call_that_the_fake_offers(require):
    require(importlib.util.find_spec("cuda"), "cuda-bindings")
    driver, fake = importlib.import_module("cuda.bindings.driver"), fake_driver.Driver(fake_cupy.Context())
    names = [name for name in dir(fake) if name.startswith("cu")]
    assert "cuGraphExecKernelNodeSetParams" in names
    for name in names:
        real, mine = getattr(driver, name), inspect.signature(getattr(fake, name)).parameters
        assert list(inspect.signature(real).parameters) == list(mine), name
        results = re.findall(r"^(?:CUresult$|(\w+) : )", inspect.getdoc(real).partition("Returns\n---")[2], re.M)
        assert len(results) == 1 + getattr(fake, name).results, name
        assert name != "cuStreamGetCaptureInfo" or results[4] == "dependencies_out"
    for member in *fake.CUresult, *fake.CUstreamCaptureMode:
        assert getattr(getattr(driver, type(member).__name__), member.name) == member.value
    parameters = driver.CUDA_KERNEL_NODE_PARAMS()
    for field in dataclasses.fields(fake.CUDA_KERNEL_NODE_PARAMS):
        setattr(parameters, field.name, 4096)
        assert int(getattr(parameters, field.name)) == 4096
