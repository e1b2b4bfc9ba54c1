"""The special functions against SciPy. checks/test_special_precision.py holds them to tighter bounds."""

import itertools

import numpy as np
import pytest
from scipy import special

import tensorwire as tw
from differences import check_gradient

EDGES = [0.0, -0.0, 0.5, 1, 2, 3, 7.5, 12, 20, 171.5, 172, 5e-324, 1e-300, 1e300, np.inf, np.nan]
EDGES += [-x for x in EDGES[2:]]
RANDOM = np.random.default_rng(0)
POINTS = np.concatenate(
    [
        EDGES,
        RANDOM.uniform(-1, 2, 200),
        RANDOM.uniform(-40, 40, 200),
        RANDOM.uniform(-170, 700, 100),
        RANDOM.choice([-1, 1], 200) * 10 ** RANDOM.uniform(-300, 300, 200),
        1 - 10 ** RANDOM.uniform(-16, 0, 50),
    ]
)
SCIPY_FAILS_AT = {"gammaln": 5e-324, "erfcinv": 5e-324, "i0": np.inf, "i1": np.inf}
BINARY = ["betaln", "rel_entr", "xlogy", "xlog1py"]
UNARY = sorted(set(tw.special.__all__) - {*BINARY, "logsumexp", "softmax", "log_softmax"})


def check(name, *arrays, rtol=1e-12):
    with np.errstate(all="ignore"):
        want = getattr(special, name)(*[a.astype("f8") for a in arrays]).astype(arrays[0].dtype)
    got = getattr(tw.special, name)(*arrays).numpy()
    atol = rtol if name in ("betaln", "digamma", "psi", "gammaln") else np.finfo(want.dtype).tiny
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, strict=True, err_msg=name)


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_argument(dev, name):
    for dtype, rtol in ("f8", 1e-12), ("f4", 5e-7):
        with np.errstate(over="ignore"):
            points = POINTS.astype(dtype)
        check(name, points[np.abs(points) != SCIPY_FAILS_AT.get(name, -1)], rtol=rtol)
    assert getattr(tw.special, name)(tw.ones(2, "uint8")).dtype == tw.float64
    assert getattr(tw.special, name)(tw.ones(2, "bfloat16")).dtype == tw.bfloat16
    with pytest.raises(tw.DTypeError):
        getattr(tw.special, name)(tw.ones(2, "complex64"))


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_arguments(dev, name):
    values = [0, 1e-300, 0.3, 0.5, 1, 2, 7.5, 40, 1e12, np.inf, -0.5, -1, -2.25, -3, -np.inf]
    x, y = np.array([*itertools.product(values, values), (np.nan, 1), (1, np.nan)]).T
    check(name, x, y, rtol=1e-9 if name == "betaln" else 1e-14)
    check(name, *RANDOM.uniform(0, 30, (2, 300)).astype("f4"), rtol=5e-7)
    assert getattr(tw.special, name)(2, tw.ones(2, "float32")).dtype == tw.float32


def test_exact_values(dev):
    assert tw.special.gamma(np.arange(1, 17)).tolist() == special.factorial(np.arange(16), exact=True).tolist()
    assert tw.special.gammaln([1, 2]).tolist() == [0, 0]
    assert [getattr(tw.special, name)(0).item() for name in ("erfc", "erfcx", "ndtr", "i0")] == [1, 1, 0.5, 1]
    assert tw.special.i1([np.inf, -np.inf]).tolist() == [np.inf, -np.inf]


def test_they_fuse_and_agree_on_every_path(each):
    x = tw.asarray(POINTS[np.abs(POINTS) != 5e-324])
    got = tw.special.gammaln(x) + tw.special.ndtri(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got.numpy(), special.gammaln(x.numpy()) + special.ndtri(x.numpy()), 1e-12, 1e-13)
    assert len(tw.explain(tw.special.gammaln(x + 1) * 2).steps) == 1


