"""Parameter descriptions shared by the t, correlation, count and name-letter tests."""

SIMPLE_TEST_DOCS = {
    "nullInterval": """pair of float, optional
        Despite R's name for it, this restricts the effect under the *alternative*. Two rows are
        returned: inside the interval, and outside it. Their ratio tests the interval itself.""",
    "alternative": """{"two-sided", "greater", "less"}
        "greater" and "less" give the one row for an effect above, or below, its null value.""",
    "prior": """scipy.stats distribution, optional
        A continuous distribution of the effect, in place of the default prior: a frozen one such
        as `norm(0.3, 0.1)`, an `rv_histogram`, or one of the classes such as `Mixture`. It is
        truncated to the effect's range and to any interval, and renormalised.""",
    "posterior": """bool
        Return draws from the first row's posterior, in place of the Bayes factor.""",
    "iterations": """int, optional
        The number of those draws, by default 10,000. The Bayes factor itself is not sampled.""",
    "simple": """bool
        Return the plain Bayes factor, in place of a `Statistic`.""",
    "seed": """int, optional
        The seed of the posterior draws. The default is fixed, so the draws are reproducible.""",
}

T_TEST_DOCS = {
    "rscale": """float or str
        The scale of the Cauchy prior on the effect size: a number, "medium" (0.707), "wide" (1) or
        "ultrawide" (1.414).""",
    "n1": """int or array_like
        The size of the first sample, or the number of pairs.""",
    "n2": """int or array_like, optional
        The size of the second sample. None, or 0, for one sample or pairs.""",
    **SIMPLE_TEST_DOCS,
}

CORRELATION_DOCS = {
    "rscale": """float or str
        The width of the stretched beta prior: a number, "medium.narrow" (0.192), "medium" (1/3),
        "wide" (0.577) or "ultrawide" (1, which is uniform).""",
    "kind": """{"pearson", "kendall"}
        Pearson's rho; or Kendall's tau, which uses only ranks and takes ordered categories too.""",
    **SIMPLE_TEST_DOCS,
}

MULTIPLE_STUDY_DOCS = {
    "alternative": """{"two-sided", "greater", "less"}, optional
        The side of zero that the effect size may be on. By default, as in the studies' tests.""",
    "rscale": """float, optional
        The SD of the effect size's normal prior. By default, as in the studies' tests.""",
}
