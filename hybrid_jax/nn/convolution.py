"""Convolutional encoders: the window network, the sentence network and the 1-D CNN."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from hybrid_jax.nn.layers import dense, dropout, without_padding
from hybrid_jax.structures.arrays import shifted, with_rank

_OUT_OF_FOCUS = -8.0  # a filter's first bias at every distance but its favourite


def windows(
    x: Float[Array, "*rows positions features"],
    segments: Shaped[Array, "*rows positions"],
    width: int,
    dilation: int = 1,
) -> Float[Array, "*rows positions {width}*features"]:
    """Each position's neighbours side by side, with zeros for those outside its own sequence.

    A convolution is this and one matrix product.
    """
    x = without_padding(x, segments)
    offsets = [(i - width // 2) * dilation for i in range(width)]
    neighbours = [
        jnp.where((shifted(segments, offset, -1) == segments)[..., None], shifted(x, offset, -2), 0)
        for offset in offsets
    ]
    return jnp.concatenate(neighbours, -1)


class WindowMLP(nn.Module):
    """A perceptron over a window of positions (Collobert et al. 2011, section 3.3.1).

    It maps x [*rows, positions, features] and `segments` to [*rows, positions, hidden].

    Attributes:
        hidden: The units in each layer.
        width: The positions in the window.
        layers: The number of layers. With 0 the result is the window itself, for a linear model.
        dropout: The share of each layer's outputs that are dropped in training.

    >>> x, segments = np.ones((2, 5, 3)), np.ones((2, 5), int)
    >>> jax.eval_shape(WindowMLP(8).init_with_output, jax.random.key(0), x, segments)[0].shape
    (2, 5, 8)
    """

    hidden: int = 256
    width: int = 5
    layers: int = 1
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*rows positions features"],
        segments: Shaped[Array, "*rows positions"],
        *,
        train: bool = False,
    ) -> Float[Array, "*rows positions hidden"]:
        x = windows(x, segments, self.width)
        for layer in range(self.layers):
            x = dropout(self, nn.relu(dense(self.hidden, f"layer_{layer}")(x)), self.dropout, train)
        return without_padding(x, segments)


def _running_max(x: Array, segments: Array, *, reverse: bool) -> Array:
    """The maximum of x from its sequence's start (or its end) to each position."""

    def step(best: Array, here: tuple[Array, Array]) -> tuple[Array, Array]:
        value, continues = here
        best = jnp.where(continues & (best > value), best, value)
        return best, best

    continues = shifted(segments, 1 if reverse else -1, -1) == segments
    steps = jnp.moveaxis(x, -2, 0), jnp.moveaxis(continues[..., None], -2, 0)
    maxima = jax.lax.scan(step, jnp.zeros_like(steps[0][0]), steps, reverse=reverse)[1]
    return jnp.moveaxis(maxima, 0, -2)


class SentenceCNN(nn.Module):
    """A convolution, a maximum over the sentence, and a perceptron (Collobert et al. 2011, 3.3.2).

    It maps x [*rows, positions, features] and `segments` to [*rows, positions, hidden].

    Attributes:
        hidden: The number of filters, and of units in the perceptron.
        width: The positions that a filter sees.
        pool: With "word" each word takes its own maximum, over filters that know their distance
            from it. With "sequence" one maximum serves all the words, each beside its own filters.
        reach: Distances of this and over count as one, which keeps the time linear in the length.
        dropout: The share of the maxima that are dropped in training.

    >>> x, segments = np.ones((2, 5, 3)), np.ones((2, 5), int)
    >>> jax.eval_shape(SentenceCNN(8).init_with_output, jax.random.key(0), x, segments)[0].shape
    (2, 5, 8)
    """

    hidden: int = 128
    width: int = 3
    pool: Literal["word", "sequence"] = "word"
    reach: int = 3
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*rows positions features"],
        segments: Shaped[Array, "*rows positions"],
        *,
        train: bool = False,
    ) -> Float[Array, "*rows positions hidden"]:
        filters = dense(self.hidden, "convolution")(windows(x, segments, self.width))
        before, after = (_running_max(filters, segments, reverse=side) for side in (False, True))
        if self.pool == "sequence":
            pooled = jnp.concatenate([nn.relu(filters), jnp.maximum(before, after)], -1)
        else:
            offsets = range(-self.reach, self.reach + 1)
            distances = self.param("distances", _focused, (len(offsets), self.hidden))
            sources = [before, *[filters] * (len(offsets) - 2), after]
            pooled = jnp.zeros_like(filters)
            for offset, source, bias in zip(offsets, sources, distances, strict=True):
                seen = shifted(source, offset, -2) + with_rank(bias, x.ndim)
                inside = (shifted(segments, offset, -1) == segments)[..., None]
                pooled = jnp.where(inside & (seen > pooled), seen, pooled)
        x = nn.relu(dense(self.hidden, "layer")(dropout(self, pooled, self.dropout, train)))
        return without_padding(x, segments)


def _focused(key: Array, shape: tuple[int, int]) -> Array:
    """Each filter starts with one distance, mostly a near one, well ahead of the others."""
    offsets = jnp.arange(shape[0], dtype=float) - shape[0] // 2
    favourite = jnp.round(jax.random.laplace(key, (1, shape[1]))).clip(offsets[0], offsets[-1])
    return jnp.where(offsets[:, None] == favourite, 0.0, _OUT_OF_FOCUS)


class CNN(nn.Module):
    """Stacked 1-D convolutions, of which all but the first are residual.

    It maps x [*rows, positions, features] and `segments` to [*rows, positions, hidden].

    Attributes:
        hidden: The filters in each layer.
        width: The positions that a filter sees.
        layers: The number of layers.
        dilation: The gaps between those positions grow by this factor with each layer.
        dropout: The share of each layer's outputs that are dropped in training.

    >>> x, segments = np.ones((2, 5, 3)), np.ones((2, 5), int)
    >>> jax.eval_shape(CNN(8).init_with_output, jax.random.key(0), x, segments)[0].shape
    (2, 5, 8)
    """

    hidden: int = 128
    width: int = 3
    layers: int = 3
    dilation: int = 1
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*rows positions features"],
        segments: Shaped[Array, "*rows positions"],
        *,
        train: bool = False,
    ) -> Float[Array, "*rows positions hidden"]:
        for layer in range(self.layers):
            seen = windows(x, segments, self.width, self.dilation**layer)
            new = nn.relu(dense(self.hidden, f"layer_{layer}")(seen))
            new = dropout(self, new, self.dropout, train)
            x = x + new if layer else new
        return without_padding(x, segments)
