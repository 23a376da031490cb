"""Reports in a paper's own words."""

import pickle
import re

import numpy as np
import pytest

from bayesfactor_py import BayesFactorError, anovaBF, datasets, generalTestBF, lmBF, ttestBF
from tests.helpers import load_test_data

LABELS = {
    "rt": "response time (s)",
    "a": "age",
    "d": "distance",
    "p": "format",
    "s": "participant",
    "old": "older adults",
    ("a", "young"): "younger adults",
}
JARGON = re.compile(r"\w=(True|False)|\w:\w|\w_\w+\(|cell mean|rscale|whichRandom")


def get_text(report):
    return " ".join(report.split())


@pytest.fixture(scope="module")
def paper():
    return anovaBF("rt ~ a*d*p + s", datasets.load("less_than_five"), "s")


def test_labels_replace_every_name_and_no_number(paper):
    labelled, plain = (get_text(paper.report(labels=labels)) for labels in (LABELS, None))
    assert "mean response time was higher for older adults than for younger adults" in labelled
    assert "The effect of age (older adults minus younger adults) on the mean" in labelled
    assert not re.search(r"\b(rt|d|p|old|young)\b|of s\b", labelled)
    numbers = [sorted(re.findall(r"\d+\.\d+", text)) for text in (labelled, plain)]
    assert numbers[0] == numbers[1]
    assert len(re.findall(r"\d s, 95% CrI", labelled)) == 7


def test_three_way_interaction_is_a_product_of_differences(paper):
    pattern = (
        r"The change with p \((\w+) minus (\w+)\) in the effect of a \((\w+) minus (\w+)\).*?"
        r"for d = (\d) and .*? for d = (\d), the two extremes, a difference of ([\d.]+)"
    )
    *levels, value = re.search(pattern, get_text(paper.report())).groups()
    weights = {name: {levels[2 * i]: 1, levels[2 * i + 1]: -1} for i, name in enumerate("pad")}
    expected = paper[-1].contrasts(["p", "a", "d"], weights)["mean"].item()
    assert float(value) == pytest.approx(expected, abs=0.0005)


def test_original_scale_reports_medians_in_their_unit():
    result = anovaBF("log(len) ~ supp", load_test_data("ToothGrowth"))
    text = get_text(result.report(labels={"len": "length (mm)"}, scale="original"))
    value = re.search(r"median length was higher .*? ([\d.]+) mm", text)[1]
    expected = result.contrasts("supp", scale="original")["mean"].item()
    assert float(value) == pytest.approx(expected, abs=0.05)
    assert "Linear models of log(length)" in text


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("ChickWeight", "weight ~ Time*C(Diet) + (Time | Chick)", {"tolerance": 0.05}),
        ("Machines", "score ~ Machine + Worker", {"whichRandom": "Worker", "effect_unit": "mean"}),
        ("sleepstudy", "Reaction ~ Days + (1 | Subject)", {}),
        ("InsectSprays", "count ~ spray", {"equal_var": False}),
        ("npk", "yield ~ N*P + (1 | block)", {"random_slopes": True}),
        ("mtcars", "mpg ~ C(cyl)*C(gear)", {}),
        ("ships", "incidents ~ type + offset(log(service))", {}),
    ],
)
def test_reports_hold_no_arguments_or_colon_labels(name, formula, options):
    assert not JARGON.search(generalTestBF(formula, load_test_data(name), **options).report())


def test_follow_up_reports_take_labels(paper):
    cells = paper.contrasts(["a", "p"])
    assert "“older adults with digit - older adults with word”" in get_text(
        cells.report(labels=LABELS)
    )
    assert not JARGON.search(cells.report())
    classical = pickle.loads(pickle.dumps(paper.classical()))
    text = get_text(classical.report(labels=LABELS))
    assert "For the age × distance interaction, F(3, 144) = 6.40, p < .001" in text


def test_classical_report_corrects_for_nonsphericity():
    data = load_test_data("sleepstudy")
    table = anovaBF("Reaction ~ Days + Subject", data, "Subject", random_slopes=False).classical()
    df = table["epsilon_gg"].item() * np.array([9, 153])
    assert f"F({df[0]:.2f}, {df[1]:.2f})" in get_text(table.report())
    assert "Greenhouse-Geisser" in table.report()


def test_notebook_gets_escaped_html(paper):
    report = pickle.loads(pickle.dumps(paper.report(labels={"a": "<b>age</b>"})))
    html = report._repr_html_()
    assert "&lt;b&gt;age" in html
    assert "<b>age" not in html
    assert html.count("<table>") == 2
    assert "BF<sub>10</sub>" in html


def test_printed_table_states_shared_random_terms_once(paper):
    rows = [line for line in str(paper).splitlines() if line.startswith("[")]
    assert not any(re.search(r"\bs\b", row) for row in rows)
    assert "rt ~ s" in str(paper)
    assert all(label.endswith("+ s") for label in paper.labels)


def test_invalid_labels_are_rejected(paper):
    with pytest.raises(BayesFactorError, match="young"):
        paper.report(labels={"yung": "younger adults"})
    with pytest.raises(BayesFactorError, match="must be text"):
        paper.report(labels={"rt": 3})
    with pytest.raises(BayesFactorError, match="names no variables"):
        ttestBF([1, 2, 4]).report(labels={"x": "score"})


def test_report_has_singular_units_and_no_formula_syntax():
    pain = datasets.load("pain").astype({"visit": int})
    pain["score"] = pain["age"] + pain["visit"] * (1 + np.cos(np.arange(len(pain))))
    labels = {"score": "score (points)", "visit": "time (weeks)"}
    report = lmBF("score ~ group*visit", pain).report(labels=labels)
    assert "points per week for" in " ".join(report.split())
    report = lmBF("I(age > 50) ~ group", pain).report()
    assert "age > 50" in " ".join(report.split())
    assert "I(" not in report
