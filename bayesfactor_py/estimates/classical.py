"""The frequentist ANOVA table: one set of nested regressions for each error stratum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.inclusion import Inclusion
from bayesfactor_py.comparison.model_priors import ModelPrior
from bayesfactor_py.design.cells import DesignCells, split_by_cell
from bayesfactor_py.design.coding import (
    build_sum_to_zero_basis,
    build_term_columns,
    compute_kronecker_product,
    count_columns,
    find_nested_factors,
)
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.slopes import find_random_units, is_slope
from bayesfactor_py.errors import DataError, emit_warning
from bayesfactor_py.estimates.goodness_of_fit import require_normal
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.formula.hierarchy import sort_terms
from bayesfactor_py.formula.terms import Term, format_term_label, is_random
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.codes import find_representatives
from bayesfactor_py.numerics.memory import require_memory

_RESIDUAL_NAME = "Residual"
_MAX_SUBJECTS_SHOWN = 8
_DESIGN_COPY_COUNT = 6  # copies of the design matrix in a least-squares fit


@dataclass(frozen=True, eq=False)
class _AnovaStratum:
    """Responses (units, contrasts) with a common error term, and the design columns by term.

    The grand mean's column has the key (). `within_ss` and `within_df` add to the error term the
    variation within cells; `within_df` is net of any random effects removed from `responses`.
    """

    name: str
    responses: Array
    columns: dict[Term, Array]
    within_ss: float = 0.0
    within_df: int = 0

    def fit_terms(self, terms: Sequence[Term]) -> tuple[float, int]:
        """Return the residual sum of squares and the model degrees of freedom of `terms`."""
        if not terms:
            return float((self.responses**2).sum()), 0
        residuals, rank = self._compute_residuals(terms)
        return float((residuals**2).sum()), rank * self.responses.shape[1]

    def compute_error(self) -> tuple[float, int]:
        """Compute the error sum of squares and degrees of freedom of the full model."""
        ss, model_df = self.fit_terms(list(self.columns))
        return ss + self.within_ss, self.responses.size - model_df + self.within_df

    def _compute_residuals(self, terms: Sequence[Term]) -> tuple[Array, int]:
        design = np.hstack([self.columns[term] for term in terms])
        coefficients, _, rank, _ = np.linalg.lstsq(design, self.responses)
        return self.responses - design @ coefficients, int(rank)

    def compute_sphericity(self) -> dict[str, float]:
        """Compute Mauchly's test, and the Greenhouse-Geisser and Huynh-Feldt corrections."""
        contrast_count = self.responses.shape[1]
        if contrast_count == 1 or self.name == _RESIDUAL_NAME:
            return {}
        residuals, rank = self._compute_residuals(list(self.columns))
        df = len(residuals) - rank
        eigenvalues = np.linalg.eigvalsh(residuals.T @ residuals)
        epsilon_gg = eigenvalues.sum() ** 2 / (contrast_count * (eigenvalues**2).sum())
        effective_df = contrast_count * epsilon_gg
        # With Lecoutre's (1991) correction for several groups.
        epsilon_hf = (
            ((df + 1) * effective_df - 2) / (contrast_count * (df - effective_df))
            if df > effective_df
            else 1.0
        )
        p = np.nan
        if df >= contrast_count and eigenvalues[0] > 0:
            scale = df - (2 * contrast_count**2 + contrast_count + 2) / (6 * contrast_count)
            chi2 = -scale * np.log(eigenvalues / eigenvalues.mean()).sum()
            chi2_df = contrast_count * (contrast_count + 1) / 2 - 1
            leading_p, shifted_p = special.chdtrc([chi2_df, chi2_df + 4], chi2)
            # Box's second-order term (Anderson, 2003, section 10.7.4).
            cubic = 2 * contrast_count**3 + 6 * contrast_count**2 + 3 * contrast_count + 2
            weight = (
                (contrast_count**2 - 4)
                * (contrast_count - 1)
                * cubic
                / (288 * (contrast_count * scale) ** 2)
            )
            p = min(leading_p + weight * (shifted_p - leading_p), 1.0)
        return {"mauchly_p": p, "epsilon_gg": epsilon_gg, "epsilon_hf": min(epsilon_hf, 1.0)}


