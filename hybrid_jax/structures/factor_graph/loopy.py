"""`Loopy`: a factor graph whose queries are answered by belief propagation."""

import functools
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from hybrid_jax.structures import checks
from hybrid_jax.structures.factor_graph.factors import Topology
from hybrid_jax.structures.factor_graph.messages import Messages, Propagation
from hybrid_jax.structures.factor_graph.structure import Factored
from hybrid_jax.structures.factor_graph.tables import Tables
from hybrid_jax.structures.logspace import (
    everywhere,
    freeze_forbidden,
    logsumexp,
    softmax,
    spoil,
    zero_forbidden,
)

_TIE = 1e-4  # a belief this close to the best, in nats, ties with it


class Loopy(Factored):
    """The approximation by loopy belief propagation, which at convergence is exact on a tree.

    Marginals are the sum-product beliefs and the log-partition is Bethe's; at convergence the one
    is the other's gradient. `argmax` is by max-product. There is no `top_k` and no `sample`.

    Args:
        graph: a `FactorGraph`.
        iterations: in each, news travels one factor further.
        damping: the weight of the old message, from 0 up to but not including 1.

    >>> chain = hj.FactorGraph([2, 2], [hj.Factors([[0, 1]], jnp.zeros((2, 2)))])
    >>> round(float(hj.log_partition(Loopy(chain))), 3)
    1.386
    """

    static_fields = ("topology", "iterations", "damping")

    def __init__(self, graph: Factored, iterations: int = 30, damping: float = 0.5) -> None:
        if not isinstance(graph, Factored):
            raise TypeError(f"Loopy takes a FactorGraph, not a {type(graph).__name__}.")
        checks.at_least_one("iterations", iterations)
        if not 0 <= damping < 1:
            raise ValueError(f"damping must be at least 0 and below 1, not {damping}.")
        self.topology, self.unary, self.tables = graph.topology, graph.unary, graph.tables
        self.iterations, self.damping = int(iterations), float(damping)

    def _propagate(self, *, maximise: bool = False) -> tuple[Tables, Propagation, Messages]:
        tables = self._tables()
        graph = Propagation(tables, maximise=maximise)
        return tables, graph, graph.run(self.iterations, self.damping)

    def log_partition(self) -> Float[Array, "*batch"]:
        tables, graph, messages = self._propagate()
        total = freeze_forbidden(graph.bethe(messages) + tables.offset)
        return spoil(total, tables.invalid).reshape(self.shape[:-2])

    def marginals(self) -> Float[Array, "*batch variables labels"]:
        tables, graph, messages = self._propagate()
        beliefs = graph.beliefs(messages)
        return _finished(softmax(beliefs, 2), beliefs, tables).reshape(self.shape)

    def log_marginals(self, labels: Int[Array, "*batch variables"]) -> Array:
        _, graph, messages = self._propagate()
        beliefs = graph.beliefs(messages).swapaxes(0, 1).reshape(self.shape)
        beliefs -= zero_forbidden(logsumexp(beliefs, -1, keepdims=True))
        return jnp.take_along_axis(beliefs, labels[..., None], -1)[..., 0]

    def factor_marginals(self) -> list[Array]:
        tables, graph, messages = self._propagate()
        beliefs, joint = graph.beliefs(messages), graph.factor_beliefs(messages)
        result = []
        for (group, rows), shape in zip(tables.places, self.factor_shapes(), strict=True):
            if not (scopes := tables.topology.scopes[group][rows]).size:
                result.append(jnp.zeros(shape, self.dtype))
                continue
            single = group not in joint
            own = (
                softmax(beliefs[scopes[:, 0], :, : shape[-1]], 2) if single else joint[group][rows]
            )
            result.append(_finished(own, beliefs, tables).reshape(shape))
        return result

    def argmax(self) -> Int[Array, "*batch variables"]:
        tables, graph, messages = jax.lax.stop_gradient(self)._propagate(maximise=True)
        beliefs = graph.beliefs(messages)

        def finished(labels: Array) -> tuple[Array, Array]:
            labels = labels.T.reshape(self.shape[:-1])
            return labels, jax.lax.stop_gradient(self).score(labels)

        labels, score = finished(jax.lax.argmax(beliefs, 2, jnp.int32))
        best = beliefs.max(2, keepdims=True)
        tied = ((beliefs >= best - _TIE) & (best > -jnp.inf)).sum(2) > 1

        unsettled = tied.any(0).reshape(score.shape) | (score == -jnp.inf)

        def again() -> tuple[Array, Array]:
            other, other_score = finished(_in_turn(graph, messages, _turns(tables.topology)))
            better = unsettled & (other_score > score)
            best_labels = jnp.where(better[..., None], other, labels)
            return best_labels, jnp.where(better, other_score, score)

        labels, score = jax.lax.cond(everywhere(~unsettled), lambda: (labels, score), again)
        return jnp.where(jnp.isfinite(score)[..., None], labels, -1)

    def top_k(self, k: int) -> NoReturn:
        raise TypeError("Loopy has no top_k, nor reranked MBR. Use the FactorGraph itself.")

    def sample(self, key: PRNGKeyArray, n: int) -> NoReturn:
        raise TypeError("Loopy has no sample, nor sampled MBR. Use the FactorGraph itself.")


