"""Each differentiable op against finite differences, to the second order."""

import numpy as np
import pytest

import tensorwire as tw
from differences import check_gradient
from tensorwire._watching import Watch
from tensorwire_schemas.ops import OPS

SHAPES = {
    "x": (3, 4), "y": (3, 4), "row": (4,), "column": (3, 1), "one": (), "cube": (2, 3, 4), "m": (4, 5), "long": (700,),
    "stack": (2, 1, 4, 2), "images": (2, 4, 7, 6), "filters": (4, 4, 3, 2), "halves": (4, 2, 3, 3),
    "thin": (4, 1, 3, 3), "signals": (2, 3, 9), "taps": (3, 3, 2), "q": (2, 3, 4), "k": (2, 5, 4), "v": (1, 5, 2),
    "mask": (3, 5), "none": (0, 4), "z": (3, 4), "w": (4,),
}  # fmt: skip
CONSTANTS = {
    "tw": tw, "nn": tw.nn, "np": np, "rows": np.array([2, 0, 2, -1]), "keep": np.array([True, False, True]),
    "places": np.array([[0, 3, 3, 1], [2, 2, 2, 0], [1, 0, 3, 2]]),
    "x0": np.random.default_rng(1).uniform(0.1, 0.9, (3, 4)),  # the values of x, to make zeros with
}  # fmt: skip

