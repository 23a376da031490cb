"""Which departures from independent errors and independent random terms a set of models has."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from bayesfactor_py.formula.terms import Term
from bayesfactor_py.models.assumptions.choice import AssumptionSettings


@dataclass(frozen=True, slots=True)
class CovarianceStructure:
    """The covariance that all the models of an analysis share. The default is the classical one.

    Attributes
    ----------
    subject : Term
        The random factors of the unit that the next two refer to. It is empty if that is the row.
    variance_factors : Term
        Factors that are constant within `subject`. Each of their cells, a *variance class*, has
        its own residual variance, and its own variance for each random term of `subject`.
    repeated_factors : Term
        Factors that vary within `subject`, whose cells have an unstructured covariance.
    correlated_terms : tuple
        Blocks of random terms, each of one unit, whose coefficients are correlated.
    variance_covariates : Term
        The covariates along which the residual variance changes. That function is estimated once,
        and gives each row a weight. Those that are constant within a unit also scale its terms.
    has_row_effects : bool
        Whether each row of counts out of trials has its own random effect.
    """

    subject: Term = ()
    variance_factors: Term = ()
    repeated_factors: Term = ()
    correlated_terms: tuple[tuple[Term, ...], ...] = ()
    variance_covariates: Term = ()
    has_row_effects: bool = False

    def is_correlated(self, term: Term) -> bool:
        """Return whether the random `term` is correlated with another."""
        is_unstructured = self.repeated_factors and set(self.subject) <= set(term)
        return bool(is_unstructured) or any(term in block for block in self.correlated_terms)

    def to_settings(self) -> AssumptionSettings:
        """Return the arguments that give other rows this kind of structure, whatever their data."""
        return AssumptionSettings(
            equal_var=not self.variance_factors,
            sphericity=not self.repeated_factors,
            correlated=bool(self.correlated_terms),
            overdispersion=self.has_row_effects,
        )

    def build_key(self, terms: Collection[Term]) -> Hashable:
        """Return a key that is equal for structures that give a model of `terms` one covariance."""
        blocks = (block for block in self.correlated_terms if block[0] in terms)
        return (
            frozenset(self.variance_factors),
            frozenset(self.repeated_factors),
            frozenset(frozenset(map(frozenset, block)) for block in blocks),
            frozenset(self.variance_covariates),
            self.has_row_effects,
        )
