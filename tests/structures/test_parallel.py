"""The chain by associative scans, in several blocks, against enumeration and the other path."""

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures.backends import parallel
from tests.enumeration import close, flat, get_case, normal


@pytest.mark.parametrize("name", ["parallel", "parallel-per-edge"])
def test_it_equals_enumeration_to_second_order(name, monkeypatch):
    monkeypatch.setattr(parallel, "BUDGET", 2 * 5 * 3**3)  # blocks of two positions
    case = get_case(name)
    direction = normal(5, *(x.shape for x in case.potentials))
    gradient = jax.grad(lambda x: case.build(*x).log_partition().sum())

    @jax.jit
    def answers(x, v):
        return (
            case.build(*x).log_partition(),
            case.build(*x).argmax(),
            jax.jvp(gradient, (x,), (v,)),
        )

    total, best, (first, second) = answers(case.potentials, direction)
    close(total, [r.log_partition for r in case.references])
    np.testing.assert_array_equal(best, [r.labellings[r.scores.argmax()] for r in case.references])
    close(flat(first), sum(r.mean for r in case.references))
    close(flat(second), sum(r.covariance(r.features @ flat(direction)) for r in case.references))


@pytest.mark.slow
def test_long_left_to_right_dead_and_invalid_chains_agree_with_the_sequential_path():
    unary, pairwise = normal(0, (4, 100_000, 3), (4, 1, 3, 3))
    pairwise[1, 0][np.tril_indices(3, -1)] = -np.inf
    unary[0, 5], unary[2, 777], unary[3, 9, 1] = unary[0, 5] + 1e6, -np.inf, np.nan

    @jax.jit
    def answers(p):
        return p.log_partition(), p.marginals(), p.argmax()

    ours, theirs = (
        answers(hj.Chain(unary, pairwise, algorithm=x)) for x in ("parallel", "sequential")
    )
    np.testing.assert_allclose(ours[0], theirs[0], 1e-5)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)
    np.testing.assert_array_equal(ours[2], theirs[2])
