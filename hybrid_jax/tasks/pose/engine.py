"""The pose network, and reading joints out of its heat maps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from hybrid_jax import nn
from hybrid_jax.data.keypoints import Person
from hybrid_jax.errors import known_decoder
from hybrid_jax.structures.logspace import softmax
from hybrid_jax.tasks.pose.crops import Crops, crop
from hybrid_jax.tasks.pose.settings import Settings
from hybrid_jax.training import devices
from hybrid_jax.training.task import Params

_PART = 4  # people on each device at once, in prediction

HeatMaps = Float[Array, "batch joints rows columns"]


class Network(linen.Module):
    """From images in 0..1 to the detector's probabilities, and the final ones."""

    settings: Settings

    @linen.compact
    def __call__(self, images: Array, *, train: bool = False) -> tuple[HeatMaps, HeatMaps]:
        config, skeleton, mrf = self.settings.detector, self.settings.skeleton, self.settings.mrf
        backbone = (
            nn.ResNet(name="pretrained")
            if config.pretrained
            else nn.ResNet(config.width, normalise=True, name="backbone")
        )
        mirror = config.mirror and not train
        images = jnp.concatenate([images, images[:, :, ::-1]]) if mirror else images
        scores = nn.HeatMaps(len(skeleton.joints), config.hidden, name="head")(backbone(images))
        if mirror:
            scores, mirrored = jnp.split(scores, 2)
            scores = (scores + mirrored[:, skeleton.mirror, :, ::-1]) / 2
        alone = softmax(scores, (2, 3))
        if mrf is None:
            return alone, alone
        limbs = skeleton.numbers(skeleton.limbs)
        return alone, nn.SpatialMRF(limbs, mrf.block, mrf.iterations, name="mrf")(scores)


def cells(size: int) -> Float[Array, "size size 2"]:
    """The middle of each cell of a heat map, as (x, y) on the unit square."""
    return (jnp.moveaxis(jnp.indices((size, size))[::-1], 0, -1) + 0.5) / size


def locate(maps: HeatMaps, radius: float) -> Float[Array, "batch joints 3"]:
    """The mean (x, y) and the mass within `radius` cells of where that mass is greatest."""
    size = maps.shape[-1]
    band = (abs(np.arange(size) - np.arange(size)[:, None]) <= radius / 2).astype(np.float32)
    best = jax.lax.collapse(jnp.einsum("bjyx,yr,xc->bjrc", maps, band, band), 2).argmax(2)
    points = cells(size).reshape(-1, 2)
    near = (abs(points[None, None] - points[best][:, :, None]).max(-1) * size) < radius + 0.5
    weights = jnp.where(near, jax.lax.collapse(maps, 2), 0)
    mass = weights.sum(2, keepdims=True)
    return jnp.concatenate([jnp.matmul(weights / mass, points, precision="highest"), mass], 2)


class Engine:
    """A network with its weights, and what is compiled for it."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.network = settings, Network(settings)
        self.params: Params = None
        self._apply = devices.Compiled()
        self.decoders = ("mean", "peak", "detector")[: 3 if settings.mrf else 2]

    def decoder(self, name: str | None = None) -> str:
        """A decoder's name, checked; by default the config's."""
        return known_decoder(name or self.settings.decoder, self.decoders)

    def crop(self, people: Sequence[Person]) -> Crops:
        """People made ready for `heat_maps` and `decode`."""
        parts = np.arange(len(people)) // _PART % devices.count()
        return crop(people, self.settings.detector.size, parts)

    def _run(self, crops: Crops, name: str, query: Callable[[HeatMaps, HeatMaps], Any]) -> Any:
        def compute(params: Params, pixels: Array) -> Any:
            return query(*self.network.apply({"params": params}, pixels / 255))

        def answers() -> Iterator[Any]:
            step = devices.count() * _PART
            for first in range(0, max(len(crops.pixels), 1), step):
                batch = np.zeros((step, *crops.pixels.shape[1:]), np.uint8)
                batch[: len(crops.pixels) - first] = crops.pixels[first : first + step]
                parts = batch.reshape(-1, _PART, *batch.shape[1:])
                yield self._apply(name, compute, parts, shared=self.params)

        def joined(*batches: Array) -> NDArray[Any]:
            whole = np.concatenate(devices.fetch(batches))
            return whole.reshape(-1, *whole.shape[2:])[: len(crops.pixels)]

        return jax.tree.map(joined, *answers())

    def heat_maps(self, crops: Crops) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The detector's and the final probabilities, [people, joints, rows, columns]."""
        return self._run(crops, "maps", lambda *maps: maps)

    def decode(self, crops: Crops) -> dict[str, NDArray[np.float64]]:
        """For each decoder [people, joints, 3]: x and y in the image, and a probability."""

        def query(alone: HeatMaps, final: HeatMaps) -> list[Array]:
            return [locate(final, 2), locate(final, 0), locate(alone, 2)]

        side = crops.scales * crops.pixels.shape[1]
        return {
            name: np.concatenate([crops.corners + side * found[..., :2], found[..., 2:]], -1)
            for name, found in zip(self.decoders, self._run(crops, "joints", query), strict=False)
        }
