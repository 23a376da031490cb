"""Exact Bayes factors for a design with error strata, for all its models at once.

Given σ² and a stratum's variance v, the g's of each orthogonal term or block integrate out
independently to a factor T (see `fixed_terms`), which is the same for every model that has the same
terms there::

    BF ∝ ∫ dσ²/σ²  Π_strata ∫ dg π(g) v^(−df/2) exp(−SS_error / 2v)  Π T

An excluded term has g = 0. So the many-dimensional integral is three nested small ones:
`integrate_strata` over σ², `_StratumIntegral` over a random term's g, and T.

k *cases* (responses, or sets of prior scales) are integrated together. Values have shape
(nodes of g, nodes of σ², k, models), and each integral removes the first axis. Within a stratum,
models that agree on its terms are one *subset*, and are computed once.
"""

import math
from functools import partial

import numpy as np

from bayesfactor_py.models.g_prior import GPrior
from bayesfactor_py.models.linear import cost
from bayesfactor_py.models.linear.fixed_terms import (
    BlockQuadratureRule,
    IntegrationBounds,
    build_block_axes,
    compute_orthogonal_log_t,
    compute_tail_length,
    compute_trapezoid_step,
)
from bayesfactor_py.models.linear.strata import (
    RESIDUAL,
    StrataStatistics,
    StratifiedDesign,
    Stratum,
)
from bayesfactor_py.numerics.arrays import Array, Ints, Mask, find_unique_rows, iter_batches
from bayesfactor_py.numerics.quadrature import compute_log_integral, compute_truncation_depth

# Each one-dimensional integral gets a part of the tolerance.
_SAFETY_FACTOR = 4  # applied to the sum of the integrals' tolerances
_MAX_TOLERANCE = 1e-4  # a coarser trapezoidal rule cannot estimate its error
_MIN_TOLERANCE = 1e-13  # limited by rounding error
_DIVERGENCE_THRESHOLD = 1e-2  # a larger error means that the integrand does not decay as σ² → 0

# Initial step sizes, tuned empirically. They affect only speed: a step that is too long is halved.
_SIG2_STEP_IN_SDS = 0.5
_MAX_INITIAL_SIG2_STEPS = 14  # the peak is narrow in its range, so a coarse scan finds it cheaply
_COARSE_STEP = 0.8  # in log g, for the same scan over a random term's g
_RANDOM_G_FLOATS = 16  # working floats for each value

_MIN_RESIDUAL_FRACTION = 1e-9  # of the variance; closer to a perfect fit, a grid loses precision


def is_quadrature_efficient(
    design: StratifiedDesign,
    statistics: StrataStatistics,
    log_scale: Array,
    include: Mask,
    tolerance: float,
) -> bool:
    """Return whether quadrature over the blocks of `design` is cheaper than sampling."""
    if design.is_orthogonal:
        return True
    if statistics.squares[:, RESIDUAL].min() < _MIN_RESIDUAL_FRACTION * design.row_count:
        return False
    integral_tolerance = _split_tolerance(tolerance, include)
    max_nanoseconds = len(include) * cost.estimate_sampling_cost(tolerance)
    nanoseconds = 0.0
    for stratum in design.strata:
        bounds = _compute_integration_bounds(
            design, stratum, statistics, log_scale, include, integral_tolerance
        )
        for block in stratum.blocks:
            axes = build_block_axes(
                block, statistics.compute_scores(block), log_scale, bounds, integral_tolerance
            )
            subsets = find_unique_rows(include[:, block.terms])[0]
            node_count = np.exp(subsets @ np.log([axis.shape[1] for axis in axes])).sum()
            nanoseconds += cost.estimate_grid_cost(
                node_count, len(block.root), is_residual=stratum.term == RESIDUAL
            )
            if nanoseconds >= max_nanoseconds:
                return False
    return True


def _split_tolerance(tolerance: float, include: Mask) -> float:
    integral_count = include.shape[1] + 1  # one for each g, and one for σ²
    return max(min(tolerance / (_SAFETY_FACTOR * integral_count), _MAX_TOLERANCE), _MIN_TOLERANCE)


