"""The state graph's kernel. A program holds one example's states, and walks along its frames.

The backward pass is the forward one on the reversed graph, and the two run side by side. Arcs are
taken in tiles of [rows, nodes]. The first tile, which for CTC is all of them, stays in registers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float, Int

from hybrid_jax.structures import logspace
from hybrid_jax.structures.backends.triton import arcs, traceback
from hybrid_jax.structures.backends.triton.launch import Output, launch, padded, warps_for
from hybrid_jax.structures.backends.triton.logspace import NEVER, log_add, logsumexp, peak
from hybrid_jax.structures.state_graph.recursion import Paths, emitted

_MOST_NODES = 4096
_MOST_ARCS = 2**17  # for more, one multiprocessor for each example is too little
_MOST_CELLS = 2**26  # (example, frame, state); the reference takes a larger trellis in blocks
_TILE_BYTES = 2**15
_PER_THREAD = 8  # entries of a tile
_NO_STATE = tl.constexpr(_MOST_NODES)


@triton.jit
def _tile(lists: tl.tuple, row: tl.tensor, rows: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The origins and weights of so many of each node's arcs, from this row on."""
    origins, weights, first, degree, _ = lists
    place = row + tl.arange(0, rows)[:, None]
    # Without the hint, Triton would spread a node's arcs over several threads.
    at = tl.max_contiguous(first[None, :] + place, [1, 1])
    there = place < degree[None, :]
    return tl.load(origins + at, there, 0), tl.load(weights + at, there, NEVER)


@triton.jit
def _at(vector: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.gather(vector, tl.ravel(index), 0), index.shape)


