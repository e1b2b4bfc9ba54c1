"""ndarray's methods, and NumPy's own functions called on remote arrays."""

from ..expressions import Case

OPS: list[Case] = []

_LINES = (
    "x.cumsum(1)", "points.cumprod(1)", "x.round(2)", "x.repeat(2, 0)", "a.dot(b)", "stack.trace(0, 1, 2)",
    "stack.diagonal(0, 1, 2) + 1", "z = x.copy(); z.sort(); z", "places.argsort()", "p.nonzero()", "w.fill(2); w",
    "np.sort(row).searchsorted(x)", "x.view('int32') + 1", "np.frombuffer(x.tobytes(), 'uint8')", "x.ravel('F')",
    "np.array([x.itemsize, *x.strides])", "xp.gradient(x, axis=0)", "xp.gradient(x, axis=1, edge_order=2)",
    "np.exp(x)", "np.add(x, y, out=w, where=p)", "np.sum(x, 1, where=p)", "np.concatenate([x, y])",
    "np.maximum.accumulate(x, 1)", "np.bitwise_xor.reduce(i, 1)", "np.add.at(w, (at_rows, at_columns), 1); w",
    "np.select([p, q], [x, y])", "np.polyval(row[:5], x)", "np.trapezoid(x)", "np.partition(x, 5)[:, 5]",
    "np.lib.stride_tricks.sliding_window_view(x, 5, 1).mean(-1)", "w.flat[:: c + 1] += 1",
)  # fmt: skip

CASES = [
    Case("w.put(at_rows[:r] * 0 + rows, column); w"),
    Case("xp.take_along_axis(x, x.argpartition(5), 1)[:, 5] + 1"),
    *map(Case, _LINES),
    *(Case(line, dtype="complex64") for line in ("x.real + x.imag", "x.conj()", "x.conjugate()")),
]
