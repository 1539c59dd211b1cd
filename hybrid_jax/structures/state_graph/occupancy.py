"""The gradient of a graph's log Z as one CPU kernel, which takes the examples in turn.

One example's trellis stays in the cache, where a whole batch's would have to be mapped afresh at
every call. The forward pass is that of `recursion`, and keeps how much each arc brought to its
node. The way back only hands each node's probability to its arcs in those proportions, so it needs
no `exp` or `log`, and whatever underflows there is too small to matter.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybrid_jax.structures import kernels, shares
from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.kernels import FUSED
from hybrid_jax.structures.logspace import zero_forbidden
from hybrid_jax.structures.state_graph import recursion
from hybrid_jax.structures.state_graph.graph import Graph
from hybrid_jax.structures.state_graph.recursion import Paths


def gradient(paths: Paths) -> tuple[Float[Array, " batch"], dict[str, Array]] | None:
    """log Z and its gradient; None for a node with many arcs, or a trellis too large to keep."""
    graph, (batch, frames, _) = paths.graph, paths.scores.shape
    arcs = max(graph.weights.shape[1], graph.feeders.shape[1])
    if arcs > recursion.FEW_ARCS or not 0 < frames * paths.states <= recursion.WHOLE_TRELLIS:
        return None
    if graph.outputs is not None:
        graph = _in_whole_vectors(graph)
    graph = jax.tree.map(lambda x: jnp.broadcast_to(x, (batch, *x.shape[1:])), graph)
    last, shifts, occupancy = kernels.in_turn(_example, paths.scores, graph, paths.lengths)
    return jnp.where(paths.lengths > 0, last + shifts.sum(1), 0), {"scores": occupancy}


def _in_whole_vectors(graph: Graph) -> Graph:
    """With unreachable states to fill the last SIMD vector, or each leftover would cost a whole."""
    states = graph.start.shape[1]
    extra = kernels.in_whole_vectors(states) - states

    def padded(x: Array, fill: float) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)], constant_values=fill)

    sources = graph.sources
    if sources is not None:  # junctions are numbered after the states
        sources = padded(jnp.where(sources < states, sources, sources + extra), 0)
    weights = {name: padded(getattr(graph, name), -jnp.inf) for name in ("start", "end", "weights")}
    return graph._replace(outputs=padded(graph.outputs, 0), sources=sources, **weights)


def _example(
    scores: Float[Array, "frames outputs"], graph: Graph, length: Array
) -> tuple[Array, Float[Array, " frames"], Float[Array, "frames outputs"]]:
    """Two parts of log Z, which add up to it, and the probability of each output at each frame."""
    (frames, outputs), states, junctions = scores.shape, len(graph.start), graph.feeders.shape[1]

    margin = len(graph.weights) - 1 if graph.sources is None else 0

    def arriving(nodes: Array, sources: Array | None, weights: Array) -> tuple[Array, list[Array]]:
        if sources is None:
            arcs = [nodes[margin - arc :][:states] for arc in range(len(weights))]
        else:
            arcs = list(nodes.at[sources].get(mode="promise_in_bounds"))
        return shares.log_add([x + weight for x, weight in zip(arcs, weights, strict=True)])

    def forward(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (message, nodes), (unary, frame) = carry, inputs
        if graph.outputs is not None:
            unary = unary.at[graph.outputs].get(mode="promise_in_bounds")
        shift = FUSED.peak(message + unary, 0)
        alpha = (unary - shift) + message
        nodes = kernels.written(nodes, alpha, margin)
        fed: list[Array] = []
        if junctions:
            through, fed = arriving(nodes, graph.feeders, graph.feeder_weights)
            nodes = kernels.written(nodes, through, states)
        following, brought = arriving(nodes, graph.sources, graph.weights)
        return (jnp.where(frame + 1 < length, following, alpha), nodes), (shift[0], brought, fed)

    def backward(later: Array, inputs: tuple) -> tuple[Array, Array]:
        brought, fed, frame = inputs
        here = _handed_back(later, brought, graph.sources, states + junctions)
        if junctions:
            here = here[:states] + _handed_back(here[states:], fed, graph.feeders, states)
        here = jnp.where(frame + 1 < length, here, later)
        return here, jnp.where(frame < length, here, 0)

    numbers = jnp.arange(frames, dtype=jnp.int32)
    nodes = jnp.full_like(scores, -jnp.inf, shape=margin + states + junctions)
    (last, _), (shifts, *kept) = jax.lax.scan(forward, (graph.start, nodes), (scores, numbers))
    shift = FUSED.peak(last + graph.end, 0)
    endings = (graph.end - shift) + last
    total = FUSED.logsumexp(endings, 0)
    ending = jnp.exp(endings - zero_forbidden(total))
    _, occupancy = jax.lax.scan(backward, ending, (*kept, numbers), reverse=True)
    if graph.outputs is not None:
        occupancy = kernels.add_at(occupancy, graph.outputs, outputs)
    return total + shift[0], shifts, occupancy


def _handed_back(
    probability: Array, brought: list[Array], sources: Array | None, nodes: int
) -> Float[Array, " nodes"]:
    """The probability of each node that the arcs leave, from that of the nodes that they enter."""
    flows = shares.shared_out(probability, brought)
    if sources is not None:
        return kernels.add_at(jnp.concatenate(flows), sources.ravel(), nodes)
    return sum((shifted(flow, arc, 0) for arc, flow in enumerate(flows[1:], 1)), flows[0])
