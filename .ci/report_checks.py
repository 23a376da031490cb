"""Compile reports with edge-case names and levels using the real pdflatex and pandoc.

On Debian: apt-get install texlive-latex-base pandoc
"""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bayesfactor_py import anovaBF, correlationBF, datasets, design_analysis, regressionBF

PAPER_RESULT = anovaBF("rt ~ a*d*p + s", datasets.load("less_than_five"), "s")
COLUMN_NAMES = [
    "working_memory_capacity_composite_score_at_baseline",
    "Δ α-power (µV²)",
    "ΩΣλά ≥ 50% & more",
    "naïve #2 [raw]",
    "Anunbrokennamethatgoesonandonwithoutanyplacetodivideitatallforawholelineormore",
    "cost_$ {net} ~^",
    "*starred* @name <b>",
]

EDGE_CASE_LEVELS = ["H₂O ≈ 10⁻³", "Þórður ð ą ħ", "two\nlines", "反応 Ж 🙂 ± °"]


def build_reports(style: str) -> list[str]:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, len(COLUMN_NAMES))), columns=COLUMN_NAMES)
    data["θ_score"] = data[COLUMN_NAMES[0]] + rng.normal(size=len(data))
    data["group"] = [f"{name} group" for name in rng.choice(COLUMN_NAMES, len(data))]
    data["odd"] = rng.choice(EDGE_CASE_LEVELS, len(data))
    regressions = regressionBF(
        "θ_score ~ " + " + ".join(f"`{name}`" for name in COLUMN_NAMES), data
    )
    return [
        PAPER_RESULT.report(style, models=18),
        regressions.report(style, models=127),
        anovaBF("θ_score ~ group", data).posthoc("group").report(style),
        anovaBF("θ_score ~ odd", data).posthoc("odd").report(style),
        PAPER_RESULT.contrast_test("d", "linear", within="a").report(style),
        PAPER_RESULT.max().restrict("d: 1 > 2 > 3 > 4").report(style),
        correlationBF(data["θ_score"], data[COLUMN_NAMES[0]]).report(style),
        design_analysis("paired", 0.5, n=[20, 40]).report(style),
    ]


def run_command(working_directory: Path, *command: str) -> str:
    process = subprocess.run(
        command, cwd=working_directory, capture_output=True, text=True, errors="replace"
    )
    assert not process.returncode, process.stdout[-2000:] + process.stderr
    return process.stdout


def check_latex(output_directory: Path) -> None:
    body = "\n\n\\clearpage\n".join(build_reports("latex"))
    for size in ("10pt", "12pt"):
        source = f"\\documentclass[{size}]{{article}}\\begin{{document}}\n{body}\n\\end{{document}}"
        (output_directory / "report.tex").write_text(source, encoding="utf-8")
        log = run_command(
            output_directory, "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"
        )
        layout_warnings = re.findall(r"^.*(?:Overfull|Float too large).*$", log, re.MULTILINE)
        assert not layout_warnings, layout_warnings


def check_word(output_directory: Path) -> None:
    (output_directory / "report.md").write_text(
        "\n\n".join(build_reports("markdown")), encoding="utf-8"
    )
    run_command(output_directory, "pandoc", "report.md", "-o", "report.docx")
    text = run_command(output_directory, "pandoc", "report.docx", "-t", "plain", "--wrap=none")
    for expected in ["3.18 × 10¹⁶", "BF₁₀", "H₂O", "two lines", "反応", *COLUMN_NAMES]:
        assert expected in text, expected


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        check_latex(Path(directory))
        check_word(Path(directory))
    print("pdflatex reported no overfull boxes, and the Word output contains all expected text.")
