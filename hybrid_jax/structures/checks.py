"""Validation of the arrays that users pass in. Each error names the argument."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.logspace import spoil

# Stays on the host until `with_ranks`, which saves a transfer for each absent potential.
_ZERO = np.zeros((), np.float32)


def _is_on_host(x: object) -> bool:
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x))


def as_array(x: Any) -> Array:
    """As `jnp.asarray`, which would compile a program for each new shape of NumPy array."""
    if x is _ZERO or isinstance(x, jax.Array):
        return cast(Array, x)
    return jax.device_put(np.array(x)) if _is_on_host(x) else jnp.asarray(x)


def as_numbers(*arrays: ArrayLike) -> list[Array]:
    """The arrays in one floating type: float64 if any of them is, else float32. True is 1."""
    converted = [as_array(x) for x in arrays]
    dtype = jnp.float64 if any(array.dtype == jnp.float64 for array in converted) else jnp.float32
    return [array if array.dtype == dtype else array.astype(dtype) for array in converted]


def as_floats(*potentials: ArrayLike) -> list[Array]:
    """Log-potentials in one floating type. Booleans are constraints: False forbids, True adds 0."""
    return as_numbers(*map(_as_potential, potentials))


def _as_potential(x: ArrayLike) -> Array:
    array = as_array(x)
    return jnp.where(array, np.float32(0), -np.inf) if array.dtype == bool else array


def plus(potentials: Array, term: ArrayLike) -> Array:
    """The potentials with a term added, which may have fewer axes or be a boolean constraint."""
    return potentials + with_rank(_as_potential(term), potentials.ndim)


def or_zero(array: ArrayLike | None) -> ArrayLike:
    """An optional potential, as one that adds nothing."""
    return _ZERO if array is None else array


def as_integers(name: str, array: ArrayLike) -> Array:
    """The array as signed integers of at least 32 bits."""
    if _is_on_host(array) and (given := np.asarray(array)).dtype == np.int64:
        array = given.clip(-(2**31), 2**31 - 1)  # or a huge one would wrap round into range
    array = as_array(array)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integers, not {array.dtype}.")
    return array if array.dtype in (jnp.int32, jnp.int64) else array.astype(jnp.int32)


def as_mask(name: str, array: ArrayLike) -> Array:
    """The array as booleans. Floats are refused: a mask of 0 and -inf would be inverted."""
    array = as_array(array)
    if jnp.issubdtype(array.dtype, jnp.inexact):
        raise TypeError(f"{name} must be boolean, not {array.dtype}.")
    return array if array.dtype == bool else array.astype(bool)


def batch_shape(
    name: str,
    shape: tuple[int, ...],
    batch: tuple[int, ...],
    event: tuple[int, ...],
    *,
    exact: bool = False,
) -> tuple[int, ...]:
    """Check that `shape` fits (*batch, *event), and return the batch shape broadcast with its own.

    With `exact` the event axes must match; otherwise they may be 1 or missing.
    """
    split = max(len(shape) - len(event), 0)
    own_batch, own_event = shape[:split], shape[split:]
    if exact:
        fits = own_event == event
    else:
        fits = all(n in (1, m) for n, m in zip(own_event[::-1], event[::-1], strict=False))
    pairs = zip(own_batch[::-1], batch[::-1], strict=False)
    if not (fits and all(n == m or 1 in (n, m) for n, m in pairs)):
        raise ValueError(f"{name} has shape {shape}, which does not fit {batch + event}.")
    return jnp.broadcast_shapes(batch, own_batch)


def as_scalar(name: str, value: ArrayLike, dtype: jnp.dtype) -> Array:
    """One number. An array would broadcast over the labels and not over the batch."""
    if jnp.shape(value) != ():
        raise ValueError(f"{name} has shape {jnp.shape(value)}, which does not fit ().")
    return jnp.asarray(value).astype(dtype)


def has_spans(tags: TagSet) -> None:
    """Refuse labels that do not mark spans."""
    if not tags.span_types:
        raise ValueError("tags has no span types: give it a scheme.")


def at_least_one(name: str, count: int) -> None:
    """Refuse a count of samples or candidates that is not positive."""
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}.")


def apply_lengths(
    lengths: ArrayLike, batch: tuple[int, ...], potentials: Array, event_rank: int, *others: Array
) -> tuple[tuple[int, ...], Array, Bool[Array, "*batch positions"]]:
    """Turn lengths into a mask, for potentials whose event axes begin with the positions.

    Returns the new batch shape, the potentials and the mask. A length out of range is an error
    or, while anything is being traced, makes its example NaN.
    """
    lengths, size = as_integers("lengths", lengths), potentials.shape[-event_rank]
    batch = batch_shape("lengths", lengths.shape, batch, ())
    if any(isinstance(array, jax.core.Tracer) for array in (lengths, potentials, *others)):
        wrong = with_rank((lengths < 0) | (lengths > size), len(batch))
        potentials = with_rank(potentials, len(batch) + event_rank)
        potentials = spoil(potentials, wrong[(..., *[None] * event_rank)])
    else:
        lengths = np.asarray(lengths)
        if (outside := lengths[(lengths < 0) | (lengths > size)]).size:
            raise ValueError(f"lengths must lie in 0..{size}, but one is {outside[0]}.")
    positions = np.arange(size, dtype=np.int32)[(None,) * lengths.ndim]
    # A negative length keeps every position, so that its NaN is not masked away.
    kept = (lengths[..., None] > positions) | (lengths[..., None] < 0)
    return batch, potentials, as_array(kept)


def mask_as_lengths(mask: ArrayLike) -> Array:
    """The lengths of a mask that keeps only leading positions.

    Any other mask is an error or, while it is being traced, gives a length out of range.
    """
    mask = as_mask("mask", mask)
    holes = (mask[..., 1:] & ~mask[..., :-1]).any(-1)
    if not isinstance(holes, jax.core.Tracer) and holes.any():
        raise ValueError("mask has a hole, but here it may only leave out a sequence's end.")
    return jnp.where(holes, -1, mask.sum(-1))
