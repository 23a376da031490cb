"""Counts in categories, against given probabilities p.

Under the alternative the probabilities are Dirichlet(α). With B the multivariate beta function::

    BF = B(α + y) / (B(α) Π pʸ)
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np
from scipy import special

from bayesfactor_py.design.category_counts import CategoryCounts
from bayesfactor_py.formatting import format_estimate, join_truncated
from bayesfactor_py.models.analysis import Analysis, Draws
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.one_effect import NULL
from bayesfactor_py.models.simple.factorials import (
    ROUNDING_ERROR,
    compute_half_deviance,
    compute_log_rising_remainder,
)
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.memory import require_memory

_MAX_PRINTED_VALUES = 8


def _format_values(values: Array) -> str:
    return join_truncated([f"{value:.4g}" for value in values], _MAX_PRINTED_VALUES)


@dataclass(frozen=True, eq=False, kw_only=True)
class MultinomialTest(Analysis):
    """Category counts, with each category's null probability and Dirichlet parameter."""

    reference_index: ClassVar[int | None] = NULL
    kind: ClassVar[str] = "BFmultinomial, Dirichlet"

    tally: CategoryCounts
    null: Array
    concentration: Array

    @property
    def _is_symmetric(self) -> bool:
        return bool(np.ptp(self.concentration) == 0)

    @property
    def _prior_label(self) -> str:
        alpha = self.concentration
        return f"{alpha[0]:.6g}" if self._is_symmetric else f"({_format_values(alpha)})"

    @override
    def format_label(self, index: int) -> str:
        if index != NULL:
            return f"Alt., a={self._prior_label}"
        return (
            "Null, equal p"
            if np.ptp(self.null) == 0
            else f"Null, p = ({_format_values(self.null)})"
        )

    @override
    def format_label_without_prior(self, index: int) -> str:
        return self.format_label(index) if index == NULL else "Alt."

    @override
    def get_model_key(self, index: int) -> Hashable:
        return index, tuple(self.null if index == NULL else self.concentration)

    @override
    def has_same_data(self, other: MultinomialTest) -> bool:
        return np.array_equal(self.tally.counts, other.tally.counts)

    @override
    def format_notes(self) -> list[str]:
        tally = self.tally
        printed_counts = zip(tally.labels, tally.counts[: _MAX_PRINTED_VALUES + 1], strict=False)
        counts = join_truncated(
            [f"{label}: {count:,.0f}" for label, count in printed_counts], _MAX_PRINTED_VALUES
        )
        return [tally.note, f"{len(tally.labels):,} categories ({counts})"]

    @override
    def describe_hypothesis(self, index: int) -> str:
        if index != NULL:
            return "free proportions"
        return "equal proportions" if np.ptp(self.null) == 0 else "the expected proportions"

    @override
    def describe_effect(self) -> str:
        shapes = self.tally.counts + self.concentration
        category = int(np.abs(shapes / shapes.sum() - self.null).argmax())
        estimates = special.betaincinv(
            shapes[category], shapes.sum() - shapes[category], [0.5, 0.025, 0.975]
        )
        return (
            f"The share of category {self.tally.labels[category]} lay furthest from its expected "
            f"{self.null[category]:.3g}, at {format_estimate(*estimates)}"
        )

    @override
    def describe_method(self) -> list[str]:
        return [
            "The Bayesian multinomial test used a Dirichlet prior with a concentration of "
            f"{self._prior_label}."
        ]

    @override
    def get_prior_settings(self) -> dict[str, float]:
        return {"priorConcentration": float(self.concentration[0])} if self._is_symmetric else {}

    @override
    def replace_priors(self, **priors: float) -> MultinomialTest:
        if not self._is_symmetric:
            return self
        return replace(self, concentration=np.full(len(self.null), priors["priorConcentration"]))

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        counts = self.tally.counts
        total = counts.sum(keepdims=True)
        log_bf = compute_half_deviance(counts, total * self.null)
        log_bf += compute_log_rising_remainder(counts, self.concentration).sum()
        log_bf -= compute_log_rising_remainder(total, self.concentration.sum())[0]
        is_alternative = indices != NULL
        return Evidence.from_exact(is_alternative * log_bf, is_alternative * ROUNDING_ERROR)

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        if self.tally.observation_codes is None:
            return super().get_sequential_steps()
        return "n", np.arange(1, len(self.tally.observation_codes) + 1)

    @override
    def take_first_observations(self, count: int) -> MultinomialTest:
        return replace(self, tally=self.tally.take_first_observations(count))

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        names = [f"p[{label}]" for label in self.tally.labels]
        require_memory(draw_count * len(names), f"{draw_count:,} draws", "Use fewer iterations.")
        if index == NULL:
            return Draws(names, np.tile(self.null, (draw_count, 1)))
        return Draws(names, rng.dirichlet(self.tally.counts + self.concentration, draw_count))
