"""Which package may import which, and what the thin client leaves unloaded."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
THIN = {"numpy", "ml_dtypes", "msgpack", "pydantic", "pydantic_core", "tensorwire_schemas"}
NOT_PORTABLE = {"fcntl", "resource", "termios", "pty", "pwd", "grp", "posix", "tty", "syslog"}


def imported(folder):
    """Each top-level module that a file imports anywhere, with the file."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            yield from [(name.partition(".")[0], path.relative_to(ROOT).as_posix()) for name in names]


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [("schemas", THIN), ("client", THIN | {"tensorwire", "httpx", "httpcore", "tqdm", "einops", "sklearn", "scipy"})],
)
def test_the_thin_packages_import_only_what_they_may(folder, allowed):
    allowed = allowed | (sys.stdlib_module_names - NOT_PORTABLE)
    optional = {"dask", "distributed", "xarray"}
    found = [(name, path) for name, path in imported(folder) if name not in allowed]
    assert [(name, path) for name, path in found if name not in optional or "/dask/" not in path] == []


def test_the_server_does_not_import_the_client():
    assert [path for name, path in imported("server") if name == "tensorwire"] == []


def test_lower_layers_of_the_server_do_not_import_the_endpoints():
    for layer in ("compiler", "backends", "routines"):
        assert not {name for name, _ in imported(f"server/tensorwire_server/{layer}")} & {"fastapi", "uvicorn"}
        for path in (ROOT / "server/tensorwire_server" / layer).rglob("*.py"):
            relative = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
            reached = {(node.module or "").partition(".")[0] for node in relative if node.level > 1}
            assert not reached & {"api", "sessions", "service", "engine", "executor", "tenants"}, path


LATE = """
import sys
import numpy as np
import tensorwire as tw

assert "asyncio" not in sys.modules
with tw.connect(sys.argv[1], token=sys.argv[2]):
    x = tw.asarray(np.ones((2, 2), "float32"))
    assert tw.grad(lambda x: tw.tanh(x @ x).sum())(x).astype("f16").numpy().shape == (2, 2)
    heavy = {"ml_dtypes", "tensorwire_server", "fastapi", "tqdm", "scipy", "torch", "dask", "einops"} & {*sys.modules}
    assert not heavy, heavy
    narrow = x.astype("bf16") + x.astype(tw.float8_e4m3fn)
    assert (narrow.dtype, narrow.sum().item(), tw.isdtype(narrow.dtype, "numeric")) == (tw.bfloat16, 8, True)


def holders(thing, depth=0):
    if isinstance(thing, dict | set | frozenset | tuple | list) and depth < 4:
        items = [*thing, *thing.values()] if isinstance(thing, dict) else [*thing]
        yield {item.name for item in items if isinstance(item, np.dtype)}
        for item in items:
            yield from holders(item, depth + 1)


for name, module in [*sys.modules.items()]:
    for key, value in vars(module).items() if name.startswith("tensorwire") else ():
        stale = any("float16" in names and "bfloat16" not in names for names in holders(value))
        assert not stale or (name, key) == ("tensorwire_schemas.dtypes", "_BY_NAME"), (name, key)
"""


def test_ml_dtypes_is_loaded_on_first_use_and_no_table_misses_its_dtypes(server):
    done = subprocess.run([sys.executable, "-c", LATE, server.url, server.token], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
