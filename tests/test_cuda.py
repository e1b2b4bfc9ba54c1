"""The CUDA back end, through servers and their command line. Unless a test says otherwise, it is on the stand-in."""

import contextlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

import tensorwire as tw
from servers import Server, clean_environment
from tensorwire_server.backends.cuda.transfers import STAGING_BYTES
from tensorwire_server.backends.cuda.trials import TRIALS, VARIABLE

TESTS = Path(__file__).parent
STANDIN = str(TESTS / "standin" / "serve.py")
TOLERANCES = {tw.float16: 2e-3, tw.bfloat16: 2e-2, tw.float32: 1e-5, tw.float64: 1e-12}


@pytest.fixture(scope="module")
def gxx(require):
    require(shutil.which("g++"), "g++")


@pytest.fixture(scope="module")
def cuda_server(request, tmp_path_factory):
    """On the GPU with --gpu. It logs the modules that it imports."""
    program = "-m", "tensorwire_server"
    if not request.config.getoption("gpu"):
        request.getfixturevalue("gxx")
        program = (STANDIN,)
    home, flags = tmp_path_factory.mktemp("cuda"), ("--execution", "compiled", "--memory-limit", "1TiB")
    with Server(home, *flags, device="cuda:0", program=("-X", "importtime", *program)) as server:
        yield server


@pytest.fixture
def cuda(cuda_server):
    with cuda_server.connect() as device:
        yield device


def command(home, *arguments):
    environment = clean_environment(home)
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300)


def planted(old, new):
    """Python's arguments for a stand-in whose kernels have been tampered with."""
    opener = f"lambda index: standin.open_standin(index, lambda source: source.replace({old!r}, {new!r}))"
    return "-c", f"import sys; sys.path[0] = {str(TESTS)!r}; import standin; standin.main({opener})"


def test_doctor_passes_and_does_not_call_the_stand_in_a_gpu(gxx, tmp_path):
    result = command(tmp_path, STANDIN, "doctor", "--device", "cuda:0")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "All checks passed" in result.stdout
    assert re.findall(r"^on +(\w+)$", result.stdout, re.MULTILINE) == list(TRIALS)
    assert re.search(r"hardware +CPU stand-in for CUDA \(not a GPU\)", result.stdout)


def test_a_server_whose_kernels_are_wrong_refuses_to_start(gxx, tmp_path):
    result = command(tmp_path, *planted("expf(", "expm1f("), "serve", "--port", "0", "--device", "cuda:0")
    assert result.returncode == 1
    assert "failed its start-up check of row reductions: differs from NumPy" in result.stderr
    assert "Serving" not in result.stderr


def test_a_server_reports_the_fast_paths_that_are_off_and_goes_on_without_them(gxx, tmp_path):
    disabled = {VARIABLE: "float16_gemm,graph_replay"}
    with Server(tmp_path, device="cuda:0", program=(STANDIN,), **disabled) as server, server.connect() as device:
        details = server.http.get("/v1/device").json()["details"]
        x = tw.asarray(np.full((200, 200), 0.5, np.float16), device=device)
        assert ((x @ x).numpy() == 50).all()
    assert [details[path] for path in TRIALS] == [f"off: {VARIABLE} names it", "on", "on", f"off: {VARIABLE} names it"]
    assert re.findall(r"(\w+) is off", server.log.read_text()) == ["float16_gemm", "graph_replay"]


def test_a_cuda_error_reaches_the_client_and_ends_the_server(gxx, tmp_path):
    program = planted("tanhf(", "*(volatile float*)8 + tanhf(")
    with Server(tmp_path, "--execution", "compiled", device="cuda:0", program=program) as server:
        with server.connect() as device:
            x = tw.asarray(np.ones(5, np.float32), device=device)
            with pytest.raises(tw.DeviceError, match="illegal memory access"):
                tw.tanh(x).numpy()
            with contextlib.suppress(httpx.TransportError):  # it may have exited already
                assert server.http.get("/healthz").json()["code"] == "device_failed"
        assert server.process.wait(60) == 1
        assert "tensorwire: CUDA failed: an illegal memory access" in server.log.read_text()


@pytest.mark.parametrize("arguments", [("serve", "--port", "0"), ("doctor",)], ids=["serve", "doctor"])
def test_asking_for_a_gpu_that_is_not_there_is_an_error(request, tmp_path, monkeypatch, arguments):
    if request.config.getoption("gpu"):
        pytest.skip("this machine has a GPU")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = command(tmp_path, "-m", "tensorwire_server", *arguments, "--device", "cuda:0")
    assert result.returncode == 1
    assert re.match(r"tensorwire: (no working GPU .* nvidia-smi|CuPy is not installed)", result.stderr)
    assert not re.search(r"Serving|Using the CPU|Traceback|^ok ", result.stdout + result.stderr, re.MULTILINE)


def test_a_cuda_server_never_imports_llvmlite(cuda, cuda_server):
    x = tw.asarray(np.eye(3), device=cuda)
    assert float((tw.abs(x) @ x).sum()) == 3
    imports = cuda_server.log.read_text()
    assert "tensorwire_server.backends.cuda.render" in imports
    assert "llvmlite" not in imports


def same(x):
    return x


def split_heads(x):
    return x.__array_namespace__().permute_dims(x, (0, 2, 1, 3))


