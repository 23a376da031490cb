"""The report of a classical ANOVA table."""

import math
import sys
from typing import Any

import pandas as pd

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.formula.terms import require_term_index
from bayesfactor_py.reports import wording
from bayesfactor_py.reports.context import ReportContext
from bayesfactor_py.reports.markup import Report, ReportTable, format_document

_MAX_TERMS_IN_PROSE = 7  # the term count of three crossed factors
_MAUCHLY_ALPHA = 0.05


def format_classical_report(
    frame: pd.DataFrame, comparison: Comparison, ss_type: int, style: str, labels: Any
) -> Report:
    """Report each F test, with Greenhouse and Geisser's correction where sphericity is rejected."""
    context = ReportContext.from_comparison(comparison, labels, "response")
    terms = context.analysis.terms
    sentences, rows = [], []
    is_any_corrected = False
    for label, row in frame.iterrows():
        term = terms[require_term_index(label, terms)]
        is_corrected = row.get("mauchly_p", 1) < _MAUCHLY_ALPHA
        is_any_corrected |= is_corrected
        epsilon, p = (row["epsilon_gg"], row["p_gg"]) if is_corrected else (1, row["p"])
        df = ", ".join(f"{round(epsilon * row[name], 2):,.10g}" for name in ("df", "df_error"))
        p_text, eta_text = map(wording.format_probability, (p, row["partial_eta2"]))
        cells = [context.names.format_term(term), df, f"{row['F']:,.2f}", p_text, eta_text]
        effect = context.names.describe_terms([term])
        sentence = (
            f"For {f'the effect of {effect}' if len(term) == 1 else effect}, F({df}) = {cells[2]}, "
            f"p {_add_equals(p_text)}, partial eta squared {_add_equals(eta_text)}"
        )
        if "bf_inclusion" in row:
            is_tested = pd.notna(row["bf_inclusion"])
            bf_text = (
                wording.format_bayes_factor(_compute_log(row["bf_inclusion"])) if is_tested else ""
            )
            sentence += f", inclusion BF = {bf_text}" if is_tested else ""
            cells.append(bf_text)
        sentences.append(f"{sentence}.")
        rows.append(cells)
    if len(rows) > _MAX_TERMS_IN_PROSE:
        sentences = [f"Table 1 has the F tests of {len(rows):,} terms."]
    response = context.names.get_name(context.analysis.data.response_name)
    note = f"The analysis of variance of {response} used type {'I' * ss_type} sums of squares."
    if is_any_corrected:
        note += (
            " Where Mauchly's test rejected sphericity, the degrees of freedom have the "
            "Greenhouse-Geisser correction."
        )
    if "bf_inclusion" in frame:
        note += f" Bayes factors are averaged over {frame.columns.name}, at equal prior odds."
    header = ["Term", "df", "F", "p", "Partial eta sq.", "Inclusion BF"][: len(rows[0])]
    paragraph = " ".join([*sentences, note, wording.describe_software()])
    return format_document(
        paragraph, [ReportTable("Analysis of Variance", header, rows, note)], style
    )


def _compute_log(bf: float) -> float:
    """Return its logarithm; beyond the range of floats, that of the nearest one."""
    return math.log(min(max(bf, sys.float_info.min), sys.float_info.max))


def _add_equals(text: str) -> str:
    return text if text[0] in "<>" else f"= {text}"
