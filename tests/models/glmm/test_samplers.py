"""Each part of the GLMM engine, against another route or an independent integral."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from bayesfactor_py import anovaBF, generalTestBF, lmBF
from bayesfactor_py.models.glmm.transport import SharedTransport, sample_antithetic_pairs
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.links import LINKS
from bayesfactor_py.models.routes import Route
from tests.helpers import assert_results_agree, load_test_data, make_factor_grid
from tests.oracles.glmm import compute_log_mean, integrate_binary_pairs, sample_prior


def get_sampler(result):
    engine = result.comparison.denominator.analysis.engine
    return engine.tune_models([0], IntegrationOptions())[0][1]


def make_binary_pairs(counts):
    """Return subjects with the responses (0, 0), (0, 1), (1, 0) and (1, 1), by their `counts`."""
    responses = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0)
    return make_factor_grid(s=sum(counts), t=2).assign(y=responses.ravel())


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("birthwt", "low ~ age + lwt + C(race)", "binomial"),
        ("wine", "rating ~ temp*contact", "ordinal"),
        ("warpbreaks", "breaks ~ wool*tension", "count"),
    ],
)
def test_batch_of_fixed_models_matches_tuned_samplers(name, formula, family):
    result = generalTestBF(formula, load_test_data(name), family=family)
    assert (result.comparison.evidence.route == Route.FIXED_EFFECTS).all()
    tuned = result.comparison.refit_models(IntegrationOptions(tolerance=0.01, routes=Route.GLMM))
    assert (tuned.evidence.route == Route.GLMM).all()
    assert_results_agree(result, replace(result, comparison=tuned))


@pytest.mark.parametrize("counts", [(14, 12, 0, 14), (4, 12, 0, 4), (70, 60, 0, 70)])
@pytest.mark.slow
def test_pairs_in_which_none_worsens_match_quadrature(counts):
    result = anovaBF("y ~ t + s", make_binary_pairs(counts), "s")
    assert result.error[0] <= 0.01
    assert result.log_bf[0] == pytest.approx(integrate_binary_pairs(counts), abs=0.03)


def test_equal_units_are_merged_and_match_quadrature():
    counts = (150, 60, 35, 155)
    data = make_binary_pairs(counts)
    result = anovaBF("y ~ t + s", data, "s")
    assert get_sampler(result).distinct_fraction == 4 / 400
    assert result.log_bf[0] == pytest.approx(integrate_binary_pairs(counts), abs=0.02)
    predictions = result.predict(data[::2], iterations=2000)["mean"].to_numpy()
    for pattern in np.split(predictions, np.cumsum(counts[:-1])):
        assert pattern.std() < 0.015
    assert predictions[0] < 0.2 < 0.7 < predictions[-1]


def test_nested_units_match_prior_sampling():
    data = make_factor_grid(school=3, room=2, r=3)
    data["room"] = data["school"] + data["room"]
    data["y"] = np.random.default_rng(2).integers(2, size=len(data))
    result = lmBF("y ~ school + room", data, ["school", "room"])
    assert get_sampler(result).model.parents.count == 3
    _, weights = sample_prior(data, {"school": 1, "room": 1}, random=("school", "room"))
    expected, error = compute_log_mean(weights)
    assert result.log_bf[0] == pytest.approx(expected, abs=4 * np.hypot(error, result.error[0]))


def test_long_sensitivity_curve_matches_refits():
    call = ("incidence | size ~ period + herd", load_test_data("cbpp"), "herd")
    curve = anovaBF(*call).sensitivity(np.geomspace(0.1, 1.5, 12))
    for _, row in curve.iloc[[0, -1]].iterrows():
        refit = anovaBF(*call, rscaleFixed=row["rscaleFixed"])
        tolerance = 4 * np.hypot(row["error"], refit.error[0])
        assert row["log_bf"] == pytest.approx(refit.log_bf[0], abs=tolerance)


@pytest.mark.parametrize("is_heavy_tailed", [False, True])
def test_transported_draws_integrate_a_normal_density(is_heavy_tailed):
    rng = np.random.default_rng(0)
    identity = SharedTransport.from_dimensions(2, 2, 1)
    names = ("crossed_scale", "dense_columns", "shift", "scale_slopes", "skew")
    changes = {name: getattr(identity, name) for name in names}
    transport = SharedTransport(**{k: v + rng.normal(0, 0.1, v.shape) for k, v in changes.items()})
    uniform = rng.random((5, 100_000))
    z, log_volume, control = sample_antithetic_pairs(
        uniform[:2], uniform[2:4], uniform[4], is_heavy_tailed=is_heavy_tailed
    )
    y, log_jacobian = transport.transform_draws(z, rng.normal(size=(1, 100_000)))
    weights = np.exp(stats.norm.logpdf(y).sum(axis=0) + log_volume + log_jacobian)
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert control.mean() == pytest.approx(1, abs=0.01)


def test_single_precision_normal_cdf_is_accurate_in_the_tail():
    z = np.linspace(-8, 8, 1001, dtype=np.float32)
    np.testing.assert_allclose(LINKS["probit"].cdf(z), special.ndtr(z.astype(float)), rtol=2e-5)
