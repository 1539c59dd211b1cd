"""`SpanTree`: binary trees over labelled spans, summed and searched by CKY."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from hybrid_jax.structures import checks, traceback
from hybrid_jax.structures.arrays import flatten, label_rows, pick, unflatten, with_rank
from hybrid_jax.structures.logspace import (
    clip_value,
    common_offset,
    count,
    freeze_forbidden,
    is_invalid,
    logsumexp,
    spoil,
    valid,
    zero_forbidden,
)
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.trees import chart, derivations

Bracket = tuple[int, int, int]  # the first word, the last word and the label

_GRAMMAR = (chart.Rule(left=0, right=0, gap=1, narrowest=0),)


class _Flat(NamedTuple):
    """One batch axis and at least one word, with zeros for unused and invalid potentials."""

    spans: Float[Array, "batch first last labels"]
    absent: Float[Array, "batch first last"]
    kept: Bool[Array, "batch first last"]
    lengths: Int[Array, " batch"]
    invalid: Bool[Array, " batch"]

    @property
    def sizes(self) -> Int[Array, " batch"]:
        """The chart's sizes. It takes an empty sentence for one word, whose result is dropped."""
        return jnp.maximum(self.lengths, 1)

    def gains(self) -> tuple[Float[Array, "batch first last labels"], Float[Array, " batch"]]:
        """What each bracket adds to a tree's score, and the part that all trees have in common.

        A span cannot be left out just when no span that crosses it is put in.
        """
        absent = zero_forbidden(self.absent)
        allowed = self.kept & ~_crossed(self.absent == -jnp.inf)
        gains = jnp.where(allowed[..., None], self.spans - absent[..., None], -jnp.inf)
        offset = common_offset(gains, (1, 2, 3))
        brackets = (2 * self.lengths - 1).astype(gains.dtype)
        return gains - offset, absent.sum((1, 2)) + brackets * offset[:, 0, 0, 0]


