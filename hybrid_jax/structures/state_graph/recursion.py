"""The recursion over a state graph's frames: its sum over paths, and its best path.

A frame's scores are spread over the states only as they are needed. A large trellis is taken in
blocks of sqrt(frames), of which only the first message is kept, and the way back computes each
block again. So memory grows with sqrt(frames) * states, and the results are the same.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from hybrid_jax.structures import traceback
from hybrid_jax.structures.arrays import pick, shifted, with_rank
from hybrid_jax.structures.kernels import PLAIN, Loops
from hybrid_jax.structures.logspace import log_add
from hybrid_jax.structures.state_graph.graph import Graph

WHOLE_TRELLIS = 2**24  # the most (example, frame, state) cells that are held at once
_FEW_OUTPUTS = 256  # up to which a matrix product is faster than a gather and its scatter back
FEW_ARCS = 8  # up to which the arcs into a state are written out, so that XLA fuses them


class Paths(NamedTuple):
    """A batch of graphs with their scores, none of which is NaN or +inf.

    The graph's arrays have a batch axis, of size 1 where examples share them. Its `outputs` are in
    range, or None if the scores have a column for each state. There is at least one frame, and the
    scores are 0 past each length.
    """

    scores: Float[Array, "batch frames outputs"]
    graph: Graph
    lengths: Int[Array, " batch"]

    @property
    def POTENTIALS(self) -> tuple[str, ...]:
        """The arrays whose gradient a back end supplies."""
        return ("scores",)

    @property
    def states(self) -> int:
        """How many states the graph has."""
        return self.graph.start.shape[1]

    def kept(self) -> Bool[Array, "batch frames"]:
        """The frames within each length."""
        return jnp.arange(self.scores.shape[1])[None] < self.lengths[:, None]

    def block_size(self) -> int:
        """How many frames are taken at once."""
        batch, frames, _ = self.scores.shape
        return frames if batch * frames * self.states <= WHOLE_TRELLIS else math.isqrt(frames)


def emitted(scores: Array, outputs: Array | None) -> Float[Array, "*batch frames states"]:
    """scores[..., outputs], for outputs in range and scores that are not NaN or +inf."""
    if outputs is None or scores.shape[-1] > _FEW_OUTPUTS:
        return _gathered(scores, outputs)
    # The product only multiplies by 0 and 1, so the most negative float carries -inf exactly.
    lowest = jnp.finfo(scores.dtype).min
    selection = jax.nn.one_hot(outputs, scores.shape[-1], dtype=scores.dtype, axis=-2)
    finite = jnp.where(scores == -jnp.inf, lowest, scores)
    chosen = jnp.matmul(finite, selection, precision="highest")
    return jnp.where(chosen == lowest, -jnp.inf, chosen)


def _gathered(scores: Array, outputs: Array | None) -> Array:
    if outputs is None:
        return scores
    return jnp.take_along_axis(scores, outputs[..., None, :], -1, mode="promise_in_bounds")


def arcs_into(nodes: Array, sources: Array | None, weights: Array) -> list[Array]:
    """For each of the arcs that enter a node, its source's value plus its weight."""
    example, arcs = jnp.arange(len(nodes))[:, None], range(weights.shape[1])
    if sources is None:
        return [shifted(nodes, -arc, 1, -jnp.inf) + weights[:, arc] for arc in arcs]
    return [pick(nodes, example, sources[:, arc]) + weights[:, arc] for arc in arcs]


def _message(graph: Graph, alpha: Array, loops: Loops, best: bool) -> Array:
    """What reaches each state from the frame before: the sum over its arcs, or else the best."""

    def arriving(nodes: Array, sources: Array | None, weights: Array) -> Array:
        if weights.shape[1] > FEW_ARCS and sources is not None:
            arcs = pick(nodes, jnp.arange(len(nodes))[:, None, None], sources) + weights
            return loops.maximum(arcs, 1) if best else loops.logsumexp(arcs, 1)
        each = arcs_into(nodes, sources, weights)
        return functools.reduce(jnp.maximum, each) if best else log_add(*each)

    if graph.feeders.size:
        alpha = jnp.concatenate([alpha, arriving(alpha, graph.feeders, graph.feeder_weights)], 1)
    return arriving(alpha, graph.sources, graph.weights)


class _Sweep(NamedTuple):
    alpha: Float[Array, "frames batch states"]  # each frame's peaks at 0
    shifts: Float[Array, "frames batch"]  # what was taken from it


def _sweep(
    paths: Paths, loops: Loops, best: bool, message: Array, block: tuple[Array, Array]
) -> tuple[Array, _Sweep]:
    """Pass a message through a block of frames. Past an example's end, it is the last alpha."""
    scores, frames = block

    def step(message: Array, inputs: tuple[Array, Array]) -> tuple[Array, _Sweep]:
        unary, goes_on = inputs
        shift = loops.peak(message + unary, 1)
        alpha = (unary - shift) + message  # large terms cancel first, so that small ones survive
        following = _message(paths.graph, alpha, loops, best)
        return jnp.where(goes_on[:, None], following, alpha), _Sweep(alpha, shift[:, 0])

    unary = (_gathered if best else emitted)(scores, paths.graph.outputs).swapaxes(0, 1)
    return loops.scan(step, message, (unary, frames[:, None] + 1 < paths.lengths[None]))


def _first_message(paths: Paths) -> Array:
    return jnp.broadcast_to(paths.graph.start, (len(paths.scores), paths.states))


