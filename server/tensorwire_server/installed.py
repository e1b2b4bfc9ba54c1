"""Ops that the operator has installed, as entry points of the group `tensorwire.ops`."""

from importlib.metadata import entry_points

from tensorwire_schemas.errors import ArgumentError
from tensorwire_schemas.graph import TENSOR_LEAVES
from tensorwire_schemas.ops.table import OPS, declare
from tensorwire_schemas.trace import SCALARS


def install_ops() -> None:
    for entry in entry_points(group="tensorwire.ops"):
        if entry.name in (*OPS, *TENSOR_LEAVES, *SCALARS):
            raise ArgumentError(f"cannot install {entry.value} as the op {entry.name!r}: that name is taken")
        try:
            declare(entry.name, entry.load())
            OPS[entry.name].params.model_json_schema()
        except Exception as error:  # it is someone else's code
            raise ArgumentError(f"cannot install {entry.value} as the op {entry.name!r}: {error!r}") from None
