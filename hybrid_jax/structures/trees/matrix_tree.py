"""Sums over non-projective trees, and samples of them, in log space.

By the matrix-tree theorem Z is the determinant of the graph's Laplacian (Koo et al. 2007). A
general determinant subtracts nearly equal numbers whenever some words prefer each other as heads.
Here the words are eliminated one at a time, and each pivot is the sum of the arcs that remain in
its row (Grassmann, Taksar and Heyman 1985), so nothing is subtracted. Z is the pivots' product.

A single root is the limit in which the root's arcs weigh next to nothing. They then count towards
no pivot until a word has no other head left, and that word stands for the root from then on.

Scores are [nodes, nodes], indexed [dependent, head]. Node 0 is the root, and what does not exist is
-inf: the root's row, the diagonal and the padding.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hybrid_jax.structures.logspace import (
    freeze_forbidden,
    log_add,
    logsumexp,
    peak,
    zero_forbidden,
)
from hybrid_jax.structures.trees.sentences import like


class _Reduced(NamedTuple):
    """The graph after some eliminations.

    The row of a node that is `gone` says at which remaining node a random walk from it arrives.
    """

    scores: Float[Array, "nodes nodes"]
    gone: Bool[Array, " nodes"]
    root_counts: Bool[Array, ""]


def _start(scores: Array, single_root: bool) -> _Reduced:
    return _Reduced(
        scores.at[0, 0].set(0), jnp.arange(len(scores)) == 0, jnp.array(not single_root)
    )


def _eliminate(graph: _Reduced, word: Array, row: Array, length: Array) -> tuple[_Reduced, Array]:
    """The graph in which arcs to `word` go on along its `row` of arcs; and the log of the pivot."""
    node = jnp.arange(len(row))
    is_root, is_word, exists = node == 0, node == word, word <= length
    row = jnp.where(is_word, -jnp.inf, row)
    becomes_root = exists & ~graph.root_counts & (row[1:] == -jnp.inf).all()
    root_counts = graph.root_counts | becomes_root
    pivot = logsumexp(jnp.where(is_root & ~root_counts, -jnp.inf, row), 0)
    row -= zero_forbidden(pivot)

    direct = jnp.where((is_word | (is_root & becomes_root))[None], -jnp.inf, graph.scores)
    scores = log_add(direct, graph.scores[:, word, None] + row[None])
    scores = jnp.where(is_word[:, None], row[None], scores)
    return _Reduced(scores, graph.gone | is_word, root_counts), jnp.where(exists, pivot, 0)


def log_partition(
    scores: Float[Array, "nodes nodes"], length: Int[Array, ""], *, single_root: bool
) -> Float[Array, ""]:
    """log Z of one sentence."""

    @jax.checkpoint
    def step(graph: _Reduced, word: Array) -> tuple[_Reduced, Array]:
        return _eliminate(graph, word, graph.scores[word], length)

    shifts = peak(scores, 1)
    graph = like(length, _start(scores - shifts, single_root))
    _, pivots = jax.lax.scan(step, graph, jnp.arange(1, len(scores)))
    return freeze_forbidden(pivots.sum() + shifts.sum())


def _schedule(words: range, slot: int = 0) -> Iterator[tuple[int, int, int, int]]:
    """Eliminations that leave each word in turn as the only one, in n log n steps and not n * n.

    Each is (the slot that it reads, the slot that it writes, its word, the word that is then left
    alone or else 0). The graph in `slot` has only `words` left.
    """
    if len(words) > 1:
        first, second = words[: len(words) // 2], words[len(words) // 2 :]
        for kept, removed, target in (first, second, slot + 1), (second, first, slot):
            for word in removed:
                alone = kept[0] if len(kept) == 1 and word == removed[-1] else 0
                yield slot if word == removed[0] else target, target, word, alone
            yield from _schedule(kept, target)


def sample(
    key: PRNGKeyArray,
    scores: Float[Array, "nodes nodes"],
    length: Int[Array, ""],
    *,
    single_root: bool,
) -> Int[Array, " nodes"]:
    """One exact sample, in a time that does not depend on how sharp the scores are.

    Each word draws its head given the earlier words' heads. A head's probability is its arc's
    weight times the chance that a random walk from it reaches the root before the word.
    """
    schedule = np.array(list(_schedule(range(1, len(scores)))), np.int32)
    perturbed = scores + jax.random.gumbel(key, scores.shape, scores.dtype)
    node = jnp.arange(len(scores))

    def step(state: tuple[_Reduced, Array], plan: Array) -> tuple[tuple[_Reduced, Array], None]:
        (slots, heads), (source, target, word, alone) = state, plan
        graph = jax.tree.map(lambda x: x[source], slots)
        head = heads[word]
        drawn = jnp.where(
            graph.gone[head], graph.scores[head], jnp.where(node == head, 0, -jnp.inf)
        )
        graph, _ = _eliminate(graph, word, jnp.where(head < 0, graph.scores[word], drawn), length)
        choice = jax.lax.argmax(perturbed[alone] + graph.scores[:, 0], 0, jnp.int32)
        slots = jax.tree.map(lambda x, new: x.at[target].set(new), slots, graph)
        return (slots, heads.at[alone].set(choice)), None

    count = schedule[:, 1].max() + 1
    slots = jax.tree.map(lambda x: jnp.stack([x] * count), _start(scores, single_root))
    state = slots, jnp.full(len(scores), -1, jnp.int32)
    return jax.lax.scan(step, like(length, state), jnp.asarray(schedule))[0][1]
