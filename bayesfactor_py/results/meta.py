"""The result of a meta-analysis."""

from typing import Any, cast

import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.meta import (
    build_estimate_table,
    build_evidence_table,
    build_study_table,
)
from bayesfactor_py.models.meta.analysis import MetaAnalysis
from bayesfactor_py.models.one_effect import NULL
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.plots.canvas import Axes
from bayesfactor_py.plots.forest import plot_forest
from bayesfactor_py.public import public
from bayesfactor_py.results.bayes_factor import BayesFactor

_STUDIES_SETUP = """
>>> from bayesfactor_py import meta_analysis
>>> bf = meta_analysis([0.42, 0.11, 0.35, 0.58, 0.2], [0.15, 0.12, 0.2, 0.18, 0.1])
"""

_POOLED_LABELS = {"fixed": "Fixed effect", "random": "Random effects", "averaged": "Averaged"}


class MetaBayesFactor(BayesFactor):
    """The Bayes factor from `meta_analysis`."""

    def _get_analysis(self, action: str) -> MetaAnalysis:
        analyses = {model.analysis for model in self.comparison.models}
        if len(analyses) != 1:
            raise BayesFactorError(
                f"{action} needs the rows of one meta_analysis call, but these are from "
                f"{len(analyses)}. Select a row first, as in bf[0]."
            )
        return cast(MetaAnalysis, analyses.pop())

    @public(COMMON_DOCS, setup=_STUDIES_SETUP)
    def evidence(self, index: Any = None) -> pd.DataFrame:
        """The evidence for the effect in each model, and the evidence for heterogeneity.

        Returns
        -------
        DataFrame
            `bf`, `log_bf` and `error`. The rows "fixed", "random" and "averaged" compare the
            alternative with the null. "heterogeneity" compares random effects with a fixed effect,
            averaged over the null and the alternative.

        Examples
        --------
        >>> bf.evidence()["bf"].round(1).to_dict()
        {'fixed': 1150.7, 'random': 6.4, 'averaged': 15.7, 'heterogeneity': 0.8}
        """
        selected = self if index is None else self[index]
        model = selected.comparison.require_single_model("evidence()")
        if model.model_index == NULL:
            raise BayesFactorError(
                "evidence() needs an alternative, but this row is the null. Call it on the result "
                "of meta_analysis."
            )
        return build_evidence_table(cast(MetaAnalysis, model.analysis), model.model_index)

    @public(COMMON_DOCS, setup=_STUDIES_SETUP)
    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """The mean effect in each model, and the between-study SD under random effects.

        They are under the unrestricted prior, whichever side or interval was tested.

        Returns
        -------
        DataFrame
            The posterior median `estimate`, `lower` and `upper`, in the rows "fixed", "random",
            "averaged" and "tau".

        Examples
        --------
        >>> bf.estimates()["estimate"].round(2).to_dict()
        {'fixed': 0.27, 'random': 0.29, 'averaged': 0.27, 'tau': 0.12}
        """
        level = options.validate_number(level, "level", 0, 1)
        return build_estimate_table(self._get_analysis("estimates()"), level)

    @public(COMMON_DOCS, setup=_STUDIES_SETUP)
    def plot_forest(self, level: float = 0.95, *, ax: Axes | None = None) -> Axes:
        """Each study's estimate and confidence interval, above the models' `estimates`.

        A marker's area is proportional to the study's precision. Over 60 studies are sorted by
        their estimates, and have no labels.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_forest().get_yticklabels()[-1].get_text()
        'Averaged'
        """
        level = options.validate_number(level, "level", 0, 1)
        analysis = self._get_analysis("plot_forest()")
        pooled = build_estimate_table(analysis, level).drop("tau").rename(_POOLED_LABELS)
        return plot_forest(
            build_study_table(analysis, level),
            pooled,
            axis_label="Effect",
            title=f"{100 * level:g}% confidence (studies) and credible (models) intervals",
            ax=ax,
        )
