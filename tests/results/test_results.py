"""The result object: rows, ratios, model averaging and display."""

import dataclasses
import pickle

import numpy as np
import pytest

import bayesfactor_py as bfp
from bayesfactor_py import BayesFactorError, anovaBF, generalTestBF, lmBF
from bayesfactor_py.formatting import format_log
from tests.helpers import load_test_data, make_factor_grid


@pytest.fixture(scope="module")
def sampled():
    return anovaBF("mpg ~ cyl*gear", load_test_data("mtcars"), method="importance")


def test_indexes_by_position_label_slice_and_mask(paper):
    labels = paper.labels
    assert paper[-1].labels == labels[-1:]
    assert paper[2:4].labels == paper[[2, 3]].labels == labels[2:4]
    assert paper["s + d:a + d+a"].labels == ["a + d + a:d + s"]
    assert paper[["p + s", 0]].labels == ["p + s", "a + s"]
    assert len(paper[paper.bf < 1]) == 3
    assert [row.labels[0] for row in paper] == labels
    with pytest.raises(IndexError, match="0 to 17"):
        paper[18]
    with pytest.raises(KeyError, match=r"Did you mean 'a \+ d \+ s'"):
        paper["a + dd + s"]
    with pytest.raises(BayesFactorError, match="one model"):
        float(paper)


def test_sort_head_tail_min_max_order_by_log_bf(paper):
    ascending = np.sort(paper.log_bf)
    np.testing.assert_array_equal(paper.sort().log_bf, ascending)
    np.testing.assert_array_equal(paper.head().log_bf, ascending[:-7:-1])
    np.testing.assert_array_equal(paper.tail(2).log_bf, ascending[1::-1])
    assert (paper.min().log_bf[0], paper.max().log_bf[0]) == (ascending[0], ascending[-1])


def test_division_changes_denominator(sampled):
    ratio = sampled / sampled[2]
    assert ratio.denominator == "cyl + gear"
    np.testing.assert_allclose(ratio.log_bf, sampled.log_bf - sampled.log_bf[2])
    assert (ratio.log_bf[2], ratio.error[2]) == (0, 0)
    inverse = 1 / sampled[0]
    assert (inverse.labels, inverse.denominator) == (["Intercept only"], "cyl")
    assert inverse.log_bf[0] == -sampled.log_bf[0]
    for invalid_call in (lambda: 2 / sampled, lambda: sampled / 2, lambda: ratio / sampled[0]):
        with pytest.raises(BayesFactorError):
            invalid_call()


def test_division_by_several_models_returns_matrix(sampled):
    matrix = sampled / sampled[:2]
    assert matrix.shape == (4, 2)
    assert matrix[3, 1].log_bf[0] == matrix.log_bf[3, 1] == sampled.log_bf[3] - sampled.log_bf[1]
    np.testing.assert_array_equal(matrix[:, 0].error, matrix.error[:, 0])
    np.testing.assert_array_equal((1 / matrix).log_bf, -matrix.log_bf.T)
    np.testing.assert_array_equal((1 / sampled).log_bf, [-sampled.log_bf])
    assert "4 numerators by 2" in repr(matrix)
    ratios = np.divide.outer(sampled.bf, sampled.bf[:2])
    np.testing.assert_allclose(matrix.to_frame(), ratios)
    np.testing.assert_allclose(matrix.to_frame(log=True), np.log(ratios))


def test_separate_fits_combine_only_on_same_data(puzzles):
    full = lmBF("RT ~ shape + ID", puzzles, whichRandom="ID")
    null = lmBF("RT ~ ID", puzzles.assign(extra=1).sort_values("RT"), whichRandom="ID")
    assert (full / null).log_bf[0] == pytest.approx(1.052524, abs=1e-4)
    assert bfp.concat(full, null).labels == ["shape + ID", "ID"]
    assert bfp.concat(full, full, null).inclusion().index.tolist() == ["shape"]
    shuffled = puzzles.assign(RT=puzzles["RT"].to_numpy()[::-1])
    for other in (puzzles[1:], puzzles.assign(RT=puzzles["RT"] + 1), shuffled):
        with pytest.raises(BayesFactorError, match="different data"):
            full / lmBF("RT ~ ID", other, whichRandom="ID")
    with pytest.raises(BayesFactorError, match="different denominators"):
        anovaBF("RT ~ shape + ID", puzzles, "ID") / anovaBF(
            "RT ~ shape + ID", puzzles, "ID", rscaleRandom=2
        )


