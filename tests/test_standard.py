"""The main namespace against NumPy, and against array-api-strict for names and signatures."""

import array
import inspect
import itertools

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pytest

import tensorwire as tw
from differences import check_gradient
from programs import COMPLEX, DTYPES, EPSILON, FLOATS, INTEGERS, assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = [np.nan, -np.inf, -27, -2.5, -1e-40, -0.0, 0, 1e-7, 0.125, 1, 1.255, 240, np.inf]


def pairs(dtype):
    """Every pair of edge values."""
    values = [0, 1, 2, 7, np.iinfo(dtype).min, np.iinfo(dtype).max, -1, -7] if dtype in INTEGERS else EDGES
    return np.meshgrid(*[np.array(values).astype(dtype)] * 2)


def plane(dtype):
    """Complex numbers with every pair of edge values as their parts."""
    return np.stack(pairs(np.finfo(dtype).dtype), -1).view(dtype)[..., 0]


def host_inputs():
    cube = np.arange(24.0).reshape(2, 3, 4)
    return {
        "x": cube,
        "m": np.arange(12, dtype="int16").reshape(3, 4),
        "v": np.array([3, 1, 2], "float32"),
        "s": np.array(7),
        "none": np.zeros((0, 3)),
        "z": (cube + 1j * cube[::-1] - 3.5).astype("complex64"),
    }


def both(line, device):
    """Functions that evaluate a line with tensorwire and with NumPy as `xp`."""
    remote = {name: tw.asarray(a, device=device) for name, a in host_inputs().items()}
    return (
        lambda: eval(line, {"np": np, "xp": tw, "windows": tw.sliding_window_view, **remote}),
        lambda: eval(line, {"np": np, "xp": np, "windows": np.lib.stride_tricks.sliding_window_view, **host_inputs()}),
    )


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def test_every_name_and_signature_of_the_standard_is_met():
    own = {"set_array_api_strict_flags", "get_array_api_strict_flags", "reset_array_api_strict_flags"}
    own |= {"ArrayAPIStrictFlags", "Device", "__version__", "ModuleType"}
    checked = 0
    for theirs, ours in ((strict, tw), (strict.linalg, tw.linalg), (strict.fft, tw.fft)):
        for name in set(theirs.__all__) - own:
            function = getattr(ours, name)
            if not inspect.isfunction(getattr(theirs, name)):
                continue
            checked += 1
            signature, wanted = inspect.signature(function), inspect.signature(getattr(theirs, name)).parameters
            places = list(signature.parameters)
            for place, (key, p) in enumerate(wanted.items()):
                assert p.kind is not p.POSITIONAL_OR_KEYWORD or places[place] == key, (name, key)
            positional = [p for p in wanted.values() if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]
            named = [p for p in wanted.values() if p not in positional]
            signature.bind(*positional, **{p.name: p for p in named})
            signature.bind(*positional, **{p.name: p for p in named if p.default is p.empty})
    assert checked > 165
    assert tw.__array_api_version__ == strict.__array_api_version__


def test_inspection(server, dev):
    info, theirs = tw.__array_namespace_info__(), strict.__array_namespace_info__()
    with server.connect() as other:
        assert info.devices()[-2:] == (dev, other)
        assert tw.astype(tw.ones(2, device=dev), "int8", device=other).device is other
    assert info.devices()[-1] is dev is info.default_device()
    assert info.capabilities().keys() == theirs.capabilities().keys()
    assert tw.zeros((1,) * info.capabilities()["max dimensions"]).size == 1
    for kind in (None, "integral", "numeric", ("bool", "real floating")):
        assert info.dtypes(kind=kind) == {name: np.dtype(name) for name in theirs.dtypes(kind=kind)}
    made = [tw.asarray(1.0), tw.asarray(1j), tw.asarray(1), tw.ones(1).argmax()]
    assert list(info.default_dtypes().values()) == [x.dtype for x in made]


