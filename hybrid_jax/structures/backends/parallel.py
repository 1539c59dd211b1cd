"""The chain in logarithmic depth, by associative scans (Särkkä and García-Fernández 2021).

Each position is a matrix from the label before it to its own, and a message is a product of those.
That is K times the work of the sequential recursions, so it pays only where a device would
otherwise idle. The matrices are made a block of positions at a time, within `BUDGET`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from hybrid_jax.structures.chain import exact
from hybrid_jax.structures.chain.scaled import Posterior
from hybrid_jax.structures.chain.trellis import Trellis
from hybrid_jax.structures.logspace import logsumexp, peak, valid, zero_forbidden

BUDGET = 2**24  # entries of a block's [positions, batch, K, K, K] terms
_LONGEST = 256  # positions in a block; the rounding of a product grows with their number

MAPPABLE = True

Reduce = Callable[[Array, int], Array]


class _Matrices(NamedTuple):
    """matrix[from, to] = level + rows[from] + shape[from, to], with the last two peaking at 0.

    Each row has its own scale, since the label that leads a block may be one that no path reaches.
    """

    level: Float[Array, "positions batch 1 1"]
    rows: Float[Array, "positions batch labels 1"]
    shape: Float[Array, "positions batch labels labels"]


def _scaled(level: Array, rows: Array, matrix: Array) -> _Matrices:
    top = jax.lax.stop_gradient(matrix).max(-1, keepdims=True)
    shift = peak(rows + top, -2)
    return _Matrices(level + shift, (top - shift) + rows, matrix - zero_forbidden(top))


def _maximum(x: Array, axis: int) -> Array:
    return x.max(axis)


def block_size(trellis: Trellis) -> int:
    """How many positions are taken at once."""
    batch, positions, labels = trellis.unary.shape
    return max(min(BUDGET // max(batch * labels**3, 1), _LONGEST, positions), 1)


def _messages(trellis: Trellis, reduce: Reduce, *, reverse: bool) -> exact.Messages:
    """alpha at each position; in reverse, beta at the position before each."""
    batch, positions, labels = trellis.unary.shape
    size = block_size(trellis)

    def blocks(x: Array) -> Array:
        x = jnp.moveaxis(x, 1, 0)
        x = jnp.pad(x, [(0, -positions % size)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(-(-positions // size), size, *x.shape[1:])

    def multiply(a: _Matrices, b: _Matrices) -> _Matrices:
        terms = (a.shape + b.rows.swapaxes(-1, -2))[..., None] + b.shape[..., None, :, :]
        return _scaled(a.level + b.level, a.rows, reduce(terms, -2))

    tables = valid(trellis.pairwise)
    own = (
        None if tables.shape[1] == 1 else blocks(jnp.pad(tables, [(0, 0), (1, 0), (0, 0), (0, 0)]))
    )
    identity = jnp.where(jnp.eye(labels, dtype=bool), 0, -jnp.inf).astype(tables.dtype)[None, None]

    @jax.checkpoint
    def block(message: Array, inputs: PyTree) -> tuple[Array, tuple[Array, Array]]:
        unary, boundary, kept, linked, table = inputs
        table = tables[None, :, 0] if table is None else table
        # Large terms cancel first, so that small ones survive.
        levels = peak(unary, -1), peak(boundary, -1), peak(table, (-1, -2))[..., 0]
        unary = (unary - levels[0]) + (boundary - levels[1])
        matrix = jnp.where(linked[..., None, None], table - levels[2][..., None], 0)
        matrix = jnp.where(kept[..., None, None], matrix + unary[..., None, :], identity)
        level = levels[0] + levels[1] + jnp.where(linked[..., None], levels[2], 0)
        first = _scaled(level[..., None], jnp.zeros((1, 1, 1, 1), level.dtype), matrix)
        if reverse:
            products = jax.lax.associative_scan(lambda a, b: multiply(b, a), first, reverse=True)
            values = products.rows[..., 0] + reduce(products.shape + message[None, :, None], -1)
        else:
            products = jax.lax.associative_scan(multiply, first)
            rows = message[None, ..., None] + products.rows
            products = products._replace(level=products.level + peak(rows, -2))
            values = reduce((rows - peak(rows, -2)) + products.shape, -2)
        total = reduce(values, -1)[..., None]
        values -= zero_forbidden(total)
        last = 0 if reverse else -1
        return values[last], (values, (products.level[..., 0] + total)[last, :, 0])

    # The first kept position has the same row for every label before it, so any one will do.
    start = jnp.broadcast_to(0 if reverse else identity[0, :, 0], (batch, labels))
    inputs = valid(trellis.unary), valid(trellis.boundary()), trellis.kept(), trellis.linked()
    _, (values, shifts) = jax.lax.scan(
        block, start.astype(tables.dtype), (*map(blocks, inputs), own), reverse=reverse
    )
    return exact.Messages(jax.lax.collapse(values, 0, 2)[:positions].swapaxes(0, 1), shifts.T)


def forward(trellis: Trellis) -> exact.Messages:
    """As `exact.forward`, with one shift for each block."""
    return _messages(trellis, logsumexp, reverse=False)


def backward(trellis: Trellis) -> exact.Messages:
    """As `exact.backward`, with one shift for each block."""
    before = _messages(trellis, logsumexp, reverse=True)
    return before._replace(values=jnp.pad(before.values[:, 1:], [(0, 0), (0, 1), (0, 0)]))


def chain_log_partition(trellis: Trellis) -> Float[Array, " batch"]:
    """log Z."""
    return exact.log_partition(trellis, forward(trellis))


def chain_posterior(trellis: Trellis) -> Posterior:
    """log Z and the marginals."""
    return exact.posterior(trellis, forward(trellis), backward(trellis))


def chain_argmax(trellis: Trellis) -> Int[Array, "batch positions"]:
    """Viterbi. The back-pointers are maps from label to label, which compose associatively too."""
    best = _messages(trellis, _maximum, reverse=False).values
    labels = jnp.arange(best.shape[-1], dtype=jnp.int32)[None, None]
    pointers = jax.lax.argmax(best[:, :-1, :, None] + valid(trellis.pairwise), 2, jnp.int32)
    pointers = jnp.where(trellis.linked()[:, 1:, None], pointers, labels)
    last = jax.lax.argmax(best[:, -1:], 2, jnp.int32)[..., None] + 0 * labels
    path = jax.lax.associative_scan(
        lambda later, earlier: jnp.take_along_axis(earlier, later, 2, mode="promise_in_bounds"),
        jnp.concatenate([pointers, last], 1),
        reverse=True,
        axis=1,
    )
    solvable = (best[:, -1].max(1) > -jnp.inf) & ~trellis.invalid()
    return jnp.where(trellis.kept() & solvable[:, None], path[..., 0], -1)
