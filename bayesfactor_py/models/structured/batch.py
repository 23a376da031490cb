"""A batch of models with a covariance structure, as unnormalised posterior densities.

The axes are the coordinates of `CovarianceAxes`, and then one log variance, log(g·σ²), for each
remaining g. σ² is not integrated analytically, so its prior 1/σ² is flat here.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast, override

import numpy as np

from bayesfactor_py.design.perfect_fit import make_perfect_fit_error
from bayesfactor_py.models.covariance.priors import CLASS_CONCENTRATION
from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.linear.batch import ModelBatch
from bayesfactor_py.models.linear.likelihood import ABSENT_LOG_G
from bayesfactor_py.models.structured.axes import CovarianceAxes
from bayesfactor_py.models.structured.likelihood import StructuredStatistics
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.mode import LogDensities, Mode, find_modes
from bayesfactor_py.numerics.secondary_modes import (
    ModeSearchResult,
    add_restarted_modes,
    find_all_modes,
)

# A class whose variance is this much above the full model's, in logs, absorbs an omitted effect.
# Another class may be able to absorb it instead.
_MIN_LOG_INFLATION = 0.7
_MAX_COUPLED_AXES = (
    40  # cross terms cost their square; later axes are of nearly independent classes
)
_MAX_LOG_DROP = 10.0  # a lower secondary mode holds far less mass than the default tolerance
_MIN_LOG_VARIANCE = -25.0  # of the full model's σ², over the response's: less is a perfect fit


@dataclass(frozen=True, eq=False, kw_only=True)
class StructuredBatch(ModelBatch):
    """Each search starts at `full_mode`: the full model's, as `expand_to_terms` gives it."""

    full_mode: Array

    @property
    def _statistics(self) -> StructuredStatistics:
        return cast(StructuredStatistics, self.likelihood.grouped)

    @property
    def covariance_axes(self) -> CovarianceAxes:
        return self._statistics.axes

    @cached_property
    def _plain_terms(self) -> Ints:
        """The representative terms of the g's that have one axis each."""
        return self.axes[~np.isin(self.axes, list(self.covariance_axes.variances))]

    @override
    def transform_to_log_g(self, points: Array, models: Ints) -> Array:
        return points

    @override
    def compute_log_variance_unit(self, points: Array) -> Array:
        return self.covariance_axes.pool_residual(points)[0]

    @override
    def expand_to_terms(self, log_g: Array, models: Ints) -> Array:
        """Return each term's log variance, followed by the structure's coordinates."""
        return self._expand_points(log_g, models)[0]

    def _expand_points(self, points: Array, models: Ints) -> tuple[Array, Array]:
        """Return the likelihood's argument, and the log prior density."""
        axes = self.covariance_axes
        include = self.include.T[:, models]
        log_variance = np.zeros(include.shape)
        log_variance[self._plain_terms] = points[axes.count :]
        log_sig2, log_prior = axes.pool_residual(points)
        for term in axes.variances:
            log_variance[term], log_density = axes.pool_term(points, term)
            log_prior = log_prior + log_density * include[term]
        for block in axes.blocks:
            log_prior += axes.compute_shape_prior(points, block) * include[block.terms[0]]
        g_prior = GPrior(self.log_scale[:, self.axes].T[:, models])
        log_density = g_prior.compute_log_density(log_variance[self.axes] - log_sig2)
        log_prior += (log_density * self._has_g.T[:, models]).sum(axis=0)
        by_term = np.maximum(log_variance[self.g_of_term], ABSENT_LOG_G / 2)
        return np.vstack(
            [np.where(include, by_term, ABSENT_LOG_G), points[: axes.count]]
        ), log_prior

    @cached_property
    def _has_g(self) -> Mask:
        """Whether each model has each of `axes`, the representative terms."""
        return self.axis_column_counts > 0

    def build_start(self) -> Array:
        """Return `full_mode` in each model's coordinates, shape (m, d)."""
        rows = np.r_[self._statistics.covariance_rows, self._plain_terms]
        return np.tile(self.full_mode[rows], (len(self.include), 1))

    @cached_property
    @override
    def densities(self) -> LogDensities:
        axes = self.covariance_axes
        statistics = self._statistics
        is_plain = np.isin(self.axes, self._plain_terms)
        log_sig2 = axes.pool_residual(self.build_start().T)[0][:, None]
        shape = (len(self.include), axes.count)
        active = np.ones(shape, bool)
        prior_mode = np.zeros(shape)
        tail_rate = np.empty(shape)
        competing = np.zeros(axes.count, bool)
        tail_rate[:, axes.residual] = statistics.row_counts / 2 + CLASS_CONCENTRATION
        prior_mode[:, axes.residual] = log_sig2
        for term, own in axes.variances.items():
            active[:, own] = self.include[:, [term]]
            prior_mode[:, own] = GPrior(self.log_scale[:, [term]]).mode + log_sig2
            tail_rate[:, own] = GPrior.compute_tail_rate(self.column_counts[term])
            competing[own] = self.competing_terms[term]
        for block in axes.blocks:
            first = block.terms[0]
            level_count = self.column_counts[first] / np.count_nonzero(block.column_term == first)
            active[:, axes.get_shape_axes(block)] = self.include[:, [first]]
            tail_rate[:, axes.get_shape_axes(block)] = level_count + len(block.column_term)

        def compute_log_density(points: Array, models: Ints) -> Array:
            log_variances, log_prior = self._expand_points(points, models)
            return self.likelihood.compute_log_bf(log_variances) + log_prior

        plain_counts = self.axis_column_counts[:, is_plain]
        plain_mode = GPrior(self.log_scale[:, self._plain_terms]).mode + log_sig2
        return LogDensities(
            log_f=compute_log_density,
            active=np.hstack([active, plain_counts > 0]),
            prior_mode=np.hstack([prior_mode, plain_mode]),
            tail_rate=np.hstack([tail_rate, GPrior.compute_tail_rate(plain_counts)]),
            leading_count=axes.count + int(np.isin(self._plain_terms, statistics.terms).sum()),
            competing_axes=np.r_[competing, self.competing_terms[self._plain_terms]],
            has_covariance_axes=True,
            has_correlation_axes=bool(axes.blocks),
        )

    def find_highest_modes(self, start: Array, *, precise: bool = False) -> Mode:
        """Find a mode of each model from `start` (m, d); raise for a perfect fit."""
        densities = self.densities
        coupled_count = None if densities.leading_count <= _MAX_COUPLED_AXES else _MAX_COUPLED_AXES
        mode = find_modes(densities, start, precise=precise, coupled_count=coupled_count)
        if self.covariance_axes.pool_residual(mode.location.T)[0].min() < _MIN_LOG_VARIANCE:
            raise make_perfect_fit_error()
        return mode

    @override
    def find_all_modes(self, *, precise: bool = False) -> ModeSearchResult:
        mode = self.find_highest_modes(self.build_start(), precise=precise)
        modes = find_all_modes(self.densities, mode, precise=precise)
        mode, secondary = add_restarted_modes(self.densities, modes, *self._build_restarts(mode))
        for row, points in enumerate(secondary):
            if len(points):
                log_density = self.densities.log_f(points.T, np.full(len(points), row))
                secondary[row] = points[log_density > mode.log_density[row] - _MAX_LOG_DROP]
        return ModeSearchResult(mode, secondary)

    def _build_restarts(self, mode: Mode) -> tuple[Ints, Array]:
        """Return models, and starts at which one inflated class is fitted and the rest are not."""
        axes = self.covariance_axes
        reference = self.build_start()
        models = []
        starts = []
        for own in (axes.residual, *axes.variances.values()):
            inflation = (mode.location - reference)[:, own]
            is_inflated = (inflation > _MIN_LOG_INFLATION) & (len(own) > 1)
            for model, class_index in np.argwhere(is_inflated).tolist():
                start = mode.location[model].copy()
                start[own] = start[own].max()
                start[own[class_index]] = reference[model, own[class_index]]
                models.append(model)
                starts.append(start)
        return np.array(models, np.intp), np.reshape(starts, (len(models), mode.location.shape[1]))
