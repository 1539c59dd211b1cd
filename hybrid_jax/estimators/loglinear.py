"""Maximum likelihood for MRFs and CRFs whose potentials are weighted sums of features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.estimators.optimizers import minimize
from hybrid_jax.estimators.tables import checked_labels
from hybrid_jax.structures import checks, queries
from hybrid_jax.structures.factor_graph import FactorGraph, Factors
from hybrid_jax.structures.logspace import log, zero_forbidden

_LEAST_SUM = 1e-30  # of the features, so that GIS does not divide by 0 if all of them are 0


@jax.tree_util.register_pytree_node_class
class LogLinear:
    """A factor graph whose log-potentials are `features @ weights`, for one weight vector [D].

    Args:
        num_states: The number of states of each variable.
        features: A pair (scopes, array) for each group of factors. The array broadcasts to
            [..., F, K_1, ..., K_arity, D]. With a leading axis of examples, the model is a CRF.

    >>> coin = LogLinear([2], [([[0]], np.array([[0.0], [1.0]]))])
    >>> coin.graph(coin.zeros()).shape
    (1, 2)
    """

    def __init__(
        self,
        num_states: Sequence[int],
        features: Sequence[
            tuple[jax.typing.ArrayLike | Sequence[Sequence[int]], jax.typing.ArrayLike]
        ],
    ) -> None:
        arrays = checks.as_numbers(*(array for _, array in features))
        if len(sizes := {array.shape[-1:] for array in arrays}) != 1 or () in sizes:
            shapes = [array.shape for array in arrays]
            raise ValueError(f"features has the shapes {shapes}, which must end in one size.")
        self.num_states = tuple(np.asarray(num_states).tolist())
        self.groups = [Factors(x, array) for (x, _), array in zip(features, arrays, strict=True)]
        jax.eval_shape(self.graph, self.zeros())

    def zeros(self) -> Float[Array, " features"]:
        """The weights of the uniform distribution."""
        first = jnp.asarray(self.groups[0].log_potentials)
        return jnp.zeros(first.shape[-1], first.dtype)

    def graph(self, weights: ArrayLike) -> FactorGraph:
        """The distribution. A weight of -inf forbids its feature."""
        weights = jnp.asarray(weights)
        checks.batch_shape("weights", weights.shape, (), self.zeros().shape, exact=True)

        def potentials(features: Array) -> Array:
            banned = jnp.matmul(abs(features), jnp.isneginf(weights).astype(features.dtype)) > 0
            scores = jnp.matmul(features, zero_forbidden(weights), precision="highest")
            return jnp.where(banned, -jnp.inf, scores)

        return FactorGraph(self.num_states, jax.tree.map(potentials, self.groups))

    def tree_flatten(self) -> tuple[list[Factors], tuple[int, ...]]:
        return self.groups, self.num_states

    @classmethod
    def tree_unflatten(cls, num_states: tuple[int, ...], groups: Any) -> "LogLinear":
        self = object.__new__(cls)
        self.num_states, self.groups = num_states, list(groups)
        return self


class WeightFit(NamedTuple):
    """What `gis` and `fit_loglinear` return.

    Attributes:
        weights: The fitted weights [D].
        log_likelihoods: The mean log-likelihood, less any penalty, at first and after each step.
    """

    weights: Float[Array, " features"]
    log_likelihoods: NDArray[np.float64]


def _examples(model: LogLinear, labels: ArrayLike) -> NDArray[np.int32]:
    """The labels, checked. Broadcast against a CRF's features, they would pair up wrongly."""
    labels = checked_labels(model.num_states, labels)
    batch = jax.eval_shape(model.graph, model.zeros()).shape[:-2]
    if batch not in ((), (1,), (len(labels),)):
        raise ValueError(
            f"features has the batch shape {batch}, but labels has {len(labels)} rows."
        )
    return labels


