"""Post hoc tests, restrictions, robustness, the classical table, plots and the report."""

import contextlib
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesfactor_py as bf
from bayesfactor_py import BayesFactorError, DataError, anovaBF, generalTestBF, lmBF, ttestBF
from bayesfactor_py.formula.restrictions import parse_restriction
from tests.helpers import load_test_data

DATA = load_test_data("less_than_five")


@pytest.mark.parametrize("against", ["unrestricted", "complement", "null"])
def test_two_level_restriction_equals_one_sided_t_test(against):
    data = load_test_data("ToothGrowth")
    one_sided, two_sided = (
        ttestBF("len ~ supp", data, nullInterval=(0, np.inf)),
        ttestBF("len ~ supp", data),
    )
    expected = {
        "unrestricted": one_sided[0] / two_sided,
        "complement": one_sided[0] / one_sided[1],
        "null": one_sided[0],
    }
    actual = anovaBF("len ~ supp", data).restrict("supp: OJ > VC", against)
    assert actual.log_bf[0] == pytest.approx(expected[against].log_bf[0], abs=4 * actual.error[0])
    assert actual.error[0] < 0.03


@pytest.mark.parametrize(("bound", "unit"), [(0.2, 1), (0.5, 10)])
def test_two_level_equivalence_equals_interval_t_test(bound, unit):
    data = load_test_data("ToothGrowth")
    data["len"] /= unit
    interval_tests = ttestBF("len ~ supp", data, nullInterval=(-bound, bound))
    actual = anovaBF("len ~ supp", data).equivalence("supp", bound)
    assert actual.log_bf[0] == pytest.approx(
        (interval_tests[0] / interval_tests[1]).log_bf[0], abs=4 * actual.error[0]
    )


@pytest.mark.parametrize(
    ("text", "prior", "condition"),
    [
        ("d: 1 > 2 > 3 > 4", 1 / 24, "`d-2` > `d-3` > `d-4` and `d-1` > `d-2`"),
        ("d:4<(2,3) & a: old > young", 1 / 6, "`d-4` < `d-2` and `d-4` < `d-3` and `a-old` > 0"),
        ("d: 1 - 2 > 2 - 3", 1 / 2, "`d-1` + `d-3` > 2 * `d-2`"),
        ("a:d: old:2 - old:3 > young:2 - young:3", 1 / 2, "`old2` > `old3`"),
    ],
)
def test_restriction_matches_proportion_of_draws(paper, text, prior, condition):
    draws = paper.max().posterior(iterations=50_000, columnFilter="s").to_frame()
    proportion = (
        draws.rename(columns=lambda c: c.replace("a:d-", "").replace(".&.", ""))
        .eval(condition)
        .mean()
    )
    result = pickle.loads(pickle.dumps(paper.max().restrict(text)))
    assert float(result) == pytest.approx(proportion / prior, rel=0.015)


def test_slope_sign_restriction_truncates_posterior():
    model = lmBF("mpg ~ wt + drat", load_test_data("mtcars"))
    proportion = (model.posterior(iterations=50_000)["drat"] > 0).mean()
    result = model.restrict("drat > 0")
    assert float(result) == pytest.approx(2 * proportion, rel=0.015)
    draws = result.posterior(iterations=500)
    assert len(draws) == 500
    assert draws["drat"].min() > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 > 2", "Name the factor first"),
        ("d: 1 = 1", "must set different means"),
        ("d: 1 > 5", "Unknown level '5'"),
        ("p: digit > word", "fixed factor in this model"),
        ("d: 1 > 2 > 1", "prior probability of 0"),
        ("d: 1 + 2 > 3", "sum to zero"),
    ],
)
def test_rejects_invalid_restriction(paper, text, message):
    with pytest.raises(BayesFactorError, match=message):
        paper.max().restrict(text)


def test_restriction_parses_level_names_with_symbols():
    levels = {"my f": ["pre-test", "<5", "a, b", "x"]}
    (clause,) = parse_restriction("my f: pre-test > `<5` > a, b", levels, ())
    assert clause.inequalities == [{("pre-test",): 1, ("<5",): -1}, {("<5",): 1, ("a, b",): -1}]


