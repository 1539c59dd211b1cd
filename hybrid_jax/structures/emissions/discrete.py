"""Emissions of symbols, of counts, and of yes or no."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from hybrid_jax.structures.emissions.protocol import Shapes, refuse
from hybrid_jax.structures.logspace import log

_STIRLING_FROM = 10  # from this count on, two terms of the series are exact in float32


def normalised(counts: Array, otherwise: Array) -> Array:
    """Counts as probabilities over the last axis; `otherwise` in rows that were never counted."""
    return _ratio(counts, counts.sum(-1, keepdims=True), otherwise)


def _ratio(total: Array, count: Array, otherwise: Array) -> Array:
    return jnp.where(count > 0, total / jnp.where(count > 0, count, 1), otherwise)


def _not_whole_below(x: NDArray[Any], limit: float) -> NDArray[np.bool_]:
    """Every comparison with NaN is false, so missing values pass."""
    return (x < 0) | (x >= limit) | (x > np.floor(x))


def _weighted_sums(values: Array, weights: Array) -> Float[Array, "states columns"]:
    return jnp.matmul(weights.T, values.astype(weights.dtype), precision="highest")


class Categorical(NamedTuple):
    """One symbol in each frame: a whole number from 0.

    Attributes:
        probabilities: [states, symbols], with rows that sum to 1.

    >>> jnp.exp(Categorical(jnp.array([[0.0, 1.0]])).log_prob(jnp.array([0, 1, jnp.nan]))).T
    Array([[0., 1., 1.]], dtype=float32)
    """

    probabilities: Float[Array, "states symbols"]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def free_parameters(self) -> int:
        states, symbols = np.shape(self.probabilities)
        return states * (symbols - 1)

    def shapes(self, states: int) -> Shapes:
        return {"probabilities": (states, *self.probabilities.shape[-1:])}

    def check(self, x: NDArray[Any], names: Sequence[str]) -> None:
        symbols = self.probabilities.shape[1]
        reason = (
            f"but the model's symbols are 0..{symbols - 1}. A missing value is written as NaN, "
            "and `symbols` sets their number in a fit"
        )
        refuse(_not_whole_below(x, symbols), x, names, reason)

    def _indices(self, x: Array) -> Int[Array, " frames"]:
        """Past the table's end for anything that is not a symbol."""
        whole = (x >= 0) & (x == jnp.floor(x))
        return jnp.where(whole, x, self.probabilities.shape[1]).astype(int)

    def log_prob(self, x: Array) -> Float[Array, "frames states"]:
        scores = jnp.take(log(self.probabilities).T, self._indices(x), 0, mode="fill")
        return jnp.where(jnp.isnan(x)[:, None], 0, scores)

    def sample(self, key: PRNGKeyArray, states: Int[Array, " frames"]) -> Int[Array, " frames"]:
        return jax.random.categorical(key, jnp.log(self.probabilities)[states])

    def statistics(self, x: Array, weights: Float[Array, "frames states"]) -> Array:
        return jax.ops.segment_sum(weights, self._indices(x), self.probabilities.shape[1]).T

    def maximise(self, statistics: Array, min_variance: Array, pseudocount: Array) -> Self:
        return type(self)(normalised(statistics + pseudocount, self.probabilities))


def _log_poisson_at_own_rate(x: Array) -> Array:
    """log p(x) at the rate x, which is x log x - x - log x!, without subtracting large terms."""
    large = jnp.maximum(x, _STIRLING_FROM)
    series = -jnp.log(2 * math.pi * large) / 2 - 1 / (12 * large) + 1 / (360 * large**3)
    direct = x * jnp.log(jnp.maximum(x, 1)) - x - jnp.where(x > 1, jax.lax.lgamma(x + 1), 0)
    return jnp.where(x < _STIRLING_FROM, direct, series)


