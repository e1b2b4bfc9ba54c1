"""A data folder belongs to one server, and survives its death."""

import re
import subprocess
import sys

import pytest

import tensorwire as tw
from guests import data_folder, guest
from kills import kill_during_saves


def test_a_second_server_is_refused_before_it_touches_the_folder(server):
    folder = data_folder(server)
    with guest(server, "first") as dev:
        dev.save("x", tw.ones(2))
        (folder / "tenants" / "first" / "tensors" / "being-written.partial").touch()
        before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
        refusal = f"{re.escape(str(folder))} is in use by another server: process {server.process.pid} on "

        command = [sys.executable, "-m", "tensorwire_server"]
        second = subprocess.Popen([*command, "serve", "--port=0", f"--data-dir={folder}"], stderr=subprocess.PIPE)
        with pytest.raises(tw.TransportError, match=refusal):
            tw.connect(data_dir=folder)
        assert re.search(refusal, second.communicate()[1].decode())
        assert second.returncode == 1
        assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before

        assert b"first" in subprocess.check_output([*command, "token", "list", f"--data-dir={folder}"])
        assert dev.load("x").tolist() == [1, 1]


def test_each_acknowledged_save_survives_a_kill(tmp_path):
    saves, _ = kill_during_saves(tmp_path, 2)
    assert saves >= 6
