"""The elimination of `matrix_tree` among probabilities, as a CPU's kernel, with its gradient.

Only underflow can spoil it. What underflows is less than the smallest float, and the gradient says
how much so small a change could matter. A sentence for which it could is summed again in log space.
In float32 that takes a cycle of words that prefer each other to any way out by some 60 nats.

The words are eliminated from the last to the first, so the nodes that remain are always a prefix.
Every table has a transposed twin, so that all the products add up contiguous rows.
"""

import functools
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.structures import kernels
from hybrid_jax.structures.logspace import peak, zero_forbidden
from hybrid_jax.structures.trees import matrix_tree, sentences
from hybrid_jax.structures.trees.sentences import Posterior, at, put

_HARMLESS = 1e-10  # the change in log Z that the underflow of one weight may cause
_GROUP = 8  # the rows that one operation adds up: with fewer, XLA uses no SIMD on short rows

Table = Float[Array, "nodes nodes"]
Row = Float[Array, " nodes"]
Pair = tuple[Array, Array]


class _Factors(NamedTuple):
    """What each word had when it was eliminated."""

    outgoing: Table  # [word, head]: its weights, over its pivot
    incoming: Table  # [word, dependent]: the weights with which others chose it
    pivots: Row


def _line(table: Table, index: Array, axis: int) -> Row:
    """A row or a column."""
    return kernels.entry(table, index, axis).reshape(-1)


def _products(rows: Pair, weights: Pair, tables: Pair, first: Array, stop: Array) -> Pair:
    """row + weights @ table twice, for weights that are 0 except from `first` to before `stop`.

    The two share a loop. XLA then sees that no table is written before both have been read, and
    copies neither.
    """

    def add(group: Array, row: Row, weights: Row, table: Table) -> Row:
        weights, table = (
            jax.lax.dynamic_slice_in_dim(x, group * _GROUP, _GROUP, allow_negative_indices=False)
            for x in (weights, table)
        )
        return row + functools.reduce(jnp.add, (weights[i] * table[i] for i in range(_GROUP)))

    def step(group: Array, rows: Pair) -> Pair:
        return jax.tree.map(partial(add, group), rows, weights, tables)

    size = jnp.int32(_GROUP)
    groups = jax.lax.div(first, size), jax.lax.div(stop + size - 1, size)
    return jax.lax.fori_loop(*groups, step, rows)


def _total(row: Row) -> Float[Array, ""]:
    sums = kernels.total(row.reshape(-1, _GROUP), 0)[0]
    return functools.reduce(jnp.add, (sums[i] for i in range(_GROUP)))


def _in_pivot(node: Array, word: Array, single_root: bool) -> Array:
    return (node < word) & ((node > 0) | (word == 1) | (not single_root))


def _factorise(weights: Table, length: Array, single_root: bool) -> _Factors:
    node = jnp.arange(len(weights), dtype=jnp.int32)

    def eliminate(step: Array, factors: _Factors) -> _Factors:
        (outgoing, incoming, pivots), word = factors, length - step
        direct = _line(weights, word, 0), _line(weights, word, 1)
        via_gone = _line(incoming, word, 1), _line(outgoing, word, 1)
        row, column = _products(direct, via_gone, (outgoing, incoming), word + 1, length + 1)
        pivot = _total(jnp.where(_in_pivot(node, word, single_root), row, 0))
        return _Factors(
            put(outgoing, jnp.where(node < word, row / pivot, 0), word),
            put(incoming, jnp.where(node < word, column, 0), word),
            put(pivots, pivot, word),
        )

    zeros = jnp.zeros_like(weights)
    empty = _Factors(zeros, zeros, jnp.ones_like(weights[0]))
    return jax.lax.fori_loop(jnp.int32(0), length, eliminate, empty)


