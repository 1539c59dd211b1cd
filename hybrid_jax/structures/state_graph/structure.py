"""`StateGraph`: the distribution over paths through a graph, given each frame's scores."""

from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hybrid_jax.structures import backends, checks, traceback
from hybrid_jax.structures.arrays import (
    flatten,
    label_rows,
    nonempty,
    pick,
    shifted,
    unflatten,
    with_rank,
    with_ranks,
)
from hybrid_jax.structures.backends import derivatives
from hybrid_jax.structures.logspace import (
    count,
    freeze_forbidden,
    is_invalid,
    logsumexp,
    spoil,
    valid,
)
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.state_graph import recursion
from hybrid_jax.structures.state_graph.graph import Graph
from hybrid_jax.structures.state_graph.recursion import Paths

_GRAPH_POTENTIALS = ("start", "end", "weights", "feeder_weights")


class StateGraph(Structure):
    """An HMM over a sparse graph. A labelling is a path: the state at each frame.

    The log-partition of a transcript's graph is its likelihood, summed over its alignments.
    `graph.outputs[path]` gives a path's columns of the scores.

    Args:
        scores: [..., T, outputs], each frame's log-likelihoods.
        graph: one for all examples, or a batch from `Graph.stack`. At most one route should lead
            from a state to another; where several do, `argmax` counts only the best.
        lengths: int [...].

    `argmax`, log Z and its gradient take memory in proportion to sqrt(T) * states, so a long
    recording can be aligned whole. Other queries hold a number for every frame and state.

    >>> graph = hj.losses.ctc_graph(jnp.array([[1]]), jnp.array([1]))
    >>> hj.argmax(StateGraph(jnp.array([[2.0, 0.0], [0.0, 2.0]]), graph))
    Array([[0, 1]], dtype=int32)
    """

    # `scores` is by output. A term for each state needs a column for each: then `unary` holds the
    # frames' scores in its place. One of the two is always None.
    potential_fields = ("scores", "unary", *_GRAPH_POTENTIALS)
    data_fields = ("outputs", "sources", "feeders", "mask")
    padded_axes: ClassVar = {
        "scores": "positions outputs",
        "unary": "positions states",
        "mask": "positions",
    }

    scores: Float[Array, "*#batch frames outputs"] | None
    unary: Float[Array, "*#batch frames states"] | None

    def __init__(self, scores: ArrayLike, graph: Graph, lengths: ArrayLike | None = None) -> None:
        if graph.feeders is None:
            graph = graph._replace(
                feeders=np.zeros((1, 0), np.int32), feeder_weights=np.zeros((1, 0), np.float32)
            )
        scores, *floats = checks.as_floats(
            scores, graph.start, graph.end, graph.weights, graph.feeder_weights
        )
        if scores.ndim < 2:
            raise ValueError(
                f"scores has shape {scores.shape}, which does not fit (..., T, outputs)."
            )
        outputs, mask = checks.as_integers("graph.outputs", graph.outputs), None
        batch, states = scores.shape[:-2], outputs.shape[-1:]
        events = states, states, (floats[2].shape[-2], *states), floats[3].shape[-2:]
        batch = checks.batch_shape("graph.outputs", outputs.shape, batch, states)
        for name, array, event in zip(_GRAPH_POTENTIALS, floats, events, strict=True):
            batch = checks.batch_shape(f"graph.{name}", array.shape, batch, event, exact=True)
        if lengths is not None:
            batch, scores, mask = checks.apply_lengths(lengths, batch, scores, 2, *floats)

        rank = len(batch)
        self.unary = None
        self.scores, self.outputs = with_ranks((scores, rank + 2), (outputs, rank + 1))
        self.start, self.end, self.weights, self.feeder_weights = with_ranks(
            *((x, rank + len(event)) for x, event in zip(floats, events, strict=True))
        )
        self.sources, self.feeders = jax.tree.map(
            lambda x: with_rank(checks.as_array(x), rank + 2), (graph.sources, graph.feeders)
        )
        self.mask = None if mask is None else with_rank(mask, rank + 1)

    @property
    def _frames(self) -> Array:
        """The frames' scores, by output or by state."""
        return next(x for x in (self.scores, self.unary) if x is not None)

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, frames, _ = self._frames.shape
        return (*self._broadcast_batch(len(batch)), frames, self.outputs.shape[-1])

    def add_unary(self, term: Float[Array, "*#batch #frames states"]) -> Self:
        unary = self._by_state()._frames
        return self.replace(scores=None, unary=checks.plus(unary, term))

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        if not others:
            return super().map(function)
        # Their outputs may differ, so their scores can be matched only state by state.
        return Structure.map(self._by_state(), function, *(x._by_state() for x in others))

    def score(self, labels: Int[Array, "*batch frames"]) -> Float[Array, "*batch"]:
        example, rows = label_rows(self.shape[:-2], labels)
        return _score(*self._paths(), example, rows).reshape(labels.shape[:-1])

    def log_partition(self) -> Float[Array, "*batch"]:
        paths, invalid = self._paths()
        return spoil(derivatives.log_partition("graph", paths), invalid).reshape(self.shape[:-2])

    def argmax(self) -> Int[Array, "*batch frames"]:
        return self._decode(lambda paths: backends.run("graph_argmax", paths))

    def top_k(self, k: int) -> Int[Array, "k *batch frames"]:
        return self._decode(lambda paths: traceback.k_best(recursion.way_back(paths, best=True), k))

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch frames"]:
        return self._decode(
            lambda paths: traceback.sample(recursion.way_back(paths, best=False), key, n)
        )

    def _decode(self, search: Callable[[Paths], Array]) -> Array:
        paths, invalid = jax.lax.stop_gradient(self._paths())
        return unflatten(traceback.unless(invalid, search(paths)), self.shape[:-1])

    def _by_state(self) -> Self:
        if self.scores is None:
            return self
        return self.replace(scores=None, unary=_unary(self.scores, self.outputs))

    def _paths(self) -> tuple[Paths, Bool[Array, " batch"]]:
        """What the recursion takes, and which examples have NaN or +inf in a potential."""
        *batch, frames, _ = self.shape
        kept = nonempty(flatten(self.kept(), batch, (frames,)))
        lengths = kept.sum(1, dtype=jnp.int32)
        scores = nonempty(flatten(self._frames, batch, (frames, self._frames.shape[-1])))
        scores = jnp.where(kept[..., None], scores, 0)
        invalid = count(is_invalid(scores), (1, 2)) > 0

        graph = Graph(**{name: getattr(self, name) for name in Graph._fields})
        graph = jax.tree.map(lambda x: flatten(x, batch, x.shape[len(batch) :], shared=True), graph)
        for name in _GRAPH_POTENTIALS:
            x, fewest_frames = getattr(graph, name), 1 if name in ("start", "end") else 2
            invalid |= is_invalid(x).any(range(1, x.ndim)) & (lengths >= fewest_frames)
            graph = graph._replace(**{name: valid(freeze_forbidden(x))})
        outputs = None
        if self.scores is not None:
            outputs = jnp.clip(graph.outputs, 0, scores.shape[-1] - 1)
            invalid |= (outputs != graph.outputs).any(1) & (lengths > 0)
        scores = valid(freeze_forbidden(scores))
        return Paths(scores, graph._replace(outputs=outputs), lengths), invalid


