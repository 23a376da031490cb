"""Bayes factors for contrasts and slopes: one model against the same model with one fixed at 0.

This is the Savage-Dickey ratio of its prior and posterior density at 0 (Dickey and Lientz, 1970),
on the scale of the link. A one-sided test multiplies it by the posterior odds of that sign.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates import means
from bayesfactor_py.estimates.averaged import AveragedPosterior, require_term_analysis
from bayesfactor_py.estimates.slopes import SlopeDraws
from bayesfactor_py.hypotheses.regions import OrderRegion, build_coefficient_rows, find_fixed_terms
from bayesfactor_py.hypotheses.restricted import INSIDE, RestrictedModel
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.prediction import ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, has_zero_sum
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import run_tasks

SIGN_BY_ALTERNATIVE = frozendict({"two-sided": 0, "greater": 1, "less": -1})

_SIGN_DRAW_COUNT = 20_000
_ROW_DECIMALS = 9  # of a normalised row; a finite difference leaves errors near 1e-13


def build_contrast_test_table(
    posterior: AveragedPosterior,
    by: Sequence[str],
    weights: Any,
    *,
    within: Sequence[str],
    at: Any,
    scale: str,
    sign: int,
    level: float,
    integration_options: IntegrationOptions,
) -> pd.DataFrame:
    """Tabulate one model's contrasts as `summarise_contrast_sets` does, with Bayes factors."""
    (model,) = posterior.models
    contrast_sets = list(
        means.build_contrast_sets(posterior, by, weights, within=within, at=at, scale=scale)
    )
    names, rows = [], []
    for cell_means, set_names, matrix in contrast_sets:
        if not (has_zero_sum(matrix) and abs(matrix).sum(axis=1).all()):
            raise BayesFactorError("To be tested, a contrast's weights must sum to zero.")
        names += [f"the contrast {name!r}" for name in set_names]
        rows.append(_build_rows(model, cell_means.points, matrix @ cell_means.point_weights))
    evidence = _test_rows(model, np.vstack(rows), names, sign, integration_options)
    tables = []
    ends = np.cumsum([len(part) for part in rows])
    for contrast_set, end in zip(contrast_sets, ends.tolist(), strict=True):
        columns = evidence[end - len(contrast_set.names) : end].to_columns()
        table = means.tabulate_contrasts(contrast_set, level).assign(**columns)
        tables.append(means.add_weights_column(table, contrast_set))
    return pd.concat(tables, ignore_index=True)


def compute_slope_evidence(
    model: Model, slopes: SlopeDraws, sign: int, integration_options: IntegrationOptions
) -> Evidence:
    """Test each of `slopes` in `model`. It is NaN for a slope that the model holds at 0."""
    rows = _build_rows(model, slopes.points, slopes.weights)
    is_free = rows.any(axis=1)
    evidence = Evidence.from_exact(np.full(len(rows), np.nan), np.nan)
    if is_free.any():
        names = ["a slope"] * int(is_free.sum())
        tested = _test_rows(model, rows[is_free], names, sign, integration_options)
        evidence.assign_rows(np.flatnonzero(is_free), tested)
    return evidence


def _build_rows(model: Model, points: ReferenceGrid, weights: Any) -> Array:
    analysis = require_term_analysis(model)
    fixed_terms = find_fixed_terms(analysis, model.model_index)
    rows = build_coefficient_rows(points, weights, analysis, fixed_terms)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray((rows / np.where(norms, norms, 1)).round(_ROW_DECIMALS) + 0.0)


def _test_rows(
    model: Model, rows: Array, names: Sequence[str], sign: int, options: IntegrationOptions
) -> Evidence:
    """Test each distinct one of `rows`, which are over the model's fixed coefficients."""
    if sign:
        require_term_analysis(model).family.require_direction("A one-sided test")
    _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    tasks = [(model, rows[row], names[row], sign, options.seed) for row in first.tolist()]
    parts = run_tasks(_compute_row_evidence, tasks, n_jobs=options.n_jobs)
    return Evidence.concatenate(parts)[inverse.ravel()]


def _compute_row_evidence(model: Model, row: Array, name: str, sign: int, seed: int) -> Evidence:
    analysis = require_term_analysis(model)

    def compare_with_unrestricted(inequalities: Array, equalities: Array) -> Evidence:
        region = OrderRegion.from_rows(name, inequalities, equalities, analysis, model.model_index)
        restricted = RestrictedModel(analysis, model.model_index, region, _SIGN_DRAW_COUNT, seed)
        return restricted.evidence_against_parent[[INSIDE]]

    constraint = np.r_[row, 0][None]
    two_sided = -compare_with_unrestricted(constraint[:0], constraint)
    if not sign:
        return two_sided
    return two_sided - -compare_with_unrestricted(sign * constraint, constraint[:0])
