"""Run the examples in the manual. `python docs/examples.py` rewrites their output and figures.

The `python` blocks of a page share one namespace. A `text` block directly after one contains
its output, and an image directly after one is its figure.
"""

import contextlib
import io
import re
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib import pyplot

matplotlib.use("Agg")

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(
    r"(?P<block>```python\n(?P<code>.*?)```\n)(?P<output>\n```text\n.*?```\n)?"
    r"(?P<image>\n!\[[^\n]*\]\((?P<figure>[^\n]*?)\)\n)?",
    re.DOTALL,
)


def run_examples(page: Path, figure_directory: Path) -> str:
    """Return `page` with regenerated output, saving figures under `figure_directory`."""
    namespace: dict = {"__name__": "example"}

    def run_example(match: re.Match) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            exec(compile(match["code"], str(page), "exec"), namespace)
        if match["figure"]:
            assert pyplot.get_fignums(), f"{match['figure']} was not drawn"
            (figure_directory / match["figure"]).parent.mkdir(exist_ok=True)
            pyplot.savefig(figure_directory / match["figure"], dpi=90)
        pyplot.close("all")
        lines = "".join(f"{line.rstrip()}\n" for line in stdout.getvalue().splitlines())
        return match["block"] + f"\n```text\n{lines}```\n" * bool(lines) + (match["image"] or "")

    display_options = (
        "display.width",
        120,
        "display.max_columns",
        20,
        "display.float_format",
        "{:.4g}".format,
    )
    with pd.option_context(*display_options):
        return EXAMPLE_PATTERN.sub(run_example, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(run_examples(path, path.parent), encoding="utf-8")
