"""The estimation methods of a result for term-based models."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Unpack

import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.comparison.model_priors import PriorArgument, PriorParameters
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates import (
    effects,
    goodness_of_fit,
    means,
    predictions,
    predictive_checks,
    residuals,
    variance_components,
)
from bayesfactor_py.estimates.averaged import AveragedPosterior, require_term_analysis
from bayesfactor_py.estimates.grid import find_fixed_factors
from bayesfactor_py.estimates.observed import compute_descriptives
from bayesfactor_py.formula.terms import match_terms
from bayesfactor_py.models.analysis import Model
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.reports.contrasts import ContrastReportContext
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.contrasts import ContrastTable, build_contrast_table
from bayesfactor_py.results.parameter_docs import (
    ESTIMATE_PARAMETERS,
    MODEL_AVERAGING_PARAMETERS,
    PUZZLES_SETUP,
    SAMPLING_PARAMETERS,
)
from bayesfactor_py.results.posterior import Posterior

# Methods that also sample every subject's effects default to fewer draws.
_PREDICTION_DRAWS = 4000
_VARIANCE_DRAWS = 2000


class EstimateOptions(PriorParameters, total=False):
    """Keyword options that select and summarise the posterior of an estimate."""

    averaged: bool | None
    given: str | None
    prior: PriorArgument | None
    level: float | None
    iterations: int | None
    seed: int | None


class LinearEstimateMethods(BayesFactor):
    """The estimates of a `LinearBayesFactor`."""

    def _build_averaged_posterior(
        self,
        estimate_options: EstimateOptions,
        default_iterations: int = options.DEFAULT_DRAW_COUNT,
    ) -> AveragedPosterior:
        averaged = estimate_options.get("averaged")
        requested_iterations = estimate_options.get("iterations")
        return AveragedPosterior.from_comparison(
            self.comparison,
            averaged=len(self) > 1
            if averaged is None
            else options.validate_flag(averaged, "averaged"),
            prior=self.comparison.resolve_model_prior(
                estimate_options.get("prior"), estimate_options
            ),
            given=estimate_options.get("given"),
            iterations=default_iterations
            if requested_iterations is None
            else options.validate_count(requested_iterations, "iterations", 2),
            seed=self.comparison.integration_options.apply_arguments(
                seed=estimate_options.get("seed")
            ).seed,
        )

    @public(SAMPLING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def posterior(
        self,
        index: Any = None,
        iterations: int = options.DEFAULT_DRAW_COUNT,
        *,
        thin: int = 1,
        seed: int | None = None,
        progress: bool | None = None,
        columnFilter: str | Iterable[str] | None = None,
    ) -> Posterior:
        """Draws from a model's posterior, under R's column names. They need no burn-in.

        Returns
        -------
        Posterior

        Examples
        --------
        >>> bf.posterior("shape + ID", columnFilter="^ID$").columns
        ['mu', 'shape-round', 'shape-square', 'sig2', 'g_shape', 'g_ID']
        """
        model = self._select_model(index)
        patterns = options.normalize_names(columnFilter, "columnFilter")
        if not patterns:
            return self._sample_posterior(
                model, model.analysis.sample_posterior, iterations, thin, seed
            )
        analysis = require_term_analysis(model)
        draw = partial(
            analysis.sample_posterior_excluding,
            match_terms(patterns, analysis.terms, "columnFilter"),
        )
        return self._sample_posterior(model, draw, iterations, thin, seed)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def means(
        self,
        by: Any = None,
        *,
        at: Any = None,
        scale: str | None = None,
        **estimate_options: Unpack[EstimateOptions],
    ) -> pd.DataFrame:
        """Marginal or cell means, for the population of subjects.

        For binary and ordered outcomes they are probabilities, for a subject of average level.
        For counts with an offset they are rates per unit of exposure.

        Parameters
        ----------
        by : str or list of str, optional
            The factors, by default all the fixed ones. Other factors' levels get equal weight.

        Returns
        -------
        DataFrame
            A row for each cell, with its `mean`, `sd`, `median`, `lower` and `upper`.

        Examples
        --------
        >>> bf.means("shape")["mean"].round().tolist()
        [45.0, 45.0]
        """
        posterior = self._build_averaged_posterior(estimate_options)
        names = (
            list(find_fixed_factors(posterior.analyses)) if by is None else parse_labels(by, "by")
        )
        table = means.summarise_means(
            posterior,
            names,
            at,
            resolve_credible_level(estimate_options),
            resolve_scale(scale, posterior),
        )
        return table.rename_axis(columns=posterior.caption)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def contrasts(
        self,
        by: Any,
        weights: Any = None,
        *,
        within: Any = None,
        at: Any = None,
        scale: str = "response",
        standardised: bool = False,
        **estimate_options: Unpack[EstimateOptions],
    ) -> ContrastTable:
        """Differences between means: of every pair, or custom contrasts.

        Parameters
        ----------
        by : str or list of str
            The factors whose levels or cells are compared.
        weights : list or dict, optional
            A list in the order of the levels, a dict by level ("old:1" for a cell), or a dict of
            several such by name. Or one or a list of "linear", "quadratic", "cubic", "pairwise",
            "treatment" (each level less the first, or the formula's reference), "successive" (less
            the previous one) and "helmert" (less the mean of the earlier ones). A dict by factor,
            such as {"dose": "linear", "sex": [1, -1]}, gives the products of their contrasts.
        scale : {"response", "categories", "link"}
            Differences of means (of probabilities of success, or of mean ratings); of each
            category's probability; or of the linear predictor.

        Returns
        -------
        ContrastTable
            A row for each `contrast`, with its `mean`, `sd`, `median`, `lower` and `upper`. With
            a logit link, also its `odds_ratio`, from `odds_lower` to `odds_upper`. For counts,
            its `rate_ratio`, from `rate_lower` to `rate_upper`.

        Examples
        --------
        >>> bf.max().contrasts("shape")[["contrast", "mean"]].round(1)
        one model        contrast  mean
        0          round - square   0.9
        """
        posterior = self._build_averaged_posterior(estimate_options)
        is_standardised = options.validate_flag(standardised, "standardised")
        scale = "standardised" if is_standardised else resolve_scale(scale, posterior)
        table = means.summarise_contrast_sets(
            posterior,
            parse_labels(by, "by"),
            weights,
            within=parse_labels(within, "within"),
            at=at,
            scale=scale,
            level=resolve_credible_level(estimate_options),
        )
        return self._build_contrast_table(
            table,
            "Contrasts",
            by,
            resolve_credible_level(estimate_options),
            posterior,
            scale=scale,
        )

    def _build_contrast_table(
        self,
        table: pd.DataFrame,
        title: str,
        by: Any,
        level: float,
        posterior: AveragedPosterior,
        *,
        test_description: str = "",
        scale: str = "response",
        sign: int = 0,
        covariate: str = "",
    ) -> ContrastTable:
        if len(posterior.models) > 1:
            test_description += (
                " Estimates are averaged over the models, with an absent effect counted as 0."
            )
        if not {"linear", "quadratic", "cubic"}.isdisjoint(table.get("contrast", ())):
            test_description += " The weights of a polynomial contrast have a sum of squares of 1."
        context = ContrastReportContext(
            title=title,
            comparison=self.comparison,
            factors=tuple(parse_labels(by, "by")),
            scale=scale,
            level=level,
            test_description=test_description.strip(),
            sign=sign,
            covariate=covariate,
        )
        return build_contrast_table(table.rename_axis(columns=posterior.caption), context)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def effects(
        self, *, standardised: bool = False, **estimate_options: Unpack[EstimateOptions]
    ) -> pd.DataFrame:
        """Each fixed term's effects, which sum to zero over every factor, and each slope.

        Returns
        -------
        DataFrame
            A row for each `term` and `level`, with its `mean`, `sd`, `median`, `lower` and `upper`.

        Examples
        --------
        >>> bf.max().effects()["mean"].round(1).tolist()
        [0.4, -0.4, -0.4, 0.4]
        """
        standardised = options.validate_flag(standardised, "standardised")
        posterior = self._build_averaged_posterior(estimate_options)
        table = effects.summarise_effects(
            posterior, resolve_credible_level(estimate_options), standardised=standardised
        )
        return table.rename_axis(columns=posterior.caption)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def random_sds(self, **estimate_options: Unpack[EstimateOptions]) -> pd.DataFrame:
        """The SD of each random term and of the residual, in the units of the response or the link.

        A slope on a covariate is per unit of it. A slope on a two-level factor has the SD of the
        difference between its levels, as lme4 prints it; with more levels, that of one level's
        departure from their mean. The column `sd_of` identifies the quantity. For overdispersed
        counts, "Residual" is the SD of the row effects.

        With unequal variances there is a row for each `group`. Correlated terms of one column have
        a row for their correlation, with the intercept at the covariates' means. An unstructured
        covariance has a row "Total" for the SD between subjects in each within-subject cell. It is
        estimated once and held fixed, so its rows have no interval.

        Parameters
        ----------
        iterations : int, optional
            The number of posterior draws, by default 2,000.

        Returns
        -------
        DataFrame
            Indexed by term, with the `mean`, `sd`, `median`, `lower` and `upper` of each SD.

        Examples
        --------
        >>> bf.random_sds()["median"].round().to_dict()
        {'ID': 2.0, 'Residual': 1.0}
        """
        posterior = self._build_averaged_posterior(estimate_options, _VARIANCE_DRAWS)
        return variance_components.summarise_random_sds(
            posterior, resolve_credible_level(estimate_options)
        ).rename_axis(columns=posterior.caption)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS)
    def check_fit(self, **estimate_options: Unpack[EstimateOptions]) -> pd.DataFrame:
        """For counts: the dispersion, and the observed number of zeros beside the predicted.

        The row "dispersion" is the negative binomial's α, in variance = mean + α·mean². A Poisson
        model has "variance / mean" instead: the mean squared Pearson residual. An `observed` value
        outside its interval shows that the model does not fit.

        Parameters
        ----------
        iterations : int, optional
            The number of posterior draws, by default 2,000.

        Returns
        -------
        DataFrame
            A row for each statistic: its `observed` value, and the `mean`, `sd`, `median`, `lower`
            and `upper` of data simulated for the same rows and subjects.

        Examples
        --------
        >>> import pandas as pd
        >>> from bayesfactor_py import anovaBF
        >>> ticks = pd.DataFrame({"site": ["a", "b"] * 5, "n": [0, 3, 1, 9, 0, 2, 0, 5, 2, 7]})
        >>> int(anovaBF("n ~ site", ticks, family="count").check_fit().loc["zeros", "observed"])
        3
        """
        family = self._get_largest_analysis().family
        if not family.has_fit_checks:
            remedy = (
                "plot_qq() and plot_residuals()" if family.is_normal else "means() or predict()"
            )
            raise BayesFactorError(
                f"check_fit() is for counts, and these are {family.name} models. Use {remedy}."
            )
        posterior = self._build_averaged_posterior(
            estimate_options, predictive_checks.CHECK_DRAW_COUNT
        )
        return predictive_checks.summarise_fit(posterior, resolve_credible_level(estimate_options))

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def r_squared(self, **estimate_options: Unpack[EstimateOptions]) -> pd.DataFrame:
        """The proportion of variance that the model explains, random effects included.

        Parameters
        ----------
        iterations : int, optional
            The number of posterior draws, by default 2,000.

        Returns
        -------
        DataFrame
            One row, with the `mean`, `sd`, `median`, `lower` and `upper`.

        Examples
        --------
        >>> bf.r_squared()["mean"].round(1).tolist()
        [0.7]
        """
        posterior = self._build_averaged_posterior(estimate_options, _VARIANCE_DRAWS)
        return goodness_of_fit.summarise_r_squared(
            posterior, resolve_credible_level(estimate_options)
        ).rename_axis(columns=posterior.caption)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS)
    def r_squared_change(self, **estimate_options: Unpack[EstimateOptions]) -> pd.DataFrame:
        """What one model adds to the R² of its denominator, as in a hierarchical regression.

        Returns
        -------
        DataFrame
            Rows for "before", "after" and the "change": the least-squares value, `observed`, and
            the `mean`, `sd`, `median`, `lower` and `upper` under the larger model.

        Examples
        --------
        >>> from bayesfactor_py import datasets, regressionBF
        >>> bf = regressionBF("RT ~ shape + color", datasets.load("puzzles"))
        >>> (bf["shape + color"] / bf["shape"]).r_squared_change()["observed"].round(2).tolist()
        [0.04, 0.08, 0.04]
        """
        self.comparison.require_single_model("r_squared_change()")
        denominator = self.comparison.denominator
        analysis = require_term_analysis(denominator)
        base_terms = [
            analysis.terms[index] for index in analysis.get_term_indices(denominator.model_index)
        ]
        posterior = self._build_averaged_posterior(estimate_options | {"averaged": False})
        return goodness_of_fit.summarise_r_squared_change(
            posterior, base_terms, resolve_credible_level(estimate_options)
        )

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def predict(
        self,
        data: Any,
        *,
        scale: str | None = None,
        observation: bool = False,
        **estimate_options: Unpack[EstimateOptions],
    ) -> pd.DataFrame:
        """The expected response for each row of new data.

        A known subject gets its own effects, and a new one effects drawn from the population.
        Without the subject's column, the prediction is for the average subject. With
        overdispersion, each row also gets a new row effect.

        Parameters
        ----------
        data : DataFrame
            A pandas or polars frame with the predictors' columns, and those of any offset.
        observation : bool
            Predict a new response, with its noise, in place of its mean. In a weighted fit, a row
            has the precision in its weights column or, without that column, the mean precision.
        iterations : int, optional
            The number of posterior draws, by default 4,000.

        Returns
        -------
        DataFrame
            Indexed as `data`, with the `mean`, `sd`, `median`, `lower` and `upper`.

        Examples
        --------
        >>> bf.predict(puzzles.head(2))["mean"].round().tolist()
        [48.0, 46.0]
        """
        posterior = self._build_averaged_posterior(estimate_options, _PREDICTION_DRAWS)
        observation = options.validate_flag(observation, "observation")
        scale = "response" if observation else resolve_scale(scale, posterior)
        table = predictions.summarise_predictions(
            posterior,
            InputTable(data),
            resolve_credible_level(estimate_options),
            scale=scale,
            observation=observation,
        )
        return table.rename_axis(columns=posterior.caption)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def residuals(self, **estimate_options: Unpack[EstimateOptions]) -> pd.DataFrame:
        """Each row's fitted value and residual, at the posterior means of all the effects.

        `standardised` is about standard normal if the model is right. For a normal outcome it is
        the residual over its row's SD. For a discrete one it is the randomised quantile residual.

        Parameters
        ----------
        iterations : int, optional
            The number of posterior draws, by default 400.

        Returns
        -------
        DataFrame
            The rows that were fitted, under their own index, with the predictors, `observed`,
            `fitted`, `residual` and `standardised`.

        Examples
        --------
        >>> bf.residuals()[["observed", "fitted"]].head(2).round().to_numpy().tolist()
        [[49.0, 48.0], [47.0, 46.0]]
        """
        posterior = self._build_averaged_posterior(estimate_options, residuals.RESIDUAL_DRAW_COUNT)
        table = residuals.RowFit(posterior).tabulate_residuals()
        return table.rename_axis(columns=posterior.caption)

    @public(setup=PUZZLES_SETUP)
    def descriptives(self, by: Any = None) -> pd.DataFrame:
        """The data in each cell: of the subjects' means or, with no subjects, of the observations.

        Parameters
        ----------
        by : str or list of str, optional
            The factors, by default all the fixed ones.

        Returns
        -------
        DataFrame
            A row for each cell, with its `n`, `mean`, `sd`, `se`, `min` and `max`, and the
            number of `observations`.

        Examples
        --------
        >>> bf.descriptives("shape")[["shape", "n", "mean"]]
            shape   n  mean
        0   round  12  45.5
        1  square  12  44.5
        """
        analysis = self._get_largest_analysis()
        names = analysis.cells.fixed_factors if by is None else parse_labels(by, "by")
        caption = analysis.family.caption or None
        return compute_descriptives(analysis, names).rename_axis(columns=caption)

    def _get_largest_model(self) -> Model:
        self.comparison.require_enumeration("A test in the largest model")
        self.comparison.require_rows()
        return self.comparison.models[int(self.comparison.term_table.include.sum(axis=1).argmax())]

    def _get_largest_analysis(self) -> TermAnalysis:
        analysis = self.comparison.largest_analysis.base_analysis
        assert isinstance(analysis, TermAnalysis)
        return analysis


def parse_labels(value: Any, argument: str) -> list[str]:
    return [clean_label(name) for name in options.normalize_names(value, argument)]


def resolve_scale(scale: object, posterior: AveragedPosterior) -> str:
    has_categories = bool(posterior.analyses[0].family.categories)
    if scale is None:
        return "categories" if has_categories else "response"
    if scale == "categories" and not has_categories:
        raise BayesFactorError("scale='categories' is for ordinal outcomes. Leave it out.")
    return options.validate_choice(scale, predictions.SCALES, "scale")


def resolve_credible_level(estimate_options: EstimateOptions) -> float:
    level = estimate_options.get("level")
    return 0.95 if level is None else options.validate_number(level, "level", 0, 1)
