"""The fallback: forward-backward on logs, right for any range of scores and several times slower.

Steps are rematerialised, so that derivatives of any order keep [batch, labels] per position.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybrid_jax.structures.chain import scaled
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.logspace import (
    freeze_forbidden,
    log_matmul,
    logsumexp,
    peak,
    softmax,
    spoil,
    valid,
    zero_forbidden,
)

_arrange, _restore = Layout().arrange, Layout().restore


class Messages(NamedTuple):
    """Log messages kept near 0, with `start` and `end` taken as part of the unary scores.

    Each position's alpha sums to 1, and log Z is the sum of alpha's `shifts`, over whatever length
    that axis has. Under the mask alpha is that of the last kept position. Each position's beta may
    be off by any constant. Both passes read NaN and +inf as 0 (see `logspace.valid`).
    """

    values: Float[Array, "batch positions labels"]
    shifts: Float[Array, "batch positions"]


def _absorb(message: Array, unary: Array, boundary: Array) -> tuple[Array, Array]:
    """Normalise message + unary + boundary. Large terms cancel first, so small ones survive."""
    shift = peak(message + unary + boundary, -1)
    joint = (unary - shift) + boundary + message
    total = logsumexp(joint, -1, keepdims=True)
    return joint - zero_forbidden(total), shift + total


@jax.jit
def forward(trellis: Trellis) -> Messages:
    """log alpha: everything up to and including each position."""

    @jax.checkpoint
    def step(alpha: Array, table: Array, inputs: tuple[Array, ...]) -> tuple:
        unary, boundary, kept, linked = inputs
        new, shift = _absorb(jnp.where(linked, log_matmul(alpha, table), 0), unary, boundary)
        alpha = jnp.where(kept, new, alpha)
        return alpha, (alpha, jnp.where(kept, shift, 0))

    return _sweep(trellis, step, reverse=False)


def backward(trellis: Trellis) -> Messages:
    """log beta: everything after each position."""

    @jax.checkpoint
    def step(beta: Array, table: Array, inputs: tuple[Array, ...]) -> tuple:
        unary, boundary, _, linked = inputs
        new, shift = _absorb(beta, unary, boundary)
        before = jnp.where(linked, log_matmul(new, table.swapaxes(-1, -2)), beta)
        return before, (beta, jnp.where(linked, shift, 0))

    return _sweep(trellis, step, reverse=True)


def _sweep(trellis: Trellis, step: Callable[..., tuple], *, reverse: bool) -> Messages:
    inputs = valid(trellis.unary), valid(trellis.boundary()), trellis.kept(), trellis.linked()
    _, (values, shifts) = Layout().scan_edges(
        step,
        jnp.zeros_like(trellis.unary[:, 0]),
        _arrange(valid(trellis.pairwise)),
        tuple(map(_arrange, inputs)),
        reverse=reverse,
    )
    return Messages(_restore(values), _restore(shifts)[..., 0])


def log_partition(trellis: Trellis, alpha: Messages) -> Float[Array, " batch"]:
    """log Z from the forward pass."""
    return spoil(freeze_forbidden(alpha.shifts.sum(1)), trellis.invalid())


def marginals(trellis: Trellis, alpha: Messages, beta: Messages) -> Array:
    """alpha * beta / Z."""
    result = spoil(softmax(alpha.values + beta.values, -1), trellis.invalid()[:, None, None])
    return jnp.where(trellis.kept()[..., None], result, 0)


def _time_major(x: Array) -> Array:
    """In memory too, or XLA would have the fast path copy its results into this path's order."""
    x = _arrange(x)
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


def posterior(trellis: Trellis, alpha: Messages, beta: Messages) -> scaled.Posterior:
    """What a back end returns for `chain_posterior`, from the messages of its two passes."""
    return _from_messages(trellis, alpha, beta).swapped()


@jax.jit  # so that it is traced once for all the back ends that fall back on it
def time_major_posterior(trellis: Trellis) -> scaled.Posterior:
    """As `scaled.posterior`, but the sources are log alpha and the targets are the marginals."""
    return _from_messages(trellis, forward(trellis), backward(trellis))


def _from_messages(trellis: Trellis, alpha: Messages, beta: Messages) -> scaled.Posterior:
    gamma = marginals(trellis, alpha, beta)
    targets = jnp.where(trellis.linked()[..., None], gamma, 0)
    totals = log_partition(trellis, alpha), jnp.zeros(len(gamma), bool)
    arrays = gamma, alpha.values[:, :-1], targets[:, 1:]
    result = scaled.Posterior(*totals, *map(_time_major, arrays))
    if not scaled.keeps_counts(trellis):
        return result
    zeros = jnp.zeros_like(gamma, shape=(len(gamma), *trellis.pairwise.shape[1:]))
    expectation = partial(edge_expectation, trellis, result.sources, result.targets)
    counts = jax.grad(lambda values: expectation(values).sum())(zeros)
    return result._replace(sources=None, targets=None, counts=_arrange(counts))


def edge_expectation(
    trellis: Trellis, sources: Array, targets: Array, values: Array
) -> Float[Array, " batch"]:
    """As `scaled.edge_expectation`. An edge's marginal is p(from | to) * p(to).

    The edges into one label are formed at a time.
    """

    @jax.checkpoint
    def into(label: Array) -> Array:
        links, weights = (_arrange(x[..., label]) for x in (trellis.pairwise, values))
        origin = softmax(sources + valid(links), -1)
        return ((origin * weights).sum(-1) * targets[..., label]).sum(0)

    return jax.lax.map(into, jnp.arange(sources.shape[-1])).sum(0)
