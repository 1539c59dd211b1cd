"""What a structure must supply. Queries, losses and decoders are written once on top of this."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import indexing
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.logspace import everywhere, spoil, zero_forbidden


class Structure(abc.ABC):
    """A batch of distributions over labellings, with p(labels) proportional to exp(score(labels)).

    A subclass is a pytree of the attributes that it names in `potential_fields` (log-potentials,
    each a pytree of float arrays), `data_fields` (other arrays) and `static_fields` (hashable
    options). Every array starts with all the batch axes, of size 1 where examples share it. Its
    constructor validates; unflattening does not.
    """

    potential_fields: ClassVar[tuple[str, ...]]
    data_fields: ClassVar[tuple[str, ...]] = ()
    static_fields: ClassVar[tuple[str, ...]] = ()
    mask: Bool[Array, "*#batch variables"] | None = None  # a data field, where there is padding

    def __init_subclass__(cls) -> None:
        arrays = cls.potential_fields + cls.data_fields

        def flatten(self: Structure) -> tuple[list[PyTree], tuple[Hashable, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in arrays]
            return children, tuple(getattr(self, name) for name in cls.static_fields)

        def unflatten(static: tuple[Hashable, ...], children: Iterable[PyTree]) -> Structure:
            self = object.__new__(cls)
            vars(self).update(zip(arrays + cls.static_fields, (*children, *static), strict=True))
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the marginals: (*batch, variables, labels)."""

    def kept(self) -> Bool[Array, "*batch variables"]:
        """Which variables exist; the rest are padding."""
        return jnp.broadcast_to(True if self.mask is None else self.mask, self.shape[:-1])

    def in_range(self) -> Bool[Array, "*batch variables labels"]:
        """Which labels each variable has, where some have fewer than others."""
        return jnp.ones(self.shape, bool)

    def filled(self, labels: Int[Array, "*batch variables"]) -> Int[Array, "*batch variables"]:
        """A decoder's labels with each -1 replaced by a label in range, ready for `score`."""
        return jnp.maximum(labels, 0)

    @abc.abstractmethod
    def score(self, labels: Int[Array, "*batch variables"]) -> Float[Array, "*batch"]:
        """The sum of the log-potentials that a labelling selects.

        The labels have every batch axis of the structure, and may have more in front.
        """

    @abc.abstractmethod
    def log_partition(self) -> Float[Array, "*batch"]:
        """Log of the sum of exp(score) over all labellings; differentiable to second order."""

    @abc.abstractmethod
    def argmax(self) -> Int[Array, "*batch variables"]:
        """One labelling of the highest score. It is never differentiated."""

    def top_k(self, k: int) -> Int[Array, "k *batch variables"]:
        """The k labellings of the highest scores, best first; all -1 past the last."""
        raise TypeError(f"A {type(self).__name__} has no top_k.")

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch variables"]:
        """Independent exact samples."""
        raise TypeError(f"A {type(self).__name__} has no sample.")

    def __getitem__(self, index: indexing.Index) -> Self:
        """Some of the examples, chosen along the batch axes as NumPy would choose them.

        What the examples share stays shared. An index out of range is an IndexError or, if it is
        being traced, gives an example of NaN.

        >>> p = hj.Chain(jnp.zeros((4, 10, 3)), jnp.zeros((3, 3)))
        >>> p[3].shape, p[1:3].shape, p[[0, 0, 2]].shape
        ((10, 3), (2, 10, 3), (3, 10, 3))
        """
        batch = self.shape[:-2]
        index = indexing.explicit(index, batch)
        leaves, layout = jax.tree.flatten(self)
        for number, leaf in enumerate(leaves):
            sizes = list(zip(leaf.shape, batch, strict=False))
            if len(sizes) < len(batch) or any(own not in (1, whole) for own, whole in sizes):
                raise ValueError(
                    f"This {type(self).__name__} holds an array of shape {leaf.shape}. Each must "
                    f"start with the batch axes {batch}, of size 1 where the examples share it."
                )
            # On an axis with one example, the first array stands for the batch.
            shared = [own == 1 and (whole != 1 or number > 0) for own, whole in sizes]
            leaves[number] = indexing.take(leaf, index, shared)
        chosen = jax.tree.unflatten(layout, leaves)
        if any(isinstance(part, jax.core.Tracer) for part in index):
            outside = jnp.zeros(batch, bool).at[index].get(mode="fill", fill_value=True)
            return chosen.spoiled(outside)
        return chosen

    def __iter__(self) -> Iterator[Self]:
        if len(self.shape) == 2:
            raise TypeError(f"This {type(self).__name__} has no batch axis to iterate over.")
        return (self[number] for number in range(self.shape[0]))

    def spoiled(self, wrong: Bool[Array, "*#batch"]) -> Self:
        """A copy in which the `wrong` examples are NaN, for mistakes that show only when traced."""
        term = jnp.where(wrong, jnp.nan, 0).astype(self.dtype)[..., None, None]
        return self.add_unary(jnp.broadcast_to(term, (*wrong.shape, 1, self.shape[-1])))

    def with_batch_rank(self, rank: int) -> Self:
        """A copy with leading batch axes of size 1 added, so that it has `rank` batch axes."""
        extra = range(rank - len(self.shape[:-2]))
        return jax.tree.map(lambda leaf: jax.lax.expand_dims(leaf, extra), self)

    @abc.abstractmethod
    def add_unary(self, term: Float[Array, "*#batch #variables labels"]) -> Self:
        """A copy in which giving variable v the label k scores `term[..., v, k]` more."""

    def zeros(self, shape: tuple[int, ...]) -> Array:
        """A term to differentiate by.

        Inside `shard_map` each device has its own, or the devices' gradients would be added up.
        """
        axes = {a for x in jax.tree.leaves(self) for a in jax.typeof(x).manual_axis_type.varying}
        zeros = jnp.zeros(shape, self.dtype)
        return jax.lax.pcast(zeros, tuple(sorted(axes)), to="varying") if axes else zeros

    def marginals(self) -> Float[Array, "*batch variables labels"]:
        """The gradient of log Z with respect to an added unary term."""
        zero = self.zeros(self.shape)
        total, pull_back = jax.vjp(lambda term: self.add_unary(term).log_partition(), zero)
        (marginals,) = pull_back(jnp.ones_like(total))
        return spoil(marginals, (jnp.isnan(total)[..., None] & self.kept())[..., None])

    @property
    def least_precise_marginal(self) -> float:
        """Below this, a marginal has too few right digits to take its log."""
        return 1e-15

    def log_marginals(
        self, labels: Int[Array, "*batch variables"]
    ) -> Float[Array, "*batch variables"]:
        """log p(variable = its label) for labels in range, also where the marginal underflows."""
        chosen = jax.nn.one_hot(labels, self.shape[-1], dtype=bool)
        marginals = jnp.where(chosen, self.marginals(), 0).sum(-1)
        safe = marginals > self.least_precise_marginal

        @jax.checkpoint
        def clamped(variable: Array) -> Array:
            here = (jnp.arange(labels.shape[-1]) == variable)[:, None]
            term = jnp.where(with_rank(here, chosen.ndim) & ~chosen, -jnp.inf, 0).astype(self.dtype)
            return self.add_unary(term).log_partition() - zero_forbidden(self.log_partition())

        return jax.lax.cond(
            everywhere(safe | ~self.kept()),
            lambda: jnp.log(jnp.where(safe, marginals, 1)),
            lambda: jnp.moveaxis(jax.lax.map(clamped, jnp.arange(labels.shape[-1])), 0, -1),
        )

    def span_marginals(self, tags: TagSet, max_length: int) -> Array:
        """[*batch, first position, length - 1, type], where the labels spell spans."""
        raise TypeError(f"A {type(self).__name__} has no spans.")

    def factor_shapes(self) -> Sequence[tuple[int, ...]]:
        """For each group of factors over several variables: (*batch, factors, labels, ...)."""
        raise TypeError(f"A {type(self).__name__} has no factors over pairs of labels.")

    def add_factors(self, terms: Sequence[Float[Array, "..."]]) -> Self:
        """A copy with one term, which broadcasts to its `factor_shapes` entry, added per group."""
        raise TypeError(f"A {type(self).__name__} has no factors over pairs of labels.")

    def factor_marginals(self) -> list[Array]:
        """The gradient of log Z with respect to a term added to each group."""
        zeros = [self.zeros(shape) for shape in self.factor_shapes()]
        total, pull_back = jax.vjp(lambda terms: self.add_factors(terms).log_partition(), zeros)
        return pull_back(jnp.ones_like(total))[0]

    @property
    def potentials(self) -> dict[str, PyTree]:
        """The log-potentials, by name."""
        return {name: getattr(self, name) for name in self.potential_fields}

    @property
    def dtype(self) -> jnp.dtype:
        """The type in which scores are summed."""
        return jnp.result_type(*jax.tree.leaves(self.potentials))

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        """A copy with `function` applied to each array of potentials, and those of `others`."""
        peers = (other.potentials for other in others)
        return self.replace(**jax.tree.map(function, self.potentials, *peers))

    def replace(self, **fields: PyTree) -> Self:
        """An unvalidated copy with some attributes changed."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        return copy

    def _broadcast_batch(self, rank: int) -> tuple[int, ...]:
        return jnp.broadcast_shapes(*(leaf.shape[:rank] for leaf in jax.tree.leaves(self)))

    def __repr__(self) -> str:
        def brief(leaf: PyTree) -> object:
            return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "shape") else leaf

        shown = {name: jax.tree.map(brief, value) for name, value in vars(self).items()}
        given = {name: value for name, value in shown.items() if value not in (None, "auto")}
        fields = ", ".join(f"{name}={value}" for name, value in given.items())
        return f"{type(self).__name__}({fields})"