TOKENS = [*'adx120<>=&;:,()+-*` "', "old", ": ", "d: ", "a*d: ", " > "]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(TOKENS), max_size=14).map("".join) | st.text(max_size=20))
def test_any_restriction_parses_or_raises_package_error(text):
    with contextlib.suppress(BayesFactorError):
        clauses = parse_restriction(text, {"a": ["old", "x"], "d": ["1", "2"]}, ["x"])
        assert all(clause.inequalities for clause in clauses)


def test_best_by_term_matches_published_values(paper):
    table = paper.best_by_term()
    assert table.loc["a:d", ["best_with", "best_without"]].tolist() == [
        "a + d + a:d + s",
        "a + d + s",
    ]
    assert table.loc["a", "bf"] == pytest.approx(104.9, abs=0.05)
    assert 1 / table.loc["p", "bf"] == pytest.approx(4.63, abs=0.005)


FITS = {
    "balanced": ("rscaleFixed", lambda **r: anovaBF("rt ~ a*d + s + s:d", DATA, "s", **r)),
    "lost rows": ("rscaleFixed", lambda **r: anovaBF("rt ~ a*d*p + s", DATA[5:], "s", **r)),
    "random": ("rscaleRandom", lambda **r: anovaBF("rt ~ d + s + s:d", DATA, "s", **r)),
    "ancova": (
        "rscaleCont",
        lambda **r: generalTestBF("mpg ~ wt*C(am)", load_test_data("mtcars"), **r),
    ),
    "regression": (
        "rscaleCont",
        lambda **r: bf.regressionBF("rating ~ .", load_test_data("attitude"), **r),
    ),
    "t": (
        "rscale",
        lambda **r: ttestBF("len ~ supp", load_test_data("ToothGrowth"), nullInterval=(0, 1), **r),
    ),
    "correlation": ("rscale", lambda **r: bf.correlationBF(DATA["rt"][:9], range(9), **r)),
    "proportion": ("rscale", lambda **r: bf.proportionBF(7, 9, 0.5, **r)),
}


@pytest.mark.parametrize(("name", "fit"), FITS.values(), ids=FITS)
def test_sensitivity_curve_matches_refits(name, fit):
    result, scales = fit(), np.geomspace(0.1, 1.5, 20)
    tables = [result.sensitivity(**{name: scales})]
    if isinstance(result, bf.LinearBayesFactor):
        tables.append(result.sensitivity(**{name: scales}, inclusion=True))
    for scale in scales[[0, 6, 13, 19]]:
        refit = fit(**{name: scale})
        for table in tables:
            expected = refit.inclusion() if "term" in table else refit.to_frame()
            rows = table[table[name] == scale]
            tolerance = 3 * np.hypot(rows["error"].to_numpy(), expected["error"]) + 1e-9
            assert (np.abs(rows["log_bf"].to_numpy() - expected["log_bf"]) <= tolerance).all()
            assert rows["error"].max() < 0.02


def test_default_sensitivity_omits_random_scale_without_influence(puzzles):
    curve = anovaBF("RT ~ shape*color + ID", puzzles, "ID").sensitivity()
    assert curve.columns[:2].tolist() == ["rscaleFixed", "model"]


def test_sensitivity_crosses_two_scale_grids(puzzles):
    result = anovaBF("RT ~ shape + ID", puzzles, "ID")
    table = result.sensitivity(rscaleFixed=[0.3, 1], rscaleRandom=[0.2, 2])
    values = table.set_index(["rscaleFixed", "rscaleRandom"])["bf"]
    refit = anovaBF("RT ~ shape + ID", puzzles, "ID", rscaleFixed=1, rscaleRandom=0.2)
    assert values.index.tolist() == [(0.3, 0.2), (0.3, 2), (1, 0.2), (1, 2)]
    assert values[1, 0.2] == pytest.approx(float(refit), rel=0.003)
    assert result.sensitivity([0.3, 1], rscaleRandom=[0.2, 2]).equals(table)


def test_prior_concentration_sensitivity_spans_1_to_20():
    def fit_table(concentration):
        return bf.contingencyTableBF([[20, 5], [8, 17]], "poisson", None, concentration)

    endpoints = fit_table(2).sensitivity().iloc[[0, -1]]
    np.testing.assert_allclose(endpoints["priorConcentration"], [1, 20])
    np.testing.assert_allclose(endpoints["bf"], [float(fit_table(1)), float(fit_table(20))])


