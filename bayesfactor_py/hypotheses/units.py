"""Does everyone show the effect? The models of Haaf and Rouder (2017), for one random slope."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesfactor_py.comparison.evidence import compare_models
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.averaged import AveragedPosterior, require_term_analysis
from bayesfactor_py.estimates.residuals import RESIDUAL_DRAW_COUNT, RowFit
from bayesfactor_py.estimates.summaries import compute_summary_statistics
from bayesfactor_py.estimates.units import UnitContrasts
from bayesfactor_py.hypotheses.regions import build_coefficient_rows, find_fixed_terms
from bayesfactor_py.hypotheses.restricted import estimate_log_proportion
from bayesfactor_py.hypotheses.unit_signs import UnitSummaries, compute_prior_probability
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.common_covariance import rebuild_analysis
from bayesfactor_py.models.covariance.priors import CLASS_CONCENTRATION
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.draws import TermDraws
from bayesfactor_py.models.terms.prior import CoefficientPrior
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.evidence import Evidence

_MODEL_NAMES = ("no effect", "common effect", "all positive", "all negative", "unconstrained")
_DRAW_LIMITS = (RESIDUAL_DRAW_COUNT, 10_000)
_MAX_SIMPLE_DRAWS = 1000  # where the integral is accurate, draws give only the shares
_MAX_EFFECT_DRAWS = 1e6  # units × draws; with many units the parameters are well determined
_MIN_HITS = 300  # gives an error of 6% at most; a rarer sign is integrated
_PRIOR_DRAW_BUDGET = 4e6  # distinct units × draws
_MAX_PRIOR_DRAWS = 200_000
_QUADRATURE_ERROR = 1e-3
# Of the integrated log probability, by comparison with counted draws: for a normal outcome whose
# units are alike and have every cell, and for any other design.
_SIMPLE_RELATIVE_ERROR = 0.02
_OTHER_RELATIVE_ERROR = 0.1
_ROW_DECIMALS = 9


class _EffectDraws(NamedTuple):
    """Draws on the last axis. A unit's effect is normal, with its `means` and `sds` (U, n)."""

    effects: Array
    means: Array
    sds: Array
    sigma: Array


def build_unit_test_table(
    model: Model, label: str, unit: str | None, level: float, options: IntegrationOptions
) -> pd.DataFrame:
    """Compare four models of the effect `label` with `model`, in which it is unconstrained."""
    analysis = require_term_analysis(model)
    analysis.family.require_direction("A test of the units' directions")
    # A slope that is in only some models cannot share a covariance with the other random terms.
    covariance = replace(analysis.covariance, correlated_terms=(), repeated_factors=())
    if covariance != analysis.covariance:
        analysis = rebuild_analysis(replace(analysis, covariance=covariance))
    contrasts = UnitContrasts.from_label(analysis, label, unit)
    test = _UnitTest(contrasts, model.model_index, options)
    test.validate_term(label)

    log_prior = test.compute_log_prior()
    log_posterior = Evidence.concatenate([test.compute_log_posterior(sign) for sign in (1, -1)])
    parts = [test.compare_simpler_models(), log_posterior - log_prior, Evidence.from_exact(0.0)]
    share = special.ndtr(test.draws.means / test.draws.sds).mean(axis=0)
    shares = compute_summary_statistics(np.array([share, 1 - share]), level)
    by_sign = {
        "prior": np.exp(log_prior.log_bf).repeat(2),
        "posterior": np.exp(log_posterior.log_bf),
        "share": shares["mean"],
        "share_lower": shares["lower"],
        "share_upper": shares["upper"],
    }
    columns = Evidence.concatenate(parts).to_columns()
    columns |= {name: np.r_[np.nan, np.nan, values, np.nan] for name, values in by_sign.items()}
    table = pd.DataFrame(columns, pd.Index(_MODEL_NAMES, name="model"))
    return table.rename_axis(columns=contrasts.describe_quantity())


