"""Sorting, sets, scans, statistics and masks, against NumPy."""

import numpy as np
import pytest

import tensorwire as tw
from differences import check_gradient

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def inputs(dtype, rows=5, columns=70):
    random = np.random.default_rng(7)
    x = random.integers(-9, 10, (rows, columns)).astype(dtype)
    if x.dtype.kind == "f":
        x += (random.random(x.shape) < 0.5) * random.random(x.shape).astype(dtype)
    holes = x.copy()
    if x.dtype.kind == "f":
        holes[random.random(x.shape) < 0.2] = np.nan
        holes[1], holes[2, :2] = np.nan, (np.inf, -np.inf)
    return {
        "x": x, "n": holes, "v": x[0].copy(), "s": np.sort(holes[0]), "p": random.random(x.shape) < 0.4,
        "k": random.integers(0, 4, columns), "i": random.integers(-columns, columns, (rows, 9)),
        "u": random.random(columns), "cube": x.reshape(rows, 7, -1).copy(),
    }  # fmt: skip


def check(lines, arrays, device, rtol=1e-5):
    """A line is for both libraries, or a pair. One that has statements ends in its result."""
    remote = {name: tw.asarray(array, device=device) for name, array in arrays.items()}
    for line in lines:
        results = []
        for xp, scope, text in zip((tw, np), (remote, arrays), (line, line) if isinstance(line, str) else line):
            *steps, last = text.split("; ")
            scope = {"xp": xp, "np": np, **scope, "w": scope["x"].copy()}
            exec("; ".join(steps), scope)
            result = eval(last, scope)
            results.append(result if isinstance(result, tuple) else (result,))
        for found, expected in zip(tw.fetch(*results[0]), map(np.asarray, results[1]), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape), line
            if found.dtype.kind in "fc":
                np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol, err_msg=str(line))
            else:
                np.testing.assert_array_equal(found, expected, err_msg=str(line))