def test_sequential_matches_refit_on_first_subjects():
    data = DATA.sample(frac=1, random_state=0)
    table = anovaBF("rt ~ a*d + s", data, "s").sequential([20, 50])
    refit = anovaBF("rt ~ a*d + s", data[data["s"].isin(data["s"].unique()[:20])], "s")
    np.testing.assert_allclose(table["log_bf"][:4], refit.log_bf, atol=1e-9)
    sorted_by_group = anovaBF("rt ~ a + s", DATA, "s").sequential(inclusion=True)
    assert sorted_by_group["n"].tolist() == list(range(26, 51))
    x = DATA["rt"].to_numpy()[::17]
    for fit in (lambda v: ttestBF(v, mu=1), lambda v: bf.correlationBF(v, v**3)):
        assert fit(x).sequential().set_index("n").loc[9, "log_bf"] == fit(x[:9]).log_bf[0]


def test_classical_table_matches_published_values(paper):
    table = paper.classical()
    assert table.index.tolist() == ["a", "d", "a:d", "p", "a:p", "d:p", "a:d:p"]
    assert table["stratum"].tolist() == ["s", "s:d", "s:d", "s:p", "s:p", "s:d:p", "s:d:p"]
    assert table["df_error"].tolist() == [48, 144, 144, 48, 48, 144, 144]
    np.testing.assert_allclose(
        table["F"], [2.7644, 30.8855, 6.3971, 1.3459, 0.4259, 0.3581, 0.5921], rtol=1e-3
    )
    np.testing.assert_allclose(
        table["p"], [0.1029, 0, 0.0004, 0.2517, 0.5171, 0.7833, 0.6212], atol=2e-4
    )
    np.testing.assert_allclose(table["ss"][:3], [0.7911, 0.1559, 0.0323], atol=1e-4)
    assert table.loc["p", "bf_inclusion"] == paper.inclusion(matched=True).loc["p", "bf"]


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_unbalanced_between_subject_tables_equal_statsmodels(ss_type):
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    data = load_test_data("mtcars")
    expected = anova_lm(ols("mpg ~ C(cyl, Sum) * C(am, Sum)", data).fit(), typ=ss_type)
    actual = anovaBF("mpg ~ cyl*am", data).classical(ss_type)
    np.testing.assert_allclose(actual[["ss", "F", "p"]], expected[["sum_sq", "F", "PR(>F)"]][-4:-1])


def test_classical_table_handles_unequal_groups_in_mixed_design():
    data = DATA[DATA["s"].astype(int) > 4]
    means = data.pivot_table("rt", ["a", "s"], "p", observed=True)
    change = means["digit"] - means["word"]
    table = anovaBF("rt ~ a*p + s", data, "s").classical()
    assert table.loc["a:p", "p"] == pytest.approx(
        stats.ttest_ind(change["old"], change["young"])[1]
    )


def test_sums_of_squares_include_all_replicates(puzzles):
    table = anovaBF("RT ~ shape + ID", puzzles, "ID").classical()
    by_shape = puzzles.groupby("shape", observed=True)["RT"].transform("mean")
    assert table.loc["shape", "ss"] == pytest.approx(((by_shape - by_shape.mean()) ** 2).sum())


def test_within_factor_is_tested_at_mean_of_subject_covariate(puzzles):
    # Subjects have equal weight, although some lack a replicate.
    is_dropped = (puzzles["ID"].astype(int) < 5) & (puzzles["color"] == "color")
    data = puzzles.assign(age=20.0 + puzzles["ID"].astype(int) ** 2)[~is_dropped]
    means = data.pivot_table("RT", "age", "shape", observed=True)
    change = means["round"] - means["square"]
    regression = stats.linregress(means.index - np.mean(means.index), change)
    table = lmBF("RT ~ shape*age + ID", data, "ID", tolerance=0.05).classical()
    assert table.loc["shape", "F"] == pytest.approx(
        (regression.intercept / regression.intercept_stderr) ** 2
    )
    assert table.loc["shape:age", "p"] == pytest.approx(regression.pvalue)
    assert table.loc["shape", "ss"] == pytest.approx(len(change) * change.mean() ** 2 / 2)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (
            lambda: anovaBF("rt ~ d*p + s", DATA.drop(DATA.index[::8]), "s"),
            "every subject|lack a comb",
        ),
        (lambda: anovaBF("rt ~ d + s + p", DATA, ["s", "p"]), "one random factor at most"),
        (
            lambda: lmBF("Reaction ~ Days + Subject", load_test_data("sleepstudy"), "Subject"),
            "varies within",
        ),
        (lambda: anovaBF("mpg ~ cyl*gear", load_test_data("mtcars")), "ss_type=2"),
    ],
)
def test_classical_table_rejects_unsupported_design(fit, message):
    with pytest.raises(DataError, match=message):
        fit().classical()


