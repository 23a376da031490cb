"""Counts with a dispersion α, which at 0 gives the Poisson.

    Var[y] = E[y] + α·E[y]²,        √α ~ Exponential(1)

The parameters are the intercept and λ, with √α = −c · log Φ(−λ). If the data allow α = 0, log α has
a long tail, and λ a normal one. Otherwise λ is about α^¼, which is near normal too. The forms are
each observation's t, and then λ.
"""

import math
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import optimize, special
lazy from scipy import stats

from bayesfactor_py.formatting import format_estimate
from bayesfactor_py.models.families.counts import MAX_LOG_MEAN, CountFamily, sample_poisson
from bayesfactor_py.models.families.generalised import LinearForms, Observations, Smoothing
from bayesfactor_py.models.g_prior import LOG_ROOT_2PI
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.numerics.arrays import Array, exp, iter_batches
from bayesfactor_py.numerics.sinh_grid import SinhGrid

DISPERSION_NAME = "dispersion"
"""The key of α in `TermDraws.parameters`."""

_MIN_ROOT_DISPERSION = 1e-10  # a smaller α changes no count's variance, up to counts of 1e15
_MIN_STIRLING_SHAPE = 1e3  # the series' error is 3e-12 here, and the rounding of gammaln is 1e-12
_SITE_NODES = math.sqrt(3) * np.array([-1.0, 0.0, 1.0])  # Gauss-Hermite, in SDs of λ
_MAX_SITE_STEP = 3.0  # of λ's Newton step, relative to 1 + |λ|/2; it binds where the site is convex
_ROOT_DISPERSION_BOUNDS = (1e-9, 30.0)  # of the null's mode; the prior density at 30 is 1e-13
_MAX_INTERCEPT_ITERATIONS = 60  # steps are at most 1, and log rates span under 40
_INTERCEPT_TOLERANCE = 1e-3  # in SDs; it only centres a grid


