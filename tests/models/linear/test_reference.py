"""Linear-model Bayes factors against reference values and the paper's published values."""

import numpy as np
import pytest

import bayesfactor_py
from tests.helpers import load_reference_values, load_test_data, parse_model_terms

CASES = load_reference_values("linear")


def run_case(case, **settings):
    data = load_test_data(case["data"], case["factors"])
    if case["function"] in ("anovaBF", "generalTestBF"):
        settings["random_slopes"] = False
    result = getattr(bayesfactor_py, case["function"])(data=data, **case["args"], **settings)
    labels, expected, se = zip(*case["rows"], strict=True)
    return result, result[list(labels)], np.array(expected), np.array(se)


@pytest.mark.parametrize("method", ["auto", "importance"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_log_bf_matches_reference_values(case, method):
    result, ordered, expected, _ = run_case(case, method=method)
    assert len(result) == len(expected)
    assert parse_model_terms(result.denominator) == parse_model_terms(case["against"])
    np.testing.assert_allclose(ordered.log_bf, expected, atol=0.005, rtol=0)
    assert result.error.max() <= 0.001
    if not (case["function"] == "anovaBF" and ":" in case["args"]["formula"]):
        assert result.labels == [row[0] for row in case["rows"]]


@pytest.mark.parametrize(
    ("method", "cases"),
    [("auto", CASES), ("importance", [case for case in CASES if case["data"] == "Machines"])],
    ids=["defaults", "Machines sampled"],
)
@pytest.mark.slow
def test_errors_cover_reference_values_over_20_seeds(method, cases):
    covered = []
    for case in cases:
        for seed in range(20):
            _, result, expected, se = run_case(case, seed=seed, method=method)
            covered.extend(np.abs(result.log_bf - expected) <= 3 * np.hypot(result.error, se))
    assert np.mean(covered) >= 0.95


def test_paper_example_matches_published_values(paper):
    assert len(paper) == 18
    assert paper.max().labels == ["a + d + a:d + s"]
    assert float(paper.max()) == pytest.approx(3.184e16, rel=2e-4)
    assert float(paper.max() / paper["d + s"]) == pytest.approx(104.9, abs=0.05)
    assert 1 / paper.inclusion().loc["p", "bf"] == pytest.approx(10.51, abs=0.005)


def test_prior_sampling_error_covers_reference_values():
    case = next(case for case in CASES if case["id"] == "puzzles-3")
    with pytest.warns(bayesfactor_py.AccuracyWarning, match="cap on work"):
        _, result, expected, _ = run_case(case, method="simple")
    assert (result.error > 0.001).all()
    assert (np.abs(result.log_bf - expected) < 4 * result.error).all()


def test_laplace_approximates_reference_and_has_nan_error():
    _, result, expected, _ = run_case(CASES[0], method="laplace")
    assert np.isnan(result.error).all()
    np.testing.assert_allclose(result.log_bf, expected, atol=0.5)
    assert "±NA" in repr(result)


def test_meets_tighter_tolerance():
    case = next(case for case in CASES if case["id"] == "mtcars-15")
    _, result, expected, se = run_case(case, tolerance=5e-5)
    assert result.error.max() <= 5e-5
    assert (np.abs(result.log_bf - expected) < 4 * np.hypot(result.error, se)).all()
