"""Search an analysis's models: build a surrogate, calibrate it, sum it, and correct the sums."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, override

import numpy as np

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.comparison.searched import SearchedSpace, SearchSummary
from bayesfactor_py.errors import AccuracyWarning, emit_warning
from bayesfactor_py.formula.hierarchy import compute_margin_matrix
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.numerics.arrays import Array, Mask, find_unique_rows
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import limit_blas_threads
from bayesfactor_py.search.correction import (
    COARSE_TOLERANCE,
    CorrectionSample,
    ExactEvidence,
    select_pool_models,
)
from bayesfactor_py.search.exploration import (
    Exploration,
    compute_error_bound,
    select_systematically,
)
from bayesfactor_py.search.explorers import MAX_LISTED_MODELS, Explorer
from bayesfactor_py.search.linearisation import build_surrogate
from bayesfactor_py.search.space import SearchSpace
from bayesfactor_py.search.surrogate import ModelSurrogate

_SURROGATE_ERROR_FRACTION = 0.7  # of the tolerance; the correction has the rest
_MAX_EXACT_FIT = 14  # −log(1 − R²); beyond it the cross-products lack digits, and need correction
_PILOT_ERROR = 0.15  # of the explorations that only find models for calibration
# Two models that each have this proportional error move a probability by at most a fifth of the
# tolerance, in standard errors.
_MODEL_TOLERANCE_FRACTION = 0.5
_CALIBRATION_SIZE = 48
_MAX_CALIBRATIONS = 4
_CALIBRATED_SD = 0.5  # in log BF; below it, a larger sample is cheaper than another calibration
_MIN_CORRECTION_SIZE = 128  # fewer models could miss the tail of the surrogate's error
_MAX_CORRECTION_SIZE = 2**12  # under a minute of logistic models
_AVERAGED_MODEL_COUNT = 1000  # estimates then have a Monte Carlo error under 3% of their SD
_BEST_BY_PROBABILITY = 20  # rows of the table
_BEST_BY_BAYES_FACTOR = 5  # further rows, since a model prior need not favour these


@dataclass(frozen=True, eq=False)
class ModelSearch(SearchedSpace):
    """The search of `exact.analysis`, whose summaries are cached by their model prior."""

    exact: ExactEvidence
    max_listed: int = MAX_LISTED_MODELS
    _summaries: list[tuple[ModelPrior, SearchSummary]] = field(default_factory=list)

    @override
    def repeat(self, tolerance: float, integration_options: IntegrationOptions) -> ModelSearch:
        exact = ExactEvidence(self.exact.analysis, integration_options)
        return replace(self, tolerance=tolerance, exact=exact, _summaries=[])

    def compare_best_models(self) -> Comparison:
        """Run the search, and return its best models in decreasing order of Bayes factor."""
        models, denominator = self.exact.build_models(self.get_summary(self.prior).best_models)
        rows = [model for model in models if model != denominator]
        comparison = Comparison.fit_models(rows, denominator, self.exact.integration_options)
        order = np.argsort(-comparison.evidence.log_bf, kind="stable")
        return replace(comparison.take_rows(order), search=self)

    @override
    def get_summary(self, prior: ModelPrior) -> SearchSummary:
        for cached_prior, summary in self._summaries:
            if cached_prior == prior:
                return summary
        with limit_blas_threads(), np.errstate(under="ignore"):
            summary = self._search_models(prior)
        self._summaries.append((prior, summary))
        return summary

    @property
    def _terms(self) -> list[Term]:
        models = self.exact.analysis.models
        return list(compress(models.terms, ~models.nuisance))

    def _build_space(self, prior: ModelPrior) -> SearchSpace:
        """Limit the size to that at which any choice of covariates leaves a residual df."""
        analysis, terms = self.exact.analysis, self._terms
        sizes = np.arange(len(terms) + 1)
        log_prior = prior.compute_log_weights_by_size(sizes, len(terms))
        covariates = np.flatnonzero(analysis.scales.shares_g).tolist()
        widths = np.array([analysis.build_term_effects(t).coefficient_count for t in covariates])
        is_nuisance = analysis.models.nuisance[covariates]
        free_df = analysis.data.frequencies.sum() - 2 - widths[is_nuisance].sum()
        is_too_wide = np.sort(widths[~is_nuisance])[::-1].cumsum() > free_df
        if is_too_wide.any():
            log_prior[sizes > max(int(is_too_wide.argmax()), 1)] = -np.inf
        return SearchSpace(compute_margin_matrix(terms), log_prior)

    def _search_models(self, prior: ModelPrior) -> SearchSummary:
        space = self._build_space(prior)
        options = self.exact.integration_options
        explorer = Explorer(space, options.seed, options.n_jobs, self.max_listed)
        empty_model = np.zeros(space.term_count, bool)
        surrogate = build_surrogate(self.exact.analysis, empty_model, options.seed)
        mode, _ = surrogate.find_local_mode(space, empty_model)
        if surrogate.is_exact and surrogate.compute_fits(mode[None])[0] < _MAX_EXACT_FIT:
            sums = self._sum_exact_surrogate(explorer, surrogate, mode, self.tolerance)
        else:
            surrogate = self._calibrate_surrogate(explorer, mode)
            sums = self._sum_with_correction(explorer, surrogate, mode, self.tolerance)
        error = compute_error_bound(sums.log_probability, space.term_count)
        if error > self.tolerance:
            emit_warning(
                f"The search reached its limit on steps before tolerance={self.tolerance:g}; "
                f"a probability may be off by {error:.2g}. The reported errors are those "
                "achieved. model_prior='wilson' favours small models, and is faster.",
                AccuracyWarning,
            )
        log_prior, log_prior_total = explorer.sum_prior()
        return SearchSummary(
            terms=self._terms,
            log_prior=log_prior,
            log_posterior=sums.log_probability,
            log_prior_by_size=space.log_prior_by_size - log_prior_total.log_bf,
            log_mean_bf=float((sums.log_total - log_prior_total).log_bf[0]),
            models=self.exact.build_models(sums.include)[0],
            log_weight=sums.log_weight,
            error_bound=error,
            best_models=sums.best_models,
        )

    def _sum_exact_surrogate(
        self, explorer: Explorer, surrogate: ModelSurrogate, mode: Mask, max_error: float
    ) -> _PosteriorSums:
        exploration = explorer.explore_posterior(surrogate, mode, max_error)
        pool = exploration.pool
        probability = select_pool_models(explorer.space, exploration, _AVERAGED_MODEL_COUNT)
        rng = np.random.default_rng(explorer.seed)
        is_selected = select_systematically(probability, rng) & (probability > 0)
        # The surrogate's denominator is the intercept alone, which the table's need not be.
        tolerance = self.exact.integration_options.tolerance
        mode_evidence = self.exact.compute_evidence(mode[None], tolerance)
        log_shift = Evidence.from_exact(surrogate.compute_log_bf(mode[None])) - mode_evidence
        return _PosteriorSums(
            exploration.log_probability,
            exploration.log_total - log_shift,
            pool.include[is_selected],
            pool.log_weight[is_selected] - np.log(probability[is_selected]),
            _select_best_models(
                explorer.space, pool.include, surrogate.compute_log_bf(pool.include)
            ),
        )

    def _calibrate_surrogate(self, explorer: Explorer, mode: Mask) -> ModelSurrogate:
        surrogate = build_surrogate(self.exact.analysis, mode, explorer.seed)
        for _ in range(_MAX_CALIBRATIONS):
            exploration = explorer.explore_posterior(surrogate, mode, _PILOT_ERROR)
            sample = self._sample_models(explorer, surrogate, exploration, _CALIBRATION_SIZE)
            surrogate = sample.calibrate_surrogate()
            if sample.log_ratio_sd < _CALIBRATED_SD:
                break
        return surrogate

    def _sample_models(
        self, explorer: Explorer, surrogate: ModelSurrogate, exploration: Exploration, count: int
    ) -> CorrectionSample:
        tolerance = self.tolerance * _MODEL_TOLERANCE_FRACTION
        return CorrectionSample.from_exploration(
            explorer.space, surrogate, exploration, self.exact, count=count, tolerance=tolerance
        )

    def _sum_with_correction(
        self, explorer: Explorer, surrogate: ModelSurrogate, mode: Mask, max_error: float
    ) -> _PosteriorSums:
        space = explorer.space
        exploration = explorer.explore_posterior(
            surrogate, mode, _SURROGATE_ERROR_FRACTION * max_error
        )
        surrogate_error = compute_error_bound(exploration.log_probability, space.term_count)
        max_error = max(max_error, surrogate_error / _SURROGATE_ERROR_FRACTION)
        count = _MIN_CORRECTION_SIZE
        while True:
            sample = self._sample_models(explorer, surrogate, exploration, count)
            log_probability, log_total = sample.correct_sums()
            error = compute_error_bound(log_probability, space.term_count)
            if error <= max_error or count >= _MAX_CORRECTION_SIZE:
                break
            count *= 2
        pool = exploration.pool.include
        shortlist = _select_best_models(space, pool, surrogate.compute_log_bf(pool))
        candidates, _ = find_unique_rows(np.vstack([shortlist, sample.include]))
        log_bf = self.exact.compute_evidence(candidates, COARSE_TOLERANCE).log_bf
        best_models = _select_best_models(space, candidates, log_bf)
        return _PosteriorSums(
            log_probability, log_total, sample.include, sample.log_weight, best_models
        )


class _PosteriorSums(NamedTuple):
    """As in `Exploration`, with a weighted sample of models (m, terms), and the best ones."""

    log_probability: Evidence
    log_total: Evidence
    include: Mask
    log_weight: Array
    best_models: Mask


def _select_best_models(space: SearchSpace, include: Mask, log_bf: Array) -> Mask:
    log_posterior = log_bf + space.log_prior_by_size[include.sum(axis=1)]
    rows = np.union1d(
        np.argsort(-log_posterior, kind="stable")[:_BEST_BY_PROBABILITY],
        np.argsort(-log_bf, kind="stable")[:_BEST_BY_BAYES_FACTOR],
    )
    return include[rows]
