"""The head of a dependency parser (Dozat and Manning 2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hybrid_jax.nn.heads import unpack
from hybrid_jax.nn.layers import dense, dropout
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.trees import LabelledTree

_zeros = nn.initializers.zeros_init()
_DISTANCES = (1, 2, 3, 4, 5, 7, 10, 15, 25)  # where each range of an arc's length begins
_LEAK = 0.1  # the slope of the units' leaky ReLU below 0


def unpack_arcs(x: Array, starts: Int[Array, " sentences"] | None) -> Array:
    """[rows, words, 1 + words, ...] as [sentences, words, 1 + words, ...]; what follows is junk."""
    if starts is None:
        return x
    width = x.shape[1]
    position = jnp.arange(width + 1, dtype=starts.dtype)[None]
    words = unpack(jnp.arange(len(x) * width).reshape(-1, width), starts)
    heads = jnp.where(position == 0, 0, jnp.minimum(starts[:, None] % width + position, width))
    return jax.lax.collapse(x, 0, 2).at[words[:, :, None], heads[:, None]].get(mode="clip")


def _by_distance(words: int) -> Float[Array, "words heads ranges"]:
    """Each arc's direction and range of length, one-hot. An arc from the root has neither."""
    offsets = jnp.arange(1, words + 1)[None] - jnp.arange(1, words + 1)[:, None]
    ranges = (abs(offsets)[..., None] >= np.array(_DISTANCES)[None, None]).sum(-1) - 1
    table = jax.nn.one_hot(2 * ranges + jnp.where(offsets > 0, 1, 0), 2 * len(_DISTANCES))
    return jnp.pad(table, [(0, 0), (1, 0), (0, 0)])


class BiaffineHead(nn.Module):
    """Scores every arc, and each relation given the arc, by bilinear forms of the two words.

    A word also scores the direction and the length of the arc to its head. The relations' scores
    are log-probabilities, so the tree's `unlabelled` distribution depends on the arcs' alone.

    Attributes:
        relations: how many there are; 1 for unlabelled trees.
        arc_size: the units in which a word is a head or a dependent, for scoring arcs.
        relation_size: the same for scoring relations.
        dropout: the share of those units that are dropped in training.
        projective: whether to allow only trees in which no arcs cross.
        single_root: whether exactly one word has the root as its head.
        of_root: the relations that an arc from the root may have; by default all.
        of_words: the relations that any other arc may have; by default all.

    >>> head, features = BiaffineHead(relations=3), jnp.ones((2, 5, 8))
    >>> p = head.apply(head.init(jax.random.key(0), features), features, jnp.array([5, 2]))
    >>> p.unlabelled().shape
    (2, 5, 6)
    """

    relations: int = 1
    arc_size: int = 256
    relation_size: int = 64
    dropout: float = 0.0
    projective: bool = False
    single_root: bool = True
    of_root: tuple[int, ...] | None = None
    of_words: tuple[int, ...] | None = None

    def __call__(
        self,
        features: Float[Array, "*batch words hidden"],
        lengths: Int[Array, "*batch"] | None = None,
        starts: Int[Array, " sentences"] | None = None,
        *,
        train: bool = False,
    ) -> LabelledTree:
        """The distribution over each sentence's trees. `starts` is as for the other heads."""
        arcs, relations = self.scores(features.reshape(-1, *features.shape[-2:]), train=train)
        scores = (arcs[..., None] + relations).reshape(*features.shape[:-2], *relations.shape[1:])
        return LabelledTree(unpack_arcs(scores, starts), lengths, self.projective, self.single_root)

    @nn.compact
    def scores(
        self,
        features: Float[Array, "rows words hidden"],
        heads: Int[Array, "rows words"] | None = None,
        *,
        train: bool = False,
    ) -> tuple[Float[Array, "rows words 1+words"], Float[Array, "rows words ... relations"]]:
        """The scores of the arcs within each row, and the log-probabilities of their relations.

        Given `heads`, relations are scored for those arcs alone, which is all that training needs.
        """
        # A fresh recurrent encoder's output is small, and products of two of them would be tiny.
        features = nn.LayerNorm(use_bias=False, use_scale=False)(features)
        dependent, head = self._roles("arc", features, self.arc_size, train)
        form = self.param("arc_form", _zeros, (self.arc_size + 1, self.arc_size + 1))
        arcs = jnp.einsum("bmi,bhi->bmh", dependent @ form, head) / self.arc_size**0.5
        lengths = nn.Dense(2 * len(_DISTANCES), kernel_init=_zeros, name="distance")(dependent)
        arcs += jnp.einsum("bmd,mhd->bmh", lengths, _by_distance(features.shape[1]))

        dependent, head = self._roles("relation", features, self.relation_size, train)
        size = self.relation_size + 1
        forms = self.param("relation_forms", _zeros, (size, self.relations * size))
        wanted = (dependent @ forms).reshape(*dependent.shape[:2], self.relations, size)
        if heads is None:
            scores = jnp.einsum("bmri,bhi->bmhr", wanted, head)
            heads = jnp.arange(head.shape[1])[None, None]
        else:
            head = jnp.take_along_axis(head, heads[..., None], 1, mode="clip")
            scores = jnp.einsum("bmri,bmi->bmr", wanted, head)
        of_root, of_words = (self._flags(x, scores.ndim) for x in (self.of_root, self.of_words))
        allowed = jnp.where(heads[..., None] == 0, of_root, of_words)
        scores = jnp.where(allowed, scores / self.relation_size**0.5, -jnp.inf)
        return arcs, jax.nn.log_softmax(scores)

    def _flags(self, allowed: tuple[int, ...] | None, rank: int) -> Array:
        flags = [allowed is None or relation in allowed for relation in range(self.relations)]
        return with_rank(jnp.array(flags), rank)

    def _roles(self, name: str, features: Array, size: int, train: bool) -> tuple[Array, Array]:
        """Each word as a dependent; and the root, then each word, as a head. Each ends in a 1."""
        units = nn.leaky_relu(dense(2 * size, f"{name}_units")(features), _LEAK)
        dependent, head = jnp.split(dropout(self, units, self.dropout, train), 2, -1)
        root = self.param(f"{name}_root", nn.initializers.uniform(1.0), (size,))
        head = jnp.concatenate([jnp.broadcast_to(root, (len(head), 1, size)), head], 1)
        one = [(0, 0), (0, 0), (0, 1)]
        return jnp.pad(dependent, one, constant_values=1), jnp.pad(head, one, constant_values=1)