def build_classical_table(comparison: Comparison, ss_type: int) -> pd.DataFrame:
    """Tabulate the fixed terms' F tests and, for a full model space, inclusion Bayes factors."""
    analysis = comparison.largest_analysis.base_analysis
    assert isinstance(analysis, TermAnalysis)
    require_normal(analysis, "An F test")
    # anovaBF's own terms are in the order of the data's columns, as R's rows are.
    fixed_terms = [term for t, term in enumerate(analysis.terms) if not analysis.is_random(t)]
    terms = sort_terms(fixed_terms, list(analysis.specification.formula.variables), by_degree=True)
    if not analysis.specification.is_factorial:
        formula_terms = [frozenset(term) for term in analysis.specification.formula.terms]
        terms.sort(key=lambda t: (len(t), [*formula_terms, frozenset(t)].index(frozenset(t))))
    data = analysis.data.drop_estimated_precisions()
    table = _build_anova_table(
        data, DesignCells.from_dataset(data), terms, _find_formula_strata(analysis), ss_type
    )
    space = comparison.model_space
    if (search := comparison.search) is not None:
        inclusion_table = search.get_summary(search.prior).build_inclusion_table(matched=True)
        table["bf_inclusion"] = inclusion_table["bf"]
        table = table.rename_axis(columns=inclusion_table.columns.name)
    elif space.has_terms and space.complete_space is not None:
        matched = space.complete_space.tested_term_table.respects_marginality()
        inclusion = Inclusion.from_model_space(space, ModelPrior(), matched=matched)
        table["bf_inclusion"] = inclusion.to_frame()["bf"]
        table = table.rename_axis(columns=inclusion.caption)
    return table


def _find_formula_strata(analysis: TermAnalysis) -> list[frozenset[str]] | None:
    """Return the within factors of each random term, or None for the repeated-measures strata.

    The random terms define the strata if the formula has a slope, or bars and replicated cells.
    """
    cells = analysis.cells
    formula = analysis.specification.formula
    has_replicated_bars = bool(formula.bar_terms) and any(
        unit.is_replicated for unit in find_random_units(cells, analysis.terms)
    )
    if not (has_replicated_bars or any(is_slope(term, cells) for term in formula.terms)):
        return None
    random_terms = (term for term in analysis.terms if is_random(term, cells.random))
    return [frozenset(term) - cells.random for term in random_terms]


def _build_anova_table(
    data: Dataset,
    cells: DesignCells,
    terms: Sequence[Term],
    formula_strata: list[frozenset[str]] | None,
    ss_type: int,
) -> pd.DataFrame:
    """Build a table with one row for each fixed term and its error term."""
    subjects = data.random_names
    if len(subjects) > 1 or not terms:
        raise DataError(
            "This design has no classical ANOVA table: it needs a fixed term, and exact F tests "
            f"allow one random factor at most (here: {', '.join(subjects) or 'none'}). Average "
            "over all but one random factor and fit again."
        )
    if subjects and cells.row_precisions is not None:
        raise DataError(
            "This design has no classical ANOVA table: with weights, the strata of "
            f"{subjects[0]!r} have no exact F tests. Fit it again without weights, or use a "
            "weighted mixed model."
        )
    if subjects:
        data = _drop_incomplete_subjects(data, cells, terms, subjects[0])
        cells = DesignCells.from_dataset(data)
        strata = _build_split_plot_strata(data, cells, terms, subjects[0], formula_strata)
    else:
        strata = [_build_between_stratum(data, cells, terms)]
    rows = {term: row for stratum in strata for term, row in _iter_f_tests(stratum, ss_type)}
    table = pd.DataFrame(list(rows.values()), pd.Index(map(format_term_label, rows), name="term"))
    table.insert(3, "ms", table["ss"] / table["df"])
    table["ms_error"] = table["ss_error"] / table["df_error"]
    table["F"] = table["ms"] / table["ms_error"]
    table["p"] = special.fdtrc(table["df"], table["df_error"], table["F"])
    table["partial_eta2"] = table["ss"] / (table["ss"] + table["ss_error"])
    if subjects:
        table["subjects"] = len(data.factors[subjects[0]].levels)
    if "epsilon_gg" in table:
        for name in ("gg", "hf"):
            epsilon = table[f"epsilon_{name}"]
            table[f"p_{name}"] = special.fdtrc(
                epsilon * table["df"], epsilon * table["df_error"], table["F"]
            )
        sphericity_columns = ["mauchly_p", "epsilon_gg", "p_gg", "epsilon_hf", "p_hf"]
        table = table[[*table.columns.drop(sphericity_columns), *sphericity_columns]]
    return table


