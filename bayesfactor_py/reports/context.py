"""The names and the scale in which a report of term models is written."""

from dataclasses import dataclass
from typing import Any

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.design.display_names import DisplayNames
from bayesfactor_py.models.terms.analysis import TermAnalysis


@dataclass(frozen=True, slots=True)
class ReportContext:
    """`scale` is one of `predictions.SCALES`, or "standardised"."""

    analysis: TermAnalysis
    names: DisplayNames
    scale: str

    @classmethod
    def from_comparison(cls, comparison: Comparison, labels: Any, scale: str) -> ReportContext:
        largest = comparison.largest_analysis.base_analysis
        assert isinstance(largest, TermAnalysis)
        bases = [analysis.base_analysis for analysis in comparison.analyses]
        datasets = [basis.data for basis in bases if isinstance(basis, TermAnalysis)]
        formula = largest.specification.formula
        written = [*formula.responses, *formula.variables.values()]
        return cls(largest, DisplayNames.from_argument(labels, datasets, written), scale)

    @property
    def is_back_transformed(self) -> bool:
        response = self.analysis.specification.formula.responses[0]
        is_transformed = self.analysis.family.is_normal and response.columns != [response.name]
        return self.scale == "original" and is_transformed

    @property
    def predictor(self) -> str:
        """The linear predictor, inside a sentence."""
        return self.analysis.rename_family(self.names).predictor_in_words

    @property
    def quantity(self) -> str:
        """What the means on `scale` are, without an article."""
        family = self.analysis.rename_family(self.names)
        if self.is_back_transformed:
            return f"median {self.names.get_name(self._response_column)}"
        if self.scale == "link" and not family.is_normal:
            return self.predictor.removeprefix("the ")
        return family.quantity_in_words

    @property
    def _response_column(self) -> str:
        return self.analysis.specification.formula.responses[0].columns[0]

    @property
    def response_unit(self) -> str:
        """The unit of a normal model's own response, or ""."""
        name = self.analysis.data.response_name
        return self.names.units.get(name, "") if self.analysis.family.is_normal else ""

    @property
    def unit(self) -> str:
        """The unit of `quantity`, or ""."""
        if self.is_back_transformed:
            return self.names.units.get(self._response_column, "")
        has_unit = self.scale in ("response", "original") or self.analysis.family.is_normal
        is_standardised = self.scale == "standardised"
        name = self.analysis.data.response_name
        return self.names.units.get(name, "") if has_unit and not is_standardised else ""
