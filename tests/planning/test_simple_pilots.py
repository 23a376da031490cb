"""A design analysis from a pilot matches a manual simulation of the same comparison."""

import numpy as np
import pytest

import bayesfactor_py as bf

NOISE = np.random.default_rng(0).normal(size=(2, 30))
X = 0.4 + (NOISE[0] - NOISE[0].mean()) / NOISE[0].std()
Y = 0.4 * X + NOISE[1]
SIMULATION_COUNT = 400


def compare_outside_to_inside(x):
    interval_tests = bf.ttestBF(x, nullInterval=(-0.3, 0.3))
    return interval_tests[1] / interval_tests[0]


def compare_positive_to_small(x, y):
    small = bf.correlationBF(x, y, nullInterval=(-0.2, 0.2))[0]
    return bf.correlationBF(x, y, rscale=1, alternative="greater") / small


def assert_plan_matches_simulation(pilot, n, column, simulate_study):
    plan = bf.design_analysis(pilot, n=n, simulations=4000).to_frame().set_index("truth")
    rng = np.random.default_rng(1)
    for hypothesis, model in [("effect", pilot), ("null", 1 / pilot)]:
        effects = model.posterior(iterations=SIMULATION_COUNT, seed=3)[column]
        values = np.array([float(simulate_study(effect, rng)) for effect in effects])
        for name, reached in [("evidence_for", values >= 10), ("evidence_against", values <= 0.1)]:
            planned = plan.loc[hypothesis, name]
            error = np.sqrt(
                max(planned * (1 - planned), 1 / SIMULATION_COUNT)
                * (1 / SIMULATION_COUNT + 1 / 4000)
            )
            assert reached.mean() == pytest.approx(planned, abs=3.5 * error)


@pytest.mark.parametrize("test", [compare_outside_to_inside, lambda x: 1 / bf.ttestBF(x)])
def test_t_test_pilot_supports_any_denominator(test):
    def simulate_study(delta, rng):
        return test(rng.normal(delta, 1, 200))

    assert_plan_matches_simulation(test(X), 200, "delta", simulate_study)


def test_correlation_pilot_supports_non_null_denominator():
    def simulate_study(rho, rng):
        x, noise = rng.normal(size=(2, 120))
        return compare_positive_to_small(x, rho * x + np.sqrt(1 - rho**2) * noise)

    assert_plan_matches_simulation(compare_positive_to_small(X, Y), 120, "rho", simulate_study)


def test_rejects_pilot_comparing_model_with_itself():
    with pytest.raises(bf.BayesFactorError, match="with itself"):
        bf.design_analysis(bf.ttestBF(X) / bf.ttestBF(X), n=20)
