"""Derives the polynomials of the special functions, and prints schemas/tensorwire_schemas/series.py.

Each interpolates its function at Chebyshev points, and has the least degree that meets a relative tolerance.
"""

import functools
import math

import mpmath as mp

FINE, COARSE = 2.0**-55, 2.0**-28
STIRLING, DIGAMMA, BESSEL = 7.5, 6, 12


def erfcx(t):
    x = 4 * (1 + t) / (1 - t)
    return (x + 0.5) * mp.erfc(x) * mp.exp(x * x)


def inverse_erf(u):
    w = mp.exp(u + 4) - 5
    y = mp.sqrt(-mp.expm1(-w))
    log_rest = -w - mp.log1p(y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_rest, mp.sqrt(w) * 0.9) / (y * mp.sqrt(w + 5))


def log_gamma(r):
    return mp.loggamma(2 + r) / r if abs(r) > 1e-25 else mp.digamma(2)


def stirling(v):
    x = 1 / mp.sqrt(v)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_tail(v):
    x = 1 / mp.sqrt(v)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / v


def bessel_tail(order, v):
    return mp.besseli(order, 1 / v) * mp.exp(-1 / v) / mp.sqrt(v)


def fitted(function, low, high, tolerance):
    function = functools.cache(function)
    low, high = low + mp.mpf(1e-12), high - mp.mpf(1e-12)  # some are only limits at the ends
    points = [low + (high - low) * (1 - mp.cos(mp.pi * (i + 0.3) / 100)) / 2 for i in range(100)]
    for count in range(2, 40):
        series = mp.chebyfit(function, (low, high), count)
        if all(abs(mp.polyval(series, x) / function(x) - 1) < tolerance for x in points):
            return tuple(map(float, series))
    raise ArithmeticError("the degree would be too high")


def pinned(series, x, value):
    """With its constant term moved by less than its error, so that Horner's rule gives exactly that value."""
    rest = functools.reduce(lambda total, coefficient: total * x + coefficient, (*series[:-1], 0.0))
    constants = value - rest, math.nextafter(value - rest, math.inf)
    return *series[:-1], next(constant for constant in constants if rest + constant == value)


def taylor(order, tolerance):
    """I(x) / (x / 2)**order in powers of (x / 2)**2. All its terms are positive, so nothing cancels."""
    terms = [1 / (mp.factorial(k) * mp.factorial(k + order)) for k in range(60)]
    sizes = [term * (BESSEL / 2) ** (2 * k) for k, term in enumerate(terms)]
    count = next(k for k in range(60) if sum(sizes[k:]) < tolerance * sum(sizes))
    return tuple(map(float, terms[:count][::-1]))


def table(name, doc, *series):
    lines = [f"{name} = ("]
    for each in series:
        rows = [", ".join(map(repr, each[i : i + 4])) for i in range(0, len(each), 4)]
        lines += ["    (", *[f"        {row}," for row in rows], "    ),"]
    return "\n".join([*lines, ")  # fmt: skip", f'"""{doc}"""', ""])


@mp.workdps(50)
def source():
    root = mp.findroot(mp.digamma, 1.46)
    fits = {
        ("LOG_GAMMA", "log(gamma(2 + r)) / r, for |r| <= 1/2."): (log_gamma, -0.5, 0.5),
        ("STIRLING", "x times what Stirling's formula lacks of log(gamma(x)), in 1 / x**2."): (
            stirling, 0, STIRLING**-2),
        ("DIGAMMA", "digamma(x) / (x - root) from 1 to 2, in x - 3/2."): (
            lambda r: mp.digamma(1.5 + r) / (1.5 + r - root), -0.5, 0.5),
        ("DIGAMMA_TAIL", "x**2 (log(x) - 1 / 2x - digamma(x)), in 1 / x**2."): (digamma_tail, 0, DIGAMMA**-2),
        ("I0_TAIL", "sqrt(x) i0e(x), in 1 / x."): (functools.partial(bessel_tail, 0), 0, 1 / BESSEL),
        ("I1_TAIL", "sqrt(x) i1e(x), in 1 / x."): (functools.partial(bessel_tail, 1), 0, 1 / BESSEL),
    }  # fmt: skip
    tails = [pinned(fitted(erfcx, -1, 1, tolerance), -1.0, 0.5) for tolerance in (FINE, COARSE)]
    guess = fitted(inverse_erf, mp.log(5) - 4, mp.log(750) - 4, COARSE * 4)
    return "\n".join(
        [
            '"""Polynomials, highest power first: for float64, then for narrower results. '
            'Made by checks/fit_series.py."""\n',
            f"STIRLING_FROM, DIGAMMA_TAIL_FROM, BESSEL_TAIL_FROM = {STIRLING}, {DIGAMMA}, {BESSEL}",
            f"DIGAMMA_ROOT = {float(root - 1)!r}, {float(root - 1 - float(root - 1))!r}",
            '"""Its positive root less 1, as a sum."""\n',
            table("ERFCX", "(x + 1/2) erfcx(x), in (x - 4) / (x + 4).", *tails),
            *[table(*names, fitted(*fit, FINE), fitted(*fit, COARSE)) for names, fit in fits.items()],
            *[
                table(f"I{n}", f"i{n}(x){' / (x / 2)' * n}, in (x / 2)**2.", taylor(n, FINE), taylor(n, COARSE))
                for n in (0, 1)
            ],
            table("ERFINV", "erfinv(y) / (y sqrt(w)) to 1e-8, in log(w) - 4, where w = 5 - log(1 - y**2).", guess),
        ]
    )


if __name__ == "__main__":
    print(source(), end="")
