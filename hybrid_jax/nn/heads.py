"""Heads: from an encoder's output to a structure, on which any loss or decoder works.

Each takes features [*batch, positions, hidden], and either lengths [*batch] or a boolean `mask`
[*batch, positions]. For rows that hold several sequences, `starts` gives where each begins in the
flattened rows, and the structure has one batch entry for each sequence.
"""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from hybrid_jax.nn.layers import dense
from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import ahead, shifted, with_rank
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.semi_markov import SemiMarkov

_zeros = nn.initializers.zeros_init()


def unpack(x: Array, starts: Int[Array, " sequences"] | None) -> Array:
    """[rows, positions, ...] as [sequences, positions, ...]; what follows a sequence is junk."""
    if starts is None:
        return x
    index = starts[:, None] + jnp.arange(x.shape[1], dtype=starts.dtype)[None]
    return jnp.take(x.reshape(-1, *x.shape[2:]), index, 0, mode="clip")


def constrained(chain: Chain, tags: TagSet | int) -> Chain:
    """The chain, forbidding what the scheme of the tags does."""
    if isinstance(tags, int) or tags.scheme is None:
        return chain

    def forbid(potentials: Array, allowed: NDArray[np.bool_]) -> Array:
        return jnp.where(allowed[(None,) * (potentials.ndim - allowed.ndim)], potentials, -jnp.inf)

    return chain.replace(
        pairwise=forbid(chain.pairwise, tags.allowed_pairs),
        start=forbid(chain.start, tags.allowed_start),
        end=forbid(chain.end, tags.allowed_end),
    )


def _masked(
    features: Array, mask: Array | None, lengths: Array | None, starts: Array | None
) -> Array:
    """The features with zeros under the mask, where a NaN would reach the weights' gradient."""
    if mask is None:
        return features
    if lengths is not None or starts is not None:
        raise ValueError("Give mask, or lengths and starts, not both.")
    mask = checks.as_mask("mask", mask)
    checks.batch_shape("mask", mask.shape, features.shape[:-2], features.shape[-2:-1], exact=True)
    return jnp.where(with_rank(mask[..., None], features.ndim), features, 0)


def _last_kept(features: Array, mask: Array | None) -> Array:
    """The features of the last kept position so far, which is where an edge over a hole begins."""
    if mask is None:
        return features
    position = with_rank(jnp.arange(mask.shape[-1]), mask.ndim)
    latest = jax.lax.cummax(jnp.where(mask, position, 0), mask.ndim - 1)
    return jnp.take_along_axis(features, with_rank(latest[..., None], features.ndim), -2)


def _unary(size: int, features: Array, linear: bool) -> Array:
    return dense(size, "unary")(features) if linear else features


def _size(tags: TagSet | int) -> int:
    return tags if isinstance(tags, int) else len(tags)


class SoftmaxHead(nn.Module):
    """From an encoder's output to a `Chain` of independent labels (word-level likelihood).

    It is called as `CRFHead` is. A scheme's constraints apply only when `train` is false.

    Attributes:
        tags: A `TagSet`, or just the number of labels.
        linear: If false, the features are the labels' scores already.

    >>> head, features = SoftmaxHead(3), np.ones((4, 10, 8))
    >>> jax.eval_shape(head.init_with_output, jax.random.key(0), features)[0].shape
    (4, 10, 3)
    """

    tags: TagSet | int
    linear: bool = True

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "*batch positions hidden"],
        lengths: Int[Array, "*batch"] | None = None,
        starts: Int[Array, " sequences"] | None = None,
        *,
        mask: Bool[Array, "*batch positions"] | None = None,
        train: bool = False,
    ) -> Chain:
        size, features = _size(self.tags), _masked(features, mask, lengths, starts)
        unary = unpack(_unary(size, features, self.linear), starts)
        chain = Chain(unary, jnp.zeros((size, size), unary.dtype), mask=mask, lengths=lengths)
        return chain if train else constrained(chain, self.tags)


