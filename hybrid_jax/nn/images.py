"""Networks from an image to a heat map for each joint."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybrid_jax.nn import layers
from hybrid_jax.nn.layers import dense

STRIDE = 4  # pixels to a heat map's cell
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet
_NORM_GROUPS = 4


class _Convolution(nn.Module):
    """A convolution, then a scale and a shift; with `normalise`, of groups made standard."""

    features: int
    size: int = 3
    stride: int = 1
    normalise: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.he_uniform(), shape)
        padding, layout = [(self.size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        x = layers.convolve(x, kernel, (self.stride,) * 2, padding, dimension_numbers=layout)
        if self.normalise:
            x = nn.GroupNorm(_NORM_GROUPS, use_bias=False, use_scale=False)(x)
        gain = self.param("gain", nn.initializers.ones_init(), shape[-1:])
        bias = self.param("bias", nn.initializers.zeros_init(), shape[-1:])
        return x * gain[None, None, None] + bias[None, None, None]


class ResNet(nn.Module):
    """ResNet-18 (He et al. 2016), which gives the output of each of its four stages.

    It takes RGB images [batch, height, width, 3], with values from 0 to 1.

    Attributes:
        width: The channels of the first stage. Each later one has twice as many, at half the size.
        normalise: Use group normalisation, which training from scratch needs. A pretrained network
            keeps its batch normalisation's statistics fixed instead, since a device's part of a
            batch is too small for statistics.

    >>> images = np.zeros((1, 32, 32, 3))
    >>> [x.shape for x in jax.eval_shape(ResNet(4).init_with_output, jax.random.key(0), images)[0]]
    [(1, 8, 8, 4), (1, 4, 4, 8), (1, 2, 2, 16), (1, 1, 1, 32)]
    """

    width: int = 64
    normalise: bool = False

    @nn.compact
    def __call__(self, images: Float[Array, "batch height width 3"]) -> list[Array]:
        def convolve(name: str, x: Array, features: int, size: int = 3, stride: int = 1) -> Array:
            return _Convolution(features, size, stride, self.normalise, name=name)(x)

        x = (images - jnp.array([[[MEAN]]])) / jnp.array([[[DEVIATION]]])
        x = nn.relu(convolve("stage0", x, self.width, 7, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        outputs = []
        for stage in range(1, 5):
            features = self.width * 2 ** (stage - 1)
            for block in range(2):
                name, stride = f"stage{stage}_{block}", 2 if stage > 1 and block == 0 else 1
                change = nn.relu(convolve(f"{name}_first", x, features, 3, stride))
                if stride > 1:
                    x = convolve(f"{name}_shortcut", x, features, 1, stride)
                x = nn.relu(x + convolve(f"{name}_second", change, features))
            outputs.append(x)
        return outputs


class HeatMaps(nn.Module):
    """Scores for each joint's place, from a backbone's stages merged from coarsest to finest.

    It maps a list of [batch, rows, columns, channels], finest first, to [batch, joints, rows,
    columns] at the finest size.

    Attributes:
        joints: The number of heat maps.
        hidden: The channels in which the stages are merged. With 0 it is linear in the stages.

    >>> stages = [np.ones((1, 8, 8, 4)), np.ones((1, 4, 4, 8))]
    >>> jax.eval_shape(HeatMaps(17, 8).init_with_output, jax.random.key(0), stages)[0].shape
    (1, 17, 8, 8)
    """

    joints: int
    hidden: int = 64

    @nn.compact
    def __call__(self, stages: list[Array]) -> Float[Array, "batch joints rows columns"]:
        x = None
        for number, stage in reversed(list(enumerate(stages))):
            size = self.hidden or self.joints
            here = dense(size, f"lateral_{number}")(nn.RMSNorm(use_scale=False)(stage))
            if x is not None:
                here += jax.image.resize(x, here.shape, "bilinear")
                if self.hidden:
                    here += _Convolution(size, name=f"merge_{number}")(nn.relu(here))
            x = here
        assert x is not None
        x = dense(self.joints, "scores")(nn.relu(x)) if self.hidden else x
        return jnp.moveaxis(x, -1, 1)