PRODUCTS = {
    "plain": ((5, 7), same, (7, 3), same),
    "left transposed": ((7, 5), lambda x: x.mT, (7, 3), same),
    "right transposed": ((5, 7), same, (3, 7), lambda x: x.mT),
    "both transposed": ((2, 7, 5), lambda x: x.mT, (2, 3, 7), lambda x: x.mT),
    "pitched and offset": ((8, 12), lambda x: x[1:6, 3:10], (9, 11), lambda x: x[2:5, 1:8].mT),
    "inner size one": ((5, 4), lambda x: x[:, 1:2], (3, 1), lambda x: x.mT),
    "no unit stride": ((10, 14), lambda x: x[::2, ::2], (7, 3), same),
    "left broadcast": ((5, 7), same, (4, 7, 3), same),
    "right broadcast": ((4, 5, 7), same, (7, 3), same),
    "crossed broadcasts": ((2, 1, 5, 7), same, (1, 4, 7, 3), same),
    "attention heads": ((2, 5, 4, 7), split_heads, (2, 4, 7, 3), same),
    "three batch axes": ((3, 6, 4, 5, 7), lambda x: x[:, ::2, :2], (3, 1, 2, 7, 3), same),
    "reversed batch": ((4, 5, 7), lambda x: x[::-1], (4, 7, 3), same),
    "more batches than one call takes": ((70_000, 2, 2), same, (70_000, 2, 2), same),
}


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("case", PRODUCTS)
def test_matrix_products_match_numpy(cuda, case, dtype):
    left_shape, left, right_shape, right = PRODUCTS[case]
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(dtype) for shape in (left_shape, right_shape))
    got = (left(tw.asarray(a, device=cuda)) @ right(tw.asarray(b, device=cuda))).numpy()
    want = left(a).astype(float) @ right(b).astype(float)
    assert (got.dtype, got.shape) == (dtype, want.shape)
    np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=TOLERANCES[dtype] * np.abs(want).max())


def test_a_product_runs_in_order_with_the_kernels_around_it(cuda):
    a = np.arange(20.0).reshape(4, 5)
    x = tw.asarray(a, device=cuda)
    np.testing.assert_array_equal(((x + 1) @ x.T + 1).numpy(), (a + 1) @ a.T + 1)


@pytest.mark.parametrize("size", [STAGING_BYTES - 1, STAGING_BYTES, STAGING_BYTES + 1, 3 * STAGING_BYTES + 12345])
def test_transfers_are_whole_at_and_beyond_the_staging_size(cuda, size):
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    x = tw.asarray(data, device=cuda)
    assert np.array_equal(x.numpy(), data)
    assert np.array_equal(x[::-1].numpy(), data[::-1])


def test_transfers_work_from_the_threads_that_read_and_write_files(cuda, cuda_server):
    data = np.arange(STAGING_BYTES // 3, dtype=np.int32)
    cuda.save("large", tw.asarray(data, device=cuda))
    assert np.array_equal(cuda.load("large").numpy(), data)
    values = list(range(10_000))
    assert cuda_server.http.put("/v1/tensors/json", json={"dtype": "int32", "data": values}).is_success
    assert cuda.load("json").numpy().tolist() == values


def test_a_full_device_is_an_error_from_which_the_server_recovers(cuda):
    one = tw.asarray(np.ones(1), device=cuda)
    with pytest.raises(MemoryError, match="the device has no room"):
        (tw.broadcast_to(one, (1 << 36,)) + 1).realize()
    assert float((one + 1)[0]) == 2


def test_a_row_result_may_overwrite_an_index_that_every_thread_reads(cuda):
    random = np.random.default_rng(0)
    halves, table, rows = random.integers(0, 3, (6, 2)), np.arange(5) * 1000, random.integers(1, 9, (6, 100))
    h, t, r = (tw.asarray(array, device=cuda) for array in (halves, table, rows))
    want = rows.sum(1) + table[halves.sum(1)]
    np.testing.assert_array_equal((r.sum(axis=1) + tw.take(t, h.sum(axis=1), axis=0)).numpy(), want)
    np.testing.assert_array_equal((tw.take(t, h.sum(axis=1), axis=0) + r.sum(axis=1)).numpy(), want)


@pytest.mark.parametrize("columns", [65, 777])
def test_many_short_rows_run_with_several_lanes_to_a_thread(cuda, columns):
    data = np.random.default_rng(0).integers(-99, 99, (1100, columns))
    x = tw.asarray(data, device=cuda)
    np.testing.assert_array_equal((x - x.max(axis=1, keepdims=True)).numpy(), data - data.max(1, keepdims=True))


def test_a_kernel_may_have_more_than_4_kib_of_parameters(cuda):
    shape = 2, 3, 2, 3
    data = np.random.default_rng(0).integers(-9, 9, (150, *[2 * dim for dim in shape])).astype(np.float32)
    x = tw.asarray(data, device=cuda)
    before = cuda.stats().kernels_launched
    got = sum(x[i, ::2, ::2, ::2, ::2] for i in range(len(data))).numpy()
    np.testing.assert_array_equal(got, data[:, ::2, ::2, ::2, ::2].sum(0))
    launches = cuda.stats().kernels_launched - before
    assert len(data) * (1 + len(shape)) * 8 / launches > 4096
