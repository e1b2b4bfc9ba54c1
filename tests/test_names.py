"""Named tensors, and safetensors files."""

import gc
import hashlib
import json
import urllib.parse

import numpy as np
import pytest
import safetensors.numpy

import tensorwire as tw
from programs import DTYPES, sample
from servers import Server


def test_names_outlive_the_client_and_a_killed_server(tmp_path):
    arrays = {str(dtype): sample(np.random.default_rng(0), dtype, (2, 3)) for dtype in DTYPES}
    arrays |= {"../../etc/é x?": np.arange(600_000.0), "empty": np.empty((3, 0)), "scalar": np.array(3)}
    with Server(tmp_path) as server:
        with server.connect() as dev:
            for name, array in arrays.items():
                dev.save(name, tw.asarray(array))
            dev.save("deleted", tw.ones(1))
            dev.delete("deleted")
        server.process.kill()
    with Server(tmp_path) as server, server.connect() as dev:
        assert (dev.names(), dev.stats().memory_used) == (sorted(arrays), 0)
        for name, array in arrays.items():
            got = dev.load(name).numpy()
            assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())
        assert server.http.delete("/v1/tensors/" + urllib.parse.quote("../../etc/é x?", safe="")).status_code == 204
        for call in (dev.load, dev.delete):
            with pytest.raises(KeyError, match="no tensor named 'deleted'"):
                call("deleted")
    assert {path.parent.name for path in tmp_path.rglob("*.safetensors")} == {"tensors"}


def test_a_name_keeps_the_value_that_it_was_given(dev):
    x = tw.arange(6).reshape(2, 3)
    dev.save("columns", x.T)
    x += 1
    loaded = dev.load("columns")
    dev.delete("columns")
    assert loaded.tolist() == [[0, 3], [1, 4], [2, 5]]
    for name in ("", "x" * 257, "\ud800", 5):
        with pytest.raises(tw.TensorwireError, match="name"):
            dev.save(name, x)
    assert int(x.sum()) == 21


DAMAGE = {
    "cut": (lambda content: content[:-1], "truncated"),
    "emptied": (lambda content: b"", "not a safetensors file"),
    "flipped": (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "data does not match its checksum"),
    "retyped": (lambda content: content.replace(b"F64", b"I64"), "header does not match its checksum"),
    "renamed": (lambda content: content.replace(b"renamed", b"renamec"), "header does not match its checksum"),
}


def test_a_damaged_or_newer_file_fails_alone(tmp_path):
    def path(name):
        return tmp_path / "tensors" / f"{hashlib.sha256(name.encode()).hexdigest()}.safetensors"

    with tw.connect(data_dir=tmp_path) as dev:
        for name in (*DAMAGE, "newer", "whole"):
            dev.save(name, tw.ones(100))
    assert safetensors.numpy.load_file(path("whole"))["tensor"].tolist() == [1] * 100
    backup = path("cut").read_bytes()
    for name, (damage, _) in DAMAGE.items():
        path(name).write_bytes(damage(path(name).read_bytes()))
    newer = path("newer").read_bytes().replace(b'format": "1"', b'format": "2"').replace(b"F64", b"X64")
    path("newer").write_bytes(newer)
    with tw.connect(data_dir=tmp_path) as dev:
        for name, (_, cause) in DAMAGE.items():
            with pytest.raises(tw.StorageError, match=f"'{name}'.*{path(name).name}.*damaged.*{cause}"):
                dev.load(name)
        for call in (dev.load, dev.delete, lambda name: dev.save(name, tw.asarray(np.ones(1)))):
            with pytest.raises(tw.StorageError, match=r"'newer'.*format '2'.*Upgrade"):
                call("newer")
        assert path("newer").read_bytes() == newer
        gc.collect()
        assert (dev.names(), dev.stats().memory_used) == (["flipped", "whole"], 0)
        path("cut").write_bytes(backup)
        dev.delete("emptied")
        dev.delete("renamed")
        dev.save("flipped", tw.ones(2))
        dev.save("retyped", tw.ones(3))
        sums = {name: float(dev.load(name).sum()) for name in ("cut", *dev.names())}
        assert sums == {"cut": 100, "flipped": 2, "retyped": 3, "whole": 100}
    assert len([*tmp_path.glob("tensors/*")]) == 5


def test_the_embedded_server_saves_only_with_a_folder():
    with tw.connect() as dev:
        with pytest.raises(ValueError, match="data_dir"):
            dev.save("x", tw.ones(1))
        assert dev.names() == []


def test_load_safetensors_reads_what_the_library_writes(dev, tmp_path):
    arrays = {str(dtype): sample(np.random.default_rng(1), dtype, (3, 5)) for dtype in DTYPES if dtype.itemsize < 16}
    arrays |= {"large": np.arange(100_001.0), "empty": np.empty((0, 2)), "scalar": np.array(1.5)}
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors", metadata={"format": "np"})
    loaded = tw.load_safetensors(tmp_path / "model.safetensors", device=dev)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert (loaded[name].dtype, loaded[name].shape, loaded[name].numpy().tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


def with_header(entry):
    header = json.dumps({"w": entry}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1", "not a safetensors file"),
        (b"\2" + bytes(7) + b"{x", "malformed"),
        (with_header({"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}), "truncated"),
        (with_header({"dtype": "F32", "shape": [4], "data_offsets": [0, 8]}), "needs 16 bytes"),
        (with_header({"dtype": "F4", "shape": [4], "data_offsets": [0, 2]}), "'F4'"),
    ],
)
def test_a_bad_safetensors_file_is_named(dev, tmp_path, content, cause):
    (tmp_path / "bad.safetensors").write_bytes(content)
    with pytest.raises(tw.TensorwireError, match=f"bad.safetensors: .*{cause}"):
        tw.load_safetensors(tmp_path / "bad.safetensors")
