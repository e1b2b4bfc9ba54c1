"""Builds and runs both images with buildah, which needs no Docker engine, and checks the compose files.

The base image is made by debootstrap and kept in ~/.cache/tensorwire. docs/containers.md lists the variables
that this reads, and what it cannot show.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import platformdirs
import pytest

import tensorwire as tw

ROOT = Path(__file__).resolve().parent.parent
SUITE = "bookworm"
COMPOSE_FILES = {"cuda": ["docker-compose.yml"], "cpu": ["docker-compose.yml", "docker-compose.cpu.yml"]}
PIP_VARIABLES = "PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT"


def tool(name):
    """It may be beside this Python, as those from pip are."""
    search = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return shutil.which(name, path=search) or pytest.skip(f"{name} is not installed")


def attempt(*command, **options):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1800, **options)


def output(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def compose(variant, *overlays, **variables):
    """The service, as Compose resolves it."""
    plugin = shutil.which("docker") and attempt("docker", "compose", "version").returncode == 0
    program = ["docker", "compose"] if plugin and not shutil.which("docker-compose") else [tool("docker-compose")]
    files = [f"--file={name}" for name in (*COMPOSE_FILES[variant], *overlays)]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TENSORWIRE_")} | variables
    text = output(*program, *files, f"--env-file={os.devnull}", "config", "--format=json", env=environment)
    return json.loads(text)["services"]["tensorwire"]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The start of a buildah command, with storage of its own that goes when the checks end."""
    program = tool("buildah")
    if os.geteuid() != 0:
        pytest.skip("debootstrap and buildah's chroot isolation need root")
    storage = tmp_path_factory.mktemp("buildah")
    yield program, "--storage-driver=vfs", f"--root={storage}/root", f"--runroot={storage}/run"
    shutil.rmtree(storage)


def debian():
    folder = platformdirs.user_cache_path("tensorwire") / SUITE
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        packages = "--include=python3,python3-venv,ca-certificates"
        output(
            tool("debootstrap"), "--variant=minbase", packages, SUITE, partial, *os.getenv("DEBIAN_MIRROR", "").split()
        )
        partial.rename(folder)
    return folder


@pytest.fixture(scope="module")
def base(buildah):
    """A stand-in for the Dockerfile's own base, in which pip trusts the certificates that the host trusts."""
    container = output(*buildah, "from", "scratch")
    output(*buildah, "add", container, debian(), "/")
    variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"} | {k: os.environ[k] for k in PIP_VARIABLES if k in os.environ}
    if certificates := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
        variables["PIP_CERT"] = "/etc/ssl/host.crt"
        output(*buildah, "add", container, os.path.realpath(certificates), variables["PIP_CERT"])
    output(*buildah, "config", *[f"--env={key}={value}" for key, value in variables.items()], container)
    output(*buildah, "commit", "--rm", "--format=docker", container, "localhost/base")
    return "localhost/base"


