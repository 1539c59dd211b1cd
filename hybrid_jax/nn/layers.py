"""Small pieces that the other modules share, chosen to be quick to compile and to run."""

import contextlib
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

AXIS = "parts"  # of the devices that share a batch
_BYTE_VALUES = 256

# Uniform rather than Flax's truncated normal, which takes several times as long to compile.
fan_in_uniform = nn.initializers.lecun_uniform()


def dense(features: int, name: str, *, use_bias: bool = True) -> nn.Dense:
    """An affine layer."""
    return nn.Dense(features, use_bias=use_bias, kernel_init=fan_in_uniform, name=name)


def in_bfloat16() -> bool:
    """Whether matrix products are asked for in bfloat16, as `train.precision` may do."""
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return precision == jax.lax.DotAlgorithmPreset.BF16_BF16_F32.name


def convolve(x: Array, kernel: Array, *arguments: Any, **options: Any) -> Array:
    """`jax.lax.conv_general_dilated`, in bfloat16 whenever matrix products are.

    JAX's setting for those names an algorithm, which its convolutions pass over in silence.
    """
    result = jnp.result_type(x, kernel)
    x, kernel = (a.astype(jnp.bfloat16 if in_bfloat16() else result) for a in (x, kernel))
    return jax.lax.conv_general_dilated(x, kernel, *arguments, **options).astype(result)


class DenseWeights(nn.Module):
    """The kernel and the bias of a `dense` layer, for a caller that applies them its own way."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        kernel = self.param("kernel", fan_in_uniform, (inputs, outputs), jnp.float32)
        return kernel, self.param("bias", nn.initializers.zeros_init(), (outputs,), jnp.float32)


def row_keys(key: Array, rows: int) -> Array:
    """A key for each row. Rows that are dealt out to the devices along `AXIS` get the keys that
    they would have on one device, so training does not depend on how many there are.
    """
    numbers = jnp.arange(rows)
    with contextlib.suppress(NameError):
        numbers = numbers * jax.lax.axis_size(AXIS) + jax.lax.axis_index(AXIS)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)


def dropout(module: nn.Module, x: Array, rate: float, train: bool, rows: int = 0) -> Array:
    """Dropout that draws one random byte for each entry, where Flax's draws four.

    So the rate is rounded to a multiple of 1/256. `rows` is the axis of the batch.
    """
    cut = min(round(rate * _BYTE_VALUES), _BYTE_VALUES - 1)
    if not train or cut == 0 or x.size == 0:
        return x
    shape = jnp.moveaxis(x, rows, 0).shape
    size, keys = x.size // shape[0], row_keys(module.make_rng("dropout"), shape[0])
    words = jax.vmap(lambda key: jax.random.bits(key, ((size + 3) // 4,), jnp.uint32))(keys)
    noise = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(shape[0], -1)[:, :size]
    noise = jnp.moveaxis(noise.reshape(shape), 0, rows)
    return jnp.where(noise >= cut, x * (_BYTE_VALUES / (_BYTE_VALUES - cut)), 0)


class _Terms(NamedTuple):
    """Rows of a table, with the terms on the first axis. They are taken one term at a time, which
    stays in cache, and so takes half as long as all at once.
    """

    rows: Array
    weights: Array | None

    def weighted(self, x: Array) -> Array:
        return x if self.weights is None else x * self.weights


def _add_rows(table: Array, terms: _Terms) -> Array:
    def add(total: Array, term: _Terms) -> tuple[Array, None]:
        return total + term.weighted(table.at[term.rows].get(mode="promise_in_bounds")), None

    nothing = jnp.zeros_like(table, shape=(*terms.rows.shape[1:], table.shape[1]))
    return jax.lax.scan(add, nothing, terms)[0]


def _add_to_rows(given: tuple[Array, _Terms], change: Array) -> tuple[Array, None]:
    """The gradient, in one table. JAX's own would make a table for each term, and add them up."""

    def add(total: Array, term: _Terms) -> tuple[Array, None]:
        return total.at[term.rows].add(term.weighted(change), mode="promise_in_bounds"), None

    table, terms = given
    return jax.lax.scan(add, jnp.zeros_like(table), terms)[0], None


_sum_of_rows = jax.custom_vjp(_add_rows)
_sum_of_rows.defvjp(lambda *given: (_add_rows(*given), given), _add_to_rows)


def sum_of_rows(
    module: nn.Module,
    table: Float[Array, "entries size"],
    chosen: Int[ArrayLike, "*rows positions terms"],
    rate: float = 0.0,
    train: bool = False,
) -> Float[Array, "*rows positions size"]:
    """For each position, the sum of some rows of a table. Dropout leaves out whole terms."""
    weights = None
    if train and rate:
        weights = dropout(module, jnp.ones(jnp.shape(chosen), table.dtype), rate, train)
        weights = jnp.moveaxis(weights, -1, 0)[..., None]
    return _sum_of_rows(table, _Terms(jnp.moveaxis(chosen, -1, 0), weights))


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Numbers in 0..1, drawn row by row."""
    return jax.vmap(lambda key: jax.random.uniform(key, shape[1:]))(row_keys(key, shape[0]))


def without_padding(x: Array, segments: Array) -> Array:
    """[..., positions, features] with zeros at the padding, whatever was there."""
    return jnp.where(segments.astype(bool)[..., None], x, 0)
