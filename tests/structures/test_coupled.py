"""Coupled chains, their heads, and the generic losses and decoders on them, against enumeration."""

import functools
import itertools

import chex
import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.schemes import spans_of
from hybrid_jax.structures.coupled import CoupledChains
from tests.enumeration import Case, _places, _reference, close, flat, normal
from tests.losses import test_losses as objectives
from tests.mbr.test_decoders import attains_minimum, wrong_labels

KEY, LENGTHS = jax.random.key(0), np.array([3, 2, 1, 0])
IOB2, BIOES = (hj.TagSet.for_spans(["X"], scheme) for scheme in ("iob2", "bioes"))


def build(*x):
    return CoupledChains(hj.Chain(*x[:4]), hj.Chain(*x[4:8]), *x[8:], lengths=LENGTHS)


@functools.cache
def get_case(sizes=(3, 2), tied=True):
    shapes = [shape for k in sizes for shape in ((4, 3, k), (k, k), k, k)]
    potentials = normal(0, *shapes, *[sizes] * tied)
    potentials[1][0, 2] = potentials[2][2] = potentials[4][0, 1, 0] = -np.inf
    potentials[0][1, 2] = potentials[4][3] = np.nan  # past the lengths
    places, references = _places(potentials), []
    for b, length in enumerate(LENGTHS):
        paths = []
        for pairs in itertools.product(itertools.product(*map(range, sizes)), repeat=length):
            used = [places[8][pair] for pair in pairs if tied]
            for c, y in enumerate(zip(*pairs, strict=True)):
                unary, pairwise, start, end = places[4 * c : 4 * c + 4]
                used += [start[y[0]], end[y[-1]], *(unary[b, t, k] for t, k in enumerate(y))]
                used += [pairwise[edge] for edge in itertools.pairwise(y)]
            labels = [label for y, z in pairs for label in (y, sizes[0] + z)]
            paths.append((labels + [-1] * (6 - len(labels)), used))
        references.append(_reference(paths, potentials, sum(sizes)))
    return Case(build, potentials, references)


@pytest.mark.parametrize("loopy", [False, True])
def test_sums_and_the_best_labelling(loopy):
    case = get_case(tied=not loopy)  # two chains that are not tied make Loopy exact
    p = case.structure.loopy(4, 0) if loopy else case.structure
    assert p.shape == (4, 6, 5) and p.in_range()[0, :2].tolist() == [
        [True, True, True, False, False],
        [False, False, False, True, True],
    ]
    close(hj.log_partition(p), [r.log_partition for r in case.references])
    close(hj.marginals(p), [r.marginals for r in case.references])
    best = [r.labellings[r.scores.argmax()] for r in case.references]
    np.testing.assert_array_equal(hj.argmax(p), best)
    if loopy:
        assert p.converged(1e-4, True).all()
        assert get_case().structure.loopy(1).converged().tolist() == [False, False, False, True]


def test_factor_marginals_entropy_and_divergence():
    case = get_case()
    p, mean = case.structure, sum(r.mean for r in case.references)
    for marginals, table in zip(hj.factor_marginals(p), (1, 5, 8), strict=True):
        close(marginals.sum((0, 1)), mean[_places(case.potentials)[table]])
    other = normal(7, *(x.shape for x in case.potentials))
    entropies, divergences = [], []
    for r in case.references:
        surprise = np.where(r.allowed, r.log_partition - r.scores, 0)
        scores = r.features @ flat(other)
        entropies.append(r.p @ surprise)
        divergences.append(r.p @ (np.logaddexp.reduce(scores) - scores - surprise))
    close(hj.entropy(p), entropies, 2e-4)
    close(hj.kl_divergence(p, build(*other)), divergences, 2e-4)


def test_top_k_and_samples():
    case, n = get_case(), 3000
    labels, scores = map(np.asarray, hj.top_k(case.structure, 20))
    samples = np.asarray(hj.sample(KEY, case.structure, n))
    for b, r in enumerate(case.references):
        count = min(r.allowed.sum(), 20)
        np.testing.assert_array_equal(
            labels[:count, b], r.labellings[np.argsort(-r.scores)[:count]]
        )
        close(scores[:count, b], np.sort(r.scores)[::-1][:count])
        assert (labels[count:, b] == -1).all() and (scores[count:, b] == -np.inf).all()
        counts = (samples[:, b, None] == r.labellings).all(-1).sum(0)
        assert counts[r.allowed].sum() == n
        assert (abs(counts - n * r.p) <= 4.5 * np.sqrt(n * r.p * (1 - r.p)) + 2).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nll", "hinge", "risk", "marginal_nll", "partial_nll"])
