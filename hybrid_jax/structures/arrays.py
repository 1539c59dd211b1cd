"""Reshaping and indexing that several structures need."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array


def with_rank(array: Array, rank: int) -> Array:
    """The array with leading axes of size 1 added."""
    return jax.lax.expand_dims(array, range(rank - array.ndim)) if array.ndim < rank else array


def with_ranks(*pairs: tuple[Array, int]) -> list[Array]:
    """`with_rank` of each. Outside `jit` one launch for all is quicker than a small query."""
    short = {i: x for i, (x, rank) in enumerate(pairs) if x.ndim < rank}
    expanded = _expanded(short, tuple(rank for _, rank in pairs)) if short else {}
    return [expanded.get(i, x) for i, (x, _) in enumerate(pairs)]


@partial(jax.jit, static_argnums=1, inline=True)
def _expanded(arrays: dict[int, Array], ranks: tuple[int, ...]) -> dict[int, Array]:
    return {i: with_rank(x, ranks[i]) for i, x in arrays.items()}


def flatten(
    array: Array, batch: Sequence[int], event: tuple[int, ...], *, shared: bool = False
) -> Array:
    """[*batch, *event] with one batch axis. With `shared`, one that all examples share stays 1."""
    if shared and math.prod(array.shape[: len(batch)]) == 1:
        batch = array.shape[: len(batch)]
    return jnp.broadcast_to(array, (*batch, *event)).reshape(math.prod(batch), *event)


def nonempty(x: Array) -> Array:
    """[batch, positions, ...], with one position of zeros if it has none: loops need a step."""
    return x if x.shape[1] else jnp.zeros((len(x), 1, *x.shape[2:]), x.dtype)


def shifted(x: Array, offset: int, axis: int, fill: float = 0) -> Array:
    """result[t] = x[t + offset] along an axis, and `fill` past either end."""
    if abs(offset) >= x.shape[axis]:
        return jnp.full_like(x, fill)
    padding = [(-offset, offset, 0) if a == axis % x.ndim else (0, 0, 0) for a in range(x.ndim)]
    return jax.lax.pad(x, jnp.array(fill, x.dtype), padding)


def pick(x: Array, *index: Array) -> Array:
    """x[index], for indices in range and an x that may be broadcast along any axis."""
    index = tuple(i if n > 1 else jnp.zeros_like(i) for i, n in zip(index, x.shape, strict=False))
    return x.at[index].get(mode="promise_in_bounds")


def skew(x: Array, direction: int) -> Array:
    """result[..., t, l, k] = x[..., t + direction * l, l, k], and 0 past either end.

    With direction -1 this re-indexes segments by their last position, and with 1 by their first.
    Rows are padded and re-cut, so the derivative is as cheap as the value; a gather's is not.
    """
    *batch, positions, lengths, size = x.shape
    untouched = [(0, 0)] * len(batch)
    rows = jnp.pad(x.swapaxes(-2, -3), [*untouched, (0, 0), (0, lengths), (0, 0)])
    flat = rows.reshape(*batch, lengths * (positions + lengths), size)
    width = positions + lengths + direction
    flat = jnp.pad(flat, [*untouched, (0, lengths), (0, 0)])[..., : lengths * width, :]
    return flat.reshape(*batch, lengths, width, size)[..., :positions, :].swapaxes(-2, -3)


def ahead(x: Array, count: int) -> Array:
    """result[..., t, l, k] = x[..., t + l, k] for each l below `count`, and 0 past the end."""
    return skew(jnp.broadcast_to(x[..., None, :], (*x.shape[:-1], count, x.shape[-1])), 1)


def label_rows(batch: Sequence[int], labels: Array) -> tuple[Array, Array]:
    """Labels [..., *batch, positions] as rows, each after the flat index of its example."""
    example = jnp.arange(math.prod(batch)).reshape(batch)
    example = jnp.broadcast_to(example, labels.shape[:-1]).reshape(-1)
    return example, nonempty(labels.reshape(len(example), labels.shape[-1]))


def unflatten(labels: Array, shape: Sequence[int]) -> Array:
    """Undo `flatten` and `nonempty` on [..., flat, positions], for `shape` (*batch, positions)."""
    return labels[..., : shape[-1]].reshape((*labels.shape[:-2], *shape))


def unrolled(operation: Callable[[Array, Array], Array], x: Array, axis: int) -> Array:
    """A reduction, written out: XLA's own takes many times as long over a very short axis."""
    return reduce(operation, jnp.unstack(x, axis=axis))