@jax.jit
def _unary(scores: Array, outputs: Array) -> Array:
    """scores[..., outputs]; NaN for an output out of range, and in a frame with any NaN or +inf."""
    inside = jnp.clip(outputs, 0, scores.shape[-1] - 1)
    invalid = (inside != outputs)[..., None, :] | is_invalid(scores).any(-1, keepdims=True)
    return spoil(recursion.emitted(valid(scores), inside), invalid)


def _score(
    paths: Paths,
    invalid: Bool[Array, " batch"],
    example: Int[Array, " rows"],
    labels: Int[Array, "rows frames"],
) -> Float[Array, " rows"]:
    graph, kept = paths.graph, paths.kept()[example]
    row, frame = example[:, None], jnp.arange(kept.shape[1])[None]
    outside = (labels < 0) | (labels >= paths.states)
    labels = jnp.where(outside, 0, labels)
    origins, weights = recursion.routes_into(graph, row, labels)
    arcs = logsumexp(jnp.where(origins == shifted(labels, -1, 1)[..., None], weights, -jnp.inf), -1)
    arcs = jnp.where(frame == 0, pick(graph.start, row, labels), arcs)
    columns = labels if graph.outputs is None else pick(graph.outputs, row, labels)
    terms = pick(paths.scores, row, frame, columns) + arcs
    terms += jnp.where(shifted(kept, 1, 1), 0, pick(graph.end, row, labels))
    total = jnp.where(kept, terms, 0).sum(1)
    return spoil(freeze_forbidden(total), invalid[example] | (outside & kept).any(1))
