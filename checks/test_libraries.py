"""Each row of docs/libraries.md, run on NumPy arrays and on remote ones."""

import os
import subprocess
import sys

import numpy as np
import pytest

import libraries  # isort: skip  # first, as it sets SciPy's switch
import sklearn
import xarray as xr
from threadpoolctl import threadpool_limits

import tensorwire as tw

pytestmark = pytest.mark.filterwarnings("ignore")

LABELS = 1797 * 8
"""The bytes of a vector with one number for each sample."""


@pytest.fixture(scope="module")
def dev():
    with tw.connect() as device, threadpool_limits(1):  # idle BLAS threads spin, and starve the server
        yield device


def leaves(result):
    if isinstance(result, xr.DataArray):
        return [result.data]
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple | list) else [result]


def run(call, names, dispatch=True):
    with sklearn.config_context(array_api_dispatch=dispatch):
        return leaves(eval(call, names))


def on_device(call, dev, dispatch=True):
    """The results, the round trips before they are fetched, and what was downloaded."""
    names = libraries.names(lambda array: tw.asarray(array, device=dev).realize())
    before = dev.stats()
    with tw.implicit_downloads("allow", over=LABELS - 1):
        found = run(call, names, dispatch)
    after = dev.stats()
    size = after.implicit_bytes - before.implicit_bytes
    verdict = f"downloads {size / 1000:.0f} kB" if size else "remote"
    return found, after.round_trips - before.round_trips, verdict


def assert_match(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = ours.numpy() if type(ours) is tw.LazyBuffer else np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def own_reads(call):
    names = libraries.names(libraries.strict.asarray)
    with libraries.counted_reads() as reads:
        run(call, names)
    return len(reads)


ROWS = libraries.rows()


def test_every_row_of_the_page_is_read():
    assert len(ROWS) == libraries.PAGE.read_text().count("\n| `") > 100


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.call)
def test_row(dev, row):
    expected = run(row.call, libraries.names(np.array), dispatch=False)
    if row.verdict == "fails":
        with pytest.raises((TypeError, ValueError, NotImplementedError)):
            on_device(row.call, dev)
        return
    found, trips, verdict = on_device(row.call, dev)
    assert_match(found, expected)
    assert verdict == row.verdict
    assert trips == pytest.approx(int(row.trips), rel=0.1)
    if verdict == "remote":
        assert {type(x) for x in found} <= {tw.LazyBuffer, float}
        assert not trips or trips <= 1.1 * own_reads(row.call)


def test_with_dispatch_off_the_data_is_downloaded(dev):
    assert on_device("StandardScaler().fit(X).mean_", dev, dispatch=False)[2].startswith("downloads")


def python(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "SCIPY_ARRAY_API"}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_pages_first_example():
    example = libraries.PAGE.read_text().partition("```py\n")[2].partition("```")[0]
    assert python("-c", f"{example}print(type(scores).__name__, scores.shape)") == "LazyBuffer (1797, 8)\n"


def test_the_pca_example():
    assert "The results agree" in python(libraries.PAGE.parent.parent / "examples" / "pca.py")


@pytest.mark.parametrize(
    "imports",
    ["import einops, tensorwire as tw", "import sys, tensorwire as tw; assert 'einops' not in sys.modules"],
)
def test_einops_needs_no_setup_in_either_order_of_import(imports):
    script = f"{imports}; import einops; print(einops.rearrange(tw.eye(1, 2), 'a b -> b a').tolist())"
    assert python("-c", script) == "[[1.0], [0.0]]\n"


def test_check_dispatch_names_each_switch_that_is_off(monkeypatch):
    with pytest.raises(tw.ArgumentError, match=r"downloaded: call sklearn\.set_config"):
        tw.check_dispatch()
    with sklearn.config_context(array_api_dispatch=True):
        tw.check_dispatch()
        monkeypatch.delenv("SCIPY_ARRAY_API")
        with pytest.raises(tw.ArgumentError, match=r"downloaded: set SCIPY_ARRAY_API=1 .* imported$"):
            tw.check_dispatch()


def test_check_dispatch_notices_a_variable_that_was_set_too_late():
    script = (
        "import os, pytest, scipy.special, tensorwire as tw; os.environ['SCIPY_ARRAY_API'] = '1'; "
        "print(pytest.raises(tw.ArgumentError, tw.check_dispatch).value)"
    )
    assert "before SciPy" in python("-c", script)
