"""Every objective's value and gradient against enumeration."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import hybrid_jax as hj
from tests.enumeration import (
    MAIN_CASES,
    chain_case,
    close,
    flat,
    get_case,
    normal,
    semi_markov_case,
)


def nll(r, gold, cost):
    return r.log_partition - r.scores[gold], r.mean - r.features[gold]


def hinge(r, gold, cost):
    augmented = r.scores + r.losses(cost)[:, gold]
    return augmented.max() - r.scores[gold], r.features[augmented.argmax()] - r.features[gold]


def softmax_margin(r, gold, cost):
    augmented = r.scores + r.losses(cost)[:, gold]
    return logsumexp(augmented) - r.scores[gold], softmax(augmented) @ r.features - r.features[gold]


def risk(r, gold, cost):
    losses = r.losses(cost)[:, gold]
    return r.p @ losses, r.covariance(losses)


def soft_mbr(r, gold, cost, temperature=0.5):
    losses = r.losses(cost)
    q = softmax(np.where(r.allowed, -losses @ r.p / temperature, -np.inf))
    value = q @ losses[:, gold]
    return value, r.covariance(-(q * (losses[:, gold] - value)) @ losses / temperature)


def given(r, chosen):
    """-log p(the chosen labellings), and its gradient."""
    scores = np.where(chosen, r.scores, -np.inf)
    return r.log_partition - logsumexp(scores), r.mean - softmax(scores) @ r.features


def marginal_nll(r, gold, cost):
    value, gradient = 0, 0
    for t in np.flatnonzero(r.kept):
        label = r.labellings[gold, t]
        term = given(r, r.labellings[:, t] == label)
        value, gradient = value + cost[0, label] * term[0], gradient + cost[0, label] * term[1]
    return value, gradient


def partial_nll(r, gold, cost):
    return given(r, (r.labellings[:, ::2] == r.labellings[gold, ::2]).all(1))


def every_other_label(labels, size):
    return (labels[..., None] == np.arange(size)) | (np.arange(labels.shape[-1]) % 2 == 1)[:, None]


OURS = {
    nll: lambda p, y, cost: hj.losses.nll(p, y),
    hinge: hj.losses.hinge,
    softmax_margin: hj.losses.softmax_margin,
    risk: hj.losses.risk,
    soft_mbr: lambda p, y, cost: hj.losses.soft_mbr(p, y, cost, temperature=0.5),
    marginal_nll: lambda p, y, cost: hj.losses.marginal_nll(p, y, weights=cost[0]),
    partial_nll: lambda p, y, cost: hj.losses.partial_nll(p, every_other_label(y, len(cost))),
}


def check(case, objective, labels):
    size = case.references[0].size
    cost = abs(normal(3, (size, size))[0])

    def total(potentials):
        values = OURS[objective](case.build(*potentials), labels, cost)
        return values.sum(), values

    gradient, values = jax.jit(jax.grad(total, has_aux=True))(case.potentials)
    pairs = zip(case.references, np.maximum(labels, -1), strict=True)
    expected = [objective(r, r.index(y), cost) for r, y in pairs]
    close(values, [value for value, _ in expected], 2e-4)
    close(flat(gradient), sum(gradient for _, gradient in expected), 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("objective", OURS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("name", MAIN_CASES)
def test_value_and_gradient(name, objective):
    check(get_case(name), objective, get_case(name).some_labels())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "objective"),
    [
        ("non-projective", marginal_nll),
        ("non-projective", partial_nll),
        ("projective", hinge),
        ("span-tree", partial_nll),
        ("span-tree", softmax_margin),
    ],
)
def test_value_and_gradient_on_trees(name, objective):
    check(get_case(name), objective, get_case(name).some_labels())


@pytest.mark.parametrize("semi_markov", [False, True])
def test_marginal_nll_is_exact_where_the_marginal_underflows(semi_markov):
    first, *rest = normal(0, (1, 3, 2, 2) if semi_markov else (1, 3, 2), (2, 2), 2, 2)
    first[..., 0] -= 300
    case = semi_markov_case((first, *rest), [3]) if semi_markov else chain_case((first, *rest))
    check(case, marginal_nll, np.zeros((1, 3), int))


def sampled_risk(p, labels):
    return hj.losses.sampled_risk(jax.random.key(0), p, labels, hj.mbr.edit_distance, 2)


def k_best_risk(p, labels):
    return hj.losses.k_best_risk(p, labels, hj.mbr.edit_distance, 2)


EXACT = "nll", "hinge", "softmax_margin", "risk", "soft_mbr", "marginal_nll"


@pytest.mark.slow
@pytest.mark.parametrize("loss", [*map(vars(hj.losses).get, EXACT), sampled_risk, k_best_risk])
def test_forbidden_and_out_of_range_labels(loss):
    unary, pairwise = normal(0, (4, 2, 2), (2, 2))
    pairwise[0, 1] = unary[2] = -np.inf
    labels = np.array([[0, 0], [0, 1], [0, 0], [0, 2]])

    def total(unary):
        values = loss(hj.Chain(unary, pairwise), labels)
        return values.sum(), values

    gradient, values = jax.jit(jax.grad(total, has_aux=True))(unary)
    assert np.isfinite(values[0]) and (values[1:3] == np.inf).all() and np.isnan(values[3])
    assert np.isfinite(gradient[0]).all() and not gradient[1:3].any()


def test_the_default_cost_counts_wrong_labels():
    case = get_case("chain")
    for loss in hj.losses.hinge, hj.losses.risk:
        labels = case.some_labels()
        close(loss(case.structure, labels), loss(case.structure, labels, 1 - np.eye(3)))


def test_cold_soft_mbr_is_the_decoders_loss():
    case = get_case("chain")
    p, labels = case.structure, case.some_labels()
    wrong = ((hj.mbr.hamming(p) != labels) & (labels >= 0)).sum(1)
    close(hj.losses.soft_mbr(p, labels, temperature=1e-4), wrong, 1e-3)


def test_labels_may_have_more_batch_axes_than_the_structure():
    p = hj.Chain(*normal(0, (3, 2), (2, 2)))
    labels = np.array([[0, 1, 0], [1, 1, 1]])
    for loss in hj.losses.nll, hj.losses.risk:
        close(loss(p, labels), [loss(p, y) for y in labels])


def test_a_cost_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"cost has shape \(2, 3\).*\(3, 3\)"):
        hj.losses.risk(get_case("chain").structure, np.zeros(5, int), np.zeros((2, 3)))
