"""From tokens to vectors: a word's embedding, a CNN over its characters, and extra features."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hybrid_jax.nn.layers import DenseWeights, dropout, sum_of_rows, uniform
from hybrid_jax.structures.arrays import shifted, with_rank

_AFFIX_WEIGHT = 0.5  # a word has about ten affixes, which together would drown its own embedding


class Subwords(NamedTuple):
    """A pretrained encoder's input, and where each word is read from its output.

    Attributes:
        subwords: The numbers of the subwords, [windows, length].
        segments: The same shape: 0 for padding, and else a number that a sequence's subwords share.
        firsts: Each word's first subword, as a place in the flattened windows, [*rows, positions].
    """

    subwords: Int[Array | np.ndarray, "windows length"]
    segments: Int[Array | np.ndarray, "windows length"]
    firsts: Int[Array | np.ndarray, "*rows positions"]


class Tokens(NamedTuple):
    """Numbered tokens, as `TokenEmbedding` takes them. Only `words` must be given.

    Attributes:
        words: Each word's number, [*rows, positions]. 0 is the unknown word.
        features: The values of further columns, [*rows, positions, columns]. 0 is an unknown value.
        spellings: Each word's row in `characters`, [*rows, positions].
        characters: Each distinct spelling once, [spellings, length], padded with 0.
        vectors: Vectors that are used as they are, [*rows, positions, size].
        subwords: The input of a pretrained encoder.
        affixes: The numbers of each word's prefixes and suffixes, [*rows, positions, kinds].
    """

    words: Int[Array | np.ndarray, "*rows positions"]
    features: Int[Array | np.ndarray, "*rows positions columns"] | None = None
    spellings: Int[Array | np.ndarray, "*rows positions"] | None = None
    characters: Int[Array | np.ndarray, "spellings length"] | None = None
    vectors: Float[Array | np.ndarray, "*rows positions size"] | None = None
    subwords: Subwords | None = None
    affixes: Int[Array | np.ndarray, "*rows positions kinds"] | None = None


def _embed(size: int, features: int, name: str) -> nn.Embed:
    init = nn.initializers.variance_scaling(1.0, "fan_out", "uniform")
    return nn.Embed(size, features, embedding_init=init, name=name)


class CharacterCNN(nn.Module):
    """A convolution over each word's characters, then the maximum over its positions.

    It maps characters [*words, length], padded with 0, to [*words, filters].

    Attributes:
        alphabet: The number of characters, padding included.
        size: The length of a character's embedding.
        filters: The number of filters.
        width: The characters that a filter sees.

    >>> words = np.array([[3, 1, 20], [1, 0, 0]])
    >>> jax.eval_shape(CharacterCNN(27).init_with_output, jax.random.key(0), words)[0].shape
    (2, 64)
    """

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
    """Embeds the parts of `Tokens`, and puts them side by side in [*rows, positions, features].

    Attributes:
        vocabulary: The number of words, the unknown word included.
        size: The length of a word's embedding. With 0 there is none.
        characters: A network over each word's spelling, if any.
        feature_vocabularies: The number of values in each column of `tokens.features`.
        feature_size: The length of each such column's embedding.
        word_dropout: The share of words that training replaces by the unknown word, which is how
            that is learned. The same share of the affixes is left out.
        dropout: The share of the result that is dropped in training.
        pretrained: A text encoder for `tokens.subwords`, if any.
        affixes: The size of a table whose rows `tokens.affixes` adds to each word's embedding.
        standard: A mean and a scale for each output of the `pretrained` encoder. With them, the
            encoder takes the place of frozen vectors of its own that were standardised so.

    >>> embedding, tokens = TokenEmbedding(10, size=8), Tokens(np.array([[4, 2, 0]]))
    >>> jax.eval_shape(embedding.init_with_output, jax.random.key(0), tokens)[0].shape
    (1, 3, 8)
    """

    vocabulary: int
    size: int = 100
    characters: CharacterCNN | None = None
    feature_vocabularies: tuple[int, ...] = ()
    feature_size: int = 16
    word_dropout: float = 0.0
    dropout: float = 0.0
    pretrained: nn.Module | None = None
    affixes: int = 0
    standard: tuple[tuple[float, ...], tuple[float, ...]] | None = None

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
        if self.affixes:
            if tokens.affixes is None or not self.size:
                raise ValueError("affixes needs tokens.affixes, and a size above 0.")
            table = jnp.asarray(_embed(self.affixes, self.size, "affixes").embedding)
            affixes = sum_of_rows(self, table, tokens.affixes, self.word_dropout, train)
            parts[0] += _AFFIX_WEIGHT * affixes
        if self.characters is not None:
            if tokens.characters is None or tokens.spellings is None:
                raise ValueError("A character CNN needs tokens.characters and tokens.spellings.")
            parts.append(self.characters(tokens.characters)[tokens.spellings])
        for column, size in enumerate(self.feature_vocabularies):
            if tokens.features is None:
                raise ValueError("feature_vocabularies needs tokens.features.")
            embed = _embed(size, self.feature_size, f"feature_{column}")
            parts.append(embed(tokens.features[..., column]))
        last = [] if tokens.vectors is None else [tokens.vectors]
        if self.pretrained is not None:
            if tokens.subwords is None:
                raise ValueError("A pretrained encoder needs tokens.subwords.")
            subwords, segments, firsts = tokens.subwords
            encoded = self.pretrained(subwords, segments, train=train)
            encoded = encoded.reshape(subwords.size, -1)[firsts]
            if self.standard is None:
                last.append(encoded)
            else:
                mean, scale = (with_rank(jnp.array(x), encoded.ndim) for x in self.standard)
                last.insert(0, (encoded - mean) / scale)
        return dropout(self, jnp.concatenate([*parts, *last], -1), self.dropout, train)
