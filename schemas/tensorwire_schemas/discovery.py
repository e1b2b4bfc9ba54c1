"""How a client finds the token of a server that the same account runs on the same machine."""

import os
from pathlib import Path

from pydantic import BaseModel


class LocalServer(BaseModel):
    """What a running server writes to `record_path`. The pid tells a live record from one left by a crash."""

    pid: int
    token_file: Path
    pin: str | None = None
    """Given if it uses TLS."""


def record_path(address: str, port: int) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "tensorwire", "servers", f"{address}-{port}.json")
