"""NumPy's functions, ufuncs and methods give NumPy's results on remote arrays, and download nothing."""

import ast
import inspect
import re

import numpy as np
import pytest
import scipy.special
from numpy.testing import overrides

import tensorwire as tw
from tensorwire import _dispatch, _ufuncs

pytestmark = [pytest.mark.filterwarnings(f"ignore::{kind}") for kind in ("RuntimeWarning", "DeprecationWarning")]

RANDOM = np.random.default_rng(0)
INPUTS = {
    "x": RANDOM.standard_normal((4, 6)),
    "y": RANDOM.random((4, 6)),
    "f": RANDOM.random((4, 6), np.float32),
    "c": RANDOM.standard_normal((2, 3, 4)),
    "v": RANDOM.standard_normal(6),
    "w": np.sort(RANDOM.random(6)),
    "m": np.cov(RANDOM.standard_normal((3, 9))),
    "z": RANDOM.standard_normal((4, 6)) + 1j * RANDOM.standard_normal((4, 6)),
    "i": RANDOM.integers(1, 5, (4, 6), np.int16),
    "k": np.array([3, 0, 1, 3, 3, 2]),
    "p": RANDOM.random((4, 6)) < 0.6,
    "n": np.where(np.eye(4, 6), np.nan, RANDOM.random((4, 6))),
}
HOST = RANDOM.random((4, 6))

