"""Bayesian and Markov networks whose variables and states have names."""

from hybrid_jax.structures.networks.network import Network

__all__ = ["Network"]
