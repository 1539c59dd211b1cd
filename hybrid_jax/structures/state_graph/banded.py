"""The best path through the graph of a transcript, however long the recording is.

An hour of speech has 360,000 frames, and its transcript 160,000 states, so the whole trellis is
too large to visit. But the best path stays near the state that is best at each frame, and only a
band of states around that one is followed. The way forward keeps one message for each block of
frames. The way back finds each block's path again, as that of a small `StateGraph`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from hybrid_jax.structures import kernels
from hybrid_jax.structures.arrays import pick, shifted
from hybrid_jax.structures.state_graph.graph import Graph
from hybrid_jax.structures.state_graph.structure import StateGraph

BAND = 8192  # states, which are about three minutes of speech
_BLOCK = 256  # frames, after which the band moves
_WIDENINGS = (1, 4)  # of the band, where a narrower one has lost every path to the end
_FEWEST = 512  # frames or states to which an axis is padded, so that few shapes are compiled


def best_path(scores: NDArray[np.floating], graph: Graph, band: int = BAND) -> NDArray[np.int32]:
    """The state at each frame; all -1 if there is no path.

    It is exact for a graph of up to `band` states. For a larger one it is exact as long as the best
    path never strays half a band from the best state so far.

    Args:
        scores: [frames, outputs], with no NaN or +inf.
        graph: One built graph with no junction, in which no arc leads to an earlier state.
        band: How many states are followed at once.
    """
    scores, states = np.asarray(scores, np.float32), len(graph.outputs)
    for size in (band * x for x in _WIDENINGS):
        if states <= size:
            return _exact(scores, _part(graph, 0, padded_size(states)), padded_size(len(scores)))
        if (path := _banded(scores, _near_arcs_first(graph), size))[0] >= 0:
            break
    return path


def padded_size(size: int) -> int:
    """A power of two or, for a large size, one of four steps between two of them."""
    step = max(_FEWEST, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step


def _part(graph: Graph, first: int, size: int) -> Graph:
    """So many states from `first`, with the arcs among them. Any past the end are unreachable."""

    def cut(x: NDArray[np.generic], fill: float) -> NDArray[np.generic]:
        x = x[..., first : first + size]
        margins = [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])]
        return np.pad(x, margins, constant_values=fill)

    sources = cut(graph.sources, first).astype(np.int32) - np.int32(first)
    weights = np.where(sources < 0, np.float32(-np.inf), cut(graph.weights, -np.inf))
    start, end = cut(graph.start, -np.inf), cut(graph.end, -np.inf)
    return Graph(cut(graph.outputs, 0), start, end, weights, np.maximum(sources, 0))


@jax.jit
def _argmax(scores: Array, graph: Graph, length: Array) -> Int[Array, " frames"]:
    return StateGraph(scores, graph, length).argmax()


def _exact(scores: NDArray[np.float32], graph: Graph, frames: int) -> NDArray[np.int32]:
    padded = np.pad(scores, ((0, frames - len(scores)), (0, 0)))
    return np.asarray(_argmax(padded, graph, np.int32(len(scores))))[: len(scores)]


def _near_arcs_first(graph: Graph) -> Graph:
    """The same graph, where each state's first arcs are its loop and that from the state before."""
    state = np.arange(len(graph.outputs), dtype=np.int32)
    back = state - graph.sources
    near = [np.where(back == x, graph.weights, -np.inf).max(0) for x in (0, 1)]
    far = np.where(back > 1, graph.weights, -np.inf)
    order = np.argsort(-far, 0)[: (far > -np.inf).sum(0).max()]
    weights, sources = (np.take_along_axis(x, order, 0) for x in (far, graph.sources))
    return graph._replace(
        weights=np.vstack([*near, weights]), sources=np.vstack([state, state - 1, sources])
    )


@jax.jit
def _through(scores: Float[Array, "frames outputs"], graph: Graph) -> Float[Array, " states"]:
    """The best score with which each state is entered after these frames, from `graph.start`.

    The graph has its `_near_arcs_first`, so that most arcs need no gather.
    """

    def step(message: Array, frame: Array) -> tuple[Array, None]:
        alpha = jax.lax.optimization_barrier(message + pick(frame, graph.outputs))
        origins = alpha, shifted(alpha, -1, 0), *(pick(alpha, x) for x in sources)
        return functools.reduce(kernels.larger, map(jnp.add, origins, weights)), None

    sources, weights = list(graph.sources[2:]), list(graph.weights)
    scan = kernels.scan if kernels.available(scores) else jax.lax.scan
    return scan(step, graph.start, scores)[0]


def _banded(scores: NDArray[np.float32], graph: Graph, band: int) -> NDArray[np.int32]:
    blocks = np.split(scores, range(_BLOCK, len(scores), _BLOCK))
    nowhere = np.full(len(scores), -1, np.int32)
    firsts, messages = [0], [graph.start[:band]]
    for block in blocks[:-1]:
        part = _part(graph, firsts[-1], band)._replace(start=messages[-1])
        message = np.asarray(_through(block, part))
        if (peak := message.max()) == -np.inf:
            return nowhere
        room = len(graph.outputs) - band - firsts[-1]
        move = int(np.clip(message.argmax() - band // 2, 0, room))
        firsts.append(firsts[-1] + move)
        messages.append(np.pad(message[move:] - peak, (0, move), constant_values=-np.inf))

    # The lowest state with an arc into each state or into any later one.
    origins = np.where(graph.weights > -np.inf, graph.sources, len(graph.outputs)).min(0)
    lowest = np.minimum.accumulate(np.minimum(origins, np.arange(len(origins)))[::-1])[::-1]
    paths, end = [], graph.end
    for block, first, message in zip(blocks[::-1], firsts[::-1], messages[::-1], strict=True):
        if not len(ends := first + np.flatnonzero(end[first : first + band] > -np.inf)):
            return nowhere
        low = functools.reduce(lambda state, _: lowest[state], range(_BLOCK), ends[0])
        size = min(padded_size(int(ends[-1] - low) + 1), band)
        skipped = max(int(ends[-1]) + 1 - size - first, 0)
        part = _part(graph._replace(end=end), first + skipped, size)
        path = _exact(block, part._replace(start=message[skipped : skipped + size]), _BLOCK)
        if path[0] < 0:
            return nowhere
        paths.append(path + np.int32(first + skipped))
        end, state = np.full_like(graph.end, -np.inf), paths[-1][0]
        np.maximum.at(end, graph.sources[:, state], graph.weights[:, state])
    return np.concatenate(paths[::-1])
