"""Fitting HMMs and their hybrids: by counting when the states are known, else by EM or gradients.

Every function takes observations as the methods of `HMM` do: one sequence, a list of sequences, a
padded batch with `lengths`, or rows end to end with `lengths`.
"""

from hybrid_jax.estimators.hmm.conditional import fit_conditional_hmm
from hybrid_jax.estimators.hmm.counting import count_hmm
from hybrid_jax.estimators.hmm.em import Fit, baum_welch
from hybrid_jax.estimators.hmm.fitting import Choice, choose_hmm, fit_hmm, fit_hsmm

__all__ = [
    "Choice",
    "Fit",
    "baum_welch",
    "choose_hmm",
    "count_hmm",
    "fit_conditional_hmm",
    "fit_hmm",
    "fit_hsmm",
]
