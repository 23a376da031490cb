"""Parameter descriptions that result methods share, and the setup code of their examples."""

PUZZLES_SETUP = """
>>> from bayesfactor_py import anovaBF, datasets
>>> puzzles = datasets.load("puzzles")
>>> bf = anovaBF("RT ~ shape*color + ID", puzzles, whichRandom="ID")
"""

ODDS_SETUP = f"""{PUZZLES_SETUP}>>> odds = bf.posterior_odds()
"""

CITIES_SETUP = """
>>> from bayesfactor_py import datasets, nle_test
>>> cities = datasets.load("surname_cities")
>>> bf = nle_test("matches | population ~ baseline + name", cities, whichRandom="name")
"""

MODEL_AVERAGING_PARAMETERS = {
    "prior": """str, dict or list, optional
        The prior over models: "uniform" (the default), "beta-binomial", "wilson", "castillo" or
        "bernoulli"; a dict of each term's inclusion probability, given its lower-order terms;
        or one weight for each row of `probabilities()`. After a search, the default is its
        `model_prior`, and any other named prior takes another search.""",
    "a": """float, optional
        The first parameter of the "beta-binomial" prior, by default 1.""",
    "b": """float, optional
        The second parameter of the "beta-binomial" prior, by default 1.""",
    "lambda_": """float, optional
        The parameter of the "wilson" prior, by default 1.""",
    "u": """float, optional
        The parameter of the "castillo" prior, by default 1.""",
    "q": """float, optional
        Each term's probability under the "bernoulli" prior, by default 1/2.""",
    "matched": """bool
        For inclusion, compare only models that differ by the term alone and have none of its
        interactions. The evidence for a main effect then excludes that for its interactions.""",
    "inclusion": """bool
        Give each term's inclusion Bayes factor, in place of each model's.""",
}

SERIES_PARAMETERS = {
    "scales": """array_like, optional
        Values of the prior scale of the tested terms. By default 20, around the fitted scale.""",
    "steps": """array_like, optional
        The sample sizes. By default up to 50, excluding any that are too small for the test.""",
    "whichRandom": """str, optional
        The random factor whose levels are added one by one, if there are several.""",
    **{
        name: f"""array_like, optional
        Values of the test's `{name}`. Every combination of the settings given is computed."""
        for name in (
            "rscale",
            "rscaleFixed",
            "rscaleRandom",
            "rscaleCont",
            "sigma_max",
            "tau_scale",
            "priorConcentration",
        )
    },
}

SAMPLING_PARAMETERS = {
    "iterations": """int
        The number of posterior draws.""",
    "progress": """bool, optional
        Show a progress bar on long jobs. By default, as the fit did.""",
    "columnFilter": """str or list of str, optional
        Terms, or regular expressions, whose effects are left out: "^s$" drops the subjects'.""",
    "units": """bool
        For `nle_test`, whether to draw each unit's effect too.""",
}

ESTIMATE_PARAMETERS = {
    "averaged": """bool, optional
        Whether to average over the models and the denominator, by their posterior probabilities.
        By default a result with several rows does, and one with a single row uses that model.""",
    "given": """str, optional
        A term. Only the models that have it are averaged.""",
    "iterations": """int, optional
        The number of posterior draws, by default 10,000.""",
    "scale": """{"response", "categories", "link", "original"}, optional
        The expected response (a probability of success, or a mean rating); the probability of each
        `category`, which is the default for ordinal outcomes; the linear predictor; or, after a
        transform such as log(rt), the column's own units, in which a mean is a geometric one.""",
    "at": """dict, optional
        Values of covariates, such as {"age": [20, 40]}. Other covariates are at their means.""",
    "within": """str or list of str, optional
        Other factors, in each of whose cells the comparisons are repeated: the simple effects.""",
    "standardised": """bool
        In SDs of the residual, and for a slope per SD of its covariate.""",
}

REPORT_PARAMETERS = {
    "format": """str
        "text", "markdown" or "latex".""",
    "labels": """dict, optional
        The paper's names for columns and levels, such as {"rt": "response time (ms)", "a": "age",
        "old": "older adults"}. Brackets after a numeric column's name hold its unit. For one
        factor's levels alone, write {("a", "old"): ...} or {"a": {"old": ...}}.""",
}

RESTRICTION_PARAMETERS = {
    "against": """str
        "unrestricted"; "complement", which is all that the restriction excludes; or "null", which
        is this result's denominator.""",
    "iterations": """int, optional
        The posterior draws that are counted: by default 100,000, or 10,000 for binary and ordered
        outcomes. A region with very low probability is integrated instead.""",
}
