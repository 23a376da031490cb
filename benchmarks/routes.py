"""Time each route of the linear engine against the next more general one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesfactor_py import LinearBayesFactor, anovaBF, datasets, generalTestBF, regressionBF
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.routes import Route
from benchmarks.harness import format_duration, format_ratio, measure_time, print_table
from benchmarks.workloads import REALISTIC_WORKLOADS, WORKLOADS
from tests.oracles.experiments import simulate_experiment

_RESPONSE_COUNT = 200  # enough to repay the pooled proposal's pilots


def _fit_workload(name: str, seed: int) -> LinearBayesFactor:
    formula, random, data = (WORKLOADS | REALISTIC_WORKLOADS)[name](seed)
    return anovaBF(formula, data, random, random_slopes=False if name in WORKLOADS else "auto")


def _refit_models(result: LinearBayesFactor, routes: Route | None) -> Route:
    """Refit from a copy of the analysis, which has no cached statistics; return the routes used."""
    options = IntegrationOptions(routes=routes, n_jobs=1, progress=False)
    analysis = replace(result.comparison.largest_analysis)
    evidence = Comparison.from_analysis(analysis, options).refit_models(options).evidence
    return Route(int(np.bitwise_or.reduce(evidence.route)))


def _refit_responses(result: LinearBayesFactor, seed: int, routes: Route | None) -> Route:
    analysis = replace(result.comparison.largest_analysis)
    noise = np.random.default_rng(seed).normal(size=(len(analysis.data), _RESPONSE_COUNT))
    options = IntegrationOptions(routes=routes, n_jobs=1, progress=False)
    tolerance = np.full(len(analysis.models), options.tolerance)
    responses = analysis.data.response[:, None] + noise
    evidence, _ = analysis.compute_response_evidence(responses, options, tolerance)
    return Route(int(np.bitwise_or.reduce(evidence.route, axis=None)))


def _iter_cases(seed: int) -> Iterator[tuple[Route, str, Callable[[Route | None], Route]]]:
    puzzles = datasets.load("puzzles")
    one_way = simulate_experiment(seed, 60, {}, {"a": 4}, equal_groups=False)
    one_way["x"] = np.random.default_rng(seed).normal(size=len(one_way))
    normals = np.random.default_rng(seed).normal(size=(100, 9))
    covariates = pd.DataFrame(normals, columns=list("abcdefghy"))
    paper = anovaBF("rt ~ a*d*p + s", datasets.load("less_than_five"), "s")
    results = [
        (Route.REGRESSION, "8 covariates", regressionBF("y ~ .", covariates)),
        (Route.STRATA, "less_than_five", paper),
        (Route.STRATA, "unequal_groups", _fit_workload("unequal_groups", seed)),
        (Route.QUADRATURE, "a factor and a covariate", generalTestBF("y ~ a + x", one_way)),
        (
            Route.COMMON_RANDOM_NUMBERS,
            "puzzles, 3 rows lost",
            anovaBF("RT ~ shape*color + ID", puzzles.drop([1, 17, 30]), "ID"),
        ),
        (Route.COMMON_RANDOM_NUMBERS, "lost_cells", _fit_workload("lost_cells", seed)),
        (Route.SURROGATE, "crossed", _fit_workload("crossed", seed)),
        (Route.SURROGATE, "latin_square", _fit_workload("latin_square", seed)),
    ]
    for route, name, result in results:
        yield route, name, partial(_refit_models, result)
    incomplete = simulate_experiment(seed, 30, {"a": 2, "b": 2}, {}, lost=0.1)
    result = anovaBF("y ~ a*b + s", incomplete, "s", random_slopes=False)
    name = f"{_RESPONSE_COUNT} outcomes, 2×2, 10% lost"
    yield Route.POOLED_RESPONSES, name, partial(_refit_responses, result, seed)


def main(seed: int) -> None:
    def iter_rows() -> Iterator[list[object]]:
        for route, name, refit in _iter_cases(seed):
            seconds, used_routes = measure_time(partial(refit, None))
            assert route in used_routes, (route, name)
            # An allowed surrogate is used whatever its cost, so allow it only where it was chosen.
            other_routes = ~route & (used_routes | ~Route.SURROGATE)
            other_seconds, _ = measure_time(partial(refit, other_routes))
            durations = map(format_duration, (seconds, other_seconds))
            yield [route.name, name, *durations, format_ratio(other_seconds, seconds)]

    print_table(["Route", "Workload", "With it", "Without it", "Gain"], iter_rows())
