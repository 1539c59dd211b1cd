"""Exact inference: variable elimination by a plan, and the way back through it.

Arrays here are [steps, *axes of the clique, batch], so that a batch fills the SIMD lanes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from hybrid_jax.structures.factor_graph.plan import Axes, Feed, Run
from hybrid_jax.structures.factor_graph.sums import add_rows
from hybrid_jax.structures.factor_graph.tables import Tables
from hybrid_jax.structures.logspace import freeze_forbidden, logsumexp, spoil, zero_forbidden
from hybrid_jax.structures.products import log_product
from hybrid_jax.structures.traceback import Traceback

Reduce = Callable[[list[Array]], Array]  # sums or maximises the first axis out of a sum of tables


def _total(tables: Sequence[Array]) -> Array:
    return functools.reduce(jnp.add, sorted(tables, key=jnp.size))


def sum_out(tables: list[Array]) -> Array:
    """As a product of two matrices where the tables fall into two that are each far smaller."""
    largest = max(tables, key=lambda x: (x.shape[-1], x.size)).shape
    inside = [x for x in tables if np.broadcast_shapes(x.shape, largest) == largest]
    outside = [x for x in tables if np.broadcast_shapes(x.shape, largest) != largest]
    if not outside:
        return logsumexp(_total(inside), 0)
    return log_product(_total(inside), _total(outside), 0)


def max_out(tables: list[Array]) -> Array:
    """The best score over the first axis."""
    return _total(tables).max(0)


def _spread(shape: tuple[int, ...], axes: Axes) -> tuple[int, ...]:
    """The shape in which a table over these axes meets the clique."""
    return tuple(size if axis in axes else 1 for axis, size in enumerate(shape))


def _fetch(source: Array, feed: Feed, shape: tuple[int, ...]) -> Array:
    """A feed's tables with their axes in the clique's order, and its numbers of states."""
    table = source[feed.rows] if len(source) > 1 else source
    table = table.transpose(0, *(1 + np.argsort(feed.places)).tolist(), -1)
    extra = [shape[axis] - table.shape[i] for i, axis in enumerate(sorted(feed.places), 1)]
    if any(extra):  # the unary forbids the states that are added, and those that are cut
        padding = [(0, 0, 0), *((0, count, 0) for count in extra), (0, 0, 0)]
        table = jax.lax.pad(table, jnp.zeros((), table.dtype), padding)
    return table.reshape(len(table), *_spread(shape, feed.places), table.shape[-1])


def _gather(run: Run, sources: list[Array]) -> dict[Axes, Array]:
    """Each step's tables, with those over the same axes added up; of length 1 if all are alike."""
    by_axes: dict[Axes, list[tuple[Array, Any]]] = {}
    for feed in run.feeds:
        table = _fetch(sources[feed.source], feed, run.shape)
        by_axes.setdefault(tuple(sorted(feed.places)), []).append((table, feed.steps))
    inputs, count = {}, len(run.cliques)
    for axes, feeds in by_axes.items():
        if len(feeds) == 1 and np.array_equal(feeds[0][1], np.arange(count)):
            inputs[axes] = feeds[0][0]
            continue
        shape = np.broadcast_shapes(*(table.shape[1:] for table, _ in feeds))
        tables = [jnp.broadcast_to(table, (len(steps), *shape)) for table, steps in feeds]
        steps, terms = np.concatenate([steps for _, steps in feeds]), jnp.concatenate(tables)
        inputs[axes] = add_rows(jnp.zeros((count, *shape), terms.dtype), steps, terms)
    return inputs


def _sweep(run: Run, inputs: dict[Axes, Array], reduce: Reduce, batch: int) -> tuple[Array, Array]:
    """Each step's message with a peak of 0, and that peak."""
    shared = [x[0] for x in inputs.values() if len(x) == 1]
    shape, dtype = (*run.shape[1:], batch), jnp.result_type(*inputs.values())

    def step(previous: Array | None, here: PyTree) -> tuple[PyTree, PyTree]:
        tables = shared + here[0]
        if previous is not None:
            previous = previous.reshape(*_spread(run.shape, run.link), batch)
            tables.append(jnp.where(here[1], previous, 0))
        message = jnp.broadcast_to(reduce(tables), shape)
        if len(shape) > 1:
            peak = jax.lax.stop_gradient(message.max(tuple(range(len(shape) - 1)), keepdims=True))
            message = message - zero_forbidden(peak)
        else:  # no variable is left, so the message is a part of the total and goes nowhere
            peak, message = message, message[:0]
        return message if run.link else None, (message, peak.reshape(batch))

    steps = [x for x in inputs.values() if len(x) > 1], run.linked
    if len(run.cliques) == 1:
        return jax.tree.map(lambda x: x[None], step(None, steps)[1])
    return jax.lax.scan(step, jnp.zeros(shape, dtype) if run.link else None, steps)[1]


