"""Run each linear model on the route that `select_routes` chose, and assemble the evidence."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfactor_py.design.perfect_fit import make_perfect_fit_error
from bayesfactor_py.models.g_prior import compute_single_g_evidence
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear import cost, integrators
from bayesfactor_py.models.linear.common_random_numbers import integrate_cluster
from bayesfactor_py.models.linear.covariates import CovariateFit
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.linear.marginal import MarginalPosterior
from bayesfactor_py.models.linear.model_clustering import cluster_models
from bayesfactor_py.models.linear.pooled_responses import PooledResponses
from bayesfactor_py.models.linear.routing import StrataInputs, group_scales_by_grid, select_routes
from bayesfactor_py.models.linear.strata import RESIDUAL
from bayesfactor_py.models.linear.strata_integration import integrate_strata
from bayesfactor_py.models.linear.surrogate import Surrogate
from bayesfactor_py.models.routes import Route
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, iter_batches
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.parallel import limit_blas_threads, run_tasks
from bayesfactor_py.numerics.sampling.stopping import StoppingRule

_PERFECT_UNEXPLAINED = 1e-24  # a 1 − R² that is only rounding error
_SATURATED_UNEXPLAINED = 1e-40  # replaces the exact 0 of a model with no residual df
_FLOATS_PER_RESPONSE = 4000  # the strata quadrature's working arrays
_FLOATS_PER_MODEL = 200  # and those of each model

_BATCH_INTEGRATORS = frozendict(
    {
        Route.QUADRATURE: integrators.integrate_by_quadrature,
        Route.IMPORTANCE: integrators.integrate_by_importance,
        Route.IMPORTANCE | Route.SURROGATE: integrators.integrate_by_importance,
        Route.LAPLACE: integrators.integrate_by_laplace,
        Route.PRIOR_SAMPLING: integrators.integrate_by_prior_sampling,
    }
)


class _Integrals(NamedTuple):
    """One row for each pair of a prior setting and a model."""

    include: Mask
    log_scale: Array
    tolerance: Array
    min_points: Ints


def compute_evidence(
    engine: LinearEngine,
    include: Mask,
    log_scales: Array,
    integration_options: IntegrationOptions,
    tolerance: Array,
    min_points: Ints,
) -> Evidence:
    """Return each model (m, terms) against the intercept, to its `tolerance` and `min_points` (m,).

    The result has m rows for each row of `log_scales` (k, terms).
    """
    # The denominator comes last, and is often one of the table's rows too.
    is_last_model = (include == include[-1:]).all(axis=1)
    if is_last_model.sum() > 1:
        rows = np.r_[np.flatnonzero(~is_last_model), len(include) - 1]
        tolerance = np.where(is_last_model, tolerance[is_last_model].min(), tolerance)
        min_points = np.where(is_last_model, min_points[is_last_model].max(), min_points)
        distinct = compute_evidence(
            engine,
            include[rows],
            log_scales,
            integration_options,
            tolerance[rows],
            min_points[rows],
        )
        source_row = np.where(is_last_model, len(rows), (~is_last_model).cumsum()) - 1
        return distinct[(len(rows) * np.arange(len(log_scales))[:, None] + source_row).ravel()]

    model = np.tile(np.arange(len(include)), len(log_scales))
    result = Evidence.from_exact(np.zeros(len(model)))
    with limit_blas_threads():
        fit = engine.covariates.fit_models(include)
        plan = select_routes(engine, include, log_scales, integration_options)
        routes = plan.routes[model]
        if (is_regression := plan.routes == Route.REGRESSION).any():
            part = _integrate_regressions(
                engine, fit.take_models(is_regression.nonzero()[0]), log_scales
            )
            result.assign_rows(np.flatnonzero(is_regression[model]), part)
        if plan.strata_inputs is not None:
            has_strata = plan.routes == Route.STRATA
            part = _integrate_strata(
                plan.strata_inputs, include[has_strata], log_scales, integration_options
            )
            result.assign_rows(np.flatnonzero(has_strata[model]), part)
        elif (uses_likelihood := ~is_regression[model] & (routes != 0)).any():
            log_scale = log_scales.repeat(len(include), axis=0)
            integrals = _Integrals(include[model], log_scale, tolerance[model], min_points[model])
            _sample_clusters(engine, integrals, plan.surrogate, integration_options, routes, result)
            _integrate_batches(
                engine, integrals, plan.surrogate, integration_options, routes, result
            )
            result.log_bf[uses_likelihood] += fit.log_det[model[uses_likelihood]] / 2
    result.route[:] = routes
    if integration_options.method == "laplace":
        result.error_bound[:] = np.nan
    return result


def compute_response_evidence(
    engine: LinearEngine,
    include: Mask,
    responses: Array,
    log_scales: Array,
    integration_options: IntegrationOptions,
    tolerance: Array,
) -> Evidence:
    """Return shape (k, models), for standardised `responses` (rows, k) and scales (k, terms).

    An infinite error marks a response that needs its own call of `compute_evidence`.
    """
    plan = select_routes(engine, include, log_scales, integration_options, responses)
    if plan.strata_inputs is not None:
        result = _integrate_response_strata(plan.strata_inputs, include, log_scales)
    elif plan.routes[0] == Route.POOLED_RESPONSES:
        batch = engine.build_batch(include, log_scales[0])
        pooled = PooledResponses.from_projection(batch, engine.projection, responses, log_scales)
        result = pooled.compute_evidence(
            tolerance, integration_options.iterations, integration_options.seed
        )
        result.log_bf[:] += engine.covariates.fit_models(include).log_det / 2
        result.error_bound[~(result.error <= tolerance)] = np.inf
    else:
        result = _build_table(np.zeros((len(log_scales), len(include))), np.inf)
    return result.with_route(plan.routes[0])


def _integrate_regressions(engine: LinearEngine, fit: CovariateFit, log_scales: Array) -> Evidence:
    """Integrate models of covariates alone, whose B(g) depends only on R²."""
    row_count = len(engine.response)
    residual_df = row_count - 1 - fit.column_count
    if ((fit.unexplained < _PERFECT_UNEXPLAINED) & (residual_df > 0)).any():
        raise make_perfect_fit_error()
    first_covariate = engine.layout.is_covariate.argmax()
    return compute_single_g_evidence(
        effect_df=fit.column_count,
        residual_df=residual_df,
        explained=fit.explained,
        unexplained=np.where(residual_df > 0, fit.unexplained, _SATURATED_UNEXPLAINED),
        log_scale=log_scales[:, [first_covariate]] + np.log(row_count) / 2,
    )


def _integrate_strata(
    inputs: StrataInputs, include: Mask, log_scales: Array, integration_options: IntegrationOptions
) -> Evidence:
    strata, sums, tolerance = inputs
    tables = []
    for rows in group_scales_by_grid(strata, len(log_scales)):
        tasks = [
            (strata, sums.take_cases(rows), log_scales[rows], models, tolerance)
            for models in _split_evenly(include, cost.STRATA_MODELS_PER_TASK)
        ]
        parts = run_tasks(
            integrate_strata,
            tasks,
            n_jobs=integration_options.n_jobs,
        )
        tables.append(np.concatenate(parts, axis=2).reshape(2, -1))
    log_bf, error = np.hstack(tables)
    if np.isinf(error).any():
        raise make_perfect_fit_error()
    return Evidence.from_exact(log_bf, error)


def _integrate_response_strata(inputs: StrataInputs, include: Mask, log_scales: Array) -> Evidence:
    strata, sums, tolerance = inputs
    log_bf = np.empty((len(log_scales), len(include)))
    error = np.empty_like(log_bf)
    # The responses in a batch share their nodes, so those with similar residuals go together.
    residual = sums.squares[:, RESIDUAL]
    order = residual.argsort(kind="stable")
    for group in np.split(order, [np.count_nonzero(residual == 0)]):
        for batch in iter_batches(
            len(group), _FLOATS_PER_RESPONSE + _FLOATS_PER_MODEL * len(include)
        ):
            rows = group[batch]
            log_bf[rows], error[rows] = integrate_strata(
                strata, sums.take_cases(rows), log_scales[rows], include, tolerance
            )
    return _build_table(log_bf, error)


def _sample_clusters(
    engine: LinearEngine,
    integrals: _Integrals,
    surrogate: Surrogate | None,
    integration_options: IntegrationOptions,
    routes: Ints,
    result: Evidence,
) -> None:
    """Fill `result` for `COMMON_RANDOM_NUMBERS`, and change unfinished `routes` to `IMPORTANCE`."""
    is_clustered = (routes & Route.COMMON_RANDOM_NUMBERS) > 0
    setting = np.unique(integrals.log_scale, axis=0, return_inverse=True)[1].ravel()
    min_size = 1.0
    if integration_options.routes is None and surrogate is None:
        min_size = cost.compute_min_cluster_size(engine.likelihood, integration_options.tolerance)
    cluster_rows = []
    tasks = []
    for index in np.unique(setting[is_clustered]):
        rows = np.flatnonzero(is_clustered & (setting == index))
        include = integrals.include[rows]
        batch = engine.build_batch(include.max(axis=0)[None], integrals.log_scale[rows[0]])
        full = MarginalPosterior(replace(batch, surrogate=surrogate), surrogate or batch.likelihood)
        max_points = cost.compute_max_points(batch.likelihood, integration_options.tolerance)
        rule = StoppingRule(integrals.tolerance[rows], integrals.min_points[rows], max_points)
        for cluster in cluster_models(full, include, rule.tolerance, min_size):
            cluster_rows.append(rows[cluster])
            tasks.append(
                (
                    full.with_models(include[cluster]),
                    rule.take_rows(cluster),
                    integration_options.seed,
                )
            )
    parts = run_tasks(
        integrate_cluster,
        tasks,
        n_jobs=integration_options.n_jobs,
    )
    is_pending = is_clustered.copy()  # a model may also belong to no cluster
    for rows, (_, rule, _), part in zip(cluster_rows, tasks, parts, strict=True):
        result.assign_rows(rows, part)
        is_pending[rows] = ~rule.is_final(part)
    routes[is_pending] ^= Route.COMMON_RANDOM_NUMBERS | Route.IMPORTANCE


def _integrate_batches(
    engine: LinearEngine,
    integrals: _Integrals,
    surrogate: Surrogate | None,
    integration_options: IntegrationOptions,
    routes: Ints,
    result: Evidence,
) -> None:
    """Fill `result` for the routes of `_BATCH_INTEGRATORS`."""
    for route, integrate in _BATCH_INTEGRATORS.items():
        route_rows = np.flatnonzero(routes == route)
        if not len(route_rows):
            continue
        uses_surrogate = Route.SURROGATE in route
        task_size = 1 if uses_surrogate else cost.count_models_per_task(engine.likelihood)
        task_rows = _split_evenly(route_rows, task_size)
        tasks = []
        for rows in task_rows:
            batch = engine.build_batch(integrals.include[rows], integrals.log_scale[rows])
            batch = replace(batch, surrogate=surrogate if uses_surrogate else None)
            tasks.append(
                (batch, integration_options, integrals.tolerance[rows], integrals.min_points[rows])
            )
        parts = run_tasks(
            integrate,
            tasks,
            n_jobs=integration_options.n_jobs,
        )
        result.assign_rows(route_rows, Evidence.concatenate(parts))


def _split_evenly(items: np.ndarray, max_size: int) -> list[np.ndarray]:
    return np.array_split(items, math.ceil(len(items) / max_size))


def _build_table(log_bf: Array, error: Array | float) -> Evidence:
    rows = np.arange(log_bf.size).reshape(log_bf.shape)
    return Evidence.from_exact(log_bf.ravel(), np.ravel(error))[rows]
