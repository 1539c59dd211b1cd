"""The back end for NVIDIA GPUs: each recursion is one Triton kernel, with a program per example.

A `scan` launches several kernels at each step, and on a GPU those launches take most of its time.
These kernels work in log space, so they need no certificate and no fallback. None uses an atomic
operation or reads what it has written, so results are the same at every run.

They have been interpreted and compiled, but never run on a GPU. So "auto" does not choose them,
and the numbers of warps and the limits on sizes come from counting registers, not from timings.
"""

from hybrid_jax.structures.backends.triton.chain import (
    chain_argmax,
    chain_counts,
    chain_filtered,
    chain_log_partition,
    chain_posterior,
    edge_expectation,
)
from hybrid_jax.structures.backends.triton.graph import (
    graph_argmax,
    graph_gradient,
    graph_log_partition,
)
from hybrid_jax.structures.backends.triton.lattice import lattice_gradient, lattice_log_partition
from hybrid_jax.structures.backends.triton.lstm import lstm_backward, lstm_forward

__all__ = [
    "chain_argmax",
    "chain_counts",
    "chain_filtered",
    "chain_log_partition",
    "chain_posterior",
    "edge_expectation",
    "graph_argmax",
    "graph_gradient",
    "graph_log_partition",
    "lattice_gradient",
    "lattice_log_partition",
    "lstm_backward",
    "lstm_forward",
]
