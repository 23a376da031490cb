"""Meta-analysis: studies as the units of a higher hierarchy.

A study's effect is its mean μ. With the study's units and its own σ integrated out, the likelihood
of μ is::

    ℓ(μ) = ∫ L(μ, σ) dσ / sigma_max

which is a `LikelihoodSurface` over μ instead of δ. The higher hierarchy evaluates ℓ at many points,
so log ℓ is tabulated once, as a spline over position = asinh((μ − centre) / scale).

If every trial of a study failed, ℓ has no mode: it increases to an asymptote as μ decreases. The
symmetric case holds if every trial succeeded.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np
lazy from scipy.interpolate import BSpline, make_interp_spline

from bayesfactor_py.models.name_letter.analysis import NameLetterAnalysis
from bayesfactor_py.models.name_letter.hierarchy import Hierarchy
from bayesfactor_py.models.name_letter.location_scale import LocationScaleHierarchy
from bayesfactor_py.models.name_letter.surface import LikelihoodSurface, MeanAxis
from bayesfactor_py.models.name_letter.units import (
    BinomialUnits,
    IntegrationWindow,
    UnitLikelihoods,
)
from bayesfactor_py.models.one_effect import ALTERNATIVE, NULL
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.parallel import limit_blas_threads

# A class reads its annotations when it is created. An alias keeps that from loading the module.
type _Spline = BSpline

# The table extends far below a study's maximum, since other studies can shift its mean that far.
_TABLE_LOG_DROP = 60.0
_PLATEAU_TOLERANCE = 1e-6  # of a change in log ℓ across a column; less than the surface's own error
_KNOTS_PER_COLUMN = 32  # with a quintic spline, this adds negligibly to that error
_SPLINE_DEGREE = 5
_KNOTS = (np.arange(_KNOTS_PER_COLUMN) + 0.5) / _KNOTS_PER_COLUMN

# Pilot draws under a diffuse prior on δ set the table's centre. They do not affect its values.
_PILOT_DRAW_COUNT = 400
_PILOT_RSCALE = 3.0
_EXTRA_LOG_DROP = 3  # a heavy tail has more mass than its density at the cutoff suggests


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyMeanLikelihood:
    """One study's likelihood of its mean."""

    study: NameLetterAnalysis
    centre: float
    scale: float  # about twice the standard error of the mean
    spline: _Spline
    outer_slopes: Array  # (2,): of log ℓ by position, below the table and above it
    error: float

    @classmethod
    def from_study(cls, study: NameLetterAnalysis) -> StudyMeanLikelihood:
        centre, scale = _estimate_location_scale(study)
        axis = MeanAxis(is_standardised=False, origin=centre, scale=scale, columns_per_unit=1.0)
        surface = LikelihoodSurface(study.hierarchy, study.sigma_max, axis)
        table = _tabulate_log_likelihood(surface)
        max_log_likelihood = max(values.max() for values in table.values())
        columns = sorted(table)
        positions = np.concatenate([column + _KNOTS for column in columns])
        values = np.concatenate([table[column] for column in columns]) - max_log_likelihood
        spline = make_interp_spline(positions, values, k=_SPLINE_DEGREE)
        has_plateau = [_is_constant(table[column]) for column in (columns[0], columns[-1])]
        slopes = np.where(has_plateau, 0.0, spline(positions[[0, -1]], nu=1))
        error = sum(
            surface.get_column_error(column) * np.exp(table[column].max() - max_log_likelihood)
            for column in table
        )
        return cls(
            study=study, centre=centre, scale=scale, spline=spline, outer_slopes=slopes, error=error
        )

    def compute_log_likelihood(self, mu: Array) -> Array:
        """Compute log ℓ minus its maximum. Beyond the table, extrapolate ℓ as a power of μ."""
        position = np.arcsinh((mu - self.centre) / self.scale)
        clipped_position = np.clip(position, self.spline.t[0], self.spline.t[-1])
        slope = np.where(position > 0, self.outer_slopes[1], self.outer_slopes[0])
        return np.asarray(self.spline(clipped_position) + (position - clipped_position) * slope)


