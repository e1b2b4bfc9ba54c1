"""Each op of a REST graph, and its equivalent in NumPy or torch. A call on `xp` is a node."""

from tensorwire import Kernel
from tensorwire.ssa import Binary, Const, DefineGlobal, Load, Special, Store

from . import cases
from .expressions import SIDES, Case

_DOUBLE = [
    DefineGlobal(0, "f32"), DefineGlobal(1, "f32"), Special("ThreadIdx"),
    Load(0, 2, "f32"), Binary("mul", 3, Const(2.0), "f32"), Store(1, 2, 4, "f32"),
]  # fmt: skip
CONSTANTS = {"doubling": Kernel.from_instrs(_DOUBLE).with_launch(1, SIDES["small"][1]).params()}

_OWN = {
    "xp.positive(x)": "", "xp.copy(x)": "", "xp.flip(x, axis=1)": "", "xp.matrix_transpose(x)": "",
    "xp.reshape(x, shape=(c, r))": "", "xp.permute_dims(cube, axes=(1, 2, 0))": "", "xp.expand_dims(x, axis=1)": "",
    "xp.squeeze(column)": "", "xp.broadcast_to(row, shape=(r, c))": "",
    "xp.astype(x, dtype='float64')": "x.astype('float64')", "xp.to_dtype(i, dtype='int64')": "i.astype('int64')",
    "xp.concat(x, y, axis=1)": "np.concat([x, y], 1)", "xp.stack(x, y)": "np.stack([x, y])",
    "xp.slice(x, axis=1, start=1, step=2)": "x[:, 1::2]", "xp.view(x, 1, shape=(r,), strides=(c,))": "x[:, 1]",
    "xp.update(w, row, c, shape=(c,), strides=(1,))": "w[1] = row",
    "xp.full(2.5, shape=(r, c))": "np.full((r, c), 2.5)", "xp.eye(n_rows=r)": "np.eye(r)",
    "xp.iota(size=c)": "np.arange(c)", "xp.check_index(rows, size=r)": "np.where(rows < 0, rows + r, rows)",
    "xp.unary_impl(x, op='exp')": "np.exp(x)", "xp.binary_impl(x, y, op='mul')": "x * y",
    "xp.cmp(x, y, op='lt')": "(x < y).view('uint8')", "xp.reduce_op(x, op='sum', axis=1)": "x.sum(1, keepdims=True)",
    "xp.affine(x, 2.5, 1)": "x * 2.5 + 1", "xp.powf(x, 1.7)": "x ** 1.7",
    "xp.gather(x, places, axis=1)": "np.take_along_axis(x, places, 1)",
    "xp.index_select(x, rows, axis=0)": "x[rows]", "xp.index_set(w, rows, y, axis=0)": "w[rows] = y",
    "xp.index_add(x, rows, y, axis=0)": "torch.index_add(x, 0, rows, y)",
    "xp.scatter_set(x, places, y, axis=1)": "torch.scatter(x, 1, places, y)",
    "xp.scatter_add(x, places, y, axis=1)": "torch.scatter_add(x, 1, places, y)",
    "xp.slot(xp.top_k(x, k=5), index=0)": "torch.topk(x, 5).values",
    "xp.pullback(x, y, op='sin')": "np.cos(x) * y",
    "xp.bundle(x, y)": "np.concat([x, y], None)", "xp.kernel(row, row, **doubling)": "row * 2",
}  # fmt: skip

CASES = [*cases.OPS, *(Case(*pair) for pair in _OWN.items())]
