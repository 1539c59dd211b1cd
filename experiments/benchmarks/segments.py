"""The semi-Markov CRF's gradient beside torch-struct and flash-semicrf.

The fastest interface of flash-semicrf scores a segment by the sum of its positions' scores. So
every rival starts from those scores, and building its own potentials from them is timed.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import flash_semicrf
import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch_struct
from timing import Contest, against_peers, drawn, race

import hybrid_jax as hj

SHAPES = drawn(8, (1, 20, 2, 2), (32, 300, 16, 16))
_LARGEST_PRODUCT = 5e7  # torch-struct multiplies tables of side L * K, and keeps every term


def ours(longest: int, scores: jax.Array, pairwise: jax.Array) -> jax.Array:
    """The peers let any type stand before the first segment, which `start` says here."""
    padded = jnp.pad(scores, ((0, 0), (0, longest), (0, 0)))
    windows = jnp.stack([padded[:, n : n + scores.shape[1]] for n in range(longest)], 2)
    start = jax.nn.logsumexp(pairwise, 0)
    return hj.log_partition(hj.SemiMarkov(windows.cumsum(2), pairwise, start)).sum()


def edges(longest: int, scores: torch.Tensor, pairwise: torch.Tensor) -> torch.Tensor:
    """[batch, first position, length - 1, type, type before]."""
    padded = torch.nn.functional.pad(scores, (0, 0, 0, longest - 1))
    return padded.unfold(1, longest, 1).cumsum(3).mT[..., None] + pairwise.T


def flash_scan(*given: Any) -> torch.Tensor:
    """Its linear scan over a table of edges."""
    return flash_semicrf.SemiMarkov(flash_semicrf.semirings.LogSemiring).logpartition(
        edges(*given), use_linear_scan=True
    )[0]


def flash_streaming(longest: int, scores: torch.Tensor, pairwise: torch.Tensor) -> torch.Tensor:
    """Its interface for long sequences, which has a hand-written gradient."""
    running = torch.nn.functional.pad(scores.cumsum(1), (0, 0, 1, 0))
    (batch, length, types), forward = scores.shape, flash_semicrf.semi_crf_streaming_forward
    durations, lengths = scores.new_zeros(longest, types), torch.full((batch,), length)
    return forward(running, pairwise, durations, lengths, longest, use_triton=False)


def struct(*given: Any) -> torch.Tensor:
    """Its tables have an unused entry for length 0."""
    table = torch.nn.functional.pad(edges(*given), (0, 0, 0, 0, 1, 0))
    return torch_struct.SemiMarkov(torch_struct.LogSemiring).logpartition(table)[0]


def gradient(shape: tuple[int, ...]) -> Contest:
    """The value and gradient of log Z, checked against flash-semicrf's scan in float64."""
    (batch, length, longest, types), rng = shape, np.random.default_rng(0)
    arrays = rng.normal(size=(batch, length, types)), rng.normal(size=(types, types))

    def with_torch(log_z: Callable[..., torch.Tensor], dtype: torch.dtype = torch.float32) -> Any:
        given = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in arrays]
        with warnings.catch_warnings(action="ignore"):
            total = log_z(longest, *given).sum()
            return total.item(), [x.numpy() for x in torch.autograd.grad(total, given)]

    compiled = jax.jit(jax.value_and_grad(partial(ours, longest), (0, 1)))
    rivals = {
        "ours": partial(compiled, *jax.device_put(arrays)),
        "flash-semicrf": partial(with_torch, flash_scan),
        "flash-semicrf, streaming": partial(with_torch, flash_streaming),
    }
    if batch * length * (longest * types) ** 3 < _LARGEST_PRODUCT:
        rivals["torch-struct"] = partial(with_torch, struct)
    timings, truth = race(rivals, patience=0.3), with_torch(flash_scan, torch.float64)
    near = partial(np.allclose, rtol=1e-3, atol=1e-3)
    return timings, {
        name: all(map(near, *map(jax.tree.leaves, (t.answer, truth))))
        for name, t in timings.items()
    }


TABLES = {"semi-markov": partial(against_peers, gradient, SHAPES, "B, T, L, K")}
