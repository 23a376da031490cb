import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesfactor_py as bf
from bayesfactor_py import BayesFactorError, design_analysis
from tests.helpers import make_factor_grid, sample_cell_effects


def compute_exact_probabilities(delta, n, groups, k=6, alternative="two-sided"):
    """Return the probabilities of BF ≥ k and BF ≤ 1/k, from the noncentral t."""
    t = stats.nct(groups * (n - 1), delta * np.sqrt(n / groups))

    def compute_tail_probability(log_bf):
        def compute_residual(value):
            return (
                bf.ttest_tstat(value, n, n * (groups - 1), alternative=alternative).log_bf - log_bf
            )

        low = 0 if alternative == "two-sided" else -30
        if compute_residual(low) > 0:
            return 1.0
        root = optimize.brentq(compute_residual, low, 30)
        return t.sf(root) + (np.nan_to_num(t.cdf(-root)) if alternative == "two-sided" else 0)

    return compute_tail_probability(np.log(k)), 1 - compute_tail_probability(-np.log(k))


def assert_within_error(row, expected):
    for name, value in zip(["evidence_for", "evidence_against"], expected, strict=True):
        assert row[name] == pytest.approx(value, abs=3.5 * row[f"{name}_se"])


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
@pytest.mark.parametrize(("test", "groups"), [("paired", 1), ("two-sample", 2)])
def test_fixed_n_probabilities_match_noncentral_t(test, groups, alternative):
    table = design_analysis(
        test, 0.4, n=[15, 90], threshold=6, alternative=alternative, simulations=100_000
    ).to_frame()
    for _, row in table.iterrows():
        assert_within_error(
            row,
            compute_exact_probabilities(
                0.4 * (row["truth"] == "effect"), row["n"], groups, 6, alternative
            ),
        )
        assert (
            row["misleading"]
            == row["evidence_against" if row["truth"] == "effect" else "evidence_for"]
        )


def test_two_group_factorial_design_matches_t_test():
    means = pd.DataFrame({"group": ["x", "y"], "mean": [100, 106]})
    for design in ({"means": means, "sd": 15}, {"levels": {"group": 2}, "effect_size": 0.2}):
        table = design_analysis(
            "factorial", n=90, threshold=6, simulations=4000, **design
        ).to_frame()
        assert_within_error(table.iloc[0], compute_exact_probabilities(0.4, 90, 2))
        assert_within_error(table.iloc[1], compute_exact_probabilities(0.0, 90, 2))


def test_sample_size_reaches_target_probability():
    n = design_analysis("two-sample", 0.5, n=20, threshold=6).sample_size(0.8)
    assert compute_exact_probabilities(0.5, n, 2)[0] == pytest.approx(0.8, abs=0.015)
    n = design_analysis("paired", 0.5, n=[10, 900], threshold=6).sample_size(0.6, "null")
    assert compute_exact_probabilities(0, n, 1)[1] == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("k", [3, 10])
@pytest.mark.parametrize(
    "design",
    [
        {"test": "one-sample", "effect_size": 0.5},
        {"test": "correlation", "effect_size": 0.3, "alternative": "greater"},
        {
            "test": "factorial",
            "effect_size": 0.3,
            "levels": {"a": 3},
            "simulations": 500,
            "equal_var": True,
        },
    ],
    ids=lambda design: design["test"],
)
@pytest.mark.slow
def test_sequential_false_positive_rate_is_at_most_one_over_k(design, k):
    result = design_analysis(min_n=4, max_n=60, threshold=(1e-9, k), **design)
    null = result.summary().set_index("truth").loc["null"]
    assert 0 < null["evidence_for"] <= 1 / k


def test_sequential_design_matches_manual_simulation(pyplot):
    result = design_analysis("correlation", 0.4, min_n=10, max_n=55, step=20, threshold=4)
    rng, stopping_sizes = np.random.default_rng(0), []
    for _ in range(1500):
        y, x = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 55).T
        decisive_sizes = (
            n for n in (10, 30, 50) if abs(bf.correlationBF(y[:n], x[:n]).log_bf[0]) >= np.log(4)
        )
        stopping_sizes.append(next(decisive_sizes, 55))
    runs = result.runs().query("truth == 'effect'")
    np.testing.assert_allclose(
        runs["n"].value_counts(normalize=True).sort_index(),
        np.unique(stopping_sizes, return_counts=True)[1] / 1500,
        atol=0.04,
    )
    assert result.summary()["mean_n"][0] == runs["n"].mean()
    assert result.sample_size(0.5) == 50
    assert len(result.plot().lines) == 4
    assert "median_n" in repr(result)


