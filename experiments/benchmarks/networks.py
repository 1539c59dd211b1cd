"""A training step's gradient for each encoder, beside PyTorch's module of the same sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
import transformers
from timing import Contest, against_peers, race

from hybrid_jax import nn

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


class _Block(torch.nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride, convolution = after // before, torch.nn.Conv2d
        self.first, self.second = (
            convolution(before, after, 3, stride, 1),
            convolution(after, after, 3, 1, 1),
        )
        self.shortcut = convolution(before, after, 1, stride) if stride > 1 else torch.nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.shortcut(x) + self.second(self.first(x).relu())).relu()


def torch_resnet() -> torch.nn.Sequential:
    """ResNet-18 with its normalisation folded into the convolutions."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = torch.nn.Conv2d(3, 64, 7, 2, 3), torch.nn.ReLU(), torch.nn.MaxPool2d(3, 2, 1)
    return torch.nn.Sequential(*stem, *map(_Block, widths, widths[1:]))


class Rivals(NamedTuple):
    """Our module with its inputs, and PyTorch's with a function that calls it on the first."""

    ours: Any
    inputs: tuple[Any, ...]
    theirs: torch.nn.Module
    call: Callable[..., torch.Tensor] = lambda module, x: module(x)


def _sequences(*shape: int) -> tuple[Any, Any]:
    return np.random.default_rng(0).standard_normal(shape, np.float32), np.ones(shape[:2], bool)


def _recurrent(kind: str, layers: int, *shape: int) -> Rivals:
    theirs = getattr(torch.nn, kind)(shape[2], 128, layers, batch_first=True, bidirectional=True)
    return Rivals(getattr(nn, kind)(128, layers), _sequences(*shape), theirs, lambda m, x: m(x)[0])


def _convolutions(ours: Any, width: int, layers: int) -> Rivals:
    def call(module: Any, x: torch.Tensor) -> torch.Tensor:
        x = module[0](x.mT).relu()
        for layer in module[1:]:
            x = x + layer(x).relu()
        return x

    theirs = (torch.nn.Conv1d(128, 128, width, padding="same") for _ in range(layers))
    return Rivals(ours, _sequences(26, 80, 128), torch.nn.ModuleList(theirs), call)


def _sentence() -> Rivals:
    def call(module: Any, x: torch.Tensor) -> torch.Tensor:
        filters = module[0](x.mT).mT
        pooled = filters.max(1, True).values.expand_as(filters)
        return module[1](torch.cat([filters.relu(), pooled], 2)).relu()

    theirs = torch.nn.ModuleList([torch.nn.Conv1d(128, 128, 3, 1, 1), torch.nn.Linear(256, 128)])
    return Rivals(nn.SentenceCNN(pool="sequence"), _sequences(26, 80, 128), theirs, call)


def _characters() -> Rivals:
    theirs = torch.nn.ModuleList([torch.nn.Embedding(90, 32), torch.nn.Conv1d(32, 64, 3, 1, 1)])
    words = np.random.default_rng(0).integers(1, 90, (1200, 14))
    return Rivals(
        nn.CharacterCNN(90), (words,), theirs, lambda m, x: m[1](m[0](x).mT).max(2).values.relu()
    )


def _images() -> Rivals:
    images = _sequences(8, 128, 128, 3)[:1]
    return Rivals(nn.ResNet(), images, torch_resnet(), lambda m, x: m(x.permute(0, 3, 1, 2)))


def _bert() -> Rivals:
    config = transformers.BertConfig(vocab_size=100, num_hidden_layers=2)
    inputs = np.ones((8, 64), np.int64), np.ones((8, 64), bool)
    theirs = transformers.BertModel(config, add_pooling_layer=False).eval()
    return Rivals(
        nn.Transformer(100, layers=2), inputs, theirs, lambda m, x: m(x).last_hidden_state
    )


NETWORKS: dict[str, Callable[[], Rivals]] = {
    "BiLSTM, 26 x 80": partial(_recurrent, "LSTM", 1, 26, 80, 128),
    "BiLSTM of 2 layers, 8 x 100": partial(_recurrent, "LSTM", 2, 8, 100, 120),
    "BiRNN, 26 x 80": partial(_recurrent, "RNN", 1, 26, 80, 128),
    "window of 5, 26 x 80": partial(_convolutions, nn.WindowMLP(128), 5, 1),
    "CNN of 3 layers, 26 x 80": partial(_convolutions, nn.CNN(), 3, 3),
    "sentence CNN, 26 x 80": _sentence,
    "character CNN, 1200 words": _characters,
    "ResNet-18, 8 images of 128 x 128": _images,
    "BERT of 2 layers, 8 x 64": _bert,
}


def gradient(name: str) -> Contest:
    """The weights differ, so the answers are only checked to be finite; the tests compare them."""
    ours, inputs, theirs, call = NETWORKS[name]()
    params = jax.jit(ours.init)(jax.random.key(0), *inputs)
    step = jax.jit(jax.grad(lambda w, *x: (jax.tree.leaves(ours.apply(w, *x))[-1] ** 2).mean()))
    theirs, tensor = theirs.to(DEVICE), torch.tensor(inputs[0], device=DEVICE)

    def their_step() -> float:
        loss = (call(theirs, tensor) ** 2).mean()
        return torch.autograd.grad(loss, list(theirs.parameters()))[0].sum().item()

    timings = race(
        {"ours": partial(step, params, *jax.device_put(inputs)), "PyTorch": their_step}, 3, 3
    )
    leaves = {name: jax.tree.leaves(timing.answer) for name, timing in timings.items()}
    return timings, {name: all(np.isfinite(x).all() for x in xs) for name, xs in leaves.items()}


TABLES = {"networks": partial(against_peers, gradient, list(NETWORKS), "network")}
