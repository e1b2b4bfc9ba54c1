"""The owner's token, and the record by which a client of the same account finds it."""

import contextlib
import ipaddress
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from tensorwire_schemas.discovery import LocalServer, record_path

from .files import write_atomically


def given_token() -> str:
    """The operator's own. It has no flag, because other users can read a command line."""
    return os.environ.get("TENSORWIRE_TOKEN", "").strip()


def stored_token(data_dir: Path) -> str:
    """Made on first use."""
    path = data_dir / "token"
    if not (path.exists() and path.read_text().strip()):
        write_atomically(path, [f"{secrets.token_hex(24)}\n".encode()])
    return path.read_text().strip()


@contextlib.contextmanager
def advertised(address: str, port: int, data_dir: Path, pin: str | None) -> Iterator[None]:
    """While it is open, this account's clients of this loopback port find the stored token and pin."""
    listening = ipaddress.ip_address(address)
    if listening.is_unspecified:
        address = "127.0.0.1" if listening.version == 4 else "::1"
    path = record_path(address, port)
    record = LocalServer(pid=os.getpid(), token_file=(data_dir / "token").resolve(), pin=pin)
    with contextlib.suppress(OSError):  # a convenience; a service account may have no home to write to
        write_atomically(path, [record.model_dump_json().encode()])
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
