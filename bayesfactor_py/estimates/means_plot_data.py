"""The data for a plot of means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates import means
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.grid import add_parent_factors
from bayesfactor_py.estimates.observed import (
    build_level_labels,
    compute_observed_means,
    compute_unit_scores,
)
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array, Ints

_COVARIATE_POINT_COUNT = 41  # enough for a smooth curve


@dataclass(frozen=True, eq=False)
class MeansPlotData:
    """The tables of a means plot. `by` names factors and at most one covariate, the x axis."""

    analysis: TermAnalysis
    by: Sequence[str] | None
    scale: str
    level: float
    within_subject: bool

    @cached_property
    def _numeric_columns(self) -> dict[str, Array]:
        return self.analysis.data.source_columns | self.analysis.data.covariates

    @cached_property
    def _variable_names(self) -> list[str]:
        if self.by is not None:
            return list(self.by)
        factors = self.analysis.data.factors
        largest_first = sorted(
            self.analysis.cells.fixed_factors, key=lambda n: -len(factors[n].levels)
        )
        return largest_first or list(self._numeric_columns)[:1]

    @cached_property
    def _covariate(self) -> str | None:
        if not self._variable_names:
            raise BayesFactorError("There is no fixed factor to plot. Use plot_estimates().")
        return next((name for name in self._variable_names if name in self._numeric_columns), None)

    @cached_property
    def _factor_names(self) -> list[str]:
        return add_parent_factors(
            [n for n in self._variable_names if n != self._covariate], [self.analysis]
        )

    @property
    def joins_means(self) -> bool:
        """Whether a line between means stands for something: an order, or the same subjects."""
        if self._covariate or self.scale == "categories":
            return True
        name = self._factor_names[0]
        return self.analysis.data.factors[name].is_ordinal or name in self._within_factors

    @property
    def quantity_label(self) -> str:
        if self.scale == "categories":
            return "Probability"
        if self.scale == "original" and self.analysis.family.is_normal:
            return self.analysis.specification.formula.responses[0].columns[0]
        return (
            self.analysis.family.predictor_in_words
            if self.scale == "link"
            else self.analysis.family.quantity
        )

    @property
    def _within_factors(self) -> list[str]:
        subject = self.analysis.data.random_names[:1]
        return self.analysis.cells.find_within_factors(subject) if subject else []

    def _require_within_factors(self) -> list[str]:
        within = self._within_factors
        if self._covariate or set(within).isdisjoint(self._factor_names):
            raise BayesFactorError(
                "within_subject needs a factor that varies within subjects, and no covariate."
            )
        return within

    def compute_estimated_means(
        self, posterior: AveragedPosterior
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the cell labels, with the x-axis variable first, and their posterior summaries."""
        at = None
        if self._covariate:
            values = self._numeric_columns[self._covariate]
            at = {self._covariate: np.linspace(values.min(), values.max(), _COVARIATE_POINT_COUNT)}
        if self.within_subject:
            table = means.summarise_within_subject_means(
                posterior,
                self._factor_names,
                self._require_within_factors(),
                self.level,
                self.scale,
            )
        else:
            table = means.summarise_means(posterior, self._factor_names, at, self.level, self.scale)
        labels = table.iloc[:, : table.columns.get_loc("mean")]
        if self.scale == "categories":  # the categories are on the axis, or else they are the lines
            labels = labels.set_axis(
                [*labels.columns[:-1], self.analysis.data.response_name], axis=1
            )
        leading_count = bool(at) + (self.scale == "categories")
        return labels.iloc[:, np.roll(range(labels.shape[1]), leading_count)], table

    def compute_observed_means(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        if self._covariate:
            raise BayesFactorError("Along a covariate, show the data with points=True.")
        if self.within_subject:
            self._require_within_factors()
        labels, table = compute_observed_means(
            self.analysis, self._factor_names, self.level, within_subject=self.within_subject
        )
        return labels, table.apply(self._convert_to_scale)

    def compute_data_points(self) -> tuple[pd.DataFrame, Array, Ints | None]:
        """Return labels and values, and each point's subject if that varies along the x axis."""
        data = self.analysis.data
        if not self._covariate:
            scores = compute_unit_scores(self.analysis, self._factor_names)
            is_within = self._factor_names[0] in self._within_factors
            subjects = scores.factors[data.random_names[0]].codes if is_within else None
            values = self._convert_to_scale(scores.response)
            return build_level_labels(scores, self._factor_names), values, subjects
        labels = build_level_labels(data, self._factor_names).assign(
            **{self._covariate: self._numeric_columns[self._covariate]}
        )
        values = self._convert_to_scale(self.analysis.family.score_response(data.response))
        subjects = data.factors[data.random_names[0]].codes if data.random_names else None
        # Trials at one value, or in conditions that are not shown, would make a zigzag.
        if subjects is not None and labels.assign(**{"": subjects}).duplicated().any():
            subjects = None
        return labels, values, subjects

    def _convert_to_scale(self, values: Array) -> Array:
        if self.scale == "link" and not self.analysis.family.is_normal:
            raise BayesFactorError(
                "The data have no values on the scale of the link. Leave scale out."
            )
        return (
            self.analysis.invert_response_transform(values) if self.scale == "original" else values
        )
