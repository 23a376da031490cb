"""Each unit's own effect: a contrast, within the unit, of the linear predictor."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfactor_py.design.factor import Factor
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.estimates.averaged import AveragedPosterior
from bayesfactor_py.estimates.contrast_sets import build_contrast_set
from bayesfactor_py.estimates.grid import evaluate_covariates
from bayesfactor_py.estimates.observed import build_level_labels
from bayesfactor_py.estimates.predictions import GridPredictions
from bayesfactor_py.estimates.residuals import RowFit
from bayesfactor_py.estimates.slopes import SLOPE_STEP
from bayesfactor_py.estimates.summaries import append_columns, build_summary_table
from bayesfactor_py.formula.terms import Term, format_term_label, parse_model_label
from bayesfactor_py.models.terms.analysis import TermAnalysis
from bayesfactor_py.models.terms.prediction import ReferenceGrid
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches
from bayesfactor_py.numerics.codes import find_representatives, is_nested, sum_by_code

_INTERCEPT_NAMES = ("intercept", "(intercept)", "1")
_RANK_TOLERANCE = 1e-9  # relative; a unit that lacks a cell has no observed effect


@dataclass(frozen=True, eq=False)
class UnitContrasts:
    """The effects that the random term `term_index` lets vary, for each of its U units.

    Each factor's levels are compared with its reference. Variables that are constant in a unit have
    its own values, and the others are averaged over.
    """

    analysis: TermAnalysis
    term_index: int

    @classmethod
    def from_label(cls, analysis: TermAnalysis, label: str, unit: str | None) -> UnitContrasts:
        """Find the first random term with the effect `label`, whose unit includes any `unit`."""
        random = analysis.data.random
        variables = [*analysis.data.factors, *analysis.data.covariates]
        names = {label} if label in variables else set[str]().union(*parse_model_label(label))
        if label not in variables and label.lower() in _INTERCEPT_NAMES:
            names = set()
        for name in sorted(names.union(filter(None, [unit])).difference(variables)):
            raise build_unknown_name_error(name, variables, "variable")
        unit_names = (names & random).union(filter(None, [unit]))
        matches = [
            index
            for index, term in enumerate(analysis.terms)
            if analysis.is_random(index) and set(term) - random == names - random
            if unit_names <= set(term)
        ]
        if not matches:
            effect = ":".join(sorted(names - random)) or "1"
            raise BayesFactorError(
                f"The models have no random term for {label!r}, so it is the same for every unit. "
                f"If it varies within units, fit them with ({effect} | {unit or 'subject'})."
            )
        contrasts = cls(analysis, min(matches, key=lambda index: len(analysis.terms[index])))
        if len(contrasts.covariates) > 1:
            raise BayesFactorError(f"{label!r} has several covariates. Name a term with one.")
        return contrasts

    @property
    def unit(self) -> Term:
        term = self.analysis.terms[self.term_index]
        return tuple(name for name in term if name in self.analysis.data.random)

    @property
    def effect(self) -> Term:
        return tuple(name for name in self.analysis.terms[self.term_index] if name not in self.unit)

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.effect if name in self.analysis.data.covariates]

    @property
    def _factors(self) -> dict[str, Factor]:
        factors = self.analysis.data.factors
        return {name: factors[name] for name in self.effect if name in factors}

    @cached_property
    def row_units(self) -> Ints:
        cells = self.analysis.cells
        return cells.get_group_codes(self.unit)[0][cells.row_to_cell]

    @cached_property
    def unit_rows(self) -> Ints:
        """A row of the data for each unit."""
        return find_representatives(self.row_units, int(self.row_units.max()) + 1)

    @cached_property
    def _cell_contrasts(self) -> tuple[list[str], Array]:
        """The names of the contrasts, and their weights over the cells of the factors."""
        sets = [
            build_contrast_set("treatment", list(factor.levels), {name: factor})
            for name, factor in self._factors.items()
        ]
        template = "{}" if len(self.effect) == 1 else "({})"
        names = [
            " × ".join([*map(template.format, row), *self.covariates]) for row in product(*sets)
        ]
        matrices = (np.array(list(weights.values())) for weights in sets)
        return names, reduce(np.kron, matrices, np.ones((1, 1)))

    @property
    def names(self) -> list[str]:
        return self._cell_contrasts[0]

    def describe_quantity(self) -> str:
        """Return a label such as "rt: incongruent - congruent" or "slope of rt on day"."""
        predictor = self.analysis.family.predictor_in_words.removeprefix("the ")
        if self.covariates == list(self.effect):
            return f"slope of {predictor} on {self.effect[0]}" if self.effect else predictor
        if len(self.names) == 1:
            return f"{predictor}: {self.names[0]}"
        return f"effect of {format_term_label(self.effect)} on {predictor}"

    @cached_property
    def _steps(self) -> Array:
        """The covariate's offsets from its mean, between which a slope is taken."""
        if not self.covariates:
            return np.zeros(1)
        return np.array([-1, 1]) * SLOPE_STEP * self.analysis.cells.covariate_sd[self.covariates[0]]

    @cached_property
    def grid(self) -> ReferenceGrid:
        """Each unit at each cell of the factors and each of `_steps`, the last fastest."""
        data, cells = self.analysis.data, self.analysis.cells
        level_counts = [len(factor.levels) for factor in self._factors.values()]
        shape = [len(self.unit_rows), *level_counts, len(self._steps)]
        unit, *codes, step = np.indices(shape).reshape(len(shape), -1)
        rows = self.unit_rows[unit]
        factors = {
            name: Factor(factor.codes[rows], factor.levels)
            for name, factor in data.factors.items()
            if not cells.varies_within(name, self.unit)
        }
        for (name, factor), level_codes in zip(self._factors.items(), codes, strict=True):
            factors[name] = Factor(level_codes, factor.levels)
        stepped = {name: cells.centre[name] + self._steps[step] for name in self.covariates}
        sources = {
            name: stepped[name] if name in stepped else values[rows]
            for name, values in data.source_columns.items()
            if name in stepped or is_nested(self.row_units, values)
        }
        covariates = evaluate_covariates(data, sources, len(rows)) | stepped
        return ReferenceGrid(len(rows), factors, covariates)

    @cached_property
    def weights(self) -> sparse.csr_array:
        """Shape (U × contrasts, rows of `grid`)."""
        difference = 1 / (2 * self._steps) if self.covariates else np.ones(1)
        own = np.kron(self._cell_contrasts[1], difference)
        return sparse.kron(sparse.eye_array(len(self.unit_rows)), own, "csr")

    def summarise_effects(self, posterior: AveragedPosterior, level: float) -> pd.DataFrame:
        """Build a row for each unit and, if there are several, each contrast."""
        predictions = GridPredictions.from_posterior(posterior, self.grid)
        chunks = (
            predictions.compute_weighted_means(self.weights[batch], "link")[:, 0]
            for batch in iter_batches(self.weights.shape[0], posterior.iterations)
        )
        labels = build_level_labels(self.analysis.data, self.unit)
        labels = labels.iloc[self.unit_rows.repeat(len(self.names))].reset_index(drop=True)
        if len(self.names) > 1:
            labels = append_columns(labels, {"contrast": self.names * len(self.unit_rows)})
        return build_summary_table(labels, chunks, level)

    def estimate_unpooled(self, fit: RowFit) -> tuple[Array, Array]:
        """Return each effect from its unit's rows alone, and its variance in units of σ².

        This is the fitted effect plus that in the working residuals. It is NaN, with an infinite
        variance, for a unit whose rows do not determine it.
        """
        data, draw = self.analysis.data, fit.posterior.mean_draw
        predictor = self.analysis.build_predictor(self.grid)
        effects = predictor.compute_effects(predictor.select_groups(draw, np.random.default_rng(0)))
        fitted = predictor.compute_deviation(effects, 1, slice(None))[:, 0] + draw.intercept

        design, contrasts = np.ones((len(data), 1)), self._cell_contrasts[1]
        columns = [np.eye(len(factor.levels))[factor.codes] for factor in self._factors.values()]
        for name in self.covariates:
            sd = self.analysis.cells.covariate_sd[name]
            values = (data.covariates[name] - self.analysis.cells.centre[name]) / sd
            columns.append(np.column_stack([np.ones(len(data)), values]))
            contrasts = np.kron(contrasts, [0, 1 / sd])
        for block in columns:
            design = (design[:, :, None] * block[:, None]).reshape(len(data), -1)
        residuals, precisions = fit.compute_working_residuals()
        weighted = design * precisions[:, None]

        def sum_products(values: Array) -> Array:
            return sum_by_code(self.row_units, len(self.unit_rows), weighted * values[:, None])

        gram = np.stack([sum_products(column) for column in design.T], axis=1)
        solution = contrasts @ np.linalg.pinv(gram, _RANK_TOLERANCE, hermitian=True)
        is_determined = np.isclose(solution @ gram, contrasts, atol=1e-6 * abs(contrasts).max())
        correction = (solution @ sum_products(residuals)[..., None]).ravel()
        variances = (solution * contrasts).sum(axis=2).ravel()
        is_known = is_determined.all(axis=2).ravel()
        estimates = np.where(is_known, self.weights @ fitted + correction, np.nan)
        return estimates, np.where(is_known, variances, np.inf)
