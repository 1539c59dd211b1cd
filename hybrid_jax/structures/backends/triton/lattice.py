"""The transducer's kernels. A program holds one anti-diagonal of one example's lattice.

The way forward keeps each arc's share of the cell that it enters. The way back passes the
probability of each cell to its two arcs in those shares, and that is the gradient.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float

from hybrid_jax.structures.backends.triton.launch import Output, launch, padded, warps_for
from hybrid_jax.structures.backends.triton.logspace import NEVER, log_add, peak
from hybrid_jax.structures.lattice import Lattice

_WIDEST = 4096
_PER_THREAD = 2  # cells of a diagonal


@triton.jit
def _cells(diagonal: tl.tensor, place: tl.tensor, bounds: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    """Where a diagonal's cells are in an example's arrays, and which of them have arcs."""
    frames, size, places = bounds
    frame = diagonal - place
    return frame.to(tl.int64) * places + place, (frame >= 0) & (frame < frames) & (place <= size)


@triton.jit
def _lattice_forward(
    blanks: tl.tensor,
    emissions: tl.tensor,
    frames: tl.tensor,
    sizes: tl.tensor,
    shares: tl.tensor,  # out, if `keep`: [batch, diagonals, 2, places]
    totals: tl.tensor,  # out
    length: tl.tensor,
    places: tl.tensor,
    width: tl.constexpr,
    keep: tl.constexpr,
) -> None:
    example, place = tl.program_id(0).to(tl.int64), tl.arange(0, width)
    frame_count, size = tl.load(frames + example), tl.load(sizes + example)
    bounds = frame_count, size, places
    blanks += example * length * places
    emissions += example * length * places
    at, inside = _cells(0, place, bounds)
    blank, emission = tl.load(blanks + at, inside, NEVER), tl.load(emissions + at, inside, NEVER)
    alpha, shifted = tl.where(place == 0, 0.0, NEVER).to(blank.dtype), tl.full((), 0, tl.float64)
    for diagonal in range(frame_count + size):
        # The next diagonal's loads start now, so that this one's arithmetic hides their delay.
        at, inside = _cells(diagonal + 1, place, bounds)
        next_blank = tl.load(blanks + at, inside, NEVER)
        next_emission = tl.load(emissions + at, inside, NEVER)
        moved = tl.gather(alpha + emission, tl.maximum(place - 1, 0), 0)
        moved = tl.where((place > 0) & (place <= size), moved, NEVER)
        alpha, by_blank, by_emission = log_add(alpha + blank, moved)
        shift = peak(alpha)
        alpha -= shift
        shifted += shift.to(tl.float64)
        if keep:
            row = shares + (example * (length + places) + diagonal) * 2 * places + place
            tl.store(row, by_blank, place <= size)
            tl.store(row + places, by_emission, place <= size)
        blank, emission = next_blank, next_emission
    final = tl.max(tl.where(place == size, alpha, NEVER), 0)
    tl.store(totals + example, (shifted + final).to(alpha.dtype))


@triton.jit
def _lattice_backward(
    shares: tl.tensor,
    frames: tl.tensor,
    sizes: tl.tensor,
    blanks: tl.tensor,  # out, within the example's frames and size
    emissions: tl.tensor,  # out, likewise
    length: tl.tensor,
    places: tl.tensor,
    width: tl.constexpr,
) -> None:
    example, place = tl.program_id(0).to(tl.int64), tl.arange(0, width)
    frame_count, size = tl.load(frames + example), tl.load(sizes + example)
    diagonals = frame_count + size
    blanks += example * length * places
    emissions += example * length * places
    row = shares + (example * (length + places) + diagonals - 1) * 2 * places + place
    there = (place <= size) & (diagonals > 0)
    by_blank, by_emission = tl.load(row, there, 0.0), tl.load(row + places, there, 0.0)
    visits = tl.where(place == size, 1.0, 0.0).to(by_blank.dtype)
    for i in range(diagonals):
        row -= 2 * places
        there = (place <= size) & (i + 1 < diagonals)
        next_blank, next_emission = tl.load(row, there, 0.0), tl.load(row + places, there, 0.0)
        blank = visits * by_blank
        emission = tl.gather(visits * by_emission, tl.minimum(place + 1, width - 1), 0)
        emission = tl.where(place < size, emission, 0.0)
        at, inside = _cells(diagonals - 1 - i, place, (frame_count, size, places))
        tl.store(blanks + at, blank, inside)
        tl.store(emissions + at, emission, inside)
        visits, by_blank, by_emission = blank + emission, next_blank, next_emission


def _fits(lattice: Lattice) -> bool:
    return lattice.blanks.size > 0 and lattice.blanks.shape[2] <= _WIDEST


def _launch(
    kernel: triton.JITFunction,
    lattice: Lattice,
    inputs: tuple[Array, ...],
    shapes: Sequence[tuple[int, ...]],
    **options: bool,
) -> tuple[Array, ...]:
    batch, length, places = lattice.blanks.shape
    return launch(
        kernel,
        (*inputs, lattice.frames.astype(jnp.int32), lattice.sizes.astype(jnp.int32)),
        [Output(shape, lattice.blanks.dtype) for shape in shapes],
        grid=(batch,),
        warps=warps_for(padded(places), _PER_THREAD),
        length=length,
        places=places,
        width=padded(places),
        **options,
    )


def _forward(lattice: Lattice, *, keep: bool) -> tuple[Array, ...]:
    batch, length, places = lattice.blanks.shape
    shapes = [(batch, length + places, 2, places) if keep else (1,), (batch,)]
    arcs = lattice.blanks, lattice.emissions
    return _launch(_lattice_forward, lattice, arcs, shapes, keep=keep)


def lattice_log_partition(lattice: Lattice) -> Float[Array, " batch"] | None:
    """log Z."""
    return _forward(lattice, keep=False)[1] if _fits(lattice) else None


def lattice_gradient(lattice: Lattice) -> tuple[Float[Array, " batch"], dict[str, Array]] | None:
    """log Z, and the probability that a path takes each arc."""
    if not _fits(lattice):
        return None
    _, length, places = shape = lattice.blanks.shape
    shares, total = _forward(lattice, keep=True)
    blanks, emissions = _launch(_lattice_backward, lattice, (shares,), [shape, shape])
    inside = jnp.arange(length)[None, :, None] < lattice.frames[:, None, None]
    inside &= jnp.arange(places)[None, None] <= lattice.sizes[:, None, None]
    arcs = {"blanks": blanks, "emissions": emissions}
    return total, {name: jnp.where(inside, x, 0) for name, x in arcs.items()}
