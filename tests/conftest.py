import contextlib
import os
import shutil
import sys

import ml_dtypes  # noqa: F401 (NumPy then knows its dtypes by name)
import pytest

from servers import Server

PATHS = ["reference", "cpu", "standin", "gpu"]
"""The ways in which a graph can run. "standin" runs the generated CUDA source on the CPU."""


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the servers on cuda:0, and add the compiled GPU path")


def pytest_generate_tests(metafunc):
    if "path" in metafunc.fixturenames and not any(
        "path" in m.args[0] for m in metafunc.definition.iter_markers("parametrize")
    ):
        metafunc.parametrize("path", PATHS if metafunc.config.getoption("gpu") else PATHS[:-1], scope="session")


@pytest.fixture(scope="session")
def require():
    """Skips a test if a tool is missing. In CI it fails instead."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
        return found

    return check


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TENSORWIRE_")]:
        monkeypatch.delenv(name)
    for kind in ("data", "state", "cache"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(tmp_path / kind))


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `tensorwire` in this process. Gives its output, or else its complaint."""
    from tensorwire_server import cli

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tensorwire", *arguments])
        try:
            cli.main()
        except SystemExit as ending:
            return f"{ending.code} {capsys.readouterr().err}"
        return capsys.readouterr().out.strip()

    return run


@pytest.fixture(scope="session")
def device_name(request):
    return "cuda:0" if request.config.getoption("gpu") else "cpu"


@pytest.fixture(scope="session")
def server(tmp_path_factory, device_name):
    """A server with default settings, which the tests share."""
    with Server(tmp_path_factory.mktemp("server"), device=device_name) as server:
        yield server


@pytest.fixture
def dev(server):
    with server.connect() as device:
        yield device


@pytest.fixture(scope="session")
def _path_servers():
    """pytest would stop one path's server whenever another's test comes up."""
    with contextlib.ExitStack() as stack:
        yield stack, {}


@pytest.fixture(scope="session")
def path_server(path, tmp_path_factory, require, _path_servers):
    """A server that runs every graph in one way."""
    stack, running = _path_servers
    if path not in running:
        flags = "--execution", "reference" if path == "reference" else "compiled", "--memory-limit", "2GiB"
        options = {"device": "cuda:0" if path in ("standin", "gpu") else "cpu"}
        if path == "standin":
            require(shutil.which("g++"), "g++")
            options["program"] = (os.path.join(os.path.dirname(__file__), "standin", "serve.py"),)
        running[path] = stack.enter_context(Server(tmp_path_factory.mktemp(path), *flags, **options))
    return running[path]


@pytest.fixture
def each(path_server):
    """A device for each way in which a graph can run."""
    with path_server.connect() as device:
        yield device
