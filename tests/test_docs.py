"""The documentation's examples run, and its links lead somewhere."""

import json
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_pass_their_own_assertions(page, tmp_path):
    source = "\n".join(blocks(page, "python"))
    assert "assert" in source
    (tmp_path / "example.py").write_text(source)
    runpy.run_path(tmp_path / "example.py")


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