CALLS = """
np.add(x, y, out=f), f; np.add(x, 1, out=y, where=p); np.add(HOST, 1, out=x); np.exp(v, out=x); np.add(i, 2, dtype="f4")
np.add(x, y, dtype=int, casting="unsafe"); np.less(x, 0, out=p); np.divmod(i, 3, out=(x, None)); np.sqrt(i, order="K")
np.add(x, y, where=p, out=None)[INPUTS["p"]]; np.matmul(m, m, out=m); np.multiply.outer(v, HOST)
np.subtract.outer(2, x); np.add.reduce(x); np.add.reduce(i, None, "int8", keepdims=True); np.maximum.reduce(c, (0, 2))
np.logical_or.reduce(p, 1); np.multiply.reduce(x, 0, out=v, initial=2, where=p); np.bitwise_xor.reduce(i[:3])
np.logaddexp.reduce(c, (0, 2), keepdims=True); np.bitwise_and.reduce(i[:0]); np.fmax.reduce(n, 1)
np.logical_xor.reduce(i); np.add.reduce(v[0]); np.add.accumulate(i, 1); np.multiply.accumulate(x, out=y)
np.maximum.accumulate(c, -1); np.logical_or.accumulate(i > 3); np.add.at(v, k, w), v
np.subtract.at(x.T, ([1, 1, -1], [0, 0, 2]), 2), x; np.add.at(i, (slice(None), k), 1), i; HOST + x; HOST @ x.T; HOST < x
HOST == x; np.float32(2) * f; np.int64(2) ** i; np.float64(0) < x; HOST.clip(x, 1); [1, 2, 3, 4] @ x; divmod(7, i)
divmod(x, 0.3); 2 ** f; np.vecdot(z, z); np.matvec(x, v); np.vecmat(z[:, 0], x); np.sum(x, 0, None, v, False)
np.sum(i, axis=1, dtype="i8", keepdims=True, out=None); np.sum(x, where=p, initial=3); np.prod(x, 1, where=p[0])
np.max(x, 0, where=p, initial=0.5); np.amin(i[:0], 0, initial=7); np.mean(f, 1, where=p); np.mean(i, where=p)
np.any(p, 0, where=x > 0); np.all(p, where=p); np.var(x, 0, None, None, 1); np.std(x, correction=1); np.argmax(x, 0, k)
np.argmin(x, axis=1, keepdims=True); np.cumsum(i, 1, "f4"); np.cumulative_sum(v); np.cumulative_prod(x, axis=1)
np.nanmean(n, 0); np.nanvar(n, 1, ddof=1); np.nansum(n, axis=0, keepdims=True); np.nanargmax(n, 1); np.median(x, 1)
np.quantile(x, [0.1, 0.5], 0); np.percentile(x, 30); np.nanquantile(n, 0.3, axis=1); np.nanpercentile(n, 30)
np.average(x, 1, w); np.clip(x, 0, None); np.clip(x, a_min=-1, a_max=y); np.clip(x, max=0); np.clip(x, 0, 1, y)
np.round(x, 2); np.around(x, decimals=1); np.sort(x, 0, kind="stable"); np.sort(x, None); np.argsort(i, stable=True)
np.searchsorted(w, y, "right"); np.lexsort(i); np.partition(x, 2)[:, 2]; np.argpartition(v, -1)[-1]; np.digitize(y, w)
np.interp(y, w, v); np.isin(i, k); np.diff(x, 2, 0); np.take(x, k, 1); np.take(x, [7, 1])
np.take_along_axis(x, k[None], 1); np.put_along_axis(x, k[None, :3], 9, 1), x; np.reshape(x, (3, 8))
np.reshape(x, (3, 8), order="F"); np.ravel(x, "F"); np.transpose(x, (0, 1)); np.transpose(c, (1, 2, 0))
np.swapaxes(c, 0, 1); np.moveaxis(c, 0, -1); np.rollaxis(c, 2); np.rollaxis(c, 0, 3); np.expand_dims(x, (0, 2))
np.squeeze(x[:1], 0); np.broadcast_to(v, (2, 6)); np.broadcast_arrays(HOST, v); np.roll(x, 2, 1); np.rot90(x, 3)
np.tile(x, 2); np.repeat(x, 2, axis=1); np.concatenate([x, HOST], 1, dtype="f4"); np.concatenate((x, y), axis=None)
np.stack([HOST, x], axis=-1); np.hstack([v, w]); np.vstack([v, x]); np.dstack([x, y]); np.column_stack([v, w])
np.append(x, v); np.append(x, y, 0); np.delete(x, [1, -1], 1); np.split(x, 2); np.array_split(x, 4, 1)
np.hsplit(x, [1, 4]); np.vsplit(x, 2); np.dsplit(c, 2); np.unstack(x, axis=1); np.atleast_1d(x[0, 0])
np.atleast_2d(v, x); np.atleast_3d(x); np.meshgrid(v, w[:2], indexing="ij"); np.pad(x, 1, constant_values=2)
np.pad(x, ((1, 2), (0, 1)), "reflect"); np.lib.stride_tricks.sliding_window_view(x, (2, 3)); np.tril(x, -1)
np.diag(v, 1); np.where(p, x, 0); np.where(HOST > 0.5, 1, i); np.select([p, x > 0], [f, 2], -1)
np.polyval([1, 2, 3], x); np.polyval(v, 2); np.trapezoid(x, w); np.trapezoid(x, y, axis=0); np.gradient(f)
np.gradient(i, w, axis=1, edge_order=2); np.gradient(x, 2, edge_order=2); np.copyto(x, v, where=p), x
np.copyto(i, 3), i; np.copyto(f, 1e-3), f; np.fill_diagonal(x, 7), x; np.fill_diagonal(m, [1, 2]), m
np.zeros_like(x, shape=(0, 2)); np.ones_like(x, int); np.full_like(i, 2.5)
np.empty_like(x, shape=(0,), dtype="i8", order="C"); np.ones((2, 3), like=x); np.zeros(2, int, like=x)
np.empty(0, like=x); np.full(2, 3, like=x); np.arange(2, 9, 3, like=x); np.eye(2, M=3, like=x); np.identity(2, like=x)
np.tri(3, like=x); np.asarray(HOST, like=x); np.asanyarray([1], like=x); np.array(v, ndmin=2, like=x)
np.linspace(v[0], v[1], 5); np.logspace(v[0], v[1], 3); np.astype(x, "f4"); np.copy(x, "F")
np.unravel_index(k * 5, (4, 6)); np.nan_to_num(n, nan=2); np.isclose(x, y, atol=1); np.real(z); np.imag(z); np.angle(z)
np.iscomplex(z); np.cov(x, ddof=0); np.dot(x, v); np.dot(m, m, out=m); np.einsum("ij,kj->ik", x, HOST, optimize=True)
np.tensordot(c, x, 1); np.trace(c, 1, 1, 2); np.diagonal(c); np.cross(m, m[0]); np.convolve(v, w[:3], "same")
np.correlate(v, w[:3]); np.histogram(y, 4, (0, 1)); np.linalg.norm(x, axis=1); np.linalg.solve(m, x[:3])
np.linalg.matrix_power(m, 3); np.linalg.multi_dot([x, y.T, f]); np.linalg.cholesky(m); np.linalg.inv(m)
np.linalg.det(m); np.linalg.slogdet(m); np.linalg.eigvalsh(m, "U"); np.linalg.eigh(m).eigenvalues
np.linalg.svd(x, False).S; np.linalg.svd(x, compute_uv=False); np.matmul(*np.linalg.qr(x))
np.linalg.pinv(x, rcond=1e-9); np.sort(abs(np.linalg.eig(m)[0])); np.sort(abs(np.linalg.eigvals(m)))
np.linalg.cross(m, m[::-1]); np.linalg.matmul(x, v); np.linalg.outer(v, w); np.linalg.trace(c); np.linalg.diagonal(c)
np.linalg.lstsq(x.T, v)[0]; np.fft.fft(x, 8, 0, "ortho"); np.fft.rfftn(c, axes=(0, 2)); x.sum(0, out=v)
x.max(where=p, initial=0); x.var(1, ddof=1); x.argmax(0, None); x.cumsum(1); i.cumprod(); x.round(1); x.repeat(2)
x.dot(v); x.trace(1); x.diagonal(-1); x.argsort(0); w.searchsorted(y, side="right"); x.take(k, axis=1, mode="raise")
x.clip(max=0, out=y); x.sort(0), x; x.T.sort(kind="stable"), x; x.fill(2), x; x[1:, ::2].fill(v[0]), x; z.conj()
x.conjugate(); z.real; z.imag; x.imag; setattr(z, "imag", x), z; z.real.fill(0), z; x.view("int64"); f.view("uint8")
f[1:, 2:].view("uint64"); x.T.view(int); z.view(float); x.view("uint16")[1].fill(0), x; x.view()
x.astype("f4", casting="same_kind", subok=False); x.astype(int, order="F"); x.copy(order="F")
x.reshape(3, 8, order="F"); x.T.reshape(-1, order="A"); c.transpose(1, 2, 0).ravel("K"); x[::-1].T.flatten("K")
x.flatten("F"); x.transpose(1, 0); x.transpose((0, 1)); x.transpose(None); c.transpose(); x.T.flat[2::5]; list(m.flat)
m.flat.__setitem__(slice(None, None, 4), 0), m; x.T.flat.__setitem__(k[:3], v[:3]), x
np.gradient(n, np.arange(6), axis=1)
np.ravel_multi_index((k, 2, k[0]), (4, 3, 5)); np.gradient(c, w[:3], axis=1); np.minimum.accumulate(x[:1])
np.inner(x, v); np.vdot(z, x); np.take(x, k * 9, mode="wrap"); np.take(x, k - 1, 0, mode="clip"); np.take(v, p)
np.put(x.T, k, [1, 2]), x; x.put(30, 1, "wrap"), x; np.putmask(x, p, v[:5]), x; np.choose(p * 2, [f, 1, 2.5])
np.insert(x, 1, v, 0); np.insert(i, [2, 0, 2], 1.7, 1); np.insert(v, -1, w); np.resize(v, (2, 7)); np.ix_(k, [0, 1])
np.apply_along_axis(lambda a, out: np.outer(a, a) * out, axis=1, arr=c, out=2); np.piecewise(x, [p], [1, 2])
np.vander(k, 3); np.polyfit(w, x.T, 2, w=w); np.unwrap(x * 9); np.unwrap(i * 3, period=4, axis=0); np.ediff1d(v, 1, w)
np.histogram2d(v, w, [2, [0, 0.5, 1]], density=True, weights=w); np.maximum.at(v, k, n[0]), v; np.minimum.at(i, k, 2), i
np.minimum.at(v, k, n[0]), v; np.var(x, 1, where=p[0], ddof=1); np.std(i, where=p); np.nansum(n, where=p, initial=1)
np.sum(np.full_like(f, 6e4, "f2"), out=np.zeros_like(x, shape=())); np.nan_to_num(n, nan=np.nanmean(n, 0))
np.histogram(i, [0, 3, 5], weights=i.astype(int) + 2**53); np.arange(-3, 3, 0.5, dtype=int, like=x); k == range(6)
x.flat == x[0, 0]; setattr(x, "flat", [1, 2]), x; x[np.array(1)].fill(0), x; x.partition(2) or x[:, 2]; x.clip(0, 1, y)
v[[k[0], k[1]]]; np.percentile(x, [y[0, 0], 50]); np.digitize(y, [w[0], w[3]]); np.select([p[0, :2]], [[v[0], 1]])
np.add(v[:2], [v[0], 1], dtype="f4"); np.gradient(v[:2], [w[0], w[1]]); np.compress([1, 0, 1], x, 0)
"""
SHAPED_BY_VALUES = """
np.nonzero(p); np.where(p); p.nonzero(); np.argwhere(p); np.flatnonzero(p); np.compress(p[0], x, 1); np.extract(p, x)
np.unique(i); np.unique(k, return_index=True, return_inverse=True, return_counts=True); np.sort(np.unique_values(k))
np.unique_all(k); np.unique_counts(k); np.unique_inverse(k); np.bincount(k, w); np.repeat(v, k); np.union1d(i, k)
np.intersect1d(i, k); np.setdiff1d(k, i); np.setdiff1d(k[:3], [0], assume_unique=True); np.setxor1d(n, k)
np.place(x, p, v), x; np.delete(v, v.argmax()); np.piecewise(x, [x < 0], [np.negative, 2]); np.insert(v, k[0], 1)
"""
DESCRIPTIONS = """
np.shape(x); np.ndim(x); np.size(x); np.size(x, 1); np.result_type(f, 1.0, i); np.can_cast(i, "f4"); np.iscomplexobj(z)
np.isrealobj(z); x.item(7), x.item(1, 2); x.itemsize; x[::2, ::-1].T.strides; x.copy("F").strides
x.T.astype(float, order="C", copy=False).strides
"""


