"""Validate the array arguments that some tests take instead of a frame."""

from typing import Any

import numpy as np

from bayesfactor_py.design.vectors import (
    check_broadcast_aligned,
    check_values,
    read_array,
    read_counts,
)
from bayesfactor_py.errors import DataError
from bayesfactor_py.numerics.arrays import Array

_MAX_ABS_T = 1e100  # t**2 must stay well below the largest float


def broadcast_arguments(**arrays: Array) -> list[Array]:
    """Broadcast `arrays` to a common shape, or raise a `DataError` that lists their shapes."""
    if len({array.shape for array in arrays.values()}) == 1:
        return list(arrays.values())
    try:
        return list(np.broadcast_arrays(*arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise DataError(
            f"The shapes do not match: {shapes}. Give one value, or one for each."
        ) from None


def read_t_statistics(t: Any, n1: Any, n2: Any) -> tuple[Array, Array, Array]:
    """Return `t`, `n1` and `n2` broadcast to a common shape. For one sample, `n2` is None or 0."""
    check_broadcast_aligned(t=t, n1=n1, n2=n2)
    t_values, first_sizes, second_sizes = broadcast_arguments(
        t=read_array(t, "t"),
        n1=read_counts(n1, "n1", minimum=1),
        n2=read_counts(0 if n2 is None else n2, "n2"),
    )
    check_values(t_values, np.abs(t_values) < _MAX_ABS_T, "t", "a number")
    df = first_sizes - 1 + np.maximum(second_sizes - 1, 0)
    check_values(df, df >= 1, "The degrees of freedom", "1 or more")
    return t_values, first_sizes, second_sizes
