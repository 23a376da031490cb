"""Posterior draws for a linear model, with no chain and no burn-in.

g comes from its marginal posterior, by resampling the importance sample. Given g, σ² is inverse
gamma and the coefficients are normal; they are drawn by running the elimination backwards.

Where the elimination is costly, each of its *points* of g is reused for `draws_per_point` draws.
Working arrays then end in the two axes (points, draws_per_point).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.linear import cost
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.linear.group_elimination import GroupedStatistics
from bayesfactor_py.models.linear.layout import Layout
from bayesfactor_py.models.linear.likelihood import LinearLikelihood
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.numerics.elimination import MIN_LAPACK_COLUMNS
from bayesfactor_py.numerics.sampling.resampling import sample_densities
from bayesfactor_py.numerics.secondary_modes import find_all_modes


class LinearDraws(NamedTuple):
    """n draws, for the standardised response.

    A term's coefficients have shape (groups, columns, n); a dense term has one group.
    `source` (n,) identifies the independent point of g that each draw was made at. Draws with the
    same source are correlated, in whichever batches of one call to `sample_posterior` they are.
    """

    intercept: Array
    sig2: Array
    coefficients: dict[int, Array]
    log_g: Array  # (rows of a point, n): where each draw was made
    source: Ints | None = None


def sample_posterior(
    engine: LinearEngine,
    include: Mask,
    log_scale: Array,
    count: int,
    rng: np.random.Generator,
    *,
    include_groupings: bool = True,
    engine_for_g: LinearEngine | None = None,
    draws_per_point: int | None = None,
) -> Iterator[LinearDraws]:
    """Yield batches of `count` posterior draws in total for one model, in arbitrary order.

    `include_groupings` also samples the groupings' coefficients. `engine_for_g` is another layout
    of the same terms, whose likelihood is cheaper. `draws_per_point` overrides the cost model.
    """
    model = engine.build_batch(include[None], log_scale)
    likelihood = model.drop_unused_columns().likelihood
    engine_for_g = engine_for_g or engine
    draws_per_point = draws_per_point or cost.choose_draws_per_point(
        likelihood, count, include_groupings=include_groupings
    )
    point_count = math.ceil(count / draws_per_point)
    log_g, source = _sample_log_g(engine_for_g, include, log_scale, point_count, rng)
    is_sampled = include.any() or engine.has_covariance_axes
    source = source.repeat(draws_per_point) if is_sampled else np.arange(count)

    surrogate = None
    if engine_for_g is engine and not include_groupings:
        surrogate = engine.get_sampling_surrogate(include, log_scale)
    columns = np.r_[0, model.dense_columns]
    floats_per_point = likelihood.grouped.floats_per_point
    if surrogate is not None:
        floats_per_point = len(columns) * (len(columns) + draws_per_point)
    if include_groupings:
        group_count, m, _ = likelihood.grouped.between.shape
        floats_per_point += 2 * group_count * m * draws_per_point  # their means and their noise
    for batch_slice in iter_batches(log_g.shape[1], floats_per_point):
        points = log_g[:, batch_slice]
        draws = _sample_given_g(
            engine.layout,
            likelihood,
            points,
            rng,
            complement=surrogate.eliminate_groupings(points, columns).matrix if surrogate else None,
            draws_per_point=draws_per_point,
            include_groupings=include_groupings,
        )
        offset = batch_slice.start * draws_per_point
        draw_count = min(len(draws.sig2), count - offset)
        yield LinearDraws(
            intercept=draws.intercept[:draw_count],
            sig2=draws.sig2[:draw_count],
            coefficients={
                term: values[..., :draw_count]
                for term, values in draws.coefficients.items()
                if include[term]
            },
            log_g=draws.log_g[:, :draw_count],
            source=source[offset : offset + draw_count],
        )


def sample_models(
    engine: LinearEngine,
    include: Mask,
    counts: Ints,
    log_scale: Array,
    rng: np.random.Generator,
    *,
    include_groupings: bool,
) -> LinearDraws:
    """Sample `counts` draws from several models (m, terms), at about one model's setup cost.

    The coefficients of a term that a draw's model lacks are 0.
    """
    models = engine.build_batch(include, log_scale).drop_unused_columns()
    likelihood = models.likelihood
    rows = np.arange(len(include)).repeat(counts)
    points, _ = sample_densities(models.densities, models.find_all_modes(), counts, rng)
    log_g = models.expand_to_terms(models.transform_to_log_g(points, rows), rows)
    log_g = np.minimum(log_g, likelihood.max_log_g)
    draws = _sample_given_g(
        engine.layout,
        likelihood,
        log_g,
        rng,
        draws_per_point=1,
        include_groupings=include_groupings,
    )
    included = include[rows].T
    coefficients = {
        t: values * included[t] for t, values in draws.coefficients.items() if included[t].any()
    }
    return draws._replace(coefficients=coefficients)


def sample_g(
    engine: LinearEngine, draws: LinearDraws, log_scale: Array, rng: np.random.Generator
) -> dict[int, Array]:
    """Sample each g given the coefficients, keyed by the index of the term that represents it.

    The g's that generated `draws` lie on a lattice; these are continuous, and equally exact.
    """
    layout = engine.layout

    def sample_conditional_g(term: int, squares: Array, column_count: int) -> Array:
        return GPrior(log_scale[term]).sample_conditional(squares / draws.sig2, column_count, rng)

    g = {
        term: sample_conditional_g(
            term, np.einsum("gcn,gcn->n", values, values), layout.column_counts[term]
        )
        for term, values in draws.coefficients.items()
        if not layout.is_covariate[term]
    }
    covariate_terms = sorted(draws.coefficients.keys() - g.keys())
    if covariate_terms:
        covariates = engine.covariates
        included = np.isin(covariates.term, covariate_terms)
        slopes = np.empty((included.sum(), len(draws.sig2)))
        for term in covariate_terms:
            slopes[covariates.term[included] == term] = draws.coefficients[term][0]
        precision = covariates.precision[np.ix_(included, included)]
        shared_term = int(layout.g_of_term[covariate_terms[0]])
        g[shared_term] = sample_conditional_g(
            shared_term, (precision @ slopes * slopes).sum(axis=0), len(slopes)
        )
    return g


def _sample_log_g(
    engine: LinearEngine, include: Mask, log_scale: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Ints]:
    """Sample log g (terms, count) from one model's posterior; also return the source indices."""
    model = engine.build_batch(include[None], log_scale)
    rows = np.zeros(count, np.intp)
    if not (include.any() or engine.has_covariance_axes):
        return model.expand_to_terms(np.zeros((1, count)), rows), np.arange(count)
    if surrogate := engine.get_sampling_surrogate(include, log_scale):
        densities = model.build_surrogate_densities(surrogate)
        modes = find_all_modes(densities)
    else:
        model = model.drop_unused_columns()
        densities, modes = model.densities, model.find_all_modes()
    points, source = sample_densities(densities, modes, np.array([count]), rng)
    log_g = model.expand_to_terms(model.transform_to_log_g(points, rows), rows)
    return np.minimum(log_g, model.likelihood.max_log_g), source