def _gradient(factors: _Factors, length: Array, single_root: bool) -> Table:
    """The derivative of log Z by each weight, as the words are put back from the first on."""
    node = jnp.arange(len(factors.pivots), dtype=jnp.int32)

    def restore(word: Array, tables: tuple[Table, Table]) -> tuple[Table, Table]:
        (by_dependent, by_head), zeros = tables, jnp.zeros_like(factors.pivots)
        outgoing, incoming, pivot = (at(x, word) for x in factors)
        row, column = _products((zeros, zeros), (incoming, outgoing), tables, jnp.int32(0), word)
        of_pivot = 1 - _total(row * outgoing)
        row = (row + jnp.where(_in_pivot(node, word, single_root), of_pivot, 0)) / pivot
        by_dependent = put(put(by_dependent, row, word), column[:, None], 0, word)
        return by_dependent, put(put(by_head, column, word), row[:, None], 0, word)

    zeros = jnp.zeros_like(factors.outgoing)
    return jax.lax.fori_loop(jnp.int32(1), length + 1, restore, (zeros, zeros))[0]


def _made_first(table: Table, word: Array) -> Table:
    """The table with this word and the first one swapped."""
    one = jnp.int32(1)
    for axis in 0, 1:
        ours, theirs = (
            jax.lax.dynamic_index_in_dim(table, i, axis, allow_negative_indices=False)
            for i in (word, one)
        )
        # Without the barrier, XLA rebuilds the whole table entry by entry.
        ours, theirs, table = jax.lax.optimization_barrier((ours, theirs, table))
        for line, place in (ours, one), (theirs, word):
            table = jax.lax.dynamic_update_index_in_dim(
                table, line, place, axis, allow_negative_indices=False
            )
    return table


def _scale(scores: Array, single_root: bool) -> tuple[Array, Array, Array]:
    """Weights of at most 1, the log of what Z loses by that, and the word to eliminate last."""
    if not single_root:
        shifts = peak(scores, 2)
        return jnp.exp(scores - shifts), shifts.sum((1, 2)), jnp.ones(len(scores), jnp.int32)
    # A tree has one arc to the root, so that column has a scale of its own. The word that most
    # wants the root goes last: the walks that the elimination sums then lead up to it, and end.
    is_root = (jnp.arange(scores.shape[2]) == 0)[None, None]
    best_word = scores[..., 1:].max(2)
    shifts = zero_forbidden(best_word)
    margins = scores[..., 0] - shifts
    must_be_root = (best_word == -jnp.inf) & (margins > -jnp.inf)
    margins = jnp.where(must_be_root.any(1, keepdims=True) & ~must_be_root, -jnp.inf, margins)
    root_shift = peak(margins, 1)
    scaled = jnp.where(is_root, (margins - root_shift)[..., None], scores - shifts[..., None])
    last = jnp.maximum(jax.lax.argmax(margins, 1, jnp.int32), 1)
    return jnp.exp(scaled), shifts.sum(1) + root_shift[:, 0], last


def posterior(
    scores: Float[Array, "batch nodes nodes"], lengths: Int[Array, " batch"], *, single_root: bool
) -> Posterior:
    """log Z and the marginals of each sentence."""

    def solve(weights: Array, length: Array, last: Array) -> tuple[Array, Array]:
        nodes = len(weights)
        weights = jnp.pad(weights, (0, -nodes % _GROUP))
        factors = _factorise(_made_first(weights, last), length, single_root)
        gradient = _made_first(_gradient(factors, length, single_root), last)
        return factors.pivots, gradient[:nodes, :nodes]

    def again(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        totals, marginals, doubtful = state
        index = doubtful.argmax()
        exact = jax.value_and_grad(partial(matrix_tree.log_partition, single_root=single_root))
        total, own = exact(scores[index], lengths[index])
        return put(totals, total, index), put(marginals, own, index), put(doubtful, False, index)

    weights, offsets, last = _scale(scores, single_root)
    pivots, gradient = sentences.in_turn(solve, weights, lengths, last)
    # Only a single root's own pivot can be large, and the gradient has been divided by it.
    sensitivity = abs(gradient).sum((1, 2)) * pivots.max(1) + (1 / pivots).sum(1)
    doubtful = ~(sensitivity * jnp.finfo(scores.dtype).tiny < _HARMLESS)
    state = jnp.log(pivots).sum(1) + offsets, weights * gradient, doubtful
    totals, marginals, _ = jax.lax.while_loop(lambda state: state[2].any(), again, state)
    return totals, jnp.maximum(marginals, 0)
