"""`CoupledChains`: one numbering for two chains' labels, and the bridge to their ladder."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.coupled import spans
from hybrid_jax.structures.coupled.ladder import Ladder
from hybrid_jax.structures.factor_graph import Loopy, convergence
from hybrid_jax.structures.factor_graph.structure import Factored
from hybrid_jax.structures.logspace import common_offset, count, is_invalid, spoil, valid
from hybrid_jax.structures.protocol import Structure


class CoupledChains(Structure):
    """Two chains over the same positions, tied by a table at each one (Sutton et al. 2007).

    score(y, z) = first.score(y) + second.score(z) + sum_t coupling[t, y_t, z_t]

    The shape is [..., 2T, K0 + K1]. Variable 2t + c is chain c's label at position t. The first
    chain's labels are 0..K0 - 1 and the second's are K0..K0 + K1 - 1, so a label's number means one
    thing, in a table of costs too. Queries are exact, and a position costs max(K0, K1)^3. The
    groups of factors are the first chain's edges, the second's, and the coupling if there is one.

    Args:
        first: a chain of shape [..., T, K0], with no mask.
        second: a chain of shape [..., T, K1], with no mask.
        coupling: broadcasts to [..., T, K0, K1]. Without it the chains are independent.
        lengths: int [...], the positions that each example has.

    >>> first = hj.Chain(jnp.array([[0.0, 1.0], [1.0, 0.0]]), jnp.zeros((2, 2)))
    >>> second = hj.Chain(jnp.zeros((2, 3)), jnp.zeros((3, 3)))
    >>> hj.argmax(CoupledChains(first, second, jnp.eye(2, 3)))
    Array([1, 3, 0, 2], dtype=int32)
    """

    potential_fields = ("chains", "coupling")
    data_fields = ("mask",)

    chains: tuple[Chain, Chain]  # without masks; `chain` gives one with its mask
    coupling: Float[Array, "*#batch #positions #first #second"] | None

    def __init__(
        self,
        first: Chain,
        second: Chain,
        coupling: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> None:
        for name, chain in ("first", first), ("second", second):
            if not isinstance(chain, Chain):
                raise TypeError(f"{name} must be a Chain, not a {type(chain).__name__}.")
            if chain.mask is not None:
                raise ValueError(f"{name} has a mask. Give the lengths to CoupledChains instead.")
        positions, sizes = first.shape[-2], (first.shape[-1], second.shape[-1])
        batch = checks.batch_shape(
            "second", second.shape, first.shape[:-2], (positions, sizes[1]), exact=True
        )
        leaves, layout = jax.tree.flatten((first, second))
        *leaves, table = checks.as_floats(*leaves, checks.or_zero(coupling))
        first, second = jax.tree.unflatten(layout, leaves)
        batch = checks.batch_shape("coupling", table.shape, batch, (positions, *sizes))
        if lengths is not None:
            batch, unary, kept = checks.apply_lengths(
                lengths, batch, first.unary, 2, *leaves, table
            )
            first = first.with_batch_rank(len(batch))
            first = first.replace(unary=with_rank(unary, len(batch) + 2))
        self.chains = first.with_batch_rank(len(batch)), second.with_batch_rank(len(batch))
        self.coupling = None if coupling is None else with_rank(table, len(batch) + 3)
        self.mask = None if lengths is None else with_rank(kept.repeat(2, -1), len(batch) + 1)

    @property
    def sizes(self) -> tuple[int, int]:
        """How many labels each chain has."""
        first, second = self.chains
        return first.shape[-1], second.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, positions, _ = self.chains[0].shape
        return (*self._broadcast_batch(len(batch)), 2 * positions, sum(self.sizes))

    def chain(self, c: int) -> Chain:
        """Chain c's own potentials and mask, without the coupling. Its labels start from 0."""
        return self.chains[_checked(c)].replace(mask=self._kept_positions())

    def loopy(self, iterations: int = 30, damping: float = 0.5) -> LoopyChains:
        """The same distribution and numbering, with queries answered as `Loopy` answers them."""
        return LoopyChains(self, iterations, damping)

    @partial(jax.jit, static_argnames=("c", "tags", "max_length"))
    def span_marginals_of(
        self, c: int, tags: TagSet, max_length: int | None = None
    ) -> Float[Array, "*batch positions lengths types"]:
        """The exact probability of each of chain c's spans, with the other chain summed out.

        Args:
            c: 0 or 1.
            tags: chain c's labels, with their scheme.
            max_length: of the spans that are covered; by default, any.

        Returns:
            Entry [t, l, x] is the probability that t..t + l is a span of type `tags.span_types[x]`.

        >>> chain = hj.Chain(jnp.zeros((1, 2)), jnp.zeros((2, 2)))
        >>> p = CoupledChains(chain, chain, jnp.log(jnp.array([[1.0, 2.0], [1.0, 4.0]])))
        >>> round(float(p.span_marginals_of(1, hj.TagSet(("O", "B-X"), "iob2"))[0, 0, 0]), 3)
        0.75
        """
        checks.has_spans(tags)
        checks.batch_shape("tags", (len(tags),), (), (self.sizes[_checked(c)],), exact=True)
        kept = self._kept_positions()
        longest = max(kept.shape[-1], 1) if max_length is None else max_length
        checks.at_least_one("max_length", longest)
        ladder = self._ladder()[0]
        invalid = is_invalid(ladder.unary).any((-1, -2, -3))[..., None] & kept
        result = spans.span_marginals(ladder._replace(unary=valid(ladder.unary)), c, tags, longest)
        result = result[:, : kept.shape[-1]].reshape(*kept.shape, *result.shape[2:])
        return spoil(result, invalid[..., None, None])

    def in_range(self) -> Bool[Array, "*batch variables labels"]:
        owner = np.repeat([0, 1], self.sizes)
        return jnp.broadcast_to(np.arange(self.shape[-2])[:, None] % 2 == owner, self.shape)

    def filled(self, labels: Int[Array, "*batch variables"]) -> Int[Array, "*batch variables"]:
        return jnp.maximum(labels, self._for_each_variable((0, self.sizes[0]), labels.ndim))

    def add_unary(self, term: Float[Array, "*#batch #variables labels"]) -> Self:
        term, (first, second) = with_rank(term, len(self.shape)), self.chains
        term = jnp.broadcast_to(term, (*term.shape[:-2], *self.shape[-2:]))
        first = first.add_unary(term[..., 0::2, : self.sizes[0]])
        return self.replace(chains=(first, second.add_unary(term[..., 1::2, self.sizes[0] :])))

    def factor_shapes(self) -> Sequence[tuple[int, ...]]:
        *batch, variables, _ = self.shape
        edges = [(*batch, max(variables // 2 - 1, 0), size, size) for size in self.sizes]
        return edges if self.coupling is None else [*edges, (*batch, variables // 2, *self.sizes)]

    def add_factors(self, terms: Sequence[Array]) -> Self:
        chains = tuple(chain.add_factors([terms[c]]) for c, chain in enumerate(self.chains))
        if self.coupling is None:
            return self.replace(chains=chains)
        coupling = self.coupling + with_rank(terms[2], self.coupling.ndim)
        return self.replace(chains=chains, coupling=coupling)

    def score(self, labels: Int[Array, "*batch variables"]) -> Float[Array, "*batch"]:
        ladder, offset = self._ladder()
        total = ladder.graph().score(self._states(labels))
        return total + with_rank(offset, total.ndim)

    def log_partition(self) -> Float[Array, "*batch"]:
        ladder, offset = self._ladder()
        return self._solver(ladder).log_partition() + offset

    def marginals(self) -> Float[Array, "*batch variables labels"]:
        by_state = self._graph().marginals()[..., : self.shape[-2], :]
        both = jnp.concatenate([by_state[..., :size] for size in self.sizes], -1)
        # A product, so that an invalid example is NaN for every label.
        return jnp.where(self.kept()[..., None], both * self.in_range(), 0)

    def log_marginals(self, labels: Int[Array, "*batch variables"]) -> Array:
        states = jnp.maximum(self._states(labels), 0)
        return self._graph().log_marginals(states)[..., : self.shape[-2]]

    def factor_marginals(self) -> list[Array]:
        groups = zip(self._graph().factor_marginals(), self.factor_shapes(), strict=True)
        return [x[..., : shape[-3], : shape[-2], : shape[-1]] for x, shape in groups]

    def argmax(self) -> Int[Array, "*batch variables"]:
        return self._labels(self._graph().argmax())

    def top_k(self, k: int) -> Int[Array, "k *batch variables"]:
        return self._labels(self._graph().top_k(k))

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n *batch variables"]:
        return self._labels(self._graph().sample(key, n))

    def _kept_positions(self) -> Bool[Array, "*batch positions"]:
        return self.kept()[..., ::2]

    def _for_each_variable(self, values: tuple[int, int], rank: int) -> NDArray[np.int32]:
        """The value of each variable's chain, with leading axes that bring it to `rank`."""
        return np.tile(np.array(values, np.int32), self.shape[-2] // 2)[(None,) * (rank - 1)]

    def _states(self, labels: Array) -> Array:
        """Labels as the ladder's states; -1 for a label that its chain does not have."""
        states = labels - self._for_each_variable((0, self.sizes[0]), labels.ndim)
        states = jnp.where(states < self._for_each_variable(self.sizes, labels.ndim), states, -1)
        states = jnp.where(with_rank(self.kept(), labels.ndim), states, max(self.sizes))
        return states if self.shape[-2] else jnp.full((*labels.shape[:-1], 2), max(self.sizes))

    def _labels(self, states: Array) -> Array:
        """The ladder's states as labels; -1 stays -1, and padding becomes it."""
        states = states[..., : self.shape[-2]]
        labels = states + self._for_each_variable((0, self.sizes[0]), states.ndim)
        return jnp.where((states >= 0) & with_rank(self.kept(), states.ndim), labels, -1)

    def _solver(self, ladder: Ladder) -> Factored:
        return ladder.graph()

    def _graph(self) -> Factored:
        return self._solver(self._ladder()[0])

    def _ladder(self) -> tuple[Ladder, Float[Array, "*batch"]]:
        """The ladder, and what its scores lack.

        The ladder's padding passes through every table. So an offset on a whole table, which would
        drown the other scores, and a NaN in one are dealt with here, where its use is known.
        """
        kept = self._kept_positions()
        tables = [(chain.pairwise, kept[..., 1:]) for chain in self.chains]
        tables += [] if self.coupling is None else [(self.coupling, kept)]
        offset, invalid = (jnp.zeros(kept.shape[:-1], dtype) for dtype in (self.dtype, bool))
        centred = []
        for table, used in tables:
            shift = common_offset(valid(table), (-2, -1))
            centred.append(valid(table) - shift)
            offset += jnp.where(used, shift[..., 0, 0], 0).sum(-1)
            invalid |= (used & (count(is_invalid(table), (-2, -1)) > 0)).any(-1)
        chains = [x.replace(pairwise=centred[c]) for c, x in enumerate(self.chains)]
        chains[0] = chains[0].replace(start=spoil(chains[0].start, invalid[..., None]))
        return Ladder.of(chains, centred[2:], kept), offset


class LoopyChains(CoupledChains):
    """What `CoupledChains.loopy` returns. Like `Loopy`, it has no `top_k` and no `sample`.

    Span marginals stay exact.
    """

    static_fields = ("iterations", "damping")

    def __init__(self, exact: CoupledChains, iterations: int, damping: float) -> None:
        self.chains, self.coupling, self.mask = exact.chains, exact.coupling, exact.mask
        self.iterations, self.damping = iterations, damping
        jax.eval_shape(LoopyChains._graph, self)  # `Loopy` refuses settings that are out of range

    @partial(jax.jit, static_argnames="max_product")
    def converged(
        self, tolerance: ArrayLike = 1e-4, max_product: bool = False
    ) -> Bool[Array, "*batch"]:
        """Whether each example's messages settled: those of the marginals, or those of `argmax`."""
        loopy = self._solver(self._ladder()[0])
        return convergence(loopy, tolerance=tolerance, max_product=max_product).converged

    def _solver(self, ladder: Ladder) -> Loopy:
        return Loopy(ladder.graph(), self.iterations, self.damping)


def _checked(c: int) -> int:
    if c not in (0, 1):
        raise ValueError(f"c must be 0 or 1, not {c}.")
    return c
