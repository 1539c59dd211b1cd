"""Reading labellings out of a finished forward pass: the best, the k best, or random ones.

A structure describes the way back as a sequence of choices. Which choice is taken is all that
tells the three queries apart.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from hybrid_jax.structures import kernels
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.logspace import peak

_NEGLIGIBLE = 2**-26  # of the largest weight: below the resolution of a uniform float32


class Traceback(NamedTuple):
    """The way back through a batch of forward passes, from the last step to the first.

    `options(state, step)` scores each choice [batch, choices] together with everything that could
    come before it, up to a constant. `advance(state, step, choice)` gives the next state and this
    step's labels. A step with nothing to choose offers `only_option`. Both functions are fit for
    the `loops`.
    """

    state: PyTree
    steps: PyTree
    options: Callable[[PyTree, PyTree], Float[Array, "batch choices"]]
    advance: Callable[[PyTree, PyTree, Int[Array, " batch"]], tuple[PyTree, Int[Array, " batch"]]]
    solvable: Bool[Array, " batch"]
    loops: kernels.Loops = kernels.PLAIN

    def greedy(self, options: Array) -> Array:
        """The best choice."""
        return self.loops.argmax(options, 1)

    @property
    def shape(self) -> tuple[int, int]:
        """(steps, batch)."""
        return len(jax.tree.leaves(self.steps)[0]), len(self.solvable)


class PaddedKey(NamedTuple):
    """A key for a padded structure, with the sizes that give it the unpadded one's samples."""

    key: PRNGKeyArray
    steps: int | Array
    batch: int | Array


class _Walk(NamedTuple):
    labels: Int[Array, "batch steps"]
    choices: Any = None  # [steps, batch], if the walk is recorded
    options: Any = None  # [steps, batch, choices], if the walk is recorded


def only_option(options: Array, free: Bool[Array, " batch"]) -> Array:
    """`options` where there is a choice to make; elsewhere only choice 0."""
    first = jnp.arange(options.shape[-1])[None] == 0
    return jnp.where(free[:, None], options, jnp.where(first, 0, -jnp.inf).astype(options.dtype))


def unless(invalid: Bool[Array, " batch"], labels: Int[Array, "*n batch steps"]) -> Array:
    """The labels, with -1 for the invalid examples."""
    return jnp.where(with_rank(invalid[:, None], labels.ndim), -1, labels)


def _walk(
    traceback: Traceback,
    choose: Callable[[Array, PyTree], Array],
    hints: PyTree = None,
    *,
    record: bool = False,
) -> _Walk:
    def step(state: PyTree, inputs: PyTree) -> tuple[PyTree, _Walk]:
        here, hint = inputs
        options = traceback.options(state, here)
        choice = choose(options, hint)
        state, label = traceback.advance(state, here, choice)
        return state, _Walk(label, choice, options) if record else _Walk(label)

    _, walk = traceback.loops.scan(step, traceback.state, (traceback.steps, hints), reverse=True)
    return walk._replace(labels=jnp.where(traceback.solvable[:, None], walk.labels.T, -1))


def best(traceback: Traceback) -> Int[Array, "batch steps"]:
    """The best labelling, from a max-product forward pass."""
    return _walk(traceback, lambda options, _: traceback.greedy(options)).labels


