"""Log integrals of a batch of densities by defensive importance sampling."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.mode import LogDensities
from bayesfactor_py.numerics.sampling.estimators import (
    RatioEstimator,
    ReplicateSums,
    make_replicate_sums,
)
from bayesfactor_py.numerics.sampling.fallback import MAX_PRODUCT_WEIGHT_SD, run_with_fallback
from bayesfactor_py.numerics.sampling.points import PointSource, SobolPoints
from bayesfactor_py.numerics.sampling.proposal import Proposal
from bayesfactor_py.numerics.sampling.stopping import StoppingRule, integrate_to_tolerance
from bayesfactor_py.numerics.secondary_modes import ModeSearchResult, find_ridges

_STUDENT_SD_RATIO = 4  # a mixture of t's is about this much noisier than one of inverse gammas
# A funnel gives rare large weights. A longer run could miss them, and then understate its error.
_MIN_POINTS_TO_ABANDON_FUNNEL = 2**10

# With fewer points than these, the replicates' spread understates the error. Tuned.
_MIN_POINTS = 2**10
_MIN_MIXTURE_POINTS = 2**14
_LOOSE_TOLERANCE = 0.002
_LOOSE_SAVING = 4  # divides those two, at a larger tolerance
_MIN_CORRECTION_POINTS = 2**5

_MAX_SURROGATE_POINTS = 2**22  # a few seconds
_SURROGATE_SHARE = 0.8  # of the tolerance, whose square the two stages share
_CORRECTION_UNSEEN_MASS = 0.003  # small, since the surrogate's many points met the rare features


def integrate_densities(
    densities: LogDensities,
    modes: ModeSearchResult,
    rule: StoppingRule,
    seed: int,
    *,
    repeat: int = 1,
    exact: LogDensities | None = None,
) -> Evidence:
    """Return the log integral of each density; or of `exact`, if `densities` are its surrogates.

    `repeat` is passed to `SobolPoints`.
    """
    result = Evidence.from_exact(np.zeros(len(densities.active)))
    if densities.has_correlation_axes:
        rule = replace(rule, min_points_to_abandon=_MIN_POINTS_TO_ABANDON_FUNNEL)

    def attempt(proposal: Proposal, rows: Ints, is_fallback: bool) -> Mask:
        make_points = partial(SobolPoints, proposal.dimension)
        max_weight_sd = np.inf
        if not is_fallback:
            # The first coordinate selects a component of the proposal.
            make_points = partial(make_points, leading=1 + densities.leading_count, repeat=repeat)
            max_weight_sd = MAX_PRODUCT_WEIGHT_SD * np.sqrt(repeat)
            max_weight_sd *= _STUDENT_SD_RATIO if densities.has_covariance_axes else 1
        estimate = integrate_sums(
            make_replicate_sums(densities, proposal),
            make_replicate_sums(exact, proposal) if exact else None,
            rows=rows,
            make_points=make_points,
            seed=seed,
            rule=replace(rule, max_weight_sd=max_weight_sd),
            uses_mixture=is_fallback,
        )
        result.assign_rows(rows, estimate[rows])
        return rule.is_final(estimate)[rows]

    has_ridge = find_ridges(densities, modes.highest).any(axis=(1, 2))
    run_with_fallback(densities, modes, attempt, np.random.default_rng(seed), has_ridge=has_ridge)
    return result


def integrate_sums(
    compute_sums: ReplicateSums,
    compute_exact_sums: ReplicateSums | None,
    *,
    rows: Ints,
    make_points: Callable[[int], PointSource],
    seed: int,
    rule: StoppingRule,
    uses_mixture: bool,
) -> Evidence:
    """Return ratio estimates, from at least the points that a reliable error needs.

    With `compute_exact_sums`, `compute_sums` is a cheap surrogate that is nearly proportional to
    it. The surrogate is integrated with many points, and is then the control variate for a few
    exact points. An abandoned row has no exact points, and an error above its tolerance.
    """
    row_count = len(rule.tolerance)
    is_loose = rule.tolerance.min() > _LOOSE_TOLERANCE
    reliable_points = _MIN_MIXTURE_POINTS if uses_mixture else _MIN_POINTS
    min_points = np.maximum(rule.min_points, reliable_points // (_LOOSE_SAVING if is_loose else 1))
    estimator = RatioEstimator(compute_sums, make_points(seed), row_count)
    if compute_exact_sums is None:
        return integrate_to_tolerance(estimator, rows, replace(rule, min_points=min_points))

    surrogate_rule = replace(
        rule,
        tolerance=_SURROGATE_SHARE * rule.tolerance,
        min_points=min_points,
        max_points=_MAX_SURROGATE_POINTS,
    )
    surrogate = integrate_to_tolerance(estimator, rows, surrogate_rule)

    def compute_corrected_sums(batch_rows: Ints, uniform: Array) -> tuple[Array, Array]:
        log_control = compute_sums(batch_rows, uniform)[0] - surrogate.log_bf[batch_rows, None]
        return compute_exact_sums(batch_rows, uniform)[0], np.exp(log_control)

    surrogate_error = np.minimum(surrogate.error, surrogate_rule.tolerance)
    correction_rule = StoppingRule(
        tolerance=np.sqrt(rule.tolerance**2 - surrogate_error**2),
        min_points=np.maximum(rule.min_points, _MIN_CORRECTION_POINTS),
        max_points=rule.max_points,
    )
    is_final = surrogate_rule.is_final(surrogate)
    estimator = RatioEstimator(
        compute_corrected_sums, make_points(seed + 1), row_count, _CORRECTION_UNSEEN_MASS
    )
    result = integrate_to_tolerance(estimator, rows[is_final[rows]], correction_rule)
    # The two stages are independent, so their variances add whatever their replicates' alignment.
    noise = result.replicate_deviations + surrogate.replicate_deviations
    variance = (result.replicate_deviations**2 + surrogate.replicate_deviations**2).sum(axis=1)
    noise *= np.sqrt(variance / ((noise**2).sum(axis=1) + 1e-300))[:, None]
    bound = np.hypot(result.error_bound, np.where(is_final, surrogate.error_bound, rule.tolerance))
    is_capped = (
        surrogate.point_count >= surrogate_rule.max_points
    )  # no other proposal would do better
    points = np.maximum(result.point_count, is_capped * rule.max_points)
    return replace(result, replicate_deviations=noise, error_bound=bound, point_count=points)
