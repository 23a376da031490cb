"""Find aliased terms, whose Bayes factors would be determined by their priors alone."""

import math
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.cells import DesignCells
from bayesfactor_py.design.coding import count_columns, find_nested_factors
from bayesfactor_py.errors import DataError
from bayesfactor_py.formatting import join_truncated, join_with_and
from bayesfactor_py.formula.terms import Term, format_term_label, is_random
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.codes import find_representatives, is_nested, sum_by_code
from bayesfactor_py.numerics.memory import require_memory

_MAX_CELLS_SHOWN = 3
_COLLINEARITY_TOLERANCE = 1e-7  # a column's relative norm after the other terms are fitted
_MIN_FULL_RANK_EIGENVALUE = 1e-10  # relative: far above the rounding error of a Gram matrix


class EstimableTerms(NamedTuple):
    """The terms with degrees of freedom, and notes on those that lack some or all of them."""

    terms: list[Term]
    notes: list[str]


def check_no_aliased_factors(cells: DesignCells, terms: Sequence[Term]) -> None:
    """Reject a factor that is aliased with another predictor, or with the residual."""
    units = [term for term in terms if cells.random.issuperset(term)]
    for term in [*((name,) for name in cells.fixed_factors), *units]:
        if cells.get_group_codes(term)[1] == cells.counts.sum():
            raise DataError(
                f"Each level of {format_term_label(term)!r} has one row, so its effect is "
                "confounded with the residual. Leave it out: a subject id is needed only for "
                "repeated measures."
            )
    for name, unit in product(cells.fixed_factors, sorted(cells.random)):
        has_same_level_count = len(cells.factors[name].levels) == len(cells.factors[unit].levels)
        if has_same_level_count and not cells.varies_within(name, [unit]):
            raise DataError(
                f"Each level of {name!r} is one level of the random factor {unit!r}, so their "
                f"effects are confounded. Leave {name!r} out."
            )
    for name, factor in product(cells.covariates, cells.fixed_factors):
        both_present = (name,) in terms and (factor,) in terms
        if both_present and is_nested(cells.factors[factor].codes, cells.covariates[name]):
            raise DataError(
                f"{name!r} has one value in each level of {factor!r}, so their effects are "
                "confounded. Fit them in separate models, and divide one result by the other."
            )


def select_estimable_terms(cells: DesignCells, terms: Sequence[Term]) -> EstimableTerms:
    """Drop each fixed interaction that is the residual, or has no degrees of freedom."""
    fixed_terms = [term for term in terms if not is_random(term, cells.random)]
    factor_terms = [term for term in fixed_terms if set(term) <= set(cells.factors)]
    aliased_terms, notes = _find_aliased_factor_terms(cells, factor_terms)
    aliased_terms += _find_aliased_covariate_terms(
        cells,
        [term for term in factor_terms if term not in aliased_terms],
        [term for term in fixed_terms if term not in factor_terms],
    )
    if aliased_terms:
        labels = join_with_and([format_term_label(term) for term in aliased_terms])
        notes.append(f"Not tested, since the data leave no degrees of freedom: {labels}")
    kept_terms = [term for term in terms if term not in aliased_terms]
    if kept_terms:
        highest_term = max(kept_terms, key=len)
        if _is_residual(cells, highest_term, kept_terms):
            kept_terms.remove(highest_term)
            label = format_term_label(highest_term)
            notes.append(f"Not tested, since with one row in each cell it is the residual: {label}")
    return EstimableTerms(kept_terms, notes)


def _is_residual(cells: DesignCells, term: Term, terms: Sequence[Term]) -> bool:
    row_count = float(cells.counts.sum())
    if not set(term) <= set(cells.fixed_factors) or cells.get_group_codes(term)[1] < row_count:
        return False
    margins = [other for other in terms if set(other) <= set(term)]
    return 1 + sum(count_columns(margin, cells.factors, ()) for margin in margins) >= row_count


def _find_aliased_factor_terms(
    cells: DesignCells, terms: Sequence[Term]
) -> tuple[list[Term], list[str]]:
    """Return the interactions of factors without degrees of freedom, and notes on empty cells."""
    names = [name for name in cells.fixed_factors if any(name in term for term in terms)]
    if cells.get_group_codes(names)[1] == math.prod(
        len(cells.factors[name].levels) for name in names
    ):
        return [], []
    aliased_terms = _find_terms_without_df(terms, _build_columns_by_term(cells, terms, names))
    if aliased_terms and len(aliased_terms[0]) == 1:
        raise DataError(
            f"The effect of {aliased_terms[0][0]!r} is confounded with those of the other "
            "factors, since their levels determine its level. Leave one of them out."
        )
    return aliased_terms, _format_empty_cell_notes(cells, terms)


