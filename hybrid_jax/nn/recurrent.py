"""Recurrent encoders, one-way or bidirectional, of any depth."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree, Shaped

from hybrid_jax.nn.layers import DenseWeights, dropout, fan_in_uniform, without_padding
from hybrid_jax.structures import backends
from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.backends.derivatives import keeping_its_rule
from hybrid_jax.structures.backends.dispatch import has_own, own_or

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


def _forward_loop(
    cell: Cell, reverse: bool, projected: Array, bias: Array, recurrent: Array, continues: Array
) -> tuple[Array, list[Array], Array]:
    """At each position: the output, the gates, and the memory that the step started from."""

    def step(state: PyTree, here: PyTree) -> tuple[PyTree, PyTree]:
        projected, goes_on = here
        output, memory = (jnp.where(goes_on, x, 0) for x in state)
        joined = jnp.tanh(projected + bias[None] + output @ recurrent)
        # Kept apart, because XLA does not vectorise a slice of a scanned array's slice.
        gates = jnp.split(joined, joined.shape[1] // output.shape[1], 1)
        state = cell(gates, memory)
        return state, (state[0], gates, memory)

    zeros = jnp.zeros_like(projected[0, :, : len(recurrent)])
    return jax.lax.scan(step, (zeros, zeros), (projected, continues), reverse=reverse)[1]


def _backward_loop(
    cell: Cell,
    reverse: bool,
    gates: list[Array],
    memories: Array,
    d_outputs: Array,
    recurrent: Array,
    continues: Array,
) -> Float[Array, "positions rows gates"]:
    """The gradient of what goes into the gates."""
    # The barrier stops XLA from folding the transpose into each step's product, which is slower.
    transposed = jax.lax.optimization_barrier(recurrent.T)

    def step(d_state: PyTree, here: PyTree) -> tuple[PyTree, Array]:
        gates, memory, goes_on, d_output = here
        d_gates, d_memory = jax.vjp(cell, gates, memory)[1]((d_state[0] + d_output, d_state[1]))
        d_gates = jnp.concatenate([d * (1 - g**2) for d, g in zip(d_gates, gates, strict=True)], 1)
        d_state = tuple(jnp.where(goes_on, x, 0) for x in (d_gates @ transposed, d_memory))
        return d_state, d_gates

    zeros, inputs = jnp.zeros_like(memories[0]), (gates, memories, continues, d_outputs)
    return jax.lax.scan(step, (zeros, zeros), inputs, reverse=not reverse)[1]


def _each_way(
    loop: Callable[..., PyTree], task: str, cell: Cell, backend: str
) -> Callable[..., PyTree]:
    """The loop for lists with an entry for each direction, by the back end's kernel if any."""

    def plain(*lists: list[PyTree]) -> list[PyTree]:
        return [loop(cell, way == 1, *x) for way, x in enumerate(zip(*lists, strict=True))]

    if not has_own(task, backend):
        return plain

    # A kernel can be neither mapped nor differentiated, so both fall to the plain loop.
    kernel = jax.custom_batching.custom_vmap(own_or(plain, task, backend))

    @kernel.def_vmap
    def mapped(size: int, varies: list[PyTree], *lists: list[PyTree]) -> tuple[PyTree, PyTree]:
        result = jax.vmap(plain, jax.tree.map(lambda x: 0 if x else None, tuple(varies)))(*lists)
        return result, jax.tree.map(lambda _: True, result)

    guarded = jax.custom_jvp(lambda *lists: kernel(*lists))
    guarded.defjvp(partial(jax.jvp, plain))
    return keeping_its_rule(guarded)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(
    cell: Cell,
    backend: str,
    x: Float[Array, "positions rows features"],
    weights: list[_Weights],
    continues: list[Bool[Array, "positions rows 1"]],
) -> list[Float[Array, "positions rows hidden"]]:
    """Run the cell along the inputs, and with a second entry in the lists also from the end.

    The state is reset wherever `continues` is False. The derivative is written out so that the loop
    keeps only the gates, and the weights' gradient is one large product after it instead of a small
    one at each step.
    """
    return _recur_forward(cell, backend, x, weights, continues)[0]


