"""`nn.ResNet` with the weights of a ResNet-18 that timm saved."""

from typing import Literal, NamedTuple

import numpy as np
import pydantic
from flax.traverse_util import unflatten_dict

from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.nn import images
from hybrid_jax.pretrained.checkpoint import Checkpoint, Params, parameter_shapes, read_config

_EPSILON = 1e-5  # of PyTorch's batch normalisation
_STATISTICS = "weight", "bias", "running_mean", "running_var"


class _Config(pydantic.BaseModel):
    architecture: Literal["resnet18"] = pydantic.Field(
        validation_alias=pydantic.AliasChoices("architecture", "model_type")
    )
    model_args: dict[str, object] | None = pydantic.Field(None, max_length=0)
    pretrained_cfg: dict[str, object] = {}


def _names() -> dict[str, tuple[str, str]]:
    """Our name for each convolution, and timm's for it and for its batch normalisation."""
    names = {"stage0": ("conv1", "bn1")}
    for stage, block in np.ndindex(4, 2):
        ours, theirs = f"stage{stage + 1}_{block}", f"layer{stage + 1}.{block}"
        names[f"{ours}_first"] = f"{theirs}.conv1", f"{theirs}.bn1"
        names[f"{ours}_second"] = f"{theirs}.conv2", f"{theirs}.bn2"
        if stage and not block:
            names[f"{ours}_shortcut"] = f"{theirs}.downsample.0", f"{theirs}.downsample.1"
    return names


class Backbone(NamedTuple):
    """What `load_resnet` returns.

    Attributes:
        module: The Flax module.
        params: The parameters to apply it with.
    """

    module: images.ResNet
    params: Params


def load_resnet(name: str, *, revision: str | None = None) -> Backbone:
    """A ResNet-18 that timm saved, as a Flax module.

    Args:
        name: of a folder, or of a model on the Hugging Face Hub.
        revision: a branch, tag or commit on the hub; by default, the main branch.

    Returns:
        The network without its classifier. Each batch normalisation has become a gain and a bias.

    >>> module, params = load_resnet("timm/resnet18.a1_in1k")  # doctest: +SKIP
    """
    files = ModelFiles.fetch(name, revision)
    stated = read_config(files, _Config).pretrained_cfg
    for key, usual in ("mean", list(images.MEAN)), ("std", list(images.DEVIATION)):
        if stated.get(key, usual) != usual:
            raise files.refusal(
                f"has pretrained_cfg.{key} {stated[key]} in config.json. Only {usual} is supported."
            )
    checkpoint, params, known = Checkpoint(files, files.tensors()), {}, []
    shapes = parameter_shapes(images.ResNet(), np.zeros((1, 1, 1, 3), np.float32))
    for ours, (convolution, norm) in _names().items():
        *window, inputs, outputs = shapes[ours, "kernel"]
        names = [f"{norm}.{part}" for part in _STATISTICS]
        kernel = checkpoint.tensor(f"{convolution}.weight", (outputs, inputs, *window))
        weight, bias, mean, variance = (checkpoint.tensor(name, (outputs,)) for name in names)
        gain = weight / np.sqrt(variance + _EPSILON)
        params[ours, "kernel"] = kernel.transpose(2, 3, 1, 0).copy()
        params[ours, "gain"], params[ours, "bias"] = gain, bias - gain * mean
        known += [f"{convolution}.weight", f"{norm}.num_batches_tracked", *names]
    checkpoint.refuse_others(known, r"layer\d")
    return Backbone(images.ResNet(), unflatten_dict(params))
