"""The chain's sums: by the fast path where that is certified, and otherwise by the exact one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybrid_jax.structures.backends.choice import is_hopeful
from hybrid_jax.structures.chain import exact, scaled
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.logspace import spoil


def vouched_for(trellis: Trellis, axes: Layout, passed: scaled.Forward) -> tuple[Array, Array]:
    """Alpha, less whatever the floor alone could have made, and whether it is then certified."""
    back = scaled.backward(trellis, axes, passed)
    return jnp.where(passed.alpha * back.beta > 2 * back.leak, passed.alpha, 0), back.certified


def log_filter(trellis: Trellis, axes: Layout) -> Array:
    """Normalised log alpha, in the layout.

    Given the next label, the floor's share of any label's probability is below 2**-26.
    """
    passed = scaled.forward(trellis, axes)

    def checked() -> Array:
        real, certified = vouched_for(trellis, axes, passed)
        return jax.lax.cond(
            certified, lambda: jnp.log(real), lambda: axes.arrange(exact.forward(trellis).values)
        )

    plainly = scaled.plainly_certified(trellis, axes, passed)
    return jax.lax.cond(plainly, lambda: jnp.log(passed.alpha), checked)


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
    if is_hopeful():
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
    if is_hopeful():
        passed = passed._replace(log_partition=spoil(passed.log_partition, ~back.certified))
        return scaled.posterior(trellis, axes, passed, back).swapped()
    return jax.lax.cond(
        back.certified,
        lambda: scaled.posterior(trellis, axes, passed, back),
        lambda: exact.time_major_posterior(trellis),
    ).swapped()
