"""Validate the scalar and list arguments that many public functions share."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.formatting import join_with_and

DEFAULT_DRAW_COUNT = 10_000  # of posterior draws, as in R

# Squares and reciprocals of scales in this range are far from overflow and underflow.
_MIN_SCALE = 1e-12
_MAX_SCALE = 1e12

# The named prior scales of R's BayesFactor.
_SQRT_2 = math.sqrt(2)
_FIXED_EFFECT_SCALES = {"medium": 0.5, "wide": _SQRT_2 / 2, "ultrawide": 1.0}
NAMED_SCALES = frozendict(
    {
        "fixed": _FIXED_EFFECT_SCALES,
        "random": {**_FIXED_EFFECT_SCALES, "nuisance": 1.0},
        "t": {"medium": _SQRT_2 / 2, "wide": 1.0, "ultrawide": _SQRT_2},
        "correlation": {
            "medium.narrow": 1 / math.sqrt(27),
            "medium": 1 / 3,
            "wide": 1 / math.sqrt(3),
            "ultrawide": 1.0,
        },
        "covariate": {"medium": _SQRT_2 / 4, "wide": 0.5, "ultrawide": _SQRT_2 / 2},
    }
)


def validate_choice(value: object, choices: Collection[str], name: str) -> str:
    """Return `value` if it is one of `choices`; otherwise raise an error for argument `name`."""
    if not isinstance(value, str) or value not in choices:
        raise build_unknown_name_error(value, choices, f"value for {name}:")
    return value


def validate_number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a finite float, requiring `low < value < high`."""
    if _is_number(value) and low < float(value) < high:
        return float(value)
    bound_descriptions = []
    if low > -math.inf:
        bound_descriptions.append(f"above {low:g}")
    if high < math.inf:
        bound_descriptions.append(f"below {high:g}")
    expected = f"a number {join_with_and(bound_descriptions)}".strip()
    raise BayesFactorError(f"{name} must be {expected}, not {value!r}.")


def _is_number(value: object) -> bool:
    """Return whether `value` is a real number. Booleans are rejected, although they are `Real`."""
    return isinstance(value, Real) and not isinstance(value, bool)


def validate_numbers(values: Any, name: str, *bounds: float) -> list[float]:
    """Return a scalar or an array as a flat list of floats, each checked by `validate_number`."""
    return [validate_number(value, name, *bounds) for value in np.ravel(values).tolist()]


def validate_count(value: Any, name: str, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`. Integral floats such as 1e4 are accepted."""
    is_integer = _is_number(value) and (isinstance(value, Integral) or float(value).is_integer())
    if not is_integer or value < minimum:
        raise BayesFactorError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")
    return int(value)


def validate_flag(value: object, name: str) -> bool:
    """Return `value` as a bool. Strings are rejected, because "FALSE" would be truthy."""
    if not isinstance(value, bool | np.bool_ | int):
        raise BayesFactorError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def validate_setting(value: object, name: str) -> bool | str:
    """Return `value` if it is True, False or "auto"."""
    if not isinstance(value, str):
        return validate_flag(value, name)
    if value != "auto":
        raise BayesFactorError(f"{name} must be 'auto', True or False, not {value!r}.")
    return value


def resolve_prior_scale(value: object, kind: str, name: str) -> float:
    """Return a prior scale from a number or from a name in `NAMED_SCALES[kind]`."""
    if isinstance(value, str):
        scales = NAMED_SCALES[kind]
        return scales[validate_choice(value, scales, name)]
    return validate_number(value, name, _MIN_SCALE, _MAX_SCALE)


def normalize_names(value: Any, name: str) -> list[str]:
    """Convert None, one name or an iterable of names to a list of stripped strings."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [str(value).strip()]
    column_name = getattr(value, "name", None)
    if hasattr(value, "to_frame") and column_name is not None:
        raise BayesFactorError(f"{name} takes names, not a column. Write {name}={column_name!r}.")
    return [str(item).strip() for item in value]


def create_rng(seed: object) -> np.random.Generator:
    """Validate `seed` and create a random generator from it."""
    return np.random.default_rng(validate_count(seed, "seed", minimum=0))
