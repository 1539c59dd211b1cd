"""A search for a step that meets the strong Wolfe conditions (Nocedal and Wright 2006, 3.5).

Optax's zoom search does the same job, but it calls the objective in two places, and the first step
needs a third. XLA compiles each of those by itself, which for a CRF takes as long as training does.
This search calls the objective in one place. Its state is Optax's, so their checkpoints are alike.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

Objective = Callable[[PyTree], Float[Array, ""]]

_MOST_TRIALS = 20
_DECREASE = 1e-4  # the least share of the first slope's promise that a step must keep
_CURVATURE = 0.9  # the most of the first slope's size that may be left after a step
_ROUNDING = 1e-6  # values that differ by less than this share of themselves cannot be compared
_GROWTH = 2.0  # of the step, until one is too long
_MARGIN = 0.1  # the share of the interval, at each end, in which no step is tried


class _Point(NamedTuple):
    step: Array
    value: Array
    slope: Array


class _Search(NamedTuple):
    """A step that is good enough lies between `short` and `long`."""

    trials: Array
    done: Array
    short: _Point
    long: _Point
    kept: _Point  # the last point that lowered the objective enough, or else the start
    gradient: PyTree  # there


def _lowers_enough(start: _Point, here: _Point) -> Array:
    """Armijo's test, or where rounding hides the decrease, that of Hager and Zhang (2005)."""
    by_value = here.value <= start.value + _DECREASE * here.step * start.slope
    level = here.value <= start.value + _ROUNDING * abs(start.value)
    by_slope = level & (here.slope <= (2 * _DECREASE - 1) * start.slope)
    return (by_value | by_slope) & jnp.isfinite(here.value + here.slope)


def _between(short: _Point, long: _Point) -> Array:
    """The minimum of the parabola through both values and the first slope, kept off the ends."""
    width = long.step - short.step
    promised = -short.slope * width
    share = promised / (2 * (long.value - short.value + promised))
    return short.step + width * jnp.clip(jnp.nan_to_num(share), _MARGIN, 1 - _MARGIN)


def wolfe_search() -> optax.GradientTransformationExtraArgs:
    """Scales a direction of descent, and keeps the objective's value and gradient where it ends.

    Its `update` takes the `value` and the `grad` at the parameters, and the objective, `value_fn`.
    """

    def update(
        direction: PyTree,
        state: optax.ScaleByZoomLinesearchState,
        params: PyTree,
        *,
        value: Array,
        grad: PyTree,
        value_fn: Objective,
        **_: object,
    ) -> tuple[PyTree, optax.ScaleByZoomLinesearchState]:
        def point(step: Array, value: Array, gradient: PyTree) -> _Point:
            found = step, value, optax.tree.vdot(gradient, direction)
            return _Point(*(jnp.asarray(x, state.value.dtype) for x in found))

        def trial(search: _Search) -> _Search:
            longer = jnp.maximum(_GROWTH * search.short.step, 1)
            bounded = search.long.step < jnp.inf
            step = jnp.where(bounded, _between(search.short, search.long), longer)
            moved = optax.apply_updates(params, optax.tree.scale(step, direction))
            value, gradient = jax.value_and_grad(value_fn)(moved)
            here = point(step, value, gradient)
            lower = _lowers_enough(start, here)
            done = lower & (abs(here.slope) <= _CURVATURE * abs(start.slope))
            ends = optax.tree.where(
                lower & (here.slope < 0), (here, search.long), (search.short, here)
            )
            kept = optax.tree.where(lower, (here, gradient), (search.kept, search.gradient))
            return _Search(search.trials + 1, done, *ends, *kept)

        start = point(jnp.zeros(()), value, grad)
        unbounded = start._replace(step=start.step + jnp.inf)
        search = _Search(jnp.zeros((), int), jnp.array(False), start, unbounded, start, grad)
        search = jax.lax.while_loop(lambda x: ~x.done & (x.trials < _MOST_TRIALS), trial, search)
        ended = state._replace(
            learning_rate=search.kept.step, value=search.kept.value, grad=search.gradient
        )
        return optax.tree.scale(search.kept.step, direction), optax.tree.cast_like(ended, state)

    init = optax.scale_by_zoom_linesearch(_MOST_TRIALS).init
    return optax.GradientTransformationExtraArgs(init, update)
