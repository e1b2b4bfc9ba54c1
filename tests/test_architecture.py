"""The architecture page and the packages' maps describe the code as it is."""

import re
from pathlib import Path

import numpy as np
import pytest

import tensorwire_server
from tensorwire_schemas import ops
from tensorwire_schemas.trace import OPERATORS
from tensorwire_server import doctor
from tensorwire_server.backends import open_backend
from tensorwire_server.engine import Engine
from tensorwire_server.memory import Pool

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "architecture.md").read_text()


def test_every_file_and_folder_on_the_page_exists():
    folders = [ROOT / name for name in ("schemas", "client", "server", "tests", "benchmarks", "scripts")]
    paths = [path.as_posix() for folder in folders for path in folder.rglob("*")]
    names = re.findall(r"[` ](\w[\w/]*\.py|\w+/[\w/]*)`", PAGE)
    assert len(names) > 50
    assert [name for name in names if not any(path.endswith("/" + name.rstrip("/")) for path in paths)] == []


@pytest.mark.parametrize("package", [ops, tensorwire_server], ids=lambda package: package.__name__)
def test_the_map_of_a_package_names_each_of_its_modules(package):
    folder = Path(package.__file__).parent
    modules = {path.stem for path in folder.glob("[!_]*.py")} | {path.parent.name for path in folder.glob("*/*.py")}
    assert modules - set(re.findall(r"\w+", package.__doc__)) == set()


def test_the_example_op_runs_and_has_a_gradient(monkeypatch):
    for table in (ops.OPS, OPERATORS):
        monkeypatch.setitem(table, "softplus", None)  # so that it is taken out again
    exec(re.search(r"```py\n(.*?)```", PAGE, re.DOTALL)[1], {"__package__": ops.__name__})
    engine, x, params = Engine(Pool(open_backend("cpu", 1), 1 << 20), "compiled"), np.linspace(-30, 30, 13), {"beta": 2}
    result = doctor._run(engine, [x], [("softplus", (0,), params)])
    slope = doctor._run(engine, [x, np.ones(13)], [("pullback", (0, 1), {"op": "softplus", "params": params})])
    np.testing.assert_allclose(result, np.logaddexp(2 * x, 0) / 2)
    np.testing.assert_allclose(slope, 1 / (1 + np.exp(-2 * x)))
