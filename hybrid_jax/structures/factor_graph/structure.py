"""`FactorGraph`: validation, scoring, and the bridge to elimination."""

from collections.abc import Callable, Sequence
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hybrid_jax.structures import checks, traceback
from hybrid_jax.structures.arrays import flatten, label_rows, pick, unflatten, with_rank
from hybrid_jax.structures.factor_graph import elimination
from hybrid_jax.structures.factor_graph.factors import Factors, Topology, grouped
from hybrid_jax.structures.factor_graph.ordering import MAX_TABLE
from hybrid_jax.structures.factor_graph.plan import plan
from hybrid_jax.structures.factor_graph.tables import Tables, prepare
from hybrid_jax.structures.logspace import freeze_forbidden, spoil
from hybrid_jax.structures.protocol import Structure


class Factored(Structure):
    """Potentials on a graph, however they are summed."""

    potential_fields = ("unary", "tables")

    topology: Topology
    unary: Float[Array, "*#batch variables labels"]
    tables: tuple[Float[Array, "..."], ...]  # [*#batch, #factors, #K_1, ...] for each group

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._broadcast_batch(self.unary.ndim - 2), *self.unary.shape[-2:])

    @property
    def num_states(self) -> tuple[int, ...]:
        """Each variable's number of states."""
        return tuple(self.topology.num_states.tolist())

    @property
    def factors(self) -> list[Factors]:
        """The groups, with any terms that were added to them."""
        return list(map(Factors, self.topology.scopes, self.tables))

    def in_range(self) -> Bool[Array, "*batch variables labels"]:
        return jnp.broadcast_to(~self.topology.padding, self.shape)

    def add_unary(self, term: Float[Array, "*#batch #variables labels"]) -> Self:
        return self.replace(unary=checks.plus(self.unary, term))

    def factor_shapes(self) -> Sequence[tuple[int, ...]]:
        groups = zip(self.topology.scopes, self.topology.shapes, strict=True)
        return [(*self.shape[:-2], len(scopes), *shape) for scopes, shape in groups]

    def add_factors(self, terms: Sequence[Array]) -> Self:
        pairs = zip(self.tables, terms, strict=True)
        return self.replace(tables=tuple(checks.plus(x, term) for x, term in pairs))

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        if any(other.topology != self.topology for other in others):
            raise ValueError("The graphs differ in their state counts or scopes.")
        return super().map(function, *others)

    def score(self, labels: Int[Array, "*batch variables"]) -> Float[Array, "*batch"]:
        example, rows = label_rows(self.shape[:-2], labels)
        tables, row = self._tables(), example[:, None]
        outside = (rows < 0) | (rows >= self.topology.num_states[None])
        rows = jnp.where(outside, 0, rows)
        total = pick(tables.unary, row, jnp.arange(rows.shape[1])[None], rows).sum(1)
        for scopes, table in zip(tables.topology.scopes, tables.groups, strict=True):
            if len(scopes):
                states = (rows[:, column] for column in scopes.T)
                total += pick(table, row, jnp.arange(len(scopes))[None], *states).sum(1)
        total = freeze_forbidden(total + tables.offset[example])
        return spoil(total, tables.invalid[example] | outside.any(1)).reshape(labels.shape[:-1])

    def _tables(self) -> Tables:
        batch = self.shape[:-2]
        groups = [
            flatten(table, batch, (table.shape[len(batch)], *shape), shared=True)
            for table, shape in zip(self.tables, self.topology.shapes, strict=True)
        ]
        unary, *groups = checks.as_floats(flatten(self.unary, batch, self.shape[-2:]), *groups)
        return prepare(self.topology, unary, groups)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.topology}, batch {list(self.shape[:-2])})"


