"""Simulated studies that break the classical assumptions in ordinary ways.

Each function takes a generator, whether to break the assumptions, and the expected t of the effect
by the matching classical test. It returns the call that a researcher would make first.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesfactor_py import anovaBF, generalTestBF, meta_ttestBF, regressionBF, ttestBF

DRAW_COUNT = 2000


class Study(NamedTuple):
    """A call, the term that it tests, and a quantity's true value and 95% interval."""

    fit: Callable
    classical_options: dict
    term: str | None
    truth: float
    compute_interval: Callable

    def get_log_bf(self, result):
        if self.term is None:
            return result.log_bf[0]
        return result.inclusion(matched=True).loc[self.term, "log_bf"]

    def is_covered(self, result):
        lower, upper = self.compute_interval(result)
        return lower < self.truth < upper


def get_largest_model(result):
    return result[max(result.labels, key=len)]


def make_table_study(fit, term, truth, by, weights, **options):
    def compute_interval(result):
        table = get_largest_model(result).contrasts(by, weights, iterations=DRAW_COUNT, **options)
        return table[["lower", "upper"]].iloc[-1]

    return Study(fit, {"random_slopes": False}, term, truth, compute_interval)


def make_slope_study(fit, classical_options, slope):
    def compute_interval(result):
        return get_largest_model(result).effects(iterations=DRAW_COUNT)[["lower", "upper"]].iloc[0]

    return Study(fit, classical_options, None, slope, compute_interval)


def compute_draw_interval(result, column):
    return result.posterior(iterations=DRAW_COUNT).to_frame()[column].quantile([0.025, 0.975])


def make_design(group_sizes, **within_sizes):
    shape = {"s": sum(group_sizes), **within_sizes}
    data = pd.DataFrame(np.indices(shape.values()).reshape(len(shape), -1).T, columns=[*shape])
    return data.assign(g=np.repeat(range(len(group_sizes)), group_sizes)[data["s"]])


def simulate_two_samples(rng, is_violated, t, sizes=(15, 100), sd=3):
    sd = sd if is_violated else 1
    difference = t * np.sqrt(sd**2 / sizes[0] + 1 / sizes[1])
    fit = partial(ttestBF, rng.normal(difference, sd, sizes[0]), rng.normal(size=sizes[1]))
    compute_interval = partial(compute_draw_interval, column="beta (x - y)")
    return Study(fit, {"equal_var": True}, None, difference, compute_interval)


def simulate_one_way(rng, is_violated, t, sizes=(10, 40, 60), sd=4):
    data = make_design(sizes)
    sd = sd if is_violated else 1
    difference = t * np.sqrt(sd**2 / sizes[0] + 1 / sizes[1])
    data["y"] = np.where(
        data["g"] == 0, rng.normal(difference, sd, len(data)), rng.normal(size=len(data))
    )
    return make_table_study(
        partial(anovaBF, "y ~ g", data), None, difference, "g", {"0": 1, "1": -1}
    )


def simulate_factorial(rng, is_violated, t, sizes=(12, 60, 60, 60), sd=3):
    data = make_design(sizes).eval("a = g // 2").eval("b = g % 2")
    sds = np.array([sd if is_violated else 1, 1, 1, 1])
    interaction = t * np.sqrt((sds**2 / sizes).sum())
    data["y"] = rng.normal(interaction / 4 * np.array([1, -1, -1, 1])[data["g"]], sds[data["g"]])
    weights = {"0:0": 1, "0:1": -1, "1:0": -1, "1:1": 1}
    return make_table_study(
        partial(anovaBF, "y ~ a*b", data), "a:b", interaction, ["a", "b"], weights
    )


def simulate_growth(
    rng, is_violated, t, sizes=(15, 15), visit_count=8, slope_sd=0.6, sd=1, dropout=0.0
):
    """Time is a factor. Each subject has a linear trend, and `sd` scales the first group."""
    data = make_design(sizes, t=visit_count)
    slope_sd, sd = (slope_sd, sd) if is_violated else (0, 1)
    intercepts, slopes = rng.normal(0, [[1], [slope_sd]], (2, sum(sizes)))
    noise = intercepts[data["s"]] + slopes[data["s"]] * data["t"] + rng.normal(0, 0.7, len(data))
    score_variance = slope_sd**2 + 0.49 / (visit_count * np.var(range(visit_count)))
    retention = (1 - dropout) ** (visit_count / 2)
    slope = t * np.sqrt(score_variance * (sd**2 / sizes[0] + 1 / sizes[1]) / retention)
    data["y"] = np.where(data["g"] == 0, sd * noise, noise) + slope * data["t"] * (0.5 - data["g"])
    if dropout:
        data = data[data["t"] <= rng.geometric(dropout, sum(sizes))[data["s"]]]
    last = visit_count - 1
    weights = {f"0:{last}": 1, "0:0": -1, f"1:{last}": -1, "1:0": 1}
    fit = partial(anovaBF, "y ~ g*t + s", data, "s")
    return make_table_study(fit, "g:t", slope * last, ["g", "t"], weights)


def simulate_random_walk(rng, is_violated, t, subject_count=30, visit_count=10, trial_count=1):
    data = make_design([subject_count], t=visit_count, trial=trial_count)
    visits = np.arange(visit_count)
    covariance = np.minimum.outer(visits, visits) + 1.0 if is_violated else 1 + np.eye(visit_count)
    paths = rng.normal(size=(subject_count, visit_count)) @ np.linalg.cholesky(covariance).T
    trend = visits - visits.mean()
    slope = (
        t * np.sqrt(trend @ (covariance @ trend + 0.09 * trend) / subject_count) / (trend @ trend)
    )
    noise = rng.normal(0, 0.3 * np.sqrt(trial_count), len(data))
    data["y"] = paths[data["s"], data["t"]] + slope * data["t"] + noise
    fit = partial(anovaBF, "y ~ C(t) + s", data, "s")
    return make_table_study(fit, None, slope * visits[-1], "t", {"0": -1, str(visits[-1]): 1})


