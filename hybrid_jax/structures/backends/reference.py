"""Every task as plain `scan`s: what the other back ends must agree with, and what a TPU runs."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from hybrid_jax.structures import lattice, segments
from hybrid_jax.structures.chain import edges, sampling, sums, viterbi
from hybrid_jax.structures.chain.trellis import Layout
from hybrid_jax.structures.state_graph import recursion as graph

MAPPABLE = True


def with_gradient(
    log_partition: Callable[[PyTree], Array], problem: PyTree
) -> tuple[Float[Array, " batch"], dict[str, Array]]:
    """log Z, and its gradient for each of the problem's `POTENTIALS`, by differentiating."""
    potentials = {name: getattr(problem, name) for name in problem.POTENTIALS}
    total, pull_back = jax.vjp(lambda x: log_partition(problem._replace(**x)), potentials)
    return total, pull_back(jnp.ones_like(total))[0]


chain_log_partition = partial(sums.log_partition, axes=Layout())
chain_posterior = partial(sums.posterior, axes=Layout())
chain_filtered = partial(sums.filtered, axes=Layout())
chain_counts = edges.counts
chain_argmax = partial(viterbi.argmax, axes=Layout())
chain_top_k = partial(viterbi.top_k, axes=Layout())
chain_sample = partial(sampling.sample, axes=Layout())

graph_log_partition = graph.log_partition
graph_gradient = partial(with_gradient, graph.log_partition)
graph_argmax = graph.argmax

lattice_log_partition = lattice.log_partition
lattice_gradient = partial(with_gradient, lattice.log_partition)

segments_log_partition = segments.log_partition
segments_gradient = partial(with_gradient, segments.log_partition)
segments_argmax = segments.argmax
