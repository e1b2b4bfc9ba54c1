"""Named tensors through many kills, and on a file system that is really full."""

import shlex
import subprocess
import sys

import numpy as np
import pytest

import tensorwire as tw
from kills import kill_during_saves
from servers import Server


def test_each_acknowledged_save_survives_50_kills(tmp_path):
    saves, torn = kill_during_saves(tmp_path, 50)
    print(f"{saves} saves were acknowledged; {torn} of 50 kills left a file half written")
    assert torn, "no kill came in the middle of a write"


def test_a_full_file_system_loses_nothing(tmp_path):
    if subprocess.run(["sh", "-c", "unshare -rm true"]).returncode:
        pytest.skip("this account cannot have mounts of its own")
    (folder := tmp_path / "small").mkdir()
    script = f'mount -t tmpfs -o size=4m none {shlex.quote(str(folder))} && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "tensorwire_server"]
    program = "-c", f"import os, sys; os.execvp('unshare', {command!r} + sys.argv[1:])"
    old, large = np.arange(1 << 18), np.ones(3 << 17)  # 2 and 3 MiB
    flags = "--data-dir", str(folder), "--memory-limit=6MiB"
    with Server(tmp_path, *flags, program=program) as server, server.connect() as dev:
        dev.save("old", tw.asarray(old))
        x = tw.asarray(large)
        for name in ("old", "new"):
            with pytest.raises(tw.StorageError, match=f"cannot save the tensor '{name}'.*No space left"):
                dev.save(name, x)
        tw.ones(1 << 18).realize()  # so that the old value has to come from the disk
        assert (dev.names(), dev.stats().memory_used) == (["old"], large.nbytes)
        np.testing.assert_array_equal(dev.load("old").numpy(), old)
        dev.delete("old")
        dev.save("new", x)  # which fits only if the failures left nothing behind
        assert dev.names() == ["new"]