class CRFHead(nn.Module):
    """From an encoder's output to a linear-chain CRF, always within its scheme's constraints.

    Call it on features [*batch, positions, hidden], with either `lengths` [*batch] or a boolean
    `mask` [*batch, positions]. Where a row holds several sequences, `starts` says where each begins
    in the flattened rows, and the `Chain` has a batch entry for each sequence.

    Attributes:
        tags: A `TagSet`, or just the number of labels.
        transitions: With "network", each edge adds to the shared table one that is computed from
            the features at its two ends.
        hidden: The units in the layer that computes those tables.
        linear: If false, the features are the labels' scores already.

    >>> head, features = CRFHead(hj.TagSet.for_spans(["PER"], "iob2")), np.ones((2, 10, 8))
    >>> params = head.init(jax.random.key(0), features)
    >>> head.apply(params, features, lengths=np.array([10, 6])).shape
    (2, 10, 3)
    """

    tags: TagSet | int
    transitions: Literal["table", "network"] = "table"
    hidden: int = 32
    linear: bool = True

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "*batch positions hidden"],
        lengths: Int[Array, "*batch"] | None = None,
        starts: Int[Array, " sequences"] | None = None,
        *,
        mask: Bool[Array, "*batch positions"] | None = None,
        train: bool = False,
    ) -> Chain:
        size, features = _size(self.tags), _masked(features, mask, lengths, starts)
        unary = unpack(_unary(size, features, self.linear), starts)
        pairwise = self.param("pairwise", _zeros, (size, size))
        if self.transitions == "network":
            both = jnp.concatenate([_last_kept(features, mask), shifted(features, 1, -2)], -1)
            edges = unpack(jnp.tanh(dense(self.hidden, "edge")(both)), starts)[..., :-1, :]
            tables = nn.Dense(size * size, use_bias=False, kernel_init=_zeros, name="tables")(edges)
            tables = tables.reshape(*edges.shape[:-1], size, size)
            pairwise = tables + jnp.broadcast_to(pairwise, tables.shape)
        start, end = self.param("start", _zeros, (size,)), self.param("end", _zeros, (size,))
        return constrained(Chain(unary, pairwise, start, end, mask, lengths), self.tags)


class SegmentHead(nn.Module):
    """From an encoder's output to a semi-Markov CRF, which scores whole spans.

    It is called as `CRFHead` is, though its mask may not have holes. A segment scores its first
    position, its other positions, its last position and its length. The labels are those of
    `TagSet.for_segments`.

    Attributes:
        types: The number of types of span. One more, type 0, is a single token outside any span.
        max_length: The longest span.
        outside: If false, spans cover every sequence.

    >>> head, features = SegmentHead(types=2, max_length=4), np.ones((4, 10, 8))
    >>> jax.eval_shape(head.init_with_output, jax.random.key(0), features)[0].shape
    (4, 10, 6)
    """

    types: int
    max_length: int
    outside: bool = True

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "*batch positions hidden"],
        lengths: Int[Array, "*batch"] | None = None,
        starts: Int[Array, " sequences"] | None = None,
        *,
        mask: Bool[Array, "*batch positions"] | None = None,
        train: bool = False,
    ) -> SemiMarkov:
        size, features = self.types + 1, _masked(features, mask, lengths, starts)
        lengths = lengths if mask is None else checks.mask_as_lengths(mask)
        unary, last = jnp.split(unpack(dense(3 * size, "unary")(features), starts), [2 * size], -1)
        segments = ahead(last, self.max_length)
        gap = (np.arange(self.max_length)[:, None] == 0) & self.outside
        possible = gap | (np.arange(size) > 0)
        by_length = jnp.where(possible, self.param("length", _zeros, possible.shape), -jnp.inf)
        segments += jnp.broadcast_to(by_length, segments.shape)
        pairwise = self.param("pairwise", _zeros, (size, size))
        start, end = self.param("start", _zeros, (size,)), self.param("end", _zeros, (size,))
        return SemiMarkov(segments, pairwise, start, end, lengths).add_unary(unary)
