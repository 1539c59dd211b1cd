"""The inside algorithm over spans, for CKY and for Eisner's algorithm alike.

A grammar has a few kinds of item, each with one rule that joins two narrower items. Scores and
charts are indexed [item, last position - first position, first position]. The goal is the last kind
of item over all `size` positions.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybrid_jax.structures import kernels
from hybrid_jax.structures.logspace import freeze_forbidden, logsumexp, zero_forbidden
from hybrid_jax.structures.trees import sentences
from hybrid_jax.structures.trees.sentences import LANES, Posterior, at, block, like, put

Chart = Float[Array, "items widths starts"]
State = TypeVar("State")


class Rule(NamedTuple):
    """An item joins a `left` item to a `right` one. Only earlier kinds may be as wide as it."""

    left: int
    right: int
    gap: int  # 1 if the right item begins after the left one ends, and 0 if they share a position
    narrowest: int  # the least width of the left item; an item of width w has w ways to split


Grammar = tuple[Rule, ...]


def by_width(square: Float[Array, "... first last"]) -> Float[Array, "... widths first"]:
    """result[w, i] = square[i, i + w]. Spans past the end get other entries, which nothing uses."""
    *batch, size, _ = square.shape
    flat = jnp.pad(jax.lax.collapse(square, -2), [*[(0, 0)] * len(batch), (0, size)])
    return flat.reshape(*batch, size, size + 1)[..., :size].swapaxes(-1, -2)


def inside(
    grammar: Grammar,
    scores: Float[Array, "batch items widths starts"],
    sizes: Int[Array, " batch"],
    *,
    maximise: bool,
) -> Float[Array, "batch items widths starts"]:
    """The log of the sum over each item's derivations, or the best one's score."""
    if not sentences.fused(scores, sizes):
        return jax.vmap(partial(_dense_inside, grammar, maximise=maximise))(scores, sizes)
    kernel = partial(_inside, grammar, maximise=maximise)
    charts = sentences.in_turn(lambda *one: kernel(*one).chart, _padded(scores), sizes)
    return charts[..., :-LANES]


def log_partition(
    grammar: Grammar, scores: Float[Array, "batch items widths starts"], sizes: Int[Array, " batch"]
) -> Float[Array, " batch"]:
    """The log of the sum over the goal's derivations, for sizes of at least 1."""

    def plain(scores: Chart, size: Array) -> Array:
        return freeze_forbidden(_dense_inside(grammar, scores, size)[-1, size - 1, 0])

    def one(scores: Chart, size: Array) -> Posterior:
        sums = _inside(grammar, scores, size)
        return at(sums.chart, len(grammar) - 1, size - 1, 0), _outside(grammar, sums, size)

    def fast(scores: Array, sizes: Array) -> Posterior:
        totals, marginals = sentences.in_turn(one, _padded(scores), sizes)
        return totals, marginals[..., :-LANES]

    return sentences.log_partition(plain, fast, scores, sizes)


def _dense_inside(grammar: Grammar, scores: Chart, size: Array, *, maximise: bool = False) -> Chart:
    """Every span and every split of one width at once; what is not there yet is -inf.

    A second chart, by falling width and last position, has the right items of a width in one block.
    """
    positions, combine = scores.shape[-1], jnp.max if maximise else logsumexp

    def record(charts: tuple[Array, Array], width: Array | int, row: Array) -> tuple[Array, Array]:
        return put(charts[0], row, width), put(charts[1], row, positions - 1 - width, width)

    def step(charts: list, inputs: tuple[Array, Array]) -> tuple[list, None]:
        (width, own), charts = inputs, list(charts)
        for item, rule in enumerate(grammar):
            corner = positions - 1 - width + rule.gap, width
            right = jax.lax.dynamic_slice(charts[rule.right][1], corner, (positions, positions))
            row = own[item] + combine(charts[rule.left][0] + right, 0)
            charts[item] = record(charts[item], width, row)
        return charts, None

    by_start, by_end = (
        jnp.full((n, n), -jnp.inf, scores.dtype) for n in (positions, 2 * positions)
    )
    charts = like(size, [record((by_start, by_end), 0, row) for row in scores[:, 0]])
    charts, _ = jax.lax.scan(step, charts, (jnp.arange(1, positions), scores.swapaxes(0, 1)[1:]))
    return jnp.stack([chart for chart, _ in charts])


