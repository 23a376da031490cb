"""The result of any test."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, TypedDict, Unpack, override

import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.comparison import series
from bayesfactor_py.comparison.alignment import align_comparisons
from bayesfactor_py.comparison.comparison import Comparison
from bayesfactor_py.comparison.inclusion import Inclusion
from bayesfactor_py.comparison.model_priors import ModelPrior, PriorArgument, PriorParameters
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.assumptions.choice import build_choice_table
from bayesfactor_py.numerics.arrays import Array, exp
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.plots.bars import plot_evidence_bars
from bayesfactor_py.plots.canvas import Axes
from bayesfactor_py.plots.curves import plot_evidence_curves, plot_prior_and_posterior
from bayesfactor_py.public import public
from bayesfactor_py.reports.display import DisplayTable, build_bayes_factor_display
from bayesfactor_py.reports.markup import FORMATS
from bayesfactor_py.reports.report import format_report
from bayesfactor_py.results.matrix import BayesFactorMatrix, validate_reciprocal
from bayesfactor_py.results.odds import Odds, build_prior_odds
from bayesfactor_py.results.parameter_docs import (
    MODEL_AVERAGING_PARAMETERS,
    PUZZLES_SETUP,
    REPORT_PARAMETERS,
    SAMPLING_PARAMETERS,
    SERIES_PARAMETERS,
)
from bayesfactor_py.results.posterior import Posterior, PosteriorSampler, sample_posterior
from bayesfactor_py.results.rows import ModelRows, build_value_table, make_read_only_view

# The largest counts that are legible in one figure.
_MAX_MODEL_BARS = 30
_MAX_TERM_BARS = 40
_MAX_CURVES = 8


class PriorGrids(TypedDict, total=False):
    """Values of the prior settings of any test, by the names of its arguments."""

    rscale: Any
    rscaleFixed: Any
    rscaleRandom: Any
    rscaleCont: Any
    sigma_max: Any
    tau_scale: Any
    priorConcentration: Any


class BayesFactor(ModelRows):
    """Bayes factors of one or more models against a common denominator.

    It is immutable. Index it by position, slice, list, mask or label, and divide one result by
    another to change the denominator. A label may leave out the terms that are in every model.
    """

    @property
    def denominator(self) -> str:
        """The name of the model that every row is compared with."""
        return self.comparison.denominator.label

    @property
    def log_bf(self) -> Array:
        """The natural log of each Bayes factor. It never overflows."""
        return make_read_only_view(self.comparison.evidence.log_bf)

    @property
    def bf(self) -> Array:
        """Each Bayes factor; infinite beyond 1e308, where `log_bf` is still exact."""
        return make_read_only_view(exp(self.comparison.evidence.log_bf))

    @override
    def _build_display_table(self) -> DisplayTable:
        return build_bayes_factor_display(self.comparison)

    def _align_with(self, others: Sequence[object], action: str) -> list[Comparison]:
        """Return this comparison and those of `others`, with one prior for each shared term."""
        comparisons = [self.comparison]
        for other in others:
            if not isinstance(other, BayesFactor):
                raise BayesFactorError(
                    f"Can {action} only Bayes factor results, not a {type(other).__name__}. "
                    "For plain numbers, use bf.bf."
                )
            comparisons.append(other.comparison)
        return align_comparisons(comparisons, action)

    def __truediv__(self, other: BayesFactor) -> Any:
        """Divide by the single model of `other`; return a `BayesFactorMatrix` if it has several."""
        numerator, denominator = self._align_with([other], "divide")
        if len(denominator) != 1:
            return BayesFactorMatrix(
                replace(self, comparison=numerator), replace(other, comparison=denominator)
            )
        return replace(self, comparison=numerator.divide_by(denominator))

    def __rtruediv__(self, dividend: object) -> Any:
        """Compare the denominator with these models; several give a one-row matrix."""
        validate_reciprocal(dividend)
        return replace(self, comparison=self.comparison.make_denominator_row()) / self

    @public(setup=PUZZLES_SETUP)
    def concat(self, *others: BayesFactor) -> Self:
        """Join results that have the same data and denominator, as R's `c` does.

        Parameters
        ----------
        *others : BayesFactor
            Their rows follow these.

        Returns
        -------
        BayesFactor

        Examples
        --------
        >>> bf[0].concat(bf[2]).labels
        ['shape + ID', 'shape + color + ID']
        """
        first, *parts = self._align_with(others, "join")
        return replace(self, comparison=first.concatenate_rows(parts))

    @public(setup=PUZZLES_SETUP)
    def to_frame(self) -> pd.DataFrame:
        """The rows as a table.

        Returns
        -------
        DataFrame
            Indexed by label, with `bf`, `log_bf` and `error`.

        Examples
        --------
        >>> print(round(bf.to_frame().loc["shape + color + ID", "bf"], 1))
        11.9
        """
        return build_value_table(self.comparison, "bf")

    # Averaging over models

    @public(MODEL_AVERAGING_PARAMETERS, setup=PUZZLES_SETUP)
    def probabilities(
        self, prior: PriorArgument | None = None, **parameters: Unpack[PriorParameters]
    ) -> pd.DataFrame:
        """Prior and posterior probabilities of the models, the denominator included.

        An intercept-only denominator that lacks the terms kept in every model is left out. After
        a search the probabilities are shares of the whole space, and there is no `bf_m`.

        Returns
        -------
        DataFrame
            `bf` is against the denominator, and `bf_m` against all the other models together.

        Examples
        --------
        >>> bf.probabilities()["posterior"].round(2).tolist()
        [0.12, 0.12, 0.52, 0.19, 0.04]
        """
        model_prior = self.comparison.resolve_model_prior(prior, parameters)
        space = self.comparison.model_space
        if (search := self.comparison.search) is not None:
            original = self.comparison.original_denominator
            log_shift = 0 if original is None else original.evidence.log_bf[0]
            return search.get_summary(model_prior).build_probability_table(space, log_shift)
        return space.build_probability_table(model_prior)

    @public(MODEL_AVERAGING_PARAMETERS, setup=PUZZLES_SETUP)
    def inclusion(
        self,
        matched: bool = False,
        prior: PriorArgument | None = None,
        **parameters: Unpack[PriorParameters],
    ) -> pd.DataFrame:
        """The evidence for each term, averaged over a whole table of models or a searched space.

        Returns
        -------
        DataFrame
            Indexed by term: the `prior` and `posterior` probability of the models that include
            it, and its `bf`, `log_bf` and `error`. A search adds `posterior_error`, the standard
            error of that probability.

        Examples
        --------
        >>> bf.inclusion(matched=True)["bf"].round(2).to_dict()
        {'shape': 3.82, 'color': 3.82, 'shape:color': 0.37}
        """
        model_prior = self.comparison.resolve_model_prior(prior, parameters)
        matched = options.validate_flag(matched, "matched")
        if (search := self.comparison.search) is not None:
            return search.get_summary(model_prior).build_inclusion_table(matched=matched)
        return Inclusion.from_model_space(
            self.comparison.model_space, model_prior, matched=matched
        ).to_frame()

    @public(setup=PUZZLES_SETUP)
    def best_by_term(self) -> pd.DataFrame:
        """For each term, the best model with it against the best without (Rouder et al., 2017).

        Returns
        -------
        DataFrame
            Indexed by term, with `best_with`, `best_without`, `bf`, `log_bf` and `error`.

        Examples
        --------
        >>> bf.best_by_term().loc["shape", "best_without"]
        'color + ID'
        """
        self.comparison.require_enumeration("best_by_term()")
        space = self.comparison.model_space
        return Inclusion.from_model_space(
            space, ModelPrior(), matched=False, action="best_by_term()"
        ).compare_best_models()

    @public(setup=PUZZLES_SETUP)
    def posterior_odds(self, prior_odds: Any = 1.0) -> Odds:
        """The odds of each model against the denominator, after the data.

        Parameters
        ----------
        prior_odds : float or array_like
            One value, or one for each row.

        Returns
        -------
        Odds

        Examples
        --------
        >>> bf.posterior_odds(0.5).odds.round(1)
        array([1.4, 1.4, 5.9, 2.2])
        """
        return build_prior_odds(self, prior_odds) * self

    # Refitting and sampling

    @public(SERIES_PARAMETERS, MODEL_AVERAGING_PARAMETERS, setup=PUZZLES_SETUP)
    def sensitivity(
        self,
        scales: Any = None,
        *,
        inclusion: bool = False,
        matched: bool = False,
        **grids: Unpack[PriorGrids],
    ) -> pd.DataFrame:
        """The Bayes factors over a range of priors. Random terms and the effect unit are fixed.

        By default the scales of the tested terms are varied. `rscaleRandom` is then varied alone,
        over further rows, if that changes any Bayes factor twofold.

        Returns
        -------
        DataFrame
            A row for each setting and each model or term, with `bf`, `log_bf` and `error`.

        Examples
        --------
        >>> bf.max().sensitivity([0.25, 1])["bf"].round(1).tolist()
        [10.8, 7.2]
        """
        settings = series.build_prior_grid(self.comparison, scales, grids)
        term_inclusion = self._build_inclusion(inclusion, matched)
        table = series.compute_sensitivity(self.comparison, settings, term_inclusion)
        if _uses_default_grid(scales, grids):
            random_curve = series.compute_random_scale_curve(self.comparison, term_inclusion)
            if random_curve is not None:
                fitted_settings = series.get_prior_settings(self.comparison)
                return series.join_curves([table, random_curve], fitted_settings)
        return table

    @public(SERIES_PARAMETERS, MODEL_AVERAGING_PARAMETERS, setup=PUZZLES_SETUP)
    def sequential(
        self,
        steps: Any = None,
        *,
        inclusion: bool = False,
        matched: bool = False,
        whichRandom: str | None = None,
    ) -> pd.DataFrame:
        """The Bayes factors as subjects (or rows, or studies) are added, in the order of the data.

        Returns
        -------
        DataFrame
            A row for each sample size and each model or term, with `bf`, `log_bf` and `error`.

        Examples
        --------
        >>> bf.max().sequential([6, 12])["bf"].round(1).tolist()
        [4.3, 11.9]
        """
        unit = series.select_sequential_factor(
            self.comparison, options.normalize_names(whichRandom, "whichRandom")
        )
        return series.compute_sequential(
            self.comparison, steps, unit, self._build_inclusion(inclusion, matched)
        )

    def _build_inclusion(self, inclusion: bool, matched: bool) -> Inclusion | None:
        matched = options.validate_flag(matched, "matched")
        if not (options.validate_flag(inclusion, "inclusion") or matched):
            return None
        self.comparison.require_enumeration("A curve of inclusion")
        return Inclusion.from_model_space(
            self.comparison.model_space, ModelPrior(), matched=matched
        )

    @public(setup=PUZZLES_SETUP)
    def assumptions(self) -> pd.DataFrame:
        """Each assumption that these data could depart from, and what the models do about it.

        Returns
        -------
        DataFrame
            Indexed by assumption: the evidence against it, `bf` and `log_bf`; the `size` of the
            departure, and what that is the `size_of`; whether it was `relaxed`; what was `used`,
            and the `reason`; and the argument that would `override` the choice.

        Examples
        --------
        >>> bf.assumptions()["override"].tolist()
        ['random_slopes=True']
        """
        return build_choice_table(self.comparison.largest_analysis.base_analysis.get_choices())

    @public(COMMON_DOCS, setup=PUZZLES_SETUP)
    def recompute(
        self,
        iterations: int | None = None,
        *,
        tolerance: float | None = None,
        method: str | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
        multicore: bool = False,
        progress: bool | None = None,
    ) -> Self:
        """The same comparison, more accurately. Rows from quadrature are already exact.

        A search is repeated, by default to half its tolerance.

        Parameters
        ----------
        iterations : int, optional
            The points to add to each sampled row. By default, three times as many as it has.

        Returns
        -------
        BayesFactor

        Examples
        --------
        >>> print(bf.recompute(tolerance=1e-6).error.max() < 1e-6)
        True
        """
        integration_options = self.comparison.integration_options.apply_arguments(
            tolerance=tolerance,
            method=method,
            seed=seed,
            n_jobs=n_jobs,
            multicore=multicore,
            progress=progress,
        )
        if (search := self.comparison.search) is not None:
            row_tolerance = self.comparison.integration_options.tolerance
            integration_options = replace(integration_options, tolerance=row_tolerance)
            search = search.repeat(tolerance or search.tolerance / 2, integration_options)
        points = self.comparison.evidence.point_count
        extra_points = (
            3 * points if iterations is None else options.validate_count(iterations, "iterations")
        )
        comparison = self.comparison.refit_models(integration_options, points + extra_points)
        return replace(self, comparison=replace(comparison, search=search))

    @public(SAMPLING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def posterior(
        self,
        index: Any = None,
        iterations: int = options.DEFAULT_DRAW_COUNT,
        *,
        thin: int = 1,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Posterior:
        """Draws from a model's posterior. They need no burn-in.

        Returns
        -------
        Posterior

        Examples
        --------
        >>> len(bf.posterior("shape + ID", iterations=1000))
        1000
        """
        model = self._select_model(index)
        return self._sample_posterior(
            model, model.analysis.sample_posterior, iterations, thin, seed
        )

    def _select_model(self, index: Any) -> Model:
        return (self if index is None else self[index]).comparison.require_single_model(
            "posterior()"
        )

    def _sample_posterior(
        self,
        model: Model,
        sampler: PosteriorSampler,
        iterations: int,
        thin: int,
        seed: int | None,
    ) -> Posterior:
        thin = options.validate_count(thin, "thin")
        draw_count = options.validate_count(iterations, "iterations", thin) // thin
        return sample_posterior(
            model,
            sampler,
            draw_count,
            self.comparison.integration_options.apply_arguments(seed=seed).seed,
        )

    # Reports and plots

    @public(REPORT_PARAMETERS, MODEL_AVERAGING_PARAMETERS, setup=PUZZLES_SETUP)
    def report(
        self,
        format: str = "text",
        *,
        models: int = 10,
        matched: bool = True,
        labels: Any = None,
        scale: str = "response",
    ) -> str:
        """A results paragraph in APA style: the effects, the evidence, the priors and the software.

        A whole table of models is reported term by term, with a table of each.

        Parameters
        ----------
        models : int
            The maximum number of rows to list.
        matched : bool
            Whether the table of terms is over matched models, as the sentences always are.
        scale : {"response", "link", "original"}
            That of the differences between means, as in `means`. Slopes are on the link's.

        Returns
        -------
        str

        Examples
        --------
        >>> print(bf.report())
        The estimated mean RT was higher for shape = round than for square, by 0.8...
        """
        return format_report(
            self.comparison,
            max_rows=options.validate_count(models, "models"),
            matched=options.validate_flag(matched, "matched"),
            style=options.validate_choice(format, FORMATS, "format"),
            labels=labels,
            scale=options.validate_choice(scale, ("response", "link", "original"), "scale"),
        )

    @public(COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot(self, *, ax: Axes | None = None) -> Axes:
        """A bar for each model on a log axis, with error bars. A long table shows its best 30.

        Labels leave out the terms that are in every model.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot().get_title()
        'Against RT ~ ID'
        """
        plotted = self.head(_MAX_MODEL_BARS)
        labels, common_labels = plotted.comparison.abbreviate_labels()
        title = f"Against {self.comparison.denominator.description}"
        if not set(common_labels) <= set(self.denominator.split(" + ")):
            title += f"; all rows have {' + '.join(common_labels)}"
        if len(plotted) < len(self):
            title += f" (best {len(plotted)} of {len(self):,} models)"
        return plot_evidence_bars(
            labels, plotted.log_bf, plotted.error, title, ax, row_name="Model"
        )

    @public(MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_inclusion(
        self,
        matched: bool = False,
        prior: PriorArgument | None = None,
        *,
        ax: Axes | None = None,
        **parameters: Unpack[PriorParameters],
    ) -> Axes:
        """A bar for each term's inclusion Bayes factor; of very many terms, the 40 strongest.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_inclusion(matched=True).get_title()
        'Inclusion, over matched models'
        """
        table = self.inclusion(matched, prior, **parameters)
        title = f"Inclusion, over {'matched' if matched else 'all'} models"
        if self.comparison.search is not None:
            title += ", by search"
        if len(table) > _MAX_TERM_BARS:
            title += f" (best {_MAX_TERM_BARS} of {len(table)} terms)"
            table = table.nlargest(_MAX_TERM_BARS, "log_bf")
        log_bf, error = table[["log_bf", "error"]].to_numpy().T
        return plot_evidence_bars(list(table.index), log_bf, error, title, ax, row_name="Term")

    @public(COMMON_DOCS)
    def plot_posterior(self, *, ax: Axes | None = None) -> Axes:
        """The effect's prior and posterior. Their heights at the null give the Bayes factor.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from bayesfactor_py import ttestBF
        >>> ttestBF([0.3, 1.2, 0.8, -0.1, 0.9]).plot_posterior().get_ylabel()
        'Density'
        """
        model = self.comparison.require_single_model("plot_posterior()")
        return plot_prior_and_posterior(
            *model.analysis.compute_effect_curves(model.model_index), ax
        )

    @public(SERIES_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_sensitivity(
        self,
        scales: Any = None,
        *,
        inclusion: bool = False,
        matched: bool = False,
        ax: Axes | None = None,
        **grids: Unpack[PriorGrids],
    ) -> Axes:
        """Curves of `sensitivity` for the terms or the best 8 models; the scale used is marked.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_sensitivity(inclusion=True).get_xlabel()
        'rscaleFixed'
        """
        plotted = self if inclusion or matched else self.head(_MAX_CURVES)
        settings = series.build_prior_grid(self.comparison, scales, grids)
        term_inclusion = plotted._build_inclusion(inclusion, matched)
        table = series.compute_sensitivity(plotted.comparison, settings, term_inclusion)
        random_curve = None
        if _uses_default_grid(scales, grids):
            # These settings are proportional to the first.
            table = table.drop(columns=list(settings[0])[1:])
            random_curve = series.compute_random_scale_curve(plotted.comparison, term_inclusion)
        ax = plot_evidence_curves(
            plotted._abbreviate_model_labels(table),
            ax,
            fitted_settings=series.get_prior_settings(self.comparison),
            secondary_table=None
            if random_curve is None
            else plotted._abbreviate_model_labels(random_curve),
        )
        return _add_inclusion_title(ax, inclusion=inclusion, matched=matched)

    @public(SERIES_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_sequential(
        self,
        steps: Any = None,
        *,
        inclusion: bool = False,
        matched: bool = False,
        whichRandom: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Curves of `sequential` for the terms or the best 8 models.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_sequential(inclusion=True).get_ylabel()
        'Inclusion Bayes factor'
        """
        plotted = self if inclusion or matched else self.head(_MAX_CURVES)
        table = plotted.sequential(
            steps, inclusion=inclusion, matched=matched, whichRandom=whichRandom
        )
        ax = plot_evidence_curves(plotted._abbreviate_model_labels(table), ax)
        return _add_inclusion_title(ax, inclusion=inclusion, matched=matched)

    def _abbreviate_model_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        labels, common_labels = self.comparison.abbreviate_labels()
        if not common_labels or "model" not in table:
            return table
        return table.assign(model=labels * (len(table) // len(labels)))


def _uses_default_grid(scales: Any, grids: PriorGrids) -> bool:
    return scales is None and all(grid is None for grid in grids.values())


def _add_inclusion_title(ax: Axes, *, inclusion: bool, matched: bool) -> Axes:
    if inclusion or matched:
        ax.set_title(f"Over {'matched' if matched else 'all'} models", fontsize="medium")
    return ax
