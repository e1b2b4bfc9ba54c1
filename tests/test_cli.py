"""The `tensorwire` command, and its safe defaults."""

import json
import os
import re
import socket
import stat
import subprocess
import sys

import psutil
import pytest

import tensorwire as tw
from guests import data_folder, guest
from servers import Server
from tensorwire_server.tokens import Tokens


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
    result = tensorwire("serve", "--device", "cpu", "--port", str(server.port), "--log-format", "json")
    assert result.returncode == 1
    assert re.match(rf"cannot listen on 127.0.0.1 port {server.port}: .* --port", json.loads(result.stderr)["message"])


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


def test_status_and_ls_find_this_accounts_server_with_its_pin(tmp_path):
    with Server(tmp_path, "--tls=on", token=None) as mine, mine.connect() as dev:
        dev.save("w\x1b[2J", tw.ones((2, 256), dtype=tw.float32))
        dev.save("other", tw.ones(1))
        dev.save_program("with_one", lambda x: x + 1, tw.ones(1))
        Tokens(data_folder(mine)).create("unseen", memory_limit=1 << 20)
        status, listing = tensorwire("status"), tensorwire("ls", "w")
    rows = [line.split() for line in status.stdout.splitlines()]
    assert rows[0][-1] == mine.url, status.stderr
    assert ["unseen", "0B", "of", "1.0MiB", "0B", "of", "16.0GiB", "0", "0", "0", "0"] in rows
    assert rows[-1][1:3] == ["owner", "127.0.0.1"]
    assert [" ".join(line.split()) for line in listing.stdout.splitlines()] == [
        *("TENSOR DTYPE SHAPE SIZE", "w\\x1b[2J float32 (2, 256) 2.0KiB", ""),
        *("PROGRAM INPUTS OUTPUTS", "with_one x result"),
    ]


def test_status_shows_a_tenant_itself_as_json(server):
    with guest(server, "erin") as erin:
        result = tensorwire("status", "--json", TENSORWIRE_URL=server.url, TENSORWIRE_TOKEN=erin.token)
    status = json.loads(result.stdout)
    assert [each["name"] for each in status["tenants"]] == [each["tenant"] for each in status["clients"]] == ["erin"]


def test_a_wrong_token_and_no_server_are_explained(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        absent = tensorwire("status", TENSORWIRE_PORT=str(unused.getsockname()[1]))
    refused = tensorwire("ls", "--url", server.url, TENSORWIRE_TOKEN="wrong")
    for result, fix in ((absent, "`tensorwire serve`"), (refused, "`tensorwire token show`")):
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert fix in result.stderr


def test_help_needs_only_the_standard_library_and_a_missing_extra_is_named():
    def without_packages(*arguments):
        code = (
            "import sys; from tensorwire_server import cli; sys.path[:] = filter(lambda p: 'site-' not in p, sys.path)"
        )
        code += "; assert 'numpy' not in sys.modules; cli.main()"
        return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)

    assert "tensorwire serve " in without_packages().stdout
    assert "TENSORWIRE_URL" in without_packages("status", "--help").stdout
    assert re.fullmatch(r'tensorwire: .* pip install "\.\[server\]".*\n', without_packages("serve", "--port=0").stderr)
