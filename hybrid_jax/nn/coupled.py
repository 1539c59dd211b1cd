"""Heads for several chains over one sequence, tied at each position (Sutton et al. 2007)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.nn.heads import constrained, unpack
from hybrid_jax.nn.layers import dense
from hybrid_jax.schemes import TagSet
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.coupled import CoupledChains
from hybrid_jax.structures.coupled.ladder import Ladder
from hybrid_jax.structures.factor_graph import FactorGraph

_zeros = nn.initializers.zeros_init()


class _Potentials(nn.Module):
    """The parameters that both heads have, so that either can use the other's weights."""

    tags: Sequence[TagSet]
    coupled: bool = True

    @nn.compact
    def _potentials(
        self, features: Array, starts: Array | None
    ) -> tuple[list[Chain], list[Float[Array, "previous own"]]]:
        """Each chain within its scheme's constraints, and the tables between neighbours."""
        chains, couplings = [], []
        for c, tags in enumerate(self.tags):
            size = len(tags)
            unary = unpack(dense(size, f"unary_{c}")(features), starts)
            start, end = (self.param(f"{name}_{c}", _zeros, (size,)) for name in ("start", "end"))
            pairwise = self.param(f"pairwise_{c}", _zeros, (size, size))
            chains.append(constrained(Chain(unary, pairwise, start, end), tags))
            if c and self.coupled:
                couplings.append(self.param(f"coupling_{c}", _zeros, (len(self.tags[c - 1]), size)))
        return chains, couplings


class CoupledChainsHead(_Potentials):
    """From an encoder's output to two chains over one sequence, tied at each position.

    It is called as `CRFHead` is, but takes no mask, and gives a `CoupledChains`.

    Attributes:
        tags: The labels of each of the two chains.
        coupled: Whether a learned table scores the two labels at each position.

    >>> tags = hj.TagSet(("NOUN", "VERB")), hj.TagSet.for_spans(["NP"], "iob2")
    >>> head, features = CoupledChainsHead(tags), np.ones((4, 10, 8))
    >>> jax.eval_shape(head.init_with_output, jax.random.key(0), features)[0].shape
    (4, 20, 5)
    """

    def __call__(
        self,
        features: Float[Array, "*batch positions hidden"],
        lengths: Int[Array, "*batch"] | None = None,
        starts: Int[Array, " sequences"] | None = None,
        *,
        train: bool = False,
    ) -> CoupledChains:
        if len(self.tags) != 2:
            raise ValueError(f"tags must hold two sets of tags, not {len(self.tags)}.")
        (first, second), couplings = self._potentials(features, starts)
        return CoupledChains(first, second, couplings[0] if couplings else None, lengths)


class CoupledHead(_Potentials):
    """From an encoder's output to any number of chains over one sequence, as a `FactorGraph`.

    Variable t * chains + c is chain c's label at position t, and each chain's labels start from 0.
    Past a sequence's length every variable is held in the state `padding`, which scores nothing.

    Attributes:
        tags: The labels of each chain.
        coupled: Whether a learned table ties each chain to the next at every position.

    >>> head, features = CoupledHead([hj.TagSet(("a", "b"))] * 3), np.ones((1, 4, 8))
    >>> jax.eval_shape(head.init_with_output, jax.random.key(0), features, np.array([4]))[0].shape
    (1, 12, 3)
    """

    @property
    def padding(self) -> int:
        """The state of the variables past a sequence's end."""
        return max(map(len, self.tags))

    def __call__(
        self,
        features: Float[Array, "batch positions hidden"],
        lengths: Int[Array, " batch"],
        starts: Int[Array, " sequences"] | None = None,
        *,
        train: bool = False,
    ) -> FactorGraph:
        chains, couplings = self._potentials(features, starts)
        kept = jnp.arange(features.shape[1])[None] < lengths[:, None]
        return Ladder.of(chains, [table[None, None] for table in couplings], kept).graph()
