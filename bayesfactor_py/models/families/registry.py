"""The families, by the names that users give them."""

from bayesfactor_py.models.families.base import Family
from bayesfactor_py.models.families.binomial import Binomial
from bayesfactor_py.models.families.gaussian import Gaussian
from bayesfactor_py.models.families.negative_binomial import NegativeBinomial
from bayesfactor_py.models.families.ordinal import Ordinal
from bayesfactor_py.models.families.poisson import Poisson

FAMILIES: frozendict[str, type[Family]] = frozendict(
    gaussian=Gaussian,
    binomial=Binomial,
    ordinal=Ordinal,
    negative_binomial=NegativeBinomial,
    poisson=Poisson,
)
FAMILY_ALIASES = frozendict(count="negative_binomial")
