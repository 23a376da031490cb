"""The record of a choice whose estimated weights were discarded because they were biased."""

from dataclasses import replace

from bayesfactor_py.models.assumptions.choice import Choice
from bayesfactor_py.models.covariance.weight_bias import WeightBias

_SANDWICH = "least-squares estimates with heteroscedasticity-consistent (HC3) standard errors"
_MIN_SHOWN_P_VALUE = 0.001


def record_weight_bias(choice: Choice, bias: WeightBias, *, has_sandwich: bool) -> Choice:
    """Return `choice` as `bias` changed it. Without `has_sandwich` the rows stay unweighted."""
    if not choice.assumption.estimates_weights:
        return choice
    cause, remedy = _format_bias(bias)
    if has_sandwich:
        assumption = choice.assumption._replace(relaxed=_SANDWICH)
        return replace(choice, assumption=assumption, caution=f"{cause} {remedy}")
    caution = (
        f"{cause} So every model assumes {choice.assumption.name} "
        f"({choice.format_evidence(' against it')}), and standard errors may be inaccurate. "
        f"{remedy}"
    )
    reason = "since estimated weights would bias the result"
    return replace(choice, is_relaxed=False, reason=reason, caution=caution)


def _format_bias(bias: WeightBias) -> tuple[str, str]:
    """Format a sentence on the cause, and one on the remedy."""
    opening = f"Estimated weights were not used, since {bias.finding}"
    if bias.p_value is None:
        return f"{opening}.", "If a covariate labels groups, make it a factor."
    is_small = bias.p_value < _MIN_SHOWN_P_VALUE
    p_value = f"p < {_MIN_SHOWN_P_VALUE}" if is_small else f"p = {bias.p_value:.3f}"
    remedy = "to model a curve, transform a variable or add a squared term"
    return f"{opening} ({p_value}).", f"A slope is then an average over the data; {remedy}."
