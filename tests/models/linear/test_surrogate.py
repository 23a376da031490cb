"""The refined surrogate against the exact likelihood, where the groupings are not additive."""

import pickle

import numpy as np
import pandas as pd
import pytest

from bayesfactor_py import generalTestBF, lmBF
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear.marginal import MarginalPosterior
from bayesfactor_py.models.linear.sampler import sample_posterior
from bayesfactor_py.models.linear.surrogate_refinement import refine_surrogate
from bayesfactor_py.models.routes import Route


def simulate_schools(seed, school_count, class_count, *, moved_fraction=0.0, effect=1.0):
    """Simulate unequal classes in schools. Pupils who move make the two factors crossed."""
    rng = np.random.default_rng(seed)
    school_of_class = np.r_[
        np.arange(school_count), rng.integers(school_count, size=class_count - school_count)
    ]
    room = np.arange(class_count).repeat(rng.integers(1, 20, class_count))
    is_moved = rng.random(len(room)) < moved_fraction
    school = np.where(is_moved, rng.integers(school_count, size=len(room)), school_of_class[room])
    x = rng.normal(size=school_count)[school] + rng.normal(size=len(room))
    y = effect * x + rng.normal(size=len(room))
    y += rng.normal(0, 0.4, school_count)[school] + rng.normal(0, 0.4, class_count)[room]
    return pd.DataFrame({"y": y, "x": x, "school": school, "room": room})


def get_analysis(data, formula="y ~ x + (1 | school) + (1 | room)"):
    return lmBF(formula, data, method="laplace", equal_var=True).comparison.denominator.analysis


@pytest.mark.parametrize("moved_fraction", [0, 0.05])
@pytest.mark.parametrize("class_count", [45, 150])
@pytest.mark.parametrize("routes", [Route.COMMON_RANDOM_NUMBERS, Route.IMPORTANCE])
def test_evidence_matches_exact_likelihood(moved_fraction, class_count, routes):
    data = simulate_schools(1, 36, class_count, moved_fraction=moved_fraction)
    formula = "y ~ x + (1 | school) + (1 | room)"
    comparison = generalTestBF(
        formula, data, method="laplace", equal_var=True, random_slopes=False
    ).comparison
    expected, actual = (
        comparison.refit_models(IntegrationOptions(routes=allowed)).evidence
        for allowed in (Route.COMMON_RANDOM_NUMBERS, routes | Route.SURROGATE)
    )
    assert (actual.route & Route.SURROGATE).all()
    assert actual.error.max() <= 0.001
    assert actual.point_count.max() <= 256
    assert (
        np.abs(actual.log_bf - expected.log_bf) <= 4 * np.hypot(actual.error, expected.error)
    ).all()


def test_refined_surrogate_is_accurate_near_and_far_from_mode():
    analysis = get_analysis(simulate_schools(2, 40, 200, effect=2))
    engine = analysis.engine
    model = engine.build_batch(~engine.layout.is_covariate[None], analysis.log_scale)
    table = engine.get_surrogate(ignore_cost=True)
    rng = np.random.default_rng(0)
    refined, modes, _ = refine_surrogate(model, table, 3e-4, rng)
    refined = pickle.loads(pickle.dumps(refined))

    def compute_error(source, points):
        rows = np.zeros(len(points), np.intp)
        exact = MarginalPosterior(model, engine.likelihood).densities.log_f(points.T, rows)
        return np.abs(
            MarginalPosterior(model, source).densities.log_f(points.T, rows) - exact
        ).max()

    mode = modes.highest
    near = rng.multivariate_normal(mode.location[0], mode.covariance[0], 50)
    assert compute_error(table, near) > 1
    assert compute_error(refined, near) < 0.01
    far = mode.location + 9 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert compute_error(table, far) > 1
    assert compute_error(refined, far) < 1e-6


@pytest.mark.parametrize("has_covariate", [True, False])
def test_fixed_draws_from_surrogate_match_exact_draws(has_covariate):
    analysis = get_analysis(simulate_schools(3, 150, 3000))
    engine = analysis.engine
    include = has_covariate | ~engine.layout.is_covariate
    assert engine.get_sampling_surrogate(include, analysis.log_scale) is not None

    def sample_parameters(include_groupings):
        rng = np.random.default_rng(int(include_groupings))
        batches = sample_posterior(
            engine, include, analysis.log_scale, 4000, rng, include_groupings=include_groupings
        )
        return np.hstack(
            [
                [
                    draws.intercept,
                    draws.sig2,
                    *([draws.coefficients[0][0, 0]] if has_covariate else []),
                ]
                for draws in batches
            ]
        )

    actual, expected = sample_parameters(False), sample_parameters(True)
    sd = expected.std(axis=1)
    assert (np.abs(actual.mean(axis=1) - expected.mean(axis=1)) < 0.1 * sd).all()
    np.testing.assert_allclose(actual.std(axis=1), sd, rtol=0.07)
