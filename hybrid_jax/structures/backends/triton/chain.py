"""The chain's kernels. A program holds the whole table in registers, and walks along one example.

The forward and the backward pass are the same code, and run side by side.
"""

from typing import NamedTuple

import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float, Int

from hybrid_jax.structures import logspace
from hybrid_jax.structures.backends.derivatives import differentiable
from hybrid_jax.structures.backends.triton import traceback
from hybrid_jax.structures.backends.triton.launch import Output, launch, padded, warps_for
from hybrid_jax.structures.backends.triton.logspace import NEVER, logsumexp, peak
from hybrid_jax.structures.chain import exact
from hybrid_jax.structures.chain.edges import Edges
from hybrid_jax.structures.chain.scaled import Posterior, keeps_counts
from hybrid_jax.structures.chain.trellis import Trellis

_TABLE_BYTES = 2**16  # a quarter of a multiprocessor's registers: 128 labels, or 64 in float64
_PER_THREAD = 32  # entries of the table
_FEWEST_EDGES = 32  # that one program counts
_KEPT, _FIRST, _LAST = tl.constexpr(1), tl.constexpr(2), tl.constexpr(4)  # a position's roles


@triton.jit
def _chain_sweep(
    unary: tl.tensor,
    pairwise: tl.tensor,
    ends: tl.tensor,  # [batch, 2, labels]: start and end
    roles: tl.tensor,  # [batch, positions]
    values: tl.tensor,  # out: alpha and then beta, or with `best` the back-pointers
    finals: tl.tensor,  # out: the last alpha
    shifts: tl.tensor,  # out: all that was taken from it
    positions: tl.tensor,
    labels: tl.constexpr,
    width: tl.constexpr,
    by_example: tl.constexpr,
    by_edge: tl.constexpr,
    best: tl.constexpr,
) -> None:
    example, back = tl.program_id(0).to(tl.int64), tl.program_id(1)
    program = back.to(tl.int64) * tl.num_programs(0) + example
    label = tl.arange(0, width)
    real = label < labels
    start = tl.load(ends + 2 * example * labels + label, real, 0.0)
    end = tl.load(ends + (2 * example + 1) * labels + label, real, 0.0)

    # The table is held as [old, new] in the direction of travel, so going back it is transposed.
    old, new = label[:, None], label[None, :]
    inside = real[:, None] & real[None, :]
    if by_example:
        pairwise += example * (positions - 1 if by_edge else 1) * labels * labels
    entries = pairwise + tl.where(back == 1, new * labels + old, old * labels + new)
    table = tl.load(entries, inside, NEVER)

    unary += example * positions * labels
    roles += example * positions
    values += program * positions * labels
    t, step = (back * (positions - 1)).to(tl.int64), 1 - 2 * back
    opening, visited = tl.where(back == 1, _LAST, _FIRST), t
    scores, role = tl.load(unary + t * labels + label, real, NEVER), tl.load(roles + t)
    joint, shifted = tl.zeros_like(start), tl.full((), 0, tl.float64)
    for i in range(positions):
        # The next position's loads start now, so that this one's arithmetic hides their delay.
        more = i + 1 < positions
        next_scores = tl.load(unary + (t + step) * labels + label, real & more, NEVER)
        next_role = tl.load(roles + t + step, more, 0)
        kept = (role & _KEPT) != 0
        if by_edge:  # an edge has the table of the later of its two kept positions
            edge = tl.maximum(tl.where(back == 1, visited, t) - 1, 0)
            table = tl.load(entries + edge * labels * labels, inside, NEVER)
            visited = tl.where(kept, t, visited)

        if best:
            message, origin = tl.max(joint[:, None] + table, 0, return_indices=True)
        else:
            message = logsumexp(joint[:, None] + table)
        message = tl.where((role & opening) != 0, 0.0, message)
        boundary = tl.where((role & _FIRST) != 0, start, 0.0)
        boundary += tl.where((role & _LAST) != 0, end, 0.0)
        shift = peak(message + scores + boundary)
        # Large terms cancel first, so that small ones survive.
        joint = tl.where(kept, (scores - shift) + boundary + message, joint)
        shifted += tl.where(kept, shift, 0.0).to(tl.float64)

        if best:
            tl.store(values + t * labels + label, tl.where(kept, origin, label).to(tl.uint8), real)
        else:
            tl.store(values + t * labels + label, tl.where(back == 1, message, joint), real)
        scores, role, t = next_scores, next_role, t + step
    tl.store(finals + program * labels + label, joint, real)
    tl.store(shifts + program, shifted.to(joint.dtype))


