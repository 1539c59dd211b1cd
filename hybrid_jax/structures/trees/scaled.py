"""The elimination of `matrix_tree` among probabilities, as a CPU's kernel, with its gradient.

Only underflow can spoil it. What underflows is less than the smallest float, and the gradient says
how much so small a change could matter. A sentence for which it could is summed again in log space.
In float32 that takes a cycle of words that prefer each other to any way out by some 60 nats.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hybrid_jax.structures import kernels
from hybrid_jax.structures.logspace import peak, zero_forbidden
from hybrid_jax.structures.trees import matrix_tree, sentences
from hybrid_jax.structures.trees.sentences import Posterior, at, put

_HARMLESS = 1e-10  # the change in log Z that the underflow of one weight may cause


class _Order(NamedTuple):
    """The words are eliminated from the first on, except that `last` and the final word swap."""

    length: Int[Array, ""]
    last: Int[Array, ""]
    single_root: bool

    def swap(self, index: Array) -> Array:
        """The word that has this turn, or the turn of this word."""
        moved = jnp.where(index == self.length, self.last, index)
        return jnp.where(index == self.last, self.length, moved)

    def in_pivot(self, nodes: int, turn: Array) -> Bool[Array, " nodes"]:
        """The heads that count towards this turn's pivot."""
        node = jnp.arange(nodes, dtype=jnp.int32)
        root_counts = (turn == self.length) | (not self.single_root)
        return (self.swap(node) > turn) | ((node == 0) & root_counts)


class _Factors(NamedTuple):
    lower: Float[Array, "nodes nodes"]  # [m, k]: the weight from m to k when k is eliminated
    upper: Float[Array, "nodes nodes"]  # [k, h]: the weight from k to h then, over k's pivot
    pivots: Float[Array, " nodes"]


def _factorise(weights: Array, order: _Order) -> _Factors:
    is_root = jnp.arange(len(weights)) == 0

    def eliminate(turn: Array, factors: _Factors) -> _Factors:
        def pass_through(earlier_turn: Array, row: Array) -> Array:
            earlier = order.swap(earlier_turn)
            return row + at(row, earlier) * at(factors.upper, earlier)

        word, in_pivot = order.swap(turn), order.in_pivot(len(weights), turn)
        row = jax.lax.fori_loop(jnp.int32(1), turn, pass_through, at(weights, word))
        pivot = kernels.total(jnp.where(in_pivot, row, 0), 0)
        return _Factors(
            put(factors.lower, row, word),
            put(factors.upper, jnp.where(in_pivot | is_root, row / pivot, 0), word),
            put(factors.pivots, pivot, word),
        )

    empty = _Factors(weights, jnp.zeros_like(weights), jnp.ones_like(weights[0]))
    return jax.lax.fori_loop(jnp.int32(1), order.length + 1, eliminate, empty)


def _gradient(factors: _Factors, order: _Order) -> Float[Array, "nodes nodes"]:
    """The derivative of log Z by each weight, as the words are put back from the last to the first.

    It is kept transposed as well, so that both of a step's products add up whole rows.
    """

    def restore(step: Array, gradients: tuple[Array, Array]) -> tuple[Array, Array]:
        (by_dependent, by_head), turn = gradients, order.length - step
        word = order.swap(turn)
        onward = at(factors.upper, word)

        def add(later_turn: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            later = order.swap(later_turn)
            row = sums[0] + at(factors.lower, later, word) * at(by_dependent, later)
            return row, sums[1] + at(onward, later) * at(by_head, later)

        sums = jnp.zeros_like(onward), onward[0] * by_head[0]
        row, column = jax.lax.fori_loop(turn + 1, order.length + 1, add, sums)
        of_pivot = 1 - kernels.total(row * onward, 0)
        row += jnp.where(order.in_pivot(len(row), turn), of_pivot, 0)
        row /= at(factors.pivots, word)
        by_dependent = put(put(by_dependent, row, word), column[:, None], 0, word)
        return by_dependent, put(put(by_head, column, word), row[:, None], 0, word)

    zeros = jnp.zeros_like(factors.upper)
    return jax.lax.fori_loop(jnp.int32(0), order.length, restore, (zeros, zeros))[0]


def _scale(scores: Array, lengths: Array, single_root: bool) -> tuple[Array, Array, Array]:
    """Weights of at most 1, the log of what Z loses by that, and the word to eliminate last."""
    if not single_root:
        shifts = peak(scores, 2)
        return jnp.exp(scores - shifts), shifts.sum((1, 2)), lengths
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
        order = _Order(length, last, single_root)
        factors = _factorise(weights, order)
        return factors.pivots, _gradient(factors, order)

    def again(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        totals, marginals, doubtful = state
        index = doubtful.argmax()
        exact = jax.value_and_grad(partial(matrix_tree.log_partition, single_root=single_root))
        total, own = exact(scores[index], lengths[index])
        return put(totals, total, index), put(marginals, own, index), put(doubtful, False, index)

    weights, offsets, last = _scale(scores, lengths, single_root)
    pivots, gradient = sentences.in_turn(solve, weights, lengths, last)
    # Only a single root's own pivot can be large, and the gradient has been divided by it.
    sensitivity = abs(gradient).sum((1, 2)) * pivots.max(1) + (1 / pivots).sum(1)
    doubtful = ~(sensitivity * jnp.finfo(scores.dtype).tiny < _HARMLESS)
    state = jnp.log(pivots).sum(1) + offsets, weights * gradient, doubtful
    totals, marginals, _ = jax.lax.while_loop(lambda state: state[2].any(), again, state)
    return totals, jnp.maximum(marginals, 0)