def lines(text):
    return [line for line in re.split("\n|; ", text) if line]


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [] if result is None else [result]


@pytest.fixture(scope="module")
def remote(server):
    """Evaluates a line on fresh arrays, which are not on the default device."""
    with server.connect() as device, server.connect():
        inputs = {name: tw.asarray(array, device=device).realize() for name, array in INPUTS.items()}

        def run(line, **names):
            used = {name: inputs[name].copy() for name in compile(line, "", "eval").co_names if name in inputs}
            with tw.implicit_downloads("raise", over=0):
                return eval(line, globals() | names | used)

        run.device = device
        yield run


def local(line, **names):
    return eval(line, globals() | names | {name: array.copy() for name, array in INPUTS.items()})


def compare(remote, line, trips=0, **names):
    before = remote.device.stats().round_trips
    found, expected = leaves(remote(line, **names)), leaves(local(line, **names))
    assert remote.device.stats().round_trips - before <= trips
    assert {x.device for x in found} == {remote.device}
    for ours, theirs in zip(tw.fetch(*found), expected, strict=True):
        tolerance = {2: 2e-3, 4: 1e-5}.get(ours.itemsize, 1e-10)
        np.testing.assert_allclose(ours, np.asarray(theirs), tolerance, tolerance / 10, strict=True)


