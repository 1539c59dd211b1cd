"""Exact samples: filter forwards, then draw each label given the one after it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hybrid_jax.structures import kernels
from hybrid_jax.structures.backends.choice import is_hopeful
from hybrid_jax.structures.chain import exact, scaled, sums, viterbi
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.traceback import at_random

Uniforms = Float[Array, "batch n positions"]
Samples = Int[Array, "batch n positions"]


def from_logs(
    trellis: Trellis,
    axes: Layout,
    alpha: Array,
    solvable: Bool[Array, " batch"],
    uniforms: Uniforms,
) -> Samples:
    """The way back through log alpha, which is in the layout."""
    way_back = viterbi.traceback(trellis, axes, alpha, solvable)
    return at_random(way_back, uniforms.transpose(1, 2, 0)).swapaxes(0, 1)


def plainly(trellis: Trellis, axes: Layout, passed: scaled.Forward, uniforms: Uniforms) -> Samples:
    """The way back through a certified forward pass."""
    return from_logs(trellis, axes, jnp.log(passed.alpha), jnp.ones(len(uniforms), bool), uniforms)


def in_a_kernel(
    trellis: Trellis, axes: Layout, passed: scaled.Forward, uniforms: Uniforms
) -> Samples:
    """The same with no `exp` or `log`, and with the samples or the batch in the SIMD lanes."""
    (batch, n, positions), labels = uniforms.shape, trellis.unary.shape[-1]
    tables, edges = passed.transitions.shape[:2]
    entering = passed.transitions.mT.ravel()

    def by_sample(x: Array) -> Array:
        """[..., batch, n] with the longer of the two last; and back again."""
        return x if n >= batch else x.mT

    example = by_sample(jnp.arange(tables, dtype=jnp.int32)[:, None])

    def step(row: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        # `row` is where the edges into the next kept label begin in `entering`, or else -1.
        alpha, kept, position, uniform = inputs

        def add(total: Array, choice: tuple[Array, Array]) -> tuple[Array, Array]:
            label, probability = choice
            edge = entering.at[row + label].get(mode="clip", wrap_negative_indices=False)
            total += probability * jnp.where(row < 0, 1, edge)
            return total, total

        choices = jnp.arange(labels, dtype=jnp.int32), alpha
        total, running = jax.lax.scan(add, jnp.zeros_like(alpha, shape=row.shape), choices)
        # A label of probability 0 leaves the running sum as it was, and so is never the first past.
        mass = uniform.astype(total.dtype) * total
        label = kernels.total((running <= mass[None]).astype(jnp.int32), 0)[0] % labels
        table = example * edges + jnp.clip(position - 1, 0, edges - 1)
        return jnp.where(kept, (table * labels + label) * labels, row), jnp.where(kept, label, -1)

    alpha = by_sample(axes.by_example(passed.alpha).mT[..., None])
    kept, uniforms = by_sample(trellis.kept().T[..., None]), by_sample(uniforms.transpose(2, 0, 1))
    steps = alpha, kept, jnp.arange(positions, dtype=jnp.int32), uniforms
    _, samples = kernels.scan(
        step, jnp.full(uniforms.shape[1:], -1, jnp.int32), steps, reverse=True
    )
    return by_sample(samples).transpose(1, 2, 0)


def sample(
    trellis: Trellis, uniforms: Uniforms, axes: Layout, walk: Callable[..., Samples] = plainly
) -> Samples:
    """Samples, for one random number at each of their positions."""
    passed = scaled.forward(trellis, axes)
    certified = scaled.plainly_certified(trellis, axes, passed)

    def real() -> tuple[Array, Array]:
        # What the floor alone could have made is taken away, so that nothing forbidden is drawn.
        least = scaled.floor_share(trellis, passed)
        return jnp.where(passed.alpha > least, passed.alpha, 0), certified

    def fast(alpha: Array) -> Samples:
        return walk(trellis, axes, passed._replace(alpha=alpha), uniforms)

    def slow(_: Array) -> Samples:
        alpha = exact.forward(trellis)
        solvable = jnp.isfinite(exact.log_partition(trellis, alpha))
        return from_logs(trellis, Layout(), Layout().arrange(alpha.values), solvable, uniforms)

    if is_hopeful():
        return jnp.where(certified, fast(real()[0]), -1)
    alpha, sound = jax.lax.cond(certified, real, lambda: sums.vouched_for(trellis, axes, passed))
    return jax.lax.cond(sound, fast, slow, alpha)
