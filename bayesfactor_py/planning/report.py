"""Format a design analysis as a report."""

import pandas as pd

from bayesfactor_py.numerics.arrays import Ints
from bayesfactor_py.planning.studies import SimulatedStudies
from bayesfactor_py.reports import wording
from bayesfactor_py.reports.markup import ReportTable, format_document

_MAX_SIZES_IN_PARAGRAPH = 4


def format_design_report(
    summary: pd.DataFrame,
    studies: SimulatedStudies,
    *,
    study_count: int,
    thresholds: list[str],
    interim_sizes: Ints | None,
    style: str,
) -> str:
    """Format `summary` as a paragraph and a table.

    `interim_sizes` are the sample sizes at which a sequential rule may stop, or None for fixed
    sizes.
    """
    unit_label = (
        studies.sample_size_unit.removeprefix("n ")
        if studies.sample_size_unit != "n"
        else "subjects"
    )
    threshold_text = f"a Bayes factor of {' or '.join(thresholds)}"
    rule_sentence = f"Evidence counted as compelling at {threshold_text}."
    if interim_sizes is not None:
        rule_sentence = (
            f"Each study had up to {len(interim_sizes):,} looks, from {interim_sizes[0]:,} to "
            f"{interim_sizes[-1]:,} {unit_label}, and stopped at {threshold_text}."
        )
    sentences = [
        "A Bayes factor design analysis (Schönbrodt & Wagenmakers, 2018) for the "
        f"{studies.title} simulated {study_count:,} studies with the effect and as many without "
        "it.",
        *studies.describe_assumptions(),
        rule_sentence,
    ]
    summary = summary.rename(columns={"max_n": "n"})
    row_pairs = list(zip(*(part.itertuples() for _, part in summary.groupby("truth")), strict=True))
    for effect, null in row_pairs[-_MAX_SIZES_IN_PARAGRAPH:]:
        size_text = f"{'at most ' if interim_sizes is not None else ''}{effect.n:,} {unit_label}"
        sentences.append(
            f"With {size_text}, {effect.evidence_for:.1%} of the studies "
            f"with the effect found compelling evidence for it, and {effect.misleading:.1%} "
            f"against it; of those without, {null.evidence_against:.1%} found it for the null, "
            f"and {null.misleading:.1%} for an effect."
        )
        if interim_sizes is not None:
            sentences.append(
                f"The mean final size was {effect.mean_n:.1f} with the effect, and "
                f"{null.mean_n:.1f} without."
            )
    probability_columns = ["evidence_for", "evidence_against", "inconclusive"]
    rows = [
        (
            row["truth"].capitalize(),
            f"{row['n']:,}",
            *(f"{row[column]:.1%}" for column in probability_columns),
        )
        for row in summary.to_dict("records")
    ]
    max_error = summary[["evidence_for_se", "evidence_against_se"]].to_numpy().max()
    note = f"Simulation errors are at most {max_error:.2g}."
    header = ("Truth", "Size", "For the effect", "For the null", "Inconclusive")
    table = ReportTable("Probabilities of Compelling Evidence", header, rows, note)
    paragraph = " ".join([*sentences, wording.describe_software()])
    return format_document(wording.transliterate_symbols(paragraph, style), [table], style)
