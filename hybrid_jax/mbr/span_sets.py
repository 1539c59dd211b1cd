"""MBR over sets of spans, under a cost for each false span and each missed one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import shifted, with_rank
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import span_marginals, support
from hybrid_jax.structures.semi_markov import SemiMarkov

_BEGINS, _CONTINUES = 2, 3  # a span, as the labels of a `SemiMarkov` whose type 0 is outside


@public("batch positions", static=["tags", "max_length"])
def spans(
    structure: Structure,
    tags: TagSet,
    *,
    false_cost: ArrayLike = 1.0,
    miss_cost: ArrayLike = 1.0,
    max_length: int | None = None,
) -> Int[Array, "*batch positions"]:
    """The labelling of least expected cost in false and missed spans.

    A span is worth predicting when its probability is above false_cost / (false_cost + miss_cost).

    Args:
        structure: The posterior over true labellings.
        tags: The labels, with the scheme in which they mark spans.
        false_cost: The cost of a predicted span that is wrong. Raising it buys precision.
        miss_cost: The cost of a true span that is missed. Raising it buys recall.
        max_length: The longest span to consider; by default the whole length. Time and memory grow
            with the length times this.

    Returns:
        The labels, [*batch, positions].

    >>> tags = hj.TagSet(("O", "B-X", "I-X"), "iob2")
    >>> p = hj.Chain(jnp.log(jnp.array([[0.7, 0.3, 0.0]])), jnp.zeros((3, 3)))
    >>> spans(p, tags), spans(p, tags, miss_cost=3.0)
    (Array([0], dtype=int32), Array([1], dtype=int32))
    """
    structure = jax.lax.stop_gradient(structure)
    false = checks.as_scalar("false_cost", false_cost, structure.dtype)
    miss = checks.as_scalar("miss_cost", miss_cost, structure.dtype)
    marginals = span_marginals(structure, tags, max_length)
    return best_spans(structure, tags, marginals, false / (false + miss))


@public(static=["tags"])
def best_spans(
    structure: Structure,
    tags: TagSet,
    marginals: Float[Array, "*batch positions lengths types"],
    threshold: ArrayLike,
) -> Int[Array, "*batch positions"]:
    """The non-overlapping spans with the greatest sum of probability - threshold, as labels.

    If the tags have no label for the outside of spans, the spans cover the whole sequence.
    If the structure forbids that set by more than its scheme does (with fixed labels, say), the
    result is the allowed labelling that differs from it at the fewest positions.

    Args:
        structure: It says which positions are kept and which labellings are allowed.
        tags: The labels, with the scheme in which they mark spans.
        marginals: [*batch, positions, lengths, types], as `hj.span_marginals` gives them.
        threshold: The probability above which a span is worth predicting.

    Returns:
        The labels, [*batch, positions].

    >>> tags, p = hj.TagSet(("O", "B-X", "I-X"), "iob2"), hj.Chain(np.zeros((1, 3)), 0.0)
    >>> best_spans(p, tags, np.array([[[0.3]]]), threshold=0.25).tolist()
    [1]
    """
    kept = structure.kept()
    threshold = checks.as_scalar("threshold", threshold, marginals.dtype)
    chosen = _segmentation(marginals, threshold, kept.sum(-1), tags.outside)

    # A `SemiMarkov`'s label is twice the type, plus 1 where the token continues a span.
    kind, following = chosen // 2, shifted(chosen, 1, -1)
    is_first, is_last = chosen % 2 == 0, (following < 0) | (following % 2 == 0)
    role = kind == shifted(kind, -1, 0), is_first, is_last
    wanted = jnp.asarray(tags.by_role)[(kind, *(flag.astype(jnp.int32) for flag in role))]
    place = jnp.maximum(jnp.cumsum(kept, -1) - 1, 0)  # of each position among the kept ones
    matches = jax.nn.one_hot(jnp.take_along_axis(wanted, place, -1), len(tags))
    labels = support(structure).add_unary(matches.astype(structure.dtype)).argmax()
    return jnp.where(jnp.take_along_axis(chosen, place, -1) >= 0, labels, -1)


def _segmentation(marginals: Array, threshold: Array, lengths: Array, gaps: bool) -> Array:
    """The best spans as a `SemiMarkov`'s labels, in which type 0 is outside.

    Without `gaps`, the spans cover the sequence.
    Neighbours do not interact, so the search needs only the likeliest type of each extent.
    """
    *_, positions, longest, _ = marginals.shape
    gains = marginals.max(-1) - threshold
    outside = jnp.where((jnp.arange(longest) == 0) & gaps, 0, -jnp.inf).astype(gains.dtype)
    gains = jnp.stack([jnp.broadcast_to(outside, gains.shape), gains], -1)
    chosen = SemiMarkov(gains, jnp.zeros((2, 2)), lengths=lengths).argmax()

    axis, position = chosen.ndim - 1, with_rank(jnp.arange(positions), chosen.ndim)
    first = jax.lax.cummax(jnp.where(chosen == _CONTINUES, 0, position), axis)
    last = jnp.where(shifted(chosen, 1, -1) == _CONTINUES, positions, position)
    extent = jax.lax.cummin(last, axis, reverse=True) - position
    there = jnp.take_along_axis(marginals, extent[..., None, None], -2, mode="clip")[..., 0, :]
    types = jnp.take_along_axis(jax.lax.argmax(there, axis + 1, jnp.int32), first, -1)
    return jnp.where(chosen >= _BEGINS, chosen + 2 * types, chosen)
