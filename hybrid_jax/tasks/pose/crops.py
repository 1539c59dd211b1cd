"""The square that the network sees of each person, and random changes to it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import NDArray
from PIL import Image

from hybrid_jax.data import images
from hybrid_jax.data.keypoints import Person
from hybrid_jax.errors import UserError
from hybrid_jax.nn.images import MEAN
from hybrid_jax.tasks.pose.settings import Augment
from hybrid_jax.training import hosts

_MARGIN = 1.2  # around a given box
_GREY = tuple(round(255 * x) for x in MEAN)  # for what lies outside the image


class Crops(NamedTuple):
    """A point (x, y) of a crop is `corners + scales * point` in its image."""

    pixels: NDArray[np.uint8]  # [people, size, size, 3]
    corners: NDArray[np.float64]  # [people, 1, 2]
    scales: NDArray[np.float64]  # [people, 1, 1]


def crop(people: Sequence[Person], size: int, parts: NDArray[np.intp]) -> Crops:
    """Each person's box, or else the whole image, in the middle of a square.

    `parts` says which part of a batch each will be in. Only that part's host has the pixels.
    """
    pixels = np.zeros((len(people), size, size, 3), np.uint8)

    def cut(i: int) -> list[float]:
        person = people[i]
        image = images.decode(person.content(), person.image)
        if person.size not in (None, image.size):
            raise UserError(
                f"{person.image} is {image.size} when upright, but was labelled at {person.size}."
            )
        left, top, width, height = person.box or (0, 0, *image.size)
        scale = max(width, height) * (_MARGIN if person.box else 1) / size
        corner = np.array([left + width / 2, top + height / 2]) - scale * size / 2
        # A transform only samples, so a large image is first averaged down.
        factor = int(np.clip(scale, 1, max(image.size)))
        affine = np.array([scale, 0, corner[0], 0, scale, corner[1]]) / factor
        square = image.reduce(factor).transform(
            (size, size), Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC, fillcolor=_GREY
        )
        pixels[i] = np.asarray(square)
        return [*corner.tolist(), float(scale)]

    places = np.reshape([get() for get in hosts.share_out(cut, len(people), parts)], (-1, 1, 3))
    return Crops(pixels, places[..., :2], places[..., 2:])


def move(
    config: Augment, mirror: NDArray[np.intp], key: PRNGKeyArray, joints: Float[Array, "joints 2"]
) -> tuple[Array, Array, Array]:
    """Joints on the unit square, moved at random; and the matrix and shift that moved them."""
    angle, scale, flip, *shift = jax.random.truncated_normal(key, -2.5, 2.5, (5,))
    angle, flip = jnp.radians(config.rotation * angle), (flip > 0) & config.mirror
    side, cos, sin = jnp.where(flip, -1, 1), jnp.cos(angle), jnp.sin(angle)
    matrix = jnp.exp(config.scale * scale) * jnp.array([[side * cos, side * sin], [-sin, cos]])
    centre = 0.5 + config.shift * jnp.array([shift])
    moved = jnp.matmul(joints - 0.5, matrix, precision="highest") + centre
    return jnp.where(flip, moved[mirror], moved), matrix, centre


def augment(
    config: Augment,
    mirror: NDArray[np.intp],
    key: PRNGKeyArray,
    image: Float[Array, "size size 3"],
    joints: Float[Array, "joints 2"],
) -> tuple[Array, Array]:
    """The image and its joints, changed alike."""
    keys, size = jax.random.split(key), len(image)
    joints, ((a, b), (c, d)), centre = move(config, mirror, keys[0], joints)
    y, x = (jnp.indices((size, size)) + 0.5) / size - centre[0, ::-1, None, None]
    source = (jnp.stack([y * a - x * b, x * d - y * c]) / (a * d - b * c) + 0.5) * size - 0.5
    noise = config.colour * jax.random.normal(keys[1], (4,))
    channels = [
        jax.scipy.ndimage.map_coordinates(image[..., i], list(source), 1, cval=grey / 255)
        * jnp.exp(noise[3] + noise[i] / 2)
        for i, grey in enumerate(_GREY)
    ]
    return jnp.stack(channels, -1).clip(0, 1), joints