UNARY = (
    "abs acos asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 negative reciprocal sin sinh sqrt square"
)
LINES = [
    *[f"tw.{name}({x})" for name in f"{UNARY} tan tanh sign".split() for x in "xz"],
    "tw.acosh(x + 1)", "tw.acosh(z)", "tw.special.erf(x)", "tw.floor(3 * x) + tw.round(x) + tw.ceil(x) + tw.trunc(x)",
    *[f"tw.{name}(x - 0.5, row)" for name in (
        "add", "subtract", "multiply", "divide", "maximum", "minimum", "atan2", "hypot", "logaddexp", "remainder",
        "floor_divide",
    )],
    "tw.copysign(x - 0.5, y - 0.5)", "x ** row", "x ** 2 + x ** 3 + x ** 0.5 + x ** 1.7 + 2 ** x + x ** 0", "x * x",
    "z * w + z / w - w", "z ** w", "z * x", "tw.real(z) * tw.imag(z)", "tw.conj(z)", "tw.angle(z)", "z @ w", "z.T @ z",
    "z.sum(axis=0) + z.mean()", "z.var(axis=1)", "z.prod(axis=0)", "z[rows]", "tw.concat([z, x])",
    "tw.where(x > 0.5, x, row)", "tw.clip(x, 0.3, row)", "x.astype('complex128')", "x * one", "tw.tril(x) + tw.triu(y)",
    *[f"cube.{name}(axis={axis})" for name in ("sum", "prod", "mean", "var", "std", "max", "min")
      for axis in (None, 1, (0, 2))],
    "(x - x0 * (places % 3 == 0)).prod(axis=1)", "tw.top_k(x, 2)", "tw.top_k(long, 3)[0]",
    "x @ m", "cube @ m", "row @ m", "x @ row", "row @ row", "cube @ stack", "column @ row[None]", "m.T @ x.T",
    "none @ m", "none.sum() + x", "none.T @ none + m[:, :4]",
    "x.T", "x.reshape(2, 6)", "x.T.reshape(-1)", "x[1]", "x[1, 2]", "x[::-1, 1::2] * x[:, :2]",
    "cube.swapaxes(0, 2)[1:]",
    "tw.broadcast_to(column, (2, 3, 5))", "tw.flip(cube)", "x[None].squeeze(0)", "tw.full((2, 3), one)",
    "tuple(x)", "x[rows]", "x[:, places]", "x[rows, rows]", "x[keep]", "x[x > 0.5]", "tw.take(x, places)",
    "tw.concat([x, y, x], axis=-1)", "tw.concat([x, row, one], axis=None)", "tw.stack([x, y], axis=1)",
    "tw.sliding_window_view(x, 2, axis=1)", "tw.sliding_window_view(long, 300)[::3]",
    "tw.roll(x, 1, 1)", "tw.tile(x, 2)", "x.T[rows, 1:]",
    "c = x.copy(); c[1] = row; c[:, 2] *= c[:, 1]; c", "c = x * 2; v = c.T[1:]; v += column.T; c * c",
    "c = tw.zeros((5, 4)); c[1:4] = x; c[0] = one; c", "c = x.copy(); s = tw.sin(c); c[...] = 0; s + c",
    "c = x.copy(); c[rows] = m.T[:4]; c", "c = x.copy(); c[keep] = row; c", "c = x.copy(); c[x > 0.5] = one; c",
    "c = x.copy(); c[1:][[0, 1, 0], [1, 2, 1]] = row[:3]; c", "c = z.copy(); c[rows] = w; tw.imag(c)[0] = row; c",
    *[f"dev.call('{name}', x, places, y, axis=1)" for name in ("scatter_add", "scatter_set")],
    "dev.call('gather', x, places, axis=1)", "dev.call('gather', x, places[:2], axis=1)",
    "dev.call('index_add', x, abs(rows), m.T[:4], axis=0)", "dev.call('index_select', x, abs(rows), axis=1)",
    "dev.call('concat', x, y) * 2", "dev.call('bundle', x, rows, z)", "dev.call('affine', x, 2.0, 1.0)",
    *[f"nn.{name}(4 * x - 2)" for name in ("relu", "sigmoid", "silu", "elu", "gelu", "softmax", "log_softmax")],
    "nn.gelu(x, 'tanh')", "nn.softmax(cube, 1)", "nn.layer_norm(cube, row, y[0])", "nn.rms_norm(x, row)",
    "nn.attention(q, k, v)", "nn.attention(q, k, v, causal=True, scale=0.7)", "nn.attention(q, k, v, mask)",
    "nn.attention(q, k, v, np.tri(3, 5, 1, dtype=bool))", "nn.attention(q, q, q)", "nn.attention(x, k[0], k)",
    *[f"nn.{name}2d(images, {rest})" for name in ("conv", "conv_transpose") for rest in (
        "filters, row", "filters, padding=1", "filters, stride=2", "filters, stride=(3, 2), padding=(2, 1), dilation=2",
        "halves, groups=2, padding=1", "thin, groups=4, stride=2", "filters[..., :1, :1], padding=1",
    )],
    "nn.conv_transpose2d(images, filters, stride=2, output_padding=1)",
    "nn.conv_transpose2d(images, filters, dilation=3, output_padding=2)",
    "nn.conv2d(z[None, None], z[None, None, :2, :2] * 1j)", "nn.conv_transpose2d(z[None, None], z[None, None] * 1j)",
    "nn.conv1d(signals, taps, stride=2, padding=1)", "nn.conv_transpose1d(signals, taps, stride=2)",
    "nn.max_pool2d(images, 2)", "nn.max_pool2d(images, (2, 3), (3, 1), 1)",
    "nn.max_pool2d(images, 3, 2, 1)", "nn.avg_pool2d(images, 3, 1, 1)",
    "nn.max_pool2d(long.reshape(1, 1, 20, 35), 8, 3)", "nn.upsample_nearest1d(signals, 20)",
    "nn.upsample_nearest2d(images, (9, 4))", "nn.upsample_bilinear2d(images, (9, 4))",
    "nn.quantized_matmul(long[:64].reshape(2, 32), nn.quantize(np.eye(3, 32), 'q8_0'), 'q8_0')",
]  # fmt: skip

