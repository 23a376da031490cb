"""The report of a table of contrasts, of post hoc tests or of slopes."""

import re
from typing import Any, NamedTuple

import pandas as pd

from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.estimates.means import list_ratio_columns
from bayesfactor_py.formatting import format_estimate, format_to_common_precision
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.reports import wording
from bayesfactor_py.reports.context import ReportContext
from bayesfactor_py.reports.markup import Report, ReportTable, format_document
from bayesfactor_py.reports.report import describe_method

_MAX_ROWS_IN_PROSE = 6
_QUALIFIER_BY_SIGN = {0: "", 1: "positive ", -1: "negative "}
_QUANTITY_BY_SCALE = {
    "categories": "each category's probability",
    "standardised": "SDs of the residual",
}


class ContrastReportContext(NamedTuple):
    """The metadata that a contrast report needs in addition to the table's columns.

    Attributes
    ----------
    factors : Term
        The factors whose levels were compared.
    test_description : str
        Sentences on the tests and the estimates.
    sign : int
        The sign of a one-sided alternative, or 0 for a two-sided one.
    covariate : str
        In a table of slopes, their covariate.
    """

    title: str
    comparison: Comparison
    factors: Term
    scale: str
    level: float
    test_description: str
    sign: int
    covariate: str


class _RowText(NamedTuple):
    """How a sentence, a table and a note name one row."""

    subject: str
    label: str
    weights_note: str = ""


def format_contrast_report(
    frame: pd.DataFrame, table: ContrastReportContext, style: str, labels: Any
) -> Report:
    """Return the table, preceded by a sentence per row if there are few rows."""
    context = ReportContext.from_comparison(table.comparison, labels, table.scale)
    is_posthoc = "prior_odds" in frame and "level_1" in frame
    key_column = "mean" if table.covariate else "level_1" if is_posthoc else "contrast"
    condition_columns = frame.columns[: frame.columns.get_loc(key_column)]
    ratio_name = context.analysis.family.ratio_name
    ratio_columns = list_ratio_columns(ratio_name)
    noun = "slope" if table.covariate else "difference"
    unit = context.unit
    if table.covariate and unit:
        unit += f" per {context.names.get_singular_unit(table.covariate)}"

    sentences, rows, weights_notes = [], [], []
    for row in frame.to_dict("records"):
        condition = context.names.format_cell({name: row[name] for name in condition_columns})
        text = _name_row(row, condition, table, context, is_posthoc=is_posthoc)
        estimate = [row["difference" if is_posthoc else "mean"], row["lower"], row["upper"]]
        sentence = f"{text.subject} was {format_estimate(*estimate, level=table.level, unit=unit)}"
        mean, lower, upper = format_to_common_precision(estimate, estimate[2] - estimate[1])
        cells = [text.label, mean, f"[{lower}, {upper}]"]
        if ratio_columns[0] in row:
            ratio = [row[column] for column in ratio_columns]
            sentence += f" ({ratio_name} ratio {format_estimate(*ratio, level=table.level)})"
            cells.append(format_to_common_precision(ratio, ratio[2] - ratio[1])[0])
        sentences.append(f"{sentence}.")
        if "log_bf" in row and pd.notna(row["log_bf"]):
            alternative = f"a {_QUALIFIER_BY_SIGN[table.sign]}{noun}"
            sentences.append(wording.describe_evidence(alternative, f"no {noun}", row["log_bf"]))
            cells.append(wording.format_bayes_factor(row["log_bf"]))
        elif "log_bf" in row:
            cells.append("")
        rows.append([*cells, f"{row['prior_odds']:.3g}"] if is_posthoc else cells)
        weights_notes.append(text.weights_note)

    if table.covariate:
        subject = f"slopes of {context.predictor} on {context.names.get_name(table.covariate)}"
        note = f"Estimates are posterior means of the {subject}."
    else:
        subject = f"contrasts of {context.names.format_term(table.factors)}"
        quantity = _QUANTITY_BY_SCALE.get(table.scale, f"the {context.quantity}")
        note = f"Estimates are posterior means of differences in {quantity}."
    if len(rows) > _MAX_ROWS_IN_PROSE:
        sentences = [f"Table 1 has {len(rows):,} {subject}."]
    optional_headers = {
        ratio_columns[0]: f"{ratio_name.capitalize()} ratio",
        "log_bf": wording.BF10,
        "prior_odds": "Prior odds",
    }
    header = ["Slope" if table.covariate else "Contrast", "Estimate", f"{100 * table.level:g}% CrI"]
    header += [title for column, title in optional_headers.items() if column in frame]
    table_note = " ".join([note, *dict.fromkeys(filter(None, weights_notes))])
    max_error = frame["error"].max() if "error" in frame and frame["error"].count() else None
    method = [table.test_description, *describe_method(table.comparison, context.names)]
    paragraph = [*sentences, note, *filter(None, method), wording.describe_software(max_error)]
    tables = [ReportTable(table.title, header, rows, table_note)]
    return format_document(" ".join(paragraph), tables, style)


def _name_row(
    row: dict[Any, Any],
    condition: str,
    table: ContrastReportContext,
    context: ReportContext,
    *,
    is_posthoc: bool,
) -> _RowText:
    clause = f", for {condition}" if condition else ""
    if table.covariate:
        subject = f"The slope of {context.predictor} on {context.names.get_name(table.covariate)}"
        return _RowText(subject + clause + "," * bool(clause), condition or "Overall")
    name = f"{row['level_1']} - {row['level_2']}" if is_posthoc else row["contrast"]
    name = _rename_cells(name, table.factors, context)
    title = "The contrast" if name == "contrast" else f"The contrast “{name}”"
    label = f"{condition}: {name}" if condition else name
    weights_note = ""
    # The name of a difference states its weights.
    if "weights" in row and " - " not in row["contrast"]:
        weights = _rename_cells(row["weights"], table.factors, context)
        clause += f", with weights {weights}"
        weights_note = f"The weights of “{name}” were {weights}."
    subject = f"{title} of {context.names.format_term(table.factors)}{clause}{',' * bool(clause)}"
    return _RowText(subject, label, weights_note)


def _rename_cells(text: str, factors: Term, context: ReportContext) -> str:
    """Replace the labels of levels, and of cells such as "old:1", in a contrast's `text`."""
    all_factors = context.analysis.data.factors
    if not set(factors) <= all_factors.keys():
        return text
    options = (sorted(all_factors[name].levels, key=len, reverse=True) for name in factors)
    cell = ":".join(f"({'|'.join(map(re.escape, levels))})" for levels in options)
    # A cell starts the text or follows a separator, so that a weight is not taken for a level.
    pattern = rf"(?:^|(?<= - )|(?<=, )|(?<=\()){cell}(?=$| - |: | = |, |\))"

    def rename_cell(match: re.Match[str]) -> str:
        return " with ".join(map(context.names.get_level, factors, match.groups(), strict=True))

    return re.sub(pattern, rename_cell, text)