ORDER = [
    "xp.sort(n)", "xp.sort(n, axis=0, kind='stable')", "xp.sort(n.T, axis=None)", "xp.sort(x[:0])", "xp.sort(x[:, :0])",
    "xp.argsort(n, stable=True)", "xp.argsort(n, 0, 'stable')", "xp.argsort(n[::-1], None, 'stable')",
    ("xp.sort(n, descending=True)", "np.sort(n)[:, ::-1]"),
    ("xp.argsort(n, descending=True)", "69 - np.argsort(n[:, ::-1], stable=True)[:, ::-1]"),
    "xp.lexsort((v, k))", "xp.lexsort(x)",
    "xp.searchsorted(s, n)", "xp.searchsorted(s, n, 'right')", "xp.searchsorted(s[:0], x)", "xp.searchsorted(s, 2.5)",
    "xp.searchsorted(v, k, sorter=xp.argsort(v))", "xp.isin(n, s[::3])", "xp.isin(x, [1, 300], invert=True)",
    "xp.isin(x, v[:0])", "xp.isin(x, 3)", "xp.isin(3, x)", "xp.isin(x, v[:9])",
    "xp.unique(n)", "xp.unique(n, True, True, True)", "xp.unique(x[:0], True, True, True)",
    "xp.unique(x[0, 0], True, True)",
    "xp.unique(x[:2] > 0, True, True, True, axis=1)", "xp.unique(cube, return_counts=True, axis=1)",
    "xp.unique_all(x)", "xp.unique_counts(n)", "xp.unique_inverse(x)",
    ("xp.unique_values(n)", "np.sort(np.unique_values(n))"),
    "xp.nonzero(n)", "xp.nonzero(cube)", "xp.nonzero(x[:, :0])", "xp.flatnonzero(x.T)", "xp.argwhere(cube)",
    "xp.argwhere(x[0, 0])", "xp.count_nonzero(n, axis=0)", "xp.count_nonzero(n, keepdims=True)",
    "xp.repeat(x, 2)", "xp.repeat(cube, 3, 1)", "xp.repeat(x, k, axis=1)", "xp.repeat(x, [0, 2, 0, 1, 3], 0)",
    "xp.repeat(x, k[:1], 0)", "xp.repeat(v, k * 0)", "xp.take_along_axis(x, i, 1)", "xp.take_along_axis(x[:1], i, 1)",
    "xp.take_along_axis(x, i[:1], 1)", "xp.take_along_axis(x, k, None)", "xp.take_along_axis(x, i[:, :0], 1)",
    "xp.put_along_axis(w, i, x[:, :9], 1); w", "xp.put_along_axis(w.T, i[:1].T, 1, 0); w",
    "xp.cumsum(x)", "xp.cumsum(x.T, 0)", "xp.cumprod(x, 0)", "xp.cumulative_sum(cube, axis=1, include_initial=True)",
    "xp.cumulative_prod(v[:4], include_initial=True)", "xp.cumsum(x, 1, 'float64')", "xp.cumsum(x[:, :0], 1)",
    "xp.diff(x)", "xp.diff(x, 2, 0, prepend=x[:1], append=1)", "xp.diff(x, 9, 0)",
    "xp.nansum(n, 1)", "xp.nanprod(n, 0)", "xp.nanmax(n, 1)", "xp.nanmin(n, (0, 1), keepdims=True)",
    "xp.nanargmax(n[2:], 1)", "xp.nanargmin(n)", "xp.nancumsum(n, 1)", "xp.nancumprod(n, 0)",
    "xp.nanmean(n, 1)", "xp.nanvar(n, 1)", "xp.nanstd(n, 0, ddof=2)",
]  # fmt: skip
STATISTICS = [
    "xp.median(n, 1)", "xp.median(x)", "xp.median(cube, (0, 2), keepdims=True)", "xp.median(x[:, :0], 1)",
    "xp.nanmedian(n, 1)", "xp.nanmedian(n, 0)", "xp.quantile(x, 0.3)", "xp.quantile(x, [0, 0.5, 1], 0, keepdims=True)",
    "xp.quantile(x, u, 1)", "xp.percentile(n[:2], 40, 1)", "xp.nanquantile(n[:2], [0.2, 0.9], 1)",
    "xp.nanpercentile(n[3:], 35, 1)", "xp.quantile(x[:0], [0.5], 1)",
    *[f"xp.quantile(x, [0.1, 0.5], 1, method='{name}')" for name in ("lower", "higher", "nearest", "midpoint")],
    "xp.ptp(n, 1)", "xp.average(x, 1, u, True)", "xp.average(x, 0, returned=True)", "xp.average(x, weights=p)",
    "xp.average(cube, (2, 1), u.reshape(10, 7), keepdims=True)",
    "xp.cov(x)", "xp.cov(v)", "xp.cov(v, u, bias=True)", "xp.cov(x[:, :4], rowvar=False, ddof=2)",
    "xp.cov(x, fweights=k, aweights=u)", "xp.cov(x, aweights=u)", "xp.corrcoef(x, u)", "xp.corrcoef(v)",
    "xp.bincount(k)", "xp.bincount(p[0])", "xp.bincount(k, v, 9)", "xp.bincount(k[:0], minlength=2)",
    "xp.histogram(x)", "xp.histogram(n, 7, (-3, 4))", "xp.histogram(n, [-2, 0, 0.5, 3], density=True)",
    "xp.histogram(v, 4, weights=u)", "xp.histogram(x[:0])", "xp.histogram(v[:1], 3)",
    "xp.histogram(u, xp.sort(u)[::9])",
    "xp.digitize(n, [-2, 0, 3])", "xp.digitize(x, xp.sort(v)[::-1], True)",
    "xp.interp(n, [-3, 0, 2], [1, 5, -1])", "xp.interp(u, xp.sort(u[:9]), v[:9], right=7)",
    "xp.interp(x, [1], [2], -1)",
    "xp.interp(x, u * 9, v, period=4)", "xp.interp(x, [0, 2, 4], [np.inf, np.inf, 1])",
]  # fmt: skip
MASKS = [
    "x[p]", "x.T[p.T]", "x[p[:, 0]]", "x[1:, p[0]]", "cube[p[:, :7]]", "cube[2, :, p[0, :10]]",
    "x[p & ~p]", "x[p[:0]]", "w[p[:0]] = 1; w", "x[p[0, 0]]",
    "cube[:, p[0, :70].reshape(7, 10)]", "cube[p[:, :7], k[:1]]", "x[p[:, 1], xp.flatnonzero(p[:, 1])]",
    "w[p] = 1; w", "w[p] = x[::-1][p]; w", "w[p] *= x[p]; w", "w[p[:, 0]] = v; w", "w[:, p[0]] = x[:, :1]; w",
    "w[:, p[0]] = x[::-1, p[0]]; w", "w[p[:, 0]] = x[p[:, 0], ::-1]; w", "w.T[p.T] = x[p]; w",
    "c = cube.copy(); c[1, :, p[0, :10]] = v[:7]; c", "c = cube.copy(); c[:, p[0, :7]] = cube[::-1, p[0, :7]]; c",
    "w[np.eye(5, 70, dtype=bool)] = v[:5]; w", "w[np.arange(5) > 2] = v; w",
]  # fmt: skip


