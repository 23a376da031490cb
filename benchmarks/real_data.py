"""A user's first call on public data, beside R fitting each of the same models once.

The data come from R's packages: lme4, nlme, mlmRev, glmmTMB, ordinal, HSAUR3, carData and MASS.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pandas as pd

from bayesfactor_py import generalTestBF
from bayesfactor_py.results.linear import LinearBayesFactor
from benchmarks.harness import format_duration, format_percent, measure_time, print_table, run_r


class RealWorkload(NamedTuple):
    """`fixed` and `random` make our formula. `peer_random` is for any slopes that we add."""

    package: str
    name: str
    fixed: str
    random: str = ""
    family: str = "gaussian"
    peer_random: str = ""
    preparation: str = ""  # R code that edits `data`


REAL_WORKLOADS = [
    RealWorkload(
        "nlme",
        "MathAchieve",
        "MathAch ~ SES + Sex + Minority + MEANSES",
        "School",
        peer_random="(SES || School) + (1 | School:Sex) + (1 | School:Minority)",
    ),
    RealWorkload("lme4", "InstEval", "y ~ service", "(1 | s) + (1 | d)"),
    RealWorkload("mlmRev", "Exam", "normexam ~ standLRT*sex + schgend", "(standLRT | school)"),
    RealWorkload("mlmRev", "Chem97", "score ~ gcsecnt + gender + age", "(1 | lea/school)"),
    RealWorkload(
        "mlmRev", "ScotsSec", "attain ~ verbal*sex + social", "(1 | primary) + (1 | second)"
    ),
    RealWorkload(
        "mlmRev", "egsingle", "math ~ year + female + black", "(year | childid) + (1 | schoolid)"
    ),
    RealWorkload("mlmRev", "bdf", "langPOST ~ langPRET + ses + sex + Minority", "(1 | schoolNR)"),
    RealWorkload("mlmRev", "Early", "cog ~ age*trt", "(age | id)"),
    RealWorkload("carData", "Blackmore", "exercise ~ age*group", "(age | subject)"),
    RealWorkload("nlme", "Orthodont", "distance ~ age*Sex", "(age | Subject)"),
    RealWorkload("nlme", "Milk", "protein ~ Time*Diet", "(Time | Cow)"),
    RealWorkload("lme4", "cake", "angle ~ recipe*temperature", "(1 | recipe:replicate)"),
    RealWorkload(
        "glmmTMB",
        "Salamanders",
        "present ~ mined*spp",
        "site",
        "binomial",
        peer_random="(1 | site) + (1 | site:spp)",
        preparation="data$present <- as.integer(data$count > 0)",
    ),
    RealWorkload("HSAUR3", "toenail", "outcome ~ treatment*time", "(1 | patientID)", "binomial"),
    RealWorkload(
        "mlmRev", "guImmun", "immun ~ kid2p + rural + momEd", "(1 | comm/mom)", "binomial"
    ),
    RealWorkload(
        "MASS",
        "biopsy",
        "class ~ " + " + ".join(f"V{index}" for index in range(1, 10)),
        family="binomial",
    ),
    RealWorkload(
        "mlmRev", "Contraception", "use ~ age + urban + livch", "(urban | district)", "binomial"
    ),
    RealWorkload("lme4", "VerbAgg", "r2 ~ btype*situ", "(1 | id) + (1 | item)", "binomial"),
    RealWorkload(
        "HSAUR3", "respiratory", "status ~ treatment + centre + age", "(1 | subject)", "binomial"
    ),
    RealWorkload("MASS", "bacteria", "y ~ trt*week", "(1 | ID)", "binomial"),
    RealWorkload("carData", "Cowles", "volunteer ~ sex + neuroticism*extraversion", "", "binomial"),
    RealWorkload("ordinal", "wine", "rating ~ temp*contact", "(1 | judge)", "ordinal"),
    RealWorkload("ordinal", "soup", "SURENESS ~ PROD*DAY", "(PROD | RESP)", "ordinal"),
    RealWorkload(
        "carData", "WVS", "poverty ~ religion + degree + country + age + gender", "", "ordinal"
    ),
    RealWorkload(
        "glmmTMB",
        "Salamanders",
        "count ~ mined*spp",
        "site",
        "count",
        peer_random="(1 | site) + (1 | site:spp)",
    ),
    RealWorkload("MASS", "epil", "y ~ trt + lbase + lage + period", "(1 | subject)", "count"),
    RealWorkload(
        "glmmTMB",
        "Owls",
        "SiblingNegotiation ~ FoodTreatment*SexParent",
        "(1 | Nest) + offset(log(BroodSize))",
        "count",
    ),
    RealWorkload("lme4", "grouseticks", "TICKS ~ YEAR + cHEIGHT", "(1 | LOCATION/BROOD)", "count"),
    RealWorkload("MASS", "quine", "Days ~ Eth*Sex + Age + Lrn", "", "count"),
]

# Factors get text labels, so that they stay factors. Their sorted order is that of the levels.
EXPORT_SCRIPT = """
data <- as.data.frame(get(data(list = parameters$name, package = parameters$source)))
eval(parse(text = parameters$preparation))
data[] <- lapply(data, function(x) if (is.factor(x)) sprintf("L%05d", as.integer(x)) else x)
write_result(columns = as.list(data[complete.cases(data[all.vars(as.formula(parameters$formula))]), ]))
"""  # noqa: E501
PEER_SCRIPT = """
fit <- function(text) suppressWarnings(suppressMessages(%s))
if (parameters$is_ordinal) data[[parameters$response]] <- ordered(data[[parameters$response]])
invisible(fit(parameters$formulas[1]))
write_result(seconds = measure_seconds(for (text in parameters$formulas) fit(text)))
"""
# By family and whether there are random terms: the package, and its call.
PEERS = {
    ("gaussian", True): ("lme4", "lmer(as.formula(text), data, REML = FALSE)"),
    ("binomial", True): ("lme4", "glmer(as.formula(text), data, binomial)"),
    ("binomial", False): ("stats", "glm(as.formula(text), binomial, data)"),
    ("ordinal", True): ("ordinal", "clmm(as.formula(text), data = data, Hess = FALSE)"),
    ("ordinal", False): ("ordinal", "clm(as.formula(text), data = data)"),
    ("count", True): ("glmmTMB", "glmmTMB(as.formula(text), data, nbinom2)"),
    ("count", False): ("MASS", "glm.nb(as.formula(text), data)"),
}


def format_formula(workload: RealWorkload) -> str:
    return " + ".join(filter(None, [workload.fixed, workload.random]))


def load_data(workload: RealWorkload) -> pd.DataFrame:
    """Export the workload's complete rows from R."""
    exported = run_r(
        EXPORT_SCRIPT,
        None,
        "stats",
        source=workload.package,
        name=workload.name,
        preparation=workload.preparation,
        formula=format_formula(workload),
    )
    data = pd.DataFrame(exported["columns"])
    if workload.family == "ordinal":
        response = workload.fixed.split()[0]
        data[response] = pd.Categorical(data[response], ordered=True)
    return data


