"""Random factor graphs, with references that enumerate them."""

import numpy as np

from tests.enumeration import graph_case, normal


def random_graph(seed, variables=7):
    """Groups of one factor each, of arity 1 to 3, with a tenth of the entries forbidden."""
    rng = np.random.default_rng(seed)
    num_states = rng.integers(1, 4, variables).tolist()
    scopes = [[rng.choice(variables, n, replace=False).tolist()] for n in rng.integers(1, 4, 9)]
    shapes = [[num_states[v] for v in scope] for (scope,) in scopes]
    potentials = normal(seed, (1, variables, max(num_states)), *shapes)
    for table in potentials[1:]:
        table.reshape(-1)[1:][rng.random(table.size - 1) < 0.1] = -np.inf
    return graph_case(num_states, scopes, potentials)
