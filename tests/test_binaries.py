"""Compiled kernels are kept on disk, and the folder can never give a wrong one."""

import numpy as np

import tensorwire as tw
from servers import Server
from tensorwire_server.backends.binaries import Binaries


def get(folder, source, code, toolchain="one", **options):
    return Binaries(folder, **options).get(toolchain, source, lambda: code)


def test_a_kernel_is_found_only_by_its_own_source_and_toolchain(tmp_path):
    assert [get(tmp_path, "a", b"1"), get(tmp_path, "a", b"2")] == [b"1", b"1"]
    assert [get(tmp_path, "b", b"3"), get(tmp_path, "a", b"4", "another")] == [b"3", b"4"]


def test_a_damaged_or_misplaced_file_is_compiled_again(tmp_path):
    get(tmp_path, "a", b"first")
    (path,) = tmp_path.iterdir()
    get(tmp_path / "other", "b", b"foreign")
    for contents in (b"", path.read_bytes()[:-1], next((tmp_path / "other").iterdir()).read_bytes()):
        path.write_bytes(contents)
        assert [get(tmp_path, "a", b"again"), get(tmp_path, "a", b"unused")] == [b"again", b"again"]


def test_a_folder_that_others_can_write_to_or_that_cannot_be_made_is_not_used(tmp_path, caplog):
    get(tmp_path, "a", b"planted")
    tmp_path.chmod(0o777)
    assert get(tmp_path, "a", b"fresh") == b"fresh"
    assert "other users can write" in caplog.text
    assert get(next(tmp_path.iterdir()) / "below a file", "a", b"fresh") == b"fresh"


def test_the_folder_stays_within_its_capacity(tmp_path):
    binaries = Binaries(tmp_path, 200_000)
    for i in range(100):
        binaries.get("", str(i), lambda: bytes(8000))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 200_000
    assert binaries.get("", "99", lambda: b"") == bytes(8000)


def test_a_restarted_server_compiles_nothing_again(tmp_path, device_name):
    a, files = np.arange(100_000.0), []
    for _ in range(2):
        with Server(tmp_path, "--cache-dir", tmp_path / "kept", device=device_name) as server, server.connect():
            assert float((tw.asarray(a) * 3).max()) == 299_997
        files.append({(path.name, path.stat().st_ino) for path in (tmp_path / "kept").iterdir()})
    assert files[0] == files[1] != set()
