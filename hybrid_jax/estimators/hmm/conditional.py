"""Training an HMM whose parameters come from a network or from covariates, without labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optax
from jaxtyping import Array, PyTree

from hybrid_jax.estimators.hmm.em import Fit
from hybrid_jax.estimators.optimizers import minimize
from hybrid_jax.structures.hmm import HMM, ConditionalHMM
from hybrid_jax.structures.hmm.columns import Columns, as_table
from hybrid_jax.structures.hmm.sequences import (
    Lengths,
    Observations,
    as_array,
    entries,
    pads_single_values,
)


def fit_conditional_hmm(
    build: Callable[[PyTree, Array], HMM],
    params: PyTree,
    observations: Observations,
    inputs: Observations,
    lengths: Lengths = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    iterations: int = 200,
    tolerance: float = 1e-4,
) -> Fit[ConditionalHMM]:
    """Maximise log p(observations | inputs) by its exact gradient, with the states summed out.

    Every step sees all the data. For minibatches, differentiate `ConditionalHMM.log_likelihood`.

    Args:
        build: `build(params, inputs)` gives the `HMM` for one frame's inputs [features].
        params: where to start. The states must differ in it, or no gradient will part them.
        observations: as for `fit_hmm`.
        inputs: each frame's covariates, in the same form as the observations.
        lengths: for a padded batch, or for rows end to end.
        optimizer: any Optax transformation; by default L-BFGS.
        iterations: the most steps to take.
        tolerance: stop when the gradient of the mean over frames has a norm below this.

    Returns:
        The model, and the total log-likelihood at the start and after each step.

    >>> def build(log_slope, inputs):
    ...     return hj.HMM([1.0], [[1.0]], hj.emissions.Poisson(jnp.exp(log_slope) * inputs[None]))
    >>> model, _ = fit_conditional_hmm(build, 0.0, [3, 6, 9], inputs=[1.0, 2.0, 3.0])
    >>> round(float(jnp.exp(model.params)), 2)
    3.0
    """
    listed = entries(inputs)
    shape = np.shape(as_array(inputs if listed is None else max(listed, key=len)))
    single = len(shape) == 1 or (listed is None and pads_single_values(shape, lengths))
    features = 1 if single else shape[-1]
    model = ConditionalHMM(build, params, features, _columns(observations), _columns(inputs))
    sequences = model.read(observations, inputs, lengths).end_to_end()
    frames = len(sequences.values)

    def loss(params: PyTree, batches: list[tuple[Any, Any]]) -> Array:
        chains = (model.with_params(params).chain(*batch) for batch in batches)
        return -sum(chain.log_partition().sum() for chain in chains) / frames  # type: ignore[return-value]

    batches = [(table, sizes) for _, table, sizes in sequences.batches(rounded=False)]
    found = minimize(
        loss, params, optimizer, args=(batches,), iterations=iterations, tolerance=tolerance
    )
    return Fit(model.with_params(found.params), -frames * found.values)


def _columns(sequences: Observations) -> Columns | None:
    """The columns of a table, or of the first in a list, if their names tell them apart."""
    first, *_ = entries(sequences) or [sequences]
    table = as_table(first)
    if table is None or not table.columns.is_unique:
        return None
    return Columns.of([table], [False] * table.shape[1])
