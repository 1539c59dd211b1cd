"""A Bayesian network's tables from rows of data: by counting, and by EM where cells are missing."""

import numpy as np

from hybrid_jax.structures.networks.inference import expected_counts
from hybrid_jax.structures.networks.model import (
    MISSING,
    Factor,
    Floats,
    Model,
    States,
    log,
    observed,
)

# EM never revives a probability of 0, and never tells apart two hidden states that start alike. So
# it starts from the model's own tables, mixed with this much of random ones.
_NOISE = 0.25


def _frequencies(counts: Floats) -> Floats:
    """Each row over its total. A row that was never seen is uniform."""
    counts = np.where(counts.sum(-1, keepdims=True) > 0, counts, 1)
    return counts / counts.sum(-1, keepdims=True)


def fit(model: Model, data: States, pseudocount: float, iterations: int, tolerance: float) -> Model:
    """The model with new tables (Lauritzen 1995). One on which no cell bears stays as it is."""
    variables = model.bearing_on(observed(data))
    scopes = [model.factors[v].scope for v in variables]

    def with_tables(tables: list[Floats]) -> Model:
        new = dict(zip(variables, map(Factor, scopes, map(log, tables)), strict=True))
        return model._replace(factors=[new.get(v, x) for v, x in enumerate(model.factors)])

    generator = np.random.default_rng(0)
    own = (np.exp(model.factors[v].table) for v in variables)
    tables = [(1 - _NOISE) * x + _NOISE * _frequencies(generator.random(x.shape)) for x in own]
    if (data[:, variables] == MISSING).any():
        rows, repeats = np.unique(data, axis=0, return_counts=True)
    else:
        rows, repeats, iterations = data, np.ones(len(data), int), 1
    previous = -np.inf
    for _ in range(iterations):
        current = with_tables(tables)
        counts, objective = expected_counts(current, rows, repeats.astype(float), scopes)
        if pseudocount:
            objective += pseudocount * sum(current.factors[v].table.sum() for v in variables)
        tables = [_frequencies(x + pseudocount) for x in counts]
        if objective - previous <= tolerance * len(data):
            break
        previous = objective
    return with_tables(tables)
