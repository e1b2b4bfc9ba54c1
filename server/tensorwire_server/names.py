"""What is stored under a name. Each is a safetensors file in the data folder, loaded to the device on first use."""

import abc
import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, ClassVar, Generic, TypeVar

from pydantic import ValidationError

from tensorwire_schemas import safetensors
from tensorwire_schemas.buffer import CHUNK_BYTES, Spec
from tensorwire_schemas.dtypes import COMPLEX128, FLOAT64, NAMES
from tensorwire_schemas.errors import (
    ArgumentError,
    StorageError,
    TensorwireError,
    UnknownNameError,
    explain,
    quoted,
)
from tensorwire_schemas.program import NamedProgram

from .executor import Job
from .files import PARTIAL_SUFFIX, sync_folder, write_atomically
from .memory import Pool, Tensor

log = logging.getLogger("tensorwire")

FORMAT_VERSION = "1"

Result = TypeVar("Result")
Summary = TypeVar("Summary")


def _key(word: str, index: int) -> str:
    return f"{word}.{index}" if index else word


class Store(abc.ABC, Generic[Summary]):
    """Under each name are some tensors, and a summary that is known without loading them.

    Its jobs use the disk on one thread of their own, so they take effect in order and leave the device free.
    """

    noun: ClassVar[str]

    def __init__(self, pool: Pool, folder: Path | None) -> None:
        self._pool = pool
        self._folder = folder
        self._disk = ThreadPoolExecutor(1, "disk", pool.backend.attach)
        self._loaded: dict[str, tuple[Summary, list[Tensor]]] = {}
        self._summaries: dict[str, Summary] = {}
        for path in folder.glob("*") if folder else ():
            try:
                if path.suffix == PARTIAL_SUFFIX:
                    path.unlink()
                elif path.suffix == ".safetensors":
                    with path.open("rb") as file:
                        name, self._summaries[name], _ = self._read_header(file)
            except OSError as error:
                log.warning("Skipping a stored %s: %s", self.noun, error)

    @abc.abstractmethod
    def _summarize(self, metadata: Mapping[str, str], specs: Sequence[Spec]) -> Summary: ...

    def _read_header(self, file: BinaryIO) -> tuple[str, Summary, list[tuple[Spec, int]]]:
        """The name, the summary, and each tensor's type with the position of its bytes."""
        try:
            found, metadata = safetensors.parse_header(file.read, os.fstat(file.fileno()).st_size)
            if metadata["tensorwire_format"] != FORMAT_VERSION:
                raise StorageError(f"it has format {quoted(metadata['tensorwire_format'])}, not {FORMAT_VERSION}")
            tensors = []
            for i in range(len(found)):
                spec, start = found[_key("tensor", i)]
                paired = metadata[_key("dtype", i)] == "complex128"
                tensors.append((Spec(COMPLEX128, spec.shape[:-1]) if paired else spec, start))
            return metadata["name"], self._summarize(metadata, [spec for spec, _ in tensors]), tensors
        except (TensorwireError, LookupError) as error:
            raise StorageError(f"cannot read {Path(file.name).name}: {error}") from None

    def listing(self) -> dict[str, Summary]:
        return dict(sorted(self._summaries.copy().items()))

    def _unknown(self, name: str) -> UnknownNameError:
        return UnknownNameError(f"there is no {self.noun} named {quoted(name)}")

    def summary(self, name: str) -> Summary:
        if (summary := self._summaries.get(name)) is None:
            raise self._unknown(name)
        return summary

    def _path(self, name: str) -> Path:
        if self._folder is None:
            raise ArgumentError(f"this embedded server has no folder for named {self.noun}s; use connect(data_dir=...)")
        return self._folder / f"{hashlib.sha256(name.encode()).hexdigest()}.safetensors"

    def _on_disk(self, name: str, action: Callable[[Path], Result]) -> Job[Result]:
        def attempt() -> Result | TensorwireError:
            try:
                return action(self._path(name))
            except TensorwireError as error:
                return error.at(None)
            except OSError as error:
                if isinstance(error, FileNotFoundError) and name not in self._summaries:
                    return self._unknown(name)
                return StorageError(f"the server's data folder failed on {quoted(name)}: {error.strerror}")

        future = self._disk.submit(attempt)
        yield future
        if isinstance(result := future.result(), TensorwireError):
            raise result.at(None)
        return result

    def _save(self, name: str, tensors: Sequence[Tensor], **more: str) -> Job[None]:
        """Returns once the file is on disk."""
        held = [[tensor.share() for tensor in tensors]]
        metadata, stored = {"tensorwire_format": FORMAT_VERSION, "name": name, **more}, {}
        for i, spec in enumerate(specs := [tensor.spec for tensor in tensors]):
            metadata[_key("dtype", i)] = NAMES[spec.dtype]
            stored[_key("tensor", i)] = Spec(FLOAT64, (*spec.shape, 2)) if spec.dtype == COMPLEX128 else spec

        def write(path: Path) -> None:
            summary, header = self._summarize(metadata, specs), safetensors.make_header(stored, metadata)
            write_atomically(path, itertools.chain([header], *map(self._pool.chunks, held[0])))
            self._loaded[name], self._summaries[name] = (summary, held.pop()), summary

        yield from self._on_disk(name, write)

    def _load(self, name: str) -> Job[tuple[Summary, list[Tensor]]]:
        def receive(file: BinaryIO, spec: Spec, start: int) -> Tensor:
            file.seek(start)
            sizes = (min(CHUNK_BYTES, spec.nbytes - done) for done in range(0, spec.nbytes, CHUNK_BYTES))
            return self._pool.receive(spec, map(file.read, sizes))

        def read(path: Path) -> tuple[Summary, list[Tensor]]:
            if name not in self._loaded:
                with path.open("rb") as file:
                    _, summary, tensors = self._read_header(file)
                    self._loaded[name] = summary, [receive(file, *tensor) for tensor in tensors]
            return self._loaded[name]

        summary, tensors = self._loaded.get(name) or (yield from self._on_disk(name, read))
        return summary, [tensor.share() for tensor in tensors]

    def delete(self, name: str) -> Job[None]:
        def remove(path: Path) -> None:
            path.unlink()
            sync_folder(path.parent)
            self._loaded.pop(name, None)
            self._summaries.pop(name, None)

        yield from self._on_disk(name, remove)


class Names(Store[Spec]):
    """Named tensors."""

    noun = "tensor"

    def _summarize(self, metadata: Mapping[str, str], specs: Sequence[Spec]) -> Spec:
        return specs[0]

    def save(self, name: str, tensor: Tensor) -> Job[None]:
        return self._save(name, [tensor])

    def load(self, name: str) -> Job[Tensor]:
        _, tensors = yield from self._load(name)
        return tensors[0]


class ProgramFiles(Store[NamedProgram]):
    """Named programs, each with the tensors that it keeps."""

    noun = "program"

    def _summarize(self, metadata: Mapping[str, str], specs: Sequence[Spec]) -> NamedProgram:
        try:
            program = NamedProgram.model_validate_json(metadata["program"])
        except ValidationError as error:
            raise StorageError(f"its program is malformed: {explain(error)}") from None
        if any([each.tensor is not None and each.tensor >= len(specs) for each in program.parameters]):
            raise StorageError("its program needs a tensor that it lacks")
        return program

    def save(self, name: str, program: NamedProgram, tensors: Sequence[Tensor]) -> Job[None]:
        return self._save(name, tensors, program=program.model_dump_json())

    def load(self, name: str) -> Job[tuple[NamedProgram, list[Tensor]]]:
        return self._load(name)
