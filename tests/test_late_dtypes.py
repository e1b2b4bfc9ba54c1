"""A CPU server starts without ml_dtypes, and loads it for whichever request first needs it."""

import subprocess
import sys

import numpy as np

import tensorwire as tw
from servers import Server

STARTED = """
import sys
import numpy as np
import tensorwire_server.serve
from tensorwire_schemas import dtypes
from tensorwire_server import backends, doctor

doctor.require_working(backends.open_backend("cpu", 1))
assert "ml_dtypes" not in sys.modules
dtypes.as_dtype("bfloat16")


def holders(thing, depth=0):
    if isinstance(thing, dict | set | frozenset | tuple | list) and depth < 4:
        items = [*thing, *thing.values()] if isinstance(thing, dict) else [*thing]
        yield {item.name for item in items if isinstance(item, np.dtype)}
        for item in items:
            yield from holders(item, depth + 1)


for name, module in [*sys.modules.items()]:
    for key, value in vars(module).items() if name.startswith("tensorwire_server") else ():
        assert not any("float16" in names and "bfloat16" not in names for names in holders(value)), (name, key)
"""


def test_the_server_starts_without_ml_dtypes_and_no_table_misses_its_dtypes():
    done = subprocess.run([sys.executable, "-c", STARTED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_way_in_can_be_the_first_use_of_a_late_dtype(tmp_path):
    """Each of the two dtypes is loaded by itself, so one server has two first uses."""
    with Server(tmp_path) as server, server.connect() as dev:
        assert {"bfloat16", "float8_e4m3fn"} <= set(server.http.get("/v1/device").json()["dtypes"])
        assert server.http.put("/v1/tensors/b", json={"dtype": "bf16", "data": [1.5, -2]}).is_success
        small = tw.asarray(np.array([1.5, -2], "float8_e4m3fn"))
        dev.save("f", small + small)
    with Server(tmp_path, "--execution", "compiled") as server, server.connect() as dev:
        refused = server.http.get("/v1/tensors/b", headers={"Accept": "application/x-npy"})
        assert ".npy cannot hold bfloat16" in refused.text
        for name, dtype, squares in (("f", "float8_e4m3fn", [9, 16]), ("b", "bfloat16", [2.25, 4])):
            result = tw.square(dev.load(name)).numpy()
            assert (result.dtype.name, result.tolist()) == (dtype, squares)
