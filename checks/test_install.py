"""Installs the project as a user would, each time in a clean environment outside the checkout.

PYTHONS lists the interpreters to do it with, apart by spaces; by default it is this one. With CONSTRAINTS=none, pip
takes the newest versions in place of those in constraints.txt.
"""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import tensorwire as tw
from public import public_names
from servers import Server

ROOT = Path(__file__).resolve().parent.parent
PYTHONS = os.environ.get("PYTHONS", "").split() or [sys.executable]
PINS = [] if os.environ.get("CONSTRAINTS") == "none" else ["--constraint", ROOT / "constraints.txt"]
SERVER_PACKAGES = {
    "fastapi", "httptools", "llvmlite", "prometheus-client", "pydantic-settings", "starlette", "uvicorn", "uvloop",
}  # fmt: skip


class Environment:
    """A new virtual environment with one requirement installed. Commands run in its folder."""

    def __init__(self, python, folder, requirement):
        self.folder = folder
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.output("pip", "install", *PINS, requirement)

    def run(self, program, *args, **variables):
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("TENSORWIRE_", "PYTHON"))}
        own = {"XDG_DATA_HOME": f"{self.folder}/data", "XDG_STATE_HOME": f"{self.folder}/state"}
        command = [self.folder / "venv" / "bin" / program, *args]
        return subprocess.run(
            command, cwd=self.folder, env=inherited | own | variables, capture_output=True, text=True, timeout=900
        )

    def output(self, program, *args, **variables):
        result = self.run(program, *args, **variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def example():
    """The README's first block of Python."""
    return re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either one shows."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], cwd=folder, check=True)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module", params=PYTHONS)
def python(request):
    return request.param


@pytest.fixture(scope="module", params=["wheel", "git"])
def full(request, python, tmp_path_factory):
    """With the server extra. The git URL gives the last commit, not the work tree."""
    if request.param == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # The pip of Python 3.11 refuses a git+file URL that has no host.
    url = request.getfixturevalue("wheel").as_uri() if request.param == "wheel" else f"git+file://localhost{ROOT}"
    return Environment(python, tmp_path_factory.mktemp(request.param), f"tensorwire[server] @ {url}")


@pytest.fixture(scope="module")
def plain(python, wheel, tmp_path_factory):
    return Environment(python, tmp_path_factory.mktemp("plain"), wheel)


def assert_prints_what_its_comments_say(example, printed):
    assert printed.strip()
    comments = " ".join(re.findall(r"#.*", example))
    assert [line for line in printed.splitlines() if line.strip() not in comments] == []


def test_the_readme_example_runs_on_the_embedded_server(full, example):
    assert_prints_what_its_comments_say(example, full.output("python", "-c", example))


@pytest.mark.parametrize("package", ["tensorwire", "tensorwire_schemas", "tensorwire_server"])
def test_each_package_is_installed_with_its_types(full, package):
    folder = Path(full.output("python", "-c", f"import {package}; print({package}.__path__[0])").strip())
    assert folder.is_relative_to(full.folder)
    assert (folder / "py.typed").exists()


def test_the_command_is_installed(full):
    assert "All checks passed" in full.output("tensorwire", "doctor", "--device", "cpu")


NUMPY = """
import inspect, numpy as np, tensorwire as tw

calls = [np.sort, np.argsort]
if "descending" in inspect.signature(np.sort).parameters:
    calls += [lambda a: np.sort(a, descending=True), lambda a: np.argsort(a, descending=True, stable=True)]
if hasattr(np, "top_k"):
    calls += [lambda a: np.top_k(a, 2), lambda a: np.top_k(a, 3, axis=None, mode="smallest")]
for a in np.array([[1, np.nan, 3], [-2, 7, 0]]), np.array([[1, 0, 255], [4, 7, 2]], "uint8"):
    for call in calls:
        np.testing.assert_array_equal(call(tw.asarray(a)), call(a))
"""


def test_sorts_agree_with_whichever_numpy_was_installed(full):
    full.output("python", "-c", NUMPY)


