"""The multinomial test, one-sided contingency tests, and contingency-table effect sizes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bayesfactor_py import BayesFactorError, contingencyTableBF, multinomial_test, proportionBF

PEAS = [315, 101, 108, 32]
SAMPLING_PLANS = [
    ("poisson", None),
    ("jointMulti", None),
    ("indepMulti", "rows"),
    ("indepMulti", "cols"),
]


@pytest.mark.parametrize("alpha", [1, 0.5, [9, 3, 3, 1]])
@pytest.mark.parametrize("counts", [PEAS, [3, 0, 0, 1], [56_000, 19_000, 18_500, 6_500]])
def test_multinomial_matches_dirichlet_multinomial_ratio(counts, alpha):
    marginal = stats.dirichlet_multinomial.logpmf(counts, np.ones(4) * alpha, sum(counts))
    null = stats.multinomial.logpmf(counts, sum(counts), np.array([9, 3, 3, 1]) / 16)
    actual = multinomial_test(counts, [9, 3, 3, 1], priorConcentration=alpha)
    assert actual.log_bf[0] == pytest.approx(marginal - null, abs=1e-7)


def test_two_categories_match_binomial_example_of_rouder_et_al():
    assert round(float(multinomial_test([2, 8])), 2) == 2.07
    binomial = proportionBF(7, 30, 0.4, prior=stats.beta(2, 2))
    actual = multinomial_test([7, 23], [0.4, 0.6], priorConcentration=2)
    assert actual.log_bf == pytest.approx(binomial.log_bf, abs=1e-6)


def test_category_input_forms_are_equivalent():
    labels = pd.Series([*"cabccacc", None], name="kind")
    p = {"b": 0.2, "a": 0.3, "d": 0.1, "c": 0.4}
    expected = pytest.approx(multinomial_test([2, 1, 5, 0], [0.3, 0.2, 0.4, 0.1]).log_bf)
    declared = labels.astype(pd.CategoricalDtype(list("abcd")))
    for counts in [labels, declared, labels.value_counts(), {"c": 5, "b": 1, "a": 2}]:
        assert multinomial_test(counts, p).log_bf == expected
    assert multinomial_test("~ kind", pd.Series(p), data=labels.to_frame()).log_bf == expected
    counted = labels.value_counts().reset_index()
    assert multinomial_test("count ~ kind", p, data=counted).log_bf == expected
    assert multinomial_test("count ~ kind", counted).log_bf == multinomial_test(labels).log_bf
    assert "4 categories" in repr(multinomial_test(declared))
    with pytest.warns(UserWarning, match="If they are codes"):
        multinomial_test(np.arange(60) % 6 + 1)


def test_multinomial_follow_up_methods_match_refits():
    result = multinomial_test(list("cabccacc"))
    assert result.sequential([4])["log_bf"][0] == multinomial_test([1, 1, 2]).log_bf[0]
    refit = multinomial_test([2, 1, 5], priorConcentration=3)
    assert result.sensitivity([3])["log_bf"][0] == refit.log_bf[0]
    assert result.posterior()["p[c]"].mean() == pytest.approx(6 / 11, abs=0.006)
    assert "Dirichlet prior" in result.report()


def compute_log_p_greater(alpha):
    """Return log P(odds ratio > 1): a hypergeometric tail for integer `alpha` (Altham, 1969)."""
    (a, b), (c, d) = alpha
    distribution = stats.hypergeom(a + b + c + d - 2, a + b - 1, a + c - 1)
    return special.logsumexp(distribution.logpmf(np.arange(a)))


@pytest.mark.parametrize("plan", SAMPLING_PLANS)
@pytest.mark.parametrize(
    "table", [[[9, 3], [4, 8]], [[0, 5], [7, 0]], [[3000, 200], [150, 4000]], [[1, 2], [5e4, 4e4]]]
)
def test_one_sided_test_matches_hypergeometric_tail(table, plan):
    table = np.array(table, int)
    two_sided = contingencyTableBF(table, *plan, 2).log_bf[0]
    for side, oriented in [("greater", table), ("less", table[::-1])]:
        expected = two_sided + np.log(2) + compute_log_p_greater(oriented + 2)
        actual = contingencyTableBF(table, *plan, 2, alternative=side)
        assert actual.log_bf[0] == pytest.approx(expected, abs=1e-6)


@settings(max_examples=30)
@given(st.lists(st.integers(1, 10**6), min_size=4, max_size=4), st.floats(1, 20))
def test_one_sided_bayes_factors_average_to_two_sided(cells, concentration):
    def compute_log_bf(table, side):
        return contingencyTableBF(table, "poisson", None, concentration, alternative=side).log_bf[0]

    table = np.reshape(cells, (2, 2))
    greater, less = compute_log_bf(table, "greater"), compute_log_bf(table, "less")
    two_sided = np.logaddexp(greater, less) - np.log(2)
    assert compute_log_bf(table, "two-sided") == pytest.approx(two_sided, abs=1e-6)
    assert compute_log_bf(table.T, "less") == pytest.approx(less, abs=1e-6)


@pytest.mark.parametrize("side", ["two-sided", "greater", "less"])
@pytest.mark.parametrize("plan", SAMPLING_PLANS[::3])
def test_effect_sizes_match_direct_dirichlet_draws(plan, side):
    table = np.array([[5, 3], [14, 20]])
    a, b, c, d = np.random.default_rng(6).dirichlet(table.ravel() + 1, 200_000).T
    expected = pd.DataFrame(
        {
            "log_odds_ratio": np.log(a * d / (b * c)),
            "difference": a / (a + c) - b / (b + d) if plan[1] else a / (a + b) - c / (c + d),
            "cramers_v": abs(a * d - b * c) / np.sqrt((a + b) * (c + d) * (a + c) * (b + d)),
        }
    )
    if side != "two-sided":
        expected = expected[(a * d > b * c) == (side == "greater")]
    draws = contingencyTableBF(table, *plan, alternative=side, posterior=True)
    for name in expected:
        assert stats.ks_2samp(draws[name], expected[name]).pvalue > 0.001


def test_samples_side_with_negligible_posterior_mass():
    table = [[3000, 200], [200, 3000]]
    draws = contingencyTableBF(table, "jointMulti", alternative="less", posterior=True)
    assert draws["odds_ratio"].max() <= 1
    # Near 0 the log odds ratio is exponential, at the first cell's excess over its expected count.
    assert draws["log_odds_ratio"].mean() == pytest.approx(-1 / 1400, rel=0.04)


def test_cramers_v_converges_to_sample_value():
    table = 10_000 * np.array([[5, 3, 1], [2, 6, 2], [1, 1, 7], [3, 3, 3]])
    draws = contingencyTableBF(table, "indepMulti", "rows", posterior=True, iterations=500)
    assert draws["cramers_v"].mean() == pytest.approx(
        stats.contingency.association(table), abs=3e-4
    )


def test_contingency_test_accepts_formula():
    data = pd.DataFrame({"arm": list("abababaabb"), "cured": list("ynynyyyynn")})
    result = contingencyTableBF("arm ~ cured", "jointMulti", data=data, alternative="less")
    assert "row 'a' falls in column 'n' less often" in " ".join(result.report().split())
    first_six = contingencyTableBF([[0, 3], [2, 1]], "jointMulti", alternative="less")
    assert result.sequential().set_index("n")["log_bf"][6] == first_six.log_bf[0]
    opposite_side = contingencyTableBF(
        "arm ~ cured", "jointMulti", data=data, alternative="greater"
    )
    assert float(result / opposite_side) == pytest.approx(float(result) / float(opposite_side))
    assert result.sensitivity([1])["log_bf"][0] == result.log_bf[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: multinomial_test([0.2, 0.8]), "whole number"),
        (lambda: multinomial_test([5]), "two categories"),
        (lambda: multinomial_test([[1, 2], [3, 4]]), "contingencyTableBF"),
        (lambda: multinomial_test(PEAS, [0.5, 0.5]), "4 categories"),
        (lambda: multinomial_test(PEAS, [0.4, 0.2, 0.2, 0.1]), "add up to 0.9"),
        (lambda: multinomial_test(PEAS, [1, 1, 1, 0]), "above 0"),
        (lambda: multinomial_test(PEAS, priorConcentration=0), "above 0"),
        (lambda: multinomial_test({"red": 3, "blue": 4}, {"red": 1, "bleu": 1}), "mean 'blue'"),
        (lambda: multinomial_test({"a": 3, "b": 4, "Total": 7}), "their total"),
        (lambda: contingencyTableBF(np.ones((2, 3)), "poisson", alternative="less"), "2×2"),
        (lambda: contingencyTableBF(np.ones((2, 2)), "hypergeom", alternative="less"), "margins"),
    ],
)
def test_rejects_invalid_input(call, message):
    with pytest.raises(BayesFactorError, match=message):
        call()


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("Y", "N"), ("true", "false")])
def test_list_of_probabilities_needs_declared_order_of_yes_and_no(yes, no):
    answers = pd.Series([yes] * 75 + [no] * 25)
    for counts in (answers, answers.groupby(answers.rename("answer")).size()):
        with pytest.raises(BayesFactorError, match="Pass p by label"):
            multinomial_test(counts, [0.75, 0.25])
    expected = pytest.approx(1 / 101 / stats.binom.pmf(75, 100, 0.75))
    assert float(multinomial_test(answers, {yes: 0.75, no: 0.25})) == expected
    declared = pd.Categorical(answers, [no, yes], ordered=True)
    assert float(multinomial_test(declared, [0.25, 0.75])) == expected
