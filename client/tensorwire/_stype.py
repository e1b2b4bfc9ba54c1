"""How the bytes of a Storage encode its elements."""

from collections.abc import Iterable
from dataclasses import dataclass

from tensorwire_schemas.dtypes import as_dtype
from tensorwire_schemas.errors import ArgumentError, quoted
from tensorwire_schemas.ops.quantized import BLOCK_BYTES

from ._arguments import integers

_GGML_BLOCK_BYTES = BLOCK_BYTES | {
    "f32": 4, "f16": 2, "bf16": 2, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_1": 36,
    "q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292,
}  # fmt: skip
_OPAQUE = ("f4", "f6e2m3", "f6e3m2", "f8e8m0", "f8e6m2")
_GRANULARITIES = ("per_tensor", "per_token", "per_channel")


@dataclass(frozen=True)
class GgmlBlock:
    """GGML's blocks. "q8_0" and "q4_0" can be decoded; the other formats are only carried."""

    ggml_dtype: str

    def __post_init__(self) -> None:
        name = str(self.ggml_dtype).lower()
        if name not in _GGML_BLOCK_BYTES:
            raise ArgumentError(f"{quoted(self.ggml_dtype)} is not one of GGML's {', '.join(_GGML_BLOCK_BYTES)}")
        object.__setattr__(self, "ggml_dtype", name)

    @property
    def block_bytes(self) -> int:
        """Bytes in one encoded block."""
        return _GGML_BLOCK_BYTES[self.ggml_dtype]


@dataclass(frozen=True)
class AffineBlock:
    """Packed values with scales held elsewhere. `scale` and `zero_point` are (dtype, granularity) descriptions."""

    packed: object
    block_shape: tuple[int, ...]
    scale: tuple[object, str]
    zero_point: tuple[object, str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "block_shape", integers(self.block_shape))
        if min(self.block_shape, default=0) < 1:
            raise ArgumentError(f"a block's shape needs positive sizes, not {self.block_shape}")
        dtypes = [self.packed]
        for described in [self.scale] if self.zero_point is None else [self.scale, self.zero_point]:
            if not isinstance(described, tuple) or len(described) != 2 or described[1] not in _GRANULARITIES:
                raise ArgumentError(f"{quoted(described)} is not a dtype and one of {', '.join(_GRANULARITIES)}")
            dtypes.append(described[0])
        for dtype in dtypes:
            if not (isinstance(dtype, str) and dtype in _OPAQUE):
                as_dtype(dtype)


@dataclass(frozen=True)
class Mx:
    """Reserved for microscaling formats."""


Layer = GgmlBlock | AffineBlock | Mx


class SType(tuple[Layer, ...]):
    """Layers of encoding. With none, the elements are plain."""

    def __new__(cls, layers: Iterable[Layer] | Layer = ()) -> "SType":
        found = tuple(layers) if isinstance(layers, list | tuple) else (layers,)
        if strays := [layer for layer in found if not isinstance(layer, Layer)]:
            raise ArgumentError(f"{quoted(strays[0])} is not a GgmlBlock, an AffineBlock or Mx")
        return super().__new__(cls, found)
