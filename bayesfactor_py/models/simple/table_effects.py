"""Effect sizes for the association in a table of probabilities."""

import numpy as np

from bayesfactor_py.numerics.arrays import Array


def get_effect_names(shape: tuple[int, ...]) -> list[str]:
    """Return the columns of `compute_effect_sizes`, for a table of this shape."""
    if shape == (2, 2):
        return ["odds_ratio", "log_odds_ratio", "difference", "cramers_v"]
    return ["cramers_v"]


def compute_effect_sizes(cells: Array) -> Array:
    """Compute effect sizes (draws, effects) from probabilities `cells` (draws, rows, columns).

    The difference is between the two rows' probabilities of the first column.
    """
    row_totals = cells.sum(axis=2, keepdims=True)
    expected = row_totals * cells.sum(axis=1, keepdims=True)
    phi_squared = ((cells - expected) ** 2 / expected).sum(axis=(1, 2))
    cramers_v = np.sqrt(phi_squared / (min(cells.shape[1:]) - 1))
    if cells.shape[1:] != (2, 2):
        return cramers_v[:, None]
    odds = cells[:, :, 0] / cells[:, :, 1]
    odds_ratio = odds[:, 0] / odds[:, 1]
    first_column_probabilities = (cells / row_totals)[:, :, 0]
    difference = first_column_probabilities[:, 0] - first_column_probabilities[:, 1]
    return np.column_stack([odds_ratio, np.log(odds_ratio), difference, cramers_v])
