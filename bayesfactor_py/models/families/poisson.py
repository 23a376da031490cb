"""Counts whose variance is their mean."""

from typing import Any, override

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy import stats

from bayesfactor_py.models.families.counts import MAX_LOG_MEAN, CountFamily
from bayesfactor_py.models.families.generalised import Observations, Smoothing
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array

_VARIANCE_RATIO = "variance / mean"


class Poisson(CountFamily):
    """y ~ Poisson(exp(offset + μ + η))."""

    name = "poisson"
    models_name = "Poisson models"

    @override
    def canonicalise_observations(self, observations: Observations) -> tuple[Observations, int]:
        """Sum each row's counts and exposures, which are sufficient.

        That multiplies the likelihood and the null evidence by the same constant.
        """
        row, value, frequency, offset = observations
        totals = np.bincount(row, frequency * value).astype(float)
        log_exposures = np.log(np.bincount(row, frequency * np.exp(offset)))
        return Observations(np.arange(len(totals)), totals, np.ones(len(totals)), log_exposures), 1

    @override
    def compute_log_likelihood(
        self, observations: Observations, t: Array, parameters: Array
    ) -> Array:
        counts = observations.value[:, None, None]
        log_mean = t + observations.offset[:, None, None].astype(t.dtype)
        np.minimum(log_mean, MAX_LOG_MEAN, out=log_mean)
        result = np.exp(log_mean)
        log_mean *= counts.astype(t.dtype)
        np.subtract(log_mean, result, out=result)
        result -= special.gammaln(counts + 1).astype(t.dtype)
        return result

    @override
    def compute_derivatives(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array]:
        _, value, frequency, offset = (column[:, None] for column in observations)
        log_mean = np.minimum(t + offset + smoothing.offsets, MAX_LOG_MEAN)
        means = smoothing.average_nodes(np.exp(log_mean))
        return frequency * (value - means), frequency * means

    @override
    def compute_log_prior(self, parameters: Array) -> Array:
        return np.zeros_like(parameters[0])

    # The offsets include the pooled rate, so at η = 0, exp(α) ~ Gamma(total, rate=total).

    @override
    def fit_null(self, observations: Observations) -> Array:
        return np.zeros(1)

    @override
    def compute_null_evidence(self, observations: Observations) -> float:
        _, value, frequency, offset = observations
        total = frequency @ value
        constant = frequency @ (value * offset - special.gammaln(value + 1))
        return float(constant + special.gammaln(total) - total * np.log(total))

    @override
    def sample_null(
        self, observations: Observations, count: int, rng: np.random.Generator
    ) -> Array:
        total = observations.frequency @ observations.value
        return np.log(rng.gamma(total, 1 / total, (1, count)))

    @override
    def build_count_distribution(self, predictor: Array, draws: TermDraws) -> Any:
        return stats.poisson(self.apply_inverse_link(predictor, draws))

    @override
    def compute_fit_terms(
        self, response: Array, predictor: Array, draws: TermDraws
    ) -> dict[str, Array]:
        """Add the mean squared Pearson residual."""
        means = np.maximum(self.apply_inverse_link(predictor, draws), np.finfo(float).tiny)
        ratio = (response - means) ** 2 / means / len(self.data)
        return {_VARIANCE_RATIO: ratio} | super().compute_fit_terms(response, predictor, draws)

    @override
    def format_notes(self) -> list[str]:
        caution = (
            "Counts that vary more than a Poisson's inflate these Bayes factors. check_fit() tests "
            "that, and family='count' allows for it."
        )
        return [*super().format_notes(), caution]

    @override
    def describe_fit(self, table: pd.DataFrame) -> list[str]:
        observed, lower, upper = table.loc[_VARIANCE_RATIO, ["observed", "lower", "upper"]]
        verdict = ", so the counts were overdispersed and the evidence for effects is overstated"
        sentence = (
            f"The residual variance was {observed:,.2f} times the mean, where the model predicted "
            f"{lower:.2f} to {upper:.2f}{verdict if observed > upper else ''}."
        )
        return [sentence, *super().describe_fit(table)]