OF_ONE = (
    "positive matrix_transpose squeeze flip log_expit logit entr logsumexp i0 i0e i1 i1e gammaln gamma digamma erfc "
    "erfcx ndtr log_ndtr erfinv erfcinv ndtri exp2 cbrt deg2rad rad2deg sinc nan_to_num fft ifft rfft sort median qr "
    "svdvals pinv"
)
OF_TWO = "xlogy xlog1py rel_entr signed_logsumexp betaln nextafter fmax fmin fmod float_power heaviside"
OF_A_SQUARE = "cholesky det slogdet inv eigvalsh eigvals"
CALLS = [
    *[f"dev.call('{name}', x)" for name in OF_ONE.split()],
    *[f"dev.call('{name}', z)" for name in ("real", "imag", "irfft")],
    *[f"dev.call('{name}', x, row)" for name in OF_TWO.split()],
    *[f"dev.call('{name}', x @ y.T + 3 * np.eye(3))" for name in OF_A_SQUARE.split()],
    *[f"[abs(part) for part in dev.call('{name}', x @ y.T)]" for name in ("eigh", "eig", "svd")],
    *[f"dev.call('{name}', x[:, :3] + np.eye(3), y)" for name in ("solve", "solve_triangular")],
    *[f"dev.call('{name}', x, axis=1)" for name in ("expand_dims", "slice", "cumulative_sum", "cumulative_prod")],
    "dev.call('bundle', rows, x, z)",
    "tw.linalg.lstsq(x.T, row)", "dev.call('reshape', x, shape=(2, 6))", "dev.call('permute_dims', x, axes=(1, 0))",
    "dev.call('broadcast_to', row, shape=(3, 4))", "dev.call('unary_impl', x, op='exp')", "dev.call('powf', x, 1.5)",
    "dev.call('binary_impl', x, y, op='mul')", "dev.call('reduce_op', x, op='sum', axis=(1,))",
    "dev.call('to_dtype', x, dtype='float64')", "tw.take_along_axis(x, places, 1)", "tw.bincount(abs(rows), row)",
    "dev.call('require', x, one > 0, message='never')", "dev.call('random_check', x, one < 0, rule='scale')",
    "tw.repeat(row, abs(rows))", "tw.einsum('ij,jk->k', x, m)", "tw.pad(x, 1)", "tw.quantile(x, one)",
    "tw.interp(x, tw.sort(row), y[0])", "dev.call('clip', x, 0.3, row)", "tw.convolve(row, x[0])",
]  # fmt: skip
"""The other ops. Their own tests go further."""

NO_GRADIENT = {
    "they give bools or integers": "equal not_equal less less_equal greater greater_equal logical_and logical_or "
    "logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift "
    "signbit isnan isinf isfinite isposinf isneginf isclose any all argmax argmin cmp check_index flatnonzero argsort "
    "lexsort searchsorted isin quantize",
    "they take no floats": "iota eye dequantize random_bits random_uniform random_exponential random_normal "
    "random_integers random_permutation",
    "the client reads a bundle with `view`": "slot",
    "it raises": "kernel",
}


def function_of(line, dev):
    """The line as a function of the inputs that it names, and values for those."""
    *statements, result = line.split("; ")
    names = [name for name in compile(line, "", "exec").co_names if name in SHAPES and f".{name}(" not in line]
    scope = {**CONSTANTS, "dev": dev}
    exec(f"def function({', '.join(names)}): {'; '.join([*statements, 'return ' + result])}", scope)
    rng = np.random.default_rng(1)
    values = [np.asarray(rng.uniform(0.1, 0.9, SHAPES[name])) for name in names]
    return scope["function"], [
        x + 1j * rng.uniform(0.1, 0.9, x.shape) if n in "zw" else x for n, x in zip(names, values)
    ]


@pytest.mark.parametrize("line", LINES)
def test_a_gradient_and_its_gradient_match_finite_differences(dev, line):
    function, arrays = function_of(line, dev)
    check_gradient(function, *arrays, order=2)


@pytest.mark.parametrize("line", CALLS)
def test_a_gradient_matches_finite_differences(dev, line):
    function, arrays = function_of(line, dev)
    check_gradient(function, *arrays)


def test_every_op_has_a_line_above_or_a_reason_to_have_no_gradient(dev, monkeypatch):
    noted, add = {"pullback"}, Watch._add  # the second order is made of that
    monkeypatch.setattr(Watch, "_add", lambda watch, entry: noted.add(entry.op) or add(watch, entry))
    for line in LINES + CALLS:
        function, arrays = function_of(line, dev)
        tw.grad(lambda arrays, function=function: (tw.zeros(()), function(*arrays))[0])(arrays)
    assert set(OPS) - noted == set(" ".join(NO_GRADIENT.values()).split())
