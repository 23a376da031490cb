"""Find the mass that lies away from the first mode of a posterior of log g.

Different terms can explain the same variance, and each allocation is a mode. A sampler that covers
only one mode is biased and underestimates its error. There are two searches.

- *Competing terms.* An effect that a model omits can be absorbed by the subjects' slopes or by the
  items'. Each random term's g is made very large in turn. If another g then has a negative
  gradient, the optimisation restarts from that point. `find_ridges` reports such pairs, whether or
  not it finds a mode.
- *Substitution.* With few subjects, a random slope can substitute for a large fixed effect, and
  confounded terms can substitute for each other. Each large g is reset to its prior mode while
  others are raised to its size. Such a point is kept, without optimisation, if::

      log f(point) > log f(mode) − _MAX_LOG_DENSITY_DROP

Both treat m densities on d axes at once. A *probe* is one pair of a density and an axis, and the
working arrays have one row for each probe. The thresholds were tuned empirically.
"""

from typing import NamedTuple

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.mode import (
    LogDensities,
    Mode,
    compute_derivatives,
    compute_em_step,
    find_modes,
)

_MAX_LOG_DENSITY_DROP = 14.0  # a density ratio of 1e-6: negligible, even if the mode is much wider

_MAX_RESTARTS = 8  # the search restarts whenever it finds a higher mode
_COMPETITOR_OFFSET = 2.0  # in log g, above the largest competing term: enough to absorb its effect
_SHRINKAGE_GRADIENT = -2.0  # per standard deviation; below this, a g clearly decreases
_MIN_MODE_DISTANCE = 2.0  # in standard deviations, between two modes
# A ridge curves at a distance of about 1 in log g. A g with a smaller SD has no mass there.
_MIN_RIDGE_SD = 0.15

_LARGE_EFFECT_THRESHOLD = 2.0  # log g above the prior's mode
_SUBSTITUTE_OFFSETS = np.array([-2.0, 0.0, 2.0])  # in log g, relative to the replaced term
# In log g: this near its mode, a density decays slower than its tail rate.
_UNPENALISED_INCREASE = 1.0
_MIN_SUBSTITUTION_GAIN = 3.0  # in log density, relative to dropping the term with no substitute


class ModeSearchResult(NamedTuple):
    """Each density's highest mode, and points (k, d) at or near its secondary modes."""

    highest: Mode
    secondary: list[Array]

    def stack_locations(self, row: int) -> Array:
        """Return the modes (1 + k, d) of the density at `row`, the highest first."""
        return np.vstack([self.highest.location[row], self.secondary[row]])


def find_all_modes(
    densities: LogDensities, mode: Mode | None = None, *, precise: bool = False
) -> ModeSearchResult:
    """Find a mode of each density, unless one is given, and search from there for others."""
    mode = mode or find_modes(densities, precise=precise)
    competing_modes = _find_competing_modes(densities, mode, precise)
    substitution_modes = _find_substitution_modes(densities, mode)
    return ModeSearchResult(
        mode, [np.vstack(pair) for pair in zip(competing_modes, substitution_modes, strict=True)]
    )


def add_restarted_modes(
    densities: LogDensities, modes: ModeSearchResult, rows: Ints, starts: Array
) -> ModeSearchResult:
    """Add the other modes that are found from `starts` (k, d), for the densities at `rows` (k,)."""
    if not len(rows):
        return modes
    mode, secondary = modes
    candidates = find_modes(densities.take_rows(rows), starts)
    for row in np.unique(rows).tolist():
        probes = _find_distinct_probes(candidates, np.flatnonzero(rows == row), mode, row)
        if not len(probes):
            continue
        locations = np.vstack([mode.location[row], candidates.location[probes]])
        log_density = np.r_[mode.log_density[row], candidates.log_density[probes]]
        highest, *others = np.argsort(-log_density, kind="stable").tolist()
        if highest:
            _replace_mode(mode, row, candidates, probes[highest - 1])
        is_relevant = log_density[others] > log_density[highest] - _MAX_LOG_DENSITY_DROP
        secondary[row] = np.vstack([secondary[row], locations[others][is_relevant]])
    return modes


def _find_distinct_probes(candidates: Mode, probes: Ints, mode: Mode, row: int) -> Ints:
    """Return those of `probes` whose candidate is not the mode of the density at `row`."""
    displacement = candidates.location[probes] - mode.location[row]
    precision = np.linalg.inv(mode.covariance[row])
    return probes[(displacement @ precision * displacement).sum(axis=1) > _MIN_MODE_DISTANCE**2]


def _replace_mode(mode: Mode, row: int, candidates: Mode, probe: int) -> None:
    for array, candidate_array in zip(mode, candidates, strict=True):
        array[row] = candidate_array[probe]


def find_ridges(densities: LogDensities, mode: Mode) -> Mask:
    """Return each density's pairs of competing axes that can share an effect; shape (m, d, d).

    Even with no second mode, such a pair has a curved ridge away from the axes. It can contain 1%
    of the mass, in a region that a product proposal seldom samples.
    """
    count, dimension = densities.active.shape
    pairs = np.zeros((count, dimension, dimension), bool)
    search_mask = densities.active & densities.competing_axes
    if search_mask.any():
        _, pairs[search_mask] = _perturb_competing_axes(densities, mode, search_mask)
    pairs[np.einsum("mii->mi", mode.covariance) < _MIN_RIDGE_SD**2] = False
    return pairs | pairs.mT


