"""The unary scores of a log-linear model: a sum of weights, one for each active feature."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from hybrid_jax.nn.layers import sum_of_rows


class SparseFeatures(NamedTuple):
    """A batch's features, numbered within the batch, and the weights that belong to them.

    Weight `weights[i]` is entry `cells[i]` of a flattened [features, labels] table. The cells are
    sorted and distinct, and those past the table are padding.
    """

    active: Int[Array | np.ndarray, "*rows positions templates"]
    weights: Int[Array | np.ndarray, " pairs"]
    cells: Int[Array | np.ndarray, " pairs"]
    features: Shaped[Array | np.ndarray, "features 0"]  # only its length is read


class SparseScores(nn.Module):
    """Only the pairs of a feature and a label that are listed have a weight.

    In training, `dropout` is the share of each position's features that are hidden.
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
