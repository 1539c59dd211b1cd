"""Recurrent encoders, one-way or bidirectional, of any depth."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from hybrid_jax.nn.layers import DenseWeights, dropout, fan_in_uniform, without_padding
from hybrid_jax.structures.arrays import shifted

# (tanh of the gates, memory) -> (output, memory). One tanh over all the gates is the fastest
# kernel, and serves for the others too: sigmoid(x) = (tanh(x / 2) + 1) / 2.
Cell = Callable[[list[Array], Array], tuple[Array, Array]]


def _lstm_cell(gates: list[Array], memory: Array) -> tuple[Array, Array]:
    write, forget, candidate, read = gates
    memory = (forget + 1) / 2 * memory + (write + 1) / 2 * candidate
    return (read + 1) / 2 * jnp.tanh(memory), memory


def _plain_cell(gates: list[Array], memory: Array) -> tuple[Array, Array]:
    return gates[0], memory


class _Weights(NamedTuple):
    kernel: Float[Array, "features gates"]
    bias: Float[Array, " gates"]
    recurrent: Float[Array, "hidden gates"]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(
    cell: Cell,
    reverse: bool,
    x: Float[Array, "positions rows features"],
    weights: _Weights,
    continues: Bool[Array, "positions rows 1"],
) -> Float[Array, "positions rows hidden"]:
    """Run the cell along the inputs. The state is reset wherever `continues` is False.

    The derivative is written out so that the loop keeps only the gates, and the weights' gradient
    is one large product after it instead of a small one at each step.
    """
    return _recur_forward(cell, reverse, x, weights, continues)[0]


def _recur_forward(
    cell: Cell, reverse: bool, x: Array, weights: _Weights, continues: Array
) -> tuple[Array, Any]:
    def step(state: Any, here: Any) -> tuple[Any, Any]:
        projected, goes_on = here
        output, memory = (jnp.where(goes_on, x, 0) for x in state)
        joined = jnp.tanh(projected + weights.bias[None] + output @ weights.recurrent)
        # Kept apart, because XLA does not vectorise a slice of a scanned array's slice.
        gates = jnp.split(joined, joined.shape[1] // output.shape[1], 1)
        state = cell(gates, memory)
        return state, (state[0], gates, memory)

    projected = x @ weights.kernel
    zeros = jnp.zeros_like(projected[0, :, : len(weights.recurrent)])
    _, kept = jax.lax.scan(step, (zeros, zeros), (projected, continues), reverse=reverse)
    return kept[0], (x, *kept, weights, continues)


def _recur_backward(cell: Cell, reverse: bool, kept: Any, d_outputs: Array) -> tuple:
    x, outputs, gates, memories, weights, continues = kept
    # The barrier stops XLA from folding the transpose into each step's product, which is slower.
    transposed = jax.lax.optimization_barrier(weights.recurrent.T)

    def step(d_state: Any, here: Any) -> tuple[Any, Array]:
        gates, memory, goes_on, d_output = here
        d_gates, d_memory = jax.vjp(cell, gates, memory)[1]((d_state[0] + d_output, d_state[1]))
        d_gates = jnp.concatenate([d * (1 - g**2) for d, g in zip(d_gates, gates, strict=True)], 1)
        d_state = tuple(jnp.where(goes_on, x, 0) for x in (d_gates @ transposed, d_memory))
        return d_state, d_gates

    zeros, inputs = jnp.zeros_like(outputs[0]), (gates, memories, continues, d_outputs)
    _, d_gates = jax.lax.scan(step, (zeros, zeros), inputs, reverse=not reverse)
    previous = jnp.where(continues, shifted(outputs, 1 if reverse else -1, 0), 0)
    sources = jnp.concatenate([x, jnp.ones_like(x[..., :1]), previous], -1)
    kernel, bias, recurrent = jnp.split(
        jnp.einsum("trf,trg->fg", sources, d_gates), [x.shape[-1], x.shape[-1] + 1]
    )
    gradients = d_gates @ weights.kernel.T, _Weights(kernel, bias[0], recurrent)
    return *jax.tree.map(lambda d, given: d.astype(given.dtype), gradients, (x, weights)), None


_recur.defvjp(_recur_forward, _recur_backward)


class RNN(nn.Module):
    """Elman's network. The backward direction starts at each sequence's own last position."""

    hidden: int = 128
    layers: int = 1
    bidirectional: bool = True
    dropout: float = 0.0

    slopes: ClassVar[tuple[float, ...]] = (1.0,)  # of each gate, inside its tanh
    cell: ClassVar[Cell] = _plain_cell

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*rows positions features"],
        segments: Shaped[Array, "*rows positions"],
        *,
        train: bool = False,
    ) -> Float[Array, "*rows positions directions*hidden"]:
        shape, width = segments.shape, len(self.slopes) * self.hidden
        slopes = np.repeat(np.array(self.slopes, np.float32), self.hidden)[None]
        x = without_padding(x, segments).reshape(-1, *x.shape[-2:]).swapaxes(0, 1)
        ids = segments.reshape(-1, shape[-1]).T[..., None]
        for layer in range(self.layers):
            outputs = []
            for reverse in (False, True)[: 1 + self.bidirectional]:
                name = f"{'backward' if reverse else 'forward'}_{layer}"
                kernel, bias = DenseWeights(name=f"{name}_input")(x.shape[-1], width)
                recurrent = self.param(
                    f"{name}_recurrent", fan_in_uniform, (self.hidden, width), jnp.float32
                )
                weights = _Weights(kernel * slopes, bias * slopes[0], recurrent * slopes)
                continues = (shifted(ids, 1 if reverse else -1, 0) == ids) & (ids != 0)
                outputs.append(_recur(type(self).cell, reverse, x, weights, continues))
            x = dropout(self, jnp.concatenate(outputs, -1), self.dropout, train, rows=1)
        return without_padding(x.swapaxes(0, 1).reshape(*shape, -1), segments)


class LSTM(RNN):
    """Long short-term memory with a forget gate and no peepholes, in PyTorch's order of gates."""

    slopes: ClassVar[tuple[float, ...]] = (0.5, 0.5, 1.0, 0.5)
    cell: ClassVar[Cell] = _lstm_cell
