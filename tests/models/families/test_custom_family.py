"""A new family is one class, and gets the GLMM engine and every follow-up."""

import numpy as np
import pytest
from scipy import special, stats

from bayesfactor_py import BayesFactorError, LinearBayesFactor, ttestBF
from bayesfactor_py.api.formulas import read_formula
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.design.formula_data import read_dataset
from bayesfactor_py.models.builder import build_analysis
from bayesfactor_py.models.families.generalised import GeneralisedFamily, LinearForms
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.terms.scales import PriorScales
from bayesfactor_py.models.terms.specification import Specification
from tests.helpers import make_factor_grid, sample_cell_effects


class Poisson(GeneralisedFamily):
    """y ~ Poisson(exp(α + η)), where exp(α) has a standard exponential prior."""

    name = "poisson"
    models_name = "Poisson models"
    scale = 1.0

    def apply_inverse_link(self, predictor, draws):
        return np.exp(predictor)

    def sample_response(self, predictor, draws, rng):
        return rng.poisson(np.exp(predictor)).astype(float)

    def build_forms(self, observations):
        """α + η for each observation, then α for its prior."""
        count = len(observations.row)
        return LinearForms(
            observation=np.r_[np.arange(count), 0],
            predictor_weight=np.r_[np.ones(count), 0],
            parameter=np.zeros((count + 1, 1), np.intp),
            parameter_weight=np.ones((count + 1, 1)),
        )

    def compute_log_likelihood(self, observations, t, parameters):
        values = observations.value[:, None, None]
        return values * t - np.exp(np.minimum(t, 100)) - special.gammaln(values + 1)

    def compute_derivatives(self, observations, t, smoothing):
        rates = np.vstack(
            [smoothing.average_nodes(np.exp(t[:-1] + smoothing.offsets)), np.exp(t[-1:])]
        )
        frequency = np.r_[observations.frequency, 1][:, None]
        return frequency * (np.r_[observations.value, 1][:, None] - rates), frequency * rates

    def compute_log_prior(self, parameters):
        return parameters[0] - np.exp(parameters[0])

    def fit_null(self, observations):
        return np.log([np.average(observations.value, weights=observations.frequency)])

    def compute_null_evidence(self, observations):
        _, value, frequency, _ = observations
        shape = 1 + frequency @ value
        log_factorials = frequency @ special.gammaln(value + 1)
        return special.gammaln(shape) - shape * np.log1p(frequency.sum()) - log_factorials

    def sample_null(self, observations, count, rng):
        _, value, frequency, _ = observations
        return np.log(rng.gamma(1 + frequency @ value, 1 / (1 + frequency.sum()), (1, count)))

    def name_parameters(self, parameters, sign):
        return parameters[0], {}


def fit_poisson(text, data, scales=None):
    formula, table = read_formula(text, data, None)
    specification = Specification(
        family=Poisson,
        link="log",
        formula=formula,
        scales=scales or PriorScales.from_arguments(),
        which_models="withmain",
    )
    options = IntegrationOptions(tolerance=Poisson.default_tolerance, n_jobs=1)
    analysis = build_analysis(specification, read_dataset(formula, table))
    return LinearBayesFactor(Comparison.from_analysis(analysis, options).refit_models(options))


@pytest.fixture(scope="module")
def study():
    data = make_factor_grid(r=60, a=3, b=2)
    data["y"] = np.random.default_rng(0).poisson(np.where(data["a"] == "a0", 5, 3))
    return fit_poisson("y ~ a*b", data), data


@pytest.mark.parametrize("rates", [(2, 2), (0.3, 1), (4, 40)])
def test_poisson_evidence_matches_quadrature(rates):
    data = make_factor_grid(a=2, r=15)
    sign = np.where(data["a"] == "a0", 1, -1)
    y = data["y"] = np.random.default_rng(1).poisson(np.where(sign > 0, *rates))
    # Given the effect θ, the intercept has a gamma integral.
    theta, step = np.linspace(-12, 12, 20_001, retstep=True)
    predictor = np.outer(theta, sign) / np.sqrt(2)
    log_ratio = predictor @ y - (1 + y.sum()) * np.log(
        (1 + np.exp(predictor).sum(axis=1)) / (1 + len(y))
    )
    expected = special.logsumexp(log_ratio + stats.cauchy.logpdf(theta, scale=0.5)) + np.log(step)
    result = fit_poisson("y ~ a", data)
    assert result.log_bf[0] == pytest.approx(expected, abs=4 * result.error[0])


def test_poisson_mixed_model_matches_paired_t_test():
    rng = np.random.default_rng(2)
    data = make_factor_grid(s=30, a=2, r=20)
    deviations = sum(sample_cell_effects(data, *each, rng) for each in [("s", 0.5), ("sa", 0.2)])
    data["y"] = rng.poisson(np.exp(2 + deviations + 0.2 * (data["a"] == "a0")))
    log_means = np.log(data.groupby(["s", "a"])["y"].mean().unstack())
    expected = ttestBF(log_means["a0"] - log_means["a1"]).log_bf[0]
    assert expected > 2
    assert fit_poisson("y ~ a + (a | s)", data).log_bf[0] == pytest.approx(expected, abs=np.log(2))


def test_poisson_series_equal_refits(study):
    result, data = study
    wider = fit_poisson("y ~ a*b", data, PriorScales.from_arguments(fixed=2))
    assert np.abs(wider.log_bf - result.log_bf).min() > 1
    np.testing.assert_allclose(result.sensitivity([2])["log_bf"], wider.log_bf, atol=0.05)
    prefix = fit_poisson("y ~ a*b", data[:200])
    np.testing.assert_allclose(result.sequential([200])["log_bf"], prefix.log_bf, atol=0.05)


def test_poisson_estimates_are_rates(study):
    result, data = study
    best = result["a"]
    np.testing.assert_allclose(best.means("a")["mean"], data.groupby("a")["y"].mean(), rtol=0.02)
    assert best.posterior(iterations=50).columns == ["mu", "a-a0", "a-a1", "a-a2", "g_a"]
    pairs = result.posthoc("a")
    assert pairs["bf"][:2].min() > 1e6
    assert pairs["bf"][2] < 1
    with pytest.raises(BayesFactorError, match="no meaning for poisson models"):
        best.r_squared()


def test_poisson_plots_and_report_name_the_scale(study, pyplot):
    result, _ = study
    assert result.plot_means("a").get_ylabel() == "y"
    assert result.plot_means("a", scale="link").get_ylabel() == "the log of the mean y"
    assert "log scale" in result["a"].plot_estimates().get_xlabel()
    report = str(result.report())
    assert "Poisson models of y, with a log link" in report
    assert "The estimated mean y was highest for a = a0" in report
    assert not {"latent", "odds", "logit", "probability of"} & set(report.split())
