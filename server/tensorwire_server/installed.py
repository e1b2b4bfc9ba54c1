"""Ops that the operator has installed, as entry points of the group `tensorwire.ops`."""

import functools
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

import numpy as np
from pydantic.json_schema import GenerateJsonSchema

from tensorwire_schemas.errors import ArgumentError, TensorwireError, quoted
from tensorwire_schemas.graph import TENSOR_LEAVES
from tensorwire_schemas.ops.bundles import bundle
from tensorwire_schemas.ops.table import OPS, declare
from tensorwire_schemas.trace import SCALARS, Value


def _contained(function: Callable[..., Any]) -> Callable[..., Value]:
    """Several results become a bundle, and an exception is blamed on the op and not on the server."""

    @functools.wraps(function)
    def contained(*inputs: Any, **params: Any) -> Value:
        try:
            result = function(*inputs, **params)
            return result if isinstance(result, Value) else bundle(*result)
        except TensorwireError:
            raise
        except Exception as error:
            raise ArgumentError(f"the installed op failed on these inputs: {quoted(error)}") from None

    return contained


class ParamsSchema(GenerateJsonSchema):
    """Writes the JSON Schema of an op's params, whose defaults may be dtypes."""

    def encode_default(self, dft: Any) -> Any:
        return dft.name if isinstance(dft, np.dtype) else super().encode_default(dft)


def install_ops() -> None:
    for entry in entry_points(group="tensorwire.ops"):
        if entry.name in (*OPS, *TENSOR_LEAVES, *SCALARS):
            raise ArgumentError(f"cannot install {entry.value} as the op {entry.name!r}: that name is taken")
        try:
            declare(entry.name, _contained(entry.load()))
            OPS[entry.name].params.model_json_schema(schema_generator=ParamsSchema)
        except Exception as error:  # it is someone else's code
            raise ArgumentError(f"cannot install {entry.value} as the op {entry.name!r}: {error!r}") from None