class FactorGraph(Factored):
    """A distribution on any graph, with score(y) = the sum over factors of table[y in its scope].

    Queries are exact, by variable elimination, which is planned once for each graph. Marginals are
    [..., V, max K], with 0 for the states that a variable lacks.

    Args:
        num_states: one number for each variable.
        factors: one `Factors`, or a list of them. A table of booleans allows what is True.
        unary: further scores, which broadcast to [..., V, max K].
        evidence: int [..., V]; each observed variable's state, and -1 for the others.
        max_table: a query that needs a table with more entries is refused.

    >>> loop = Factors([[0, 1], [1, 2], [2, 0]], jnp.eye(2))
    >>> hj.argmax(FactorGraph([2, 2, 2], [loop], evidence=[-1, 1, -1]))
    Array([1, 1, 1], dtype=int32)
    """

    static_fields = ("topology", "max_table")

    def __init__(
        self,
        num_states: ArrayLike | Sequence[int],
        factors: Factors | Sequence[Factors],
        *,
        unary: ArrayLike | None = None,
        evidence: ArrayLike | Sequence[int] | None = None,
        max_table: int = MAX_TABLE,
    ) -> None:
        factors = grouped(num_states, [factors] if isinstance(factors, Factors) else factors)
        self.topology, self.max_table = Topology(num_states, factors), int(max_table)
        checks.at_least_one("max_table", max_table)
        unary, *tables = checks.as_floats(
            checks.or_zero(unary), *(group.log_potentials for group in factors)
        )
        event = self.topology.padding.shape
        batch = checks.batch_shape("unary", unary.shape, (), event)
        events = [(len(x.scopes), *y) for x, y in zip(factors, self.topology.shapes, strict=True)]
        for number, (group, table) in enumerate(zip(factors, tables, strict=True)):
            first = f" (whose factor 0 has the scope {group.scopes[:1].ravel().tolist()})"
            name = f"log_potentials of group {number}{first}"
            batch = checks.batch_shape(name, table.shape, batch, events[number])
        if evidence is not None:
            evidence = checks.as_integers("evidence", cast(ArrayLike, evidence))
            batch = checks.batch_shape("evidence", evidence.shape, batch, event[:1], exact=True)
            unary = _observed(with_rank(unary, len(batch) + 2), evidence, self.topology)
        # Every array has all the batch axes, so that `vmap(FactorGraph)` stacks them in step.
        unary = with_rank(unary, len(batch) + 2)
        self.unary = jnp.broadcast_to(unary, (*unary.shape[:-2], *event))
        self.tables = tuple(
            with_rank(x, len(batch) + len(event)) for x, event in zip(tables, events, strict=True)
        )

    def log_partition(self) -> Float[Array, "*batch"]:
        tables = self._tables()
        runs = plan(tables.topology, self.max_table)
        return elimination.log_partition(tables, runs).reshape(self.shape[:-2])

    def argmax(self) -> Int[Array, "*batch variables"]:
        return self._decode(elimination.max_out, traceback.best)

    def top_k(self, k: int) -> Int[Array, "k *batch variables"]:
        return self._decode(elimination.max_out, lambda way: traceback.k_best(way, k))

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch variables"]:
        return self._decode(elimination.sum_out, lambda way: traceback.sample(way, key, n))

    def _decode(
        self, reduce: elimination.Reduce, walk: Callable[[traceback.Traceback], Array]
    ) -> Array:
        tables = jax.lax.stop_gradient(self)._tables()
        runs = plan(tables.topology, self.max_table)
        order = np.concatenate([run.cliques[:, 0] for run in runs])
        labels = walk(elimination.way_back(tables, runs, reduce))
        return unflatten(labels[..., np.argsort(order)], self.shape[:-1])


def _observed(unary: Array, evidence: Array, topology: Topology) -> Array:
    """The unary, forbidding what the evidence rules out. A state out of range is never clamped."""
    evidence = with_rank(evidence, unary.ndim - 1)
    num_states = with_rank(jnp.asarray(topology.num_states), evidence.ndim)
    wrong = (evidence < -1) | (evidence >= num_states)
    if not isinstance(wrong, jax.core.Tracer) and wrong.any():
        *_, variable = place = tuple(np.argwhere(np.asarray(wrong))[0])
        raise ValueError(
            f"evidence gives variable {variable} the state {evidence[place]}, but it has "
            f"{topology.num_states[variable]} states."
        )
    seen = jax.nn.one_hot(evidence, topology.padding.shape[1], dtype=bool)
    ruled_out = jnp.where(seen | (evidence == -1)[..., None], 0, -jnp.inf).astype(unary.dtype)
    return spoil(unary + ruled_out, wrong[..., None])