def test_report_states_priors_random_terms_sample_size_and_error():
    text = " ".join(
        anovaBF(
            "rt ~ a*d + s + s:d",
            DATA[1:].assign(a=DATA["a"].mask(DATA.index == 5)),
            "s",
            rscaleEffects={"d": 0.3},
        )
        .report()
        .split()
    )
    for phrase in [
        "0.5 for fixed effects, 0.3 for d, and 1 for random",
        "random effects were intercepts and slopes of d by s, with no correlations.",
        "398 observations from 50 levels of s, after 1 with missing",
        "was at most 0.0",
        "Table 2",
    ]:
        assert phrase in text
    assert "Cauchy prior with scale 0.707" in ttestBF([1, 2, 4]).report().replace("\n", " ")


def test_report_supports_matched_models_and_states_direction(paper):
    assert "effect of a, inclusion BF = 1.17" in " ".join(paper.report(matched=True).split())
    assert "below the null" in " ".join(ttestBF([1, 2, 4], alternative="less").report().split())


def test_report_escapes_names(puzzles):
    name = "a_b & $c|<d>%"
    result = anovaBF(f"RT ~ `{name}`*color", puzzles.rename(columns={"shape": name}))
    assert name in result.report()
    assert r"a\_b \& \$c$|$$<$d$>$\%" in result.report("latex")
    assert r"a\_b &amp; \$c\|&lt;d>%" in result.report("markdown")
    assert name not in result.report("latex") + result.report("markdown")


@pytest.mark.parametrize(
    "plot",
    [
        lambda r: r.plot_means(),
        lambda r: r.plot_inclusion(True),
        lambda r: r.plot_estimates(standardised=True),
        lambda r: r.max().plot_posterior("color"),
        lambda r: r.plot_qq(),
        lambda r: r.plot_sensitivity(inclusion=True),
        lambda r: r.plot_sensitivity([0.3, 1], rscaleRandom=[0.5, 1]),
        lambda r: r.plot_sequential(),
    ],
)
def test_plots_render_names_with_special_characters(puzzles, pyplot, plot):
    data = puzzles.assign(color=puzzles["color"].cat.rename_categories(["_$\\x{$", "y" * 90]))
    ax = plot(anovaBF("RT ~ `$^$`*color + ID", data.rename(columns={"shape": "$^$"}), "ID"))
    ax.figure.canvas.draw()
    assert ax.has_data()


def test_observed_means_plot_equals_sample_means(paper, pyplot):
    line = paper.plot_means(["d", "a"], observed=True).lines[0]
    np.testing.assert_allclose(
        line.get_ydata(), DATA.query("a == 'old'").groupby("d", observed=True)["rt"].mean()
    )


def test_ratio_of_fits_retains_terms_of_both_models(paper):
    def fit_model(rhs, data=DATA):
        return lmBF(f"rt ~ {rhs}", data, "s" if "s" in rhs else None)

    for against, varied in [("s", "rscaleFixed"), ("d", "rscaleRandom")]:
        ratio = fit_model("d + s") / fit_model(against)
        assert ratio.sensitivity([0.3, 1]).columns[0] == varied
        assert "0.5 for fixed effects and 1 for random" in " ".join(ratio.report().split())
        assert ratio.posthoc("d")["bf"].equals(fit_model("d + s").posthoc("d")["bf"])
    with pytest.raises(BayesFactorError, match="different orders"):
        (fit_model("d + s") / fit_model("s", DATA[::-1])).sequential()


def test_only_complete_model_set_is_averaged_by_default(paper):
    bottom = anovaBF("rt ~ a*d + s", DATA, "s", whichModels="bottom")
    for subset in (bottom, paper.head(4)):
        assert "Averaged" not in subset.report()
        assert "bf_inclusion" not in subset.classical()
