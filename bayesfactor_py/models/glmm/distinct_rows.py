"""Merge the observations that a model's terms cannot tell apart."""

import numpy as np

from bayesfactor_py.models.families.generalised import Observations
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Ints
from bayesfactor_py.numerics.codes import combine_codes, find_representatives


def find_distinct_rows(
    analysis: TermAnalysis, term_indices: list[int], by_cell: Observations
) -> tuple[Ints, Observations]:
    """Return one cell per combination of the model's variables, and the merged observations."""
    cells = analysis.cells
    names = {name for term in term_indices for name in analysis.terms[term]}
    codes = [
        cells.factors[name].codes
        if name in cells.factors
        else np.unique(cells.covariates[name], return_inverse=True)[1]
        for name in sorted(names.union(analysis.covariance.variance_factors))
    ]
    row, row_count = combine_codes(codes, len(cells))
    return find_representatives(row, row_count), by_cell._replace(
        row=row[by_cell.row]
    ).merge_duplicates()
