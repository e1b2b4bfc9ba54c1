"""linalg, fft and the products, against NumPy; and their gradients, against differences."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg

import tensorwire as tw
from differences import check_gradient
from servers import Server
from standin import open_standin
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.ops import library, lookup
from tensorwire_schemas.trace import Trace
from tensorwire_server.routines import linalg as routines

DTYPES = "float32", "float64", "complex64", "complex128"


def normal(*shape, dtype="float64", seed=0):
    real, imag = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real * 3).astype(dtype)


def h(x):
    return x.conj().mT


def positive(*shape, dtype="float64"):
    x = normal(*shape, dtype=dtype)
    return x @ h(x) + np.eye(shape[-1], dtype=dtype)


def agree(function, *arrays):
    """`function(xp, *arrays)` gives an array or several."""
    found, expected = function(tw, *map(tw.asarray, arrays)), function(np, *arrays)
    found, expected = ([*x] if isinstance(x, tuple | list) else [x] for x in (found, expected))
    for i, (ours, theirs) in enumerate(zip(tw.fetch(*found), map(np.asarray, expected), strict=True)):
        assert (i, ours.dtype, ours.shape) == (i, theirs.dtype, theirs.shape)
        tolerance = 2000 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=f"result {i}")


def primitives(op, *shapes, **params):
    trace = Trace()
    lookup(op).apply(trace, [trace.new("input", (), *Spec(np.dtype("f8"), shape)) for shape in shapes], params)
    return trace.values


def square_results(xp, a, p, b):
    la, nan = xp.linalg, float("nan")
    above = xp.triu(xp.ones(p.shape[-2:]), k=1) > 0
    (w, v), values = la.eigh(p), la.eig(a).eigenvalues
    return [
        la.det(a), *la.slogdet(a), la.inv(a), la.solve(a, b), la.solve(a.mT, xp.ones(a.shape[-1], dtype=a.dtype)),
        la.cholesky(xp.where(above, nan, p)), la.cholesky(xp.where(above.T, nan, p), upper=True),
        w, (v * w[..., None, :]) @ h(v), la.eigvalsh(xp.where(above.T, nan, p), "U"),
        abs(values).sum(-1), abs(la.eigvals(a)).sum(-1), *[la.matrix_power(a, n) for n in (0, 1, 5, -2)],
    ]  # fmt: skip


def rectangular_results(xp, a):
    la, k = xp.linalg, min(a.shape[-2:])
    (u, s, vh), full, (q, r), whole = la.svd(a, full_matrices=False), la.svd(a), la.qr(a), la.qr(a, mode="complete")
    return [
        s, (u * s[..., None, :]) @ vh, (full.U[..., :k] * full.S[..., None, :]) @ full.Vh[..., :k, :],
        full.U @ h(full.U), full.Vh @ h(full.Vh), la.svdvals(a), q @ r, abs(r), whole.Q @ whole.R, abs(whole.R),
        abs(la.qr(a, mode="r")), la.pinv(a), la.pinv(a, rtol=0.5),
    ]  # fmt: skip


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (2, 3), (0,)])
def test_factorizations_and_solvers(dev, dtype, batch):
    for n in 0, 1, 4:
        a, b = normal(*batch, n, n, dtype=dtype), normal(2, *(1,) * len(batch), n, 3, dtype=dtype)
        agree(square_results, a, positive(*batch, n, n, dtype=dtype), b)
    for shape in (5, 3), (3, 5), (3, 0):
        agree(rectangular_results, normal(*batch, *shape, dtype=dtype))


def test_routines_on_every_path(each):
    def results(xp, a, z):
        la, view = xp.linalg, a[::-1, :, ::-1]
        return [
            la.solve(view, a[:1]), la.inv(view), *la.slogdet(view), la.det(view), la.svdvals(view), la.pinv(view),
            la.svd(view).S, la.eigh(view, "U").eigenvalues, abs(la.eigvals(view)).sum(), abs(la.qr(view).R),
            abs(la.eig(view).eigenvalues).sum(), la.lstsq(a[0, :, :2], a[1])[0],
            xp.fft.rfft(view, 6, 1), xp.fft.ifft(z, axis=0), *[xp.fft.irfft(z, n, 0) for n in (1, 4, 5, 10)],
        ]  # fmt: skip

    agree(results, normal(3, 4, 4), normal(4, 3, dtype="complex128"))


def test_failures_are_raised_on_every_path_and_spare_other_results(each):
    good, la = np.eye(3), tw.linalg
    cases = [(la.inv, 0, "singular"), (lambda a: la.solve(a, a), 0, "singular"), (la.cholesky, -1, "positive definite")]
    iterative = la.cholesky, la.eigh, la.eigvalsh, la.eig, la.eigvals, la.svd, la.svdvals, la.pinv
    cases += zip([*iterative, lambda a: la.lstsq(a[0], a[1])], itertools.cycle([np.nan, np.inf]), ["NaN"] * 9)
    for function, corner, message in cases:
        a = tw.asarray(np.stack([np.diag([1.0, corner, 1]), good]))
        result, other = function(a), la.inv(a[1])
        with pytest.raises(np.linalg.LinAlgError, match=message) as raised:
            (result[0] if isinstance(result, tuple) else result).numpy()
        assert isinstance(raised.value, la.LinAlgError)
        assert "test_linalg.py" in str(raised.value)
        np.testing.assert_array_equal(other.numpy(), good)


def test_direct_methods_pass_nan_on(dev):
    a = tw.asarray([[1, np.nan], [0.5, 1]])
    assert all(np.isnan(x).any() for x in tw.fetch(tw.linalg.inv(a), tw.linalg.det(a), tw.linalg.qr(a).R))


def test_eig_is_always_complex_and_other_dtypes_are_widened(dev):
    a = np.array([[2, 1], [0, 3]])
    w, v = tw.fetch(*tw.linalg.eig(a))
    assert w.dtype == v.dtype == np.complex128
    np.testing.assert_allclose(a @ v, v * w)
    assert tw.linalg.inv(tw.asarray(a, dtype="bfloat16")).dtype == np.float32


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_least_squares_and_triangles(dev, dtype):
    for (m, n), sides in itertools.product([(7, 3), (3, 3), (3, 7)], [(), (2,)]):
        agree(lambda xp, a, b: xp.linalg.lstsq(a, b), normal(m, n, dtype=dtype), normal(m, *sides, dtype=dtype, seed=1))
    agree(lambda xp, a, b: xp.linalg.lstsq(a, b, 0.9)[::2], normal(7, 3, dtype=dtype), normal(7, dtype=dtype))
    for n, lower, unit in [(4, False, False), (4, True, True), (131, True, False)]:
        a, b = normal(n, n, dtype=dtype) / n + np.eye(n, dtype=dtype), normal(n, dtype=dtype)
        found = tw.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit)
        np.testing.assert_allclose(
            found, scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit), atol=1e-4
        )


@pytest.mark.parametrize("dtype", ["int32", "float32", "complex128"])
def test_norms(dev, dtype):
    def results(xp, x):
        la, inf, singular = xp.linalg, np.inf, x[0, :, :1] * x[0, :1, :3]
        found = [la.norm(x), la.norm(x, keepdims=True), la.norm(x[0, 0], 1), la.vector_norm(x[:0], ord=inf)]
        for order in 0, 1, 2, 3.5, inf, -inf:
            found += la.vector_norm(x, ord=order, axis=(2, 0), keepdims=True), la.norm(x, order, 1)
        for order in "fro", "nuc", 1, -1, 2, -2, inf, -inf:
            found += la.matrix_norm(x, ord=order), la.norm(x, order, (2, 0), True), la.cond(x[..., :3], order)
        found += la.cond(singular * 0), la.cond(singular * 0, 1), la.matrix_rank(singular), la.matrix_rank(x, 4.0)
        return [*found, la.matrix_rank(x, rtol=xp.asarray([0.1, 0.9])), la.matrix_rank(x[0, 0])]

    agree(results, normal(2, 3, 4, dtype=dtype, seed=2))


@pytest.mark.parametrize("dtype", ["int16", *DTYPES])
def test_fourier_transforms(dev, dtype):
    def results(xp, x):
        fft, found = xp.fft, []
        for norm, n, axis in (None, None, -1), ("ortho", 3, 1), ("forward", 8, 0), ("backward", 1, 2):
            found += [f(x, n, axis, norm) for f in (fft.fft, fft.ifft, fft.irfft, fft.hfft)]
            found += [f(x.real, n, axis, norm) for f in (fft.rfft, fft.ihfft)]
        for name in "fft", "ifft", "rfft", "irfft":
            several, y = getattr(fft, f"{name}n"), x.real if name == "rfft" else x
            found += several(y), several(y, (5, -1), (2, 0), "ortho"), getattr(fft, f"{name}2")(y[::-1])
        found += [f(x, axes) for f in (fft.fftshift, fft.ifftshift) for axes in (None, 0, (2, 1))]
        return [*found, fft.fft(x[:0]), *[f(n, 0.1) for f in (fft.fftfreq, fft.rfftfreq) for n in (1, 6, 7)]]

    agree(results, normal(3, 4, 5, dtype=dtype))


def test_large_batches_are_cut_into_calls_and_spread_over_threads(dev):
    for op, shape in ("svd", (3000, 40, 40)), ("fft", (4096, 16384)):
        calls = [value.params.work for value in primitives(op, shape) if value.op == "library"]
        assert len(calls) > 2
        assert max(calls) < 1.01 * library.CALL_WORK
    assert len(primitives("svd", (1 << 30, 40, 40))) < 2000

    def results(xp, a):
        many = xp.broadcast_to(a[:, None, :16, :16], (a.shape[0], 4, 16, 16))
        return [*xp.linalg.slogdet(a), xp.fft.fft(a, axis=1), abs(xp.linalg.eig(many).eigenvalues).sum(-1)]

    assert sum(value.op == "library" for value in primitives("eig", (801, 4, 16, 16))) == 3
    agree(results, normal(801, 17, 17))
    last_is_singular = np.concatenate([normal(801, 17, 17), np.zeros((1, 17, 17))])
    with pytest.raises(tw.LinAlgError, match="singular"):
        tw.linalg.inv(last_is_singular).numpy()


def test_what_a_library_copies_counts_against_the_quota():
    """LAPACK copies a right side, even an empty one, and a prime length is done as a complex convolution."""
    for op, shapes, least in [
        ("lstsq", [(1 << 20, 1), (1 << 20, 1 << 10)], 8 << 30),
        ("lstsq", [(1 << 30, 0), (1 << 30, 0)], 8 << 30),
        ("lstsq", [(0, 1 << 30), (0, 0)], 8 << 30),
        ("rfft", [(1_000_003,)], 150_000_000),
    ]:
        (call,) = [value.params for value in primitives(op, *shapes) if value.op == "library"]
        assert call.scratch >= least, shapes


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_long_calls_that_would_keep_pythons_lock_take_another_way(monkeypatch, dtype):
    monkeypatch.setattr(routines, "_BRIEF", 10_000)
    monkeypatch.setattr(routines, "_LOCKED", 10)
    square, tall = normal(2, 30, 30, dtype=dtype), normal(2, 101, 3, dtype=dtype)
    assert routines._would_stall(np, square)
    assert len(routines._blocks(np, tall)) > 2

    def run(routine, a, like, **options):
        out = [np.zeros_like(x) for x in like]
        routine(np, out, a, **options)
        return out

    for a in square, np.triu(square)[::-1, ::-1]:
        np.testing.assert_allclose(run(routines.slogdet, a, np.linalg.slogdet(a)), np.linalg.slogdet(a))
        np.testing.assert_allclose(run(routines.det, a, [np.linalg.det(a)])[0], np.linalg.det(a))
    for a in tall, tall.mT:
        np.testing.assert_allclose(run(routines.svdvals, a, [np.linalg.svdvals(a)])[0], np.linalg.svdvals(a))
    q, r = run(routines.qr, tall, np.linalg.qr(tall), mode="reduced")
    np.testing.assert_allclose(q @ r, tall)
    np.testing.assert_allclose(
        abs(np.stack([r, *run(routines.qr, tall, [r], mode="r")])), [abs(np.linalg.qr(tall).R)] * 2
    )


def test_a_call_that_would_far_outlast_the_time_limit_is_refused(tmp_path):
    with Server(tmp_path, "--request-seconds", "2") as server, server.connect():
        x = tw.eye(5000, dtype="float32")
        long, quick = tw.linalg.eigvals(x), tw.linalg.det(x[:3, :3])
        with pytest.raises(tw.TimeLimitError, match="cannot be interrupted"):
            long.numpy()
        assert float(quick) == 1


def random_equation(rng):
    sizes = dict(zip("abcdXY", rng.choice([0, 1, 2, 3], 6, p=[0.03, 0.17, 0.4, 0.4])))
    terms, shapes = [], []
    for _ in range(rng.choice([1, 2, 2, 2, 3, 4, 9])):
        labels = [*rng.choice([*sizes], rng.integers(4))]
        own = {label: 1 if rng.random() < 0.1 else size for label, size in sizes.items()}
        dims = [(own[label],) for label in labels]
        if rng.random() < 0.25:
            labels.insert(at := rng.integers(len(labels) + 1), "...")
            dims.insert(at, (2, rng.choice([1, 3]))[rng.integers(3) :])
        terms.append("".join(labels))
        shapes.append(sum(dims, ()))
    kept = [label for label in sizes if label in "".join(terms) and rng.random() < 0.5]
    return ",".join(terms) + ("->" + "".join(rng.permutation([*kept, "..."]))) * (rng.random() < 0.7), shapes


def test_einsum_on_random_equations(dev):
    rng = np.random.default_rng(0)
    for _ in range(250):
        subscripts, shapes = random_equation(rng)
        dtypes = rng.choice(["bool", "int8", "int64", "float64", "complex128"], 2)
        arrays = [rng.integers(-1, 3, shape[::-1]).astype(rng.choice(dtypes)).T for shape in shapes]
        found, expected = tw.einsum(subscripts, *[tw.asarray(x.T).T for x in arrays]), np.einsum(subscripts, *arrays)
        np.testing.assert_array_equal(found.numpy(), expected, f"{subscripts} on {shapes}", strict=True)


def test_einsum_finds_a_cheap_order():
    chain = [(1000, 1000)] * 11 + [(1000,)]
    for count in 3, 12:
        subscripts = ",".join(["abcdefghijkl"[i : i + 2] for i in range(12 - count, 12)])
        values = primitives("einsum", *chain[-count:], subscripts=subscripts)
        assert [value.size for value in values if value.op == "matmul"] == [1000] * (count - 1)


def test_einsum_gives_a_view_when_nothing_is_summed(dev):
    x = tw.zeros((2, 2))
    tw.einsum("ii->i", x)[:] = 1
    assert x.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_products(dev, dtype):
    def results(xp, x, m, v):
        la = xp.linalg
        return [
            xp.tensordot(x, m), xp.tensordot(x, m, 0),
            xp.tensordot(x, m, ([2, 1], [-1, 0])), xp.tensordot(x, v, (2, 0)),
            xp.dot(x, m.T), xp.dot(m, x.mT), xp.dot(x, v), xp.dot(v[0], m), xp.inner(x, m), xp.vdot(m, m.T),
            xp.vecdot(x, v), xp.vecdot(x, m, axis=-2), xp.outer(m, v), la.outer(v, v), xp.kron(m, x), xp.kron(v[0], v),
            *[xp.diagonal(x, k, 2, 0) for k in (-5, -1, 0, 1)], xp.trace(x, 1), la.trace(x, offset=-1), la.diagonal(x),
            xp.cross(x, m, axis=-2), xp.cross(m, v[:3], axisa=0, axisc=0), la.cross(x[..., :3], v[1:]),
            la.multi_dot([v, m.T, m, m.T]), la.multi_dot([m, m.T, m, v]), la.multi_dot([m, v]),
            xp.einsum(x, [..., 0, 30], m, [0, 1]), xp.einsum(m, [0, 1], v, [1], [0]),
        ]  # fmt: skip

    agree(results, *[normal(*shape, dtype=dtype) for shape in ((2, 3, 4), (3, 4), (4,))])


def convolutions(xp, a, v):
    return [f(a[::-1], v, mode) for f in (xp.convolve, xp.correlate) for mode in ("full", "same", "valid")]


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex128"])
def test_convolutions(dev, dtype):
    for n, k in (1, 1), (7, 1), (7, 4), (4, 7), (3, 6), (4, 4):
        agree(convolutions, normal(n, dtype=dtype), normal(k, dtype=dtype, seed=1))


def test_products_on_every_path(each):
    def results(xp, x, v):
        return [xp.convolve(x.reshape(-1), v), xp.einsum("bii,bij,j->jb", x, x, v[:1])]

    agree(results, normal(2, 3, 3, dtype="float32"), np.array([1, 2, np.inf], np.float32))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (tw.LinAlgError, lambda x: tw.linalg.inv(x)),
        (tw.LinAlgError, lambda x: tw.linalg.svd(x[0])),
        (tw.LinAlgError, lambda x: tw.linalg.matrix_power(x, 2)),
        (tw.ShapeError, lambda x: tw.linalg.solve(x[:, :2], x.T)),
        (tw.ShapeError, lambda x: tw.linalg.multi_dot([x, x.T[:1], x])),
        (tw.ArgumentError, lambda x: tw.linalg.qr(x, mode="raw")),
        (tw.ArgumentError, lambda x: tw.linalg.eigh(x, "X")),
        (tw.ArgumentError, lambda x: tw.linalg.norm(x, 3)),
        (tw.ArgumentError, lambda x: tw.linalg.norm(x[0], "fro")),
        (tw.ArgumentError, lambda x: tw.fft.fft(x, n=0)),
        (tw.ArgumentError, lambda x: tw.fft.hfft(x, norm="both")),
        (tw.ArgumentError, lambda x: tw.fft.fftn(x, (2,), (0, 1))),
        (tw.ShapeError, lambda x: tw.fft.irfft(x[:, :1])),
        (tw.DTypeError, lambda x: tw.fft.rfft(x * 1j)),
        (tw.AxisError, lambda x: tw.fft.fft2(x[0])),
        (tw.ShapeError, lambda x: tw.tensordot(x, x[:1], ([0], [0]))),
        (tw.ShapeError, lambda x: tw.vecdot(x, x[:, :1])),
        (tw.ShapeError, lambda x: tw.convolve(x[0], x[0, :0])),
        (tw.ShapeError, lambda x: tw.einsum("ii", x)),
        (tw.ShapeError, lambda x: tw.einsum("ijk", x)),
        (tw.ShapeError, lambda x: tw.einsum("ij,jk", x, x)),
        *[(tw.ArgumentError, lambda x, s=s: tw.einsum(s, x)) for s in ("ij,j", "i.j", "ij->k", "ij->ii", "...i->i")],
        (tw.ArgumentError, lambda x: tw.einsum(x, [0, 52])),
        (tw.LimitError, lambda x: tw.einsum(",".join(["ij"] * 65), *[x] * 65)),
    ],
)
def test_bad_arguments_raise_at_the_call(dev, error, call):
    with pytest.raises(error):
        call(tw.ones((2, 3)))


def test_they_work_under_jit(dev):
    def step(xp, a, b):
        return xp.fft.rfft(xp.linalg.lstsq(a, b)[0]), xp.linalg.svd(a).S, xp.linalg.norm(xp.einsum("ij,ik", a, a), 1)

    jitted = tw.jit(lambda a, b: step(tw, a, b))
    for seed in 0, 1:
        agree(lambda xp, *xs: jitted(*xs) if xp is tw else step(np, *xs), normal(5, 3, seed=seed), normal(5))


def projector(vectors):
    """It does not depend on their signs or phases."""
    return vectors[..., :, None, :] * vectors.conj()[..., None, :, :]


def svd_invariants(a):
    (u, s, vh), k = tw.linalg.svd(a), min(a.shape[-2:])
    rest = u[..., k:] @ h(u[..., k:]), h(vh[..., k:, :]) @ vh[..., k:, :]
    return s, u[..., :k] @ vh[..., :k, :], projector(u[..., :k]), *rest


def qr_invariants(a):
    (q, r), k = tw.linalg.qr(a, mode="complete"), min(a.shape[-2:])
    return q[..., :k], r, q[..., k:] @ h(q[..., k:])


def eigen_invariants(w, v):
    return w, projector(v)


SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 3), (2, 4)
GRADIENTS = {
    "solve": (tw.linalg.solve, SQUARE, (3, 2)),
    "solve_triangular": (lambda a, b: tw.linalg.solve_triangular(a, b, lower=True), SQUARE, (3,)),
    "inv": (tw.linalg.inv, SQUARE),
    "det": (tw.linalg.det, SQUARE),
    "slogdet": (tw.linalg.slogdet, SQUARE),
    "cholesky": (lambda a: [tw.linalg.cholesky(a + 30 * tw.eye(3), upper=upper) for upper in (False, True)], SQUARE),
    "eigh": (lambda a: eigen_invariants(*tw.linalg.eigh(a, "U")), SQUARE),
    "eigvalsh": (tw.linalg.eigvalsh, SQUARE),
    "eig": (lambda a: eigen_invariants(*tw.linalg.eig(a)), SQUARE),
    "eigvals": (tw.linalg.eigvals, SQUARE),
    "tall svd": (svd_invariants, TALL),
    "wide svd": (svd_invariants, WIDE),
    "svdvals": (tw.linalg.svdvals, TALL),
    "tall qr": (qr_invariants, TALL),
    "wide qr": (lambda a: (*tw.linalg.qr(a), tw.linalg.qr(a, mode="r")), WIDE),
    "pinv": (lambda a, b: (tw.linalg.pinv(a), tw.linalg.pinv(b[:, :1] @ a[0, :1], rtol=1e-9)), TALL, WIDE),
    "lstsq": (tw.linalg.lstsq, (4, 3), (4, 2)),
    "fft": (lambda x: (tw.fft.fft(x, 6, 1), tw.fft.ifft(x, 2, norm="ortho")), TALL),
    "real fft": (lambda x: [f(y, n, 1) for f, y in ((tw.fft.rfft, x.real), (tw.fft.irfft, x)) for n in (4, 9)], TALL),
    "einsum": (lambda a, b: tw.einsum("bii,bji,bk->jk", a, b, a[:, 0]), SQUARE, TALL),
    "convolve": (tw.convolve, (5,), (3,)),
}


@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients(dev, name, dtype):
    function, *shapes = GRADIENTS[name]
    order = 2 if dtype == "float64" and name in ("solve", "slogdet", "cholesky", "eigvalsh", "real fft") else 1
    check_gradient(function, *[normal(*shape, dtype=dtype) for shape in shapes], order=order)


def test_repeated_values_spoil_a_gradient_only_if_their_vectors_are_used(dev):
    a = np.diag([0.0, 0.0, 2.0])
    for vector in lambda a: tw.linalg.eigh(a).eigenvectors[:, -1], lambda a: tw.linalg.svd(a).U[:, 0]:
        check_gradient(lambda a, vector=vector: vector(a) * vector(a)[-1], a)
    assert not np.isfinite(tw.grad(lambda a: tw.linalg.eigh(a).eigenvectors[0].sum())(tw.asarray(a)).numpy()).all()


def test_a_size_that_a_cuda_library_cannot_count_is_a_typed_error():
    with pytest.raises(tw.LimitError, match="32 bits"), open_standin().xp.checked():
        raise OverflowError("value too large to convert to int")


def test_a_limit_on_threads_reaches_blas_and_the_routines():
    program = """
import threading, threadpoolctl
from tensorwire_server.routines import parts
parts.limit_threads(1)
used = set()
parts.together(lambda _: (used.add(threading.get_ident()), threading.Event().wait(0.005)), range(8))
print(len(used), {pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 {1}\n"
