"""The manual's examples run, and print what the manual shows."""

import re
from decimal import Decimal

import numpy as np
import pytest

import bayesfactor_py
from docs.examples import EXAMPLE_PATTERN, PAGES, ROOT, run_examples

NUMBER_PATTERN = r"-?\d+\.?\d*(?:e[-+]\d+)?"
# Calls that summarise random draws, which may differ between platforms or numpy versions.
STOCHASTIC_CALLS = (
    r"posterior\(|means\(|contrasts\(|posthoc|random_sds|restrict|equivalence|design_analysis"
    r"|unit_effects|test_units|\"search\""
)
# Their samplers work in float32, whose rounding differs between CPUs and moves a value within its
# stated error.
SINGLE_PRECISION_PAGES = ("accuracy.md", "counts.md")
STATED_ERROR_PATTERN = r"(?:±|at most )[\d.]+%"


def compute_rounding_tolerance(number):
    """Return one unit in the last printed digit, or 0 for integers, which are exact counts."""
    return (
        0 if number.lstrip("-").isdigit() else 1.001 * 10.0 ** Decimal(number).as_tuple().exponent
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_reproduce_documented_output(page, tmp_path):
    documented, regenerated = page.read_text(encoding="utf-8"), run_examples(page, tmp_path)
    assert (
        re.sub(NUMBER_PATTERN, "0", regenerated).split()
        == re.sub(NUMBER_PATTERN, "0", documented).split()
    )
    for new, old in zip(
        EXAMPLE_PATTERN.finditer(regenerated), EXAMPLE_PATTERN.finditer(documented), strict=True
    ):
        outputs = [match["output"] or "" for match in (old, new)]
        if page.name in SINGLE_PRECISION_PAGES:
            outputs = [re.sub(STATED_ERROR_PATTERN, "", output) for output in outputs]
        digits = re.findall(NUMBER_PATTERN, outputs[0])
        values = np.array(re.findall(NUMBER_PATTERN, outputs[1]), float)
        expected = np.array(digits, float)
        if page.name in SINGLE_PRECISION_PAGES or re.search(STOCHASTIC_CALLS, old["code"]):
            tolerance = 0.03 * np.abs(expected) + 0.03 * np.median(
                np.abs(expected) if digits else 0
            )
        else:
            tolerance = [compute_rounding_tolerance(number) for number in digits]
        assert (np.abs(values - expected) <= tolerance).all(), new["output"]


def test_dask_example_sends_tasks_to_cluster(tmp_path):
    assert "The cluster ran tasks: True" in run_examples(ROOT / "docs" / "parallel.md", tmp_path)


def test_api_reference_lists_all_public_names():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"::: bayesfactor_py\.(\w+)", reference)) == set(bayesfactor_py.__all__)


def test_tutorial_code_is_under_25_lines():
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert 5 < len(code.splitlines()) < 25
