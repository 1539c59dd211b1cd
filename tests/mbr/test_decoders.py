"""Every exact decoder attains the least risk that enumeration finds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.schemes import spans_of
from tests.enumeration import MAIN_CASES, MASK, TREE_CASES, chain_case, close, get_case, normal

KEY = jax.random.key(0)
IOB2 = hj.TagSet.for_spans(["X"], "iob2")


def attains_minimum(case, decoded, losses, constrained=True):
    for labels, r in zip(np.asarray(decoded), case.references, strict=True):
        risks = np.where(r.allowed | (not constrained), losses(r) @ r.p, np.inf)
        close(risks[r.index(labels)], risks.min())


@pytest.mark.parametrize("name", MAIN_CASES + TREE_CASES)
def test_zero_one_hamming_and_additive(name):
    case = get_case(name)
    p, size = case.structure, case.references[0].size
    (loss,) = normal(2, (size, size))
    attains_minimum(case, hj.mbr.zero_one(p), lambda r: 1 - np.eye(len(r.p)))
    attains_minimum(case, hj.mbr.hamming(p), lambda r: r.losses(1 - np.eye(size)))
    attains_minimum(case, hj.mbr.additive(p, loss), lambda r: r.losses(loss))
    plain = [np.where(r.kept, r.marginals.argmax(1), -1) for r in case.references]
    np.testing.assert_array_equal(hj.mbr.hamming(p, constrained=False), plain)


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize("pairs", [True, False])
def test_additive_with_pairs_and_without_constraints(constrained, pairs):
    case = get_case("chain")
    losses = normal(4, (3, 3), (3, 3, 3, 3))[: 1 + pairs]
    decoded = hj.mbr.additive(case.structure, *losses, constrained=constrained)
    attains_minimum(case, decoded, lambda r: r.losses(*losses), constrained)


def test_expected_loss_of_any_prediction_even_a_forbidden_one():
    case = get_case("chain")
    losses, predicted = normal(4, (3, 3), (3, 3, 3, 3)), np.where(MASK, [0, 2, 1, 0, 2], -1)
    pairs = zip(case.references, predicted, strict=True)
    expected = [r.losses(*losses)[r.index(y)] @ r.p for r, y in pairs]
    close(hj.mbr.expected_loss(case.structure, predicted, *losses), expected)
    estimate = hj.mbr.sampled_loss(KEY, case.structure, predicted, wrong_labels, 4000)
    close(estimate, hj.mbr.expected_loss(case.structure, predicted), 0.04)
    assert np.isnan(hj.mbr.expected_loss(case.structure, predicted + 3)[0])


def span_sets(r, tags):
    return [set(spans_of([tags.labels[k] for k in y[r.kept]])) for y in r.labellings]


def span_case(name):
    if name == "semi-markov":
        return get_case(name), hj.TagSet.for_segments(["X"])
    if name in MAIN_CASES:
        return get_case(name), IOB2
    tags = hj.TagSet.for_spans(["X"] if name == "bioes" else ["X", "Y"], name)
    unary, pairwise, start, end = normal(6, (3, 4, 5), (5, 5), 5, 5)
    if name == "bioes":
        pairwise[~tags.allowed_pairs] = start[~tags.allowed_start] = end[
            ~tags.allowed_end
        ] = -np.inf
    return chain_case((2 * unary, pairwise, start, end), MASK[:3, 1:]), tags


@pytest.mark.parametrize("name", [*MAIN_CASES[:3], "bioes", "iob2"])
def test_span_marginals(name):
    case, tags = span_case(name)
    for marginals, r in zip(hj.span_marginals(case.structure, tags), case.references, strict=True):
        expected = np.zeros(marginals.shape)
        for probability, spans in zip(r.p, span_sets(r, tags), strict=True):
            for start, end, kind in spans:
                expected[start, end - start - 1, tags.span_types.index(kind)] += probability
        close(marginals, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chain", "semi-markov", "bioes", "iob2"])
def test_span_mbr(name):
    case, tags = span_case(name)
    for false, miss in (1.0, 1.0), (3.0, 1.0), (1.0, 2.0):

        def losses(r, false=false, miss=miss):
            sets = span_sets(r, tags)
            return np.array([[false * len(a - b) + miss * len(b - a) for b in sets] for a in sets])

        decoded = hj.mbr.spans(case.structure, tags, false_cost=false, miss_cost=miss)
        attains_minimum(case, decoded, losses)


def wrong_labels(predicted, true):
    return (predicted != true).sum()


@pytest.mark.parametrize("name", ["chain", "semi-markov"])
def test_reranking_every_labelling_is_exact(name):
    case = get_case(name)
    decoded = hj.mbr.reranked(case.structure, wrong_labels, 250)
    attains_minimum(case, decoded, lambda r: r.losses(1 - np.eye(r.size)))


def test_sampled_picks_the_sample_of_least_mean_loss():
    p = get_case("chain").structure
    samples = np.asarray(hj.sample(KEY, p, 50))

    def lopsided(predicted, true):
        return (3 * (predicted < true).astype(int) + (predicted > true).astype(int)).sum()

    for b, labels in enumerate(np.asarray(hj.mbr.sampled(KEY, p, lopsided, 50))):
        risks = {tuple(a): sum(lopsided(a, y) for y in samples[:, b]) for a in samples[:, b]}
        assert risks[tuple(labels)] == min(risks.values())


def test_sampled_memory_does_not_grow_with_the_square_of_n():
    p = hj.Chain(jnp.zeros((4, 50, 3)), jnp.zeros((3, 3)))
    compiled = hj.mbr.sampled.lower(KEY, p, wrong_labels, 2000).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2000 * 2000 * 4 * 4 / 2


@pytest.mark.slow
def test_each_decoder_wins_on_its_own_loss():
    """The truth is drawn from the model that is decoded."""
    unary, pairwise = normal(8, (3000, 6, 3), (3, 3))
    p = hj.Chain(unary, np.where(IOB2.allowed_pairs, pairwise, -np.inf), [0, 0, -np.inf])
    true = np.asarray(hj.sample(jax.random.key(1), p, 1)[0])
    cost, f1 = np.array([[0, 4, 4], [1, 0, 1], [1, 1, 0]], np.float32), hj.mbr.sentence_f1(IOB2)

    def span_errors(predicted):
        sets = ([set(spans_of([IOB2.labels[k] for k in y])) for y in x] for x in (predicted, true))
        return np.array([len(a ^ b) for a, b in zip(*sets, strict=True)])

    contests = [
        (hj.mbr.zero_one(p), lambda y: (y != true).any(1)),
        (hj.mbr.hamming(p), lambda y: y != true),
        (hj.mbr.additive(p, cost), lambda y: cost[y, true]),
        (hj.mbr.spans(p, IOB2), span_errors),
        (hj.mbr.sampled(KEY, p, f1, 128), lambda y: jax.vmap(f1)(y, true)),
    ]
    table = [[loss(np.asarray(decoded)).mean() for decoded, _ in contests] for _, loss in contests]
    assert np.argmin(table, 1).tolist() == [0, 1, 2, 3, 4]


def test_losses_of_the_wrong_shape_are_named():
    p = get_case("chain").structure
    with pytest.raises(ValueError, match=r"unary_loss has shape \(3,\).*\(3, 3\)"):
        hj.mbr.additive(p, np.ones(3))
    with pytest.raises(ValueError, match=r"pairwise_loss has shape \(3, 3\).*\(3, 3, 3, 3\)"):
        hj.mbr.additive(p, np.ones((3, 3)), np.ones((3, 3)))
    with pytest.raises(ValueError, match=r"loss returns shape \(5,\)"):
        hj.mbr.sampled(KEY, p, jnp.not_equal, 4)
