"""A folder with a file for each name. What the files hold is known at all times, and loaded to the device on demand."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.errors import ArgumentError, LimitError, StorageError, UnknownNameError, quoted

from . import stored
from .disk import Disk, Usage
from .executor import Job
from .files import PARTIAL_SUFFIX, replacing, sync_folder
from .memory import Pool
from .residents import Residents, Seat
from .tensors import Tensor

log = logging.getLogger("tensorwire")

Summary = TypeVar("Summary")
Summarize = Callable[[Mapping[str, str], Sequence[Spec]], Summary]
"""Gives what is known of a name without loading it, from its file's metadata and its tensors' types."""


def unknown(noun: str, name: str) -> UnknownNameError:
    return UnknownNameError(f"there is no {noun} named {quoted(name)}")


def _file_name(name: str) -> str:
    return f"{hashlib.sha256(name.encode()).hexdigest()}.safetensors"


@dataclass(slots=True)
class _Entry(Generic[Summary]):
    summary: Summary
    parts: dict[Seat, stored.Part]
    usage: Usage


class Shelf(Generic[Summary]):
    """One tenant's tensors, or its programs. Any thread may read it; it changes only in that tenant's disk actions."""

    def __init__(self, noun: str, summarize: Summarize[Summary], disk: Disk, pool: Pool, residents: Residents) -> None:
        self._noun, self._summarize = noun, summarize
        self._disk, self._pool, self._residents = disk, pool, residents
        self._folder = disk.folder and disk.folder / f"{noun}s"
        self._entries: dict[str, _Entry[Summary]] = {}
        self._unreadable: dict[str, str] = {}
        """By file name, why its header could not be read."""
        for path in self._folder.iterdir() if self._folder and self._folder.is_dir() else ():
            try:
                if path.suffix == PARTIAL_SUFFIX:
                    path.unlink()
                elif path.suffix == ".safetensors":
                    self._index(path)
            except OSError as error:
                self._unreadable[path.name] = reason = error.strerror or str(error)
                log.warning("Cannot read %s: %s", path, reason)

    def _index(self, path: Path) -> None:
        with path.open("rb") as file:
            metadata, parts = stored.read_header(file)
            usage = Usage(1, os.fstat(file.fileno()).st_size, file.tell())
        if _file_name(name := metadata.get("name", "")) != path.name:
            raise stored.damaged("it is the file of another name")
        summary = self._summarize(metadata, [part.spec for part in parts])
        self._set(name, _Entry(summary, {Seat(): part for part in parts}, usage))

    def _usage(self, name: str) -> Usage:
        return self._entries[name].usage if name in self._entries else Usage()

    def _set(self, name: str, entry: _Entry[Summary] | None) -> None:
        old = self._entries.get(name)
        self._disk.used = self._disk.used.replacing(self._usage(name), entry.usage if entry else Usage())
        if entry is None:
            self._entries.pop(name, None)
        else:
            self._entries[name] = entry
        self._unreadable.pop(_file_name(name), None)
        self._residents.drop(old.parts if old else ())

    def _failure(self, verb: str, name: str, reason: object) -> StorageError:
        where = f"{self._noun}s/{_file_name(name)}"
        return StorageError(f"cannot {verb} the {self._noun} {quoted(name)} in the server's file {where}: {reason}")

    @contextlib.contextmanager
    def _file(self, verb: str, name: str) -> Iterator[Path]:
        """Gives a name's path, and puts that name in the errors of what is done with it."""
        if self._folder is None:
            raise ArgumentError(
                f"this embedded server has no folder for named {self._noun}s; use connect(data_dir=...)"
            )
        path = self._folder / _file_name(name)
        try:
            if path.name in self._unreadable:
                try:
                    self._index(path)  # it may have been restored, or the fault may have passed
                except FileNotFoundError:
                    self._set(name, None)
                except OSError as error:
                    if verb == "load" or isinstance(error, stored.NewerFormatError):
                        raise
            yield path
        except LimitError as error:
            raise error.at(None, f"cannot {verb} the {self._noun} {quoted(name)}") from None
        except OSError as error:
            raise self._failure(verb, name, error.strerror or error) from None

    def _entry(self, name: str) -> _Entry[Summary]:
        if (entry := self._entries.get(name)) is not None:
            return entry
        if (reason := self._unreadable.get(_file_name(name))) is not None:
            raise self._failure("load", name, reason)
        raise unknown(self._noun, name)

    def listing(self, prefix: str = "") -> dict[str, Summary]:
        return {name: entry.summary for name, entry in self._entries.copy().items() if name.startswith(prefix)}

    def summary(self, name: str) -> Summary:
        return self._entry(name).summary

    def save(self, name: str, tensors: Sequence[Tensor], **more: str) -> Job[None]:
        """Returns once the file is on disk."""
        held, metadata = [tensor.share() for tensor in tensors], {"name": name, **more}
        specs = [tensor.spec for tensor in held]

        def write() -> None:
            with self._file("save", name) as path:
                summary, start = self._summarize(metadata, specs), len(stored.make_header(metadata, specs))
                usage = Usage(1, start + sum([spec.nbytes for spec in specs]), start)
                self._disk.check_room(self._usage(name), usage)
                with replacing(path) as file:
                    parts = {Seat(): part for part in stored.write(file, metadata, self._pool, held, start)}
                for seat, tensor in zip(parts, held):
                    self._residents.keep(seat, tensor)
                self._set(name, _Entry(summary, parts, usage))
                sync_folder(path.parent)

        try:
            yield from self._disk.run(write)
        finally:
            held.clear()

    def load(self, name: str) -> Job[tuple[Summary, list[Tensor]]]:
        def read() -> tuple[Summary, list[Tensor]]:
            with self._file("load", name) as path:
                entry = self._entry(name)
                tensors = {seat: tensor for seat in entry.parts if (tensor := self._residents.get(seat))}
                with path.open("rb") as file:
                    for seat, part in entry.parts.items():
                        if seat not in tensors:
                            tensors[seat] = stored.read_part(file, part, self._pool)
                            self._residents.keep(seat, tensors[seat])
            return entry.summary, [tensors[seat] for seat in entry.parts]

        if (entry := self._entries.get(name)) is not None:
            loaded = [tensor for seat in entry.parts if (tensor := self._residents.get(seat))]
            if len(loaded) == len(entry.parts):
                return entry.summary, loaded
            del loaded
        elif self._folder is not None and _file_name(name) not in self._unreadable:
            raise unknown(self._noun, name)
        return (yield from self._disk.run(read))

    def delete(self, name: str) -> Job[None]:
        def remove() -> None:
            with self._file("delete", name) as path:
                if name not in self._entries and path.name not in self._unreadable:
                    raise unknown(self._noun, name)
                path.unlink(missing_ok=True)
                self._set(name, None)
                sync_folder(path.parent)

        return self._disk.run(remove)
