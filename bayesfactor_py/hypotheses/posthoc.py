"""Tests between the levels of a factor, overall or within the levels of others.

Each pair is tested on its own rows, adjusting for the rest of the model: by a t test where one is
exact, and otherwise by fitting the model to those rows with and without the factor.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, compress

import numpy as np
import pandas as pd

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.design.slopes import find_random_units
from bayesfactor_py.errors import DataError
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.estimability import check_estimable
from bayesfactor_py.estimates.grid import add_parent_factors
from bayesfactor_py.estimates.means import (
    iter_cell_draws,
    summarise_contrasts,
    summarise_ratios,
)
from bayesfactor_py.estimates.summaries import append_columns
from bayesfactor_py.estimates.weights import build_difference_matrix
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.hypotheses.pair_refit import refit_pair
from bayesfactor_py.hypotheses.pair_scores import PairScores, TStatistic
from bayesfactor_py.hypotheses.subsets import ModelSubset
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.simple.t import compute_t_evidence
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import exp
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import run_tasks


def build_posthoc_table(
    comparison: Comparison,
    posterior: AveragedPosterior,
    factor: str,
    within: Sequence[str],
    *,
    rscale: float,
    null_control: bool,
    level: float,
) -> pd.DataFrame:
    """Build one row for each pair of levels of `factor`, in each cell of the `within` factors."""
    outer_names = add_parent_factors([*within, factor], posterior.analyses)[:-1]
    analysis = next(
        candidate for candidate in posterior.analyses if factor in candidate.data.factors
    )
    terms = [
        posterior.term_table.terms[index] for index in posterior.term_table.included_term_indices
    ]
    terms = [term for term in terms if analysis.data.variables.keys() >= set(term)]
    # Rows of one subject are never independent, even in a model that leaves the subjects out.
    used_names = {name for term in terms for name in term}
    terms += [(name,) for name in analysis.data.random_names if name not in used_names]
    data = replace(analysis.data, centres=analysis.cells.centre)
    tables = []
    is_estimable: list[bool] = []
    names: list[str] = []
    for cell_means in iter_cell_draws(posterior, [factor], outer_names):
        condition, cells = cell_means.condition, cell_means.cell_names
        rows = np.ones(len(data), bool)
        for name in outer_names:
            rows &= data.factors[name].codes == data.factors[name].levels.index(
                condition[name].iloc[0]
            )
        levels = data.factors[factor].select_rows(rows).levels
        if len(levels) < 2:
            continue
        pairs = list(combinations(range(len(levels)), 2))
        cell_pairs = [(cells.index(levels[a]), cells.index(levels[b])) for a, b in pairs]
        weights = build_difference_matrix(cell_pairs, len(cells))
        is_kept = cell_means.find_estimable(weights)
        is_estimable += is_kept.tolist()
        location = cell_means.describe_contrast("")
        names += [f"{levels[first]} - {levels[second]}{location}" for first, second in pairs]
        pairs = list(compress(pairs, is_kept))
        weights = weights[is_kept]
        if not pairs:
            continue
        subset = ModelSubset.from_rows(data, [*terms, (factor,)], rows)
        try:
            tests = _run_pair_tests(
                analysis, subset, factor, pairs, rscale, comparison.integration_options
            )
        except DataError as error:
            message_prefix = "".join(
                f"For {name} = {condition[name].iloc[0]}: " for name in outer_names
            )
            raise DataError(f"{message_prefix}{error}") from None
        estimate = summarise_contrasts(weights, cell_means.draws, level)
        # Westfall, Johnson and Utts (1997): all the means are equal with probability 1/2.
        prior_odds = 2 ** (2 / len(levels)) - 1 if null_control else 1.0
        columns = {
            "level_1": [levels[first] for first, _ in pairs],
            "level_2": [levels[second] for _, second in pairs],
            "test": tests["test"],
            "n": tests["n"],
            "difference": estimate["mean"],
            "lower": estimate["lower"],
            "upper": estimate["upper"],
            **summarise_ratios(weights, cell_means, level),
            **({"t": tests["t"]} if analysis.family.is_normal else {}),
            "prior_odds": prior_odds,
            "posterior_odds": exp(tests["log_bf"] + np.log(prior_odds)),
            **{name: tests[name] for name in ("bf", "log_bf", "error")},
        }
        tables.append(append_columns(condition.iloc[[0] * len(pairs)], columns))
    check_estimable(np.array(is_estimable, bool), names)
    if not tables:
        raise DataError(
            f"{factor!r} does not vary within {', '.join(outer_names)}, so nothing can be compared."
        )
    return pd.concat(tables, ignore_index=True)


def find_added_slopes(posterior: AveragedPosterior, factor: str) -> list[Term]:
    """Find the slopes on `factor` that every pairwise test includes but the models omit."""
    analysis = next(
        candidate for candidate in posterior.analyses if factor in candidate.data.factors
    )
    included_terms = {
        frozenset(posterior.term_table.terms[index])
        for index in posterior.term_table.included_term_indices
    }
    units = find_random_units(analysis.cells, analysis.terms)
    slopes = ((*unit.factors, factor) for unit in units if (*unit.factors, factor) in unit.slopes)
    return [slope for slope in slopes if frozenset(slope) not in included_terms]


def _run_pair_tests(
    analysis: TermAnalysis,
    subset: ModelSubset,
    factor: str,
    pairs: list[tuple[int, int]],
    rscale: float,
    integration_options: IntegrationOptions,
) -> dict:
    """Test each of `pairs`, and return the result columns."""
    scores = PairScores.from_subset(subset, factor) if analysis.family.is_normal else None
    has_classes = not subset.data.factors.keys().isdisjoint(analysis.covariance.variance_factors)
    t_tests: dict[int, TStatistic] = {}
    if scores is not None:
        compute: Callable[[int, int], TStatistic | None] = scores.compute_t_statistic
        if has_classes:
            compute = partial(scores.compute_class_t_statistic, rscale=rscale)
        t_tests = {row: test for row, pair in enumerate(pairs) if (test := compute(*pair))}
    pooled = {row: test for row, test in t_tests.items() if test.evidence is None}
    separate = {row: test.evidence for row, test in t_tests.items() if test.evidence is not None}
    refit_rows = [row for row in range(len(pairs)) if row not in t_tests]
    statistics = [(test.t, test.effective_n, test.df) for test in pooled.values()]
    t, n, df = np.array(statistics).reshape(-1, 3).T
    tasks = [
        (analysis, subset, factor, pairs[row], rscale, integration_options) for row in refit_rows
    ]
    refits = run_tasks(refit_pair, tasks, n_jobs=integration_options.n_jobs)
    parts = [compute_t_evidence(t, n, df, rscale), *separate.values()]
    parts += [refit.evidence for refit in refits]
    order = np.argsort([*pooled, *separate, *refit_rows])
    tests = [t_tests[row] for row in (*pooled, *separate)]
    return {
        "test": np.array([test.name for test in tests] + ["refit"] * len(refits))[order],
        "n": np.array([test.unit_count for test in tests] + [fit.unit_count for fit in refits])[
            order
        ],
        "t": np.array([test.t for test in tests] + [np.nan] * len(refits))[order],
        **Evidence.concatenate(parts)[order].to_columns(),
    }