@jax.jit
def _counts(model: LogLinear, weights: Array, labels: Array) -> tuple[Array, Array, Array]:
    """The mean log-likelihood, and the features' mean in the data and under the model."""
    zeros, graph = model.zeros(), model.graph(weights)

    def tilted(step: Array) -> FactorGraph:  # so that a weight of -inf still has a derivative
        return graph.add_factors(model.graph(step).tables)

    observed = jax.grad(lambda step: queries.score(model.graph(step), labels).mean())(zeros)
    total, expected = jax.value_and_grad(lambda step: tilted(step).log_partition().mean())(zeros)
    return queries.score(graph, labels).mean() - total, observed, expected


def gis(
    model: LogLinear, labels: ArrayLike, *, iterations: int = 2000, tolerance: float = 1e-4
) -> WeightFit:
    """Fit weights by generalised iterative scaling (Darroch and Ratcliff 1972).

    Each step adds log(observed / expected) / C to a feature's weight, where C is the largest sum
    of all the features in any assignment.

    Args:
        model: A model whose features are all finite and at least 0.
        labels: The observed states, [examples, variables].
        iterations: The most steps to take.
        tolerance: Stop once each feature's observed and expected means are this close.

    Returns:
        The weights, and the log-likelihood at each step.

    >>> coin = LogLinear([2], [([[0]], np.array([[0.0], [1.0]]))])
    >>> round(float(np.exp(gis(coin, [[0], [1], [1], [1]]).weights[0])), 1)
    3.0
    """
    labels, weights = _examples(model, labels), model.zeros()
    if not all(((x >= 0) & (x < np.inf)).all() for x in map(np.asarray, jax.tree.leaves(model))):
        raise ValueError("gis needs finite features of 0 or more. fit_loglinear takes any sign.")
    everything = model.graph(weights + 1)
    most = max(float(queries.score(everything, queries.argmax(everything)).max()), _LEAST_SUM)

    @jax.jit
    def scale(weights: Array, observed: Array, expected: Array) -> Array:
        # A feature that no assignment has, or that is forbidden already, is left as it is.
        return weights + jnp.where(expected > 0, (log(observed) - log(expected)) / most, 0)

    history = []
    for iteration in range(iterations + 1):
        likelihood, observed, expected = _counts(model, weights, labels)
        history.append(float(likelihood))
        if abs(np.subtract(observed, expected)).max() <= tolerance or iteration == iterations:
            break
        weights = scale(weights, observed, expected)
    return WeightFit(weights, np.array(history))


def fit_loglinear(
    model: LogLinear,
    labels: ArrayLike,
    optimizer: optax.GradientTransformation | None = None,
    *,
    l2: float = 0.0,
    iterations: int = 200,
    tolerance: float = 1e-4,
) -> WeightFit:
    """Fit weights by following the gradient of the likelihood.

    Args:
        model: The model, whose features may have any sign.
        labels: The observed states, [examples, variables].
        optimizer: Any Optax optimiser; by default L-BFGS.
        l2: This times the weights' squared norm is added to the loss summed over the examples.
        iterations: The most steps to take.
        tolerance: Stop once the gradient's norm is below this.

    Returns:
        The weights, and the log-likelihood at each step.

    >>> coin = LogLinear([2], [([[0]], jnp.array([[0.0], [1.0]]))])
    >>> round(float(jnp.exp(fit_loglinear(coin, [[0], [1], [1], [1]]).weights[0])), 2)
    3.0
    """
    labels = _examples(model, labels)
    if not 0 <= l2 < np.inf:
        raise ValueError(f"l2 must be finite and at least 0, not {l2}.")

    def loss(weights: Array, model: LogLinear, labels: Array) -> Array:
        penalty = l2 * (weights**2).sum() / len(labels)
        return penalty - queries.log_prob(model.graph(weights), labels).mean()

    weights, values = minimize(
        loss,
        model.zeros(),
        optimizer,
        args=(model, labels),
        iterations=iterations,
        tolerance=tolerance,
    )
    return WeightFit(weights, -values)
