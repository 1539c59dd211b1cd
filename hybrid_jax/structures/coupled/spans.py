"""The probability of every span of one chain, with the other chain summed out.

Messages here are logs over pairs of states: [positions, batch, own state, other chain's state].
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures.arrays import flatten, skew
from hybrid_jax.structures.coupled.ladder import Ladder
from hybrid_jax.structures.logspace import everywhere, logsumexp, peak, zero_forbidden
from hybrid_jax.structures.products import log_product


def _cross(pairs: Array, own: Array, other: Array) -> Array:
    """A message carried over one edge of each chain. One after the other, that costs states^3."""
    axis = pairs.ndim - 2
    halfway = log_product(pairs[..., :, None, :], own[..., None], axis)
    return log_product(halfway[..., None], other[..., None, :, :], axis + 1)


def _sweep(nodes: Array, own: Array, other: Array) -> tuple[Array, Array]:
    """The message that stands before each position, and each position's nodes less its shift.

    The tables are those of the edges that enter each position. Before the first one, both chains
    are in the padding state, from which any label follows at no cost.
    """

    def step(message: Array, position: Array) -> tuple[Array, tuple[Array, Array]]:
        tables = (x[position if len(x) > 1 else 0] for x in (own, other))
        following = _cross(message, *tables) + nodes[position]
        shift = peak(following, (1, 2))
        return following - shift, (message, shift)

    first = jnp.full_like(nodes[0], -jnp.inf).at[:, -1, -1].set(0)
    messages, shifts = jax.lax.scan(step, first, jnp.arange(len(nodes)))[1]
    return messages, nodes - shifts


def span_marginals(
    ladder: Ladder, c: int, tags: TagSet, longest: int
) -> Float[Array, "batch positions longest types"]:
    """A span is an edge that does not join, then edges that do, then another that does not."""
    *batch, _, _, states = ladder.unary.shape

    def by_position(x: Array, *, shared: bool = True) -> Array:
        return flatten(x, batch, x.shape[len(batch) :], shared=shared).swapaxes(0, 1)

    def entering(edges: Array) -> Array:
        return jnp.concatenate([edges[:1], edges]) if len(edges) > 1 else edges

    unary = by_position(ladder.unary, shared=False)
    nodes = unary[:, :, c, :, None] + unary[:, :, 1 - c, None, :]
    for coupling in map(by_position, ladder.couplings):
        nodes += coupling.swapaxes(2, 3) if c else coupling
    edges = by_position(ladder.pairwise[c]), by_position(ladder.pairwise[1 - c])
    own, other = map(entering, edges)
    own_back, other_back = (entering(x[::-1].swapaxes(2, 3)) for x in edges)
    joins = np.pad(tags.joins, (0, states - len(tags)))[None, None]
    kinds = np.pad(tags.types, (0, states - len(tags)), constant_values=-1)
    of_kind = jax.nn.one_hot(kinds, len(tags.span_types), dtype=nodes.dtype)

    after = _sweep(nodes[::-1], own_back, other_back)[0]
    before, nodes = _sweep(nodes, own, other)
    onwards = _cross(after, own_back, other_back)[::-1]
    closing = _cross(after, jnp.where(joins.swapaxes(2, 3), -jnp.inf, own_back), other_back)[::-1]
    total = logsumexp(_cross(before, own, other) + nodes + onwards, (2, 3), keepdims=True)
    onwards, closing = onwards - zero_forbidden(total), closing - zero_forbidden(total)
    opening = _cross(before, jnp.where(joins, -jnp.inf, own), other) + nodes
    joining = jnp.where(joins, own, -jnp.inf)

    # The beginning of a span is dropped once it is too improbable to show in any result. That
    # keeps the products from underflowing, and ends the work when no span can go on.
    negligible = 2 * np.log(jnp.finfo(nodes.dtype).eps).item()
    in_span = (kinds >= 0)[None, None, :, None]

    def lengthen(inside: Array) -> tuple[Array, Array]:
        # inside[t] weighs everything up to position t, in a span that began l positions earlier.
        closed = jnp.matmul(jnp.exp(inside + closing).sum(3), of_kind, precision="highest")
        longer = _cross(jnp.roll(inside, 1, 0).at[0].set(-jnp.inf), joining, other) + nodes
        return jnp.where(in_span & (longer + onwards > negligible), longer, -jnp.inf), closed

    def finished(inside: Array) -> tuple[Array, Array]:
        return inside, jnp.zeros((*inside.shape[:2], len(tags.span_types)), inside.dtype)

    def step(inside: Array, _: None) -> tuple[Array, Array]:
        return jax.lax.cond(everywhere(inside.max() == -jnp.inf), finished, lengthen, inside)

    by_last_position = jax.lax.scan(step, opening, length=longest)[1]
    return jnp.clip(skew(by_last_position.transpose(2, 1, 0, 3), 1), 0, 1)
