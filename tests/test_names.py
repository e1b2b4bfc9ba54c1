"""Named tensors, and safetensors files."""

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


def test_a_damaged_file_fails_alone(tmp_path):
    with tw.connect(data_dir=tmp_path) as dev:
        dev.save("damaged", tw.ones(100))
        (path,) = tmp_path.rglob("*.safetensors")
        assert safetensors.numpy.load_file(path)["tensor"].tolist() == [1] * 100
        dev.save("whole", tw.ones(2))
    path.write_bytes(path.read_bytes()[:-1])
    with tw.connect(data_dir=tmp_path) as dev:
        with pytest.raises(tw.StorageError, match=f"{path.name}.*truncated"):
            dev.load("damaged")
        assert dev.load("whole").tolist() == [1, 1]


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
