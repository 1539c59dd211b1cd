"""The max-product forward pass, and the way back through either kind of forward pass."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.logspace import is_invalid
from hybrid_jax.structures.traceback import Traceback, best, k_best, only_option


def argmax(trellis: Trellis, axes: Layout) -> Int[Array, "batch positions"]:
    """The best labelling."""
    return best(best_traceback(trellis, axes))


def top_k(trellis: Trellis, axes: Layout, k: int) -> Int[Array, "batch k positions"]:
    """The k best labellings."""
    return k_best(best_traceback(trellis, axes), k).swapaxes(0, 1)


def best_traceback(trellis: Trellis, axes: Layout) -> Traceback:
    """The way back through the best score of a prefix ending in each label.

    No back-pointers are kept: an argmax in this loop costs many times the max.
    """
    start = axes.arrange(trellis.start[:, None])[0]

    def step(carry: tuple[Array, ...], table: Array, inputs: tuple[Array, ...]) -> tuple:
        (best, message, worst), (unary, kept, linked) = carry, inputs
        message = jnp.where(linked, message, start)
        # Kept near 0, with the large terms cancelling first, so that close paths stay apart.
        new = (unary - axes.peak(message + unary)) + message
        best = new if trellis.mask is None else jnp.where(kept, new, best)
        worst = jnp.where(is_invalid(unary), jnp.inf, worst)
        return (best, axes.max_product(best, table), worst), best

    inputs = tuple(map(axes.arrange, (trellis.unary, trellis.kept(), trellis.linked())))
    tables, zeros = axes.arrange(trellis.pairwise), jnp.zeros_like(inputs[0][0])
    (last, _, worst), prefixes = axes.scan_edges(step, (zeros,) * 3, tables, inputs, leaving=True)
    last = axes.by_example(last)
    invalid = is_invalid(worst).any(axes.labels) | trellis.invalid_links()
    solvable = (last + trellis.end > -jnp.inf).any(1) & ~invalid
    end = trellis.end - axes._replace(batch_last=False).peak(trellis.end)
    return traceback(trellis, axes, prefixes, solvable)._replace(
        state=end + jnp.zeros_like(last), loops=axes.loops
    )


def traceback(
    trellis: Trellis, axes: Layout, alpha: Array, solvable: Bool[Array, " batch"]
) -> Traceback:
    """Choose each label given the next kept one. The state is the scores of the edges into that."""
    batch, positions, _ = trellis.unary.shape
    entering = trellis.pairwise.swapaxes(-1, -2)
    example = jnp.arange(batch) if len(entering) > 1 else 0

    def options(edges: Array, step: tuple[Array, ...]) -> Array:
        alpha, kept, _ = step
        scores = axes.by_example(alpha) + edges
        return scores if trellis.mask is None else only_option(scores, kept)

    def advance(edges: Array, step: tuple[Array, ...], label: Array) -> tuple[Array, Array]:
        _, kept, position = step
        edge = jnp.maximum(position - 1, 0) if entering.shape[1] > 1 else 0
        new = entering.at[example, edge, label].get(mode="promise_in_bounds")
        if trellis.mask is None:
            return new, label
        return jnp.where(kept[:, None], new, edges), jnp.where(kept, label, -1)

    steps = alpha, trellis.kept().T, jnp.arange(positions, dtype=jnp.int32)
    return Traceback(jnp.zeros_like(trellis.unary[:, 0]), steps, options, advance, solvable)
