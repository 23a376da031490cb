"""The sentences on assumptions that were kept, and on the arguments of the classical model."""

import numpy as np
import pytest

from bayesfactor_py import anovaBF
from bayesfactor_py.models.assumptions.choice import AUTO, Choice, Departure, format_choice_method
from bayesfactor_py.models.assumptions.homogeneity import describe_equal_variances
from tests.helpers import make_factor_grid


@pytest.mark.parametrize(
    ("bf", "finding", "reason"),
    [
        (0.1, "The data supported", "the data support"),
        (1.5, "There was no decisive evidence", "no decisive evidence"),
        (20, "The data departed from", "no standard error would change"),
    ],
)
def test_kept_assumption_reports_its_finding(bf, finding, reason):
    departure = Departure(np.log([bf]), np.array([1.7]), se_ratio=1.05)
    choice = Choice(describe_equal_variances("group"), AUTO, False, lambda: departure)
    (sentence,) = format_choice_method([choice])
    assert sentence.startswith(finding)
    assert f"(BF = {bf} against it; largest SD / smallest SD = 1.7)" in sentence
    assert reason in choice.format_reason()


def test_classical_arguments_are_named_together_once():
    data = make_factor_grid(s=50, t=5)
    is_patient = np.arange(250) < 50
    walks = np.random.default_rng(0).normal(size=(50, 5)).cumsum(axis=1).ravel()
    data = data.assign(g=np.where(is_patient, "a", "b"), y=walks * np.where(is_patient, 4, 1))
    text = " ".join(str(anovaBF("y ~ g * t + s", data, "s")).split())
    assert text.count("the classical model") == 1
    assert "sphericity=True and equal_var=True together give the classical model" in text
    classical = anovaBF("y ~ g * t + s", data, "s", sphericity=True, equal_var=True)
    assert not classical.assumptions()["relaxed"].any()
