"""Which checks a design gets."""

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.assumptions.check import AssumptionCheck
from bayesfactor_py.models.assumptions.correlation import list_correlation_checks
from bayesfactor_py.models.assumptions.overdispersion import list_overdispersion_checks
from bayesfactor_py.models.assumptions.sphericity import list_sphericity_checks
from bayesfactor_py.models.assumptions.variance_function import list_variance_function_checks
from bayesfactor_py.models.assumptions.variances import list_variance_checks
from bayesfactor_py.models.terms.analysis import TermAnalysis

# What a design needs for each argument to have an effect, by the value that relaxes the assumption.
_REQUIREMENTS = frozendict(
    {
        ("equal_var", False): "a normal or ordinal outcome, and a between-subject predictor",
        ("sphericity", False): "a normal outcome, and a factor that varies within subjects",
        ("correlated", True): "a random slope, written with one bar as in (x | s)",
        ("overdispersion", True): (
            "counts out of several trials, written as 'k | n', in rows that no term or random "
            "slope already fits one by one"
        ),
    }
)


def list_covariance_checks(full: TermAnalysis) -> list[AssumptionCheck]:
    """List the checks that apply to `full`, in the order in which they change a plan."""
    checks = [
        *list_sphericity_checks(full),
        *list_variance_checks(full),
        *list_correlation_checks(full),
        *list_variance_function_checks(full),
        *list_overdispersion_checks(full),
    ]
    _require_forced_checks(full, checks)
    return checks


def _require_forced_checks(full: TermAnalysis, checks: list[AssumptionCheck]) -> None:
    """Raise if a table was asked to relax an assumption that its design does not make.

    A single model may lack the terms, since it is often the denominator of one that has them.
    """
    specification = full.specification
    if specification.which_models is None:
        return
    checked_arguments = {check.assumption.argument for check in checks}
    for (argument, value), requirement in _REQUIREMENTS.items():
        is_forced = getattr(specification.assumptions, argument) is value
        if is_forced and argument not in checked_arguments:
            raise BayesFactorError(f"{argument}={value} needs {requirement}. Leave {argument} out.")
