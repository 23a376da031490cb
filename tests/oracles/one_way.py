"""A balanced one-way layout, whose restricted masses follow from one-dimensional recursions.

The level means are independent N(0, gσ²), so given g and σ² they stay independent, with one SD.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, logsumexp

from bayesfactor_py.numerics.mode import LogDensities

SCALE = 0.5


@dataclass
class BalancedOneWayModel:
    """Observed means, with `n` rows each and a variance of 1 within levels; the prior if n is 0."""

    means: np.ndarray
    n: int

    def compute_log_density(self, points, rows=None):
        log_g = points[0]
        log_prior = np.log(SCALE / np.sqrt(2 * np.pi)) - log_g / 2 - SCALE**2 / 2 * np.exp(-log_g)
        if not self.n:
            return log_prior
        levels = len(self.means)
        inflation = 1 + self.n * np.exp(log_g)
        sum_of_squares = levels * (self.n - 1) + self.n * (self.means**2).sum() / inflation
        log_det = levels * (np.log(inflation) + self.n * points[1])
        return log_prior - (log_det + sum_of_squares * np.exp(-points[1])) / 2

    def build_densities(self):
        axes = 2 if self.n else 1
        return LogDensities(
            log_f=self.compute_log_density,
            active=np.ones((1, axes), bool),
            prior_mode=np.array([[2 * np.log(SCALE), 0]])[:, :axes],
            tail_rate=np.array([[len(self.means) + 1, len(self.means) * self.n]])[:, :axes] / 2,
            leading_count=0,
            competing_axes=np.zeros(axes, bool),
        )

    def compute_moments(self, points):
        """Return the mean and covariance of the level means divided by σ."""
        variance = 1 / (self.n + np.exp(-points[0]))
        mean = np.outer(self.n * variance * np.exp(-points[-1] / 2), self.means)
        return mean, variance[:, None, None] * np.eye(len(self.means))

    def compute_log_mass(self, log_probability):
        """Integrate f × log_probability(means in SDs, SD) on an adaptively refined grid."""

        def compute_log_integrand(axes):
            points = np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))
            mean, covariance = self.compute_moments(points)
            sd = np.sqrt(covariance[:, 0, 0])
            values = self.compute_log_density(points) + log_probability(mean / sd[:, None], sd)
            return values.reshape([len(axis) for axis in axes])

        axes = [np.linspace(-9, 30, 80)]
        if self.n:
            axes = [np.linspace(-9, 12, 15), np.linspace(-1, 8, 15)]
            for size in (15, 15, 24):
                is_near_mode = (values := compute_log_integrand(axes)) > values.max() - 12
                axes = [
                    np.linspace(axis[indices].min() - step, axis[indices].max() + step, size)
                    for axis, indices in zip(axes, np.nonzero(is_near_mode), strict=True)
                    for step in [axis[1] - axis[0]]
                ]
        return logsumexp(compute_log_integrand(axes)) + sum(
            np.log(axis[1] - axis[0]) for axis in axes
        )


def compute_normal_log_density(z):
    return -(z**2 + np.log(2 * np.pi)) / 2


def compute_log_p_descending(means, sd):
    """Return log P(x₁ > x₂ > ...) for ascending means, where the mass lies near their mean, 0.

    Each level's density is multiplied by the probability that all later levels lie below it.
    Log densities are interpolated linearly between nodes, which integrates steep tails exactly.
    """
    nodes, width = np.linspace(-3.5, 3.5, 1200, retstep=True)
    log_below = log_ndtr(nodes - means[:, [-1]])
    for mean in means.T[-2::-1]:
        log_density = log_below + compute_normal_log_density(nodes - mean[:, None])
        log_increment = np.abs(np.diff(log_density)) + 1e-12
        log_max = np.maximum(log_density[:, 1:], log_density[:, :-1])
        log_cells = log_max + np.log(-np.expm1(-log_increment) / log_increment * width)
        log_first = log_cells[:, :1] - 1
        log_below = np.logaddexp.accumulate(np.hstack([log_first, log_cells]), axis=1)
    return log_below[:, -1]


def compute_log_p_interval(lower, upper):
    log_upper_cdf = log_ndtr(np.minimum(upper, -lower))
    return log_upper_cdf + np.log(-np.expm1(log_ndtr(np.minimum(lower, -upper)) - log_upper_cdf))


def make_range_log_probability(bound):
    """Return a function for log P(range < bound), for symmetric means.

    It sums over which level is the minimum, with the others within `bound` above it.
    """

    def compute_log_probability(means, sd):
        width = bound / sd[:, None, None]
        centre = np.maximum(-width / 2, means.min(axis=1)[:, None, None])
        offsets, step = np.linspace(-6, 6, 81, retstep=True)
        minimum = centre + offsets[:, None] - means[:, None]
        log_within = compute_log_p_interval(minimum, minimum + width)
        terms = (
            compute_normal_log_density(minimum) + log_within.sum(axis=2, keepdims=True) - log_within
        )
        return logsumexp(terms, axis=(1, 2)) + np.log(step)

    return compute_log_probability


def compute_log_p_halves_separated(means, sd):
    """Return log P(every level of the first half exceeds the second half), for ascending means."""
    nodes, step = np.linspace(-5, 5, 101, retstep=True)
    high, low = np.split(nodes[:, None] - means[:, None], 2, axis=2)
    log_above = log_ndtr(-high).sum(axis=2)
    log_below = log_ndtr(low).sum(axis=2)
    log_hazard = logsumexp(compute_normal_log_density(low) - log_ndtr(low), axis=2)
    return logsumexp(log_above + log_below + log_hazard, axis=1) + np.log(step)


def compute_log_p_any_inversion(means, sd):
    """Return log P(not descending) for means so far apart that two inversions never co-occur."""
    return logsumexp(log_ndtr(np.diff(means) / np.sqrt(2)), axis=1)
