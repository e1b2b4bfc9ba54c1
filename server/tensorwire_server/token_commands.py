"""`tensorwire token ...`. They change only files, so they work whether or not a server is running."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ByteSize, Field

from tensorwire_schemas.tables import size, table

from . import credentials
from .tokens import Tokens

_Limit = Annotated[ByteSize, Field(gt=0)] | None


class _Limits(BaseModel):
    memory_limit: _Limit
    disk_limit: _Limit


def show(data_dir: Path) -> None:
    print(credentials.given_token() or credentials.stored_token(data_dir))


def create(data_dir: Path, name: str, memory_limit: str | None, disk_limit: str | None) -> None:
    limits = _Limits.model_validate({"memory_limit": memory_limit, "disk_limit": disk_limit})
    if not data_dir.exists():
        print(f"No server has used {data_dir} yet. If yours has another --data-dir, give that here.", file=sys.stderr)
    print(Tokens(data_dir).create(name, limits.memory_limit, limits.disk_limit))
    print(f"That is {name}'s token for the server on {data_dir}. It cannot be shown again.", file=sys.stderr)


def revoke(data_dir: Path, name: str) -> None:
    Tokens(data_dir).revoke(name)
    print(f"{name}'s token is revoked. What {name} has saved stays in {data_dir}.", file=sys.stderr)


def _size(limit: int | None) -> str:
    return "default" if limit is None else size(limit)


def tabulate(data_dir: Path) -> None:
    rows = [("NAME", "MEMORY", "DISK", "CREATED")]
    for grant in Tokens(data_dir).grants():
        rows.append((grant.tenant, _size(grant.memory_limit), _size(grant.disk_limit), f"{grant.created:%FT%TZ}"))
    print(table(rows))


ACTIONS: dict[str, Callable[..., None]] = {"show": show, "create": create, "list": tabulate, "revoke": revoke}
