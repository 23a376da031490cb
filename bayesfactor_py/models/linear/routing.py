"""Select the cheapest valid integrator for each linear model."""

from typing import NamedTuple

import numpy as np

from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.linear import cost
from bayesfactor_py.models.linear.engine import LinearEngine
from bayesfactor_py.models.linear.strata import StrataStatistics, StratifiedDesign
from bayesfactor_py.models.linear.strata_integration import is_quadrature_efficient
from bayesfactor_py.models.linear.surrogate import Surrogate
from bayesfactor_py.models.routes import Route
from bayesfactor_py.numerics.arrays import Array, Ints, Mask

# Quadrature divides the tolerance by these. For one prior and orthogonal terms, digits are cheap.
_STRICTNESS_IF_CHEAP = 25
_STRICTNESS = 3
_STRICTNESS_FOR_MANY_RESPONSES = 2

_METHOD_ROUTES = frozendict(laplace=Route.LAPLACE, simple=Route.PRIOR_SAMPLING)


class StrataInputs(NamedTuple):
    """The strata, their sums for each row of prior scales, and the quadrature's tolerance."""

    strata: StratifiedDesign
    sums: StrataStatistics
    tolerance: float


class RoutePlan(NamedTuple):
    """Each model's `Route`, which is 0 for the null model, and what the selection computed."""

    routes: Ints
    strata_inputs: StrataInputs | None = None
    surrogate: Surrogate | None = None


def select_routes(
    engine: LinearEngine,
    include: Mask,
    log_scales: Array,
    integration_options: IntegrationOptions,
    responses: Array | None = None,
) -> RoutePlan:
    """Select a route for each model (m, terms), under prior scales (k, terms).

    With `responses` (rows, k), each has its own row of scales, and all models take one route:
    `STRATA`, `POOLED_RESPONSES`, or `IMPORTANCE` to say that each response needs its own call.
    Otherwise each rule below overrides those before it.
    """
    allowed = engine.routes
    if integration_options.routes is not None:
        allowed &= integration_options.routes
    may_use_strata = integration_options.method == "auto" and Route.STRATA in allowed
    route = _METHOD_ROUTES.get(integration_options.method, Route.IMPORTANCE)
    routes = np.full(len(include), route if route in engine.routes else Route.IMPORTANCE, np.intp)

    if responses is not None:
        if may_use_strata and (
            inputs := _prepare_strata(engine, include, log_scales, integration_options, responses)
        ):
            return RoutePlan(np.full_like(routes, Route.STRATA), inputs)
        is_poolable = cost.is_pooling_worthwhile(engine.layout, integration_options.tolerance)
        has_many = len(log_scales) >= cost.MIN_POOLED_RESPONSES
        if Route.POOLED_RESPONSES in allowed and is_poolable and has_many:
            routes[:] = Route.POOLED_RESPONSES
        return RoutePlan(routes)

    term_count = include.sum(axis=1)
    has_factors = (include & ~engine.layout.is_covariate).any(axis=1)
    if Route.QUADRATURE in allowed:
        routes[term_count == 1] = Route.QUADRATURE
    if Route.REGRESSION in allowed:
        routes[~has_factors] = Route.REGRESSION
    if not engine.has_covariance_axes:
        routes[term_count == 0] = 0
    if not has_factors.any():
        return RoutePlan(routes)

    if may_use_strata and (
        inputs := _prepare_strata(engine, include[has_factors], log_scales, integration_options)
    ):
        routes[has_factors] = Route.STRATA
        return RoutePlan(routes, inputs)

    has_all_groupings = engine.can_use_common_points(include) & (routes == Route.IMPORTANCE)
    if not has_all_groupings.any():
        return RoutePlan(routes)
    if Route.COMMON_RANDOM_NUMBERS in allowed:
        routes[has_all_groupings] = Route.COMMON_RANDOM_NUMBERS
    surrogate = None
    if Route.SURROGATE in allowed:
        ignore_cost = integration_options.routes is not None
        surrogate = engine.get_surrogate(ignore_cost=ignore_cost)
    if surrogate is not None:
        routes[has_all_groupings] |= Route.SURROGATE
    return RoutePlan(routes, surrogate=surrogate)


def _prepare_strata(
    engine: LinearEngine,
    include: Mask,
    log_scales: Array,
    integration_options: IntegrationOptions,
    responses: Array | None = None,
) -> StrataInputs | None:
    """Return None unless the design has strata and their quadrature is faster than sampling."""
    strata = engine.strata
    if strata is None:
        return None
    if responses is not None:
        sums = strata.compute_statistics(engine.projection, responses)
        tolerance = integration_options.tolerance / _STRICTNESS_FOR_MANY_RESPONSES
        grids = [np.arange(len(log_scales))]
    else:
        sums = strata.compute_statistics(engine.projection, engine.response[:, None])
        sums = sums.take_cases(np.zeros(len(log_scales), np.intp))
        is_cheap = len(log_scales) == 1 and strata.is_orthogonal
        tolerance = integration_options.tolerance / (
            _STRICTNESS_IF_CHEAP if is_cheap else _STRICTNESS
        )
        grids = group_scales_by_grid(strata, len(log_scales))
    is_faster = all(
        is_quadrature_efficient(strata, sums.take_cases(rows), log_scales[rows], include, tolerance)
        for rows in grids
    )
    return StrataInputs(strata, sums, tolerance) if is_faster else None


def group_scales_by_grid(strata: StratifiedDesign, scale_count: int) -> list[Ints]:
    """Return the rows of prior scales that share a grid. With blocks, one would be too wide."""
    rows = np.arange(scale_count)
    return [rows] if strata.is_orthogonal else list(rows[:, None])
