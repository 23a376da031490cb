"""The QR factor of centred covariates, which gives their prior precision and their collinearity.

With R that factor, R'R = X'X / N is the precision of the Zellner-Siow prior at g = 1. Each diagonal
entry of R, a *pivot*, is the SD of a column's residual on the columns before it.
"""

from collections.abc import Sequence

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.terms import Term, classify_term, format_term_label
from bayesfactor_py.numerics.arrays import Array, Ints

_MIN_RELATIVE_PIVOT = 1e-6  # of a column's SD; below it, rounding error dominates (X'X)⁻¹
_ZERO_SD_TOLERANCE = 1e-14  # a product of standardised covariates with a smaller SD is constant


def factorise_covariates(columns: Array, precisions: Array) -> Array:
    """Return the triangular R (p, p) of the centred `columns` (n, p), weighted by `precisions`."""
    weights = precisions / precisions.sum()
    centred = columns - weights @ columns
    centred *= np.sqrt(weights)[:, None]
    r_factor = np.zeros((columns.shape[1], columns.shape[1]))
    r_factor[: len(centred)] = np.linalg.qr(centred, mode="r")
    return r_factor


def check_pivots(
    pivots: Array,
    column_sd: Array,
    term_of_column: Ints,
    labels: Sequence[str],
    rounding: float = 0.0,
) -> None:
    """Raise `DataError` if a column is collinear with earlier ones, in any of a batch of models.

    The arrays have shape (models, columns), and `term_of_column` indexes `labels`. `rounding` is
    the relative error of the data, if they were stored with less than double precision.
    """
    tolerance = max(rounding, _MIN_RELATIVE_PIVOT)
    is_dependent = pivots <= tolerance * column_sd + _ZERO_SD_TOLERANCE
    if not is_dependent.any():
        return
    model, column = np.argwhere(is_dependent)[0]
    *others, last = (labels[term] for term in term_of_column[model, : column + 1])
    raise DataError(
        f"The covariate term {last!r} is collinear with "
        f"{', '.join(dict.fromkeys(['the intercept', *others]))}: it adds no information of "
        "its own, or there are too few rows for it. Leave one of them out."
    )


def factorise_covariate_terms(
    cells: DesignCells,
    terms: Sequence[Term],
    *,
    rounding: float = 0.0,
    max_columns: int | None = None,
) -> Array:
    """Return R for the first `max_columns` columns of `terms`, which must not be collinear."""
    blocks = [cells.build_columns(term) for term in terms]
    term_of_column = np.arange(len(terms)).repeat([block.shape[1] for block in blocks])
    r_factor = factorise_covariates(np.hstack(blocks)[:, :max_columns], cells.precisions)
    check_pivots(
        np.abs(r_factor.diagonal())[None],
        np.linalg.norm(r_factor, axis=0)[None],
        term_of_column[None],
        [format_term_label(term) for term in terms],
        rounding,
    )
    return r_factor


def check_covariates_independent(
    cells: DesignCells, terms: Sequence[Term], rounding: float
) -> None:
    """Reject collinear fixed covariate terms, to within the relative error `rounding`."""
    terms = [
        term for term in terms if classify_term(term, cells.covariates, cells.random) == "covariate"
    ]
    if terms:
        # There may be more columns than rows, provided that no one model has them all.
        factorise_covariate_terms(cells, terms, rounding=rounding, max_columns=len(cells) - 1)
