"""One normal distribution's density and moments, with or without missing values.

Frames come as `offsets` from the mean, [columns, frames], with 0 wherever a value is missing.
Expanding the square into matrix products instead would lose a small variance beside a large mean.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Offsets = Float[Array, "columns frames"]
Seen = Bool[Array, "columns frames"]

_LOG_2_PI = math.log(2 * math.pi)
_BLOCK = 2**15  # entries of the frames' conditional covariances that are held at once
_ROUNDING = 16  # a variance under this many roundings of its sum of squares cannot be told from 0


class Moments(NamedTuple):
    """Weighted sums over frames, about the present mean."""

    weight: Float[Array, "..."]
    counts: Float[Array, "... columns"]  # the weight behind each column's sums
    totals: Float[Array, "... columns"]
    squares: Float[Array, "..."]  # shaped like the covariances


def log_density(offsets: Offsets, seen: Seen, covariance: Array) -> Float[Array, " frames"]:
    """For a diagonal covariance with any gaps, or for a full one with none."""
    if covariance.ndim == 1:
        whitened = jax.lax.rsqrt(covariance)[:, None] * offsets
        constants = jnp.where(seen, (jnp.log(covariance) + _LOG_2_PI)[:, None], 0)
        return -(whitened**2 + constants).sum(0) / 2
    root = jnp.linalg.cholesky(covariance)
    identity = jnp.eye(len(root), dtype=root.dtype)
    whiten = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
    distances = (jnp.matmul(whiten, offsets, precision="highest") ** 2).sum(0)
    return -(distances + len(root) * _LOG_2_PI) / 2 - jnp.log(jnp.diagonal(root)).sum()


def log_densities_by_column(
    x: Float[Array, "frames columns"],
    means: Float[Array, "states columns"],
    variances: Float[Array, "states columns"],
) -> Float[Array, "frames states"]:
    """`log_density` for all the states' diagonal covariances, as one loop with no reduction."""
    scales, constants = jax.lax.rsqrt(variances), jnp.log(variances) + _LOG_2_PI

    def term(c: int) -> Array:
        seen = ~jnp.isnan(x[:, c, None])
        whitened = jnp.where(seen, x[:, c, None] - means[None, :, c], 0) * scales[None, :, c]
        return jnp.where(seen, whitened**2 + constants[None, :, c], 0)

    return -sum(map(term, range(1, x.shape[1])), term(0)) / 2


def moments(offsets: Offsets, seen: Seen, weights: Array, covariance: Array) -> Moments:
    """For a diagonal covariance with any gaps, or for a full one with none."""
    weighted, weight = offsets * weights[None], weights.sum()
    if covariance.ndim == 1:
        counts, squares = jnp.where(seen, weights[None], 0).sum(1), (weighted * offsets).sum(1)
    else:
        counts = jnp.full(len(offsets), weight)
        squares = jnp.matmul(weighted, offsets.T, precision="highest")
    return Moments(weight, counts, weighted.sum(1), squares)


def log_density_with_gaps(offsets: Offsets, seen: Seen, covariance: Array) -> Array:
    """The marginal density of each frame's seen values, for a full covariance."""
    return _condition(offsets, seen, jnp.zeros_like(offsets[0]), covariance)[0]


def moments_with_gaps(offsets: Offsets, seen: Seen, weights: Array, covariance: Array) -> Moments:
    """The expected moments, given each frame's seen values (Ghahramani and Jordan 1994)."""
    weights_of_seen = jnp.where(seen.any(0), weights, 0)  # an empty frame would only slow EM down
    _, filled, uncertainty = _condition(offsets, seen, weights_of_seen, covariance)
    found = moments(filled, seen, weights_of_seen, covariance)
    return found._replace(weight=weights.sum(), squares=found.squares + uncertainty)


def _condition(
    offsets: Offsets, seen: Seen, weights: Array, covariance: Array
) -> tuple[Array, Offsets, Array]:
    """Condition on one seen column after another, in all the frames of a block at once.

    Returns the log densities, the offsets with each gap's expected value filled in, and the
    weighted sum of the gaps' conditional covariances.
    """
    columns, frames = offsets.shape
    size = max(min(_BLOCK // columns**2, frames), 1)

    @jax.checkpoint
    def block(arrays: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        offsets, seen, weights = (x.T for x in arrays)

        def observe(column: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            total, errors, spread = state
            known, error, row = seen[column], errors[column], spread[column]
            variance = jnp.where(known, row[column], 1)
            total -= jnp.where(known, error**2 / variance + jnp.log(variance) + _LOG_2_PI, 0) / 2
            gain = jnp.where(known[None], row / variance[None], 0)
            return total, errors - gain * error[None], spread - gain[:, None] * row[None]

        spread = jnp.broadcast_to(covariance[..., None], (columns, columns, size))
        first = jnp.zeros_like(offsets[0]), offsets, spread.astype(offsets.dtype)
        total, errors, spread = jax.lax.fori_loop(0, columns, observe, first)
        uncertainty = jnp.where(seen[:, None] | seen[None], 0, spread * weights[None, None])
        # A gap's offset was 0, so its error is minus its expected value.
        return total, jnp.where(seen, offsets, -errors).T, uncertainty.sum(-1)

    def blocks(x: Array) -> Array:
        padded = jnp.pad(x.T, [(0, -frames % size)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(-1, size, *x.shape[:-1])

    total, filled, uncertainty = jax.lax.map(block, tuple(map(blocks, (offsets, seen, weights))))
    return total.ravel()[:frames], filled.reshape(-1, columns)[:frames].T, uncertainty.sum(0)


def floored(covariances: Array, squares: Array, means: Array, min_variance: Array) -> Array:
    """Each state's covariance, raised to `min_variance` and to what its floating type can resolve.

    `squares` are the mean squares that the covariances were worked out from. The limits of
    resolution are each state's own, so a narrow state is not widened because others lie far away.
    """
    eps, (_, columns) = jnp.finfo(covariances.dtype).eps, means.shape
    floor = jnp.maximum(jnp.broadcast_to(min_variance, (columns,))[None], (2 * eps * means) ** 2)
    if covariances.ndim == 2:
        return jnp.maximum(covariances, jnp.maximum(floor, _ROUNDING * eps * squares))
    noise = _ROUNDING * eps * columns * jnp.diagonal(squares, axis1=1, axis2=2)
    deviations = jnp.sqrt(jnp.maximum(floor, noise))
    scale = deviations[:, None] * deviations[..., None]
    values, vectors = jnp.linalg.eigh(covariances / scale)
    raised = vectors * jnp.maximum(1 - values, 0)[:, None]
    covariances += scale * jnp.matmul(raised, vectors.mT, precision="highest")
    return (covariances + covariances.mT) / 2
