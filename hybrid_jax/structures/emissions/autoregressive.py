"""Emissions in which each state is a linear regression on the frames before (Hamilton 1989)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from hybrid_jax.structures.emissions import normal
from hybrid_jax.structures.emissions.gaussian import Gaussian
from hybrid_jax.structures.emissions.normal import Moments
from hybrid_jax.structures.emissions.protocol import Shapes, nearest_zero, refuse

Windows = Float[Array, "frames window columns"]  # each frame, then the `order` before it

# Added to the regressors' correlations. It shortens a step, and leaves EM's fixed point as it is.
_RIDGE = 1e-6
_product = partial(jnp.einsum, precision="highest")


class Autoregressive(NamedTuple):
    """x[t] = biases + weights[0] @ x[t - 1] + weights[1] @ x[t - 2] + ... + Gaussian noise.

    The likelihood is conditional on each sequence's first `order` frames, which score 0 in every
    state.

    Attributes:
        weights: Each state's matrix for each earlier frame, [states, order, D, D].
        biases: [states, D].
        covariances: Of the noise: [states, D] for diagonal ones, or [states, D, D].

    >>> walk = Autoregressive(jnp.ones((1, 1, 1, 1)), jnp.zeros((1, 1)), jnp.ones((1, 1)))
    >>> round(float(hj.HMM([1.0], [[1.0]], walk).log_likelihood([7.0, 7.0])), 3)
    -0.919
    """

    weights: Float[Array, "states order columns columns"]
    biases: Float[Array, "states columns"]
    covariances: Float[Array, "states columns ..."]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.biases.shape[-1:]

    @property
    def order(self) -> int:
        """How many earlier frames a frame depends on."""
        return self.weights.shape[1]

    @property
    def free_parameters(self) -> int:
        return self.weights.size + self._noise.free_parameters

    @property
    def _noise(self) -> Gaussian:
        return Gaussian(self.biases, self.covariances)

    def shapes(self, states: int) -> Shapes:
        biases, covariances = self._noise.shapes(states).values()
        weights = (states, *self.weights.shape[1:2], biases[1], biases[1])
        return {"weights": weights, "biases": biases, "covariances": covariances}

    def check(self, x: NDArray[Any], names: Sequence[str]) -> None:
        reason = (
            "but later frames depend on it, so autoregressive emissions cannot integrate it out. "
            "Cut the sequence at its gaps, and give the pieces as a list"
        )
        refuse(np.isnan(x), x, names, reason)

    def origin(self, x: NDArray[Any]) -> NDArray[np.float64]:
        return nearest_zero(x)

    def shifted(self, offset: NDArray[np.float64]) -> Self:
        carried = np.asarray(self.weights, float).sum(1) @ offset
        biases: Any = np.asarray(self.biases, float) + (offset - carried)
        return self._replace(biases=biases)

    def _errors(self, x: Windows, weights: Array, bias: Array) -> Float[Array, "columns frames"]:
        x = jnp.nan_to_num(x)
        return x[:, 0].T - _product("lij,tlj->it", weights, x[:, 1:]) - bias[:, None]

    def log_prob(self, x: Windows) -> Float[Array, "frames states"]:
        def of_state(state: Autoregressive) -> Array:
            errors = self._errors(x, state.weights, state.biases)
            return normal.log_density(errors, jnp.ones(errors.shape, bool), state.covariances)

        return jnp.where(jnp.isnan(x[:, -1, :1]), 0, jax.lax.map(of_state, self).T)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " frames"]
    ) -> Float[Array, "frames columns"]:
        """The sequence starts as if it had stood at its first state's resting point."""

        def step(earlier: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            state, noise = inputs
            frame = _product("lij,lj->i", self.weights[state], earlier) + noise
            return jnp.concatenate([frame[None], earlier[:-1]]), frame

        decay = jnp.eye(self.biases.shape[1]) - self.weights[states[0]].sum(0)
        rest = jnp.linalg.lstsq(decay, self.biases[states[0]])[0]
        first = jnp.tile(rest.astype(self.biases.dtype), (self.order, 1))
        return jax.lax.scan(step, first, (states, self._noise.sample(key, states)))[1]

    def statistics(
        self, x: Windows, weights: Float[Array, "frames states"]
    ) -> tuple[Array, Array, Moments]:
        """Each state's least-squares change of weights and bias, and the errors that are left."""
        earlier = jax.lax.collapse(jnp.nan_to_num(x[:, 1:]), 1).T

        def of_state(arrays: tuple[Autoregressive, Array]) -> tuple[Array, Array, Moments]:
            state, weight = arrays
            errors = self._errors(x, state.weights, state.biases)
            share = weight[None] / jnp.maximum(weight.sum(), jnp.finfo(weight.dtype).tiny)
            centre = (earlier * share).sum(1)
            centred = earlier - centre[:, None]
            gram = _product("it,jt->ij", centred * share, centred)
            links = _product("it,jt->ij", centred * share, errors)
            # Regressors that vary by no more than their rounding explain nothing.
            variances = jnp.diagonal(gram)
            varies = variances > (2 * jnp.finfo(gram.dtype).eps * centre) ** 2
            scale = jnp.where(varies, jax.lax.rsqrt(jnp.where(varies, variances, 1)), 0)[:, None]
            correlations = scale * gram * scale.T + _RIDGE * jnp.eye(len(gram), dtype=gram.dtype)
            change = scale * jnp.linalg.solve(correlations, scale * links)
            left = errors - _product("ji,jt->it", change, centred)
            moments = normal.moments(left, jnp.ones(left.shape, bool), weight, state.covariances)
            by_lag = change.reshape(state.weights.shape).mT
            return by_lag, -_product("ji,j->i", change, centre), moments

        return jax.lax.map(of_state, (self, jnp.where(jnp.isnan(x[:, -1, :1]), 0, weights).T))

    def maximise(
        self, statistics: tuple[Array, Array, Moments], min_variance: Array, pseudocount: Array
    ) -> Self:
        weights, biases, moments = statistics
        noise = Gaussian(self.biases + biases, self.covariances)
        return type(self)(
            self.weights + weights, *noise.maximise(moments, min_variance, pseudocount)
        )
