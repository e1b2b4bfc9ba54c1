"""Arithmetic, reductions, movement, indexing and the neural-network functions.

A view or a copy costs nothing until it is used, on one side or both, so those cases go on to add 1.
"""

import re

from ..expressions import Case


def _same(*lines: str) -> list[Case]:
    return [Case(line) for line in lines]


def _each(line: str, names: str) -> list[Case]:
    return [Case(line.format(name)) for name in names.split()]


def _beside(lines: dict[str, str]) -> list[Case]:
    return [Case(*pair) for pair in lines.items()]


OPS = [
    *_each("xp.{}(x)", "acos asin atanh log log1p log2 log10 reciprocal sqrt"),
    *_each("xp.{}(signed)", "abs asinh atan ceil cos cosh exp expm1 floor isfinite isinf isnan negative round"),
    *_each("xp.{}(signed)", "sign signbit sin sinh square tan tanh trunc"),
    *_each("xp.{}(signed, y)", "add atan2 divide floor_divide hypot logaddexp multiply remainder subtract"),
    *_each("xp.{}(x, y)", "equal greater greater_equal less less_equal maximum minimum not_equal pow"),
    *_each("xp.bitwise_{}(i, j)", "and or xor left_shift right_shift"),
    *_each("xp.logical_{}(p, q)", "and or xor"),
    *_same("xp.acosh(above_one)", "xp.copysign(x, signed)", "xp.bitwise_invert(i)", "xp.logical_not(p)"),
    *_same("xp.where(p, x, y)", "xp.clip(x, 0.3, 0.7)", "xp.tril(x)", "xp.triu(x, k=3)", "xp.matmul(a, b)"),
    *_each("xp.{}(x)", "sum mean var max argmax"),
    *_each("xp.{}(x, axis=0)", "sum mean var std max min argmax argmin"),
    *_each("xp.{}(x, axis=1)", "sum mean var std max min argmax argmin"),
    *_each("xp.{}(p, axis=1)", "any all"),
    *_same("xp.prod(points, axis=1)", "xp.take(x, rows, axis=0)", "xp.take(x, columns, axis=1)"),
    *_beside({
        "xp.special.erf(signed)": "torch.erf(signed)",
        **{f"xp.nn.{name}(signed)": f"f.{name}(signed)" for name in ("relu", "sigmoid", "silu", "gelu", "elu")},
        "xp.nn.gelu(signed, approximate='tanh')": "f.gelu(signed, approximate='tanh')",
        "xp.nn.softmax(signed)": "f.softmax(signed, -1)",
        "xp.nn.softmax(signed, axis=0)": "f.softmax(signed, 0)",
        "xp.nn.log_softmax(signed)": "f.log_softmax(signed, -1)",
        "xp.nn.layer_norm(x, row, row)": "f.layer_norm(x, (c,), row, row)",
        "xp.nn.rms_norm(x, row)": "f.rms_norm(x, (c,), row, 1e-6)",
        "xp.nn.attention(query, key, value)": "f.scaled_dot_product_attention(query, key, value)",
        "xp.nn.attention(query, key, value, causal=True)":
            "f.scaled_dot_product_attention(query, key, value, is_causal=True)",
        **{
            f"xp.nn.{call}": f"f.{call}"
            for call in (
                "conv1d(signals, taps, padding=2)", "conv2d(images, filters, padding=1)",
                "conv_transpose1d(signals, taps, stride=2)", "conv_transpose2d(images, filters, stride=2)",
                "max_pool2d(images, kernel_size=3, stride=2, padding=1)", "avg_pool2d(images, kernel_size=3)",
            )
        },
        "xp.nn.upsample_nearest1d(signals, size=8 * r)": "f.interpolate(signals, 8 * r)",
        "xp.nn.upsample_nearest2d(images, size=(r // 12, c // 12))": "f.interpolate(images, (r // 12, c // 12))",
        "xp.nn.upsample_bilinear2d(images, size=(r // 12, c // 12))":
            "f.interpolate(images, (r // 12, c // 12), mode='bilinear')",
        "xp.nn.quantize(dense, format='q8_0')": "gguf.quantize(dense, Q8_0)",
        "xp.nn.dequantize(blocks, format='q8_0')": "gguf.dequantize(blocks, Q8_0)",
        "xp.nn.quantized_matmul(vectors, blocks, format='q8_0')": "vectors @ dense.T",
    }),
]  # fmt: skip
"""Calls that have the same form as a node of a REST graph."""

