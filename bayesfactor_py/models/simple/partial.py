"""A correlation given covariates (Kucharský, Wagenmakers, van den Bergh and Ly, 2023).

With k covariates, the likelihood of the partial ρ is that of a zero-order correlation of n − k
pairs, whose r is that of the two variables' residuals.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np

from bayesfactor_py.errors import DataError
from bayesfactor_py.models.simple.correlation import (
    MIN_PAIRS,
    PearsonTest,
    SampleCorrelation,
    validate_pairs,
)
from bayesfactor_py.numerics.arrays import Array, Ints

_RANK_TOLERANCE = 1e-10  # a relative residual or singular value below this is rounding error


def compute_partial_correlation(pairs: Array, covariates: Array) -> SampleCorrelation:
    """Compute the correlation of y and x (2, n) given `covariates` (k, n).

    Linearly dependent covariates do not reduce the effective n.
    """
    n = pairs.shape[1]
    validate_pairs(pairs)
    residuals, rank = compute_residuals(pairs, covariates)
    if n - rank < MIN_PAIRS:
        raise DataError(
            f"{n} complete rows are too few for a correlation given {len(covariates)} columns of "
            f"covariates: it needs {MIN_PAIRS} more rows than columns. Use fewer covariates."
        )
    for name, values in zip("yx", residuals, strict=True):
        if np.abs(values).max() < _RANK_TOLERANCE:
            raise DataError(
                f"The covariates determine {name} exactly, so its residuals are all zero. "
                "Remove it, and the columns that it was computed from, from partial."
            )
    return SampleCorrelation.from_pairs(residuals)._replace(n=n - rank)


def compute_residuals(rows: Array, covariates: Array) -> tuple[Array, int]:
    """Regress `rows`, scaled to about 1, on `covariates`. Also return the covariates' rank."""
    standardised = _standardise_rows(rows).T
    basis = _standardise_rows(covariates).T
    coefficients, _, rank, _ = np.linalg.lstsq(basis, standardised, _RANK_TOLERANCE)
    return (standardised - basis @ coefficients).T, int(rank)


def _standardise_rows(rows: Array) -> Array:
    """Centre each row, and scale it to about 1 unless it is constant."""
    shifted = rows - rows[:, :1]
    max_magnitude = np.abs(shifted).max(axis=1, keepdims=True)
    scaled = shifted / np.where(max_magnitude > 0, max_magnitude, 1)
    return scaled - scaled.mean(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartialCorrelationTest(PearsonTest):
    """Pairs (2, n), covariates (k, n), and the partial correlation."""

    kind: ClassVar[str] = "BFcorrelation, partial, Jeffreys-beta*"
    effect_name: ClassVar[str] = "Partial correlation ρ"

    pairs: Array
    covariates: Array

    @property
    @override
    def name(self) -> str:
        return "partial correlation test"

    @override
    def format_notes(self) -> list[str]:
        return [*self.description, f"partial r = {self.sample.r:.3f}"]

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        row_count = self.pairs.shape[1]
        return "n", np.arange(MIN_PAIRS + row_count - self.sample.n, row_count + 1)

    @override
    def take_first_observations(self, count: int) -> PartialCorrelationTest:
        pairs = self.pairs[:, :count]
        covariates = self.covariates[:, :count]
        sample = compute_partial_correlation(pairs, covariates)
        return replace(self, sample=sample, pairs=pairs, covariates=covariates, description=())
