"""Hidden Markov models: generative models whose posterior is a structure."""

from hybrid_jax.structures.hmm.columns import Columns
from hybrid_jax.structures.hmm.conditional import ConditionalHMM
from hybrid_jax.structures.hmm.model import HMM

__all__ = ["HMM", "Columns", "ConditionalHMM"]
