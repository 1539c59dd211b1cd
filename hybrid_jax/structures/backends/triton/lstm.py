"""The LSTM's two loops, as `nn.recurrent` states them. A program walks along one row, one way.

cuDNN cannot reset its state where a packed row passes from one sequence to the next. Here the
state stays in registers, and each step streams the recurrent weights from the GPU's cache, in
float32. That suits the few rows of a training batch; many rows are better served by the plain
loop's matrix products.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array

from hybrid_jax.structures.backends.triton.launch import Output, launch, padded, warps_for

_MOST_HIDDEN = 256
_MOST_BYTES = 2**26  # of weights that all the programs read in a step: about 15 microseconds' worth
_TILE = 2**14  # weights that are on their way from the cache at once
_PER_THREAD = 32


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-2 * tl.abs(x))
    return tl.where(x < 0, small - 1, 1 - small) / (1 + small)


@triton.jit
def _times(
    vector: tl.tensor, matrix: tl.tensor, hidden: tl.constexpr, chunk: tl.constexpr
) -> tl.tensor:
    """vector @ matrix, for a square matrix that is read a chunk of rows at a time."""
    width: tl.constexpr = vector.shape[0]
    unit = tl.arange(0, width)[None, :]
    total = tl.zeros((chunk, width), tl.float32)
    for first in range(0, hidden, chunk):
        source = first + tl.arange(0, chunk)
        inside = (source[:, None] < hidden) & (unit < hidden)
        weights = tl.load(matrix + source[:, None] * hidden + unit, inside, 0.0)
        total += tl.gather(vector, source, 0)[:, None] * weights
    return tl.sum(total, 0)


@triton.jit
def _lstm_forward(
    projected: tl.tensor,  # [directions, positions, rows, 4, hidden]
    recurrent: tl.tensor,  # [directions, 4, from, to]
    continues: tl.tensor,  # [directions, positions, rows]
    outputs: tl.tensor,  # out: [directions, positions, rows, hidden]
    gates: tl.tensor,  # out: as `projected`
    memories: tl.tensor,  # out: as `outputs`, the memory that each step starts from
    positions: tl.tensor,
    hidden: tl.constexpr,
    width: tl.constexpr,
    chunk: tl.constexpr,
) -> None:
    row, back = tl.program_id(0), tl.program_id(1).to(tl.int64)
    unit = tl.arange(0, width)
    real = unit < hidden
    recurrent += back * 4 * hidden * hidden
    output, memory = tl.zeros((width,), tl.float32), tl.zeros((width,), tl.float32)
    for i in range(positions):
        t = i + back * (positions - 1 - 2 * i)
        cell = (back * positions + t) * tl.num_programs(0) + row
        goes_on = tl.load(continues + cell) != 0
        output, memory = tl.where(goes_on, output, 0.0), tl.where(goes_on, memory, 0.0)
        tl.store(memories + cell * hidden + unit, memory, real)
        opened = ()
        for gate in tl.static_range(4):
            at = (cell * 4 + gate) * hidden + unit
            value = tl.load(projected + at, real, 0.0)
            value = _tanh(value + _times(output, recurrent + gate * hidden * hidden, hidden, chunk))
            tl.store(gates + at, value, real)
            opened += (value,)  # type: ignore[assignment]
        write, forget, candidate, read = opened  # type: ignore[misc]
        memory = (forget + 1) * 0.5 * memory + (write + 1) * 0.5 * candidate
        output = (read + 1) * 0.5 * _tanh(memory)
        tl.store(outputs + cell * hidden + unit, output, real)


@triton.jit
def _lstm_backward(
    gates: tl.tensor,
    memories: tl.tensor,
    d_outputs: tl.tensor,
    transposed: tl.tensor,  # [directions, 4, to, from]
    continues: tl.tensor,
    d_gates: tl.tensor,  # out: the gradient of `projected`
    positions: tl.tensor,
    hidden: tl.constexpr,
    width: tl.constexpr,
    chunk: tl.constexpr,
) -> None:
    row, back = tl.program_id(0), tl.program_id(1).to(tl.int64)
    unit = tl.arange(0, width)
    real = unit < hidden
    transposed += back * 4 * hidden * hidden
    d_output, d_memory = tl.zeros((width,), tl.float32), tl.zeros((width,), tl.float32)
    for i in range(positions):
        t = i + (1 - back) * (positions - 1 - 2 * i)
        cell = (back * positions + t) * tl.num_programs(0) + row
        at = cell * 4 * hidden + unit
        write, forget = tl.load(gates + at, real, 0.0), tl.load(gates + at + hidden, real, 0.0)
        candidate = tl.load(gates + at + 2 * hidden, real, 0.0)
        read = tl.load(gates + at + 3 * hidden, real, 0.0)
        memory = tl.load(memories + cell * hidden + unit, real, 0.0)
        d_output += tl.load(d_outputs + cell * hidden + unit, real, 0.0)
        goes_on = tl.load(continues + cell) != 0

        squashed = _tanh((forget + 1) * 0.5 * memory + (write + 1) * 0.5 * candidate)
        d_memory += d_output * (read + 1) * 0.5 * (1 - squashed * squashed)
        changes = (
            d_memory * 0.5 * candidate * (1 - write * write),
            d_memory * 0.5 * memory * (1 - forget * forget),
            d_memory * 0.5 * (write + 1) * (1 - candidate * candidate),
            d_output * 0.5 * squashed * (1 - read * read),
        )
        d_output = tl.zeros((width,), tl.float32)
        for gate in tl.static_range(4):
            tl.store(d_gates + at + gate * hidden, changes[gate], real)
            d_output += _times(changes[gate], transposed + gate * hidden * hidden, hidden, chunk)
        d_output = tl.where(goes_on, d_output, 0.0)
        d_memory = tl.where(goes_on, d_memory * (forget + 1) * 0.5, 0.0)


def _fits(states: Sequence[Array], recurrent: Sequence[Array]) -> bool:
    """For an array [positions, rows, ...] and the recurrent weights of each direction."""
    read = len(states) * states[0].shape[1] * recurrent[0].size * 4
    return (
        states[0].size > 0
        and states[0].dtype == recurrent[0].dtype == jnp.float32
        and len(recurrent[0]) <= _MOST_HIDDEN
        and read <= _MOST_BYTES
    )


def _launch(
    kernel: triton.JITFunction,
    states: Sequence[Sequence[Array]],
    matrices: Sequence[Array],
    continues: Sequence[Array],
    widths: Sequence[int],
) -> tuple[Array, ...]:
    """Each output is [directions, positions, rows, so many times the hidden size]."""
    directions, (positions, rows, _), hidden = (
        len(continues),
        continues[0].shape,
        matrices[0].shape[1],
    )
    chunk = min(padded(hidden), _TILE // padded(hidden))
    return launch(
        kernel,
        (*map(jnp.stack, (*states, matrices)), jnp.stack(continues).astype(jnp.int32)),
        [Output((directions, positions, rows, n * hidden), jnp.float32) for n in widths],
        grid=(rows, directions),
        warps=warps_for(chunk * padded(hidden), _PER_THREAD),
        positions=positions,
        hidden=hidden,
        width=padded(hidden),
        chunk=chunk,
    )


def lstm_forward(
    projected: list[Array], biases: list[Array], recurrent: list[Array], continues: list[Array]
) -> list[tuple[Array, list[Array], Array]] | None:
    """For each direction: the outputs, the four gates, and the memory before each step."""
    if not _fits(projected, recurrent):
        return None
    projected = [x + bias[None, None] for x, bias in zip(projected, biases, strict=True)]
    matrices = [jnp.stack(jnp.split(x, 4, 1)) for x in recurrent]
    outputs, gates, memories = _launch(_lstm_forward, [projected], matrices, continues, (1, 4, 1))
    return [(outputs[i], jnp.split(gates[i], 4, 2), memories[i]) for i in range(len(projected))]


def lstm_backward(
    gates: list[list[Array]],
    memories: list[Array],
    d_outputs: list[Array],
    recurrent: list[Array],
    continues: list[Array],
) -> list[Array] | None:
    """For each direction, the gradient of the gates' inputs."""
    if not _fits(memories, recurrent):
        return None
    states = [jnp.concatenate(x, 2) for x in gates], memories, d_outputs
    (d_gates,) = _launch(_lstm_backward, states, [x.T for x in recurrent], continues, (4,))
    return list(d_gates)
