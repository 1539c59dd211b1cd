"""Reading a ResNet-18, against the same network in plain NumPy and in PyTorch's layout."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

import hybrid_jax as hj
from hybrid_jax.errors import UserError

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def windows(x, size, stride, fill=0):
    """[channels, rows, columns, size, size] of an image [channels, height, width]."""
    x = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2], constant_values=fill)
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def random_network(image):
    """Random tensors under timm's names, and the four stages' outputs that they give."""
    rng, tensors, stages = np.random.default_rng(0), {}, []

    def convolve(x, name, norm, outputs, size, stride):
        kernel = rng.standard_normal((outputs, len(x), size, size), np.float32)
        tensors[f"{name}.weight"] = kernel = kernel / (size * len(x) ** 0.5)
        parts = rng.uniform(0.5, 1.5, (4, outputs)).astype(np.float32)
        parts[1:3] -= 1
        parts[:, 0] = 0.003, 0.1, 0.2, 1e-6  # a channel whose variance is below the epsilon
        for part, values in zip(
            ("weight", "bias", "running_mean", "running_var"), parts, strict=True
        ):
            tensors[f"{norm}.{part}"] = values
        tensors[f"{norm}.num_batches_tracked"] = np.array(7)
        weight, bias, mean, variance = parts[..., None, None]
        x = np.tensordot(kernel, windows(x, size, stride), ((1, 2, 3), (0, 3, 4)))
        return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias

    x = convolve(((image - MEAN) / DEVIATION).transpose(2, 0, 1), "conv1", "bn1", 64, 7, 2)
    x = windows(np.maximum(x, 0), 3, 2, -np.inf).max((3, 4))
    for stage, outputs in enumerate((64, 128, 256, 512), 1):
        for block in f"layer{stage}.0", f"layer{stage}.1":
            stride = outputs // len(x)
            change = convolve(x, f"{block}.conv1", f"{block}.bn1", outputs, 3, stride)
            change = convolve(
                np.maximum(change, 0), f"{block}.conv2", f"{block}.bn2", outputs, 3, 1
            )
            if stride == 2:
                x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", outputs, 1, 2)
            x = np.maximum(x + change, 0)
        stages.append(x.transpose(1, 2, 0))
    return tensors, stages


def test_the_stages_are_those_of_the_reference_and_a_misfit_is_refused(tmp_path):
    def load(tensors, **config):
        safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18"} | config))
        return hj.pretrained.load_resnet(str(tmp_path))

    image = np.random.default_rng(1).random((40, 36, 3), np.float32)
    tensors, expected = random_network(image)
    module, params = load(tensors)
    stages = jax.jit(module.apply)({"params": params}, image[None])
    for ours, theirs in zip(stages, expected, strict=True):
        np.testing.assert_allclose(ours[0], theirs, atol=2e-5 * theirs.max())

    with pytest.raises(UserError, match=r"has layer1\.2\.conv1\.weight, for which"):
        load(tensors | {"layer1.2.conv1.weight": tensors["conv1.weight"]})
    with pytest.raises(UserError, match=r"conv1\.weight of shape \(64, 1, 7, 7\)"):
        load({"conv1.weight": np.zeros((64, 1, 7, 7), np.float32)})
    with pytest.raises(UserError, match=r"conv1\.weight in int8"):
        load({"conv1.weight": np.zeros((64, 3, 7, 7), np.int8)})
    with pytest.raises(UserError, match="has architecture 'resnet34'"):
        load({}, architecture="resnet34")
    with pytest.raises(UserError, match=r"has pretrained_cfg\.mean"):
        load({}, pretrained_cfg={"mean": [0.5, 0.5, 0.5]})