def _sample_given_g(
    layout: Layout,
    likelihood: LinearLikelihood,
    log_g: Array,
    rng: np.random.Generator,
    *,
    draws_per_point: int,
    include_groupings: bool,
    complement: Array | None = None,
) -> LinearDraws:
    """Sample σ² and the coefficients `draws_per_point` times at each point of `log_g`.

    Unless `include_groupings` is true, a `complement` can replace the groupings' elimination.
    """
    grouped = likelihood.grouped
    factors: list[Array] = []
    if complement is None:
        complement, _ = grouped.eliminate_groupings(log_g, factors)
    later_values, sigma = _sample_dense_coefficients(
        likelihood, np.array(complement), log_g, rng, draws_per_point=draws_per_point
    )

    dense_term = likelihood.dense_term
    dense = later_values[:-1].reshape(1, len(dense_term), -1)
    intercept = dense[0, 0].copy()
    coefficients = {int(term): dense[:, dense_term == term] for term in np.unique(dense_term[1:])}
    if include_groupings and len(grouped.terms):
        coefficients |= _sample_grouping_coefficients(
            grouped, factors, log_g, later_values=later_values, sigma=sigma, rng=rng
        )
        for grouping in (*layout.nested, *layout.crossed):
            for term in np.unique(grouping.term).tolist():
                by_group = coefficients[term].reshape(grouping.group_count, -1, len(intercept))
                if grouping.sums_to_zero:  # a main effect, coded by indicators
                    mean = by_group.mean(axis=0)
                    by_group = by_group - mean
                    intercept += mean[0]
                coefficients[term] = by_group
    return LinearDraws(
        intercept, sigma.ravel() ** 2, coefficients, log_g.repeat(draws_per_point, axis=1)
    )


