"""Which models each call compares, and under which priors."""

import numpy as np
import pytest

from bayesfactor_py import (
    BayesFactorError,
    TooLargeError,
    UnknownNameError,
    anovaBF,
    datasets,
    enumerateGeneralModels,
    generalTestBF,
    lmBF,
    regressionBF,
)
from tests.helpers import assert_results_agree, load_test_data, make_factor_grid


def make_noise_data(**levels):
    data = make_factor_grid(**levels)
    return data.assign(y=np.random.default_rng(0).normal(size=len(data)))


@pytest.mark.parametrize(
    ("factor_count", "model_count"), [(1, 1), (2, 4), (3, 18), (4, 166), (5, 7579)]
)
def test_factorial_model_count(factor_count, model_count):
    names = "abcde"[:factor_count]
    assert (
        len(anovaBF("y ~ " + "+".join(names), make_noise_data(r=2, **dict.fromkeys(names, 2))))
        == model_count
    )


def test_six_factors_exceed_limit_except_top_down():
    data = make_noise_data(s=3, **dict.fromkeys("abcdefg", 2))
    with pytest.raises(TooLargeError, match=r"7,828,352 models.*whichModels='top'.*max_models"):
        anovaBF("y ~ a*b*c*d*e*f + s", data, whichRandom="s")
    for names, row_count in [("abcdef", 63), ("abcdefg", 127)]:
        result = anovaBF(f"y ~ {'*'.join(names)} + s", data, whichRandom="s", whichModels="top")
        assert len(result) == row_count
        assert result.error.max() <= 0.001


def test_max_models_is_configurable():
    with pytest.raises(TooLargeError, match="63 models"):
        regressionBF("rating ~ .", load_test_data("attitude"), max_models=62)


def test_rejects_design_exceeding_memory():
    rng = np.random.default_rng(0)
    data = make_noise_data(r=50_000).assign(**{n: rng.integers(900, size=50_000) for n in "abc"})
    with pytest.raises(TooLargeError, match=r"GB of memory.*whichRandom"):
        anovaBF("y ~ C(a)*C(b)*C(c)", data)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("y ~ a*b + c", "bottom"), "a | b | c | a:b"),
        (("y ~ a*b", "all"), "a | b | a:b | a + b | a + a:b | b + a:b | a + b + a:b"),
        (
            ("y ~ a*b + s", "top", "^s$"),
            "a + b + s | a + a:b + s | b + a:b + s | a + b + a:b + s | s",
        ),
        (("y ~ a*b + s", "bottom", "^s$", False), "a + s | b + s | a:b + s"),
        (("y ~ a + b + c + a:c", "withmain", "a:c"), "b + a + c + a:c | a + c + a:c"),
        (("y ~ `my x` + C(b)", "withmain"), "`my x` | C(b) | `my x` + C(b)"),
    ],
)
def test_enumerates_general_models(arguments, expected):
    assert enumerateGeneralModels(*arguments) == [f"y ~ {rhs}" for rhs in expected.split(" | ")]


def test_model_order_follows_column_order_as_in_r():
    assert anovaBF("y ~ b*a", make_noise_data(a=2, b=2, r=3)).labels == [
        "a",
        "b",
        "a + b",
        "a + b + b:a",
    ]


def test_random_slopes_option_adds_slopes():
    data = datasets.load("less_than_five")
    automatic = anovaBF("rt ~ a*d*p + s", data, whichRandom="s", random_slopes=True)
    assert automatic.denominator == "s + s:d + s:p"
    assert_results_agree(automatic, anovaBF("rt ~ a*d*p + s + s:d + s:p", data, whichRandom="s"))
    replicated = anovaBF("rt ~ a*d + s", data, whichRandom="s", random_slopes=True)
    assert replicated.denominator == "s + s:d"
    with pytest.raises(BayesFactorError, match="whichRandom"):
        anovaBF("rt ~ a*d", data, random_slopes=True)


