"""Default Bayes factors behind a formula interface."""

from bayesfactor_py import datasets
from bayesfactor_py.api.correlations import correlation_matrix, correlationBF, plot_correlations
from bayesfactor_py.api.counts import contingencyTableBF, multinomial_test, proportionBF
from bayesfactor_py.api.design_matrix import nWayAOV
from bayesfactor_py.api.linear import (
    anovaBF,
    enumerateGeneralModels,
    generalTestBF,
    lmBF,
    regressionBF,
)
from bayesfactor_py.api.meta import meta_analysis
from bayesfactor_py.api.name_letter import nle_meta, nle_same_effect, nle_test
from bayesfactor_py.api.outcomes import many_outcomes
from bayesfactor_py.api.planning import design_analysis
from bayesfactor_py.api.r_compat import (
    as_BFprobability,
    concat,
    extractBF,
    extractOdds,
    extractProbabilities,
    filterBF,
    newPriorOdds,
    posterior,
    recompute,
)
from bayesfactor_py.api.robust import rank_test, variance_test
from bayesfactor_py.api.statistics import (
    Statistic,
    correlation_rstat,
    linearReg_R2stat,
    oneWayAOV_Fstat,
    ttest_tstat,
)
from bayesfactor_py.api.t_tests import meta_ttestBF, ttestBF
from bayesfactor_py.errors import (
    AccuracyWarning,
    BayesFactorError,
    DataError,
    FormulaError,
    TooLargeError,
    UnknownNameError,
)
from bayesfactor_py.planning.plan import DesignAnalysis
from bayesfactor_py.results.bayes_factor import BayesFactor
from bayesfactor_py.results.contrasts import ClassicalTable, ContrastTable
from bayesfactor_py.results.linear import LinearBayesFactor
from bayesfactor_py.results.matrix import BayesFactorMatrix
from bayesfactor_py.results.meta import MetaBayesFactor
from bayesfactor_py.results.name_letter import NameLetterBayesFactor
from bayesfactor_py.results.odds import Odds, Probabilities
from bayesfactor_py.results.posterior import Posterior
from bayesfactor_py.version import VERSION

__version__ = VERSION

__all__ = [
    "AccuracyWarning",
    "BayesFactor",
    "BayesFactorError",
    "BayesFactorMatrix",
    "ClassicalTable",
    "ContrastTable",
    "DataError",
    "DesignAnalysis",
    "FormulaError",
    "LinearBayesFactor",
    "MetaBayesFactor",
    "NameLetterBayesFactor",
    "Odds",
    "Posterior",
    "Probabilities",
    "Statistic",
    "TooLargeError",
    "UnknownNameError",
    "anovaBF",
    "as_BFprobability",
    "concat",
    "contingencyTableBF",
    "correlationBF",
    "correlation_matrix",
    "correlation_rstat",
    "datasets",
    "design_analysis",
    "enumerateGeneralModels",
    "extractBF",
    "extractOdds",
    "extractProbabilities",
    "filterBF",
    "generalTestBF",
    "linearReg_R2stat",
    "lmBF",
    "many_outcomes",
    "meta_analysis",
    "meta_ttestBF",
    "multinomial_test",
    "nWayAOV",
    "newPriorOdds",
    "nle_meta",
    "nle_same_effect",
    "nle_test",
    "oneWayAOV_Fstat",
    "plot_correlations",
    "posterior",
    "proportionBF",
    "rank_test",
    "recompute",
    "regressionBF",
    "ttestBF",
    "ttest_tstat",
    "variance_test",
]
