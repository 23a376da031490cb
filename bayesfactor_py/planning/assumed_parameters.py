"""Build simulated studies from assumed parameters: cell means, an effect size, or slopes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from bayesfactor_py.design.categorical import read_factor
from bayesfactor_py.design.coding import build_term_columns
from bayesfactor_py.design.containers import InputTable
from bayesfactor_py.design.dataset import Dataset
from bayesfactor_py.design.factor import Factor
from bayesfactor_py.design.numeric import read_numeric_column
from bayesfactor_py.errors import BayesFactorError, DataError
from bayesfactor_py.formatting import join_truncated, join_with_and
from bayesfactor_py.formula.expressions import Expression
from bayesfactor_py.formula.formula import Formula
from bayesfactor_py.formula.hierarchy import cross_factors
from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.assumptions.choice import AssumptionSettings
from bayesfactor_py.models.families.registry import FAMILIES
from bayesfactor_py.models.links import LINKS
from bayesfactor_py.models.terms.scales import PriorScales
from bayesfactor_py.models.terms.specification import Specification
from bayesfactor_py.numerics.arrays import Array, Ints
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.planning.factorial import (
    FactorialStudies,
    ParameterGenerator,
    select_tested_term,
)
from bayesfactor_py.planning.recruitment import ITEM_FACTOR, SUBJECT_FACTOR, RecruitmentPlan

_COVARIATE_NAME = "(covariate)"
_MAX_MEANS_SHOWN = 12
_EIGENVALUE_TOLERANCE = 1e-12


class CellMeansTable(NamedTuple):
    """The expected mean of each cell of a factorial design, one row per cell in any order."""

    factors: dict[str, Factor]
    means: Array

    @classmethod
    def from_table(cls, table: InputTable) -> CellMeansTable:
        """Read a table that has one column per factor, followed by the column "mean"."""
        if "mean" not in table.names:
            raise DataError(
                "means needs a column called 'mean', after those of the factors. Rename it."
            )
        means = read_numeric_column(table, "mean")
        names = table.names[: table.names.index("mean")]
        factors = {name: read_factor(table.get_column(name), name) for name in names}
        codes = np.array([factor.codes for factor in factors.values()]).reshape(-1, len(means))
        cell_count = np.prod([len(factor.levels) for factor in factors.values()])
        has_one_row_per_cell = (
            factors and len(means) == np.unique(codes, axis=1).shape[1] == cell_count
        )
        if not has_one_row_per_cell or np.isnan(means).any() or (codes < 0).any():
            raise DataError(
                "means needs a column for each factor and then a column 'mean', with exactly one "
                "complete row for every combination of the levels."
            )
        Dataset("mean", np.arange(2.0), factors, {}).check_variation()
        return cls(factors, means)

    @classmethod
    def from_level_counts(cls, level_counts: dict[str, int]) -> CellMeansTable:
        """Build a table of zero means from the number of levels of each factor."""
        cell_count = np.prod(list(level_counts.values()), dtype=float)
        require_memory(cell_count**2, "Simulating this design", "Use fewer cells.")
        codes = np.indices(list(level_counts.values())).reshape(len(level_counts), -1)
        factors = {
            name: Factor(factor_codes, tuple(map(str, range(level_counts[name]))))
            for name, factor_codes in zip(level_counts, codes, strict=True)
        }
        return cls(factors, np.zeros(codes.shape[1]))

    def compute_cell_indices(self, factors: Mapping[str, Factor], names: Sequence[str]) -> Ints:
        """Return each row's flat index among the level combinations of `names`, in C order."""
        cell_indices = np.zeros(len(next(iter(factors.values())).codes), np.intp)
        for name in names:
            cell_indices = cell_indices * len(self.factors[name].levels) + factors[name].codes
        return cell_indices


@dataclass(frozen=True, kw_only=True)
class VarianceComponents:
    """Variation of the measurements about their cell means, on the link scale if there is one.

    Attributes
    ----------
    sd : ndarray, shape (cells,)
        The SD of the subjects' true means in each cell.
    correlation, covariate_correlation : float
        The correlation of those means with each other, and with a covariate (None if absent).
    item_sd, item_slope_sd : float
        The SD of the item means, and of an item's additional deviation in each cell.
    """

    sd: Array
    correlation: float
    covariate_correlation: float | None
    trial_count: int
    trial_sd: float
    item_count: int
    item_sd: float
    item_slope_sd: float


class StudyAnalysisSettings(NamedTuple):
    """The settings with which each simulated study is analysed."""

    family: str
    link: str
    scales: PriorScales
    random_slopes: bool | str
    assumptions: AssumptionSettings
    term: str | None
    matched: bool


