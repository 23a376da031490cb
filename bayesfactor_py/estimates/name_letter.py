"""The other analyses of Dyjas et al. (2012): density ratios from draws, and χ² tests."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy.interpolate import CubicSpline
lazy from statsmodels.genmod.families import Poisson
lazy from statsmodels.genmod.generalized_linear_model import GLM

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.name_letter.analysis import NameLetterAnalysis
from bayesfactor_py.models.name_letter.units import BinomialUnits
from bayesfactor_py.models.one_effect import ALTERNATIVE
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.evidence import Evidence

_MIN_DRAWS_PER_SIGN = 5
_BIN_COUNT = 200
_KNOT_QUANTILES = [0, 0.01, 0.2, 0.5, 0.8, 0.99, 1]  # denser in the tails, where zero often lies


def build_savage_dickey_table(
    analysis: NameLetterAnalysis, draw_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Tabulate the one-sided Bayes factor: exact, and as Savage-Dickey density ratios at zero."""
    side = "less" if analysis.alternative == "less" else "greater"
    delta = replace(analysis, alternative="two-sided").sample_theta(ALTERNATIVE, draw_count, rng)
    if side == "less":
        delta = -delta
    is_positive = delta > 0
    if min(is_positive.sum(), (~is_positive).sum()) < _MIN_DRAWS_PER_SIGN:
        raise BayesFactorError(
            "Hardly any draws fall on one side of zero, so the density there cannot be "
            "estimated from them. Raise iterations, or rely on the exact Bayes factor."
        )
    log_prior = np.log(2 / (analysis.rscale * np.sqrt(2 * np.pi)))
    log_density, density_error = _estimate_log_density_at_zero(delta)
    log_truncated_density, truncated_error = _estimate_log_density_at_zero(delta[is_positive])
    rows = {
        "exact": replace(analysis, alternative=side).compute_log_bf(ALTERNATIVE),
        "renormalised": (log_prior - log_density + np.log(is_positive.mean()), density_error),
        "discarded": (log_prior - log_truncated_density, truncated_error),
    }
    log_bf, error = np.array(list(rows.values())).T
    return pd.DataFrame(
        Evidence.from_exact(log_bf, error).to_columns(), pd.Index(list(rows), name="method")
    )


def _estimate_log_density_at_zero(draws: Array) -> tuple[float, float]:
    """Estimate the log density at 0 and its standard error, by log-spline Poisson regression."""
    counts, edges = np.histogram(draws, _BIN_COUNT, (min(draws.min(), 0), draws.max()))
    knots = np.quantile(draws, _KNOT_QUANTILES)
    basis = CubicSpline(knots, np.eye(len(knots)))
    fit = GLM(counts, basis((edges[1:] + edges[:-1]) / 2), Poisson()).fit()
    basis_at_zero = basis(0.0)
    log_density = basis_at_zero @ fit.params - np.log(len(draws) * (edges[1] - edges[0]))
    return log_density, np.sqrt(basis_at_zero @ fit.cov_params() @ basis_at_zero)


def build_chi_squared_table(analysis: NameLetterAnalysis, *, pooled: bool) -> pd.DataFrame:
    """Test each unit's count, or their sum if `pooled`, against its baseline expectation."""
    counts = analysis.hierarchy.units
    if not isinstance(counts, BinomialUnits):
        raise BayesFactorError("A meta-analysis has no χ² table. Call classical() on each study.")
    by_unit = counts.sum_by_unit(
        np.array([counts.count, counts.trials, counts.trials * counts.baseline])
    )
    count, trials, expected = by_unit.sum(axis=1, keepdims=True) if pooled else by_unit
    variance = expected * (1 - expected / np.maximum(trials, 1))
    chi2 = (count - expected) ** 2 / np.where(trials > 0, variance, 1)
    columns = {
        "count": count.astype(np.int64),
        "trials": trials.astype(np.int64),
        "expected": expected,
        "chi2": chi2,
        "df": 1,
        "p": special.chdtrc(1, chi2),
    }
    return pd.DataFrame(columns, pd.Index(["pooled"] if pooled else analysis.names, name="unit"))
