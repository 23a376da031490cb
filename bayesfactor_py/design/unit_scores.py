"""The spread of the units' residual scores in the full model: by variance class, and as a matrix.

For complete, balanced data these are the sums of squares and products of the classical tests of
homogeneity and sphericity. Otherwise each unit counts for the information that it has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.error_strata import ErrorStrata, StratumKey
from bayesfactor_py.design.variance_classes import VarianceClasses
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import find_representatives, sum_by_code
from bayesfactor_py.numerics.whitening import RANK_TOLERANCE, compute_whitening

_PATTERN_DECIMALS = 9  # Gram matrices that agree to this precision differ only by rounding


class ClassSquares(NamedTuple):
    """One stratum's sums of squares (classes, k), their df, and the scores in each class."""

    squares: Array
    df: Array
    score_counts: Array


class ScoreScatter(NamedTuple):
    """Sums of products (k, m, m) of scores, whose classical expectation is a multiple of I."""

    matrix: Array
    df: float


class ScoreCovariance(NamedTuple):
    """The covariance of a unit's scores, and the columns of each within-unit *part* of a term."""

    matrix: Array
    columns: dict[Term, Ints]
    within_names: frozenset[str]


def compute_class_squares(
    strata: ErrorStrata, classes: VarianceClasses, key: StratumKey
) -> ClassSquares:
    """Split the sum of squares of the stratum `key` among `classes`."""
    adjusted_for = strata.find_adjustment_keys(key)
    fitted = strata.get_residuals(adjusted_for) - strata.get_residuals([*adjusted_for, key])
    squares = sum_by_code(classes.codes, len(classes), fitted**2)
    score_counts = _sum_by_class(strata, classes, key.unit, strata.get_information(key) > 0)
    # With fewer rows in its units, a class has noisier scores even if its variances are equal.
    information = _sum_by_class(strata, classes, key.unit, strata.get_information(key))
    mean_information = information / np.maximum(score_counts, 1)
    expected = 1 + np.outer(mean_information, strata.estimate_true_variance(key))
    df = _split_df(strata, score_counts, strata.estimate_spread(key).df)
    return ClassSquares(squares / expected, df, score_counts)


def compute_class_residual_squares(
    strata: ErrorStrata, classes: VarianceClasses, unit: Term, within_cell_squares: Array
) -> ClassSquares:
    """Split the residual sum of squares among `classes`, which are constant within `unit`.

    `within_cell_squares` (classes, k) is the part that lies inside the cells.
    """
    residuals = strata.get_residuals(strata.absorbed_keys)
    squares = sum_by_code(classes.codes, len(classes), residuals**2) + within_cell_squares
    score_counts = np.bincount(classes.codes, strata.cells.counts).astype(float)
    for key in strata.absorbed_keys:
        if key.unit == unit:
            score_counts -= _sum_by_class(strata, classes, unit, strata.get_information(key) > 0)
    score_counts = np.maximum(score_counts, 0)
    return ClassSquares(squares, _split_df(strata, score_counts, strata.residual_df), score_counts)


def _sum_by_class(
    strata: ErrorStrata, classes: VarianceClasses, unit: Term, values: np.ndarray
) -> Array:
    """Sum `values` (levels of `unit`, columns) over each class."""
    class_of_level = classes.codes[find_representatives(*strata.cells.get_group_codes(unit))]
    return np.bincount(class_of_level, values.sum(axis=1)).astype(float)


def _split_df(strata: ErrorStrata, score_counts: Array, total_df: int) -> Array:
    """Charge the fixed terms to the classes equally, and other random terms by their sizes."""
    lost_df = max(score_counts.sum() - total_df, 0)
    fixed_df = min(lost_df, strata.fixed_column_count)
    random_df = (lost_df - fixed_df) * score_counts / max(score_counts.sum(), 1)
    return np.asarray(np.maximum(score_counts - fixed_df / len(score_counts) - random_df, 0))


