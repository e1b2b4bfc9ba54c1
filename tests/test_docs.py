"""The documentation's examples run, and its links lead somewhere.

The examples that need scikit-learn, Dask or nginx run in checks/.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest

import tensorwire as tw
from servers import Server, eventually
from tensorwire_server import cli
from tensorwire_server.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def block(name, language, index=0):
    return blocks(ROOT / "docs" / f"{name}.md", language)[index]


def run_python(page, server, monkeypatch, folder):
    """The page's blocks, in turn. `connect()` gives the shared server, unless a block needs an embedded one."""
    names = {}
    monkeypatch.setenv("TENSORWIRE_TOKEN", server.token)
    for number, source in enumerate(blocks(page, "python")):
        monkeypatch.setenv("TENSORWIRE_URL", "" if "data_dir" in source else server.url)
        (file := folder / f"block{number}.py").write_text(source)  # the kernel tracer reads it
        exec(compile(source, file, "exec"), names)
    return names


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_pass_their_own_assertions(page, server, monkeypatch, tmp_path):
    assert "assert" in "".join(blocks(page, "python"))
    run_python(page, server, monkeypatch, tmp_path)


def test_the_readme_example_prints_what_its_comment_says(server, monkeypatch, tmp_path, capsys):
    run_python(PAGES[0], server, monkeypatch, tmp_path)["dev"].close()
    assert f": {capsys.readouterr().out}" in blocks(PAGES[0], "python")[0]


def test_a_loop_does_what_the_python_shown_for_it_does(dev):
    given = {"count": 9, "body": lambda i, x: (x * 2 + i, x), "state": tw.ones(()), "until": lambda x: x > 20}
    result = tw.loop(**given)
    exec(block("programs", "py"), given)
    assert (float(result.state), int(result.steps)) == (float(given["state"]), given["i"] + 1) == (27, 4)


@pytest.fixture(scope="module")
def operated(tmp_path_factory):
    """A server as the operator's pages leave it: with TLS, the token that it made, and the op of kernels.md."""
    home = tmp_path_factory.mktemp("operated")
    (home / "my_ops.py").write_text(block("kernels", "python").partition("dev = ")[0] + block("kernels", "py"))
    ((group, entries),) = tomllib.loads(block("kernels", "toml"))["project"]["entry-points"].items()
    (info := home / "my_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my_ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *map("=".join, entries.items())]))
    path = os.pathsep.join([str(home), *filter(None, [os.environ.get("PYTHONPATH")])])
    with Server(home, "--tls", "on", token=None, PYTHONPATH=path) as server:
        yield server


@pytest.fixture
def operator(operated, command, monkeypatch):
    """`command`, as that server's user."""
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, operated.environment[name])
    monkeypatch.setenv("TENSORWIRE_PORT", str(operated.port))
    return command


def commands(script):
    """The arguments of its calls of `tensorwire`."""
    return [shlex.split(line, comments=True) for line in re.findall(r"^tensorwire (.*)", script, re.MULTILINE)]


def test_every_command_that_is_shown_parses():
    shown = [arguments for page in PAGES for script in blocks(page, "sh") for arguments in commands(script)]
    assert len(shown) > 15
    for arguments in shown:
        flags = vars(cli._parser().parse_args(arguments))
        if flags.pop("command") == "serve":
            Settings(**{name: value.replace("Qm9...", "A" * 43) for name, value in flags.items()})


def test_the_installed_op(operated, operator):
    with tw.connect(operated.url) as dev:
        assert dev.call("normalize_rows", tw.asarray([[1, 3]], "float32")).tolist() == [[0.25, 0.75]]


def test_the_commands_for_tenants_and_publishing(operated, operator):
    create, listing, revoke = commands(block("sharing", "sh"))
    tokens = [operator(*create), operator("token", "create", "bob")]
    assert re.search(r"alice +16", operator(*listing))
    eventually(lambda: operated.http.get("/v1/device", headers={"Authorization": f"Bearer {tokens[1]}"}).is_success)
    with tw.connect(operated.url, token=tokens[0]) as alice, tw.connect(operated.url, token=tokens[1]) as bob:
        exec(block("names", "py"), names := {"alice": alice, "bob": bob, "table": np.arange(2)})
        assert (names["table"].tolist(), alice.load("public/embeddings").tolist()) == ([1, 2], [0, 1])
    operator(*revoke)
    assert "alice" not in operator(*listing)


def test_curl_with_a_pin(operated, operator, require):
    require(shutil.which("curl"), "curl")
    assert operator(*commands(block("network", "sh"))[1]) == operated.url.replace("127.0.0.1", "gpu.example.com")
    ask, line = block("network", "sh", 1).splitlines()
    line = line.replace("FLAGS", operator(*commands(ask)[0])).replace("https://gpu.example.com:8470", operated.origin)
    variables = {"TENSORWIRE_TOKEN": operator("token", "show"), "no_proxy": "127.0.0.1"}
    done = subprocess.run(["sh", "-ec", line], env=os.environ | variables, capture_output=True, check=True)
    assert json.loads(done.stdout)["device"] == "cpu"


@pytest.mark.parametrize(
    ("example", "stored"), [(0, ["tensors/weights", "tensors/activations"]), (1, ["programs/grow"])]
)
def test_the_curl_examples_give_the_answers_shown(server, require, example, stored):
    require(shutil.which("curl"), "curl")
    page = ROOT / "docs" / "rest.md"
    variables = {"TENSORWIRE_URL": server.url, "TENSORWIRE_TOKEN": server.token, "no_proxy": "127.0.0.1"}
    script = blocks(page, "sh")[1 + example]
    output = subprocess.run(["sh", "-ec", script], env=os.environ | variables, capture_output=True, text=True).stdout
    assert output.endswith(json.dumps(json.loads(blocks(page, "json")[example]), separators=(",", ":")))
    for path in stored:
        assert server.http.delete(f"/v1/{path}").status_code == 204


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_kernel_example_agrees_with_numpy(capsys):
    runpy.run_path(ROOT / "examples" / "rms_norm.py", run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-5
