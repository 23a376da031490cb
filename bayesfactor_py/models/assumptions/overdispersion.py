"""Check the assumption that counts out of trials have the binomial variance.

The statistic is Pearson's, from the full model with its random terms treated as fixed. Each row's
term is corrected for its leverage and made uncorrelated with its count, and the sum is referred to
the χ² with the same three cumulants. It thus holds for few trials and for extreme proportions.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np
from scipy import special

from bayesfactor_py.design.row_regression import RowRegression, WeightedFit
from bayesfactor_py.formula.terms import is_random
from bayesfactor_py.models.assumptions.check import AssumptionCheck, CheckedResponses, ModelPlan
from bayesfactor_py.models.assumptions.choice import Assumption, Departure
from bayesfactor_py.models.links import LINKS, Link
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array

# A prior SD of 30 on each coefficient. It keeps those of a cell with no successes finite.
_FIT_RIDGE = 1e-3
_RANK_RIDGE = 1e-8  # leaves a row that is fitted exactly about this much of a degree of freedom
_MIN_RESIDUAL_DF = 1e-4  # on average for a row; less is the effect of `_RANK_RIDGE`
_MAX_ITERATIONS = 50  # a cell with no successes takes about 12, and other fits about 5
_MAX_STEP = 2.0  # in SDs of the link's distribution; a longer scoring step may diverge
_STEP_TOLERANCE = 1e-3  # in standard errors of a row
_MIN_LOG_PROBABILITY = -30.0  # a smaller fitted probability is raised to this, to bound residuals
# The prior mean of the log variance ratio, in its standard errors. Binomial data then pass a Bayes
# factor of 3 in about 3% of studies of any size.
_PRIOR_MEAN_ERRORS = 2.0
_MAX_TRIAL_SHARE = 0.25  # one trial's leverage in the smallest informative cell: 2 rows of 2 trials
_MIN_VARIANCE_FACTOR = 0.25  # Haldane's is 0 for one success, which is exact only in a simple cell


class _Dispersion(NamedTuple):
    """Observed over binomial variance, and a χ² statistic with the same tail probability."""

    ratio: float
    chi_square: float
    df: float


@dataclass(frozen=True, eq=False, kw_only=True)
class OverdispersionCheck(AssumptionCheck):
    """Whether the rows vary about the full model by more than their trials explain."""

    @property
    @override
    def assumption(self) -> Assumption:
        return Assumption(
            name="binomial variance",
            argument="overdispersion",
            classical_value=False,
            classical="independent trials",
            relaxed="a random effect for each row",
            size_name="observed / binomial variance",
        )

    @override
    def measure_departure(self, checked: CheckedResponses) -> Departure:
        analysis = checked.analysis
        design = RowRegression.from_terms(analysis.cells, analysis.terms)
        link = LINKS[analysis.specification.link]
        dispersions = [
            _estimate_dispersion(design, link, proportions, analysis.data.frequencies)
            for proportions in checked.responses.T
        ]
        ratio, chi_square, df = np.array(dispersions).T
        return Departure(compute_dispersion_evidence(chi_square, df), ratio, np.sqrt(ratio))

    @override
    def relax_plan(self, plan: ModelPlan) -> ModelPlan:
        return plan._replace(covariance=replace(plan.covariance, has_row_effects=True))


def list_overdispersion_checks(full: TermAnalysis) -> list[AssumptionCheck]:
    """List the check if some rows have several trials, and `full` does not fit them one by one."""
    trials = full.data.trials
    if trials is None or trials.max() <= 1:
        return []
    setting = full.specification.assumptions.overdispersion
    terms = list(full.terms)
    if setting is True and full.specification.which_models is None:
        # A single model is compared with ones that lack its fixed terms, and need the row effect.
        terms = [term for term in terms if is_random(term, full.cells.random)]
    design = RowRegression.from_terms(full.cells, terms)
    leverages = WeightedFit(design, np.ones(len(trials)), _RANK_RIDGE).compute_leverages()
    has_residual_df = np.mean(1 - leverages[trials > 1]) > _MIN_RESIDUAL_DF
    return [OverdispersionCheck(setting=setting)] if has_residual_df else []


def compute_dispersion_evidence(chi_square: Array, df: Array) -> Array:
    """Return the log Bayes factor for `chi_square` ~ φ·χ²(`df`) with φ > 1, against φ = 1.

    With log φ ~ Exponential(a) and s = df/2 + a, it is a/s · ₁F₁(1; s + 1; χ²/2).
    """
    rate = np.sqrt(df / 2) / _PRIOR_MEAN_ERRORS
    shape = df / 2 + rate
    # The series overflows far above `shape`, and the incomplete gamma underflows far below it.
    lower = np.minimum(chi_square / 2, shape)
    upper = np.maximum(chi_square / 2, shape)
    log_series = np.log(special.hyp1f1(1, shape + 1, lower) / shape)
    log_gamma = special.gammaln(shape) + np.log(special.gammainc(shape, upper))
    log_integral = np.where(upper > shape, log_gamma + upper - shape * np.log(upper), log_series)
    return np.asarray(np.log(rate) + log_integral)


def _estimate_dispersion(
    design: RowRegression, link: Link, proportions: Array, trials: Array
) -> _Dispersion:
    predictor, leverages = _fit_binomial(design, link, proportions, trials)
    success, failure = _compute_probabilities(link, predictor)
    variance = trials * success * failure
    residuals = trials * (proportions - success)
    asymmetry = failure - success
    row_df = 1 - leverages
    # The mean of a squared Pearson residual given its cell's total, which is hypergeometric.
    expected = np.where(trials > 1, trials * row_df / (trials - leverages).clip(1), 0)
    excess = residuals**2 / variance - expected * (1 + asymmetry * residuals / variance)

    # These weights are the most powerful against a row effect that doubles a typical variance.
    pair_fraction = 1 - 1 / trials
    information = variance * pair_fraction
    typical_information = np.average(information, weights=expected + np.finfo(float).eps)
    weights = information / (information + typical_information)
    total_excess = weights @ excess
    scaled_weights = weights * np.sqrt(_compute_variance_factor(leverages, trials, variance))
    second_cumulant = (scaled_weights**2 * row_df) @ (2 * pair_fraction)
    skew_terms = 8 * pair_fraction**2 + 4 * pair_fraction * asymmetry**2 / variance
    third_cumulant = (scaled_weights**3 * row_df) @ skew_terms
    if not third_cumulant > 0:  # every row with several trials is fitted exactly
        return _Dispersion(1.0, 1.0, 1.0)
    df = max(8 * second_cumulant**3 / third_cumulant**2, 1)
    chi_square = df + total_excess * np.sqrt(2 * df / second_cumulant)
    return _Dispersion(max(1 + total_excess / (weights @ expected), 0), max(chi_square, 0), df)


def _compute_variance_factor(leverages: Array, trials: Array, variance: Array) -> Array:
    """Return Haldane's exact variance of Pearson's statistic in a cell, over its limit.

    A row's cell has `trials` / `leverages` trials in all.
    """
    share = np.minimum(leverages / trials, _MAX_TRIAL_SHARE)
    sparsity_factor = np.maximum(1 - (1 - share) * leverages / variance, _MIN_VARIANCE_FACTOR)
    return np.asarray(sparsity_factor / ((1 - share) ** 2 * (1 - 2 * share) * (1 - 3 * share)))


def _fit_binomial(
    design: RowRegression, link: Link, proportions: Array, trials: Array
) -> tuple[Array, Array]:
    """Return each row's linear predictor and leverage, by Fisher scoring."""
    predictor = link.estimate_predictor(proportions, trials)
    for _ in range(_MAX_ITERATIONS):
        success, failure = _compute_probabilities(link, predictor)
        density = np.exp(link.log_density(predictor).clip(_MIN_LOG_PROBABILITY))
        weights = trials * density**2 / (success * failure)
        regression = WeightedFit(design, weights, _FIT_RIDGE)
        working_response = predictor + (proportions - success) / density
        step = regression.compute_fitted_values(working_response) - predictor
        predictor = predictor + step / max(np.abs(step).max() / (_MAX_STEP * link.sd), 1)
        if np.max(np.abs(step) * np.sqrt(weights)) < _STEP_TOLERANCE:
            break
    return predictor, regression.compute_leverages()


def _compute_probabilities(link: Link, predictor: Array) -> Array:
    """Return the probabilities of a success and of a failure, shape (2, rows)."""
    return np.exp(link.log_cdf(np.array([predictor, -predictor])).clip(_MIN_LOG_PROBABILITY))