_FUNCTIONS = [
    *_same("xp.asarray(x, dtype='float64')", "xp.astype(x, 'int32')", "xp.positive(x) + 1"),
    *_same("xp.full((r, c), 2.5)", "xp.ones((r, c))", "xp.zeros((r, c)) + 1", "xp.eye(r, c) + 1"),
    *_same("xp.full_like(x, 2.5)", "xp.ones_like(x)", "xp.zeros_like(x) + 1"),
    *_same("z = xp.empty((r, c)); z[...] = x; z", "z = xp.empty_like(x); z[...] = 2; z"),
    *_same("xp.arange(r * c)", "xp.linspace(0, 1, r * c)"),
    *_same("xp.concat([x, y])", "xp.concatenate([x, column], axis=1)", "xp.stack([x, y])", "xp.stack([x, y], axis=2)"),
    *_same("xp.reshape(x, (c, r)) + 1", "xp.permute_dims(cube, (1, 2, 0)) + 1", "xp.swapaxes(cube, 0, 1) + 1"),
    *_same("xp.moveaxis(cube, 2, 0) + 1", "xp.matrix_transpose(stack) + 1", "xp.flip(x, axis=1) + 1"),
    *_same("xp.broadcast_to(column, (r, c)) + 1", "xp.squeeze(xp.expand_dims(x, axis=1)) + 1"),
    *_same("[z + 1 for z in xp.split(cube, 3, axis=1)]", "[z + 1 for z in xp.unstack(points, axis=1)]"),
    *_same("xp.sum(points, axis=0)", "xp.sum(points, axis=1)", "xp.max(points, axis=1)", "xp.argmin(points, axis=1)"),
    *_same("xp.mean(cube, axis=1)", "xp.sum(cube, axis=(0, 2))", "xp.any(p, axis=0)", "xp.all(x)"),
    *_same("xp.take(x, at_rows)", "x @ row", "row @ tall", "stack @ stack", "a.T @ a", "a[::2, ::2] @ b[::2, ::-1]"),
    *_beside({
        "xp.top_k(x, 5)[0]": "torch.topk(x, 5).values",
        "xp.top_k(x, r // 2, axis=0)[0]": "torch.topk(x, r // 2, 0).values",
        "xp.nn.softmax(points)": "f.softmax(points, -1)",
    }),
]  # fmt: skip

_METHODS = [
    *_each("x.{}()", "min std argmin"),
    *_each("cube.{}(axis=0)", "sum var max argmax"),
    *_same("points.mean(axis=0)", "cube.prod(axis=1)", "p.any()", "p.all(axis=0)", "p.sum()"),
    *_same("x.take(rows[:9], axis=1)", "x.clip(y, 0.95)", "x.astype('float16')", "i.astype('float32')"),
    *_same("x.T + 1", "stack.mT + 1", "cube.transpose(2, 1, 0) + 1", "cube.swapaxes(1, 2) + 1"),
    *_same("x.T.reshape(r, c)", "x.T.ravel()", "x[:, 1:].flatten()", "x[None].squeeze() + 1"),
    *_same("z = x.copy(); z[0] = 1; z"),
    *_beside({"x.numpy()": "x.copy()", "np.array(column.tolist())": "", "x[3, 4].item()": ""}),
    *_each("x {} 1.7", "+ - * / // % ** < =="),
    *_each("i {} 3", "// % ** << &"),
    *_same("-x", "~p", "2 ** x", "x ** 3", "i // j", "i / j", "i + x", "x + row", "x + column", "column * row"),
    *_same("points - points[0]"),
]

