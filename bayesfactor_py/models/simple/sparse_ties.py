"""Correlations of variables that are nearly all one value, such as rare events.

Under permutation, the standardised sum of the products of two sets of scores is then close to a
Poisson count, whose tail is far longer than the normal's. With γ its skewness, the signed root of
the Poisson deviance is standard normal again::

    z*² = 2((1 + γz)·log(1 + γz) − γz) / γ²
"""

import math

import numpy as np

from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array, Mask

# The correction's weight rises linearly between these skewnesses. Below the first, the published
# test is unchanged: at z = 3 it overstates a Bayes factor by less than twofold.
_NEGLIGIBLE_SKEWNESS = 0.2
_FULL_SKEWNESS = 0.4
# Of γz; below this the deviance is z², and its formula suffers cancellation.
_MIN_SKEWED_STATISTIC = 1e-4
# A larger bias of Pearson's log Bayes factor raises DataError.
_MAX_LOG_OVERSTATEMENT = math.log(10)
# With a larger expected count in every cell, a 2×2 table is not sparse.
_MIN_EXPECTED_COUNT = 1


def compute_tail_shrinkage(scores: Array, statistic: float) -> float:
    """Compute z*/z, for `scores` of shape (2, n) and their standardised `statistic` z."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    standardised = centred / centred.std(axis=1, keepdims=True)
    squares = standardised * standardised
    n = scores.shape[1]
    skewness = math.copysign(1, statistic) * (squares * standardised).mean(axis=1).prod() / n**0.5
    # Rare values on both sides have no skewness. A Poisson's excess kurtosis is its γ².
    excess_kurtosis = ((squares * squares).mean(axis=1) - 3).clip(min=0).prod() / n
    skewness = max(skewness, math.sqrt(excess_kurtosis))
    weight = np.interp(skewness, [_NEGLIGIBLE_SKEWNESS, _FULL_SKEWNESS], [0, 1])
    skewed_statistic = weight * skewness * abs(statistic)
    if skewed_statistic < _MIN_SKEWED_STATISTIC:
        return 1.0
    return (
        math.sqrt(2 * ((1 + skewed_statistic) * math.log1p(skewed_statistic) - skewed_statistic))
        / skewed_statistic
    )


def has_two_values(values: Array) -> bool:
    """Return whether every non-NaN value equals the minimum or the maximum."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return not ((values > low) & (values < high)).any()


def check_not_sparse_table(pairs: Array, r: float, alternative: str = "kind='kendall'") -> None:
    """Raise DataError if `pairs` form a 2×2 table too sparse for a normal model of their `r`."""
    if not all(map(has_two_values, pairs)):
        return
    is_high = pairs > pairs.min(axis=1, keepdims=True)
    statistic = r * math.sqrt(pairs.shape[1] - 1)
    overstatement = statistic**2 / 2 * (1 - compute_tail_shrinkage(is_high * 1.0, statistic) ** 2)
    min_expected_count = _compute_min_expected_count(is_high)
    if min_expected_count < _MIN_EXPECTED_COUNT and overstatement > _MAX_LOG_OVERSTATEMENT:
        raise _build_sparse_table_error(min_expected_count, alternative)


def check_not_sparse_groups(groups: GroupSamples, *, compares_variances: bool) -> None:
    """Raise DataError if two samples of a two-valued outcome form too sparse a 2×2 table."""
    if groups.design != "two-sample" or not len(groups.values) or not has_two_values(groups.values):
        return
    is_high = np.array([groups.values > groups.values.min(), groups.is_first_group])
    table = np.bincount(2 * is_high[0] + is_high[1], minlength=4).reshape(2, 2)  # (values, groups)
    min_expected_count = _compute_min_expected_count(is_high)
    if not min_expected_count:  # a constant outcome or an empty group, which the test reports
        return
    if not compares_variances:
        check_not_sparse_table(is_high * 1.0, float(np.corrcoef(is_high)[0, 1]), "")
    elif table.all() and min_expected_count < _MIN_EXPECTED_COUNT:
        # The table's maximum likelihood ratio bounds the evidence that the data can give.
        sizes = table.sum(axis=0)
        rates = table / sizes
        max_log_ratio = (table * np.log(rates / (table.sum(axis=1) / sizes.sum())[:, None])).sum()
        variances = rates.prod(axis=0)
        normal_log_ratio = sizes @ np.log(np.average(variances, weights=sizes) / variances) / 2
        if normal_log_ratio - max_log_ratio > _MAX_LOG_OVERSTATEMENT:
            raise _build_sparse_table_error(min_expected_count, "")


def _compute_min_expected_count(is_high: Mask) -> float:
    """Compute the smallest expected count of the 2×2 table of `is_high`, shape (2, n)."""
    rates = is_high.mean(axis=1)
    return float(np.minimum(rates, 1 - rates).prod() * is_high.shape[1])


def _build_sparse_table_error(min_expected_count: float, alternative: str) -> DataError:
    return DataError(
        f"Both variables have two values, and {min_expected_count:.2g} rows are expected to have "
        "the rarer one of each, so a normal model would overstate the evidence. "
        f"Use contingencyTableBF{alternative and ', or '}{alternative}."
    )
