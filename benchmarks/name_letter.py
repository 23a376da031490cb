"""nle_test against JAGS with the settings of Dyjas et al. (2012), and its scaling in units."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayesfactor_py import datasets, nle_test
from benchmarks.harness import (
    format_duration,
    format_ratio,
    has_r,
    measure_time,
    print_table,
    run_r,
)
from tests.oracles.name_letter import compute_large_sample_log_bf

FORMULA = "matches | population ~ baseline"
JAGS_SCRIPT = """
model <- "model {
  for (i in 1:length(k)) {
    k[i] ~ dbin(phi(offset[i] + alpha[i]), n[i])
    alpha[i] ~ dnorm(delta * sigma, 1 / sigma^2)
  }
  sigma ~ dunif(0, 10)
  delta ~ dnorm(0, 1)
}"
values <- list(k = data$matches, n = data$population, offset = qnorm(data$baseline))
time <- measure_seconds({
  chains <- jags.model(textConnection(model), values, list(sigma = 0.5), n.chains = 5, quiet = TRUE)
  update(chains, 19000, progress.bar = "none")  # 20,000 with the adaptation
  delta <- unlist(coda.samples(chains, "delta", 30000, progress.bar = "none"))
  bf <- dnorm(0) / logspline::dlogspline(0, logspline::logspline(delta))
})
write_result(seconds = time, bf = bf)
"""


def _benchmark_cities() -> Iterator[list[str]]:
    for name in ("saint_cities", "surname_cities"):
        data = datasets.load(name)
        seconds, result = measure_time(partial(nle_test, FORMULA, data))
        jags_columns = ["not run", "", ""]
        if has_r("rjags") and has_r("logspline"):
            r_result = run_r(JAGS_SCRIPT, data, "rjags")
            jags_columns = [
                format_duration(r_result["seconds"]),
                f"{r_result['bf']:.4g}",
                format_ratio(r_result["seconds"], seconds),
            ]
        yield [name, format_duration(seconds), f"{float(result):.4g}", *jags_columns]


def _benchmark_unit_counts(seed: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    for unit_count in (300, 3000, 30_000):
        baseline, trials = (
            rng.uniform(0.05, 0.3, unit_count),
            rng.integers(3000, 300_000, unit_count),
        )
        matches = rng.binomial(trials, ndtr(ndtri(baseline) + rng.normal(0.03, 0.2, unit_count)))
        data = pd.DataFrame({"matches": matches, "population": trials, "baseline": baseline})
        seconds, result = measure_time(partial(nle_test, FORMULA, data))
        delta = (
            result.posterior(units=False)["delta"].mean()
            + np.arange(-7, 7.1, 0.7) / unit_count**0.5
        )
        sigma = 0.2 * (1 + np.arange(-9, 14, 0.6) / unit_count**0.5)
        reference_log_bf = compute_large_sample_log_bf(data, delta, sigma)
        absolute_error = f"{abs(result.log_bf[0] - reference_log_bf):.0e}"
        yield [
            f"{unit_count:,}",
            format_duration(seconds),
            format_duration(seconds / unit_count),
            f"{result.error[0]:.0e}",
            absolute_error,
        ]


def main(seed: int) -> None:
    print_table(["Data", "Ours", "Our BF", "JAGS", "Its BF", "Faster by"], _benchmark_cities())
    print_table(
        ["Units", "Time", "Per unit", "Stated error", "Off brute force by, in log BF"],
        _benchmark_unit_counts(seed),
    )