@triton.jit
def _chain_counts(
    sources: tl.tensor,
    targets: tl.tensor,
    pairwise: tl.tensor,
    counts: tl.tensor,  # out: [batch, parts, labels, labels]
    edges: tl.tensor,
    parts: tl.tensor,
    part_size: tl.tensor,
    labels: tl.constexpr,
    width: tl.constexpr,
    by_example: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    example, first = program // parts, program % parts * part_size
    label = tl.arange(0, width)
    real = label < labels
    entries, inside = label[:, None] * labels + label[None, :], real[:, None] & real[None, :]
    if by_example:
        pairwise += example * labels * labels
    table = tl.load(pairwise + entries, inside, NEVER)
    total = tl.zeros_like(table)
    for edge in range(first, tl.minimum(first + part_size, edges)):
        row = (example * edges + edge) * labels + label
        terms = tl.load(sources + row, real, NEVER)[:, None] + table
        target = tl.load(targets + row, real, 0.0)
        weights = tl.exp(terms - peak(terms)[None, :])
        total += weights * (target / tl.maximum(tl.sum(weights, 0), 1.0))[None, :]
    tl.store(counts + program * labels * labels + entries, total, inside)


def _fits(x: Float[Array, "batch positions labels"]) -> bool:
    return x.size > 0 and padded(x.shape[2]) ** 2 * x.dtype.itemsize <= _TABLE_BYTES


def _without_offset(x: Array, axes: logspace.Axes) -> tuple[Array, Array]:
    """Valid scores less any offset that they share, which would drown the others; and that."""
    offset = logspace.common_offset(logspace.valid(x), axes)
    return logspace.valid(x) - offset, offset.squeeze(axes)


class _Swept(NamedTuple):
    values: Array  # [directions, batch, positions, labels]
    final: Float[Array, "batch labels"]
    shift: Float[Array, " batch"]

    def messages(self, trellis: Trellis, direction: int) -> exact.Messages:
        """Alpha (0) or beta (1), each peaking near 0, with one shift for the whole of log Z."""
        total = self.shift + logspace.logsumexp(self.final, 1)
        total = jnp.where(trellis.kept().any(1), total, 0)
        return exact.Messages(self.values[direction], total[:, None])


def _sweep(trellis: Trellis, *, directions: int = 1, best: bool = False) -> _Swept:
    (batch, positions, labels), dtype = trellis.unary.shape, trellis.unary.dtype
    pairwise, table_offsets = _without_offset(trellis.pairwise, (2, 3))
    ends = jnp.stack(
        [jnp.broadcast_to(x, (batch, labels)) for x in (trellis.start, trellis.end)], 1
    )
    ends, end_offsets = _without_offset(ends, 2)
    marks = zip((_KEPT, _FIRST, _LAST), (trellis.kept(), *trellis.ends()), strict=True)
    roles = sum(role.value * there.astype(jnp.int32) for role, there in marks)
    values, finals, shifts = launch(
        _chain_sweep,
        (
            logspace.valid(trellis.unary),
            pairwise,
            ends,
            jnp.broadcast_to(roles, (batch, positions)),
        ),
        [
            Output((directions, batch, positions, labels), jnp.uint8 if best else dtype),
            Output((directions, batch, labels), dtype),
            Output((directions, batch), dtype),
        ],
        grid=(batch, directions),
        warps=warps_for(padded(labels) ** 2, _PER_THREAD),
        positions=positions,
        labels=labels,
        width=padded(labels),
        by_example=len(pairwise) > 1,
        by_edge=pairwise.shape[1] > 1,
        best=best,
    )
    offsets = jnp.where(trellis.linked()[:, 1:], table_offsets, 0).sum(1) + end_offsets.sum(1)
    return _Swept(values, finals[0], shifts[0] + offsets)


def chain_log_partition(trellis: Trellis) -> Float[Array, " batch"] | None:
    """log Z."""
    if not _fits(trellis.unary):
        return None
    return exact.log_partition(trellis, _sweep(trellis).messages(trellis, 0))


def chain_filtered(trellis: Trellis) -> Float[Array, "batch positions labels"] | None:
    """Normalised alpha."""
    if not _fits(trellis.unary):
        return None
    alpha = logspace.softmax(_sweep(trellis).values[0], 2)
    return logspace.spoil(alpha, trellis.invalid()[:, None, None])


def chain_posterior(trellis: Trellis) -> Posterior | None:
    """log Z and the marginals."""
    if not _fits(trellis.unary):
        return None
    swept = _sweep(trellis, directions=2)
    alpha, beta = swept.messages(trellis, 0), swept.messages(trellis, 1)
    marginals = exact.marginals(trellis, alpha, beta)
    sources = alpha.values[:, :-1]
    targets = jnp.where(trellis.linked()[:, 1:, None], marginals[:, 1:], 0)
    common = exact.log_partition(trellis, alpha), jnp.zeros(len(marginals), bool), marginals
    if keeps_counts(trellis):
        counts = chain_counts(Edges(sources, targets, trellis.pairwise))  # type: ignore[call-arg]
        return Posterior(*common, None, None, counts)
    return Posterior(*common, sources, targets)


def chain_argmax(trellis: Trellis) -> Int[Array, "batch positions"] | None:
    """Viterbi. Under the mask each label points to itself."""
    if not _fits(trellis.unary):
        return None
    batch, positions, _ = trellis.unary.shape
    swept = _sweep(trellis, best=True)
    path = traceback.best_path(swept.values[0], swept.final, jnp.full(batch, positions))
    return jnp.where(trellis.kept() & ~trellis.invalid()[:, None], path, -1)


def chain_counts(edges: Edges) -> Float[Array, "batch 1 labels labels"]:
    """The edges' marginals, summed in parts that run side by side. The table must fit."""
    batch, size, labels = edges.sources.shape
    part_size = max(_FEWEST_EDGES, labels)  # so the parts' tables are no larger than the sources
    parts = -(-size // part_size)
    (counts,) = launch(
        _chain_counts,
        (edges.sources, edges.targets, _without_offset(edges.pairwise, (2, 3))[0]),
        [Output((batch, parts, labels, labels), edges.sources.dtype)],
        grid=(batch * parts,),
        warps=warps_for(padded(labels) ** 2, _PER_THREAD // 2),  # it holds the counts too
        edges=size,
        parts=parts,
        part_size=part_size,
        labels=labels,
        width=padded(labels),
        by_example=len(edges.pairwise) > 1,
    )
    return counts.sum(1, keepdims=True)


def edge_expectation(
    trellis: Trellis, sources: Array, targets: Array, values: Array
) -> Float[Array, " batch"] | None:
    """As `exact.edge_expectation`, without its loop over the labels."""
    sources, targets, tables = sources.swapaxes(0, 1), targets.swapaxes(0, 1), trellis.pairwise
    if tables.shape[:2] == sources.shape[:2]:  # every edge has a table, so it may have a marginal
        terms = sources[..., None] + _without_offset(tables, (2, 3))[0]
        counts = logspace.softmax(terms, 2) * targets[:, :, None]
    elif tables.shape[1] == 1 and _fits(sources):
        edges = Edges(sources, targets, tables)  # type: ignore[call-arg]
        counts = differentiable("chain_counts", "triton", edges)
    else:
        return None
    return (counts * values).sum((1, 2, 3))
