"""The CPU's back end: each loop is one kernel, over arrays laid out for its SIMD lanes."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from jaxtyping import Array

from hybrid_jax.structures import kernels, lattice, segments
from hybrid_jax.structures.chain import scaled, sums, viterbi
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.kernels import FUSED
from hybrid_jax.structures.state_graph import recursion as graph

MAPPABLE = True

_LIBRARY_WORK = 50_000  # multiplications in a step, above which the matrix-product library wins


def _with_kernels(task: Callable[..., Any]) -> Callable[..., Any]:
    """Leave the task to the reference wherever kernels are not to be had."""

    @wraps(task)
    def attempt(*inputs: Any, **options: int) -> Any:
        return task(*inputs, **options) if kernels.possible(inputs) else None

    return attempt


def _instructions(size: int) -> float:
    """How many an entry takes, in a loop that goes by eights, then by a four, then singly."""
    overhead = 1.5
    return (size // 8 + size % 8 // 4 + size % 4 + overhead) / max(size, 1)


def _kernel_layout(trellis: Trellis) -> Layout:
    """The batch or the labels in the SIMD lanes, whichever takes fewer instructions for a label."""
    batch, _, labels = trellis.unary.shape
    # A step is a product over the labels and two sums over them. With the labels in the lanes,
    # those sums run one entry at a time, which was measured at about six instructions.
    with_batch_last = (labels + 2) * _instructions(batch)
    with_labels_last = labels * _instructions(labels) + 6
    return Layout(len(trellis.pairwise) == 1 and with_batch_last < with_labels_last, FUSED)


def _sum_layout(trellis: Trellis) -> Layout:
    """The same for sums, unless a step is large enough to be worth a call to the library."""
    batch, _, labels = trellis.unary.shape
    large = labels > scaled.FEW_LABELS and batch * labels**2 > _LIBRARY_WORK
    return Layout() if large and len(trellis.pairwise) == 1 else _kernel_layout(trellis)


def _laid_out(task: Callable[..., Any], layout: Callable[[Trellis], Layout]) -> Callable[..., Any]:
    def call(trellis: Trellis, *arrays: Array, **options: int) -> Any:
        return task(trellis, *arrays, axes=layout(trellis), **options)

    return _with_kernels(call)


chain_log_partition = _laid_out(sums.log_partition, _sum_layout)
chain_posterior = _laid_out(sums.posterior, _sum_layout)
chain_filtered = _laid_out(sums.filtered, _sum_layout)
chain_sample = _laid_out(viterbi.sample, _sum_layout)
chain_top_k = _laid_out(viterbi.top_k, _kernel_layout)
chain_argmax = kernels.as_one(_laid_out(viterbi.argmax, _kernel_layout))

graph_log_partition = _with_kernels(partial(graph.log_partition, loops=FUSED))
graph_argmax = _with_kernels(partial(graph.argmax, loops=FUSED))
lattice_log_partition = _with_kernels(partial(lattice.log_partition, loops=FUSED))
segments_log_partition = _with_kernels(partial(segments.log_partition, loops=FUSED))
segments_argmax = _with_kernels(partial(segments.argmax, loops=FUSED))
