"""The tables of follow-up tests, which can write their own reports."""

from typing import Any, ClassVar

import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.public import public
from bayesfactor_py.reports.classical import format_classical_report
from bayesfactor_py.reports.contrasts import ContrastReportContext, format_contrast_report
from bayesfactor_py.reports.markup import FORMATS
from bayesfactor_py.results.parameter_docs import PUZZLES_SETUP, REPORT_PARAMETERS


class ContrastTable(pd.DataFrame):
    """A data frame with a `report` method. Any frame derived from it is a plain `DataFrame`."""

    _metadata: ClassVar[list[str]] = ["_context"]  # pandas pickles these
    _context: ContrastReportContext

    @public(REPORT_PARAMETERS, setup=PUZZLES_SETUP)
    def report(self, format: str = "text", *, labels: Any = None) -> str:
        """The contrasts or slopes as sentences and a table in APA style, with the priors.

        Returns
        -------
        str

        Examples
        --------
        >>> print(bf.posthoc("shape").report())
        The contrast “round - square” of shape was 0.7...
        """
        style = options.validate_choice(format, FORMATS, "format")
        return format_contrast_report(self, self._context, style, labels)


class ClassicalTable(pd.DataFrame):
    """The table of `classical`, with a `report`. Any frame derived from it is a `DataFrame`."""

    _metadata: ClassVar[list[str]] = ["_context"]
    _context: tuple[Comparison, int]  # and the type of the sums of squares

    @public(REPORT_PARAMETERS, setup=PUZZLES_SETUP)
    def report(self, format: str = "text", *, labels: Any = None) -> str:
        """The F tests as sentences and a table in APA style.

        Returns
        -------
        str

        Examples
        --------
        >>> print(bf.classical().report())
        For the effect of shape, F(1, 11) = 7.54, p = .019...
        """
        style = options.validate_choice(format, FORMATS, "format")
        return format_classical_report(self, *self._context, style, labels)


def build_contrast_table(frame: pd.DataFrame, context: ContrastReportContext) -> ContrastTable:
    table = ContrastTable(frame)
    table._context = context
    return table


def attach_classical_report(
    frame: pd.DataFrame, comparison: Comparison, ss_type: int
) -> ClassicalTable:
    table = ClassicalTable(frame)
    table._context = comparison, ss_type
    return table
