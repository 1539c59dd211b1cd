"""The semi-Markov recursion: over the ways to cut a sequence, one end of a segment at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hybrid_jax.structures import traceback
from hybrid_jax.structures.arrays import shifted, skew
from hybrid_jax.structures.kernels import PLAIN, Loops


class Segments(NamedTuple):
    """At least one position. No potential is NaN or +inf, and those that are not used are 0."""

    segments: Float[Array, "batch positions lengths types"]  # by their first position
    pairwise: Float[Array, "batch types types"]
    start: Float[Array, "batch types"]
    end: Float[Array, "batch types"]
    kept: Bool[Array, "batch positions"]  # true for the leading positions

    @property
    def POTENTIALS(self) -> tuple[str, ...]:
        """The arrays whose gradient a back end supplies."""
        return ("segments", "pairwise", "start", "end")


def _forward(
    problem: Segments, loops: Loops, best: bool
) -> tuple[Float[Array, " batch"], Float[Array, "positions batch lengths types"]]:
    """The total over segmentations, and over prefixes by their last segment (up to a constant)."""
    combine = loops.maximum if best else loops.logsumexp

    def step(entries: Array, ending_here: Array) -> tuple[Array, tuple[Array, ...]]:
        # entries[:, l, k]: everything before a segment of type k that began l positions ago.
        endings = entries + ending_here
        alpha = combine(endings, 1)
        entry = combine(alpha[..., None] + problem.pairwise, 1)
        entries = jnp.concatenate([entry[:, None], entries[:, :-1]], 1)
        shift = loops.peak(jax.lax.collapse(entries, 1), 1)
        return entries - shift[..., None], (endings, alpha, shift[:, 0])

    entries = jnp.full_like(problem.segments[:, 0], -jnp.inf).at[:, 0].set(problem.start)
    by_last_position = skew(problem.segments, -1).swapaxes(0, 1)
    _, (endings, alpha, shifts) = loops.scan(
        step if loops.fused else jax.checkpoint(step), entries, by_last_position
    )
    last = jnp.maximum(problem.kept.sum(1) - 1, 0)
    total = combine(alpha[last, jnp.arange(len(last))] + problem.end, 1)
    total += jnp.where(shifted(problem.kept, 1, 1), shifts.T, 0).sum(1)
    return jnp.where(problem.kept[:, 0], total, 0), endings


def log_partition(problem: Segments, loops: Loops = PLAIN) -> Float[Array, " batch"]:
    """The log of the sum over segmentations."""
    return _forward(problem, loops, False)[0]


def argmax(problem: Segments, loops: Loops = PLAIN) -> Int[Array, "batch positions"]:
    """The labels of the best segmentation."""
    return traceback.best(way_back(problem, loops, best=True))


def way_back(problem: Segments, loops: Loops = PLAIN, *, best: bool) -> traceback.Traceback:
    """Choose a segment wherever one must end. The state: edges into it, its type, what is left."""
    batch, _, longest, types = problem.segments.shape
    total, endings = _forward(problem, loops, best)

    def options(state: tuple[Array, ...], step: tuple[Array, Array]) -> Array:
        (edges, _, left), (ending, kept) = state, step
        scores = (ending + edges[:, None]).reshape(batch, longest * types)
        return traceback.only_option(scores, kept & (left == 0))

    def advance(state: tuple[Array, ...], step: tuple[Array, Array], choice: Array) -> tuple:
        (edges, kind, left), (_, kept) = state, step
        free = kept & (left == 0)
        kind = jnp.where(free, choice % types, kind)
        left = jnp.where(free, choice // types, jnp.maximum(left - 1, 0))
        edges = jnp.where(free[:, None], problem.pairwise[jnp.arange(batch), :, kind], edges)
        return (edges, kind, left), jnp.where(kept, 2 * kind + jnp.minimum(left, 1), -1)

    zeros = jnp.zeros(batch, jnp.int32)
    state, steps = (problem.end, zeros, zeros), (endings, problem.kept.T)
    return traceback.Traceback(state, steps, options, advance, total > -jnp.inf, loops)
