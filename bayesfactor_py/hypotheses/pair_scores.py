"""The t test of two levels, on one score for each unit: a subject or, with no subjects, a row.

A subject's score in a level is the mean of its cell means in that level, so the cells of the other
factors have equal weight. Between-unit terms are regressed out. With no such terms, this is the
ordinary paired or two-sample t test.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.coding import find_nested_factors
from bayesfactor_py.design.dataset import is_constant
from bayesfactor_py.design.groups import GroupSamples
from bayesfactor_py.errors import DataError
from bayesfactor_py.formula.terms import Term, deduplicate_terms
from bayesfactor_py.hypotheses.subsets import ModelSubset
from bayesfactor_py.models.one_effect import ALTERNATIVE
from bayesfactor_py.models.simple.heteroscedastic import HeteroscedasticSamples
from bayesfactor_py.models.simple.t import CauchyPrior
from bayesfactor_py.models.simple.unequal_variances import UnequalVarianceTTest
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.codes import find_representatives
from bayesfactor_py.numerics.evidence import Evidence

_RESIDUAL_SS_TOLERANCE = 1e-20  # a relative residual sum of squares below this counts as zero


class TStatistic(NamedTuple):
    name: str
    t: float
    effective_n: float
    df: float
    unit_count: int
    evidence: Evidence | None = None  # given if the three statistics do not determine it


class _LevelScores(NamedTuple):
    """The units observed in one level, their scores, and a representative cell of each."""

    units: Ints
    scores: Array
    cell_indices: Ints
    is_complete: bool


@dataclass(frozen=True, eq=False)
class PairScores:
    """The scores in each level of a factor.

    Attributes
    ----------
    between_columns, moderator_columns : ndarray, shape (cells, columns)
        The terms that vary between units, and those of them that the factor interacts with.
    """

    level_names: tuple[str, ...]
    levels: list[_LevelScores]
    between_columns: Array
    moderator_columns: Array

    @classmethod
    def from_subset(cls, subset: ModelSubset, factor: str) -> PairScores | None:
        """Compute the scores; None if the design does not reduce to one score per unit."""
        cells = subset.cells
        unit_names = subset.data.random_names
        if cells.row_precisions is not None or cells.unit_sds:  # the scores' variances differ
            return None
        if len(unit_names) > 1 or find_nested_factors(list(cells.factors), cells.factors)[1]:
            return None
        if (
            not unit_names and len(subset.terms) > 1
        ):  # a refit is exact there, and keeps the g priors
            return None
        if unit_names and any(cells.varies_within(name, unit_names) for name in cells.covariates):
            return None
        within = (
            [name for name in cells.find_within_factors(unit_names) if name != factor]
            if unit_names
            else []
        )
        between = [term for term in subset.fixed_terms if set(term).isdisjoint(within)]
        reduced_terms = [tuple(name for name in term if name != factor) for term in between]

        def build_columns(terms: list[Term]) -> Array:
            blocks = [cells.build_columns(term) for term in deduplicate_terms(filter(None, terms))]
            return np.hstack([np.empty((len(cells), 0)), *blocks])

        return cls(
            level_names=cells.factors[factor].levels,
            levels=_compute_level_scores(subset, factor, within),
            between_columns=build_columns(reduced_terms),
            moderator_columns=build_columns(
                [r for r, term in zip(reduced_terms, between, strict=True) if r != term]
            ),
        )

    def compute_class_t_statistic(
        self, first: int, second: int, rscale: float
    ) -> TStatistic | None:
        """Test units from several variance classes; None if a t test would pool their variances."""
        pair = self.levels[first], self.levels[second]
        if np.array_equal(pair[0].units, pair[1].units):
            is_one_sample = not self.moderator_columns.size
            return self.compute_t_statistic(first, second) if is_one_sample else None
        if self.between_columns.size or np.isin(pair[0].units, pair[1].units).any():
            return None
        if not all(level.is_complete and not is_constant(level.scores) for level in pair):
            return None
        scores = np.r_[pair[0].scores, pair[1].scores]
        groups = GroupSamples(
            "two-sample",
            scores,
            notes=(),
            is_first_group=np.arange(len(scores)) < len(pair[0].scores),
            names=(self.level_names[first], self.level_names[second]),
        )
        samples = HeteroscedasticSamples.from_groups(groups, 0)
        test = UnequalVarianceTTest(samples=samples, prior=CauchyPrior(rscale), regions=(None,))
        log_bf, error = test.compute_log_bf(ALTERNATIVE)
        t, df = samples.compute_welch_t()
        evidence = Evidence.from_exact(np.array([log_bf]), np.array([error]))
        return TStatistic("unequal variances", t, math.nan, df, len(scores), evidence)

    def compute_t_statistic(self, first: int, second: int) -> TStatistic | None:
        """Compute t; None if cells are missing or only some units have both levels."""
        first_level = self.levels[first]
        second_level = self.levels[second]
        if not (first_level.is_complete and second_level.is_complete):
            return None
        if np.array_equal(first_level.units, second_level.units):
            name = "paired"
            scores = first_level.scores - second_level.scores
            contrast = np.ones(len(scores))
            nuisance = self.moderator_columns[first_level.cell_indices]
        elif not np.isin(first_level.units, second_level.units).any():
            name = "two samples"
            cell_indices = np.r_[first_level.cell_indices, second_level.cell_indices]
            scores = np.r_[first_level.scores, second_level.scores]
            contrast = np.repeat([0.5, -0.5], [len(first_level.units), len(second_level.units)])
            interactions = contrast[:, None] * self.moderator_columns[cell_indices]
            nuisance = np.column_stack(
                [np.ones(len(cell_indices)), self.between_columns[cell_indices], interactions]
            )
        else:
            return None
        targets = np.column_stack([scores, contrast])
        coefficients, _, rank, _ = np.linalg.lstsq(nuisance, targets)
        score_residuals, contrast_residuals = (targets - nuisance @ coefficients).T
        effective_n = contrast_residuals @ contrast_residuals
        # An empty cell makes the marginal contrast non-estimable.
        if effective_n < _RESIDUAL_SS_TOLERANCE * len(scores):
            return None
        difference = contrast_residuals @ score_residuals / effective_n
        residual_ss = ((score_residuals - difference * contrast_residuals) ** 2).sum()
        df = len(scores) - int(rank) - 1
        if (
            df < 1
            or is_constant(scores)
            or residual_ss <= _RESIDUAL_SS_TOLERANCE * (scores @ scores)
        ):
            raise DataError(
                f"{self.level_names[first]!r} and {self.level_names[second]!r} cannot be compared: "
                "their rows leave no degrees of freedom, or are fitted perfectly. Merge or drop "
                "such levels."
            )
        t = difference * math.sqrt(effective_n * df / residual_ss)
        return TStatistic(name, t, effective_n, df, len(scores))


def _compute_level_scores(
    subset: ModelSubset, factor: str, within: list[str]
) -> list[_LevelScores]:
    data = subset.data
    cells = subset.cells
    response = data.response - data.response.mean()
    if data.random:
        names = [factor, *data.random]
        finest_codes, finest_count = cells.get_group_codes([*names, *within])
        row_codes = finest_codes[cells.row_to_cell]
        means = np.bincount(row_codes, response) / np.bincount(row_codes)
        group_codes, group_count = cells.get_group_codes(names)
        group_of_mean = group_codes[find_representatives(finest_codes, finest_count)]
        cell_counts = np.bincount(group_of_mean)
        scores = np.bincount(group_of_mean, means) / cell_counts
        cell_indices = find_representatives(group_codes, group_count)
        units = cells.factors[names[1]].codes[cell_indices]
        is_complete = cell_counts == math.prod(len(cells.factors[name].levels) for name in within)
    else:
        scores = response
        cell_indices = cells.row_to_cell
        units = np.arange(len(data))
        is_complete = np.ones(len(data), bool)
    level_codes = cells.factors[factor].codes[cell_indices]
    level_rows = np.split(
        level_codes.argsort(kind="stable"), np.bincount(level_codes).cumsum()[:-1]
    )
    return [
        _LevelScores(units[rows], scores[rows], cell_indices[rows], bool(is_complete[rows].all()))
        for rows in level_rows
    ]
