"""The cumulative link model, which binary and ordered responses share.

    P(y ≤ k) = F(cₖ − η)

The parameters are the K − 1 increasing thresholds c. Their prior makes all vectors of category
probabilities equally likely at η = 0. An observation's probability is F(t), less F(t − gap) for an
*inner* category, which lies between two thresholds. The top category's t is negated, so that its
probability is also F(t).

The forms are, in order: each observation's t, with the inner ones last; t − gap for the inner ones;
each threshold; and each gap.
"""

from abc import abstractmethod
from typing import override

import numpy as np
from scipy import special

from bayesfactor_py.models.families.generalised import (
    GeneralisedFamily,
    LinearForms,
    Observations,
    Smoothing,
)
from bayesfactor_py.models.links import LINKS, Link
from bayesfactor_py.numerics.arrays import Array, Ints, Mask

_GAP_POWER = 3  # a gap is like a gamma variable, whose cube root is nearly normal (Wilson–Hilferty)
_MIN_MODAL_GAP = 1e-12  # an approximate mode may have thresholds that coincide or cross
_MAX_FLOAT32_TRIALS = 2e5  # each adds a rounding error of up to 1e-7, of either sign
_MIN_FLOAT32_LOG_DENSITY = -20.0  # at any observation; a float32 probability underflows at −87


