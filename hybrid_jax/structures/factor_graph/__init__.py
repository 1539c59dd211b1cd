"""Distributions on any factor graph: exact by elimination, or approximate by message passing."""

from hybrid_jax.structures.factor_graph.factors import Factors
from hybrid_jax.structures.factor_graph.grids import grid
from hybrid_jax.structures.factor_graph.loopy import Convergence, Loopy, convergence
from hybrid_jax.structures.factor_graph.structure import FactorGraph

__all__ = ["Convergence", "FactorGraph", "Factors", "Loopy", "convergence", "grid"]
