"""The CPU's back end: each loop is one kernel, over arrays laid out for its SIMD lanes."""

from collections.abc import Callable
from functools import partial, wraps

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from hybrid_jax.structures import kernels, lattice, segments
from hybrid_jax.structures.chain import sampling, scaled, sums, viterbi
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.kernels import FUSED
from hybrid_jax.structures.state_graph import occupancy
from hybrid_jax.structures.state_graph import recursion as graph

MAPPABLE = True

_LIBRARY_WORK = 50_000  # multiplications in a step, above which the matrix-product library wins
_GROUP_ENTRIES = 2**19  # of `unary`, in the examples that are summed together
_SMALLEST_GROUP = 24  # examples; a smaller group does not repay reading the pairwise table
# The layouts' costs, in instructions, as measured.
_LOOP_OVERHEAD = 1.5
_SUMS_ALONG_LANES = 6  # a step's two sums over the labels, where they run one entry at a time


def _with_kernels(task: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Leave the task to the reference wherever kernels are not to be had."""

    @wraps(task)
    def attempt(*inputs: PyTree, **options: int) -> PyTree:
        return task(*inputs, **options) if kernels.possible(inputs) else None

    return attempt


def _instructions(size: int) -> float:
    """How many an entry takes, in a loop that goes by eights, then by a four, then singly."""
    return (size // 8 + size % 8 // 4 + size % 4 + _LOOP_OVERHEAD) / max(size, 1)


def _kernel_layout(trellis: Trellis) -> Layout:
    """The batch or the labels in the SIMD lanes, whichever takes fewer instructions for a label."""
    batch, _, labels = trellis.unary.shape
    # A step is a product over the labels and two sums over them.
    with_batch_last = (labels + 2) * _instructions(batch)
    with_labels_last = labels * _instructions(labels) + _SUMS_ALONG_LANES
    return Layout(len(trellis.pairwise) == 1 and with_batch_last < with_labels_last, FUSED)


def _sum_layout(trellis: Trellis) -> Layout:
    """The same for sums, unless a step is large enough to be worth a call to the library."""
    batch, _, labels = trellis.unary.shape
    large = labels > scaled.FEW_LABELS and batch * labels**2 > _LIBRARY_WORK
    return (
        Layout(one_by_one=True) if large and len(trellis.pairwise) == 1 else _kernel_layout(trellis)
    )


def _laid_out(
    task: Callable[..., PyTree], layout: Callable[[Trellis], Layout]
) -> Callable[..., PyTree]:
    def call(trellis: Trellis, *arrays: Array, **options: int) -> PyTree:
        return task(trellis, *arrays, axes=layout(trellis), **options)

    return _with_kernels(call)


def _in_groups(task: Callable[..., PyTree], trellis: Trellis, *arrays: Array) -> PyTree:
    """The task, a few examples at a time, so that the working arrays are small and reused.

    Large ones are mapped afresh at every call, which takes longer than the arithmetic.
    """
    batch, positions, labels = trellis.unary.shape
    count = round(batch / max(_GROUP_ENTRIES / (positions * labels), _SMALLEST_GROUP))
    if count < 2:
        return task(trellis, *arrays)
    size = -(-batch // count)

    def part(first: Array, x: Array) -> Array:
        return x if len(x) == 1 else jax.lax.dynamic_slice_in_dim(x, first, size)

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def group(first: Array) -> PyTree:
        return task(*jax.tree.map(partial(part, first), (trellis, *arrays)))

    def fill(index: Array, whole: PyTree) -> PyTree:
        first = jnp.minimum(index * size, batch - size)  # the last group may overlap another
        put = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(put, whole, group(first))

    shapes = jax.eval_shape(group, 0)
    whole = jax.tree.map(lambda x: jnp.zeros((batch, *x.shape[1:]), x.dtype), shapes)
    return jax.lax.fori_loop(0, count, fill, whole)


@_with_kernels
def chain_posterior(trellis: Trellis) -> scaled.Posterior:
    """Each group may take either path, so there are groups only for a posterior with counts."""
    task = _laid_out(sums.posterior, _sum_layout)
    if not scaled.keeps_counts(trellis):
        return task(trellis)
    result = _in_groups(task, trellis)
    return result._replace(is_scaled=jnp.full_like(result.is_scaled, result.is_scaled.all()))


@_with_kernels
def chain_sample(trellis: Trellis, uniforms: Array) -> Array:
    """Samples, each drawn back through the forward pass in a kernel."""
    task = _laid_out(partial(sampling.sample, walk=sampling.in_a_kernel), _sum_layout)
    return _in_groups(task, trellis, uniforms)


chain_log_partition = _laid_out(sums.log_partition, _sum_layout)
chain_filtered = _laid_out(sums.filtered, _sum_layout)
chain_top_k = _laid_out(viterbi.top_k, _kernel_layout)
chain_argmax = kernels.as_one(_laid_out(viterbi.argmax, _kernel_layout))

graph_log_partition = _with_kernels(partial(graph.log_partition, loops=FUSED))
graph_gradient = _with_kernels(occupancy.gradient)
graph_argmax = _with_kernels(partial(graph.argmax, loops=FUSED))
lattice_log_partition = _with_kernels(partial(lattice.log_partition, loops=FUSED))
lattice_gradient = _with_kernels(lattice.gradient)
segments_log_partition = _with_kernels(partial(segments.log_partition, loops=FUSED))
segments_argmax = _with_kernels(partial(segments.argmax, loops=FUSED))
