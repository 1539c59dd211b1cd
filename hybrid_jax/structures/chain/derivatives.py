"""The chain's log Z with its derivatives, from the posterior that a back end supplies."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from hybrid_jax.structures import backends
from hybrid_jax.structures.backends.derivatives import keeping_its_rule
from hybrid_jax.structures.backends.dispatch import own_or
from hybrid_jax.structures.chain import exact, scaled, sums
from hybrid_jax.structures.chain.scaled import Posterior
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.logspace import everywhere


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def log_partition(backend: str, trellis: Trellis) -> Float[Array, " batch"]:
    """log Z. Its tangent is the marginals times the potentials' tangents."""
    return backends.run("chain_log_partition", trellis, backend=backend)


@partial(log_partition.defjvp, symbolic_zeros=True)
def _log_partition_jvp(
    backend: str, primals: tuple[Trellis], tangents: tuple[Trellis]
) -> tuple[Array, Array]:
    (trellis,), (change,) = primals, tangents
    result = keeping_its_rule(partial(_posterior, backend))(trellis)
    tangent = jnp.zeros_like(result.log_partition)
    if not isinstance(change.unary, SymbolicZero):
        tangent += (result.marginals * change.unary).sum((1, 2))
    for values, marks in zip((change.start, change.end), trellis.ends(), strict=True):
        if not isinstance(values, SymbolicZero):
            there = jnp.take_along_axis(result.marginals, marks.argmax(1)[:, None, None], 1)
            tangent += jnp.where(marks.any(1), (there[:, 0] * values).sum(1), 0)
    if not isinstance(change.pairwise, SymbolicZero):
        tangent += _edge_expectation(backend, trellis, result, change.pairwise)
    return result.log_partition, tangent


def _edge_expectation(
    backend: str, trellis: Trellis, result: Posterior, values: Array
) -> Float[Array, " batch"]:
    """The expected sum of `values`, shaped like `pairwise`, along the path."""
    if result.counts is not None and len(values) == 1:
        return jnp.matmul(jax.lax.collapse(result.counts, 1), values.ravel(), precision="highest")
    if result.counts is not None:
        return (result.counts * values).sum((1, 2, 3))
    # As checkpoints, the two branches keep the same arrays for the gradient, and none is copied.
    branches = scaled.edge_expectation, own_or(exact.edge_expectation, "edge_expectation", backend)
    fast, slow = (jax.checkpoint(x, prevent_cse=False) for x in branches)
    by_time = result.swapped()
    arguments = trellis, by_time.sources, by_time.targets, values
    return jax.lax.cond(everywhere(result.is_scaled), fast, slow, *arguments)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _posterior(backend: str, trellis: Trellis) -> Posterior:
    return backends.run("chain_posterior", trellis, backend=backend)


@_posterior.defjvp
def _posterior_jvp(
    backend: str, primals: tuple[Trellis], tangents: tuple[Trellis]
) -> tuple[Posterior, Posterior]:
    # A failed attempt may hold inf, and 0 * inf would reach the gradient. So the back end only
    # decides, and the path that is differentiated runs again inside the branch.
    certified = everywhere(_posterior(backend, *jax.lax.stop_gradient(primals)).is_scaled)

    def fast(trellis: Trellis) -> Posterior:
        return scaled.posterior(trellis, Layout(), *sums.attempt(trellis, Layout()))

    def either(trellis: Trellis) -> Posterior:
        return jax.lax.cond(certified, fast, exact.time_major_posterior, trellis).swapped()

    return jax.jvp(either, primals, tangents)