_MIRRORED = _beside({
    "signed.unary('abs')": "abs(signed)", "x.binary('add', y)": "x + y", "x.cast('float64')": "x.astype('float64')",
    "x.reduce('max', 1)": "x.max(1, keepdims=True)", "x.cat([x, y], 1)": "np.concat([x, y], 1)",
    "a.matmul(b)": "a @ b", "a.matmul_t(a)": "a @ a.T", "b.matmul_(b, True)": "b @ b.T",
    "x.cst(2.5, (r, c))": "np.full((r, c), 2.5, 'float32')", "x.data_vec()": "x.flatten()",
    "cube.split_dim(1, 3, 5).merge_dims(0) + 1": "cube.reshape(-1, 5, c) + 1",
    "row.unsqueeze(0).broadcast((r, c)) + 1": "np.broadcast_to(row, (r, c)) + 1",
    "x.narrow(1, 2, c - 3) + 1": "x[:, 2:-1] + 1", "cube.get_on_dim(1, 2) + x.get(3)": "cube[:, 2] + x[3]",
    "w.narrow(0, 1, r - 1).set(y[1:]); w": "w[1:] = y[1:]",
    "w.set_l(y[1:], xp.Layout.contiguous((r - 1, c))); w": "w[:-1] = y[1:]",
})  # fmt: skip

_INDEXING = _same(
    "x[1:-1, 2:] + 1", "x[::3, ::-2] + 1", "x[:, 5] + 1", "x[rows]", "x[:, columns]", "x[rows[:, None], columns]",
    "x[at_rows, at_columns]", "x[p]", "x[keep]", "x.T[columns]", "cube[:, [3, 1, 4]]",
    "w[...] = 2", "w[1:-1, 2:] = y[2:, :-2]", "w[::2, ::2] = 0", "w[:, 5] = column[:, 0]", "w[3, 4] = 1", "w[:] = row",
    "w.T[...] = tall", "w[1:] = w[:-1]", "w[rows] = y", "w[:, columns] = y", "w[at_rows, at_columns] = 1",
    "w[p] = 0", "w[p] = y[p]", "w[keep] = row", "w[rows] += y", "w += y", "w -= row", "w *= 1.0001",
    "w[:, ::2] /= 1.0001",
)  # fmt: skip

_FOR_ALL = "x + y", "x * y", "x.sum(axis=0)", "x.sum(axis=1)", "xp.where(p, x, y)", "x[:, columns]"
_FOR_REALS = *_FOR_ALL, "x < y", "x.max()", "x.argmax(axis=1)"
_FOR_FLOATS = *_FOR_REALS, "x / y", "xp.exp(x)", "xp.tanh(x)", "xp.log(x)", "xp.sin(x)"
_FOR_INTEGERS = *_FOR_REALS, "x // y", "x.astype('float32')"
_PRODUCT = "a[:199] @ b[:, :201]"  # the peers have no fast code for most dtypes
_DTYPES = {
    "float64": (*_FOR_FLOATS, "x ** y", "a @ b"),
    "float16": (*_FOR_FLOATS, _PRODUCT),
    "bfloat16": (*_FOR_FLOATS, _PRODUCT),
    "int32": (*_FOR_INTEGERS, _PRODUCT),
    "int64": _FOR_INTEGERS,
    "uint8": _FOR_INTEGERS,
    "bool": _FOR_REALS,
    "complex64": (*_FOR_ALL, "x / y", "abs(x)", "xp.exp(x)", "a @ b"),
}

_VIEWS = "tall.T", "wide[1:-1, ::2]", "x[::-1, ::-1]", "xp.broadcast_to(row, (r, c))"
_FOR_VIEWS = "x + y", "xp.exp(x)", "x.sum(axis=0)", "x.sum(axis=1)", "x.argmax(axis=1)", "x[rows]", "w[...] = x"

CASES = [
    *OPS,
    *_FUNCTIONS,
    *_METHODS,
    *_MIRRORED,
    *_INDEXING,
    *(Case(line, dtype=dtype) for dtype, lines in _DTYPES.items() for line in lines),
    *(Case(re.sub(r"\bx\b", view, line)) for view in _VIEWS for line in _FOR_VIEWS),
]
