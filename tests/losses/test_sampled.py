"""The risks under a loss on whole labellings, and their gradients, against enumeration."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

import hybrid_jax as hj
from tests.enumeration import close, flat, get_case

KEY = jax.random.key(0)
OFFSET = 100  # a baseline that did not cancel this would drown the gradient


def lopsided(predicted, true):
    return OFFSET + ((predicted > true).sum(-1) + 2 * (predicted < true).sum(-1)) ** 1.5


def table(r, labels):
    return lopsided(r.labellings, np.maximum(labels, -1)) * r.kept.any()


def value_and_gradient(case, objective):
    def total(potentials):
        values = objective(case.build(*potentials))
        return values.sum(), values

    gradient, values = jax.jit(jax.grad(total, has_aux=True))(case.potentials)
    return values, flat(gradient)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chain", "semi-markov"])
def test_sampled_risk_is_unbiased_even_with_two_samples(name):
    case = get_case(name)
    labels = case.some_labels()
    repeated = np.broadcast_to(labels, (8000, *labels.shape))
    values, gradient = value_and_gradient(
        case, lambda p: hj.losses.sampled_risk(KEY, p, repeated, lopsided, 2).mean(0)
    )
    pairs = [(r, table(r, y)) for r, y in zip(case.references, labels, strict=True)]
    np.testing.assert_allclose(values, [r.p @ losses for r, losses in pairs], atol=0.15)
    expected = sum(r.covariance(losses) for r, losses in pairs)
    assert values[-1] == 0 and np.linalg.norm(gradient - expected) < 0.06 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["chain", "semi-markov"])
def test_k_best_risk(name):
    case, k = get_case(name), 6
    labels = case.some_labels()
    values, gradient = value_and_gradient(
        case, lambda p: hj.losses.k_best_risk(p, labels, lopsided, k)
    )
    expected = 0
    for r, y, value in zip(case.references, labels, values, strict=True):
        best = np.argsort(-r.scores)[:k]
        q, losses = softmax(r.scores[best]), table(r, y)[best]
        close(value, q @ losses)
        expected += (q * (losses - q @ losses)) @ r.features[best]
    close(gradient, expected, 2e-4)


def test_one_sample_is_refused():
    with pytest.raises(ValueError, match="at least 2"):
        hj.losses.sampled_risk(KEY, get_case("chain").structure, np.zeros(5, int), lopsided, 1)