@triton.jit
def _through(
    tile: tl.tuple, nodes: tl.tensor, via: tl.tensor, best: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The sum over a tile's arcs. With `best`, their maximum and the lowest state that gives it."""
    origins, weights = tile
    terms = _at(nodes, origins) + weights
    if best:
        value = tl.max(terms, 0)
        if via is not None:
            origins = _at(via, origins)
        state = tl.min(tl.where(terms == value[None, :], origins, _NO_STATE), 0)
    else:
        value = logsumexp(terms)
        state = tl.zeros(value.shape, tl.int32)
    return value, state


@triton.jit
def _arriving(
    lists: tl.tuple, tile: tl.tuple, nodes: tl.tensor, via: tl.tensor, best: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The same over all the tiles, of which the first is given."""
    rows: tl.constexpr = tile[0].shape[0]
    value, state = _through(tile, nodes, via, best)
    for row in range(rows, lists[4], rows):
        other, other_state = _through(_tile(lists, row, rows), nodes, via, best)
        if best:
            wins = (other > value) | ((other == value) & (other_state < state))
            value, state = tl.maximum(value, other), tl.where(wins, other_state, state)
        else:
            value = log_add(value, other)[0]
    return value, state


@triton.jit
def _lists(graph: tl.tuple, node: tl.tensor, real: tl.tensor) -> tl.tuple:
    """Where these nodes' arcs are, and the most that any of them has."""
    origins, weights, firsts, degrees = graph
    degree = tl.load(degrees + node, real, 0)
    return origins, weights, tl.load(firsts + node, real, 0), degree, tl.max(degree, 0)


@triton.jit
def _graph_sweep(
    scores: tl.tensor,
    outputs: tl.tensor,  # [batch, states]
    lengths: tl.tensor,
    openings: tl.tensor,  # [directions, batch, states]: start, and then end
    origins: tl.tensor,  # these four are `Arcs`, for each direction
    weights: tl.tensor,
    firsts: tl.tensor,
    degrees: tl.tensor,
    values: tl.tensor,  # out, if `keep`: alpha and then beta, or with `best` the back-pointers
    finals: tl.tensor,  # out: the last alpha
    shifts: tl.tensor,  # out: all that was taken from it
    frames: tl.tensor,
    columns: tl.tensor,
    states: tl.tensor,
    junctions: tl.tensor,
    listed: tl.tensor,
    width: tl.constexpr,
    rows: tl.constexpr,
    junction_width: tl.constexpr,  # 0 if there are none
    junction_rows: tl.constexpr,
    by_example: tl.constexpr,
    keep: tl.constexpr,
    best: tl.constexpr,
) -> None:
    example, back = tl.program_id(0).to(tl.int64), tl.program_id(1)
    program = back.to(tl.int64) * tl.num_programs(0) + example
    own = program if by_example else back.to(tl.int64)
    at_arcs, at_nodes = own * listed, own * (states + junctions)
    graph = origins + at_arcs, weights + at_arcs, firsts + at_nodes, degrees + at_nodes
    node = tl.arange(0, width)
    real = node < states
    into_states = _lists(graph, node, real)
    state_tile = _tile(into_states, 0, rows)
    if junction_width > 0:
        junction = tl.arange(0, junction_width)
        into_junctions = _lists(graph, states + junction, junction < junctions)
        junction_tile = _tile(into_junctions, 0, junction_rows)
        as_junction = tl.minimum(tl.maximum(node - states, 0), junction_width - 1)

    length = tl.load(lengths + example)
    emitting = (
        scores + example * frames * columns + tl.load(outputs + example * states + node, real, 0)
    )
    t, step = (back * (length - 1)).to(tl.int64), 1 - 2 * back
    unary = tl.load(emitting + t * columns, real & (length > 0), NEVER)
    message = tl.load(openings + program * states + node, real, NEVER)
    joint, origin, shifted = message, node, tl.full((), 0, tl.float64)
    for i in range(length):
        # The next frame's load starts now, so that this one's arithmetic hides its delay.
        next_unary = tl.load(emitting + (t + step) * columns, real & (i + 1 < length), NEVER)
        shift = peak(message + unary)
        joint = (unary - shift) + message  # large terms cancel first, so that small ones survive
        shifted += shift.to(tl.float64)
        if keep:
            kept = origin.to(tl.int16) if best else tl.where(back == 1, message, joint)
            tl.store(values + (program * frames + t) * states + node, kept, real)

        if junction_width > 0:
            passing, feeder = _arriving(into_junctions, junction_tile, joint, None, best)
            nodes = tl.where(real, joint, tl.gather(passing, as_junction, 0))
            via = tl.where(real, node, tl.gather(feeder, as_junction, 0))
            message, origin = _arriving(into_states, state_tile, nodes, via, best)
        else:
            message, origin = _arriving(into_states, state_tile, joint, None, best)
        unary, t = next_unary, t + step
    tl.store(finals + program * states + node, joint, real)
    tl.store(shifts + program, shifted.to(joint.dtype))


def _fits(paths: Paths, *, keep: bool) -> bool:
    batch, frames, _ = paths.scores.shape
    nodes, degree = paths.states + arcs.junctions(paths.graph), paths.graph.weights.shape[1]
    return (
        min(paths.scores.size, paths.graph.weights.size) > 0
        and nodes <= _MOST_NODES
        and degree * nodes + paths.graph.feeders.size // len(paths.graph.feeders) <= _MOST_ARCS
        and (not keep or batch * frames * paths.states <= _MOST_CELLS)
    )


class _Swept(NamedTuple):
    values: Array  # [directions, batch, frames, states], undefined past each length
    endings: Float[Array, "batch states"]
    log_partition: Float[Array, " batch"]


def _sweep(paths: Paths, *, directions: int = 1, keep: bool = True, best: bool = False) -> _Swept:
    (batch, frames, columns), dtype = paths.scores.shape, paths.scores.dtype
    graph, states, junctions = paths.graph, paths.states, arcs.junctions(paths.graph)
    lists = [make(graph) for make in (arcs.forward, arcs.backward)[:directions]]
    outputs = jnp.arange(states)[None] if graph.outputs is None else graph.outputs
    openings = [jnp.broadcast_to(x, (batch, states)) for x in (graph.start, graph.end)]

    def rows(degree: int, nodes: int) -> int:
        return min(padded(degree), _TILE_BYTES // (nodes * dtype.itemsize))

    width, junction_width = padded(states + junctions), padded(junctions) if junctions else 0
    state_rows = rows(graph.weights.shape[1], width)
    junction_rows = 0
    if junctions:  # at least as large a tile as the states have, since many arcs may leave one
        degree = max(graph.feeders.shape[1], state_rows * width // junction_width)
        junction_rows = rows(degree, junction_width)
    shape = (directions, batch, frames, states) if keep else (1,)
    values, finals, shifts = launch(
        _graph_sweep,
        (
            paths.scores,
            jnp.broadcast_to(outputs, (batch, states)).astype(jnp.int32),
            paths.lengths.astype(jnp.int32),
            jnp.stack(openings[:directions]),
            *map(jnp.stack, zip(*lists, strict=True)),
        ),
        [
            Output(shape, jnp.int16 if best else dtype),
            Output((directions, batch, states), dtype),
            Output((directions, batch), dtype),
        ],
        grid=(batch, directions),
        warps=warps_for(max(state_rows * width, junction_rows * junction_width), _PER_THREAD),
        frames=frames,
        columns=columns,
        states=states,
        junctions=junctions,
        listed=lists[0].origins.shape[1],
        width=width,
        rows=state_rows,
        junction_width=junction_width,
        junction_rows=junction_rows,
        by_example=len(lists[0].origins) > 1,
        keep=keep,
        best=best,
    )
    endings = finals[0] + graph.end
    total = jnp.where(paths.lengths > 0, shifts[0] + logspace.logsumexp(endings, 1), 0)
    return _Swept(values, endings, total)


def graph_log_partition(paths: Paths) -> Float[Array, " batch"] | None:
    """log Z, in memory that does not grow with the frames."""
    return _sweep(paths, keep=False).log_partition if _fits(paths, keep=False) else None


def graph_gradient(paths: Paths) -> tuple[Float[Array, " batch"], dict[str, Array]] | None:
    """log Z, and the marginals of the states, summed for each output."""
    if not _fits(paths, keep=True):
        return None
    swept = _sweep(paths, directions=2)
    joint = jnp.where(paths.kept()[..., None], swept.values[0] + swept.values[1], -jnp.inf)
    _, by_output = jax.vjp(lambda scores: emitted(scores, paths.graph.outputs), paths.scores)
    return swept.log_partition, {"scores": by_output(logspace.softmax(joint, 2))[0]}


def graph_argmax(paths: Paths) -> Int[Array, "batch frames"] | None:
    """The best path. Ties go to the lowest state."""
    if not _fits(paths, keep=True):
        return None
    swept = _sweep(paths, best=True)
    return traceback.best_path(swept.values[0], swept.endings, paths.lengths)
