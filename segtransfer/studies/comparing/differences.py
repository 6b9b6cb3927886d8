"""Test the difference of two groups on their units' values, and allow for many such tests."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from segtransfer._types import Array

WELCH, PAIRED = "Welch's t-test", "paired t-test"
OVERLAPPING = "t-test for partially overlapping samples"


def mean_interval(values: pd.Series) -> tuple[float, float]:
    """Return the 95 % interval of a group's mean, or NaN for a single unit."""
    if len(values) < 2:
        return math.nan, math.nan
    reach = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return values.mean() - reach, values.mean() + reach


def difference(group: pd.Series, reference: pd.Series) -> dict[str, Any]:
    """Compare two groups' values, which are indexed by unit. A unit that is in both is paired.

    With one unit in a group, or no spread at all, there is a difference but no test.
    """
    pairs = group.index.intersection(reference.index)
    row = {"difference": group.mean() - reference.mean(), "low": math.nan, "high": math.nan}
    row |= {"p": math.nan, "test": "none", "pairs": len(pairs)}
    if min(len(group), len(reference)) < 2:
        return row
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of equal values
        if len(pairs) == len(group) == len(reference):
            test, result = PAIRED, stats.ttest_rel(group[pairs], reference[pairs])
            (low, high), p = result.confidence_interval(), result.pvalue
        else:
            test, result = WELCH, stats.ttest_ind(group, reference, equal_var=False)
            (low, high), p = result.confidence_interval(), result.pvalue
            if len(pairs) > 2:  # two pairs always correlate perfectly
                test, (low, high, p) = OVERLAPPING, _overlapping(group, reference, pairs, result.df)
    if not high - low > 1e-12 * abs(reference.mean()):
        return row
    return row | {"low": low, "high": high, "p": p, "test": test}


def _overlapping(
    group: pd.Series, reference: pd.Series, pairs: pd.Index, welch_freedom: float
) -> tuple[float, float, float]:
    """Welch's test with the pairs' covariance taken off its variance (Derrick et al. 2017).

    The degrees of freedom run from the paired test's to Welch's, as fewer units are paired.
    """
    sizes = len(group), len(reference)
    correlation = np.nan_to_num(group[pairs].corr(reference[pairs]))
    shared = correlation * group.std() * reference.std() * len(pairs) / math.prod(sizes)
    error = math.sqrt(max(group.sem() ** 2 + reference.sem() ** 2 - 2 * shared, 0))
    unpaired = 1 - 2 * len(pairs) / sum(sizes)
    freedom = (1 - unpaired) * (len(pairs) - 1) + unpaired * welch_freedom
    estimate, reach = group.mean() - reference.mean(), stats.t.ppf(0.975, freedom) * error
    p = 2 * stats.t.sf(abs(estimate) / error, freedom) if error else math.nan
    return estimate - reach, estimate + reach, p


def holm(p: Array) -> Array:
    """Adjust p-values so that the chance of any false finding stays within the level."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