@dataclass(frozen=True, eq=False)
class _UnitTest:
    contrasts: UnitContrasts
    model_index: int
    options: IntegrationOptions

    @property
    def analysis(self) -> TermAnalysis:
        return self.contrasts.analysis

    @cached_property
    def _effect_terms(self) -> list[int]:
        """The model's terms that contain the effect."""
        effect, terms = set(self.contrasts.effect), self.analysis.terms
        indices = self.analysis.get_term_indices(self.model_index)
        return [index for index in indices if effect <= set(terms[index])]

    def validate_term(self, label: str) -> None:
        contrasts, analysis = self.contrasts, self.analysis
        if not contrasts.effect or len(contrasts.names) > 1:
            raise BayesFactorError(
                f"test_units needs an effect that is one number for each unit, which {label!r} is "
                "not. Name a covariate or a factor with two levels, or fit the rows of two levels."
            )
        if contrasts.term_index not in self._effect_terms or not self._fixed_rows.any():
            raise BayesFactorError(
                f"test_units needs a model with both {label!r} and its random slope. Select one."
            )
        for index in self._effect_terms:
            unit = analysis.data.random.intersection(analysis.terms[index])
            if unit and unit != set(contrasts.unit) and unit <= contrasts.grid.factors.keys():
                raise BayesFactorError(
                    f"Each unit's effect includes that of {analysis.term_labels[index]}, in which "
                    "it is nested. Test that term, or fit the model without it."
                )

    def compare_simpler_models(self) -> Evidence:
        """Return the evidence for no effect, and for one that is the same for all the units."""
        terms, unit = self.analysis.terms, set(self.contrasts.unit)
        include = self.analysis.models.include[[self.model_index] * 3]
        include[0, self._effect_terms] = False
        include[1, [index for index in self._effect_terms if unit <= set(terms[index])]] = False
        *models, unconstrained = self.analysis.select_models(include)
        return compare_models(models, unconstrained, self.options)

    # The units' distribution

    @cached_property
    def _fixed_terms(self) -> list[int]:
        return find_fixed_terms(self.analysis, self.model_index)

    @cached_property
    def _fixed_rows(self) -> Array:
        """Each unit's expected effect, over the fixed coefficients."""
        grid, weights = self.contrasts.grid, self.contrasts.weights
        return build_coefficient_rows(grid, weights, self.analysis, self._fixed_terms)

    @cached_property
    def _slope_loading(self) -> float:
        """The effect that a unit gets from a random coefficient of 1."""
        index = self.contrasts.term_index
        predictor = self.analysis.build_predictor(self.contrasts.grid)
        ones = np.ones((len(self.contrasts.unit_rows), 1, 1))
        effects = {index: predictor.lookups[index].effects.compute_values(ones)}
        return float(
            (self.contrasts.weights @ predictor.compute_deviation(effects, 1, slice(None)))[0, 0]
        )

    @cached_property
    def _classes(self) -> Ints:
        """Each unit's class among the variances of the slope."""
        analysis, rows = self.analysis, self.contrasts.unit_rows
        if not analysis.family.is_normal or set(analysis.covariance.subject) != set(
            self.contrasts.unit
        ):
            return np.zeros(len(rows), np.intp)
        return analysis.variance_classes.codes[analysis.cells.row_to_cell[rows]]

    @cached_property
    def _relative_sds(self) -> Array:
        """Each unit's SD over σ·√g of its class."""
        rows = self.contrasts.unit_rows
        sds = self.analysis.data.unit_sds.get(tuple(sorted(self.contrasts.unit)))
        return abs(self._slope_loading) * (np.ones(len(rows)) if sds is None else sds[rows])

    @cached_property
    def _prior(self) -> CoefficientPrior:
        return CoefficientPrior.from_terms(self.analysis, self.model_index, self._fixed_terms)

    @property
    def _log_effect_scale(self) -> float:
        return float(self._prior.build_marginal_prior(self._fixed_rows.mean(axis=0)).log_scale)

    @property
    def _slope_scale(self) -> float:
        return float(self.analysis.scales.in_row_units[self.contrasts.term_index])

    def compute_log_prior(self) -> Evidence:
        """Return the log prior probability of either sign, by quadrature if the units are alike."""
        rows = self._fixed_rows / self._relative_sds[:, None]
        rounded = (rows / np.abs(rows).max()).round(_ROW_DECIMALS) + 0.0
        _, first, counts = np.unique(
            np.column_stack([rounded, self._classes]), axis=0, return_index=True, return_counts=True
        )
        if len(first) == 1:
            ratio = np.exp(self._log_effect_scale) / (self._slope_scale * self._relative_sds[0])
            probability = compute_prior_probability(len(rows), ratio)
            return Evidence.from_exact(np.log(probability), _QUADRATURE_ERROR)
        rng = np.random.default_rng(self.options.seed)
        draw_count = min(int(_PRIOR_DRAW_BUDGET / len(first)), _MAX_PRIOR_DRAWS)
        shares = rng.gamma(CLASS_CONCENTRATION, size=(self._classes.max() + 1, draw_count))
        sds = np.sqrt(shares / shares.mean(axis=0)) * self._slope_scale
        sds /= np.abs(rng.standard_normal(draw_count))
        means = rows[first] @ self._prior.sample_coefficients(draw_count, rng)
        log_probabilities = counts @ special.log_ndtr(means / sds[self._classes[first]])
        return estimate_log_proportion(np.exp(log_probabilities))

    # The posterior

    @cached_property
    def _is_simple(self) -> bool:
        """Whether the units are alike, normal and complete, so that `UnitSummaries` is accurate."""
        analysis, cells = self.analysis, self.analysis.cells
        factors = [name for name in self.contrasts.effect if name in cells.factors]
        cell_count = cells.get_group_codes([*self.contrasts.unit, *factors])[1]
        return bool(
            analysis.family.is_normal
            and analysis.covariance == CovarianceStructure(subject=analysis.covariance.subject)
            and analysis.data.random == set(self.contrasts.unit)
            and cell_count == len(self.contrasts.unit_rows) * 2 ** len(factors)
            and np.allclose(self._fixed_rows, self._fixed_rows[0], atol=0)
        )

    @cached_property
    def _posterior(self) -> AveragedPosterior:
        count = np.clip(_MAX_EFFECT_DRAWS / len(self.contrasts.unit_rows), *_DRAW_LIMITS)
        count = min(count, _MAX_SIMPLE_DRAWS) if self._is_simple else count
        model = Model(self.analysis, self.model_index)
        return AveragedPosterior([model], np.zeros(1), int(count), self.options.seed)

    @cached_property
    def draws(self) -> _EffectDraws:
        batches = self._posterior.iter_draw_batches(random_effects=True)
        parts = [self._convert_draws(draws) for _, draws in batches]
        return _EffectDraws._make(
            np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)
        )

    def _convert_draws(self, draws: TermDraws) -> _EffectDraws:
        index = self.contrasts.term_index
        means = self._fixed_rows @ np.vstack([draws.coefficients[t][0] for t in self._fixed_terms])
        g = np.broadcast_to(draws.g[index], means.shape)
        if (index,) in draws.covariances:
            g = draws.covariances[index,][self._classes, 0, 0]
        sds = self._relative_sds[:, None] * draws.sigma * np.sqrt(g)
        effects = means + self._slope_loading * draws.coefficients[index][:, 0]
        return _EffectDraws(effects, means, sds, draws.sigma)

    def compute_log_posterior(self, sign: int) -> Evidence:
        """Return the log posterior probability that every unit's effect has `sign`."""
        hits = (sign * self.draws.effects > 0).all(axis=0)
        if hits.sum() >= _MIN_HITS and not self._is_simple:
            return estimate_log_proportion(hits)
        evidence = self._summaries.compute_log_probability(sign)
        relative_error = _SIMPLE_RELATIVE_ERROR if self._is_simple else _OTHER_RELATIVE_ERROR
        return replace(evidence, error_bound=relative_error * np.abs(evidence.log_bf))

    @cached_property
    def _summaries(self) -> UnitSummaries:
        fit = RowFit(replace(self._posterior, iterations=RESIDUAL_DRAW_COUNT))
        estimates, variances = self.contrasts.estimate_unpooled(fit)
        _, means, sds, sigma = self.draws
        delta, tau = means.mean(axis=0), np.sqrt((sds**2).mean(axis=0))
        offsets = (means - delta).mean(axis=1)
        parameters = np.array([delta, np.log(tau), np.log(sigma)])
        typical_sd = np.sqrt(np.mean(self._relative_sds**2))
        return UnitSummaries(
            estimates=estimates - offsets,
            variances=variances,
            offsets=offsets,
            spreads=(sds / tau).mean(axis=1),
            log_effect_scale=self._log_effect_scale,
            log_sd_scale=float(np.log(self._slope_scale * typical_sd)),
            centre=parameters.mean(axis=1),
            sd=parameters.std(axis=1),
            seed=self.options.seed,
        )
