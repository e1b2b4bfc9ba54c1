"""The `tensorwire` command, and its safe defaults."""

import os
import stat
import subprocess
import sys

import psutil
import pytest

import tensorwire as tw
from servers import Server


def tensorwire(*arguments, **variables):
    command = [sys.executable, "-m", "tensorwire_server", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=300)


def test_by_default_a_server_is_private_and_its_owner_finds_the_token(tmp_path, server):
    with Server(tmp_path, token=None) as mine:
        listening = [c.laddr.ip for c in psutil.Process(mine.process.pid).net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert mine.http.get("/v1/device").status_code == 401
        token = tensorwire("token", "show").stdout.strip()
        assert mine.http.get("/v1/device", headers={"Authorization": f"Bearer {token}"}).status_code == 200
        (file,) = (tmp_path / "data").rglob("token")
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        with tw.connect(f"http://localhost:{mine.port}"):
            assert tw.arange(2).tolist() == [0, 1]
        with pytest.raises(tw.AuthenticationError, match="no token was sent"):
            tw.connect(server.url)
    assert mine.process.returncode == 0
    assert token not in mine.log.read_text()
    assert not list((tmp_path / "state").rglob("*.json"))


def test_flags_are_also_variables(tmp_path):
    with Server(
        tmp_path, "--lease-seconds", "7", TENSORWIRE_MEMORY_LIMIT="3MiB", TENSORWIRE_LEASE_SECONDS="9"
    ) as server:
        assert server.http.get("/v1/device").json()["memory_limit"] == 3 << 20
        assert server.http.post("/v1/handles", json={"data": 1}).json()["lease_seconds"] == 7


@pytest.mark.parametrize(("flag", "value"), [("--device", "gpu0"), ("--memory-limit", "lots"), ("--port", "70000")])
def test_a_bad_setting_is_named(flag, value):
    result = tensorwire("serve", flag, value)
    assert result.returncode == 1
    assert result.stderr.startswith(f"tensorwire: bad setting {flag[2:].replace('-', '_')}")


def test_a_port_in_use_is_named(server):
    result = tensorwire("serve", "--device", "cpu", "--port", str(server.port))
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1 port {server.port}" in result.stderr


def test_doctor_names_the_device_and_passes(device_name):
    result = tensorwire("doctor", "--device", device_name)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(word in result.stdout for word in (device_name, "compiler", "blas", "ok      split reductions"))


def test_a_running_server_follows_the_token_commands(server, command, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", server.environment["XDG_DATA_HOME"])
    token = command("token", "create", "carol", "--memory-limit", "8MiB", "--disk-limit", "1GiB")
    assert "already has a token" in command("token", "create", "carol")
    listing = command("token", "list")
    assert ["carol", "8.0MiB", "1.0GiB"] in [line.split()[:3] for line in listing.splitlines()]
    assert token not in listing

    def ask():
        return server.http.get("/v1/device", headers={"Authorization": f"Bearer {token}"})

    assert ask().json()["memory_limit"] == 8 << 20
    assert command("token", "revoke", "carol") == ""
    assert ask().status_code == 401
    assert "carol" not in command("token", "list")
    assert "carol has no token" in command("token", "revoke", "carol")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("token create dave --memory-limit lots", "bad setting memory_limit"),
        ("token create dave --disk-limit 0", "bad setting disk_limit"),
        ("token create ../dave", "name a tenant"),
        ("token create owner", "name a tenant"),
        ("token revoke dave.SECRET", "name a tenant"),
        ("token SECRET", "invalid choice"),
        ("serve --token SECRET", "TENSORWIRE_TOKEN"),
        ("serve --token=SECRET", "TENSORWIRE_TOKEN"),
    ],
)
def test_a_bad_command_is_explained_without_repeating_a_token(command, arguments, complaint):
    text = command(*arguments.split())
    assert complaint in text
    assert "SECRET" not in text
    assert command("token", "list").split() == ["NAME", "MEMORY", "DISK", "CREATED"]
