"""Feature vectors as the input of an encoder."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as linen
import numpy as np
from jaxtyping import Array
from pydantic import Field

from hybrid_jax.errors import UserError
from hybrid_jax.nn.layers import dropout
from hybrid_jax.tasks.batching import Pack, Sizes
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.training.sections import Fraction, Section


class Features(Section):
    """From feature vectors to the encoder's input."""

    standardize: bool = Field(True, description="By the training data's mean and deviation.")
    dropout: Fraction = Field(0.0, description="On the features.")


class _Dropout(linen.Module):
    rate: float

    @linen.compact
    def __call__(self, x: Array, *, train: bool = False) -> Array:
        return dropout(self, x, self.rate, train)


class Scaler(Inputs):
    """Feature vectors, standardised."""

    def __init__(self, config: Features, stored: dict[str, Any]) -> None:
        self.config, self.stored = config, stored
        self._mean, self._scale = (np.array(stored[name], np.float32) for name in ("mean", "scale"))

    @classmethod
    def fit(cls, config: Features, examples: Sequence[Example]) -> "Scaler":
        features = np.concatenate([example.inputs for example in examples])
        mean, scale = features.mean(0, dtype=float), features.std(0, dtype=float)
        if not config.standardize:
            mean, scale = 0 * mean, 0 * scale
        return cls(config, {"mean": mean.tolist(), "scale": np.where(scale > 0, scale, 1).tolist()})

    def module(self) -> linen.Module:
        return _Dropout(self.config.dropout)

    def example(self, sequence: Any, source: str) -> Example:
        features = np.atleast_1d(np.asarray(sequence, np.float32))
        if not np.isfinite(features).all():
            raise UserError(f"{source} is not finite.")
        return Example(
            features.reshape(len(features), -1 if features.size else len(self._mean)), source=source
        )

    def encode(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], Any]:
        for example in examples:
            if (width := example.inputs.shape[1]) != len(self._mean):
                raise UserError(
                    f"{example.place()}: {width} features, but the model has {len(self._mean)}."
                )
        features = np.concatenate([self._mean[None][:0], *(example.inputs for example in examples)])
        return lambda pack: (features[pack.items] - self._mean) / self._scale
