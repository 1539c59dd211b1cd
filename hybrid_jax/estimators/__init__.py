"""Ways to fit a model's parameters: counting, EM, iterative scaling, and the optimisers."""

from hybrid_jax.estimators.hmm import (
    Choice,
    Fit,
    baum_welch,
    choose_hmm,
    count_hmm,
    fit_conditional_hmm,
    fit_hmm,
    fit_hsmm,
)
from hybrid_jax.estimators.loglinear import LogLinear, WeightFit, fit_loglinear, gis
from hybrid_jax.estimators.optimizers import (
    Minimum,
    adam,
    conjugate_gradient,
    lbfgs,
    minimize,
    momentum,
    newton,
    sgd,
)
from hybrid_jax.estimators.tables import GraphFit, fit_decomposable, ipf

__all__ = [
    "Choice",
    "Fit",
    "GraphFit",
    "LogLinear",
    "Minimum",
    "WeightFit",
    "adam",
    "baum_welch",
    "choose_hmm",
    "conjugate_gradient",
    "count_hmm",
    "fit_conditional_hmm",
    "fit_decomposable",
    "fit_hmm",
    "fit_hsmm",
    "fit_loglinear",
    "gis",
    "ipf",
    "lbfgs",
    "minimize",
    "momentum",
    "newton",
    "sgd",
]
