"""The computations that `hybrid-jax check` runs on every back end.

Lengths are ragged and some potentials forbid. In most batches the second example holds a NaN and
the third has no path, since a back end must get those right too.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from hybrid_jax import losses
from hybrid_jax.nn.recurrent import LSTM
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.queries import argmax, log_partition
from hybrid_jax.structures.semi_markov import SemiMarkov
from hybrid_jax.structures.state_graph import Graph, StateGraph


class Trial(NamedTuple):
    """`function(*arrays)`, which any back end that has a function named `task` takes part in."""

    name: str
    task: str
    function: Callable[..., PyTree]
    arrays: tuple[PyTree, ...]


def _normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _lengths(batch: int, longest: int) -> NDArray[np.int32]:
    return np.linspace(longest, longest // 2, batch).astype(np.int32)


def _scores(*shape: int) -> NDArray[np.float32]:
    """Scores for a batch, with its two troublesome examples if it has room for them."""
    scores = 2 * _normal(*shape)
    if len(scores) > 3:
        scores[1, 0], scores[2] = np.nan, -np.inf
    return scores


def _table(*shape: int) -> NDArray[np.float32]:
    table = _normal(*shape)
    table[..., 0, 1::2] = -np.inf
    return table


def _named(name: str, shape: tuple[int, ...]) -> str:
    return f"{name}, {' x '.join(map(str, shape))}"


def _with_gradient(value: Callable[..., Array]) -> Callable[..., PyTree]:
    """The value for each example, and the gradient of their sum for the first argument."""

    def both(first: PyTree, *others: Array) -> PyTree:
        values, pull_back = jax.vjp(lambda x: value(x, *others), first)
        return values, pull_back(jnp.ones_like(values))

    return both


def _queries(
    name: str, tasks: tuple[str, str], build: Callable[..., Structure], *arrays: PyTree
) -> list[Trial]:
    """The gradient of log Z and the best labelling, of the structure `build(*arrays)`."""
    shape = arrays[0][0].shape
    gradient = _with_gradient(lambda *x: log_partition(build(*x)))
    return [
        Trial(_named(f"{name} gradient", shape), tasks[0], gradient, arrays),
        Trial(_named(f"{name} argmax", shape), tasks[1], lambda *x: argmax(build(*x)), arrays),
    ]


def chain(batch: int, positions: int, labels: int, *, troubled: bool = False) -> list[Trial]:
    """A chain with one table. Trouble is optional, since it takes the plain loops' slower path."""
    shape = batch, positions, labels
    potentials = (_scores if troubled else _normal)(*shape), _table(labels, labels), _normal(labels)
    return _queries(
        "chain with NaN" if troubled else "chain",
        ("chain_posterior", "chain_argmax"),
        lambda x, lengths: Chain(*x, lengths=lengths),  # type: ignore[misc]
        potentials,
        _lengths(batch, positions),
    )


def state_graph(batch: int, frames: int, states: int) -> list[Trial]:
    """A loop of words of three states each, whose ends meet at a junction."""
    state = np.arange(states)
    sources = np.stack([state, np.where(state % 3, state - 1, states)])
    feeders, ends = state[2::3, None], np.zeros(states, np.float32)
    graph = Graph(state, ends, ends, _normal(2, states), sources, _normal(*feeders.shape), feeders)
    return _queries(
        "state graph",
        ("graph_log_partition", "graph_argmax"),
        lambda x, lengths: StateGraph(x[0], graph, lengths),
        (_scores(batch, frames, states),),
        _lengths(batch, frames),
    )


def semi_markov(batch: int, positions: int, longest: int, types: int) -> list[Trial]:
    """A semi-Markov CRF."""
    return _queries(
        "semi-Markov",
        ("segments_log_partition", "segments_argmax"),
        lambda x, lengths: SemiMarkov(*x, lengths=lengths),  # type: ignore[misc]
        (_scores(batch, positions, longest, types), _table(types, types)),
        _lengths(batch, positions),
    )


def alignments(batch: int, frames: int, size: int, symbols: int) -> list[Trial]:
    """CTC and the transducer."""
    shape = batch, frames, size, symbols
    labels = np.random.default_rng(0).integers(1, symbols, (batch, size), np.int32)
    given = _lengths(batch, frames), labels, _lengths(batch, size)
    return [
        Trial(_named(f"{name} gradient", shape), task, _with_gradient(loss), (logits, *given))
        for name, task, loss, logits in (
            ("CTC", "graph_log_partition", losses.ctc, _scores(batch, frames, symbols)),
            (
                "transducer",
                "lattice_log_partition",
                losses.transducer,
                _scores(batch, frames, size + 1, symbols),
            ),
        )
    ]


def lstm(rows: int, positions: int, hidden: int) -> list[Trial]:
    """A bidirectional LSTM, over rows that each hold two sequences."""
    module, x = LSTM(hidden), _normal(rows, positions, hidden)
    segments = 1 + (np.arange(positions) >= _lengths(rows, positions - 1)[:, None]).astype(np.int32)
    shapes = jax.eval_shape(module.init, jax.random.key(0), x, segments)
    params = jax.tree.map(lambda p: _normal(*p.shape) / hidden**0.5, shapes)
    gradient = _with_gradient(module.apply)  # type: ignore[arg-type]
    return [
        Trial(_named("LSTM gradient", x.shape), "lstm_forward", gradient, (params, x, segments))
    ]


def trials(*, small: bool = False) -> list[Trial]:
    """All of them, at sizes that training meets or else at tiny ones."""
    if small:
        structures = chain(4, 6, 3, troubled=True) + state_graph(4, 6, 6) + semi_markov(4, 6, 2, 2)
        return structures + alignments(4, 6, 2, 3) + lstm(2, 4, 3)
    return [
        *chain(32, 50, 23),
        *chain(2, 40, 65),
        *chain(4, 500, 9, troubled=True),
        *state_graph(16, 300, 300),
        *semi_markov(16, 50, 8, 5),
        *alignments(16, 200, 40, 30),
        *lstm(24, 80, 200),
    ]