def test_results_are_immutable_and_picklable(sampled):
    with pytest.raises(ValueError, match="read-only"):
        sampled.log_bf[0] = 0
    with pytest.raises((AttributeError, dataclasses.FrozenInstanceError)):
        sampled.labels = []
    copy = pickle.loads(pickle.dumps(sampled))
    assert copy.to_frame().equals(sampled.to_frame())
    assert float(copy[0] / sampled[0]) == 1
    assert copy.recompute().to_frame().equals(sampled.recompute().to_frame())


def test_recompute_and_iterations_reduce_sampling_error(sampled):
    more_iterations = anovaBF(
        "mpg ~ cyl*gear", load_test_data("mtcars"), iterations=100_000, method="importance"
    )
    for refined in (
        sampled.recompute(),
        bfp.recompute(sampled, iterations=50_000),
        more_iterations,
    ):
        np.testing.assert_array_equal(refined.log_bf[:2], sampled.log_bf[:2])
        assert (refined.error[2:] < sampled.error[2:]).all()
    assert more_iterations.comparison.evidence.point_count[2:].min() >= 100_000


def test_recompute_adds_triple_point_count_by_default(sampled):
    row = sampled[3]
    (points,) = row.comparison.evidence.point_count
    assert row.recompute().to_frame().equals(row.recompute(3 * points).to_frame())
    assert row.recompute().comparison.evidence.point_count[0] >= 4 * points


def test_many_outcomes_warns_of_unmet_tolerance_like_single_call(puzzles):
    settings = {"method": "simple", "tolerance": 1e-6}
    with pytest.warns(bfp.AccuracyWarning, match="1 of 1 Bayes factors"):
        single_call = anovaBF("RT ~ shape + ID", puzzles, "ID", **settings)
    with pytest.warns(bfp.AccuracyWarning, match="1 of 1 Bayes factors"):
        table = bfp.many_outcomes("~ shape + ID", puzzles, ["RT"], "ID", **settings)
    assert table["error"][0] == pytest.approx(single_call.error[0], rel=0.5)


def test_ratio_and_inclusion_errors_are_calibrated(puzzles):
    def compute_estimates(**settings):
        result = anovaBF("RT ~ shape*color + ID + ID:shape", puzzles, "ID", **settings)
        tables = [(result[:3] / result[3]).to_frame(), result.inclusion(), result.inclusion(True)]
        return np.vstack([table[["log_bf", "error"]] for table in tables]).T

    expected = compute_estimates()[0]
    runs = np.array([compute_estimates(method="importance", seed=seed) for seed in range(30)])
    z_scores = (runs[:, 0] - expected) / runs[:, 1]
    assert np.mean(np.abs(z_scores) <= 3) >= 0.95
    assert np.sqrt(np.mean(z_scores**2)) > 0.5


@pytest.mark.parametrize(
    ("prior", "parameters", "weights"),
    [
        ("uniform", {}, [1, 1, 1, 1, 1]),
        ("beta-binomial", {}, [1, 1, 1, 3, 3]),
        ("beta-binomial", {"a": 2, "b": 3}, [2, 2, 1.5, 2, 5]),
        ("Wilson", {}, [2, 2, 1, 1, 10]),
        ("Wilson", {"lambda_": 2}, [7, 7, 2, 1, 56]),
        ("castillo", {"u": 2}, [15, 15, 3, 1, 165]),
        ("castillo", {}, [2, 2, 1, 1, 10]),
        ("bernoulli", {}, [1, 1, 1, 1, 1]),
        ("bernoulli", {"q": 0.25}, [9, 9, 3, 1, 27]),
        ({}, {}, [2, 2, 1, 1, 2]),
        ({"gear:cyl": 0.25, "cyl": 0.75}, {}, [12, 4, 9, 3, 4]),
        ([1, 2, 3, 4, 5], {}, [1, 2, 3, 4, 5]),
    ],
)
def test_model_priors_determine_probabilities_and_inclusion(sampled, prior, parameters, weights):
    table, bf = sampled.probabilities(prior, **parameters), np.r_[sampled.bf, 1]
    weights = np.array(weights) / sum(weights)
    posterior = weights * bf / (weights @ bf)
    np.testing.assert_allclose(table[["prior", "posterior"]].T, [weights, posterior])
    np.testing.assert_allclose(table["bf_m"], posterior / (1 - posterior) * (1 - weights) / weights)

    def compute_ratio(included, excluded):
        return np.average(bf[included], weights=weights[included]) / np.average(
            bf[excluded], weights=weights[excluded]
        )

    all_models = [
        compute_ratio([0, 2, 3], [1, 4]),
        compute_ratio([1, 2, 3], [0, 4]),
        compute_ratio([3], [0, 1, 2, 4]),
    ]
    matched = [
        compute_ratio([0, 2], [1, 4]),
        compute_ratio([1, 2], [0, 4]),
        compute_ratio([3], [2]),
    ]
    np.testing.assert_allclose(sampled.inclusion(False, prior, **parameters)["bf"], all_models)
    np.testing.assert_allclose(sampled.inclusion(True, prior, **parameters)["bf"], matched)


