"""Time every method of a result, on small and large results, to find slow cases."""

import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import matplotlib
from matplotlib import pyplot

from bayesfactor_py import BayesFactorError, anovaBF, as_BFprobability
from benchmarks import scaling
from benchmarks.harness import format_duration, measure_time, print_table
from benchmarks.workloads import WORKLOADS

matplotlib.use("Agg")


def _render_figure(axes: object) -> None:
    pyplot.gcf().canvas.draw()
    pyplot.close("all")


# Each takes a result, its full model, the name of its first term, and its data.
METHODS: dict[str, Callable[..., object]] = {
    "print, HTML": lambda r, *_: (repr(r), r._repr_html_()),
    "sort, to_frame": lambda r, *_: r.sort().to_frame(),
    "index by label, divide": lambda r, full, *_: (
        r / r[" + ".join(full.labels[0].split(" + ")[::-1])]
    ),
    "pickle": lambda r, *_: pickle.loads(pickle.dumps(r)),
    "probabilities, odds": lambda r, *_: (
        r[:].probabilities("wilson"),
        as_BFprobability(r.posterior_odds()),
    ),
    "inclusion, both kinds": lambda r, *_: (r[:].inclusion(), r[:].inclusion(True)),
    "best_by_term, report": lambda r, *_: (r[:].best_by_term(), r[:].report("latex")),
    "recompute": lambda r, *_: r.recompute(),
    "sensitivity": lambda r, *_: r.sensitivity(inclusion=True),
    "sequential": lambda r, *_: r.sequential(inclusion=True),
    "posterior": lambda r, full, *_: full.posterior(),
    "posterior, summary": lambda r, full, *_: full.posterior().summary(),
    "effects, averaged": lambda r, *_: r.effects(),
    "contrasts, averaged": lambda r, _, term, data: r.contrasts(term),
    "means": lambda r, _, term, data: r.means(term),
    "slopes": lambda r, full, term, _: full.slopes(term),
    "unit_effects": lambda r, full, *_: full.unit_effects("s"),
    "random_sds": lambda r, full, *_: full.random_sds(),
    "residuals": lambda r, full, *_: full.residuals(),
    "assumptions, prior_scales": lambda r, *_: (r.assumptions(), r.prior_scales()),
    "r_squared": lambda r, full, *_: full.r_squared(),
    "predict 100 rows": lambda r, full, _, data: full.predict(data[:100]),
    "posthoc": lambda r, _, term, data: r.posthoc(term),
    "contrast_test": lambda r, _, term, data: r.contrast_test(term, "linear"),
    "descriptives": lambda r, *_: r.descriptives(),
    "equivalence": lambda r, full, term, _: full.equivalence(term, 3),
    "classical": lambda r, *_: r.classical(),
    "plot": lambda r, *_: _render_figure(r.plot()),
    "plot_inclusion": lambda r, *_: _render_figure(r[:].plot_inclusion()),
    "plot_means": lambda r, full, *_: _render_figure(full.plot_means()),
    "plot_estimates": lambda r, full, *_: _render_figure(full.plot_estimates()),
    "plot_posterior": lambda r, full, *_: _render_figure(full.plot_posterior()),
    "plot_units": lambda r, full, *_: _render_figure(full.plot_units("s")),
    "plot_qq": lambda r, full, *_: _render_figure(full.plot_qq()),
    "plot_residuals": lambda r, full, *_: _render_figure(full.plot_residuals()),
}


def _benchmark_methods(seed: int) -> Iterator[list[str]]:
    workloads = [WORKLOADS[name](seed) for name in ("paper", "five_factors", "million_rows")]
    # Fit R's model, as `linear` does, so that each time is comparable with the fit time there.
    jobs = [
        partial(anovaBF, formula, data, random, random_slopes=False)
        for formula, random, data in workloads
    ]
    jobs += [scaling.build_regression_job(seed), scaling.build_many_levels_job(seed)]
    results = [job() for job in jobs]
    for name, method in METHODS.items():
        row = [name]
        for job, result in zip(jobs, results, strict=True):
            call = partial(method, result, result[-1], result.labels[0].split()[0], job.args[1])
            try:
                row.append(format_duration(measure_time(call, 0.3)[0]))
            except BayesFactorError:  # such as post hoc tests of a covariate
                row.append("n/a")
        yield row


def main(seed: int) -> None:
    warnings.filterwarnings("ignore", ".*left out of the F tests")
    sizes = [
        "18 models",
        "7,579 models",
        "10,000 subjects, 1e6 rows",
        "32,767 regressions",
        "200 levels",
    ]
    print_table(["Method", *sizes], _benchmark_methods(seed))
    startup_arguments = {
        "The README's example": ["-m", "bayesfactor_py"],
        "`import pandas` alone": ["-c", "import pandas"],
    }
    runs = {
        label: partial(subprocess.run, [sys.executable, *arguments], capture_output=True)
        for label, arguments in startup_arguments.items()
    }
    print_table(
        ["From a cold start", "Time"],
        ([name, format_duration(measure_time(run, 3)[0])] for name, run in runs.items()),
    )