@pytest.mark.parametrize("line", lines(CALLS))
def test_a_call_gives_numpys_result_with_no_round_trip(remote, line):
    compare(remote, line)


@pytest.mark.parametrize("line", lines(SHAPED_BY_VALUES))
def test_a_shape_that_depends_on_values_costs_a_read(remote, line):
    compare(remote, line, 4 if "setxor" in line else 2 if re.search("intersect|setdiff", line) else 1)


@pytest.mark.parametrize("line", lines(DESCRIPTIONS))
def test_descriptions_are_numpys(remote, line):
    assert remote(line) == local(line)


def supported(find, candidates):
    found = {}
    for function in candidates:
        try:
            find(function)
        except tw.UnsupportedError:
            continue
        found[f"{getattr(function, '__module__', 'special')}.{function.__name__}"] = function
    return dict(sorted(found.items()))


FUNCTIONS = supported(_dispatch.route, overrides.get_overridable_numpy_array_functions())
UFUNCS = supported(_ufuncs._target, [f for m in (np, scipy.special) for f in vars(m).values() if type(f) is np.ufunc])
WRITTEN_OUT = {
    re.sub("^np", "numpy", ast.unparse(node.func))
    for line in lines(CALLS + SHAPED_BY_VALUES + DESCRIPTIONS)
    for node in ast.walk(ast.parse(line))
    if isinstance(node, ast.Call)
}


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in WRITTEN_OUT and ".save" not in name])
def test_every_other_function_with_its_default_arguments(remote, name):
    parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    count = sum(p.default is p.empty for p in parameters)
    compare(remote, f"function({', '.join('xy'[:count])})", function=FUNCTIONS[name])


