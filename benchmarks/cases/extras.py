"""Padding, the special functions, random numbers and exchange with the host.

Two generators give different numbers, so those cases compare shapes, or what must hold of any draw.
"""

from ..expressions import Case

_NAMESAKES = {
    "signed": "erfc erfcx ndtr log_ndtr i0 i0e i1 i1e",
    "x": "erfinv ndtri logit entr gammaln digamma",
    "x, y": "xlogy xlog1py",
}
_SPECIAL = {
    **{
        f"xp.special.{name}({inputs})": f"torch.special.{name}({inputs})"
        for inputs, names in _NAMESAKES.items()
        for name in names.split()
    },
    "xp.special.erfcinv(x)": "torch.erfinv(1 - x)",
    "xp.special.gamma(x)": "torch.lgamma(x).exp()",
    "xp.special.betaln(x, y)": "torch.lgamma(x) + torch.lgamma(y) - torch.lgamma(x + y)",
    "xp.special.log_expit(signed)": "f.logsigmoid(signed)",
    "xp.special.rel_entr(x, y)": "torch.xlogy(x, x / y)",
    "xp.special.logsumexp(signed, axis=1)": "torch.logsumexp(signed, 1)",
}
_BOTH = [
    *[Case(*pair) for pair in _SPECIAL.items()],
    *[Case(f"xp.pad(x, pad_width=((1, 2), (3, 4)), mode='{mode}')") for mode in ("constant", "reflect", "wrap")],
]

_STATE = "xp.full(7, shape=(2,), dtype='uint64')"
_NUMPYS = "np.random.default_rng(7)"
_DRAWS = {
    "random((r, c))": "", "random((r, c), 'float32')": "", "uniform(-1, 1, (r, c))": "", "normal(1, 2, (r, c))": "",
    "standard_normal((r, c))": "", "standard_normal((r, c), 'float32')": "", "standard_exponential((r, c))": "",
    "exponential(2, (r, c))": "", "gumbel(size=(r, c))": "", "lognormal(size=(r, c))": "", "permutation(r * c)": "",
    "permutation(x)": "", "choice(row, (r, c))": "", "choice(r * c, r, replace=False)": "",
    "choice(c, (r, c), p=row / row.sum())": "",
    "rand(r, c)": "random((r, c))", "randn(r, c)": "standard_normal((r, c))",
    "randint(1000, size=(r, c))": "integers(1000, size=(r, c))",
    "bernoulli(0.9, (r, c))": "random((r, c)).__lt__(0.9)",
    "categorical(signed)": "gumbel(signed).argmax(-1)",
}  # fmt: skip

OPS = [
    *_BOTH,
    Case("xp.slot(xp.signed_logsumexp(signed, y, axis=1), index=0)", "np.log((np.exp(signed) * y).sum(1))"),
    Case("xp.random_check(x, xp.less(y, 0), rule='scale')", "np.where((y < 0).any(), 0, x)"),
    Case(f"xp.sort(xp.random_permutation({_STATE}, size=c))", f"np.sort({_NUMPYS}.permutation(c))"),
    Case(f"xp.less(xp.random_integers({_STATE}, 0, 9, shape=(r, c)), 9)", f"{_NUMPYS}.integers(9, size=(r, c)) < 9"),
    Case(f"xp.less(xp.random_uniform({_STATE}, shape=(r, c)), 1)", f"{_NUMPYS}.random((r, c)) < 1"),
    Case(f"xp.less(xp.random_normal({_STATE}, shape=(r, c)), 9)", f"{_NUMPYS}.normal(size=(r, c)) < 9"),
    Case(f"xp.greater(xp.random_exponential({_STATE}, shape=(r, c)), 0)", f"{_NUMPYS}.exponential(size=(r, c)) > 0"),
    Case(f"xp.greater(xp.random_bits({_STATE}, shape=(c,)), 0)", f"{_NUMPYS}.bit_generator.random_raw(c) > 0"),
]

CASES = [
    *_BOTH,
    Case("xp.special.psi(above_one)", "torch.digamma(above_one)"),
    Case("xp.special.expit(signed)", "torch.sigmoid(signed)"),
    Case("xp.special.softmax(signed, axis=1)", "torch.softmax(signed, 1)"),
    Case("xp.special.log_softmax(signed, axis=1)", "torch.log_softmax(signed, 1)"),
    Case("xp.from_dlpack(x, copy=True) + 1"),
    *[
        Case(f"xp.random.{ours}.realize().shape", f"{_NUMPYS}.{theirs or ours}.shape")
        for ours, theirs in _DRAWS.items()
    ],
    Case("xp.random.default_rng(7).integers(9, size=c).realize().shape", f"{_NUMPYS}.integers(9, size=c).shape"),
    Case("xp.random.shuffle(w); w.realize().shape", f"{_NUMPYS}.shuffle(w); w.shape"),
]
