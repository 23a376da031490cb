"""Build an analysis's `ModelSurrogate`, from a normal model that approximates it near one model.

That is the working model of penalised quasi-likelihood (Breslow and Clayton, 1993), with the random
terms integrated out at fixed variances. For a regression on covariates it is the model itself.
"""

from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
lazy from scipy.sparse.linalg import splu

from bayesfactor_py.design.cells import split_by_cell, standardise_columns
from bayesfactor_py.design.collinearity import check_covariates_independent
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.residuals import RESIDUAL_DRAW_COUNT, RowFit
from bayesfactor_py.models.covariance.structure import CovarianceStructure
from bayesfactor_py.models.g_prior import compute_log_g_prior
from bayesfactor_py.models.linear.analysis import LinearAnalysis
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.numerics.arrays import Array, Ints, Mask
from bayesfactor_py.numerics.codes import build_sparse_design
from bayesfactor_py.search.surrogate import (
    MIN_PIVOT,
    LinearScore,
    ModelSurrogate,
    ZellnerSiowScore,
    eliminate_columns,
)

# A known dispersion is one that has this many degrees of freedom. More would lose precision.
_KNOWN_DISPERSION_DF = 10**7
_G_ITERATIONS = 20  # g need only be near its mode, since calibration absorbs the rest
_COLLINEARITY_TOLERANCE = 10 * MIN_PIVOT**0.5  # rejects all that the surrogate cannot resolve
_RANDOM_TERM_OFFSET = 3.0  # a tested random term starts as probable; calibration replaces this


class _WorkingModel(NamedTuple):
    """Each row's response and precision, and each random term's g; all in units of σ."""

    response: Array
    precisions: Array
    g: dict[int, float]


class _FixedColumns(NamedTuple):
    """The fixed terms' columns, each with its `term` and its `information`, which is in 1/σ²."""

    term: Ints
    information: Array
    is_covariate: Mask
    is_tested: Mask


def build_surrogate(analysis: TermAnalysis, reference: Mask, seed: int) -> ModelSurrogate:
    """Return a surrogate that is most accurate near the model with the tested terms `reference`."""
    is_tested = ~analysis.models.nuisance
    is_random = np.array([*map(analysis.is_random, range(len(analysis.terms)))])
    include = ~is_tested | is_random
    include[is_tested] |= reference
    fixed = np.flatnonzero(~is_random)
    blocks = [analysis.cells.build_columns(analysis.terms[term]) for term in fixed]
    term = fixed.repeat([block.shape[1] for block in blocks])
    gram = _compute_gram(analysis, blocks, _fit_working_model(analysis, include, seed))
    columns = _FixedColumns(
        term, gram.diagonal()[:-1].copy(), analysis.scales.shares_g[term], is_tested[term]
    )
    _check_collinearity(analysis, gram, columns)
    residual_df = len(analysis.data) - 1
    if not analysis.family.is_normal:
        residual_df = _KNOWN_DISPERSION_DF
        gram[-1, -1] += _KNOWN_DISPERSION_DF

    # A term with its own g gets a ridge penalty, at the g that its own columns suggest.
    log_scale = np.log(analysis.scales.in_row_units)
    at_reference = eliminate_columns(
        _add_ridge(gram, columns, np.exp(2 * log_scale)), include[term]
    )
    residual_variance = max(at_reference[-1, -1], MIN_PIVOT * gram[-1, -1]) / residual_df
    g = _estimate_g(
        columns.information, gram[-1, :-1] / np.sqrt(residual_variance), term, log_scale
    )
    log_penalties = np.bincount(term, np.log1p(columns.information * g[term]) / 2, len(g))
    log_prior = compute_log_g_prior(np.log(g), log_scale) - compute_log_g_prior(np.zeros(1), 0)
    offsets = np.where(is_random, _RANDOM_TERM_OFFSET, log_prior - log_penalties)

    tested_gram = eliminate_columns(_add_ridge(gram, columns, g), ~columns.is_tested)
    merged = _merge_columns(
        tested_gram, term[columns.is_tested], include, np.flatnonzero(is_tested)
    )
    norms = np.sqrt(np.r_[merged.diagonal()[:-1], gram[-1, -1]])
    unit_gram = merged / np.outer(norms, norms)
    if (columns.is_covariate & columns.is_tested).any():
        return _build_shared_g_surrogate(analysis, unit_gram, columns, offsets, residual_df)
    return ModelSurrogate(unit_gram, LinearScore(residual_df), offsets[is_tested])