@pytest.mark.parametrize("path", ["reference"], scope="session")
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "bool"])
def test_functions_match_numpy(each, dtype):
    check(ORDER + MASKS + (STATISTICS if dtype[0] in "fi" else []), inputs(dtype), each)


def test_each_routine_and_kernel_on_every_path(each):
    lines = [
        "xp.sort(n), xp.argsort(n, stable=True), xp.lexsort(x), xp.cumsum(x, 1), xp.cumprod(x, 0)",
        "w[p] = x[::-1][p]; w[p[:, 0]] = x[p[:, 0], ::-1]; w, xp.repeat(v, k), xp.bincount(k, u)",
        "xp.isin(k, i), xp.cumsum(k)",
        "xp.searchsorted(s[-5:], n), xp.nanquantile(n[:2], 0.3, 1)",
    ]
    check(lines, inputs("float64"), each)


@pytest.mark.parametrize("path", ["reference"], scope="session")
def test_other_dtypes(each):
    arrays = inputs("float32")
    arrays["x"] = z = (np.round(arrays["x"] / 4) + 1j * np.round(arrays["x"][::-1] / 4)).astype("complex64")
    lines = "xp.sort(x)", "xp.unique_all(x)", "xp.cumsum(x, 1)", "xp.isin(x, x[0, :3])", "xp.nanvar(x, 1)", "xp.cov(x)"
    check([*lines, "w[p] = x[::-1][p]; w", "xp.nonzero(x)"], arrays, each)
    assert tw.isin(tw.asarray([-1, 2**63 - 1]), np.array([2**64 - 1, 2**63 - 1], "uint64")).tolist() == [False, True]
    ends = np.array([-(2**63), 2**63 - 1, 0, 5, 2**63 - 2, 1 - 2**63])
    for members in (ends[[0] * 5], ends[[1] * 5], ends[:5], np.arange(6)):
        for dtype in ("int64", "uint64"):
            assert tw.isin(ends.astype(dtype), members.astype(dtype)).tolist() == np.isin(ends, members).tolist()
    for dtype in (tw.float16, tw.bfloat16, tw.float8_e4m3fn):
        narrow = z.real.astype(dtype)
        assert np.array_equal(tw.sort(narrow).numpy(), np.sort(z.real).astype(dtype))
        assert float(tw.nanmax(narrow)) == z.real.max()
    assert float(tw.cumsum(tw.ones(5000, tw.float16))[-1]) == 5000  # NumPy's stops at 2048