def _compute_log_variance_range(df: int, depth: float) -> tuple[float, float]:
    """Return the distances below and above the mode at which the log density drops by `depth`.

    The density is that of the log of an inverse-gamma variance with `df` degrees of freedom.
    """
    shape = max(df, 1) / 2
    upper_margin = depth / shape + math.sqrt(2 * depth / shape)
    return math.log1p(upper_margin), upper_margin


def _compute_integration_bounds(
    design: StratifiedDesign,
    stratum: Stratum,
    statistics: StrataStatistics,
    log_scale: Array,
    include: Mask,
    tolerance: float,
) -> IntegrationBounds:
    """Compute bounds on the stratum's v and σ²/v that contain the mass of every model."""
    depth = compute_truncation_depth(tolerance)
    residual = design.strata[0]
    min_log_sig2 = np.log(statistics.squares[:, RESIDUAL] / (residual.df + include.shape[1]))
    min_log_sig2 -= _compute_log_variance_range(residual.df, depth)[0]
    max_log_sig2 = _compute_log_variance_range(design.row_count - 1, depth)[1]
    if stratum.term == RESIDUAL:
        return IntegrationBounds(min_log_sig2.min(), max_log_sig2, 0.0)
    error_squares = statistics.squares[:, stratum.term]
    total_squares = _compute_total_squares(stratum, statistics)
    lower_margin, upper_margin = _compute_log_variance_range(stratum.df, depth)
    log_prior_inflation = np.logaddexp(
        0, math.log(design.information[stratum.term]) + 2 * log_scale[:, stratum.term]
    )
    max_log_variance = (
        np.logaddexp(
            np.log(total_squares / max(stratum.df, 1) + 1e-300), log_prior_inflation + min_log_sig2
        )
        + upper_margin
    )
    min_log_variance = min_log_sig2
    if include[:, stratum.term].all():
        min_log_variance = np.maximum(
            min_log_variance, np.log(error_squares / (stratum.df + 1) + 1e-300) - lower_margin
        )
    min_log_ratio = min(
        (min_log_sig2 - max_log_variance).min(), -log_prior_inflation.max() - upper_margin
    )
    return IntegrationBounds(
        min_log_variance.min(),
        max(max_log_variance.max(), max_log_sig2 + log_prior_inflation.max()),
        min_log_ratio,
    )


def _compute_total_squares(stratum: Stratum, statistics: StrataStatistics) -> Array:
    """Return the stratum's total sum of squares, shape (k,)."""
    in_blocks = sum((statistics.compute_scores(block) ** 2).sum(axis=1) for block in stratum.blocks)
    return np.asarray(
        statistics.squares[:, [stratum.term, *stratum.orthogonal_terms]].sum(axis=1) + in_blocks
    )


def integrate_strata(
    design: StratifiedDesign,
    statistics: StrataStatistics,
    log_scale: Array,
    include: Mask,
    tolerance: float,
) -> tuple[Array, Array]:
    """Compute log Bayes factors against the intercept, and their errors; shapes (k, models).

    `statistics` and `log_scale` (k, terms) describe k cases: responses, or priors.
    An infinite error marks a model that fits perfectly.
    """
    integral_tolerance = _split_tolerance(tolerance, include)
    strata = [
        _StratumIntegral(
            design,
            stratum,
            statistics=statistics,
            log_scale=log_scale,
            include=include,
            tolerance=integral_tolerance,
        )
        for stratum in design.strata
    ]

    def evaluate_integrand(log_sig2: Array) -> Array:
        return sum((stratum(log_sig2) for stratum in strata), np.zeros(()))

    # Given g, σ² is inverse gamma about a value between the residual mean square and the total
    # one, which is 1. Its log density drops by `depth` within these margins of that value.
    shape = (design.row_count - 1) / 2
    depth = compute_truncation_depth(integral_tolerance)
    lower_margin, high = _compute_log_variance_range(design.row_count - 1, depth)
    low = (
        math.log(_compute_min_residual(design, statistics.squares, log_scale, depth) / (2 * shape))
        - lower_margin
    )
    step = max((high - low) / _MAX_INITIAL_SIG2_STEPS, _SIG2_STEP_IN_SDS / math.sqrt(shape + 1))
    integral = compute_log_integral(
        evaluate_integrand, low, high, step=step, tolerance=integral_tolerance
    )

    log_null = math.lgamma(shape) - shape * math.log(shape)  # the same integral with no terms
    error = integral.error + integral_tolerance * include.sum(axis=1)
    return integral.log_value - log_null, np.where(
        integral.error > _DIVERGENCE_THRESHOLD, np.inf, error
    )


