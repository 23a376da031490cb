"""Compute the Bayes factors of models against a denominator. Every comparison uses this."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesfactor_py.errors import AccuracyWarning, emit_warning
from bayesfactor_py.models.analysis import Analysis, Model, group_by_analysis
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence


def compare_models(
    models: Sequence[Model],
    denominator: Model,
    integration_options: IntegrationOptions,
    min_points: Ints | int = 0,
) -> Evidence:
    """Compute each model's Bayes factor, to within `integration_options.tolerance`."""
    points = np.full(len(models), integration_options.iterations)
    np.maximum(points, min_points, out=points)
    analysis = denominator.analysis
    if denominator.model_index == analysis.reference_index and all(
        m.analysis is analysis for m in models
    ):
        # The denominator is the reference model, so skip the subtraction, which would take as long
        # as a t test itself.
        model_indices = np.array([model.model_index for model in models], np.intp)
        evidence = analysis.compute_evidence(
            model_indices,
            integration_options,
            np.full(len(models), integration_options.tolerance),
            points,
        )
    elif ratios := _compute_ratios([{}], models, denominator, integration_options, points):
        (evidence,) = ratios
    else:
        points = np.r_[points, points.max(initial=0)]

        def compute_evidence(
            group_analysis: Analysis, rows: Ints, model_indices: Ints, tolerances: Array
        ) -> list[Evidence]:
            return [
                group_analysis.compute_evidence(
                    model_indices, integration_options, tolerances, points[rows]
                )
            ]

        (evidence,) = _compute_against_denominator(
            models, denominator, integration_options, compute_evidence
        )
    warn_if_above_tolerance(
        evidence.error, integration_options, is_sampled=evidence.point_count.any
    )
    return evidence


def warn_if_above_tolerance(
    error: Array, integration_options: IntegrationOptions, *, is_sampled: Callable[[], object]
) -> None:
    """Warn if integration reached its work limit with `error` above the tolerance."""
    unconverged_count = np.count_nonzero(error > integration_options.tolerance)
    if not unconverged_count:
        return
    remedy = " Raise iterations to sample further." if is_sampled() else ""
    emit_warning(
        f"{unconverged_count:,} of {error.size:,} Bayes factors reached the cap on work before "
        f"the tolerance of {integration_options.tolerance:g}; the largest error is "
        f"{np.nanmax(error):.2g}. The reported errors are those achieved.{remedy}",
        AccuracyWarning,
    )


def compare_under_priors(
    settings: Sequence[dict[str, float]],
    models: Sequence[Model],
    denominator: Model,
    integration_options: IntegrationOptions,
) -> list[Evidence]:
    """Compute the same comparison under each of the prior `settings`."""

    def compute_evidence(
        analysis: Analysis, _: Ints, model_indices: Ints, tolerance: Array
    ) -> list[Evidence]:
        return analysis.compute_evidence_under_priors(
            settings, model_indices, integration_options, tolerance
        )

    points = np.full(len(models), integration_options.iterations)
    ratios = _compute_ratios(settings, models, denominator, integration_options, points)
    return ratios or _compute_against_denominator(
        models, denominator, integration_options, compute_evidence
    )


def _compute_ratios(
    settings: Sequence[dict[str, float]],
    models: Sequence[Model],
    denominator: Model,
    integration_options: IntegrationOptions,
    min_points: Ints,
) -> list[Evidence] | None:
    """Return the result of `Analysis.compute_ratios`, if all the models have one analysis."""
    analysis = denominator.analysis
    if any(model.analysis is not analysis for model in models):
        return None
    indices = np.array([model.model_index for model in models], np.intp)
    return analysis.compute_ratios(
        settings, indices, denominator.model_index, integration_options, min_points
    )


def _split_tolerance(
    row_count: int, analysis: Analysis, integration_options: IntegrationOptions
) -> Array:
    """Return the tolerance of each of `row_count` rows, followed by the denominator's."""
    row_fraction, denominator_fraction = analysis.tolerance_fractions
    return (
        integration_options.tolerance
        * np.r_[np.full(row_count, row_fraction), denominator_fraction]
    )


def _compute_against_denominator(
    models: Sequence[Model],
    denominator: Model,
    integration_options: IntegrationOptions,
    compute_evidence: Callable[[Analysis, Ints, Ints, Array], list[Evidence]],
) -> list[Evidence]:
    tolerance = _split_tolerance(len(models), denominator.analysis, integration_options)
    groups = list(group_by_analysis([*models, denominator]))
    group_evidence = [
        compute_evidence(group_analysis, rows, model_indices, tolerance[rows])
        for group_analysis, rows, model_indices in groups
    ]
    is_denominator = np.zeros(len(models) + 1, bool)
    for group_analysis, rows, model_indices in groups:
        is_denominator[rows] = group_analysis.match_model(model_indices, denominator)
    results = []
    for parts in zip(*group_evidence, strict=True):
        combined = Evidence.gather(parts, [rows for _, rows, _ in groups])
        ratios = combined[:-1] - combined[-1:]
        for values in (
            ratios.log_bf,
            ratios.replicate_deviations,
            ratios.error_bound,
        ):
            values[is_denominator[:-1]] = 0
        results.append(ratios)
    return results
