"""Independence in a two-way table, under four sampling plans (Gunel and Dickey, 1974).

Each Bayes factor is a product of rising factorials Γ(y + α)/Γ(α), with y the cells, the margins
or the total (see `factorials`). A one-sided test multiplies it by the posterior probability of
its side over the prior one, which is 1/2.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formatting import format_estimate
from bayesfactor_py.models.analysis import Analysis, Draws
from bayesfactor_py.models.integration_options import IntegrationOptions
from bayesfactor_py.models.simple.factorials import (
    ROUNDING_ERROR,
    compute_half_deviance,
    compute_log_gamma_remainder,
    compute_log_rising_remainder,
)
from bayesfactor_py.models.simple.odds_ratio import PositiveAssociation
from bayesfactor_py.models.simple.table_effects import compute_effect_sizes, get_effect_names
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches, log_sum_exp
from bayesfactor_py.numerics.evidence import Evidence
from bayesfactor_py.numerics.memory import require_memory
from bayesfactor_py.numerics.regions import DoubleExponentialRule

INDEPENDENCE = 0
DEPENDENCE = 1

SAMPLING_PLANS = frozendict(
    {
        "poisson": "poisson",
        "jointMulti": "joint multinomial",
        "indepMulti": "independent multinomial",
        "hypergeom": "hypergeometric",
    }
)

_SIDE_LABELS = {"two-sided": "", "greater": " odds ratio>1", "less": " odds ratio<1"}
_ARRAYS_PER_DRAW = 6  # temporaries, for sizing batches
# Tables summed exactly at each end of the range; the interior terms vary slowly enough to be
# integrated.
_EXACT_TERMS_PER_END = 5000
_MIN_EXPECTED_COUNT = 1e-300  # keeps an empty margin from giving 0/0


_REPORT_DRAW_COUNT = 40_000  # makes the interval in a report accurate to its last digit


class _RisingFactorial(NamedTuple):
    """The product over `counts` y of (Γ(y + α)/Γ(α))^power."""

    counts: Array
    alpha: float
    power: int


def _sum_log_remainders(factors: list[_RisingFactorial]) -> float:
    """Compute the log of the product of `factors`, minus every y log y − y."""
    counts = np.concatenate([factor.counts for factor in factors])
    sizes = [len(factor.counts) for factor in factors]
    alpha, power = np.array([factor[1:] for factor in factors]).repeat(sizes, axis=0).T
    return float(power @ compute_log_rising_remainder(counts, alpha))


def _compute_margin_concentration(concentration: float, cell_count: int) -> float:
    """Compute the null Dirichlet parameter of a margin that sums `cell_count` cells."""
    return cell_count * (concentration - 1) + 1


@dataclass(frozen=True, eq=False, kw_only=True)
class ContingencyTest(Analysis):
    """Counts (rows, columns) and their sampling plan.

    `fixes_columns` says which margin the plan "indepMulti" fixes. `concentration` is the
    parameter of the cells' Dirichlet prior. `side` is "two-sided" or, for a 2×2 table, the side
    of 1 that the odds ratio is on. `corner` and `sequence` are those of a `Crosstab`.
    """

    table: Array
    plan: str
    fixes_columns: bool
    concentration: float
    description: tuple[str, ...]
    side: str = "two-sided"
    corner: tuple[str, ...] = ()
    sequence: Ints | None = None

    def __post_init__(self) -> None:
        if self.concentration < 1:
            raise BayesFactorError(
                f"priorConcentration must be 1 or more, not {self.concentration:g}."
            )

    @property
    @override
    def kind(self) -> str:
        return f"BFcontingencyTable, {SAMPLING_PLANS[self.plan]}"

    @override
    def format_label(self, index: int) -> str:
        if index == INDEPENDENCE:
            return f"Null, independence, a = {self.concentration:.6g}"
        return f"Non-indep. (a={self.concentration:.6g}){_SIDE_LABELS[self.side]}"

    @override
    def format_label_without_prior(self, index: int) -> str:
        if index == INDEPENDENCE:
            return "Null, independence"
        return f"Non-indep.{_SIDE_LABELS[self.side]}"

    @override
    def get_model_key(self, index: int) -> Hashable:
        side = self.side if index == DEPENDENCE else None
        return index, self.plan, self.fixes_columns, self.concentration, side

    @override
    def has_same_data(self, other: ContingencyTest) -> bool:
        return np.array_equal(self.table, other.table)

    @override
    def format_notes(self) -> list[str]:
        if self.side == "two-sided":
            return list(self.description)
        row, column = [repr(label) for label in self.corner] or ["1", "1"]
        comparative = "more" if self.side == "greater" else "less"
        direction = (
            f"One-sided: row {row} falls in column {column} {comparative} often than the other row."
        )
        return [*self.description, direction]

    @override
    def describe_hypothesis(self, index: int) -> str:
        if index == INDEPENDENCE:
            return "independence"
        sides = {"greater": "an odds ratio above 1", "less": "an odds ratio below 1"}
        return sides.get(self.side, "an association")

    @override
    def describe_effect(self) -> str:
        sampled = replace(self, side="two-sided").sample_posterior(
            DEPENDENCE, _REPORT_DRAW_COUNT, np.random.default_rng(0)
        )
        is_two_by_two = self.table.shape == (2, 2)
        values = sampled.values[
            :, sampled.columns.index("odds_ratio" if is_two_by_two else "cramers_v")
        ]
        estimate = format_estimate(*np.quantile(values, [0.5, 0.025, 0.975]))
        if not is_two_by_two:
            return f"The posterior median of Cramér's V was {estimate}"
        row, column = self.corner or ["the first row", "the first column"]
        odds_phrase = f"The odds of {column} for {row}, over those for the other row"
        return f"{odds_phrase}, had a posterior median of {estimate}"

    @override
    def describe_method(self) -> list[str]:
        sampling = f"{SAMPLING_PLANS[self.plan]} sampling"
        if self.plan == "indepMulti":
            margin = "column" if self.fixes_columns else "row"
            sampling += f", with the {margin} totals fixed"
        return [
            f"The Bayesian test of independence assumed {sampling}, and a "
            f"prior concentration of {self.concentration:g}."
        ]

    @override
    def get_prior_settings(self) -> dict[str, float]:
        return {"priorConcentration": self.concentration}

    @override
    def replace_priors(self, **priors: float) -> ContingencyTest:
        return replace(self, concentration=priors["priorConcentration"])

    @override
    def compute_evidence(
        self,
        indices: Ints,
        integration_options: IntegrationOptions,
        tolerance: Array,
        min_points: Ints,
    ) -> Evidence:
        is_dependence = indices == DEPENDENCE
        log_bf = self.compute_log_bf()
        error = ROUNDING_ERROR
        if self.side != "two-sided":
            log_probability, error = self._build_one_sided_posterior().compute_log_probability()
            log_bf += log_probability + math.log(2)
        return Evidence.from_exact(is_dependence * log_bf, is_dependence * error)

    def _build_one_sided_posterior(self) -> PositiveAssociation:
        """Build the one-sided posterior; for side="less", with the columns swapped."""
        return PositiveAssociation(self._orient_columns(self.table) + self.concentration)

    def _orient_columns(self, cells: Array) -> Array:
        return cells[..., ::-1] if self.side == "less" else cells

    @override
    def get_sequential_steps(self) -> tuple[str, Ints]:
        if self.sequence is None:
            return super().get_sequential_steps()
        return "n", np.arange(1, len(self.sequence) + 1)

    @override
    def take_first_observations(self, count: int) -> ContingencyTest:
        """Take the first `count` observations. Unobserved categories stay in the table."""
        if self.sequence is None:
            return self
        sequence = self.sequence[:count]
        table = np.bincount(sequence, minlength=self.table.size).reshape(self.table.shape)
        return replace(self, table=table.astype(float), sequence=sequence, description=())

    def compute_log_bf(self) -> float:
        """Compute the two-sided log Bayes factor of dependence against independence."""
        # Put any fixed margin on the rows.
        table = self.table.T if self.fixes_columns else self.table
        row_totals = table.sum(axis=1)
        column_totals = table.sum(axis=0)
        total = row_totals.sum()
        expected = np.maximum(row_totals[:, None] * (column_totals / total), _MIN_EXPECTED_COUNT)
        log_bf = compute_half_deviance(table, expected)
        if self.plan == "hypergeom":
            log_bf += self._compute_log_table_prior()
        elif self.plan == "poisson":
            log_bf -= self._interaction_df * math.log1p(total / (table.size * self.concentration))
        return float(
            log_bf + _sum_log_remainders(self._build_factors(table, row_totals, column_totals))
        )

    @property
    def _interaction_df(self) -> int:
        """The number of parameters that independence removes."""
        row_count, column_count = self.table.shape
        return (row_count - 1) * (column_count - 1)

    def _build_factors(
        self, table: Array, row_totals: Array, column_totals: Array
    ) -> list[_RisingFactorial]:
        """Return the rising factorials in the plan's Bayes factor."""
        cells = table.ravel()
        total = row_totals.sum(keepdims=True)
        if self.plan == "hypergeom":
            return [
                _RisingFactorial(cells, alpha=1, power=1),
                _RisingFactorial(row_totals, alpha=1, power=-1),
                _RisingFactorial(column_totals, alpha=1, power=-1),
                _RisingFactorial(total, alpha=1, power=1),
            ]
        row_count, column_count = table.shape
        a = self.concentration
        row_alpha = _compute_margin_concentration(a, column_count)
        column_alpha = _compute_margin_concentration(a, row_count)
        if self.plan == "indepMulti":
            return [
                _RisingFactorial(cells, alpha=a, power=1),
                _RisingFactorial(row_totals, alpha=column_count * a, power=-1),
                _RisingFactorial(column_totals, alpha=column_alpha, power=-1),
                _RisingFactorial(total, alpha=column_count * column_alpha, power=1),
            ]
        total_alpha = table.size * a
        if self.plan == "poisson":
            total_alpha -= self._interaction_df
        return [
            _RisingFactorial(cells, alpha=a, power=1),
            _RisingFactorial(row_totals, alpha=row_alpha, power=-1),
            _RisingFactorial(column_totals, alpha=column_alpha, power=-1),
            _RisingFactorial(total, alpha=row_count * row_alpha, power=1),
            _RisingFactorial(total, alpha=column_count * column_alpha, power=1),
            _RisingFactorial(total, alpha=total_alpha, power=-1),
        ]

    def _compute_log_table_prior(self) -> float:
        """Compute this 2×2 table's log prior probability among the tables with its margins.

        Those tables differ from this one by a shift that is added to one diagonal and subtracted
        from the other.
        """
        cells = self.table.ravel()
        min_shift = -min(cells[0], cells[3])
        max_shift = min(cells[1], cells[2])
        if self.concentration == 1:
            return -math.log(max_shift - min_shift + 1)

        def compute_log_weight(shift: Array) -> Array:
            shifted_cells = np.maximum(cells + shift[..., None] * np.array([1, -1, -1, 1]), 0)
            cell_log_weights = compute_log_gamma_remainder(
                shifted_cells, self.concentration
            ) - compute_log_gamma_remainder(shifted_cells, 1)
            return np.asarray(cell_log_weights.sum(axis=-1))

        if max_shift - min_shift < 4 * _EXACT_TERMS_PER_END:
            log_total = log_sum_exp(compute_log_weight(np.arange(min_shift, max_shift + 1)))
        else:
            low = min_shift + _EXACT_TERMS_PER_END
            high = max_shift - _EXACT_TERMS_PER_END
            log_end_sum = log_sum_exp(
                compute_log_weight(np.r_[min_shift:low, high + 1 : max_shift + 1])
            )
            interior_integral = DoubleExponentialRule.from_region(
                [(low - 0.5, high + 0.5)], [], 1
            ).integrate(compute_log_weight)
            log_total = np.logaddexp(log_end_sum, interior_integral.log_value)
        return float(compute_log_weight(np.zeros(1))[0] - log_total)

    @override
    def sample_posterior(self, index: int, draw_count: int, rng: np.random.Generator) -> Draws:
        """Sample R's columns (cells, and any fixed margin's conditionals) and effect sizes."""
        if self.plan == "hypergeom":
            raise BayesFactorError(
                "With both margins fixed there are no cell probabilities to draw. "
                "Use another sampleType for a posterior."
            )
        row_count, column_count = self.table.shape
        cell_count = self.table.size
        names = self._format_parameter_names()
        effects = get_effect_names(self.table.shape) if index == DEPENDENCE else []
        require_memory(
            draw_count * (len(names) + len(effects) + row_count + column_count),
            f"{draw_count:,} draws of a {row_count}×{column_count} table",
            "Use fewer iterations.",
        )
        values = np.empty((draw_count, len(names) + len(effects)))
        cells = values[:, :cell_count]
        self._sample_probabilities(index, rng, out=cells)
        for batch_slice in iter_batches(draw_count, _ARRAYS_PER_DRAW * cell_count):
            joint = cells[batch_slice].reshape(-1, column_count, row_count)
            if effects:
                values[batch_slice, len(names) :] = compute_effect_sizes(
                    joint if self.fixes_columns else joint.mT
                )
            if self.plan == "indepMulti":
                margin = joint.sum(axis=2 if self.fixes_columns else 1, keepdims=True)
                margins_and_conditionals = [
                    margin.reshape(len(joint), -1),
                    (joint / margin).reshape(-1, cell_count),
                ]
                values[batch_slice, cell_count : len(names)] = np.hstack(margins_and_conditionals)
        if self.plan == "poisson":
            cells *= self._sample_total_rate(index, draw_count, rng)[:, None]
        return Draws([*names, *effects], values)

    def _format_parameter_names(self) -> list[str]:
        if self.plan != "indepMulti":
            return self._format_cell_names("lambda" if self.plan == "poisson" else "pi")
        pattern = "pi[*,{}]" if self.fixes_columns else "pi[{},*]"
        margin_count = self.table.shape[1 if self.fixes_columns else 0]
        margin_names = [pattern.format(number) for number in range(1, margin_count + 1)]
        return [*self._format_cell_names("pi"), *margin_names, *self._format_cell_names("omega")]

    def _sample_probabilities(self, index: int, rng: np.random.Generator, out: Array) -> None:
        """Fill `out`, shape (draws, cells), in the order of `_format_cell_names`."""
        row_count, column_count = self.table.shape
        a = self.concentration
        if index == DEPENDENCE and self.side != "two-sided":
            out[:] = self._orient_columns(
                self._build_one_sided_posterior().sample_cells(len(out), rng)
            ).mT.reshape(len(out), -1)
            return
        if index == DEPENDENCE:
            for batch_slice in iter_batches(len(out), self.table.size):
                sampled = rng.dirichlet(
                    self.table.ravel() + a, batch_slice.stop - batch_slice.start
                )
                out[batch_slice] = sampled.reshape(-1, row_count, column_count).mT.reshape(
                    len(sampled), -1
                )
            return
        row_probabilities = rng.dirichlet(
            self.table.sum(axis=1) + _compute_margin_concentration(a, column_count), len(out)
        )
        column_probabilities = rng.dirichlet(
            self.table.sum(axis=0) + _compute_margin_concentration(a, row_count), len(out)
        )
        for batch_slice in iter_batches(len(out), self.table.size):
            products = (
                column_probabilities[batch_slice, :, None] * row_probabilities[batch_slice, None, :]
            )
            out[batch_slice] = products.reshape(len(products), -1)

    def _sample_total_rate(self, index: int, draw_count: int, rng: np.random.Generator) -> Array:
        total = self.table.sum()
        prior_shape = self.table.size * self.concentration
        shape = total + prior_shape
        if index == INDEPENDENCE:
            shape -= self._interaction_df
        return rng.gamma(shape, 1 / (1 + prior_shape / total), draw_count)

    def _format_cell_names(self, name: str) -> list[str]:
        """Format cell names as R does: 1-based, with the row index varying fastest."""
        row_count, column_count = self.table.shape
        return [f"{name}[{i + 1},{j + 1}]" for j in range(column_count) for i in range(row_count)]
