"""Tenants' tokens. Each tenant is a file in the data folder with a hash of its token, which is itself kept nowhere."""

import hashlib
import logging
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, PositiveInt, ValidationError

from tensorwire_schemas.errors import ArgumentError, UnknownNameError, explain

from .files import sync_folder, write_atomically

log = logging.getLogger("tensorwire")

OWNER = "owner"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")


class Grant(BaseModel, frozen=True):
    """What a token allows. A limit of None is the server's default for a tenant."""

    format: int = 1
    tenant: str
    sha256: str
    created: datetime
    memory_limit: PositiveInt | None = None
    disk_limit: PositiveInt | None = None


def _hashed(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()  # a token is 192 random bits, so a slow hash would add nothing


class Tokens:
    """The commands change the files, and a running server reads them again as it needs them."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "tokens"
        self._damaged: set[str] = set()

    def _path(self, tenant: str) -> Path:
        if not _NAME.fullmatch(tenant) or tenant == OWNER:
            # It is not repeated, as it may be a token given in place of its name.
            raise ArgumentError(f"that cannot name a tenant: use up to 32 of a-z, 0-9, - and _, and not {OWNER!r}")
        return self._folder / f"{tenant}.json"

    def create(self, tenant: str, memory_limit: int | None = None, disk_limit: int | None = None) -> str:
        """Gives the token, which cannot be had again. It starts with the tenant's name."""
        path, token = self._path(tenant), f"{tenant}.{secrets.token_hex(24)}"
        if path.exists():
            raise ArgumentError(f"{tenant} already has a token; revoke it first. What it has saved will stay.")
        grant = Grant(
            tenant=tenant,
            sha256=_hashed(token.encode()),
            created=datetime.now(UTC),
            memory_limit=memory_limit,
            disk_limit=disk_limit,
        )
        write_atomically(path, [grant.model_dump_json().encode()])
        return token

    def revoke(self, tenant: str) -> None:
        try:
            self._path(tenant).unlink()
        except FileNotFoundError:
            raise UnknownNameError(f"{tenant} has no token") from None
        sync_folder(self._folder)

    def grant(self, tenant: str) -> Grant | None:
        """None if it has no token, or one that cannot be used. A failure that may pass raises OSError."""
        try:
            grant = Grant.model_validate_json(self._path(tenant).read_bytes())
        except (ArgumentError, FileNotFoundError):
            return None
        except (ValidationError, PermissionError, IsADirectoryError) as error:
            if tenant not in self._damaged:
                self._damaged.add(tenant)
                why = explain(error) if isinstance(error, ValidationError) else error.strerror
                log.warning("Cannot use %s: %s. Make the token again, as the server's user.", self._path(tenant), why)
            return None
        return grant if (grant.format, grant.tenant) == (1, tenant) else None

    def grants(self) -> list[Grant]:
        return [grant for path in sorted(self._folder.glob("*.json")) if (grant := self.grant(path.stem))]

    def identify(self, token: bytes) -> Grant | None:
        grant = self.grant(token.partition(b".")[0].decode("latin-1"))
        return grant if grant is not None and secrets.compare_digest(_hashed(token), grant.sha256) else None
