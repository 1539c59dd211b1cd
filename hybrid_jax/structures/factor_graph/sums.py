"""Adding up what the variables receive, without losing digits at one that has many neighbours."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

_FEW_TERMS = 32  # so many can be added one by one, with an error of a few roundings
_STEPS = 64  # float32 adds multiples of 1 / 64 exactly, while the total is below 2^18


def add_rows(
    start: Float[Array, "rows ..."], rows: NDArray[np.int32], terms: Float[Array, "terms ..."]
) -> Float[Array, "rows ..."]:
    """`start.at[rows].add(terms)`, right to rounding however often a row is named.

    Added one by one, thousands of terms are each rounded to the precision of their large total.
    So each is split into a coarse part, whose sum is exact, and a remainder, whose sum is small.
    """
    if np.bincount(rows, minlength=1).max() <= _FEW_TERMS:
        return start.at[rows].add(terms, mode="promise_in_bounds")
    coarse = jnp.round(jax.lax.stop_gradient(terms) * _STEPS) / _STEPS
    coarse = jnp.where(jnp.isfinite(coarse), coarse, 0)
    totals = jax.ops.segment_sum(jnp.stack([coarse, terms - coarse], 1), rows, len(start))
    return start + (totals[:, 0] + totals[:, 1])
