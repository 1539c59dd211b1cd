"""Projective dependency trees as a chart's grammar (Eisner 1996).

Scores are laid out as in `matrix_tree`, so position 0 is the root. A half is a head at one end of a
span with all its descendants on that side. An arc joins the two ends of a span.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.structures.trees import chart, derivations
from hybrid_jax.structures.trees.chart import Rule

# Leftward items have their head at their last position, and rightward ones at their first.
LEFTWARD_ARC, RIGHTWARD_ARC, LEFTWARD_HALF, RIGHTWARD_HALF = range(4)
GRAMMAR = (
    Rule(RIGHTWARD_HALF, LEFTWARD_HALF, gap=1, narrowest=0),
    Rule(RIGHTWARD_HALF, LEFTWARD_HALF, gap=1, narrowest=0),
    Rule(LEFTWARD_HALF, LEFTWARD_ARC, gap=0, narrowest=0),
    Rule(RIGHTWARD_ARC, RIGHTWARD_HALF, gap=0, narrowest=1),
)


def _items(scores: Array, lengths: Array, single_root: bool) -> Array:
    leftward = rightward = jnp.zeros_like(scores)
    if single_root:
        # A second dependent of the root would extend a half of the root's that ends too early.
        position = jnp.arange(scores.shape[1])
        early = (position[None] > 0) & (position[None] < lengths[:, None])
        rightward = jnp.where(early[:, :, None] & (position == 0)[None, None], -jnp.inf, rightward)
    arcs = chart.by_width(scores), chart.by_width(scores.swapaxes(1, 2))
    return jnp.stack([*arcs, leftward, rightward], 1)


def log_partition(
    scores: Float[Array, "batch nodes nodes"], lengths: Int[Array, " batch"], *, single_root: bool
) -> Float[Array, " batch"]:
    """log Z of each sentence."""
    return chart.log_partition(GRAMMAR, _items(scores, lengths, single_root), lengths + 1)


def trees(
    scores: Float[Array, "batch nodes nodes"],
    lengths: Int[Array, " batch"],
    walk: derivations.Walk,
    *,
    single_root: bool,
    maximise: bool,
) -> Int[Array, "... batch nodes"]:
    """Each node's head in the trees that `walk` chooses; -1 where there is no tree."""
    items = _items(scores, lengths, single_root)
    found = derivations.derive(GRAMMAR, items, lengths + 1, walk, maximise=maximise)
    leftward = found.item == LEFTWARD_ARC
    is_arc = found.used & (leftward | (found.item == RIGHTWARD_ARC))
    heads = jnp.where(leftward, found.last, found.first)
    dependents = jnp.where(leftward, found.first, found.last)
    return derivations.placed(heads, dependents, is_arc, jnp.full(scores.shape[1], -1, jnp.int32))
