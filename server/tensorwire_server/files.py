"""Writing a file so that a crash leaves the old one or the new one, whole; and having a folder to oneself."""

import contextlib
import fcntl
import os
import socket
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tensorwire_schemas.errors import StorageError

PARTIAL_SUFFIX = ".partial"

_making = threading.Lock()  # so that no thread uses a folder that another has made, but not yet synced


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if all goes well. That lasts once the caller has synced its folder."""
    make_folder(path.parent)
    descriptor, partial = tempfile.mkstemp(PARTIAL_SUFFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


def write_atomically(path: Path, chunks: Iterable[bytes | memoryview], durable: bool = True) -> None:
    """Only this account can read the result. Unless it is `durable`, a power cut may lose or damage it."""
    with replacing(path, durable) as file:
        file.writelines(chunks)
    if durable:
        sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    """With the parents that it lacks, for this account only, and so that a power cut leaves them."""
    with _making:
        for each in [each for each in (folder, *folder.parents) if not each.is_dir()][::-1]:
            each.mkdir(mode=0o700, exist_ok=True)
            sync_folder(each.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def claim_folder(folder: Path) -> None:
    """Keeps other servers out of a data folder until this process has ended, however it ends."""
    try:
        make_folder(folder)
        descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with open(descriptor, errors="replace") as file:
            holder = file.readline().strip() or "an unknown process"
        raise StorageError(
            f"the data folder {folder} is in use by another server: {holder}. Stop it, or use another folder."
        ) from None
    except OSError as error:
        raise StorageError(f"cannot use {folder} as the data folder: {error.strerror}") from None
    with contextlib.suppress(OSError):  # a server must start on a full disk, so that names can be deleted
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}\n".encode())
