"""design_analysis: simulate the Bayes factors of a planned study."""

import math
from typing import Any, Unpack

import numpy as np

from bayesfactor_py import options
from bayesfactor_py.api.linear_parameter_docs import LINEAR_DOCS
from bayesfactor_py.api.planned_studies import (
    DesignArguments,
    build_planned_studies,
    choose_simulation_count,
)
from bayesfactor_py.api.simple_parameter_docs import SIMPLE_TEST_DOCS
from bayesfactor_py.design.vectors import check_values, read_counts
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.integration_options import DEFAULT_SEED, IntegrationOptions
from bayesfactor_py.numerics.arrays import Ints
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.planning.plan import DesignAnalysis, run_design_analysis
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor

_TEST_TYPES = ("one-sample", "paired", "two-sample", "correlation", "factorial", "regression")
_MAX_N = 1_000_000
_FLOATS_PER_STUDY = 40  # memory for a study's true parameters
_FLOATS_PER_SAMPLE_SIZE = 12  # memory for a study's result at one sample size


@public(COMMON_DOCS, LINEAR_DOCS, SIMPLE_TEST_DOCS)
def design_analysis(
    test: str | BayesFactor,
    effect_size: Any = None,
    *,
    n: Any = None,
    max_n: int | None = None,
    min_n: int = 10,
    step: int = 1,
    threshold: Any = 10,
    simulations: int | None = None,
    seed: int = DEFAULT_SEED,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **design: Unpack[DesignArguments],
) -> DesignAnalysis:
    """Simulate a planned study with its effect and without, and count the compelling results.

    Parameters
    ----------
    test : str or BayesFactor
        "one-sample", "paired", "two-sample", "correlation", "factorial" or "regression"; or the
        result of a pilot study, whose design, priors and posterior are then used.
    effect_size : float, array_like, distribution or Posterior, optional
        The standardised difference, the correlation or Cohen's f.
    n : int or array_like, optional
        Fixed sample sizes, per group; with `allocation`, of the smallest group.
    max_n, min_n, step : int
        A sequential rule instead: test at `min_n` and every `step` after it, and stop at a
        threshold or at `max_n`.
    threshold : float or pair of float
        k, for Bayes factors of k and 1/k; or a pair such as (1/6, 10). With (0, 10) a study
        stops only for the effect, and with (1/6, inf) only for the null.
    simulations : int, optional
        Studies for each truth: by default 10,000, 1,000 for a factorial design, and 200 where each
        is fitted individually: with covariates, items or a binary outcome.
    rscale : str or float, optional
        The prior scale of a t test or a correlation, as in that test.
    means : DataFrame, optional
        A factorial design's expected cell means: a column for each factor, and then "mean".
    levels : dict, optional
        Or its factors' numbers of levels, such as {"a": 2, "b": 3}, with `effect_size`.
    within : str or list of str, optional
        Its within-subject factors.
    sd : float or array_like, optional
        The SD between subjects within a cell: one, or one for each row of `means`. For two
        samples, their relative SDs, such as [2, 1].
    correlation : float, optional
        Between the cells of one subject, or between the predictors of a regression.
    allocation : array_like, optional
        The groups' relative sizes, such as [1, 2], in the order of their levels.
    trials, trial_sd : optional
        The trials in each subject's cell, and their SD about its true mean.
    items, item_sd, item_slope_sd : optional
        The items, which each subject sees once in a Latin square; the SD of their means; and that
        of an item's additional deviation in each cell. They need `trial_sd` too.
    covariate_correlation : float, optional
        Adds a covariate of the subjects, with this correlation within a cell, to every model.
    slopes : dict, optional
        A regression's slopes by name, per SD of each predictor: in SDs of the residual, or for a
        binary outcome on the scale of the link.
    family : {"gaussian", "binomial"}, optional
        For "binomial", `means` are probabilities, and the SDs are on the scale of the link.
    equal_var, sphericity, correlated : {"auto", True, False}, optional
        As in the test that analyses each study. By default each study's data decide, or a pilot's
        own arguments apply. `correlated` is for a pilot with a bar, as in (x | s).
    term : str, optional
        The term of a factorial design or pilot whose inclusion Bayes factor is computed.
    matched : bool, optional
        Whether the inclusion Bayes factor is over matched models; by default True.

    Returns
    -------
    DesignAnalysis

    Examples
    --------
    >>> from bayesfactor_py import design_analysis
    >>> plan = design_analysis("two-sample", 0.5, n=100, threshold=6)
    >>> plan.to_frame()["evidence_for"].round(1).tolist()
    [0.8, 0.0]
    """
    integration_options = IntegrationOptions().apply_arguments(
        seed=seed, n_jobs=n_jobs, progress=progress
    )
    design_arguments = {name: value for name, value in design.items() if value is not None}
    if not isinstance(test, BayesFactor):
        options.validate_choice(test, _TEST_TYPES, "test")
    if simulations is None:
        simulations = choose_simulation_count(test, design_arguments)
    study_count = options.validate_count(simulations, "simulations", 2)
    require_memory(
        _FLOATS_PER_STUDY * study_count, f"{study_count:,} simulations", "Reduce simulations."
    )

    studies = build_planned_studies(
        test, effect_size, design_arguments, study_count, integration_options
    )
    sample_sizes = _build_sample_sizes(n, max_n, min_n, step, studies.min_sample_size)
    require_memory(
        _FLOATS_PER_SAMPLE_SIZE * study_count * len(sample_sizes),
        f"Simulating {study_count:,} studies over {len(sample_sizes):,} sizes",
        "Use a larger step.",
    )
    return run_design_analysis(
        studies,
        sample_sizes,
        _compute_log_thresholds(threshold),
        integration_options,
        sequential=n is None,
    )


def _build_sample_sizes(
    n: Any, max_n: int | None, min_n: int, step: int, min_supported_n: int
) -> Ints:
    """Return the sorted sample sizes: `n`, or `min_n` to `max_n` in increments of `step`."""
    if (n is None) == (max_n is None) or (n is not None and not np.size(n)):
        raise BayesFactorError(
            "Give either n, for fixed sample sizes, or max_n, for a sequential rule."
        )
    if n is not None:
        sizes = read_counts(n, "n", min_supported_n)
        check_values(sizes, sizes <= _MAX_N, "n", "at most 1,000,000")
        return np.unique(sizes).astype(np.intp)
    first_n = options.validate_count(min_n, "min_n", min_supported_n)
    options.validate_number(max_n, "max_n", 0, _MAX_N + 1)
    last_n = options.validate_count(max_n, "max_n (after min_n)", first_n)
    return np.union1d(
        np.arange(first_n, last_n, options.validate_count(step, "step")), [last_n]
    ).astype(np.intp)


def _compute_log_thresholds(threshold: Any) -> tuple[float, float]:
    """Return the logs of the lower and upper Bayes factor thresholds."""
    if np.size(threshold) == 1:
        log_threshold = math.log(options.validate_numbers(threshold, "threshold", 1)[0])
        return -log_threshold, log_threshold
    finite_thresholds = [
        value for value in np.ravel(threshold).tolist() if value not in (0, math.inf)
    ]
    values = sorted(options.validate_numbers(finite_thresholds, "Each threshold", 0))
    values = sorted([*values, *(value for value in (0, math.inf) if value in np.ravel(threshold))])
    if len(values) != 2 or not values[0] < 1 < values[1] or not finite_thresholds:
        raise BayesFactorError(
            "threshold is one number above 1, or a pair around 1 such as (1/6, 10)."
        )
    return math.log(values[0]) if values[0] else -math.inf, math.log(values[1])