def _build_shared_g_surrogate(
    analysis: TermAnalysis, gram: Array, columns: _FixedColumns, offsets: Array, residual_df: int
) -> ModelSurrogate:
    """Score each term as one typical covariate column, and put any difference in its offset."""
    is_tested, shares_g = ~analysis.models.nuisance, analysis.scales.shares_g
    is_exact = bool(
        type(analysis) is LinearAnalysis
        and shares_g.all()
        and columns.is_tested.sum() == is_tested.sum()
    )
    information = columns.information[columns.is_covariate]
    typical_information = len(analysis.data) if is_exact else np.median(information)
    log_scale = float(np.log(analysis.scales.in_row_units[shares_g][0] * typical_information**0.5))
    nuisance_count = int(np.count_nonzero(columns.is_covariate & ~columns.is_tested))
    score = ZellnerSiowScore(residual_df + 1, nuisance_count, log_scale)
    if is_exact:
        return ModelSurrogate(gram, score, np.zeros(is_tested.sum()), is_exact=True)
    typical_penalty = np.logaddexp(0, 2 * log_scale) / 2
    penalties = typical_penalty + np.log((1 + columns.information) / (1 + typical_information)) / 2
    offsets = np.where(shares_g, -np.bincount(columns.term, penalties, len(offsets)), offsets)
    return ModelSurrogate(gram, score, typical_penalty + offsets[is_tested])


def _check_collinearity(analysis: TermAnalysis, gram: Array, columns: _FixedColumns) -> None:
    """Reject covariates that a complete table would, as far as the rows can show it.

    With more columns than rows, those are duplicates, given the covariates in every model.
    """
    nuisance = columns.term[columns.is_covariate & ~columns.is_tested]
    is_candidate = columns.is_covariate & columns.is_tested

    def check_terms(tested: Ints, tolerance: float) -> None:
        terms = [analysis.terms[term] for term in dict.fromkeys([*nuisance, *tested])]
        check_covariates_independent(analysis.cells, terms, tolerance)

    check_terms(columns.term[is_candidate], 0.0)
    kept = np.flatnonzero(np.r_[columns.is_covariate, True])
    complement = eliminate_columns(gram[np.ix_(kept, kept)], ~columns.is_tested[kept[:-1]])[
        :-1, :-1
    ]
    squares = complement.diagonal()
    pair_pivots = np.outer(squares, squares) - complement**2
    information = columns.information[is_candidate]
    is_duplicate = np.tril(pair_pivots <= MIN_PIVOT * np.outer(information, squares), -1)
    is_duplicate |= np.diag(squares <= MIN_PIVOT * information)
    for pair in np.argwhere(is_duplicate)[:1]:
        check_terms(columns.term[is_candidate][pair[::-1]], _COLLINEARITY_TOLERANCE)


def _add_ridge(gram: Array, columns: _FixedColumns, g: Array) -> Array:
    return gram + np.diag(np.r_[~columns.is_covariate / g[columns.term], 0])


def _estimate_g(information: Array, scores: Array, column_term: Ints, log_scale: Array) -> Array:
    """Return each term's mode of log g, as g, by EM steps that treat the columns as orthogonal."""
    squared_scale = np.exp(2 * log_scale)
    column_counts = np.bincount(column_term, minlength=len(log_scale))
    g = squared_scale
    for _ in range(_G_ITERATIONS):
        variance = 1 / (information + 1 / g[column_term])
        squares = np.bincount(column_term, (scores * variance) ** 2 + variance, len(g))
        g = (squared_scale + squares) / (column_counts + 1)
    return g


