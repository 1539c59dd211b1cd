"""Forced alignment of given log-probabilities, beside torchaudio's `forced_align`."""

from functools import partial

import jax
import numpy as np
import torch
from timing import Contest, against_peers, race

import hybrid_jax as hj

# 3, 10, 30 and 120 seconds of a model of letters, and 30 seconds of one of subwords.
SHAPES = [(150, 45, 32), (500, 150, 32), (1500, 450, 32), (6000, 1800, 32), (750, 100, 1024)]


def align(shape: tuple[int, ...]) -> Contest:
    """One recording, since torchaudio takes no batch. The two paths must score the same."""
    from torchaudio.functional import forced_align  # its build must match that of PyTorch

    (frames, size, symbols), rng = shape, np.random.default_rng(0)
    log_probs = torch.tensor(rng.normal(0, 2, (1, frames, symbols))).float().log_softmax(-1)
    labels = rng.integers(1, symbols, (1, size), np.int32)
    arrays = jax.device_put((log_probs.numpy(), np.int32([frames]), labels, np.int32([size])))
    targets = torch.tensor(labels)
    timings = race(
        {
            "ours": partial(hj.mbr.ctc_align, *arrays),
            "torchaudio": lambda: forced_align(log_probs, targets)[0].numpy(),
        }
    )
    table = log_probs[0].double().numpy()
    scores = {k: table[range(frames), np.asarray(x.answer)[0]].sum() for k, x in timings.items()}
    return timings, {k: np.isclose(x, scores["torchaudio"], rtol=1e-6) for k, x in scores.items()}


TABLES = {"forced-align": partial(against_peers, align, SHAPES, "T, U, V")}
