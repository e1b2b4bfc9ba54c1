"""Complex parts, NumPy's further ufuncs, and the functions that make and rearrange arrays."""

from ..expressions import Case

_ON_PARTS = "conj", "angle", "sign", "round", "isinf", "isnan", "expm1"

OPS = [
    *(Case(f"xp.{name}(signed)") for name in ("cbrt", "exp2", "deg2rad", "rad2deg", "isposinf", "isneginf")),
    *(Case(f"xp.{name}(signed, y)") for name in ("nextafter", "fmax", "fmin", "fmod", "heaviside", "isclose")),
    *(Case(f"xp.{name}(x)", dtype="complex64") for name in _ON_PARTS),
    *map(Case, (
        "xp.sinc(x)", "xp.float_power(x, y)", "xp.nan_to_num(signed)", "xp.round(signed, decimals=2)",
        "xp.roll(x, shift=5)", "xp.roll(x, shift=(3, -4), axis=(0, 1))",
    )),
]  # fmt: skip

CASES = [
    *OPS,
    *(Case(f"xp.{name}(x) + 1", dtype="complex64") for name in ("real", "imag")),
    *map(Case, (
        "xp.divmod(signed, y)", "xp.allclose(x, x)", "xp.array_equal(x, y)", "xp.array(x, 'float64')",
        "z = xp.copy(x); z[0] = 1; z", "xp.identity(r) + 1", "xp.tri(r, c)", "xp.diag(row) + 1", "xp.diag(x) + 1",
        "xp.logspace(0, 1, r * c)", "xp.linspace(row, 2, r)", "xp.meshgrid(row, column)", "xp.asarray([x, y])",
        "xp.tile(row, (r, 1))", "xp.tile(a, (2, 2))", "xp.tile(points, 2)", "xp.roll(points, 1, axis=1)",
        "[z + 1 for z in xp.broadcast_arrays(row, column)]", "[z + 1 for z in xp.array_split(x, 3, axis=1)]",
        "xp.transpose(cube) + 1", "xp.ravel(x.T)", "xp.flipud(x) + 1", "xp.fliplr(x) + 1", "xp.rot90(x) + 1",
        "xp.atleast_1d(x) + 1", "xp.atleast_2d(row) + x", "xp.atleast_3d(x) + 1",
        "xp.hstack([x, y])", "xp.vstack([x, row])", "xp.dstack([x, y])", "xp.column_stack([tall, row])",
    )),
    Case(
        "xp.sliding_window_view(x, 5, axis=1).max(axis=-1)",
        "np.lib.stride_tricks.sliding_window_view(x, 5, axis=1).max(axis=-1)",
    ),
]  # fmt: skip

# In a graph these give a result, where the SDK gives a view or has NumPy's name for the param.
OPS += [
    Case("xp.real(x)", dtype="complex64"),
    Case("xp.imag(x)", dtype="complex64"),
    Case("xp.tile(x, repetitions=(2, 3))", "np.tile(x, (2, 3))"),
]