@dataclass(frozen=True, eq=False)
class _CellMeansGenerator(ParameterGenerator):
    """Generates responses from cell means.

    `means` (studies, cells) include the tested effect, and `null_means` exclude it.
    """

    cells: CellMeansTable
    means: Array
    null_means: Array
    within: list[str]
    variation: VarianceComponents
    link: str | None

    @property
    @override
    def description(self) -> str:
        variation = self.variation
        means = self.means.mean(axis=0)
        means = means if self.link is None else LINKS[self.link].cdf(means)
        parts = [
            f"cell means of {join_truncated([f'{mean:.3g}' for mean in means], _MAX_MEANS_SHOWN)}"
        ]
        values_by_template = {
            "an SD between subjects of {:.3g}": np.sqrt((variation.sd**2).mean()),
            "a correlation of {:g} within subjects": variation.correlation,
            "a covariate that correlates {:g} with the outcome": variation.covariate_correlation,
            "{:,} trials in each cell": variation.trial_count * (variation.trial_count > 1),
            "an SD between trials of {:g}": variation.trial_sd,
            "{:,} items": variation.item_count,
            "an SD between items of {:g}": variation.item_sd,
            "an SD of the items' effects of {:g}": variation.item_slope_sd,
        }
        parts += [template.format(value) for template, value in values_by_template.items() if value]
        return f"It assumed {'; '.join(parts)}."

    def compute_correlation_root(self) -> Array:
        """Return a square root of the correlation matrix of one subject's cells.

        The variance that the covariate explains is subtracted first.
        """
        cell_count = int(self.cells.compute_cell_indices(self.cells.factors, self.within).max()) + 1
        correlation = self.variation.correlation
        explained_variance = (self.variation.covariate_correlation or 0) ** 2
        mean_eigenvalue = 1 + (cell_count - 1) * correlation - cell_count * explained_variance
        if mean_eigenvalue < -_EIGENVALUE_TOLERANCE:
            raise BayesFactorError(
                f"With {cell_count} measurements of each subject, correlation must be at least "
                f"{(cell_count * explained_variance - 1) / (cell_count - 1):.3g}."
            )
        mean_projector = np.full((cell_count, cell_count), 1 / cell_count)
        return np.sqrt(max(mean_eigenvalue, 0)) * mean_projector + np.sqrt(1 - correlation) * (
            np.eye(cell_count) - mean_projector
        )

    @override
    def simulate_responses(
        self,
        data: Dataset,
        subject_codes: Ints,
        study_slice: slice,
        has_effect: bool,
        rng: np.random.Generator,
    ) -> tuple[Dataset, Array]:
        variation = self.variation
        names = list(self.cells.factors)
        table_row_by_cell = self.cells.compute_cell_indices(self.cells.factors, names).argsort()
        table_rows = table_row_by_cell[self.cells.compute_cell_indices(data.factors, names)]
        within_cell_indices = self.cells.compute_cell_indices(data.factors, self.within)
        linear_predictor = (self.means if has_effect else self.null_means)[study_slice].T[
            table_rows
        ]
        study_count = linear_predictor.shape[1]
        subject_count = subject_codes[-1] + 1
        subject_rng, covariate_rng, item_rng, trial_rng = rng.spawn(4)

        correlation_root = self.compute_correlation_root()
        scores = (
            correlation_root
            @ subject_rng.standard_normal((subject_count, len(correlation_root), study_count))
        )[subject_codes, within_cell_indices]
        if variation.covariate_correlation is not None:
            covariate = covariate_rng.standard_normal(subject_count)[subject_codes]
            scores += variation.covariate_correlation * covariate[:, None]
            data = replace(data, covariates={_COVARIATE_NAME: covariate})
        linear_predictor += variation.sd[table_rows, None] * scores
        if variation.item_count:
            item_codes = data.factors[ITEM_FACTOR].codes
            normals = item_rng.standard_normal(
                (variation.item_count, 1 + len(table_row_by_cell), study_count)
            )
            linear_predictor += variation.item_sd * normals[item_codes, 0]
            linear_predictor += variation.item_slope_sd * normals[item_codes, 1 + table_rows]
        if self.link is not None:
            return data, (
                trial_rng.random(linear_predictor.shape) < LINKS[self.link].cdf(linear_predictor)
            ).astype(float)
        return data, linear_predictor + variation.trial_sd * trial_rng.standard_normal(
            linear_predictor.shape
        )


