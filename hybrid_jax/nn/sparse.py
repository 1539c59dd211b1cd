"""The unary scores of a log-linear model: a sum of weights, one for each active feature."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from hybrid_jax.nn.layers import sum_of_rows


class SparseFeatures(NamedTuple):
    """A batch's features, numbered within the batch, and the weights that belong to them.

    Attributes:
        active: The feature that each template gives, [*rows, positions, templates].
        weights: The numbers of the model's weights that this batch uses, [pairs].
        cells: The place of each of those in a flattened [features, labels] table, [pairs]. They are
            sorted and distinct, and those past the table are padding.
        features: An empty array [features, 0], whose length is the number of features.
    """

    active: Int[Array | np.ndarray, "*rows positions templates"]
    weights: Int[Array | np.ndarray, " pairs"]
    cells: Int[Array | np.ndarray, " pairs"]
    features: Shaped[Array | np.ndarray, "features 0"]


class SparseScores(nn.Module):
    """Unary scores [*rows, positions, labels], as sums of the weights of `SparseFeatures`.

    Attributes:
        pairs: The number of weights. Only some pairs of a feature and a label have one.
        labels: The number of labels.
        dropout: The share of each position's features that are hidden in training.

    >>> inputs = SparseFeatures(np.array([[0], [1]]), np.array([0]), np.array([3]), np.ones((2, 0)))
    >>> jax.jit(SparseScores(1, 2).apply)({"params": {"weights": np.ones(1)}}, inputs).tolist()
    [[0.0, 0.0], [0.0, 1.0]]
    """

    pairs: int
    labels: int
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, inputs: SparseFeatures, *, train: bool = False
    ) -> Float[Array, "*rows positions labels"]:
        weights = self.param("weights", nn.initializers.zeros_init(), (self.pairs,))
        table = jnp.zeros(len(inputs.features) * self.labels, weights.dtype)
        table = table.at[inputs.cells].add(
            weights[inputs.weights], mode="drop", unique_indices=True, indices_are_sorted=True
        )
        return sum_of_rows(self, table.reshape(-1, self.labels), inputs.active, self.dropout, train)