def _recur_forward(
    cell: Cell, backend: str, x: Array, weights: list[_Weights], continues: list[Array]
) -> tuple[list[Array], PyTree]:
    kernels, biases, recurrent = map(list, zip(*weights, strict=True))
    loop = _each_way(_forward_loop, "lstm_forward", cell, backend)
    kept = loop([x @ kernel for kernel in kernels], biases, recurrent, continues)
    outputs, gates, memories = map(list, zip(*kept, strict=True))
    return outputs, (x, outputs, gates, memories, weights, continues)


def _recur_backward(cell: Cell, backend: str, kept: PyTree, d_outputs: list[Array]) -> tuple:
    x, outputs, gates, memories, weights, continues = kept
    loop = _each_way(_backward_loop, "lstm_backward", cell, backend)
    changes = loop(gates, memories, d_outputs, [w.recurrent for w in weights], continues)
    d_x, d_weights = 0, []
    for way, d_gates in enumerate(changes):
        previous = jnp.where(continues[way], shifted(outputs[way], 1 if way else -1, 0), 0)
        sources = jnp.concatenate([x, jnp.ones_like(x[..., :1]), previous], -1)
        kernel, bias, recurrent = jnp.split(
            jnp.einsum("trf,trg->fg", sources, d_gates), [x.shape[-1], x.shape[-1] + 1]
        )
        d_x += d_gates @ weights[way].kernel.T
        d_weights.append(_Weights(kernel, bias[0], recurrent))
    gradients = jax.tree.map(lambda d, given: d.astype(given.dtype), (d_x, d_weights), (x, weights))
    return *gradients, None


_recur.defvjp(_recur_forward, _recur_backward)


class RNN(nn.Module):
    """Elman's recurrent network, with tanh units.

    It maps x [*rows, positions, features] and `segments` to [*rows, positions, hidden], or to twice
    `hidden` if it is bidirectional.

    Attributes:
        hidden: The units in each direction of each layer.
        layers: The number of layers.
        bidirectional: Also read each sequence backwards, from its own last position.
        dropout: The share of each layer's outputs that are dropped in training.

    >>> x, segments = np.ones((2, 5, 3)), np.ones((2, 5), int)
    >>> jax.eval_shape(RNN(4).init_with_output, jax.random.key(0), x, segments)[0].shape
    (2, 5, 8)
    """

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
    ) -> Float[Array, "*rows positions outputs"]:
        shape, width = segments.shape, len(self.slopes) * self.hidden
        slopes = np.repeat(np.array(self.slopes, np.float32), self.hidden)[None]
        x = without_padding(x, segments).reshape(-1, *x.shape[-2:]).swapaxes(0, 1)
        ids = segments.reshape(-1, shape[-1]).T[..., None]
        backend = backends.chosen() if isinstance(self, LSTM) else "reference"
        for layer in range(self.layers):
            weights, continues = [], []
            for reverse in (False, True)[: 1 + self.bidirectional]:
                name = f"{'backward' if reverse else 'forward'}_{layer}"
                kernel, bias = DenseWeights(name=f"{name}_input")(x.shape[-1], width)
                recurrent = self.param(
                    f"{name}_recurrent", fan_in_uniform, (self.hidden, width), jnp.float32
                )
                weights.append(_Weights(kernel * slopes, bias * slopes[0], recurrent * slopes))
                continues.append((shifted(ids, 1 if reverse else -1, 0) == ids) & ids.astype(bool))
            outputs = _recur(type(self).cell, backend, x, weights, continues)
            x = dropout(self, jnp.concatenate(outputs, -1), self.dropout, train, rows=1)
        return without_padding(x.swapaxes(0, 1).reshape(*shape, -1), segments)


class LSTM(RNN):
    """Long short-term memory with a forget gate and no peepholes, in PyTorch's order of gates.

    It has the attributes and the shapes of `RNN`. On the back end "triton" each layer's loop is one
    GPU kernel (see docs/gpu.md).

    >>> x, segments = np.ones((2, 5, 3)), np.ones((2, 5), int)
    >>> jax.eval_shape(LSTM(4).init_with_output, jax.random.key(0), x, segments)[0].shape
    (2, 5, 8)
    """

    slopes: ClassVar[tuple[float, ...]] = (0.5, 0.5, 1.0, 0.5)
    cell: ClassVar[Cell] = _lstm_cell
