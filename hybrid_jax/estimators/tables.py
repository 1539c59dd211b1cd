"""Maximum likelihood for an MRF whose tables are free: its marginals must equal the data's.

`scopes` is a plain list of each factor's variables, or holds such a list for each group of factors.
`labels` is int [examples, V].
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.structures.factor_graph import FactorGraph, Factors
from hybrid_jax.structures.logspace import log, zero_forbidden


class GraphFit(NamedTuple):
    """What `ipf` returns.

    Attributes:
        graph: The fitted graph.
        log_likelihoods: The mean log-likelihood at the start and after each sweep.
    """

    graph: FactorGraph
    log_likelihoods: NDArray[np.float64]


def uniform(num_states: Sequence[int], scopes: Sequence[Any]) -> FactorGraph:
    """The graph with a table of zeros for each factor."""
    if len(scopes) and len(scopes[0]) and np.ndim(scopes[0][0]) == 0:  # a plain list
        scopes = [scopes]
    blank = FactorGraph(num_states, [Factors(group, 0.0) for group in scopes])
    return blank.add_factors([jnp.zeros(shape) for shape in blank.factor_shapes()])


def checked_labels(num_states: Sequence[int], labels: ArrayLike) -> NDArray[np.int32]:
    """Whole assignments, [examples, variables], with every state in range."""
    labels = np.asarray(labels)
    if not np.issubdtype(labels.dtype, np.integer):
        raise TypeError(f"labels must hold integers, not {labels.dtype}.")
    if labels.ndim != 2 or labels.shape[1] != len(num_states) or not len(labels):
        raise ValueError(
            f"labels has shape {labels.shape}, which does not fit (examples, {len(num_states)})."
        )
    for example, variable in np.argwhere((labels < 0) | (labels >= np.array(num_states)))[:1]:
        raise ValueError(
            f"labels gives variable {variable} of example {example} the state "
            f"{labels[example, variable]}, but it has {num_states[variable]} states."
        )
    return labels.astype(np.int32)


def _frequencies(
    graph: FactorGraph, labels: ArrayLike, pseudocount: float
) -> list[NDArray[np.float64]]:
    """The data's marginals, with `pseudocount` more examples spread evenly over all assignments."""
    labels, result = checked_labels(graph.num_states, labels), []
    if not 0 <= pseudocount < np.inf:
        raise ValueError(f"pseudocount must be finite and at least 0, not {pseudocount}.")
    for scopes, shape in zip(graph.topology.scopes, graph.factor_shapes(), strict=True):
        counts = np.full(shape, pseudocount / np.prod(shape[1:]))
        cells: list[NDArray[np.integer]] = [
            np.arange(len(scopes)),
            *(labels[:, x] for x in scopes.T),
        ]
        np.add.at(counts, tuple(cells), 1)
        result.append(counts / (len(labels) + pseudocount))
    return result