@pytest.mark.parametrize("name", [name for name, ufunc in UFUNCS.items() if not ufunc.signature])
def test_every_ufunc(remote, name):
    ufunc = UFUNCS[name]
    floats = any(types.startswith("d") for types in ufunc.types)
    compare(remote, f"ufunc({', '.join(('yx' if floats else 'ik')[: ufunc.nin])})", ufunc=ufunc)
    if name.startswith("numpy"):
        compare(remote, f"ufunc({', '.join(('i', '2')[: ufunc.nin])})", ufunc=ufunc)


@pytest.mark.parametrize(
    ("line", "kind", "cause"),
    [
        ("np.roots(v)", TypeError, r"numpy.roots is not supported.*x\.numpy\(\)"),
        ("np.emath.sqrt(x)", NotImplementedError, "scimath.sqrt is not supported"),
        ("np.spacing(x)", TypeError, "the ufunc spacing"),
        ("scipy.special._ufuncs.j0(x)", TypeError, "the ufunc j0"),
        ("np.frompyfunc(abs, 1, 1)(x)", TypeError, "the ufunc abs"),
        ("np.zeros_like(x, order='F')", TypeError, "numpy.zeros_like with order='F'"),
        ("np.nanmax(x, where=p)", TypeError, r"numpy.nanmax with where=\.\.\."),
        ("np.mean(x, dtype=int)", TypeError, "average cannot be taken in int64"),
        ("np.pad(i, 1, constant_values=np.nan)", OverflowError, "nan does not fit"),
        ("x.astype('>f4')", TypeError, "big-endian"),
        ("i.view('>i2')", TypeError, "big-endian"),
        ("np.matmul(m, m, axes=[(1, 0)] * 3)", TypeError, "matmul with axes="),
        ("np.add.reduceat(v, [0, 2])", TypeError, "add.reduceat"),
        ("np.subtract.reduce(v)", TypeError, "subtract.reduce"),
        ("np.multiply.at(v, k, 1)", TypeError, "multiply.at"),
        ("HOST.copy().__iadd__(x)", TypeError, r"a = a \+ x"),
        ("np.sum(x, 0, out=np.zeros(6))", TypeError, "into a local ndarray"),
        ("np.copyto(HOST.copy(), x)", TypeError, "into a local ndarray"),
        ("np.add.at(HOST[0].copy(), k, v)", TypeError, "into a local ndarray"),
        ("np.put_along_axis(HOST.copy(), k[None], x[:1], 1)", TypeError, "into a local ndarray"),
        ("np.add(x, 1, out=i)", TypeError, "float64 result in place of int16"),
        ("np.add(x, 1, dtype=int)", TypeError, "Cannot cast"),
        ("np.add.at(i, 0, 0.5)", TypeError, "cannot cast"),
        ("np.add(x, 1, out=v)", ValueError, r"shape \(4, 6\) in place of shape \(6,\)"),
        ("np.sum(x, 0, out=y)", ValueError, r"out has \(4, 6\)"),
        ("np.max(x, where=p)", ValueError, "needs initial="),
        ("np.copyto(i, 1 << 20)", OverflowError, "int16"),
        ("x.sum(0, axis=0, out=v)", TypeError, "twice"),
        ("x.sum(dim=0)", TypeError, "dim=0"),
        ("x.astype('f4', casting='safe')", TypeError, "cannot cast"),
        ("x.T.view('f4')", ValueError, "contiguous"),
        ("x.fill(v)", ValueError, "one value"),
        ("x.__array_namespace__(api_version='2020.10')", ValueError, "versions"),
    ],
)
def test_what_cannot_stay_remote_or_is_wrong_raises_at_the_call(remote, line, kind, cause):
    before = remote.device.stats().round_trips
    with pytest.raises(kind, match=cause) as caught:
        remote(line)
    assert isinstance(caught.value, tw.TensorwireError)
    assert remote.device.stats().round_trips == before


