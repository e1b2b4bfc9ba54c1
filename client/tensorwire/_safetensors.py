"""Loading weights."""

import os

import numpy as np

from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.safetensors import parse_header

from ._array import LazyBuffer
from ._creation import asarray
from ._device import Device


def load_safetensors(path: str | os.PathLike[str], *, device: Device | None = None) -> dict[str, LazyBuffer]:
    """Uploads every tensor of a safetensors file. The whole header is checked first."""
    with open(path, "rb") as file:
        try:
            tensors = parse_header(file.read, os.fstat(file.fileno()).st_size).tensors
        except TensorwireError as error:
            raise error.at(None, os.fspath(path)) from None
        # Each tensor is mapped on its own, so the pages of those that have been sent can go.
        return {
            name: asarray(
                np.memmap(file, spec.dtype, "r", start, spec.shape)
                if spec.nbytes
                else np.empty(spec.shape, spec.dtype),
                device=device,
            )
            for name, (spec, start) in tensors.items()
        }
