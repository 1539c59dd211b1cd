"""`LabelledTree`: dependency trees with a relation on each arc, answered by `DependencyTree`.

Given the heads, the relations are independent. So every query reduces each arc's relations to one
score, asks the unlabelled tree, and then chooses the relations of the arcs that it took.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.logspace import count, freeze_forbidden, is_invalid, logsumexp, spoil
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.structures.trees.dependency import DependencyTree


class LabelledTree(Structure):
    """A distribution over dependency trees in which each word takes a head and a relation.

    With R relations, a word's label is `head * R + relation`, which `split` takes apart. Heads are
    numbered as in `DependencyTree`, and `unlabelled` is the distribution over the heads alone.

    Args:
        arcs: [..., T, T + 1, R]. Entry [m, h, r] scores word m taking head h with relation r.
        lengths: int [...]. Words past a sentence's length are ignored, as heads too.
        projective: whether to allow only trees in which no arcs cross, the root's included.
        single_root: whether exactly one word has the root as its head.

    >>> p = LabelledTree(jnp.zeros((2, 3, 4)).at[0, 2, 3].set(1.0))
    >>> p.split(hj.argmax(p))
    (Array([2, 0], dtype=int32), Array([3, 0], dtype=int32))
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
        if arcs.ndim < 3 or arcs.shape[-2] != arcs.shape[-3] + 1 or not arcs.shape[-1]:
            raise ValueError(f"arcs has shape {arcs.shape}, which does not fit (..., T, T + 1, R).")
        batch, mask = arcs.shape[:-3], None
        if lengths is not None:
            batch, arcs, mask = checks.apply_lengths(lengths, batch, arcs, 3)
        self.arcs = with_rank(arcs, len(batch) + 3)
        self.mask = None if mask is None else with_rank(mask, len(batch) + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        words, heads, relations = self.arcs.shape[-3:]
        return (*self._broadcast_batch(self.arcs.ndim - 3), words, heads * relations)

    @property
    def least_precise_marginal(self) -> float:
        return self._tree(self.arcs[..., 0]).least_precise_marginal

    def split(self, labels: ArrayLike) -> tuple[Int[Array, "..."], Int[Array, "..."]]:
        """The head and the relation that each label stands for; both -1 where it is."""
        labels = checks.as_integers("labels", labels)
        heads, relations = jnp.divmod(labels, self.arcs.shape[-1])
        return jnp.where(labels < 0, -1, heads), jnp.where(labels < 0, -1, relations)

    def unlabelled(self) -> DependencyTree:
        """The distribution over the heads, with the relations summed out."""
        arcs, invalid = self._used()
        return self._tree(logsumexp(arcs, -1)).spoiled(invalid)

    def in_range(self) -> Bool[Array, "*batch words labels"]:
        return jnp.repeat(self._tree(self.arcs[..., 0]).in_range(), self.arcs.shape[-1], -1)

    def add_unary(self, term: Float[Array, "*#batch #words labels"]) -> Self:
        term = with_rank(jnp.asarray(term), 1)
        term = jnp.broadcast_to(term, (*term.shape[:-1], self.shape[-1]))
        term = term.reshape(*term.shape[:-1], *self.arcs.shape[-2:])
        return self.replace(arcs=checks.plus(self.arcs, term))

    def score(self, labels: Int[Array, "*batch words"]) -> Float[Array, "*batch"]:
        (arcs, invalid), (heads, relations) = self._used(), self.split(labels)
        # With every arc at 0, the tree's score only says whether the heads are a tree.
        as_tree = self._tree(jnp.zeros_like(arcs[..., 0])).spoiled(invalid).score(heads)
        chosen = jnp.take_along_axis(_of_heads(arcs, heads), relations[..., None], -1, mode="clip")
        total = jnp.where(with_rank(self.kept(), labels.ndim), chosen[..., 0], 0).sum(-1)
        wrong = is_invalid(as_tree)
        return spoil(freeze_forbidden(total + jnp.where(wrong, 0, as_tree)), wrong)

    def log_partition(self) -> Float[Array, "*batch"]:
        return self.unlabelled().log_partition()

    def argmax(self) -> Int[Array, "*batch words"]:
        arcs, invalid = jax.lax.stop_gradient(self)._used()
        heads = self._tree(arcs.max(-1)).spoiled(invalid).argmax()
        return self._joined(heads, _of_heads(arcs, heads).argmax(-1))

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch words"]:
        frozen, (for_heads, for_relations) = jax.lax.stop_gradient(self), jax.random.split(key)
        heads = frozen.unlabelled().sample(for_heads, n)
        scores = _of_heads(frozen._used()[0], heads)
        return self._joined(heads, jax.random.categorical(for_relations, scores))

    def top_k(self, k: int) -> Int[Array, "k *batch words"]:
        """The heads of the k best are among the k best trees in which each arc takes its best."""
        arcs, invalid = jax.lax.stop_gradient(self)._used()
        if 0 in self.shape:
            return jnp.zeros((k, *self.shape[:-1]), jnp.int32)
        heads = self._tree(arcs.max(-1)).spoiled(invalid).top_k(k)
        padding = jnp.where(jnp.arange(arcs.shape[-1]) == 0, 0, -jnp.inf).astype(arcs.dtype)
        scores = _of_heads(arcs, heads)
        scores = jnp.where(heads[..., None] < 0, with_rank(padding, scores.ndim), scores)
        search = jnp.vectorize(lambda x: _k_best_choices(x, k), signature="(t,r)->(k,t),(k)")
        relations, totals = search(scores)
        totals = jnp.where(heads[..., :1] < 0, -jnp.inf, totals)
        labels = self._joined(heads[..., None, :], relations)
        labels = jnp.where(totals[..., None] > -jnp.inf, labels, -1)
        labels, totals = (
            jax.lax.collapse(jnp.moveaxis(x, totals.ndim - 1, 1), 0, 2) for x in (labels, totals)
        )
        return jnp.take_along_axis(labels, jnp.argsort(-totals, 0)[:k, ..., None], 0)

    def _joined(self, heads: Array, relations: Array) -> Array:
        return jnp.where(heads < 0, -1, heads * self.arcs.shape[-1] + relations).astype(jnp.int32)

    def _tree(self, arcs: Float[Array, "*batch words heads"]) -> DependencyTree:
        return DependencyTree(arcs, None, self.projective, self.single_root).replace(mask=self.mask)

    def _used(self) -> tuple[Float[Array, "*batch words heads relations"], Bool[Array, "*batch"]]:
        """The potentials, with -inf for unused and invalid ones; and which sentences have those."""
        used = (self.kept()[..., None] & self._tree(self.arcs[..., 0]).in_range())[..., None]
        wrong = used & is_invalid(self.arcs)
        arcs = jnp.where(used & ~wrong, freeze_forbidden(self.arcs), -jnp.inf)
        return arcs, count(wrong, (-1, -2, -3)) > 0


def _of_heads(arcs: Array, heads: Int[Array, "... words"]) -> Float[Array, "... words relations"]:
    """The scores of the relations between each word and its head."""
    index = heads[..., None, None]
    return jnp.take_along_axis(with_rank(arcs, index.ndim), index, -2, mode="clip")[..., 0, :]


def _k_best_choices(
    scores: Float[Array, "words relations"], k: int
) -> tuple[Int[Array, "k words"], Float[Array, " k"]]:
    """The k best ways to give each word a relation, and their scores."""

    def extend(best: tuple[Array, Array], word: Array) -> tuple[tuple[Array, Array], None]:
        totals, places = jax.lax.top_k((best[1][:, None] + scores[word][None]).reshape(-1), k)
        earlier, relation = jnp.divmod(places, scores.shape[1])
        return (best[0][earlier].at[:, word].set(relation), totals), None

    totals = jnp.where(jnp.arange(k) == 0, jnp.zeros_like(scores[0, 0]), -jnp.inf)
    start = jnp.zeros_like(scores, jnp.int32, (k, len(scores))), totals
    return jax.lax.scan(extend, start, jnp.arange(len(scores)))[0]
