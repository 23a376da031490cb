"""The proposal for multimodal posteriors: a mixture fitted by adaptive importance sampling.

Slices through one mode miss a posterior's other modes. But given the coefficients the g's are
independent inverse gammas, so the posterior of x = log g is always a mixture of such products.
This module fits one with k components in d dimensions::

    q(x) = Σₖ weightₖ Πⱼ f(xⱼ; shapeₖⱼ, modeₖⱼ)
    log f(x; a, p) = a log a − log Γ(a) − a (x − p) − a exp(p − x)

f is the density of the log of an inverse gamma. Its mode is p, with an SD of about 1/√a. Here it
is only a family of proposals: the model's prior is inside the density that is being fitted.

Each round draws points from q, weights them by density / q, and refits q to them by EM. While the
effective sample size is too small, the weights are tempered: raised to a power below 1.

Sampling uses a defensive mixture: on each axis, a small fraction comes instead from a broader copy
of the component, from any other component, or from a term with no effect (`_compute_log_mass`).

Parameters have shape (k, d), and n points have shape (d, n). The constants are empirical.
They affect how fast an integral converges, and not what it converges to.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from bayesfactor_py.numerics.arrays import SINGLE_ROW_INDEX, Array, Ints, log_sum_exp, softmax
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.sampling.proposal import (
    ProposalSample,
    compute_lattice_step,
    compute_log_weights,
    find_tempering_power,
    invert_lattice_cdf,
)

# Fitting.
_COMPONENT_COUNT = 32
_PILOT_POINTS = 4096  # doubled after each untempered round
_UNTEMPERED_ROUNDS = 3
_MAX_ROUNDS = 16
_EM_STEPS = 6  # in each round; more would overfit that round's noise
_MIN_COMPONENT_WEIGHT = 3e-4  # about one pilot point: a smaller component is replaced
_REINITIALISATION_POWER = 1.5  # of the weights: above 1, favours regions where q is too low
_PSEUDO_COUNT = 10  # points at the previous parameters, so a small component cannot collapse
_MIN_SHAPE = 0.3  # already a heavier tail than the 1/2 of a Cauchy prior's g
_MAX_MODE = 60  # above any log g that floating-point precision can resolve

# Sampling. Each of these makes q broader than the fit, which bounds the weights.
_COMPONENT_WEIGHT_POWER = 0.75  # below 1, small modes are oversampled
_DEFENSIVE_WEIGHT = 0.1  # of each coordinate, drawn from a broader distribution
_BROAD_SHAPE_RATIO = 0.4  # a broad copy of a component is about 1.6 times as wide
_MARGINAL_POWER = 0.6  # raises the density between the components' modes
_NO_EFFECT_SHAPE = 0.6  # a component at the prior's mode, and about as wide as the prior
_MAX_ABSORBABLE_TAIL_RATE = 20  # smaller terms can substitute for another term

# The lattice. A log drop is a decrease in log density.
_BROAD_LOG_DROP = 10  # of a broad component, at the ends
_TAIL_LOG_DROP = 6  # added on the right, where the decrease is linear and not quadratic
_ABSORBED_MARGIN = 10  # in log g, below the prior's mode
_ABSORBING_LOG_DROP = 12  # of the posterior's tail, above the largest mode on any axis
_STEP_IN_SDS = 0.5


@dataclass(frozen=True, eq=False)
class MixtureProposal:
    """k products of inverse gammas on a lattice of log g, for one density.

    The lattice resolves the narrowest inverse gamma that the posterior can have, so a sum over it
    equals the integral to about 1e-7.
    """

    density: LogDensities
    log_component_weight: Array  # (k,), not normalised
    shape: Array  # (k, d)
    mode: Array  # (k, d)

    @classmethod
    def fit_density(
        cls, density: LogDensities, initial_modes: Array, rng: np.random.Generator
    ) -> MixtureProposal:
        """Fit `density` from broad components at `initial_modes` (k, d), the highest first."""
        component_count, dimension = initial_modes.shape
        component_weight = np.ones(component_count)
        component_weight[0] = component_count  # the highest mode starts with about half the weight
        broad_shape = np.tile(np.sqrt(density.tail_rate) / 2, (component_count, 1))
        mixture = cls(
            density,
            log_component_weight=np.log(component_weight),
            shape=broad_shape,
            mode=initial_modes,
        )
        # The points of untempered rounds are pooled.
        pooled_locations: list[Array] = []
        pooled_log_weights: list[Array] = []
        for _ in range(_MAX_ROUNDS):
            point_count = _PILOT_POINTS * 2 ** len(pooled_locations)
            points = mixture.transform(SINGLE_ROW_INDEX, rng.random((1 + dimension, point_count)))
            location = points.location[:, 0]
            log_weight = compute_log_weights(density, SINGLE_ROW_INDEX, points)[0]
            power = find_tempering_power(log_weight)
            if power == 1:
                pooled_locations.append(location)
                pooled_log_weights.append(log_weight)
                location = np.hstack(pooled_locations)
                log_weight = np.hstack(pooled_log_weights)
            weight = np.exp(power * (log_weight - log_weight.max()))
            mixture = mixture._reinitialise_components(location, weight, rng)
            for _ in range(_EM_STEPS):
                mixture = mixture._run_em_step(location, weight / weight.sum())
            if len(pooled_locations) == _UNTEMPERED_ROUNDS:
                break
        return mixture

    def _reinitialise_components(
        self, location: Array, weight: Array, rng: np.random.Generator
    ) -> MixtureProposal:
        """Replace negligible components by new ones where the weights are largest."""
        component_weight = softmax(self.log_component_weight)
        is_retained = component_weight > _MIN_COMPONENT_WEIGHT
        new_count = max(_COMPONENT_COUNT - int(is_retained.sum()), 0)
        # The offset keeps enough points selectable.
        selection_weight = weight**_REINITIALISATION_POWER + 1e-200
        chosen = rng.choice(
            len(weight), new_count, replace=False, p=selection_weight / selection_weight.sum()
        )
        typical_shape = np.exp(component_weight @ np.log(self.shape))
        return replace(
            self,
            log_component_weight=np.log(
                np.r_[component_weight[is_retained], np.full(new_count, 1 / _COMPONENT_COUNT)]
            ),
            shape=np.vstack([self.shape[is_retained], np.tile(typical_shape, (new_count, 1))]),
            mode=np.vstack([self.mode[is_retained], location[:, chosen].T]),
        )

    def _run_em_step(self, location: Array, weight: Array) -> MixtureProposal:
        """Compute the weighted responsibilities, and match each component's moments to them."""
        statistics = _compute_sufficient_statistics(location)
        log_norm = (self.shape * (np.log(self.shape) + self.mode) - gammaln(self.shape)).sum(axis=1)
        log_joint = _compute_natural_parameters(self.shape, self.mode) @ statistics
        log_joint += (self.log_component_weight + log_norm)[:, None]
        responsibility = np.exp(log_joint - log_joint.max(axis=0))  # (k, n)
        responsibility *= weight / responsibility.sum(axis=0)

        mass = responsibility.sum(axis=1, keepdims=True) + 1e-100
        # This is n / (n + _PSEUDO_COUNT), for a component's effective sample size n.
        data_weight = mass**2 / (
            mass**2 + _PSEUDO_COUNT * (responsibility**2).sum(axis=1, keepdims=True)
        )
        old_moments = _compute_moments(self.shape, self.mode)
        moments = (
            data_weight * (responsibility @ statistics.T) / mass + (1 - data_weight) * old_moments
        )
        shape, mode = _match_moments(moments)
        return replace(
            self,
            log_component_weight=np.log(mass[:, 0]),
            shape=np.clip(shape, _MIN_SHAPE, self.density.tail_rate),
            mode=np.minimum(mode, _MAX_MODE),
        )

    @cached_property
    def _sampling_weights(self) -> Array:
        return softmax(_COMPONENT_WEIGHT_POWER * self.log_component_weight)

    @cached_property
    def _lattices(self) -> list[tuple[Array, Array]]:
        """For each axis, its nodes and every component's log mass on them (k, nodes)."""
        lattices = []
        for axis in range(self.mode.shape[1]):
            nodes = self._build_nodes(axis)
            lattices.append((nodes, self._compute_log_mass(axis, nodes)))
        return lattices

    def _is_absorbable(self, axis: int) -> bool:
        return bool(self.density.tail_rate[0, axis] < _MAX_ABSORBABLE_TAIL_RATE)

    def _build_nodes(self, axis: int) -> Array:
        """Build uniform nodes that span all broad components and resolve the narrowest shape."""
        mode = self.mode[:, axis]
        broad_shape = _BROAD_SHAPE_RATIO * self.shape[:, axis]
        max_shape = self.density.tail_rate[0, axis]
        normal_half_width = np.sqrt(2 * _BROAD_LOG_DROP / broad_shape)
        low = (mode - np.log1p(_BROAD_LOG_DROP / broad_shape + normal_half_width)).min()
        high = (mode + normal_half_width + _TAIL_LOG_DROP / broad_shape).max()
        if self._is_absorbable(axis):
            low = min(low, self.density.prior_mode[0, axis] - _ABSORBED_MARGIN)
            high = max(high, self.mode.max() + _ABSORBING_LOG_DROP / max_shape)
        return np.arange(low, high, compute_lattice_step(max_shape, _STEP_IN_SDS))

    def _compute_log_mass(self, axis: int, nodes: Array) -> Array:
        """Compute each component's log mass on `axis`, including its defensive mixture."""
        statistics = _compute_sufficient_statistics(nodes[None])

        def compute_node_mass(shape: Array, mode: Array) -> Array:
            return softmax(_compute_natural_parameters(shape, mode) @ statistics)

        shape = self.shape[:, [axis]]
        mode = self.mode[:, [axis]]
        fitted = compute_node_mass(shape, mode)
        broad = compute_node_mass(_BROAD_SHAPE_RATIO * shape, mode)
        # A point may also take any other component's value or, half as often, the prior's.
        marginal = (self._sampling_weights @ broad) ** _MARGINAL_POWER
        if self._is_absorbable(axis):
            prior_mode = self.density.prior_mode[:, [axis]]
            no_effect = compute_node_mass(np.full((1, 1), _NO_EFFECT_SHAPE), prior_mode)[0]
            marginal += marginal.sum() / 2 * no_effect
        defensive_mass = (broad + marginal / marginal.sum()) / 2
        return np.log(fitted + _DEFENSIVE_WEIGHT * (defensive_mass - fitted) + 1e-300)

    @property
    def dimension(self) -> int:
        return 1 + self.mode.shape[1]

    def transform(self, rows: Ints, uniform: Array) -> ProposalSample:
        """Map points of the unit cube, shape (1 + d, n). Coordinate 0 selects the component."""
        component = np.searchsorted(self._sampling_weights.cumsum()[:-1], uniform[0])
        location = np.empty_like(uniform[1:])
        log_joint = np.tile(np.log(self._sampling_weights), (len(component), 1))  # (n, k)
        for axis, (nodes, log_mass) in enumerate(self._lattices):
            # The components' masses are accumulated in order, so component c spans c to c + 1.
            level = component + uniform[1 + axis]
            node = invert_lattice_cdf(log_mass[None], level)[0]
            location[axis] = nodes[node]
            log_density = log_mass.T - np.log(nodes[1] - nodes[0])
            log_joint += log_density[node]
        log_volume = -log_sum_exp(log_joint, axis=1)[None]
        return ProposalSample(location[:, None], log_volume, control=np.ones_like(log_volume))


def _compute_sufficient_statistics(location: Array) -> Array:
    """Return the family's sufficient statistics, x and exp(−x); shape (2d, n)."""
    return np.vstack([location, np.exp(-location)])


def _compute_natural_parameters(shape: Array, mode: Array) -> Array:
    """Return the sufficient statistics' coefficients in each log density; shape (k, 2d)."""
    return -np.hstack([shape, shape * np.exp(mode)])


def _compute_moments(shape: Array, mode: Array) -> Array:
    """Return the sufficient statistics' means, with Minka's approximation to log a − digamma(a)."""
    mean_log = mode + 1 / (2 * shape) + 1 / (12 * shape**2 + 2 * shape)
    return np.hstack([mean_log, np.exp(-mode)])


def _match_moments(moments: Array) -> tuple[Array, Array]:
    """Return the shape and the mode that have `moments`; the inverse of `_compute_moments`."""
    mean_log, mean_inverse = np.split(moments, 2, axis=1)
    mode = -np.log(mean_inverse + 1e-100)
    gap = np.maximum(mean_log - mode, 1e-9)  # positive by Jensen's inequality, up to rounding
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    return shape, mode
