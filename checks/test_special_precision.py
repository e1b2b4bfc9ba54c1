"""The bounds that docs/numerics.md states for the special functions, against mpmath, on compiled kernels."""

from pathlib import Path

import fit_series
import mpmath as mp
import numpy as np
import pytest

import tensorwire as tw
from tensorwire_schemas import series

RANDOM = np.random.default_rng(0)


def between(low, high):
    return RANDOM.uniform(low, high, 150)


def powers(low, high):
    return 10 ** between(low, high)


def erfcinv(c):
    if c > 0.01:
        return mp.erfinv(1 - c)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / c), mp.sqrt(-mp.log(c)))


def bessel(order, scaled):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x) * scaled)


SIGNED = [between(-1, 1), between(-6, 6), between(-26, 26), powers(-300, 0)]
UNIT = [between(0, 1), between(0.2, 0.8), powers(-320, 0), 1 - powers(-16, 0)]
POSITIVE = [between(0, 3), between(0, 9), between(0, 171), powers(-300, 0), 1 + powers(-15, 0), 2 - powers(-15, 0)]
NEGATIVE = [between(-1, 0), between(-9, 0), between(-170, 0), -3 - powers(-14, 0)]
BESSEL = [*SIGNED, between(10, 14), between(-713, 713)]
RELATIVE = {
    "erfc": (mp.erfc, SIGNED),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [*SIGNED, powers(0, 12)]),
    "ndtr": (mp.ncdf, [*SIGNED, between(-37, 9)]),
    "log_ndtr": (lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)), [*SIGNED, -powers(0, 12)]),
    "erfinv": (mp.erfinv, UNIT),
    "erfcinv": (erfcinv, [*UNIT, between(1, 2)]),
    "ndtri": (lambda p: -mp.sqrt(2) * erfcinv(2 * p), UNIT),
    "gamma": (mp.gamma, POSITIVE + NEGATIVE),
    "gammaln": (mp.loggamma, [*POSITIVE, powers(0, 300)]),
    "digamma": (mp.digamma, [*POSITIVE, powers(0, 300), 1.4616321449683623 + powers(-15, 0)]),
    "expit": (mp.sigmoid, [*SIGNED, between(-700, 0)]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [*SIGNED, between(-700, 700)]),
    "logit": (lambda p: mp.log(p / (1 - p)), [*UNIT, 0.5 + powers(-15, -1)]),
    "entr": (lambda x: -x * mp.log(x), POSITIVE),
    **{f"i{order}{'e' * scaled}": (bessel(order, scaled), BESSEL) for order in (0, 1) for scaled in (0, 1)},
}


@pytest.fixture(scope="module", autouse=True)
def _device():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORWIRE_EXECUTION", "compiled")
        with tw.connect(), mp.workdps(45):
            yield


def worst_ulp(name, exact, *arrays, floor=0):
    """Of the result, or of `floor` if that is larger."""
    got = getattr(tw.special, name)(*arrays).numpy()
    info, errors = np.finfo(got.dtype), []
    for found, *point in zip(got.tolist(), *[a.tolist() for a in arrays]):
        if abs(want := exact(*map(mp.mpf, point))) < float(info.max):
            errors.append(abs(found - want) / float(np.spacing(got.dtype.type(max(abs(want), floor)))))
    assert len(errors) > len(got) / 2
    return np.max(np.array(errors, float))


@pytest.mark.parametrize("name", RELATIVE)
def test_relative_error(name):
    exact, ranges = RELATIVE[name]
    x = np.concatenate(ranges)
    assert worst_ulp(name, exact, x[x != 1]) <= 12
    narrow = x[(abs(x) > 1e-44) & (abs(x) < 1e38)].astype("f4")
    bound = 4 if name in ("expit", "log_expit", "logit", "entr") else 1
    assert worst_ulp(name, exact, narrow[narrow != narrow.round()]) <= bound


@pytest.mark.parametrize(("dtype", "bound"), [("f8", 12), ("f4", 1)])
def test_error_beside_zeros(dtype, bound):
    x = np.concatenate(NEGATIVE).astype(dtype)
    x = x[x != x.round()]
    assert worst_ulp("gammaln", lambda x: mp.loggamma(x).real, x, floor=8) <= bound
    assert worst_ulp("digamma", mp.digamma, x, floor=8) <= bound
    a, b = (RANDOM.permutation(np.concatenate([*POSITIVE[:3], between(0, 9), powers(-12, 12)])) for _ in range(2))
    assert worst_ulp("betaln", lambda a, b: mp.log(mp.beta(a, b)), a.astype(dtype), b.astype(dtype), floor=8) <= bound


@pytest.mark.parametrize(("dtype", "digits", "bound"), [("f8", 200, 12), ("f4", 30, 4)])
def test_functions_of_two_arguments(dtype, digits, bound):
    x = np.concatenate([between(0, 3), powers(-digits, digits), between(1, 2)]).astype(dtype)
    y = np.concatenate([between(0, 3), powers(-digits, digits), x[-150:] + powers(-14, 0)]).astype(dtype)
    assert worst_ulp("rel_entr", lambda x, y: x * mp.log(x / y), x, y) <= bound
    assert worst_ulp("xlogy", lambda x, y: x * mp.log(y), x, y) <= bound
    assert worst_ulp("xlog1py", lambda x, y: x * mp.log1p(y), x, y) <= bound


def test_the_polynomials_are_those_that_the_script_derives():
    assert fit_series.source() == Path(series.__file__).read_text()