def fit_decomposable(
    num_states: Sequence[int],
    scopes: Sequence[Sequence[int]],
    labels: ArrayLike,
    *,
    pseudocount: float = 0.0,
) -> FactorGraph:
    """Fit a decomposable MRF in closed form (Lauritzen 1996, section 4.4).

    The result is the product of the cliques' frequencies over that of the separators'.

    Args:
        num_states: The number of states of each variable.
        scopes: A list of each factor's variables, or such a list for each group of factors.
        labels: The observed states, [examples, variables].
        pseudocount: So many more examples are spread evenly over all the assignments.

    Returns:
        The graph of greatest likelihood.

    >>> graph = fit_decomposable([2, 2], [[0, 1]], [[0, 0], [0, 1], [0, 1], [1, 1]])
    >>> hj.marginals(graph)[0].round(2)
    Array([0.75, 0.25], dtype=float32)
    """
    graph = uniform(num_states, scopes)
    tables = _frequencies(graph, labels, pseudocount)
    places = [(g, f) for g, group in enumerate(tables) for f in range(len(group))]
    members = [graph.topology.scopes[g][f].tolist() for g, f in places]
    factors_of: list[list[int]] = [[] for _ in graph.num_states]
    for factor, scope in enumerate(members):
        for variable in scope:
            factors_of[variable].append(factor)

    # Taken in order of most variables already seen, each factor of a decomposable model meets all
    # the earlier ones inside one of them (Tarjan and Yannakakis 1984).
    overlaps, seen = np.zeros(len(members)), set[int]()
    for _ in members:
        factor = int(overlaps.argmax())
        (group, row), scope = places[factor], members[factor]
        separator = seen.intersection(scope)
        earlier = (x for v in list(separator)[:1] for x in factors_of[v] if overlaps[x] == -np.inf)
        if separator and not any(separator.issubset(members[x]) for x in earlier):
            raise ValueError(
                f"The model is not decomposable: factor {row} of group {group}, over {scope}, "
                "closes a cycle that no factor covers. Use ipf."
            )
        table = tables[group][row]
        given = table.sum(tuple(i for i, v in enumerate(scope) if v not in seen), keepdims=True)
        table /= np.where(given > 0, given, 1)
        for variable in set(scope) - seen:
            overlaps[factors_of[variable]] += 1
        overlaps[factor] = -np.inf
        seen.update(scope)
    return graph.add_factors([log(jnp.asarray(table)) for table in tables])


@jax.jit
def _sweep(graph: FactorGraph, targets: list[Array]) -> tuple[FactorGraph, Array, Array]:
    """Fit each factor in turn. Also gives the log-likelihood before, and the largest mismatch."""
    pairs = zip(graph.tables, targets, strict=True)
    score = sum((jnp.where(p > 0, table, 0) * p).sum() for table, p in pairs)
    likelihood, mismatch = score - graph.log_partition(), jnp.zeros((), graph.dtype)
    for group, target in enumerate(targets):

        def fit(row: Array, state: PyTree, group: int = group, target: Array = target) -> PyTree:
            def with_table(table: Array) -> FactorGraph:
                return graph.replace(
                    tables=(*graph.tables[:group], table, *graph.tables[group + 1 :])
                )

            graph, mismatch = state
            table = graph.tables[group]
            marginal = jax.grad(lambda x: with_table(x).log_partition())(table)[row]
            change = log(target[row]) - zero_forbidden(log(marginal))
            mismatch = jnp.maximum(mismatch, abs(target[row] - marginal).max())
            return with_table(table.at[row].add(change)), mismatch

        if len(target):
            graph, mismatch = jax.lax.fori_loop(0, len(target), fit, (graph, mismatch))
    return graph, likelihood, mismatch


def ipf(
    num_states: Sequence[int],
    scopes: Sequence[Sequence[int]],
    labels: ArrayLike,
    *,
    iterations: int = 100,
    tolerance: float = 1e-5,
    pseudocount: float = 0.0,
) -> GraphFit:
    """Fit any MRF by iterative proportional fitting.

    A sweep multiplies each table in turn by the data's frequencies over the table's marginals.

    Args:
        num_states: The number of states of each variable.
        scopes: A list of each factor's variables, or such a list for each group of factors.
        labels: The observed states, [examples, variables].
        iterations: The most sweeps to make.
        tolerance: Stop once no marginal is further than this from its frequency.
        pseudocount: So many more examples are spread evenly over all the assignments. Without
            any, whatever the data never shows is forbidden.

    Returns:
        The graph, and the log-likelihood at each sweep.

    >>> fit = ipf([2, 2], [[0, 1]], [[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(float(np.exp(fit.log_likelihoods[-1])), 2)
    0.25
    """
    graph = uniform(num_states, scopes)
    targets = [jnp.asarray(x, graph.dtype) for x in _frequencies(graph, labels, pseudocount)]
    history = []
    for iteration in range(iterations + 1):
        following, likelihood, mismatch = _sweep(graph, targets)
        history.append(float(likelihood))
        if mismatch <= tolerance or iteration == iterations:
            break
        graph = following
    return GraphFit(graph, np.array(history))