def _estimate_location_scale(study: NameLetterAnalysis) -> tuple[float, float]:
    """Estimate the mode (or step location) and the scale of the likelihood of a study's mean."""
    units = study.hierarchy.units
    if isinstance(units, BinomialUnits) and (pooled := units.pool_units()).is_step[0]:
        return float(pooled.centre[0]), float(2 * pooled.width[0])
    pilot_analysis = replace(study, alternative="two-sided", rscale=_PILOT_RSCALE)
    draws = pilot_analysis.sample_posterior(
        ALTERNATIVE, _PILOT_DRAW_COUNT, np.random.default_rng(0), units=False
    )
    mu = draws.values[:, draws.columns.index("mu")]
    centre = float(np.median(mu))
    return centre, float(2 * np.median(np.abs(mu - centre)))


def _tabulate_log_likelihood(surface: LikelihoodSurface) -> dict[int, Array]:
    """Compute log ℓ at each column's knots, outward until ℓ is negligible or constant."""
    table = {}
    max_log_likelihood = -np.inf
    for direction in (1, -1):
        column = 0 if direction > 0 else -1
        outer_index = -1 if direction > 0 else 0
        while True:
            values = surface.compute_log_marginal(surface.axis.compute_edge(column + _KNOTS))
            table[column] = values
            max_log_likelihood = max(max_log_likelihood, values.max())
            if values[outer_index] < max_log_likelihood - _TABLE_LOG_DROP or _is_constant(values):
                break
            column += direction
    return table


def _is_constant(values: Array) -> bool:
    return bool(np.ptp(values) < _PLATEAU_TOLERANCE)


@dataclass(frozen=True, eq=False)
class StudyLikelihoods(UnitLikelihoods):
    """Units that are studies."""

    means: tuple[StudyMeanLikelihood, ...]

    @property
    @override
    def centre(self) -> Array:
        return np.array([mean.centre for mean in self.means])

    @property
    @override
    def width(self) -> Array:
        return np.array([mean.scale / 2 for mean in self.means])

    @property
    @override
    def error(self) -> float:
        return sum(mean.error for mean in self.means)

    @property
    @override
    def data_key(self) -> Hashable:
        return tuple(mean.study.hierarchy.units.data_key for mean in self.means)

    @property
    @override
    def model_key(self) -> Hashable:
        return tuple(mean.study.get_model_key(NULL) for mean in self.means)

    @override
    def compute_log_likelihood(self, alpha: Array) -> Array:
        by_study = [mean.compute_log_likelihood(alpha[..., j]) for j, mean in enumerate(self.means)]
        return np.stack(by_study, axis=-1)

    @override
    def take_units(self, unit_slice: slice) -> StudyLikelihoods:
        return StudyLikelihoods(self.means[unit_slice])

    @override
    def find_window(self, mu_bounds: Array, sigma: Array, log_drop: float) -> IntegrationWindow:
        # These likelihoods have heavy tails, so only the normal prior bounds the range. Its log
        # density must drop by `log_drop` plus the maximum possible increase in the log likelihood.
        mu_bounds, _ = np.broadcast_arrays(mu_bounds, self.centre)
        max_log_increase = np.maximum(-self.compute_log_likelihood(mu_bounds), 0)
        margin = sigma * np.sqrt(2 * (log_drop + _EXTRA_LOG_DROP + max_log_increase))
        return self.build_window(
            np.array([mu_bounds[0] - margin[0], mu_bounds[1] + margin[1]]), mu_bounds, sigma
        )


def build_study_hierarchy(studies: Sequence[NameLetterAnalysis]) -> Hierarchy:
    """Build a hierarchy whose normally distributed effects are the studies' means."""
    with limit_blas_threads():
        means = tuple(StudyMeanLikelihood.from_study(study) for study in studies)
    return LocationScaleHierarchy(StudyLikelihoods(means), df=None)