def _eliminate(
    tables: Tables, runs: list[Run], reduce: Reduce
) -> tuple[Float[Array, " batch"], list[tuple[dict[Axes, Array], Array]]]:
    """The total, less the offset, and each run's inputs and messages."""
    sources = [jnp.moveaxis(x, 0, -1) for x in (tables.unary, *tables.groups)]
    peaks, trace = [], []
    for run in runs:
        inputs = _gather(run, sources)
        messages, peak = _sweep(run, inputs, reduce, len(tables.unary))
        sources.append(messages)
        peaks.append(peak)
        trace.append((inputs, messages))
    return jnp.concatenate(peaks).sum(0), trace


def log_partition(tables: Tables, runs: list[Run]) -> Float[Array, " batch"]:
    """log Z."""
    total = _eliminate(tables, runs, sum_out)[0]
    return spoil(freeze_forbidden(total + tables.offset), tables.invalid)


def way_back(tables: Tables, runs: list[Run], reduce: Reduce) -> Traceback:
    """Each variable is chosen given those eliminated after it, in the order of `runs`' cliques.

    All the steps' tables lie in one flat array and are read by strides, so one loop serves.
    """
    (batch, variables, labels), rank = tables.unary.shape, max(len(run.shape) for run in runs)
    total, trace = _eliminate(tables, runs, reduce)
    most = max(len(inputs) for inputs, _ in trace) + 1
    offsets = np.zeros((variables, most), np.int64)  # entry 0 is a zero, for tables that are absent
    strides = np.zeros((variables, most, rank + 1), np.int64)  # the last is the batch's
    cliques = np.zeros((variables, rank), np.int32)
    flat, used, first = [jnp.zeros(1, total.dtype)], 1, 0
    for run, (inputs, messages) in zip(runs, trace, strict=True):
        count, axes = run.cliques.shape
        cliques[first : first + count, :axes] = run.cliques
        reads = [
            (x, np.arange(count) * (len(x) > 1), np.ones(count, bool)) for x in inputs.values()
        ]
        if run.link:
            messages = messages.reshape(count, *_spread(run.shape, run.link), batch)
            reads.append((messages, np.arange(count) - 1, run.linked))
        for slot, (table, rows, present) in enumerate(reads):
            steps = first + np.flatnonzero(present)
            offsets[steps, slot] = used + rows[present] * math.prod(table.shape[1:])
            shape = table.shape[1:]
            own = [math.prod(shape[i + 1 :]) * (size > 1) for i, size in enumerate(shape)]
            strides[steps, slot] = [*own[:-1], *[0] * (rank - axes), own[-1]]
            flat.append(table.reshape(-1))
            used += table.size
        first += count
    if used > np.iinfo(np.int32).max:
        raise ValueError(f"Decoding would keep {used:,} numbers. Give a smaller batch.")
    entries = jnp.concatenate(flat)
    state, example = jnp.arange(labels, dtype=jnp.int32), jnp.arange(batch, dtype=jnp.int32)

    def options(chosen: Array, step: tuple[Array, ...]) -> Array:
        clique, size, offset, stride = step
        known = jnp.concatenate([chosen[clique[1:]], example[None]])
        places = offset[:, None] + (stride[:, 1:, None] * known[None]).sum(1, jnp.int32)
        places = places[..., None] + stride[:, :1, None] * state[None, None]
        scores = jnp.take(entries, places, mode="clip").sum(0)
        return jnp.where(state[None] < size, scores, -jnp.inf)

    def advance(chosen: Array, step: tuple[Array, ...], label: Array) -> tuple[Array, Array]:
        return chosen.at[step[0][0]].set(label), label

    sizes = tables.topology.num_states[cliques[:, 0]]
    lookups = tuple(jnp.asarray(x, jnp.int32) for x in (cliques, sizes, offsets, strides))
    solvable = (total > -jnp.inf) & ~tables.invalid
    return Traceback(jnp.zeros((variables, batch), jnp.int32), lookups, options, advance, solvable)
