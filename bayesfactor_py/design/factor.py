"""A categorical variable that records the source of its level order."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

import numpy as np
import pandas as pd

from bayesfactor_py.design.labels import is_letter_sequence, is_negative_positive, sort_by_numerals
from bayesfactor_py.errors import DataError
from bayesfactor_py.formatting import join_truncated
from bayesfactor_py.numerics.arrays import Ints, Mask

_MAX_LEVELS_SHOWN = 8


class LevelOrder(Enum):
    DECLARED = auto()
    """Defined by a categorical dtype, or by the values' type, such as numbers or dates."""
    STATED = auto()
    """Implied by the labels: their numerals, the letters a, b, c, or no and yes."""
    SORTED = auto()
    """Only alphabetical, so no result may depend on it silently."""
    CONTRADICTED = auto()
    """Declared in lexicographic order, which contradicts the numerals, as in 10 < 100 < 20."""


@dataclass(frozen=True, slots=True)
class Factor:
    """Level codes (-1 where missing), the level labels, and any `reference` for contrasts."""

    codes: Ints
    levels: tuple[str, ...]
    is_declared: bool = field(default=False, kw_only=True)
    is_ordinal: bool = field(default=False, kw_only=True)  # an ordered dtype, numbers or dates
    reference: str = field(default="", kw_only=True)

    @property
    def order(self) -> LevelOrder:
        levels = list(self.levels)
        numeral_order = sort_by_numerals(levels)
        if self.is_declared:
            is_monotone = numeral_order is None or numeral_order in (levels, levels[::-1])
            is_text_order = levels == sorted(levels) and not is_monotone
            return LevelOrder.CONTRADICTED if is_text_order else LevelOrder.DECLARED
        if numeral_order == levels or is_letter_sequence(levels) or is_negative_positive(levels):
            return LevelOrder.STATED
        return LevelOrder.SORTED

    def require_order(self, name: str, purpose: str, alternative: str = "") -> None:
        """Raise if the level order, which `purpose` depends on, is neither declared nor stated."""
        order = self.order
        if order in (LevelOrder.DECLARED, LevelOrder.STATED):
            return
        levels_text = join_truncated(
            list(map(repr, self.levels)), _MAX_LEVELS_SHOWN, separator=" < "
        )
        cause = "against their numerals" if order is LevelOrder.CONTRADICTED else "alphabetically"
        raise DataError(
            f"{purpose} depends on the order of the levels of {name!r}, but they are only sorted "
            f"{cause}: {levels_text}. Declare the order with pandas.Categorical(..., "
            f"categories=[...], ordered=True){alternative and ', or '}{alternative}."
        )

    def select_rows(self, rows: Mask | Ints | slice) -> Self:
        """Select `rows`, which must have no missing code, and drop the unused levels."""
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.levels)) > 0
        if is_used.all():
            return replace(self, codes=codes)
        levels = tuple(level for level, keep in zip(self.levels, is_used, strict=True) if keep)
        return replace(self, codes=(is_used.cumsum() - 1)[codes], levels=levels)

    def reorder_by_appearance(self) -> Factor:
        """Reorder the levels by first occurrence. Every level must occur."""
        codes, order = pd.factorize(self.codes)
        return Factor(codes, tuple(self.levels[code] for code in order))