def compute_score_scatter(strata: ErrorStrata, keys: Sequence[StratumKey]) -> ScoreScatter:
    """Whiten each unit's scores for the strata `keys` as if they were independent, and sum them."""
    shared_keys = set.intersection(*(set(strata.find_adjustment_keys(key)) for key in keys))
    adjusted_for = sorted(shared_keys)
    columns, eigenvalues, eigenvectors = strata.compute_adjusted_grams(keys, adjusted_for)
    level_count, width = eigenvalues.shape
    widths = [strata.get_information(key).shape[1] for key in keys]
    variances = np.repeat([strata.estimate_true_variance(key) for key in keys], widths, axis=0)

    # A level's products with the residuals have covariance A + A·G·A, for its Gram matrix A.
    grams = eigenvectors * eigenvalues[:, None] @ eigenvectors.mT
    patterns, pattern_of_level = np.unique(
        grams.round(_PATTERN_DECIMALS) + 0.0, axis=0, return_inverse=True
    )
    covariance = patterns + patterns * variances.T[:, None, None] @ patterns
    whitening = compute_whitening(covariance, symmetric=True)[
        :, pattern_of_level
    ]  # (k, levels, m, m)
    products = (columns.T @ strata.get_residuals(adjusted_for)).T.reshape(-1, level_count, width)
    scores = np.einsum("klij,klj->kli", whitening, products)

    # Levels with lost cells span only some directions, so the expectation is not yet isotropic.
    spanned = eigenvectors * (eigenvalues > 0)[:, None]
    expectation = np.einsum("lik,ljk->ij", spanned, spanned)
    to_isotropic = compute_whitening(expectation, RANK_TOLERANCE * level_count)
    is_observed = to_isotropic.any(axis=0)
    if is_observed.all():
        scores = scores @ compute_whitening(expectation, symmetric=True)
    else:
        scores = scores @ to_isotropic[:, is_observed]
    df = min(strata.estimate_spread(key).df / size for key, size in zip(keys, widths, strict=True))
    return ScoreScatter(scores.mT @ scores, df)


def compute_score_correlation(strata: ErrorStrata, keys: Sequence[StratumKey]) -> ScoreScatter:
    """Scale `compute_score_scatter` to a mean variance of 1 in each of the strata `keys`.

    If some scores cannot be told apart, return the identity with no degrees of freedom.
    """
    scatter, df = compute_score_scatter(strata, keys)
    stratum = index_score_columns(strata, keys)
    if df <= 1 or scatter.shape[1] < len(stratum):
        return ScoreScatter(np.tile(np.eye(len(stratum)), (len(scatter), 1, 1)), 0.0)
    is_same_stratum = stratum[:, None] == stratum
    variances = np.einsum("kii->ki", scatter) @ is_same_stratum / is_same_stratum.sum(axis=0)
    sd = np.sqrt(variances + np.finfo(float).tiny)
    return ScoreScatter(scatter / sd[:, None] / sd[:, :, None], df)


def index_score_columns(strata: ErrorStrata, keys: Sequence[StratumKey]) -> Ints:
    """Return the index among `keys` of each of their scores."""
    return np.repeat(range(len(keys)), [strata.get_information(key).shape[1] for key in keys])


def estimate_block_covariance(strata: ErrorStrata, terms: Sequence[Term]) -> ScoreCovariance:
    """Estimate the covariance of one unit's observed scores for `terms`, for one response."""
    unit = strata.get_unit(terms[0])
    keys = [strata.get_key(term, unit) for term in terms]
    (correlation,), df = compute_score_correlation(strata, keys)
    stratum = index_score_columns(strata, keys)
    sd = np.sqrt([strata.estimate_spread(key).variance[0] for key in keys])[stratum]
    # One more unit, with independent scores, keeps the matrix invertible.
    matrix = (df * correlation + np.eye(len(sd))) / (df + 1) * np.outer(sd, sd)
    columns = {key.within: np.flatnonzero(stratum == index) for index, key in enumerate(keys)}
    return ScoreCovariance(matrix, columns, strata.within_names[unit])
