"""ModernBERT: rotary positions, gated layers and mostly local attention (Warner et al. 2024)."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hybrid_jax.nn.layers import dense, dropout
from hybrid_jax.nn.transformer import TextEncoder, gelu


def _rotated(
    x: Float[Array, "rows positions heads size"],
    positions: Int[Array, "rows positions"],
    base: float,
) -> Float[Array, "rows positions heads size"]:
    """Each pair of numbers, turned by an angle that grows with the position (Su et al. 2021)."""
    size = x.shape[-1]
    rates = (base ** -(np.arange(0, size, 2) / size)).astype(np.float32)
    angles = positions.astype(rates.dtype)[..., None, None] * rates[None, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


class ModernBERT(TextEncoder):
    """The encoder of ModernBERT. Each layer's output is given after the model's final norm.

    It has the attributes of `TextEncoder`. Longer sequences than `max_length` work too, for that
    only says into what windows text is cut.

    Attributes:
        global_layers: The layers that attend to the whole sequence.
        reach: The other layers attend to so many subwords on either side.
        global_base: The base of the angles of the rotary positions, in global layers.
        local_base: That base in the other layers.

    >>> bert, subwords = ModernBERT(100, size=8, layers=1, heads=2), np.ones((2, 5), int)
    >>> jax.eval_shape(bert.init_with_output, jax.random.key(0), subwords, subwords > 0)[0].shape
    (2, 5, 8)
    """

    global_layers: Sequence[int] = (0, 3, 6, 9)
    reach: int = 64
    global_base: float = 160_000.0
    local_base: float = 10_000.0

    @nn.compact
    def outputs(
        self, subwords: Array, positions: Array, visible: Array, train: bool
    ) -> list[Array]:
        def norm(name: str) -> nn.LayerNorm:
            return nn.LayerNorm(self.epsilon, use_bias=False, use_fast_variance=False, name=name)

        def attended(x: Array, layer: str, mask: Array, base: float) -> Array:
            joined = dense(3 * self.size, f"{layer}_attend", use_bias=False)(x)
            query, key, value = jnp.unstack(joined.reshape(*x.shape[:2], 3, self.heads, -1), axis=2)
            query, key = (_rotated(part, positions, base) for part in (query, key))
            mixed = jax.nn.dot_product_attention(query, key, value, mask=mask[:, None])
            return dense(self.size, f"{layer}_mix", use_bias=False)(mixed.reshape(x.shape))

        def gated(x: Array, layer: str) -> Array:
            both = dense(2 * self.inner, f"{layer}_expand", use_bias=False)(x)
            inner, gate = jnp.split(both, 2, -1)
            inner = dropout(self, gelu(inner) * gate, self.dropout, train)
            return dense(self.size, f"{layer}_contract", use_bias=False)(inner)

        near = visible & (abs(positions[:, :, None] - positions[:, None]) <= self.reach)
        x = norm("norm")(nn.Embed(self.vocabulary, self.size, name="words")(subwords))
        outputs = [x]
        for number in range(self.layers):
            layer, is_global = f"layer_{number}", number in self.global_layers
            mask, base = (visible, self.global_base) if is_global else (near, self.local_base)
            # The embeddings have just been normalised, so the first layer does not do it again.
            x += attended(norm(f"{layer}_attention_norm")(x) if number else x, layer, mask, base)
            x += gated(norm(f"{layer}_inner_norm")(x), layer)
            outputs.append(x)
        return list(map(norm("final_norm"), outputs))
