"""Public names."""

from ._counting import argwhere, bincount, count_nonzero, flatnonzero, nonzero, repeat
from ._indexing import put_along_axis, take_along_axis
from ._nans import (
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmedian,
    nanmin,
    nanpercentile,
    nanprod,
    nanquantile,
    nanstd,
    nansum,
    nanvar,
)
from ._scans import cumprod, cumsum, cumulative_prod, cumulative_sum, diff
from ._sorting import argsort, digitize, interp, isin, lexsort, searchsorted, sort
from ._statistics import average, corrcoef, cov, histogram, median, percentile, ptp, quantile
from ._unique import unique, unique_all, unique_counts, unique_inverse, unique_values

__all__ = [
    "argsort", "argwhere", "average", "bincount", "corrcoef", "count_nonzero", "cov", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "diff", "digitize", "flatnonzero", "histogram", "interp", "isin", "lexsort",
    "median", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin",
    "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "nonzero", "percentile", "ptp",
    "put_along_axis", "quantile", "repeat", "searchsorted", "sort", "take_along_axis", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip
