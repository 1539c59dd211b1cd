"""Training for any loss on whole labellings, over samples or over a k-best list."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hybrid_jax.structures.calls import public
from hybrid_jax.structures.logspace import softmax, unless_forbidden
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import aligned, log_prob, sample, top_k

Loss = Callable[[Int[Array, " variables"], Int[Array, " variables"]], ArrayLike]


def apply_loss(
    loss: Loss,
    predicted: Int[Array, "*#batch variables"],
    true: Int[Array, "*#batch variables"],
    dtype: DTypeLike,
) -> Float[Array, "*batch"]:
    """`loss` of each pair of labellings."""
    one = jax.ShapeDtypeStruct(true.shape[-1:], true.dtype)
    if (shape := jax.eval_shape(lambda x: jnp.asarray(loss(x, x)), one).shape) != ():
        raise ValueError(f"loss returns shape {shape}, which does not fit (): it must be a scalar.")
    each = jnp.vectorize(lambda a, b: jnp.asarray(loss(a, b)), signature="(t),(t)->()")
    return each(predicted, true).astype(dtype)


@public(static=["loss", "n"])
def sampled_risk(
    key: PRNGKeyArray, structure: Structure, labels: ArrayLike, loss: Loss, n: int
) -> Float[Array, "*batch"]:
    """The expected loss of a labelling drawn from the structure, estimated from n samples.

    The value and its derivatives are unbiased. Each sample is measured against the mean loss of
    the others, which takes most of the variance out of the gradient (Kool et al. 2019).

    Args:
        key: for the samples.
        structure: the model's distribution.
        labels: int [..., variables], the true labellings.
        loss: any traceable `loss(predicted, true)` of two labellings, which hold -1 under the mask.
            Pass the same function object each time, or each call compiles again.
        n: the number of samples, at least 2.

    Returns:
        Each example's risk; 0 for an empty one.

    >>> p = hj.Chain(jnp.zeros((1, 2)), jnp.zeros((2, 2)))
    >>> risk = sampled_risk(jax.random.key(0), p, jnp.array([0]), hj.mbr.edit_distance, 1000)
    >>> round(float(risk), 1)
    0.5
    """
    if n < 2:
        raise ValueError(f"n must be at least 2, so that samples can be compared, not {n}.")
    structure, labels = aligned(structure, labels)
    samples = sample(key, structure, n)
    losses = _losses(loss, structure, samples, labels)
    advantages = (losses - losses.mean(0, keepdims=True)) * (n / (n - 1))

    # p(sample) over a frozen copy of itself is 1, and has the derivatives that the estimate needs.
    log_p = log_prob(structure, structure.filled(samples))
    log_p = jnp.where(log_p == -jnp.inf, 0, log_p)
    changes = jnp.expm1(log_p - jax.lax.stop_gradient(log_p))
    return unless_forbidden((losses + advantages * changes).mean(0), structure.score(labels))


@public(static=["loss", "k"])
def k_best_risk(
    structure: Structure, labels: ArrayLike, loss: Loss, k: int
) -> Float[Array, "*batch"]:
    """The expected loss over the k best labellings, with their probabilities scaled to sum to 1.

    It needs no random numbers, and is the exact risk once k covers every labelling (Smith and
    Eisner 2006).

    Args:
        structure: the model's distribution.
        labels: int [..., variables], the true labellings.
        loss: as for `sampled_risk`.
        k: the length of the list. With 1 the gradient is 0.

    Returns:
        Each example's risk; 0 for an empty one.

    >>> p = hj.Chain(jnp.log(jnp.array([[3.0, 1.0, 0.5]])), jnp.zeros((3, 3)))
    >>> round(float(k_best_risk(p, jnp.array([0]), hj.mbr.edit_distance, 2)), 3)
    0.25
    """
    structure, labels = aligned(structure, labels)
    candidates, scores = top_k(structure, k)
    risk = (softmax(scores, 0) * _losses(loss, structure, candidates, labels)).sum(0)
    return unless_forbidden(risk, structure.score(labels))


def _losses(
    loss: Loss,
    structure: Structure,
    candidates: Int[Array, "n *batch variables"],
    labels: Int[Array, "*batch variables"],
) -> Float[Array, "n *batch"]:
    """Each candidate's loss, and 0 for one that is empty or missing, whatever `loss` says of it."""
    true = jnp.where(structure.kept(), labels, -1).astype(candidates.dtype)
    losses = apply_loss(loss, candidates, true[None], structure.dtype)
    return jnp.where((candidates >= 0).any(-1), losses, 0)
