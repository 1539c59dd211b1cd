"""The chain's sums: by the fast path where that is certified, and otherwise by the exact one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybrid_jax.structures.backends.choice import without_fallback
from hybrid_jax.structures.chain import exact, scaled
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.logspace import spoil


def filtered(trellis: Trellis, axes: Layout) -> Float[Array, "batch positions labels"]:
    """Normalised alpha. The backward pass cannot vouch for it: a lost path may lead, then die."""
    trial = scaled.forward(jax.lax.stop_gradient(trellis), axes)

    def fast() -> Array:
        # Plain loops may be differentiated, and a failed trial may hold inf. So they run again.
        alpha = axes.restore((trial if axes.loops.fused else scaled.forward(trellis, axes)).alpha)
        return jnp.where(alpha > jnp.finfo(alpha.dtype).tiny ** 0.5, alpha, 0)  # less the floor

    def slow() -> Array:
        return spoil(jnp.exp(exact.forward(trellis).values), trellis.invalid()[:, None, None])

    return jax.lax.cond(scaled.plainly_certified(trellis, axes, trial), fast, slow)


def log_partition(trellis: Trellis, axes: Layout) -> Float[Array, " batch"]:
    """log Z, with no backward pass unless the forward one leaves a doubt."""
    passed = scaled.forward(trellis, axes)
    plainly = scaled.plainly_certified(trellis, axes, passed)
    if without_fallback.value:
        return spoil(passed.log_partition, ~plainly)
    certified = jax.lax.cond(
        plainly,
        lambda: plainly,
        lambda: scaled.backward(trellis, axes, passed).certified,
    )
    return jax.lax.cond(
        certified,
        lambda: passed.log_partition,
        lambda: exact.log_partition(trellis, exact.forward(trellis)),
    )


def attempt(trellis: Trellis, axes: Layout) -> tuple[scaled.Forward, scaled.Backward]:
    """Both passes of the fast path."""
    passed = scaled.forward(trellis, axes)
    return passed, scaled.backward(trellis, axes, passed)


def posterior(trellis: Trellis, axes: Layout) -> scaled.Posterior:
    """From the fast path for all examples, or for none."""
    passed, back = attempt(trellis, axes)
    if without_fallback.value:
        passed = passed._replace(log_partition=spoil(passed.log_partition, ~back.certified))
        return scaled.posterior(trellis, axes, passed, back).swapped()
    return jax.lax.cond(
        back.certified,
        lambda: scaled.posterior(trellis, axes, passed, back),
        lambda: exact.time_major_posterior(trellis),
    ).swapped()
