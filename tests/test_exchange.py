"""DLPack, implicit downloads, saving safetensors, and printing."""

import ctypes
import os
import warnings

import numpy as np
import pytest

import tensorwire as tw
from tensorwire import _safetensors
from tensorwire_schemas import dlpack
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.safetensors import CODES, parse_header


class Elsewhere:
    """A tensor on a GPU of this machine, which can send a copy to the host."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, max_version, dl_device):
        assert dl_device == (1, 0)
        return np.arange(3).__dlpack__(max_version=max_version)


def test_dlpack_both_ways(dev):
    for dtype in NAMES:
        a = np.arange(6).reshape(2, 3).astype(dtype)[::-1, ::2]
        for source in (a, tw.TensorBuffer.from_numpy(a)):
            np.testing.assert_array_equal(
                tw.TensorBuffer.from_dlpack(tw.from_dlpack(source).T).numpy(), a.T, strict=True
            )
    assert tw.from_dlpack(Elsewhere()).tolist() == [0, 1, 2]
    x = tw.arange(3)
    np.from_dlpack(x, device="cpu", copy=True)[:] = 7
    assert np.from_dlpack(x).tolist() == [0, 1, 2]
    capsule = x.__dlpack__(max_version=(1, 0))
    assert ctypes.c_uint64.from_address(dlpack._pointer(capsule, b"dltensor_versioned") + 24).value == 2  # a copy


def test_dlpack_shares_only_what_it_can(dev):
    x = tw.zeros(2)
    trips = dev.stats().round_trips
    shared, copied = tw.from_dlpack(x, copy=False), tw.from_dlpack(x, copy=True)
    x += 1
    assert dev.stats().round_trips == trips
    assert (shared.tolist(), copied.tolist()) == ([1, 1], [0, 0])
    for refused in (
        lambda: np.from_dlpack(x, copy=False),
        lambda: tw.from_dlpack(np.zeros(2), copy=False),
        lambda: x.__dlpack__(dl_device=(2, 0)),
        lambda: x.__dlpack__(stream=1),
    ):
        with pytest.raises(BufferError):
            refused()
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(tw.DTypeError):
        tw.from_dlpack([1])


@pytest.mark.parametrize("take", [np.asarray, np.from_dlpack])
def test_large_implicit_downloads_are_counted_and_can_be_refused(dev, take):
    small, large = tw.zeros(1 << 17), tw.zeros((1 << 17) + 1)
    with warnings.catch_warnings(action="error"):
        take(small), take(large), large.numpy()
    assert (dev.stats().implicit_downloads, dev.stats().implicit_bytes) == (1, large.nbytes)
    with tw.implicit_downloads("raise", over=16):
        trips = dev.stats().round_trips
        with pytest.raises(tw.ImplicitDownloadError, match="24 bytes"):
            take(small[:3])
        assert dev.stats().round_trips == trips
        take(small[:2]), large.numpy(), repr(large)
        with tw.implicit_downloads("warn"), pytest.warns(tw.ImplicitDownloadWarning) as caught:
            take(large)
        assert caught[0].filename == __file__
        with pytest.raises(tw.ImplicitDownloadError):
            take(small)
    take(large)
    assert dev.stats().implicit_downloads == 3
    with pytest.raises(tw.ArgumentError):
        tw.implicit_downloads("never")


def test_saved_safetensors_load_again(dev, tmp_path):
    arrays = {str(dtype): np.arange(15).reshape(3, 5).astype(dtype).T for dtype in CODES}
    arrays |= {"empty": np.zeros((0, 2)), "scalar \N{SNOWMAN}": np.array(1.5)}
    remote = {name: tw.asarray(a.T).T for name, a in arrays.items()}
    trips = dev.stats().round_trips
    tw.save_safetensors(tmp_path / "remote", remote, metadata={"format": "pt"})
    assert dev.stats().round_trips == trips + 1
    tw.save_safetensors(tmp_path / "host", arrays, {"format": "pt"})
    assert (tmp_path / "remote").read_bytes() == (tmp_path / "host").read_bytes()
    for name, x in tw.load_safetensors(tmp_path / "remote").items():
        np.testing.assert_array_equal(x.numpy(), arrays.pop(name), strict=True)
    assert not arrays
    with open(tmp_path / "remote", "rb") as file:
        header = parse_header(file.read, os.path.getsize(file.name))
    assert header.metadata == {"format": "pt"}
    assert all(start % spec.dtype.itemsize == 0 for spec, start in header.tensors.values())


def test_a_save_that_fails_leaves_the_old_file(dev, tmp_path, monkeypatch):
    monkeypatch.setattr(_safetensors, "_BATCH_BYTES", 8)
    path, x = tmp_path / "model" / "weights", tw.arange(4.0)
    path.parent.mkdir()
    tw.save_safetensors(path, {"x": x})
    path.chmod(0o600)
    before = path.read_bytes()
    with pytest.raises(IndexError):
        tw.save_safetensors(path, {"good": x + 1, "bad": tw.take(x, tw.asarray([9]))})
    for arguments in [({"z": x.astype("complex128")},), ({1: x},), ({"__metadata__": x},), ([x],), ({}, {"a": 1})]:
        with pytest.raises(tw.TensorwireError):
            tw.save_safetensors(path, *arguments)
    with pytest.raises(tw.ArgumentError, match="not a plain file"):
        tw.save_safetensors(path.parent, {"x": x})
    assert (os.listdir(path.parent), path.read_bytes()) == (["weights"], before)
    tw.save_safetensors(path, {"y": x, "host": [1, 2]})
    assert (set(tw.load_safetensors(path)), path.stat().st_mode & 0o777) == ({"y", "host"}, 0o600)


@pytest.mark.parametrize(
    "options",
    [{}, {"threshold": 5}, {"threshold": 0, "edgeitems": 1, "precision": 2}, {"edgeitems": 5, "linewidth": 40}],
    ids=str,
)
def test_printing_is_numpys_and_fetches_only_what_it_shows(dev, options):
    random = np.random.default_rng(0)
    for shape in [(), (0, 3), (7,), (1001,), (6, 7, 1, 50), (300, 400)]:
        a = random.standard_normal(shape) * 100
        x = tw.asarray(a).realize()
        for got, want in [(x, a), (tw.flip(x).T, np.flip(a).T), (x > 0, a > 0)]:
            with np.printoptions(**options):
                before = dev.stats()
                text = str(got)
                after = dev.stats()
                assert text == str(want)
                assert after.round_trips == before.round_trips + 1
                assert after.bytes_received - before.bytes_received < 4500
                assert np.array2string(np.asarray(want), separator=", ", prefix="LazyBuffer(") in repr(got)
    assert repr(tw.arange(2000)) == "LazyBuffer([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,), dtype=int64)"


def test_printing_never_raises(server):
    with server.connect():
        x = tw.take(tw.zeros(3), tw.full(5000, 7))
        assert "IndexingError" in repr(x)
        with pytest.raises(IndexError):
            x.numpy()
    assert repr(x) == str(x) == "LazyBuffer(shape=(5000,), dtype=float64)"
