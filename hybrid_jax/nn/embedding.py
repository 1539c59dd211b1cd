"""From tokens to vectors: a word's embedding, a CNN over its characters, and extra features."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hybrid_jax.nn.layers import DenseWeights, dropout, uniform
from hybrid_jax.structures.arrays import shifted, with_rank


class Subwords(NamedTuple):
    """A pretrained encoder's input, and where in its flattened rows each word is read."""

    subwords: Int[Array | np.ndarray, "windows length"]
    segments: Int[Array | np.ndarray, "windows length"]
    firsts: Int[Array | np.ndarray, "*rows positions"]


class Tokens(NamedTuple):
    """Numbered tokens. Word 0 and feature 0 are unknown; character 0 is padding.

    Each distinct spelling is listed once, in `characters`, and `spellings` points into that.
    """

    words: Int[Array | np.ndarray, "*rows positions"]
    features: Int[Array | np.ndarray, "*rows positions columns"] | None = None
    spellings: Int[Array | np.ndarray, "*rows positions"] | None = None
    characters: Int[Array | np.ndarray, "spellings length"] | None = None
    vectors: Float[Array | np.ndarray, "*rows positions size"] | None = None  # used as they are
    subwords: Subwords | None = None


def _embed(size: int, features: int, name: str) -> nn.Embed:
    init = nn.initializers.variance_scaling(1.0, "fan_out", "uniform")
    return nn.Embed(size, features, embedding_init=init, name=name)


class CharacterCNN(nn.Module):
    """A convolution over each word's characters, then the maximum over its positions."""

    alphabet: int
    size: int = 32
    filters: int = 64
    width: int = 3

    @nn.compact
    def __call__(self, characters: Int[Array, "*words length"]) -> Float[Array, "*words filters"]:
        # The convolution of an embedding is a sum of table look-ups, one for each offset.
        embedding = _embed(self.alphabet, self.size, "characters").embedding
        embedding, characters = jnp.asarray(embedding).at[0].set(0), jnp.asarray(characters)
        kernel, bias = DenseWeights(name="convolution")(self.width * self.size, self.filters)
        x = sum(
            jnp.take(embedding @ part, shifted(characters, i - self.width // 2, -1), 0)
            for i, part in enumerate(jnp.split(kernel, self.width))
        )
        x = jnp.where((characters != 0)[..., None], x, -jnp.inf).max(-2)
        return nn.relu(x + with_rank(bias, x.ndim))


class TokenEmbedding(nn.Module):
    """The parts of a token, embedded and side by side.

    In training, `word_dropout` replaces words by the unknown word, which is how that is learned.
    """

    vocabulary: int
    size: int = 100
    characters: CharacterCNN | None = None
    feature_vocabularies: tuple[int, ...] = ()
    feature_size: int = 16
    word_dropout: float = 0.0
    dropout: float = 0.0
    pretrained: nn.Module | None = None

    @nn.compact
    def __call__(
        self, tokens: Tokens, *, train: bool = False
    ) -> Float[Array, "*rows positions size"]:
        tokens = jax.tree.map(jnp.asarray, tokens)
        words = tokens.words
        if train and self.word_dropout:
            dropped = uniform(self.make_rng("dropout"), words.shape) < self.word_dropout
            words = jnp.where(dropped, 0, words)
        parts = [_embed(self.vocabulary, self.size, "words")(words)] if self.size else []
        if self.characters is not None:
            if tokens.characters is None or tokens.spellings is None:
                raise ValueError("A character CNN needs tokens.characters and tokens.spellings.")
            parts.append(self.characters(tokens.characters)[tokens.spellings])
        for column, size in enumerate(self.feature_vocabularies):
            if tokens.features is None:
                raise ValueError("feature_vocabularies needs tokens.features.")
            embed = _embed(size, self.feature_size, f"feature_{column}")
            parts.append(embed(tokens.features[..., column]))
        if tokens.vectors is not None:
            parts.append(tokens.vectors)
        if self.pretrained is not None:
            if tokens.subwords is None:
                raise ValueError("A pretrained encoder needs tokens.subwords.")
            subwords, segments, firsts = tokens.subwords
            encoded = self.pretrained(subwords, segments, train=train)
            parts.append(encoded.reshape(subwords.size, -1)[firsts])
        return dropout(self, jnp.concatenate(parts, -1), self.dropout, train)
