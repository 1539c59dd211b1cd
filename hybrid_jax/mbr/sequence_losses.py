"""Losses between two labellings, for `sampled` and `reranked`. Negative entries are skipped."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.logspace import spoil


def _compact(labels: ArrayLike) -> tuple[Array, Array]:
    """The labels with the kept ones first, and how many those are."""
    labels = jnp.asarray(labels)
    kept = labels >= 0
    place = jnp.where(kept, jnp.cumsum(kept) - 1, len(labels))
    return jnp.full_like(labels, -1).at[place].set(labels, mode="drop"), kept.sum()


def edit_distance(
    predicted: ArrayLike | Sequence[Hashable], true: ArrayLike | Sequence[Hashable]
) -> Int[Array, ""] | int:
    """The Levenshtein distance. Between arrays of labels it is a traceable loss.

    Args:
        predicted: A string, a list of any items, or an array of labels [m]. In an array, negative
            entries are padding, and are skipped.
        true: The reference, in the same form.

    Returns:
        The fewest insertions, deletions and substitutions that turn one into the other.

    >>> int(edit_distance(jnp.array([1, 2, 3, -1]), jnp.array([2, 3, 4, 5])))
    3
    >>> edit_distance("cat", "coat")
    1
    """
    pair: Any = predicted, true
    traced = any(isinstance(x, jax.Array) for x in jax.tree.leaves(pair))
    if traced or any(hasattr(x, "tolist") and not isinstance(x, str) for x in pair):
        return _array_distance(*pair)
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(*numbered(pair, {}))


def numbered(
    sequences: Iterable[Iterable[Hashable]], numbers: dict[Hashable, int]
) -> list[Sequence[Hashable]]:
    """Symbols as numbers. RapidFuzz compares hashes, and those of other things may collide."""
    return [[numbers.setdefault(x, len(numbers)) for x in symbols] for symbols in sequences]


@jax.jit
def _array_distance(predicted: Int[Array, " m"], true: Int[Array, " n"]) -> Int[Array, ""]:
    (predicted, rows), (true, columns) = _compact(predicted), _compact(true)
    if not (len(predicted) and len(true)):
        return rows + columns
    # The cells of an anti-diagonal do not depend on each other, so each is one vector operation.
    row = jnp.arange(len(predicted) + 1, dtype=jnp.int32)
    ours, far = jnp.pad(predicted, (1, 0)), len(predicted) + len(true)

    def diagonal(state: tuple[Array, ...], inputs: tuple[Array, Array]) -> tuple:
        (older, old, theirs), (number, symbol) = state, inputs
        theirs = jnp.where(row == 1, symbol, shifted(theirs, -1, 0))
        substitute = shifted(older, -1, 0) + (ours != theirs).astype(jnp.int32)
        new = jnp.minimum(substitute, jnp.minimum(old, shifted(old, -1, 0)) + 1)
        new = jnp.where((row == 0) | (row >= number), number, new)
        return (old, new, theirs), new[rows]

    numbers, symbols = jnp.arange(far + 1, dtype=jnp.int32), jnp.pad(true, (2, len(predicted) - 1))
    state = row, row, jnp.zeros_like(ours)
    return jax.lax.scan(diagonal, state, (numbers, symbols))[1][rows + columns]


@cache
def sentence_f1(tags: TagSet) -> Callable[[Array, Array], Float[Array, ""]]:
    """Make the traceable loss 1 - F1 between the spans of two labellings.

    Args:
        tags: The labels, with the scheme in which they mark spans.

    Returns:
        A function `loss(predicted, true)`, which gives 0 where neither labelling has a span.

    >>> loss = sentence_f1(hj.TagSet(("O", "B-X", "I-X"), "iob2"))
    >>> round(float(loss(jnp.array([1, 2, 0, 0]), jnp.array([1, 2, 0, 1]))), 3)
    0.333
    """
    checks.has_spans(tags)

    def codes(labels: Array) -> Array:
        """At each span's last position, a positive number for its start and type; else 0."""
        labels, length = _compact(labels)
        position = jnp.arange(len(labels))
        kind = jnp.where(position < length, jnp.asarray(tags.types)[labels], -1)
        joined = jnp.asarray(tags.joins)[shifted(labels, -1, 0), labels]
        joined &= (position > 0) & (position < length)
        start = jax.lax.cummax(jnp.where(joined, 0, position))
        last = (kind >= 0) & ~shifted(joined, 1, 0)
        return jnp.where(last, start * len(tags.span_types) + kind + 1, 0)

    def loss(predicted: Array, true: Array) -> Array:
        ours, theirs = codes(predicted), codes(true)
        right, total = ((ours == theirs) & (ours > 0)).sum(), (ours > 0).sum() + (theirs > 0).sum()
        value = (total - 2 * right).astype(float) / jnp.maximum(total, 1).astype(float)
        return spoil(value, ((predicted >= len(tags)) | (true >= len(tags))).any())

    return loss