@pytest.mark.parametrize("line", ["np.ravel_multi_index((k - 1, k), (4, 4))", "np.unravel_index(k, (3, 1))[0]"])
def test_indices_outside_the_shape_raise_when_read(remote, line):
    with pytest.raises(IndexError):
        remote(line).numpy()


SCALARS = """
np.nanmean(n); np.nanmax(n); np.nanvar(n); np.mean(x, where=p); x.sum().astype("f4"); x.sum().copy(); z.sum().real
np.bitwise_or.reduce(k); np.digitize(v[0], w); np.max(x[:0], initial=1)
"""


@pytest.mark.parametrize("line", lines(SCALARS))
def test_adding_to_what_numpy_gives_as_a_scalar_leaves_its_other_names_alone(remote, line):
    total = first = remote(line)
    total += 1
    np.testing.assert_allclose(tw.fetch(first, total), [local(line), local(line) + 1], 1e-6)


def test_saving_downloads_and_keeps_every_name(remote, tmp_path):
    line = "np.save(at / 'a', x), np.savetxt(at / 'b', x), np.savez(at / 'c', x, kind=v, out=HOST)"
    remote(f"{line}, np.savez_compressed(at / 'd', order=k)", at=tmp_path)
    with np.load(tmp_path / "c.npz") as c, np.load(tmp_path / "d.npz") as d:
        found = np.load(tmp_path / "a.npy"), np.loadtxt(tmp_path / "b"), c["arr_0"], c["kind"], c["out"], d["order"]
    np.testing.assert_equal(found, local("x, x, x, v, HOST, k"))


def test_bytes(remote):
    assert remote("x.tobytes(), i[::2].tobytes('F')") == local("x.tobytes(), i[::2].tobytes('F')")


def test_the_one_transpose_that_ug_and_numpy_disagree_on_warns(remote):
    with pytest.warns(UserWarning, match="NumPy would keep them"):
        assert remote("x.transpose(0, 1)").shape == (6, 4)


def test_types_that_wrap_arrays_go_first(remote):
    class Wrapper:
        def __array_ufunc__(self, *arguments, **options):
            return "theirs"

        __array_function__ = __radd__ = __rpow__ = __array_ufunc__

    line = "np.add(x, other), np.exp(x, out=other), np.concatenate([x, other]), x + other, x ** other"
    assert remote(line, other=Wrapper()) == ("theirs",) * 5


def test_traced_numbers_stay_inputs_of_numpys_calls(dev):
    traces = []

    @tw.jit
    def scaled(x, factor):
        traces.append(1)
        return np.multiply(factor, x) + factor * np.where(x > 0, factor, np.exp(x))

    for factor in (2.0, 3.0):
        v = INPUTS["v"]
        want = factor * v + factor * np.where(v > 0, factor, np.exp(v))
        np.testing.assert_allclose(scaled(tw.asarray(v), factor).numpy(), want)
    assert len(traces) == 1
