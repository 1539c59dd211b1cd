"""How often a path is expected to take each edge, from the messages in log space."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybrid_jax.structures.chain import exact


class Edges(NamedTuple):
    """The edges of a chain whose positions share one table."""

    sources: Float[Array, "batch edges labels"]  # log alpha before each edge, up to a constant
    targets: Float[Array, "batch edges labels"]  # the marginals after it; 0 if there is no edge
    pairwise: Float[Array, "#batch 1 labels labels"]

    NEVER_COPIED = "pairwise"  # type: ignore[misc]


def counts(edges: Edges) -> Float[Array, "batch 1 labels labels"]:
    """The edges' marginals, summed over the positions."""
    by_time = edges.sources.swapaxes(0, 1), edges.targets.swapaxes(0, 1)

    def total(values: Array) -> Array:
        # Of a trellis, it reads only `pairwise`.
        return exact.edge_expectation(edges, *by_time, values).sum()  # type: ignore[arg-type]

    shape = len(edges.sources), *edges.pairwise.shape[1:]
    return jax.grad(total)(jnp.zeros(shape, edges.sources.dtype))
