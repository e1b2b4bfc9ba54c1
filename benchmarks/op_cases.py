"""Each Storage op and its equivalent in torch. A case is a function of `n`, the side of its matrices."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as f

import tensorwire as tw
from examples.rms_norm import rms_norm
from tensorwire import Layout


class Case(NamedTuple):
    name: str
    inputs: Sequence[np.ndarray]
    ours: Callable[..., tw.Storage | None]
    """Takes a Storage and its layout for each input. None means that it wrote to the first."""
    theirs: Callable[..., Any]


_UNARY = {
    "exp": torch.exp, "log": torch.log, "sin": torch.sin, "cos": torch.cos, "tanh": torch.tanh, "sqrt": torch.sqrt,
    "recip": torch.reciprocal, "erf": torch.erf, "silu": f.silu, "gelu": lambda x: f.gelu(x, approximate="tanh"),
    "gelu_erf": f.gelu, "abs": torch.abs, "sqr": torch.square, "relu": torch.relu, "floor": torch.floor,
    "ceil": torch.ceil, "round": torch.round, "neg": torch.neg, "sign": torch.sign,
}  # fmt: skip
_BINARY = {name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "maximum", "minimum")}
_REDUCE = {"sum": torch.sum, "min": torch.amin, "max": torch.amax, "argmin": torch.argmin, "argmax": torch.argmax}

_random = np.random.default_rng(0)


def _floats(*shape: int) -> np.ndarray:
    return _random.random(shape, np.float32) * 4 + np.float32(0.01)


def _elementwise(n: int) -> Iterator[Case]:
    x, y, whole = _floats(n, n), _floats(n, n), _random.integers(1, 999, (2, n, n), "int32")
    for op, theirs in _UNARY.items():
        yield Case(op, [x], lambda s, l, op=op: s.unary_impl(op, l), theirs)
    for op, theirs in _BINARY.items():
        yield Case(op, [x, y], lambda s, l, t, m, op=op: s.binary_impl(op, t, l, m), theirs)
    yield Case(
        "add, transposed",
        [x, y],
        lambda s, l, t, m: s.binary_impl("add", t, l, m.permute((1, 0))),
        lambda x, y: x + y.T,
    )
    yield Case(
        "div, int32",
        whole,
        lambda s, l, t, m: s.binary_impl("div", t, l, m),
        lambda x, y: x.div(y, rounding_mode="trunc"),
    )
    yield Case("cmp", [x, y], lambda s, l, t, m: s.cmp("lt", t, l, m), torch.lt)
    yield Case("affine", [x], lambda s, l: s.affine(l, 2.5, 1), lambda x: x * 2.5 + 1)
    yield Case("powf", [x], lambda s, l: s.powf(l, 1.7), lambda x: x**1.7)
    yield Case("elu", [x - 2], lambda s, l: s.elu(l, 0.5), lambda x: f.elu(x, 0.5))
    for name in ("float16", "bfloat16", "int32"):
        yield Case(
            f"to_dtype, {name}",
            [x],
            lambda s, l, name=name: s.to_dtype(l, name),
            lambda x, name=name: x.to(getattr(torch, name)),
        )
    yield Case("where_cond", [x > 2, x, y], lambda s, l, *rest: s.where_cond(l, *rest), torch.where)
    for op, theirs in _REDUCE.items():
        for d in (0, 1):
            yield Case(
                f"{op}, dim {d}",
                [x],
                lambda s, l, op=op, d=d: s.reduce_op(op, l, [d]),
                lambda x, g=theirs, d=d: g(x, d),
            )
    yield Case("top_k, 10 of each row", [x], lambda s, l: s.top_k(l, 10).slot(0), lambda x: x.topk(10).values)
    yield Case("top_k, 50 of all", [x.ravel()], lambda s, l: s.top_k(l, 50).slot(0), lambda x: x.topk(50).values)
    yield Case(
        "a custom RMS-norm kernel", [x, y[0]],
        lambda s, l, t, m: tw.Storage(rms_norm(s.array(l), t.array(m))), lambda x, w: f.rms_norm(x, w.shape, w, 1e-6),
    )  # fmt: skip


def _movement(n: int) -> Iterator[Case]:
    x, y, table, vector = _floats(n, n), _floats(n, n), _random.integers(0, n, (n, n)), _random.integers(0, n, n)
    shuffled = _random.permuted(np.indices((n, n))[1], axis=1)
    for d, once in enumerate((shuffled.T.copy(), shuffled)):
        yield Case(f"gather, dim {d}", [x, table], lambda s, *a, d=d: s.gather(*a, d), lambda x, i, d=d: x.gather(d, i))
        yield Case(
            f"index_select, dim {d}", [x, vector],
            lambda s, l, t, m, d=d: s.index_select(t, l, m, d), lambda x, i, d=d: x.index_select(d, i),
        )  # fmt: skip
        yield Case(
            f"scatter_set, dim {d}",
            [x, once, y],
            lambda s, *a, d=d: s.scatter_set(*a, d),
            lambda x, *a, d=d: x.scatter_(d, *a),
        )
        yield Case(
            f"scatter_add, dim {d}",
            [x, table, y],
            lambda s, *a, d=d: s.scatter_add(*a, d),
            lambda x, *a, d=d: x.scatter_add_(d, *a),
        )
        yield Case(
            f"index_add, dim {d}",
            [x, vector, y],
            lambda s, *a, d=d: s.index_add(*a, d),
            lambda x, *a, d=d: x.index_add(d, *a),
        )
    yield Case("const_set", [x], lambda s, l: s.const_set(2, l), lambda x: x.fill_(2))
    yield Case("try_clone, then a write", [x], _written_clone, torch.clone)
    yield Case(
        "copy_strided_src, transposed", [x, y],
        lambda s, l, t, m: t.copy_strided_src(s, 0, m.permute((1, 0))), lambda x, y: x.copy_(y.T),
    )  # fmt: skip

    def copy2d(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x[:, 3:] = y[:, :-3]
        return x

    yield Case("copy2d", [x, y], lambda s, l, t, m: t.copy2d(s, n, n - 3, n, n, 0, 3), copy2d)


def _written_clone(s: tw.Storage, l: Layout) -> tw.Storage:
    """A clone alone costs nothing."""
    clone = s.try_clone(l)
    s.copy2d(clone, 1, 1, 1, 1, 0, 0)
    return clone


def _convolution(name: str, x: tuple[int, ...], kernel: tuple[int, ...], **options: int) -> Case:
    op, groups = name.partition(",")[0], options.get("groups", 1)
    sizes = dict(zip(["l_in", "k_size"] if op.endswith("1d") else ["i_h", "i_w", "k_h", "k_w"], x[2:] + kernel[2:]))
    kind = getattr(tw, f"ParamsConv{'Transpose' * ('transpose' in op)}{op[-2]}D")
    params = kind(
        b_size=x[0], c_in=x[1], c_out=kernel[1] * groups if "transpose" in op else kernel[0], **sizes, **options
    )
    return Case(
        name,
        [_floats(*x), _floats(*kernel)],
        lambda s, *a: getattr(s, op)(*a, params),
        lambda *a: getattr(f, op)(*a, **options),
    )


def _windows(n: int) -> Iterator[Case]:
    batch, c, side = max(n // 375, 1), max(n // 48 // 4 * 4, 4), max(n // 40, 10)
    images, signals = (batch, c, side, side + 2), (batch, c, side * side)
    yield _convolution("conv1d", signals, (c, c, 5), padding=2)
    yield _convolution("conv2d, 3x3", images, (c, c, 3, 3), padding=1)
    yield _convolution("conv2d, 1x1", images, (2 * c, c, 1, 1))
    yield _convolution("conv2d, 7x7 stride 2 on RGB", (batch, 3, 3 * side, 3 * side), (c, 3, 7, 7), padding=3, stride=2)
    yield _convolution("conv2d, many channels", (2 * batch, 6 * c, 9, 9), (6 * c, 6 * c, 3, 3), padding=1)
    yield _convolution("conv2d, 4 groups, dilated", images, (c, c // 4, 3, 3), padding=2, dilation=2, groups=4)
    yield _convolution("conv2d, depthwise", images, (c, 1, 3, 3), padding=1, groups=c)
    yield _convolution("conv_transpose1d", signals, (c, c // 2, 8), stride=4, padding=2)
    yield _convolution("conv_transpose2d", images, (c, c // 2, 4, 4), stride=2, padding=1)
    yield _convolution("conv_transpose2d, from 1x1", (8 * batch, 100, 1, 1), (100, 8 * c, 4, 4))
    yield _convolution("conv_transpose2d, 8x8 on 4x4", (2 * batch, 4 * c, 4, 4), (4 * c, 2 * c, 8, 8))
    yield _convolution("conv_transpose2d, 3x3 stride 1", images, (c, c, 3, 3), padding=1)
    x, wide = _floats(*images), _floats(batch, c, 2 * side, 2 * side)
    for size, stride in ((2, 2), (3, 2), (9, 4)):
        for op in ("max_pool2d", "avg_pool2d"):
            yield Case(
                f"{op}, {size}x{size} stride {stride}", [wide],
                lambda s, l, op=op, a=(size, stride): getattr(s, op)(l, *a),
                lambda x, op=op, a=(size, stride): getattr(f, op)(x, *a),
            )  # fmt: skip
    h, w = 2 * side, 2 * side + 4
    yield Case(
        "upsample_nearest1d",
        [_floats(*signals)],
        lambda s, l: s.upsample_nearest1d(l, h * h),
        lambda x: f.interpolate(x, h * h),
    )
    yield Case(
        "upsample_nearest2d", [x], lambda s, l: s.upsample_nearest2d(l, h, w), lambda x: f.interpolate(x, (h, w))
    )
    yield Case(
        "upsample_bilinear2d", [x],
        lambda s, l: s.upsample_bilinear2d(l, h, w, False), lambda x: f.interpolate(x, (h, w), mode="bilinear"),
    )  # fmt: skip


def _products(n: int) -> Iterator[Case]:
    for name, (b, m, k) in {"matmul": (1, n // 2, n // 2), "matmul, batched": (n // 8, 96, 64)}.items():
        inputs = [_floats(b, m, k), _floats(b, k, m)]
        yield Case(name, inputs, lambda s, l, t, r, bmnk=(b, m, m, k): s.matmul(t, bmnk, l, r), torch.matmul)
    k = -(-n // 32) * 32
    for format in ("q8_0", "q4_0"):
        blocks = tw.nn.quantize(_floats(n, k), format).numpy()
        dense = torch.from_numpy(tw.nn.dequantize(blocks, format).numpy())
        for m in (1, 64):

            def ours(
                s: tw.Storage, l: Layout, t: tw.Storage, _: Layout, m: int = m, format: str = format
            ) -> tw.Storage:
                return s.matmul(t.with_stype(tw.GgmlBlock(format)), (1, m, n, k), l, Layout((k, n), (1, k)))

            yield Case(f"matmul, {m} x {format} (torch: float32)", [_floats(m, k), blocks], ours, _by(dense))


def _by(weight: torch.Tensor) -> Callable[..., torch.Tensor]:
    moved = {}
    return lambda x, _: x @ moved.setdefault(x.device, moved.get(x.device, weight).to(x.device)).T


def cases(n: int) -> Iterator[Case]:
    for group in (_elementwise, _movement, _windows, _products):
        yield from group(n)
