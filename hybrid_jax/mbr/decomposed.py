"""Exact MBR for losses that decompose like the model: expected losses become potentials."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from hybrid_jax.structures import costs
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.logspace import spoil, unless_forbidden
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import as_labels, support

FactorLosses = Sequence[ArrayLike | None] | None


@public("batch positions")
def zero_one(structure: Structure) -> Int[Array, "*batch variables"]:
    """The decoder for a loss of 1 on any wrong labelling: the most probable one.

    Args:
        structure: The posterior over true labellings.

    Returns:
        The labels, [*batch, variables].

    >>> zero_one(hj.Chain(np.eye(2), np.zeros((2, 2)))).tolist()
    [0, 1]
    """
    return jax.lax.stop_gradient(structure).argmax()


@public("batch positions", static=["constrained"], shows_failure=True)
def hamming(structure: Structure, *, constrained: bool = True) -> Int[Array, "*batch variables"]:
    """The labelling with the fewest expected wrong labels.

    Args:
        structure: The posterior over true labellings.
        constrained: If False, each variable takes its most probable label, even where the structure
            forbids those labels together.

    Returns:
        The labels, [*batch, variables].

    >>> p = hj.Chain(jnp.zeros((2, 2)), jnp.log(jnp.array([[0.4, 0.01], [0.3, 0.29]])))
    >>> zero_one(p), hamming(p)
    (Array([0, 0], dtype=int32), Array([1, 0], dtype=int32))
    """
    structure = jax.lax.stop_gradient(structure)
    marginals = structure.marginals()
    if constrained:
        return support(structure).add_unary(marginals).argmax()
    return _independently(marginals, marginals)


def _independently(gains: Array, marginals: Array) -> Array:
    # The marginals sum to 1, except under the mask, with no path (both 0) and for NaN.
    exists = (marginals.sum(-1) > 0.5) & ~jnp.isnan(gains).any(-1)
    return jnp.where(exists, jax.lax.argmax(gains, gains.ndim - 1, jnp.int32), -1)


def _factor_gains(
    structure: Structure, pairwise_loss: ArrayLike | None, factor_losses: FactorLosses
) -> list[Array] | None:
    """For each group of factors, minus the expected loss of each prediction of their variables."""
    if pairwise_loss is None and factor_losses is None:
        return None
    if pairwise_loss is not None and factor_losses is not None:
        raise ValueError("Give pairwise_loss or factor_losses, not both.")
    name, groups = "pairwise_loss", structure.factor_marginals()
    losses = [pairwise_loss] if factor_losses is None else factor_losses
    if len(losses) != len(groups):
        raise ValueError(f"factor_losses needs a table or None for each of {len(groups)} groups.")
    gains = []
    for number, (marginals, loss) in enumerate(zip(groups, losses, strict=True)):
        if loss is None:
            gains.append(jnp.zeros((), structure.dtype))
            continue
        states = marginals.shape[len(structure.shape) - 1 :]
        table = jnp.asarray(loss).astype(structure.dtype)
        if table.shape != states * 2:
            name = name if factor_losses is None else f"factor_losses[{number}]"
            raise ValueError(f"{name} has shape {table.shape}, which does not fit {states * 2}.")
        true = list(range(-len(states), 0))
        gains.append(-jnp.tensordot(marginals, table, (true, true), precision="highest"))
    return gains


def _unary_gains(
    structure: Structure, unary_loss: ArrayLike | None, factors: FactorLosses
) -> Array:
    """With neither `unary_loss` nor `factor_losses`, wrong labels are counted."""
    if unary_loss is None and factors is not None:
        return jnp.zeros(structure.shape, structure.dtype)
    return -costs.expected(structure, "unary_loss", unary_loss)


@public("batch positions", static=["constrained"])
def additive(
    structure: Structure,
    unary_loss: ArrayLike | None = None,
    pairwise_loss: ArrayLike | None = None,
    *,
    factor_losses: FactorLosses = None,
    constrained: bool = True,
) -> Int[Array, "*batch variables"]:
    """The labelling of least expected loss, for a finite loss that is a sum over labels and pairs.

    Args:
        structure: the posterior over true labellings.
        unary_loss: [K, K], indexed [predicted, true]. By default wrong labels are counted, unless
            there are `factor_losses`.
        pairwise_loss: [K, K, K, K], indexed [predicted from, predicted to, true from, true to].
        factor_losses: on a factor graph, a [predicted..., true...] table or None for each group.
        constrained: if False, labellings that the structure forbids may be chosen too.

    Returns:
        The labels, [*batch, variables].

    >>> p = hj.Chain(jnp.log(jnp.array([[0.8, 0.2]])), jnp.zeros((2, 2)))
    >>> additive(p, jnp.array([[0.0, 10.0], [1.0, 0.0]]))  # missing label 1 costs 10
    Array([1], dtype=int32)
    """
    structure = jax.lax.stop_gradient(structure)
    factors = _factor_gains(structure, pairwise_loss, factor_losses)
    unary = _unary_gains(structure, unary_loss, factor_losses)
    if not constrained and factors is None:
        unary = jnp.where(structure.in_range(), unary, -jnp.inf)
        return _independently(unary, structure.marginals())
    gains = (support(structure) if constrained else structure.map(jnp.zeros_like)).add_unary(unary)
    labels = (gains if factors is None else gains.add_factors(factors)).argmax()
    if constrained:
        return labels
    return jnp.where(jnp.isfinite(structure.log_partition())[..., None], labels, -1)


@public("batch")
def expected_loss(
    structure: Structure,
    predicted: ArrayLike,
    unary_loss: ArrayLike | None = None,
    pairwise_loss: ArrayLike | None = None,
    *,
    factor_losses: FactorLosses = None,
) -> Float[Array, "*batch"]:
    """The exact expected loss of any prediction, under the losses of `additive`.

    By default it is the expected number of wrong labels. For the 0-1 loss, take
    1 - exp(log_prob); for any other, `sampled_loss`.

    Args:
        structure: The posterior over true labellings.
        predicted: The labels to assess, [*batch, variables].
        unary_loss: [K, K], indexed [predicted, true].
        pairwise_loss: [K, K, K, K], indexed [predicted from, predicted to, true from, true to].
        factor_losses: On a factor graph, a [predicted..., true...] table or None for each group.

    Returns:
        The expected loss of each example, [*batch].

    >>> round(float(expected_loss(hj.Chain(np.log([[0.8, 0.2]]), 0.0), np.array([0]))), 3)
    0.2
    """
    predicted = as_labels(structure, predicted, "predicted")
    loss = -costs.total(structure, _unary_gains(structure, unary_loss, factor_losses), predicted)
    blank = structure.map(jnp.zeros_like)
    if (factors := _factor_gains(structure, pairwise_loss, factor_losses)) is not None:
        blank = blank.add_factors(factors)
    pairs = blank.score(predicted)  # NaN for a label out of range
    loss = spoil(loss - jnp.where(jnp.isfinite(pairs), pairs, 0), jnp.isnan(pairs))
    return unless_forbidden(loss, with_rank(structure.log_partition(), loss.ndim))
