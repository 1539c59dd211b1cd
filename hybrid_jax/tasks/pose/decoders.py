"""Reading joints out of heat maps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hybrid_jax.tasks.pose.network import HeatMaps


class Decoder(NamedTuple):
    """A joint is at the mean of its heat map within `radius` cells of where that is densest."""

    radius: int
    after_mrf: bool = True


DECODERS = {"mean": Decoder(2), "peak": Decoder(0), "detector": Decoder(2, after_mrf=False)}


def cells(size: int) -> Float[Array, "size size 2"]:
    """The middle of each cell of a heat map, as (x, y) on the unit square."""
    return (jnp.moveaxis(jnp.indices((size, size))[::-1], 0, -1) + 0.5) / size


def in_image(bounds: Float[Array, "batch 2 2"], size: int) -> Bool[Array, "batch cells"]:
    """The cells that cover some of the image, or all of them if none does."""
    points, half = cells(size).reshape(1, -1, 2), 0.5 / size
    inside = ((points + half > bounds[:, :1]) & (points - half < bounds[:, 1:])).all(-1)
    return inside | ~inside.any(1, keepdims=True)


def locate(maps: HeatMaps, bounds: Array, radius: int) -> Float[Array, "batch joints 3"]:
    """The mean (x, y) and the mass within `radius` cells of the densest place in the image."""
    size = maps.shape[-1]
    band = (abs(np.arange(size) - np.arange(size)[:, None]) <= radius / 2).astype(np.float32)
    density = jax.lax.collapse(jnp.einsum("bjyx,yr,xc->bjrc", maps, band, band), 2)
    best = jnp.where(in_image(bounds, size)[:, None], density, -1).argmax(2)
    points = cells(size).reshape(-1, 2)
    near = (abs(points[None, None] - points[best][:, :, None]).max(-1) * size) < radius + 0.5
    weights = jnp.where(near, jax.lax.collapse(maps, 2) + 1e-30, 0)  # so that the mass is never 0
    mass = weights.sum(2, keepdims=True)
    return jnp.concatenate([jnp.matmul(weights / mass, points, precision="highest"), mass], 2)