def _compute_min_residual(
    design: StratifiedDesign, squares: Array, log_scale: Array, depth: float
) -> float:
    """Return the minimum residual sum of squares over all models and cases."""
    residual = squares[:, RESIDUAL]
    if (residual > 0).all():
        return float(residual.min())
    # With no residual, a smaller σ² needs a larger g. Only the prior's tail, g^(−1/2), limits it.
    min_squares = np.where(squares > 0, squares, np.inf).min(axis=1)
    log_prior_ratio = math.log(design.information.max()) + 2 * log_scale.max(initial=0)
    prior_bound = min_squares * math.exp(-2 * depth - log_prior_ratio)
    return float(np.where(residual > 0, residual, prior_bound).min())


class _StratumIntegral:
    """One stratum's log likelihood as a function of log σ², with its g's integrated out."""

    def __init__(
        self,
        design: StratifiedDesign,
        stratum: Stratum,
        *,
        statistics: StrataStatistics,
        log_scale: Array,
        include: Mask,
        tolerance: float,
    ) -> None:
        self.df = stratum.df
        self.tolerance = tolerance
        self.error_squares = statistics.squares[:, stratum.term]  # (k,)
        self.fixed_squares = statistics.squares[
            :, stratum.orthogonal_terms
        ]  # (k, orthogonal terms)
        self.total_squares = _compute_total_squares(stratum, statistics).max()
        self.columns = design.column_counts[stratum.orthogonal_terms]
        # Priors here are of a·g, which is the variance that a term adds, in units of σ².
        effective_log_scale = log_scale + np.log(design.information) / 2
        self.random_prior = GPrior(effective_log_scale[:, stratum.term])
        self.fixed_log_scale = effective_log_scale[:, stratum.orthogonal_terms]
        has_random_term = np.zeros(len(include), bool)
        if stratum.term != RESIDUAL:
            has_random_term = include[:, stratum.term]
        in_stratum = np.zeros(include.shape[1], bool)
        in_stratum[
            np.concatenate([stratum.orthogonal_terms, *(block.terms for block in stratum.blocks)])
        ] = True
        included = np.column_stack([include & in_stratum, has_random_term])
        subsets, self.subset_of_model = find_unique_rows(included)
        self.has_fixed = subsets[:, stratum.orthogonal_terms]  # (subsets, orthogonal terms)
        self.has_random_term = subsets[:, -1]  # (subsets,)

        # For each block, a rule for each set of its terms, and which of them each subset has.
        self.rules: list[tuple[list[BlockQuadratureRule], Ints]] = []
        for block in stratum.blocks:
            bounds = _compute_integration_bounds(
                design, stratum, statistics, log_scale, include, tolerance
            )
            scores = statistics.compute_scores(block)
            axes = build_block_axes(block, scores, log_scale, bounds, tolerance)
            sets, set_of_subset = find_unique_rows(subsets[:, block.terms])
            build_rule = partial(
                BlockQuadratureRule.from_block,
                scores=scores,
                log_scale=log_scale,
                bounds=bounds,
                tolerance=tolerance,
            )
            self.rules.append(
                ([build_rule(block, term_mask, axes) for term_mask in sets], set_of_subset)
            )

    def __call__(self, log_sig2: Array) -> Array:
        """Map `log_sig2` (n,) to the log likelihood (n, k, models)."""
        log_sig2 = log_sig2[:, None]
        values = np.empty((len(log_sig2), len(self.error_squares), len(self.has_random_term)))
        if not self.has_random_term.all():
            values[..., ~self.has_random_term] = self._compute_log_likelihood(
                log_sig2, log_sig2, ~self.has_random_term
            )
        if self.has_random_term.any():
            for batch in iter_batches(len(log_sig2), _RANDOM_G_FLOATS * values[0].size):
                values[batch][..., self.has_random_term] = self._integrate_random_g(log_sig2[batch])
        return values[..., self.subset_of_model]

    def _integrate_random_g(self, log_sig2: Array) -> Array:
        """Integrate over the random term's g, as σ²·a·g, whose mode barely depends on σ²."""

        def evaluate_integrand(log_added: Array) -> Array:
            log_added = log_added[:, None, None]
            log_prior = self.random_prior.compute_log_density(log_added - log_sig2)
            log_variance = np.logaddexp(log_added, log_sig2)
            return (
                self._compute_log_likelihood(log_sig2, log_variance, self.has_random_term)
                + log_prior[..., None]
            )

        log_mean_square = math.log(self.total_squares / max(self.df, 1) + 1e-300)
        highest_peak = max(log_mean_square, log_sig2.max() + self.random_prior.mode.max())
        high = highest_peak + compute_tail_length(self.df, self.tolerance)
        low = log_sig2.min() + self.random_prior.compute_min_log_g(self.df)
        # Start coarse, by a power of 2, so that halving reaches the required step.
        step = compute_trapezoid_step(self.df, self.tolerance)
        step *= 2 ** max(0, math.floor(math.log2(_COARSE_STEP / step)))
        return compute_log_integral(
            evaluate_integrand, low, high, step=step, tolerance=self.tolerance
        ).log_value

    def _compute_log_likelihood(self, log_sig2: Array, log_variance: Array, subsets: Mask) -> Array:
        """Compute the log likelihood at known σ² and stratum variance; shape (..., k, subsets)."""
        precision = np.exp(-log_variance)
        log_likelihood = -(self.df * log_variance + self.error_squares * precision)[..., None] / 2
        log_ratio = (log_sig2 - log_variance).ravel()
        for rules, rule_of_subset in self.rules:
            rule_indices, inverse = np.unique(rule_of_subset[subsets], return_inverse=True)
            log_t = np.stack(
                [rules[r].compute_log_t(log_variance.ravel(), log_ratio) for r in rule_indices],
                axis=2,
            )
            log_likelihood = log_likelihood + log_t[..., inverse].reshape(
                *log_likelihood.shape[:-1], -1
            )
        included = self.has_fixed[subsets].T
        if not len(included):
            return log_likelihood
        # log T for each orthogonal term, shape (..., k, terms), when included and when excluded.
        chi2 = self.fixed_squares * precision[..., None]
        log_scale = self.fixed_log_scale + (log_sig2 - log_variance)[..., None] / 2
        log_t_included = np.zeros(chi2.shape)
        for column_count in np.unique(self.columns[included.any(axis=1)]).tolist():
            has_column_count = self.columns == column_count
            log_t_included[..., has_column_count] = compute_orthogonal_log_t(
                chi2[..., has_column_count],
                log_scale[..., has_column_count],
                column_count,
                self.tolerance,
            )
        log_t_excluded = -chi2 / 2
        # One product sums `log_t_included` over each subset's terms and `log_t_excluded` over the
        # rest.
        log_t_stacked = np.concatenate([log_t_included, log_t_excluded], axis=-1).reshape(
            -1, 2 * len(included)
        )
        term_log_likelihood = log_t_stacked @ np.vstack([included, ~included])
        return log_likelihood + term_log_likelihood.reshape(*chi2.shape[:-1], -1)