def _drop_incomplete_subjects(
    data: Dataset, cells: DesignCells, terms: Sequence[Term], subject: str
) -> Dataset:
    """Drop the subjects with a missing cell, since F tests require complete data."""
    used_names = {name for term in terms for name in term}
    within = [name for name in cells.find_within_factors([subject]) if name in used_names]
    subject_factor = data.factors[subject]
    cell_counts = np.bincount(
        cells.factors[subject].codes[
            find_representatives(*cells.get_group_codes([subject, *within]))
        ]
    )
    is_complete = cell_counts == cells.get_group_codes(within)[1]
    if is_complete.all():
        return data
    count_text = f"{(~is_complete).sum()} of {len(cell_counts)} levels of {subject!r}"
    message = f"{count_text} lack a combination of {', '.join(within)}"
    if is_complete.sum() < 2:
        raise DataError(
            f"This design has no classical ANOVA table: {message}. The Bayes factors need no "
            "complete subjects."
        )
    names = join_truncated(
        [repr(subject_factor.levels[code]) for code in np.flatnonzero(~is_complete)],
        _MAX_SUBJECTS_SHOWN,
    )
    emit_warning(
        f"{message}, and are left out of the F tests: {names}. The Bayes factors use them all."
    )
    complete_data = data.select_rows(is_complete[subject_factor.codes])
    complete_data.check_variation()
    return complete_data


def _build_between_stratum(
    data: Dataset, cells: DesignCells, terms: Sequence[Term]
) -> _AnovaStratum:
    total_columns = sum(count_columns(term, cells.factors, ()) for term in terms)
    require_memory(
        _DESIGN_COPY_COUNT * len(cells) * total_columns,
        "The classical table",
        "Use fewer terms or levels.",
    )
    centred = data.response - data.response.mean()
    means, squares = split_by_cell(centred[:, None], cells.row_to_cell, cells.row_precisions)
    # The sums of squares are in the units of the user's weights, as those of R's lm are.
    mean_weight = 1.0 if data.precisions is None else float(data.precisions.mean())
    weight = np.sqrt(mean_weight * cells.precisions)[:, None]
    return _AnovaStratum(
        name=_RESIDUAL_NAME,
        responses=weight * means,
        columns={term: weight * cells.build_columns(term) for term in [(), *terms]},
        within_ss=mean_weight * float(squares.sum()),
        within_df=len(centred) - len(cells),
    )


def _build_split_plot_strata(
    data: Dataset,
    cells: DesignCells,
    terms: Sequence[Term],
    subject: str,
    formula_strata: list[frozenset[str]] | None,
) -> list[_AnovaStratum]:
    """Build a stratum for each within-subject component of `terms`, from subjects' cell means.

    Strata that are not in `formula_strata` are pooled into the residual.
    """
    used_names = {name for term in [*terms, *(formula_strata or ())] for name in term}
    within = [name for name in cells.find_within_factors([subject]) if name in used_names]
    for name in used_names & data.covariates.keys():
        if cells.varies_within(name, [subject]):
            raise DataError(
                f"This design has no classical ANOVA table, because the covariate {name!r} varies "
                f"within {subject!r}. The frequentist analysis is a mixed model, such as mixedlm."
            )
    if nested := find_nested_factors(within, cells.factors)[1]:
        raise DataError(
            f"This design has no classical ANOVA table, because {nested[0]!r} is nested and varies "
            f"within {subject!r}. Average over it and fit again."
        )
    means, counts, within_ss = _compute_cell_means(data, subject, within)
    # With equal replicates, the sums of squares are on the scale of the rows.
    scale = np.sqrt(counts[0, 0]) if np.ptp(counts) == 0 else 1.0
    subject_cells = find_representatives(*cells.get_group_codes([subject]))
    factors = {name: replace(f, codes=f.codes[subject_cells]) for name, f in cells.factors.items()}
    covariates = {
        name: x[subject_cells] - x[subject_cells].mean() for name, x in cells.covariates.items()
    }
    within_by_term = {term: tuple(name for name in within if name in term) for term in [(), *terms]}
    within_subsets = (
        within_term for size in range(len(within)) for within_term in combinations(within, size + 1)
    )
    strata = {}
    contrasts = {}
    for within_term in dict.fromkeys(
        [*within_by_term.values(), *(within_subsets if formula_strata else ())]
    ):
        columns = {}
        for term in (term for term in within_by_term if within_by_term[term] == within_term):
            between = [name for name in term if name not in within_term]
            columns[term] = build_term_columns(between, factors, covariates, (), len(subject_cells))
        sizes = {name: len(data.factors[name].levels) for name in within}
        bases = [
            build_sum_to_zero_basis(size) if name in within_term else np.full((size, 1), size**-0.5)
            for name, size in sizes.items()
        ]
        contrasts[within_term] = compute_kronecker_product(bases)
        strata[within_term] = _AnovaStratum(
            format_term_label((subject, *within_term)),
            scale * means @ contrasts[within_term],
            columns,
        )

    pooled_terms = [
        within_term
        for within_term in strata
        if formula_strata and within_term and frozenset(within_term) not in formula_strata
    ]
    pooled_columns = {
        term: np.kron(strata[within_term].columns[term], contrasts[within_term])
        for term, within_term in within_by_term.items()
        if within_term in pooled_terms
    }
    random_parts = [within_term for within_term in strata if within_term not in pooled_terms]
    result = [strata[within_term] for within_term in random_parts]
    if pooled_columns:
        random_columns = np.hstack([contrasts[within_term] for within_term in random_parts])
        result.append(
            _build_residual_stratum(means, counts, within_ss, pooled_columns, random_columns)
        )
    return result


