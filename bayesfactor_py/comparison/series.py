"""Repeat a comparison over prior settings (sensitivity) or sample sizes (sequential analysis)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.evidence import compare_models, compare_under_priors
from bayesfactor_py.comparison.inclusion import Inclusion
from bayesfactor_py.comparison.space import append_denominator_row
from bayesfactor_py.errors import BayesFactorError, DataError, build_unknown_name_error
from bayesfactor_py.models.analysis import Model, transform_analyses
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.scales import ARGUMENT_OF_KIND
from bayesfactor_py.numerics.arrays import Ints
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import run_tasks

# The default grid has 20 scales, from about 1/5 to 3 times the fitted scale.
_SCALE_MULTIPLES = 2 ** (np.arange(-11, 9) / 5)
_MAX_CONCENTRATION_MULTIPLE = 10  # times the fitted concentration; the minimum is 1
_MAX_SETTING = 1e12
_RANDOM_SCALE = ARGUMENT_OF_KIND["random"]
# A smaller range of log_bf over the random scales counts as insensitive to them.
_MIN_LOG_BF_RANGE = np.log(2)
_RANGE_TOLERANCE = 0.05  # of the fits that measure that range

_MAX_STEPS = 50
_MIN_STEPS = 8
# A default series that needs sampling has fewer steps, and a larger tolerance at every step but the
# last.
_MAX_SAMPLED_STEPS = 20
_INTERMEDIATE_TOLERANCE_FACTOR = 10
_MAX_INTERMEDIATE_TOLERANCE = 0.03
_MAX_MODEL_FITS = 2000  # single-model fits; a large table gets fewer steps


def get_prior_settings(comparison: Comparison) -> dict[str, float]:
    """Return the fitted prior settings that can be varied, those of the tested terms first."""
    fitted_settings: dict[str, float] = {}
    for analysis in comparison.analyses:
        fitted_settings = analysis.get_prior_settings() | fitted_settings
    return {
        name: fitted_settings[name]
        for name in [*_find_tested_settings(comparison, fitted_settings), *fitted_settings]
    }


def _find_tested_settings(
    comparison: Comparison, fitted_settings: Mapping[str, float]
) -> list[str]:
    """Return the settings of the terms that differ between models, or else the first setting."""
    if not comparison.model_space.has_terms:
        return list(fitted_settings)[:1]
    kinds = set(comparison.model_space.tested_term_table.kinds)
    if kinds != {"random"}:
        kinds.discard("random")
    return [name for kind, name in ARGUMENT_OF_KIND.items() if kind in kinds] or list(
        fitted_settings
    )[:1]


def build_prior_grid(
    comparison: Comparison, scales: Any, named_grids: Mapping[str, Any]
) -> list[dict[str, float]]:
    """Return the Cartesian product of the requested values of the prior settings.

    The default is a range around the fitted settings of the tested terms.
    """
    fitted_settings = get_prior_settings(comparison)
    if not fitted_settings:
        raise BayesFactorError(
            "This test has no prior scale to vary. Run it again with each prior of interest."
        )
    grids = {name: values for name, values in named_grids.items() if values is not None}
    if unknown := grids.keys() - fitted_settings.keys():
        raise build_unknown_name_error(min(unknown), fitted_settings, "prior setting")
    primary_setting = next(iter(fitted_settings))
    if scales is not None:
        grids = {primary_setting: scales} | grids
    elif not grids and primary_setting == "priorConcentration":
        grids[primary_setting] = np.geomspace(
            1, _MAX_CONCENTRATION_MULTIPLE * fitted_settings[primary_setting], len(_SCALE_MULTIPLES)
        )
    elif not grids:
        varied = _find_tested_settings(comparison, fitted_settings)
        return [
            {name: fitted_settings[name] * multiple for name in varied}
            for multiple in _SCALE_MULTIPLES.tolist()
        ]
    values = [options.validate_numbers(grid, name, 0, _MAX_SETTING) for name, grid in grids.items()]
    if not all(values):
        raise BayesFactorError("Give at least one value for each prior setting.")
    return [dict(zip(grids, setting, strict=True)) for setting in product(*values)]


def compute_sensitivity(
    comparison: Comparison, settings: Sequence[dict[str, float]], inclusion: Inclusion | None
) -> pd.DataFrame:
    """Return a row for each setting and model or, with `inclusion`, each setting and term."""
    rows = comparison.with_original_denominator if inclusion else comparison
    evidence = compare_under_priors(
        settings, rows.models, rows.denominator, rows.integration_options
    )
    labels = [
        model.analysis.format_label_without_prior(model.model_index) for model in comparison.models
    ]
    return _build_series_table(settings, labels, evidence, inclusion)


def compute_random_scale_curve(
    comparison: Comparison, inclusion: Inclusion | None
) -> pd.DataFrame | None:
    """Compute the sensitivity to the scale of the untested random terms.

    Return None unless that scale changes some row's Bayes factor at least twofold.
    """
    fitted_settings = get_prior_settings(comparison)
    if _RANDOM_SCALE not in fitted_settings or _RANDOM_SCALE in _find_tested_settings(
        comparison, fitted_settings
    ):
        return None
    settings = [
        {_RANDOM_SCALE: fitted_settings[_RANDOM_SCALE] * multiple}
        for multiple in _SCALE_MULTIPLES.tolist()
    ]
    tolerance = max(comparison.integration_options.tolerance, _RANGE_TOLERANCE)
    approximate = replace(
        comparison, integration_options=replace(comparison.integration_options, tolerance=tolerance)
    )
    endpoint_log_bf = compute_sensitivity(approximate, [settings[0], settings[-1]], inclusion)[
        "log_bf"
    ]
    rows = comparison.with_original_denominator if inclusion else comparison
    fitted_log_bf = _build_series_table(
        [fitted_settings], comparison.labels, [rows.evidence], inclusion
    )["log_bf"]
    log_bf = np.vstack([endpoint_log_bf.to_numpy().reshape(2, -1), fitted_log_bf])
    if np.ptp(log_bf, axis=0).max() < _MIN_LOG_BF_RANGE:
        return None
    return compute_sensitivity(comparison, settings, inclusion)


def join_curves(
    curves: Sequence[pd.DataFrame], fitted_settings: Mapping[str, float]
) -> pd.DataFrame:
    """Concatenate `curves`, filling a setting that a curve lacks from `fitted_settings`."""
    names = [name for name in fitted_settings if any(name in curve for curve in curves)]
    table = pd.concat(curves, ignore_index=True).fillna(
        {name: fitted_settings[name] for name in names}
    )
    return table[[*names, *table.columns.drop(names)]]


def select_sequential_factor(comparison: Comparison, requested_names: Sequence[str]) -> str | None:
    """Return the requested random factor, or else the only one, or None if there is none."""
    analysis = comparison.largest_analysis.base_analysis
    random_names = analysis.data.random_names if isinstance(analysis, TermAnalysis) else []
    if unknown := set(requested_names) - set(random_names):
        raise build_unknown_name_error(min(unknown), random_names, "random factor")
    candidates = requested_names or random_names
    if len(candidates) > 1:
        raise BayesFactorError(
            f"There are several random factors ({', '.join(candidates)}). Name the one to add "
            "level by level in whichRandom."
        )
    return candidates[0] if candidates else None


def compute_sequential(
    comparison: Comparison, steps: Any, unit: str | None, inclusion: Inclusion | None
) -> pd.DataFrame:
    """Return a row for each sample size and model or, with `inclusion`, each size and term."""
    rows = comparison.with_original_denominator if inclusion else comparison
    models = transform_analyses(
        [*rows.models, rows.denominator], lambda item: item.select_sequential_unit(unit)
    )
    size_column, valid_sizes = models[-1].analysis.get_sequential_steps()
    is_sampled = steps is None and bool(rows.evidence.point_count.any())
    sample_sizes = _select_sample_sizes(
        models, steps, valid_sizes, _MAX_SAMPLED_STEPS if is_sampled else _MAX_STEPS
    )
    final_options = rows.integration_options
    intermediate_options = replace(
        final_options,
        tolerance=min(
            _INTERMEDIATE_TOLERANCE_FACTOR * final_options.tolerance, _MAX_INTERMEDIATE_TOLERANCE
        ),
    )

    def compute_evidence(sample_size: int) -> Evidence | None:
        try:
            *subset_models, denominator = transform_analyses(
                models, lambda analysis: analysis.take_first_observations(sample_size)
            )
            _check_same_order(subset_models, denominator)
            return compare_models(
                subset_models,
                denominator,
                intermediate_options
                if is_sampled and sample_size < sample_sizes[-1]
                else final_options,
            )
        except DataError:
            if steps is not None or sample_size == valid_sizes[-1]:
                raise
            return None  # too few observations at this sample size

    tasks = [(sample_size,) for sample_size in sample_sizes]
    results = run_tasks(compute_evidence, tasks, n_jobs=1)
    evidence_by_size = {
        sample_size: item
        for sample_size, item in zip(sample_sizes, results, strict=True)
        if item is not None
    }
    step_columns = [{size_column: sample_size} for sample_size in evidence_by_size]
    return _build_series_table(
        step_columns, comparison.labels, list(evidence_by_size.values()), inclusion
    )


def _select_sample_sizes(
    models: Sequence[Model], steps: Any, valid_sizes: Ints, max_steps: int
) -> list[int]:
    if steps is None:
        fast_sizes = models[-1].analysis.get_preferred_steps()
        step_count = int(np.clip(_MAX_MODEL_FITS / max(len(models) - 1, 1), _MIN_STEPS, max_steps))
        sample_sizes = fast_sizes[
            np.linspace(0, len(fast_sizes) - 1, step_count).round().astype(int)
        ].tolist()
    else:
        sample_sizes = [
            options.validate_count(step, "Each step") for step in np.ravel(steps).tolist()
        ]
    if not sample_sizes or not np.isin(sample_sizes, valid_sizes).all():
        raise BayesFactorError(f"The steps must be from {valid_sizes[0]} to {valid_sizes[-1]}.")
    return sorted(set(sample_sizes))


def _check_same_order(models: Sequence[Model], denominator: Model) -> None:
    reference = denominator.analysis.base_analysis
    for analysis in {model.analysis.base_analysis for model in models} - {reference}:
        if not analysis.has_same_data(reference):
            raise BayesFactorError(
                "These models were fitted to rows in different orders. Fit them to one frame, "
                "sorted by the time of testing."
            )


def _build_series_table(
    steps: Sequence[Mapping[str, Any]],
    labels: Sequence[str],
    evidence: Sequence[Evidence],
    inclusion: Inclusion | None,
) -> pd.DataFrame:
    label_column = "model"
    if inclusion is not None:
        label_column = "term"
        labels = inclusion.labels
        rows = inclusion.model_space.row_indices
        evidence = [
            inclusion.compute_bayes_factors(append_denominator_row(step_evidence)[rows])
            for step_evidence in evidence
        ]
    columns: dict[str, Any] = {
        key: np.repeat([step[key] for step in steps], len(labels)) for key in steps[0]
    }
    columns[label_column] = list(labels) * len(steps)
    table = pd.DataFrame(columns | Evidence.concatenate(evidence).to_columns())
    return table.rename_axis(columns=inclusion and inclusion.caption)
