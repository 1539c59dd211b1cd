"""Emissions of mixed kinds, for a table whose columns are readings, counts and categories."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.structures.emissions import protocol


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Independent:
    """Groups of columns that are independent given the state, each with emissions of its own.

    Args:
        parts: the emissions of each group.
        columns: for each part, the indices of its columns. Every column belongs to one part.

    >>> coin = hj.emissions.Bernoulli(jnp.ones((1, 1)))
    >>> count = hj.emissions.Poisson(jnp.ones((1, 1)))
    >>> Independent([coin, count], [[1], [0]]).log_prob(jnp.array([[0.0, 1.0]]))
    Array([[-1.]], dtype=float32)
    """

    parts: Sequence[Any]
    columns: Sequence[Sequence[int]] = dataclasses.field(metadata={"static": True})

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        object.__setattr__(self, "columns", tuple(tuple(map(int, own)) for own in self.columns))

    def _groups(self) -> Iterator[tuple[Any, NDArray[np.int64]]]:
        return zip(self.parts, map(np.array, self.columns), strict=True)

    def _in_table_order(self) -> NDArray[np.int64]:
        """The indices that take the parts' columns, side by side, to their places in the table."""
        return np.argsort(np.concatenate(self.columns))

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (sum(map(len, self.columns)),)

    @property
    def free_parameters(self) -> int:
        return sum(part.free_parameters for part in self.parts)

    def shapes(self, states: int) -> protocol.Shapes:
        """It has no arrays of its own, so this checks the parts and their columns."""
        for part in self.parts:
            protocol.check_parameters(part, states)
        sizes = [math.prod(part.event_shape) for part in self.parts]
        listed = sorted(column for own in self.columns for column in own)
        if sizes != list(map(len, self.columns)) or listed != list(range(sum(sizes))):
            raise UserError(
                f"columns is {self.columns}, but must list each of 0..{sum(sizes) - 1} once, in "
                f"groups of sizes {sizes}."
            )
        return {}

    def check(self, x: NDArray[Any], names: Sequence[str]) -> None:
        for part, own in self._groups():
            protocol.check_values(part, x[:, own], [names[column] for column in own])

    def origin(self, x: NDArray[Any]) -> NDArray[np.float64]:
        origins = [protocol.origin(part, x[:, own]) for part, own in self._groups()]
        return np.concatenate(origins)[self._in_table_order()]

    def shifted(self, offset: NDArray[np.float64]) -> Self:
        parts = [protocol.shifted(part, offset[own]) for part, own in self._groups()]
        return type(self)(parts, self.columns)

    def log_prob(self, x: Float[Array, "frames columns"]) -> Float[Array, "frames states"]:
        first, *others = (
            part.log_prob(protocol.as_events(part, x[:, own])) for part, own in self._groups()
        )
        return sum(others, first)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " frames"]
    ) -> Float[Array, "frames columns"]:
        keys = jax.random.split(key, len(self.parts))
        drawn = [part.sample(key, states) for part, key in zip(self.parts, keys, strict=True)]
        return jnp.column_stack(drawn).astype(float)[:, self._in_table_order()]

    def statistics(self, x: Array, weights: Float[Array, "frames states"]) -> list[PyTree]:
        return [
            part.statistics(protocol.as_events(part, x[:, own]), weights)
            for part, own in self._groups()
        ]

    def maximise(self, statistics: list[PyTree], min_variance: Array, pseudocount: Array) -> Self:
        floor = jnp.broadcast_to(min_variance, self.event_shape)
        parts = [
            part.maximise(found, floor[own], pseudocount)
            for (part, own), found in zip(self._groups(), statistics, strict=True)
        ]
        return type(self)(parts, self.columns)