def _finished(values: Array, beliefs: Array, tables: Tables) -> Array:
    """With the batch first; 0 where some variable has no state left, and NaN where invalid."""
    each = (values.shape[1], *[1] * (values.ndim - 1))
    alive = (beliefs.max(2) > -jnp.inf).all(0).reshape(each)
    return spoil(jnp.where(alive, values.swapaxes(0, 1), 0), tables.invalid.reshape(each))


@functools.lru_cache(maxsize=64)
def _turns(topology: Topology) -> NDArray[np.int32]:
    """When to decide each variable: breadth first, and never with another of the same factor."""
    factors: list[list[list[int]]] = [[] for _ in topology.num_states]
    for scopes in topology.scopes:
        for scope in scopes.tolist():
            for variable in scope:
                factors[variable].append(scope)
    turns, queued = [-1] * len(factors), [False] * len(factors)
    for root in range(len(factors)):
        queue = [] if queued[root] else [root]
        queued[root] = True
        for variable in queue:
            near = [other for scope in factors[variable] for other in scope]
            turns[variable] = 1 + max((turns[other] for other in near), default=-1)
            for other in near:
                if not queued[other]:
                    queued[other] = True
                    queue.append(other)
    return np.array(turns, np.int32)


def _in_turn(graph: Propagation, messages: Messages, turns: NDArray[np.int32]) -> Array:
    """Decide each variable given those already decided, so that ties are all broken one way."""

    def decide(turn: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        unary, labels = state
        beliefs = graph.beliefs(graph.to_variables(graph.to_factors(messages, unary)))
        now = (turn == turns)[:, None]
        labels = jnp.where(now, jax.lax.argmax(beliefs, 2, jnp.int32), labels)
        others = ~jax.nn.one_hot(labels, unary.shape[2], dtype=bool)
        return jnp.where(now[..., None] & others, -jnp.inf, unary), labels

    first = graph.unary, jnp.zeros(graph.unary.shape[:2], jnp.int32)
    return jax.lax.fori_loop(0, int(turns.max()) + 1, decide, first)[1]


class Convergence(NamedTuple):
    """The most that an undamped iteration would move any probability of a message or belief."""

    converged: Bool[Array, "*batch"]  # whether the last residual is within the tolerance
    residual: Float[Array, "*batch"]
    history: Float[Array, "*batch iterations"]  # the residual after each iteration


@functools.partial(jax.jit, static_argnames="max_product")
def convergence(
    loopy: Loopy, *, tolerance: ArrayLike = 1e-4, max_product: bool = False
) -> Convergence:
    """Check whether the messages of loopy belief propagation have settled.

    Args:
        loopy: The graph with its number of iterations.
        tolerance: The most that a message or a belief may still move, as a probability.
        max_product: Check the messages of `argmax`, and not those of the marginals.

    Returns:
        Whether each graph has converged, its last residual, and the residual at each iteration.

    >>> ring = hj.FactorGraph([2] * 3, hj.Factors([[0, 1], [1, 2], [2, 0]], np.eye(2)))
    >>> bool(convergence(Loopy(ring)).converged)
    True
    """
    if not isinstance(loopy, Loopy):
        raise TypeError(f"convergence takes a Loopy, not a {type(loopy).__name__}.")
    tables = jax.lax.stop_gradient(loopy)._tables()
    graph = Propagation(tables, maximise=max_product)

    def step(messages: Messages, _: None) -> tuple[Messages, Array]:
        both = ((x, graph.beliefs(x)) for x in (messages, graph.step(messages, 0)))
        pairs = zip(*map(jax.tree.leaves, both), strict=True)
        moves = [abs(softmax(old, 2) - softmax(new, 2)).max((0, 2)) for old, new in pairs]
        residual = functools.reduce(jnp.maximum, moves, jnp.zeros_like(tables.offset))
        return graph.step(messages, loopy.damping), spoil(residual, tables.invalid)

    history = jax.lax.scan(step, graph.uniform(), length=loopy.iterations + 1)[1][1:]
    history = history.T.reshape(*loopy.shape[:-2], loopy.iterations)
    return Convergence(history[..., -1] <= tolerance, history[..., -1], history)
