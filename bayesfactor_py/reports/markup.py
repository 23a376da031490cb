"""Paragraphs and tables as plain text, Markdown or LaTeX. Users' text is always escaped."""

import html
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from bayesfactor_py.reports import latex

FORMATS = ("text", "markdown", "latex")

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")  # a line break ends a row
_TEXT_WIDTH = 88
_MIN_LABEL_WIDTH = 20
# Private-use characters that delimit superscripts and subscripts. Escaping leaves them unchanged.
_SUPERSCRIPT_START = "\ue000"
_SUBSCRIPT_START = "\ue001"
_SCRIPT_END = "\ue002"
_MARKER_REPLACEMENTS = {
    "text": {_SUPERSCRIPT_START: "^", _SUBSCRIPT_START: "", _SCRIPT_END: ""},
    "latex": {
        _SUPERSCRIPT_START: r"\textsuperscript{",
        _SUBSCRIPT_START: r"\textsubscript{",
        _SCRIPT_END: "}",
    },
}
# Markdown has no superscript or subscript syntax that both renders on the web and converts to Word.
_UNICODE_SCRIPTS = {
    _SUPERSCRIPT_START: str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"),
    _SUBSCRIPT_START: str.maketrans("01", "₀₁"),
}


class ReportTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str


class Report(str):
    """A report's text. A notebook shows it typeset or, if it is LaTeX, as its source."""

    html: str | None = None

    def _repr_html_(self) -> str | None:
        return self.html


def mark_superscript(text: object) -> str:
    return f"{_SUPERSCRIPT_START}{text}{_SCRIPT_END}"


def mark_subscript(text: object) -> str:
    return f"{_SUBSCRIPT_START}{text}{_SCRIPT_END}"


def format_document(paragraph: str, tables: Sequence[ReportTable], style: str) -> Report:
    """Format `paragraph`, followed by the numbered `tables`, in the given `style`."""
    text = _escape_text(paragraph, style)
    if style == "text":
        text = textwrap.fill(text, _TEXT_WIDTH, break_on_hyphens=False, break_long_words=False)
    elif style == "latex":
        text = f"\\begin{{sloppypar}}\n{text}\n\\end{{sloppypar}}"
    blocks = [text]
    for table_number, table in enumerate(tables, 1):
        header, *rows = (
            [_escape_text(cell, style) for cell in row] for row in (table.header, *table.rows)
        )
        escaped = ReportTable(table.title, header, rows, _escape_text(table.note, style))
        if style == "latex":
            blocks.append(latex.format_table(*escaped, [list(map(len, row)) for row in table.rows]))
        else:
            blocks.append(
                (_format_text_table if style == "text" else _format_markdown_table)(
                    escaped, table_number
                )
            )
    report = Report("\n\n".join(blocks))
    report.html = (
        f"<pre>{html.escape(report)}</pre>" if style == "latex" else _format_html(paragraph, tables)
    )
    return report


def _format_html(paragraph: str, tables: Sequence[ReportTable]) -> str:
    def format_row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{_escape_html(cell)}</{tag}>' for cell in cells)}</tr>"

    blocks = [f"<p>{_escape_html(paragraph)}</p>"]
    for table_number, table in enumerate(tables, 1):
        body = "".join(format_row(row, "td") for row in table.rows)
        blocks += [
            f"<p><b>Table {table_number}</b><br><i>{table.title}</i></p>",
            f"<table><thead>{format_row(table.header, 'th')}</thead><tbody>{body}</tbody></table>",
            f"<p><i>Note.</i> {_escape_html(table.note)}</p>",
        ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def _escape_html(text: str) -> str:
    escaped = html.escape(text)
    for marker, tag in ((_SUPERSCRIPT_START, "sup"), (_SUBSCRIPT_START, "sub")):
        escaped = re.sub(
            f"{marker}([^{_SCRIPT_END}]*){_SCRIPT_END}", rf"<{tag}>\1</{tag}>", escaped
        )
    return escaped


def _escape_text(text: str, style: str) -> str:
    text = _CONTROL_CHARACTERS.sub(" ", text)
    if style == "markdown":
        text = re.sub(r"[\\`*_\[\]|$~^@]", r"\\\g<0>", text)
        text = text.replace("&", "&amp;").replace("<", "&lt;")
        script_pattern = (
            f"([{_SUPERSCRIPT_START}{_SUBSCRIPT_START}])([^{_SCRIPT_END}]*){_SCRIPT_END}"
        )
        return re.sub(
            script_pattern, lambda match: match[2].translate(_UNICODE_SCRIPTS[match[1]]), text
        )
    if style == "latex":
        text = latex.escape_text(text)
    return text.translate(str.maketrans(_MARKER_REPLACEMENTS[style]))


def _format_markdown_table(table: ReportTable, table_number: int) -> str:
    # If a table is too wide, pandoc sets its column widths in proportion to these dash counts.
    column_widths = [
        max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)
    ]
    rules = [
        "-" * min(column_widths[0] + 2, 40),
        *("-" * (width + 2) + ":" for width in column_widths[1:]),
    ]
    rows = [f"| {' | '.join(row)} |" for row in (table.header, rules, *table.rows)]
    lines = [
        f"**Table {table_number}**",
        "",
        f"*{table.title}*",
        "",
        *rows,
        "",
        f"*Note.* {table.note}",
    ]
    return "\n".join(lines)


def _format_text_table(table: ReportTable, table_number: int) -> str:
    """Format a plain-text table, wrapping the first column to fit `_TEXT_WIDTH`."""
    max_label_length, *widths = (
        max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)
    )
    available_width = max(_TEXT_WIDTH - sum(widths) - 2 * len(widths), _MIN_LABEL_WIDTH)
    label_width = min(max_label_length, available_width)

    def format_row(row: Sequence[str]) -> str:
        label, *continuation_lines = textwrap.wrap(row[0], label_width, subsequent_indent=" ") or [
            ""
        ]
        values = map(str.rjust, row[1:], widths, strict=True)
        return "\n".join(["  ".join([label.ljust(label_width), *values]), *continuation_lines])

    header, *rows = map(format_row, (table.header, *table.rows))
    rule = "-" * len(header)
    note = textwrap.fill(f"Note. {table.note}", _TEXT_WIDTH)
    return "\n".join([f"Table {table_number}", table.title, rule, header, rule, *rows, rule, note])