def _find_aliased_covariate_terms(
    cells: DesignCells, factor_terms: Sequence[Term], covariate_terms: Sequence[Term]
) -> list[Term]:
    """Return the interactions in `covariate_terms` that the factors leave no degrees of freedom."""
    terms = [*factor_terms, *covariate_terms]
    names = [name for name in cells.fixed_factors if any(name in term for term in terms)]
    if not (names and covariate_terms):
        return []
    blocks = [cells.build_columns(term) for term in covariate_terms]
    values = np.hstack(blocks)
    codes, group_count = cells.get_group_codes(names)
    row_counts = np.bincount(codes)[:, None]
    means = sum_by_code(codes, group_count, values) / row_counts
    deviations = values - means[codes]
    # Factor terms are constant within groups, so full rank within them rules out any aliasing.
    smallest_eigenvalue = np.linalg.eigvalsh(deviations.T @ deviations)[0]
    if smallest_eigenvalue > _MIN_FULL_RANK_EIGENVALUE * np.einsum("ij,ij->", values, values):
        return []

    # An isometry of the design: one weighted row per group, then the R factor of the deviations.
    weights = np.sqrt(row_counts)
    triangle = np.linalg.qr(deviations, mode="r")
    columns = {
        term: np.pad(weights * block, [(0, len(triangle)), (0, 0)])
        for term, block in _build_columns_by_term(cells, factor_terms, names).items()
    }
    block_ends = np.cumsum([block.shape[1] for block in blocks])
    reduced_blocks = np.hsplit(np.vstack([weights * means, triangle]), block_ends[:-1])
    columns |= dict(zip(covariate_terms, reduced_blocks, strict=True))

    # Collinearity among covariates alone, and too few rows, are checked for each fitted model.
    without_factors = {term: columns[term] for term in columns if set(term).isdisjoint(names)}
    has_enough_rows = sum(block.shape[1] for block in columns.values()) <= len(cells)
    candidates = [
        term
        for term in covariate_terms
        if term not in without_factors or (has_enough_rows and _has_df(term, without_factors))
    ]
    aliased_terms = _find_terms_without_df(candidates, columns)
    if aliased_terms and len(aliased_terms[0]) == 1:
        raise DataError(
            f"The effect of {aliased_terms[0][0]!r} is confounded with those of "
            f"{join_with_and([repr(name) for name in names])}, since the other terms determine "
            "its value. Fit them in separate models, and divide one result by the other."
        )
    return aliased_terms


def _find_terms_without_df(candidates: Sequence[Term], columns: dict[Term, Array]) -> list[Term]:
    """Return the `candidates` spanned by terms that do not contain them, lowest degree first."""
    aliased_terms: list[Term] = []
    for degree in sorted(set(map(len, candidates)), reverse=True):
        remaining = {term: block for term, block in columns.items() if term not in aliased_terms}
        aliased_terms[:0] = [
            term for term in candidates if len(term) == degree and not _has_df(term, remaining)
        ]
    return aliased_terms


def _build_columns_by_term(
    cells: DesignCells, terms: Sequence[Term], names: list[str]
) -> dict[Term, Array]:
    """Build the columns of each term and the intercept, with one row per observed cell."""
    codes, group_count = cells.get_group_codes(names)
    total_columns = sum(count_columns(term, cells.factors, ()) for term in terms)
    require_memory(
        4 * len(cells) * total_columns,
        f"A design with {len(cells):,} cells and {total_columns:,} columns",
        "Name subjects and items in whichRandom, leave out the highest interactions, or use "
        "factors with fewer levels.",
    )
    observed_cells = find_representatives(codes, group_count)
    return {term: cells.build_columns(term)[observed_cells] for term in [(), *terms]}


def _has_df(term: Term, columns: dict[Term, Array]) -> bool:
    own_columns = columns[term]
    other_columns = np.hstack(
        [values for other, values in columns.items() if not set(term) <= set(other)]
    )
    # If a term has any degrees of freedom, a generic combination of its columns has a residual.
    combination = own_columns @ np.cos(np.arange(own_columns.shape[1]) ** 2)
    residual = (
        combination
        - other_columns
        @ np.linalg.lstsq(other_columns, combination, rcond=_COLLINEARITY_TOLERANCE**1.5)[0]
    )
    return bool(np.linalg.norm(residual) > _COLLINEARITY_TOLERANCE * np.linalg.norm(combination))


def _format_empty_cell_notes(cells: DesignCells, terms: Sequence[Term]) -> list[str]:
    """Format a note for each minimal interaction that has empty cells."""
    notes = []
    reported_terms: list[Term] = []
    for term in sorted(terms, key=len):
        if find_nested_factors(term, cells.factors)[1] or any(
            set(lower) < set(term) for lower in reported_terms
        ):
            continue
        levels = [cells.factors[name].levels for name in term]
        codes, observed_count = cells.get_group_codes(term)
        empty_count = math.prod(map(len, levels)) - observed_count
        if not empty_count:
            continue
        rows = find_representatives(codes, observed_count)
        labels = [np.array(cells.factors[n].levels)[cells.factors[n].codes[rows]] for n in term]
        observed_cells = set(zip(*labels, strict=True))
        empty_cells = (":".join(cell) for cell in product(*levels) if cell not in observed_cells)
        examples = join_truncated(list(islice(empty_cells, _MAX_CELLS_SHOWN + 1)), _MAX_CELLS_SHOWN)
        count_text = "an empty cell" if empty_count == 1 else f"{empty_count:,} empty cells"
        notes.append(f"{format_term_label(term)} has {count_text}: {examples}")
        reported_terms.append(term)
    return notes