class Container:
    """Does what an engine would, except that it shares the host's network and so by default listens on loopback."""

    def __init__(self, buildah, image, volume, **variables):
        self.buildah, self.volume = buildah, volume
        self.config = json.loads(output(*buildah, "inspect", "--type=image", image))["Docker"]["config"]
        self.name = output(*buildah, "from", "--pull-never", image)
        # Otherwise buildah mounts the image's own volume over ours.
        output(*buildah, "config", "--volume=/data-", self.name)
        if not volume.exists():  # a new named volume starts as a copy of the image's folder
            output("cp", "--archive", output(*buildah, "mount", self.name) + "/data", volume)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.variables = {"TENSORWIRE_HOST": "127.0.0.1", "TENSORWIRE_PORT": port} | variables
        self.main = *self.config["Entrypoint"], *self.config["Cmd"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        output(*self.buildah, "rm", self.name)

    def command(self, *args):
        variables = [f"--env={key}={value}" for key, value in self.variables.items()]
        return (
            *self.buildah,
            "run",
            "--isolation=chroot",
            f"--volume={self.volume}:/data",
            *variables,
            self.name,
            "--",
            *args,
        )

    def output(self, *args):
        return output(*self.command(*args))

    def healthy(self):
        kind, *check = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        return attempt(*self.command(*check)).returncode == 0

    @contextlib.contextmanager
    def serving(self):
        """Runs the image's own command, and yields its process id. It must end cleanly on SIGTERM."""
        log = self.volume.with_suffix(".log")
        with log.open("w") as file:
            command = self.command("sh", "-c", 'echo "pid $$"; exec "$@"', "sh", *self.main)
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        try:
            deadline = time.monotonic() + 120
            while not ("Serving" in log.read_text() and self.healthy()):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield self._pid(log)
        finally:
            if process.poll() is None:
                os.kill(self._pid(log) or process.pid, signal.SIGTERM)
            status = process.wait(60)
        assert status == 0, log.read_text()
        assert "Traceback" not in log.read_text()

    @staticmethod
    def _pid(log):
        """A chroot shares the host's process ids."""
        found = re.search(r"^pid (\d+)$", log.read_text(), re.MULTILINE)
        return found and int(found[1])

    def curl(self, path, *args):
        """The status and the JSON body."""
        text = output(
            tool("curl"), "--silent", "--noproxy", "*", "--write-out", "\n%{http_code}", *args, self.url + path
        )
        body, _, status = text.rpartition("\n")
        return int(status), json.loads(body)


def build(buildah, base, variant, **arguments):
    flags = [f"--build-arg={key}={value}" for key, value in {"BASE": base, **arguments}.items()]
    image = f"localhost/tensorwire:{variant}"
    # Only Docker's image format holds a health check.
    output(
        *buildah,
        "bud",
        "--isolation=chroot",
        "--pull-never",
        "--format=docker",
        *flags,
        f"--tag={image}",
        "--file=docker/Dockerfile",
        ".",
    )
    return image


@pytest.fixture(scope="module")
def cpu_image(buildah, base):
    return build(buildah, base, "cpu", EXTRA="server", DEVICE="cpu")


@pytest.fixture(scope="module")
def cuda(buildah, base, tmp_path_factory):
    with Container(buildah, build(buildah, base, "cuda"), tmp_path_factory.mktemp("cuda") / "data") as container:
        yield container


@pytest.fixture
def cpu(buildah, cpu_image, tmp_path):
    with Container(buildah, cpu_image, tmp_path / "data") as container:
        yield container


def test_hadolint_finds_nothing():
    assert output(tool("hadolint"), "docker/Dockerfile") == ""


@pytest.mark.parametrize("variant", COMPOSE_FILES)
def test_compose_publishes_on_loopback_keeps_data_and_restarts(variant):
    service = compose(variant)
    assert [(port["host_ip"], port["published"], port["target"]) for port in service["ports"]] == [
        ("127.0.0.1", "8470", 8470)
    ]
    assert [(volume["type"], volume["target"]) for volume in service["volumes"]] == [("volume", "/data")]
    assert service["restart"] == "unless-stopped"
    assert {key: value for key, value in service["environment"].items() if value} == {"TENSORWIRE_TLS": "off"}


@pytest.mark.parametrize("variant", COMPOSE_FILES)
def test_compose_serves_other_machines_only_with_tls(variant):
    service = compose(variant, "docker-compose.tls.yml", TENSORWIRE_TLS="off")
    assert [(port.get("host_ip"), port["published"], port["target"]) for port in service["ports"]] == [
        (None, "8470", 8470)
    ]
    assert service["environment"]["TENSORWIRE_TLS"] == "on"


@pytest.mark.parametrize("variant", COMPOSE_FILES)
def test_compose_passes_settings_through(variant):
    settings = {
        "TENSORWIRE_TOKEN": "chosen",
        "TENSORWIRE_MEMORY_LIMIT": "8GiB",
        "TENSORWIRE_LEASE_SECONDS": "30",
        "TENSORWIRE_THREADS": "3",
    }
    service = compose(variant, TENSORWIRE_PORT="9000", **settings)
    assert settings.items() <= service["environment"].items()
    assert [(port["published"], port["target"]) for port in service["ports"]] == [("9000", 8470)]
    assert "TENSORWIRE_PORT" not in service["environment"]


def test_compose_serves_every_gpu_on_a_port_of_its_own():
    def ports(service):
        return [(port.get("host_ip"), int(port["published"]), port["target"]) for port in service["ports"]]

    service = compose("cuda", "docker-compose.gpus.yml")
    assert service["environment"]["TENSORWIRE_DEVICE"] == "all"
    assert [device["count"] for device in service["deploy"]["resources"]["reservations"]["devices"]] == [-1]
    assert ports(service) == [("127.0.0.1", port, port) for port in range(8470, 8478)]
    shared = compose("cuda", "docker-compose.gpus.yml", "docker-compose.gpus-tls.yml", TENSORWIRE_LAST_PORT="8471")
    assert (ports(shared), shared["environment"]["TENSORWIRE_TLS"]) == ([(None, 8470, 8470), (None, 8471, 8471)], "on")
    trial = compose("cuda", "docker-compose.gpus.yml", "docker-compose.cpu.yml", TENSORWIRE_DEVICE="cpu,cpu")
    assert (trial["environment"]["TENSORWIRE_DEVICE"], "deploy" in trial) == ("cpu,cpu", False)


def test_compose_asks_for_a_gpu_unless_told_otherwise():
    gpu, cpu = compose("cuda"), compose("cpu")
    assert gpu["deploy"]["resources"]["reservations"]["devices"] == [
        {"driver": "nvidia", "count": 1, "capabilities": ["gpu"]}
    ]
    assert "args" not in gpu["build"]
    assert "deploy" not in cpu
    assert cpu["build"]["args"] == {"EXTRA": "server", "DEVICE": "cpu"}
    assert cpu["image"] != gpu["image"]


@pytest.mark.parametrize(("variant", "device"), [("cpu", "cpu"), ("cuda", "cuda:0")])
def test_the_image_names_its_device_and_is_not_root(variant, device, request):
    container = request.getfixturevalue(variant)
    assert {f"TENSORWIRE_DEVICE={device}", "TENSORWIRE_HOST=0.0.0.0", "TENSORWIRE_PORT=8470"} <= {
        *container.config["Env"]
    }
    assert (list(container.config["ExposedPorts"]), list(container.config["Volumes"])) == (["8470/tcp"], ["/data"])
    assert container.output("id", "-u") == "10001"
    assert container.output("find", "/opt/venv", "!", "-type", "l", "-writable") == ""
    assert container.output("pip", "check") == "No broken requirements found."


def test_the_cpu_image_answers_curl_the_sdk_and_its_health_check(cpu):
    assert not cpu.healthy()
    with cpu.serving() as pid:
        assert Path(f"/proc/{pid}").stat().st_uid == 10001
        assert cpu.curl("/healthz") == (200, {"status": "ok"})
        assert cpu.curl("/v1/device")[0] == 401
        token = cpu.output("tensorwire", "token", "show")
        graph = {
            "inputs": {"x": {"dtype": "float32", "data": [[1, 2], [3, 4]]}},
            "nodes": [{"id": "y", "op": "matmul", "inputs": ["x", "x"]}],
            "fetch": ["y"],
        }
        headers = "-H", f"Authorization: Bearer {token}", "-H", "Content-Type: application/json"
        status, answer = cpu.curl("/v1/run", *headers, "--data", json.dumps(graph))
        assert (status, answer["outputs"]["y"]["data"]) == (200, [7, 10, 15, 22])

        a = np.random.default_rng(0).random((2000, 2000), np.float32)
        with tw.connect(cpu.url, token=token) as device:
            assert device.name == "cpu"
            np.testing.assert_allclose(tw.tanh(tw.asarray(a) + 1).sum(axis=1), np.tanh(a + 1).sum(axis=1), rtol=1e-5)
            assert device.stats().kernels_compiled > 0
    assert not cpu.healthy()


def test_the_image_alone_uses_tls_and_keeps_its_key(cpu):
    del cpu.variables["TENSORWIRE_HOST"]
    urls = set()
    for tenant in ("alice", "bob"):
        with cpu.serving():
            assert cpu.curl("/healthz")[1]["code"] == "bad_tls"
            urls.add(url := cpu.output("tensorwire", "url", "127.0.0.1"))
            with tw.connect(url, token=cpu.output("tensorwire", "token", "create", tenant)):
                assert tw.arange(2).tolist() == [0, 1]
    assert len(urls) == 1


def test_the_token_and_named_tensors_outlive_the_container(buildah, cpu_image, tmp_path):
    with Container(buildah, cpu_image, tmp_path / "data") as first, first.serving():
        token = first.output("tensorwire", "token", "show")
        with tw.connect(first.url, token=token) as device:
            device.save("weights", tw.arange(5) * 2)
    with Container(buildah, cpu_image, tmp_path / "data") as second, second.serving():
        assert second.output("tensorwire", "token", "show") == token
        with tw.connect(second.url, token=token) as device:
            assert device.load("weights").tolist() == [0, 2, 4, 6, 8]


def test_the_server_takes_the_settings_that_compose_passes(cpu):
    cpu.variables |= compose("cpu", TENSORWIRE_TOKEN="chosen", TENSORWIRE_MEMORY_LIMIT="64MiB")["environment"]
    del cpu.variables["TENSORWIRE_HOST"]
    with cpu.serving():
        status, device = cpu.curl("/v1/device", "-H", "Authorization: Bearer chosen")
        assert (status, device["memory_limit"]) == (200, 64 << 20)
        assert cpu.output("tensorwire", "token", "show") == "chosen"


def test_the_cuda_image_imports_cupy_and_can_keep_its_kernels(cuda):
    program = "import cupy, os; print(cupy.__version__, os.access(os.path.expanduser('~'), os.W_OK))"
    pinned = re.search(r"^cupy-cuda13x==(.*)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert cuda.output("python", "-c", program) == f"{pinned} True"


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("header", "element"),
    [("", "float"), ("#include <cuda_fp16.h>", "__half"), ("#include <cuda_bf16.h>", "__nv_bfloat16")],
)
def test_the_cuda_image_compiles_a_kernel(cuda, header, element, architecture):
    source = f'{header}\nextern "C" __global__ void twice({element}* x) {{ x[threadIdx.x] += x[threadIdx.x]; }}'
    program = (
        "import sys; from tensorwire_server.backends.cuda import nvrtc; cubin = nvrtc.compile_cubin(*sys.argv[1:]); "
        "print(cubin[1:4].decode(), b'twice' in cubin)"
    )
    assert cuda.output("python", "-c", program, source, architecture) == "ELF True"


def test_the_cuda_image_has_every_cublas_function_that_the_server_calls(cuda):
    program = (
        "from tensorwire_server.backends.cuda import cublas; library = cublas.load_library(); "
        "print(*[getattr(library, name).__name__ for name in cublas.SIGNATURES])"
    )
    assert "cublasGemmStridedBatchedEx" in cuda.output("python", "-c", program).split()


def test_the_cuda_image_refuses_to_serve_without_a_gpu(cuda):
    """No driver is passed in, so this holds on a GPU host too."""
    result = attempt(*cuda.command("timeout", "120", *cuda.main))
    assert result.returncode == 1
    assert "no working GPU" in result.stderr
    assert "NVIDIA Container Toolkit" in result.stderr
    assert "Traceback" not in result.stderr