def build_factorial_studies(
    cells: CellMeansTable,
    effect_sizes: Array | None,
    variation: VarianceComponents,
    settings: StudyAnalysisSettings,
    *,
    within: list[str],
    allocation: Array | None,
    study_count: int,
) -> FactorialStudies:
    """Build factorial studies from the cell means or, if given, `effect_sizes` (Cohen's f)."""
    is_repeated = bool(within) or variation.trial_count > 1 or variation.item_count > 0
    recruitment = RecruitmentPlan.from_factor_levels(
        {name: factor.levels for name, factor in cells.factors.items()},
        within=within,
        subject=SUBJECT_FACTOR if is_repeated else None,
        allocation=allocation,
        trial_count=variation.trial_count,
        item_count=variation.item_count,
    )
    terms = cross_factors(list(cells.factors))
    tested_term = select_tested_term(settings.term, terms)
    link = None if settings.family == "gaussian" else settings.link
    if effect_sizes is None:
        expected_means = cells.means if link is None else LINKS[link].quantile(cells.means)
        means = np.broadcast_to(expected_means, (study_count, len(expected_means)))
    else:  # evenly spaced levels, scaled so that the SD over cells is f times the RMS of sd
        codes = [cells.factors[name].codes for name in tested_term]
        pattern = np.prod([factor_codes - factor_codes.mean() for factor_codes in codes], axis=0)
        means = effect_sizes[:, None] * pattern * np.sqrt((variation.sd**2).mean() / pattern.var())
    basis = build_term_columns(tested_term, cells.factors, {}, (), len(cells.means))
    null_means = means - means @ basis @ basis.T / (basis[:, 0] ** 2).sum()
    generator = _CellMeansGenerator(cells, means, null_means, within, variation, link)
    generator.compute_correlation_root()  # raises if the correlation is infeasible

    covariates = [] if variation.covariate_correlation is None else [_COVARIATE_NAME]
    recruitment = _add_placeholder_covariates(recruitment, covariates)
    retained_names = [*covariates, *recruitment.template.random_names]
    specification = _build_specification(settings, recruitment.template, terms, retained_names)
    return FactorialStudies(
        specification, recruitment, generator, tested_term, settings.matched, study_count
    )


@dataclass(frozen=True, eq=False)
class _RegressionGenerator(ParameterGenerator):
    """Generates responses from standard normal predictors and their `slopes`.

    `correlation_root` is the Cholesky factor of the predictors' correlation matrix.
    """

    slopes: dict[str, float]
    tested_predictor: str
    correlation_root: Array
    link: str | None

    @property
    @override
    def description(self) -> str:
        slopes = join_with_and([f"{slope:g} for {name}" for name, slope in self.slopes.items()])
        return f"It assumed standardised slopes of {slopes}."

    @override
    def simulate_responses(
        self,
        data: Dataset,
        subject_codes: Ints,
        study_slice: slice,
        has_effect: bool,
        rng: np.random.Generator,
    ) -> tuple[Dataset, Array]:
        predictor_rng, noise_rng = rng.spawn(2)
        x = predictor_rng.standard_normal((len(data), len(self.slopes))) @ self.correlation_root.T
        slopes = self.slopes if has_effect else self.slopes | {self.tested_predictor: 0.0}
        linear_predictor = (x @ list(slopes.values()))[:, None]
        shape = (len(data), study_slice.stop - study_slice.start)
        data = replace(data, covariates=dict(zip(slopes, x.T, strict=True)))
        if self.link is None:
            return data, linear_predictor + noise_rng.standard_normal(shape)
        return data, (noise_rng.random(shape) < LINKS[self.link].cdf(linear_predictor)).astype(
            float
        )


def build_regression_studies(
    slopes: dict[str, float], correlation: float, settings: StudyAnalysisSettings, study_count: int
) -> FactorialStudies:
    """Build regression studies whose predictors have a common pairwise `correlation`."""
    correlation_matrix = correlation + (1 - correlation) * np.eye(len(slopes))
    if np.linalg.eigvalsh(correlation_matrix)[0] < _EIGENVALUE_TOLERANCE:
        raise BayesFactorError(
            f"With {len(slopes)} predictors, correlation must be above {1 / (1 - len(slopes)):.3g}."
        )
    terms: list[Term] = [(name,) for name in slopes]
    tested_term = select_tested_term(settings.term, terms)
    link = None if settings.family == "gaussian" else settings.link
    generator = _RegressionGenerator(
        slopes, tested_term[0], np.linalg.cholesky(correlation_matrix).astype(float), link
    )
    ungrouped_recruitment = RecruitmentPlan.from_factor_levels(
        {}, within=[], subject=None, allocation=None
    )
    recruitment = _add_placeholder_covariates(ungrouped_recruitment, list(slopes))
    specification = _build_specification(settings, recruitment.template, terms, [])
    return FactorialStudies(
        specification, recruitment, generator, tested_term, settings.matched, study_count
    )


def _add_placeholder_covariates(recruitment: RecruitmentPlan, names: list[str]) -> RecruitmentPlan:
    """Add covariates filled with zeros, which the simulation replaces with random values."""
    template = recruitment.template
    placeholders = dict.fromkeys(names, np.zeros(len(template)))
    return replace(recruitment, template=replace(template, covariates=placeholders))


def _build_specification(
    settings: StudyAnalysisSettings,
    data: Dataset,
    tested_terms: list[Term],
    retained_names: list[str],
) -> Specification:
    """Build the specification that anovaBF or, with covariates, generalTestBF would use."""
    formula = Formula(
        responses=(),
        terms=(*tested_terms, *((name,) for name in retained_names)),
        variables={name: Expression(name, name) for name in [*data.factors, *data.covariates]},
        random=data.random,
    )
    return Specification(
        family=FAMILIES[settings.family],
        link=settings.link,
        formula=formula,
        scales=settings.scales,
        which_models="withmain",
        is_factorial=not data.covariates,
        never_exclude=tuple(retained_names),
        random_slopes=settings.random_slopes,
        settings=settings.assumptions,
    )
