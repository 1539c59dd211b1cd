"""MBR under any loss on whole labellings, over samples or a k-best list."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hybrid_jax.losses.sampled import Loss, apply_loss
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.logspace import softmax, spoil, unless_forbidden
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import as_labels, sample, top_k


def _risks(
    loss: Loss,
    candidates: Int[Array, "m *batch variables"],
    evidence: Int[Array, "n *batch variables"],
    weights: Float[Array, "n *batch"],
) -> Float[Array, "m *batch"]:
    """Each candidate's weighted loss. One at a time, so memory grows with n and not with m * n."""

    def risk(candidate: Array) -> Array:
        losses = apply_loss(loss, candidate[None], evidence, weights.dtype)
        return jnp.where(weights > 0, weights * losses, 0).sum(0)

    return jax.lax.map(risk, candidates)


def _least_risk(loss: Loss, labellings: Array, weights: Array) -> Array:
    risks = jnp.where(weights >= 0, _risks(loss, labellings, labellings, weights), jnp.inf)
    best = jnp.take_along_axis(labellings, risks.argmin(0)[None, ..., None], 0)[0]
    return jnp.where(jnp.isnan(risks).any(0)[..., None], -1, best)


@public(static=["loss", "n"])
def sampled(
    key: PRNGKeyArray, structure: Structure, loss: Loss, n: int
) -> Int[Array, "*batch variables"]:
    """Of n samples, choose the one with the least mean loss against all n.

    Args:
        key: A JAX random key.
        structure: Any structure that can be sampled.
        loss: Any traceable `loss(predicted, true)` between two labellings, which hold -1 under the
            mask. Pass the same function object each time, or each call compiles again.
        n: The number of samples.

    Returns:
        The chosen labels, [*batch, variables].

    >>> p = hj.Chain(20 * np.eye(3), np.zeros((3, 3)))
    >>> sampled(jax.random.key(0), p, hj.mbr.edit_distance, 4).tolist()
    [0, 1, 2]
    """
    samples = sample(key, structure, n)
    return _least_risk(loss, samples, jnp.ones(samples.shape[:-1], structure.dtype))


@public(static=["loss", "k"])
def reranked(structure: Structure, loss: Loss, k: int) -> Int[Array, "*batch variables"]:
    """Of the k best labellings, choose the one with the least expected loss against all k.

    Args:
        structure: Any structure that has `top_k`.
        loss: Any traceable `loss(predicted, true)`, as for `sampled`.
        k: The number of labellings. Each is weighed by its probability.

    Returns:
        The chosen labels, [*batch, variables].

    >>> reranked(hj.Chain(2 * np.eye(3), np.zeros((3, 3))), hj.mbr.edit_distance, 4).tolist()
    [0, 1, 2]
    """
    labellings, scores = top_k(jax.lax.stop_gradient(structure), k)
    return _least_risk(loss, labellings, jnp.where(scores > -jnp.inf, softmax(scores, 0), -1))


@public(static=["loss", "n"])
def sampled_loss(
    key: PRNGKeyArray, structure: Structure, predicted: ArrayLike, loss: Loss, n: int
) -> Float[Array, "*batch"]:
    """Estimate the expected loss of any prediction from samples.

    Args:
        key: A JAX random key.
        structure: Any structure that can be sampled.
        predicted: Labels, [*batch, variables].
        loss: Any traceable `loss(predicted, true)`, as for `sampled`.
        n: The number of samples.

    Returns:
        The mean loss over the samples, [*batch].

    >>> p = hj.Chain(20 * np.eye(3), np.zeros((3, 3)))
    >>> float(sampled_loss(jax.random.key(0), p, np.array([0, 1, 1]), hj.mbr.edit_distance, 4))
    1.0
    """
    predicted = as_labels(structure, predicted, "predicted")
    structure = jax.lax.stop_gradient(structure.with_batch_rank(predicted.ndim - 1))
    kept = structure.kept()
    chosen = jax.nn.one_hot(predicted, structure.shape[-1], dtype=bool)
    wrong = (kept & ~(chosen & structure.in_range()).any(-1)).any(-1)
    samples = jnp.broadcast_to(sample(key, structure, n), (n, *predicted.shape))
    weights = jnp.full(samples.shape[:-1], 1 / n, structure.dtype)
    risk = _risks(loss, jnp.where(kept, predicted, -1)[None], samples, weights)[0]
    return spoil(unless_forbidden(risk, structure.log_partition()), wrong)
