"""The Node.js example, against a real server. npm installs its one dependency into a temporary folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from servers import Server

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    assert shutil.which("npm"), "this check needs Node.js 18 or newer, and npm"
    folder = tmp_path_factory.mktemp("node")
    for name in ("client.mjs", "package.json"):
        shutil.copy(EXAMPLES / name, folder)
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)

    def run(url, token):
        variables = os.environ | {"TENSORWIRE_URL": url, "TENSORWIRE_TOKEN": token}
        command = ["node", folder / "client.mjs"]
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


def test_it_computes_meets_errors_and_closes_its_session(example, server):
    done = example(server.url, server.token)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "device: cpu",
        "product: 7 10 15 22",
        "row sums: 17 37",
        "bad_shape at node 1: reshape: cannot reshape an array of shape (2, 2) to (3,)",
        "unknown_handle at node none: this session has no handle 1",
    ]
    assert server.http.get("/v1/clients").json() == {"clients": []}
    assert server.http.get("/v1/device").json()["memory_used"] == 0


def test_it_fails_with_the_servers_reason_for_a_wrong_token(example, server):
    done = example(server.url, "another-token")
    assert done.returncode == 1
    assert "code: 'unauthorized'" in done.stderr
