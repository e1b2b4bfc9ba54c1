"""The rows of docs/libraries.md, the names that they use, and a count of the reads that a library makes by itself."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

os.environ["SCIPY_ARRAY_API"] = "1"

import array_api_strict as strict
import einops
import numpy as np
import xarray as xr
from scipy import cluster, fft, integrate, linalg, ndimage, signal, special, stats
from sklearn import datasets, metrics, model_selection, pipeline
from sklearn.utils import all_estimators

PAGE = Path(__file__).parent.parent / "docs" / "libraries.md"
DIGITS = datasets.load_digits(return_X_y=True)


class Row(NamedTuple):
    call: str
    verdict: str
    trips: str


def rows():
    found = re.findall(r"^\| `(.+)` \| ([\w ]+) \| ?(.*?) ?\|$", PAGE.read_text(), re.MULTILINE)
    return [Row(*row) for row in found]


def names(convert):
    """What the page's calls may use. `convert` makes each input from a NumPy array."""
    images, labels = DIGITS
    rng = np.random.default_rng(0)
    target = images @ rng.random(64) / 16 + rng.random(len(images))
    holes = np.where(rng.random(images.shape) < 0.05, np.nan, images)
    inputs = {
        "X": images / 16, "y": labels.copy(), "t": target, "u": target + rng.random(len(target)),
        "guess": np.where(rng.random(len(labels)) < 0.8, labels, 3), "odd": labels % 2, "p": rng.random(len(labels)),
    }  # fmt: skip
    coords = {"row": np.arange(len(images)), "pixel": np.arange(64), "digit": ("row", labels)}
    modules = cluster, fft, integrate, linalg, ndimage, signal, special, stats, einops
    return {
        **dict(all_estimators()), **vars(metrics), **vars(model_selection), "make_pipeline": pipeline.make_pipeline,
        **{module.__name__.rpartition(".")[2]: module for module in modules}, "np": np, "xr": xr,
        **{name: convert(array) for name, array in inputs.items()},
        "da": xr.DataArray(convert(holes), dims=("row", "pixel"), coords=coords),
    }  # fmt: skip


@contextlib.contextmanager
def counted_reads():
    """Lists the calls on array-api-strict for which any remote array would wait: for a value, or for a shape."""
    reads, inside = [], []
    array = type(strict.asarray(0))

    def counting(owner, name, waits=lambda *arguments: 1):
        original = getattr(owner, name)

        def call(*arguments, **options):
            reads.extend([] if inside else [name] * waits(*arguments))
            inside.append(name)
            try:
                return original(*arguments, **options)
            finally:
                inside.pop()

        return mock.patch.object(owner, name, call)

    def in_key(x, key):
        parts = key if type(key) is tuple else [key]
        ends = [end for part in parts if type(part) is slice for end in (part.start, part.stop) if type(end) is array]
        return len(ends) + any(type(part) is array and part.dtype == strict.bool for part in parts)

    values = [f"__{name}__" for name in ["bool", "int", "float", "complex", "index", "array", "buffer", "dlpack"]]
    shapes = ["nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"]
    with contextlib.ExitStack() as stack:
        for patch in (
            *[counting(array, name) for name in values if hasattr(array, name)],
            *[counting(strict, name) for name in shapes],
            counting(array, "__getitem__", in_key),
            counting(strict, "repeat", lambda x, repeats: type(repeats) is array),
        ):
            stack.enter_context(patch)
        yield reads
