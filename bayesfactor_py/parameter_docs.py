"""Parameter descriptions shared by all public functions. `public` inserts them in docstrings."""

COMMON_DOCS = {
    "data": """DataFrame
        A pandas or polars frame in long format. Rows with missing values are dropped.""",
    "seed": """int, optional
        The seed of all random sampling. The default is fixed, so results are reproducible, and
        they do not depend on `n_jobs`.""",
    "n_jobs": """int, optional
        The number of processes. By default, the setting of `joblib.parallel_config`, or all cores
        once a job is long enough to amortise their startup time.""",
    "progress": """bool, optional
        Show a progress bar on long jobs. By default, only in a terminal or a notebook.""",
    "multicore": """bool
        R-compatible alias: True is equivalent to `n_jobs=-1`.""",
    "tolerance": """float, optional
        The maximum proportional error of any row, by default 0.001. A row that reaches the maximum
        number of integration points reports its actual error, with an `AccuracyWarning`.""",
    "method": """str, optional
        "auto" uses quadrature where it can and otherwise "importance" sampling. "simple" samples
        from the prior, and "laplace" is an approximation with no error estimate.""",
    "level": """float, optional
        The probability of the credible interval, by default 0.95.""",
    "index": """int or str, optional
        The row, by position or label, if there are several.""",
    "thin": """int
        As in R, `iterations // thin` draws are returned. They need no thinning.""",
    "ax": """matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.""",
}
