"""The parser's decoders. Each gives labels as `LabelledTree` numbers them.

An arc always takes its most probable relation, so only the heads need a search.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.nn.heads import unpack
from hybrid_jax.structures.logspace import logsumexp, zero_forbidden
from hybrid_jax.structures.queries import support
from hybrid_jax.tasks.parsing.network import Scores

Labels = Int[Array, "sentences words"]


def viterbi(scores: Scores) -> Labels:
    """The most probable labelled tree."""
    return _with_relations(scores, scores.tree(jnp.max).argmax())


def hamming(scores: Scores) -> Labels:
    """The tree with the fewest expected words whose head or relation is wrong: MBR for LAS."""
    tree = scores.tree(logsumexp)
    share = jnp.exp(scores.by_sentence(jnp.max) - zero_forbidden(tree.arcs))
    return _with_relations(scores, support(tree).add_unary(tree.marginals() * share).argmax())


def greedy(scores: Scores) -> Labels:
    """Each word's best head, whether or not the heads form a tree."""
    tree = scores.tree(jnp.max)
    heads = jnp.where(tree.in_range(), tree.arcs, -jnp.inf).argmax(-1)
    return _with_relations(scores, jnp.where(tree.kept(), heads, -1))


DECODERS = {"viterbi": viterbi, "hamming": hamming, "greedy": greedy}


def probabilities(scores: Scores, labels: Labels) -> Float[Array, "sentences words"]:
    """The probability that each word has both the head and the relation of its label."""
    heads, relations = jnp.divmod(jnp.maximum(labels, 0), scores.arcs.shape[-1])
    own = _of_heads(scores, heads)
    share = jnp.exp(_chosen(own, relations) - zero_forbidden(logsumexp(own, -1)))
    return _chosen(scores.tree(logsumexp).marginals(), heads) * share


def _chosen(values: Array, index: Array) -> Array:
    return jnp.take_along_axis(values, index[..., None], -1, mode="clip")[..., 0]


def _of_heads(scores: Scores, heads: Labels) -> Float[Array, "sentences words relations"]:
    rows, width, _, relations = scores.arcs.shape
    words = unpack(jnp.arange(rows * width).reshape(rows, width), scores.starts)
    places = jnp.where(heads > 0, heads + scores.starts[:, None] % width, 0)
    return scores.arcs.reshape(rows * width, -1, relations).at[words, places].get(mode="clip")


def _with_relations(scores: Scores, heads: Labels) -> Labels:
    labels = heads * scores.arcs.shape[-1] + _of_heads(scores, heads).argmax(-1)
    return jnp.where(heads < 0, -1, labels).astype(jnp.int32)
