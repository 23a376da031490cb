"""Sample a cluster of models with common random numbers. Each cluster is one task.

The first model is the *reference model*: the proposal for the groupings' g's is centred on its
mode. `MarginalPosterior` then samples the dense terms' g's given those, and computes every model's
weights. With a surrogate, the few exact evaluations that correct it also use common points.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesfactor_py.models.linear.marginal import MarginalPosterior
from bayesfactor_py.models.linear.surrogate import Surrogate
from bayesfactor_py.models.linear.surrogate_refinement import refine_surrogate
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches, log_sum_exp
from bayesfactor_py.numerics.evidence import REPLICATES, Evidence
from bayesfactor_py.numerics.mode import Mode
from bayesfactor_py.numerics.sampling.block import BlockProposal
from bayesfactor_py.numerics.sampling.fallback import (
    MAX_BLOCK_WEIGHT_SD,
    MAX_PRODUCT_WEIGHT_SD,
    MAX_SHARED_MIXTURE_WEIGHT_SD,
    fit_mixture,
)
from bayesfactor_py.numerics.sampling.grid import GridProposal2D
from bayesfactor_py.numerics.sampling.importance import integrate_sums
from bayesfactor_py.numerics.sampling.points import SobolPoints
from bayesfactor_py.numerics.sampling.product import SharedProductProposal
from bayesfactor_py.numerics.sampling.proposal import Proposal
from bayesfactor_py.numerics.sampling.stopping import StoppingRule
from bayesfactor_py.numerics.secondary_modes import find_all_modes, find_ridges

_MIN_MODE_SEPARATION = 1.0  # in SDs: two modes differ along an axis if they are further apart
_POINTS_PER_BATCH = 2**10  # amortises the Python overhead of each elimination tree step


@dataclass(frozen=True, eq=False)
class _ClusterSampler:
    """A cluster of models, and the proposal for their groupings' g's.

    The proposal has a `GridProposal2D` for each pair of axes that can absorb the same effect, a
    `MixtureProposal` for any other dependent axes, and a `SharedProductProposal` for the rest,
    which is usually all of them.
    """

    models: MarginalPosterior
    proposal: BlockProposal
    is_product_axis: Mask
    is_mixture_axis: Mask

    @classmethod
    def from_models(
        cls, models: MarginalPosterior, tolerance: float, seed: int, *, only_mixture: bool
    ) -> _ClusterSampler:
        include = models.batch.include
        if isinstance(models.source, Surrogate):
            surrogate, modes, _ = refine_surrogate(
                models.batch.with_models(include[:1]),
                models.source,
                tolerance,
                np.random.default_rng(seed),
            )
            models = MarginalPosterior(models.batch, surrogate)
        else:
            modes = find_all_modes(models.with_models(include[:1]).densities)
        reference = models.with_models(include[:1]).densities
        mode, (secondary,) = modes
        centres = modes.stack_locations(0)
        centre = centres[0]
        blocks: list[tuple[Mask, Proposal]] = []
        is_mixture_axis = np.full(len(centre), only_mixture)
        is_product_axis = ~is_mixture_axis
        for axes in [] if only_mixture else _find_dependent_axes(models, mode, secondary):
            is_product_axis &= ~axes
            conditional_density = reference.restrict_to_axes(0, axes, centre)
            if axes.sum() == 2 and (
                grid := GridProposal2D.from_density(conditional_density, centres[:, axes])
            ):
                blocks.append((axes, grid))
            else:
                is_mixture_axis |= axes

        def evaluate_at_medians(points: Array) -> Array:
            padded = centre[:, None].repeat(points.shape[1], axis=1)
            padded[is_product_axis] = points
            return models.compute_log_weights(padded, np.full((include.shape[1], 1), 0.5))

        if is_mixture_axis.any():
            mixture = fit_mixture(reference, modes, 0, is_mixture_axis, np.random.default_rng(seed))
            blocks.append((is_mixture_axis, mixture))
        if is_product_axis.any():
            covariance = mode.covariance[:, is_product_axis][..., is_product_axis]
            block_mode = Mode(mode.location[:, is_product_axis], mode.log_density, covariance)
            product = SharedProductProposal.from_log_density(evaluate_at_medians, block_mode)
            blocks.append((is_product_axis, product))
        return cls(models, BlockProposal(blocks), is_product_axis, is_mixture_axis)

    @property
    def is_final_fallback(self) -> bool:
        return bool(self.is_mixture_axis.all())

    @property
    def max_weight_sd(self) -> float:
        if self.is_product_axis.all():
            return MAX_PRODUCT_WEIGHT_SD
        return MAX_SHARED_MIXTURE_WEIGHT_SD if self.is_final_fallback else MAX_BLOCK_WEIGHT_SD

    def integrate_models(self, rule: StoppingRule, seed: int) -> Evidence:
        models = self.models
        batch = models.batch
        dense_axis_count = len(batch.axes) - len(self.is_product_axis)
        compute_exact_sums = partial(self._compute_sums, MarginalPosterior(batch, batch.likelihood))
        return integrate_sums(
            partial(self._compute_sums, models),
            None if models.is_exact else compute_exact_sums,
            rows=np.arange(len(batch.include)),
            make_points=partial(SobolPoints, self.proposal.dimension + dense_axis_count),
            seed=seed,
            rule=replace(rule, max_weight_sd=self.max_weight_sd),
            uses_mixture=bool(self.is_mixture_axis.any()),
        )

    def _compute_sums(
        self, models: MarginalPosterior, rows: Ints, uniform: Array
    ) -> tuple[Array, Array]:
        batch = models.batch
        if len(rows) < len(batch.include):
            models = models.with_models(batch.include[rows])
        log_total = np.full((len(rows), REPLICATES), -np.inf)
        control = np.zeros_like(log_total)
        floats_per_item = REPLICATES * (models.floats_per_point + len(rows))
        for chunk in iter_batches(
            uniform.shape[2], floats_per_item, preferred_size=_POINTS_PER_BATCH // REPLICATES
        ):
            points = uniform[..., chunk].reshape(len(uniform), -1)
            sample = self.proposal.transform(rows, points[: self.proposal.dimension])
            # The dense terms' axes are last, both in the batch and among the coordinates.
            quantiles = points[batch.axis_of_term - len(batch.axes)]
            log_weight = (
                models.compute_log_weights(sample.location[:, 0], quantiles) + sample.log_volume
            )
            by_replicate = log_sum_exp(log_weight.reshape(len(rows), REPLICATES, -1), axis=2)
            log_total = np.logaddexp(log_total, by_replicate)
            control += sample.control.reshape(len(sample.control), REPLICATES, -1).sum(axis=2)
        return log_total, control


def _find_dependent_axes(models: MarginalPosterior, mode: Mode, secondary: Array) -> list[Mask]:
    """Find sets of axes linked by the reference model's secondary modes or any model's ridges."""
    deviation = np.sqrt(mode.covariance[0].diagonal())
    is_displaced = np.abs(secondary - mode.location) > _MIN_MODE_SEPARATION * deviation
    is_jointly_displaced = is_displaced.T @ is_displaced
    # Omitted effects cause ridges, so the model with only the common terms has every ridge.
    minimal_model = models.with_models(models.batch.include.min(axis=0)[None])
    adjacency = is_jointly_displaced | find_ridges(minimal_model.densities, mode)[0]
    _, component = connected_components(adjacency)
    return [component == label for label in np.unique(component[adjacency.any(axis=1)])]


def integrate_cluster(models: MarginalPosterior, stopping: StoppingRule, seed: int) -> Evidence:
    """Estimate log Bayes factors against the intercept-only model.

    Models for which the proposal is rejected are retried with another reference model. If it is
    rejected for the reference model too, a mixture is tried. A model for which every proposal is
    rejected is returned with an error above its tolerance.

    Unlike in `run_with_fallback`, even the mixture serves all the remaining models at once.
    """
    parts = []
    row_indices = []
    remaining = np.arange(len(models.batch.include))
    has_reference_failed = False
    while len(remaining):
        remaining_models = models.with_models(models.batch.include[remaining])
        remaining_rule = stopping.take_rows(remaining)
        sampler = _ClusterSampler.from_models(
            remaining_models,
            remaining_rule.tolerance.min(),
            seed,
            only_mixture=has_reference_failed,
        )
        part = sampler.integrate_models(remaining_rule, seed)
        is_done = remaining_rule.is_final(part)
        has_reference_failed = not is_done[0]
        if has_reference_failed and sampler.is_final_fallback:
            is_done[:] = True  # the proposal would fail for the other models too
        parts.append(part[is_done])
        row_indices.append(remaining[is_done])
        remaining = remaining[~is_done]
        if len(remaining) and not has_reference_failed:
            # The next reference model has the median error, so it is likely to be central.
            remaining = np.roll(remaining, -part.error[~is_done].argsort()[len(remaining) // 2])
    return Evidence.gather(parts, row_indices)
