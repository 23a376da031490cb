"""The result class for term-based models, with its follow-up tests."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayesfactor_py import options
from bayesfactor_py.design.labels import clean_label
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.estimates.averaged import AveragedPosterior, require_term_analysis
from bayesfactor_py.estimates.classical import build_classical_table
from bayesfactor_py.estimates.grid import find_fixed_factors
from bayesfactor_py.estimates.slopes import compute_slope_draws
from bayesfactor_py.estimates.summaries import append_columns
from bayesfactor_py.hypotheses.planned import (
    SIGN_BY_ALTERNATIVE,
    build_contrast_test_table,
    compute_slope_evidence,
)
from bayesfactor_py.hypotheses.posthoc import build_posthoc_table, find_added_slopes
from bayesfactor_py.hypotheses.regions import EquivalenceRegion, OrderRegion, Region
from bayesfactor_py.hypotheses.restricted import DENOMINATORS, restrict_comparison
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.public import public
from bayesfactor_py.results.contrasts import ClassicalTable, ContrastTable, attach_classical_report
from bayesfactor_py.results.linear_estimates import (
    EstimateOptions,
    parse_labels,
    resolve_credible_level,
)
from bayesfactor_py.results.linear_units import LinearUnitMethods
from bayesfactor_py.results.parameter_docs import (
    ESTIMATE_PARAMETERS,
    MODEL_AVERAGING_PARAMETERS,
    PUZZLES_SETUP,
    RESTRICTION_PARAMETERS,
)

_RESTRICTION_DRAWS = 100_000
_NON_NORMAL_RESTRICTION_DRAWS = 10_000
_MIN_RESTRICTION_DRAWS = 100


class LinearBayesFactor(LinearUnitMethods):
    """Bayes factors from `anovaBF`, `generalTestBF`, `regressionBF` or `lmBF`.

    It extends `BayesFactor` with estimates and follow-up tests. With one row it uses
    that model. With several it averages over them and the denominator, by their posterior
    probabilities, and an effect counts as 0 in a model that lacks it.
    """

    @public(setup=PUZZLES_SETUP)
    def prior_scales(self) -> pd.DataFrame:
        """Each term's prior scale, and the unit that it is measured in.

        Returns
        -------
        DataFrame
            Indexed by term: the `scale` as it was given, its `unit` in SDs of one row (or of the
            latent noise), and their product, `scale_per_row`.

        Examples
        --------
        >>> bf.prior_scales()["scale_per_row"].tolist()
        [0.5, 0.5, 0.5, 1.0]
        """
        analysis = self.comparison.largest_analysis.base_analysis
        assert isinstance(analysis, TermAnalysis)
        scales = analysis.scales
        columns = {
            "scale": scales.specified,
            "unit": scales.unit,
            "scale_per_row": scales.in_row_units,
        }
        return pd.DataFrame(columns, pd.Index(analysis.term_labels, name="term"), copy=True)

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def posthoc(
        self,
        factor: str,
        within: Any = None,
        *,
        rscale: str | float = "medium",
        null_control: bool = True,
        **estimate_options: Unpack[EstimateOptions],
    ) -> ContrastTable:
        """A test of each pair of a factor's levels, on their rows, allowing for the other terms.

        Where the design reduces to one score for each subject, the test is a t test. With missing
        cells, items, or other terms and no subjects, the model is fitted to the two levels with and
        without the factor. Under unequal variances no test pools them: two plain samples get the
        test of `ttestBF(equal_var=False)`, with Welch's `t`.

        Parameters
        ----------
        factor : str
            The fixed factor whose levels are compared.
        rscale : str or float
            The prior scale of the standardised difference, as in `ttestBF`.
        null_control : bool
            Set the prior odds so that all the levels are equal with probability 1/2. The Bayes
            factors themselves are not corrected.

        Returns
        -------
        ContrastTable
            A row for each pair: the `test` and its `n`; the `difference` with its interval, as
            `contrasts` gives them; `t`, if there is one; the odds; and `bf`, `log_bf` and `error`.

        Examples
        --------
        >>> bf.posthoc("shape")[["level_1", "level_2", "test", "bf"]].round(2)
        averaged estimates level_1 level_2    test    bf
        0                    round  square  paired  3.53
        """
        rscale = options.resolve_prior_scale(rscale, "t", "rscale")
        posterior = self._build_averaged_posterior(estimate_options)
        table = build_posthoc_table(
            self.comparison,
            posterior,
            clean_label(factor),
            parse_labels(within, "within"),
            rscale=rscale,
            null_control=options.validate_flag(null_control, "null_control"),
            level=resolve_credible_level(estimate_options),
        )
        test_description = (
            f"Each Bayes factor used its pair's own data, with a Cauchy prior of scale "
            f"{rscale:.3g} on the standardised difference. They are not corrected for "
            "multiplicity; any correction is in the prior odds."
        )
        if find_added_slopes(posterior, clean_label(factor)):
            test_description += (
                " As in a paired t test, each Bayes factor allows the effect to vary between "
                "units. The estimates are from the fitted models, which lack that random slope."
            )
        return self._build_contrast_table(
            table,
            "Post Hoc Tests",
            factor,
            resolve_credible_level(estimate_options),
            posterior,
            test_description=test_description,
        )

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def contrast_test(
        self,
        by: Any,
        weights: Any = None,
        *,
        within: Any = None,
        at: Any = None,
        scale: str = "response",
        alternative: str = "two-sided",
        level: float = 0.95,
        seed: int | None = None,
    ) -> ContrastTable:
        """Bayes factors for planned contrasts, each against the same model with that one at zero.

        They use the model's own priors and all its rows. Of a table, its largest model is used.
        The test is on the scale of any link, where the model's effects add.

        Parameters
        ----------
        by : str or list of str
            The factors whose levels or cells are compared.
        weights : list, dict or str, optional
            As in `contrasts`, such as [-1, 0, 1] or "linear". By default, every pair.
        scale : {"response", "link"}
            The scale of the estimates. With "link" they are what is tested, such as d′.
        alternative : {"two-sided", "greater", "less"}
            The sign that the contrast has, if it is not zero.

        Returns
        -------
        ContrastTable
            The rows of `contrasts`, with `bf`, `log_bf` and `error`.

        Examples
        --------
        >>> bf.contrast_test("shape", [1, -1], alternative="greater")["bf"].round().tolist()
        [8.0]
        """
        scale = options.validate_choice(scale, ("response", "link"), "scale")
        largest_model = self._get_largest_model()
        integration_options = self.comparison.integration_options.apply_arguments(seed=seed)
        sign = _resolve_sign(alternative)
        posterior = AveragedPosterior(
            [largest_model], np.zeros(1), options.DEFAULT_DRAW_COUNT, integration_options.seed
        )
        table = build_contrast_test_table(
            posterior,
            parse_labels(by, "by"),
            weights,
            within=parse_labels(within, "within"),
            at=at,
            scale=scale,
            sign=sign,
            level=resolve_credible_level({"level": level}),
            integration_options=integration_options,
        )
        test_description = (
            "Each Bayes factor compares the largest model with the same one with that contrast at "
            "zero. Estimates are from that model, with no restriction."
        )
        if scale != "link" and not self._get_largest_analysis().family.is_normal:
            test_description += " The contrast that was tested is on the scale of the link."
        return self._build_contrast_table(
            table,
            "Planned Contrasts",
            by,
            level,
            posterior,
            test_description=test_description,
            scale=scale,
            sign=sign,
        )

    @public(ESTIMATE_PARAMETERS, MODEL_AVERAGING_PARAMETERS, COMMON_DOCS)
    def slopes(
        self,
        covariate: str,
        by: Any = None,
        *,
        at: Any = None,
        alternative: str = "two-sided",
        **estimate_options: Unpack[EstimateOptions],
    ) -> ContrastTable:
        """A covariate's slope in each group, per unit of it, and on the scale of any link.

        Each Bayes factor compares the largest model with the same one with that slope at zero.

        Parameters
        ----------
        covariate : str
            If the model transforms it, the slope is that at its mean, or at its values in `at`.
        by : str or list of str, optional
            The factors, by default all the fixed ones.
        alternative : {"two-sided", "greater", "less"}
            The sign that the slope has, if it is not zero.

        Returns
        -------
        ContrastTable
            A row for each cell, with the `mean`, `sd`, `median`, `lower` and `upper`; any
            `odds_ratio` or `rate_ratio` for one unit; and `bf`, `log_bf` and `error`.

        Examples
        --------
        >>> from bayesfactor_py import datasets, lmBF
        >>> pain = datasets.load("pain").astype({"visit": int}).eval("bad = pain == 'severe'")
        >>> lmBF("bad ~ group*visit", pain).slopes("visit", "group")["group"].tolist()
        ['drug', 'placebo']
        """
        posterior = self._build_averaged_posterior(estimate_options)
        names = (
            list(find_fixed_factors(posterior.analyses)) if by is None else parse_labels(by, "by")
        )
        sign = _resolve_sign(alternative)
        level = resolve_credible_level(estimate_options)
        covariate = clean_label(covariate)
        slopes = compute_slope_draws(posterior, covariate, names, at).select_estimable()
        integration_options = self.comparison.integration_options.apply_arguments(
            seed=posterior.seed
        )
        largest_model = max(posterior.models, key=lambda model: len(model.terms))
        evidence = compute_slope_evidence(largest_model, slopes, sign, integration_options)
        table = slopes.tabulate_slopes(level, posterior.analyses[0].family.ratio_name)
        return self._build_contrast_table(
            append_columns(table, evidence.to_columns()),
            "Simple Slopes",
            names,
            level,
            posterior,
            test_description=(
                "Each Bayes factor compares the largest model with the same one with that slope "
                "at zero."
            ),
            scale="link",
            sign=sign,
            covariate=covariate,
        )

    @public(RESTRICTION_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def restrict(
        self,
        restriction: str,
        against: str = "unrestricted",
        *,
        iterations: int | None = None,
        seed: int | None = None,
    ) -> LinearBayesFactor:
        """The Bayes factor for orders and equalities in one model.

        Parameters
        ----------
        restriction : str
            Such as "d: 1 > 2 > 3 > 4", "dose: high > low = none & sex: f > m", or
            "a*d: old:1 - old:4 > young:1 - young:4". In "x > z > 0.1", a slope is in SDs of the
            residual per SD of its covariate.

        Returns
        -------
        LinearBayesFactor
            With one row.

        Examples
        --------
        >>> round(float(bf.max().restrict("shape: round > square")), 1)
        2.0
        """
        model = self.comparison.require_single_model("restrict()")
        region = OrderRegion.from_text(restriction, require_term_analysis(model), model.model_index)
        return self._test_region(region, against, iterations, seed)

    @public(RESTRICTION_PARAMETERS, COMMON_DOCS, setup=PUZZLES_SETUP)
    def equivalence(
        self,
        term: str,
        bound: float = 0.1,
        against: str = "complement",
        *,
        iterations: int | None = None,
        seed: int | None = None,
    ) -> LinearBayesFactor:
        """The Bayes factor for a term's effects all lying within a bound of each other.

        Parameters
        ----------
        term : str
            A fixed term of the one model.
        bound : float
            In SDs of the residual. For a slope, it limits the change per SD of the covariate.

        Returns
        -------
        LinearBayesFactor
            With one row.

        Examples
        --------
        >>> round(float(bf.max().equivalence("shape", 0.2)), 1)
        0.3
        """
        model = self.comparison.require_single_model("equivalence()")
        bound = options.validate_number(bound, "bound", 0)
        region = EquivalenceRegion.from_term(
            term, bound, require_term_analysis(model), model.model_index
        )
        return self._test_region(region, against, iterations, seed)

    def _test_region(
        self, region: Region, against: str, iterations: int | None, seed: int | None
    ) -> LinearBayesFactor:
        if iterations is None:
            iterations = (
                _RESTRICTION_DRAWS
                if self._get_largest_analysis().family.is_normal
                else _NON_NORMAL_RESTRICTION_DRAWS
            )
        comparison = restrict_comparison(
            self.comparison,
            region,
            options.validate_choice(against, DENOMINATORS, "against"),
            iterations=options.validate_count(iterations, "iterations", _MIN_RESTRICTION_DRAWS),
            seed=self.comparison.integration_options.apply_arguments(seed=seed).seed,
        )
        return LinearBayesFactor(comparison)

    @public(setup=PUZZLES_SETUP)
    def classical(self, ss_type: int = 3) -> ClassicalTable:
        """The frequentist ANOVA table of the fixed terms, beside matched inclusion Bayes factors.

        With subjects, each term is tested in its own error stratum, on the subjects' cell means.
        If the formula writes only some slopes, the other strata are pooled as the residual.
        Subjects who lack a cell are left out, with a warning.

        Parameters
        ----------
        ss_type : int
            Sums of squares of type 1, 2 or 3, which differ in unbalanced designs. Type 1 adds the
            terms in the formula's order.

        Returns
        -------
        ClassicalTable
            Indexed by term, with its stratum, sums of squares, `F`, `p` and `partial_eta2`. A
            within-subject term with several contrasts also has Mauchly's p, and the epsilon and p
            of the Greenhouse-Geisser and Huynh-Feldt corrections.

        Examples
        --------
        >>> bf.classical()["F"].round(2).tolist()
        [7.54, 13.89, 0.0]
        """
        if ss_type not in (1, 2, 3):
            raise BayesFactorError(f"ss_type must be 1, 2 or 3, not {ss_type!r}.")
        table = build_classical_table(self.comparison, ss_type)
        return attach_classical_report(table, self.comparison, ss_type)


def _resolve_sign(alternative: object) -> int:
    return SIGN_BY_ALTERNATIVE[
        options.validate_choice(alternative, SIGN_BY_ALTERNATIVE, "alternative")
    ]
