"""CRFs on any factor graph, with potentials that are learned or that a network computes."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from hybrid_jax.nn.layers import dense
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.factor_graph import FactorGraph, Factors, Loopy
from hybrid_jax.structures.logspace import logsumexp, softmax, zero_forbidden

_zeros = nn.initializers.zeros_init()


class GraphCRF(nn.Module):
    """From a vector for each variable, [*batch, variables, size], to a `FactorGraph`.

    A linear layer gives the unary scores, and each group of factors has a learned table. Wrap the
    graph in `Loopy` if it is too wide for exact inference.

    Attributes:
        num_states: The number of states of each variable.
        scopes: For each group of factors, their variables as integers [F, arity].
        hidden: If above 0, each factor adds to its group's table one that a layer of so many
            units computes from the vectors of its own variables.

    >>> crf, features = GraphCRF([2, 2, 2], [[[0, 1], [1, 2], [2, 0]]]), np.ones((5, 3, 8))
    >>> jax.eval_shape(crf.init_with_output, jax.random.key(0), features)[0].shape
    (5, 3, 2)
    """

    num_states: Sequence[int]
    scopes: Sequence[ArrayLike | Sequence[Sequence[int]]]
    hidden: int = 0

    @nn.compact
    def __call__(self, features: Float[Array, "*batch variables size"]) -> FactorGraph:
        if features.shape[-2:-1] != (len(self.num_states),):
            wanted = f"(..., {len(self.num_states)}, size)"
            raise ValueError(f"features has shape {features.shape}, which does not fit {wanted}.")
        blank = FactorGraph(self.num_states, [Factors(scopes, 0.0) for scopes in self.scopes])
        groups = []
        for number, (scopes, shape) in enumerate(
            zip(blank.topology.scopes, blank.topology.shapes, strict=True)
        ):
            table = self.param(f"table_{number}", _zeros, shape)
            if self.hidden:
                joined = jax.lax.collapse(features[..., scopes, :], -2)
                x = jnp.tanh(dense(self.hidden, f"factor_{number}")(joined))
                own = nn.DenseGeneral(
                    shape, use_bias=False, kernel_init=_zeros, name=f"tables_{number}"
                )(x)
                table = own + with_rank(table, own.ndim)
            groups.append(Factors(scopes, table))
        unary = dense(max(self.num_states), "unary")(features)
        return FactorGraph(self.num_states, groups, unary=unary)


def displacement_graph(
    scores: Float[Array, "*batch parts rows columns"],
    limbs: ArrayLike | Sequence[Sequence[int]],
    displacements: Float[Array, "limbs 2*rows-1 2*columns-1"],
) -> FactorGraph:
    """An MRF over where each part of a figure lies on a grid (Tompson et al. 2014).

    Its messages are dense products. One by FFT would be faster, and silently wrong where the
    evidence for two parts conflicts.

    Args:
        scores: Each part's score in each cell, [*batch, parts, rows, columns].
        limbs: The pairs of parts that are tied, as integers [limbs, 2].
        displacements: A table for each limb, [limbs, 2 * rows - 1, 2 * columns - 1]. The limb
            (a, b) scores its entry [rows - 1 + down, columns - 1 + right] when b lies so far down
            and right of a.

    Returns:
        A graph with a variable for each part, whose state is row * columns + column.

    >>> displacement_graph(np.zeros((2, 4, 5), "f"), [(0, 1)], np.zeros((1, 7, 9), "f")).shape
    (2, 20)
    """
    *_, parts, rows, columns = scores.shape

    def differences(size: int) -> Array:
        places = np.arange(size)
        return jnp.eye(2 * size - 1, dtype=scores.dtype)[places - places[:, None] + size - 1]

    def spread(values: Array) -> Array:  # by products, because a gather's derivative is slow
        sides = differences(rows), differences(columns)
        return jnp.einsum("lyx,ijy,kmx->likjm", values, *sides, precision="highest")

    forbidden = spread(jnp.isneginf(displacements).astype(scores.dtype)) > 0
    tables = jnp.where(forbidden, -jnp.inf, spread(zero_forbidden(displacements)))
    factors = Factors(np.reshape(limbs, (-1, 2)), tables.reshape(-1, *[rows * columns] * 2))
    return FactorGraph([rows * columns] * parts, [factors], unary=jax.lax.collapse(scores, -2))


class SpatialMRF(nn.Module):
    """From each part's heat map of scores to its marginals, under learned displacement potentials.

    Both are [batch, parts, rows, columns].

    Attributes:
        limbs: The pairs of parts that are tied.
        block: The potentials are constant over squares with so many cells to a side, which makes
            the messages `block**4` times cheaper. The marginals are still those of single cells.
        iterations: If given, the marginals come from so many iterations of `Loopy`.

    >>> mrf, scores = SpatialMRF([(0, 1)]), np.zeros((1, 2, 8, 8))
    >>> jax.eval_shape(mrf.init_with_output, jax.random.key(0), scores)[0].shape
    (1, 2, 8, 8)
    """

    limbs: Sequence[tuple[int, int]]
    block: int = 2
    iterations: int | None = None

    gain = 8.0  # on the displacements, which must move further than a network's weights do

    @nn.compact
    def potentials(self, scores: Float[Array, "batch parts rows columns"]) -> tuple[Array, Array]:
        """The cells' sharpened scores, and each limb's table of displacements."""
        _, parts, *size = scores.shape
        sides = (2 * (n // self.block) - 1 for n in size)
        tables = self.param("displacements", _zeros, (len(self.limbs), *sides))
        sharpness = jnp.exp(self.param("sharpness", _zeros, (1, parts, 1, 1)))
        scores = jnp.where(scores == -jnp.inf, -jnp.inf, sharpness * zero_forbidden(scores))
        return scores, self.gain * tables

    @nn.nowrap
    def graph(self, scores: Array, tables: Array) -> FactorGraph | Loopy:
        """The distribution that `potentials` give over the block in which each part lies."""
        graph = displacement_graph(logsumexp(self._blocks(scores), (3, 5)), self.limbs, tables)
        return Loopy(graph, self.iterations) if self.iterations else graph

    @nn.nowrap
    def marginals(self, scores: Array, tables: Array) -> Float[Array, "batch parts rows columns"]:
        """The probability of each cell, given `potentials`."""
        within = softmax(self._blocks(scores), (3, 5))
        blocks = self.graph(scores, tables).marginals().reshape(within[:, :, :, :1, :, :1].shape)
        return (blocks * within).reshape(scores.shape)

    @nn.nowrap
    def _blocks(self, scores: Array) -> Array:
        batch, parts, rows, _ = scores.shape
        return scores.reshape(batch, parts, rows // self.block, self.block, -1, self.block)

    def __call__(
        self, scores: Float[Array, "batch parts rows columns"]
    ) -> Float[Array, "batch parts rows columns"]:
        return self.marginals(*self.potentials(scores))