def _find_competing_modes(densities: LogDensities, mode: Mode, precise: bool) -> list[Array]:
    """Find the modes at which another random factor absorbs an effect.

    `mode` is updated in place to any higher one. The search then restarts from there, and finds the
    former mode again as a secondary mode if it is within `_MAX_LOG_DENSITY_DROP`.
    """
    count, dimension = densities.active.shape
    secondary_modes = [np.empty((0, dimension))] * count
    search_mask = densities.active & densities.competing_axes
    for _ in range(_MAX_RESTARTS):
        if not search_mask.any():
            break
        start, is_shrinking = _perturb_competing_axes(densities, mode, search_mask)
        is_candidate = is_shrinking.any(axis=1)
        density_index = np.nonzero(search_mask)[0][is_candidate]
        candidates = find_modes(
            densities.take_rows(density_index), start[is_candidate], precise=precise
        )
        is_updated = np.zeros(count, bool)
        for row in np.unique(density_index).tolist():
            probes = _find_distinct_probes(
                candidates, np.flatnonzero(density_index == row), mode, row
            )
            gain = candidates.log_density[probes] - mode.log_density[row]
            secondary_modes[row] = candidates.location[probes[gain > -_MAX_LOG_DENSITY_DROP]]
            if (gain > 0).any():
                _replace_mode(mode, row, candidates, probes[gain.argmax()])
                is_updated[row] = True
        search_mask &= is_updated[:, None]
    return secondary_modes


def _perturb_competing_axes(
    densities: LogDensities, mode: Mode, search_mask: Mask
) -> tuple[Array, Mask]:
    """Return, for each probe, a point with its g large, and the competing axes that shrink."""
    density_index, axis = np.nonzero(search_mask)
    start = mode.location[density_index]
    is_perturbed = np.arange(search_mask.shape[1]) == axis[:, None]
    max_competing_log_g = np.where(search_mask[density_index], start, -np.inf).max(axis=1)
    start[is_perturbed] = max_competing_log_g + _COMPETITOR_OFFSET
    _, gradient, _ = compute_derivatives(densities, density_index, start, coupled_count=0)
    gradient[is_perturbed] = 0
    sd = np.sqrt(np.einsum("mii->mi", mode.covariance[density_index]))
    is_shrinking = densities.competing_axes & (gradient * sd < _SHRINKAGE_GRADIENT)
    # Shrink the other axes first, or the optimisation would only undo the perturbation.
    start += compute_em_step(gradient / densities.tail_rate[density_index])
    return start, is_shrinking


def _find_substitution_modes(densities: LogDensities, mode: Mode) -> list[Array]:
    """Find, for each density, the points (k, d) at which other terms absorb a large effect."""
    excess = mode.location - densities.prior_mode
    density_index, axis = np.nonzero(densities.active & (excess > _LARGE_EFFECT_THRESHOLD))
    base_points = mode.location[density_index]
    base_points[np.arange(len(density_index)), axis] = densities.prior_mode[density_index, axis]

    # Raise each set of substitutes to each target: shape (probes, sets, targets, d), then
    # flattened.
    sets = _build_substitute_sets(densities, density_index, axis)
    target_log_g = mode.location[density_index, axis][:, None] + _SUBSTITUTE_OFFSETS
    increase = np.maximum(target_log_g[:, :, None] - base_points[:, None], 0)
    offsets = np.where(sets[:, :, None], increase[:, None], 0.0)
    probe_count, set_count, size_count, dimension = offsets.shape
    offsets = offsets.reshape(probe_count, set_count * size_count, dimension)

    # The gain is bounded by the replaced term's tail penalty, and each substitute incurs its own.
    max_gain = densities.tail_rate[density_index, axis] * excess[density_index, axis]
    penalty = (
        np.maximum(offsets - _UNPENALISED_INCREASE, 0) * densities.tail_rate[density_index, None]
    ).sum(axis=2)
    evaluation_mask = offsets.any(axis=2) & (
        penalty < max_gain[:, None] + 2 * _MAX_LOG_DENSITY_DROP
    )
    evaluation_mask[:, 0] = evaluation_mask.any(axis=1)  # the empty set, for comparison

    values = densities.evaluate_at_offsets(density_index, base_points, offsets, evaluation_mask)
    threshold = np.maximum(
        mode.log_density[density_index] - _MAX_LOG_DENSITY_DROP,
        values[:, 0] + _MIN_SUBSTITUTION_GAIN,
    )
    is_accepted = evaluation_mask & (values > threshold[:, None])
    points = (base_points[:, None] + offsets)[is_accepted]
    density_of_point = density_index[is_accepted.nonzero()[0]]
    return [points[density_of_point == row] for row in range(len(densities.active))]


def _build_substitute_sets(densities: LogDensities, density_index: Ints, axis: Ints) -> Mask:
    """Return the sets of axes to raise, (probes, d + 2, d): none, each other one, all trailing."""
    dimension = densities.active.shape[1]
    axes = np.arange(dimension)
    empty_set = np.zeros(dimension, bool)
    singletons = np.eye(dimension, dtype=bool)
    trailing_set = axes >= densities.leading_count
    other_axes = densities.active[density_index] & (axes != axis[:, None])
    return np.vstack([empty_set, singletons, trailing_set]) & other_axes[:, None]
