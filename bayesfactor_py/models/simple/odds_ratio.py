"""The one-sided posterior of the odds ratio of a 2×2 table.

Under every sampling plan, the two rows' probabilities of the first column are independent beta
variables, and the odds ratio is above 1 when the first row's probability is the larger.
"""

import math

import numpy as np
from scipy import special

from bayesfactor_py.numerics.arrays import Array
from bayesfactor_py.numerics.inverse_cdf import sample_stratified_uniform
from bayesfactor_py.numerics.regions import DoubleExponentialRule

_MIN_DIRECT_CDF = 1e-250  # below it, scipy's incomplete beta function is about to underflow
_CONTINUED_FRACTION_TERMS = 20  # below _MIN_DIRECT_CDF, about five terms suffice


def _compute_log_odds_density(a: float, b: float, log_odds: Array) -> Array:
    """Compute the log density of the log odds of a Beta(a, b) variable."""
    log_powers = a * special.log_expit(log_odds) + b * special.log_expit(-log_odds)
    return np.asarray(log_powers - special.betaln(a, b))


def _compute_log_cdf(a: float, b: float, log_odds: Array) -> Array:
    """Compute the log CDF of Beta(a, b) at `log_odds`, without underflow in the lower tail."""
    x = special.expit(log_odds)
    direct_cdf = special.betainc(a, b, x)
    is_far_tail = direct_cdf < _MIN_DIRECT_CDF
    values = np.log(np.where(is_far_tail, 1, direct_cdf))
    x = x[is_far_tail]
    fraction = np.ones_like(x)  # DLMF 8.17.22, by backward recurrence
    for m in range(_CONTINUED_FRACTION_TERMS, -1, -1):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        fraction = 1 + odd / (1 + even / fraction)
    values[is_far_tail] = _compute_log_odds_density(a, b, log_odds[is_far_tail]) - np.log(
        a * fraction
    )
    return np.asarray(values)


class PositiveAssociation:
    """Dirichlet cell probabilities, with `alpha` of shape (2, 2), given an odds ratio above 1."""

    def __init__(self, alpha: Array) -> None:
        # Reversing both axes preserves the odds ratio. The row with the smaller variance goes
        # first, so that the other row's CDF is smooth on the scale of its density.
        variances = (1 / alpha).sum(axis=1)
        self._is_reversed = bool(variances[0] > variances[1])
        self._alpha = alpha[::-1, ::-1] if self._is_reversed else alpha
        row_log_odds = math.log(self._alpha[0, 0] / self._alpha[0, 1])
        pooled_log_odds = math.log(self._alpha[:, 0].sum() / self._alpha[:, 1].sum())
        self._pieces = DoubleExponentialRule.from_region(
            [(-np.inf, np.inf)], [row_log_odds, pooled_log_odds], math.sqrt(variances.min())
        )

    def _compute_log_density(self, first_log_odds: Array) -> Array:
        """Compute the log joint density of `first_log_odds` and a lower second log odds."""
        (a, b), (c, d) = self._alpha
        return _compute_log_odds_density(a, b, first_log_odds) + _compute_log_cdf(
            c, d, first_log_odds
        )

    def compute_log_probability(self) -> tuple[float, float]:
        """Compute the log probability of an odds ratio above 1, and its error."""
        integral = self._pieces.integrate(self._compute_log_density)
        return min(float(integral.log_value), 0.0), float(integral.error)

    def sample_cells(self, draw_count: int, rng: np.random.Generator) -> Array:
        """Sample cell probabilities, shape (draw_count, 2, 2)."""
        first_log_odds = self._pieces.compute_quantiles(
            self._compute_log_density, sample_stratified_uniform(draw_count, rng)
        )
        log_odds = np.column_stack(
            [first_log_odds, self._sample_second_log_odds(first_log_odds, rng)]
        )
        within_rows = special.expit(np.stack([log_odds, -log_odds], axis=-1))
        cells = rng.dirichlet(self._alpha.sum(axis=1), draw_count)[..., None] * within_rows
        return np.asarray(cells[:, ::-1, ::-1] if self._is_reversed else cells)

    def _sample_second_log_odds(self, first_log_odds: Array, rng: np.random.Generator) -> Array:
        """Sample the second row's log odds, truncated above at `first_log_odds`."""
        c, d = self._alpha[1]
        log_cdf = _compute_log_cdf(c, d, first_log_odds)
        log_cdf_drop = rng.exponential(size=len(first_log_odds))
        is_far_tail = log_cdf - log_cdf_drop < math.log(_MIN_DIRECT_CDF)
        second_log_odds = special.logit(special.betaincinv(c, d, np.exp(log_cdf - log_cdf_drop)))
        # The far tail is approximately exponential over the short range of a draw.
        slope = np.exp(
            _compute_log_odds_density(c, d, first_log_odds[is_far_tail]) - log_cdf[is_far_tail]
        )
        second_log_odds[is_far_tail] = (
            first_log_odds[is_far_tail] - log_cdf_drop[is_far_tail] / slope
        )
        return np.asarray(second_log_odds)