class _Sums(NamedTuple):
    """Apart from its own score, an item's value is peak + log(total), over its splits."""

    chart: Chart
    peaks: Chart
    totals: Chart


Place = tuple[Array, Array, Array]  # item, width, and the first of `LANES` starts


def _padded(scores: Array) -> Array:
    return jnp.pad(scores, [(0, 0), (0, 0), (0, 0), (0, LANES)], constant_values=-jnp.inf)


def children(grammar: Grammar, place: Place, split: Array) -> tuple[Place, Place]:
    """The left and the right item of one of the ways to split an item."""
    item, width, start = place
    left, right, gap, narrowest = (
        jax.lax.select_n(item, *(jnp.full_like(item, value) for value in column))
        for column in zip(*grammar, strict=True)
    )
    offset = narrowest + split + gap
    return (left, narrowest + split, start), (right, width - offset, start + offset)


def _sweep(
    grammar: Grammar,
    size: Array,
    visit: Callable[[Place, State], State],
    state: State,
    *,
    reverse: bool,
) -> State:
    """`visit(place, state)` for all items wider than one position, children first or last."""
    rows = (size - 1) * len(grammar)

    def row(number: Array, state: State) -> State:
        number = rows - 1 - number if reverse else number
        kinds = jnp.int32(len(grammar))
        item, width = jax.lax.rem(number, kinds), jax.lax.div(number, kinds) + 1
        blocks = jax.lax.div(size - width + LANES - 1, jnp.int32(LANES))
        return jax.lax.fori_loop(
            jnp.int32(0), blocks, lambda i, state: visit((item, width, i * LANES), state), state
        )

    return jax.lax.fori_loop(jnp.int32(0), rows, row, state)


def _inside(grammar: Grammar, scores: Chart, size: Array, *, maximise: bool = False) -> _Sums:
    def visit(place: Place, sums: _Sums) -> _Sums:
        def over_splits(add: Callable[[Array, Array], Array], first: float) -> Array:
            def step(split: Array, result: Array) -> Array:
                left, right = children(grammar, place, split)
                return add(result, block(sums.chart, *left) + block(sums.chart, *right))

            start = jnp.full(LANES, first, scores.dtype)
            return jax.lax.fori_loop(jnp.int32(0), place[1], step, start)

        own, peak = block(scores, *place), over_splits(kernels.larger, -jnp.inf)
        if maximise:
            return sums._replace(chart=put(sums.chart, own + peak, *place))
        peak = zero_forbidden(peak)
        total = over_splits(lambda total, x: total + jnp.exp(x - peak), 0)
        rows = own + (peak + jnp.log(total)), peak, total
        return _Sums(*(put(x, row, *place) for x, row in zip(sums, rows, strict=True)))

    return _sweep(grammar, size, visit, _Sums(scores, scores, scores), reverse=False)


def _outside(grammar: Grammar, sums: _Sums, size: Array) -> Chart:
    """The items' marginals: each hands its own down to its children, by each split's share.

    What left and right children receive is kept apart. XLA would copy a chart that one step of a
    loop updates twice.
    """

    def visit(place: Place, received: tuple[Chart, Chart]) -> tuple[Chart, Chart]:
        peak, total = block(sums.peaks, *place), block(sums.totals, *place)
        marginals = block(received[0], *place) + block(received[1], *place)
        scale = jnp.where(total > 0, marginals / total, 0)

        def step(split: Array, received: tuple[Chart, Chart]) -> tuple[Chart, Chart]:
            (as_left, as_right), (left, right) = received, children(grammar, place, split)
            share = jnp.exp(block(sums.chart, *left) + block(sums.chart, *right) - peak)
            share = jnp.where(scale > 0, scale * share, 0)
            as_left = put(as_left, block(as_left, *left) + share, *left)
            return as_left, put(as_right, block(as_right, *right) + share, *right)

        return jax.lax.fori_loop(jnp.int32(0), place[1], step, received)

    zeros, goal = jnp.zeros_like(sums.chart), (len(grammar) - 1, size - 1, 0)
    received = put(zeros, at(sums.chart, *goal) > -jnp.inf, *goal), zeros
    return jnp.add(*_sweep(grammar, size, visit, received, reverse=True))
