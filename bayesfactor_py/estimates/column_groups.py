"""Group the columns of a posterior by term, as arrays over the levels of its factors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesfactor_py.formula.terms import format_term_label
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Ints


class ColumnGroup(NamedTuple):
    """The index of the column at each combination of `levels`, or −1 if there is none."""

    name: str
    columns: Ints
    levels: dict[str, list[str]]


def group_columns_by_term(model: Model, columns: Sequence[str]) -> Iterator[ColumnGroup]:
    """Yield each term that has factors, and each other column alone, in the order of `columns`."""
    analysis = model.analysis.base_analysis
    terms = []
    if isinstance(analysis, TermAnalysis):
        terms = [analysis.build_term_effects(index) for index in range(len(analysis.terms))]
    names_by_term = [(effects, effects.format_names()) for effects in terms]
    by_first_name = {names[0]: (effects, names) for effects, names in names_by_term}
    start = 0
    while start < len(columns):
        effects, names = by_first_name.get(columns[start], (None, []))
        if effects is None or list(columns[start : start + len(names)]) != names:
            yield ColumnGroup(columns[start], np.array(start), {})
            start += 1
            continue
        codes, order = effects.compute_level_codes(), effects.compute_order()
        factors = effects.cells.factors
        levels = {name: list(factors[name].levels) for name in effects.term if name in codes}
        indices = np.full([len(labels) for labels in levels.values()], -1)
        cells = tuple(codes[name][order] for name in levels)
        indices[cells] = np.arange(start, start + len(names)) if levels else start
        yield ColumnGroup(format_term_label(effects.term), indices, levels)
        start += len(names)
