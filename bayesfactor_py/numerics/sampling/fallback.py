"""Try the product proposal on a batch of densities, and a mixture on each one where it fails."""

from collections.abc import Callable

import numpy as np

from bayesfactor_py.numerics.arrays import Ints, Mask
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.sampling.block import BlockProposal
from bayesfactor_py.numerics.sampling.mixture import MixtureProposal
from bayesfactor_py.numerics.sampling.product import ProductProposal
from bayesfactor_py.numerics.sampling.proposal import Proposal
from bayesfactor_py.numerics.sampling.student import StudentMixtureProposal
from bayesfactor_py.numerics.secondary_modes import ModeSearchResult

# Standard error × √points above which the next proposal costs less than continuing. Tuned.
MAX_PRODUCT_WEIGHT_SD = 0.17
MAX_BLOCK_WEIGHT_SD = 0.34  # with grid proposals, or a mixture on some axes
MAX_SHARED_MIXTURE_WEIGHT_SD = 0.5  # of several densities, which then get a proposal each

type Attempt = Callable[[Proposal, Ints, bool], Mask]
"""Takes a proposal, rows, and whether this is the fallback. Stores its results for those rows, and
returns which of them are acceptable."""


def run_with_fallback(
    densities: LogDensities,
    modes: ModeSearchResult,
    attempt: Attempt,
    rng: np.random.Generator,
    *,
    has_ridge: Mask | bool = False,
) -> None:
    """Call `attempt` once with the product proposal, then once for each remaining density.

    A density with a secondary mode or a ridge has mass that the product proposal misses without
    any sign in its weights, so it goes directly to the mixture.
    """
    mode, secondary = modes
    is_pending = np.array([len(points) > 0 for points in secondary]) | has_ridge
    rows = np.flatnonzero(~is_pending)
    if len(rows):
        is_pending[rows] = ~attempt(ProductProposal.from_densities(densities, mode), rows, False)
    for row in np.flatnonzero(is_pending).tolist():
        axes = densities.active[row]
        mixture = fit_mixture(densities, modes, row, axes, rng)
        attempt(BlockProposal([(axes, mixture)]), np.array([row]), True)


def fit_mixture(
    densities: LogDensities, modes: ModeSearchResult, row: int, axes: Mask, rng: np.random.Generator
) -> Proposal:
    """Fit a mixture to `axes` of the density at `row`, with its other axes at the highest mode."""
    locations = modes.stack_locations(row)
    conditional_density = densities.restrict_to_axes(row, axes, locations[0])
    centres = locations[:, axes]
    if densities.has_covariance_axes:
        covariance = modes.highest.covariance[row][np.ix_(axes, axes)]
        return StudentMixtureProposal.fit_density(conditional_density, centres, covariance, rng)
    return MixtureProposal.fit_density(conditional_density, centres, rng)
