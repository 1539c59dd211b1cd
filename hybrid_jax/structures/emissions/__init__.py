"""What an HMM's states emit. Each kind gives densities, samples, and its own part of EM.

In every kind but `Autoregressive`, NaN is a missing value, and is summed or integrated out exactly.
"""

from hybrid_jax.structures.emissions.autoregressive import Autoregressive
from hybrid_jax.structures.emissions.discrete import Bernoulli, Categorical, Poisson
from hybrid_jax.structures.emissions.gaussian import Gaussian, GaussianMixture
from hybrid_jax.structures.emissions.independent import Independent
from hybrid_jax.structures.emissions.protocol import Emissions, FittableEmissions

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Categorical",
    "Emissions",
    "FittableEmissions",
    "Gaussian",
    "GaussianMixture",
    "Independent",
    "Poisson",
]
