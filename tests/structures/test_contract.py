"""Every query, on every structure and code path, against enumeration."""

import itertools

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures import backends
from tests.enumeration import ALL_CASES, MAIN_CASES, TREE_CASES, close, flat, get_case, normal


@pytest.fixture(params=ALL_CASES + TREE_CASES)
def case(request):
    return get_case(request.param)


@pytest.mark.parametrize("name", [name for name in ALL_CASES if name not in MAIN_CASES[2:]])
def test_the_cases_take_the_path_that_they_are_named_for(name):
    certified = jax.jit(lambda t: backends.run("chain_posterior", t).is_scaled.all())
    assert certified(get_case(name).structure._trellis()) == ("fallback" not in name)


def test_log_partition_and_marginals(case):
    close(hj.log_partition(case.structure), [r.log_partition for r in case.references])
    marginals = np.asarray(hj.marginals(case.structure))
    close(marginals, [r.marginals for r in case.references])
    assert not marginals[np.array([r.marginals == 0 for r in case.references])].any()


def test_first_and_second_derivatives(case):
    direction = normal(5, *(x.shape for x in case.potentials))
    gradient = jax.grad(lambda x: hj.log_partition(case.build(*x)).sum())
    first, second = map(
        flat, jax.jit(lambda x, v: jax.jvp(gradient, (x,), (v,)))(case.potentials, direction)
    )
    close(first, sum(r.mean for r in case.references))
    close(second, sum(r.covariance(r.features @ flat(direction)) for r in case.references))
    impossible = sum(r.allowed @ r.features for r in case.references) == 0
    assert impossible.any() and not first[impossible].any() and not second[impossible].any()


def test_score_of_every_labelling(case):
    count = max(len(r.labellings) for r in case.references)
    labels = np.stack([np.resize(r.labellings, (count, len(r.kept))) for r in case.references], 1)
    close(
        hj.score(case.structure, labels),
        np.stack([np.resize(r.scores, count) for r in case.references], 1),
    )


def test_argmax(case):
    labels = hj.argmax(case.structure)
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(
        labels, [r.labellings[r.scores.argmax()] for r in case.references]
    )


def test_top_k(case):
    labels, scores = map(np.asarray, hj.top_k(case.structure, 30))
    for b, r in enumerate(case.references):
        count = min(r.allowed.sum(), 30)
        found = [r.index(y) for y in labels[:count, b]]
        assert len(set(found)) == count
        close(r.scores[found], np.sort(r.scores)[::-1][:count])
        close(scores[:count, b], r.scores[found])
        assert (labels[count:, b] == -1).all() and (scores[count:, b] == -np.inf).all()


@pytest.mark.slow
def test_samples_follow_the_distribution(case):
    n = 5000
    samples = np.asarray(hj.sample(jax.random.key(0), case.structure, n))
    for b, r in enumerate(case.references):
        counts = (samples[:, b, None] == r.labellings).all(-1).sum(0)
        assert counts[r.allowed].sum() == n
        assert (abs(counts - n * r.p) <= 4.5 * np.sqrt(n * r.p * (1 - r.p)) + 2).all()


@pytest.mark.slow
def test_entropy_and_its_gradient(case):
    surprise = [np.where(r.allowed, r.log_partition - r.scores, 0) for r in case.references]
    pairs = list(zip(case.references, surprise, strict=True))
    close(hj.entropy(case.structure), [r.p @ s for r, s in pairs], 2e-4)
    close(case.gradient(hj.entropy), sum(r.covariance(s) for r, s in pairs), 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", MAIN_CASES + TREE_CASES)
def test_kl_divergence(name):
    case = get_case(name)
    other = normal(7, *(x.shape for x in case.potentials))
    expected = []
    for r in case.references:
        scores = r.features @ flat(other)
        log_ratio = (r.scores - r.log_partition) - (scores - np.logaddexp.reduce(scores))
        expected.append(r.p @ np.where(r.allowed, log_ratio, 0))
    p, q = case.structure, case.build(*other)
    close(hj.kl_divergence(p, q), expected, 2e-4)
    close(hj.kl_divergence(p, p), 0)
    reverse = np.asarray(hj.kl_divergence(q, p))
    np.testing.assert_array_equal(reverse == np.inf, [not r.allowed.all() for r in case.references])


@pytest.mark.parametrize("name", ["chain", "chain-fallback", "table-per-edge"])
def test_edge_marginals(name):
    case = get_case(name)
    for edges, r in zip(hj.edge_marginals(case.structure), case.references, strict=True):
        expected, kept = np.zeros(edges.shape), np.flatnonzero(r.kept)
        for s, t in itertools.pairwise(kept):
            expected[t - 1] = np.einsum("n,ni,nj->ij", r.p, r.one_hot[:, s], r.one_hot[:, t])
        close(edges, expected)


@pytest.mark.parametrize("name", MAIN_CASES + TREE_CASES)
def test_nan_and_dead_examples_leave_the_others_alone(name):
    case = get_case(name)
    first = case.potentials[0].copy()
    first[1, 1], first[2] = np.inf, -np.inf
    p = case.build(first, *case.potentials[1:])
    total, marginals = np.asarray(hj.log_partition(p)), np.asarray(hj.marginals(p))
    assert np.isnan(total[1]) and total[2] == -np.inf
    assert np.isnan(marginals[1][case.references[1].kept]).all()
    assert not marginals[1][~case.references[1].kept].any() and not marginals[2].any()
    close(total[0], case.references[0].log_partition)
    close(marginals[0], case.references[0].marginals)
    entropy = np.asarray(hj.entropy(p))
    assert np.isnan(entropy[1]) and entropy[2] == 0
    labels, scores = hj.top_k(p, 30)
    assert np.isnan(scores[:, 1]).all() and (scores[:, 2] == -np.inf).all()
    for decoded in hj.argmax(p), labels[0], hj.sample(jax.random.key(0), p, 5000)[0]:
        assert (decoded[1:3] == -1).all() and (decoded[0] >= 0).sum() == case.references[
            0
        ].kept.sum()