class SpanTree(Structure):
    """A distribution over binary trees, whose score is the sum of their labelled spans' scores.

    A tree over n words has 2n - 1 spans: each word, the whole sentence, and those between (Stern et
    al. 2017). Each pair (first, last) is a variable, numbered first * T + last. Its label is that
    of its span, or K if the tree has no such span, and -1 if last < first. `brackets` and
    `labelling` translate between such a labelling and a list of spans.

    Args:
        spans: [..., T, T, K]. Entry [first, last, k] scores label k on the words first..last, both
            included. Entries with last < first are ignored.
        lengths: int [...]. Spans that run past a sentence's length are ignored.

    >>> p = SpanTree(jnp.zeros((3, 3, 1)).at[1, 2].set(1.0))
    >>> p.brackets(hj.argmax(p))
    [(0, 2, 0), (0, 0, 0), (1, 2, 0), (1, 1, 0), (2, 2, 0)]
    """

    potential_fields = ("spans", "absent")
    data_fields = ("mask",)  # of the words

    def __init__(self, spans: ArrayLike, lengths: ArrayLike | None = None) -> None:
        (spans,) = checks.as_floats(spans)
        if spans.ndim < 3 or spans.shape[-3] != spans.shape[-2] or spans.shape[-1] == 0:
            raise ValueError(f"spans has shape {spans.shape}, which does not fit (..., T, T, K).")
        batch, mask = spans.shape[:-3], None
        if lengths is not None:
            batch, spans, mask = checks.apply_lengths(lengths, batch, spans, 3)
        self.spans = with_rank(spans, len(batch) + 3)
        # The score for leaving a span out, which only `add_unary` changes.
        self.absent = jnp.zeros((1,) * (len(batch) + 2), spans.dtype)
        self.mask = None if mask is None else with_rank(mask, len(batch) + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, words, _, labels = self.spans.shape
        return (*self._broadcast_batch(len(batch)), words * words, labels + 1)

    @property
    def least_precise_marginal(self) -> float:
        return 1e-2  # the probability that a span is absent is a difference from 1

    def kept(self) -> Bool[Array, "*batch pairs"]:
        batch, words = self.shape[:-2], self.spans.shape[-2]
        has_last = jnp.broadcast_to(True if self.mask is None else self.mask, (*batch, words))
        kept = has_last[..., None, :] & with_rank(jnp.tri(words, dtype=bool).T, len(batch) + 2)
        return kept.reshape(self.shape[:-1])

    def add_unary(self, term: Float[Array, "*#batch #pairs labels"]) -> Self:
        (term,) = checks.as_floats(term)
        term, words = with_rank(term, len(self.shape)), self.spans.shape[-2]
        term = jnp.broadcast_to(term, (*term.shape[:-2], *self.shape[-2:]))
        term = term.reshape(*term.shape[:-2], words, words, self.shape[-1])
        return self.replace(spans=self.spans + term[..., :-1], absent=self.absent + term[..., -1])

    def brackets(self, labels: ArrayLike) -> list[Bracket]:
        """One labelling as a list of (first, last, label), each parent before its children."""
        labels, (words, absent) = np.asarray(labels), self.spans.shape[-2:]
        if labels.shape != self.shape[-2:-1]:
            raise ValueError(
                f"labels has shape {labels.shape}, which does not fit {self.shape[-2:-1]}: "
                "give one sentence's labelling."
            )
        present = np.flatnonzero((labels >= 0) & (labels < absent)).tolist()
        found = [(*divmod(pair, words), int(labels[pair])) for pair in present]
        return sorted(found, key=lambda bracket: (bracket[0], -bracket[1]))

    def labelling(self, brackets: Iterable[Bracket]) -> NDArray[np.int32]:
        """The labelling with just these (first, last, label), which scores -inf unless binary."""
        words, absent = self.spans.shape[-2:]
        table = np.where(np.tri(words, dtype=bool).T, absent, -1).astype(np.int32)
        for first, last, label in brackets:
            if not (0 <= first <= last < words and 0 <= label < absent):
                raise ValueError(
                    f"The bracket {(first, last, label)} does not fit {words} words and {absent} "
                    "labels. It should be (first word, last word, label), each counted from 0."
                )
            if table[first, last] != absent:
                raise ValueError(
                    f"Two brackets cover the words {first}..{last}: join their labels into one."
                )
            table[first, last] = label
        return table.ravel()

    def bracket_marginals(self) -> Float[Array, "*batch first last labels"]:
        """The probability of each labelled span, laid out as `spans` is."""
        return _bracket_marginals(self)

    def marginals(self) -> Float[Array, "*batch pairs labels"]:
        return clip_value(super().marginals())

    def score(self, labels: Int[Array, "*batch pairs"]) -> Float[Array, "*batch"]:
        flat, (example, rows) = self._flat(), label_rows(self.shape[:-2], labels)
        _, words, _, absent = flat.spans.shape
        rows, kept = rows.reshape(len(rows), words, words), flat.kept[example]
        outside = kept & ((rows < 0) | (rows > absent))
        present = kept & ~outside & (rows < absent)

        word = jnp.arange(words)
        index = example[:, None, None], word[None, :, None], word[None, None]
        brackets = pick(flat.spans, *index, jnp.where(present, rows, 0))
        total = jnp.where(present, brackets, flat.absent[example]).sum((1, 2))
        complete = present.sum((1, 2)) >= 2 * flat.lengths[example] - 1
        is_tree = complete & ~(present & _crossed(present)).any((1, 2))
        total = freeze_forbidden(jnp.where(is_tree, total, -jnp.inf))
        return spoil(total, flat.invalid[example] | outside.any((1, 2))).reshape(labels.shape[:-1])

    def log_partition(self) -> Float[Array, "*batch"]:
        flat = self._flat()
        gains, common = flat.gains()
        total = chart.log_partition(_GRAMMAR, _items(logsumexp(gains, 3)), flat.sizes) + common
        total = freeze_forbidden(jnp.where(flat.lengths > 0, total, 0))
        return spoil(total, flat.invalid).reshape(self.shape[:-2])

    def argmax(self) -> Int[Array, "*batch pairs"]:
        return self._decode(traceback.best, maximise=True)

    def top_k(self, k: int) -> Int[Array, "k *batch pairs"]:
        return self._decode(partial(traceback.k_best, k=k), maximise=True)

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch pairs"]:
        return self._decode(partial(traceback.sample, key=key, n=n), maximise=False)

    def _decode(self, walk: derivations.Walk, *, maximise: bool) -> Array:
        flat = jax.lax.stop_gradient(self)._flat()
        gains, (_, words, _, absent) = flat.gains()[0], flat.spans.shape
        items = _items(gains.max(3) if maximise else logsumexp(gains, 3))
        found = derivations.derive(
            _GRAMMAR, items, flat.sizes, walk, maximise=maximise, labels=gains
        )
        blank = jnp.full(words * words, absent, jnp.int32)
        labels = derivations.placed(
            found.label, found.first * words + found.last, found.used, blank
        )
        wanted = jax.lax.collapse(flat.kept, 1) & ~flat.invalid[:, None]
        wanted = with_rank(wanted, labels.ndim) & found.used.any(-1, keepdims=True)
        return unflatten(jnp.where(wanted, labels, -1), self.shape[:-1])

    def _flat(self) -> _Flat:
        batch, (words, labels) = self.shape[:-2], self.spans.shape[-2:]
        kept = flatten(self.kept().reshape(*batch, words, words), batch, (words, words))
        spans = flatten(self.spans, batch, (words, words, labels))
        absent = flatten(self.absent, batch, (words, words))
        if not words:
            kept, spans, absent = (
                jnp.zeros((len(x), 1, 1, *x.shape[3:]), x.dtype) for x in (kept, spans, absent)
            )
        spans = jnp.where(kept[..., None], freeze_forbidden(spans), 0)
        absent = jnp.where(kept, freeze_forbidden(absent), 0)
        invalid = count(is_invalid(spans), (1, 2, 3)) + count(is_invalid(absent), (1, 2)) > 0

        # Every tree has each single word and the whole sentence.
        lengths, word = kept[:, 0].sum(1, dtype=jnp.int32), jnp.arange(kept.shape[1])
        first, last = word[None, :, None], word[None, None]
        certain = (first == last) | ((first == 0) & (last == lengths[:, None, None] - 1))
        absent = jnp.where(kept & certain, -jnp.inf, valid(absent))
        return _Flat(valid(spans), absent, kept, lengths, invalid)


@jax.jit
def _bracket_marginals(tree: SpanTree) -> Array:
    return tree.marginals()[..., :-1].reshape(*tree.shape[:-2], *tree.spans.shape[-3:])


def _items(spans: Float[Array, "batch first last"]) -> Float[Array, "batch 1 widths starts"]:
    return chart.by_width(spans)[:, None]


def _crossed(chosen: Bool[Array, "batch first last"]) -> Bool[Array, "batch first last"]:
    """Which spans overlap a chosen span, without either holding the other."""
    words = chosen.shape[1]
    row, column = jnp.arange(words)[None, :, None], jnp.arange(words)[None, None]

    def from_the_left(chosen: Array) -> Array:
        # For each word, the nearest end of a chosen span that holds both it and the word before.
        earliest_first = jnp.where(chosen, row, words).min(1, keepdims=True)
        holds = (earliest_first < row) & (row <= column)
        return jnp.where(holds, column, words).min(2, keepdims=True) < column

    def mirrored(spans: Array) -> Array:
        return spans[:, ::-1, ::-1].swapaxes(1, 2)

    return from_the_left(chosen) | mirrored(from_the_left(mirrored(chosen)))
