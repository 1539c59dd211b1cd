"""NumPy's indexing, applied to the batch axes of arrays that broadcast against each other."""

from collections.abc import Sequence
from types import EllipsisType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

Part = ArrayLike | Sequence[int] | slice | EllipsisType | None
Index = Part | tuple[Part, ...]
Explicit = tuple[Array | np.ndarray | slice | None, ...]


def explicit(index: Index, batch: tuple[int, ...]) -> Explicit:
    """The index with one slice or integer array for each batch axis, and None for a new axis.

    Raises IndexError for what is known to be out of range, where JAX would clamp it.
    """
    given = index if isinstance(index, tuple) else (index,)
    parts = [x if x is None or x is ... or isinstance(x, slice) else _as_array(x) for x in given]
    spare = len(batch) - sum(map(_axes_taken, parts))
    if spare < 0:
        raise IndexError(f"There are too many indices for a batch of shape {batch}.")
    if sum(part is ... for part in parts) > 1:
        raise IndexError("An index can have only one ellipsis.")

    result: list[Array | np.ndarray | slice | None] = []
    for part in parts:
        axis = sum(earlier is not None for earlier in result)
        if part is ...:
            result += [slice(None)] * spare
        elif part is None or isinstance(part, slice):
            result.append(part)
        elif part.dtype == bool:
            if not part.ndim or part.shape != batch[axis : axis + part.ndim]:
                raise IndexError(f"A mask of shape {part.shape} does not fit the batch {batch}.")
            result += np.nonzero(np.asarray(part))
        else:
            _check_range(part, batch[axis])
            result.append(part)
    missing = len(batch) - sum(part is not None for part in result)
    return (*result, *[slice(None)] * missing)


def take(array: ArrayLike, index: Explicit, shared: Sequence[bool]) -> Array:
    """array[index], in which each batch axis that is `shared` keeps its size of 1."""
    flags = iter(shared)
    own = [_of_shared_axis(part) if part is not None and next(flags) else part for part in index]
    return jnp.asarray(array)[tuple(own)]


def _as_array(part: ArrayLike | Sequence[int]) -> Array | np.ndarray:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(part)):
        return jnp.asarray(part)
    return np.zeros(0, np.int32) if isinstance(part, list) and not part else np.asarray(part)


def _axes_taken(part: Array | np.ndarray | slice | EllipsisType | None) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if not isinstance(part, slice) and part.dtype == bool else 1


def _check_range(part: Array | np.ndarray, size: int) -> None:
    if not jnp.issubdtype(part.dtype, jnp.integer):
        raise IndexError(f"Indices must be integers, slices or masks, not {part.dtype}.")
    if isinstance(part, np.ndarray) and (outside := part[(part < -size) | (part >= size)]).size:
        raise IndexError(f"Index {outside[0]} is out of range for a batch axis of size {size}.")


def _of_shared_axis(part: Array | np.ndarray | slice) -> np.ndarray | slice:
    return slice(None) if isinstance(part, slice) else np.zeros((1,) * part.ndim, np.int32)
