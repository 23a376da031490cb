"""Parameter descriptions shared by the tests of term-based models."""

LINEAR_DOCS = {
    "formula": """str
        Such as "rt ~ a*b + s", or with lme4's bars "rt ~ a*b + (a*b | s) + (1 | item)".""",
    "whichRandom": """str or list of str, optional
        The random factors, such as subjects and items. Factors after a bar need not be listed.""",
    "whichModels": """str
        "withmain": models whose interactions come with their main effects; "all"; "top": the full
        model less each term, against the full model; "bottom": each term alone. In anovaBF,
        generalTestBF and regressionBF, "search" averages over the "withmain" models without listing
        them, and the rows are the best that it finds.""",
    "model_prior": """str, optional
        The prior over models of a search: "beta-binomial" (the default), "uniform", "wilson",
        "castillo" or "bernoulli".""",
    "neverExclude": """str or list of str, optional
        Terms to keep in every model. A term's label, such as "age" or "a:b", keeps that term
        alone. Anything else is a regular expression, as in R: "^s" keeps all that begin with s.""",
    "iterations": """int, optional
        The minimum number of integration points for each model that is sampled.""",
    "rscaleFixed": """str or float
        The prior scale of fixed factors: a number, "medium" (1/2), "wide" (√2/2) or
        "ultrawide" (1).""",
    "rscaleRandom": """str or float
        The prior scale of random terms: as `rscaleFixed`, or "nuisance" (1).""",
    "rscaleCont": """str or float
        The prior scale of covariates: a number, "medium" (√2/4), "wide" (1/2) or
        "ultrawide" (√2/2).""",
    "rscaleEffects": """dict, optional
        Scales for single terms, such as {"a:b": 0.3}.""",
    "family": """{"gaussian", "binomial", "ordinal", "count", "poisson"}, optional
        By default it is inferred from the response. Two distinct values, `correct | trials` and
        `cbind(correct, wrong)` are binomial; an ordered category is ordinal; a formula with
        `offset(log(exposure))` is "count"; other numbers are gaussian. "count" is short for
        "negative_binomial".""",
    "success": """str, number or bool, optional
        Which of a response's two values has its probability modelled. By default the second in
        sorted order. A one-sided test needs it, unless the values are numbers, no and yes, false
        and true, or declared categories.""",
    "weights": """str or vector, optional
        For a normal outcome, each row's relative precision, as in R's `lm`: a column's name, or a
        value for each row. A row with twice the weight has half the residual variance, but is
        still one observation. Rows whose weight is 0 or missing are left out.""",
    "link": """{"logit", "probit"}, optional
        For binomial and ordinal outcomes; by default "logit". Counts have a log link.""",
    "tolerance": """float, optional
        Sample until every row's proportional error is under this: by default 0.001, or 0.01 for
        binomial, ordinal and count outcomes. In a search it is instead the distance within which
        all the terms' probabilities lie, with 95% confidence; by default 0.01.""",
    "random_slopes": """{"auto", True, False}
        "auto" keeps the random terms of a formula that writes a slope or a bar. Otherwise it puts
        every slope in every model if units have repeated rows in their cells, or if the data show
        that a slope varies. True always adds the slopes. False reproduces R's model exactly: with
        it, every other "auto" keeps the classical assumption.""",
    "equal_var": """{"auto", True, False}
        False gives each between-subject cell its own variances, and lets the residual variance
        change along the covariates. "auto" does so where the data call for it. For an ordinal
        outcome False gives each cell its own latent scale, and "auto" is True.""",
    "sphericity": """{"auto", True, False}
        False gives each subject's cells an unstructured covariance. "auto" does so where the data
        call for it.""",
    "correlated": """{"auto", True, False}
        Whether the random terms inside one bar, as in (x | s), are correlated. "auto" lets the data
        decide. Those inside (x || s) never are.""",
    "overdispersion": """{"auto", True, False}
        For counts out of trials, True adds a random effect for each row. "auto" does so where the
        data call for it.""",
    "effect_unit": """{"stratum", "mean", "row"}, optional
        The quantity whose SD is the unit of the prior scales. By default, where units have repeated
        rows, it is the units' scores for each term: their means, their cell means or their slopes.
        With one row in each cell, and in R's model, it is one row. "stratum" uses each term's
        scores in any design. "mean" uses a unit's cell mean for every term, and "row" one row.""",
    "max_terms": """int, optional
        The maximum number of terms in a model, excluding those that are in every model.""",
    "max_models": """int
        The maximum number of models. A larger set raises `TooLargeError`.""",
}
