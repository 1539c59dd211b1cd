"""The chain's functions beside dynamax and pytorch-crf, with every answer checked."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_posterior_sample
from timing import Contest, against_peers, drawn, race
from torchcrf import CRF

import hybrid_jax as hj

KEY, SAMPLES = jax.random.key(0), 32


class Shape(NamedTuple):
    """Sharp scores are ten times as wide, and constrained by IOB2."""

    batch: int
    length: int
    labels: int
    sharp: bool = False

    def __str__(self) -> str:
        return f"{self.batch}, {self.length}, {self.labels}{' sharp' if self.sharp else ''}"


DRAWN = [Shape(*sizes) for sizes in drawn(10, (1, 10, 3), (256, 1000, 300))]
SHARP = [Shape(32, 50, 23, sharp=True)]
WORST = [Shape(116, 11, 86), Shape(128, 100, 100)]  # for the gradient, of all that have been tried


def potentials(shape: Shape) -> tuple[jax.Array, ...]:
    """Random unary, pairwise and start scores."""
    rng, size = np.random.default_rng(0), shape.labels
    unary, pairwise, start = (
        rng.normal(size=shape[:3]),
        rng.normal(size=(size, size)),
        np.zeros(size),
    )
    if shape.sharp:
        tags = hj.TagSet.for_spans(map(str, range(size // 2)), "iob2")
        unary *= 10
        pairwise[~tags.allowed_pairs] = start[~tags.allowed_start] = -np.inf
    return tuple(jnp.asarray(x, jnp.float32) for x in (unary, pairwise, start))


def with_dynamax(function: Callable[..., Any], unary: Any, pairwise: Any, start: Any) -> Any:
    """One of its functions on each sequence. They take probabilities, normalised or not."""
    return jax.vmap(partial(function, jnp.exp(start), jnp.exp(pairwise)))(unary)


def torch_crf(arrays: tuple[jax.Array, ...], dtype: torch.dtype) -> tuple[CRF, torch.Tensor]:
    """The module with these scores, and its time-major emissions."""
    unary, pairwise, start = (torch.tensor(np.asarray(x), dtype=dtype) for x in arrays)
    crf = CRF(len(start)).to(dtype)
    crf.load_state_dict(
        {
            "transitions": pairwise,
            "start_transitions": start,
            "end_transitions": torch.zeros_like(start),
        }
    )
    return crf, unary.transpose(0, 1).contiguous().requires_grad_()


def torch_gradient(crf: CRF, unary: torch.Tensor) -> Any:
    """log Z, summed, and its gradient."""
    total = crf._compute_normalizer(unary, torch.ones(unary.shape[:2], dtype=torch.bool)).sum()
    marginals, counts = torch.autograd.grad(total, (unary, crf.transitions))
    return total.item(), (marginals.cpu().numpy().swapaxes(0, 1), counts.cpu().numpy())


def compiled(function: Callable[..., Any], arrays: tuple[jax.Array, ...]) -> Callable[[], Any]:
    """A call of the jitted function."""
    return partial(jax.jit(function), *arrays)


def gradient(shape: Shape) -> Contest:
    """The value and gradient of log Z, checked against pytorch-crf in float64."""
    arrays = potentials(shape)

    def of(log_z: Callable[..., Any]) -> Callable[[], Any]:
        return compiled(jax.value_and_grad(lambda *x: log_z(*x).sum(), (0, 1)), arrays)

    def ours(*x: Any) -> Any:
        return hj.log_partition(hj.Chain(*x))

    timings = race(
        {
            "ours": of(ours),
            "dynamax": of(lambda *x: with_dynamax(hmm_filter, *x).marginal_loglik),
            "pytorch-crf": partial(torch_gradient, *torch_crf(arrays, torch.float32)),
        }
    )
    truth = jax.tree.leaves(torch_gradient(*torch_crf(arrays, torch.float64)))
    return timings, {
        name: all(
            map(partial(np.allclose, rtol=1e-3, atol=1e-3), jax.tree.leaves(timing.answer), truth)
        )
        for name, timing in timings.items()
    }


def viterbi(shape: Shape) -> Contest:
    """The best path, checked by its score against pytorch-crf's in float64."""
    arrays = potentials(shape)

    def ours(*x: Any) -> Any:
        return hj.argmax(hj.Chain(*x))

    with torch.inference_mode():
        crf, unary = torch_crf(arrays, torch.float32)
        timings = race(
            {
                "ours": compiled(ours, arrays),
                "dynamax": compiled(partial(with_dynamax, hmm_posterior_mode), arrays),
                "pytorch-crf": partial(crf.decode, unary),
            }
        )
        best = CRF.decode(*torch_crf(arrays, torch.float64))

    def score(labels: Any) -> Any:
        unary, pairwise, start, y = (*(np.asarray(x, float) for x in arrays), np.asarray(labels))
        nodes = np.take_along_axis(unary, y[..., None], 2).sum((1, 2))
        return start[y[:, 0]] + nodes + pairwise[y[:, :-1], y[:, 1:]].sum(1)

    return timings, {
        name: np.allclose(score(t.answer), score(best), 0, 1e-3) for name, t in timings.items()
    }


def sampling(n: int, shape: Shape) -> Contest:
    """Samples, checked by their mean log-probability against the entropy."""
    arrays = potentials(shape)
    keys, chain = jax.random.split(KEY, (n, shape.batch)), hj.Chain(*arrays)

    def theirs(unary: Any, pairwise: Any, start: Any) -> Any:
        def one(key: Any, unary: Any) -> Any:
            return hmm_posterior_sample(key, jnp.exp(start), jnp.exp(pairwise), unary)[1]

        return jax.vmap(jax.vmap(one), (0, None))(keys, unary)

    timings = race(
        {
            "ours": compiled(lambda *x: hj.sample(KEY, hj.Chain(*x), n), arrays),
            "dynamax": compiled(theirs, arrays),
        }
    )
    entropy, items = hj.entropy(chain).mean(), n * shape.batch * shape.length
    return timings, {
        name: abs(hj.log_prob(chain, t.answer).mean() + entropy) / shape.length < 5 / items**0.5
        for name, t in timings.items()
    }


TABLES = {
    "gradient": partial(against_peers, gradient, DRAWN + SHARP + WORST, "B, T, K"),
    "viterbi": partial(against_peers, viterbi, DRAWN + SHARP, "B, T, K"),
    "one-sample": partial(against_peers, partial(sampling, 1), DRAWN, "B, T, K"),
    "samples": partial(against_peers, partial(sampling, SAMPLES), DRAWN, "B, T, K"),
}
