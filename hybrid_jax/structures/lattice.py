"""The transducer's recursion: a sum over the paths through a lattice of frames and labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.kernels import PLAIN, Loops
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

    POTENTIALS = ("blanks", "emissions")  # type: ignore[misc]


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
