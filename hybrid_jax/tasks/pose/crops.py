"""The square that the network sees of each person, and random changes to it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, NonNegativeFloat

from hybrid_jax.data import images
from hybrid_jax.data.keypoints import Person
from hybrid_jax.errors import UserError
from hybrid_jax.nn.images import MEAN
from hybrid_jax.training import hosts
from hybrid_jax.training.sections import Fraction, Section

_MARGIN = 1.2  # around a given box
_GREY = tuple(round(255 * x) for x in MEAN)  # for what lies outside the image


class Augment(Section):
    """Random changes to the training images."""

    mirror: bool = Field(
        True,
        description="Flip each image left to right with probability 0.5; needs skeleton.mirrored.",
    )
    rotation: NonNegativeFloat = Field(
        25, description="The standard deviation of each training image's rotation, in degrees."
    )
    scale: Fraction = Field(
        0.15, description="The standard deviation of the log of each training image's scale."
    )
    shift: Fraction = Field(
        0.04,
        description="The standard deviation of each training image's shift, as a share of its "
        "size.",
    )
    colour: Fraction = Field(
        0.2, description="The standard deviation of the log of each training image's brightness."
    )


class Crop(NamedTuple):
    """A person's square. Its point (x, y), from 0 to 1, is `corner + side * point` in the image."""

    person: Person
    pixels: NDArray[np.uint8]  # [size, size, 3]
    corner: NDArray[np.float64]
    side: float
    extent: NDArray[np.float64]  # the image's width and height

    def on_square(self, points: NDArray[np.floating]) -> NDArray[np.float32]:
        """Points of the image as points of the square."""
        return ((points - self.corner) / self.side).astype(np.float32)

    def in_image(self, points: NDArray[np.floating]) -> NDArray[np.float64]:
        """Points of the square as the nearest points of the image."""
        return np.clip(self.corner + self.side * points, 0, self.extent - 0.5)


def crop(people: Sequence[Person], size: int, parts: NDArray[np.intp]) -> list[Crop]:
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
        return [*corner.tolist(), float(scale * size), *image.size]

    places = np.array([get() for get in hosts.share_out(cut, len(people), parts)])
    return list(map(Crop, people, pixels, places[:, :2], places[:, 2], places[:, 3:]))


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
