"""The file of one name: safetensors, with a format version, and checksums of the header and of each tensor."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from tensorwire_schemas import safetensors
from tensorwire_schemas.buffer import CHUNK_BYTES, Spec
from tensorwire_schemas.dtypes import COMPLEX128, FLOAT64, NAMES
from tensorwire_schemas.errors import StorageError, TensorwireError, quoted

from .memory import Pool
from .tensors import Tensor

FORMAT_VERSION = 1


class NewerFormatError(StorageError):
    """A later version of the server wrote the file."""


class Part(NamedTuple):
    """One of a file's tensors."""

    spec: Spec
    start: int
    crc32: int


def _key(word: str, index: int) -> str:
    return f"{word}.{index}" if index else word


def _header_checksum(metadata: Mapping[str, str], specs: Mapping[str, Spec]) -> str:
    types = {key: (NAMES[spec.dtype], spec.shape) for key, spec in specs.items()}
    return f"{zlib.crc32(json.dumps([metadata, types], sort_keys=True).encode()):08x}"


def make_header(metadata: Mapping[str, str], specs: Sequence[Spec], checksums: Sequence[int] = ()) -> bytes:
    """Its length does not depend on the checksums."""
    whole, tensors = {"tensorwire_format": str(FORMAT_VERSION), **metadata}, {}
    for i, spec in enumerate(specs):
        whole[_key("dtype", i)] = NAMES[spec.dtype]
        whole[_key("crc32", i)] = f"{checksums[i] if checksums else 0:08x}"
        tensors[_key("tensor", i)] = Spec(FLOAT64, (*spec.shape, 2)) if spec.dtype == COMPLEX128 else spec
    return safetensors.make_header(tensors, whole | {"header_crc32": _header_checksum(whole, tensors)})


def write(file: BinaryIO, metadata: Mapping[str, str], pool: Pool, tensors: Sequence[Tensor], start: int) -> list[Part]:
    """`start` is the length of the header, which is written last."""
    parts = []
    file.seek(start)
    for tensor in tensors:
        start, checksum = file.tell(), 0
        for chunk in pool.chunks(tensor):
            checksum = zlib.crc32(chunk, checksum)
            file.write(chunk)
        parts.append(Part(tensor.spec, start, checksum))
    file.seek(0)
    file.write(make_header(metadata, [part.spec for part in parts], [part.crc32 for part in parts]))
    return parts


def read_header(file: BinaryIO) -> tuple[dict[str, str], list[Part]]:
    """Its metadata and its tensors. It leaves the file at the header's end."""
    try:
        size = os.fstat(file.fileno()).st_size
        document, metadata, start = safetensors.read_header(file.read, size)
        if int(version := metadata["tensorwire_format"]) > FORMAT_VERSION:
            raise NewerFormatError(
                f"it has format {quoted(version)}, but this server knows only {FORMAT_VERSION}, and leaves it alone. "
                "Upgrade the server."
            )
        found = safetensors.locate_tensors(document, start, size)
        if metadata.pop("header_crc32") != _header_checksum(metadata, {key: each[0] for key, each in found.items()}):
            raise StorageError("its header does not match its checksum")
        parts = []
        for i in range(len(found)):
            spec, start = found[_key("tensor", i)]
            spec = Spec(COMPLEX128, spec.shape[:-1]) if metadata[_key("dtype", i)] == "complex128" else spec
            parts.append(Part(spec, start, int(metadata[_key("crc32", i)], 16)))
    except NewerFormatError:
        raise
    except TensorwireError as error:
        raise damaged(str(error)) from None
    except (KeyError, ValueError):
        raise damaged("its metadata is not that of a named tensor or program") from None
    return metadata, parts


def read_part(file: BinaryIO, part: Part, pool: Pool) -> Tensor:
    def chunks() -> Iterator[bytes]:
        left, checksum = part.spec.nbytes, 0
        file.seek(part.start)
        while left:
            if not (chunk := file.read(min(CHUNK_BYTES, left))):
                raise damaged("the file is truncated")
            left, checksum = left - len(chunk), zlib.crc32(chunk, checksum)
            yield chunk
        if checksum != part.crc32:
            raise damaged("its data does not match its checksum")

    return pool.receive(part.spec, chunks())


def damaged(reason: str) -> StorageError:
    return StorageError(f"it is damaged ({reason}). Save it again, or delete it.")
