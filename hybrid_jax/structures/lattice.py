"""The transducer's recursion: a sum over the paths through a lattice of frames and labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.structures import kernels, shares
from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.kernels import FUSED, PLAIN, Loops
from hybrid_jax.structures.logspace import log_add


class Lattice(NamedTuple):
    """The log-weights of the two arcs that leave each cell (frame, labels so far).

    A blank leads to the next frame and an emission to the next label. Paths run from (0, 0) to
    (frames, sizes), so the last arc is a blank. There is at least one frame. No weight is NaN or
    +inf, and those past `frames` are -inf.
    """

    blanks: Float[Array, "batch length width"]
    emissions: Float[Array, "batch length width"]
    frames: Int[Array, " batch"]  # from 0 to length
    sizes: Int[Array, " batch"]  # from 0 to width - 1

    @property
    def POTENTIALS(self) -> tuple[str, ...]:
        """The arrays whose gradient a back end supplies."""
        return ("blanks", "emissions")


def _diagonals(x: Float[Array, "batch length width"]) -> Float[Array, "steps batch width"]:
    batch, length, width = x.shape
    steps = length + width - 1
    rows = jnp.pad(x.swapaxes(1, 2), ((0, 0), (0, 0), (0, width)), constant_values=-jnp.inf)
    # Re-cutting the padded rows one shorter delays row u by u steps.
    skewed = jax.lax.collapse(rows, 1)[:, : width * steps].reshape(batch, width, steps)
    return skewed.transpose(2, 0, 1)


def log_partition(lattice: Lattice, loops: Loops = PLAIN) -> Float[Array, " batch"]:
    """The sum by anti-diagonals, whose cells are independent."""
    batch, length, width = lattice.blanks.shape
    place, sizes = jnp.arange(width)[None], lattice.sizes[:, None]

    def step(alpha: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        blank, emission, active = inputs
        new = log_add(alpha + blank, shifted(alpha + emission, -1, 1, -jnp.inf))
        new = jnp.where(place <= sizes, new, -jnp.inf)
        shift = jnp.where(active, loops.peak(new, 1), 0)
        return jnp.where(active, new - shift, alpha), shift[:, 0]

    active = jnp.arange(length + width - 1)[:, None, None] < (lattice.frames[:, None] + sizes)[None]
    first = jnp.where(place == 0, 0, -jnp.inf).astype(lattice.blanks.dtype)
    arcs = _diagonals(lattice.blanks), _diagonals(lattice.emissions)
    alpha, shifts = loops.scan(step, jnp.broadcast_to(first, (batch, width)), (*arcs, active))
    return jnp.where(place == sizes, alpha, 0).sum(1) + shifts.sum(0)


def gradient(lattice: Lattice) -> tuple[Float[Array, " batch"], dict[str, Array]]:
    """log Z and its gradient as one CPU kernel, in the way of `state_graph.occupancy`."""
    _, length, width = lattice.blanks.shape

    def example(blanks: Array, emissions: Array, frames: Array, size: Array) -> tuple[Array, ...]:
        place, active = jnp.arange(width), jnp.arange(length + width - 1) < frames + size

        def forward(alpha: Array, inputs: tuple[Array, ...]) -> tuple[Array, tuple]:
            blank, emission, active = inputs
            emitted = jnp.where(place < size, alpha + emission, -jnp.inf)
            new, brought = shares.log_add([alpha + blank, shifted(emitted, -1, 0, -jnp.inf)])
            shift = jnp.where(active, FUSED.peak(new, 0), 0)
            return jnp.where(active, new - shift, alpha), (shift[0], brought)

        def backward(later: Array, inputs: tuple) -> tuple[Array, tuple[Array, Array]]:
            brought, active = inputs
            blank, emission = shares.shared_out(jnp.where(active, later, 0), brought)
            emission = shifted(emission, 1, 0)
            return jnp.where(active, blank + emission, later), (blank, emission)

        first = jnp.where(place == 0, 0, -jnp.inf).astype(blanks.dtype)
        arcs = (_diagonals(x[None])[:, 0] for x in (blanks, emissions))
        alpha, (shifts, brought) = jax.lax.scan(forward, first, (*arcs, active))
        last = (place == size).astype(blanks.dtype)
        _, flows = jax.lax.scan(backward, last, (brought, active), reverse=True)
        return kernels.entry(alpha, size, 0)[0], shifts, *map(_cells, flows)

    last, shifts, *flows = kernels.in_turn(example, *lattice)
    return last + shifts.sum(1), dict(zip(lattice.POTENTIALS, flows, strict=True))


def _cells(diagonals: Float[Array, "steps width"]) -> Float[Array, "length width"]:
    """Undo `_diagonals` for one example."""
    steps, width = diagonals.shape
    rows = jnp.pad(diagonals.T.ravel(), (0, width)).reshape(width, steps + 1)
    return rows[:, : steps - width + 1].T
