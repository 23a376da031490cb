"""The prior scale of each term."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesfactor_py import options
from bayesfactor_py.errors import BayesFactorError
from bayesfactor_py.formula.terms import (
    Term,
    find_term_index,
    format_term_label,
    require_term_index,
)
from bayesfactor_py.numerics.arrays import Array, Mask

ARGUMENT_OF_KIND = frozendict(
    {"fixed": "rscaleFixed", "covariate": "rscaleCont", "random": "rscaleRandom"}
)


@dataclass(frozen=True, slots=True)
class PriorScales:
    """A user's prior scales: by the kind of term, and for single terms by their labels."""

    by_kind: dict[str, float]
    by_label: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def from_arguments(
        cls,
        fixed: object = "medium",
        random: object = "nuisance",
        covariate: object = "medium",
        effects: Mapping[str, object] | None = None,
    ) -> PriorScales:
        if effects is not None and not hasattr(effects, "items"):
            raise BayesFactorError("rscaleEffects must be a dict, such as {'a:b': 0.3}.")
        values_by_kind = {"fixed": fixed, "random": random, "covariate": covariate}
        by_kind = {
            kind: options.resolve_prior_scale(value, kind, ARGUMENT_OF_KIND[kind])
            for kind, value in values_by_kind.items()
        }
        return cls(by_kind, {} if effects is None else dict(effects.items()))

    def find_overridden_terms(self, terms: Sequence[Term]) -> list[int]:
        """Return the indices of the `terms` that have their own scale in `by_label`."""
        indices = (find_term_index(str(label), terms) for label in self.by_label)
        return [index for index in indices if index is not None]

    def resolve_term_scales(
        self, terms: Sequence[Term], kinds: Sequence[str], shares_g: Mask
    ) -> Array:
        """Return the scale of each term. Every key of `by_label` must name one of `terms`."""
        scale = np.array([self.by_kind[kind] for kind in kinds])
        for label, value in self.by_label.items():
            index = require_term_index(label, terms, "term in rscaleEffects:")
            if shares_g[index]:
                raise BayesFactorError(
                    f"{format_term_label(terms[index])!r} shares one g with all covariate terms, "
                    "so it cannot have its own scale. Use rscaleCont."
                )
            name = f"rscaleEffects[{label!r}]"
            scale[index] = options.resolve_prior_scale(value, kinds[index], name)
        return scale


@dataclass(frozen=True, eq=False)
class TermScales:
    """The scales of an analysis's terms.

    Attributes
    ----------
    by_kind : dict
        The scale of each kind of term, which single terms may override.
    specified : ndarray, shape (terms,)
        As the user gave them, in the analysis's effect unit.
    unit : ndarray, shape (terms,)
        That unit, in SDs of one row.
    shares_g : ndarray, shape (terms,)
        The covariate terms that share one g and the Zellner-Siow prior.
    """

    kinds: tuple[str, ...]
    by_kind: dict[str, float]
    specified: Array
    unit: Array
    shares_g: Mask

    @property
    def in_row_units(self) -> Array:
        """The scales in SDs of one row, as the likelihood requires."""
        return self.specified * self.unit

    def to_arguments(self) -> dict[str, float]:
        """Return the scale of each kind that is present, keyed by its argument name."""
        present = {kind: name for kind, name in ARGUMENT_OF_KIND.items() if kind in self.kinds}
        return {name: self.by_kind[kind] for kind, name in present.items()}

    def with_arguments(self, arguments: Mapping[str, float]) -> TermScales:
        """Apply new scales by kind. An overridden term keeps its ratio to its kind's scale."""
        by_kind = {
            kind: arguments.get(name, self.by_kind[kind]) for kind, name in ARGUMENT_OF_KIND.items()
        }
        old_scales = np.array([self.by_kind[kind] for kind in self.kinds])
        new_scales = np.array([by_kind[kind] for kind in self.kinds])
        return replace(self, by_kind=by_kind, specified=self.specified / old_scales * new_scales)
