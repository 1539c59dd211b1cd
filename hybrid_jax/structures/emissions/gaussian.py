"""Gaussian emissions, and mixtures of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpy.typing import NDArray

from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.emissions import normal
from hybrid_jax.structures.emissions.discrete import Categorical, normalised
from hybrid_jax.structures.emissions.normal import Moments
from hybrid_jax.structures.emissions.protocol import Shapes, nearest_zero
from hybrid_jax.structures.logspace import log, logsumexp, softmax

_UNVISITED = 1e-10  # a state with less weight than this keeps its parameters
_FEW_COLUMNS = 8  # up to which writing each one out is ten times as fast, and as quick to compile


def _shapes(each: tuple[int, ...], means: Array, covariances: Array) -> Shapes:
    columns = means.shape[-1:] if means.ndim > len(each) else (1,)
    full = covariances.ndim > len(each) + 1
    return {"means": each + columns, "covariances": each + columns * (1 + full)}


class Gaussian(NamedTuple):
    """A vector of D numbers in each frame, with a normal distribution for each state.

    Attributes:
        means: [states, D].
        covariances: [states, D] for diagonal ones, or [states, D, D].

    >>> unit = Gaussian(jnp.zeros((1, 2)), jnp.ones((1, 2)))
    >>> round(float(unit.log_prob(jnp.array([[0.0, jnp.nan]]))[0, 0]), 3)
    -0.919
    """

    means: Float[Array, "states columns"]
    covariances: Float[Array, "states columns ..."]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.means.shape[-1:]

    @property
    def free_parameters(self) -> int:
        states, columns = self.means.shape
        return states * (columns + (columns * (columns + 1) // 2 if self._full else columns))

    @property
    def _full(self) -> bool:
        return self.covariances.ndim > self.means.ndim

    def shapes(self, states: int) -> Shapes:
        return _shapes((states,), self.means, self.covariances)

    def origin(self, x: NDArray[Any]) -> NDArray[np.float64]:
        return nearest_zero(self.means)

    def shifted(self, offset: NDArray[np.float64]) -> Self:
        return self._replace(means=np.asarray(self.means, float) + offset)  # type: ignore[arg-type]

    def _by_state(
        self, plain: Callable[..., PyTree], with_gaps: Callable[..., PyTree], x: Array, *each: Array
    ) -> PyTree:
        """Apply one of `normal`'s pairs of functions, a state at a time to stay in cache."""
        columns = x.T
        seen = ~jnp.isnan(columns)

        def over_states(function: Callable[..., PyTree]) -> PyTree:
            def of_state(arrays: tuple[Array, ...]) -> PyTree:
                mean, *others = arrays
                return function(jnp.where(seen, columns - mean[:, None], 0), seen, *others)

            return jax.lax.map(of_state, (self.means, *each, self.covariances))

        if not self._full:
            return over_states(plain)
        ways = partial(over_states, plain), partial(over_states, with_gaps)
        return jax.lax.cond(seen.all(), *ways)

    def log_prob(self, x: Float[Array, "frames columns"]) -> Float[Array, "frames states"]:
        if not self._full and x.shape[1] <= _FEW_COLUMNS:
            return normal.log_densities_by_column(x, self.means, self.covariances)
        return self._by_state(normal.log_density, normal.log_density_with_gaps, x).T

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " frames"]
    ) -> Float[Array, "frames columns"]:
        noise = jax.random.normal(key, (len(states), *self.event_shape), self.means.dtype)
        if self._full:
            root = jnp.linalg.cholesky(self.covariances)[states]
            return self.means[states] + (root * noise[:, None]).sum(-1)
        return self.means[states] + jnp.sqrt(self.covariances)[states] * noise

    def statistics(self, x: Array, weights: Float[Array, "frames states"]) -> Moments:
        return self._by_state(normal.moments, normal.moments_with_gaps, x, weights.T)

    def maximise(self, statistics: Moments, min_variance: Array, pseudocount: Array) -> Self:
        seen = statistics.counts > _UNVISITED
        counts = jnp.where(seen, statistics.counts, 1)
        move = jnp.where(seen, statistics.totals / counts, 0)
        if self._full:
            seen, squares = seen[..., None], statistics.squares / counts[..., None]
            covariances = squares - move[:, None] * move[..., None]
        else:
            squares = statistics.squares / counts
            covariances = squares - move**2
        means = self.means + move
        covariances = normal.floored(covariances, squares, means, min_variance)
        return type(self)(means, jnp.where(seen, covariances, self.covariances))


class GaussianMixture(NamedTuple):
    """A vector of D numbers in each frame, with a mixture of M normal distributions for each state.

    Attributes:
        weights: The share of each component, [states, M], with rows that sum to 1.
        means: [states, M, D].
        covariances: [states, M, D] for diagonal ones, or [states, M, D, D].

    >>> pair = GaussianMixture(jnp.full((1, 2), 0.5), jnp.zeros((1, 2, 1)), jnp.ones((1, 2, 1)))
    >>> round(float(pair.log_prob(jnp.zeros((1, 1)))[0, 0]), 3)
    -0.919
    """

    weights: Float[Array, "states components"]
    means: Float[Array, "states components columns"]
    covariances: Float[Array, "states components columns ..."]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.means.shape[-1:]

    @property
    def free_parameters(self) -> int:
        return Categorical(self.weights).free_parameters + self._components().free_parameters

    def shapes(self, states: int) -> Shapes:
        each = (states, *self.weights.shape[-1:])
        return {"weights": each} | _shapes(each, self.means, self.covariances)

    def origin(self, x: NDArray[Any]) -> NDArray[np.float64]:
        return nearest_zero(self.means)

    def shifted(self, offset: NDArray[np.float64]) -> Self:
        return self._replace(means=np.asarray(self.means, float) + offset)  # type: ignore[arg-type]

    def _components(self) -> Gaussian:
        return Gaussian(*(x.reshape(-1, *x.shape[2:]) for x in (self.means, self.covariances)))

    def _joint(self, x: Array) -> Float[Array, "frames states components"]:
        densities = self._components().log_prob(x).reshape(len(x), *self.weights.shape)
        return densities + with_rank(log(self.weights), 3)

    def log_prob(self, x: Float[Array, "frames columns"]) -> Float[Array, "frames states"]:
        return logsumexp(self._joint(x), -1)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " frames"]
    ) -> Float[Array, "frames columns"]:
        which, noise = jax.random.split(key)
        component = Categorical(self.weights).sample(which, states)
        return self._components().sample(noise, states * self.weights.shape[1] + component)

    def statistics(self, x: Array, weights: Float[Array, "frames states"]) -> Moments:
        shares = weights[..., None] * softmax(self._joint(x), -1)
        return self._components().statistics(x, jax.lax.collapse(shares, 1))

    def maximise(self, statistics: Moments, min_variance: Array, pseudocount: Array) -> Self:
        means, covariances = self._components().maximise(statistics, min_variance, pseudocount)
        counts = statistics.weight.reshape(self.weights.shape) + pseudocount
        return type(self)(
            normalised(counts, self.weights),
            means.reshape(self.means.shape),
            covariances.reshape(self.covariances.shape),
        )
