"""Sorting, sets, scans and statistics."""

from ..expressions import Case


def _same(*lines: str) -> list[Case]:
    return [Case(line) for line in lines]


def _beside(lines: dict[str, str]) -> list[Case]:
    return [Case(*pair) for pair in lines.items()]


_ALSO_NODES = [
    *_same("xp.sort(x)", "xp.sort(x, axis=0)", "xp.argsort(places)"),
    *_same("xp.searchsorted(xp.sort(row), x)", "xp.isin(i, columns)", "xp.interp(x, xp.sort(row), row)"),
    *_same("xp.cumulative_sum(x, axis=0)", "xp.cumulative_sum(x, axis=1)", "xp.cumulative_prod(points, axis=1)"),
    *_same("xp.median(x)", "xp.median(x, axis=0)", "xp.quantile(x, 0.3, axis=1)"),
    *_same("xp.take_along_axis(x, places, axis=1)"),
]

OPS = [
    *_ALSO_NODES,
    *_beside({
        "xp.flatnonzero(x, size=r * c)": "np.flatnonzero(x)",
        "xp.bincount(at_rows, size=r)": "np.bincount(at_rows, minlength=r)",
        "xp.repeat(row, columns, size=c * (c - 1) // 2)": "np.repeat(row, columns)",
        "xp.lexsort(j)": "",
        "xp.require(x, y, message='y has a zero')": "x * y.all()",
    }),
]  # fmt: skip

_NANS = (
    "nansum(z)", "nanprod(z * 0 + 1, axis=0)", "nanmean(z, axis=0)", "nanvar(z, axis=1)", "nanstd(z)", "nanmax(z)",
    "nanmax(z, axis=0)", "nanmin(z, axis=1)", "nanargmax(z, axis=1)", "nanargmin(z)", "nanmedian(z, axis=1)",
    "nanquantile(z, 0.3)", "nanpercentile(z, 30, axis=0)", "nancumsum(z, axis=1)", "nancumprod(z * 0 + 1, axis=0)",
)  # fmt: skip

CASES = [
    *_ALSO_NODES,
    *_same("xp.sort(x, axis=None)", "xp.sort(points)", "xp.sort(i)", "xp.argsort(x, stable=True)"),
    *_same("xp.argsort(x, axis=None, stable=True)", "xp.searchsorted(xp.sort(x, axis=None), y[:99])"),
    *(Case(line, dtype="float64") for line in ("xp.sort(x)", "xp.argsort(x, stable=True)", "xp.cumsum(x)")),
    *_same("xp.digitize(x, [0.2, 0.4, 0.5])", "xp.isin(j, [2, 7])", "xp.isin(i, i[::2])"),
    *_same("xp.unique(x)", "xp.unique(j)", "xp.unique(j[:, :3], axis=0)", "xp.unique_counts(i)", "xp.unique_all(i)"),
    *_same("xp.unique_inverse(j)", "xp.lexsort(points[:99_999].T)"),
    Case("xp.unique_values(i)", "np.sort(np.unique_values(i))"),
    *_same("xp.nonzero(p)", "xp.flatnonzero(p)", "xp.flatnonzero(x > 0.89)", "xp.argwhere(p)", "x[x > 0.89]"),
    *_same("xp.count_nonzero(x)", "xp.count_nonzero(p)", "xp.count_nonzero(p, axis=0)", "w[x > 0.5] += 1"),
    *_same("xp.repeat(x, 2)", "xp.repeat(x, 3, axis=0)", "xp.repeat(x, j.ravel())", "xp.repeat(x, j[:, 0], axis=0)"),
    *_same("xp.put_along_axis(w, places, y, axis=1); w"),
    *_same("xp.cumsum(x)", "xp.cumsum(p)", "xp.cumsum(points, axis=0)", "xp.cumprod(cube, axis=1)"),
    *_same("xp.diff(x)", "xp.diff(x, 2, axis=0)", "xp.bincount(j.ravel())", "xp.bincount(i.ravel(), x.ravel())"),
    *_same("xp.histogram(x)", "xp.histogram(x, 1000, (0, 1))", "xp.percentile(x, [5, 50, 95])", "xp.ptp(x, axis=1)"),
    *_same("xp.average(x, axis=1, weights=row)", "xp.cov(a)", "xp.cov(points, rowvar=False)", "xp.corrcoef(a)"),
    *(Case(f"z = xp.where(x > 0.8, np.nan, x); xp.{call}") for call in _NANS),
]
