"""Choose between the two-sample t tests with one variance and with two."""

import math
from functools import partial

import numpy as np

from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.models.assumptions.choice import AUTO, MIN_SE_RATIO, Choice, Departure, Setting
from bayesfactor_py.models.assumptions.homogeneity import (
    describe_equal_variances,
    measure_heterogeneity,
)
from bayesfactor_py.models.covariance.rounding import fill_constant_squares
from bayesfactor_py.numerics.arrays import Array, Mask

_EQUAL_VARIANCES = describe_equal_variances("group")
_DIFFERENCE = np.array([[1.0], [-1.0]])


def choose_variances(groups: GroupSamples, setting: Setting) -> Choice:
    """Choose for two samples. With equal sizes the choice never depends on the data."""
    measure = partial(_measure_samples, groups)
    if setting != AUTO:
        return Choice(_EQUAL_VARIANCES, setting, not setting, measure)
    has_equal_sizes = 2 * np.count_nonzero(groups.is_first_group) == len(groups.values)
    # The evidence takes as long as the test itself, so it is computed only where it can matter.
    can_matter = not has_equal_sizes and _compute_se_ratio(*_summarise(groups)) > MIN_SE_RATIO
    return Choice(_EQUAL_VARIANCES, setting, bool(can_matter and measure().is_decisive[0]), measure)


def measure_variances(sizes: Array, variances: Array) -> Departure:
    """Measure the departures of k pairs of samples, of `sizes` (2,) and `variances` (2, k)."""
    return measure_heterogeneity((sizes - 1)[:, None] * variances, sizes - 1, sizes, [_DIFFERENCE])


def select_unequal_variances(sizes: Array, variances: Array) -> Mask:
    """Return the automatic choice for k pairs of samples, as `measure_variances` takes them."""
    is_relaxed = (sizes[0] != sizes[1]) & (_compute_se_ratio(sizes, variances) > MIN_SE_RATIO)
    if is_relaxed.any():
        is_relaxed[is_relaxed] = measure_variances(sizes, variances[:, is_relaxed]).is_decisive
    return np.asarray(is_relaxed)


def _measure_samples(groups: GroupSamples) -> Departure:
    sizes, variances = _summarise(groups)
    return measure_variances(sizes, variances[:, None])


def _summarise(groups: GroupSamples) -> tuple[Array, Array]:
    """Return the samples' sizes, and their variances in units of the variance of all the values."""
    values = groups.values / 2.0 ** math.frexp(np.abs(groups.values).max())[1]
    codes = groups.is_first_group.astype(np.intp)
    sizes = np.bincount(codes).astype(float)
    values = values - values[0]
    values /= values.std(ddof=1)
    deviations = values - (np.bincount(codes, values) / sizes)[codes]
    squares = np.bincount(codes, deviations**2).astype(float)
    squares = fill_constant_squares(squares[:, None], sizes - 1, values[:, None])[:, 0]
    return sizes, squares / np.maximum(sizes - 1, 1)


def _compute_se_ratio(sizes: Array, variances: Array) -> Array:
    """Return the factor between Welch's and Student's standard errors."""
    pooled = (sizes - 1) @ variances / (sizes.sum() - 2)
    ratio = (1 / sizes) @ variances / (pooled * (1 / sizes).sum())
    return np.asarray(np.sqrt(np.maximum(ratio, 1 / ratio)))