class ContrastStudy(Study):
    def get_log_bf(self, result):
        return result.contrast_test("t", "linear")["log_bf"].iloc[0]


def simulate_linear_contrast(rng, is_violated, t):
    return ContrastStudy(*simulate_random_walk(rng, is_violated, t, visit_count=5))


def simulate_correlated_slopes(rng, is_violated, t, sizes=(12, 28), visit_count=6):
    """Time is a covariate. Higher subjects grow faster, and the first group varies more."""
    data = make_design(sizes, t=visit_count)
    time = data["t"] - (visit_count - 1) / 2
    correlation, sd = (0.9, 2) if is_violated else (0, 1)
    effects = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], sum(sizes))
    noise = (
        effects[data["s"], 0] + 0.4 * effects[data["s"], 1] * time + rng.normal(0, 0.7, len(data))
    )
    score_variance = 0.16 + 0.49 / (visit_count * np.var(range(visit_count)))
    slope = t * np.sqrt(score_variance * (sd**2 / sizes[0] + 1 / sizes[1]))
    data["y"] = np.where(data["g"] == 0, sd * noise, noise) + slope * data["t"] * (0.5 - data["g"])
    fit = partial(generalTestBF, "y ~ C(g)*t + (t | s)", data)
    study = make_table_study(fit, "g:t", slope * 5, "g", {"0": 1, "1": -1}, at={"t": 5})
    return study._replace(classical_options={"equal_var": True, "correlated": False})


def simulate_skewed_predictor(rng, is_violated, t, row_count=100):
    x = rng.lognormal(0, 0.6, row_count)
    sds = x if is_violated else np.ones(row_count)
    slope = t * np.linalg.norm((x - x.mean()) * sds) / (row_count * x.var())
    fit = partial(regressionBF, "y ~ x", pd.DataFrame({"x": x, "y": rng.normal(slope * x, sds)}))
    return make_slope_study(fit, {"equal_var": True}, slope)


def simulate_overdispersed(rng, is_violated, t, is_regression=False, row_count=40, trial_count=50):
    x = rng.normal(size=row_count) if is_regression else np.arange(row_count) % 2 - 0.5
    sd = 0.8 * is_violated
    slope = t * np.sqrt((sd**2 + 4.5 / trial_count) / (row_count * x.var()))
    counts = rng.binomial(trial_count, special.expit(rng.normal(slope * x, sd)))
    data = pd.DataFrame({"x": x, "k": counts, "n": trial_count})
    if is_regression:
        fit = partial(regressionBF, "k | n ~ x", data, tolerance=0.05)
        return make_slope_study(fit, {"overdispersion": False}, slope)
    fit = partial(anovaBF, "k | n ~ x", data, tolerance=0.05)
    return make_table_study(fit, None, -slope, "x", None, scale="link")


def simulate_meta_analysis(rng, is_violated, t, study_count=12, size=120):
    tau = 0.35 * is_violated
    delta = t * np.sqrt((tau**2 + 1 / size) / study_count)
    z = rng.normal(rng.normal(delta, tau, study_count) * np.sqrt(size))
    statistics = z / np.sqrt(rng.chisquare(size - 1, study_count) / (size - 1))
    fit = partial(meta_ttestBF, statistics, np.full(study_count, size))
    compute_interval = partial(compute_draw_interval, column="delta")
    return Study(fit, {"heterogeneity": False}, None, delta, compute_interval)


SCENARIOS = {
    "Two samples: 15 and 100, SDs 3 and 1": simulate_two_samples,
    "Two samples: 6 and 30": partial(simulate_two_samples, sizes=(6, 30)),
    "One way: 10, 40 and 60, SDs 4, 1 and 1": simulate_one_way,
    "2×2: a cell of 12 with 3 times the SD": simulate_factorial,
    "Patients: 12 and 48, two visits, SDs 3 and 1": partial(
        simulate_growth, sizes=(12, 48), visit_count=2, slope_sd=0, sd=3
    ),
    "Skewed predictor: 100 rows, SD ∝ x": simulate_skewed_predictor,
    "Skewed predictor: 30 rows": partial(simulate_skewed_predictor, row_count=30),
    "Growth: 2×15 subjects, 8 visits": simulate_growth,
    "Growth: 2×6 subjects, 5 visits": partial(simulate_growth, sizes=(6, 6), visit_count=5),
    "Growth: 2×25 subjects, dropout": partial(simulate_growth, sizes=(25, 25), dropout=0.05),
    "Growth, dropout and SDs 3 and 1: 12 and 48": partial(
        simulate_growth, sizes=(12, 48), visit_count=5, sd=3, dropout=0.05
    ),
    "Correlated slopes and SDs 2 and 1: 12 and 28": simulate_correlated_slopes,
    "Random walk: 30 subjects, 10 visits": simulate_random_walk,
    "Random walk: 12 subjects, 20 visits": partial(
        simulate_random_walk, subject_count=12, visit_count=20
    ),
    "Random walk with 10 trials": partial(simulate_random_walk, trial_count=10),
    "Random walk: the linear contrast": simulate_linear_contrast,
    "Overdispersed counts: two groups": simulate_overdispersed,
    "Overdispersed counts: regression": partial(simulate_overdispersed, is_regression=True),
    "12 heterogeneous studies": simulate_meta_analysis,
    "5 heterogeneous studies": partial(simulate_meta_analysis, study_count=5),
}
