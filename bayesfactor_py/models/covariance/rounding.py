"""The variance that rounding hides in a group whose values are identical, as at a floor or ceiling.

With a variance of 0 such a group would have an infinite likelihood. Its values are instead taken to
be rounded to the data's resolution, which is the smallest difference between two of their values.
"""

import numpy as np

from bayesfactor_py.numerics.arrays import Array

TIE_TOLERANCE = 1e-10  # in the response's SDs; a smaller difference is floating-point error
_UNIT_STEP_VARIANCE = 1 / 12  # of a value that is rounded to a step of 1
_MIN_STEP = 1e-4  # in the response's SDs; a finer one would only cost precision


def compute_rounding_variance(standardised: Array) -> Array:
    """Return the rounding variance of each `standardised` response, of shape (rows, ...)."""
    steps = np.diff(np.sort(standardised, axis=0), axis=0)
    step = steps.min(axis=0, where=steps > TIE_TOLERANCE, initial=np.ptp(standardised))
    return np.asarray(_UNIT_STEP_VARIANCE * np.maximum(step, _MIN_STEP) ** 2)


def find_constant_groups(squares: Array, df: Array) -> np.ndarray:
    """Return which `squares` (groups, k) of standardised responses are 0, with `df` (groups,)."""
    return np.asarray((squares < df[:, None] * TIE_TOLERANCE**2) & (df[:, None] > 0))


def fill_constant_squares(squares: Array, df: Array, standardised: Array) -> Array:
    """Give each constant group the rounding variance of its `standardised` response (rows, k)."""
    is_constant = find_constant_groups(squares, df)
    if not is_constant.any():
        return squares
    return np.where(is_constant, np.outer(df, compute_rounding_variance(standardised)), squares)


def format_rounding_note(group_name: str) -> str:
    """Format the sentence that a result prints for its constant group `group_name`."""
    return (
        f"The values of {group_name} do not vary, so they were given the variance of rounding to "
        "the data's resolution."
    )
