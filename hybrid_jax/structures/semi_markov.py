"""The semi-Markov CRF: a distribution over ways to cut a sequence into typed segments."""

from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import backends, checks, traceback
from hybrid_jax.structures.arrays import (
    ahead,
    flatten,
    label_rows,
    nonempty,
    pick,
    shifted,
    unflatten,
    with_rank,
    with_ranks,
)
from hybrid_jax.structures.backends import derivatives
from hybrid_jax.structures.logspace import (
    freeze_forbidden,
    is_invalid,
    spoil,
    valid,
)
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.segments import Segments, way_back


class SemiMarkov(Structure):
    """A semi-Markov CRF (Sarawagi and Cohen 2004).

    A labelling has `2k` where a segment of type `k` begins and `2k + 1` inside it.

    Args:
        segments: [..., T, L, K]. Entry [t, l, k] scores a segment of type k on t..t + l.
        pairwise: indexed [from, to] by the types of adjacent segments; broadcasts to [..., K, K].
        start: for the first segment's type; broadcasts to [..., K].
        end: for the last segment's type; broadcasts to [..., K].
        lengths: int [...]. Segments that run past a sequence's length are ignored.

    >>> segments = jnp.zeros((3, 2, 1)).at[1, 1, 0].set(1.0)
    >>> hj.argmax(SemiMarkov(segments, jnp.zeros((1, 1))))
    Array([0, 0, 1], dtype=int32)
    """

    potential_fields = ("segments", "pairwise", "start", "end")
    data_fields = ("mask",)
    padded_axes: ClassVar = {"segments": "positions lengths types", "mask": "positions"}

    def __init__(
        self,
        segments: ArrayLike,
        pairwise: ArrayLike,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> None:
        segments, pairwise, start, end = checks.as_floats(
            segments, pairwise, checks.or_zero(start), checks.or_zero(end)
        )
        if segments.ndim < 3 or 0 in segments.shape[-2:]:
            raise ValueError(
                f"segments has shape {segments.shape}, which does not fit (..., T, L, K)."
            )
        batch, types, mask = segments.shape[:-3], segments.shape[-1], None
        batch = checks.batch_shape("pairwise", pairwise.shape, batch, (types, types))
        batch = checks.batch_shape("start", start.shape, batch, (types,))
        batch = checks.batch_shape("end", end.shape, batch, (types,))
        if lengths is not None:
            batch, segments, mask = checks.apply_lengths(lengths, batch, segments, 3, pairwise)
        rank = len(batch)
        self.segments, self.pairwise, self.start, self.end = with_ranks(
            (segments, rank + 3), (pairwise, rank + 2), (start, rank + 1), (end, rank + 1)
        )
        self.mask = None if mask is None else with_rank(mask, rank + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, positions, _, types = self.segments.shape
        return (*self._broadcast_batch(len(batch)), positions, 2 * types)

    def add_unary(self, term: Float[Array, "*#batch #positions labels"]) -> Self:
        (term,) = checks.as_floats(term)
        term = with_rank(term, self.segments.ndim - 1)
        term = jnp.broadcast_to(term, (*term.shape[:-2], *self.shape[-2:]))
        # A running sum over each window: differences of one long sum would turn -inf into NaN.
        inside = ahead(term[..., 1::2], self.segments.shape[-2])[..., 1:, :]
        windows = jnp.concatenate([term[..., None, 0::2], inside], -2).cumsum(-2)
        return self.replace(segments=self.segments + windows)

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        for other in others:
            if (shape := other.segments.shape)[-2] != self.segments.shape[-2]:
                raise ValueError(
                    f"segments has shape {shape}, which does not fit {self.segments.shape}."
                )
        return super().map(function, *others)

    def span_marginals(self, tags: TagSet, max_length: int) -> Array:
        if tags.labels != TagSet.for_segments(tags.span_types).labels:
            raise ValueError("The tags of a SemiMarkov must come from TagSet.for_segments.")

        def total(term: Array) -> Array:
            return self.replace(segments=self.segments + term).log_partition().sum()

        zero = self.zeros((*self.shape[:-2], *self.segments.shape[-3:]))
        spans = jax.grad(total)(zero)[..., :max_length, 1:]
        spans = spoil(
            spans, (jnp.isnan(self.log_partition())[..., None] & self.kept())[..., None, None]
        )
        missing = max_length - spans.shape[-2]
        return jnp.pad(spans, [*[(0, 0)] * (spans.ndim - 2), (0, missing), (0, 0)])

    def score(self, labels: Int[Array, "*batch positions"]) -> Float[Array, "*batch"]:
        example, rows = label_rows(self.shape[:-2], labels)
        return _score(*self._flat(), example, rows).reshape(labels.shape[:-1])

    def log_partition(self) -> Float[Array, "*batch"]:
        flat, invalid = self._flat()
        return spoil(derivatives.log_partition("segments", flat), invalid).reshape(self.shape[:-2])

    def argmax(self) -> Int[Array, "*batch positions"]:
        return self._decode(lambda flat: backends.run("segments_argmax", flat))

    def top_k(self, k: int) -> Int[Array, "k *batch positions"]:
        return self._decode(lambda flat: traceback.k_best(way_back(flat, best=True), k))

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch positions"]:
        return self._decode(lambda flat: traceback.sample(way_back(flat, best=False), key, n))

    def _decode(self, search: Callable[[Segments], Array]) -> Array:
        flat, invalid = jax.lax.stop_gradient(self._flat())
        return unflatten(traceback.unless(invalid, search(flat)), self.shape[:-1])

    def _flat(self) -> tuple[Segments, Bool[Array, " batch"]]:
        """What the recursion takes, and which examples have NaN or +inf in a potential."""
        batch, (positions, longest, types) = self.shape[:-2], self.segments.shape[-3:]
        kept = nonempty(flatten(self.kept(), batch, (positions,)))
        segments = nonempty(flatten(self.segments, batch, (positions, longest, types)))
        potentials = [
            (segments, ahead(kept[..., None], longest)),
            (flatten(self.pairwise, batch, (types, types)), (kept.sum(1) > 1)[:, None, None]),
            (flatten(self.start, batch, (types,)), kept[:, :1]),
            (flatten(self.end, batch, (types,)), kept[:, :1]),
        ]
        used = [jnp.where(where, freeze_forbidden(x), 0) for x, where in potentials]
        invalid = jnp.stack([is_invalid(x).any(range(1, x.ndim)) for x in used]).any(0)
        segments, pairwise, start, end = (valid(x) for x in used)
        return Segments(segments, pairwise, start, end, kept), invalid


def _score(
    flat: Segments,
    invalid: Bool[Array, " batch"],
    example: Int[Array, " rows"],
    labels: Int[Array, "rows positions"],
) -> Float[Array, " rows"]:
    _, positions, longest, types = flat.segments.shape
    row, position, kept = example[:, None], jnp.arange(positions)[None], flat.kept[example]
    outside = (labels < 0) | (labels >= 2 * types)
    kind, inside = jnp.divmod(jnp.where(outside | ~kept, 0, labels), 2)
    inside, before = inside == 1, shifted(kind, -1, 1)
    first = jax.lax.cummax(jnp.where(inside, 0, position), axis=1)
    broken = inside & ((position == 0) | (kind != before) | (position - first >= longest))

    segments = pick(flat.segments, row, first, jnp.minimum(position - first, longest - 1), kind)
    entries = jnp.where(
        position == 0, pick(flat.start, row, kind), pick(flat.pairwise, row, before, kind)
    )
    terms = jnp.where(shifted(inside, 1, 1), 0, segments) + jnp.where(inside, 0, entries)
    terms += jnp.where(shifted(kept, 1, 1), 0, pick(flat.end, row, kind))
    total = jnp.where(kept, jnp.where(broken, -jnp.inf, terms), 0).sum(1)
    return spoil(freeze_forbidden(total), invalid[example] | (outside & kept).any(1))
