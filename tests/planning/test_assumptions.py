"""Plans run the test that a single call would, under every setting of the assumptions."""

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import BayesFactorError, anovaBF, design_analysis, ttestBF
from bayesfactor_py.api.planned_studies import build_planned_studies
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.simple.variance_choice import measure_variances
from bayesfactor_py.planning.unequal_variances import SampleSummaries


def build_studies(test, effect_size=None, study_count=2, **arguments):
    return build_planned_studies(test, effect_size, arguments, study_count, IntegrationOptions())


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
@pytest.mark.parametrize("sizes", [(3, 6), (8, 40), (20, 20), (400, 1200)])
def test_unequal_variance_studies_match_single_calls(sizes, alternative):
    rng = np.random.default_rng(1)
    pairs = [
        (rng.normal(effect, sd, sizes[0]), rng.normal(0, 1, sizes[1]))
        for effect in (-0.3, 0, 0.5, 2)
        for sd in (0.3, 1, 3)
    ]
    summaries = SampleSummaries(
        np.array(sizes, float),
        np.array([[sample.var(ddof=1) for sample in pair] for pair in pairs]).T,
        np.array([x.mean() - y.mean() for x, y in pairs]),
    )
    planned_test = build_studies("two-sample", 0.5, alternative=alternative).planned_test
    expected = [
        ttestBF(*pair, equal_var=False, alternative=alternative).log_bf[0] for pair in pairs
    ]
    actual = planned_test.compute_unequal_variance_log_bf(summaries)
    np.testing.assert_allclose(actual, expected, atol=0.01)
    is_relaxed = ["Welch" in str(ttestBF(*pair)) for pair in pairs]
    assert summaries.find_unequal_variances("auto").tolist() == is_relaxed


@pytest.mark.parametrize(
    "groups", [{"allocation": [1, 4], "sd": [3, 1]}, {"allocation": [4, 1], "sd": [1, 3]}]
)
def test_default_t_plan_is_calibrated_when_the_small_group_is_noisy(groups):
    def compute_false_positive_rate(**settings):
        plan = design_analysis("two-sample", 0.5, n=10, simulations=2000, **groups, **settings)
        return plan.to_frame()["evidence_for"].iloc[1]

    assert compute_false_positive_rate(equal_var=True) > 0.08
    assert compute_false_positive_rate() < 0.03


def test_sorted_runs_give_every_studys_own_choice():
    sizes = np.array([6.0, 20.0])
    variances = np.random.default_rng(4).lognormal(size=(2, 3001))
    actual = SampleSummaries(sizes, variances, np.zeros(3001)).find_unequal_variances("auto")
    np.testing.assert_array_equal(actual, measure_variances(sizes, variances).is_decisive)


def test_t_pilot_gives_its_variances_and_setting():
    rng = np.random.default_rng(2)
    pilot = ttestBF(rng.normal(1, 3, 200), rng.normal(0, 1, 200), equal_var=False)
    studies = build_studies(pilot, study_count=200, allocation=[2, 1])
    assert studies.planned_test.equal_var is False
    assert np.median(studies.sd_ratios) == pytest.approx(1 / 3, rel=0.15)
    assert build_studies(pilot, equal_var=True).planned_test.equal_var is True


def test_factorial_plans_pass_on_their_settings():
    design = {"levels": {"a": 3}, "within": "a", "correlation": 0.5}
    studies = build_studies("factorial", 0.3, sphericity=False, **design)
    assert studies.specification.settings.sphericity is False
    assert "sphericity=False" in " ".join(studies.describe_assumptions())
    design_analysis("factorial", 0.3, n=10, simulations=4, sphericity=False, **design)
    with pytest.raises(BayesFactorError, match="equal_var"):
        design_analysis("paired", 0.3, n=10, equal_var=False)
    with pytest.raises(BayesFactorError, match="each of the 2 samples"):
        design_analysis("two-sample", 0.3, n=10, sd=2)


def test_pilot_simulates_correlated_visits_in_each_class():
    rng = np.random.default_rng(3)
    steps = rng.normal(size=(2, 150, 4)) * np.array([1, 2])[:, None, None]
    scores = steps.cumsum(axis=2)
    group, subject, visit = np.indices(scores.shape).reshape(3, -1)
    frame = pd.DataFrame({"y": scores.ravel(), "g": group, "t": visit, "s": 150 * group + subject})
    pilot = anovaBF("y ~ g*t + s", frame, whichRandom="s", equal_var=False)
    studies = build_studies(pilot, None, 50, term="t")
    rows, subject_codes, _ = studies.recruitment.build_dataset(200)
    rows, responses = studies.generator.simulate_responses(
        rows, subject_codes, slice(50), True, rng
    )
    order = np.lexsort([rows.factors["t"].codes, subject_codes, rows.factors["g"].codes])
    for simulated, observed in zip(responses[order].reshape(2, 200, 4, 50), scores, strict=True):
        centred = simulated - simulated.mean(axis=0)
        covariance = np.einsum("sin,sjn->ij", centred, centred) / (199 * 50)
        np.testing.assert_allclose(covariance, np.cov(observed.T), rtol=0.1)
