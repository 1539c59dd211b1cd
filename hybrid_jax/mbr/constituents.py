"""Exact MBR for trees of labelled spans."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.queries import support
from hybrid_jax.structures.trees import SpanTree


@public(static=["null_label"])
def brackets(
    tree: SpanTree,
    *,
    null_label: int | None = None,
    false_cost: ArrayLike = 1.0,
    miss_cost: ArrayLike = 1.0,
) -> Int[Array, "*batch pairs"]:
    """The tree with the fewest expected false and missed labelled brackets (Goodman 1996).

    Args:
        tree: the posterior over true trees.
        null_label: the label of spans that only make a tree binary, and do not count as brackets.
        false_cost: for each predicted bracket that the true tree lacks.
        miss_cost: for each true bracket that the prediction lacks. Without a null label all trees
            have equally many brackets, so the two costs make no difference.

    Returns:
        Labellings, which `tree.brackets` turns into lists of spans.

    >>> p = hj.SpanTree(jnp.log(jnp.array([[[0.45, 0.35, 0.2]]])))  # one word and three labels
    >>> p.brackets(brackets(p)), p.brackets(brackets(p, null_label=2))
    ([(0, 0, 0)], [(0, 0, 2)])
    """
    if not isinstance(tree, SpanTree):
        raise TypeError(f"brackets takes a SpanTree, not a {type(tree).__name__}.")
    absent = tree.shape[-1] - 1
    if null_label is not None and not 0 <= null_label < absent:
        raise ValueError(f"null_label must lie in 0..{absent - 1}, but is {null_label}.")
    false_cost = checks.as_scalar("false_cost", false_cost, tree.dtype)
    miss_cost = checks.as_scalar("miss_cost", miss_cost, tree.dtype)

    marginals, label = jax.lax.stop_gradient(tree).marginals(), jnp.arange(absent + 1)
    counts = (label != absent) & (label != (absent if null_label is None else null_label))
    gains = miss_cost * marginals - false_cost * (1 - marginals)
    return support(tree).add_unary(jnp.where(with_rank(counts, gains.ndim), gains, 0)).argmax()