@pytest.mark.parametrize("axis", [None, 1, (0, 2), -1])
def test_reductions(dev, axis):
    a, b = RANDOM.standard_normal((2, 3, 4, 5)) * [[[[400]]], [[[1]]]]
    for name in ("softmax", "log_softmax", "logsumexp"):
        got, want = (getattr(module, name)(a, axis=axis) for module in (tw.special, special))
        np.testing.assert_allclose(got.numpy(), want, 1e-13, 1e-15, strict=True)
    options = {"axis": axis, "b": b.round(), "keepdims": True}
    np.testing.assert_allclose(tw.special.logsumexp(a, **options).numpy(), special.logsumexp(a, **options), 1e-13)
    got, want = (module.logsumexp(a, **options, return_sign=True) for module in (tw.special, special))
    np.testing.assert_allclose(tw.fetch(*got), want, 1e-13)


def test_logsumexp_at_its_edges(dev):
    a = np.array([[0, -40], [2, 2], [np.inf, 800], [-np.inf, -np.inf], [np.nan, 1], [np.inf, -np.inf], [np.inf] * 2])
    np.testing.assert_allclose(tw.special.logsumexp(a, 1).numpy(), special.logsumexp(a, 1), 1e-15)
    for b in [1, 1], [-1, 3]:
        got, want = (module.logsumexp(a[:2], 1, b, return_sign=True) for module in (tw.special, special))
        np.testing.assert_allclose(tw.fetch(*got), want, 1e-15)
    assert tw.special.logsumexp(np.zeros((2, 0)), 1).tolist() == [-np.inf] * 2


@pytest.mark.parametrize("name", sorted({*UNARY, *BINARY} - {"psi", "erf", "expit"}))
def test_gradients(dev, name):
    if name in ("erfinv", "erfcinv", "ndtri", "logit", "entr"):
        points = [np.array([0.02, 0.25, 0.5, 0.9])]
    elif name in BINARY:
        points = [np.array([0.5, 1, 2, 9]), np.array([[1.0], [20]])]
    elif "gamma" in name:
        points = [np.array([-3.5, -0.5, 0.5, 1, 2, 2.5, 6, 7.5])]
    else:
        smooth = name not in ("i0e", "i1e")
        points = [np.array([-3, -1, 0 if smooth else 0.1, 0.5, 2] + [13] * (name not in ("i0", "i1")))]
    check_gradient(getattr(tw.special, name), *points, order=2)


def test_gradients_at_the_edges(dev):
    def slope(name, *arguments):
        return tw.grad(lambda x: getattr(tw.special, name)(x, *arguments[1:]).sum())(tw.asarray(arguments[0])).numpy()

    x = np.array([-7.3, -0.01, 1e-5, 1, 1.46, 5.99, 6, 1e9])
    np.testing.assert_allclose(slope("digamma", x), special.polygamma(1, x), 1e-12)
    np.testing.assert_allclose(slope("log_ndtr", [-1e8, 30.0]), [1e8, np.exp(-450) / np.sqrt(2 * np.pi)], 1e-12)
    np.testing.assert_allclose(slope("erfcx", [1e9]), -1e-18 / np.sqrt(np.pi), 1e-12)
    np.testing.assert_allclose(slope("xlogy", [0.0], 2), np.log(2))
    assert slope("logsumexp", np.array([1000, 1000, -np.inf], "f4")).tolist() == [0.5, 0.5, 0]
    a, b = np.array([[1.0, 3, 3], [0, -2, 5]]), np.array([1.0, 2, 0])
    check_gradient(lambda a, b: (tw.special.logsumexp(a, 1), tw.special.logsumexp(a, 1, b)), a, b, order=2)


def test_interp_has_the_slope_to_the_right_at_a_knot(dev):
    x = tw.asarray([0.0, 1, 2, 3])
    assert tw.interp(x, [0, 1, 3], [0, 2, 8]).tolist() == [0, 2, 5, 8]
    assert tw.interp(x, [0, 1, 3], [0, np.inf, 8]).tolist() == [0, np.inf, np.inf, 8]
    assert tw.grad(lambda x: tw.interp(x, [0, 1, 3], [0, 2, 8]).sum())(x[:3]).tolist() == [2, 3, 3]
