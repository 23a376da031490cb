"""Distinguish a column of group codes from a second sample of the outcome.

A small number of distinct values is not sufficient, since ratings and counts also have few. Codes
must also meet one of three criteria that a sample of the outcome would not:

- they run in blocks or in a cycle, while the outcome does not;
- the outcome is on a different scale;
- they split the rows evenly between common codes, and exclude frequent values of the outcome.
"""

import math

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask

_MIN_ROWS = 6  # with fewer rows, any pattern is plausible by chance
_MAX_GROUPS = 6
_SHORT_PREFIX_ROWS = 16  # enough to detect that a measurement has too many distinct values
_LONG_PREFIX_ROWS = 64  # enough to contain every frequent value of a rating
_FALSE_POSITIVE_RATE = 0.002  # maximum probability that a real sample meets a criterion
_MISSING_CODES = (-999, -99, -9, 99, 999)
_MAX_MISSING_FRACTION = 0.25  # of the rows: a more frequent missing-value code is a group
_COMMON_FIRST_CODES = (-1, -0.5, 0, 1)
_MAX_RATING_LEVELS = 11  # 0 to 10
_MIN_GROUP_FRACTION = 0.25  # of the rows, in the smaller of two groups that were assigned at random


def is_probably_group_codes(column: Array, outcome: Array) -> bool:
    """Return whether `column` appears to contain the group code of each value of `outcome`."""
    if len(column) != len(outcome) or len(column) < _MIN_ROWS:
        return False
    if _is_sample_by_prefix(column, outcome):
        return False

    is_observed = ~np.isnan(column)
    is_marked_missing = np.isin(column, _MISSING_CODES)
    if is_marked_missing.mean() <= _MAX_MISSING_FRACTION:
        is_observed &= ~is_marked_missing
    codes = column[is_observed]
    outcome = outcome[~np.isnan(outcome)]
    levels, group_sizes = np.unique(codes, return_counts=True)
    if not 2 <= len(levels) <= min(_MAX_GROUPS, len(codes) / 2):
        return False
    if len(levels) > 2 and not _is_integer_valued(levels):
        return False

    outcome_levels = np.unique(outcome)
    is_patterned = _is_blocked_or_cyclic(column, len(levels), is_observed)
    if is_patterned and _compute_block_probability(group_sizes) < _FALSE_POSITIVE_RATE:
        all_observed = np.ones(len(outcome), bool)
        if not _is_blocked_or_cyclic(outcome, len(outcome_levels), all_observed):
            return True
    if len(outcome_levels) <= len(levels):
        return False
    if _compute_exclusion_probability(len(codes), levels, outcome) >= _FALSE_POSITIVE_RATE:
        return False
    is_balanced = _is_balanced(group_sizes, missing_count=len(column) - len(codes))
    if not _is_integer_valued(2 * outcome_levels):  # halves may be means of two ratings
        return True
    if len(outcome_levels) > _MAX_RATING_LEVELS or outcome_levels[0] > _MAX_RATING_LEVELS:
        return len(levels) == 2 or is_balanced or bool(group_sizes.min() >= group_sizes.max() / 2)
    return is_balanced and levels[0] in _COMMON_FIRST_CODES


def _is_sample_by_prefix(column: Array, outcome: Array) -> bool:
    """Return whether the first rows rule out every criterion (the usual, fast path)."""
    if (
        len(_find_distinct_values(column[:_SHORT_PREFIX_ROWS])) > _MAX_GROUPS + 1
    ):  # one may be a code for missing
        return True
    prefix = column[:_LONG_PREFIX_ROWS]
    prefix_values = _find_distinct_values(prefix)
    if not _find_distinct_values(
        outcome[:_LONG_PREFIX_ROWS]
    ) <= prefix_values or not prefix_values.isdisjoint(_MISSING_CODES):
        return False
    return not _is_blocked_or_cyclic(prefix, len(prefix_values), ~np.isnan(prefix))


def _find_distinct_values(values: Array) -> set[float]:
    return {value for value in set(values.tolist()) if not math.isnan(value)}


def _is_integer_valued(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _is_blocked_or_cyclic(column: Array, level_count: int, is_observed: Mask) -> bool:
    """Return whether each level forms one contiguous block, or the levels repeat cyclically."""
    observed = column[is_observed]
    if not len(observed) or np.count_nonzero(observed[1:] != observed[:-1]) < level_count:
        return True
    is_repeat = column[level_count:] == column[:-level_count]
    is_comparable = is_observed[level_count:] & is_observed[:-level_count]
    return bool(is_comparable.any() and is_repeat[is_comparable].all())


def _compute_block_probability(group_sizes: Ints) -> float:
    """Compute the fraction of permutations in which each level forms one contiguous block."""
    log_permutations = math.lgamma(group_sizes.sum() + 1) - sum(
        math.lgamma(size + 1) for size in group_sizes
    )
    return math.exp(math.lgamma(len(group_sizes) + 1) - log_permutations)


def _compute_exclusion_probability(draw_count: int, levels: Array, outcome: Array) -> float:
    """Compute the probability that `draw_count` draws from the pooled columns are in `levels`."""
    matching_count = draw_count + int(np.isin(outcome, levels).sum())
    pooled_count = draw_count + len(outcome)
    log_matching_draws = math.lgamma(matching_count + 1) - math.lgamma(
        matching_count - draw_count + 1
    )
    log_all_draws = math.lgamma(pooled_count + 1) - math.lgamma(pooled_count - draw_count + 1)
    return math.exp(log_matching_draws - log_all_draws)


def _is_balanced(group_sizes: Ints, missing_count: int) -> bool:
    """Return whether `group_sizes` are as equal as in a designed experiment.

    The test is strict for three or more groups, because ratings are often roughly balanced.
    """
    if len(group_sizes) == 2:
        return bool(group_sizes.min() >= _MIN_GROUP_FRACTION * group_sizes.sum())
    return bool(np.ptp(group_sizes) <= missing_count)