def test_work_that_is_spread_over_threads(dev):
    random = np.random.default_rng(1)
    x = random.random((600, 500))
    close = 1 + random.integers(0, 999, x.shape) * 2.0**-52  # these differ only in bits that the first pass drops
    close[:, 0] = -1e300
    arrays = {"x": x, "close": close, "k": random.integers(0, 4, x.size)}
    lines = [
        "xp.sort(x, None), xp.sort(x), xp.argsort(x, None, 'stable'), xp.argsort(close, None, 'stable')",
        "xp.argsort(close, stable=True), xp.argsort(k, stable=True), xp.cumsum(x, 1), xp.cumsum(x.T, 0)",
        "xp.repeat(x, k), xp.bincount(k, x.ravel()), x[x > 0.5], x[np.arange(x.size).reshape(x.shape) % 3 > 0]",
        "xp.cumsum(k > 1), xp.cumsum(k, dtype='int8'), xp.cumsum(x.reshape(5, -1, 3), 1)",
        "xp.isin(k - 2, k[:9] * 2**60)",
        "xp.cov(xp.concat([x, x[::-1]], axis=1)), xp.repeat(x[:40], k[:20000] * 9)",
    ]
    check(lines, arrays, dev, rtol=1e-12)


def test_a_long_sort_of_many_rows_is_several_steps(dev):
    x = tw.sort(-tw.arange(300 * 100_000, dtype="float32").reshape(300, -1))
    assert [step.kind for step in tw.explain(x).steps].count("library") > 1
    assert bool((x[:, 1:] >= x[:, :-1]).all() & (x[1:, 0] < x[:-1, 0]).all())


def test_a_shape_that_depends_on_data_costs_one_small_read(dev):
    x = (tw.arange(200_000) % 1000).reshape(400, 500).realize()
    mask, host = x > 500, np.arange(400) % 2 == 0

    def cost(line):
        before = dev.stats()
        exec(line, {"tw": tw, "x": x, "mask": mask, "host": host})
        after = dev.stats()
        assert after.bytes_received - before.bytes_received < 2000
        return after.round_trips - before.round_trips

    once = (
        "x[x > 3]",
        "x[x > 3] += 1",
        "tw.nonzero(x)",
        "tw.unique_all(x)",
        "tw.repeat(x, x[0], 1)",
        "tw.bincount(x[0])",
    )
    assert [cost(line) for line in (*once, "x[mask]")] == [1] * 7
    never = "x[mask]", "x[mask] += 1", "x[host]", "x[x > 7] = 0", "x[x[:, 0] > 7] = x[0]", "tw.repeat(x, [2] * 400, 0)"
    assert [cost(line) for line in (*never, "tw.histogram(x)", "tw.nanmedian(x)", "tw.nonzero(x, size=3)")] == [0] * 9
    mask[0] = True
    assert len(x[mask]) == mask.numpy().sum()
    assert len(x[0][mask[1]]) == mask.numpy()[1].sum()


@pytest.mark.parametrize("path", ["reference"], scope="session")
@pytest.mark.parametrize(
    "line",
    [
        "tw.sort(x, 0, descending=True), tw.median(x, 1), tw.quantile(x, tw.sin(x[0]) ** 2, 1)",
        "tw.cumsum(x, 0), tw.cumprod(x), tw.cumprod(x - x[0, 2], 1), tw.cumprod(x + 1j * x[::-1], 1), tw.diff(x, 2)",
        "tw.repeat(x, [2, 0, 1], 0), tw.repeat(x[:, 0], [2, 0, 1]), tw.bincount([0, 3, 3], x[:, 0])",
        "tw.interp(x, tw.sort(x[0]) + 0.01, x[1]), tw.interp(x, [-1, 1], x[0, :2], x[1, 0], 2), tw.corrcoef(x)",
        "tw.nanstd(n, 0), tw.nanmean(n, 1), tw.nanmax(n, 1), tw.nanmedian(n, 0), tw.average(x, 1, x[0] ** 2)",
        "x[np.eye(3, 5) > 0], w, tw.take_along_axis(x, [[-1, 1, 1]])",
    ],
)
def test_gradients(each, line):
    def function(x):
        w = x.copy()
        w[np.eye(3, 5) > 0] = x[:, 4] ** 2
        return eval(line, {"tw": tw, "np": np, "x": x, "w": w, "n": tw.where(np.eye(3, 5) > 0, np.nan, x)})

    check_gradient(function, np.random.default_rng(3).standard_normal((3, 5)), order=2, tolerance=1e-5)


