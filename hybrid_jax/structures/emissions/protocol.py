"""What a kind of emissions must supply, and the defaults for what it may leave out.

The optional members are `shapes(states)`, `check(x, names)`, `order`, and the pair `origin(x)` and
`shifted(offset)`. The functions below say what each is for.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax.errors import UserError

Shapes = dict[str, tuple[int, ...]]


class RefusedValue(UserError):
    """A value that the emissions cannot produce, for a caller who knows more of where it lies."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        return f"Row {self.row} of column {self.column} {self.problem}"


class Emissions(Protocol):
    """A pytree of parameters, such as a `NamedTuple`. This much is enough for inference."""

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one frame: () for a single value, or (columns,)."""

    def log_prob(self, x: Array) -> Float[Array, "frames states"]:
        """log p(frame | state) for x [frames, *event_shape], in which NaN is a missing value."""


class FittableEmissions(Emissions, Protocol):
    """Emissions that EM can fit, `generate` can draw from, and `bic` can count."""

    @property
    def free_parameters(self) -> int:
        """How many numbers a fit chooses."""

    def sample(self, key: PRNGKeyArray, states: Int[Array, " frames"]) -> Array:
        """A frame for each state of one sequence."""

    def statistics(self, x: Array, weights: Float[Array, "frames states"]) -> PyTree:
        """What `maximise` needs to know of the frames, weighted by each state's probability."""

    def maximise(self, statistics: PyTree, min_variance: Array, pseudocount: Array) -> Self:
        """The most likely parameters. `min_variance` has an entry for each column."""


def check_shapes(owner: object, wanted: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse any of the owner's arrays that does not have its `wanted` shape."""
    for name, shape in wanted.items():
        if (found := np.shape(getattr(owner, name))) != shape:
            raise UserError(f"{name} has shape {found}, which does not fit {shape}.")


def check_parameters(emissions: Emissions, states: int) -> None:
    """Refuse parameters whose shapes are not those that the emissions' `shapes` gives."""
    if hasattr(emissions, "shapes"):
        check_shapes(emissions, emissions.shapes(states))


def check_values(emissions: Emissions, x: NDArray[Any], names: Sequence[str]) -> None:
    """Refuse frames [frames, columns] that such emissions cannot produce, by their `check`."""
    check_finite(x, names)
    if hasattr(emissions, "check"):
        emissions.check(x, names)


def check_finite(x: NDArray[Any], names: Sequence[str]) -> None:
    """Refuse infinities, which no kind of emissions takes."""
    refuse(np.isinf(x), x, names, "which is not finite. A missing value is written as NaN")


def refuse(wrong: NDArray[np.bool_], x: NDArray[Any], names: Sequence[str], reason: str) -> None:
    """Name the first value that is `wrong`, if there is one."""
    if wrong.any():
        row, column = divmod(int(wrong.argmax()), wrong.shape[1])
        raise RefusedValue(row, names[column], f"holds {x[row, column]:g}, {reason}.")


def origin(emissions: Emissions, x: NDArray[Any]) -> NDArray[np.float64]:
    """What to subtract from each column before it is rounded to float32.

    A timestamp near 1.7e9 would otherwise be rounded to a multiple of 128.
    """
    return emissions.origin(x) if hasattr(emissions, "origin") else np.zeros(x.shape[-1])


def shifted(emissions: Emissions, offset: NDArray[np.float64]) -> Emissions:
    """The emissions of `x + offset`, worked out in float64."""
    return emissions.shifted(offset) if hasattr(emissions, "shifted") else emissions


def nearest_zero(points: ArrayLike) -> NDArray[np.float64]:
    """The value nearest to 0 in each column's range. Subtracting it makes no point larger."""
    rows = np.reshape(points, (-1, np.shape(points)[-1]))
    if not len(rows):
        return np.zeros(rows.shape[1])
    return np.clip(0, rows.min(0), rows.max(0)).astype(float)


def as_events(emissions: Emissions, x: Array, places: Int[Array, " frames"] | None = None) -> Array:
    """Frames [frames, columns] as `log_prob` and `statistics` take them.

    Emissions with an `order` get each frame with that many before it, latest first, and NaN for
    those before its sequence began. `places` gives each frame's index within its sequence.
    """
    if not emissions.event_shape:
        return x[:, 0]
    x = x.astype(jnp.result_type(jnp.float32, x, *jax.tree.leaves(emissions)))
    if not hasattr(emissions, "order"):
        return x
    if places is None:
        raise UserError("Autoregressive emissions cannot be combined with others or with inputs.")
    lags = range(emissions.order + 1)
    earlier = [jnp.where(places[:, None] >= lag, jnp.roll(x, lag, 0), jnp.nan) for lag in lags]
    return jnp.stack(earlier, 1)
