"""The result of a name-letter test, with the paper's other analyses and figures."""

from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.errors import build_unknown_name_error
from bayesfactor_py.estimates.name_letter import build_chi_squared_table, build_savage_dickey_table
from bayesfactor_py.models.name_letter.analysis import NameLetterAnalysis
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.plots.canvas import Axes
from bayesfactor_py.plots.distributions import plot_violins
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.parameter_docs import CITIES_SETUP, SAMPLING_PARAMETERS
from bayesfactor_py.results.posterior import Posterior

_MAX_VIOLINS = 60
_VIOLIN_DRAWS = 2000
_MIN_DENSITY_DRAWS = 1000


def get_name_letter_analysis(result: NameLetterBayesFactor, action: str) -> NameLetterAnalysis:
    """Return the analysis of the single row of `result`."""
    return cast(NameLetterAnalysis, result.comparison.require_single_model(action).analysis)


class NameLetterBayesFactor(BayesFactor):
    """The Bayes factor from `nle_test` or `nle_meta`."""

    @public(SAMPLING_PARAMETERS, COMMON_DOCS, setup=CITIES_SETUP)
    def posterior(
        self,
        index: Any = None,
        iterations: int = options.DEFAULT_DRAW_COUNT,
        *,
        thin: int = 1,
        seed: int | None = None,
        progress: bool | None = None,
        units: bool = True,
    ) -> Posterior:
        """Draws of `delta`, `mu`, `sigma` and each unit's `alpha[name]`.

        Returns
        -------
        Posterior

        Examples
        --------
        >>> bf.posterior(units=False).columns
        ['delta', 'mu', 'sigma']
        """
        model = self._select_model(index)
        analysis = cast(NameLetterAnalysis, model.analysis)
        sampler = partial(analysis.sample_posterior, units=options.validate_flag(units, "units"))
        return self._sample_posterior(model, sampler, iterations, thin, seed)

    @public(COMMON_DOCS, setup=CITIES_SETUP)
    def plot_units(self, units: Any = None, *, ax: Axes | None = None) -> Axes:
        """Violins of the units' effects.

        Parameters
        ----------
        units : str or list of str, optional
            Their names. By default all, or the first 60 of very many.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_units("Smith").get_xticklabels()[0].get_text()
        'Smith'
        """
        analysis = get_name_letter_analysis(self, "plot_units()")
        plotted_names = options.normalize_names(units, "units") or list(
            analysis.names[:_MAX_VIOLINS]
        )
        if unknown := set(plotted_names) - set(analysis.names):
            raise build_unknown_name_error(min(unknown), analysis.names, "unit")
        draws = self.posterior(iterations=_VIOLIN_DRAWS, units=False)
        rng = np.random.default_rng(self.comparison.integration_options.seed)
        effects = []
        for index in map(analysis.names.index, plotted_names):
            unit_hierarchy = analysis.hierarchy.take_units(slice(index, index + 1))
            effects.append(unit_hierarchy.sample_effects(draws["mu"], draws["sigma"], rng))
        ax = plot_violins(plotted_names, np.hstack(effects), "Effect α", ax, column_name="Unit")
        if units is None and len(plotted_names) < len(analysis.names):
            title = f"The first {len(plotted_names)} of {len(analysis.names):,} units"
            ax.set_title(title, fontsize="medium")
        return ax

    @public(SAMPLING_PARAMETERS, COMMON_DOCS, setup=CITIES_SETUP)
    def savage_dickey(self, iterations: int = 150_000, *, seed: int | None = None) -> pd.DataFrame:
        """The order-restricted Bayes factor: exact, and by the paper's two estimates from draws.

        "renormalised" divides the unrestricted posterior's height at zero by its area on the
        allowed side; "discarded" fits a density to the draws on that side alone. A two-sided test
        is restricted to positive effects.

        Returns
        -------
        DataFrame
            A row for each method. `error` is a fit's standard error, and leaves out its bias.

        Examples
        --------
        >>> bf.savage_dickey().index.tolist()
        ['exact', 'renormalised', 'discarded']
        """
        draw_count = options.validate_count(iterations, "iterations", _MIN_DENSITY_DRAWS)
        rng = np.random.default_rng(
            self.comparison.integration_options.apply_arguments(seed=seed).seed
        )
        return build_savage_dickey_table(
            get_name_letter_analysis(self, "savage_dickey()"), draw_count, rng
        )

    @public(setup=CITIES_SETUP)
    def classical(self, *, pooled: bool = False) -> pd.DataFrame:
        """A chi-squared test of each unit against its baseline.

        Parameters
        ----------
        pooled : bool
            Make one test of their sum instead.

        Returns
        -------
        DataFrame
            With the `count`, `trials`, `expected` count, `chi2`, `df` and `p`.

        Examples
        --------
        >>> print(bf.classical().loc["Smith", "count"])
        822
        """
        analysis = get_name_letter_analysis(self, "classical()")
        return build_chi_squared_table(analysis, pooled=options.validate_flag(pooled, "pooled"))
