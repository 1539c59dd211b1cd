"""Elimination as a few loops, so that compile time does not grow with the graph.

A step sums one variable out of a clique, whose axes are in the order of elimination. Steps with
cliques of one shape form a run, which is one `scan`. A step may take the message of the step just
before it; all else that it needs is gathered before the run begins. Following each path for as
long as that allows, a tree of n variables takes at most log2(n) + 2 runs and a ladder three.
"""

import functools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.structures.factor_graph.factors import Topology
from hybrid_jax.structures.factor_graph.ordering import Cliques, TooWide, orders

Axes = tuple[int, ...]  # those of a clique over which some table varies

_FEW_RUNS = 32  # a plan with more is tried again with equal numbers of states
_RUN_COST = 2**17  # compiling one more run is weighed as summing so many more entries
# A run's steps may add up so many kinds of table, even if each step needs fewer.
_SPARE_KINDS, _SPARE_KINDS_IF_SMALL = 3, 8
_SMALL_CLIQUE = 4096  # entries


class Feed(NamedTuple):
    """Tables for some steps of a run. Sources are the unary, the groups, and then the runs."""

    source: int
    places: Axes  # the clique's axis for each of the table's
    rows: NDArray[np.int32]
    steps: NDArray[np.int32]


class Run(NamedTuple):
    """Steps on cliques of one shape."""

    shape: tuple[int, ...]
    cliques: NDArray[np.int32]  # [steps, axes], of variables
    feeds: list[Feed]
    link: Axes  # where the previous step's message goes; () if no step takes it
    linked: NDArray[np.bool_]


class _Tree:
    """The steps of one order, by the variable that each eliminates."""

    def __init__(self, topology: Topology, order: Cliques) -> None:
        when = {clique[0]: time for time, clique in enumerate(order)}
        self.cliques = {x[0]: tuple(sorted(x, key=when.__getitem__)) for x in order}
        # Each step's tables, as (source, row, places).
        self.factors: dict[int, list[tuple[int, int, Axes]]] = {v: [(0, v, (0,))] for v in when}
        for source, scopes in enumerate(topology.scopes, 1):
            for row, scope in enumerate(scopes.tolist()):
                first = min(scope, key=when.__getitem__)
                places = tuple(map(self.cliques[first].index, scope))
                self.factors[first].append((source, row, places))
        self.parent = {v: clique[1] for v, clique in self.cliques.items() if clique[1:]}
        self.children: dict[int, list[int]] = {v: [] for v in self.cliques}
        self.places = {}  # of a step's message in its parent's clique
        for child, parent in self.parent.items():
            self.children[parent].append(child)
            self.places[child] = tuple(map(self.cliques[parent].index, self.cliques[child][1:]))

    def inputs(self, step: int, linked: int | None = None) -> set[Axes]:
        """The axes of each table that a step adds up, but for the message of the `linked` child."""
        messages = {self.places[child] for child in self.children[step] if child != linked}
        return messages | {tuple(sorted(places)) for *_, places in self.factors[step]}


def _agree(have: set[Axes], new: set[Axes], shape: tuple[int, ...]) -> bool:
    """Every step of a run adds every kind of table that any needs, as zeros if it has none."""
    spare = _SPARE_KINDS_IF_SMALL if math.prod(shape) <= _SMALL_CLIQUE else _SPARE_KINDS
    return len(have | new) <= max(len(have), len(new), spare)


def _schedule(tree: _Tree, states: list[int], groups: int) -> list[Run]:
    shapes = {v: tuple(states[u] for u in clique) for v, clique in tree.cliques.items()}
    waiting = {v: len(children) for v, children in tree.children.items()}
    ready = defaultdict(list)
    for step in tree.cliques:
        if not waiting[step]:
            ready[shapes[step]].append(step)
    runs: list[Run] = []
    made: dict[int, tuple[int, int]] = {}  # the source and the row of each step's message
    while ready:
        shape = min(ready, key=math.prod)
        steps: dict[int, int | None] = {}  # each with the child that comes just before it
        have: set[Axes] = set()
        link: Axes = ()
        for step in ready.pop(shape):
            child = None
            while _agree(have, new := tree.inputs(step, child), shape):
                steps[step], have = child, have | new
                link = link if child is None else tree.places[child]
                parent = tree.parent.get(step)
                if parent is None or shapes[parent] != shape or waiting[parent] > 1:
                    break
                if link and tree.places[step] != link:
                    break
                step, child = parent, step
            else:
                if child is None:
                    ready[shape].append(step)

        feeds = defaultdict(list)
        for number, (step, child) in enumerate(steps.items()):
            made[step] = 1 + groups + len(runs), number
            messages = [(*made[x], tree.places[x]) for x in tree.children[step] if x != child]
            for source, row, places in tree.factors[step] + messages:
                feeds[source, places].append((row, number))
            if (parent := tree.parent.get(step)) is not None and parent not in steps:
                waiting[parent] -= 1
                if not waiting[parent]:
                    ready[shapes[parent]].append(parent)
        runs.append(
            Run(
                shape,
                np.array([tree.cliques[step] for step in steps], np.int32),
                [Feed(*key, *np.array(pairs, np.int32).T) for key, pairs in feeds.items()],
                link,
                np.array([child is not None for child in steps.values()]),
            )
        )
    return runs


def _cost(runs: list[Run]) -> int:
    return sum(len(run.cliques) * math.prod(run.shape) + _RUN_COST for run in runs)


@functools.lru_cache(maxsize=64)
def plan(topology: Topology, limit: int) -> list[Run]:
    """The cheapest plan found. Where state counts differ, padding them may save many runs."""
    states, plans = topology.num_states.tolist(), []
    scopes = [scope for group in topology.scopes for scope in group.tolist()]
    try:
        found = list(orders(states, scopes, limit))
    except TooWide as error:
        raise ValueError(
            f"Exact inference on this graph {error}, and max_table is {limit:,}. Raise that with "
            "graph.replace(max_table=...), or approximate with hj.Loopy(graph)."
        ) from None
    for order in found:
        tree = _Tree(topology, order)
        plans.append(_schedule(tree, states, len(topology.scopes)))
        most = max(states)
        can_pad = min(states) < most and most ** max(map(len, order)) <= limit
        if can_pad and len(plans[-1]) > _FEW_RUNS:
            plans.append(_schedule(tree, [most] * len(states), len(topology.scopes)))
    return min(plans, key=_cost)