class NegativeBinomial(CountFamily):
    """A Poisson count whose mean is multiplied by a gamma variable with mean 1 and variance α."""

    name = "negative_binomial"
    models_name = "Negative binomial models"
    has_dispersion = True

    # The dispersion

    @cached_property
    def _resolution(self) -> float:
        """c: about the smallest √α that these counts can distinguish from 0."""
        return min(float(self.data.response @ self.data.response / 2) ** -0.25, 1.0)

    def _compute_root_dispersion(self, coordinate: Array) -> Array:
        """Return √α at λ = `coordinate`."""
        root = -self._resolution * special.log_ndtr(-np.asarray(coordinate, float))
        return np.maximum(root, _MIN_ROOT_DISPERSION)

    @override
    def compute_log_prior(self, parameters: Array) -> Array:
        coordinate = parameters[1]
        log_survival = special.log_ndtr(-coordinate)
        log_hazard = -(coordinate**2) / 2 - LOG_ROOT_2PI - log_survival
        return np.asarray(math.log(self._resolution) + log_hazard + self._resolution * log_survival)

    @override
    def name_parameters(self, parameters: Array, sign: int) -> tuple[Array, dict[str, Array]]:
        intercept, _ = super().name_parameters(parameters, sign)
        return intercept, {DISPERSION_NAME: self._compute_root_dispersion(parameters[1]) ** 2}

    # The likelihood

    @override
    def build_forms(self, observations: Observations) -> LinearForms:
        forms = super().build_forms(observations)
        return LinearForms(
            observation=np.r_[forms.observation, 0],
            predictor_weight=np.r_[forms.predictor_weight, 0],
            parameter=np.vstack([forms.parameter, [1]]),
            parameter_weight=np.vstack([forms.parameter_weight, [1]]),
        )

    @override
    def compute_log_likelihood(
        self, observations: Observations, t: Array, parameters: Array
    ) -> Array:
        """It is y·u − (y + k)·log(1 + eᵘ) + log C(y + k − 1, y), for k = 1/α, u = log(α·E[y])."""
        shape = self._compute_root_dispersion(parameters[1]) ** -2
        distinct, index = np.unique(observations.value, return_inverse=True)
        constant = _compute_log_coefficient(distinct[:, None], shape).astype(t.dtype)
        counts = observations.value[:, None, None].astype(t.dtype)
        offset = observations.offset[:, None, None].astype(t.dtype)
        u = t + (offset - np.log(shape).astype(t.dtype))
        np.minimum(u, MAX_LOG_MEAN, out=u)
        softplus = _compute_softplus(u)
        softplus *= counts + shape.astype(t.dtype)
        u *= counts
        u -= softplus
        u += constant[index, None]
        return u

    @override
    def compute_conditional_derivatives(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array]:
        _, value, frequency, _ = (column[:, None] for column in observations)
        shape, share, complement = self._split_variance(observations, t, smoothing)
        gradient, curvature = np.zeros((2, *t.shape))
        gradient[:-1] = frequency * smoothing.average_nodes(value * complement - shape * share)
        curvature[:-1] = frequency * (value + shape) * smoothing.average_nodes(share * complement)
        return gradient, curvature

    @override
    def compute_derivatives(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array]:
        gradient, curvature = self.compute_conditional_derivatives(observations, t, smoothing)
        _, share, _ = self._split_variance(observations, t, smoothing)
        information = observations.frequency @ smoothing.average_nodes(share**2) / 2
        nodes = (t[:-1] + smoothing.offsets).swapaxes(0, 1)
        gradient[-1], curvature[-1] = self._fit_dispersion_site(
            observations, nodes, smoothing.weights, t[-1], information
        )
        return gradient, curvature

    def _split_variance(
        self, observations: Observations, t: Array, smoothing: Smoothing
    ) -> tuple[Array, Array, Array]:
        """Return 1/α, and at each node α's fraction of the variance and its complement."""
        shape = self._compute_root_dispersion(t[-1]) ** -2
        log_mean = t[:-1] + smoothing.offsets + observations.offset[:, None]
        odds = np.exp(np.minimum(log_mean, MAX_LOG_MEAN)) / shape
        complement = 1 / (1 + odds)
        return shape, odds * complement, complement

    def _fit_dispersion_site(
        self,
        observations: Observations,
        t: Array,
        weights: Array,
        coordinate: Array,
        information: Array,
    ) -> tuple[Array, Array]:
        """Return the log posterior's slope and curvature in λ (n,), over λ's own uncertainty.

        It is averaged over the nodes of t (observations, nodes, n) by `weights`. `information` is
        roughly Fisher's, for log α.
        """
        width = 1 + np.maximum(coordinate, 0) / 2  # about 2 / (d log α / dλ), to a factor of 2
        sd = width / np.sqrt(width**2 / (1 + coordinate**2 * (coordinate > 0)) + 4 * information)
        log_densities = []
        for node in _SITE_NODES:
            parameters = np.array([coordinate, coordinate + node * sd])
            terms = self.compute_log_likelihood(observations, t, parameters)
            log_likelihood = weights @ np.tensordot(observations.frequency, terms, 1)
            log_densities.append(log_likelihood + self.compute_log_prior(parameters))
        below, centre, above = log_densities
        step = _SITE_NODES[-1] * sd
        slope = (above - below) / (2 * step)
        curvature = (2 * centre - above - below) / step**2
        return slope, np.maximum(curvature, np.abs(slope) / (_MAX_SITE_STEP * sd + width / 2))

    # The model with no terms. Its posterior depends on `data` alone, however the rows are merged.

    @cached_property
    def _null_observations(self) -> Observations:
        return self._tabulate_rows(np.zeros(len(self.data), np.intp))

    def _compute_null_log_density(self, intercepts: Array, coordinates: Array) -> Array:
        """Return the log joint density at `intercepts` (nodes, n) and `coordinates` (n,)."""
        observations = self._null_observations
        parameters = np.array([coordinates, coordinates])
        total = self.compute_log_prior(parameters) + np.zeros_like(intercepts)
        for rows in iter_batches(len(observations.row), 2 * intercepts.size):
            batch = observations.take_rows(rows)
            terms = self.compute_log_likelihood(batch, intercepts[None], parameters)
            total += np.tensordot(batch.frequency, terms, 1)
        return total

    def _fit_null_intercepts(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the intercept's conditional mode and SD at each of `coordinates`."""
        _, value, frequency, offset = self._null_observations
        shape = self._compute_root_dispersion(coordinates) ** -2
        weight = frequency[:, None] * (value[:, None] + shape)
        mode, curvature = np.zeros((2, len(coordinates)))
        max_step = np.ones(len(coordinates))
        step = np.zeros(len(coordinates))
        for _ in range(_MAX_INTERCEPT_ITERATIONS):
            share = special.expit(offset[:, None] + mode - np.log(shape))
            slope = frequency @ value - (weight * share).sum(axis=0)
            curvature = (weight * share * (1 - share)).sum(axis=0)
            max_step[slope * step < 0] /= 2  # the last step crossed the mode
            step = (slope / curvature).clip(-max_step, max_step)
            mode += step
            if (np.abs(step) * np.sqrt(curvature)).max() < _INTERCEPT_TOLERANCE:
                break
        return mode, curvature**-0.5

    @cached_property
    def _null_mode(self) -> tuple[float, float]:
        """The mode of λ, with the intercept integrated by Laplace's method; and its rough SD."""

        def convert_to_coordinate(log_root: float) -> Array:
            return -special.ndtri_exp(-np.exp([log_root]) / self._resolution)

        def compute_cost(coordinate: Array) -> float:
            mode, sd = self._fit_null_intercepts(coordinate)
            return -float(
                self._compute_null_log_density(mode[None], coordinate)[0, 0] + np.log(sd[0])
            )

        best = optimize.minimize_scalar(
            lambda log_root: compute_cost(convert_to_coordinate(log_root)),
            bounds=np.log(_ROOT_DISPERSION_BOUNDS),
            options={"xatol": 0.1 / math.sqrt(len(self.data))},  # a seventh of the smallest SD
        )
        mode = convert_to_coordinate(best.x)
        step = (1 + abs(mode[0])) / math.sqrt(8 * len(self.data))  # about the smallest SD
        rise = compute_cost(mode + step) + compute_cost(mode - step) - 2 * best.fun
        return float(mode[0]), step / math.sqrt(max(rise, (step / (1 + abs(mode[0]))) ** 2))

    @cached_property
    def _null_grid(self) -> SinhGrid:
        return SinhGrid.from_density(
            self._compute_null_log_density, self._fit_null_intercepts, *self._null_mode
        )

    @override
    def fit_null(self, observations: Observations) -> Array:
        return self._null_grid.centre

    @override
    def compute_null_evidence(self, observations: Observations) -> float:
        return self._null_grid.log_integral

    @override
    def sample_null(
        self, observations: Observations, count: int, rng: np.random.Generator
    ) -> Array:
        return self._null_grid.sample_points(count, rng)

    # Predictions and text

    @override
    def sample_response(
        self, predictor: Array, draws: TermDraws, rng: np.random.Generator
    ) -> Array:
        dispersion = draws.parameters[DISPERSION_NAME]
        multipliers = rng.gamma(1 / dispersion, dispersion, predictor.shape)
        return sample_poisson(exp(predictor) * multipliers, rng)

    @override
    def build_count_distribution(self, predictor: Array, draws: TermDraws) -> Any:
        dispersion = draws.parameters[DISPERSION_NAME]
        return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * exp(predictor)))

    @property
    @override
    def checked_parameters(self) -> list[str]:
        return [DISPERSION_NAME]

    @override
    def format_notes(self) -> list[str]:
        note = "The variance is mean + dispersion × mean²; check_fit() has the dispersion"
        return [*super().format_notes(), note]

    @override
    def format_method(self) -> list[str]:
        prior = (
            "The variance of a count was its mean plus the dispersion times its squared mean, and "
            "the square root of the dispersion had a standard exponential prior."
        )
        return [*super().format_method(), prior]

    @override
    def describe_fit(self, table: pd.DataFrame) -> list[str]:
        estimate = format_estimate(*table.loc[DISPERSION_NAME, ["mean", "lower", "upper"]])
        return [f"The dispersion was {estimate}.", *super().describe_fit(table)]


def _compute_log_coefficient(counts: Array, shape: Array) -> Array:
    """Return log C(y + k − 1, y), shape (counts, n), for `counts` (counts, 1) and `shape` (n,)."""
    total = counts + shape
    log_rising = special.gammaln(total) - special.gammaln(shape)
    if (is_large := shape > _MIN_STIRLING_SHAPE).any():  # the two terms above nearly cancel
        series = (total - 0.5) * np.log1p(counts / shape) + counts * (np.log(shape) - 1)
        log_rising = np.where(is_large, series - counts / (12 * total * shape), log_rising)
    return np.asarray(log_rising - special.gammaln(counts + 1))


def _compute_softplus(u: Array) -> Array:
    """Compute log(1 + eᵘ) as the log of the rounded sum, plus the first-order rounding error.

    numpy vectorises `log` on every CPU, but `log1p` only with AVX-512: it is otherwise 6× slower.
    """
    remainder = np.exp(u)
    total = remainder + 1
    remainder -= total - 1
    remainder /= total
    remainder += np.log(total, out=total)
    return remainder
