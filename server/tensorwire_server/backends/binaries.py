"""Compiled kernels on disk, so that a restarted server need not compile them again."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from ..files import write_atomically

log = logging.getLogger("tensorwire")

_SUFFIX = ".kernel"
_DIGEST_BYTES = 32


class Binaries:
    """A file is named for the hash of a source and its toolchain, and holds a checksum and then the machine code.

    Servers may share a folder. Anything in it may be deleted at any time, and a damaged file is compiled again.
    """

    def __init__(self, folder: Path | None = None, capacity: int = 256 << 20) -> None:
        self._folder, self._capacity = folder, capacity
        self._room = 0
        """What may be written before the folder is measured again."""
        if folder is not None:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if (status := folder.stat()).st_uid != os.geteuid() or status.st_mode & 0o022:
                    raise PermissionError("other users can write to it, and so could plant code there")
            except OSError as error:
                log.warning("Compiled kernels will not be kept in %s: %s", folder, error)
                self._folder = None

    def get(self, toolchain: str, source: str, build: Callable[[], bytes]) -> bytes:
        """`toolchain` says all but the source that the machine code depends on."""
        if self._folder is None:
            return build()
        key = hashlib.sha256(f"{toolchain}\0{source}".encode())
        path = self._folder / f"{key.hexdigest()}{_SUFFIX}"

        def checksum(code: bytes) -> bytes:
            return hashlib.sha256(key.digest() + code).digest()

        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored[:_DIGEST_BYTES] == checksum(code := stored[_DIGEST_BYTES:]):
                os.utime(path)
                return code
        code = build()
        with contextlib.suppress(OSError):  # a full disk costs only a later compile
            write_atomically(path, [checksum(code), code], durable=False)
            self._room -= _on_disk(len(code))
            if self._room < 0:
                self._trim(self._folder)
        return code

    def _trim(self, folder: Path) -> None:
        """Keeps the most recently used files, up to three quarters of the capacity."""
        files = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
        kept, self._room = 0, self._capacity // 4
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            kept += _on_disk(status.st_size)
            if kept > self._capacity - self._room:
                path.unlink(missing_ok=True)


def _on_disk(nbytes: int) -> int:
    return -(-nbytes // 4096) * 4096
