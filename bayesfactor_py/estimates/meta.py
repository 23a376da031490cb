"""The tables of a meta-analysis."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesfactor_py.models.meta.analysis import MetaAnalysis
from bayesfactor_py.models.meta.effect_models import MODEL_NAMES
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.evidence import Evidence

_COLUMNS = ["estimate", "lower", "upper"]


def build_evidence_table(analysis: MetaAnalysis, index: int) -> pd.DataFrame:
    """Tabulate the evidence for alternative `index` in each model, and that for heterogeneity."""
    rows = [analysis.compute_model_log_bf(name, index) for name in MODEL_NAMES]
    rows.append(analysis.heterogeneity_log_bf)
    evidence = Evidence.from_exact([row.value for row in rows], [row.error for row in rows])
    return pd.DataFrame(evidence.to_columns(), pd.Index([*MODEL_NAMES, "heterogeneity"]))


def build_estimate_table(analysis: MetaAnalysis, level: float) -> pd.DataFrame:
    """Tabulate the posterior median and interval of the mean effect in each model, and of τ."""
    levels = _get_quantile_levels(level)
    rows = [analysis.compute_effect_quantiles(name, levels) for name in MODEL_NAMES]
    rows.append(analysis.compute_tau_quantiles(levels))
    return pd.DataFrame(np.array(rows), pd.Index([*MODEL_NAMES, "tau"]), _COLUMNS)


def build_study_table(analysis: MetaAnalysis, level: float) -> pd.DataFrame:
    """Tabulate each study's own estimate and confidence interval."""
    studies = analysis.studies.normal_approximation
    margins = np.outer(studies.standard_errors, ndtri(_get_quantile_levels(level)))
    return pd.DataFrame(studies.estimates[:, None] + margins, pd.Index(studies.labels), _COLUMNS)


def _get_quantile_levels(level: float) -> Array:
    return np.array([1, 1 - level, 1 + level]) / 2
