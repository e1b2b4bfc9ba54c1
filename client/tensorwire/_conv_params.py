"""The params of a Storage's convolutions. One padding, stride or dilation serves both axes."""

from dataclasses import dataclass
from typing import Any

from tensorwire_schemas.layout import Shape

from ._arguments import integer


@dataclass(frozen=True, kw_only=True)
class ConvParams:
    b_size: int
    c_in: int
    c_out: int
    padding: int = 0
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    def op_params(self) -> dict[str, Any]:
        """Those that travel with the op. The rest follow from its operands' shapes."""
        names = ("padding", "stride", "dilation", "groups", "output_padding")
        return {name: integer(getattr(self, name)) for name in names if hasattr(self, name)}

    def _shapes(self, lengths: Shape, window: Shape) -> tuple[Shape, Shape]:
        """Those of the input and the kernel."""
        first, second = (self.c_in, self.c_out) if hasattr(self, "output_padding") else (self.c_out, self.c_in)
        return (self.b_size, self.c_in, *lengths), (first, second // (self.groups or 1), *window)


@dataclass(frozen=True, kw_only=True)
class ParamsConv1D(ConvParams):
    """An input of (b_size, c_in, l_in), and a window of k_size."""

    l_in: int
    k_size: int

    def shapes(self) -> tuple[Shape, Shape]:
        """Those of the input and the kernel."""
        return self._shapes((self.l_in,), (self.k_size,))


@dataclass(frozen=True, kw_only=True)
class ParamsConv2D(ConvParams):
    """An input of (b_size, c_in, i_h, i_w), and a window of (k_h, k_w)."""

    i_h: int
    i_w: int
    k_h: int
    k_w: int

    def shapes(self) -> tuple[Shape, Shape]:
        """Those of the input and the kernel."""
        return self._shapes((self.i_h, self.i_w), (self.k_h, self.k_w))


@dataclass(frozen=True, kw_only=True)
class ParamsConvTranspose1D(ParamsConv1D):
    """`ParamsConv1D`, and how many elements to add at the result's end."""

    output_padding: int = 0


@dataclass(frozen=True, kw_only=True)
class ParamsConvTranspose2D(ParamsConv2D):
    """`ParamsConv2D`, and how many rows and columns to add at the result's end."""

    output_padding: int = 0
