"""Named tensors. Each is a safetensors file in the data folder, loaded to the device on first use."""

import hashlib
import itertools
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, TypeVar

from tensorwire_schemas import safetensors
from tensorwire_schemas.buffer import CHUNK_BYTES, Spec
from tensorwire_schemas.dtypes import COMPLEX128, FLOAT64, NAMES
from tensorwire_schemas.errors import ArgumentError, StorageError, TensorwireError, UnknownNameError, quoted

from .executor import Job
from .files import PARTIAL_SUFFIX, sync_folder, write_atomically
from .memory import Pool, Tensor

log = logging.getLogger("tensorwire")

FORMAT_VERSION = "1"

Result = TypeVar("Result")


def _read_header(file: BinaryIO) -> tuple[str, Spec]:
    """Leaves the file at the tensor's first byte."""
    try:
        tensors, metadata = safetensors.parse_header(file.read, os.fstat(file.fileno()).st_size)
        if metadata["tensorwire_format"] != FORMAT_VERSION:
            raise StorageError(f"it has format {quoted(metadata['tensorwire_format'])}, not {FORMAT_VERSION}")
        spec, start = tensors["tensor"]
        file.seek(start)
        return metadata["name"], Spec(COMPLEX128, spec.shape[:-1]) if metadata["dtype"] == "complex128" else spec
    except (TensorwireError, KeyError) as error:
        raise StorageError(f"cannot read {Path(file.name).name}: {error}") from None


class Names:
    """Its jobs use the disk on one thread of their own, so they take effect in order and leave the device free."""

    def __init__(self, pool: Pool, folder: Path | None) -> None:
        self._pool = pool
        self._folder = folder
        self._disk = ThreadPoolExecutor(1, "disk", pool.backend.attach)
        self._loaded: dict[str, Tensor] = {}
        self._specs: dict[str, Spec] = {}
        for path in folder.glob("*") if folder else ():
            try:
                if path.suffix == PARTIAL_SUFFIX:
                    path.unlink()
                elif path.suffix == ".safetensors":
                    with path.open("rb") as file:
                        name, self._specs[name] = _read_header(file)
            except OSError as error:
                log.warning("Skipping a stored tensor: %s", error)

    def listing(self) -> dict[str, Spec]:
        return dict(sorted(self._specs.copy().items()))

    def _path(self, name: str) -> Path:
        if self._folder is None:
            raise ArgumentError("this embedded server has no folder for named tensors; use connect(data_dir=...)")
        return self._folder / f"{hashlib.sha256(name.encode()).hexdigest()}.safetensors"

    def _on_disk(self, name: str, action: Callable[[Path], Result]) -> Job[Result]:
        def attempt() -> Result | TensorwireError:
            try:
                return action(self._path(name))
            except TensorwireError as error:
                return error.at(None)
            except OSError as error:
                if isinstance(error, FileNotFoundError) and name not in self._specs:
                    return UnknownNameError(f"there is no tensor named {quoted(name)}")
                return StorageError(f"the server's data folder failed on {quoted(name)}: {error.strerror}")

        future = self._disk.submit(attempt)
        yield future
        if isinstance(result := future.result(), TensorwireError):
            raise result.at(None)
        return result

    def save(self, name: str, tensor: Tensor) -> Job[None]:
        """Returns once the tensor is on disk."""
        held = [tensor.share()]
        spec = tensor.spec
        stored = Spec(FLOAT64, (*spec.shape, 2)) if spec.dtype == COMPLEX128 else spec
        metadata = {"tensorwire_format": FORMAT_VERSION, "name": name, "dtype": NAMES[spec.dtype]}
        header = safetensors.make_header("tensor", stored, metadata)

        def write(path: Path) -> None:
            write_atomically(path, itertools.chain([header], self._pool.chunks(held[0])))
            self._loaded[name], self._specs[name] = held.pop(), spec

        yield from self._on_disk(name, write)

    def load(self, name: str) -> Job[Tensor]:
        def read(path: Path) -> Tensor:
            if name not in self._loaded:
                with path.open("rb") as file:
                    _, spec = _read_header(file)
                    sizes = (min(CHUNK_BYTES, spec.nbytes - start) for start in range(0, spec.nbytes, CHUNK_BYTES))
                    self._loaded[name] = self._pool.receive(spec, map(file.read, sizes))
            return self._loaded[name]

        return (self._loaded.get(name) or (yield from self._on_disk(name, read))).share()

    def delete(self, name: str) -> Job[None]:
        def remove(path: Path) -> None:
            path.unlink()
            sync_folder(path.parent)
            self._loaded.pop(name, None)
            self._specs.pop(name, None)

        yield from self._on_disk(name, remove)
