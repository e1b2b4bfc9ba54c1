"""The math functions against wider arithmetic, and the exact ops that the CPU computes through floats."""

import math

import numpy as np
import pytest

import tensorwire as tw
from programs import INTEGERS, assert_same, convert
from tensorwire_schemas.kernel import MATH

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_floats = pytest.mark.parametrize("dtype", [tw.float32, tw.float64], ids=str)
cpu_only = pytest.mark.parametrize("path", ["cpu"], scope="session")

BINARY = ["atan2", "hypot", "pow"]


def edges(dtype):
    info = np.finfo(dtype)
    limits = [info.smallest_subnormal, info.tiny, info.max, np.sqrt(info.max), 1 / info.eps, 2 / info.eps]
    overflows = [np.log(info.max), np.log(info.max) + np.log(2), np.log(info.smallest_subnormal)]
    values = np.array([0, 0.5, 1, 2, 3, 2**20, np.inf, np.nan, *limits, *overflows], dtype)
    values = np.concatenate([values, np.nextafter(values, dtype.type(0)), np.nextafter(values, dtype.type(np.inf))])
    return np.concatenate([values, -values])


def any_bits(random, dtype, count):
    return random.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)


def spread(random, dtype, count):
    """Every exponent, the ranges in which results change most, and the neighbours of 1 and of multiples of pi / 2."""
    signs = random.choice([-1, 1], count)
    parts = [random.uniform(-limit, limit, count) for limit in (1, 2, 6, 110, 750, 2e6)]
    parts += [signs * 2 ** random.uniform(-60, 60, count), random.integers(0, 660_000, count) * (np.pi / 2)]
    parts += [signs + random.standard_normal(count) * 2 ** random.uniform(-52, 0, count)]
    return np.concatenate([any_bits(random, dtype, 2 * count), *parts]).astype(dtype)


def pairs(random, dtype, count):
    a, b = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    return np.append(spread(random, dtype, count), a), np.append(random.permutation(spread(random, dtype, count)), b)


def assert_within_4_ulp(got, name, *operands):
    wide = [operand.astype(np.longdouble if got.dtype == tw.float64 else float) for operand in operands]
    exact = np.vectorize(math.erf)(wide[0].astype(float)) if name == "erf" else getattr(np, name)(*wide)
    rounded = exact.astype(got.dtype)
    finite, number = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite], name)
    np.testing.assert_array_equal(np.signbit(got[number]), np.signbit(rounded[number]), name)
    ulp = np.spacing(np.minimum(np.abs(rounded), np.nextafter(np.finfo(got.dtype).max, 0)))
    errors = np.where(finite, np.abs(got - exact) / ulp, 0)
    assert errors.max() <= 4, (name, [operand[errors.argmax()] for operand in operands])


def together(results):
    """One last op that uses them all puts them in one kernel, which keeps these tests quick."""
    sum(result != 0 for result in results).realize()
    return [result.numpy() for result in results]


@both_floats
def test_functions_of_one_argument(each, dtype):
    a = np.append(spread(np.random.default_rng(0), dtype, 5000), edges(dtype))
    x, names = tw.asarray(a, device=each), sorted(MATH - {*BINARY})
    results = together([getattr(tw.special if name == "erf" else tw, name)(x) for name in names])
    for name, got in zip(names, results):
        assert got.dtype == dtype
        assert_within_4_ulp(got, name, a)


@both_floats
def test_functions_of_two_arguments(each, dtype):
    random = np.random.default_rng(1)
    a, b = pairs(random, dtype, 2000)
    # Powers over the whole range of results, of which the largest magnify the logarithm's error most.
    bases = np.abs(spread(random, dtype, 2000))
    exponents = (random.uniform(-1.2, 1.05, len(bases)) * np.log(np.finfo(dtype).max) / np.log(bases)).astype(dtype)
    a, b = np.concatenate([a, bases, -bases]), np.concatenate([b, exponents, np.round(exponents)])
    x, y = tw.asarray(a, device=each), tw.asarray(b, device=each)
    *results, remainder = together([getattr(tw, name)(x, y) for name in [*BINARY, "remainder"]])
    for name, got in zip(BINARY, results):
        assert_within_4_ulp(got, name, a, b)
    assert_same(remainder, a % b)


@both_floats
@cpu_only
def test_logarithms_and_powers_are_exact_where_they_can_be(each, dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(11 if dtype == tw.float32 else 23)
    assert_same(tw.log2(tw.asarray(np.ldexp(dtype.type(1), twos), device=each)).numpy(), twos.astype(dtype))
    assert_same(
        tw.log10(tw.asarray([float(10**n) for n in tens.tolist()], dtype, device=each)).numpy(), tens.astype(dtype)
    )
    cases = [(a, n, a**n) for a in range(-300, 300) for n in range(54) if abs(a**n) <= 2 ** (info.nmant + 1)]
    bases, exponents, powers = np.array(cases, dtype).T
    assert_same(tw.pow(tw.asarray(bases, device=each), exponents).numpy(), powers)


@both_floats
@cpu_only
def test_remainders_next_to_whole_quotients(each, dtype):
    random = np.random.default_rng(2)
    b = spread(random, dtype, 500)
    a = (b * np.floor(2 ** random.uniform(0, np.finfo(dtype).nmant + 3, len(b)))).astype(dtype)
    a, b = np.concatenate([a, np.nextafter(a, dtype.type(0))]), np.tile(b, 2)
    assert_same((tw.asarray(a, device=each) % b).numpy(), a % b)


@both_floats
def test_floats_saturate_as_integers(each, dtype):
    limits = np.array([sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (-1, 1)], dtype)
    near = [limits, limits - 1, limits - 0.5, limits + 1, np.nextafter(limits, dtype.type(0))]
    a = np.concatenate([*near, spread(np.random.default_rng(3), dtype, 100), edges(dtype)])
    x = tw.asarray(a, device=each)
    for got in together([x.astype(integer) for integer in INTEGERS]):
        assert_same(got, convert(a, got.dtype))


@cpu_only
def test_integer_division_of_every_size(each):
    random, results, expected = np.random.default_rng(4), [], []
    for dtype in INTEGERS:
        info = np.iinfo(dtype)
        a, b = (any_bits(random, dtype, 5000) >> random.integers(0, info.bits, 5000, dtype) for _ in range(2))
        ends = np.array([info.min, info.min + 1, info.max - 1, info.max, info.max // 2 + 1, 0, 1, 3], dtype)
        left, right = (grid.ravel() for grid in np.meshgrid(ends, np.append(ends, ~ends)))
        # An exact multiple, and one less, are where a rounded quotient would go wrong.
        a, b = np.concatenate([left, a, a // b * b, a // b * b - 1]), np.concatenate([right, b, b, b])
        x, y = tw.asarray(a, device=each), tw.asarray(b, device=each)
        results += x // y, x % y
        expected += a // b, a % b
    for got, want in zip(together(results), expected):
        assert_same(got, want)
