"""Installs the project as a user would, each time in a clean environment outside the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from servers import Server

ROOT = Path(__file__).resolve().parent.parent
SERVER_PACKAGES = {
    "fastapi", "httptools", "llvmlite", "prometheus-client", "pydantic-settings", "starlette", "uvicorn", "uvloop",
}  # fmt: skip


class Environment:
    """A new virtual environment with one requirement installed. Commands run in its folder."""

    def __init__(self, folder, requirement):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self.output("pip", "install", "--constraint", ROOT / "constraints.txt", requirement)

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


@pytest.fixture(scope="module", params=["wheel", "git"])
def full(request, tmp_path_factory):
    """With the server extra. The git URL gives the last commit, not the work tree."""
    if request.param == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # The pip of Python 3.11 refuses a git+file URL that has no host.
    url = request.getfixturevalue("wheel").as_uri() if request.param == "wheel" else f"git+file://localhost{ROOT}"
    return Environment(tmp_path_factory.mktemp(request.param), f"tensorwire[server] @ {url}")


@pytest.fixture(scope="module")
def plain(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("plain"), wheel)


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
    assert "tensorwire[server]" in message


def test_the_plain_install_asks_for_the_extra_when_told_to_serve(plain):
    result = plain.run("tensorwire", "serve", "--port", "0")
    assert result.returncode == 1
    assert "tensorwire[server]" in result.stderr
    assert "Traceback" not in result.stderr
