"""log Z and its derivatives: by the fast path where that is certified, else by the exact one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Float

from hybrid_jax.structures.chain import exact, parallel, scaled
from hybrid_jax.structures.chain.trellis import Layout, Trellis, over_batch
from hybrid_jax.structures.logspace import everywhere, spoil


def log_filter(trellis: Trellis, axes: Layout) -> tuple[Array, Float[Array, " batch"]]:
    """Normalised log alpha, in the layout, and log Z.

    Given the next label, the floor's share of any label's probability is below 2**-26.
    """
    passed = scaled.forward(trellis, axes)

    def fast(alpha: Array) -> tuple[Array, Array]:
        return jnp.log(alpha), passed.log_partition

    def slow() -> tuple[Array, Array]:
        alpha = exact.forward(trellis)
        return axes.arrange(alpha.values), exact.log_partition(trellis, alpha)

    def checked() -> tuple[Array, Array]:
        back = scaled.backward(trellis, axes, passed)
        real = jnp.where(passed.alpha * back.beta > 2 * back.leak, passed.alpha, 0)
        return jax.lax.cond(back.certified, lambda: fast(real), slow)

    return jax.lax.cond(
        scaled.plainly_certified(trellis, axes, passed), lambda: fast(passed.alpha), checked
    )


def filtered(trellis: Trellis) -> Float[Array, "batch positions labels"]:
    """Normalised alpha. The backward pass cannot vouch for it: a lost path may lead, then die."""

    def fast() -> Array:
        alpha = Layout().restore(scaled.forward(trellis, Layout()).alpha)
        return jnp.where(alpha > jnp.finfo(alpha.dtype).tiny ** 0.5, alpha, 0)  # less the floor

    def slow() -> Array:
        return spoil(jnp.exp(exact.forward(trellis).values), trellis.invalid()[:, None, None])

    axes = scaled.layout(trellis)
    attempt = scaled.forward(jax.lax.stop_gradient(trellis), axes)
    return jax.lax.cond(scaled.plainly_certified(trellis, axes, attempt), fast, slow)


@jax.custom_jvp
@over_batch
def log_partition(trellis: Trellis) -> Float[Array, " batch"]:
    """log Z. Its tangent is the marginals times the potentials' tangents."""
    axes = scaled.layout(trellis)
    passed = scaled.forward(trellis, axes)
    plainly = scaled.plainly_certified(trellis, axes, passed)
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


def _tangent(
    trellis: Trellis, change: Trellis, result: scaled.Posterior, edges: Callable[..., Array]
) -> tuple[Array, Array]:
    marginals, tangent = result.marginals.swapaxes(0, 1), jnp.zeros_like(result.log_partition)
    if not isinstance(change.unary, SymbolicZero):
        tangent += (marginals * change.unary).sum((1, 2))
    for values, marks in zip((change.start, change.end), trellis.ends(), strict=True):
        if not isinstance(values, SymbolicZero):
            there = jnp.take_along_axis(marginals, marks.argmax(1)[:, None, None], 1)
            tangent += jnp.where(marks.any(1), (there[:, 0] * values).sum(1), 0)
    if not isinstance(change.pairwise, SymbolicZero):
        if result.counts is None:
            tangent += edges(trellis, result.sources, result.targets, change.pairwise)
        else:
            tangent += (result.counts[0] * change.pairwise[:, 0]).sum((1, 2))
    return result.log_partition, tangent


def _keeping_its_rule(function: Callable[..., Any]) -> Callable[..., Any]:
    """For second derivatives through a `scan`, whose first drops the custom rules in its body.

    Those in a checkpoint survive. The first derivative uses up one, so there are two.
    """
    checkpoint = partial(jax.checkpoint, prevent_cse=False)
    return checkpoint(checkpoint(function))


@partial(log_partition.defjvp, symbolic_zeros=True)
def _log_partition_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    result, certified = _keeping_its_rule(_posterior)(*primals)
    # As checkpoints, the two branches keep the same arrays for the gradient, and none is copied.
    ways = (jax.checkpoint(x.edge_expectation, prevent_cse=False) for x in (scaled, exact))
    edges = partial(jax.lax.cond, everywhere(certified), *ways)
    return _tangent(*primals, *tangents, _swapped(result), edges)


@jax.custom_jvp
def parallel_log_partition(trellis: Trellis) -> Float[Array, " batch"]:
    """The same by associative scans."""
    return exact.log_partition(trellis, parallel.forward(trellis))


@partial(parallel_log_partition.defjvp, symbolic_zeros=True)
def _parallel_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    result = exact.posterior(*primals, parallel.forward, parallel.backward)
    return _tangent(*primals, *tangents, result, exact.edge_expectation)


def _swapped(result: scaled.Posterior) -> scaled.Posterior:
    """With the batch first, as `over_batch` needs it; or back again."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1) if x.ndim > 1 else x, result)


def _attempt(trellis: Trellis, axes: Layout) -> tuple[scaled.Forward, scaled.Backward]:
    passed = scaled.forward(trellis, axes)
    return passed, scaled.backward(trellis, axes, passed)


@jax.custom_jvp
@over_batch
def _posterior(trellis: Trellis) -> tuple[scaled.Posterior, Bool[Array, " batch"]]:
    """Swapped, and with whether it came from the fast path: so for all examples or for none."""
    axes = scaled.layout(trellis)
    passed, back = _attempt(trellis, axes)
    result = jax.lax.cond(
        back.certified,
        lambda: scaled.posterior(trellis, axes, passed, back),
        lambda: exact.posterior(trellis),
    )
    return _swapped(result), jnp.full(len(trellis.unary), back.certified)


@_posterior.defjvp
def _posterior_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Any, Any]:
    # A failed attempt may hold inf, and 0 * inf would reach the gradient. So the attempt only
    # decides, and the path that is differentiated runs again inside the branch.
    certified = _attempt(*jax.lax.stop_gradient(primals), scaled.layout(*primals))[1].certified

    def fast(trellis: Trellis) -> scaled.Posterior:
        return scaled.posterior(trellis, Layout(), *_attempt(trellis, Layout()))

    def chosen(trellis: Trellis) -> tuple[scaled.Posterior, Array]:
        result = jax.lax.cond(certified, fast, exact.posterior, trellis)
        return _swapped(result), jnp.full(len(trellis.unary), certified)

    return jax.jvp(chosen, primals, tangents)
