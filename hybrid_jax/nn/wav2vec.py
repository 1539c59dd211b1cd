"""The encoder of wav2vec 2.0 (Baevski et al. 2020), which HuBERT shares (Hsu et al. 2021)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from hybrid_jax.nn.layers import dense, dropout, fan_in_uniform, without_padding
from hybrid_jax.nn.transformer import gelu

_CONVOLUTION_EPSILON = 1e-5  # of the norms between the convolutions, whatever the config's is


def _norm(epsilon: float, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def _taps(x: Array, width: int, stride: int) -> list[Array]:
    """What each tap of a strided filter sees along axis 1. Zeros follow the end."""
    padded = jnp.pad(x, [(0, width * (axis == 1)) for axis in range(x.ndim)])
    return [jax.lax.slice_in_dim(padded, tap, tap + x.shape[1], stride, 1) for tap in range(width)]


class _RecordingNorm(nn.Module):
    """Gives each channel mean 0 and variance 1 over each recording, as a group norm does."""

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "rows steps channels"],
        segments: Int[Array, "rows steps"],
        together: Bool[Array, "rows frames frames"],
    ) -> Float[Array, "rows steps channels"]:
        shape, by_frame = x.shape, (*together.shape[:2], -1)
        x, kept = x.reshape(*by_frame, shape[-1]), (segments != 0).reshape(*by_frame, 1)

        def total(x: Array) -> Array:
            sums = jnp.where(kept, x, 0).sum(2)
            return jnp.matmul(together.astype(x.dtype), sums, precision="highest")[:, :, None]

        count = jnp.maximum(total(jnp.ones(kept.shape, x.dtype)), 1)
        x -= total(x) / count
        x *= jax.lax.rsqrt(total(x**2) / count + _CONVOLUTION_EPSILON)
        scale = self.param("scale", nn.initializers.ones_init(), shape[-1:])
        bias = self.param("bias", nn.initializers.zeros_init(), shape[-1:])
        return x.reshape(shape) * scale[None, None] + bias[None, None]


class _Positions(nn.Module):
    """A wide convolution in groups of channels, which sees zeros beyond each recording."""

    width: int
    groups: int

    @nn.compact
    def __call__(self, x: Array, segments: Array) -> Array:
        rows, frames, size = x.shape
        each, margins = size // self.groups, (self.width // 2, self.width // 2)
        kernel = self.param("kernel", fan_in_uniform, (self.width, self.groups, each, each))
        bias = self.param("bias", nn.initializers.zeros_init(), (size,))
        grouped = jnp.moveaxis(x.reshape(rows, frames, self.groups, each), 2, 0)
        padded = jnp.pad(grouped, ((0, 0), (0, 0), margins, (0, 0)))
        owners = jnp.pad(segments, ((0, 0), margins))

        @jax.checkpoint
        def term(tap: Array, weights: Array) -> Array:
            same = jax.lax.dynamic_slice_in_dim(owners, tap, frames, 1) == segments
            seen = jax.lax.dynamic_slice_in_dim(padded, tap, frames, 2)
            return jnp.einsum("grfi,gio->grfo", jnp.where(same[None, ..., None], seen, 0), weights)

        taps = jnp.arange(self.width), kernel
        total, _ = jax.lax.scan(lambda x, tap: (x + term(*tap), None), 0 * grouped, taps)
        return gelu(jnp.moveaxis(total, 0, 2).reshape(x.shape) + bias[None, None])


class _Layer(nn.Module):
    heads: int
    inner: int
    epsilon: float
    dropout: float
    norm_first: bool

    @nn.compact
    def __call__(self, x: Array, visible: Array, train: bool) -> Array:
        size = x.shape[-1]

        def attend(x: Array) -> Array:
            query, key, value = (
                dense(size, name)(x).reshape(*x.shape[:-1], self.heads, -1)
                for name in ("query", "key", "value")
            )
            attended = jax.nn.dot_product_attention(query, key, value, mask=visible[:, None])
            return dense(size, "mix")(attended.reshape(x.shape))

        def transform(x: Array) -> Array:
            return dense(size, "contract")(gelu(dense(self.inner, "expand")(x)))

        for block, name in (attend, "attention_norm"), (transform, "output_norm"):
            norm = _norm(self.epsilon, name)
            x += dropout(self, block(norm(x) if self.norm_first else x), self.dropout, train)
            x = x if self.norm_first else norm(x)
        return x


class Wav2Vec2(nn.Module):
    """From samples to a vector every `hop` of them. `hj.pretrained.load_encoder` gives its weights.

    It maps samples [*rows, samples] to [*rows, frames, size]. Frame t describes `field` samples
    from t * hop, and is 0 unless they all belong to one recording. By default a row is one
    recording. With `segments`, of the samples' shape, it may hold several, each of which must begin
    at a multiple of `hop`. In training the convolutions get no gradient.

    Attributes:
        size: The length of each frame's vector.
        layers: The number of transformer layers.
        heads: The attention heads in a layer.
        inner: The units in a layer's feed-forward part.
        channels: The outputs of each convolution over the samples.
        widths: The width of each convolution.
        strides: The stride of each convolution.
        convolution_bias: Whether the convolutions have biases.
        convolution_norm: "group" normalises after the first convolution, and "layer" after each.
        projection_norm: Whether a layer norm follows the convolutions.
        position_width: The width of the convolution that tells the frames their positions.
        groups: The groups of channels in that convolution.
        norm_first: Normalise before each block and at the end, as the large models do.
        epsilon: Added to the variance in the layer norms that follow the convolutions.
        symbols: If given, the result is the logits of a CTC head with so many symbols.
        averaged: The vectors are the mean of the outputs of the last so many layers.
        dropout: The share of values that are dropped in training.

    >>> module = Wav2Vec2(size=8, layers=1, heads=2, inner=8, channels=(4,) * 7, groups=2)
    >>> jax.eval_shape(module.init_with_output, jax.random.key(0), jnp.ones(16000))[0].shape
    (49, 8)
    """

    size: int = 768
    layers: int = 12
    heads: int = 12
    inner: int = 3072
    channels: tuple[int, ...] = (512,) * 7
    widths: tuple[int, ...] = (10, 3, 3, 3, 3, 2, 2)
    strides: tuple[int, ...] = (5, 2, 2, 2, 2, 2, 2)
    convolution_bias: bool = False
    convolution_norm: str = "group"
    projection_norm: bool = True
    position_width: int = 128
    groups: int = 16
    norm_first: bool = False
    epsilon: float = 1e-5
    symbols: int | None = None
    averaged: int = 1
    dropout: float = 0.1

    @property
    def hop(self) -> int:
        """The samples from one frame to the next."""
        return math.prod(self.strides)

    @property
    def field(self) -> int:
        """The samples that the convolutions turn into one frame."""
        return 1 + sum((x - 1) * math.prod(self.strides[:i]) for i, x in enumerate(self.widths))

    @nn.compact
    def __call__(
        self,
        samples: Float[Array, "*rows samples"],
        segments: Shaped[Array, "*rows samples"] | None = None,
        *,
        train: bool = False,
    ) -> Float[Array, "*rows frames size"]:
        *rows, length = samples.shape
        frames, margins = (length - self.field) // self.hop + 1, ((0, 0), (0, -length % self.hop))
        segments = jnp.ones(samples.shape, jnp.int32) if segments is None else segments
        samples, segments = (jnp.pad(x.reshape(-1, length), margins) for x in (samples, segments))
        x, segments = self._convolved(jnp.where(segments, samples, 0), segments.astype(jnp.int32))
        x, segments = x[:, :frames], segments[:, :frames]
        x = jax.lax.stop_gradient(x) if train else x

        x = _norm(self.epsilon, "projection_norm")(x) if self.projection_norm else x
        x = dense(self.size, "projection")(x)
        x += _Positions(self.position_width, self.groups, name="positions")(x, segments)
        norm, visible = _norm(self.epsilon, "norm"), segments[:, :, None] == segments[:, None]
        outputs = [dropout(self, x if self.norm_first else norm(x), self.dropout, train)]
        for number in range(self.layers):
            sizes = self.heads, self.inner, self.epsilon, self.dropout, self.norm_first
            outputs.append(_Layer(*sizes, name=f"layer_{number}")(outputs[-1], visible, train))
        last = outputs[-self.averaged :]
        x = sum(last[1:], last[0]) / len(last)
        x = norm(x) if self.norm_first else x
        x = dense(self.symbols, "symbols")(x) if self.symbols else x
        return without_padding(x, segments).reshape(*rows, frames, -1)

    def _convolved(self, samples: Array, segments: Array) -> tuple[Array, Array]:
        """Each convolution is a matrix product, which on a CPU is the faster way."""
        x, owners = samples[..., None], segments[:, :: self.hop]
        for number, sizes in enumerate(zip(self.widths, self.strides, strict=True)):
            name, (first, *later) = f"convolution_{number}", _taps(segments, *sizes)
            layer = dense(self.channels[number], name, use_bias=self.convolution_bias)
            x = layer(jnp.concatenate(_taps(x, *sizes), -1))
            segments = jnp.where(first == later[-1], first, 0) if later else first
            if self.convolution_norm == "layer":
                x = _norm(_CONVOLUTION_EPSILON, f"{name}_norm")(x)
            elif number == 0:
                together = owners[:, :, None] == owners[:, None]
                x = _RecordingNorm(name=f"{name}_norm")(x, segments, together)
            x = gelu(x)
        return x, segments
