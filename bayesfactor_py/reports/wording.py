"""The phrases that every report shares."""

import math
import re

from bayesfactor_py.formatting import format_error, format_log
from bayesfactor_py.reports.markup import mark_subscript, mark_superscript
from bayesfactor_py.version import VERSION

BF10 = f"BF{mark_subscript(10)}"
_BF01 = f"BF{mark_subscript('01')}"
# The conventional categories (Lee and Wagenmakers, 2013), keyed by their minimum Bayes factor.
_EVIDENCE_CATEGORIES = {100: "extreme", 30: "very strong", 10: "strong", 3: "moderate", 1: "weak"}
_ARGUMENT = (
    "(?:equal_var|sphericity|correlated|random_slopes|overdispersion|heterogeneity|effect_scale)="
)
_ARGUMENT_HINT = re.compile(rf"; {_ARGUMENT}[^.;]*|, as {_ARGUMENT}\w+ asks| \({_ARGUMENT}[^)]*\)")
# Plain text must be encodable on any console, and the default Windows code page has no Greek.
_ASCII_REPLACEMENTS = {
    "δ": "delta",
    "μ": "mu",
    "ρ": "rho",
    "σ": "sigma",
    "τ": "tau",
    "α": "alpha",
    "−": "-",
}


def format_bayes_factor(log_value: float, digits: int = 3) -> str:
    """Format exp(`log_value`), with any power of ten as a superscript."""
    plain = format_log(log_value, digits)
    if 0 < log_value < math.log(9_999) and "e" in plain:
        return f"{float(plain):,.0f}"
    return format_exponents(plain)


def format_exponents(text: str) -> str:
    """Write the exponent of each number such as 1.5e+03 as a power of ten."""
    return re.sub(
        r"(?<=\d)e([-+]\d+)", lambda match: f" × 10{mark_superscript(int(match[1]))}", text
    )


def format_probability(value: float) -> str:
    text = f"{value:.3f}"
    return {"1.000": "> .999", "0.000": "< .001"}.get(text, text.removeprefix("0"))


def classify_evidence(log_bf: float) -> str:
    return next(
        name
        for threshold, name in _EVIDENCE_CATEGORIES.items()
        if abs(log_bf) >= math.log(threshold)
    )


def describe_evidence(numerator: str, denominator: str, log_bf: float) -> str:
    """Return a sentence that names the favoured hypothesis first. BF₁₀ is for `numerator`."""
    if log_bf >= 0:
        return (
            f"There was {classify_evidence(log_bf)} evidence for {numerator} over {denominator}, "
            f"{BF10} = {format_bayes_factor(log_bf)}."
        )
    both_ratios = (
        f"{_BF01} = {format_bayes_factor(-log_bf)} ({BF10} = {format_bayes_factor(log_bf)})"
    )
    return (
        f"There was {classify_evidence(log_bf)} evidence for {denominator} over {numerator}, "
        f"{both_ratios}."
    )


def remove_argument_hints(sentence: str) -> str:
    """Remove the clauses of a printed note that name one of our arguments."""
    return _ARGUMENT_HINT.sub("", sentence)


def lowercase_first_word(note: str) -> str:
    """Lowercase the first word of a table `note`, for use inside a sentence."""
    return re.sub(r"^[A-Z](?=[a-z]+ )", lambda match: match[0].lower(), note)


def transliterate_symbols(text: str, style: str) -> str:
    return text.translate(str.maketrans(_ASCII_REPLACEMENTS)) if style == "text" else text


def describe_software(max_error: float | None = None) -> str:
    sentence = f"The analysis was run with bayesfactor_py {VERSION}"
    if max_error is None:
        return f"{sentence}."
    if math.isnan(max_error):
        return f"{sentence}, by Laplace's approximation, which has no error estimate."
    error = format_error(max_error)
    error_bound = "under 0.01%" if "<" in error or not max_error else f"at most {error[1:]}"
    return f"{sentence}; the numerical error of the Bayes factors was {error_bound}."
