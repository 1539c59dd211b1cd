"""Two chains over one sequence, tied together at each position (Sutton et al. 2007)."""

from hybrid_jax.structures.coupled.structure import CoupledChains, LoopyChains

__all__ = ["CoupledChains", "LoopyChains"]
