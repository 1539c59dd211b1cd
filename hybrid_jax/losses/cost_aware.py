"""Objectives that know what a mistake costs.

`cost` is [labels, labels], indexed [predicted, true] and summed over the variables. By default it
counts wrong labels.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from hybrid_jax.structures import checks, costs
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.logspace import excess, unless_forbidden
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import aligned, expected_unary, support


def _augmented(structure: Structure, labels: Array, cost: ArrayLike | None) -> Structure:
    return structure.add_unary(costs.against(structure, labels, cost))


@public("batch")
def hinge(
    structure: Structure, labels: ArrayLike, cost: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The structured hinge, max(score + cost) - score(labels) (Taskar et al. 2003).

    Args:
        structure: The model's scores.
        labels: The true labellings, [*batch, variables].
        cost: [labels, labels], indexed [predicted, true]. By default each wrong label costs 1.

    Returns:
        The loss of each example, [*batch].

    >>> float(hinge(hj.Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), jnp.array([0, 1, 0])))
    3.0
    """
    structure, labels = aligned(structure, labels)
    augmented = _augmented(structure, labels, cost)
    rival = augmented.score(augmented.filled(jax.lax.stop_gradient(augmented).argmax()))
    own = augmented.score(labels)  # an approximate search may find nothing as good
    return excess(jnp.where(rival < own, own, rival), structure.score(labels), clip=cost is None)


@public("batch")
def softmax_margin(
    structure: Structure, labels: ArrayLike, cost: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The softmax-margin loss, log sum exp(score + cost) - score(labels) (Gimpel and Smith 2010).

    Args:
        structure: The model's scores.
        labels: The true labellings, [*batch, variables].
        cost: [labels, labels], indexed [predicted, true]. By default each wrong label costs 1.

    Returns:
        The loss of each example, [*batch].

    >>> round(float(softmax_margin(hj.Chain(np.zeros((1, 2)), 0.0), np.array([0]))), 3)
    1.313
    """
    structure, labels = aligned(structure, labels)
    rivals = _augmented(structure, labels, cost).log_partition()
    return excess(rivals, structure.score(labels), clip=cost is None)


@public("batch")
def risk(
    structure: Structure, labels: ArrayLike, cost: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The expected cost of a labelling drawn from the structure.

    Args:
        structure: The model's distribution.
        labels: The true labellings, [*batch, variables].
        cost: [labels, labels], indexed [predicted, true]. By default each wrong label costs 1.

    Returns:
        The expected cost of each example, [*batch].

    >>> float(risk(hj.Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), jnp.array([0, 1, 0])))
    1.5
    """
    structure, labels = aligned(structure, labels)
    loss = expected_unary(structure, costs.against(structure, labels, cost))
    return unless_forbidden(loss, structure.score(labels))


@public("batch")
def soft_mbr(
    structure: Structure,
    labels: ArrayLike,
    cost: ArrayLike | None = None,
    *,
    temperature: ArrayLike = 1.0,
) -> Float[Array, "*batch"]:
    """The cost of the MBR decoder, softened so as to train through it (Stoyanov et al. 2011).

    The softened decoder draws an allowed labelling with probability proportional to
    exp(-expected cost / temperature). As the temperature falls it becomes `mbr.additive`.

    Args:
        structure: The model's distribution.
        labels: The true labellings, [*batch, variables].
        cost: [labels, labels], indexed [predicted, true]. By default each wrong label costs 1.
        temperature: A positive number; the lower it is, the harder the decoder's choice.

    Returns:
        The softened decoder's expected cost on each example, [*batch].

    >>> round(float(soft_mbr(hj.Chain(np.zeros((1, 2)), 0.0), np.array([0]))), 3)
    0.5
    """
    structure, labels = aligned(structure, labels)
    expected = costs.expected(structure, "cost", cost)
    temperature = checks.as_scalar("temperature", temperature, structure.dtype)
    return risk(support(structure).add_unary(-expected / temperature), labels, cost)
