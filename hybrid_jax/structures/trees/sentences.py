"""Running an algorithm that is written for one sentence on a batch, and differentiating it.

On a CPU the sentences take turns inside one kernel, whose loops stop at each sentence's own length,
so padding costs little. Such loops have no reverse derivative. A sum over trees therefore comes
twice: as a kernel that returns its marginals too, and as a plain `scan`, which serves other devices
and higher derivatives.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from hybrid_jax.structures import kernels

Posterior = tuple[Array, Array]  # log Z and its gradient

LANES = 48  # entries that a kernel takes side by side; XLA uses no SIMD on 32 or fewer
_WORKING_FLOATS = 2**22  # what the sentences that run side by side may keep, over all their steps


def fused(*arrays: Array) -> bool:
    """Whether a kernel takes this batch."""
    return kernels.available(arrays) and len(arrays[0]) > 0


def joining_vmap(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """A function of batches, for which an enclosing `vmap` only makes the batch larger."""
    joined = jax.custom_batching.custom_vmap(function)

    @joined.def_vmap
    def mapped(size: int, is_mapped: list[bool], *arrays: Array) -> tuple[PyTree, PyTree]:
        whole = [
            x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
            for x, has_axis in zip(arrays, is_mapped, strict=True)
        ]
        axes = whole[0].shape[:2]
        results = joined(*(jax.lax.collapse(x, 0, 2) for x in whole))
        results = jax.tree.map(lambda x: x.reshape(*axes, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return joined


def in_turn(function: Callable[..., PyTree], *arrays: Array) -> PyTree:
    """`function` of each sentence, in one kernel where those are available, or else by `vmap`."""
    if not fused(*arrays):
        return jax.vmap(function)(*arrays)
    kernel = kernels.as_one(lambda *batch: jax.lax.map(lambda one: function(*one), batch))
    return joining_vmap(kernel)(*arrays)


def in_groups(function: Callable[..., PyTree], floats: int, *arrays: Array) -> PyTree:
    """`function` of each sentence, a few at a time if each works with many `floats`."""
    group = max(_WORKING_FLOATS // floats, 1)
    if len(arrays[0]) <= group:
        return jax.vmap(function)(*arrays)
    return jax.lax.map(jax.checkpoint(lambda one: function(*one)), arrays, batch_size=group)


def log_partition(
    plain: Callable[[Array, Array], Float[Array, ""]],
    fast: Callable[[Array, Array], Posterior],
    scores: Float[Array, "batch ..."],
    lengths: Int[Array, " batch"],
) -> Float[Array, " batch"]:
    """Each sentence's log Z, differentiable to any order.

    Args:
        plain: log Z of one sentence, from its scores and its length, in differentiable JAX.
        fast: the same for a batch, with the gradient, by the CPU's kernels.
        scores: what both take. The last axis is as long as the longest sentence, or nearly.
        lengths: what both take.
    """
    if not fused(scores, lengths):
        return in_groups(plain, _floats(scores), scores, lengths)
    return _log_partition(plain, fast, scores, lengths)


def _floats(scores: Array) -> int:
    return scores.shape[-1] ** 3


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _log_partition(plain: Callable, fast: Callable, scores: Array, lengths: Array) -> Array:
    return fast(scores, lengths)[0]


@_log_partition.defjvp
def _log_partition_jvp(plain: Callable, fast: Callable, primals: tuple, tangents: tuple) -> tuple:
    # Differentiating a `scan` strips the custom rules from its body, but not those inside a
    # checkpoint. The first derivative removes the outer checkpoint, so the second needs another.
    checkpoint = partial(jax.checkpoint, prevent_cse=False)
    total, marginals = checkpoint(checkpoint(partial(_posterior, plain, fast)))(*primals)
    return total, (marginals * tangents[0]).sum(range(1, marginals.ndim))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _posterior(plain: Callable, fast: Callable, scores: Array, lengths: Array) -> Posterior:
    return fast(scores, lengths)


@_posterior.defjvp
def _posterior_jvp(plain: Callable, fast: Callable, primals: tuple, tangents: tuple) -> tuple:
    scores, lengths = primals

    def posterior(scores: Array) -> Posterior:
        return in_groups(jax.value_and_grad(plain), _floats(scores), scores, lengths)

    return jax.jvp(posterior, (scores,), tangents[:1])


def at(x: Array, *index: int | Array) -> Array:
    """x[index] for single indices, without the wrapping and the gathers that slow a kernel."""
    start = [jnp.asarray(i, jnp.int32) for i in (*index, *[0] * (x.ndim - len(index)))]
    rest = x.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    return jax.lax.dynamic_slice(x, start, sizes, allow_negative_indices=False).reshape(rest)


def block(x: Array, *index: int | Array) -> Float[Array, " lanes"]:
    """The `LANES` entries along the last axis that begin at `index`."""
    sizes = (1,) * (x.ndim - 1) + (LANES,)
    return jax.lax.dynamic_slice(x, index, sizes, allow_negative_indices=False).reshape(LANES)


def put(x: Array, value: ArrayLike, *index: int | Array) -> Array:
    """x with `value` written from `index` on. Unlike `x.at[index].set`, it is never a scatter."""
    start = [jnp.asarray(i, jnp.int32) for i in (*index, *[0] * (x.ndim - len(index)))]
    value = jnp.asarray(value, x.dtype)
    value = jax.lax.expand_dims(value, range(x.ndim - value.ndim))
    return jax.lax.dynamic_update_slice(x, value, start, allow_negative_indices=False)


def like(length: Array, state: PyTree) -> PyTree:
    """A loop's first state, marked for `shard_map` as varying between devices as `length` does."""
    return jax.tree.map(lambda x: jnp.where(length < 0, x, x), state)
