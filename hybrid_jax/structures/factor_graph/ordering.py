"""Orders in which to eliminate a graph's variables (Koller and Friedman 2009, section 9.4)."""

import heapq
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

Scopes = Sequence[Sequence[int]]
Cliques = list[tuple[int, ...]]  # each eliminated variable, and then its neighbours at that time

MAX_TABLE = 2**24  # entries; by default, exact inference refuses to make a larger table


class TooWide(ValueError):
    """No order was found whose tables are small enough. `size` is the least that one needed."""

    def __init__(self, size: int, what: str = "a table") -> None:
        super().__init__(size, what)
        self.size, self._what = size, what

    def __str__(self) -> str:
        size = f"{self.size:,}" if self.size < 10**15 else f"10^{int(math.log10(self.size))}"
        return f"needs {self._what} of at least {size} entries"


def _eliminate(
    states: Sequence[int],
    scopes: Scopes,
    limit: int,
    last: Collection[int],
    rank: Callable[..., tuple[float, ...]],
) -> Cliques:
    """Always eliminate the variable of least rank(variable, neighbours, log2 of its table)."""
    bits = np.log2(np.maximum(states, 2)).tolist()  # a single state still costs an axis
    neighbours: list[set[int]] = [set() for _ in states]
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)
    weights = [sum(map(bits.__getitem__, near or [v])) for v, near in enumerate(neighbours)]
    for variable, near in enumerate(neighbours):
        near.discard(variable)

    # Only an eliminated variable's neighbours are ranked again, which is nearly as good as all.
    ranks: list[Any] = [(v in last, rank(v, neighbours, x)) for v, x in enumerate(weights)]
    queue, cliques = sorted(zip(ranks, range(len(states)), strict=True)), []
    while queue:
        ranked, variable = heapq.heappop(queue)
        if ranked != ranks[variable]:
            continue
        ranks[variable], near = None, neighbours[variable]
        cliques.append((variable, *near))
        if (size := math.prod(states[v] for v in cliques[-1])) > limit:
            raise TooWide(size)
        for other in near:
            new = near - neighbours[other] - {other}
            neighbours[other] |= new
            neighbours[other].remove(variable)
            weights[other] += sum(map(bits.__getitem__, new)) - bits[variable]
        for other in near:
            ranks[other] = other in last, rank(other, neighbours, weights[other])
            heapq.heappush(queue, (ranks[other], other))
    return cliques


def _rankings(
    states: Sequence[int], scopes: Scopes, limit: int
) -> Iterator[Callable[..., tuple[float, ...]]]:
    def least_fill(variable: int, neighbours: list[set[int]], bits: float) -> tuple[float, float]:
        near = neighbours[variable]
        if bits > math.log2(limit) + 1e-6:  # a hub, whose fill would be slow to count
            return math.inf, bits
        return sum(len(near - neighbours[other]) - 1 for other in near), round(bits, 6)

    yield least_fill
    yield lambda variable, neighbours, bits: round(bits, 6)
    # On grids and ladders a sweep from one end beats any greedy order.
    yield lambda variable, neighbours, bits: variable

    if not scopes:
        return
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    pairs = np.transpose([(one, other) for scope in scopes for one in scope for other in scope])
    links = csr_array((np.ones(pairs.shape[1], bool), pairs), (len(states), len(states)))
    places = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True)).tolist()
    yield lambda variable, neighbours, bits: places[variable]


def orders(
    states: Sequence[int], scopes: Scopes, limit: int, last: Collection[int] = ()
) -> Iterator[Cliques]:
    """Good orders whose tables have at most `limit` entries, or else `TooWide`.

    Each is made only when it is asked for. The variables in `last` come after all the others.
    """
    found, sizes = False, []
    for rank in _rankings(states, scopes, limit):
        try:
            cliques = _eliminate(states, scopes, limit, last, rank)
        except TooWide as error:
            sizes.append(error.size)
            continue
        found = True
        yield cliques
        if all(len(clique) <= 2 for clique in cliques):  # a forest, which has no better order
            return
    if not found:
        raise TooWide(min(sizes))
