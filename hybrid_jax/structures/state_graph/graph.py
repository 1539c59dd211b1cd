"""Graphs of states as arrays, and how to build them from arcs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Graph(NamedTuple):
    """States, each of which emits one frame, and the log-weights of the arcs that enter them.

    An arc comes from a state, or from a junction: a node that emits nothing, and lets m states
    lead to n others by m + n arcs. Nodes are numbered states first. Unused arcs weigh -inf, and
    any array may have batch axes in front. `GraphBuilder` makes one from a list of arcs.

    Attributes:
        outputs: The column of the scores that each state emits, [states].
        start: The log-weight of starting in each state, [states].
        end: The log-weight of ending in each state, [states].
        weights: The log-weights of the arcs that enter each state, [arcs, states].
        sources: Their nodes of origin, [arcs, states]. If None, arc d comes from d states before.
        feeder_weights: The log-weights of the arcs that enter each junction, [arcs, junctions].
        feeders: The states that those arcs come from, [arcs, junctions].
    """

    outputs: Any
    start: Any
    end: Any
    weights: Any
    sources: Any = None
    feeder_weights: Any = None
    feeders: Any = None

    @staticmethod
    def stack(graphs: Sequence["Graph"]) -> "Graph":
        """A batch of graphs that a `GraphBuilder` made, padded with unreachable states."""
        states = max(len(graph.outputs) for graph in graphs)

        def renumbered(graph: Graph) -> Graph:
            own = len(graph.outputs)
            return graph._replace(
                sources=graph.sources + (graph.sources >= own) * np.int32(states - own)
            )

        def padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
            shape, dtype = np.max([x.shape for x in arrays], 0), arrays[0].dtype
            result = np.full((len(arrays), *shape), -np.inf if dtype.kind == "f" else 0, dtype)
            for row, x in zip(result, arrays, strict=True):
                row[tuple(map(slice, x.shape))] = x
            return result

        return Graph(*map(padded, zip(*map(renumbered, graphs), strict=True)))

    def dense(self) -> NDArray[np.float32]:
        """One built graph's [from, to] table, for a `Chain`; faster if most pairs have an arc."""
        states = len(self.outputs)
        nodes = np.where(np.eye(states + self.feeders.shape[1], states), 0, -np.inf)
        np.logaddexp.at(nodes, (np.arange(states, len(nodes)), self.feeders), self.feeder_weights)
        table = np.logaddexp.reduce(nodes[self.sources] + self.weights[..., None], 0)
        return table.T.astype(np.float32)


class GraphBuilder:
    """Collects states, junctions and arcs. Paths run from `START` to `END`.

    >>> builder = GraphBuilder()
    >>> state = builder.state(output=0)
    >>> for source, target in (builder.START, state), (state, state), (state, builder.END):
    ...     builder.arc(source, target, -1.0)
    >>> float(hj.log_partition(hj.StateGraph(jnp.zeros((3, 1)), builder.build())))
    -4.0
    """

    START, END, _FIRST_JUNCTION = -1, -2, -3  # junctions count downwards until the graph is built

    def __init__(self) -> None:
        self._outputs: list[int] = []
        self._junctions = 2
        self._entering: defaultdict[int, list[tuple[int, float]]] = defaultdict(list)

    def state(self, output: int) -> int:
        """A new state. States are numbered from 0 in the order in which they are made."""
        self._outputs.append(output)
        return len(self._outputs) - 1

    def junction(self) -> int:
        """A new node that emits nothing. Junctions may lead to each other, but not in a cycle."""
        self._junctions += 1
        return -self._junctions

    def arc(self, source: int, target: int, weight: float = 0.0) -> None:
        """An arc with a log-weight."""
        self._entering[target].append((source, weight))

    def _origins(self, node: int) -> Iterator[tuple[int, float]]:
        """The states, and START, from which a node is reached through junctions alone."""
        for source, weight in self._entering[node]:
            if source >= self.START:
                yield source, weight
            else:
                yield from ((origin, before + weight) for origin, before in self._origins(source))

    def build(self) -> Graph:
        """The graph as arrays."""
        states = len(self._outputs)
        junctions = range(self._FIRST_JUNCTION, -self._junctions - 1, -1)
        origins = {junction: list(self._origins(junction)) for junction in junctions}
        opening = {self.START: 0.0} | {
            junction: np.logaddexp.reduce([w for s, w in arcs if s == self.START], initial=-np.inf)
            for junction, arcs in origins.items()
        }
        start, end = np.full((2, states), -np.inf, np.float32)
        for state in range(states):
            for source, weight in self._entering[state]:
                if source < 0:
                    start[state] = np.logaddexp(start[state], opening[source] + weight)
        for state, weight in self._origins(self.END):
            if state >= 0:
                end[state] = np.logaddexp(end[state], weight)

        def columns(
            arcs: list[list[tuple[int, float]]],
        ) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
            shape = max([1, *map(len, arcs)]), len(arcs)
            weights, sources = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
            for node, entering in enumerate(arcs):
                for row, (source, weight) in enumerate(a for a in entering if a[0] != self.START):
                    as_junction = states + (self._FIRST_JUNCTION - source)
                    sources[row, node] = source if source >= 0 else as_junction
                    weights[row, node] = weight
            return weights, sources

        arcs = columns([self._entering[state] for state in range(states)])
        return Graph(
            np.array(self._outputs, np.int32), start, end, *arcs, *columns(list(origins.values()))
        )
