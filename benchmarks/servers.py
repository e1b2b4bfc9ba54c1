"""Server processes, each on a free loopback port and for the length of a `with` block."""

import contextlib
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import tensorwire as tw

from .peers import HOST
from .rest_client import Rest

_START_SECONDS = 120

Client = TypeVar("Client")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def environment(**variables: str) -> dict[str, str]:
    """This process's environment without its tensorwire settings, so that the defaults hold."""
    return {key: value for key, value in os.environ.items() if not key.startswith("TENSORWIRE_")} | variables


@contextlib.contextmanager
def _running(ready: str, *arguments: str, **variables: str) -> Iterator[tuple[str, int]]:
    """Runs a Python module until it prints what `ready` matches. Gives the pattern's group, and the process id."""
    with tempfile.NamedTemporaryFile() as output:
        log, command = Path(output.name), [sys.executable, "-m", *arguments]
        process = subprocess.Popen(command, env=environment(**variables), stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not (found := re.search(ready, log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{arguments[0]} did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield found[1], process.pid
        except Exception as error:
            error.add_note(f"The output of {arguments[0]}:\n{log.read_text()}")
            raise
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def _serving(*arguments: str, **variables: str) -> Iterator[tuple[int, int]]:
    """Gives the port that follows "Serving", and the process id."""
    with _running(r"Serving \S+:(\d+)\D", *arguments, **variables) as (port, pid):
        yield int(port), pid


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    token: str
    data_dir: Path

    def connect(self) -> tw.Device:
        return tw.connect(f"http://{HOST}:{self.port}", token=self.token)

    def rest(self) -> contextlib.closing[Rest]:
        return contextlib.closing(Rest(self.port, self.token))


@contextlib.contextmanager
def tensorwire_server(device: str, *extra_flags: str) -> Iterator[Server]:
    """`tensorwire serve`, with default settings but for `extra_flags`."""
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as data_dir:
        flags = "--host", HOST, "--port", "0", "--device", device, "--data-dir", data_dir, *extra_flags
        with _serving("tensorwire_server", "serve", *flags, TENSORWIRE_TOKEN=token) as (port, pid):
            yield Server(port, pid, token, Path(data_dir))


@contextlib.contextmanager
def tensorwire_host(devices: str) -> Iterator[tuple[str, str]]:
    """A server for each device. Gives their URLs, with commas between them, and their token."""
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as data_dir:
        command = (
            "tensorwire_server",
            "serve",
            "--host",
            HOST,
            "--port",
            "0",
            "--device",
            devices,
            "--data-dir",
            data_dir,
        )
        with _running(r"TENSORWIRE_SERVERS=(\S+)\n", *command, TENSORWIRE_TOKEN=token) as (urls, _):
            yield urls, token


@contextlib.contextmanager
def peer_server(client: type) -> Iterator[int]:
    """Starts the server in a peer's module, and gives its port."""
    with _serving(client.__module__) as (port, _):
        yield port


@contextlib.contextmanager
def peer(client: type[Client]) -> Iterator[Client]:
    """A client that is connected to a new server."""
    with peer_server(client) as port, contextlib.closing(client(port)) as connected:
        yield connected