class CumulativeLink(GeneralisedFamily):
    """Observations whose values are category indices from 0 to `threshold_count`."""

    link_names = ("logit", "probit")
    prior_target = "the latent variable"
    prior_unit = "SDs of the latent noise"

    @property
    @abstractmethod
    def threshold_count(self) -> int:
        """One less than the number of categories that occur."""

    @property
    def prior_form_count(self) -> int:
        """The number of final forms that belong to the prior: the thresholds and the gaps."""
        return 2 * self.threshold_count - 1

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    @override
    def scale(self) -> float:
        return self.link.sd

    @property
    @override
    def ratio_name(self) -> str:
        return "odds" if self.link_name == "logit" else ""

    @override
    def canonicalise_observations(self, observations: Observations) -> tuple[Observations, int]:
        """Choose the categories' direction from the counts, so both codings give equal results."""
        row, value, frequency, _ = observations
        counts = np.zeros((row.max() + 1, self.threshold_count + 1))
        counts[row, value.astype(np.intp)] = frequency
        by_row = counts - counts[:, ::-1]
        asymmetry = np.r_[by_row.sum(axis=0), by_row.ravel()]  # the totals are every model's
        sign = -1 if asymmetry[np.argmax(asymmetry != 0)] < 0 else 1
        counts = counts[:, ::sign]
        row, category = np.nonzero(counts)
        oriented = Observations.from_frequencies(row, category.astype(float), counts[row, category])
        return oriented.take_rows(self._is_inner(oriented.value).argsort(kind="stable")), sign

    @override
    def build_forms(self, observations: Observations) -> LinearForms:
        threshold_count = self.threshold_count
        category = observations.value.astype(np.intp)
        inner = np.flatnonzero(self._is_inner(observations.value))
        thresholds = np.arange(threshold_count)
        gap_count = threshold_count - 1
        upper = np.minimum(category, threshold_count - 1)
        parameter = np.r_[upper, category[inner] - 1, thresholds, thresholds[1:]]
        sign = np.r_[np.where(category == threshold_count, -1.0, 1.0), np.ones(len(inner))]
        prior_zeros = np.zeros(threshold_count + gap_count, np.intp)
        is_gap = np.arange(len(parameter)) >= len(parameter) - gap_count
        return LinearForms(
            observation=np.r_[np.arange(len(category)), inner, prior_zeros],
            predictor_weight=np.pad(-sign, (0, len(prior_zeros))),
            parameter=np.column_stack([parameter, parameter - is_gap]),
            parameter_weight=np.column_stack([np.r_[sign, prior_zeros + 1], -1.0 * is_gap]),
            positive_count=gap_count,
        )

    @override
    def compute_log_likelihood(
        self, observations: Observations, t: Array, parameters: Array
    ) -> Array:
        if self.threshold_count == 1:
            return self._compute_log_probability(t, slice(0), None)
        inner, gap_index = self._find_inner(observations.value)
        gap = np.diff(parameters, axis=0)[gap_index][:, None]
        return self._compute_log_probability(t, inner, gap)

    def _compute_log_probability(self, t: Array, inner: slice, gap: Array | None) -> Array:
        """Return log F(t), or log(F(t) − F(t − `gap`)) for the `inner` observations."""
        if gap is None:
            probability = self.link.cdf(t)
        else:
            # By symmetry either tail gives the difference, and the lower tail is the more precise.
            upper = np.minimum(t[inner], gap - t[inner])
            probability = self.link.cdf(np.concatenate([t[: inner.start], upper]))
            upper -= gap
            probability[inner] -= self.link.cdf(upper)
            np.maximum(probability, 0, out=probability)
        probability += np.finfo(t.dtype).tiny  # keeps the log finite, where mass is negligible
        np.log(probability, out=probability)
        return probability

    @override
    def compute_derivatives(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array]:
        _, gap_index = self._find_inner(observations.value)
        gaps = t[len(t) - self.threshold_count + 1 :]
        slopes, curvatures, gap_curvature = self._differentiate_likelihood(
            observations, t, gaps[gap_index], smoothing
        )
        prior_slopes, prior_curvatures = self._differentiate_prior(t)
        np.add.at(prior_curvatures[1], gap_index, gap_curvature)
        return np.vstack(slopes + prior_slopes), np.vstack(curvatures + prior_curvatures)

    def _differentiate_likelihood(
        self, observations: Observations, t: Array, gap: Array, smoothing: Smoothing
    ) -> tuple[list[Array], list[Array], Array]:
        """Return the slopes and the curvatures along a and b, and the curvature along each `gap`.

        With P = F(a) − F(b), the Hessian of log P is a sum of squares in a, b and a − b.
        """
        link = self.link
        inner, _ = self._find_inner(observations.value)
        a = t[: inner.stop] + smoothing.offsets  # (nodes, observations, n)
        b = a[:, inner] - gap
        lower_tail = a.copy()
        lower_tail[:, inner] = np.minimum(a[:, inner], -b)
        log_p = link.log_cdf(lower_tail)
        log_ratio = link.log_cdf(lower_tail[:, inner] - gap) - log_p[:, inner]
        log_p[:, inner] += np.log(-np.expm1(log_ratio))
        slope_a = np.exp(link.log_density(a) - log_p)
        slope_b = -np.exp(link.log_density(b) - log_p[:, inner])
        slope_sum = slope_a.copy()
        slope_sum[:, inner] += slope_b

        def sum_repeats(values: Array, subset: slice = slice(None)) -> Array:
            return observations.frequency[subset, None] * smoothing.average_nodes(values)

        slopes = [sum_repeats(slope_a), sum_repeats(slope_b, inner)]
        curvatures = [
            sum_repeats(slope_a * (slope_sum - link.log_density_slope(a))),
            sum_repeats(slope_b * (slope_sum[:, inner] - link.log_density_slope(b)), inner),
        ]
        return slopes, curvatures, sum_repeats(-slope_a[:, inner] * slope_b, inner)

    def _differentiate_prior(self, t: Array) -> tuple[list[Array], list[Array]]:
        """Return the slopes and the curvatures along the thresholds and the gaps."""
        thresholds, gaps = np.split(t[-self.prior_form_count :], [self.threshold_count])
        # The change of variables to cube roots multiplies the density by a power of each gap.
        power = 1 - 1 / _GAP_POWER
        slopes = [self.link.log_density_slope(thresholds), power / gaps]
        return slopes, [self.link.curvature(thresholds), power / gaps**2]

    @override
    def compute_log_prior(self, parameters: Array) -> Array:
        log_orderings = special.gammaln(self.threshold_count + 1)
        return np.asarray(self.link.log_density(parameters).sum(axis=0) + log_orderings)

    @override
    def map_to_support(self, parameters: Array, mode: Array) -> Array:
        """Cube each gap about its value at the mode. A negative gap gets a weight of 0."""
        modal_gaps = np.maximum(np.abs(np.diff(mode)), _MIN_MODAL_GAP)[..., None]
        root = 1 + (np.diff(parameters, axis=1) / modal_gaps - 1) / _GAP_POWER
        is_ordered = (root > 0).all(axis=1)
        root = np.where(root > 0, root, 1)
        centre = parameters.mean(axis=1, keepdims=True)
        parameters[:, 1:] = parameters[:, :1] + (modal_gaps * root**_GAP_POWER).cumsum(axis=1)
        parameters += centre - parameters.mean(axis=1, keepdims=True)
        return np.where(is_ordered, (_GAP_POWER - 1) * np.log(root).sum(axis=1), -np.inf)

    @override
    def allows_single_precision(self, observations: Observations, t: Array) -> bool:
        is_small = observations.frequency.sum() <= _MAX_FLOAT32_TRIALS
        return bool(is_small and self.link.log_density(t).min() > _MIN_FLOAT32_LOG_DENSITY)

    @override
    def fit_null(self, observations: Observations) -> Array:
        totals = self._count_categories(observations)
        return self.link.quantile(totals.cumsum()[:-1] / totals.sum())

    @override
    def compute_null_evidence(self, observations: Observations) -> float:
        """A Dirichlet integral."""
        totals = self._count_categories(observations)
        log_numerator = special.gammaln(totals + 1).sum() + special.gammaln(len(totals))
        return float(log_numerator - special.gammaln(totals.sum() + len(totals)))

    @override
    def sample_null(
        self, observations: Observations, count: int, rng: np.random.Generator
    ) -> Array:
        probabilities = rng.dirichlet(self._count_categories(observations) + 1, count).T
        return self.link.quantile(probabilities.cumsum(axis=0)[:-1])

    @override
    def name_parameters(self, parameters: Array, sign: int) -> tuple[Array, dict[str, Array]]:
        """The intercept takes the thresholds' mean, so a single threshold is 0 and has no name."""
        thresholds = sign * parameters[::sign]
        intercept = -thresholds.mean(axis=0)
        named = {f"threshold_{k}": row + intercept for k, row in enumerate(thresholds, start=1)}
        return intercept, named if len(named) > 1 else {}

    def _is_inner(self, values: Array) -> Mask:
        return (values > 0) & (values < self.threshold_count)

    def _find_inner(self, values: Array) -> tuple[slice, Ints]:
        """Return the slice of the inner observations, and the index of each one's gap."""
        inner = slice(len(values) - np.count_nonzero(self._is_inner(values)), len(values))
        return inner, values[inner].astype(np.intp) - 1

    def _count_categories(self, observations: Observations) -> Array:
        categories = observations.value.astype(np.intp)
        return np.bincount(categories, observations.frequency, self.threshold_count + 1).astype(
            float
        )
