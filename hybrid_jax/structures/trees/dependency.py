"""`DependencyTree`: validation, scoring, and the bridge to the algorithms on trees."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hybrid_jax.structures import checks, traceback
from hybrid_jax.structures.arrays import flatten, label_rows, pick, unflatten, with_rank
from hybrid_jax.structures.logspace import count, freeze_forbidden, is_invalid, peak, spoil
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.trees import derivations, edmonds, eisner, matrix_tree, scaled, sentences

_FEWEST_WORDS = 2  # shorter batches are padded, so that every loop has a step


class _Flat(NamedTuple):
    """One batch axis and a row for the root, with -inf for unused and invalid potentials."""

    scores: Float[Array, "batch nodes nodes"]
    lengths: Int[Array, " batch"]
    invalid: Bool[Array, " batch"]

    def centred(self) -> tuple[Array, Float[Array, " batch"]]:
        """The scores less each word's best, which keeps sums small; and what every tree loses."""
        shifts = peak(self.scores, 2)
        return self.scores - shifts, shifts.sum((1, 2))


class DependencyTree(Structure):
    """A distribution over dependency trees, with score(heads) = sum_m arcs[m, heads[m]].

    A labelling is each word's head, numbered as CoNLL-U's HEAD: 0 is the root, and 1 the first
    word. Heads that do not form a tree of the chosen kind score -inf.

    Args:
        arcs: [..., T, T + 1]. Entry [m, h] scores word m, counted from 0, taking head h. A word is
            never its own head, so entry [m, m + 1] is ignored.
        lengths: int [...]. Words past a sentence's length are ignored, as heads too.
        projective: whether to allow only trees in which no arcs cross, the root's included.
        single_root: whether exactly one word has the root as its head.

    >>> arcs = jnp.array([[1.0, 0.0, 5.0], [0.0, 5.0, 0.0]])  # the two words prefer each other
    >>> hj.argmax(DependencyTree(arcs))
    Array([0, 1], dtype=int32)
    """

    potential_fields = ("arcs",)
    data_fields = ("mask",)
    static_fields = ("projective", "single_root")

    def __init__(
        self,
        arcs: ArrayLike,
        lengths: ArrayLike | None = None,
        projective: bool = False,
        single_root: bool = True,
    ) -> None:
        self.projective, self.single_root = bool(projective), bool(single_root)
        (arcs,) = checks.as_floats(arcs)
        if arcs.ndim < 2 or arcs.shape[-1] != arcs.shape[-2] + 1:
            raise ValueError(
                f"arcs has shape {arcs.shape}, which does not fit (..., T, T + 1): "
                "a row for each word, and a column for the root before the words' columns."
            )
        batch, mask = arcs.shape[:-2], None
        if lengths is not None:
            batch, arcs, mask = checks.apply_lengths(lengths, batch, arcs, 2)
        self.arcs = with_rank(arcs, len(batch) + 2)
        self.mask = None if mask is None else with_rank(mask, len(batch) + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._broadcast_batch(self.arcs.ndim - 2), *self.arcs.shape[-2:])

    @property
    def least_precise_marginal(self) -> float:
        # A determinant's derivative has rounding errors as large as those of a probability of 1.
        return super().least_precise_marginal if self.projective else 1e-2

    def in_range(self) -> Bool[Array, "*batch words heads"]:
        kept, words = self.kept(), self.shape[-2]
        heads = jnp.concatenate([jnp.ones((*kept.shape[:-1], 1), bool), kept], -1)
        return heads[..., None, :] & with_rank(~jnp.eye(words, words + 1, 1, bool), kept.ndim + 1)

    def add_unary(self, term: Float[Array, "*#batch #words heads"]) -> Self:
        return self.replace(arcs=checks.plus(self.arcs, term))

    def score(self, labels: Int[Array, "*batch words"]) -> Float[Array, "*batch"]:
        flat, (example, rows) = self._flat(), label_rows(self.shape[:-2], labels)
        node, lengths = jnp.arange(flat.scores.shape[1])[None], flat.lengths[example, None]
        is_word = (node > 0) & (node <= lengths)
        heads = jnp.pad(rows, [(0, 0), (1, node.size - 1 - rows.shape[1])])
        outside = is_word & ((heads < 0) | (heads > lengths))
        heads = jnp.where(is_word & ~outside, heads, 0)

        allowed = _reaches_root(heads)
        if self.single_root:
            allowed &= count(is_word & (heads == 0), 1) <= 1
        if self.projective:
            allowed &= ~_crosses(jnp.where(is_word, heads, node))
        total = jnp.where(is_word, pick(flat.scores, example[:, None], node, heads), 0).sum(1)
        total = freeze_forbidden(jnp.where(allowed, total, -jnp.inf))
        return spoil(total, flat.invalid[example] | outside.any(1)).reshape(labels.shape[:-1])

    def log_partition(self) -> Float[Array, "*batch"]:
        flat, single_root = self._flat(), self.single_root
        if self.projective:
            scores, offsets = flat.centred()
            total = eisner.log_partition(scores, flat.lengths, single_root=single_root) + offsets
        else:
            plain = partial(matrix_tree.log_partition, single_root=single_root)
            fast = sentences.joining_vmap(partial(scaled.posterior, single_root=single_root))
            total = sentences.log_partition(plain, fast, flat.scores, flat.lengths)
        return spoil(total, flat.invalid).reshape(self.shape[:-2])

    def argmax(self) -> Int[Array, "*batch words"]:
        if self.projective:
            return self._projective(traceback.best, maximise=True)
        flat = jax.lax.stop_gradient(self)._flat()
        heads, totals = edmonds.best(flat.scores, flat.lengths, single_root=self.single_root)
        return self._labels(flat, jnp.where(totals[:, None] > -jnp.inf, heads, -1))

    def top_k(self, k: int) -> Int[Array, "k *batch words"]:
        if self.projective:
            return self._projective(partial(traceback.k_best, k=k), maximise=True)
        flat = jax.lax.stop_gradient(self)._flat()
        search = partial(edmonds.k_best, k=k, single_root=self.single_root)
        floats = flat.scores.shape[1] ** 3
        heads = sentences.in_groups(search, floats, flat.centred()[0], flat.lengths)
        return self._labels(flat, heads.swapaxes(0, 1))

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch words"]:
        if self.projective:
            return self._projective(partial(traceback.sample, key=key, n=n), maximise=False)
        if 0 in self.shape:
            return jnp.zeros((n, *self.shape[:-1]), jnp.int32)
        frozen = jax.lax.stop_gradient(self)
        flat = frozen._flat()
        scores, (batch, nodes, _) = flat.centred()[0], flat.scores.shape

        def draw(key: PRNGKeyArray, example: Array) -> Array:
            length = flat.lengths[example]
            return matrix_tree.sample(key, scores[example], length, single_root=self.single_root)

        draws = jax.random.split(key, n * batch), jnp.tile(jnp.arange(batch), n)
        heads = sentences.in_groups(draw, nodes**3, *draws).reshape(n, batch, nodes)
        exists = frozen.argmax().reshape(1, batch, -1)[..., :1] >= 0
        return self._labels(flat, jnp.where(exists, heads, -1))

    def _projective(self, walk: derivations.Walk, *, maximise: bool) -> Array:
        flat = jax.lax.stop_gradient(self)._flat()
        heads = eisner.trees(
            flat.centred()[0], flat.lengths, walk, single_root=self.single_root, maximise=maximise
        )
        return self._labels(flat, heads)

    def _labels(self, flat: _Flat, heads: Int[Array, "... batch nodes"]) -> Array:
        """The words' heads in the batch's own shape, with -1 for padding and invalid sentences."""
        wanted = (jnp.arange(heads.shape[-1])[None] <= flat.lengths[:, None]) & ~flat.invalid[
            :, None
        ]
        heads = jnp.where(with_rank(wanted, heads.ndim), heads, -1)
        return unflatten(heads[..., 1:], self.shape[:-1])

    def _flat(self) -> _Flat:
        *batch, words, heads = self.shape
        used = flatten(self.kept()[..., None] & self.in_range(), batch, (words, heads))
        arcs = freeze_forbidden(flatten(self.arcs, batch, (words, heads)))
        wrong = used & is_invalid(arcs)
        spare = max(_FEWEST_WORDS - words, 0)
        scores = jnp.where(used & ~wrong, arcs, -jnp.inf)
        scores = jnp.pad(scores, [(0, 0), (1, spare), (0, spare)], constant_values=-jnp.inf)
        invalid = count(wrong, (1, 2)) > 0
        lengths = flatten(self.kept(), batch, (words,)).sum(1, dtype=jnp.int32)
        return _Flat(scores, lengths, invalid)


def _reaches_root(heads: Int[Array, "rows nodes"]) -> Bool[Array, " rows"]:
    """Whether there is no cycle. Each round doubles how far up every node looks."""

    def double(_: Array, ancestors: Array) -> Array:
        return jnp.take_along_axis(ancestors, ancestors, 1, mode="promise_in_bounds")

    return (jax.lax.fori_loop(0, heads.shape[1].bit_length(), double, heads) == 0).all(1)


def _crosses(heads: Int[Array, "rows nodes"]) -> Bool[Array, " rows"]:
    """Whether some arc begins strictly inside another and ends strictly outside it."""
    node = jnp.arange(heads.shape[1])[None]
    first, last = jnp.minimum(node, heads), jnp.maximum(node, heads)
    inside = (first[:, :, None] < first[:, None]) & (first[:, None] < last[:, :, None])
    return (inside & (last[:, :, None] < last[:, None])).any((1, 2))