def test_dtype_functions(dev):
    for a, b in itertools.product(DTYPES, DTYPES):
        x = tw.ones(1, a)
        assert tw.result_type(x, b) == tw.add(x, tw.ones(1, b)).dtype
        if not {a, b} & {*FLOATS[:2]}:
            for casting in ("no", "safe", "same_kind", "unsafe"):
                assert tw.can_cast(x, b, casting) == np.can_cast(a, b, casting), (a, b, casting)
    for dtype in DTYPES:
        for number in (True, 1, 1.0, 1j, np.float64(1)):
            assert tw.result_type(number, dtype) == (tw.ones(1, dtype) * number).dtype, (dtype, number)
        assert tw.isdtype(dtype, ("real floating", tw.int8)) == (dtype in [*FLOATS, tw.int8])
    for dtype in FLOATS + COMPLEX:
        ours, theirs = tw.finfo(tw.ones(1, dtype)), ml_dtypes.finfo(dtype)
        assert (ours.dtype, ours.bits, ours.eps, ours.min) == (theirs.dtype, theirs.bits, EPSILON[dtype], theirs.min)
        assert type(ours.smallest_normal) is float
    for dtype in INTEGERS:
        assert (tw.iinfo(dtype).min, tw.iinfo(dtype.name).max) == (np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert not tw.isdtype(np.dtype("U3"), "numeric")


LINES = """
xp.meshgrid(v, m, s) | xp.meshgrid(v, m, indexing="ij") | xp.meshgrid(v, [1, 2], sparse=True) | xp.meshgrid(v)
xp.linspace(1j, 2, 5) | xp.linspace(v, 9, 4, False, axis=1) | xp.linspace(v, m[:2, :1], 3, retstep=True)
xp.linspace(-3, 4, 5, dtype=int) | xp.linspace(0, 1, 0) | xp.linspace(2, 3, 1) | xp.logspace(0, 3, 4, base=2.0)
xp.full(2, 1j) | xp.full(2, 2**70, xp.float32) | xp.full_like(z, 2 - 1j) | xp.ones_like(m, shape=2)
xp.identity(3, "int8") | xp.tri(3, 4, -1) | xp.tri(2, dtype=bool) | xp.diag(v, -2) | xp.diag(z[0, 0], 1)
xp.diag(m.T, -1) | xp.diag(m, 9) | xp.diag(none[:, 0], 1) | xp.array(m, "float32") | xp.asarray([v, v])
xp.asarray([[s, 1.5], (2, v[0])]) | xp.asarray([[0, 0, 0], v], "int8") | xp.asarray([np.ones(3), v])
xp.broadcast_arrays(v[:, None], m, 2) | xp.roll(x, 5) | xp.roll(x.T, (1, -7), (0, 2)) | xp.roll(z, (1, 2), 1)
xp.roll(x.reshape(2, 3, 2, 2), 1, (0, 1, 2, 3)) | xp.roll(none, 1, 0) | xp.roll(s, 3) | xp.roll(m[1:], 4, -1)
xp.tile(m.T, 2) | xp.tile(v[1:], (2, 1, 3)) | xp.tile(s, ()) | xp.tile(x, (0, 2)) | xp.tile(z[1], (2, 1))
xp.tile(s, 3) | xp.transpose(x) | xp.transpose(x, (1, 0, -1)) | xp.ravel(x[:, 1]) | xp.ravel(x, "F") | xp.copy(m.T)
xp.atleast_1d(s, v) | xp.atleast_2d(s, v, x) | xp.atleast_3d(s, v, m, x) | xp.atleast_2d(v) | xp.hstack([s, v])
xp.hstack([m, m]) | xp.vstack([v, m.T]) | xp.vstack([v, v], dtype="float64") | xp.column_stack([v, m])
xp.dstack([v, v]) | xp.dstack([m, m]) | xp.array_split(x, 3, -1) | xp.array_split(v, 5) | xp.array_split(m, [1, 9], 1)
xp.split(x, 2, 2) | xp.fliplr(x) | xp.flipud(v) | [xp.rot90(x, k, (2, 0)) for k in range(-1, 4)]
windows(x, (2, 2), (1, 2)) | windows(m[:, ::-1], (2, 3)) | windows(v, (2, 2), (0, 0)) | windows(v, 0) | xp.real(z[1].T)
xp.imag(z[:, ::-2]) | xp.imag(m) | xp.real(m) | xp.conj(z[1, 1:]) | xp.conj(z[0, 0, 0]) | xp.conj(z[:0]) | xp.conj(z.T)
xp.conj(m) | xp.angle(z, deg=True) | xp.angle(v - 2) | xp.round(z / 7, 1) | xp.round(m * 25, -2) | xp.round(m, 2)
xp.round(x * 25, -1) | xp.divmod(m, -5) | xp.sinc(m / 7) | xp.sinc(z / 20) | xp.exp2(m) | xp.exp2(z)
xp.float_power(m, 2) | xp.isclose(m, 3, atol=1) | xp.isclose(m, m[::-1], 1.5) | xp.isclose(z, z + 1e-4)
xp.allclose(x, x + 1e-9) | xp.allclose(v, 2) | xp.array_equal(m, x[0]) | xp.array_equal(v, v[None])
xp.array_equal(x / x, x / x) | xp.array_equal(x / x, x / x, equal_nan=True) | xp.nan_to_num(m)
xp.nan_to_num(z / 0, nan=2)
"""


def each_line(text):
    return [line for row in text.strip().splitlines() for line in row.split(" | ")]


def test_results_are_numpys(dev):
    for line in each_line(LINES):
        ours, theirs = both(line, dev)
        before = dev.stats().round_trips
        found = listed(ours())
        assert dev.stats().round_trips == before, line
        for got, want in zip(tw.fetch(*found), listed(theirs()), strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-6, atol=1e-15, strict=True, err_msg=line)


def test_traced_results_are_the_same(dev):
    lines = each_line(LINES)[::3]
    inputs = {name: tw.asarray(a) for name, a in host_inputs().items()}

    def run(inputs):
        scope = {"np": np, "xp": tw, "windows": tw.sliding_window_view, **inputs}
        return [x for line in lines for x in listed(eval(line, scope))]

    for got, want in zip(tw.fetch(*tw.jit(run)(inputs)), tw.fetch(*run(inputs)), strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-6, strict=True)


REFUSED = """
xp.meshgrid(v, indexing="yx") | xp.linspace(0, 1, -1) | xp.diag(x) | xp.asarray([v, m]) | xp.asarray([v], copy=False)
xp.broadcast_shapes((2,), (3,)) | xp.broadcast_shapes((-1,)) | xp.broadcast_arrays(v, m) | xp.roll(x, (1, 2), (0, 1, 2))
xp.roll(x, 1, 3) | xp.tile(v, -1) | xp.ravel(x, "Z") | xp.hstack([]) | xp.vstack([v, m]) | xp.array_split(v, 0)
xp.split(v, 2) | xp.fliplr(v) | xp.rot90(v) | xp.rot90(x, 1, (0, 1, 2)) | windows(v, 4) | windows(m, 2)
xp.round(x, 0.5) | xp.cbrt(z) | xp.nextafter(z, z) | xp.isposinf(z) | xp.fmod(z, 2) | xp.result_type()
xp.isdtype(x.dtype, "real") | xp.can_cast(x.dtype, x.dtype, "sure") | xp.imag(v).__setitem__(0, 1)
xp.diag(m).__setitem__(0, 1) | windows(v, 2).__setitem__(0, 1)
xp.zeros(2, device="gpu") | xp.asarray([1], device="gpu") | xp.eye(2, device="gpu") | xp.arange(2, device="gpu")
xp.arange("a") | xp.where(m, 1)
"""


def test_what_numpy_refuses_is_refused_at_the_call(dev):
    for line in each_line(REFUSED):
        ours, theirs = both(line, dev)
        with pytest.raises((ValueError, TypeError)) as expected:
            theirs()
        with pytest.raises(tw.TensorwireError) as found:
            ours()
        assert isinstance(found.value, TypeError) == isinstance(expected.value, TypeError), line


def test_views_write_through_and_copies_do_not(dev):
    views = "xp.real(z) | xp.imag(z[1, ::-1]) | xp.rot90(z) | xp.ravel(z[1]) | xp.atleast_3d(z[0, 1])"
    copies = "xp.ravel(z[0, 0, ::2]) | xp.conj(z) | xp.roll(z, 0) | xp.tile(z, 1) | xp.array(z) | xp.meshgrid(z)[0]"
    for line in each_line(f"{views} | {copies}"):
        ours, theirs = both(f"({line}.__setitem__(0, -9), z)[1]", dev)
        np.testing.assert_array_equal(ours().numpy(), theirs(), line)
    x = tw.asarray([np.nan, np.inf])
    assert tw.nan_to_num(x, copy=False, posinf=5) is x
    assert x.tolist() == [0, 5]


def test_where_of_a_condition_alone_gives_its_indices(dev):
    ours, theirs = both("xp.where(m % 5)", dev)
    np.testing.assert_array_equal(tw.fetch(*ours()), theirs(), strict=True)


def test_asarray_takes_buffers_and_refuses_a_list_that_holds_itself(dev):
    assert_same(tw.asarray(array.array("h", [1, 2])).numpy(), np.array([1, 2], "int16"))
    assert_same(tw.asarray(b"ab").numpy(), np.array([97, 98], "uint8"))
    for loop in ([], [tw.ones(())]):
        loop.append(loop)
        with pytest.raises(tw.TensorwireError):
            tw.asarray(loop)


@pytest.mark.parametrize("dtype", [tw.int8, tw.uint64, tw.bfloat16, tw.float16, tw.float32, tw.float64], ids=str)
def test_exact_functions_on_every_pair_of_edge_values(each, dtype):
    a, b = pairs(dtype)
    x, y = tw.asarray(a, device=each), tw.asarray(b, device=each)
    names = ["fmod"] if dtype in INTEGERS else ["fmod", "nextafter", "heaviside", "isclose"]
    found = [getattr(tw, name)(x, y) for name in names] + [tw.fmax(x, y) + 0, tw.fmin(x, y) + 0, tw.nan_to_num(x)]
    if dtype == tw.bfloat16:  # NumPy does not take it for a float
        largest = tw.finfo(dtype).max
        finite = np.nan_to_num(a.astype(float), posinf=largest, neginf=-largest).astype(dtype)
    else:
        finite = np.nan_to_num(a)
    zero = np.zeros((), dtype)
    expected = [getattr(np, name)(a, b) for name in names] + [np.fmax(a, b) + zero, np.fmin(a, b) + zero, finite]
    if "nextafter" in names:  # between the two zeros, NumPy's float16 alone departs from C and the standard
        expected[1] = np.where(a == b, b, expected[1])
    together = sum(result != 0 for result in found)  # puts them in one kernel
    for name, got, want in zip([*names, "fmax", "fmin", "nan_to_num"], tw.fetch(*found, together), expected):
        assert_same(got, want, name)


@pytest.mark.parametrize("dtype", [tw.float32, tw.float64], ids=str)
def test_roots_and_powers_are_accurate_and_exact_where_they_can_be(each, dtype):
    info, whole = np.finfo(dtype), np.arange(-250, 250)
    spread = np.exp2(np.random.default_rng(0).uniform(info.minexp - info.nmant, info.maxexp - 1e-3, 2000))
    a = np.concatenate([whole**3, whole, spread, -spread, EDGES, [info.max, info.smallest_subnormal]]).astype(dtype)
    x = tw.asarray(a, device=each)
    roots, powers = tw.fetch(tw.cbrt(x), tw.exp2(x))
    np.testing.assert_allclose(roots, np.cbrt(a.astype(np.longdouble)), rtol=2 * EPSILON[dtype])
    assert_same(roots[:500], whole.astype(dtype))
    np.testing.assert_allclose(powers, np.exp2(a), rtol=4 * EPSILON[dtype])
    assert_same(powers[500:1000], np.ldexp(dtype.type(1), whole))


def test_complex_functions_on_every_pair_of_edge_values(each):
    a = plane(tw.complex64)
    z = tw.asarray(a, device=each)
    for name in ("conj", "round"):
        assert_same(getattr(tw, name)(z).numpy().view("float32"), getattr(np, name)(a).view("float32"), name)
    kinds = tw.isnan(z) + 2 * tw.isinf(z) + 4 * tw.isfinite(z)
    assert_same(kinds.numpy(), np.isnan(a) + 2 * np.isinf(a) + 4 * np.isfinite(a))
    wide = a.astype(complex)
    signs = np.where(np.isnan(a), complex(np.nan, np.nan), np.sign(wide))  # the standard's rule for NaN
    np.testing.assert_allclose(tw.sign(z).numpy(), signs, rtol=1e-6, atol=1e-30)
    tame = np.isfinite(a) & (a.real < 80)
    got = tw.expm1(z).numpy()
    np.testing.assert_allclose(got[tame], np.expm1(wide)[tame], rtol=1e-6, atol=1e-30)
    np.testing.assert_allclose(tw.tanh(z).numpy(), np.tanh(a), rtol=1e-6, atol=1e-30)
    assert not np.signbit(tw.tanh(tw.asarray(complex(np.inf, 2), device=each)).numpy().imag)
    wild = ~np.isfinite(a)
    np.testing.assert_array_equal(got[wild].view("float32"), (np.exp(a) - 1)[wild].view("float32"))


def test_rounding_keeps_what_scaling_would_overflow(dev):
    a = np.array([3e38, 1.25, 0, np.inf], "float32")
    assert_same(tw.round(a, 5).numpy(), a)
    assert_same(tw.round(a, 300).numpy(), a)
    assert_same(tw.round(a[:3], -300).numpy(), np.zeros(3, "float32"))


def test_gradients_match_differences_also_where_a_composite_branches(dev):
    x, y = np.random.default_rng(0).standard_normal((2, 3, 4))
    joins = np.array([0, 1e-9, 0.0095, 1, -2, 1j, 1 + 1j])
    cases = [
        (tw.cbrt, x), (tw.exp2, joins.real), (tw.sinc, joins.real), (tw.sinc, joins), (tw.expm1, joins),
        (tw.sign, joins[3:]), (tw.conj, joins), (tw.angle, joins[5:]), (tw.nan_to_num, joins), (tw.nextafter, x, y),
        (tw.fmax, x, y), (tw.diag, x[0]), (lambda a: tw.tile(tw.roll(a, (1, 2), (0, 1)), 2), x),
        (lambda a: tw.sliding_window_view(a, (2, 2)), x),
    ]  # fmt: skip
    for function, *arrays in cases:
        check_gradient(function, *arrays, order=2)
    assert tw.grad(tw.cbrt)(tw.asarray(0.0)).item() == np.inf
