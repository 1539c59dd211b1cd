"""What all text encoders share, and the encoder of BERT and its kin (Devlin et al. 2019)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from hybrid_jax.nn.layers import dense, dropout, without_padding


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's own takes the slower erfc."""
    return x * ((1 + jax.lax.erf(x * 0.5**0.5)) / 2)


class TextEncoder(nn.Module):
    """The base of the transformers, which turn subword numbers [*rows, positions] into vectors.

    `hj.pretrained.load_encoder` gives one with its weights. A subclass supplies `outputs`, and gets
    rows that hold several sequences. `Transformer` has an example.

    Attributes:
        vocabulary: The number of subwords.
        size: The length of each position's vector.
        layers: The number of layers.
        heads: The attention heads in a layer.
        inner: The units in a layer's feed-forward part.
        max_length: The most subwords in a sequence.
        epsilon: Added to the variance in each layer norm.
        averaged: The result is the mean of the outputs of the last so many layers.
        dropout: The share of values that are dropped in training.
    """

    vocabulary: int
    size: int = 768
    layers: int = 12
    heads: int = 12
    inner: int = 3072
    max_length: int = 512
    epsilon: float = 1e-12
    averaged: int = 1
    dropout: float = 0.1

    def __call__(
        self,
        subwords: Int[Array, "*rows positions"],
        segments: Shaped[Array, "*rows positions"],
        *,
        train: bool = False,
    ) -> Float[Array, "*rows positions size"]:
        shape = subwords.shape
        subwords, segments = (jnp.reshape(x, (-1, shape[-1])) for x in (subwords, segments))
        visible = segments[:, :, None] == segments[:, None]
        positions = jnp.where(segments, jnp.tril(visible, -1).sum(-1), 0)
        outputs = self.outputs(jnp.where(segments, subwords, 0), positions, visible, train)
        last = outputs[-self.averaged :]
        return without_padding(sum(last[1:], last[0]) / len(last), segments).reshape(*shape, -1)

    def outputs(
        self,
        subwords: Int[Array, "rows positions"],
        positions: Int[Array, "rows positions"],
        visible: Bool[Array, "rows positions positions"],
        train: bool,
    ) -> list[Float[Array, "rows positions size"]]:
        """The embeddings, and then each layer's output.

        `positions` count from the start of each sequence, and `visible` says which share one.
        """
        raise NotImplementedError


class _Layer(nn.Module):
    heads: int
    inner: int
    epsilon: float
    dropout: float

    @nn.compact
    def __call__(self, x: Array, visible: Array, train: bool) -> Array:
        def added(x: Array, change: Array, name: str) -> Array:
            x += dropout(self, change, self.dropout, train)
            return nn.LayerNorm(self.epsilon, use_fast_variance=False, name=name)(x)

        size = x.shape[-1]
        query, key, value = (
            dense(size, name)(x).reshape(*x.shape[:-1], self.heads, -1)
            for name in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(query, key, value, mask=visible[:, None])
        x = added(x, dense(size, "mix")(attended.reshape(x.shape)), "attention_norm")
        inner = gelu(dense(self.inner, "expand")(x))
        return added(x, dense(size, "contract")(inner), "output_norm")


class Transformer(TextEncoder):
    """The encoder of BERT, RoBERTa, XLM-R, DistilBERT and ELECTRA.

    It has the attributes of `TextEncoder`. A sequence of over `max_length` subwords gives NaN.

    Attributes:
        embedding_size: ELECTRA embeds in so many numbers, which a layer then brings to `size`.

    >>> bert, subwords = Transformer(100, size=8, layers=1, heads=2), np.ones((2, 5), int)
    >>> jax.eval_shape(bert.init_with_output, jax.random.key(0), subwords, subwords > 0)[0].shape
    (2, 5, 8)
    """

    embedding_size: int | None = None

    @nn.compact
    def outputs(
        self, subwords: Array, positions: Array, visible: Array, train: bool
    ) -> list[Array]:
        width = self.embedding_size or self.size
        x = nn.Embed(self.vocabulary, width, name="words")(subwords)
        x += nn.Embed(self.max_length, width, name="positions")(positions)
        x = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")(x)
        x = dropout(self, x, self.dropout, train)
        outputs = [x if width == self.size else dense(self.size, "widen")(x)]
        for number in range(self.layers):
            layer = _Layer(
                self.heads, self.inner, self.epsilon, self.dropout, name=f"layer_{number}"
            )
            outputs.append(layer(outputs[-1], visible, train))
        return outputs