class Poisson(NamedTuple):
    """Counts, independent from column to column.

    Attributes:
        rates: The mean count in each state, [states, columns].

    >>> Poisson(jnp.array([[1.0], [2.0]])).log_prob(jnp.zeros((1, 1)))
    Array([[-1., -2.]], dtype=float32)
    """

    rates: Float[Array, "states columns"]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.rates.shape[1:2] or (1,)

    @property
    def free_parameters(self) -> int:
        return np.size(self.rates)

    def shapes(self, states: int) -> Shapes:
        return {"rates": (states, *self.event_shape)}

    def check(self, x: NDArray[Any], names: Sequence[str]) -> None:
        reason = "but Poisson emissions are whole numbers from 0"
        refuse(_not_whole_below(x, np.inf), x, names, reason)

    def log_prob(self, x: Float[Array, "frames columns"]) -> Float[Array, "frames states"]:
        seen, counts = ~jnp.isnan(x.T), jnp.nan_to_num(x.T)
        peak, positive = _log_poisson_at_own_rate(counts), jnp.maximum(counts, 1)

        def of_state(rates: Array) -> Array:
            # Written about the count itself, so that counts in the millions keep their accuracy.
            excess = rates[:, None] - counts
            near = abs(excess) < positive / 2
            log_ratio = jnp.where(
                near,
                jnp.log1p(jnp.where(near, excess, 0) / positive),
                log(rates)[:, None] - jnp.log(positive),
            )
            terms = counts * jnp.where(counts > 0, log_ratio, 0) - excess + peak
            return jnp.where(seen, terms, 0).sum(0)

        return jax.lax.map(of_state, self.rates).T

    def sample(self, key: PRNGKeyArray, states: Int[Array, " frames"]) -> Array:
        return jax.random.poisson(key, self.rates[states])

    def statistics(self, x: Array, weights: Float[Array, "frames states"]) -> tuple[Array, Array]:
        return _weighted_sums(jnp.nan_to_num(x), weights), _weighted_sums(~jnp.isnan(x), weights)

    def maximise(
        self, statistics: tuple[Array, Array], min_variance: Array, pseudocount: Array
    ) -> Self:
        total, count = statistics
        return type(self)(_ratio(total + pseudocount, count + pseudocount, self.rates))


class Bernoulli(NamedTuple):
    """Yes or no, as 1 or 0, independent from column to column.

    Attributes:
        probabilities: The probability of a 1 in each state, [states, columns].

    >>> jnp.exp(Bernoulli(jnp.array([[1.0], [0.0]])).log_prob(jnp.ones((1, 1))))
    Array([[1., 0.]], dtype=float32)
    """

    probabilities: Float[Array, "states columns"]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.probabilities.shape[1:2] or (1,)

    @property
    def free_parameters(self) -> int:
        return np.size(self.probabilities)

    def shapes(self, states: int) -> Shapes:
        return {"probabilities": (states, *self.event_shape)}

    def check(self, x: NDArray[Any], names: Sequence[str]) -> None:
        refuse(_not_whole_below(x, 2), x, names, "but Bernoulli emissions are 0 or 1")

    def log_prob(self, x: Float[Array, "frames columns"]) -> Float[Array, "frames states"]:
        def of_state(probabilities: Array) -> Array:
            yes, no = log(probabilities)[:, None], log(1 - probabilities)[:, None]
            return jnp.where(x.T == 1, yes, jnp.where(x.T == 0, no, 0)).sum(0)

        return jax.lax.map(of_state, self.probabilities).T

    def sample(self, key: PRNGKeyArray, states: Int[Array, " frames"]) -> Array:
        return jax.random.bernoulli(key, self.probabilities[states])

    def statistics(self, x: Array, weights: Float[Array, "frames states"]) -> tuple[Array, Array]:
        return _weighted_sums(x == 1, weights), _weighted_sums(x == 0, weights)

    def maximise(
        self, statistics: tuple[Array, Array], min_variance: Array, pseudocount: Array
    ) -> Self:
        yes, no = (count + pseudocount for count in statistics)
        share = _ratio(yes, yes + no, self.probabilities)
        below_one = 1 - jnp.finfo(share.dtype).eps  # rounding must not rule out what was counted
        return type(self)(jnp.where(no > 0, jnp.minimum(share, below_one), share))
