"""The parser's scores and losses on packed rows.

A score for each word, head and relation is the largest array by far. It is therefore kept by rows,
which have no padding, and only what is left once the relations are reduced is laid out by sentence.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hybrid_jax import losses, nn
from hybrid_jax.nn.biaffine import unpack_arcs
from hybrid_jax.nn.heads import unpack
from hybrid_jax.structures.logspace import excess, logsumexp
from hybrid_jax.structures.trees import DependencyTree, LabelledTree
from hybrid_jax.tasks.batching import Packed
from hybrid_jax.tasks.sequences import Network

UNKNOWN = -1


class Known(NamedTuple):
    """What is given of the trees in a batch, with `UNKNOWN` for the rest."""

    heads: Int[Array | np.ndarray, "rows words"]  # 0 for the root, or 1 + a place in the row
    relations: Int[Array | np.ndarray, "rows words"]

    def allowed_heads(self) -> Bool[Array, "rows words heads"]:
        """The arcs that agree with what is given."""
        return _agrees(self.heads, self.heads.shape[1] + 1)

    def restrict(self, scores: Float[Array, "rows words heads relations"]) -> Array:
        """The scores with -inf for all that disagrees with what is given."""
        relations = _agrees(self.relations, scores.shape[-1])[:, :, None]
        return jnp.where(self.allowed_heads()[..., None] & relations, scores, -jnp.inf)


def _agrees(given: Any, options: int) -> Array:
    return (given[..., None] == UNKNOWN) | (given[..., None] == jnp.arange(options)[None, None])


class Scores(NamedTuple):
    """The potentials of a batch. `rules` is a tree that holds the lengths and the kind of tree."""

    arcs: Float[Array, "rows words heads relations"]
    starts: Int[Array, " sentences"]
    rules: DependencyTree

    def by_sentence(self, reduce: Callable[[Array, int], Array]) -> Array:
        """[sentences, words, heads], from a reduction over each arc's relations."""
        return unpack_arcs(reduce(self.arcs, -1), self.starts)

    def tree(self, reduce: Callable[[Array, int], Array]) -> DependencyTree:
        """The distribution over heads in which an arc scores a reduction over its relations."""
        return self.rules.replace(arcs=self.by_sentence(reduce))

    def labelled(self) -> LabelledTree:
        """The whole distribution, which takes several times the memory."""
        rules, arcs = self.rules, unpack_arcs(self.arcs, self.starts)
        return LabelledTree(arcs, None, rules.projective, rules.single_root).replace(
            mask=rules.mask
        )


def _tree(head: nn.BiaffineHead, arcs: Array, packed: Packed) -> DependencyTree:
    arcs = unpack_arcs(arcs, packed.starts)
    return DependencyTree(arcs, packed.lengths, head.projective, head.single_root)


def scores(network: Network, packed: Packed) -> Scores:
    """A method for the network, which gives what the decoders read."""
    head: Any = network.head
    arcs, relations = head.scores(network.features(packed))
    return Scores(arcs[..., None] + relations, packed.starts, _tree(head, arcs, packed))


def loss(
    network: Network, packed: Packed, known: Known, *, local: bool, all_heads: bool
) -> Float[Array, " sentences"]:
    """A method for the network: -log p(what is known). `all_heads` says that no head is unknown."""
    head: Any = network.head
    features, noisy = network.features(packed, train=True), network.has_rng("dropout")
    arcs, relations = head.scores(features, known.heads if all_heads else None, train=noisy)
    tree = _tree(head, arcs, packed)

    # What each arc adds to its score by agreeing with what is known: log p(its relation), or -inf.
    relations = relations[:, :, None] if all_heads else relations
    given = known.relations[..., None]
    named = jnp.take_along_axis(relations, given[..., None], -1, mode="clip")[..., 0]
    named = jnp.where(given == UNKNOWN, 0, named)
    if all_heads:
        of_relations = jnp.where(tree.kept(), unpack(named[..., 0], packed.starts), 0).sum(1)
        heads = unpack(jnp.asarray(known.heads), packed.starts)
        heads = jnp.where(heads > 0, heads - packed.starts[:, None] % heads.shape[1], 0)
        term = jnp.where(jax.nn.one_hot(heads, tree.shape[-1], dtype=bool), 0, -jnp.inf)
    else:
        of_relations = jnp.zeros(())
        term = unpack_arcs(jnp.where(known.allowed_heads(), named, -jnp.inf), packed.starts)
    agreeing = tree.add_unary(term)

    by_word = excess(_log_sum_by_word(tree), _log_sum_by_word(agreeing))
    if local:
        return by_word - of_relations
    if all_heads:
        by_tree = losses.nll(tree, heads)
    else:
        by_tree = excess(tree.log_partition(), agreeing.log_partition())
    # Crossing arcs have no probability under a projective model, but their words can still teach.
    return jnp.where(by_tree == jnp.inf, by_word, by_tree) - of_relations


def _log_sum_by_word(tree: DependencyTree) -> Float[Array, " sentences"]:
    """log Z if each word chose its head by itself."""
    each = logsumexp(jnp.where(tree.in_range(), tree.arcs, -jnp.inf), -1)
    return jnp.where(tree.kept(), each, 0).sum(-1)
