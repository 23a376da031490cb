"""Format text and tables as LaTeX that needs no package and fits the page."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu o xi pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_GREEK_CAPITALS = (
    "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P - Sigma T Upsilon Phi X Psi Omega"
)
_SYMBOLS = {
    "±": "pm",
    "×": "times",
    "~": "sim",
    "≤": "leq",
    "≥": "geq",
    "≠": "neq",
    "≈": "approx",
    "←": "leftarrow",
    "↔": "leftrightarrow",
    "↑": "uparrow",
    "↓": "downarrow",
    "∆": "Delta",
    "∑": "Sigma",
    "√": "surd",
    "µ": "mu",
    "→": "rightarrow",
    "∞": "infty",
    "−": "-",
    "<": "<",
    ">": ">",
    "|": "|",
    **dict(zip(map(chr, range(ord("α"), ord("ω") + 1)), _GREEK.split(), strict=True)),
    **dict(zip(map(chr, range(ord("Α"), ord("Ω") + 1)), _GREEK_CAPITALS.split(), strict=True)),
}
_BREAK_MARKER = "\ue003"  # an allowed line break within a long word
_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{key: f"${name}$" if len(name) == 1 else f"$\\{name}$" for key, name in _SYMBOLS.items()},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",
    "*": "{*}",
    **{key: f"$^{{{plain}}}$" for key, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)},
    **{key: f"$_{{{plain}}}$" for key, plain in zip("₀₁₂₃₄₅₆₇₈₉₊₋", "0123456789+-", strict=True)},
    # The default font encoding lacks these.
    **{key: rf"{{\fontencoding{{T1}}\selectfont {key}}}" for key in "ðÐþÞđĐŋŊąĄęĘįĮųŲ«»‹›„‚"},
    "“": "``",
    "”": "''",
    _BREAK_MARKER: r"\allowbreak{}",
}
# pdflatex supports the letters up to this one, except _UNSUPPORTED_LATIN.
_LAST_LATIN = "ž"
_UNSUPPORTED_LATIN = "ĦħĸĿŀŉŦŧ"
_PUNCTUATION = "–—‘’…•€‰"
_MARKUP_MARKERS = "\ue000\ue001\ue002"  # defined in `markup`
_LONG_WORD = re.compile(r"\S{16,}")
_BREAK_INTERVAL = 6  # characters between allowed line breaks

# Widths are in characters. This is the approximate line width of the default page in small type.
_PAGE_WIDTH = 72
_EMS_PER_CHARACTER = 0.54
_LINES_PER_PAGE = 34


def escape_text(text: str) -> str:
    def insert_breaks(word: re.Match[str]) -> str:
        return _BREAK_MARKER.join(
            word[0][start : start + _BREAK_INTERVAL]
            for start in range(0, len(word[0]), _BREAK_INTERVAL)
        )

    unaccented = "".join(map(_strip_greek_accent, text))
    return "".join(map(_escape_character, _LONG_WORD.sub(insert_breaks, unaccented)))


def _escape_character(character: str) -> str:
    """Escape `character` for LaTeX.

    A character that pdflatex cannot typeset is kept under a Unicode engine, and is otherwise
    replaced by its code point.
    """
    if character in _ESCAPES:
        return _ESCAPES[character]
    is_latin = character <= _LAST_LATIN and character not in _UNSUPPORTED_LATIN
    if is_latin or character in _PUNCTUATION + _MARKUP_MARKERS:
        return character
    return rf"\ifdefined\Umathcode {character}\else{{[}}U+{ord(character):04X}]\fi{{}}"


def _strip_greek_accent(character: str) -> str:
    base_character = unicodedata.normalize("NFD", character)[0]
    return base_character if base_character.isalpha() and base_character in _SYMBOLS else character


def format_table(
    title: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    note: str,
    cell_lengths: Sequence[Sequence[int]],
) -> str:
    """Return table floats of at most one page each.

    `cell_lengths` holds the printed length of each cell of `rows`. The first column takes the
    remaining width and wraps. Headers wrap between words.
    """
    header_widths = [
        max(map(len, re.sub(r"\\[a-z]+|[${}]", "", name).split())) for name in header[1:]
    ]
    widths = [
        max(column)
        for column in zip(header_widths, *(row[1:] for row in cell_lengths), strict=True)
    ]
    ems = [_EMS_PER_CHARACTER * (width + 1) for width in widths]
    first_column_width = rf"\dimexpr\linewidth-{sum(ems):.1f}em-{2 * len(header)}\tabcolsep\relax"
    columns = f"p{{{first_column_width}}}" + "".join(f"p{{{width:.2f}em}}" for width in ems)
    available_width = max(_PAGE_WIDTH - sum(widths) - 4 * len(header), _BREAK_INTERVAL * 2)

    def format_row(cells: Sequence[str]) -> str:
        value_cells = (rf"\raggedleft {cell}" for cell in cells[1:])
        return " & ".join([rf"\raggedright {cells[0]}", *value_cells]) + r"\tabularnewline"

    pages = list(
        _iter_page_slices([math.ceil(1.2 * row[0] / available_width) for row in cell_lengths])
    )
    floats = []
    for page in pages:
        is_continued = page.start > 0
        lines = [r"\begin{table}[htbp]", r"\small"]
        lines += [r"\addtocounter{table}{-1}"] * is_continued
        lines += [rf"\caption{{{title}{' (continued)' * is_continued}}}"]
        lines += [
            rf"\noindent\begin{{tabular}}{{{columns}}}",
            r"\hline",
            format_row(header),
            r"\hline",
        ]
        lines += [*map(format_row, rows[page]), r"\hline", r"\end{tabular}"]
        lines += ["", rf"\raggedright\textit{{Note.}} {note}"] * (page == pages[-1])
        floats.append("\n".join([*lines, r"\end{table}"]))
    return "\n\n".join(floats)


def _iter_page_slices(heights: Sequence[int]) -> Iterator[slice]:
    start = 0
    for row in range(1, len(heights)):
        if sum(heights[start : row + 1]) > _LINES_PER_PAGE:
            yield slice(start, row)
            start = row
    yield slice(start, len(heights))
