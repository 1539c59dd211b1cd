"""What the contract suite leaves open for trees: sharp scores, several roots, long sentences."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures import kernels
from hybrid_jax.structures.trees import sentences
from tests.enumeration import close, dependency_case, get_case, is_tree, normal, span_tree_case

KEY = jax.random.key(0)
LENGTHS = [5, 4, 4, 2]  # four sentences of the contract suite's shape, which is compiled already


def sharp(seed, shape):
    """Scores of deviation 60, of which up to a half are forbidden."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 60, shape).astype(np.float32)
    return np.where(rng.random(shape) < seed % 3 / 4, -np.inf, scores)


def check_queries(case, *, lists):
    p = case.structure
    totals, marginals, best = jax.device_get((hj.log_partition(p), hj.marginals(p), hj.argmax(p)))
    for b, r in enumerate(case.references):
        close(totals[b], r.log_partition)
        close(marginals[b], np.nan_to_num(r.marginals))
        expected = r.labellings[r.scores.argmax()] if r.allowed.any() else -1
        assert (best[b] == expected).all()
    if lists:
        scores, samples = jax.device_get((hj.top_k(p, 30)[1], hj.sample(KEY, p, 5000)))
        for b, r in enumerate(case.references):
            close(scores[:, b], np.sort(np.append(r.scores, [-np.inf] * 30))[::-1][:30], 2e-4)
            drawn = (samples[:, b, None, :] == r.labellings[r.p > 1e-9]).all(-1).mean(0)
            np.testing.assert_allclose(drawn, r.p[r.p > 1e-9], atol=0.03)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:invalid value")  # from enumerating a sentence with no tree
@pytest.mark.parametrize("single_root", [True, False])
@pytest.mark.parametrize("projective", [False, True])
def test_sharp_and_forbidden_arcs(projective, single_root):
    for seed in range(9):
        case = dependency_case(sharp(seed, (4, 5, 6)), LENGTHS, projective, single_root)
        check_queries(case, lists=single_root or not projective)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_sharp_and_forbidden_spans():
    for seed in range(6):
        check_queries(span_tree_case(sharp(seed, (4, 4, 4, 2)), [4, 4, 3, 2]), lists=True)


@pytest.mark.slow
@pytest.mark.parametrize("margin", [10, 40, 100, 1000])
def test_words_that_prefer_each_other(margin):
    """A determinant in float32 is singular once the cycle leads by 17 nats."""
    (arcs,) = normal(0, (4, 5, 6))
    arcs[:, [0, 1, 2, 3], [2, 1, 4, 3]] += margin
    arcs[1, :2, 3:] = -np.inf  # so the root's dependent must be one of the first two words
    check_queries(dependency_case(arcs, LENGTHS, False, True), lists=True)


@pytest.mark.parametrize("projective", [False, True])
def test_only_trees_have_a_score(projective):
    heads = np.array(list(itertools.product(range(6), repeat=4)))
    scores = hj.score(hj.DependencyTree(np.zeros((4, 5)), projective=projective), heads)
    expected = [
        np.nan if 5 in y else 0 if is_tree(y, projective, True) else -np.inf for y in heads.tolist()
    ]
    np.testing.assert_array_equal(scores, expected)


def test_only_binary_trees_have_a_score():
    p, inner = hj.SpanTree(np.zeros((4, 4, 1))), [(0, 1), (1, 2), (2, 3), (0, 2), (1, 3)]
    certain = [(0, 3), *((word, word) for word in range(4))]
    chosen = [spans for size in range(4) for spans in itertools.combinations(inner, size)]
    labels = np.array([p.labelling((*span, 0) for span in (*certain, *x)) for x in chosen])
    trees = {
        frozenset(x) for x, score in zip(chosen, hj.score(p, labels), strict=True) if score == 0
    }
    pairs = (0, 2), (0, 3), (1, 3), (1, 4), (2, 4)
    assert trees == {frozenset((inner[a], inner[b])) for a, b in pairs}
    assert p.brackets(labels[1]) == [(0, 3, 0), (0, 1, 0), *((w, w, 0) for w in range(4))]


@pytest.mark.parametrize("projective", [False, True])
def test_the_kernels_agree_with_the_scans_on_long_sentences(projective, monkeypatch):
    def queries(arcs, lengths):
        p = hj.DependencyTree(arcs, lengths, projective)
        return p.marginals(), p.argmax()

    arcs = normal(0, (2, 2, 60, 61))[0] * np.float32([[1], [20]])[..., None, None]
    lengths = np.array([[60, 0], [60, 17]])
    marginals, best = jax.jit(jax.vmap(queries))(arcs, lengths)
    monkeypatch.setattr(sentences, "fused", lambda *arrays: False)
    expected, expected_best = jax.jit(partial(queries))(arcs, lengths)
    close(marginals, expected)
    np.testing.assert_array_equal(best, expected_best)


@pytest.mark.skipif(not kernels.available(()), reason="needs a CPU and a tested release of XLA")
@pytest.mark.parametrize("projective", [False, True])
@pytest.mark.parametrize("query", ["log_partition", "argmax"])
def test_the_loops_are_kernels(query, projective):
    """One operation that a kernel cannot hold makes a loop ten times slower, and no less right."""
    function = getattr(hj.DependencyTree, query)
    traced = jax.make_jaxpr(function)(hj.DependencyTree(np.zeros((2, 5, 6)), None, projective))
    assert "as_one_kernel" in kernels.operations(traced.jaxpr)


def test_bracket_mbr_has_the_least_expected_cost():
    case = get_case("span-tree")
    for false, miss in (1.0, 1.0), (5.0, 1.0), (1.0, 5.0):
        decoded = hj.mbr.brackets(case.structure, null_label=1, false_cost=false, miss_cost=miss)
        for labels, r in zip(np.asarray(decoded), case.references, strict=True):
            has = (r.labellings == 0).astype(float)
            costs = false * has @ (1 - has).T + miss * (1 - has) @ has.T
            risks = np.where(r.allowed, costs @ r.p, np.inf)
            close(risks[r.index(labels)], risks.min())


def test_trees_are_indexed_and_combined():
    for name in "projective", "span-tree":
        p = get_case(name).structure
        close(hj.log_partition(hj.combine([p, p])[::-1]), hj.log_partition(p)[::-1])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"arcs has shape \(3, 3\).*column for the root"):
        hj.DependencyTree(jnp.zeros((3, 3)))
    with pytest.raises(ValueError, match=r"spans has shape \(2, 3, 3\)"):
        hj.SpanTree(jnp.zeros((2, 3, 3)))
    p = hj.SpanTree(jnp.zeros((3, 3, 2)))
    with pytest.raises(ValueError, match=r"\(0, 3, 0\) does not fit 3 words"):
        p.labelling([(0, 3, 0)])
    with pytest.raises(ValueError, match="Two brackets cover"):
        p.labelling([(0, 2, 0), (0, 2, 1)])


def test_the_picture_has_an_arrow_for_each_likely_arc():
    marginals = np.array([[0.01, 0, 0.99, 0], [0.7, 0.3, 0, 0], [0, 0, 0, 0]])
    figure = hj.plots.arcs(marginals, ["$a_$", "b"], [2, 0, -1])
    assert len(figure.axes[0].patches) == 3 + 2 and hj.plots.png(figure)
    with pytest.raises(ValueError, match=r"does not fit \(1, 2\)"):
        hj.plots.arcs(marginals, ["a"])
