"""The cost of checking assumptions, and of relaxing them, beside nlme and lme4."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from bayesfactor_py import anovaBF, datasets, generalTestBF, ttestBF
from benchmarks.harness import format_duration, has_r, measure_time, print_table, run_r
from tests.helpers import load_test_data
from tests.oracles import violations

CLASSICAL = {"equal_var": True, "sphericity": True, "correlated": False}
FIXED_TERMS = ["1", "g", "t", "g + t", "g * t"]
NLME_SCRIPT = """
data$visit <- as.integer(factor(data$t)); data$t <- factor(data$t); data$g <- factor(data$g)
fit <- function(terms) gls(
  as.formula(paste("y ~", terms)), data, corSymm(form = ~ visit | s), varIdent(form = ~ 1 | t),
  method = "ML", control = glsControl(maxIter = 200, msMaxIter = 200, returnObject = TRUE))
write_result(seconds = measure_seconds(for (terms in parameters$terms) try(fit(terms), TRUE)))
"""
LME4_SCRIPT = """
if (!is.null(data$g)) data$g <- factor(data$g)
fit <- function(terms) suppressWarnings(suppressMessages(
  lmer(as.formula(paste("y ~", terms, "+ (t | s)")), data, REML = FALSE)))
invisible(fit("1"))
write_result(seconds = measure_seconds(for (terms in parameters$terms) fit(terms)))
"""


def iter_overhead_rows(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    paper = partial(anovaBF, "rt ~ a*d*p + s", datasets.load("less_than_five"), "s")
    t_test = partial(ttestBF, rng.normal(size=15), rng.normal(size=100))
    pairs: dict[str, tuple[Callable, Callable]] = {
        "Deciding: the paper's example": (paper, partial(paper, **CLASSICAL)),
        "Deciding: a t test": (t_test, partial(t_test, equal_var=True)),
    }
    for name, simulate in {
        "Variances: 2×2": violations.simulate_factorial,
        "Unstructured: two groups, 8 visits": violations.simulate_growth,
        "Unstructured: 10 visits, 10 trials": partial(
            violations.simulate_random_walk, trial_count=10
        ),
    }.items():
        fit = simulate(rng, True, 4).fit
        pairs[name] = fit, partial(fit, **CLASSICAL)
    for name, calls in pairs.items():
        default, classical = (measure_time(call)[0] for call in calls)
        yield [
            name,
            format_duration(default),
            format_duration(classical),
            f"{default / classical:.1f}",
        ]


def iter_peer_rows(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    names = {"weight": "y", "Reaction": "y", "Time": "t", "Days": "t", "Diet": "g"}
    names |= {"Chick": "s", "Subject": "s"}
    chicks, sleep = (load_test_data(n).rename(columns=names) for n in ("ChickWeight", "sleepstudy"))
    trial = violations.simulate_growth(rng, True, 4, sizes=(25, 25), dropout=0.05).fit.args[1]
    large = violations.simulate_correlated_slopes(rng, True, 4, sizes=(300, 700)).fit.args[1]

    def compare(name: str, fit: Callable, data: pd.DataFrame, peer: str) -> list[str]:
        seconds = measure_time(partial(fit, data))[0]
        terms = FIXED_TERMS if "g" in data else ["1", "t"]
        script = NLME_SCRIPT if peer == "nlme" else LME4_SCRIPT
        peer_seconds = run_r(script, data, peer, terms=terms)["seconds"]
        durations = map(format_duration, (seconds, peer_seconds))
        return [name, peer, *durations, f"{seconds / peer_seconds:.2g}"]

    repeated = partial(anovaBF, "y ~ g*C(t) + s", whichRandom="s")
    slopes = partial(generalTestBF, "y ~ C(g)*t + (t | s)")
    yield compare("50 subjects, 8 visits, dropout", repeated, trial, "nlme")
    yield compare("ChickWeight, 12 ages", repeated, chicks, "nlme")
    yield compare("sleepstudy", partial(generalTestBF, "y ~ t + (t | s)"), sleep, "lme4")
    yield compare(
        "ChickWeight, slopes, one variance", partial(slopes, equal_var=True), chicks, "lme4"
    )
    yield compare("ChickWeight, slopes, a variance for each diet", slopes, chicks, "lme4")
    yield compare("1,000 subjects, slopes, two variances", slopes, large, "lme4")


def main(seed: int) -> None:
    print_table(["Call", "Default", "Classical", "Ratio"], iter_overhead_rows(seed))
    if has_r("lme4"):
        print_table(["Data", "Peer", "Our table", "Its models once", "Ratio"], iter_peer_rows(seed))
