"""An ordered response whose latent noise has its own scale s in each variance class.

    P(y ≤ k) = F((cₖ − η) / s)

The engine divides the likelihood's forms by s. So each inner observation has its own form for the
gap between its thresholds, which comes before the prior's forms.
"""

from typing import override

import numpy as np

from bayesfactor_py.models.families.generalised import LinearForms, Observations, Smoothing
from bayesfactor_py.models.families.ordinal import Ordinal
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array


class ScaledOrdinal(Ordinal):
    """The location-scale cumulative link model (McCullagh, 1980)."""

    @property
    @override
    def ratio_name(self) -> str:
        return ""  # an odds ratio then differs between thresholds

    @override
    def _compute_cdf(self, predictor: Array, draws: TermDraws) -> Array:
        """`draws` must have one class, from `TermDraws.select_class`."""
        (variance,) = draws.covariances[()][:, 0, 0]
        return self.link.cdf((self._get_thresholds(draws) - predictor[:, None]) / np.sqrt(variance))

    @override
    def build_forms(self, observations: Observations) -> LinearForms:
        forms = super().build_forms(observations)
        inner, gap_index = self._find_inner(observations.value)
        position = len(forms.observation) - self.prior_form_count
        parameter = np.column_stack([gap_index + 1, gap_index])
        weight = np.tile([1.0, -1.0], (len(gap_index), 1))
        return forms._replace(
            observation=np.insert(forms.observation, position, np.arange(inner.start, inner.stop)),
            predictor_weight=np.insert(forms.predictor_weight, position, np.zeros(len(gap_index))),
            parameter=np.insert(forms.parameter, position, parameter, axis=0),
            parameter_weight=np.insert(forms.parameter_weight, position, weight, axis=0),
        )

    def compute_scaled_log_likelihood(
        self, values: Array, t: Array, parameters: Array, multipliers: Array
    ) -> Array:
        """As `compute_log_likelihood`, with `multipliers` 1/s of shape (observations, draws)."""
        inner, gap_index = self._find_inner(values)
        t = t * multipliers[:, None]
        gap = np.diff(parameters, axis=0)[gap_index] * multipliers[inner]
        return self._compute_log_probability(t, inner, gap[:, None])

    @override
    def compute_derivatives(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array]:
        inner, _ = self._find_inner(observations.value)
        first_gap = 2 * inner.stop - inner.start
        gap = t[first_gap : -self.prior_form_count]
        slopes, curvatures, gap_curvature = self._differentiate_likelihood(
            observations, t, gap, smoothing
        )
        prior_slopes, prior_curvatures = self._differentiate_prior(t)
        return (
            np.vstack([*slopes, np.zeros_like(gap), *prior_slopes]),
            np.vstack([*curvatures, gap_curvature, *prior_curvatures]),
        )
