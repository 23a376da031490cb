"""Bayes factors from published t, r, F and R². The arrays of a call share one shape."""

import numpy as np

from bayesfactor_py.models.g_prior import compute_single_g_evidence
from bayesfactor_py.models.one_effect import ALTERNATIVE, Region
from bayesfactor_py.models.simple.correlation import (
    CorrelationTest,
    SampleCorrelation,
    StretchedBetaPrior,
    compute_two_sided_log_bf,
)
from bayesfactor_py.models.simple.priors import EffectPrior
from bayesfactor_py.models.simple.samples import PublishedStudies
from bayesfactor_py.models.simple.t import CauchyPrior, TTest, compute_t_evidence
from bayesfactor_py.models.simple.t_likelihood import TLikelihood
from bayesfactor_py.numerics.arrays import Array, iter_batches
from bayesfactor_py.numerics.evidence import Evidence

_FLOATS_PER_INTEGRAL = 2000  # a few arrays of a hundred nodes, overestimated to fit in cache


def build_t_likelihood(t: Array, n1: Array, n2: Array) -> TLikelihood:
    """Build the likelihood from `t` and sample sizes. `n2` is 0 for one sample or for pairs."""
    is_two_sample = n2 > 0
    total = n1 + n2
    effective_n = n1 - is_two_sample * n1 * n1 / total  # for two samples, n1 n2 / (n1 + n2)
    df = total - 1 - is_two_sample
    return TLikelihood(t.ravel(), effective_n.ravel(), df.ravel())


def compute_evidence_from_t(
    statistics: TLikelihood, prior: EffectPrior, region: Region
) -> Evidence:
    """Compute a separate Bayes factor for each t statistic."""
    if region is None and isinstance(prior, CauchyPrior):
        return compute_t_evidence(statistics.t, statistics.n, statistics.df, prior.rscale)
    rows = []
    for t, n, df in zip(statistics.t, statistics.n, statistics.df, strict=True):
        study = PublishedStudies(TLikelihood.from_statistic(t, n, df))
        rows.append(
            TTest(samples=study, prior=prior, regions=(region,)).compute_log_bf(ALTERNATIVE)
        )
    return Evidence.from_exact([row.value for row in rows], [row.error for row in rows])


def compute_evidence_from_r(r: Array, n: Array, prior: EffectPrior, region: Region) -> Evidence:
    """Compute a separate Bayes factor for each entry of the vectors `r` (|r| < 1) and `n`."""
    log_bf, error = np.empty((2, len(r)))
    if region is None and isinstance(prior, StretchedBetaPrior):
        unexplained = (1 - r) * (1 + r)
        for batch_slice in iter_batches(len(r), _FLOATS_PER_INTEGRAL):
            log_bf[batch_slice], error[batch_slice] = compute_two_sided_log_bf(
                n[batch_slice], unexplained[batch_slice], prior.rscale
            )
        return Evidence.from_exact(log_bf, error)
    for row, (value, pair_count) in enumerate(zip(r.tolist(), n.tolist(), strict=True)):
        sample = SampleCorrelation(int(pair_count), 1 - value, 1 + value)
        test = CorrelationTest(sample=sample, prior=prior, regions=(region,))
        log_bf[row], error[row] = test.compute_log_bf(ALTERNATIVE)
    return Evidence.from_exact(log_bf, error)


def compute_evidence_from_f(
    f: Array, group_size: Array, group_count: Array, rscale: float
) -> Evidence:
    """Compute Bayes factors from the F statistics of balanced one-way ANOVAs."""
    # Both sums of squares are in units of the residual mean square.
    between_ss = (group_count - 1) * f
    within_ss = group_count * (group_size - 1)
    total = between_ss + within_ss
    return compute_single_g_evidence(
        effect_df=group_count - 1,
        residual_df=within_ss,
        explained=between_ss / total,
        unexplained=within_ss / total,
        log_scale=np.log(group_size * rscale**2) / 2,
    )


def compute_evidence_from_r_squared(
    r_squared: Array, n: Array, predictor_count: Array, rscale: float
) -> Evidence:
    """Compute Bayes factors of regressions against the intercept-only model, from R²."""
    return compute_single_g_evidence(
        effect_df=predictor_count,
        residual_df=n - predictor_count - 1,
        explained=r_squared,
        unexplained=1 - r_squared,
        log_scale=np.log(n * rscale**2) / 2,
    )
