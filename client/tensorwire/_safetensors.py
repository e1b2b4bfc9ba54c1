"""Loading and saving weights."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorwire_schemas.buffer import Spec, dense_chunks
from tensorwire_schemas.dtypes import Array, as_dtype
from tensorwire_schemas.errors import ArgumentError, DTypeError, TensorwireError, quoted
from tensorwire_schemas.safetensors import CODES, make_header, parse_header

from . import _progress
from ._arguments import host_array
from ._array import LazyBuffer
from ._creation import asarray
from ._device import Device
from ._host import unwrapped
from ._reading import fetch
from ._tracers import refuse_while_tracing

_BATCH_BYTES = 16 << 20
"""Small tensors share a round trip, up to this size."""


def load_safetensors(path: str | os.PathLike[str], *, device: Device | None = None) -> dict[str, LazyBuffer]:
    """Uploads every tensor of a safetensors file. The whole header is checked first."""
    with open(path, "rb") as file:
        try:
            tensors = parse_header(file.read, os.fstat(file.fileno()).st_size).tensors
        except TensorwireError as error:
            raise error.at(None, os.fspath(path)) from None
        arrays = {}
        with _progress.whole(Path(path).name, sum([spec.nbytes for spec, _ in tensors.values()])) as meter:
            for name, (spec, start) in tensors.items():
                # Each tensor is mapped on its own, so the pages of those that have been sent can go.
                mapped = np.memmap(file, spec.dtype, "r", start, spec.shape) if spec.nbytes else None
                arrays[name] = asarray(np.empty(spec.shape, spec.dtype) if mapped is None else mapped, device=device)
                meter.advance(spec.nbytes)
        return arrays


def save_safetensors(
    path: str | os.PathLike[str], arrays: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes remote or host arrays to a safetensors file on this machine, holding one large tensor at a time.

    The file appears, or replaces an older one, only when it is complete.
    """
    refuse_while_tracing("save arrays")
    metadata = {} if metadata is None else metadata
    if not isinstance(arrays, Mapping) or not all([isinstance(name, str) for name in arrays]):
        raise DTypeError("the arrays must be a dict whose keys are strings")
    if not isinstance(metadata, Mapping) or not all([isinstance(s, str) for pair in metadata.items() for s in pair]):
        raise DTypeError("the metadata must be a dict from strings to strings")
    if "__metadata__" in arrays:
        raise ArgumentError("safetensors keeps the name '__metadata__' for itself")
    values = {name: x if isinstance(x, LazyBuffer) else host_array(unwrapped(x)) for name, x in arrays.items()}
    names = sorted(values, key=lambda name: -values[name].dtype.itemsize)  # which aligns them all
    specs = {name: Spec(as_dtype(values[name].dtype), values[name].shape) for name in names}
    for name, spec in specs.items():
        if spec.dtype.name not in CODES:
            raise DTypeError(f"safetensors has no {spec.dtype}, which {quoted(name)} is")
    header, total = make_header(specs, dict(metadata)), sum([spec.nbytes for spec in specs.values()])
    with _replacing(Path(path).resolve()) as file, _progress.whole(Path(path).name, total) as meter:
        file.write(header)
        for batch in _batches([values[name] for name in names]):
            _write(file, batch)
            meter.advance(sum([x.nbytes for x in batch]))


def _batches(arrays: Iterable[LazyBuffer | Array]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for x in arrays:
        if batch and (size + x.nbytes > _BATCH_BYTES or x.device != batch[0].device):
            yield batch
            batch, size = [], 0
        batch.append(x)
        size += x.nbytes
    if batch:
        yield batch


def _write(file: BinaryIO, batch: list[Any]) -> None:
    for array in fetch(*batch) if isinstance(batch[0], LazyBuffer) else batch:
        file.writelines(dense_chunks(array, as_dtype(array.dtype)) if array.size else ())


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():
        raise ArgumentError(f"cannot replace {path}, which is not a plain file")
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
