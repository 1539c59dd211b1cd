"""The way back through a chart, from which the best derivation, the k best and samples follow."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hybrid_jax.structures import traceback
from hybrid_jax.structures.trees import chart
from hybrid_jax.structures.trees.chart import Grammar

Walk = Callable[[traceback.Traceback], Array]


class Derivations(NamedTuple):
    """The items of each derivation, in no special order. Where `used` is False there is none."""

    item: Int[Array, "... batch slots"]
    first: Int[Array, "... batch slots"]
    last: Int[Array, "... batch slots"]
    label: Int[Array, "... batch slots"]
    used: Bool[Array, "... batch slots"]


class _Agenda(NamedTuple):
    """The items that have been reached, in the order in which they are split."""

    items: Int[Array, "batch slots 3"]  # kind, width and start
    reached: Int[Array, " batch"]


def derive(
    grammar: Grammar,
    scores: Float[Array, "batch items widths starts"],
    sizes: Int[Array, " batch"],
    walk: Walk,
    *,
    maximise: bool,
    labels: Float[Array, "batch first last labels"] | None = None,
) -> Derivations:
    """The derivations that `walk` chooses, for sizes of at least 1.

    With `labels`, each item takes a label after its split, and `scores` must be their maximum or
    log-sum. Without, items of one position have nothing to choose and are left out.
    """
    charts = chart.inside(grammar, scores, sizes, maximise=maximise)
    batch, kinds, positions, _ = scores.shape
    choices = 1 if labels is None else labels.shape[-1]
    slots, example = 2 * positions - 1, jnp.arange(batch)
    split = jnp.arange(max(positions, choices), dtype=jnp.int32)[None]

    def children(parents: Array, split: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        item, width, start = jnp.unstack(parents[:, None], axis=2)
        return chart.children(grammar, (item, width, start), split)

    def options(agenda: _Agenda, step: tuple[Array, Array]) -> Array:
        slot, is_label = step
        parents = agenda.items[:, slot]
        width, start = parents[:, 1], parents[:, 2]
        left, right = (
            charts.at[example[:, None], *child].get(mode="clip")
            for child in children(parents, split)
        )
        ways = jnp.where(split < width[:, None], left + right, -jnp.inf)
        ways = traceback.only_option(ways, width > 0)
        if labels is not None:
            spare = [(0, 0), (0, split.size - choices)]
            own = jnp.pad(labels[example, start, start + width], spare, constant_values=-jnp.inf)
            ways = jnp.where(is_label, own, ways)
        return traceback.only_option(ways, slot < agenda.reached)

    def advance(agenda: _Agenda, step: tuple[Array, Array], choice: Array) -> tuple[_Agenda, Array]:
        (items, reached), (slot, is_label) = agenda, step
        parents, active = items[:, slot], slot < reached
        for child in children(parents, choice[:, None]):
            joins = active & ~is_label & (parents[:, 1] > 0)
            joins &= (child[1][:, 0] > 0) | (labels is not None)
            place = jnp.where(joins, reached, slots)
            items = items.at[example, place].set(jnp.concatenate(child, 1), mode="drop")
            reached += joins.astype(jnp.int32)
        # A step's output is one number. A split's holds its item, and a label's only the label.
        code = (parents[:, 0] * positions + parents[:, 1]) * positions + parents[:, 2]
        return _Agenda(items, reached), jnp.where(active, jnp.where(is_label, choice, code), -1)

    goal = jnp.stack([jnp.full_like(sizes, kinds - 1), sizes - 1, jnp.zeros_like(sizes)], 1)
    agenda = _Agenda(jnp.repeat(goal[:, None], slots, 1), jnp.ones_like(sizes))
    phases = 1 if labels is None else 2
    slot, phase = jnp.divmod(jnp.arange(slots * phases, dtype=jnp.int32)[::-1], phases)
    solvable = charts[example, -1, sizes - 1, 0] > -jnp.inf
    outputs = walk(traceback.Traceback(agenda, (slot, phase == 1), options, advance, solvable))

    codes = outputs[..., phases - 1 :: phases]
    item, width, start = jnp.unravel_index(jnp.maximum(codes, 0), (kinds, positions, positions))
    label = jnp.zeros_like(codes) if labels is None else outputs[..., ::phases]
    return Derivations(item, start, start + width, label, codes >= 0)


def placed(values: Array, places: Array, used: Array, blank: Array) -> Array:
    """`blank` [..., variables], with the `values` [..., slots] that are used at their `places`."""
    blank = jnp.broadcast_to(blank, (*values.shape[:-1], blank.shape[-1]))
    places = jnp.where(used, places, blank.shape[-1])
    return jnp.put_along_axis(
        blank, places, values.astype(blank.dtype), -1, inplace=False, mode="drop"
    )