def test_term_priors_are_independent_without_marginality(puzzles):
    result = anovaBF("RT ~ shape*color", puzzles, whichModels="all")
    probabilities = {"shape": 0.2, "color": 0.7, "shape:color": 0.4}
    assert result.inclusion(prior=probabilities)["prior"].to_dict() == pytest.approx(probabilities)


def test_posterior_odds_equal_prior_odds_times_bayes_factor(sampled):
    for prior_odds in (0.2, [1, 2, 3, 4]):
        np.testing.assert_allclose(sampled.posterior_odds(prior_odds).odds, sampled.bf * prior_odds)


def test_inclusion_invariant_to_denominator(puzzles):
    anova = anovaBF("RT ~ shape*color + ID + ID:shape", puzzles, whichRandom="ID")
    general = generalTestBF("RT ~ shape*color + ID + ID:shape", puzzles, "ID", neverExclude="ID")
    for matched in (False, True):
        expected = anova.inclusion(matched)[["prior", "posterior", "log_bf"]]
        np.testing.assert_allclose(
            general.inclusion(matched)[expected.columns], expected, atol=1e-5
        )
    rebased = (anova / anova.max()).sort()
    rebased /= rebased[0]
    assert len(rebased.probabilities()) == 5
    np.testing.assert_allclose(rebased.inclusion()["log_bf"], anova.inclusion()["log_bf"])
    curves = [result.sensitivity([1], inclusion=True)["log_bf"] for result in (rebased, anova)]
    np.testing.assert_allclose(*curves, atol=1e-4)
    with pytest.raises(BayesFactorError, match="no rows"):
        anova[anova.bf > 1e99].max()


def test_large_log_bf_does_not_overflow():
    data = make_factor_grid(a=2, b=2, r=500)
    data["y"] = np.random.default_rng(0).normal(size=2000) + 5 * (data["a"] == "a0")
    result = anovaBF("y ~ a*b", data)
    assert result.log_bf.max() > 1500
    assert "inf" not in repr(result)
    tables = [result.inclusion(), result.inclusion(True), result.probabilities()]
    assert all(np.isfinite(table.filter(like="log_")).all().all() for table in tables)
    assert all((table["bf"] >= 0).all() for table in tables)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "1"), (2.3523, "10.51"), (np.log(9.9999e16), "1.000e+17"), (-2000, "2.577e-869")],
)
def test_formats_numbers_from_logarithms(value, text):
    assert format_log(value) == text


def test_html_and_plot_escape_names(puzzles, pyplot):
    result = lmBF("RT ~ `<b>$x^$`", puzzles.rename(columns={"shape": "<b>$x^$"}))
    assert "&lt;b&gt;$x^$" in result._repr_html_()
    assert "<b>$" not in result.posterior(iterations=50)._repr_html_()
    ax = result.plot()
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[0].get_text() == r"<b>\$x^\$"


def test_plot_has_one_bar_per_model(paper, pyplot):
    widths = [bar.get_width() for bar in paper.plot().patches]
    np.testing.assert_allclose(widths, np.log10(paper.head(30).bf))
    best_models_ax = paper.head().plot()
    np.testing.assert_allclose(best_models_ax.lines[0].get_xdata(), np.log10(paper.head().bf))
    assert best_models_ax.get_xlim()[0] > 13
    assert best_models_ax.get_yticklabels()[0].get_text() == "a + d + a:d"


def test_extract_bf_returns_table_or_array(paper):
    assert list(paper.to_frame().columns) == ["bf", "log_bf", "error"]
    assert bfp.extractBF(paper).loc["d + s", "bf"] == float(paper["d + s"])
    np.testing.assert_array_equal(bfp.extractBF(paper, logbf=True, onlybf=True), paper.log_bf)
