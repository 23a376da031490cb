"""Count outcomes: false positive rates, growth in time, and Stan with bridge sampling."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bayesfactor_py import anovaBF, generalTestBF
from benchmarks.harness import (
    format_duration,
    format_ratio,
    has_r,
    measure_time,
    print_table,
    run_r,
)
from tests.helpers import load_test_data
from tests.oracles.counts import COUNT_NOISES, simulate_count_study

STUDY_COUNT = 100
DESIGNS = {
    "between": {"is_between": True},
    "within": {},
    "within, slopes": {"slope_sd": 0.7},
}
DRAWS_PER_CHAIN = 10_000  # of each of four chains, half of them warm-up

STAN_SCRIPT = """
library(bridgesampling)
program <- "
data { int N; int P; int S; int y[N]; int s[N]; matrix[N, P] x; real r_fixed; real r_random; }
parameters { real mu; vector[P] b; vector[S] z; real<lower=0> g; real<lower=0> root; }
model {
  vector[N] eta = mu + sqrt(g) * z[s];
  if (P > 0) eta += x * b;
  target += cauchy_lpdf(b | 0, r_fixed) + exponential_lpdf(root | 1);
  target += std_normal_lpdf(z) + inv_gamma_lpdf(g | 0.5, square(r_random) / 2);
  target += neg_binomial_2_log_lpmf(y | eta, inv_square(root));
}"
model <- stan_model(model_code = program, boost_lib = "/usr/include")
fit <- function(p) {
  x <- matrix((as.integer(data$trt) - 1.5) * sqrt(2))[, seq_len(p), drop = FALSE]
  stan_data <- c(parameters, list(N = nrow(data), P = p, S = max(data$subject), y = data$y,
                                  s = data$subject, x = x))
  stan_fit <- sampling(model, stan_data, chains = 4, iter = parameters$draws, refresh = 0, seed = 1)
  bridge_sampler(stan_fit, silent = TRUE)$logml
}
seconds <- measure_seconds(log_bf <- suppressWarnings(fit(1) - fit(0)))
write_result(seconds = seconds, log_bf = log_bf)
"""

fit_study = partial(anovaBF, "y ~ a + s", whichRandom="s", family="count", n_jobs=1)


def iter_calibration_rows(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    for noise in COUNT_NOISES:
        row = [noise]
        for design in DESIGNS.values():
            studies = (simulate_count_study(rng, noise, **design) for _ in range(STUDY_COUNT))
            bf = np.array([fit_study(data, tolerance=0.05).bf[0] for data in studies])
            row.append(f"{100 * np.mean(bf > 10):.0f}")
        yield row


def iter_growth_rows(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    for subjects, trials in [(50, 10), (50, 100), (500, 10)]:
        data = simulate_count_study(
            rng, "negative binomial", subjects=subjects, trials=trials, slope_sd=0.3
        )
        seconds, _ = measure_time(partial(fit_study, data), clock=time.process_time)
        yield [f"{subjects:,}", f"{len(data):,}", format_duration(seconds)]


def compare_with_stan(data: pd.DataFrame) -> list[str]:
    formula = "y ~ trt + (1 | subject)"
    call = partial(generalTestBF, formula, data, family="count", effect_unit="row", n_jobs=1)
    seconds, result = measure_time(call)
    stan = run_r(STAN_SCRIPT, data, "rstan", r_fixed=0.5, r_random=1, draws=DRAWS_PER_CHAIN)
    return [
        format_duration(seconds),
        f"{result.log_bf[0]:.3f}",
        format_duration(stan["seconds"]),
        f"{stan['log_bf']:.3f}",
        format_ratio(stan["seconds"], seconds),
    ]


def main(seed: int) -> None:
    print_table(["% over BF = 10", *DESIGNS], iter_calibration_rows(seed))
    print_table(["Subjects", "Rows", "Time"], iter_growth_rows(seed))
    if has_r("rstan"):
        header = ["Ours", "Our log BF", "Stan", "Its log BF", "Faster by"]
        print_table(header, [compare_with_stan(load_test_data("epil"))])