def _sample_dense_coefficients(
    likelihood: LinearLikelihood,
    matrix: Array,
    log_g: Array,
    rng: np.random.Generator,
    *,
    draws_per_point: int,
) -> tuple[Array, Array]:
    """Sample the dense coefficients and σ.

    The shapes are (p + 1, 1, points, draws_per_point) and (points, draws_per_point). The last
    column is the response, whose value is −1. `matrix` is overwritten.
    """
    remainder, _ = likelihood.marginalize_dense_columns(
        matrix, np.arange(len(likelihood.dense_term)), log_g
    )
    residual = np.maximum(remainder[0, 0], 1e-300)
    shape = (len(residual), draws_per_point)
    sigma = np.sqrt(residual[:, None] / rng.chisquare(likelihood.row_count - 1, shape))
    response = np.full((1, 1, *shape), -1.0)
    return _sample_by_back_substitution(matrix[:, :, None], response, sigma, rng), sigma


def _sample_grouping_coefficients(
    grouped: GroupedStatistics,
    factors: list[Array],
    log_g: Array,
    *,
    later_values: Array,
    sigma: Array,
    rng: np.random.Generator,
) -> dict[int, Array]:
    """Sample the groupings' coefficients given the dense ones, in reverse elimination order."""
    coefficients = {}
    for stage, factor in zip(reversed(grouped.stages), reversed(factors), strict=True):
        later_values = _sample_by_back_substitution(
            factor, later_values[:, stage.parent], sigma, rng
        )
        values = later_values[: len(stage.term)].reshape(len(stage.term), len(stage.parent), -1)
        for term in np.unique(stage.term):
            coefficients[int(term)] = values[stage.term == term].swapaxes(0, 1)
    if not len(grouped.first_term):
        return coefficients
    values = _sample_first_grouping(grouped, log_g, later_values=later_values, sigma=sigma, rng=rng)
    for term in grouped.first_terms:
        coefficients[int(term)] = values[:, grouped.first_term == term]
    return coefficients


def _sample_by_back_substitution(
    factor: Array, later_values: Array, sigma: Array, rng: np.random.Generator
) -> Array:
    """Sample the eliminated columns given `later_values` (q, groups, points, draws_per_point).

    With L the Cholesky factor, this solves the first rows of L' values = σ × normal noise.
    """
    column_count = len(factor) - len(later_values)
    noise = sigma * rng.standard_normal((column_count, *later_values.shape[1:]))
    values = np.concatenate([noise, later_values])
    if column_count >= MIN_LAPACK_COLUMNS:
        for group, point in np.ndindex(factor.shape[2:]):
            lower = factor[:, :column_count, group, point]
            part = values[:, group, point]
            target = part[:column_count] - lower[column_count:].T @ part[column_count:]
            part[:column_count] = solve_triangular(
                lower[:column_count], target, trans="T", lower=True, check_finite=False
            )
        return values
    for j in reversed(range(column_count)):
        values[j] -= np.einsum("igp,igpr->gpr", factor[j + 1 :, j], values[j + 1 :])
        values[j] /= factor[j, j, :, :, None]
    return values


def _sample_first_grouping(
    grouped: GroupedStatistics,
    log_g: Array,
    *,
    later_values: Array,
    sigma: Array,
    rng: np.random.Generator,
) -> Array:
    """Sample the first grouping's coefficients, shape (groups, m, draws).

    With H from `compute_first_conditional`, a group's are H (H' Z'r + noise), where r is the
    residual of the response given `later_values`.
    """
    group_count, m, q = grouped.between.shape
    point_count, draws_per_point = sigma.shape
    covariance_root, noise_sd = grouped.compute_first_conditional(log_g)
    if len(grouped.root) > 1:  # a single pattern broadcasts
        covariance_root = covariance_root[:, :, grouped.pattern]
        noise_sd = noise_sd[grouped.pattern]
    if later_values.shape[1] == 1:  # one parent makes it one product
        score = grouped.score.reshape(-1, q) @ later_values.reshape(q, -1)
    else:
        by_parent = later_values.reshape(q, -1, point_count * draws_per_point).swapaxes(0, 1)
        score = grouped.score @ by_parent[grouped.parent]
    shape = (group_count, m, point_count, draws_per_point)
    whitened = rng.standard_normal(shape)
    whitened *= sigma * noise_sd[:, None, :, None]
    whitened += np.einsum("ijgp,gipr->gjpr", covariance_root, score.reshape(shape))
    return np.einsum("ijgp,gjpr->gipr", covariance_root, whitened).reshape(group_count, m, -1)