def _fit_working_model(analysis: TermAnalysis, include: Mask, seed: int) -> _WorkingModel:
    """Linearise at the posterior mean of the model `include` (terms,)."""
    data, row_precisions = analysis.data, analysis.cells.row_precisions
    if type(analysis) is LinearAnalysis and not data.random:
        precisions = np.ones(len(data)) if row_precisions is None else row_precisions
        return _WorkingModel(standardise_columns(data.response).values, precisions, {})
    if analysis.covariance.repeated_factors:  # which leaves no residual to linearise
        arguments = {item.name: getattr(analysis, item.name) for item in fields(analysis)}
        analysis = replace(LinearAnalysis(**arguments), covariance=CovarianceStructure())
    models = analysis.select_models(include[None])
    posterior = AveragedPosterior(models, np.zeros(1), RESIDUAL_DRAW_COUNT, seed)
    fit = RowFit(posterior)
    residuals, precisions = fit.compute_working_residuals()
    response = fit.linear_predictor + residuals - (0 if data.offset is None else data.offset)
    _, draws = next(posterior.iter_draw_batches(random_effects=True))
    g = {
        term: float(np.mean((values / draws.sigma) ** 2))
        for term, values in draws.coefficients.items()
        if analysis.is_random(term)
    }
    response -= np.average(response, weights=precisions)
    return _WorkingModel(response / posterior.mean_draw.sigma, precisions, g)


def _compute_gram(analysis: TermAnalysis, blocks: list[Array], working: _WorkingModel) -> Array:
    """Return the cross-products of `blocks` and the response, given the mean and random terms."""
    cells = analysis.cells
    means, squares = split_by_cell(working.response[:, None], cells.row_to_cell, working.precisions)
    root = np.sqrt(np.bincount(cells.row_to_cell, working.precisions))[:, None]
    columns = root * np.hstack([np.ones_like(root), *blocks, means])
    gram = columns.T @ columns
    gram[-1, -1] += squares.sum()
    designs = []
    for term, g in working.g.items():
        unit = sorted(cells.random.intersection(analysis.terms[term]))
        values = cells.build_columns([n for n in analysis.terms[term] if n not in unit], unit)
        designs.append(
            build_sparse_design(*cells.get_group_codes(unit), np.sqrt(g) * root * values)
        )
    if designs:
        design = sparse.hstack(designs, format="csc")
        precision = (design.T @ design + sparse.eye_array(design.shape[1])).tocsc()
        products = design.T @ columns
        gram -= products.T @ splu(precision, permc_spec="MMD_AT_PLUS_A").solve(products)
    return eliminate_columns(gram, np.arange(len(gram) - 1) == 0)


def _merge_columns(gram: Array, column_term: Ints, include: Mask, terms: Ints) -> Array:
    """Return the cross-products of one column for each of `terms`: its fit beside `include`."""
    if np.array_equal(column_term, terms):
        return gram
    is_included = include[column_term]
    coefficients = np.ones(len(column_term))
    included = np.flatnonzero(is_included)
    coefficients[included] = np.linalg.solve(gram[np.ix_(included, included)], gram[included, -1])
    complement = eliminate_columns(gram, is_included)
    for term in np.unique(column_term[~is_included]):
        own = np.flatnonzero(column_term[~is_included] == term)
        fit = np.linalg.lstsq(complement[np.ix_(own, own)], complement[own, -1])
        coefficients[column_term == term] = fit[0]
    coefficients[coefficients == 0] = np.finfo(float).eps  # an effect of exactly 0 has no direction
    merge = linalg.block_diag((column_term[:, None] == terms) * coefficients[:, None], 1)
    merged = merge.T @ gram @ merge
    random_terms = np.flatnonzero(~np.isin(terms, column_term))
    merged[random_terms, random_terms] = 1
    return np.asarray(merged)
