"""The pose network, and what its decoders read."""

from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as linen
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybrid_jax import nn

if TYPE_CHECKING:
    from hybrid_jax.tasks.pose.config import PoseConfig

HeatMaps = Float[Array, "batch joints rows columns"]


class Potentials(NamedTuple):
    """The scores of where each joint is."""

    detector: HeatMaps
    mrf: tuple[HeatMaps, Array] | None  # what `SpatialMRF.potentials` gives
    bounds: Any = None  # [batch, 2, 2]: the image's least and greatest (x, y) on the square


def spatial_mrf(config: "PoseConfig", **options: Any) -> nn.SpatialMRF:
    """The config's MRF. Where it has none, this is one with no limbs."""
    if config.mrf is None:
        return nn.SpatialMRF((), 1, **options)
    limbs = config.skeleton.numbers(config.skeleton.limbs)
    return nn.SpatialMRF(limbs, config.mrf.block, config.mrf.iterations, **options)


class Network(linen.Module):
    """From images in 0..1 to potentials. With `mirror`, it predicts from each image's flip too."""

    config: "PoseConfig"
    mirror: bool

    @linen.compact
    def __call__(self, images: Array, *, train: bool = False) -> Potentials:
        detector, skeleton = self.config.detector, self.config.skeleton
        backbone = (
            nn.ResNet(name="pretrained")
            if detector.pretrained
            else nn.ResNet(detector.width, normalise=True, name="backbone")
        )
        mirror = self.mirror and not train
        images = jnp.concatenate([images, images[:, :, ::-1]]) if mirror else images
        scores = nn.HeatMaps(len(skeleton.joints), detector.hidden, name="head")(backbone(images))
        if mirror:
            scores, mirrored = jnp.split(scores, 2)
            scores = (scores + mirrored[:, skeleton.mirror, :, ::-1]) / 2
        if self.config.mrf is None:
            return Potentials(scores, None)
        return Potentials(scores, spatial_mrf(self.config, name="mrf").potentials(scores))
