"""Calls outside `jit`: the first one beside dynamax's, and a loop over chains of many lengths."""

import resource
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

import hybrid_jax as hj
from hybrid_jax.runs.tables import markdown

RNG = np.random.default_rng(0)
PEERS = {"log_partition": hmm_filter, "argmax": hmm_posterior_mode, "marginals": hmm_smoother}


def normal(*shape: int) -> np.ndarray:
    """Random scores, on the host."""
    return RNG.normal(size=shape).astype(np.float32)


def seconds(call: Callable[..., Any], *arguments: Any) -> float:
    """How long one call takes."""
    began = time.perf_counter()
    jax.block_until_ready(call(*arguments))
    return time.perf_counter() - began


def first_calls() -> str:
    """Each number of labels is new to both sides, so each call compiles."""
    rows = []
    for name, theirs in PEERS.items():
        ours, times = getattr(hj, name), []
        for length, labels in (50, 5), (200, 9), (30, 17), (100, 45), (500, 64):
            unary, pairwise = normal(length, labels), normal(labels, labels)
            own = seconds(lambda *x, ours=ours: ours(hj.Chain(*x)), unary, pairwise)
            times.append((own, seconds(theirs, np.ones(labels), np.exp(pairwise), unary)))
        own, other = np.median(times, 0).tolist()
        rows.append([name, own, other, own / other])
    return markdown(["first call, s", "ours", "dynamax", "ours / dynamax"], rows)


def ragged() -> str:
    """`argmax` and `marginals` of 300 chains of different lengths, one at a time."""
    pairwise, rows, began = normal(12, 12), [], time.perf_counter()
    for count, length in enumerate(RNG.permutation(np.arange(5, 605, 2)), 1):
        chain = hj.Chain(normal(length, 12), pairwise)
        jax.block_until_ready((hj.argmax(chain), hj.marginals(chain)))
        if count % 100 == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
            rows.append([str(count), time.perf_counter() - began, str(peak)])
    return markdown(["chains", "seconds so far", "peak MB"], rows)


TABLES = {"first-calls": first_calls, "ragged": ragged}

if __name__ == "__main__":
    print(first_calls(), ragged(), sep="\n")
