"""A state graph's arcs as lists, in the form that its kernel reads in either direction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.state_graph.graph import Graph


class Arcs(NamedTuple):
    """The arcs that enter node n are the `degrees[n]` entries from `firsts[n]` on.

    Nodes are the states and then the junctions. There is one graph, or one for each example.
    """

    origins: Int[Array, "graphs arcs"]
    weights: Float[Array, "graphs arcs"]
    firsts: Int[Array, "graphs nodes"]
    degrees: Int[Array, "graphs nodes"]


def junctions(graph: Graph) -> int:
    """How many junctions the graph's arcs can come from."""
    return 0 if graph.sources is None or graph.feeders.size == 0 else graph.feeders.shape[2]


def _listed(*groups: tuple[Array, Array, int]) -> Arcs:
    """From groups of origins and weights [graphs, arcs, nodes], each with the origins' limit."""
    graphs = max(len(x) for group in groups for x in group[:2])
    parts = []
    for origins, weights, limit in groups:
        _, degree, nodes = weights.shape
        exists = (origins >= 0) & (origins < limit)
        arcs = jnp.where(exists, origins, 0).astype(jnp.int32), jnp.where(exists, weights, -jnp.inf)
        flat = (jnp.broadcast_to(x, (graphs, degree, nodes)).mT.reshape(graphs, -1) for x in arcs)
        parts.append((*flat, jnp.full((graphs, nodes), degree, jnp.int32)))
    origins, weights, degrees = (jnp.concatenate(x, 1) for x in zip(*parts, strict=True))
    return Arcs(origins, weights, degrees.cumsum(1, jnp.int32) - degrees, degrees)


def _band(graph: Graph, direction: int) -> Int[Array, "1 arcs states"]:
    _, arcs, states = graph.weights.shape
    return jnp.arange(states)[None, None] - direction * jnp.arange(arcs)[None, :, None]


def forward(graph: Graph) -> Arcs:
    """The graph's own arcs."""
    states = graph.weights.shape[2]
    sources = _band(graph, 1) if graph.sources is None else graph.sources
    groups = [(sources, graph.weights, states + junctions(graph))]
    if junctions(graph):
        groups.append((graph.feeders, graph.feeder_weights, states))
    return _listed(*groups)


def backward(graph: Graph) -> Arcs:
    """Every arc turned around. Any number may leave a node, so in general they must be sorted."""
    if graph.sources is None:
        rows = [shifted(x, arc, 1) for arc, x in enumerate(jnp.unstack(graph.weights, axis=1))]
        return _listed((_band(graph, -1), jnp.stack(rows, 1), graph.weights.shape[2]))
    return jax.vmap(_turned)(forward(graph))


def _turned(arcs: Arcs) -> Arcs:
    """One graph's arcs, grouped by their origin. Those of weight -inf go last, in no group."""
    nodes = len(arcs.degrees)
    numbers = jnp.arange(nodes + 1, dtype=jnp.int32)
    targets = jnp.repeat(numbers[:-1], arcs.degrees, total_repeat_length=len(arcs.origins))
    keys = jnp.where(arcs.weights == -jnp.inf, nodes, arcs.origins)
    keys, targets, weights = jax.lax.sort((keys, targets, arcs.weights), num_keys=1)
    bounds = jnp.searchsorted(keys, numbers, method="scan_unrolled").astype(jnp.int32)
    return Arcs(targets, weights, bounds[:-1], jnp.diff(bounds))