def test_mixed_design_matches_manual_simulation():
    means = make_factor_grid(b=3, a=2).assign(mean=[0, 0, 0, 0.3, 0.2, 1.0])
    result = design_analysis(
        "factorial", means=means, sd=1.2, within="b", correlation=0.6, term="b:a", n=12
    )
    rng, data = (
        np.random.default_rng(0),
        make_factor_grid(s=12, a=2, b=3).eval("s = s + a").merge(means),
    )
    values = [
        data["mean"]
        + 1.2 * (sample_cell_effects(data, "s", 0.6**0.5, rng) + rng.normal(0, 0.4**0.5, 72))
        for _ in range(600)
    ]
    manual = bf.many_outcomes("~ a*b + s", data, np.transpose(values), "s", matched=True).query(
        "label == 'a:b'"
    )
    assert (
        stats.ks_2samp(manual["log_bf"], result.runs().query("truth == 'effect'")["log_bf"]).pvalue
        > 0.01
    )


def test_pilot_posterior_is_design_prior(puzzles):
    pilot = bf.ttestBF("RT ~ shape", puzzles, whichRandom="ID")
    deltas = pilot.posterior(iterations=200)["delta"]
    expected = np.mean([compute_exact_probabilities(delta, 20, 1) for delta in deltas], axis=0)
    assert_within_error(design_analysis(pilot, n=20, threshold=6).to_frame().iloc[0], expected)
    factorial = bf.anovaBF("RT ~ shape*color + ID", puzzles, "ID", random_slopes=True)
    table = design_analysis(factorial, term="shape", n=[12, 120], simulations=300).to_frame()
    assert table["evidence_for"][0] < 0.5 < table["evidence_for"][1]
    assert table["misleading"].max() < 0.08


@pytest.mark.slow
def test_results_identical_across_n_jobs_and_dask(dask_client):
    def run_analysis(**settings):
        factorial = {"levels": {"a": 2, "b": 2}, "term": "a:b", "max_n": 30, "step": 10}
        t = design_analysis("paired", stats.norm(0.4, 0.1), n=[10, 20], simulations=600, **settings)
        return pd.concat(
            [
                t.runs(),
                design_analysis("factorial", 0.3, simulations=600, **factorial, **settings).runs(),
            ]
        )

    serial = run_analysis(n_jobs=1)
    assert run_analysis(n_jobs=2).equals(serial)
    with joblib.parallel_config(backend="dask"):
        assert run_analysis().equals(serial)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"test": "two sample", "effect_size": 0.5, "n": 9}, "Did you mean 'two-sample'"),
        ({"test": "paired", "n": 9}, "effect_size"),
        ({"test": "paired", "effect_size": 0.5}, "either n"),
        ({"test": "paired", "effect_size": 0.5, "n": 9, "threshold": 0.1}, "threshold"),
        ({"test": "paired", "effect_size": 0.5, "n": 9, "within": "a"}, "setting of this design"),
        ({"test": "correlation", "effect_size": 1.5, "n": 9}, "between -1 and 1"),
        ({"test": "factorial", "effect_size": 0.2, "levels": {"a": 2, "b": 2}, "n": 9}, "term"),
        (
            {"test": "factorial", "effect_size": 0.2, "levels": {"a": 2}, "within": "a", "n": 9},
            "correlation",
        ),
        (
            {
                "test": "factorial",
                "means": make_factor_grid(a=2, b=2)[1:].assign(mean=1),
                "sd": 1,
                "n": 9,
            },
            "every combination",
        ),
    ],
)
def test_rejects_invalid_arguments(arguments, message):
    with pytest.raises(BayesFactorError, match=message):
        design_analysis(**arguments)
