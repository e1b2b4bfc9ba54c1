"""NumPy's `pad`."""

from collections.abc import Mapping
from typing import Any

from tensorwire_schemas.errors import ArgumentError, ShapeError, UnsupportedError, quoted
from tensorwire_schemas.layout import normalize_axis

from . import _record
from ._arguments import integer, integers
from ._array import LazyBuffer, Operand
from ._indexing import assignable

_MODES = "constant", "edge", "reflect", "symmetric", "wrap", "empty"


def _is_nested(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0


def _pairs(values: Any, ndim: int, what: str) -> list[Any]:
    """What comes before and after the first axis, then the second, and so on."""
    rows = values if _is_nested(values) and len(values) and _is_nested(values[0]) else [values]
    pairs = [list(row) if _is_nested(row) else [row] for row in rows]
    if ndim and (len(pairs) not in (1, ndim) or any([len(pair) not in (1, 2) for pair in pairs])):
        raise ShapeError(f"{what} must be one value, a pair, or a pair for each of the {ndim} axes")
    return [pair[side] for pair in pairs * (ndim // len(pairs)) for side in (0, -1)]


def pad(
    array: Operand, pad_width: Any, mode: str = "constant", *, constant_values: Any = None, reflect_type: str = "even"
) -> LazyBuffer:
    """The array with margins: "constant" (by default 0), "edge", "reflect", "symmetric" or "wrap", as in NumPy.

    `pad_width` and `constant_values` are one value, (before, after), or such a pair for each axis.
    `pad_width` may also be a dict by axis.
    """
    x = _record.as_array(array)
    if mode not in _MODES or reflect_type != "even":
        asked = mode if mode not in _MODES else reflect_type
        raise UnsupportedError(f"pad has the modes {', '.join(_MODES)}, and even reflection; not {quoted(asked)}")
    if constant_values is not None and mode != "constant":
        raise ArgumentError(f"constant_values has no meaning in the mode {mode!r}")
    if isinstance(pad_width, Mapping):
        given = {normalize_axis(integer(axis), x.ndim): _pairs(w, 1, "a width") for axis, w in pad_width.items()}
        pad_width = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    widths = integers(_pairs(pad_width, x.ndim, "pad_width"))
    if _is_nested(constant_values):
        fills = _pairs(constant_values, x.ndim, "constant_values")
    else:
        fills = [] if constant_values is None else [constant_values]
    fills = [assignable(fill, x) if type(fill) is float else fill for fill in fills]
    params = {"pad_width": tuple(zip(widths[::2], widths[1::2])), "mode": "constant" if mode == "empty" else mode}
    return _record.apply("pad", (x, *fills), params)