def _blocks(paths: Paths, size: int) -> tuple[Array, Int[Array, "blocks size"]]:
    """The scores [blocks, batch, size, outputs], and the frames' numbers."""
    batch, frames, outputs = paths.scores.shape
    count = -(-frames // size)
    scores = jnp.pad(paths.scores, ((0, 0), (0, count * size - frames), (0, 0)))
    numbers = jnp.arange(count * size, dtype=jnp.int32).reshape(count, size)
    return scores.reshape(batch, count, size, outputs).swapaxes(0, 1), numbers


def _over_blocks(
    step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    blocks: PyTree,
    reverse: bool = False,
) -> tuple[PyTree, PyTree]:
    """A scan whose derivative computes each block again; a single block needs neither."""
    if len(jax.tree.leaves(blocks)[0]) > 1:
        return jax.lax.scan(jax.checkpoint(step), carry, blocks, reverse=reverse)
    carry, results = step(carry, jax.tree.map(lambda x: x[0], blocks))
    return carry, jax.tree.map(lambda x: x[None], results)


def log_partition(paths: Paths, loops: Loops = PLAIN) -> Float[Array, " batch"]:
    """The log of the sum over paths."""

    def through(message: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        message, swept = _sweep(paths, loops, False, message, block)
        return message, swept.shifts.sum(0)

    last, shifts = _over_blocks(through, _first_message(paths), _blocks(paths, paths.block_size()))
    total = PLAIN.logsumexp(last + paths.graph.end, 1) + shifts.sum(0)
    return jnp.where(paths.lengths > 0, total, 0)


def argmax(paths: Paths, loops: Loops = PLAIN) -> Int[Array, "batch frames"]:
    """The best path; -1 past its length, or if there is none. Ties go to the lowest state."""
    batch, frames, _ = paths.scores.shape
    example, blocks = jnp.arange(batch), _blocks(paths, paths.block_size())
    whole = paths.block_size() == frames

    def forward(message: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        following, swept = _sweep(paths, loops, True, message, block)
        return following, swept.alpha if whole else message

    def step(later: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        alpha, frame = inputs
        origins, weights = routes_into(paths.graph, example, later)
        state = _best_origin(pick(alpha, example[:, None], origins) + weights, origins)
        state = jnp.where(frame + 1 < paths.lengths, state, later)
        return state, state

    def back(later: Array, inputs: tuple[Array, tuple[Array, Array]]) -> tuple[Array, Array]:
        kept, block = inputs
        alpha = kept if whole else _sweep(paths, loops, True, kept, block)[1].alpha
        return loops.scan(step, later, (alpha, block[1]), reverse=True)

    last, kept = _over_blocks(forward, _first_message(paths), blocks)
    endings = last + paths.graph.end
    _, path = _over_blocks(back, jax.lax.argmax(endings, 1, jnp.int32), (kept, blocks), True)
    solvable = endings.max(1, keepdims=True) > -jnp.inf
    return jnp.where(paths.kept() & solvable, jax.lax.collapse(path, 0, 2)[:frames].T, -1)


def _best_origin(scores: Array, origins: Array) -> Int[Array, " batch"]:
    def better(a: Sequence[Array], b: Sequence[Array]) -> tuple[Array, Array]:
        stays = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return jax.lax.select(stays, a[0], b[0]), jax.lax.select(stays, a[1], b[1])

    worst = np.array(-np.inf, scores.dtype), np.int32(0)
    return jax.lax.reduce((scores, origins.astype(jnp.int32)), worst, better, (1,))[1]


def routes_into(graph: Graph, example: Array, state: Array) -> tuple[Array, Array]:
    """Every route into `state`, through any junction: [..., routes] of origins and of weights."""
    states = graph.start.shape[1]
    arc = with_rank(jnp.arange(graph.weights.shape[1]), state.ndim + 1)
    example, state = example[..., None], state[..., None]
    weights = pick(graph.weights, example, arc, state)
    sources = state - arc if graph.sources is None else pick(graph.sources, example, arc, state)
    direct = jnp.where((sources >= 0) & (sources < states), weights, -jnp.inf)
    routes = [(jnp.clip(sources, 0, states - 1), direct)]
    if graph.feeders.size:
        feeder = with_rank(jnp.arange(graph.feeders.shape[1]), state.ndim + 1)
        index = example[..., None], feeder, jnp.maximum(sources - states, 0)[..., None]
        leaving = jnp.where(sources >= states, weights, -jnp.inf)
        through = leaving[..., None] + pick(graph.feeder_weights, *index)
        origins = jax.lax.collapse(pick(graph.feeders, *index), -2)
        routes.append((origins, jax.lax.collapse(through, -2)))
    origins, scores = (jnp.concatenate(parts, -1) for parts in zip(*routes, strict=True))
    return origins, scores


def way_back(paths: Paths, *, best: bool) -> traceback.Traceback:
    """Choose each state given the next. The walk carries the scores of the arcs into that."""
    example, frames = jnp.arange(len(paths.scores)), jnp.arange(paths.scores.shape[1])
    last, swept = _sweep(paths, PLAIN, best, _first_message(paths), (paths.scores, frames))

    def options(arcs: Array, step: tuple[Array, Array]) -> Array:
        return traceback.only_option(step[0] + arcs, step[1])

    def advance(arcs: Array, step: tuple[Array, Array], state: Array) -> tuple[Array, Array]:
        origins, weights = routes_into(paths.graph, example, state)
        new = jnp.full_like(arcs, -jnp.inf).at[example[:, None], origins].max(weights)
        return jnp.where(step[1][:, None], new, arcs), jnp.where(step[1], state, -1)

    end = jnp.broadcast_to(paths.graph.end, last.shape)
    solvable = ((last + end).max(1) > -jnp.inf) | (paths.lengths == 0)
    return traceback.Traceback(end, (swept.alpha, paths.kept().T), options, advance, solvable)