def test_losses_and_their_gradients(name):
    objectives.check(get_case(), getattr(objectives, name), get_case().some_labels())


def test_decoders():
    case, (loss,) = get_case(), normal(2, (5, 5))
    p = case.structure
    attains_minimum(case, hj.mbr.additive(p, loss), lambda r: r.losses(loss))
    for decoded in hj.mbr.hamming(p), hj.mbr.reranked(p, wrong_labels, 216):
        attains_minimum(case, decoded, lambda r: r.losses(1 - np.eye(5)))


@pytest.mark.parametrize(("c", "tags"), [(0, IOB2), (1, BIOES)])
def test_span_marginals(c, tags):
    case = get_case((3, 5))
    for marginals, r in zip(
        case.structure.span_marginals_of(c, tags), case.references, strict=True
    ):
        expected = np.zeros(marginals.shape)
        for probability, y in zip(r.p, r.labellings[:, r.kept][:, c::2] - 3 * c, strict=True):
            for start, end, _ in spans_of([tags.labels[k] for k in y]):
                expected[start, end - start - 1, 0] += probability
        close(marginals, expected)


def test_one_bad_example_leaves_the_others_alone():
    case = get_case()
    unary, labels = case.potentials[0].copy(), case.some_labels()
    unary[1, 0, 0], unary[2] = np.inf, -np.inf
    p = build(unary, *case.potentials[1:])
    total = np.asarray(hj.log_partition(p))
    assert np.isnan(total[1]) and total[2] == -np.inf and total[3] == 0
    assert np.isnan(hj.marginals(p)[1, :4]).all() and not hj.marginals(p)[2:].any()
    assert (hj.argmax(p)[1:] == -1).all() and hj.losses.hinge(p, labels)[2] == np.inf
    close(total[0], case.references[0].log_partition)

    labels[0, 1], labels[1, 0] = 0, 3  # each is a label of the other chain
    assert np.isnan(hj.score(case.structure, labels)).tolist() == [True, True, False, False]


def test_a_table_matters_only_where_it_is_used_and_its_offset_costs_no_precision():
    potentials = list(get_case().potentials)
    potentials[5] = np.full((2, 2), np.nan, np.float32)
    assert np.isnan(hj.log_partition(build(*potentials))).tolist() == [True, True, False, False]
    level, raised = (build(*potentials[:5], np.full((2, 2), x), *potentials[6:]) for x in (0, 1e7))
    close(hj.marginals(raised), hj.marginals(level))
    close(hj.log_partition(raised)[:2], [2e7, 1e7])


def test_no_positions_and_wrong_arguments():
    chain = hj.Chain(np.zeros((0, 3)), np.zeros((3, 3)))
    p = CoupledChains(chain, chain, np.zeros((3, 3)))
    assert hj.log_partition(p) == 0 and hj.argmax(p).shape == (0,)
    with pytest.raises(ValueError, match=r"coupling has shape \(2, 3\)"):
        CoupledChains(chain, chain, np.zeros((2, 3)))
    with pytest.raises(ValueError, match="second has a mask"):
        CoupledChains(chain, p.chain(1))
    with pytest.raises(ValueError, match="damping"):
        p.loopy(damping=1)


def test_the_two_heads_share_their_weights_and_their_distribution():
    tags, (features,) = (IOB2, hj.TagSet(("a", "b"))), normal(0, (4, 3, 7))
    chains, graph = hj.nn.CoupledChainsHead(tags), hj.nn.CoupledHead(tags)
    shapes = jax.eval_shape(chains.init, KEY, features, LENGTHS)
    chex.assert_trees_all_equal_shapes(shapes, jax.eval_shape(graph.init, KEY, features, LENGTHS))
    leaves, layout = jax.tree.flatten(shapes)
    params = jax.tree.unflatten(layout, normal(1, *(x.shape for x in leaves)))
    p, q = (jax.jit(head.apply)(params, features, LENGTHS) for head in (chains, graph))
    close(hj.log_partition(p), hj.log_partition(q))
    assert isinstance(q, hj.FactorGraph) and p.chain(0).start[0, 2] == -np.inf
    assert p.chain(1).mask.sum(1).tolist() == LENGTHS.tolist() and p[1:3].shape == (2, 6, 5)
