"""Coupled chains as a factor graph: the chains are its rails, and the couplings its rungs."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hybrid_jax.structures.arrays import shifted, with_rank
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.factor_graph import FactorGraph, Factors


class Ladder(NamedTuple):
    """The potentials of several chains, in a form that needs no lengths.

    Past a sequence's length every variable is held in one further state, the last, which scores
    nothing. All the variables have as many states as the largest chain needs, so that one loop
    eliminates them.
    """

    unary: Float[Array, "*batch positions chains states"]
    pairwise: list[Float[Array, "*#batch #edges states states"]]  # one for each chain
    couplings: list[Float[Array, "*#batch #positions states states"]]  # between neighbours, or none

    @classmethod
    def of(
        cls,
        chains: Sequence[Chain],
        couplings: Sequence[Float[Array, "*#batch #positions first second"]],
        kept: Bool[Array, "*batch positions"],
    ) -> "Ladder":
        """From chains with the batch axes of `kept`, which is true up to each one's length."""
        states = max(chain.shape[-1] for chain in chains) + 1
        first, last = (kept & ~shifted(kept, offset, -1) for offset in (-1, 1))
        past_the_end = jnp.where(np.arange(states) == states - 1, 0, -jnp.inf)

        def unary(chain: Chain) -> Array:
            scores = chain.unary + jnp.where(first[..., None], chain.start[..., None, :], 0)
            scores += jnp.where(last[..., None], chain.end[..., None, :], 0)
            scores = _padded(scores, (states,), -jnp.inf)
            return jnp.where(kept[..., None], scores, with_rank(past_the_end, scores.ndim))

        def table(scores: Array, rows: Chain, columns: Chain) -> Array:
            shape = *scores.shape[:-2], rows.shape[-1], columns.shape[-1]
            scores = jnp.broadcast_to(scores, shape)
            return _padded(scores, (max(shape[-3], 1), states, states), 0)

        scores = jnp.stack([unary(chain) for chain in chains], -2)
        if not kept.shape[-1]:  # a graph needs a variable
            shape = *kept.shape[:-1], 1, len(chains), states
            scores = jnp.broadcast_to(past_the_end.astype(scores.dtype), shape)
        return cls(
            scores,
            [table(chain.pairwise, chain, chain) for chain in chains],
            [table(x, chains[c], chains[c + 1]) for c, x in enumerate(couplings)],
        )

    def graph(self) -> FactorGraph:
        """Variable t * chains + c is chain c's label at position t.

        The groups of factors are the first chain's edges and then, for each further chain, its
        edges and its coupling to the chain before it.
        """
        *batch, positions, chains, states = self.unary.shape
        variables = np.arange(positions * chains).reshape(positions, chains)
        factors = []
        for c, table in enumerate(self.pairwise):
            factors.append(Factors(np.stack([variables[:-1, c], variables[1:, c]], 1), table))
            if c and self.couplings:
                factors.append(Factors(variables[:, c - 1 : c + 1], self.couplings[c - 1]))
        unary = self.unary.reshape(*batch, variables.size, states)
        return FactorGraph([states] * variables.size, factors, unary=unary)


def _padded(x: Array, sizes: tuple[int, ...], fill: float) -> Array:
    """The array with its last axes filled up to `sizes`."""
    shape = *x.shape[: -len(sizes)], *sizes
    widths = [(0, new - old) for old, new in zip(x.shape, shape, strict=True)]
    return jnp.pad(x, widths, constant_values=fill)
