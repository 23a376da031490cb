"""Format a result for a terminal or a notebook. Values come from logs, to avoid overflow."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import compress
from typing import NamedTuple, cast

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.formatting import format_error, format_log
from bayesfactor_py.formula.terms import format_term_label, is_random
from bayesfactor_py.models.terms.analysis import TermAnalysis

_MAX_ROWS = 200  # the table of four crossed factors prints in full
_ROWS_AT_EACH_END = 15
_NOTE_WIDTH = 100
_WRAP_OPTIONS: dict = {"break_on_hyphens": False, "break_long_words": False}
_RULE = "-" * 14  # as R prints it
_ALIGN_LEFT = ' style="text-align: left"'


class DisplayRow(NamedTuple):
    row_index: int
    label: str
    value: str
    error: str


@dataclass(frozen=True, slots=True, kw_only=True)
class DisplayTable:
    """A titled list of rows, with text above and below."""

    title: str
    preamble: str = ""
    value_header: str
    rows: Sequence[DisplayRow]
    denominator: str = ""
    notes: Sequence[str]

    def _format_omitted_rows(self, row_index: int) -> str:
        omitted_count = (
            self.rows[row_index].row_index - self.rows[row_index - 1].row_index - 1
            if row_index
            else 0
        )
        return (
            f"... {omitted_count:,} more rows; see head(), sort() or to_frame()"
            if omitted_count
            else ""
        )

    def format_text(self) -> str:
        index_width = max((len(f"[{row.row_index}]") for row in self.rows), default=0)
        label_width = max((len(row.label) for row in self.rows), default=0)
        value_width = max((len(row.value) for row in self.rows), default=0)
        lines = [self.title, _RULE]
        if self.preamble:
            lines.append(self.preamble)
        for row_index, row in enumerate(self.rows):
            if omission_note := self._format_omitted_rows(row_index):
                lines.append(omission_note)
            name = f"{f'[{row.row_index}]':<{index_width}} {row.label:<{label_width}}"
            lines.append(f"{name} : {row.value:<{value_width}} {row.error}")
        if self.denominator:
            lines += ["", "Against denominator:", f"  {self.denominator}"]
        notes = [textwrap.fill(note, _NOTE_WIDTH, **_WRAP_OPTIONS) for note in self.notes]
        return "\n".join([*lines, "---", *notes])

    def format_html(self) -> str:
        body = []
        for row_index, row in enumerate(self.rows):
            if omission_note := self._format_omitted_rows(row_index):
                body.append(f'<tr><td{_ALIGN_LEFT} colspan="4">{omission_note}</td></tr>')
            body.append(
                f"<tr><th>{row.row_index}</th><td{_ALIGN_LEFT}>{escape(row.label)}</td>"
                f"<td>{row.value}</td><td>{escape(row.error)}</td></tr>"
            )
        denominator_lines = [f"Against denominator: {self.denominator}"] if self.denominator else []
        return (
            f"<div><p><b>{escape(self.title)}</b><br>{escape(self.preamble)}</p><table><thead><tr>"
            f"<th></th><th{_ALIGN_LEFT}>Model</th><th>{self.value_header}</th><th>Error</th>"
            f"</tr></thead><tbody>{''.join(body)}</tbody></table>"
            f"<p>{'<br>'.join(map(escape, [*denominator_lines, *self.notes]))}</p></div>"
        )


def _find_shared_random_terms(comparison: Comparison) -> dict[frozenset[str], str]:
    """Return the label of each random term that the denominator and every row have."""
    analysis = comparison.denominator.analysis
    has_terms = all(isinstance(other, TermAnalysis) for other in comparison.analyses)
    if comparison.top_down or not (has_terms and isinstance(analysis, TermAnalysis)):
        return {}
    terms = [t for t in comparison.denominator.terms if is_random(t, analysis.data.random)]
    if not (terms and len(comparison)):
        return {}
    table = comparison.term_table
    common = set(map(frozenset, compress(table.terms, table.include.all(axis=0))))
    return {frozenset(t): format_term_label(t) for t in terms if frozenset(t) in common}


def format_shared_terms(comparison: Comparison, *, shows_denominator: bool = True) -> str:
    """Return a line on the terms that `format_display_rows` leaves out, or ""."""
    labels = _find_shared_random_terms(comparison).values()
    if not labels:
        return ""
    denominator = comparison.denominator
    random = cast(TermAnalysis, denominator.analysis).data.random
    if shows_denominator and len(labels) == sum(is_random(t, random) for t in denominator.terms):
        return "Every model also has the random terms of the denominator"
    return f"Every model also has {' + '.join(labels)}"


def format_display_rows(comparison: Comparison) -> list[DisplayRow]:
    """Format all rows, or only the first and last rows if there are more than `_MAX_ROWS`."""
    row_indices = list(range(len(comparison)))
    if len(row_indices) > _MAX_ROWS:
        row_indices = row_indices[:_ROWS_AT_EACH_END] + row_indices[-_ROWS_AT_EACH_END:]
    evidence = comparison.evidence[row_indices]
    shared = _find_shared_random_terms(comparison)

    def format_label(row: int) -> str:
        if not shared:
            return comparison.format_row_label(row)
        terms = (term for term in comparison.models[row].terms if frozenset(term) not in shared)
        return " + ".join(map(format_term_label, terms)) or "(random terms alone)"

    return [
        DisplayRow(row, format_label(row), format_log(log_bf), format_error(error))
        for row, log_bf, error in zip(row_indices, evidence.log_bf, evidence.error, strict=True)
    ]


def build_bayes_factor_display(comparison: Comparison) -> DisplayTable:
    denominator = comparison.denominator
    preamble = f"When effect is omitted from {denominator.label}, BF is..."
    notes = [
        f"Bayes factor type: {denominator.analysis.base_analysis.kind}",
        *comparison.largest_analysis.format_notes(),
    ]
    if (search := comparison.search) is not None:
        notes.append(
            "These are the best models of a search; inclusion() and the "
            f"estimates cover all the models, under a {search.prior.describe()} prior"
        )
    max_terms = (
        denominator.analysis.models.max_terms
        if isinstance(denominator.analysis, TermAnalysis)
        else None
    )
    if max_terms and comparison.model_space.has_terms and comparison.model_space.is_truncated:
        notes.append(f"The best models reach max_terms={max_terms}, so larger ones may be better")
    return DisplayTable(
        title="Bayes factor top-down analysis" if comparison.top_down else "Bayes factor analysis",
        preamble=preamble if comparison.top_down else format_shared_terms(comparison),
        value_header="Bayes factor",
        rows=format_display_rows(comparison),
        denominator=denominator.description,
        notes=notes,
    )
