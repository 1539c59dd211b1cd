"""Whole training steps of the speech and pose models, beside the same networks in PyTorch.

It is a process of its own, tuned as the command line tunes one. Our steps include building the
batch and augmenting it. PyTorch's batches are prepared once, and it has no graphical model but CTC.
"""

import os
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from hybrid_jax.runs import process

process.tune()
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

import numpy as np
import torch
from networks import DEVICE, torch_resnet
from timing import race, spread
from torch import Tensor, nn
from torch.nn import functional

from hybrid_jax.runs import documents, schema
from hybrid_jax.runs.tables import markdown
from hybrid_jax.tasks.experiment import Experiment

POSE_STEPS = 4


def prepare(name: str, *changes: str) -> Experiment:
    """A shipped config with its data."""
    return Experiment(schema.parse(documents.assemble(name, documents.overrides(changes))[0]))


def ours(experiment: Experiment, steps: int) -> Callable[[], float]:
    """A function that takes so many steps."""
    state, rates = experiment.start(seed=0), experiment.task.config.train.rates()

    def run() -> float:
        nonlocal state
        for index in range(steps):
            state, loss = experiment.learner.update(state, experiment.batch(index), rates)
        return float(loss)

    return run


def theirs(
    model: nn.Module, loss: Callable[..., Tensor], batches: list[Any]
) -> Callable[[], float]:
    """A function that takes a step of fused AdamW, with clipping, on each batch."""
    trained = [x for x in model.to(DEVICE).parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)
    batches = [[torch.as_tensor(x, device=DEVICE) for x in batch] for batch in batches]

    def run() -> float:
        for batch in batches:
            optimizer.zero_grad()
            (value := loss(*batch)).backward()
            nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
        return value.item()

    return run


def torch_speech(experiment: Any) -> Callable[[], float]:
    """An epoch of as many steps. Sorted and not packed, so that it takes its fastest LSTM."""
    inventory, examples = experiment.task.inventory, []
    for x in sorted(experiment.splits.train, key=lambda x: x.inputs.frames):
        examples.append((torch.tensor(x.inputs.features()).flatten(1), torch.tensor(x.labels[0])))
    frames = np.cumsum([len(x) for x, _ in examples])
    cuts = frames.searchsorted(np.linspace(0, frames[-1], experiment.num_batches + 1), "right")
    batches = []
    for first, last in pairwise(cuts):
        x, y = zip(*examples[first:last], strict=True)
        padded = nn.utils.rnn.pad_sequence(x), nn.utils.rnn.pad_sequence(y, batch_first=True)
        batches.append((*padded, list(map(len, x)), list(map(len, y))))
    lstm = nn.LSTM(examples[0][0].shape[1], 128, 2, dropout=0.3, bidirectional=True)
    output = nn.Sequential(nn.Dropout(0.3), nn.Linear(256, len(inventory.phones) + 1))

    def loss(x: Tensor, *targets: Tensor) -> Tensor:
        return functional.ctc_loss(output(lstm(x)[0]).log_softmax(-1), *targets)

    return theirs(nn.ModuleList([lstm, output]), loss, batches)


def torch_pose(experiment: Any) -> Callable[[], float]:
    """The detector alone, with the same stages frozen and its channels last."""
    backbone, joints = torch_resnet(), len(experiment.task.config.skeleton.joints)
    stages = [backbone[:5].requires_grad_(False), backbone[5:7], backbone[7:9], backbone[9:]]
    laterals = nn.ModuleList(nn.Conv2d(64 << n, 64, 1) for n in range(4))
    merges = nn.ModuleList(nn.Conv2d(64, 64, 3, padding=1) for _ in range(3))
    scores = nn.Conv2d(64, joints, 1)

    def loss(pixels: Tensor, cells: Tensor) -> Tensor:
        x, seen = pixels.permute(0, 3, 1, 2) / 255, []
        for stage, lateral in zip(stages, laterals, strict=True):
            x = stage(x)
            seen.append(lateral(x * (x.square().mean(1, True) + 1e-6).rsqrt()))
        x = seen.pop()
        for merge in merges:
            x = seen.pop() + functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = x + merge(x.relu())
        return functional.cross_entropy(scores(x.relu()).flatten(2).flatten(0, 1), cells.flatten())

    batches = []
    for (pixels, _), places, _ in map(experiment.batch, range(POSE_STEPS)):
        cells = (np.nan_to_num(places).clip(0, 0.99) * 32).astype(int) @ [1, 32]
        batches.append((np.concatenate(pixels), np.concatenate(cells)))
    model = nn.ModuleList([backbone, laterals, merges, scores])
    return theirs(model.to(memory_format=torch.channels_last), loss, batches)


def rows(steps: int, experiments: dict[str, Any], peer: Callable[[], float]) -> list[list[Any]]:
    """Steps a second."""
    rivals = {name: ours(experiment, steps) for name, experiment in experiments.items()}
    timings = race(rivals | {"PyTorch": peer}, 3, patience=np.inf)
    if not all(np.isfinite(timing.answer) for timing in timings.values()):
        raise AssertionError("A loss is not finite.")
    other = timings.pop("PyTorch")
    return [
        [
            name,
            steps / x.steady,
            steps / other.steady,
            x.first - x.steady,
            other.steady / x.steady,
            spread(other, x),
        ]
        for name, x in timings.items()
    ]


def main() -> None:
    """Print the table."""
    speech = {name: prepare(name) for name in ("an4-ctc", "an4-hybrid")}
    pose = {"lsp-pose, mrf=null": prepare("lsp-pose", "mrf=null"), "lsp-pose": prepare("lsp-pose")}
    found = rows(speech["an4-ctc"].num_batches, speech, torch_speech(speech["an4-ctc"]))
    found += rows(POSE_STEPS, pose, torch_pose(pose["lsp-pose"]))
    header = ["config", "our steps/s", "PyTorch's", "compiling, s", "speed-up", "range"]
    print(markdown(header, found), end="")


if __name__ == "__main__":
    main()
