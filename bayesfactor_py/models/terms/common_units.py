"""Give the terms that separate calls share the same prior, so that the calls can be compared.

The unit of a prior scale is estimated under a call's own formula. `y ~ (1 | s)` lacks the factors
of `y ~ a*b + (1 | s)`, so its unit for s differs, and their ratio would also test that difference.
All the calls therefore take the units of one formula that has all their terms.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.formula.hierarchy import ModelSet
from bayesfactor_py.formula.terms import classify_term, deduplicate_terms
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.random_effects import (
    SCORE_UNITS,
    RandomStructure,
    format_random_note,
    select_random_structures,
)
from bayesfactor_py.models.terms.score_units import find_shared_g

_UNIT_TOLERANCE = 1e-11  # relative; covers rounding that depends on row order


def convert_to_common_units(analyses: Sequence[TermAnalysis]) -> dict[TermAnalysis, TermAnalysis]:
    """Return a replacement for each analysis whose units change.

    A call with `effect_unit="row"` or `"mean"` keeps its units, as do calls that all use R's.
    """
    analyses = [
        analysis
        for analysis in analyses
        if analysis.specification.effect_unit in (None, *SCORE_UNITS)
    ]
    if len(analyses) < 2 or all(analysis.effect_unit == "row" for analysis in analyses):
        return {}
    analyses = sort_by_size(analyses)
    union = merge_analyses(analyses, None).update_effect_units()
    priors: dict[frozenset[str], tuple[float, bool]] = {}
    for analysis in (*analyses, union):
        term_priors = zip(analysis.scales.unit, analysis.scales.shares_g, strict=True)
        priors.update(zip(map(frozenset, analysis.terms), term_priors, strict=True))

    replacements = {}
    for analysis in analyses:
        unit = np.array([priors[frozenset(term)][0] for term in analysis.terms])
        shares_g = np.array([priors[frozenset(term)][1] for term in analysis.terms], bool)
        has_same_unit = np.allclose(unit, analysis.scales.unit, rtol=_UNIT_TOLERANCE, atol=0)
        if has_same_unit and np.array_equal(shares_g, analysis.scales.shares_g):
            continue
        scales = replace(analysis.scales, unit=unit, shares_g=shares_g)
        converted = replace(analysis, scales=scales, effect_unit=None)
        if analysis.effect_unit not in (None, union.effect_unit):
            structure = RandomStructure(analysis.terms, True, "", "as written")
            note = format_random_note(
                structure, analysis.cells, analysis.covariance, unit=union.describe_effect_unit()
            )
            converted = replace(converted, random_note=note)
        replacements[analysis] = converted
    return replacements


def sort_by_size(analyses: Sequence[TermAnalysis]) -> list[TermAnalysis]:
    """Sort `analyses` so that the largest formula is last, whatever their order."""
    return sorted(analyses, key=_get_sort_key)


def _get_sort_key(analysis: TermAnalysis) -> tuple[int, int, list[list[str]]]:
    """Return a key that is larger for a larger formula and differs between distinct formulas."""
    variable_count = len(analysis.data.variables)
    return variable_count, len(analysis.terms), sorted(map(sorted, analysis.terms))


def merge_analyses(analyses: Sequence[TermAnalysis], effect_unit: str | None) -> TermAnalysis:
    """Extend the last analysis by the terms of every other whose variables can be merged.

    `effect_unit` is by default what those terms call for. The units are not yet computed.
    """
    largest = analyses[-1]
    data = largest.data
    terms = list(largest.terms)
    for analysis in analyses[:-1]:
        if (merged := _merge_variables(data, analysis.data)) is not None:
            data = merged
            terms = deduplicate_terms([*terms, *analysis.terms])
    cells = DesignCells.from_dataset(data)
    rules = {analysis.specification.unit_rule for analysis in analyses}
    (structure,) = select_random_structures(
        cells,
        terms,
        has_bars=True,
        random_slopes=False,
        effect_unit="stratum" if "stratum" in rules else "auto",
    )
    effect_unit = effect_unit or structure.effect_unit
    models = ModelSet.from_full_model(terms)
    kinds = tuple(classify_term(term, data.covariates, data.random) for term in models.terms)
    scales = replace(
        largest.scales,
        kinds=kinds,
        specified=np.array([largest.scales.by_kind[kind] for kind in kinds]),
        unit=np.ones(len(terms)),
        shares_g=find_shared_g(cells, models.terms, effect_unit),
    )
    return replace(
        largest, data=data, cells=cells, models=models, scales=scales, effect_unit=effect_unit
    )


def _merge_variables(data: Dataset, other: Dataset) -> Dataset | None:
    """Return None if a variable has two roles, or if new ones come in another row order."""
    has_conflict = (
        data.factors.keys() & other.covariates.keys()
        or data.covariates.keys() & other.factors.keys()
        or (data.random ^ other.random) & data.factors.keys() & other.factors.keys()
    )
    has_new_variables = bool(other.variables.keys() - data.variables.keys())
    if has_conflict or (has_new_variables and not _has_same_row_order(data, other)):
        return None
    return replace(
        data,
        factors=data.factors | {n: f for n, f in other.factors.items() if n not in data.factors},
        covariates=other.covariates | data.covariates,
        variables=other.variables | data.variables,
        random=data.random | other.random,
        nested_in=other.nested_in | data.nested_in,
    )


def _has_same_row_order(data: Dataset, other: Dataset) -> bool:
    """Compare every column that both have, since tied responses do not identify the rows."""
    pairs: list[tuple[np.ndarray, np.ndarray]] = [(data.response, other.response)]
    for name in data.covariates.keys() & other.covariates.keys():
        pairs.append((data.covariates[name], other.covariates[name]))
    for name in data.factors.keys() & other.factors.keys():
        pairs.append((data.factors[name].codes, other.factors[name].codes))
    return all(np.array_equal(first, second) for first, second in pairs)