def k_best(traceback: Traceback, k: int) -> Int[Array, "k batch steps"]:
    """The k best labellings from one max-product forward pass; -1 past the last.

    Each is an earlier one with one more detour (Eppstein 1998): it copies its parent's choices,
    makes one that is not the best, and is greedy from there on. Its regret is known before it is
    walked, so only the k winners are walked.
    """
    steps, batch = traceback.shape
    position, example = jnp.arange(steps, dtype=jnp.int32)[:, None], jnp.arange(batch)
    probe = jax.eval_shape(
        lambda: _walk(traceback, lambda options, _: traceback.greedy(options), record=True).options
    )
    width = probe.shape[-1]

    def visit(carry: PyTree, rank: Array) -> tuple[PyTree, Array]:
        # The queue is sorted. A detour is coded as step * width + choice.
        gains, parents, detours, history = carry
        turn, choice = jnp.divmod(detours[None, :, 0], width)
        copied = history[parents[:, 0], :, example].T
        forced = jnp.where(position > turn, copied, jnp.where(position == turn, choice, -1))
        walk = _walk(
            traceback,
            lambda o, given: jnp.where(given < 0, traceback.greedy(o), given),
            forced,
            record=True,
        )

        untaken = walk.choices[..., None] != jnp.arange(width, dtype=jnp.int32)[None, None]
        regret = peak(walk.options, -1) - walk.options
        new = jnp.where(
            untaken & (position < turn)[..., None], gains[None, :, :1] - regret, -jnp.inf
        )
        new = new.transpose(1, 0, 2).reshape(batch, steps * width)
        queue, order = jax.lax.top_k(jnp.concatenate([gains[:, 1:], new], 1), k)
        is_new = order >= k - 1
        parents = jnp.where(is_new, rank, jnp.take_along_axis(parents, order + 1, 1, mode="clip"))
        detours = jnp.take_along_axis(detours, order + 1, 1, mode="clip")
        detours = jnp.where(is_new, order - (k - 1), detours)
        labels = jnp.where(gains[:, :1] > -jnp.inf, walk.labels, -1)
        return (queue, parents, detours, history.at[rank].set(walk.choices)), labels

    queue = (
        jnp.full((batch, k), -jnp.inf, probe.dtype).at[:, 0].set(0),
        jnp.zeros((batch, k), jnp.int32),
        jnp.full((batch, k), steps * width, jnp.int32),
        jnp.zeros((k, steps, batch), jnp.int32),
    )
    return jax.lax.scan(visit, queue, jnp.arange(k, dtype=jnp.int32))[1]


def sample(traceback: Traceback, key: PRNGKeyArray, n: int) -> Int[Array, "n batch steps"]:
    """Exact samples from a sum-product forward pass."""
    return at_random(traceback, uniforms(key, n, *traceback.shape))


def uniforms(
    key: PRNGKeyArray | PaddedKey, n: int, steps: int, batch: int
) -> Float[Array, "n steps batch"]:
    """A random number for each step of each sample."""
    if not isinstance(key, PaddedKey):
        return jax.random.uniform(key, (n, steps, batch), jnp.float32)
    # A random number depends only on the key and on its place in the flattened array.
    draw, step, example = jnp.indices((n, steps, batch), sparse=True)
    places = (draw * key.steps + step) * key.batch + example
    return jax.random.uniform(key.key, (n * steps * batch,), jnp.float32)[places]


def at_random(
    traceback: Traceback, uniforms: Float[Array, "n steps batch"]
) -> Int[Array, "n batch steps"]:
    """The samples that these random numbers choose."""

    def choose(options: Array, uniform: Array) -> Array:
        # The inverse of the distribution function. Spending the mass one choice at a time keeps
        # the batch in the SIMD lanes, and is several times as fast as a cumulative sum.
        weights = jnp.exp(options - peak(options, -1)).T
        weights = jnp.where(weights > _NEGLIGIBLE, weights, 0)

        def spend(
            state: tuple[Array, Array], choice: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], None]:
            (left, chosen), (weight, index) = state, choice
            return (left - weight, jnp.where((left >= 0) & (weight > 0), index, chosen)), None

        mass = uniform.astype(options.dtype) * weights.sum(0)
        state = mass, jnp.zeros(len(options), jnp.int32)
        choices = weights, jnp.arange(len(weights), dtype=jnp.int32)
        return jax.lax.scan(spend, state, choices, unroll=16)[0][1]

    return jax.vmap(lambda uniform: _walk(traceback, choose, uniform).labels)(uniforms)
