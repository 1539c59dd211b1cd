"""Feature vectors as the input of an encoder."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as linen
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax.errors import UserError
from hybrid_jax.nn.layers import dropout
from hybrid_jax.tasks.batching import Pack, Sizes
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.training.sections import Dropout, Section


class Features(Section):
    """From feature vectors to the encoder's input."""

    standardize: bool = Field(
        True,
        description="Shift and scale each feature to mean 0 and standard deviation 1 on the "
        "training data.",
    )
    dropout: Dropout = Field(
        0.0, description="The share of the features that are dropped in training."
    )


class _Dropout(linen.Module):
    rate: float

    @linen.compact
    def __call__(self, x: Array, *, train: bool = False) -> Array:
        return dropout(self, x, self.rate, train)


class Scaler(Inputs):
    """Feature vectors, standardised."""

    def __init__(self, config: Features, stored: dict[str, Any]) -> None:
        self.config, self.stored = config, stored
        # A run that does not record a precision was trained on features that were cast first.
        self._dtype = np.dtype(stored.get("precision", "float32"))
        self._mean, self._scale = (np.array(stored[x], self._dtype) for x in ("mean", "scale"))

    @classmethod
    def fit(cls, config: Features, examples: Sequence[Example]) -> "Scaler":
        width = examples[0].inputs.shape[1]
        if odd := next((x for x in examples if x.inputs.shape[1] != width), None):
            raise UserError(
                f"{odd.place()}: {odd.inputs.shape[1]} features, but the first has {width}."
            )
        features = np.concatenate([example.inputs for example in examples])
        mean, scale = features.mean(0, dtype=float), features.std(0, dtype=float)
        if not config.standardize:
            mean, scale = 0 * mean, 0 * scale
        # Rounding leaves a constant feature a tiny deviation, which must not be divided by.
        scale = np.where((scale > 0) & (features.max(0) > features.min(0)), scale, 1)
        return cls(config, {"mean": mean.tolist(), "scale": scale.tolist(), "precision": "float64"})

    def module(self) -> linen.Module:
        return _Dropout(self.config.dropout)

    def kind(self) -> object:
        return "arrays", len(self._mean)

    def encode(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], PyTree]:
        for example in examples:
            if len(example.inputs) and (width := example.inputs.shape[1]) != len(self._mean):
                raise UserError(
                    f"{example.place()}: {width} features, but the model has {len(self._mean)}."
                )
        scaled = (self._standardized(example) for example in examples if len(example.inputs))
        features = np.concatenate([np.zeros((0, len(self._mean)), np.float32), *scaled])
        return lambda pack: features[pack.items]

    def _standardized(self, example: Example) -> NDArray[np.float32]:
        """Centred before the cast, in which values near 1.7e9 would lose all below 128."""
        features = example.inputs.astype(self._dtype, copy=False)
        return ((features - self._mean) / self._scale).astype(np.float32, copy=False)