def test_the_plain_install_brings_no_server_package(plain):
    listed = json.loads(plain.output("pip", "list", "--format", "json"))
    names = {package["name"].lower().replace("_", "-") for package in listed}
    assert {"tensorwire", "numpy", "httpx"} <= names
    assert not names & SERVER_PACKAGES
    assert not [name for name in names if name.startswith(("cuda", "cupy", "nvidia"))]


def test_the_plain_install_runs_the_example_on_a_separate_server(plain, example, tmp_path):
    with Server(tmp_path) as server:
        printed = plain.output("python", "-c", example, TENSORWIRE_URL=server.url, TENSORWIRE_TOKEN=server.token)
    assert_prints_what_its_comments_say(example, printed)


def test_the_plain_install_names_both_fixes_when_it_has_no_url(plain):
    program = "import tensorwire as tw\ntry: tw.connect()\nexcept tw.TensorwireError as error: print(error)"
    message = plain.output("python", "-c", program)
    assert "TENSORWIRE_URL" in message
    assert 'pip install ".[server]"' in message


def test_the_plain_install_asks_for_the_extra_when_told_to_serve(plain):
    result = plain.run("tensorwire", "serve", "--port", "0")
    assert result.returncode == 1
    assert 'pip install ".[server]"' in result.stderr
    assert "Traceback" not in result.stderr


def test_the_plain_install_names_the_dask_extra(plain):
    assert "[dask]" in plain.run("python", "-c", "import tensorwire.dask").stderr.splitlines()[-1]


TYPED = """
from typing import assert_type

import numpy as np
import tensorwire as tw


@tw.jit
def layer(x: tw.LazyBuffer, w: tw.LazyBuffer) -> tw.LazyBuffer:
    return tw.nn.relu(x @ w + 1)


with tw.connect("http://127.0.0.1:8470", token="secret") as dev:
    x = tw.asarray(np.ones((2, 2)), tw.float32, device=dev)
    x[0] += tw.random.normal(0, 1, 2)
    x.real = 0
    assert_type(layer(x, x.T), tw.LazyBuffer)
    assert_type(tw.exp(-x).sum(axis=1, keepdims=True).astype("f2").real.copy(), tw.LazyBuffer)
    assert_type(tw.linalg.svd(x).S, tw.LazyBuffer)
    assert_type(x.shape, tuple[int, ...])
    assert_type(dev.stats().round_trips, int)
    dev.save("weights", x.numpy())
    x.sum(axes=1)  # type: ignore[call-arg]
    tw.exp(x, x)  # type: ignore[call-arg]
    tw.expp(x)  # type: ignore[attr-defined]
"""


def test_mypy_accepts_a_users_program_and_finds_its_mistakes(plain):
    """In strict mode, an `ignore` that hides no error is an error."""
    (plain.folder / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", "venv/bin/python", "typed.py"]
    done = subprocess.run(command, cwd=plain.folder, env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_editor_shows_the_docstring_that_help_does(plain):
    """jedi reads the source, so for a function that a factory makes, it needs a docstring under the assignment."""
    environment = jedi.create_environment(plain.folder / "venv", safe=False, env_vars={})
    project = jedi.Project(plain.folder)

    def shown(path):
        script = jedi.Script(f"import tensorwire as tw\n{path}", environment=environment, project=project)
        for find in (lambda: script.goto(follow_imports=True), script.infer):
            if text := next(filter(None, [name.docstring(raw=True) for name in find()]), None):
                return text.splitlines()[0]

    def is_made(path, thing):  # `copy` is one function on the class and another on an array
        return inspect.isfunction(thing) and not path.endswith((f".{thing.__code__.co_name}", "LazyBuffer.copy"))

    names = [each for each in public_names("tw", tw) if is_made(*each)]
    assert {"tw.exp", "tw.LazyBuffer.sum", "tw.random.normal"} < {path for path, _ in names}
    assert [path for path, thing in names if shown(path) != thing.__doc__.splitlines()[0]] == []
