"""The network of a recogniser, and what its decoders read."""

from functools import partial
from typing import NamedTuple

import flax.linen as linen
from jaxtyping import Array, Float, Int

from hybrid_jax import nn
from hybrid_jax.nn.heads import unpack
from hybrid_jax.nn.layers import dense
from hybrid_jax.tasks.batching import Packed
from hybrid_jax.tasks.speech.pretrained import encoded
from hybrid_jax.training.problem import Params


class Network(linen.Module):
    """From packed features to [slots, frames, size]. The features of `pretrained` are samples."""

    encoder: linen.Module
    size: int
    pretrained: nn.Wav2Vec2 | None = None

    @linen.compact
    def __call__(self, packed: Packed, *, train: bool = False) -> Array:
        features = packed.inputs.reshape(*packed.segments.shape, -1)
        if self.pretrained:
            module = partial(self.pretrained, train=train)
            features = encoded(module, features, packed.segments, self.pretrained.field)
        x = self.encoder(features, packed.segments, train=train)
        return unpack(dense(self.size, "outputs")(x), packed.starts)


def features_by_slot(packed: Packed) -> Float[Array, "slots frames size"]:
    """What a system with no network reads."""
    return unpack(packed.inputs.reshape(*packed.segments.shape, -1), packed.starts)


class Acoustics(NamedTuple):
    """What the model hears in a batch of recordings."""

    outputs: Float[Array, "slots frames size"]  # the network's
    scores: Float[Array, "slots frames states"]  # log-likelihoods, before the acoustic scale
    lengths: Int[Array, " slots"]
    head: Params  # the system's own weights, which the transducer's search needs
