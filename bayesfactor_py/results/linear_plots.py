"""The plotting methods of a result for term-based models."""

from typing import Any, Unpack

from bayesfactor_py import options
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates import effects, predictions
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.means_plot_data import MeansPlotData
from bayesfactor_py.estimates.residuals import RESIDUAL_DRAW_COUNT, RowFit
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.plots.canvas import Axes, add_caption
from bayesfactor_py.plots.curves import plot_prior_and_posterior
from bayesfactor_py.plots.distributions import (
    plot_intervals,
    plot_level_densities,
    plot_normal_quantiles,
    plot_residuals_by_fitted,
)
from bayesfactor_py.plots.means import ObservedPoints, plot_means
from bayesfactor_py.public import public
from bayesfactor_py.results.linear_estimates import (
    EstimateOptions,
    LinearEstimateMethods,
    parse_labels,
    resolve_credible_level,
    resolve_scale,
)
from bayesfactor_py.results.parameter_docs import (
    ESTIMATE_PARAMETERS,
    MODEL_AVERAGING_PARAMETERS,
    PUZZLES_SETUP,
)

_DENSITY_DRAWS = 20_000
_MAX_INTERVALS = 50


class LinearPlotMethods(LinearEstimateMethods):
    """The plots of a `LinearBayesFactor`."""

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_means(
        self,
        by: Any = None,
        *,
        observed: bool = False,
        points: bool = False,
        within_subject: bool = False,
        scale: str = "response",
        ax: Axes | None = None,
        **estimate_options: Unpack[EstimateOptions],
    ) -> Axes:
        """`means` along a factor or a covariate, with lines for a second and panels for a third.

        Parameters
        ----------
        by : str or list of str, optional
            The one on the axis first. By default all the factors, the largest first.
        observed : bool
            Show the data's own means in place of the estimates.
        points : bool
            Show each subject's mean too or, with no subjects or along a covariate, each row. One
            subject's points are joined.
        within_subject : bool
            Draw error bars that leave out the differences between subjects (Morey, 2008), by which
            the levels of a within-subject factor can be compared.
        scale : {"response", "categories", "link", "original"}
            As in `means`. With "categories", a rating's categories are on the axis.

        Returns
        -------
        matplotlib.axes.Axes
            Of several panels, the first.

        Examples
        --------
        >>> bf.plot_means(["shape", "color"], points=True, within_subject=True).get_xlabel()
        'shape'
        """
        scale = options.validate_choice(scale, predictions.SCALES, "scale")
        if scale == "categories":
            resolve_scale(scale, self._build_averaged_posterior(estimate_options))
            if observed or points or within_subject:
                raise BayesFactorError(
                    "scale='categories' shows estimates alone. Leave out observed, points and "
                    "within_subject."
                )
        figure = MeansPlotData(
            self._get_largest_analysis(),
            None if by is None else parse_labels(by, "by"),
            scale=scale,
            level=resolve_credible_level(estimate_options),
            within_subject=options.validate_flag(within_subject, "within_subject"),
        )
        is_observed = options.validate_flag(observed, "observed")
        labels, table = (
            figure.compute_observed_means()
            if is_observed
            else figure.compute_estimated_means(self._build_averaged_posterior(estimate_options))
        )
        observed_points = (
            ObservedPoints(*figure.compute_data_points())
            if options.validate_flag(points, "points")
            else None
        )
        source = (
            "observed"
            if is_observed
            else describe_source(self._build_averaged_posterior(estimate_options))
        )
        return add_caption(
            plot_means(
                labels,
                table,
                figure.quantity_label,
                observed_points,
                ax,
                joins_means=figure.joins_means,
            ),
            source,
        )

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_estimates(
        self,
        *,
        standardised: bool = False,
        ax: Axes | None = None,
        **estimate_options: Unpack[EstimateOptions],
    ) -> Axes:
        """`effects` with their credible intervals; at most the 50 with the largest |mean| / SD.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_estimates().get_xlabel()
        'Effect on RT'
        """
        table = self.effects(standardised=standardised, **estimate_options)
        abs_z_scores = (table["mean"] / table["sd"]).abs().fillna(0)
        plotted = table.loc[sorted(abs_z_scores.nlargest(_MAX_INTERVALS).index)]
        analysis = self._get_largest_analysis()
        response = analysis.data.response_name
        if not analysis.family.is_normal:
            response = analysis.family.quantity if analysis.family.success_label else response
            response = f"{response} ({analysis.specification.link} scale)"
        quantity = "Standardised effect" if standardised else f"Effect on {response}"
        ax = plot_intervals(effects.format_effect_names(plotted), plotted, quantity, ax)
        if len(plotted) < len(table):
            ax.set_title(
                f"The clearest {len(plotted)} of {len(table):,} effects", fontsize="medium"
            )
        return add_caption(ax, describe_source(self._build_averaged_posterior(estimate_options)))

    @public(COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_posterior(self, effect: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The prior and posterior of one model's standardised effects.

        Parameters
        ----------
        effect : str, optional
            A term, for all its levels; or one effect, named as in `plot_estimates`. By default
            the model's first term.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.max().plot_posterior("shape = round").get_xlabel()
        'Standardised effect of shape = round'
        """
        self.comparison.require_single_model("plot_posterior()")
        curves = effects.compute_effect_densities(
            self._build_averaged_posterior({}, _DENSITY_DRAWS), effect
        )
        analysis = self._get_largest_analysis()
        name = f"Standardised effect of {curves.name}"
        if analysis.family.success_label:
            name += f" on {analysis.family.quantity}"
        if len(curves.posteriors) > 1:
            return plot_level_densities(name, curves.grid, curves.priors, curves.posteriors, ax)
        (posterior,) = curves.posteriors.values()
        undefined_heights = (float("nan"), float("nan"))  # a smoothed density gives no Bayes factor
        interval = tuple(curves.intervals[0])
        return plot_prior_and_posterior(
            name, curves.grid, curves.priors[0], posterior, 0, undefined_heights, interval, ax
        )

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_qq(
        self, *, ax: Axes | None = None, **estimate_options: Unpack[EstimateOptions]
    ) -> Axes:
        """The residuals about the posterior means, against normal quantiles.

        Each is divided by its row's own SD, under any weights or unequal variances. A discrete
        outcome has randomised quantile residuals, as in `residuals`.

        Parameters
        ----------
        iterations : int, optional
            The number of posterior draws, by default 400.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_qq().get_ylabel()
        'Standardised residual'
        """
        fit = RowFit(self._build_averaged_posterior(estimate_options, RESIDUAL_DRAW_COUNT))
        residuals, is_normal = fit.standardise_residuals(), fit.analysis.family.is_normal
        return plot_normal_quantiles(residuals, ax, is_quantile=not is_normal)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def plot_residuals(
        self, *, ax: Axes | None = None, **estimate_options: Unpack[EstimateOptions]
    ) -> Axes:
        """The residuals against the posterior means. Unequal spread suggests a transform.

        Parameters
        ----------
        iterations : int, optional
            The number of posterior draws, by default 400.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> bf.plot_residuals().get_xlabel()
        'Fitted value'
        """
        fit = RowFit(self._build_averaged_posterior(estimate_options, RESIDUAL_DRAW_COUNT))
        residuals, is_normal = fit.standardise_residuals(), fit.analysis.family.is_normal
        return plot_residuals_by_fitted(fit.fitted, residuals, ax, is_quantile=not is_normal)


def describe_source(posterior: AveragedPosterior) -> str:
    model_count = len(posterior.models)
    return "one model" if model_count == 1 else f"averaged over {model_count:,} models"