def test_never_excluded_slope_does_not_force_fixed_term():
    data = load_test_data("sleepstudy")
    result = generalTestBF("Reaction ~ Days*Subject", data, "Subject", neverExclude="Subject")
    assert result.labels == ["Days + Subject + Days:Subject", "Subject + Days:Subject"]
    assert np.isfinite(result.log_bf).all()


def test_top_down_printout_names_omitted_term(puzzles):
    result = anovaBF("RT ~ shape*color + ID", puzzles, whichRandom="ID", whichModels="top")
    assert "top-down" in repr(result)
    assert "[0] Omit shape:color" in repr(result)
    assert "[0] Omit color " in repr(result[[1]])
    single_term = anovaBF("RT ~ shape", puzzles, whichModels="top")
    assert (single_term.labels, single_term.denominator) == (["Intercept only"], "shape")
    assert single_term.posterior(iterations=50).columns == ["mu", "sig2"]


def test_rscale_effects_accepts_equivalent_term_spellings(puzzles):
    def compute_log_bf(**scales):
        return lmBF("RT ~ shape*color + ID", puzzles, whichRandom="ID", **scales).log_bf[0]

    assert (
        compute_log_bf(rscaleEffects={"color : shape": 2})
        == compute_log_bf(rscaleEffects={"shape:color": 2})
        != compute_log_bf()
    )
    assert compute_log_bf(rscaleEffects={"ID": "wide"}) == compute_log_bf(rscaleRandom=2**0.5 / 2)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({"formula": "RT ~ shap + ID"}, "'shape'"),
        ({"formula": "rt ~ shape + ID"}, "'RT'"),
        ({"formula": "RT ~ shape + ID - colour"}, "'color'"),
        ({"whichRandom": "id"}, "'ID'"),
        ({"rscaleEffects": {"shape:colour": 1}}, "'shape:color'"),
        ({"neverExclude": "^Id$"}, "'ID'"),
        ({"whichModels": "withMain"}, "'withmain'"),
        ({"rscaleFixed": "widest"}, "'wide'"),
        ({"method": "laplase"}, "'laplace'"),
    ],
)
def test_misspelt_name_suggests_closest_match(puzzles, arguments, hint):
    call = {"formula": "RT ~ shape*color + ID", "whichRandom": "ID", **arguments}
    with pytest.raises(UnknownNameError, match=f"Did you mean {hint}"):
        generalTestBF(data=puzzles, **call)


@pytest.mark.parametrize(
    "arguments",
    [
        {"rscaleFixed": 0},
        {"rscaleRandom": float("nan")},
        {"rscaleEffects": [1]},
        {"tolerance": -1},
        {"iterations": 2.5},
        {"seed": "x"},
        {"n_jobs": 0},
        {"random_slopes": "FALSE"},
        {"whichRandom": "color"},
    ],
)
def test_rejects_invalid_option_by_name(puzzles, arguments):
    with pytest.raises(BayesFactorError, match=next(iter(arguments))):
        anovaBF("RT ~ shape + ID", puzzles, **{"whichRandom": "ID", **arguments})


def test_missing_which_random_error_suggests_factor():
    with pytest.raises(BayesFactorError, match="whichRandom='s'"):
        anovaBF("rt ~ a*d + s", datasets.load("less_than_five"))


def test_general_test_adds_random_slopes():
    data = datasets.load("less_than_five")
    general = generalTestBF("rt ~ d*p + s", data, "s", random_slopes=True)
    assert (general.labels[-1], general.denominator) == ("s + s:d + s:p", "s + s:d + s:p")
    assert_results_agree(
        anovaBF("rt ~ d*p + s", data, "s", random_slopes=True), general / general[-1]
    )


def test_never_exclude_plain_name_matches_exactly():
    models = enumerateGeneralModels("y ~ s + sex", neverExclude="s")
    assert models == ["y ~ sex + s", "y ~ s"]
    assert enumerateGeneralModels("y ~ s + sex + a", neverExclude="^s")[-1] == "y ~ s + sex"