def test_a_mask_is_counted_afresh_under_grad(dev):
    def loss(x):
        mask = x > 1
        first = x[mask].sum()
        mask[0] = True
        return first + x[mask].sum() + tw.unique(x).sum()

    assert tw.grad(loss)(tw.arange(4.0)).tolist() == [2, 1, 3, 3]


def test_under_jit(dev):
    @tw.jit
    def summary(x, q):
        return (
            tw.quantile(x, q),
            tw.flatnonzero(x > 1, size=3),
            tw.histogram(x, 2)[0],
            tw.repeat(x, 2)[np.arange(8) < 2],
        )

    assert [a.tolist() for a in summary(tw.asarray([4.0, 0, 2, 1]), 1.0)] == [4, [0, 2, 0], [2, 2], [4, 4]]
    assert [a.tolist() for a in summary(tw.asarray([9.0, 8, 7, 0]), 0.5)] == [7.5, [0, 1, 2], [1, 3], [9, 9]]
    mask = tw.asarray([True, False])
    assert len(mask[mask]) == 1
    for function in (lambda m: m[m], tw.unique, tw.bincount):
        with pytest.raises(tw.TracingError, match="shape depends"):
            tw.jit(function)(mask)


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("tw.sort(x, kind='bogo')", ValueError, "kind of sort"),
        ("tw.searchsorted(x, 1, 'middle')", ValueError, "side"),
        ("tw.cumulative_sum(x.reshape(2, 2))", ValueError, "needs an axis"),
        ("tw.quantile(x, 1.5)", ValueError, "from 0 to 1"),
        ("tw.quantile(x, x).numpy()", ValueError, "out of range"),
        ("tw.repeat(x, x - 1)", ValueError, "negative"),
        ("tw.repeat(x, x / 2)", TypeError, "integers"),
        ("tw.bincount(-x)", ValueError, "negative"),
        ("tw.histogram(x, [2, 1])", ValueError, "must increase"),
        ("tw.histogram(x / 0)[0].numpy()", ValueError, "finite"),
        ("tw.digitize(x, x % 2).numpy()", ValueError, "increasing or decreasing"),
        ("tw.average(x, weights=x * 0).numpy()", ValueError, "add up to zero"),
        ("tw.nanargmax(x * np.nan).numpy()", ValueError, "nothing but NaN"),
        ("tw.take_along_axis(x, x + 1).numpy()", IndexError, "out of bounds"),
        ("x[x > 0] = [1, 2]", ValueError, "broadcast"),
        # A caller of the ops gives the size, which may be wrong.
        ("tw._record.apply('repeat', (x, x), {'size': 5}).numpy()", ValueError, "add up to 5"),
        ("tw._record.apply('bincount', (x,), {'size': 3}).numpy()", IndexError, "out of bounds"),
    ],
)
def test_bad_input(dev, line, error, words):
    with pytest.raises(error, match=words) as caught:
        exec(line, {"tw": tw, "np": np, "x": tw.arange(4)})
    assert isinstance(caught.value, tw.TensorwireError)


@pytest.mark.parametrize(("high", "shape"), [(5, (40, 3)), (1 << 20, (100, 60)), (5, (0, 2)), (5, ())])
def test_the_inverse_of_few_and_of_many_distinct_integers(dev, high, shape):
    x = np.asarray(np.random.default_rng(0).integers(-high, high, shape))
    before = dev.stats().round_trips
    found = tw.unique_inverse(tw.asarray(x))
    assert dev.stats().round_trips - before <= 1
    for ours, theirs in zip(found, np.unique_inverse(x), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)
