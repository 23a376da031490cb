"""Every model of one result against every model of another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formatting import format_log
from bayesfactor_py.numerics.arrays import Array, exp
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.public import public
from bayesfactor_py.results.parameter_docs import PUZZLES_SETUP
from bayesfactor_py.results.rows import ModelRows

_MAX_PREVIEW_SIZE = 20  # the number of rows and of columns that are printed
_MATRIX_COPIES = 3  # the logs, the values, and a frame of them


@dataclass(frozen=True, eq=False, repr=False)
class BayesFactorMatrix:
    """Bayes factors with a row for each numerator and a column for each denominator.

    `m[i, j]` and `m[:, j]` are ordinary results; with several columns it stays a matrix.
    """

    numerators: ModelRows
    denominators: ModelRows

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of numerators and of denominators."""
        return len(self.numerators), len(self.denominators)

    @property
    def log_bf(self) -> Array:
        """The natural logs, shape (numerators, denominators)."""
        float_count = _MATRIX_COPIES * math.prod(self.shape)
        require_memory(float_count, "This matrix of ratios", "Divide by fewer models.")
        return np.subtract.outer(
            self.numerators.comparison.evidence.log_bf, self.denominators.comparison.evidence.log_bf
        )

    @property
    def bf(self) -> Array:
        """The Bayes factors."""
        return exp(self.log_bf)

    @property
    def error(self) -> Array:
        """Their proportional errors."""
        numerator_evidence = self.numerators.comparison.evidence
        denominator_evidence = self.denominators.comparison.evidence
        errors = np.empty_like(self.log_bf)
        for row in range(len(numerator_evidence)):
            errors[row] = (numerator_evidence[row : row + 1] - denominator_evidence).error
        return errors

    @property
    def T(self) -> BayesFactorMatrix:
        """Numerators and denominators swapped, which transposes and inverts."""
        return BayesFactorMatrix(self.denominators, self.numerators)

    def __rtruediv__(self, dividend: object) -> BayesFactorMatrix:
        validate_reciprocal(dividend)
        return self.T

    def __getitem__(self, key: Any) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return self.numerators[rows] / self.denominators[columns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.bf, dtype)

    @public(setup=PUZZLES_SETUP)
    def to_frame(self, *, log: bool = False) -> pd.DataFrame:
        """The Bayes factors as a table.

        Parameters
        ----------
        log : bool
            Give their natural logs.

        Returns
        -------
        DataFrame
            Labelled by numerator and by denominator.

        Examples
        --------
        >>> print(round((bf / bf).to_frame().loc["shape + color + ID", "shape + ID"], 2))
        4.15
        """
        index = pd.Index(self.numerators.labels, name="numerator")
        columns = pd.Index(self.denominators.labels, name="denominator")
        return pd.DataFrame(self.log_bf if log else self.bf, index, columns)

    def _build_preview(self) -> pd.DataFrame:
        submatrix = BayesFactorMatrix(
            self.numerators[:_MAX_PREVIEW_SIZE], self.denominators[:_MAX_PREVIEW_SIZE]
        )
        return submatrix.to_frame(log=True).map(format_log)

    def __repr__(self) -> str:
        return (
            f"{self._build_preview()}\n"
            f"{self.shape[0]:,} numerators by {self.shape[1]:,} denominators"
        )

    def _repr_html_(self) -> str:
        return f"{self._build_preview().to_html()}<p>{self.shape[0]:,} by {self.shape[1]:,}</p>"


def validate_reciprocal(dividend: object) -> None:
    """Raise an error unless `dividend` is 1, the only number that a result can divide."""
    if not (isinstance(dividend, int | float) and dividend == 1):
        raise BayesFactorError(
            "Only 1 / bf is defined: it swaps the models. For plain numbers, use bf.bf."
        )