def fit_table(workload: RealWorkload, data: pd.DataFrame, **options: object) -> LinearBayesFactor:
    random_factor = workload.random if workload.random.isidentifier() else None
    family = "count" if workload.family == "count" else None
    formula = format_formula(workload)
    return generalTestBF(formula, data, random_factor, family=family, n_jobs=1, **options)


def time_peer(workload: RealWorkload, data: pd.DataFrame, result: LinearBayesFactor) -> float:
    """Return the seconds in which R fits each model of `result` once."""
    response = workload.fixed.split()[0]
    random = workload.peer_random or workload.random
    kept_terms = set(result.denominator.split(" + "))
    formulas = []
    for label in [*result.labels, result.denominator]:
        terms = [term for term in label.split(" + ") if term not in kept_terms]
        formulas.append(f"{response} ~ " + " + ".join(filter(None, ["1", *terms, random])))
    package, call = PEERS[workload.family, bool(random)]
    is_ordinal = workload.family == "ordinal"
    parameters = {"formulas": formulas, "response": response, "is_ordinal": is_ordinal}
    return run_r(PEER_SCRIPT % call, data, package, **parameters)["seconds"]


def iter_rows() -> Iterator[list[str]]:
    for workload in REAL_WORKLOADS:
        data = load_data(workload)
        seconds, result = measure_time(partial(fit_table, workload, data), 3, time.process_time)
        peer_seconds = time_peer(workload, data, result)
        yield [
            workload.name,
            workload.family,
            f"{len(data):,}",
            f"{len(result) + 1:,}",
            format_duration(seconds),
            format_percent(result.error.max()),
            PEERS[workload.family, bool(workload.random)][1].partition("(")[0],
            format_duration(peer_seconds),
            f"{seconds / peer_seconds:.2f}",
        ]


def main(seed: int) -> None:
    header = ["Data", "Family", "Rows", "Models", "Our table", "Largest error", "Peer"]
    print_table([*header, "Its models once", "Ratio"], iter_rows())