def _build_residual_stratum(
    means: Array, counts: Array, within_ss: float, columns: dict[Term, Array], random_columns: Array
) -> _AnovaStratum:
    """Build the regression of the rows on `columns`, adjusted for each subject's `random_columns`.

    `means` and `counts` have shape (subjects, cells), `columns` one row for each of their
    elements, and `random_columns` one row for each cell.
    """
    weights = np.sqrt(counts)[:, :, None]
    basis = np.linalg.qr(weights * random_columns).Q

    def compute_residuals(values: Array) -> Array:
        weighted = weights * values.reshape(*counts.shape, -1)
        return np.asarray(weighted - basis @ (basis.mT @ weighted)).reshape(counts.size, -1)

    return _AnovaStratum(
        name=_RESIDUAL_NAME,
        responses=compute_residuals(means),
        columns={term: compute_residuals(values) for term, values in columns.items()},
        within_ss=within_ss,
        within_df=int(counts.sum()) - counts.size - len(counts) * random_columns.shape[1],
    )


def _compute_cell_means(
    data: Dataset, subject: str, within: list[str]
) -> tuple[Array, Array, float]:
    """Compute the means and row counts (subjects, cells), and the within-cell sum of squares."""
    shape = [len(data.factors[name].levels) for name in [subject, *within]]
    cell = np.ravel_multi_index([data.factors[name].codes for name in [subject, *within]], shape)
    if len(np.unique(cell)) < np.prod(shape):
        raise DataError(
            f"This design has no classical ANOVA table: a combination of {', '.join(within)} is "
            "empty for every subject. The Bayes factors need no complete design."
        )
    counts = np.bincount(cell)
    centred = data.response - data.response.mean()
    means = np.bincount(cell, centred) / counts
    within_ss = float(((centred - means[cell]) ** 2).sum())
    return means.reshape(shape[0], -1), counts.reshape(shape[0], -1).astype(float), within_ss


def _iter_f_tests(stratum: _AnovaStratum, ss_type: int) -> Iterator[tuple[Term, dict[str, Any]]]:
    all_terms = list(stratum.columns)
    full_fit = stratum.fit_terms(all_terms)
    ss_error, df_error = stratum.compute_error()
    for index, term in enumerate(all_terms):
        if not term:
            continue
        if ss_type == 1:
            other_terms = all_terms[:index]
        elif ss_type == 2:
            other_terms = [other for other in all_terms if not set(term) <= set(other)]
        else:
            other_terms = [other for other in all_terms if other != term]
        ss_without, df_without = stratum.fit_terms(other_terms)
        is_full = len(other_terms) == len(all_terms) - 1
        ss_with, df_with = full_fit if is_full else stratum.fit_terms([*other_terms, term])
        df = df_with - df_without
        nominal_df = stratum.columns[term].shape[1] * stratum.responses.shape[1]
        prefix = f"This design has no classical test of {format_term_label(term)!r}"
        if df_error < 1:
            raise DataError(f"{prefix}: no degrees of freedom are left for its error.")
        if df < (nominal_df if ss_type == 3 else 1):
            raise DataError(
                f"{prefix}: it is confounded, or has empty cells. For empty cells, use ss_type=2."
            )
        row = {
            "stratum": stratum.name,
            "df": df,
            "ss": max(ss_without - ss_with, 0),
            "df_error": df_error,
            "ss_error": ss_error,
        }
        yield term, row | stratum.compute_sphericity()
