"""Binary and ordinal outcomes: timings against Stan and lme4, and on other designs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py import anovaBF, regressionBF
from benchmarks.harness import (
    format_duration,
    format_percent,
    format_ratio,
    has_r,
    measure_time,
    print_table,
    run_r,
)
from tests.oracles.repeated_measures import (
    ONE_FACTOR,
    TWO_BY_TWO,
    RepeatedMeasuresDesign,
    simulate_outcomes,
)

DATA_DIRECTORY = Path(__file__).parent.parent / "tests" / "data"
DRAWS_PER_CHAIN = 10_000  # of each of four chains, half of them warm-up

# name: (file, formula, random factors, slopes, fraction of the draws that Stan runs)
COMPARISON_JOBS = {
    "cbpp": ("cbpp.csv", "incidence | size ~ period + herd", ["herd"], False, 1),
    "stroop_accuracy": (
        "stroop_accuracy.csv",
        "correct | trials ~ condition*congruency + pno",
        ["pno"],
        True,
        0.2,
    ),
    "VerbAgg": ("VerbAgg.csv.gz", "r2 ~ btype*situ + id + item", ["id", "item"], False, 0.04),
}

STAN_SCRIPT = """
library(bridgesampling); library(Matrix)
program <- "
data {
  int N; int P; int G; int E; int y[N]; int n[N]; int term_index[P]; vector[G] r;
  vector[E] w; int v[E]; int u[N + 1];
}
parameters { real mu; vector[P] z; vector<lower=0>[G] g; }
model {
  vector[P] theta = pi() / sqrt(3) * sqrt(g[term_index]) .* z;
  target += logistic_lpdf(mu | 0, 1) + std_normal_lpdf(z) + inv_gamma_lpdf(g | 0.5, r .* r / 2);
  target += binomial_logit_lpmf(y | n, mu + csr_matrix_times_vector(N, P, w, v, u, theta));
}"
model <- stan_model(model_code = program, boost_lib = "/usr/include")
encode_factor <- function(name) {
  f <- factor(data[[name]])
  if (name %in% parameters$random) return(diag(nlevels(f))[f, , drop = FALSE])
  contr.poly(nlevels(f))[f, , drop = FALSE]
}
multiply_rowwise <- function(a, b) t(as.matrix(KhatriRao(t(a), t(b))))
fit <- function(label) {
  terms <- strsplit(strsplit(label, " + ", fixed = TRUE)[[1]], ":")
  blocks <- lapply(terms, function(term) Reduce(multiply_rowwise, lapply(term, encode_factor)))
  x <- extract_sparse_parts(do.call(cbind, blocks))
  term_index <- rep(seq_along(blocks), sapply(blocks, ncol))
  is_random <- sapply(terms, function(term) any(term %in% parameters$random))
  r <- ifelse(is_random, ifelse(lengths(terms) > 1, parameters$slope, 1), 0.5)
  stan_data <- c(x, list(N = nrow(data), P = length(term_index), G = length(r),
                         E = length(x$w), y = data$y, n = data$n, term_index = term_index,
                         r = as.array(r)))
  measure_seconds({
    stan_fit <- sampling(model, stan_data, chains = 4, iter = parameters$draws, refresh = 0,
                         seed = 1)
    bridge_sampler(stan_fit, silent = TRUE, maxiter = 100)
  })
}
write_result(seconds = sum(suppressWarnings(sapply(parameters$labels, fit))))
"""
GLMER_SCRIPT = """
fit <- function(fixed) {
  formula <- as.formula(paste("cbind(y, n - y) ~", fixed, "+", parameters$bars))
  measure_seconds(glmer(formula, data, binomial))
}
write_result(seconds = sum(suppressMessages(suppressWarnings(sapply(parameters$fixed, fit)))))
"""


def _benchmark_against_r(name: str) -> list[str]:
    file, formula, random, slopes, draw_fraction = COMPARISON_JOBS[name]
    data = pd.read_csv(DATA_DIRECTORY / file)
    seconds, result = measure_time(
        lambda: anovaBF(formula, data, random, random_slopes=slopes, n_jobs=1), 8
    )
    row = [name, str(len(result) + 1), format_duration(seconds), format_percent(result.error.max())]

    count, *trials = formula.split(" ~ ")[0].split(" | ")
    counts = data.assign(n=data[trials[0]] if trials else 1)
    counts["y"] = data[count] if trials else pd.factorize(data[count], sort=True)[0]
    counts = counts.assign(**{f: "x" + data[f].astype(str) for f in ["period"] if f in data})
    labels = [*result.labels, result.denominator]
    if has_r("rstan"):
        slope = np.mean(1 / counts["n"]) ** 0.5
        parameters = {
            "labels": labels,
            "random": random,
            "slope": slope,
            "draws": int(draw_fraction * DRAWS_PER_CHAIN),
        }
        stan_seconds = run_r(STAN_SCRIPT, counts, "rstan", **parameters)["seconds"] / draw_fraction
        row += [
            format_duration(stan_seconds) + " (extrapolated)" * (draw_fraction < 1),
            format_ratio(stan_seconds, seconds),
        ]
    else:
        row += ["not run", ""]
    if has_r("lme4"):
        fixed = [label.removesuffix(result.denominator) + "1" for label in labels]
        bars = " + ".join(f"(1 | {term})" for term in result.denominator.split(" + "))
        row.append(
            format_duration(run_r(GLMER_SCRIPT, counts, "lme4", fixed=fixed, bars=bars)["seconds"])
        )
    return row


def _build_jobs(seed: int) -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(seed)

    def build_factorial_job(
        design: RepeatedMeasuresDesign, category_count: int = 2
    ) -> Callable[[], Any]:
        data, y = simulate_outcomes(design, 1, 0.8, category_count, rng)
        random = ["s", "item"] if design.item_count else ["s"]
        formula = "y ~ " + " + ".join(["*".join(design.within), *random])
        return partial(anovaBF, formula, data.assign(y=y), random, family="ordinal", n_jobs=1)

    def build_regression_job(row_count: int) -> Callable[[], Any]:
        data = pd.DataFrame(rng.normal(size=(row_count, 10))).add_prefix("x")
        data["y"] = data["x0"] + data["x1"] / 2 + rng.logistic(size=row_count) > 0
        return partial(regressionBF, "y ~ .", data, n_jobs=1)

    return {
        "60 subjects by 40 items, all slopes": build_factorial_job(
            RepeatedMeasuresDesign(60, TWO_BY_TWO, item_count=40, slope_sd=0.2)
        ),
        "… ten times the subjects": build_factorial_job(
            RepeatedMeasuresDesign(600, TWO_BY_TWO, item_count=40, slope_sd=0.2)
        ),
        "40 subjects, 2×2×2, all slopes": build_factorial_job(
            RepeatedMeasuresDesign(40, TWO_BY_TWO | {"c": 2}, 20, 0.2)
        ),
        "500 subjects, 2 levels, 10 trials, slopes": build_factorial_job(
            RepeatedMeasuresDesign(500, ONE_FACTOR, 10, 0.2)
        ),
        "… 5,000 subjects": build_factorial_job(RepeatedMeasuresDesign(5000, ONE_FACTOR, 10, 0.2)),
        "250 subjects, 2×2, 100,000 trials": build_factorial_job(
            RepeatedMeasuresDesign(250, TWO_BY_TWO, 100, 0.2)
        ),
        "… ten times the trials": build_factorial_job(
            RepeatedMeasuresDesign(250, TWO_BY_TWO, 1000, 0.2)
        ),
        "A 7-point scale, 60 subjects, 2×2, 8 ratings": build_factorial_job(
            RepeatedMeasuresDesign(60, TWO_BY_TWO, 8, 0.2), 7
        ),
        "10 predictors, 500 rows": build_regression_job(500),
        "… ten times the rows": build_regression_job(5000),
    }


def _benchmark_job(name: str, call: Callable[[], Any]) -> list[str]:
    seconds, result = measure_time(call)
    return [name, f"{len(result):,}", format_duration(seconds), format_percent(result.error.max())]


def main(seed: int) -> None:
    header = ["Data", "Models", "Ours", "Our largest error", "Stan", "Faster by", "glmer"]
    print_table(header, map(_benchmark_against_r, COMPARISON_JOBS))
    rows = (_benchmark_job(name, call) for name, call in _build_jobs(seed).items())
    print_table(["Job, on one core", "Models", "Time", "Largest stated error"], rows)
