"""The methods of a result that describe each subject's or item's own effect."""

from typing import Unpack

import pandas as pd

from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.estimates.residuals import RESIDUAL_DRAW_COUNT, RowFit
from bayesfactor_py.estimates.units import UnitContrasts
from bayesfactor_py.formula.terms import format_term_label
from bayesfactor_py.hypotheses.units import build_unit_test_table
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.plots.canvas import Axes, add_caption
from bayesfactor_py.plots.units import plot_caterpillar
from bayesfactor_py.public import public
from bayesfactor_py.results.linear_estimates import EstimateOptions, resolve_credible_level
from bayesfactor_py.results.linear_plots import LinearPlotMethods, describe_source
from bayesfactor_py.results.parameter_docs import ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS

_UNIT_DRAW_COUNT = 2000  # each samples every unit's effects
_UNIT_PARAMETERS = {
    "term": """str
        A factor, a covariate or an interaction that has a random slope.""",
    "unit": """str, optional
        The random factor, if several have that slope. By default the first.""",
    "iterations": """int, optional
        The number of posterior draws, by default 2,000.""",
}
_DOCS = (_UNIT_PARAMETERS, ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS)
_SETUP = """
>>> from bayesfactor_py import anovaBF, datasets
>>> bf = anovaBF("rt ~ prime + subject", datasets.load("priming"), whichRandom="subject")
"""


class LinearUnitMethods(LinearPlotMethods):
    """The individual differences of a `LinearBayesFactor`."""

    def _find_unit_contrasts(self, term: str, unit: str | None) -> UnitContrasts:
        unit = None if unit is None else clean_label(unit)
        return UnitContrasts.from_label(self._get_largest_analysis(), clean_label(term), unit)

    @public(*_DOCS, setup=_SETUP)
    def unit_effects(
        self, term: str, unit: str | None = None, **estimate_options: Unpack[EstimateOptions]
    ) -> pd.DataFrame:
        """Each subject's or item's own effect, as lme4's `coef`, on the scale of any link.

        A factor's effect is each level less the first, and a covariate's is its slope. The name of
        the random factor itself gives each unit's mean. The caption names the quantity.

        Returns
        -------
        DataFrame
            A row for each unit, with its `mean`, `sd`, `median`, `lower` and `upper`. With more
            than two levels, a row for each `contrast` too.

        Examples
        --------
        >>> bf.unit_effects("prime").columns.tolist()
        ['subject', 'mean', 'sd', 'median', 'lower', 'upper']
        """
        contrasts = self._find_unit_contrasts(term, unit)
        posterior = self._build_averaged_posterior(estimate_options, _UNIT_DRAW_COUNT)
        table = contrasts.summarise_effects(posterior, resolve_credible_level(estimate_options))
        return table.rename_axis(columns=contrasts.describe_quantity())

    @public(*_DOCS, setup=_SETUP)
    def plot_units(
        self,
        term: str,
        unit: str | None = None,
        *,
        ax: Axes | None = None,
        **estimate_options: Unpack[EstimateOptions],
    ) -> Axes:
        """`unit_effects` in order, beside the effects in each unit's own rows.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_units("prime").get_ylabel()
        'rt: unrelated - related'
        """
        table = self.unit_effects(term, unit, **estimate_options)
        contrasts = self._find_unit_contrasts(term, unit)
        posterior = self._build_averaged_posterior(estimate_options, RESIDUAL_DRAW_COUNT)
        ax = plot_caterpillar(
            table,
            contrasts.estimate_unpooled(RowFit(posterior))[0],
            contrasts.names,
            unit_name=format_term_label(contrasts.unit),
            quantity=contrasts.describe_quantity(),
            ax=ax,
        )
        return add_caption(ax, describe_source(posterior))

    @public(*_DOCS, setup=_SETUP)
    def test_units(
        self, term: str, unit: str | None = None, *, level: float = 0.95, seed: int | None = None
    ) -> pd.DataFrame:
        """Whether no one, or everyone alike, or everyone in one direction has an effect.

        These are the models of Haaf and Rouder (2017). Each is compared with the largest model, in
        which the units' effects are unconstrained. The effect is that of `unit_effects`, and must
        be one number for each unit.

        Returns
        -------
        DataFrame
            Indexed by model, with `bf`, `log_bf` and `error`. The two directions also have their
            `prior` and `posterior` probability in the unconstrained model, and the `share` of the
            population on that side, from `share_lower` to `share_upper`.

        Examples
        --------
        >>> bf.test_units("prime").index.tolist()
        ['no effect', 'common effect', 'all positive', 'all negative', 'unconstrained']
        """
        return build_unit_test_table(
            self._get_largest_model(),
            clean_label(term),
            None if unit is None else clean_label(unit),
            resolve_credible_level({"level": level}),
            self.comparison.integration_options.apply_arguments(seed=seed),
        )
