"""Negative log-likelihoods: of a labelling, of a set of labellings, and of each label alone."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from hybrid_jax.structures import costs
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.logspace import clip_value, excess, unless_forbidden, zero_forbidden
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import aligned, log_prob, restrict


@public("batch", shows_failure=True)
def nll(structure: Structure, labels: ArrayLike) -> Float[Array, "*batch"]:
    """Negative log-likelihood of each labelling: log Z - score(labels).

    Its gradient is the marginals minus the labels' indicator.

    Args:
        structure: The model's distribution.
        labels: The true labellings, [*batch, variables].

    Returns:
        The loss of each example, [*batch].

    >>> round(float(nll(hj.Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), jnp.array([0, 1, 0]))), 3)
    2.079
    """
    return -log_prob(structure, labels)


@public("batch")
def partial_nll(structure: Structure, allowed: ArrayLike) -> Float[Array, "*batch"]:
    """The loss for labels that are only partly known: -log p(every label is an allowed one).

    Args:
        structure: The model's distribution.
        allowed: Booleans [*batch, variables, labels]. An unknown label has a row that is all True.

    Returns:
        The loss of each example, [*batch].

    >>> allowed = jnp.array([[True, False], [True, True]])
    >>> round(float(partial_nll(hj.Chain(jnp.zeros((2, 2)), jnp.zeros((2, 2))), allowed)), 3)
    0.693
    """
    return excess(structure.log_partition(), restrict(structure, allowed).log_partition())


@public("batch")
def marginal_nll(
    structure: Structure, labels: ArrayLike, *, weights: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The sum over variables of -log p(label), each under its own marginal (Kakade et al. 2002).

    Args:
        structure: The model's distribution.
        labels: The true labellings, [*batch, variables].
        weights: How much a variable counts, by its true label, [labels]. By default each counts 1.

    Returns:
        The loss of each example, [*batch].

    >>> round(float(marginal_nll(hj.Chain(np.zeros((1, 2)), 0.0), np.array([0]))), 3)
    0.693
    """
    structure, labels = aligned(structure, labels)
    inside = jnp.clip(labels, 0, structure.shape[-1] - 1)  # `score` answers for the others
    terms = -zero_forbidden(structure.log_marginals(inside))
    if weights is not None:
        terms *= costs.as_table(structure, "weights", weights, 1)[inside]
    loss = jnp.where(structure.kept(), clip_value(terms), 0).sum(-1)
    return unless_forbidden(loss, structure.score(labels))
