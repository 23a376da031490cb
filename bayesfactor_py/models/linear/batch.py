"""A batch of linear models, as the unnormalised posterior densities of log g.

For each of m models, with B from `LinearLikelihood` and π from `GPrior`::

    BF = ∫ B(g) Πⱼ π(log gⱼ) d log g

The likelihood takes one log g for each *term*, shape (terms, n). The samplers use d *axes*, shape
(d, n): one for each g in any model of the batch, where all the covariates share one. A model
ignores its inactive axes, so the whole batch is evaluated in one call. `transform_to_log_g` and
then `expand_to_terms` map a sampler's point to the likelihood's argument.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfactor_py.design.perfect_fit import make_perfect_fit_error
from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.linear.likelihood import ABSENT_LOG_G, LinearLikelihood
from bayesfactor_py.models.linear.surrogate import Surrogate
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.numerics.mode import LogDensities, Mode
from bayesfactor_py.numerics.secondary_modes import ModeSearchResult, find_all_modes

_POINTS_PER_BATCH = 128  # points are the innermost axis, and fewer make numpy's loops slow

_MIN_RIDGE_COLUMNS = 10  # empirical: with fewer, the ridge is too broad to need reparameterising
_RIDGE_COLUMNS_PER_DF = 2  # it is also too broad with more residual df than this ratio allows

# A fit is perfect if the posterior of log g extends to where rounding error dominates.
_LOG_G_PRECISION_MARGIN = 7.0  # below `max_log_g`: rounding then changes log B by at most 1e-5
_PERFECT_FIT_LOG_DROP = 5  # of the log density at that limit, relative to its mode


@dataclass(frozen=True, eq=False)
class ModelBatch:
    """Models and their prior scales, as densities over log g. `Layout` describes the terms."""

    likelihood: LinearLikelihood
    g_of_term: Ints  # (terms,)
    column_counts: Ints  # (terms,)
    competing_terms: Mask  # (terms,)
    include: Mask  # (m, terms)
    log_scale: Array  # (m, terms)
    surrogate: Surrogate | None = None  # for costly models that have all the groupings' terms

    def with_models(self, include: Mask) -> ModelBatch:
        """Return a batch of the models `include`, under the first model's prior scales."""
        log_scale = np.broadcast_to(self.log_scale[0], include.shape)
        return replace(self, include=include, log_scale=log_scale)

    @cached_property
    def term_mask(self) -> Mask:
        """The mask of the terms that occur in any model."""
        return self.include.max(axis=0)

    @cached_property
    def dense_columns(self) -> Ints:
        """The indices of the dense columns of `term_mask`, excluding the intercept."""
        return np.flatnonzero(self.likelihood.get_column_mask(self.term_mask))[1:]

    def drop_unused_columns(self) -> ModelBatch:
        """Return an equivalent batch without the columns of terms that occur in no model."""
        if self.surrogate is not None:  # its columns are numbered as the whole likelihood's
            return self
        column_mask = self.likelihood.get_column_mask(self.term_mask)
        return replace(self, likelihood=self.likelihood.select_columns(column_mask))

    @cached_property
    def axes(self) -> Ints:
        """The representative term of each g: groupings first, then by decreasing column count."""
        used_g_terms = np.unique(self.g_of_term[self.term_mask])
        is_dense = ~np.isin(used_g_terms, self.likelihood.grouped.terms)
        return used_g_terms[np.lexsort([-self.column_counts[used_g_terms], is_dense])]

    @cached_property
    def _term_axis_mask(self) -> Mask:
        """Which axis each term takes its g from, shape (terms, d)."""
        return np.asarray(self.g_of_term[:, None] == self.axes)

    @cached_property
    def axis_of_term(self) -> Ints:
        """The axis index of each term; 0 for a term that occurs in no model."""
        return self._term_axis_mask @ np.arange(len(self.axes))

    @cached_property
    def axis_column_counts(self) -> Array:
        """The number of coefficients that each model has under each g, shape (m, d)."""
        return (self.include * self.column_counts) @ self._term_axis_mask.astype(float)

    def expand_to_terms(self, log_g: Array, models: Ints) -> Array:
        """Expand `log_g` from one row per axis to one row per term."""
        clipped_log_g = np.maximum(log_g, ABSENT_LOG_G / 2)  # so it never marks an absent term
        return np.where(self.include.T[:, models], clipped_log_g[self.axis_of_term], ABSENT_LOG_G)

    def compute_log_variance_unit(self, points: Array) -> Array:
        """Return log σ² in the units of the variances at `points` (d, n): 0, if those are g's."""
        return np.zeros(points.shape[1])

    @cached_property
    def _has_ridge(self) -> Mask:
        """The mask of the models whose last random term leaves few residual degrees of freedom."""
        grouped = self.likelihood.grouped
        last_column_count = self.column_counts[grouped.first_term[-1:]].sum()
        residual_df = self.likelihood.row_count - grouped.rank
        is_narrow = last_column_count > max(_MIN_RIDGE_COLUMNS, _RIDGE_COLUMNS_PER_DF * residual_df)
        return self.include[:, grouped.first_terms].all(axis=1) & is_narrow

    def transform_to_log_g(self, points: Array, models: Ints) -> Array:
        """Return log g at `points` (d, n), which are in the densities' coordinates.

        With about one row per random coefficient, the data determine only the sum of σ² and the
        last term's variance, so the random terms' g's are correlated along a curved ridge.
        Expressing the others relative to that sum makes the ridge linear, with unit Jacobian::

            log gⱼ = xⱼ + log(1 + last_term_information · g_last)
        """
        if not self._has_ridge.any():
            return points
        grouped = self.likelihood.grouped
        is_last = self.axes == grouped.first_term[-1]
        log_sum_variance = np.logaddexp(
            0, points[is_last][0] + np.log(grouped.last_term_information)
        )
        is_shifted_axis = np.isin(self.axes, grouped.terms) & ~is_last
        return points + np.multiply.outer(
            is_shifted_axis, log_sum_variance * self._has_ridge[models]
        )

    @cached_property
    def densities(self) -> LogDensities:
        """Each model's unnormalised posterior of log g, whose integral is its Bayes factor."""
        return self._build_densities(self.likelihood.compute_log_bf)

    def _build_densities(self, compute_log_bf: Callable[[Array], Array]) -> LogDensities:
        active = self.axis_column_counts > 0
        log_scale = self.log_scale[:, self.axes]

        def compute_log_density(points: Array, models: Ints) -> Array:
            log_g = self.transform_to_log_g(points, models)
            log_prior = (
                GPrior(log_scale.T[:, models]).compute_log_density(log_g) * active.T[:, models]
            )
            log_bf = compute_log_bf(self.expand_to_terms(log_g, models))
            return log_bf + log_prior.sum(axis=0)

        return LogDensities(
            log_f=compute_log_density,
            active=active,
            prior_mode=GPrior(log_scale).mode,
            tail_rate=GPrior.compute_tail_rate(self.axis_column_counts),
            leading_count=int(np.isin(self.axes, self.likelihood.grouped.terms).sum()),
            competing_axes=self.competing_terms[self.axes],
        )

    def find_all_modes(self, *, precise: bool = False) -> ModeSearchResult:
        """Find each model's highest and secondary modes of log g; raise for a perfect fit."""
        modes = find_all_modes(self.densities, precise=precise)
        if self.exceeds_precision_limit(self.densities, modes.highest):
            raise make_perfect_fit_error()
        return modes

    @property
    def max_trusted_log_g(self) -> float:
        """The log g above which rounding error dominates the likelihood."""
        return self.likelihood.max_log_g - _LOG_G_PRECISION_MARGIN

    def exceeds_precision_limit(self, densities: LogDensities, mode: Mode) -> bool:
        """Return whether any posterior of log g has mass above `max_trusted_log_g`."""
        limit = self.max_trusted_log_g
        log_density_at_limit = densities.log_f(
            np.full(mode.location.T.shape, limit), np.arange(len(mode.location))
        )
        has_mass_at_limit = log_density_at_limit > mode.log_density - _PERFECT_FIT_LOG_DROP
        return bool((mode.location > limit).any() or has_mass_at_limit.any())

    def build_surrogate_densities(self, surrogate: Surrogate) -> LogDensities:
        """Build densities from `surrogate` that are approximately proportional to `densities`."""
        columns = self.dense_columns

        def compute_surrogate_log_bf(log_g: Array) -> Array:
            log_g = np.minimum(log_g, self.likelihood.max_log_g)
            result = np.empty(log_g.shape[1])
            for batch_slice in iter_batches(
                len(result), len(columns) ** 2, preferred_size=_POINTS_PER_BATCH
            ):
                complement = surrogate.compute_schur_complement(log_g[:, batch_slice], columns)
                result[batch_slice] = self.likelihood.compute_log_bf_from_complement(
                    complement, columns, log_g[:, batch_slice]
                )
            return result

        return self._build_densities(compute_surrogate_log_bf)
